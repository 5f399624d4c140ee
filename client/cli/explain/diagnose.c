#include "diagnose.h"

#include <sys/param.h>

#include "proto/contract.h"
#include "proto/values/units.h"

/* A CUDA context and the libraries' workspaces: their usual size, and their largest. */
#define USUAL_OVERHEAD_BYTES (512 * MIB)
#define MAX_OVERHEAD_BYTES (3 * GIB)
/* What the driver, a desktop and the contexts of the job's other ranks can take between them. */
#define MAX_INCIDENTAL_BYTES (2 * GIB)
/* The driver may report this much as free and still refuse to allocate it. */
#define MAX_UNUSABLE_BYTES GIB

static void derive_figures(struct oom *oom)
{
    int64_t *bytes = oom->bytes;
    if (has_figure(oom, POOL_UNUSED) && has_figure(oom, ALLOCATED))
        bytes[POOL] = bytes[ALLOCATED] + bytes[POOL_UNUSED];
    if (has_figure(oom, REQUESTED) && bytes[POOL_WITH_REQUEST] >= bytes[REQUESTED])
        bytes[POOL] = bytes[POOL_WITH_REQUEST] - bytes[REQUESTED];
    if (has_figure(oom, CARD_USED) && has_figure(oom, FREE))
        bytes[TOTAL] = bytes[CARD_USED] + bytes[FREE];
    if (bytes[TOTAL] == 0)
        bytes[TOTAL] = UNKNOWN;
    if (has_figure(oom, TOTAL) && bytes[FREE] > bytes[TOTAL])
        bytes[FREE] = UNKNOWN;

    /* A failed allocation of host memory says nothing about the card. */
    if (oom->cause == OOM_HOST) {
        bytes[NEEDED] = UNKNOWN;
    } else if (has_figure(oom, REQUESTED)) {
        int64_t in_use_bytes = has_figure(oom, ALLOCATED) ? bytes[ALLOCATED] : MAX(bytes[POOL], 0);
        bytes[NEEDED] = MAX(bytes[NEEDED], in_use_bytes + bytes[REQUESTED]);
    }
}

int64_t held_bytes(const struct oom *oom)
{
    return oom->source->fails_at_start ? 0 : MAX(oom->bytes[POOL], oom->bytes[ALLOCATED]);
}

struct breakdown break_down_memory(const struct oom *oom)
{
    const int64_t *bytes = oom->bytes;
    int64_t held_by_job_bytes = held_bytes(oom);
    if (held_by_job_bytes == UNKNOWN)
        return (struct breakdown){UNKNOWN, UNKNOWN};

    int64_t overhead_bytes = has_figure(oom, THIS_PROCESS)
                                 ? MAX(bytes[THIS_PROCESS] - held_by_job_bytes, 0)
                                 : USUAL_OVERHEAD_BYTES;
    if (!has_figure(oom, TOTAL) || !has_figure(oom, FREE))
        return (struct breakdown){overhead_bytes, UNKNOWN};
    int64_t rest_bytes = MAX(bytes[TOTAL] - bytes[FREE] - held_by_job_bytes, 0);
    overhead_bytes = MIN(overhead_bytes, rest_bytes);
    return (struct breakdown){overhead_bytes, rest_bytes - overhead_bytes};
}

static bool exceeds_card(const struct oom *oom)
{
    if (!has_figure(oom, TOTAL))
        return oom->bytes[NEEDED] > MAX_CARD_BYTES;
    int64_t overhead_bytes =
        has_figure(oom, THIS_PROCESS) ? MAX(break_down_memory(oom).overhead_bytes, 0) : 0;
    return oom->bytes[NEEDED] + overhead_bytes > oom->bytes[TOTAL];
}

static bool is_capped(const struct oom *oom)
{
    const int64_t *bytes = oom->bytes;
    if (bytes[FREE] > bytes[REQUESTED] + MAX_UNUSABLE_BYTES)
        return true;
    if (!has_figure(oom, LIMIT) || oom->source->limit_is_free_memory)
        return false;
    /* A default limit implies the card's size. A job that needs more is not merely capped. */
    int percent = oom->source->default_limit_percent;
    if (percent && bytes[NEEDED] > bytes[LIMIT] / percent * 100)
        return false;
    /* Figures are rounded, and a pool grows by more than it is asked for. */
    int64_t wanted_bytes = MAX(held_bytes(oom), 0) + bytes[REQUESTED];
    return wanted_bytes > bytes[LIMIT] - bytes[LIMIT] / 100 - 20 * MIB;
}

/* If the message does not say what was free, this means only that a neighbour is possible. */
static bool has_neighbour(const struct oom *oom)
{
    const int64_t *bytes = oom->bytes;
    int64_t own_bytes = MAX(held_bytes(oom), bytes[THIS_PROCESS]);
    int64_t tolerated_bytes = oom->source->fails_at_start     ? GIB
                              : has_figure(oom, THIS_PROCESS) ? MAX_INCIDENTAL_BYTES
                                                              : MAX_OVERHEAD_BYTES;
    return bytes[TOTAL] - MAX(bytes[FREE], 0) - own_bytes > MIN(tolerated_bytes, bytes[TOTAL] / 2);
}

static bool is_fragmented(const struct oom *oom)
{
    const int64_t *bytes = oom->bytes;
    if (!has_figure(oom, POOL) || !has_figure(oom, ALLOCATED))
        return false;
    int64_t unused_bytes = bytes[POOL] - bytes[ALLOCATED];
    return unused_bytes > bytes[TOTAL] / 10 &&
           unused_bytes + MAX(bytes[FREE], 0) >= bytes[REQUESTED];
}

static enum oom_cause find_cause(const struct oom *oom)
{
    if (!has_figure(oom, REQUESTED))
        return OOM_UNKNOWN;
    if (exceeds_card(oom))
        return OOM_TOO_BIG;
    if (is_capped(oom))
        return OOM_CAPPED;
    if (!has_figure(oom, TOTAL) || held_bytes(oom) == UNKNOWN)
        return OOM_UNKNOWN;
    if (has_neighbour(oom))
        return has_figure(oom, FREE) ? OOM_NEIGHBOUR : OOM_UNKNOWN;
    return is_fragmented(oom) ? OOM_FRAGMENTATION : OOM_TOO_BIG;
}

void diagnose_oom(struct oom *oom)
{
    derive_figures(oom);
    if (oom->cause == OOM_UNKNOWN)
        oom->cause = find_cause(oom);
}
