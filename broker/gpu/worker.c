/* A card's thread, and the loop's end of it. A buffer belongs to one of the two at a time. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>
#include <utlist.h>

#include "broker/host/mailbox.h"
#include "device.h"
#include "xid.h"

enum {
    LOOP,
    THREAD
};
#define STOP_TIMEOUT_MS (5 * SECOND_MS)

struct worker {
    int ends[2];
    pthread_t thread;
    struct buffer *buffers; /* the loop's */
    struct device device;   /* the thread's, as is the next */
    struct xid_listener listener;
};

struct task {
    struct order order;
    struct buffer *doomed;
};

struct result {
    struct report report;
    struct buffer *made;
    uint32_t xid; /* from the listener, with nothing else */
};

static void destroy_all(struct device *device, struct buffer *buffers)
{
    struct buffer *buffer;
    struct buffer *next;
    LL_FOREACH_SAFE (buffers, buffer, next)
        buffer_destroy(device, buffer);
}

static CUresult probe(struct device *device)
{
    struct buffer *buffer = NULL;
    CUresult status = buffer_make(device, device->traits.granule_bytes,
                                  (int64_t)device->chunk_count * CHUNK_BYTES, &buffer);
    destroy_all(device, buffer);
    return status;
}

static void hold(struct device *device, const struct order *order, struct result *result)
{
    struct report *report = &result->report;
    CUresult status = order->make_id
                          ? buffer_make(device, order->make_bytes, order->hold_bytes, &result->made)
                          : escrow_adjust(device, order->hold_bytes);
    if (status == CUDA_SUCCESS && order->probe)
        status = probe(device);
    if (status == CUDA_SUCCESS)
        return;
    report->trouble = status == CUDA_ERROR_OUT_OF_MEMORY ? TROUBLE_NO_MEMORY : TROUBLE_DRIVER;
    snprintf(report->error, sizeof(report->error), "%s: %s", device->failed_call,
             cuda_error(status));
}

static void carry_out(struct device *device, const struct task *task, struct result *result)
{
    const struct order *order = &task->order;
    struct report *report = &result->report;
    struct problem problem;
    *result = (struct result){.report.order = *order};

    destroy_all(device, task->doomed);
    if (order->vacate) {
        device_vacate(device);
    } else if (device_prepare(device, &problem)) {
        if (order->may_measure)
            device_measure_context(device);
        hold(device, order, result);
    } else {
        report->faulty = true;
    }
    if (!report->faulty && order->sample)
        report->faulty = !device_sample(device, &report->sample, &problem);
    if (!report->faulty && order->read_activity)
        device_read_activity(device, &report->sample);

    if (report->faulty)
        snprintf(report->error, sizeof(report->error), "%s", problem.text);
    report->traits = device->traits;
    report->held_bytes = (int64_t)device->chunk_count * CHUNK_BYTES;
}

static void pass_on_xid(uint32_t xid, void *context)
{
    const struct worker *worker = context;
    struct result result = {.xid = xid};
    mailbox_send(worker->ends[THREAD], &result, sizeof(result));
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct device *device = &worker->device;
    struct task task;
    struct result result;

    while (mailbox_receive(worker->ends[THREAD], &task, sizeof(task), true)) {
        if (task.order.sample)
            xid_listen(&worker->listener, device->nvml);
        carry_out(device, &task, &result);
        if (!mailbox_send(worker->ends[THREAD], &result, sizeof(result))) {
            destroy_all(device, result.made);
            free(result.report.sample.sightings);
        }
    }
    device_vacate(device);
    free(device->chunks);
    xid_stop_listening(&worker->listener);
    return NULL;
}

static void worker_free(struct worker *worker)
{
    close(worker->ends[LOOP]);
    close(worker->ends[THREAD]);
    free(worker);
}

struct worker *worker_start(const struct found_card *card, enum handles handles)
{
    struct worker *worker = calloc(1, sizeof(*worker));
    if (!worker || !mailbox_open(worker->ends)) {
        free(worker);
        return NULL;
    }
    worker->device = (struct device){
        .cuda = card->cuda_device,
        .nvml = card->nvml_device,
        .handles = handles,
        .traits = {.usable_bytes = card->spec.total_bytes, .granule_bytes = 2 * MIB},
    };
    worker->listener = (struct xid_listener){.heard = pass_on_xid, .context = worker};
    if (pthread_create(&worker->thread, NULL, work, worker) == 0)
        return worker;
    worker_free(worker);
    return NULL;
}

bool worker_stop(struct worker *worker)
{
    if (!worker)
        return true;

    struct report report;
    uint32_t xid;
    shutdown(worker->ends[LOOP], SHUT_RD);
    while (worker_collect(worker, &report, &xid))
        free(report.sample.sightings);
    struct task last = {.order.vacate = true, .doomed = worker->buffers};
    mailbox_send(worker->ends[LOOP], &last, sizeof(last));
    shutdown(worker->ends[LOOP], SHUT_WR);

    struct timespec deadline = deadline_in(STOP_TIMEOUT_MS);
    if (pthread_timedjoin_np(worker->thread, NULL, &deadline) != 0)
        return false;
    worker_free(worker);
    return true;
}

int worker_fd(const struct worker *worker)
{
    return worker->ends[LOOP];
}

static struct buffer *find_buffer(const struct worker *worker, uint64_t lease_id)
{
    struct buffer *buffer;
    LL_SEARCH_SCALAR(worker->buffers, buffer, lease_id, lease_id);
    return buffer;
}

void worker_send(struct worker *worker, const struct order *order)
{
    struct task task = {.order = *order};
    for (int i = 0; i < order->destroy_count; i++) {
        struct buffer *buffer = find_buffer(worker, order->destroy_ids[i]);
        if (buffer) {
            /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is in the list. */
            LL_DELETE(worker->buffers, buffer);
            LL_PREPEND(task.doomed, buffer);
        }
    }
    mailbox_send(worker->ends[LOOP], &task, sizeof(task));
}

bool worker_collect(struct worker *worker, struct report *report, uint32_t *xid)
{
    struct result result;
    if (!mailbox_receive(worker->ends[LOOP], &result, sizeof(result), false))
        return false;
    if (result.made) {
        result.made->lease_id = result.report.order.make_id;
        LL_PREPEND(worker->buffers, result.made);
    }
    *report = result.report;
    *xid = result.xid;
    return true;
}

const struct buffer_handles *worker_buffer(const struct worker *worker, uint64_t lease_id)
{
    const struct buffer *buffer = find_buffer(worker, lease_id);
    return buffer ? &buffer->handles : NULL;
}
