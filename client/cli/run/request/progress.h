/* Showing a wait on stderr: one live line on a terminal, and otherwise a line for each change. */
#pragma once

#include "client/channel/channel.h"
#include "client/cli/views/announcements.h"

struct progress {
    int64_t start_ms;
    char last_printed[sizeof(struct lease_text)]; /* the last permanent line */
    PB(Cause) last_printed_cause;
    bool has_live_line; /* a line that the next will overwrite */
};

void progress_show(struct progress *progress, const PB(Lease) *lease, bool connected);
void progress_clear(struct progress *progress);
