/* How much escrow the books call for on a card, and whether the broker holds it. */
#include "books.h"

static int64_t round_down_to_chunks(int64_t bytes)
{
    return max(0, bytes) / CHUNK_BYTES * CHUNK_BYTES;
}

/* What would be free on the card with no escrow and no outsiders. */
static int64_t unspent_bytes(const struct card *card)
{
    return card->traits.usable_bytes - card->sums.spent_bytes - card->sums.extra_margin_bytes;
}

/* Enough chunks to cover the leases. The last may reach into the headroom, but not into a draw. */
int64_t escrow_owed_bytes(const struct card *card)
{
    return min(round_up(card->sums.owed_bytes, CHUNK_BYTES),
               round_down_to_chunks(unspent_bytes(card)));
}

/* With `own = all`, what the broker would hold of a card that had no outsiders. */
static int64_t spare_bytes(const struct card *card)
{
    return card->spec.own_all && !card_is_withdrawn(card)
               ? unspent_bytes(card) - card->spec.headroom_bytes
               : 0;
}

/*
 * With `own = all`, memory that outsiders took first is left out of the target. Otherwise the
 * escrow would always be under its target, and would free nothing for a draw.
 */
void escrow_concede(struct card *card)
{
    int64_t missing_bytes = round_down_to_chunks(spare_bytes(card) - card->held_bytes);
    card->conceded_bytes = min(card->outside_bytes, max(card->conceded_bytes, missing_bytes));
}

/*
 * Outside use stops the escrow from growing, and never makes it shrink: a greedy outsider would
 * otherwise get the whole card, one headroom at a time. What is owed to leases may take the
 * headroom.
 */
int64_t escrow_target_bytes(const struct card *card)
{
    int64_t owed = escrow_owed_bytes(card);
    int64_t spare = spare_bytes(card);
    int64_t ideal = max(owed, round_down_to_chunks(spare - card->conceded_bytes));
    if (card->held_bytes >= ideal)
        return ideal;

    int64_t reachable =
        max(min(owed, round_down_to_chunks(unspent_bytes(card) - card->outside_bytes)),
            round_down_to_chunks(spare - card->outside_bytes));
    return max(card->held_bytes, reachable);
}

bool escrow_is_in_surplus(const struct card *card)
{
    return card->held_bytes > escrow_target_bytes(card);
}

/* Whether the worker has freed the escrow for all that the books had given out by `since_at`. */
bool escrow_has_made_way(const struct card *card, uint64_t since_at)
{
    return card->reported_at > since_at || (!card->busy && !escrow_is_in_surplus(card));
}

/* With no headroom, outside use that is not whole chunks can put the last chunk out of reach. */
static bool escrow_is_on_target(const struct card *card)
{
    return !card->busy && card->held_bytes >= escrow_target_bytes(card) &&
           card->held_bytes + CHUNK_BYTES > card->sums.owed_bytes;
}

bool escrow_covers_leases(const struct card *card)
{
    /* A task under way may be freeing chunks, but none that were owed when it was sent. */
    int64_t sure_bytes = min(card->held_bytes, card->busy ? card->task_hold_bytes : INT64_MAX);
    return (sure_bytes >= escrow_owed_bytes(card) &&
            sure_bytes + CHUNK_BYTES > card->sums.owed_bytes) ||
           escrow_is_on_target(card);
}
