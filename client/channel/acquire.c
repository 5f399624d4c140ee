#include "acquire.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum {
    WATCH_DEADLINE_MS = 5 * 60 * 1000,
    TICK_MS = 1000,
    RECONNECT_MS = 200,
    RESEND_TIMEOUT_MS = 10000, /* for a broker that took the request and then went away */
};

struct wait {
    struct channel *channel;
    const struct wait_callbacks *callbacks;
    PB(Lease) *lease;
    int64_t until_ms;
    bool withdrawn;
};

PB(Lease) *release_lease(struct channel *channel, uint64_t id, bool force, struct failure *failure)
{
    PB(ReleaseRequest) request = PB_INIT(RELEASE_REQUEST);
    request.lease_id = id;
    request.force = force;
    PB(Lease) *lease = NULL;
    channel_call(channel, "Release", &request, &lease, failure);
    return lease;
}

static void report_progress(struct wait *wait, bool connected)
{
    if (wait->callbacks &&
        !wait->callbacks->progress(wait->lease, connected, wait->callbacks->context))
        wait->withdrawn = true;
}

/* True when `fd` is readable. Otherwise it reports progress to the caller. */
static bool poll_or_report(struct wait *wait, int fd, int timeout_ms)
{
    struct pollfd fds[] = {
        {.fd = fd, .events = POLLIN},
        {.fd = wait->callbacks ? wait->callbacks->wake_fd : -1, .events = POLLIN},
    };
    if (poll(fds, 2, timeout_ms) > 0 && !fds[1].revents)
        return true;
    report_progress(wait, fd >= 0);
    return false;
}

static bool watch_once(struct wait *wait, struct failure *failure)
{
    struct channel *channel = wait->channel;
    PB(WatchRequest) request = PB_INIT(WATCH_REQUEST);
    request.lease_id = wait->lease->id;
    request.cursor = wait->lease->cursor;
    if (!channel_send(channel, "Watch", &request, WATCH_DEADLINE_MS, failure))
        return false;

    while (monotonic_ms() < channel->give_up_ms && !poll_or_report(wait, channel->fd, TICK_MS))
        if (wait->withdrawn)
            return true;

    PB(Lease) *newer = NULL;
    if (!channel_receive(channel, &newer, failure))
        return false;
    pb_free(wait->lease);
    wait->lease = newer;
    return true;
}

static bool withdraw_request(struct wait *wait, struct failure *failure)
{
    channel_close(wait->channel);
    pb_free(release_lease(wait->channel, wait->lease->id, false, failure));
    return failure_set(failure, PB_ENUM(CODE, CANCELLED),
                       "the wait for lease %" PRIu64 " was cancelled", wait->lease->id);
}

static bool await_grant(struct wait *wait, struct failure *failure)
{
    bool connected = true;
    while (wait->lease->state == PB_ENUM(STATE, WAITING)) {
        if (connected)
            report_progress(wait, true);
        else
            poll_or_report(wait, -1, RECONNECT_MS);
        if (!wait->withdrawn)
            connected = watch_once(wait, failure);
        if (wait->withdrawn)
            return withdraw_request(wait, failure);
        if (!connected &&
            (failure->code != PB_ENUM(CODE, UNAVAILABLE) || monotonic_ms() >= wait->until_ms))
            return false;
    }
    if (wait->lease->state != PB_ENUM(STATE, GRANTED))
        return failure_set(failure, PB_ENUM(CODE, CANCELLED),
                           "lease %" PRIu64 " ended before it could be used", wait->lease->id);
    return true;
}

PB(Lease) *await_lease(struct channel *channel, PB(Lease) *lease, int64_t timeout_ms,
                       const struct wait_callbacks *callbacks, struct failure *failure)
{
    struct wait wait = {.channel = channel,
                        .callbacks = callbacks,
                        .lease = lease,
                        .until_ms = monotonic_ms() + timeout_ms};
    if (await_grant(&wait, failure))
        return wait.lease;
    pb_free(wait.lease);
    return NULL;
}

/* The broker may have a request that got no answer, so it is sent again, with the same id. */
static bool send_request(struct wait *wait, const PB(AcquireRequest) *request,
                         struct failure *failure)
{
    struct channel *channel = wait->channel;
    if (!channel_send(channel, "Acquire", request, CALL_DEADLINE_MS, failure))
        return false;
    if (channel_receive(channel, &wait->lease, failure))
        return true;

    int64_t give_up_ms = monotonic_ms() + RESEND_TIMEOUT_MS;
    while (failure->code == PB_ENUM(CODE, UNAVAILABLE) && monotonic_ms() < give_up_ms) {
        poll(NULL, 0, RECONNECT_MS);
        if (channel_call(channel, "Acquire", request, &wait->lease, failure))
            return true;
    }
    return false;
}

PB(Lease) *acquire_lease(struct channel *channel, const PB(AcquireRequest) *request,
                         const struct wait_callbacks *callbacks, struct failure *failure)
{
    uint64_t random_words[2];
    if (TEMP_FAILURE_RETRY(getrandom(random_words, sizeof(random_words), 0)) !=
        sizeof(random_words)) {
        failure_set(failure, PB_ENUM(CODE, INTERNAL), "getrandom: %s", strerror(errno));
        return NULL;
    }

    /* The time comes first, so that the broker's index of request ids grows at one end. */
    char request_id[MAX_REQUEST_ID_BYTES + 1];
    snprintf(request_id, sizeof(request_id), "%010" PRIx64 "%016" PRIx64 "%016" PRIx64,
             (uint64_t)monotonic_ms(), random_words[0], random_words[1]);
    PB(AcquireRequest) named = *request;
    named.request_id = request_id;

    struct wait wait = {.channel = channel, .callbacks = callbacks, .until_ms = INT64_MAX};
    if (request->wait_case && request->wait_ms <= MAX_DURATION_MS)
        wait.until_ms = monotonic_ms() + (int64_t)request->wait_ms;

    if (send_request(&wait, &named, failure) && await_grant(&wait, failure))
        return wait.lease;
    pb_free(wait.lease);
    return NULL;
}
