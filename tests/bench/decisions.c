/*
 * bench-decisions WAITING HELD COUNT own=all|leased
 *
 * The core alone, on eight full cards. In each round a job exits, the next is granted, and another
 * joins the queue, all in a millisecond of the ledger's time. It prints the mean microseconds of a
 * round, roll calls included. The cards' answers are not timed.
 */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <utlist.h>

#include "broker/core/ledger.h"
#include "stopwatch.h"

enum {
    CARDS = 8,
    USERS = 10,
};

static struct ledger *ledger;
static unsigned short noise[3];
static int64_t untimed_ns;

static void submit(void)
{
    struct request request = {.kind = KIND_JOB,
                              .uid = 1000 + nrand48(noise) % USERS,
                              .count = 1,
                              .bytes = {(1 + nrand48(noise) % 4) * 256 * MIB},
                              .allowed = {ALL_CARDS},
                              .wait_ms = NEVER,
                              .time_ms = (1 + nrand48(noise) % 24) * HOUR_MS};
    if (!ledger_submit(ledger, &request, (struct process){.pid = ledger->last_id + 1}))
        errx(1, "out of memory");
}

static bool answer(struct card *card)
{
    struct report report = {.traits = card->traits, .sample.steady = true};
    if (!ledger_next_task(ledger, card, &report.task))
        return false;
    int64_t start_ns = now_ns();
    report.held_bytes = report.task.hold_bytes;
    report.sample.free_bytes = card->traits.usable_bytes - report.held_bytes;
    ledger_report(ledger, card, &report);
    untimed_ns += now_ns() - start_ns;
    return true;
}

static void turn_until_quiet(void)
{
    for (bool busy = true; busy;) {
        ledger_decide(ledger);
        busy = false;
        for (int i = 0; i < CARDS; i++)
            busy |= answer(&ledger->cards[i]);
        ledger_clear_changes(ledger);
        ledger_next_decision_ms(ledger);
    }
}

static void open_ledger(long held, bool own_all)
{
    struct settings settings = {.margin_bytes = 512 * MIB, .patience_ms = DAY_MS};
    ledger = ledger_create(&settings, 0, DAY_MS);
    if (!ledger)
        errx(1, "out of memory");
    for (uint32_t i = 0; i < CARDS; i++)
        ledger_add_card(ledger, &(struct card_spec){.index = i,
                                                    .total_bytes = held * 640 * MIB / CARDS,
                                                    .own_all = own_all});
    for (uint32_t i = 0; i < USERS; i++)
        ledger_set_groups(ledger, 1000 + i, NULL, 0);
    turn_until_quiet();
}

int main(int argc, char **argv)
{
    if (argc != 5)
        errx(64, "say: WAITING HELD COUNT own=all|leased");
    long waiting = strtol(argv[1], NULL, 10);
    long count = strtol(argv[3], NULL, 10);
    open_ledger(strtol(argv[2], NULL, 10), strcmp(argv[4], "own=all") == 0);
    while (ledger->waiting < waiting) {
        submit();
        turn_until_quiet();
    }

    untimed_ns = 0;
    int64_t start_ns = now_ns();
    for (long i = 0; i < count; i++) {
        ledger_advance(ledger, ledger->now_ms + 1);
        ledger_process_exited(ledger, ledger->leases->holders->process.pid);
        turn_until_quiet();
        while (ledger->waiting < waiting) {
            submit();
            turn_until_quiet();
        }
    }
    int64_t spent_ns = now_ns() - start_ns - untimed_ns;

    int held = 0;
    const struct lease *lease;
    DL_COUNT(ledger->leases, lease, held);
    printf("%.2f %d\n", (double)spent_ns / 1000 / (double)count, held);
    ledger_destroy(ledger);
    return 0;
}
