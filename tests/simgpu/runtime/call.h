/*
 * How a call of the stand-in runtime is defined. It reaches the driver as NVIDIA's runtime does, by
 * dlopen and cuGetProcAddress. The two APIs share their handles, flags and error numbers.
 */
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>
#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include "stub.h"

#define DRIVER_CALLS(X)                                           \
    X(cuCtxGetCurrent, 4000)                                      \
    X(cuCtxGetDevice, 2000)                                       \
    X(cuCtxGetId, 12000)                                          \
    X(cuCtxGetLimit, 3010)                                        \
    X(cuCtxGetStreamPriorityRange, 5050)                          \
    X(cuCtxSetCurrent, 4000)                                      \
    X(cuCtxSetLimit, 3010)                                        \
    X(cuCtxSynchronize, 2000)                                     \
    X(cuDeviceCanAccessPeer, 4000)                                \
    X(cuDeviceGetAttribute, 2000)                                 \
    X(cuDeviceGetCount, 2000)                                     \
    X(cuDeviceGetDefaultMemPool, 11020)                           \
    X(cuDeviceGetGraphMemAttribute, 11040)                        \
    X(cuDeviceGetName, 2000)                                      \
    X(cuDeviceGetPCIBusId, 4010)                                  \
    X(cuDeviceGetUuid, 11040)                                     \
    X(cuDeviceGraphMemTrim, 11040)                                \
    X(cuDevicePrimaryCtxReset, 11000)                             \
    X(cuDevicePrimaryCtxRetain, 7000)                             \
    X(cuDevicePrimaryCtxSetFlags, 11000)                          \
    X(cuDeviceSetGraphMemAttribute, 11040)                        \
    X(cuDeviceTotalMem, 3020)                                     \
    X(cuDriverGetVersion, 2020)                                   \
    X(cuEventCreate, 2000)                                        \
    X(cuEventDestroy, 4000)                                       \
    X(cuEventElapsedTime, 2000)                                   \
    X(cuEventQuery, 2000)                                         \
    X(cuEventRecord, 2000)                                        \
    X(cuEventSynchronize, 2000)                                   \
    X(cuFuncGetAttribute, 2020)                                   \
    X(cuFuncSetAttribute, 9000)                                   \
    X(cuGetErrorString, 6000)                                     \
    X(cuGetProcAddress, 12000)                                    \
    X(cuGraphDestroy, 10000)                                      \
    X(cuGraphExecDestroy, 10000)                                  \
    X(cuGraphExecUpdate, 12000)                                   \
    X(cuGraphGetNodes, 10000)                                     \
    X(cuGraphInstantiateWithFlags, 11040)                         \
    X(cuGraphLaunch, 10000)                                       \
    X(cuInit, 2000)                                               \
    X(cuIpcCloseMemHandle, 4010)                                  \
    X(cuIpcGetEventHandle, 4010)                                  \
    X(cuIpcGetMemHandle, 4010)                                    \
    X(cuIpcOpenEventHandle, 4010)                                 \
    X(cuIpcOpenMemHandle, 11000)                                  \
    X(cuLaunchHostFunc, 10000)                                    \
    X(cuLaunchKernel, 4000)                                       \
    X(cuMemAlloc, 3020)                                           \
    X(cuMemAllocAsync, 11020)                                     \
    X(cuMemAllocFromPoolAsync, 11020)                             \
    X(cuMemAllocManaged, 6000)                                    \
    X(cuMemFree, 3020)                                            \
    X(cuMemFreeAsync, 11020)                                      \
    X(cuMemFreeHost, 2000)                                        \
    X(cuMemGetInfo, 3020)                                         \
    X(cuMemHostAlloc, 2020)                                       \
    X(cuMemHostGetDevicePointer, 3020)                            \
    X(cuMemHostRegister, 6050)                                    \
    X(cuMemHostUnregister, 4000)                                  \
    X(cuMemPoolCreate, 11020)                                     \
    X(cuMemPoolDestroy, 11020)                                    \
    X(cuMemPoolGetAttribute, 11020)                               \
    X(cuMemPoolSetAttribute, 11020)                               \
    X(cuMemPoolTrimTo, 11020)                                     \
    X(cuMemcpy, 4000)                                             \
    X(cuMemcpyAsync, 4000)                                        \
    X(cuMemcpyPeerAsync, 4000)                                    \
    X(cuMemsetD8Async, 3020)                                      \
    X(cuModuleGetFunction, 2000)                                  \
    X(cuModuleLoadData, 2000)                                     \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 7000) \
    X(cuPointerGetAttribute, 4000)                                \
    X(cuStreamBeginCapture, 10010)                                \
    X(cuStreamCreateWithPriority, 5050)                           \
    X(cuStreamDestroy, 4000)                                      \
    X(cuStreamEndCapture, 10000)                                  \
    X(cuStreamGetCaptureInfo, 12030)                              \
    X(cuStreamGetFlags, 5050)                                     \
    X(cuStreamGetPriority, 5050)                                  \
    X(cuStreamIsCapturing, 10000)                                 \
    X(cuStreamQuery, 2000)                                        \
    X(cuStreamSynchronize, 2000)                                  \
    X(cuStreamWaitEvent, 3020)                                    \
    X(cuThreadExchangeStreamCaptureMode, 10010)

extern struct driver {
#define MEMBER(name, version) PFN_##name##_v##version name;
    DRIVER_CALLS(MEMBER)
#undef MEMBER
} driver;

/* A call that the driver is too old to have is an error, and no crash. */
#define DRIVER(name, ...) \
    (driver.name ? (int)driver.name(__VA_ARGS__) : (int)cudaErrorCallRequiresNewerDriver)

/* Each of these does what the ones before it do. They and the rest return a cudaError_t. */
int need_driver(void);
int need_init(void);
int need_context(void);

/* The device's primary context, which the runtime keeps from its first use on. */
int primary_context(int device, CUcontext *context);

/* Keeps an error for cudaGetLastError. */
cudaError_t remember(int result);

/* Defines a call that needs `driver`, `init` or `context`, and then comes to that expression. */
#define RUNTIME_CALL(need, name, parameters, expression) \
    cudaError_t name parameters                          \
    {                                                    \
        return remember(need_##need() ?: (expression));  \
    }

/* Ends a call that only reports a value. */
#define ANSWER(pointer, value) ((pointer) ? (*(pointer) = (value), 0) : (int)cudaErrorInvalidValue)
