/* Graphs, as capturing a stream makes them. */
#include "call.h"

RUNTIME_CALL(context, cudaStreamBeginCapture,
             (cudaStream_t stream, enum cudaStreamCaptureMode mode),
             DRIVER(cuStreamBeginCapture, stream, (CUstreamCaptureMode)mode))
RUNTIME_CALL(context, cudaStreamEndCapture, (cudaStream_t stream, cudaGraph_t *graph),
             DRIVER(cuStreamEndCapture, stream, graph))
RUNTIME_CALL(context, cudaStreamIsCapturing,
             (cudaStream_t stream, enum cudaStreamCaptureStatus *status),
             DRIVER(cuStreamIsCapturing, stream, (CUstreamCaptureStatus *)status))
RUNTIME_CALL(init, cudaThreadExchangeStreamCaptureMode, (enum cudaStreamCaptureMode * mode),
             DRIVER(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *)mode))
#if CUDART_VERSION >= 13000
RUNTIME_CALL(context, cudaStreamGetCaptureInfo,
             (cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
              cudaGraph_t *graph, const cudaGraphNode_t **dependencies,
              const cudaGraphEdgeData **edges, size_t *dependency_count),
             DRIVER(cuStreamGetCaptureInfo, stream, (CUstreamCaptureStatus *)status,
                    (cuuint64_t *)id, graph, dependencies, (const CUgraphEdgeData **)edges,
                    dependency_count))
#endif

RUNTIME_CALL(init, cudaGraphGetNodes, (cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count),
             DRIVER(cuGraphGetNodes, graph, nodes, count))
RUNTIME_CALL(init, cudaGraphDestroy, (cudaGraph_t graph), DRIVER(cuGraphDestroy, graph))
RUNTIME_CALL(context, cudaGraphInstantiate,
             (cudaGraphExec_t * executable, cudaGraph_t graph, unsigned long long flags),
             DRIVER(cuGraphInstantiateWithFlags, executable, graph, flags))
RUNTIME_CALL(context, cudaGraphInstantiateWithFlags,
             (cudaGraphExec_t * executable, cudaGraph_t graph, unsigned long long flags),
             DRIVER(cuGraphInstantiateWithFlags, executable, graph, flags))
RUNTIME_CALL(context, cudaGraphLaunch, (cudaGraphExec_t executable, cudaStream_t stream),
             DRIVER(cuGraphLaunch, executable, stream))
RUNTIME_CALL(init, cudaGraphExecUpdate,
             (cudaGraphExec_t executable, cudaGraph_t graph,
              cudaGraphExecUpdateResultInfo *outcome),
             DRIVER(cuGraphExecUpdate, executable, graph, (CUgraphExecUpdateResultInfo *)outcome))
RUNTIME_CALL(init, cudaGraphExecDestroy, (cudaGraphExec_t executable),
             DRIVER(cuGraphExecDestroy, executable))

RUNTIME_CALL(init, cudaDeviceGetGraphMemAttribute,
             (int device, enum cudaGraphMemAttributeType attribute, void *value),
             DRIVER(cuDeviceGetGraphMemAttribute, device, (CUgraphMem_attribute)attribute, value))
RUNTIME_CALL(init, cudaDeviceSetGraphMemAttribute,
             (int device, enum cudaGraphMemAttributeType attribute, void *value),
             DRIVER(cuDeviceSetGraphMemAttribute, device, (CUgraphMem_attribute)attribute, value))
RUNTIME_CALL(init, cudaDeviceGraphMemTrim, (int device), DRIVER(cuDeviceGraphMemTrim, device))
