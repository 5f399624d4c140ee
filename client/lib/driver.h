/* The CUDA driver, opened at run time so that one build serves every driver from CUDA 11.2 on. */
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "client/channel/channel.h"

/* The call, the suffix of the symbol that is wanted, and the version that brought that form. */
#define DRIVER_CALLS(X)                           \
    X(cuInit, , 2000)                             \
    X(cuGetErrorName, , 6000)                     \
    X(cuDeviceGetCount, , 2000)                   \
    X(cuDeviceGet, , 2000)                        \
    X(cuDeviceGetUuid, , 9020)                    \
    X(cuDevicePrimaryCtxRetain, , 7000)           \
    X(cuDevicePrimaryCtxRelease, _v2, 11000)      \
    X(cuCtxPushCurrent, _v2, 4000)                \
    X(cuCtxPopCurrent, _v2, 4000)                 \
    X(cuCtxGetDevice, , 2000)                     \
    X(cuCtxSynchronize, , 2000)                   \
    X(cuStreamCreate, , 2000)                     \
    X(cuStreamDestroy, _v2, 4000)                 \
    X(cuStreamWaitEvent, , 3020)                  \
    X(cuStreamIsCapturing, , 10000)               \
    X(cuThreadExchangeStreamCaptureMode, , 10010) \
    X(cuEventCreate, , 2000)                      \
    X(cuEventDestroy, _v2, 4000)                  \
    X(cuEventRecord, , 2000)                      \
    X(cuEventQuery, , 2000)                       \
    X(cuMemAddressReserve, , 10020)               \
    X(cuMemAddressFree, , 10020)                  \
    X(cuMemImportFromShareableHandle, , 10020)    \
    X(cuMemRelease, , 10020)                      \
    X(cuMemMap, , 10020)                          \
    X(cuMemUnmap, , 10020)                        \
    X(cuMemSetAccess, , 10020)                    \
    X(cuIpcOpenMemHandle, _v2, 11000)             \
    X(cuIpcCloseMemHandle, , 4010)

struct driver {
#define FIELD(name, suffix, version) PFN_##name##_v##version name;
    DRIVER_CALLS(FIELD)
#undef FIELD
    PFN_cuCtxGetId_v12000 cuCtxGetId; /* NULL before CUDA 12 */
};

/* Usable once driver_start() has succeeded. */
extern struct driver driver;

bool driver_start(struct failure *failure);

/* Whether `result` is success. If not, the failure says that `call` failed, and how. */
bool check_driver_result(CUresult result, const char *call, struct failure *failure);
#define CALL_DRIVER(failure, name, ...) \
    check_driver_result(driver.name(__VA_ARGS__), #name, failure)

/* A failure that the caller sees as GPULEASE_NO_DEVICE. Always returns false. */
bool fail_no_device(struct failure *failure, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
