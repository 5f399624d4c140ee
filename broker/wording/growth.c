/* Why a lease that is granted cannot have more, in words. */
#include <inttypes.h>

#include "phrases.h"
#include "wording.h"

/* What is in the way for now. */
static void say_obstacle(struct problem *words, const struct broker *broker,
                         const struct lease *lease, const struct reason *reason)
{
    const struct card *card = lease->shares[reason->slot].card;
    uint32_t index = card->spec.index;

    if (reason->cause == CAUSE_QUOTA_MEM) {
        say(words, "%s of your quota is left", SIZE(reason->available));
    } else if (reason->cause == CAUSE_QUOTA_GROUP_MEM) {
        say(words, "%s of your group's ceiling (gid %" PRIu32 ") is left", SIZE(reason->available),
            reason->id);
    } else if (reason->cause == CAUSE_DRAINING) {
        say(words, "what is free is kept for request %" PRIu64 ", which has waited long",
            reason->lease_id);
    } else if (reason->cause == CAUSE_DRIVER) {
        say(words, "GPU %" PRIu32 " %s: %s", index,
            card->fault[0] ? "is out of service" : "would not give the memory",
            card->fault[0] ? card->fault : card->last_error);
    } else if (reason->cause == CAUSE_PARENT) {
        say(words, "lease %" PRIu64 " has %s left on GPU %" PRIu32, lease->request.parent_id,
            SIZE(reason->available), index);
        say_holders(words, broker, lease, card);
    } else {
        say(words, "GPU %" PRIu32 " has %s available", index, SIZE(reason->available));
        say_holders(words, broker, lease, card);
        if (reason->cause == CAUSE_OUTSIDE) {
            say(words, "; ");
            say_outsiders(words, broker, card);
        }
    }
}

/* What it is that `reason->limit` is the limit of. */
static void say_ceiling(struct problem *words, const struct lease *lease,
                        const struct reason *reason)
{
    const struct share *share = &lease->shares[reason->slot];
    say(words, "more than the %s ", SIZE(reason->limit));
    if (reason->cause == CAUSE_TOO_LARGE)
        say(words, "that GPU %" PRIu32 " can lease", share->card->spec.index);
    else if (reason->cause == CAUSE_PARENT)
        say(words, "of lease %" PRIu64, lease->request.parent_id);
    else if (reason->cause == CAUSE_QUOTA_MEM)
        say(words, "that your quota allows");
    else if (reason->cause == CAUSE_QUOTA_GROUP_MEM)
        say(words, "that your group's ceiling (gid %" PRIu32 ") allows", reason->id);
    else
        say(words, reason->limit == lease->request.max_bytes ? "of its --max-mem" : "of its lease");
}

struct problem word_shortfall(const struct broker *broker, const struct lease *lease,
                              const struct reason *reason)
{
    struct problem words = {""};
    say(&words, "the job needs %s on GPU %" PRIu32, SIZE_UP(reason->requested),
        lease->shares[reason->slot].card->spec.index);
    if (reason->requested > reason->limit) {
        say(&words, ", which is ");
        say_ceiling(&words, lease, reason);
    } else if (reason->cause == CAUSE_DEADLOCK) {
        say(&words, ", and waiting would be a deadlock: only holders that wait themselves could "
                    "free that, and it is the youngest of them");
    } else {
        say(&words, ", and cannot grow now: ");
        say_obstacle(&words, broker, lease, reason);
    }
    return words;
}

struct problem word_resize_refusal(const struct broker *broker, const struct lease *lease,
                                   const struct resize_call *call)
{
    const struct reason *reason = &call->refusal;
    struct problem words = {""};
    say(&words, "lease %" PRIu64 " cannot be resized to %s", lease->id, SIZE_UP(reason->requested));
    if (reason->cause == CAUSE_IN_USE) {
        say(&words, ": %s of it is in use on GPU %" PRIu32 "; ask for at least that",
            SIZE_UP(reason->limit), reason->card->spec.index);
    } else if (call->for_good) {
        say(&words, ": that is ");
        say_ceiling(&words, lease, reason);
    } else {
        say(&words, " now: ");
        say_obstacle(&words, broker, lease, reason);
    }
    return words;
}

struct problem word_open_refusal(const struct broker *broker, const struct lease *lease,
                                 const struct reason *reason)
{
    struct problem words = {""};
    say(&words,
        "buffer %" PRIu64 " cannot be opened now, for want of %s for a CUDA context: ", lease->id,
        SIZE_UP(reason->requested));
    say_obstacle(&words, broker, lease, reason);
    return words;
}
