/* Opening a buffer that has already been acquired. */
#include "buffers.h"
#include "release.h"
#include "request.h"
#include "result.h"
#include "thread.h"

static gpulease *open_and_map(struct channel *channel, const PB(OpenRequest) *request,
                              const struct devices *devices, struct failure *failure)
{
    PB(Lease) *grant = NULL;
    if (!channel_call(channel, "Open", request, &grant, failure))
        return NULL;
    retry_pending_releases(grant->id);
    gpulease *lease = buffers_add_handle(channel, grant, devices, request->job_id != 0, failure);
    if (!lease)
        release_at_broker(channel, grant->id, RELEASE_TIMEOUT_MS, &(struct failure){0});
    pb_free(grant);
    return lease;
}

static gpulease *open_buffer(PB(OpenRequest) *request, struct failure *failure)
{
    struct channel channel;
    struct devices devices;
    if (!channel_init(&channel, NULL, failure) || !driver_start(failure) ||
        !read_job_id(&request->job_id, failure) ||
        !list_allowed_devices(GPULEASE_ANY_DEVICE, &devices, failure))
        return NULL;
    buffers_lock_to_open();
    gpulease *lease = open_and_map(&channel, request, &devices, failure);
    buffers_unlock();
    channel_close(&channel);
    return lease;
}

static bool check_arguments(const PB(OpenRequest) *request, gpulease **lease,
                            struct failure *failure)
{
    struct problem problem;
    if (!lease)
        return FAIL_INVALID(failure,
                            "the place for the lease is NULL: pass the address of a pointer");
    if (!*request->name && request->lease_id == 0)
        return FAIL_INVALID(failure,
                            "there is no name or id to open: give one that `gpubroker status` "
                            "shows");
    return check_text(request->name, MAX_NAME_BYTES, "the name", &problem) ||
           FAIL_INVALID(failure, "%s", problem.text);
}

static gpulease_result open_by(const char *name, uint64_t id, gpulease **lease)
{
    PB(OpenRequest) request = PB_INIT(OPEN_REQUEST);
    request.name = (char *)(name ? name : "");
    request.lease_id = id;
    struct failure failure;
    if (lease)
        *lease = NULL;
    if (!check_arguments(&request, lease, &failure) || !lease)
        return set_last_error(&failure);

    int cancel_state = defer_thread_cancellation();
    *lease = open_buffer(&request, &failure);
    pthread_setcancelstate(cancel_state, NULL);
    if (*lease)
        return GPULEASE_OK;
    if (failure.code == PB_ENUM(CODE, NOT_FOUND))
        return set_last_error_as(GPULEASE_NOT_FOUND, GPULEASE_CAUSE_OTHER, &failure);
    return set_last_error(&failure);
}

gpulease_result gpulease_open(const char *name, gpulease **lease)
{
    return open_by(name, 0, lease);
}

gpulease_result gpulease_open_id(uint64_t id, gpulease **lease)
{
    return open_by(NULL, id, lease);
}
