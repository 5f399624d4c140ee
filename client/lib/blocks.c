/* The calls that carve a lease into blocks. */
#include <inttypes.h>
#include <unistd.h>

#include "buffers.h"
#include "result.h"
#include "thread.h"

static bool may_carve(const gpulease *lease, struct failure *failure)
{
    if (!lease)
        return INVALID(failure, "the lease is NULL: pass one from gpulease_acquire");
    if (lease->pid != getpid())
        return INVALID(failure,
                       "lease %" PRIu64 " belongs to the process that this one was forked from: "
                       "fork first, and acquire one here",
                       lease->id);
    if (!lease->acquired)
        return INVALID(failure,
                       "lease %" PRIu64 " was opened, and blocks of it would overlap those of the "
                       "process that acquired it: allocate there, and pass offsets",
                       lease->id);
    return true;
}

static bool is_sane(uint64_t bytes, void **ptr, struct failure *failure)
{
    if (!ptr)
        return INVALID(failure, "gpulease_alloc was given NULL: pass the address of a pointer");
    return bytes <= MAX_BYTES ||
           INVALID(failure,
                   "a block of %" PRIu64 " bytes fits no card: check for a negative or "
                   "overflowing size",
                   bytes);
}

gpulease_result gpulease_alloc(gpulease *lease, uint64_t bytes, void *stream, void **ptr)
{
    struct failure failure;
    CUdeviceptr address = 0;
    int cancel_state = defer_thread_cancellation();
    bool ok = may_carve(lease, &failure) && is_sane(bytes, ptr, &failure) &&
              (bytes == 0 || allocator_take(&lease->allocator, bytes, stream, &address, &failure));
    pthread_setcancelstate(cancel_state, NULL);
    if (ptr)
        *ptr = (void *)(uintptr_t)address;
    if (ok)
        return GPULEASE_OK;
    if (failure.code == PB_ENUM(CODE, RESOURCE_EXHAUSTED))
        return fail_as(GPULEASE_NO_SPACE, GPULEASE_CAUSE_BUFFER, &failure);
    return fail_with(&failure);
}

gpulease_result gpulease_free(gpulease *lease, void *ptr, void *stream)
{
    struct failure failure;
    int cancel_state = defer_thread_cancellation();
    bool ok = !ptr || (may_carve(lease, &failure) &&
                       allocator_give(&lease->allocator, (uintptr_t)ptr, stream, &failure));
    pthread_setcancelstate(cancel_state, NULL);
    return ok ? GPULEASE_OK : fail_with(&failure);
}

uint64_t gpulease_available(const gpulease *lease)
{
    return lease && lease->acquired ? lease->mapping.bytes - lease->allocator.allocated_bytes : 0;
}
