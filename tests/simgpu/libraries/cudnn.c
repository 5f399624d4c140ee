/* cuDNN offers one engine for any graph, with no knobs, no caveats and no need of a workspace. */
#include <stdlib.h>

#include "library.h"

enum {
    CUDNN_STATUS_NOT_SUPPORTED = 3000,
    CUDNN_STATUS_INTERNAL_ERROR = 4000,
};

enum attribute {
    ENGINEHEUR_RESULTS = 202,
    ENGINECFG_ENGINE = 300,
    ENGINECFG_KNOB_CHOICES = 302,
    ENGINECFG_WORKSPACE_SIZE = 303,
    EXECUTION_PLAN_WORKSPACE_SIZE = 402,
    OPERATIONGRAPH_ENGINE_GLOBAL_COUNT = 802,
    ENGINE_GLOBAL_INDEX = 1301,
    ENGINE_KNOB_INFO = 1302,
    ENGINE_NUMERICAL_NOTE = 1303,
    ENGINE_BEHAVIOR_NOTE = 1305,
};

struct handle {
    void *stream;
};

EXPORT int cudnnCreate(struct handle **handle)
{
    return (*handle = calloc(1, sizeof(**handle))) ? 0 : CUDNN_STATUS_INTERNAL_ERROR;
}

EXPORT int cudnnDestroy(struct handle *handle)
{
    free(handle);
    return 0;
}

EXPORT int cudnnSetStream(struct handle *handle, void *stream)
{
    handle->stream = stream;
    return 0;
}

EXPORT int cudnnGetStream(const struct handle *handle, void **stream)
{
    *stream = handle->stream;
    return 0;
}

EXPORT int cudnnBackendCreateDescriptor(int type, void **descriptor)
{
    *descriptor = (void *)cudnnBackendCreateDescriptor;
    return 0;
}

/* An element that is a descriptor is one of the caller's, to be filled in: there is nothing to do.
 */
EXPORT int cudnnBackendGetAttribute(void *descriptor, enum attribute attribute, int type,
                                    int64_t room, int64_t *count, void *elements)
{
    int64_t found = 1;
    switch (attribute) {
    case ENGINEHEUR_RESULTS:
    case ENGINECFG_ENGINE:
        break;
    case ENGINECFG_KNOB_CHOICES:
    case ENGINE_KNOB_INFO:
    case ENGINE_NUMERICAL_NOTE:
    case ENGINE_BEHAVIOR_NOTE:
        found = 0;
        break;
    case ENGINECFG_WORKSPACE_SIZE:
    case EXECUTION_PLAN_WORKSPACE_SIZE:
    case ENGINE_GLOBAL_INDEX:
    case OPERATIONGRAPH_ENGINE_GLOBAL_COUNT:
        if (room > 0)
            *(int64_t *)elements = attribute == OPERATIONGRAPH_ENGINE_GLOBAL_COUNT;
        break;
    default:
        return UNSIMULATED("cudnnBackendGetAttribute of that attribute",
                           CUDNN_STATUS_NOT_SUPPORTED);
    }
    if (count)
        *count = found;
    return 0;
}

#define NEEDS_NO_SPACE(symbol, ...)                                                       \
    EXPORT int symbol(void *handle, int mode, int operations, __VA_ARGS__, size_t *bytes) \
    {                                                                                     \
        *bytes = 0;                                                                       \
        return 0;                                                                         \
    }

NEEDS_NO_SPACE(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, void *activation, void *x)
NEEDS_NO_SPACE(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, void *x, void *z, void *y,
               void *scale, void *activation)
NEEDS_NO_SPACE(cudnnGetBatchNormalizationBackwardExWorkspaceSize, void *x, void *y, void *dy,
               void *dz, void *dx, void *scale, void *activation)

EXPORT void cudnnGetLastErrorString(char *message, size_t size)
{
    snprintf(message, size, "the call is not simulated");
}
