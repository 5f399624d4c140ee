#include "wait_tree.h"

#include <stddef.h>

#include "terms.h"

int rank_compare(const struct rank *a, const struct rank *b)
{
    LOWER_FIRST(!a->by_slurm, !b->by_slurm);
    LOWER_FIRST(!a->starving, !b->starving);
    LOWER_FIRST(-a->priority, -b->priority);
    LOWER_FIRST(!a->overdue, !b->overdue);
    if (!a->overdue)
        LOWER_FIRST(a->work, b->work);
    LOWER_FIRST(a->id, b->id);
    return 0;
}

/* The highest is the root. It looks random, which balances the tree, and is the same in each run.
 */
static uint64_t height(const struct place *place)
{
    uint64_t bits = place->rank.id * UINT64_C(0x9e3779b97f4a7c15);
    return (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

static void take_in(struct place *place, const struct place *below)
{
    if (!below)
        return;
    place->least_bytes = least(place->least_bytes, below->least_bytes);
    if (below->oldest_id < place->oldest_id)
        place->oldest_id = below->oldest_id;
    place->count += below->count;
    place->any_overdue |= below->any_overdue;
}

static struct place *sum_up(struct place *place)
{
    place->least_bytes = place->bytes;
    place->oldest_id = place->rank.id;
    place->count = 1;
    place->any_overdue = place->rank.overdue;
    take_in(place, place->left);
    take_in(place, place->right);
    return place;
}

static void split(struct place *line, const struct rank *at, struct place **before,
                  struct place **after)
{
    if (!line) {
        *before = *after = NULL;
    } else if (rank_compare(&line->rank, at) < 0) {
        split(line->right, at, &line->right, after);
        *before = sum_up(line);
    } else {
        split(line->left, at, before, &line->left);
        *after = sum_up(line);
    }
}

static struct place *join(struct place *before, struct place *after)
{
    if (!before || !after)
        return before ? before : after;
    if (height(before) > height(after)) {
        before->right = join(before->right, after);
        return sum_up(before);
    }
    after->left = join(before, after->left);
    return sum_up(after);
}

static struct place **side_for(struct place *root, const struct place *place)
{
    return rank_compare(&place->rank, &root->rank) < 0 ? &root->left : &root->right;
}

void line_insert(struct place **line, struct place *place)
{
    place->left = place->right = NULL;
    sum_up(place);
    for (; *line && height(*line) > height(place); line = side_for(*line, place))
        take_in(*line, place);
    split(*line, &place->rank, &place->left, &place->right);
    *line = sum_up(place);
}

void line_remove(struct place **line, struct place *place)
{
    if (*line == place) {
        *line = join(place->left, place->right);
        return;
    }
    line_remove(side_for(*line, place), place);
    sum_up(*line);
}

static bool passes(struct sieve sieve, int64_t bytes, bool overdue)
{
    return bytes <= sieve.room_bytes || (overdue && sieve.overdue);
}

struct place *line_next(struct place *line, const struct rank *after, struct sieve sieve)
{
    for (; line && passes(sieve, line->least_bytes, line->any_overdue); line = line->right) {
        if (after && rank_compare(&line->rank, after) <= 0)
            continue;
        struct place *earlier = line_next(line->left, after, sieve);
        if (earlier)
            return earlier;
        if (passes(sieve, line->bytes, line->rank.overdue))
            return line;
    }
    return NULL;
}

uint32_t line_count_ahead(const struct place *line,
                          bool (*is_ahead)(const struct place *, const void *), const void *context)
{
    uint32_t count = 0;
    while (line) {
        bool ahead = is_ahead(line, context);
        if (ahead)
            count += 1 + (line->left ? line->left->count : 0);
        line = ahead ? line->right : line->left;
    }
    return count;
}
