/* What systemd is told. Under any other parent these do nothing. */
#pragma once

#include <stdint.h>

struct watchdog {
    int64_t interval_ms;
    int64_t next_ping_ms; /* INT64_MAX until it is ready, and when there is no watchdog */
};

#define WATCHDOG_INIT ((struct watchdog){.next_ping_ms = INT64_MAX})

void systemd_ready(struct watchdog *watchdog, int64_t now_ms);

/* Only the loop may call this, so that a loop that is stuck is seen to be. */
void systemd_ping_watchdog(struct watchdog *watchdog, int64_t now_ms);

/* One line, for `systemctl status`. */
void systemd_status(const char *text);

void systemd_stopping(void);
