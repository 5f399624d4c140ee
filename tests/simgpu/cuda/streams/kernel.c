#include "kernel.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "events.h"
#include "stream.h"
#include "tests/simgpu/cuda/device.h"
#include "tests/simgpu/cuda/graphs/graph.h"

#define MAX_BLOCK_THREADS 1024

struct module {
    struct object object;
    struct context *context;
    struct object_list functions;
};

struct function {
    struct object object;
    struct context *context;
    char *name;
};

static void finish_module(void *object)
{
    object_free_all(&((struct module *)object)->functions);
}

static void finish_function(void *object)
{
    free(((struct function *)object)->name);
}

static const struct object_type module_type = {sizeof(struct module), finish_module};
static const struct object_type function_type = {sizeof(struct function), finish_function};

DRIVER_CALL(cuModuleLoadData, IN_CONTEXT, (CUmodule *, handle), (const void *, image))
{
    if (!handle || !image)
        return CUDA_ERROR_INVALID_VALUE;
    struct module *module = object_new(&module_type, &context_current()->owned);
    if (!module)
        return CUDA_ERROR_OUT_OF_MEMORY;
    module->context = context_current();
    *handle = (CUmodule)module;
    return CUDA_SUCCESS;
}

DRIVER_CALL(cuModuleLoadDataEx, IN_CONTEXT, (CUmodule *, handle), (const void *, image),
            (unsigned, option_count), (CUjit_option *, options), (void **, values))
{
    return do_cuModuleLoadData(handle, image);
}

DRIVER_CALL(cuModuleLoadFatBinary, IN_CONTEXT, (CUmodule *, handle), (const void *, image))
{
    return do_cuModuleLoadData(handle, image);
}

DRIVER_CALL(cuModuleLoad, IN_CONTEXT, (CUmodule *, handle), (const char *, path))
{
    return path && access(path, R_OK) != 0 ? CUDA_ERROR_FILE_NOT_FOUND
                                           : do_cuModuleLoadData(handle, path);
}

DRIVER_CALL(cuModuleUnload, NO_CARD, (CUmodule, handle))
{
    if (!object_find(&module_type, handle))
        return CUDA_ERROR_INVALID_HANDLE;
    object_free(handle);
    return CUDA_SUCCESS;
}

DRIVER_CALL(cuModuleGetFunction, IN_CONTEXT, (CUfunction *, handle), (CUmodule, module_handle),
            (const char *, name))
{
    struct module *module = object_find(&module_type, module_handle);
    if (!module)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!handle || !name)
        return CUDA_ERROR_INVALID_VALUE;
    for (struct object *known = LIST_FIRST(&module->functions); known;
         known = LIST_NEXT(known, link))
        if (strcmp(((struct function *)known)->name, name) == 0)
            return ANSWER(handle, (CUfunction)known);

    struct function *function = object_new(&function_type, &module->functions);
    if (!function)
        return CUDA_ERROR_OUT_OF_MEMORY;
    function->context = module->context;
    if (!(function->name = strdup(name))) {
        object_free(function);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    return ANSWER(handle, (CUfunction)function);
}

/* Every kernel is the smallest that there can be, so only its limits are not 0. */
DRIVER_CALL(cuFuncGetAttribute, IN_CONTEXT, (int *, value), (CUfunction_attribute, attribute),
            (CUfunction, handle))
{
    static const int attributes[CU_FUNC_ATTRIBUTE_MAX] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = MAX_BLOCK_THREADS,
        [CU_FUNC_ATTRIBUTE_NUM_REGS] = 16,
        [CU_FUNC_ATTRIBUTE_PTX_VERSION] = CAPABILITY_MAJOR * 10 + CAPABILITY_MINOR,
        [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = CAPABILITY_MAJOR * 10 + CAPABILITY_MINOR,
        [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = 48 * KIB,
    };
    if (!object_find(&function_type, handle))
        return CUDA_ERROR_INVALID_HANDLE;
    return attribute < CU_FUNC_ATTRIBUTE_MAX ? ANSWER(value, attributes[attribute])
                                             : CUDA_ERROR_INVALID_VALUE;
}

DRIVER_CALL(cuFuncSetAttribute, IN_CONTEXT, (CUfunction, handle), (CUfunction_attribute, attribute),
            (int, value))
{
    return do_cuFuncGetAttribute(&value, attribute, handle);
}

DRIVER_CALL(cuFuncSetCacheConfig, IN_CONTEXT, (CUfunction, handle), (CUfunc_cache, config))
{
    return object_find(&function_type, handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

DRIVER_CALL(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, IN_CONTEXT, (int *, blocks),
            (CUfunction, handle), (int, threads), (size_t, shared_bytes), (unsigned, flags))
{
    if (!object_find(&function_type, handle))
        return CUDA_ERROR_INVALID_HANDLE;
    if (threads <= 0)
        return CUDA_ERROR_INVALID_VALUE;
    return ANSWER(blocks, MIN(THREADS_PER_MULTIPROCESSOR / threads, BLOCKS_PER_MULTIPROCESSOR));
}

DRIVER_CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor, IN_CONTEXT, (int *, blocks),
            (CUfunction, handle), (int, threads), (size_t, shared_bytes))
{
    return do_cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, handle, threads,
                                                                   shared_bytes, 0);
}

CUresult kernel_take_hidden_memory(struct context *context)
{
    launch_note(context->card);
    return charge_set(&context->launch, machine->switches.launch_bytes) == CHARGE_OK
               ? CUDA_SUCCESS
               : CUDA_ERROR_OUT_OF_MEMORY;
}

static bool has_valid_shape(const CUlaunchConfig *config)
{
    uint64_t plane = (uint64_t)config->blockDimX * config->blockDimY;
    uint64_t threads = plane <= MAX_BLOCK_THREADS ? plane * config->blockDimZ : 0;
    return config->gridDimX && config->gridDimY && config->gridDimZ && threads &&
           threads <= MAX_BLOCK_THREADS;
}

DRIVER_CALLS(cuLaunchKernelEx, _ptsz, IN_CONTEXT, (const CUlaunchConfig *, config),
             (CUfunction, handle), (void **, parameters), (void **, extra))
{
    if (!config || !has_valid_shape(config) || (parameters && extra))
        return CUDA_ERROR_INVALID_VALUE;
    struct stream *stream;
    CUresult result = stream_find_for_work(config->hStream, &stream);
    if (result)
        return result;
    const struct function *function = object_find(&function_type, handle);
    if (!function || function->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture.graph)
        return graph_add(stream->capture.graph, &(struct step){.type = CU_GRAPH_NODE_TYPE_KERNEL},
                         NULL);
    return kernel_take_hidden_memory(stream->context);
}

DRIVER_CALLS(cuLaunchKernel, _ptsz, IN_CONTEXT, (CUfunction, handle), (unsigned, grid_x),
             (unsigned, grid_y), (unsigned, grid_z), (unsigned, block_x), (unsigned, block_y),
             (unsigned, block_z), (unsigned, shared_bytes), (CUstream, stream),
             (void **, parameters), (void **, extra))
{
    CUlaunchConfig config = {grid_x,  grid_y,       grid_z, block_x, block_y,
                             block_z, shared_bytes, stream, NULL,    0};
    return do_cuLaunchKernelEx(&config, handle, parameters, extra);
}
