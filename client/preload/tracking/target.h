/* Which of the job's cards a CUDA device is. */
#pragma once

#include "client/preload/account/account.h"
#include "client/preload/driver/calls.h"

/* What a context or an allocation on any other card gets, as in the driver's prohibited mode. */
#define OTHER_CARD_ERROR CUDA_ERROR_DEVICE_UNAVAILABLE

/* Where a call is aimed. With neither field set it is not the library's business. */
struct target {
    struct account *account;
    const char *other_uuid; /* a card that is not in the lease */
    CUdevice device;
    CUcontext context;
};

struct target device_target(CUdevice device);
struct target location_target(const CUmemLocation *location);
struct target current_target(void);
struct target stream_target(CUstream stream);

/* True, and says why, for a card that is not in the lease. */
bool target_refused(const struct target *target);

/* The device that a card is, or -1 if this process has not used it or cannot see it. */
CUdevice device_of(const struct account *account);

/* For a hook whose target has no account. */
#define REFUSE_OR(target, call) (target_refused(&(target)) ? OTHER_CARD_ERROR : (call))
