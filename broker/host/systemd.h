/* What systemd is told. Under any other parent these do nothing. */
#pragma once

#include <stdint.h>

struct supervisor {
    int64_t beat_every_ms;
    int64_t next_beat_ms; /* INT64_MAX until it is ready, and when there is no watchdog */
};

#define SUPERVISOR_INIT ((struct supervisor){.next_beat_ms = INT64_MAX})

void supervisor_ready(struct supervisor *supervisor, int64_t now_ms);

/* Only the loop may call this, so that a loop that is stuck is seen to be. */
void supervisor_beat(struct supervisor *supervisor, int64_t now_ms);

/* One line, for `systemctl status`. */
void supervisor_status(const char *text);

void supervisor_stopping(void);
