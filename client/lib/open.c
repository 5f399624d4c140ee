/* Mapping a buffer that is already there. */
#include "buffers.h"
#include "release.h"
#include "request.h"
#include "result.h"
#include "thread.h"

static gpulease *join(struct channel *channel, const PB(OpenRequest) *request,
                      const struct devices *devices, struct failure *failure)
{
    PB(Lease) *grant = NULL;
    if (!channel_call(channel, "Open", request, &grant, failure))
        return NULL;
    give_back_overdue(grant->id);
    gpulease *lease = held_add(channel, grant, devices, request->job_id != 0, failure);
    if (!lease)
        give_back(channel, grant->id, GIVE_BACK_PATIENCE_MS, &(struct failure){0});
    pb_free(grant);
    return lease;
}

static gpulease *open_buffer(PB(OpenRequest) *request, struct failure *failure)
{
    struct channel channel;
    struct devices devices;
    if (!channel_init(&channel, NULL, failure) || !driver_start(failure) ||
        !read_job_id(&request->job_id, failure) ||
        !allowed_devices(GPULEASE_ANY_DEVICE, &devices, failure))
        return NULL;
    held_begin_open();
    gpulease *lease = join(&channel, request, &devices, failure);
    held_end();
    channel_close(&channel);
    return lease;
}

static bool is_complete(const PB(OpenRequest) *request, gpulease **lease, struct failure *failure)
{
    struct problem problem;
    if (!lease)
        return INVALID(failure, "the place for the lease is NULL: pass the address of a pointer");
    if (!*request->name && request->lease_id == 0)
        return INVALID(failure, "there is no name or id to open: give one that `gpubroker status` "
                                "shows");
    return check_text(request->name, MAX_NAME_BYTES, "the name", &problem) ||
           INVALID(failure, "%s", problem.text);
}

static gpulease_result open_by(const char *name, uint64_t id, gpulease **lease)
{
    PB(OpenRequest) request = PB_INIT(OPEN_REQUEST);
    request.name = (char *)(name ? name : "");
    request.lease_id = id;
    struct failure failure;
    if (lease)
        *lease = NULL;
    if (!is_complete(&request, lease, &failure) || !lease)
        return fail_with(&failure);

    int cancel_state = defer_thread_cancellation();
    *lease = open_buffer(&request, &failure);
    pthread_setcancelstate(cancel_state, NULL);
    if (*lease)
        return GPULEASE_OK;
    if (failure.code == PB_ENUM(CODE, NOT_FOUND))
        return fail_as(GPULEASE_NOT_FOUND, GPULEASE_CAUSE_OTHER, &failure);
    return fail_with(&failure);
}

gpulease_result gpulease_open(const char *name, gpulease **lease)
{
    return open_by(name, 0, lease);
}

gpulease_result gpulease_open_id(uint64_t id, gpulease **lease)
{
    return open_by(NULL, id, lease);
}
