/* Allocating and sharing memory. */
#include "call.h"

/* The driver refuses a size of 0, for which the runtime gives a null pointer. */
#define UNLESS_EMPTY(pointer, bytes, call) ((bytes) ? (call) : ANSWER(pointer, NULL))

RUNTIME_CALL(context, cudaMemGetInfo, (size_t * free_bytes, size_t *total_bytes),
             DRIVER(cuMemGetInfo, free_bytes, total_bytes))
RUNTIME_CALL(context, cudaMalloc, (void **pointer, size_t bytes),
             UNLESS_EMPTY(pointer, bytes, DRIVER(cuMemAlloc, (CUdeviceptr *)pointer, bytes)))
RUNTIME_CALL(context, cudaMallocManaged, (void **pointer, size_t bytes, unsigned flags),
             DRIVER(cuMemAllocManaged, (CUdeviceptr *)pointer, bytes, flags))
RUNTIME_CALL(context, cudaFree, (void *pointer),
             pointer ? DRIVER(cuMemFree, (CUdeviceptr)pointer) : 0)

RUNTIME_CALL(context, cudaHostAlloc, (void **pointer, size_t bytes, unsigned flags),
             UNLESS_EMPTY(pointer, bytes, DRIVER(cuMemHostAlloc, pointer, bytes, flags)))
RUNTIME_CALL(context, cudaMallocHost, (void **pointer, size_t bytes),
             (int)cudaHostAlloc(pointer, bytes, cudaHostAllocDefault))
RUNTIME_CALL(context, cudaFreeHost, (void *pointer), pointer ? DRIVER(cuMemFreeHost, pointer) : 0)
RUNTIME_CALL(context, cudaHostRegister, (void *pointer, size_t bytes, unsigned flags),
             DRIVER(cuMemHostRegister, pointer, bytes, flags))
RUNTIME_CALL(context, cudaHostUnregister, (void *pointer), DRIVER(cuMemHostUnregister, pointer))
RUNTIME_CALL(context, cudaHostGetDevicePointer, (void **pointer, void *host, unsigned flags),
             DRIVER(cuMemHostGetDevicePointer, (CUdeviceptr *)pointer, host, flags))

RUNTIME_CALL(context, cudaMallocAsync, (void **pointer, size_t bytes, cudaStream_t stream),
             UNLESS_EMPTY(pointer, bytes,
                          DRIVER(cuMemAllocAsync, (CUdeviceptr *)pointer, bytes, stream)))
RUNTIME_CALL(context, cudaMallocFromPoolAsync,
             (void **pointer, size_t bytes, cudaMemPool_t pool, cudaStream_t stream),
             DRIVER(cuMemAllocFromPoolAsync, (CUdeviceptr *)pointer, bytes, pool, stream))
RUNTIME_CALL(context, cudaFreeAsync, (void *pointer, cudaStream_t stream),
             pointer ? DRIVER(cuMemFreeAsync, (CUdeviceptr)pointer, stream) : 0)
RUNTIME_CALL(init, cudaDeviceGetDefaultMemPool, (cudaMemPool_t * pool, int device),
             DRIVER(cuDeviceGetDefaultMemPool, pool, device))
RUNTIME_CALL(init, cudaMemPoolCreate,
             (cudaMemPool_t * pool, const struct cudaMemPoolProps *properties),
             DRIVER(cuMemPoolCreate, pool, (const CUmemPoolProps *)properties))
RUNTIME_CALL(init, cudaMemPoolDestroy, (cudaMemPool_t pool), DRIVER(cuMemPoolDestroy, pool))
RUNTIME_CALL(init, cudaMemPoolGetAttribute,
             (cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value),
             DRIVER(cuMemPoolGetAttribute, pool, (CUmemPool_attribute)attribute, value))
RUNTIME_CALL(init, cudaMemPoolSetAttribute,
             (cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value),
             DRIVER(cuMemPoolSetAttribute, pool, (CUmemPool_attribute)attribute, value))
RUNTIME_CALL(init, cudaMemPoolTrimTo, (cudaMemPool_t pool, size_t keep_bytes),
             DRIVER(cuMemPoolTrimTo, pool, keep_bytes))

RUNTIME_CALL(context, cudaIpcGetMemHandle, (cudaIpcMemHandle_t * handle, void *pointer),
             DRIVER(cuIpcGetMemHandle, (CUipcMemHandle *)handle, (CUdeviceptr)pointer))
RUNTIME_CALL(context, cudaIpcOpenMemHandle,
             (void **pointer, cudaIpcMemHandle_t handle, unsigned flags),
             DRIVER(cuIpcOpenMemHandle, (CUdeviceptr *)pointer, *(CUipcMemHandle *)&handle, flags))
RUNTIME_CALL(context, cudaIpcCloseMemHandle, (void *pointer),
             DRIVER(cuIpcCloseMemHandle, (CUdeviceptr)pointer))

/* An address that the driver does not know is ordinary host memory, and no error. */
static int describe_pointer(struct cudaPointerAttributes *out, CUdeviceptr pointer)
{
    unsigned type = 0, managed = 0;
    int result = ANSWER(out, (struct cudaPointerAttributes){.device = cudaInvalidDeviceId});
    if (result || DRIVER(cuPointerGetAttribute, &type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, pointer))
        return result;
    DRIVER(cuPointerGetAttribute, &managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, pointer);
    DRIVER(cuPointerGetAttribute, &out->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pointer);
    DRIVER(cuPointerGetAttribute, &out->devicePointer, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
           pointer);
    DRIVER(cuPointerGetAttribute, &out->hostPointer, CU_POINTER_ATTRIBUTE_HOST_POINTER, pointer);
    out->type = managed ? cudaMemoryTypeManaged : (enum cudaMemoryType)type;
    return cudaSuccess;
}

RUNTIME_CALL(init, cudaPointerGetAttributes,
             (struct cudaPointerAttributes * attributes, const void *pointer),
             describe_pointer(attributes, (CUdeviceptr)pointer))
