#include "progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client/cli/base/errors.h"
#include "client/cli/output/terminal.h"
#include "proto/values/units.h"

#define ERASE_LINE "\r\033[K"
#define ELLIPSIS "..."

/* 0 where a live line does not belong, as when it would write over the shell's prompt. */
static size_t live_columns(void)
{
    const char *terminal = getenv("TERM");
    if (tcgetpgrp(STDERR_FILENO) != getpgrp() || (terminal && strcmp(terminal, "dumb") == 0))
        return 0;
    struct winsize size;
    bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > sizeof(ELLIPSIS);
    return known ? size.ws_col : 80;
}

void progress_clear(struct progress *progress)
{
    if (progress->live && live_columns())
        fputs(ERASE_LINE, stderr);
    progress->live = false;
}

static struct unit_text time_so_far(const struct progress *progress)
{
    int64_t ms = monotonic_ms() - progress->since_ms;
    return format_duration(ms - ms % SECOND_MS);
}

static void say(struct progress *progress, const PB(Lease) *lease, const char *news)
{
    progress_clear(progress);
    complain("%s [request %" PRIu64 ", %s so far]", news, lease->id, time_so_far(progress).text);
    snprintf(progress->said, sizeof(progress->said), "%s", news);
}

static void draw(struct progress *progress, const PB(Lease) *lease, const char *news,
                 size_t columns)
{
    char text[sizeof(progress->said) + 64];
    snprintf(text, sizeof(text), "gpubroker: [%s] %s", time_so_far(progress).text, news);
    char *line = displayable(text);

    /* A line that wrapped could not be written over. What is cut off is said once, above it. */
    bool cut = text_width(line) >= columns;
    PB(Cause) cause = lease->reason ? lease->reason->cause : PB_ENUM(CAUSE, UNSPECIFIED);
    if (cut && cause != progress->said_cause) {
        say(progress, lease, news);
        progress->said_cause = cause;
    }
    if (cut)
        line[bytes_that_fit(line, columns - sizeof(ELLIPSIS))] = '\0';
    fprintf(stderr, ERASE_LINE "%s%s", line, cut ? ELLIPSIS : "");
    progress->live = true;
    free(line);
}

void progress_show(struct progress *progress, const PB(Lease) *lease, bool connected)
{
    const struct shares_text wait = describe_wait(lease, connected);
    const char *news = wait.text;

    size_t columns = live_columns();
    if (columns)
        draw(progress, lease, news, columns);
    else if (strcmp(news, progress->said) != 0)
        say(progress, lease, news);
}
