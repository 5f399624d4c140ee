#include "notice.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/channel/channel.h"
#include "proto/values/units.h"

#define REPEAT_INTERVAL_MS (10 * MINUTE_MS)

/* One write and no stdio, so that ranks do not mix their lines and no stream's lock is needed. */
__attribute__((format(printf, 1, 0))) static void write_line(const char *format, va_list arguments)
{
    char line[1024] = "gpubroker: ";
    size_t length = strlen(line);
    vsnprintf(line + length, sizeof(line) - length, format, arguments);
    length = strlen(line);
    line[length++] = '\n';

    int cancel_state = defer_thread_cancellation();
    ssize_t written __attribute__((unused)) = write(STDERR_FILENO, line, length);
    pthread_setcancelstate(cancel_state, NULL);
}

void print_notice(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line(format, arguments);
    va_end(arguments);
}

bool print_notice_limited(enum topic topic, const char *format, ...)
{
    static _Atomic int64_t silent_until_ms[TOPIC_COUNT];
    int64_t now_ms = monotonic_ms(), until_ms = silent_until_ms[topic];
    if (now_ms < until_ms || !atomic_compare_exchange_strong(&silent_until_ms[topic], &until_ms,
                                                             now_ms + REPEAT_INTERVAL_MS))
        return false;

    va_list arguments;
    va_start(arguments, format);
    write_line(format, arguments);
    va_end(arguments);
    return true;
}
