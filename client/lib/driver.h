/* The CUDA driver, opened at run time so that one build serves every driver from CUDA 11.2 on. */
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "client/channel/channel.h"

/* The field, the symbol, and the type of that symbol's own version. */
#define DRIVER_CALLS(X)                                                                           \
    X(init, "cuInit", PFN_cuInit_v2000)                                                           \
    X(error_name, "cuGetErrorName", PFN_cuGetErrorName_v6000)                                     \
    X(device_count, "cuDeviceGetCount", PFN_cuDeviceGetCount_v2000)                               \
    X(device_get, "cuDeviceGet", PFN_cuDeviceGet_v2000)                                           \
    X(device_uuid, "cuDeviceGetUuid", PFN_cuDeviceGetUuid_v9020)                                  \
    X(primary_retain, "cuDevicePrimaryCtxRetain", PFN_cuDevicePrimaryCtxRetain_v7000)             \
    X(primary_release, "cuDevicePrimaryCtxRelease_v2", PFN_cuDevicePrimaryCtxRelease_v11000)      \
    X(context_push, "cuCtxPushCurrent_v2", PFN_cuCtxPushCurrent_v4000)                            \
    X(context_pop, "cuCtxPopCurrent_v2", PFN_cuCtxPopCurrent_v4000)                               \
    X(context_device, "cuCtxGetDevice", PFN_cuCtxGetDevice_v2000)                                 \
    X(context_synchronize, "cuCtxSynchronize", PFN_cuCtxSynchronize_v2000)                        \
    X(stream_create, "cuStreamCreate", PFN_cuStreamCreate_v2000)                                  \
    X(stream_destroy, "cuStreamDestroy_v2", PFN_cuStreamDestroy_v4000)                            \
    X(stream_wait, "cuStreamWaitEvent", PFN_cuStreamWaitEvent_v3020)                              \
    X(stream_is_capturing, "cuStreamIsCapturing", PFN_cuStreamIsCapturing_v10000)                 \
    X(exchange_capture_mode, "cuThreadExchangeStreamCaptureMode",                                 \
      PFN_cuThreadExchangeStreamCaptureMode_v10010)                                               \
    X(event_create, "cuEventCreate", PFN_cuEventCreate_v2000)                                     \
    X(event_destroy, "cuEventDestroy_v2", PFN_cuEventDestroy_v4000)                               \
    X(event_record, "cuEventRecord", PFN_cuEventRecord_v2000)                                     \
    X(event_query, "cuEventQuery", PFN_cuEventQuery_v2000)                                        \
    X(address_reserve, "cuMemAddressReserve", PFN_cuMemAddressReserve_v10020)                     \
    X(address_free, "cuMemAddressFree", PFN_cuMemAddressFree_v10020)                              \
    X(handle_import, "cuMemImportFromShareableHandle", PFN_cuMemImportFromShareableHandle_v10020) \
    X(handle_release, "cuMemRelease", PFN_cuMemRelease_v10020)                                    \
    X(map, "cuMemMap", PFN_cuMemMap_v10020)                                                       \
    X(unmap, "cuMemUnmap", PFN_cuMemUnmap_v10020)                                                 \
    X(set_access, "cuMemSetAccess", PFN_cuMemSetAccess_v10020)                                    \
    X(ipc_open, "cuIpcOpenMemHandle_v2", PFN_cuIpcOpenMemHandle_v11000)                           \
    X(ipc_close, "cuIpcCloseMemHandle", PFN_cuIpcCloseMemHandle_v4010)

struct driver {
#define FIELD(field, symbol, type) type field;
    DRIVER_CALLS(FIELD)
#undef FIELD
    PFN_cuCtxGetId_v12000 context_id; /* NULL before CUDA 12 */
};

/* Usable once driver_start() has succeeded. */
extern struct driver driver;

bool driver_start(struct failure *failure);

/* Whether `result` is success. If not, the failure says that `call` failed, and how. */
bool check_driver_result(CUresult result, const char *call, struct failure *failure);

/* A failure that the caller sees as GPULEASE_NO_DEVICE. Always returns false. */
bool fail_no_device(struct failure *failure, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
