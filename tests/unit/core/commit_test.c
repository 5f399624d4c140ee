/* What reaches the database when the core's invariants hold, and when one is broken. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "broker/daemon/journal.h"
#include "tests/unit/unit.h"

static void break_nothing(struct lease *lease)
{
    (void)lease;
}

static void break_the_cards_sum(struct lease *lease)
{
    lease->shares[0].card->sums.promised_bytes--;
}

static void break_the_users_sum(struct lease *lease)
{
    lease->user->leased_bytes++;
}

static void grow_without_the_books(struct lease *lease)
{
    lease->shares[0].bytes += MIB;
}

static void lose_the_holder(struct lease *lease)
{
    lease->holders = NULL;
}

static _Noreturn void grant_and_commit(const char *path, void (*bug)(struct lease *))
{
    struct problem problem;
    struct broker broker = {.ledger = ledger_create(&(struct settings){0}, 0, DAY_MS),
                            .store = store_open(path, &problem),
                            .directory = directory_create()};
    struct request request = {
        .kind = KIND_JOB, .count = 1, .bytes = {GIB}, .allowed = {ALL_CARDS}, .wait_ms = NEVER};
    ledger_add_card(broker.ledger, &(struct card_spec){.uuid = "GPU-0", .total_bytes = 8 * GIB});
    ledger_set_groups(broker.ledger, 0, NULL, 0);
    struct lease *lease = ledger_submit(broker.ledger, &request, (struct process){.pid = 1});
    ledger_decide_on_ideal_cards(broker.ledger);

    bug(lease);
    prctl(PR_SET_DUMPABLE, 0); /* No core file is wanted. */
    journal_commit(&(struct journal){0}, &broker);
    _exit(0);
}

/* Gives the signal that ended the daemon, or 0, and the last lease in its database. */
static int run_daemon(void (*bug)(struct lease *), uint64_t *stored_id)
{
    char path[] = "commit-test-XXXXXX";
    close(mkstemp(path));
    pid_t pid = fork();
    if (!pid)
        grant_and_commit(path, bug);
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);

    struct store *store = store_open(path, &(struct problem){""});
    assert_non_null(store);
    assert_true(store_last_lease_id(store, stored_id));
    store_close(store);
    unlink(path);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

TEST(a_sound_ledger_is_committed)
{
    uint64_t stored_id;
    assert_int_equal(run_daemon(break_nothing, &stored_id), 0);
    assert_int_equal(stored_id, 1);
}

TEST(a_broken_invariant_stops_the_daemon_before_it_commits)
{
    void (*const bugs[])(struct lease *) = {break_the_cards_sum, break_the_users_sum,
                                            grow_without_the_books, lose_the_holder};
    for (size_t i = 0; i < sizeof(bugs) / sizeof(*bugs); i++) {
        uint64_t stored_id;
        assert_int_equal(run_daemon(bugs[i], &stored_id), SIGABRT);
        assert_int_equal(stored_id, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_ledger_is_committed),
        cmocka_unit_test(a_broken_invariant_stops_the_daemon_before_it_commits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
