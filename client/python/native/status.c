/* The broker's status, as JSON for Python to read. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/channel/channel.h"
#include "hold.h"

/* After a failure it is the message instead, and `*ok` is false. */
EXPORTED char *status_json(bool *ok);
EXPORTED void status_free(char *text);

static void write_text(FILE *out, const char *key, const char *text)
{
    fprintf(out, "\"%s\":\"", key);
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\')
            fprintf(out, "\\u%04x", *text);
        else
            fputc(*text, out);
    }
    fputs("\",", out);
}

static void write_gpu(FILE *out, const PB(Gpu) *gpu)
{
    write_text(out, "uuid", gpu->uuid);
    write_text(out, "model", gpu->model);
    fprintf(out,
            "\"index\":%" PRIu32 ",\"total_bytes\":%" PRIu64 ",\"leased_bytes\":%" PRIu64
            ",\"outside_bytes\":%" PRIu64 ",\"available_bytes\":%" PRIu64,
            gpu->index, gpu->total_bytes, gpu->leased_bytes, gpu->outside_bytes,
            gpu->available_bytes);
}

static void write_owner(FILE *out, const PB(Lease) *lease)
{
    write_text(out, "user", lease->user);
    write_text(out, "name", lease->name);
    write_text(out, "kind",
               lease->kind == PB_ENUM(KIND, BUFFER)        ? "buffer"
               : lease->kind == PB_ENUM(KIND, JOB)         ? "job"
               : lease->kind == PB_ENUM(KIND, RESERVATION) ? "reservation"
                                                           : "unknown");
    fprintf(out, "\"id\":%" PRIu64 ",", lease->id);
}

static void write_share(FILE *out, const PB(Share) *share)
{
    fprintf(out, "\"index\":%" PRIu32 ",\"bytes\":%" PRIu64 ",\"used_bytes\":%" PRIu64,
            share->index, share->bytes, share->used_bytes);
}

#define WRITE_LIST(out, message, field, write_item)         \
    do {                                                    \
        fputs("\"" #field "\":[", out);                     \
        for (size_t i = 0; i < (message)->n_##field; i++) { \
            fputs(i ? ",{" : "{", out);                     \
            write_item(out, (message)->field[i]);           \
            fputc('}', out);                                \
        }                                                   \
        fputc(']', out);                                    \
    } while (0)

static void write_lease(FILE *out, const PB(Lease) *lease)
{
    write_owner(out, lease);
    WRITE_LIST(out, lease, gpus, write_share);
}

static void write_waiter(FILE *out, const PB(Lease) *lease)
{
    write_owner(out, lease);
    write_text(out, "reason", lease->reason ? lease->reason->message : "");
    fprintf(out, "\"position\":%" PRIu32, lease->position);
}

static void write_status(FILE *out, const PB(GetStatusReply) *status)
{
    fputc('{', out);
    write_text(out, "host", status->host);
    WRITE_LIST(out, status, gpus, write_gpu);
    fputc(',', out);
    WRITE_LIST(out, status, leases, write_lease);
    fputc(',', out);
    WRITE_LIST(out, status, queue, write_waiter);
    fputc('}', out);
}

char *status_json(bool *ok)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;

    struct channel channel = {.fd = -1};
    struct failure failure;
    PB(GetStatusRequest) request = PB_INIT(GET_STATUS_REQUEST);
    PB(GetStatusReply) *reply = NULL;
    *ok = channel_init(&channel, NULL, &failure) &&
          channel_call(&channel, "GetStatus", &request, &reply, &failure);
    channel_close(&channel);
    if (*ok)
        write_status(out, reply);
    else
        fputs(failure.problem.text, out);
    pb_free(reply);
    fclose(out);
    return text;
}

void status_free(char *text)
{
    free(text);
}
