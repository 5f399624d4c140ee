#include "notice.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/channel/channel.h"
#include "proto/values/units.h"

#define REPEAT_INTERVAL_MS (10 * MINUTE_MS)

/* False if the topic has had a line lately. Otherwise the topic's silence starts now. */
static bool start_interval(enum topic topic)
{
    static _Atomic int64_t silent_until_ms[TOPIC_COUNT];
    int64_t now_ms = monotonic_ms(), until_ms = silent_until_ms[topic];
    return now_ms >= until_ms && atomic_compare_exchange_strong(&silent_until_ms[topic], &until_ms,
                                                                now_ms + REPEAT_INTERVAL_MS);
}

/* One write and no stdio, so that ranks do not mix their lines and no stream's lock is needed. */
bool print_notice_limited(enum topic topic, const char *format, ...)
{
    if (topic != NO_TOPIC && !start_interval(topic))
        return false;

    char line[1024] = "gpubroker: ";
    size_t length = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, sizeof(line) - length, format, arguments);
    va_end(arguments);
    length = strlen(line);
    line[length++] = '\n';

    int cancel_state = defer_thread_cancellation();
    ssize_t written __attribute__((unused)) = write(STDERR_FILENO, line, length);
    pthread_setcancelstate(cancel_state, NULL);
    return true;
}
