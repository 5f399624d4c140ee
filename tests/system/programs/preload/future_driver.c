/*
 * A driver that differs from the library's headers. Its CUDA 99 has a new form of cuMemAlloc, it
 * has only an old form of cuCtxCreate, and the cuMemFree that it hands out is not the one it
 * exports.
 */
#define __CUDA_API_VERSION_INTERNAL
#pragma GCC visibility push(default)
#include <cuda.h>
CUresult cuMemAlloc_v3(void);
#pragma GCC visibility pop

#include <string.h>

CUresult cuMemAlloc_v2(CUdeviceptr *dptr, size_t bytesize)
{
    *dptr = bytesize;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v3(void)
{
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr dptr)
{
    return dptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult free_through_layer(CUdeviceptr dptr)
{
    return cuMemFree_v2(dptr);
}

CUresult cuCtxCreate_v2(CUcontext *pctx, unsigned int flags, CUdevice dev)
{
    *pctx = NULL;
    return flags || dev ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags)
{
    if (strcmp(symbol, "cuMemAlloc") == 0)
        *pfn = cudaVersion >= 99000 ? (void *)cuMemAlloc_v3 : (void *)cuMemAlloc_v2;
    else if (strcmp(symbol, "cuCtxCreate") == 0)
        *pfn = cuCtxCreate_v2;
    else
        *pfn = strcmp(symbol, "cuMemFree") == 0 ? free_through_layer : NULL;
    return *pfn && !flags ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
