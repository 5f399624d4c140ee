/* Memory that the host can address: pinned, registered and managed. None of it is on a card. */
#include <sys/mman.h>

#include "tests/simgpu/cuda/graphs/capture.h"

static void finish_region(void *object)
{
    struct region *region = object;
    region_remove(region);
    if (region->kind != REGION_REGISTERED)
        addresses_give_back(region->span);
}

static const struct object_type host_type = {sizeof(struct region), finish_region};

static CUresult add(enum region_kind kind, void *start, size_t bytes)
{
    struct context *context = context_current();
    struct region *region = object_new(&host_type, &context->owned);
    if (!region)
        return CUDA_ERROR_OUT_OF_MEMORY;
    region->span = (struct span){(CUdeviceptr)start, (int64_t)bytes};
    region->kind = REGION_REGISTERED;
    region->card = context->card;
    region->context = (CUcontext)context;
    if (!region_add(region)) {
        object_free(region);
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    }
    region->kind = kind;
    return CUDA_SUCCESS;
}

static CUresult allocate(enum region_kind kind, size_t bytes, void **pointer)
{
    CUresult result = bytes ? capture_check_unsafe_call() : CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    result = add(kind, start, bytes);
    if (result)
        munmap(start, bytes);
    else
        *pointer = start;
    return result;
}

static CUresult release(enum region_kind kind, void *pointer, CUresult missing)
{
    struct region *region = region_starting((CUdeviceptr)pointer, kind);
    CUresult result = region ? capture_check_unsafe_call() : missing;
    if (!result)
        object_free(region);
    return result;
}

/* Only a kernel would move its pages to the card, so it may be larger than the card. */
DRIVER_CALL(cuMemAllocManaged, IN_CONTEXT, (CUdeviceptr *, pointer), (size_t, bytes),
            (unsigned, flags))
{
    if (!pointer || (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST))
        return CUDA_ERROR_INVALID_VALUE;
    void *start;
    CUresult result = allocate(REGION_MANAGED, bytes, &start);
    return result ? result : ANSWER(pointer, (CUdeviceptr)start);
}

DRIVER_CALL(cuMemHostAlloc, IN_CONTEXT, (void **, pointer), (size_t, bytes), (unsigned, flags))
{
    if (!pointer || flags & ~(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP |
                              CU_MEMHOSTALLOC_WRITECOMBINED))
        return CUDA_ERROR_INVALID_VALUE;
    *pointer = NULL;
    return bytes ? allocate(REGION_PINNED, bytes, pointer) : CUDA_SUCCESS;
}

DRIVER_CALL(cuMemAllocHost_v2, IN_CONTEXT, (void **, pointer), (size_t, bytes))
{
    return do_cuMemHostAlloc(pointer, bytes, 0);
}

DRIVER_CALL(cuMemFreeHost, NO_CARD, (void *, pointer))
{
    return pointer ? release(REGION_PINNED, pointer, CUDA_ERROR_INVALID_VALUE) : CUDA_SUCCESS;
}

DRIVER_CALLS(cuMemHostRegister, _v2, IN_CONTEXT, (void *, pointer), (size_t, bytes),
             (unsigned, flags))
{
    if (!pointer || !bytes || bytes > MAX_BYTES ||
        flags & ~(CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP))
        return CUDA_ERROR_INVALID_VALUE;
    return add(REGION_REGISTERED, pointer, bytes);
}

DRIVER_CALL(cuMemHostUnregister, NO_CARD, (void *, pointer))
{
    return release(REGION_REGISTERED, pointer, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

DRIVER_CALL(cuMemHostGetDevicePointer_v2, IN_CONTEXT, (CUdeviceptr *, device_pointer),
            (void *, pointer), (unsigned, flags))
{
    const struct region *region = region_at((CUdeviceptr)pointer);
    if (!region || region->memory || flags)
        return CUDA_ERROR_INVALID_VALUE;
    return ANSWER(device_pointer, (CUdeviceptr)pointer);
}
