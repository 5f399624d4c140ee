/* Showing a wait on stderr: one live line on a terminal, and otherwise a line for each change. */
#pragma once

#include "client/channel/channel.h"
#include "client/cli/views/announcements.h"

struct progress {
    int64_t since_ms;
    char said[sizeof(struct shares_text)]; /* the news in the last line that stays */
    PB(Cause) said_cause;
    bool live; /* a line is on the terminal, to be written over */
};

void progress_show(struct progress *progress, const PB(Lease) *lease, bool connected);
void progress_clear(struct progress *progress);
