#include "devices.h"

#include <string.h>

#include "gpulease.h"

static bool list_visible_devices(struct devices *devices, struct failure *failure)
{
    int count;
    if (!CALL_DRIVER(failure, cuDeviceGetCount, &count))
        return false;

    devices->count = 0;
    for (int ordinal = 0; ordinal < count && ordinal < MAX_GPUS; ordinal++) {
        CUdevice handle;
        CUuuid uuid;
        if (!CALL_DRIVER(failure, cuDeviceGet, &handle, ordinal) ||
            !CALL_DRIVER(failure, cuDeviceGetUuid, &uuid, handle))
            return false;
        devices->list[devices->count++] = (struct device){ordinal, handle, format_uuid(uuid.bytes)};
    }
    return true;
}

static bool find_current_ordinal(const struct devices *devices, int *ordinal,
                                 struct failure *failure)
{
    *ordinal = 0;
    CUdevice current;
    CUresult result = driver.cuCtxGetDevice(&current);
    /* A thread with no context is on device 0, as far as the CUDA runtime is concerned. */
    if (result == CUDA_ERROR_INVALID_CONTEXT)
        return true;
    if (!check_driver_result(result, "cuCtxGetDevice", failure))
        return false;
    while ((size_t)*ordinal < devices->count && devices->list[*ordinal].handle != current)
        ++*ordinal;
    return true;
}

bool list_allowed_devices(int wanted, struct devices *devices, struct failure *failure)
{
    if (!list_visible_devices(devices, failure))
        return false;
    if (wanted == GPULEASE_ANY_DEVICE)
        return true;
    if (wanted == GPULEASE_CURRENT_DEVICE && !find_current_ordinal(devices, &wanted, failure))
        return false;
    if (wanted < 0 || (size_t)wanted >= devices->count)
        return failure_set(failure, PB_ENUM(CODE, INVALID_ARGUMENT),
                           "there is no CUDA device %d: the last that this process can see is %zu, "
                           "and with no device named the broker chooses",
                           wanted, devices->count - 1);
    devices->list[0] = devices->list[wanted];
    devices->count = 1;
    return true;
}

const struct device *find_device(const struct devices *devices, const char *uuid)
{
    for (size_t i = 0; i < devices->count; i++)
        if (strcmp(devices->list[i].uuid.text, uuid) == 0)
            return &devices->list[i];
    return NULL;
}
