#include "phrases.h"

#include <inttypes.h>
#include <string.h>
#include <utlist.h>

#include "proto/values/text.h"

/* A long name is replaced by the uid, so that a message always fits and is never cut. */
void append_user(struct text *words, const struct broker *broker, uint32_t uid)
{
    struct shown_text name = escaped(directory_name(broker->directory, uid).text);
    if (strlen(name.text) > 40)
        append(words, "user %" PRIu32, uid);
    else
        append(words, "%s", name.text);
}

void append_outsiders(struct text *words, const struct broker *broker, const struct card *card)
{
    append(words, "%s is held outside the broker", SIZE(card->outside_bytes));
    for (size_t i = 0; i < card->outsider_count && i < MAX_NAMED; i++) {
        const struct outsider *outsider = &card->outsiders[i];
        append(words, "%s", i ? ", " : " by ");
        if (outsider->uid == UNKNOWN_UID) {
            append(words, "pid %" PRIu32, outsider->pid);
        } else {
            append_user(words, broker, outsider->uid);
            append(words, " (pid %" PRIu32 ")", outsider->pid);
        }
    }
    if (card->outsider_count > MAX_NAMED)
        append(words, " and %zu more", card->outsider_count - MAX_NAMED);
}

void append_other_leases(struct text *words, const struct broker *broker, const struct lease *lease,
                         const struct card *card)
{
    int count = 0;
    const struct lease *other;
    DL_FOREACH (broker->ledger->leases, other) {
        if (other == lease || other->request.parent_id != lease->request.parent_id ||
            lease_slot_on(other, card) < 0 || ++count > MAX_NAMED)
            continue;
        const struct share *share = &other->shares[lease_slot_on(other, card)];
        append(words, "%s", count > 1 ? ", " : "; ");
        append_user(words, broker, other->user->uid);
        append(words, " %s %s (lease %" PRIu64 "%s)",
               other->state == STATE_RELEASING ? "is releasing" : "holds",
               SIZE_UP(max(share->bytes, share->taken_bytes)), other->id,
               lease_is_idle(other) ? ", idle" : "");
    }
    if (count > MAX_NAMED)
        append(words, " and %d more", count - MAX_NAMED);
}
