/* The cards that CUDA shows this process. The broker knows a card by UUID, and CUDA by ordinal. */
#pragma once

#include "driver.h"
#include "proto/values/text.h"

struct device {
    int ordinal;
    CUdevice handle;
    struct uuid_text uuid;
};

struct devices {
    size_t count;
    struct device list[MAX_GPUS];
};

/* The devices that a request's `device` allows. The driver must have been started. */
bool list_allowed_devices(int wanted, struct devices *devices, struct failure *failure);

const struct device *find_device(const struct devices *devices, const char *uuid);
