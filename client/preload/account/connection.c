#include "connection.h"

#include "client/channel/broker_process.h"
#include "proto/values/units.h"

enum {
    BACKOFF_FACTOR = 10, /* so a hung broker costs a job about a tenth of its time */
};

static struct channel channel = {.fd = -1};
static int64_t next_call_ms;
static uint32_t deadline_ms = CALL_DEADLINE_MS;

bool connection_init(struct failure *failure)
{
    return channel_init(&channel, NULL, failure);
}

void connection_close(void)
{
    channel_close(&channel);
}

void set_call_deadline(uint32_t ms)
{
    deadline_ms = ms;
}

void *call_broker(const char *method, const void *request, struct failure *failure)
{
    /* A thread cancelled while it waits for the answer would take the lock with it. */
    int cancel_state = defer_thread_cancellation();
    int64_t start_ms = monotonic_ms();
    void *reply = NULL;
    if (channel_send(&channel, method, request, deadline_ms, failure))
        channel_receive(&channel, &reply, failure);
    pthread_setcancelstate(cancel_state, NULL);

    int64_t lost_ms = reply ? 0 : monotonic_ms() - start_ms;
    next_call_ms = lost_ms < SECOND_MS ? 0 : start_ms + BACKOFF_FACTOR * lost_ms;
    return reply;
}

bool broker_is_in_backoff(void)
{
    return monotonic_ms() < next_call_ms;
}

void end_broker_backoff(void)
{
    next_call_ms = 0;
}

struct text describe_broker(void)
{
    return describe_broker_process(&channel);
}
