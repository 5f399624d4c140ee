#include "shortfall.h"

#include "client/job/calls.h"
#include "proto/values/text.h"
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

enum {
    BRIEF_CALL_MS = 5000
};

/* What the card that it ran on can lease, or if that is too little, the largest. */
static int64_t card_limit_bytes(struct channel *channel, const PB(Share) *share,
                                int64_t needed_bytes, bool *other_card)
{
    PB(GetStatusReply) *status = get_status(channel, BRIEF_CALL_MS, &(struct failure){0});
    int64_t own_bytes = 0, largest_bytes = status ? 0 : MAX_BYTES;
    for (size_t i = 0; status && i < status->n_gpus; i++) {
        int64_t bytes = (int64_t)status->gpus[i]->leasable_bytes;
        largest_bytes = MAX(largest_bytes, bytes);
        if (strcmp(status->gpus[i]->uuid, share->uuid) == 0)
            own_bytes = bytes;
    }
    *other_card = status && own_bytes < needed_bytes;
    pb_free(status);
    return own_bytes >= needed_bytes ? own_bytes : largest_bytes;
}

static int64_t quota_limit_bytes(struct channel *channel)
{
    PB(GetQuotaRequest) request = PB_INIT(GET_QUOTA_REQUEST);
    PB(GetQuotaReply) *quota =
        call_within(channel, "GetQuota", &request, BRIEF_CALL_MS, &(struct failure){0});
    int64_t bytes = MAX_BYTES;
    for (size_t i = 0; quota && i < quota->n_limits; i++) {
        const PB(Rule) *rule = quota->limits[i]->rule;
        if (rule &&
            (rule->field == PB_ENUM(FIELD, MEM) || rule->field == PB_ENUM(FIELD, GROUP_MEM)))
            bytes = MIN(bytes, rule->value);
    }
    pb_free(quota);
    return bytes;
}

static const PB(Share) *short_share(const PB(Lease) *lease)
{
    for (size_t i = 1; i < lease->n_gpus; i++)
        if (lease->gpus[i]->needed_bytes)
            return lease->gpus[i];
    return lease->gpus[0];
}

static void name_cause(struct problem *cause, const PB(Lease) *lease, const PB(Share) *share)
{
    const PB(Reason) *shortfall = lease->shortfall;
    struct unit_text needed = format_size_up(shortfall->requested);
    if (lease->shortfall_reported) {
        /* What stood in its way is a line or two above. */
        problem_set(cause, "it needed at least %s on GPU %" PRIu32, needed.text, share->index);
    } else if (shortfall->cause != PB_ENUM(CAUSE, OVER_LEASE)) {
        problem_set(cause, "%s", shortfall->message);
    } else {
        problem_set(cause, "it needed at least %s on GPU %" PRIu32 ", and its %s was %s",
                    needed.text, share->index,
                    shortfall->limit > (int64_t)share->bytes ? "--max-mem" : "lease",
                    format_size(shortfall->limit).text);
    }
    problem_prefix(cause, lease->shortfall_doubtful
                              ? "the job went on after one allocation was refused, so this may be "
                                "unrelated to its failure"
                              : "the job failed after it was refused memory");
}

/* It was stopped at its first refusal, so it may need any amount more: hence --max-mem as well. */
static void choose_sizes(struct remedy *remedy, const PB(Lease) *lease, bool size_for_each_card,
                         int64_t limit_bytes)
{
    int64_t needed_bytes = lease->shortfall->requested;
    int64_t step_bytes = needed_bytes < 4 * GIB ? 256 * MIB : GIB;
    int64_t bytes = MIN(roundup(needed_bytes + needed_bytes / 8, step_bytes), limit_bytes);
    int64_t most_bytes = bytes;

    for (size_t i = 0; i < (size_for_each_card ? lease->n_gpus : 1); i++) {
        const PB(Share) *share = lease->gpus[i];
        int64_t own_bytes =
            size_for_each_card && share != short_share(lease) ? (int64_t)share->bytes : bytes;
        APPEND_TEXT(remedy->mem, "%s%s", i ? "," : "", format_size_exact(own_bytes).text);
        most_bytes = MAX(most_bytes, own_bytes);
    }
    int64_t max_bytes = limit_bytes / step_bytes * step_bytes;
    if (max_bytes > most_bytes && limit_bytes < MAX_BYTES)
        remedy->max_mem = format_size_exact(max_bytes);
}

/* The quota is for all of its cards together. */
static int64_t quota_for_card(int64_t quota_bytes, const PB(Lease) *lease, bool size_for_each_card)
{
    if (quota_bytes == MAX_BYTES)
        return MAX_BYTES;
    if (!size_for_each_card)
        return quota_bytes / (int64_t)lease->n_gpus;
    for (size_t i = 0; i < lease->n_gpus; i++)
        if (lease->gpus[i] != short_share(lease))
            quota_bytes -= (int64_t)lease->gpus[i]->bytes;
    return quota_bytes;
}

struct remedy find_remedy(struct channel *channel, const PB(Lease) *lease, bool size_for_each_card)
{
    struct remedy remedy = {0};
    const PB(Share) *share = short_share(lease);
    int64_t needed_bytes = lease->shortfall->requested;
    name_cause(&remedy.cause, lease, share);

    int64_t card_bytes = card_limit_bytes(channel, share, needed_bytes, &remedy.other_card);
    int64_t quota_bytes = quota_for_card(quota_limit_bytes(channel), lease, size_for_each_card);
    if (needed_bytes > card_bytes) {
        problem_set(&remedy.next,
                    "no card here can lease more than %s: use a smaller batch or model, or split "
                    "it over more cards",
                    format_size(card_bytes).text);
    } else if (needed_bytes > quota_bytes) {
        problem_set(&remedy.next,
                    "your quota leaves it %s on that card: use a smaller batch or model, or ask an "
                    "admin for more (see `gpubroker quota show`)",
                    format_size(MAX(quota_bytes, 0)).text);
    } else {
        choose_sizes(&remedy, lease, size_for_each_card, MIN(card_bytes, quota_bytes));
        if (lease->parent_id)
            problem_set(&remedy.next,
                        "see that lease %" PRIu64 " has that much free (`gpubroker resize` can "
                        "enlarge it), and try:",
                        lease->parent_id);
        else
            problem_set(&remedy.next, remedy.other_card ? "try, on a larger card:" : "try:");
    }
    return remedy;
}
