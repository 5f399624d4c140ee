/*
 * One user's waiting requests, by rank. It is a treap in which each node has sums over its subtree,
 * so the next request that could fit is found without visiting the others.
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
    int64_t bytes; /* the request cannot start with less free memory than this */

    /* Kept by wait_tree.c. The figures are over the node's subtree. */
    struct wait_node *left, *right;
    int64_t min_bytes;
    uint64_t oldest_id;
    uint32_t count;
    bool any_overdue;
};

/* Lets through the requests that need at most `free_bytes`, and with `overdue` all overdue ones. */
struct skip_filter {
    int64_t free_bytes;
    bool overdue;
};

int rank_compare(const struct rank *a, const struct rank *b);

/* A node's rank and bytes must not change while it is in the tree. */
void wait_tree_insert(struct wait_node **tree, struct wait_node *node);
void wait_tree_remove(struct wait_node **tree, struct wait_node *node);

/* The first node that ranks after `after`, which may be NULL, and passes the filter. */
struct wait_node *wait_tree_next(struct wait_node *tree, const struct rank *after,
                                 struct skip_filter filter);

/* Counts the nodes for which `is_ahead` holds. They must be the first in rank. */
uint32_t wait_tree_count_ahead(const struct wait_node *tree,
                               bool (*is_ahead)(const struct wait_node *, const void *),
                               const void *context);
