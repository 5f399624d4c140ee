/* The broker's status, as structs that _native.py declares too. Their strings last until it is
 * freed. */
#include "client/channel/channel.h"
#include "lease_ref.h"

struct status {
    PB(GetStatusReply) *reply;
    const char *host;
    uint64_t gpu_count, granted_count, waiting_count;
};

struct gpu_row {
    const char *uuid, *model;
    uint64_t index, total_bytes, leased_bytes, outside_bytes, available_bytes;
};

struct lease_row {
    const char *user, *name, *kind, *reason;
    uint64_t id, position, share_count;
};

struct share_row {
    uint64_t index, bytes, used_bytes;
};

/* Returns NULL, or why it failed. */
EXPORTED const char *status_fetch(struct status *status);
EXPORTED void status_free(const struct status *status);
EXPORTED struct gpu_row status_gpu(const struct status *status, int i);
EXPORTED struct lease_row status_lease(const struct status *status, bool waiting, int i);
EXPORTED struct share_row status_share(const struct status *status, int granted_lease, int i);

const char *status_fetch(struct status *status)
{
    static _Thread_local struct failure failure;
    struct channel channel;
    PB(GetStatusRequest) request = PB_INIT(GET_STATUS_REQUEST);
    PB(GetStatusReply) *reply = NULL;
    bool ok = channel_init(&channel, NULL, &failure) &&
              channel_call(&channel, "GetStatus", &request, &reply, &failure);
    channel_close(&channel);
    if (!ok)
        return failure.problem.text;
    *status = (struct status){reply, reply->host, reply->n_gpus, reply->n_leases, reply->n_queue};
    return NULL;
}

void status_free(const struct status *status)
{
    pb_free(status->reply);
}

struct gpu_row status_gpu(const struct status *status, int i)
{
    const PB(Gpu) *gpu = status->reply->gpus[i];
    return (struct gpu_row){gpu->uuid,           gpu->model,        gpu->index,
                            gpu->total_bytes,    gpu->leased_bytes, gpu->outside_bytes,
                            gpu->available_bytes};
}

struct lease_row status_lease(const struct status *status, bool waiting, int i)
{
    const PB(Lease) *lease = (waiting ? status->reply->queue : status->reply->leases)[i];
    const char *kind = lease->kind == PB_ENUM(KIND, BUFFER)        ? "buffer"
                       : lease->kind == PB_ENUM(KIND, JOB)         ? "job"
                       : lease->kind == PB_ENUM(KIND, RESERVATION) ? "reservation"
                                                                   : "unknown";
    const char *reason = lease->reason ? lease->reason->message : "";
    return (struct lease_row){lease->user, lease->name,     kind,         reason,
                              lease->id,   lease->position, lease->n_gpus};
}

struct share_row status_share(const struct status *status, int granted_lease, int i)
{
    const PB(Share) *share = status->reply->leases[granted_lease]->gpus[i];
    return (struct share_row){share->index, share->bytes, share->used_bytes};
}
