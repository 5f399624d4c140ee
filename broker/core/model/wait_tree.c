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

/* A hash of the id: it balances the tree as a random number would, and is the same in every run. */
static uint64_t heap_priority(const struct wait_node *node)
{
    uint64_t bits = node->rank.id * UINT64_C(0x9e3779b97f4a7c15);
    return (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

static void add_subtree(struct wait_node *node, const struct wait_node *below)
{
    if (!below)
        return;
    node->min_bytes = min(node->min_bytes, below->min_bytes);
    if (below->oldest_id < node->oldest_id)
        node->oldest_id = below->oldest_id;
    node->count += below->count;
    node->any_overdue |= below->any_overdue;
}

static struct wait_node *update_sums(struct wait_node *node)
{
    node->min_bytes = node->bytes;
    node->oldest_id = node->rank.id;
    node->count = 1;
    node->any_overdue = node->rank.overdue;
    add_subtree(node, node->left);
    add_subtree(node, node->right);
    return node;
}

static void split(struct wait_node *tree, const struct rank *at, struct wait_node **before,
                  struct wait_node **after)
{
    if (!tree) {
        *before = *after = NULL;
    } else if (rank_compare(&tree->rank, at) < 0) {
        split(tree->right, at, &tree->right, after);
        *before = update_sums(tree);
    } else {
        split(tree->left, at, before, &tree->left);
        *after = update_sums(tree);
    }
}

static struct wait_node *join(struct wait_node *before, struct wait_node *after)
{
    if (!before || !after)
        return before ? before : after;
    if (heap_priority(before) > heap_priority(after)) {
        before->right = join(before->right, after);
        return update_sums(before);
    }
    after->left = join(before, after->left);
    return update_sums(after);
}

static struct wait_node **side_for(struct wait_node *root, const struct wait_node *node)
{
    return rank_compare(&node->rank, &root->rank) < 0 ? &root->left : &root->right;
}

void wait_tree_insert(struct wait_node **tree, struct wait_node *node)
{
    node->left = node->right = NULL;
    update_sums(node);
    for (; *tree && heap_priority(*tree) > heap_priority(node); tree = side_for(*tree, node))
        add_subtree(*tree, node);
    split(*tree, &node->rank, &node->left, &node->right);
    *tree = update_sums(node);
}

void wait_tree_remove(struct wait_node **tree, struct wait_node *node)
{
    if (*tree == node) {
        *tree = join(node->left, node->right);
        return;
    }
    wait_tree_remove(side_for(*tree, node), node);
    update_sums(*tree);
}

static bool passes_filter(struct skip_filter filter, int64_t bytes, bool overdue)
{
    return bytes <= filter.free_bytes || (overdue && filter.overdue);
}

struct wait_node *wait_tree_next(struct wait_node *tree, const struct rank *after,
                                 struct skip_filter filter)
{
    for (; tree && passes_filter(filter, tree->min_bytes, tree->any_overdue); tree = tree->right) {
        if (after && rank_compare(&tree->rank, after) <= 0)
            continue;
        struct wait_node *earlier = wait_tree_next(tree->left, after, filter);
        if (earlier)
            return earlier;
        if (passes_filter(filter, tree->bytes, tree->rank.overdue))
            return tree;
    }
    return NULL;
}

uint32_t wait_tree_count_ahead(const struct wait_node *tree,
                               bool (*is_ahead)(const struct wait_node *, const void *),
                               const void *context)
{
    uint32_t count = 0;
    while (tree) {
        bool ahead = is_ahead(tree, context);
        if (ahead)
            count += 1 + (tree->left ? tree->left->count : 0);
        tree = ahead ? tree->right : tree->left;
    }
    return count;
}
