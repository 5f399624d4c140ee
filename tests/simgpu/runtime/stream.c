/* Streams and events. */
#include "call.h"

RUNTIME_CALL(context, cudaDeviceGetStreamPriorityRange, (int *least, int *greatest),
             DRIVER(cuCtxGetStreamPriorityRange, least, greatest))
RUNTIME_CALL(context, cudaStreamCreate, (cudaStream_t * stream),
             DRIVER(cuStreamCreateWithPriority, stream, cudaStreamDefault, 0))
RUNTIME_CALL(context, cudaStreamCreateWithFlags, (cudaStream_t * stream, unsigned flags),
             DRIVER(cuStreamCreateWithPriority, stream, flags, 0))
RUNTIME_CALL(context, cudaStreamCreateWithPriority,
             (cudaStream_t * stream, unsigned flags, int priority),
             DRIVER(cuStreamCreateWithPriority, stream, flags, priority))
RUNTIME_CALL(init, cudaStreamDestroy, (cudaStream_t stream), DRIVER(cuStreamDestroy, stream))
RUNTIME_CALL(context, cudaStreamGetFlags, (cudaStream_t stream, unsigned *flags),
             DRIVER(cuStreamGetFlags, stream, flags))
RUNTIME_CALL(context, cudaStreamGetPriority, (cudaStream_t stream, int *priority),
             DRIVER(cuStreamGetPriority, stream, priority))
RUNTIME_CALL(context, cudaStreamQuery, (cudaStream_t stream), DRIVER(cuStreamQuery, stream))
RUNTIME_CALL(context, cudaStreamSynchronize, (cudaStream_t stream),
             DRIVER(cuStreamSynchronize, stream))
RUNTIME_CALL(context, cudaStreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned flags),
             DRIVER(cuStreamWaitEvent, stream, event, flags))
RUNTIME_CALL(context, cudaLaunchHostFunc,
             (cudaStream_t stream, cudaHostFn_t function, void *argument),
             DRIVER(cuLaunchHostFunc, stream, function, argument))

RUNTIME_CALL(context, cudaEventCreate, (cudaEvent_t * event),
             DRIVER(cuEventCreate, event, cudaEventDefault))
RUNTIME_CALL(context, cudaEventCreateWithFlags, (cudaEvent_t * event, unsigned flags),
             DRIVER(cuEventCreate, event, flags))
RUNTIME_CALL(init, cudaEventDestroy, (cudaEvent_t event), DRIVER(cuEventDestroy, event))
RUNTIME_CALL(context, cudaEventRecord, (cudaEvent_t event, cudaStream_t stream),
             DRIVER(cuEventRecord, event, stream))
RUNTIME_CALL(context, cudaEventRecordWithFlags,
             (cudaEvent_t event, cudaStream_t stream, unsigned flags),
             flags ? UNSIMULATED("cudaEventRecordExternal", cudaErrorNotSupported)
                   : DRIVER(cuEventRecord, event, stream))
RUNTIME_CALL(init, cudaEventQuery, (cudaEvent_t event), DRIVER(cuEventQuery, event))
RUNTIME_CALL(init, cudaEventSynchronize, (cudaEvent_t event), DRIVER(cuEventSynchronize, event))
RUNTIME_CALL(init, cudaEventElapsedTime, (float *ms, cudaEvent_t start, cudaEvent_t end),
             DRIVER(cuEventElapsedTime, ms, start, end))
RUNTIME_CALL(context, cudaIpcGetEventHandle, (cudaIpcEventHandle_t * handle, cudaEvent_t event),
             DRIVER(cuIpcGetEventHandle, (CUipcEventHandle *)handle, event))
RUNTIME_CALL(context, cudaIpcOpenEventHandle, (cudaEvent_t * event, cudaIpcEventHandle_t handle),
             DRIVER(cuIpcOpenEventHandle, event, *(CUipcEventHandle *)&handle))
