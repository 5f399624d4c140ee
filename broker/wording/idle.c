/* An idle lease, in words. */
#include <inttypes.h>

#include "wording.h"

static struct unit_text format_seconds(int64_t ms)
{
    return format_duration(ms < SECOND_MS ? most(0, ms) : ms / SECOND_MS * SECOND_MS);
}

static struct problem word_use(const struct lease *lease)
{
    struct problem words = {"it has run nothing on the GPU"};
    int64_t bytes = 0;
    int64_t used_bytes = 0;
    for (int slot = 0; slot < lease->request.count; slot++) {
        bytes += lease->shares[slot].bytes;
        used_bytes += lease->shares[slot].used_bytes;
    }
    if (!lease->idle.no_work)
        problem_set(&words, "it uses %s of its %s", format_size_up(used_bytes).text,
                    format_size_up(bytes).text);
    return words;
}

struct problem word_idle(const struct ledger *ledger, const struct lease *lease)
{
    const struct idleness *idle = &lease->idle;
    struct problem waiters = {""};
    struct problem end = {""};
    struct problem words;
    if (idle->waiters)
        problem_set(&waiters, ", and %" PRIu32 " request%s for what it holds", idle->waiters,
                    idle->waiters == 1 ? " waits" : "s wait");
    if (idle->end_ms)
        problem_set(&end, "; it will be ended in %s unless it is used",
                    format_seconds(idle->end_ms - ledger->now_ms).text);
    problem_set(&words, "idle for %s: %s%s%s", format_seconds(ledger->now_ms - idle->since_ms).text,
                word_use(lease).text, waiters.text, end.text);
    return words;
}
