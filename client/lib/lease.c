/* A lease from the request to the release. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "buffers.h"
#include "release.h"
#include "request.h"
#include "result.h"
#include "thread.h"
#include "wait.h"

/* A restart of the broker can lose a grant before it is mapped. It is then asked for again. */
enum {
    MAX_TRIES = 3
};

/* Whether mapping failed because the broker that made the grant has gone since. */
static bool grant_was_lost(struct channel *channel, const PB(Lease) *grant,
                           const struct failure *failure)
{
    if (failure->code == PB_ENUM(CODE, UNAVAILABLE) || failure->code == PB_ENUM(CODE, NOT_FOUND))
        return true;
    if (!grant->buffer || grant->buffer->handles != PB_ENUM(HANDLES, IPC))
        return false;

    /* A classic handle from a broker that has died gives no error of its own, so ask the broker. */
    PB(WatchRequest) request = PB_INIT(WATCH_REQUEST);
    request.lease_id = grant->id;
    PB(Lease) *now = NULL;
    channel_call(channel, "Watch", &request, &now, &(struct failure){0});
    bool lost = !now || now->outcome == PB_ENUM(OUTCOME, LOST);
    pb_free(now);
    return lost;
}

static gpulease *map_grant(struct channel *channel, const PB(Lease) *grant,
                           const struct acquisition *acquisition, bool *was_lost,
                           struct failure *failure)
{
    buffers_lock_to_map_or_release();
    gpulease *lease = buffers_add_handle(channel, grant, &acquisition->devices,
                                         acquisition->job_id != 0, failure);
    if (lease) {
        lease->acquired = true;
    } else {
        *was_lost = grant_was_lost(channel, grant, failure);
        *was_lost &=
            release_at_broker(channel, grant->id, RELEASE_TIMEOUT_MS, &(struct failure){0});
    }
    buffers_unlock();
    return lease;
}

static gpulease *acquire_and_map(struct channel *channel, const struct acquisition *acquisition,
                                 struct failure *failure)
{
    for (int try = 1;; try++) {
        PB(Lease) *grant = wait_for_grant(channel, acquisition, failure);
        if (!grant)
            return NULL;
        bool was_lost = false;
        gpulease *lease = map_grant(channel, grant, acquisition, &was_lost, failure);
        pb_free(grant);
        if (!was_lost || try == MAX_TRIES)
            return lease;
    }
}

static gpulease *acquire(const gpulease_request *request, struct failure *failure)
{
    struct acquisition acquisition = {.started_ms = monotonic_ms()};
    struct channel channel;
    if (!read_request(request, &acquisition.request, failure) ||
        !channel_init(&channel, NULL, failure) || !driver_start(failure) ||
        !read_job_id(&acquisition.job_id, failure) ||
        !list_allowed_devices(acquisition.request.device, &acquisition.devices, failure))
        return NULL;

    buffers_lock_to_map_or_release();
    retry_pending_releases(0);
    buffers_unlock();
    gpulease *lease = acquire_and_map(&channel, &acquisition, failure);
    channel_close(&channel);
    return lease;
}

static bool unmap_and_release(gpulease *lease, struct failure *failure)
{
    allocator_destroy(&lease->allocator);
    bool ok = mapping_close(&lease->mapping, failure);
    /* Memory that this process can still write must not be promised to another. */
    if (lease->mapping.ptr)
        return problem_prefix(
            &failure->problem,
            "lease %" PRIu64 " is still mapped, and lasts until this process exits", lease->id);

    struct failure release_failure;
    if (release_at_broker(&lease->channel, lease->id, RELEASE_TIMEOUT_MS, &release_failure)) {
        retry_pending_releases(0);
    } else if (ok) {
        *failure = release_failure;
        ok = false;
    }
    channel_close(&lease->channel);
    return ok;
}

gpulease_result gpulease_acquire(const gpulease_request *request, gpulease **lease)
{
    struct failure failure;
    if (lease)
        *lease = NULL;
    if (!request || !lease) {
        failure_set(&failure, PB_ENUM(CODE, INVALID_ARGUMENT),
                    "gpulease_acquire was given NULL for its %s: pass the address of one",
                    request ? "lease" : "request");
        return set_last_error(&failure);
    }

    int cancel_state = defer_thread_cancellation();
    *lease = acquire(request, &failure);
    pthread_setcancelstate(cancel_state, NULL);
    return *lease ? GPULEASE_OK : set_last_error(&failure);
}

gpulease_result gpulease_release(gpulease *lease)
{
    if (!lease)
        return GPULEASE_OK;
    struct failure failure;
    int cancel_state = defer_thread_cancellation();
    buffers_lock_to_map_or_release();
    bool last = buffers_remove_handle(lease);
    /* A forked child must not touch the allocator, which another thread may have been changing. */
    bool ok = !last || lease->pid != getpid() || unmap_and_release(lease, &failure);
    buffers_unlock();
    pthread_setcancelstate(cancel_state, NULL);
    if (last)
        free(lease);
    return ok ? GPULEASE_OK : set_last_error(&failure);
}

void *gpulease_ptr(const gpulease *lease)
{
    return lease ? (void *)(uintptr_t)lease->mapping.ptr : NULL;
}

uint64_t gpulease_bytes(const gpulease *lease)
{
    return lease ? lease->mapping.bytes : 0;
}

int gpulease_device(const gpulease *lease)
{
    return lease ? lease->ordinal : -1;
}

uint64_t gpulease_id(const gpulease *lease)
{
    return lease ? lease->id : 0;
}
