#include <stdio.h>
#include <stdlib.h>

#include "client/channel/job_env.h"
#include "client/preload/base/device_list.h"
#include "client/preload/base/job.h"
#include "client/preload/base/table.h"
#include "proto/numbering.h"
#include "tests/unit/unit.h"

struct entry {
    uint64_t key;
    int value;
};

TEST(a_table_agrees_with_an_array_over_random_changes)
{
    enum {
        KEYS = 3000
    };
    static int model[KEYS];
    struct table table = TABLE_OF(struct entry);
    unsigned seed = 1;
    size_t count = 0;

    for (int round = 1; round <= 300000; round++) {
        int index = rand_r(&seed) % KEYS;
        uint64_t key = (uint64_t)(index + 1) << 21;
        struct entry *entry = table_find(&table, key);
        assert_int_equal(entry ? entry->value : 0, model[index]);
        if (entry) {
            table_remove(&table, entry);
            model[index] = 0;
            count--;
        } else {
            entry = table_put(&table, key);
            assert_int_equal(entry->value, 0);
            entry->value = model[index] = round;
            count++;
        }
        assert_int_equal(table.count, count);
    }
    free(table.entries);
}

TEST(a_walk_that_removes_entries_misses_none)
{
    for (uint64_t keys = 1; keys < 300; keys++) {
        struct table table = TABLE_OF(struct entry);
        for (uint64_t key = 1; key <= keys; key++)
            ((struct entry *)table_put(&table, key * key))->value = (int)(key % 3);

        for (size_t slot = 0; slot < table.capacity; slot++)
            for (struct entry *entry; (entry = table_slot(&table, slot)) && entry->value;)
                table_remove(&table, entry);
        assert_int_equal(table.count, keys / 3);
        free(table.entries);
    }
}

TEST(zero_is_never_a_key)
{
    struct table table = TABLE_OF(struct entry);
    assert_non_null(table_put(&table, 1));
    assert_null(table_put(&table, 0));
    assert_null(table_find(&table, 0));
    free(table.entries);
}

static struct problem problem;

static bool read_job(struct job *job, const char *lease, const char *gpus, const char *max_pause)
{
    const char *names[] = {LEASE_VARIABLE, JOB_GPUS_VARIABLE, JOB_MAX_PAUSE_VARIABLE};
    const char *values[] = {lease, gpus, max_pause};
    for (int i = 0; i < 3; i++)
        assert_int_equal(values[i] ? setenv(names[i], values[i], true) : unsetenv(names[i]), 0);
    return job_from_environment(job, &problem);
}

TEST(a_job_is_read_from_the_environment)
{
    struct job job;
    assert_true(read_job(&job, "7", "3=GPU-aa=1024,0=GPU-bb=2048", "250"));
    assert_int_equal(job.lease_id, 7);
    assert_int_equal(job.max_pause_ms, 250);
    assert_int_equal(job.gpu_count, 2);
    assert_int_equal(job.gpus[0].index, 3);
    assert_string_equal(job.gpus[1].uuid, "GPU-bb");
    assert_int_equal(job.gpus[1].bytes, 2048);
}

TEST(without_a_lease_or_its_cards_there_is_no_job)
{
    struct job job;
    assert_true(read_job(&job, "7", NULL, NULL));
    assert_int_equal(job.gpu_count, 0);
    assert_true(read_job(&job, NULL, "0=GPU-aa=1", NULL));
    assert_int_equal(job.gpu_count, 0);
}

TEST(a_damaged_variable_is_named_and_leaves_no_job)
{
    static const struct {
        const char *lease, *gpus, *max_pause, *message;
    } cases[] = {
        {"seven", "0=GPU-aa=1", NULL, "GPUBROKER_LEASE: \"seven\""},
        {"7", "0=GPU-aa=1", "-1", "GPUBROKER_JOB_MAX_PAUSE_MS: \"-1\""},
        {"7", "0=GPU-aa=1,1=GPU-bb", NULL, "must be INDEX=UUID=BYTES"},
        {"7", "0=GPU-aa=1,", NULL, "must be INDEX=UUID=BYTES"},
        {"7", "0=GPU-0123456789012345678901234567890123456=1", NULL, "must be INDEX=UUID=BYTES"},
        {"7", "64=GPU-aa=1", NULL, "\"64\" is not a whole number"},
        {"7", "0=GPU-aa=1G", NULL, "\"1G\" is not a whole number"},
    };
    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        struct job job;
        assert_false(read_job(&job, cases[i].lease, cases[i].gpus, cases[i].max_pause));
        assert_contains(problem.text, cases[i].message);
        assert_int_equal(job.gpu_count, 0);
    }
}

static void check_visible(const char *gpus, const char *wanted, const char *expected, bool guessed)
{
    struct job job;
    assert_true(read_job(&job, "7", gpus, NULL));
    struct device_list list = job_visible_devices(&job, wanted);
    assert_string_equal(list.text, expected);
    assert_int_equal(list.guessed, guessed);

    /* Children inherit the result. */
    assert_string_equal(job_visible_devices(&job, list.text).text, expected);
}

#define ONE "5=GPU-aa11=1"
#define TWO "6=GPU-aa11=1,4=GPU-bb22=1"

