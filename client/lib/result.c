#include "result.h"

static _Thread_local struct problem last_problem;
static _Thread_local gpulease_reason last_reason = {.message = ""};

gpulease_cause public_cause(PB(Cause) cause)
{
    static const gpulease_cause causes[] = {
        [PB_ENUM(CAUSE, TOO_LARGE)] = GPULEASE_CAUSE_CARD_SIZE,
        [PB_ENUM(CAUSE, QUOTA_MEM)] = GPULEASE_CAUSE_QUOTA_MEM,
        [PB_ENUM(CAUSE, QUOTA_GROUP_MEM)] = GPULEASE_CAUSE_QUOTA_GROUP_MEM,
        [PB_ENUM(CAUSE, QUOTA_LEASES)] = GPULEASE_CAUSE_QUOTA_LEASES,
        [PB_ENUM(CAUSE, QUOTA_QUEUED)] = GPULEASE_CAUSE_QUOTA_QUEUED,
        [PB_ENUM(CAUSE, PARENT)] = GPULEASE_CAUSE_JOB,
        [PB_ENUM(CAUSE, LEASED)] = GPULEASE_CAUSE_LEASED,
        [PB_ENUM(CAUSE, OUTSIDE)] = GPULEASE_CAUSE_OUTSIDE,
        [PB_ENUM(CAUSE, DRAINING)] = GPULEASE_CAUSE_DRAINING,
        [PB_ENUM(CAUSE, PREPARING)] = GPULEASE_CAUSE_PREPARING,
        [PB_ENUM(CAUSE, DEADLOCK)] = GPULEASE_CAUSE_DEADLOCK,
    };
    return (size_t)cause < sizeof(causes) / sizeof(*causes) ? causes[cause] : GPULEASE_CAUSE_OTHER;
}

static gpulease_result refusal_result(PB(Cause) cause)
{
    switch (cause) {
    case PB_ENUM(CAUSE, TOO_LARGE):
        return GPULEASE_TOO_LARGE;
    case PB_ENUM(CAUSE, TOO_FEW_GPUS):
        return GPULEASE_NO_DEVICE;
    case PB_ENUM(CAUSE, QUOTA_MEM):
    case PB_ENUM(CAUSE, QUOTA_GROUP_MEM):
    case PB_ENUM(CAUSE, QUOTA_LEASES):
    case PB_ENUM(CAUSE, QUOTA_QUEUED):
        return GPULEASE_OVER_QUOTA;
    case PB_ENUM(CAUSE, PARENT):
        return GPULEASE_OVER_JOB;
    default:
        return GPULEASE_REFUSED;
    }
}

static gpulease_result public_result(const struct failure *failure)
{
    switch (failure->code) {
    case PB_ENUM(CODE, RESOURCE_EXHAUSTED):
        return failure->cause == PB_ENUM(CAUSE, DEADLOCK) ? GPULEASE_DEADLOCK : GPULEASE_BUSY;
    case PB_ENUM(CODE, DEADLINE_EXCEEDED):
        return GPULEASE_TIMED_OUT;
    case PB_ENUM(CODE, CANCELLED):
        return GPULEASE_CANCELLED;
    case PB_ENUM(CODE, FAILED_PRECONDITION):
    case PB_ENUM(CODE, PERMISSION_DENIED):
        return refusal_result(failure->cause);
    case PB_ENUM(CODE, INVALID_ARGUMENT):
    case PB_ENUM(CODE, NOT_FOUND):
        return GPULEASE_INVALID;
    case PB_ENUM(CODE, UNAVAILABLE):
        return GPULEASE_NO_BROKER;
    default:
        return failure->cause == PB_ENUM(CAUSE, DRIVER) ? GPULEASE_DRIVER_ERROR : GPULEASE_FAILED;
    }
}

gpulease_result set_last_error_as(gpulease_result result, gpulease_cause cause,
                                  const struct failure *failure)
{
    last_problem = failure->problem;
    last_reason = (gpulease_reason){last_problem.text, cause, failure->requested, failure->limit,
                                    failure->available};
    return result;
}

gpulease_result set_last_error(const struct failure *failure)
{
    return set_last_error_as(public_result(failure), public_cause(failure->cause), failure);
}

const char *gpulease_last_error(void)
{
    return last_reason.message;
}

const gpulease_reason *gpulease_last_reason(void)
{
    return &last_reason;
}
