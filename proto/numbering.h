/*
 * The order of a job's cards in which no number has two meanings.
 *
 * One launcher sets CUDA_VISIBLE_DEVICES to a card's index, and another to a rank. In a job of n
 * cards, a number below n can be either. Both name the same card if card k is at position k.
 */
#pragma once

#include <stdbool.h>

/* The position of a card whose index is also the position of another card, or -1. */
static inline int find_ambiguous_card(const int *indices, int count)
{
    for (int position = 0; position < count; position++)
        if (indices[position] < count && indices[position] != position)
            return position;
    return -1;
}

/*
 * Sets `order[position]` to where the card for that position is in `indices`. The cards whose
 * indices are too high to be a position fill the gaps, and keep their order.
 */
static inline void find_unambiguous_order(const int *indices, int count, int *order)
{
    for (int position = 0; position < count; position++)
        order[position] = -1;
    for (int i = 0; i < count; i++)
        if (indices[i] < count)
            order[indices[i]] = i;

    for (int i = 0, gap = 0; i < count; i++) {
        if (indices[i] < count && order[indices[i]] == i)
            continue;
        while (order[gap] >= 0)
            gap++;
        order[gap] = i;
    }
}
