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

/* Of grants that a restart of the broker takes away before they are mapped. */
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

    /* A dead broker's classic handle is just an invalid one to the driver. */
    PB(WatchRequest) request = PB_INIT(WATCH_REQUEST);
    request.lease_id = grant->id;
    PB(Lease) *now = NULL;
    channel_call(channel, "Watch", &request, &now, &(struct failure){0});
    bool lost = !now || now->outcome == PB_ENUM(OUTCOME, LOST);
    pb_free(now);
    return lost;
}

static gpulease *map_grant(struct channel *channel, const PB(Lease) *grant,
                           const struct order *order, bool *was_lost, struct failure *failure)
{
    held_begin_map_or_release();
    gpulease *lease = held_add(channel, grant, &order->devices, order->job_id != 0, failure);
    if (lease) {
        lease->acquired = true;
    } else {
        *was_lost = grant_was_lost(channel, grant, failure);
        *was_lost &= give_back(channel, grant->id, GIVE_BACK_PATIENCE_MS, &(struct failure){0});
    }
    held_end();
    return lease;
}

static gpulease *take(struct channel *channel, const struct order *order, struct failure *failure)
{
    for (int try = 1;; try++) {
        PB(Lease) *grant = wait_for_grant(channel, order, failure);
        if (!grant)
            return NULL;
        bool was_lost = false;
        gpulease *lease = map_grant(channel, grant, order, &was_lost, failure);
        pb_free(grant);
        if (!was_lost || try == MAX_TRIES)
            return lease;
    }
}

static gpulease *acquire(const gpulease_request *request, struct failure *failure)
{
    struct order order = {.started_ms = monotonic_ms()};
    struct channel channel;
    if (!read_request(request, &order.request, failure) || !channel_init(&channel, NULL, failure) ||
        !driver_start(failure) || !read_job_id(&order.job_id, failure) ||
        !allowed_devices(order.request.device, &order.devices, failure))
        return NULL;

    held_begin_map_or_release();
    give_back_overdue(0);
    held_end();
    gpulease *lease = take(&channel, &order, failure);
    channel_close(&channel);
    return lease;
}

static bool release(gpulease *lease, struct failure *failure)
{
    allocator_destroy(&lease->allocator);
    bool ok = mapping_close(&lease->mapping, failure);
    /* Memory that this process can still write must not be promised to another. */
    if (lease->mapping.ptr)
        return problem_prefix(
            &failure->problem,
            "lease %" PRIu64 " is still mapped, and lasts until this process exits", lease->id);

    struct failure unheard;
    if (give_back(&lease->channel, lease->id, GIVE_BACK_PATIENCE_MS, &unheard)) {
        give_back_overdue(0);
    } else if (ok) {
        *failure = unheard;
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
        return fail_with(&failure);
    }

    int cancel_state = defer_thread_cancellation();
    *lease = acquire(request, &failure);
    pthread_setcancelstate(cancel_state, NULL);
    return *lease ? GPULEASE_OK : fail_with(&failure);
}

gpulease_result gpulease_release(gpulease *lease)
{
    if (!lease)
        return GPULEASE_OK;
    struct failure failure;
    int cancel_state = defer_thread_cancellation();
    held_begin_map_or_release();
    bool last = held_remove(lease);
    /* A forked child leaves the allocator too, which another thread may have been changing. */
    bool ok = !last || lease->pid != getpid() || release(lease, &failure);
    held_end();
    pthread_setcancelstate(cancel_state, NULL);
    if (last)
        free(lease);
    return ok ? GPULEASE_OK : fail_with(&failure);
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
