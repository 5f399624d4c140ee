/* The calls that allocate and free blocks in a lease. */
#include <inttypes.h>
#include <unistd.h>

#include "buffers.h"
#include "result.h"

static bool check_can_allocate(const gpulease *lease, struct failure *failure)
{
    if (!lease)
        return FAIL_INVALID(failure, "the lease is NULL: pass one from gpulease_acquire");
    if (lease->pid != getpid())
        return FAIL_INVALID(failure,
                            "lease %" PRIu64
                            " belongs to the process that this one was forked from: "
                            "fork first, and acquire one here",
                            lease->id);
    if (!lease->acquired)
        return FAIL_INVALID(failure,
                            "lease %" PRIu64
                            " was opened, and blocks of it would overlap those of the "
                            "process that acquired it: allocate there, and pass offsets",
                            lease->id);
    return true;
}

static bool check_alloc_arguments(uint64_t bytes, void **ptr, struct failure *failure)
{
    if (!ptr)
        return FAIL_INVALID(failure,
                            "gpulease_alloc was given NULL: pass the address of a pointer");
    return bytes <= MAX_BYTES ||
           FAIL_INVALID(failure,
                        "a block of %" PRIu64 " bytes fits no card: check for a negative or "
                        "overflowing size",
                        bytes);
}

gpulease_result gpulease_alloc(gpulease *lease, uint64_t bytes, void *stream, void **ptr)
{
    struct failure failure;
    CUdeviceptr address = 0;
    int cancel_state = defer_thread_cancellation();
    bool ok = check_can_allocate(lease, &failure) && check_alloc_arguments(bytes, ptr, &failure) &&
              (bytes == 0 || allocator_alloc(&lease->allocator, bytes, stream, &address, &failure));
    pthread_setcancelstate(cancel_state, NULL);
    if (ptr)
        *ptr = (void *)(uintptr_t)address;
    if (ok)
        return GPULEASE_OK;
    if (failure.code == PB_ENUM(CODE, RESOURCE_EXHAUSTED))
        return set_last_error_as(GPULEASE_NO_SPACE, GPULEASE_CAUSE_BUFFER, &failure);
    return set_last_error(&failure);
}

gpulease_result gpulease_free(gpulease *lease, void *ptr, void *stream)
{
    struct failure failure;
    int cancel_state = defer_thread_cancellation();
    bool ok = !ptr || (check_can_allocate(lease, &failure) &&
                       allocator_free(&lease->allocator, (uintptr_t)ptr, stream, &failure));
    pthread_setcancelstate(cancel_state, NULL);
    return ok ? GPULEASE_OK : set_last_error(&failure);
}

uint64_t gpulease_available(const gpulease *lease)
{
    return lease && lease->acquired ? lease->mapping.bytes - lease->allocator.allocated_bytes : 0;
}
