/*
 * One user's waiting requests, in the order in which they may go. It is a treap whose nodes sum up
 * those below them, so the next request that could fit is found without a look at the others.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Compared field by field. */
struct rank {
    bool by_slurm, starving;
    int32_t priority;
    bool overdue;
    double work; /* the least goes first, unless overdue */
    uint64_t id;
};

struct wait_node {
    struct rank rank;
    int64_t bytes; /* it cannot start with less room than this */

    /* Kept by line.c. The figures are over this place and all that are below it. */
    struct wait_node *left, *right;
    int64_t min_bytes;
    uint64_t oldest_id;
    uint32_t count;
    bool any_overdue;
};

/* Those that need no more room than this, and with `overdue` those that are overdue too. */
struct skip_filter {
    int64_t free_bytes;
    bool overdue;
};

int rank_compare(const struct rank *a, const struct rank *b);

/* Its rank and bytes must not change until it is removed. */
void wait_tree_insert(struct wait_node **tree, struct wait_node *node);
void wait_tree_remove(struct wait_node **tree, struct wait_node *node);

/* The first that comes after `after`, which may be NULL, and passes the sieve. */
struct wait_node *wait_tree_next(struct wait_node *tree, const struct rank *after,
                                 struct skip_filter filter);

/* The length of the front part of the line, for all of which `is_ahead` holds. */
uint32_t wait_tree_count_ahead(const struct wait_node *tree,
                               bool (*is_ahead)(const struct wait_node *, const void *),
                               const void *context);
