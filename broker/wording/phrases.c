#include "phrases.h"

#include <inttypes.h>
#include <string.h>
#include <utlist.h>

#include "proto/values/text.h"

/* With no long names a message always fits, and is never cut in the middle of a character. */
void say_user(struct problem *words, const struct broker *broker, uint32_t uid)
{
    struct shown_text name = escaped(directory_name(broker->directory, uid).text);
    if (strlen(name.text) > 40)
        say(words, "user %" PRIu32, uid);
    else
        say(words, "%s", name.text);
}

void say_outsiders(struct problem *words, const struct broker *broker, const struct card *card)
{
    say(words, "%s is held outside the broker", SIZE(card->outside_bytes));
    for (size_t i = 0; i < card->outsider_count && i < MOST_NAMED; i++) {
        const struct outsider *outsider = &card->outsiders[i];
        say(words, "%s", i ? ", " : " by ");
        if (outsider->uid == UNKNOWN_UID) {
            say(words, "pid %" PRIu32, outsider->pid);
        } else {
            say_user(words, broker, outsider->uid);
            say(words, " (pid %" PRIu32 ")", outsider->pid);
        }
    }
    if (card->outsider_count > MOST_NAMED)
        say(words, " and %zu more", card->outsider_count - MOST_NAMED);
}

void say_holders(struct problem *words, const struct broker *broker, const struct lease *lease,
                 const struct card *card)
{
    int count = 0;
    const struct lease *other;
    DL_FOREACH (broker->ledger->leases, other) {
        if (other == lease || other->request.parent_id != lease->request.parent_id ||
            lease_slot_on(other, card) < 0 || ++count > MOST_NAMED)
            continue;
        const struct share *share = &other->shares[lease_slot_on(other, card)];
        say(words, "%s", count > 1 ? ", " : "; ");
        say_user(words, broker, other->user->uid);
        say(words, " %s %s (lease %" PRIu64 "%s)",
            other->state == STATE_RELEASING ? "is giving back" : "holds",
            SIZE_UP(most(share->bytes, share->taken_bytes)), other->id,
            lease_is_idle(other) ? ", idle" : "");
    }
    if (count > MOST_NAMED)
        say(words, " and %d more", count - MOST_NAMED);
}
