/* The library's heap, against a model that has one flag for each 512 bytes. */
#include "client/lib/heap.h"

#include <stdlib.h>

#include "proto/values/units.h"
#include "tests/unit/unit.h"

enum {
    UNITS = 5003, /* not at the edge of a class */
    STEPS = 10000,
    SEEDS = 8,
};

struct model {
    struct heap *heap;
    bool taken[UNITS];
    struct block *blocks[UNITS];
    size_t count;
};

static uint64_t longest_gap(const struct model *model, size_t *gaps)
{
    uint64_t longest = 0, run = 0;
    *gaps = 0;
    for (size_t i = 0; i < UNITS; i++) {
        run = model->taken[i] ? 0 : run + 1;
        *gaps += run == 1;
        longest = run > longest ? run : longest;
    }
    return longest;
}

static void flip(struct model *model, const struct block *block, bool taken)
{
    assert_int_equal(block->offset % HEAP_ALIGNMENT, 0);
    assert_true(block->offset + block->bytes <= (uint64_t)UNITS * HEAP_ALIGNMENT);
    for (uint64_t at = block->offset; at < block->offset + block->bytes; at += HEAP_ALIGNMENT) {
        assert_true(model->taken[at / HEAP_ALIGNMENT] != taken);
        model->taken[at / HEAP_ALIGNMENT] = taken;
    }
}

static bool take(struct model *model, uint64_t bytes)
{
    uint64_t units = (bytes + HEAP_ALIGNMENT - 1) / HEAP_ALIGNMENT;
    struct block *block;
    if (heap_alloc(model->heap, bytes, &block) != HEAP_OK) {
        size_t gaps;
        uint64_t longest = longest_gap(model, &gaps);
        assert_true(longest < units + (gaps > 1 ? units / HEAP_CLASSES : 0));
        return false;
    }
    assert_int_equal(block->bytes, units * HEAP_ALIGNMENT);
    assert_ptr_equal(heap_find(model->heap, block->offset), block);
    assert_null(heap_find(model->heap, block->offset + 1));
    assert_true(units == 1 || !heap_find(model->heap, block->offset + HEAP_ALIGNMENT));
    flip(model, block, true);
    model->blocks[model->count++] = block;
    return true;
}

static void give_any(struct model *model)
{
    struct block **place = &model->blocks[(size_t)lrand48() % model->count];
    uint64_t offset = (*place)->offset;
    flip(model, *place, false);
    heap_free(model->heap, *place);
    assert_null(heap_find(model->heap, offset));
    *place = model->blocks[--model->count];
}

TEST(random_blocks_never_overlap_and_are_refused_only_when_no_gap_fits)
{
    for (long seed = 1; seed <= SEEDS; seed++) {
        srand48(seed);
        struct model model = {.heap = heap_create((uint64_t)UNITS * HEAP_ALIGNMENT)};
        int refusals = 0;
        for (int step = 0; step < STEPS; step++) {
            if (model.count > 0 && lrand48() % 100 < 45)
                give_any(&model);
            else
                refusals += !take(&model, 1 + (uint64_t)(lrand48() % (512L << lrand48() % 11)));
        }
        assert_in_range(refusals, STEPS / 100, STEPS / 2);

        while (model.count > 0)
            give_any(&model);
        assert_true(take(&model, (uint64_t)UNITS * HEAP_ALIGNMENT));
        heap_destroy(model.heap);
    }
}

TEST(sizes_reach_from_a_byte_to_the_largest_card)
{
    struct heap *heap = heap_create(TIB);
    struct block *small, *large;
    assert_int_equal(heap_alloc(heap, UINT64_MAX, &large), HEAP_FULL);
    assert_int_equal(heap_alloc(heap, 1, &small), HEAP_OK);
    assert_int_equal(heap_alloc(heap, TIB - 511, &large), HEAP_FULL);
    assert_int_equal(heap_alloc(heap, TIB - 512, &large), HEAP_OK);
    assert_int_equal(heap_alloc(heap, 1, &small), HEAP_FULL);
    assert_null(heap_find(heap, TIB));
    heap_destroy(heap);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_blocks_never_overlap_and_are_refused_only_when_no_gap_fits),
        cmocka_unit_test(sizes_reach_from_a_byte_to_the_largest_card),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
