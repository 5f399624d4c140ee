#include "wait.h"

#include "canceller.h"
#include "client/channel/acquire.h"
#include "release.h"
#include "result.h"

#include <unistd.h>

struct waiter {
    const struct order *order;
    uint64_t id; /* once it has had to wait */
    bool withdrawn;
};

static bool caller_goes_on(const struct order *order, const PB(Lease) *lease, bool connected)
{
    gpulease_reason reason = {.message = ""};
    if (lease->reason)
        reason = (gpulease_reason){lease->reason->message, public_cause(lease->reason->cause),
                                   lease->reason->requested, lease->reason->limit,
                                   lease->reason->available};
    gpulease_progress progress = {lease->id, lease->position, connected,
                                  monotonic_ms() - order->started_ms, &reason};
    return order->request.progress(&progress, order->request.progress_data) == 0;
}

static bool on_progress(const PB(Lease) *lease, bool connected, void *context)
{
    struct waiter *waiter = context;
    const gpulease_request *request = &waiter->order->request;
    waiter->id = lease->id;
    waiter->withdrawn = is_cancelled(request->canceller) ||
                        (request->progress && !caller_goes_on(waiter->order, lease, connected));
    return !waiter->withdrawn;
}

/* Time spent on an earlier try counts, but a request that may wait is never told that it may not.
 */
static uint64_t wait_left_ms(const struct order *order)
{
    int64_t left_ms = order->request.wait_ms - (monotonic_ms() - order->started_ms);
    if (order->request.wait_ms == 0)
        return 0;
    return left_ms > 0 ? (uint64_t)left_ms : 1;
}

static PB(Lease) *submit(struct channel *channel, struct waiter *waiter, struct failure *failure)
{
    const struct order *order = waiter->order;
    uint64_t bytes = order->request.bytes;
    char *uuids[MAX_GPUS];
    for (size_t i = 0; i < order->devices.count; i++)
        uuids[i] = (char *)order->devices.list[i].uuid.text;

    PB(AcquireRequest) request = PB_INIT(ACQUIRE_REQUEST);
    request.kind = PB_ENUM(KIND, BUFFER);
    request.name = (char *)(order->request.name ? order->request.name : "");
    request.bytes = &bytes;
    request.n_bytes = 1;
    request.visible = uuids;
    request.n_visible = order->devices.count;
    request.parent_id = order->job_id;
    request.thread = (uint32_t)gettid();
    if (order->request.wait_ms != GPULEASE_WAIT_FOREVER) {
        request.wait_case = GPUBROKER__V1__ACQUIRE_REQUEST__WAIT_WAIT_MS;
        request.wait_ms = wait_left_ms(order);
    }
    struct wait_hooks hooks = {on_progress, waiter, canceller_fd(order->request.canceller)};
    return acquire_lease(channel, &request, &hooks, failure);
}

PB(Lease) *wait_for_grant(struct channel *channel, const struct order *order,
                          struct failure *failure)
{
    if (is_cancelled(order->request.canceller)) {
        failure_set(failure, PB_ENUM(CODE, CANCELLED),
                    "the request's canceller has been cancelled: use a new one to ask again");
        return NULL;
    }

    struct waiter waiter = {.order = order};
    PB(Lease) *lease = submit(channel, &waiter, failure);

    /* The queue outlives the broker, which could come back and grant what nobody waits for. */
    struct failure ignored;
    if (!lease && waiter.id)
        give_back(channel, waiter.id, waiter.withdrawn ? GIVE_BACK_PATIENCE_MS : 0, &ignored);
    return lease;
}
