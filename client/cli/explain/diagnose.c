#include "diagnose.h"

#include <sys/param.h>

#include "proto/contract.h"
#include "proto/values/units.h"

/* A CUDA context and the libraries' workspaces: what they usually take, and the most. */
#define USUAL_OVERHEAD_BYTES (512 * MIB)
#define MOST_OVERHEAD_BYTES (3 * GIB)
/* What the driver, a desktop and the contexts of the job's other ranks can take between them. */
#define MOST_INCIDENTAL_BYTES (2 * GIB)
/* The driver can refuse this much that it calls free. */
#define MOST_UNUSABLE_BYTES GIB

static void derive_figures(struct oom *oom)
{
    int64_t *bytes = oom->bytes;
    if (has(oom, POOL_UNUSED) && has(oom, ALLOCATED))
        bytes[POOL] = bytes[ALLOCATED] + bytes[POOL_UNUSED];
    if (has(oom, REQUESTED) && bytes[POOL_WITH_REQUEST] >= bytes[REQUESTED])
        bytes[POOL] = bytes[POOL_WITH_REQUEST] - bytes[REQUESTED];
    if (has(oom, CARD_USED) && has(oom, FREE))
        bytes[TOTAL] = bytes[CARD_USED] + bytes[FREE];
    if (bytes[TOTAL] == 0)
        bytes[TOTAL] = UNKNOWN;
    if (has(oom, TOTAL) && bytes[FREE] > bytes[TOTAL])
        bytes[FREE] = UNKNOWN;

    /* A request to the host says nothing of the card. */
    if (oom->cause == OOM_HOST) {
        bytes[NEEDED] = UNKNOWN;
    } else if (has(oom, REQUESTED)) {
        int64_t in_use_bytes = has(oom, ALLOCATED) ? bytes[ALLOCATED] : MAX(bytes[POOL], 0);
        bytes[NEEDED] = MAX(bytes[NEEDED], in_use_bytes + bytes[REQUESTED]);
    }
}

int64_t held_bytes(const struct oom *oom)
{
    return oom->form->at_start ? 0 : MAX(oom->bytes[POOL], oom->bytes[ALLOCATED]);
}

struct shares shares_of(const struct oom *oom)
{
    const int64_t *bytes = oom->bytes;
    int64_t held = held_bytes(oom);
    if (held == UNKNOWN)
        return (struct shares){UNKNOWN, UNKNOWN};

    int64_t overhead =
        has(oom, THIS_PROCESS) ? MAX(bytes[THIS_PROCESS] - held, 0) : USUAL_OVERHEAD_BYTES;
    if (!has(oom, TOTAL) || !has(oom, FREE))
        return (struct shares){overhead, UNKNOWN};
    int64_t rest = MAX(bytes[TOTAL] - bytes[FREE] - held, 0);
    overhead = MIN(overhead, rest);
    return (struct shares){overhead, rest - overhead};
}

static bool exceeds_card(const struct oom *oom)
{
    if (!has(oom, TOTAL))
        return oom->bytes[NEEDED] > MAX_CARD_BYTES;
    int64_t overhead_bytes = has(oom, THIS_PROCESS) ? MAX(shares_of(oom).overhead_bytes, 0) : 0;
    return oom->bytes[NEEDED] + overhead_bytes > oom->bytes[TOTAL];
}

static bool is_capped(const struct oom *oom)
{
    const int64_t *bytes = oom->bytes;
    if (bytes[FREE] > bytes[REQUESTED] + MOST_UNUSABLE_BYTES)
        return true;
    if (!has(oom, LIMIT) || oom->form->limit_is_card)
        return false;
    /* Past the whole card that such a limit implies, lifting it might not help. */
    int percent = oom->form->default_percent;
    if (percent && bytes[NEEDED] > bytes[LIMIT] / percent * 100)
        return false;
    /* Figures are rounded, and a pool grows by more than it is asked for. */
    int64_t wanted_bytes = MAX(held_bytes(oom), 0) + bytes[REQUESTED];
    return wanted_bytes > bytes[LIMIT] - bytes[LIMIT] / 100 - 20 * MIB;
}

/* With no figure for what is free, whether there is room for one. */
static bool has_neighbour(const struct oom *oom)
{
    const int64_t *bytes = oom->bytes;
    int64_t own_bytes = MAX(held_bytes(oom), bytes[THIS_PROCESS]);
    int64_t excused_bytes = oom->form->at_start      ? GIB
                            : has(oom, THIS_PROCESS) ? MOST_INCIDENTAL_BYTES
                                                     : MOST_OVERHEAD_BYTES;
    return bytes[TOTAL] - MAX(bytes[FREE], 0) - own_bytes > MIN(excused_bytes, bytes[TOTAL] / 2);
}

static bool is_fragmented(const struct oom *oom)
{
    const int64_t *bytes = oom->bytes;
    if (!has(oom, POOL) || !has(oom, ALLOCATED))
        return false;
    int64_t unused_bytes = bytes[POOL] - bytes[ALLOCATED];
    return unused_bytes > bytes[TOTAL] / 10 &&
           unused_bytes + MAX(bytes[FREE], 0) >= bytes[REQUESTED];
}

static enum oom_cause cause_of(const struct oom *oom)
{
    if (!has(oom, REQUESTED))
        return OOM_UNKNOWN;
    if (exceeds_card(oom))
        return OOM_TOO_BIG;
    if (is_capped(oom))
        return OOM_CAPPED;
    if (!has(oom, TOTAL) || held_bytes(oom) == UNKNOWN)
        return OOM_UNKNOWN;
    if (has_neighbour(oom))
        return has(oom, FREE) ? OOM_NEIGHBOUR : OOM_UNKNOWN;
    return is_fragmented(oom) ? OOM_FRAGMENTATION : OOM_TOO_BIG;
}

void diagnose(struct oom *oom)
{
    derive_figures(oom);
    if (oom->cause == OOM_UNKNOWN)
        oom->cause = cause_of(oom);
}
