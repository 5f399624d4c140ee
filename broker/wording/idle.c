/* An idle lease, in words. */
#include <inttypes.h>

#include "wording.h"

static struct unit_text format_seconds(int64_t ms)
{
    return format_duration(ms < SECOND_MS ? max(0, ms) : ms / SECOND_MS * SECOND_MS);
}

static struct text describe_use(const struct lease *lease)
{
    if (lease->idle.no_work)
        return (struct text){"it has run nothing on the GPU"};
    return format_text("it uses %s of its %s", format_size_up(lease_used_bytes(lease)).text,
                       format_size_up(lease_total_bytes(lease)).text);
}

struct text describe_idle(const struct ledger *ledger, const struct lease *lease)
{
    const struct idleness *idle = &lease->idle;
    struct text waiters = {""};
    struct text end = {""};
    if (idle->waiters)
        waiters = format_text(", and %" PRIu32 " request%s for what it holds", idle->waiters,
                              idle->waiters == 1 ? " waits" : "s wait");
    if (idle->end_ms)
        end = format_text("; it will be ended in %s unless it is used",
                          format_seconds(idle->end_ms - ledger->now_ms).text);
    return format_text("idle for %s: %s%s%s", format_seconds(ledger->now_ms - idle->since_ms).text,
                       describe_use(lease).text, waiters.text, end.text);
}
