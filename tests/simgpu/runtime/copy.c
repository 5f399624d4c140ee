/* Copying and filling. The driver tells a copy's direction from its addresses. */
#include "call.h"

#define DIRECTION enum cudaMemcpyKind direction __attribute__((unused))

static int copy_rows(CUdeviceptr to, size_t to_pitch, CUdeviceptr from, size_t from_pitch,
                     size_t width, size_t height, CUstream stream)
{
    int result = width > to_pitch || width > from_pitch ? cudaErrorInvalidPitchValue : cudaSuccess;
    for (size_t row = 0; !result && row < height; row++)
        result = DRIVER(cuMemcpyAsync, to + row * to_pitch, from + row * from_pitch, width, stream);
    return result;
}

static int fill_rows(CUdeviceptr to, size_t pitch, int value, size_t width, size_t height,
                     CUstream stream)
{
    int result = width > pitch ? cudaErrorInvalidValue : cudaSuccess;
    for (size_t row = 0; !result && row < height; row++)
        result = DRIVER(cuMemsetD8Async, to + row * pitch, value, width, stream);
    return result;
}

static int copy_between(CUdeviceptr to, int to_device, CUdeviceptr from, int from_device,
                        size_t bytes, CUstream stream)
{
    CUcontext to_context, from_context;
    int result = primary_context(to_device, &to_context);
    result = result ?: primary_context(from_device, &from_context);
    return result ?: DRIVER(cuMemcpyPeerAsync, to, to_context, from, from_context, bytes, stream);
}

RUNTIME_CALL(context, cudaMemcpy, (void *to, const void *from, size_t bytes, DIRECTION),
             DRIVER(cuMemcpy, (CUdeviceptr)to, (CUdeviceptr)from, bytes))
RUNTIME_CALL(context, cudaMemcpyAsync,
             (void *to, const void *from, size_t bytes, DIRECTION, cudaStream_t stream),
             DRIVER(cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, stream))
RUNTIME_CALL(context, cudaMemcpy2DAsync,
             (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
              size_t height, DIRECTION, cudaStream_t stream),
             copy_rows((CUdeviceptr)to, to_pitch, (CUdeviceptr)from, from_pitch, width, height,
                       stream))
RUNTIME_CALL(context, cudaMemcpyPeerAsync,
             (void *to, int to_device, const void *from, int from_device, size_t bytes,
              cudaStream_t stream),
             copy_between((CUdeviceptr)to, to_device, (CUdeviceptr)from, from_device, bytes,
                          stream))

RUNTIME_CALL(context, cudaMemset, (void *to, int value, size_t bytes),
             DRIVER(cuMemsetD8Async, (CUdeviceptr)to, value, bytes, NULL))
RUNTIME_CALL(context, cudaMemsetAsync, (void *to, int value, size_t bytes, cudaStream_t stream),
             DRIVER(cuMemsetD8Async, (CUdeviceptr)to, value, bytes, stream))
RUNTIME_CALL(context, cudaMemset2DAsync,
             (void *to, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream),
             fill_rows((CUdeviceptr)to, pitch, value, width, height, stream))
