#include "systemd.h"

#include <systemd/sd-daemon.h>

enum {
    PINGS_PER_TIMEOUT = 4
};

void systemd_ready(struct watchdog *watchdog, int64_t now_ms)
{
    uint64_t timeout_us;
    if (sd_watchdog_enabled(0, &timeout_us) > 0) {
        watchdog->interval_ms = 1 + (int64_t)(timeout_us / 1000 / PINGS_PER_TIMEOUT);
        watchdog->next_ping_ms = now_ms + watchdog->interval_ms;
    }
    sd_notify(0, "READY=1");
}

void systemd_ping_watchdog(struct watchdog *watchdog, int64_t now_ms)
{
    if (now_ms < watchdog->next_ping_ms)
        return;
    watchdog->next_ping_ms = now_ms + watchdog->interval_ms;
    sd_notify(0, "WATCHDOG=1");
}

void systemd_status(const char *text)
{
    sd_notifyf(0, "STATUS=%s", text);
}

void systemd_stopping(void)
{
    sd_notify(0, "STOPPING=1");
}
