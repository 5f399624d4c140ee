#include "systemd.h"

#include <systemd/sd-daemon.h>

enum {
    BEATS_PER_TIMEOUT = 4
};

void supervisor_ready(struct supervisor *supervisor, int64_t now_ms)
{
    uint64_t timeout_us;
    if (sd_watchdog_enabled(0, &timeout_us) > 0) {
        supervisor->beat_every_ms = 1 + (int64_t)(timeout_us / 1000 / BEATS_PER_TIMEOUT);
        supervisor->next_beat_ms = now_ms + supervisor->beat_every_ms;
    }
    sd_notify(0, "READY=1");
}

void supervisor_beat(struct supervisor *supervisor, int64_t now_ms)
{
    if (now_ms < supervisor->next_beat_ms)
        return;
    supervisor->next_beat_ms = now_ms + supervisor->beat_every_ms;
    sd_notify(0, "WATCHDOG=1");
}

void supervisor_status(const char *text)
{
    sd_notifyf(0, "STATUS=%s", text);
}

void supervisor_stopping(void)
{
    sd_notify(0, "STOPPING=1");
}
