#include "shortfall.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "client/job/calls.h"

enum {
    BRIEF_CALL_MS = 5000
};

/* The most that the job's card can lease. If that is too little, the most that any card can. */
static int64_t card_limit_bytes(struct channel *channel, const PB(Share) *share,
                                int64_t needed_bytes, bool *needs_larger_card)
{
    PB(GetStatusReply) *status = get_status(channel, BRIEF_CALL_MS, &(struct failure){0});
    int64_t own_bytes = 0, largest_bytes = status ? 0 : MAX_BYTES;
    for (size_t i = 0; status && i < status->n_gpus; i++) {
        int64_t bytes = (int64_t)status->gpus[i]->leasable_bytes;
        largest_bytes = MAX(largest_bytes, bytes);
        if (strcmp(status->gpus[i]->uuid, share->uuid) == 0)
            own_bytes = bytes;
    }
    *needs_larger_card = status && own_bytes < needed_bytes;
    pb_free(status);
    return own_bytes >= needed_bytes ? own_bytes : largest_bytes;
}

static int64_t quota_limit_bytes(struct channel *channel)
{
    PB(GetQuotaRequest) request = PB_INIT(GET_QUOTA_REQUEST);
    PB(GetQuotaReply) *quota =
        channel_call_within(channel, "GetQuota", &request, BRIEF_CALL_MS, &(struct failure){0});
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

static const PB(Share) *find_short_share(const PB(Lease) *lease)
{
    for (size_t i = 1; i < lease->n_gpus; i++)
        if (lease->gpus[i]->needed_bytes)
            return lease->gpus[i];
    return lease->gpus[0];
}

static struct text describe_shortfall(const PB(Lease) *lease, const PB(Share) *share)
{
    const PB(Reason) *shortfall = lease->shortfall;
    struct text needed = format_text("it needed at least %s on GPU %" PRIu32,
                                     format_size_up(shortfall->requested).text, share->index);
    /* The preload library has then already printed why the allocation was refused. */
    if (lease->shortfall_reported)
        return needed;
    if (shortfall->cause != PB_ENUM(CAUSE, OVER_LEASE))
        return format_text("%s", shortfall->message);
    return format_text("%s, and its %s was %s", needed.text,
                       shortfall->limit > (int64_t)share->bytes ? "--max-mem" : "lease",
                       format_size(shortfall->limit).text);
}

/* The job failed at its first refusal and may need much more, so --max-mem is suggested too. */
static void choose_sizes(struct retry *retry, const PB(Lease) *lease, bool size_for_each_card,
                         int64_t limit_bytes)
{
    int64_t needed_bytes = lease->shortfall->requested;
    int64_t step_bytes = needed_bytes < 4 * GIB ? 256 * MIB : GIB;
    int64_t bytes = MIN(roundup(needed_bytes + needed_bytes / 8, step_bytes), limit_bytes);
    int64_t largest_bytes = bytes;

    for (size_t i = 0; i < (size_for_each_card ? lease->n_gpus : 1); i++) {
        const PB(Share) *share = lease->gpus[i];
        int64_t own_bytes =
            size_for_each_card && share != find_short_share(lease) ? (int64_t)share->bytes : bytes;
        APPEND_TEXT(retry->mem, "%s%s", i ? "," : "", format_size_exact(own_bytes).text);
        largest_bytes = MAX(largest_bytes, own_bytes);
    }
    int64_t max_bytes = limit_bytes / step_bytes * step_bytes;
    if (max_bytes > largest_bytes && limit_bytes < MAX_BYTES)
        retry->max_mem = format_size_exact(max_bytes);
}

/* The quota covers all of the job's cards together. */
static int64_t quota_for_card_bytes(int64_t quota_bytes, const PB(Lease) *lease,
                                    bool size_for_each_card)
{
    if (quota_bytes == MAX_BYTES)
        return MAX_BYTES;
    if (!size_for_each_card)
        return quota_bytes / (int64_t)lease->n_gpus;
    for (size_t i = 0; i < lease->n_gpus; i++)
        if (lease->gpus[i] != find_short_share(lease))
            quota_bytes -= (int64_t)lease->gpus[i]->bytes;
    return quota_bytes;
}

struct retry plan_retry(struct channel *channel, const PB(Lease) *lease, bool size_for_each_card)
{
    struct retry retry = {0};
    const PB(Share) *share = find_short_share(lease);
    int64_t needed_bytes = lease->shortfall->requested;
    const char *failure = lease->shortfall_doubtful
                              ? "the job went on after one allocation was refused, so this may be "
                                "unrelated to its failure"
                              : "the job failed after it was refused memory";
    retry.cause = format_text("%s: %s", failure, describe_shortfall(lease, share).text);

    int64_t card_bytes = card_limit_bytes(channel, share, needed_bytes, &retry.needs_larger_card);
    int64_t quota_bytes =
        quota_for_card_bytes(quota_limit_bytes(channel), lease, size_for_each_card);
    if (needed_bytes > card_bytes) {
        retry.next_step = format_text(
            "no card here can lease more than %s: use a smaller batch or model, or split "
            "it over more cards",
            format_size(card_bytes).text);
    } else if (needed_bytes > quota_bytes) {
        retry.next_step = format_text(
            "your quota leaves it %s on that card: use a smaller batch or model, or ask an "
            "admin for more (see `gpubroker quota show`)",
            format_size(MAX(quota_bytes, 0)).text);
    } else {
        choose_sizes(&retry, lease, size_for_each_card, MIN(card_bytes, quota_bytes));
        if (lease->parent_id)
            retry.next_step =
                format_text("see that lease %" PRIu64 " has that much free (`gpubroker resize` can "
                            "enlarge it), and try:",
                            lease->parent_id);
        else
            retry.next_step =
                format_text(retry.needs_larger_card ? "try, on a larger card:" : "try:");
    }
    return retry;
}