TEST(a_script_counts_within_its_lease)
{
    check_visible(ONE, "0", "5", false);
    check_visible(ONE, "0,1,2,3", "5", false);
    check_visible(TWO, "1", "4", false);
    check_visible(TWO, "1, 0", "4,6", false);
    check_visible(TWO, NULL, "6,4", false);
    check_visible(TWO, "1,0,2,3", "4,6", false);
    check_visible(TWO, "0,2", "6,4", true);
}

TEST(a_launcher_may_pass_on_some_of_what_it_was_given)
{
    check_visible(TWO, "6,4", "6,4", false);
    check_visible(TWO, "4", "4", false);
    check_visible("1=GPU-aa11=1,2=GPU-bb22=1", "1", "1", false);
    check_visible(TWO, "GPU-BB", "4", false);
}

TEST(a_program_may_hide_every_card)
{
    check_visible(TWO, "", "", false);
    check_visible(TWO, "-1", "", false);
    check_visible(TWO, "NoDevFiles", "", false);
    check_visible(TWO, "0,-1,1", "6", false);
}

TEST(numbers_from_another_machine_get_the_first_cards)
{
    check_visible(ONE, "3", "5", true);
    check_visible(TWO, "2,3,7", "6,4", true);
    check_visible(TWO, "99999999999999999999999", "6", true);
}

TEST(another_card_named_by_uuid_stays_in_view_to_be_refused)
{
    check_visible(TWO, "GPU-cc33,0", "GPU-cc33,6", false);
}

static int card_for(const struct job *job, int number)
{
    char text[16];
    snprintf(text, sizeof(text), "%d", number);
    struct device_list list = job_visible_devices(job, text);
    assert_int_equal(list.count, 1);
    return (int)strtol(list.text, NULL, 10);
}

/* Whether the rank, and the index that a launcher passes on, each give every rank its own card. */
static bool ranks_get_their_cards(const int *indices, int count)
{
    struct job job = {.gpu_count = count};
    for (int i = 0; i < count; i++)
        job.gpus[i].index = indices[i];
    assert_string_equal(job_visible_devices(&job, "0,1,2,3,4,5,6,7").text,
                        job_visible_devices(&job, NULL).text);

    bool right = true;
    for (int rank = 0; rank < count; rank++) {
        assert_int_equal(card_for(&job, indices[rank]), indices[rank]);
        right &= card_for(&job, rank) == indices[rank];
    }
    return right;
}

enum {
    SMALL_MACHINE = 7
};

/* Every lease that starts with these cards. Returns how many there are. */
static int check_leases_from(int *indices, int count, unsigned taken)
{
    int leases = 0;
    for (int card = 0; card < SMALL_MACHINE; card++) {
        if (taken & 1U << card)
            continue;
        indices[count] = card;
        int order[SMALL_MACHINE], ordered[SMALL_MACHINE], size = count + 1;
        unsigned seen = 0;
        find_unambiguous_order(indices, size, order);
        for (int i = 0; i < size; i++) {
            ordered[i] = indices[order[i]];
            seen |= 1U << ordered[i];
        }
        assert_int_equal(seen, taken | 1U << card);
        assert_true(ranks_get_their_cards(ordered, size));

        /* So `run` speaks up just when it must, and an order that works is never changed. */
        bool works = ranks_get_their_cards(indices, size);
        assert_int_equal(works, find_ambiguous_card(indices, size) < 0);
        assert_int_equal(works, memcmp(ordered, indices, size * sizeof(int)) == 0);
        leases += 1 + check_leases_from(indices, size, seen);
    }
    return leases;
}

TEST(every_lease_has_an_order_in_which_each_rank_gets_its_own_card)
{
    int indices[SMALL_MACHINE];
    assert_int_equal(check_leases_from(indices, 0, 0), 13699);
}

TEST(a_program_that_knows_of_no_lease_counts_by_the_machine)
{
    assert_int_equal(count_listed_devices(NULL, 4), 4);
    assert_int_equal(count_listed_devices("", 4), 0);
    assert_int_equal(count_listed_devices("3, 0,4,1", 4), 2);
    assert_int_equal(count_listed_devices("0,GPU-aa11", 4), 1);
    assert_int_equal(count_listed_devices("GPU-aa11,GPU-bb22,0", 4), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_table_agrees_with_an_array_over_random_changes),
        cmocka_unit_test(a_walk_that_removes_entries_misses_none),
        cmocka_unit_test(zero_is_never_a_key),
        cmocka_unit_test(a_job_is_read_from_the_environment),
        cmocka_unit_test(without_a_lease_or_its_cards_there_is_no_job),
        cmocka_unit_test(a_damaged_variable_is_named_and_leaves_no_job),
        cmocka_unit_test(a_script_counts_within_its_lease),
        cmocka_unit_test(a_launcher_may_pass_on_some_of_what_it_was_given),
        cmocka_unit_test(a_program_may_hide_every_card),
        cmocka_unit_test(numbers_from_another_machine_get_the_first_cards),
        cmocka_unit_test(another_card_named_by_uuid_stays_in_view_to_be_refused),
        cmocka_unit_test(every_lease_has_an_order_in_which_each_rank_gets_its_own_card),
        cmocka_unit_test(a_program_that_knows_of_no_lease_counts_by_the_machine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
