#include "watcher.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "client/cli/views/lease.h"
#include "client/job/calls.h"

enum {
    WATCH_DEADLINE_MS = 5 * 60 * 1000,
    RECONNECT_MS = 500,
};

static void tell(const struct watcher *watcher, const struct news *news)
{
    TEMP_FAILURE_RETRY(write(watcher->tell_fd, news, sizeof(*news)));
}

static void pass_on_idleness(struct watcher *watcher, const PB(Idle) *idle)
{
    if (!idle || idle->notice_unix_ms <= watcher->noticed_unix_ms)
        return;
    watcher->noticed_unix_ms = idle->notice_unix_ms;
    struct news news = {.kind = NEWS_IDLE};
    problem_set(&news.reason, "%s", idle->message);
    tell(watcher, &news);
}

static struct news await_news(struct watcher *watcher)
{
    struct news news = {0};
    for (uint64_t cursor = 0;;) {
        struct failure failure;
        PB(Lease) *lease =
            watch_lease(&watcher->channel, watcher->lease_id, cursor, WATCH_DEADLINE_MS, &failure);
        if (!lease && failure.code == PB_ENUM(CODE, NOT_FOUND))
            return news;
        if (!lease) {
            cursor = 0;
            poll(NULL, 0, RECONNECT_MS);
            continue;
        }

        bool granted = lease->state == PB_ENUM(STATE, GRANTED) &&
                       lease->submitted_unix_ms == watcher->submitted_unix_ms;
        cursor = lease->cursor;
        news.kind = granted && lease->must_stop ? NEWS_MUST_STOP : NEWS_LOST;
        if (granted)
            pass_on_idleness(watcher, lease->idle);
        news.cause = lease->reason ? lease->reason->cause : PB_ENUM(CAUSE, UNSPECIFIED);
        problem_set(&news.reason, "%s", lease_reason(lease));
        pb_free(lease);
        if (news.kind == NEWS_MUST_STOP || !granted)
            return news;
    }
}

static void *watch(void *context)
{
    struct watcher *watcher = context;
    struct news news = await_news(watcher);
    channel_close(&watcher->channel);
    tell(watcher, &news);
    return NULL;
}

bool watcher_start(struct watcher *watcher, const struct channel *broker, const PB(Lease) *lease)
{
    *watcher = (struct watcher){
        .lease_id = lease->id,
        .submitted_unix_ms = lease->submitted_unix_ms,
        .news_fd = -1,
    };
    struct failure failure;
    int ends[2];
    if (!channel_init(&watcher->channel, broker->path, &failure) || pipe2(ends, O_CLOEXEC) != 0)
        return false;
    watcher->news_fd = ends[0];
    watcher->tell_fd = ends[1];

    pthread_t thread;
    errno = pthread_create(&thread, NULL, watch, watcher);
    return errno == 0 && pthread_detach(thread) == 0;
}
