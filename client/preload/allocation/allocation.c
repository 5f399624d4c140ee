#include "allocation.h"

#include <inttypes.h>
#include <pthread.h>
#include <sys/param.h>
#include <time.h>

#include "caching_allocator.h"
#include "client/preload/account/connection.h"
#include "client/preload/account/draw.h"
#include "client/preload/account/lock.h"
#include "client/preload/base/interrupt.h"
#include "client/preload/base/notice.h"
#include "client/preload/driver/driver.h"
#include "client/preload/tracking/graph_memory.h"
#include "client/preload/tracking/pools.h"

enum {
    SHORTEST_NAP_MS = 50,
    LONGEST_NAP_MS = 200,
    SAME_NEED_MS = 2000, /* what is asked for so soon after a refusal is another try at it */
};

/*
 * The last pause that ended without its memory. Programs ask again, or for less, and would pause at
 * every try: so those that follow closely end at once, in the same way.
 */
static struct {
    int64_t stands_until_ms;
    bool interrupted;
} failed_pause;

static void set_aside(const struct claim *claim, int sign)
{
    claim->account->claimed_bytes += sign * claim->bytes;
    claim->account->claimed_contexts += sign * claim->context;
}

static void resize(struct claim *claim, int64_t bytes)
{
    claim->account->claimed_bytes += bytes - claim->bytes;
    claim->bytes = bytes;
}

static int64_t wanted_bytes(const struct claim *claim)
{
    return claim->context ? claim->account->context_bytes : claim->bytes ?: PAGE_BYTES;
}

/* "1 GiB", or "a CUDA context of 300 MiB". */
static struct problem describe(const struct claim *claim)
{
    struct problem words;
    problem_set(&words, "%s%s", claim->context ? "a CUDA context of " : "",
                format_size_up(wanted_bytes(claim)).text);
    return words;
}

static void refuse(const struct claim *claim, enum topic topic, const struct problem *line)
{
    refusal_begin(claim->account, wanted_bytes(claim), topic, line);
}

/* For what no pause could cure, or none is made for. */
static void refuse_outright(const struct claim *claim)
{
    const struct account *account = claim->account;
    int64_t left_bytes = account_left_bytes(account) - (account->claimed_bytes - claim->bytes);
    struct problem line = {""};
    if (account->lease_ended)
        notice_rarely(TOPIC_PAST_LEASE,
                      "out of memory: %s. Start this program with a `gpubroker run` of its own",
                      account->note.text);
    else if (account->gpu->max_bytes && *account->reason.text)
        problem_set(&line, "the job cannot grow by %s on GPU %d: %s", describe(claim).text,
                    account->gpu->index, account->reason.text);
    else
        problem_set(&line, "%s would go past the job's lease of %s on GPU %d, which has %s left",
                    describe(claim).text, format_size(account->lease_bytes).text,
                    account->gpu->index, format_size(MAX(left_bytes, 0)).text);
    refuse(claim, account->cause == PB_ENUM(CAUSE, DEADLOCK) ? TOPIC_DEADLOCK : TOPIC_PAST_LEASE,
           &line);
}

static bool follows_failed_pause(void)
{
    return monotonic_ms() < failed_pause.stands_until_ms;
}

/* For a pause that has ended without its memory, or is skipped because another just has. */
static void refuse_after_pause(const struct claim *claim, bool to_grow)
{
    const struct account *account = claim->account;
    struct unit_text patience = format_duration(this_job()->max_pause_ms);
    struct problem line = {""};
    if (to_grow)
        problem_set(&line,
                    "the job could not grow by %s on GPU %d in %s: %s. --max-pause sets how long "
                    "to wait",
                    describe(claim).text, account->gpu->index, patience.text, account->reason.text);
    else
        problem_set(&line,
                    "the driver did not give %s on GPU %d in %s, though the lease has room%s%s. "
                    "--max-pause sets how long to wait",
                    format_size_up(wanted_bytes(claim)).text, account->gpu->index, patience.text,
                    *account->note.text ? ": " : "", account->note.text);

    /* One who pressed Ctrl-C knows why. */
    refuse(claim, to_grow ? TOPIC_PAUSE_OVER : TOPIC_STARVED,
           failed_pause.interrupted ? &(struct problem){""} : &line);
    failed_pause.stands_until_ms = monotonic_ms() + SAME_NEED_MS;
}

/* The claim is open, and only the code that follows can close it: so no cancelling here. */
static void nap(int64_t waited_ms)
{
    int64_t ms = MIN(MAX(waited_ms / 4, SHORTEST_NAP_MS), LONGEST_NAP_MS);
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    nanosleep(&(struct timespec){.tv_nsec = ms * 1000000}, NULL);
    pthread_setcancelstate(cancel_state, NULL);
}

/* Lets go of the lock. Meanwhile a claim that does not fit must not get other threads refused. */
static void step_aside(const struct claim *claim)
{
    set_aside(claim, -1);
    if (claim->account->claimed_bytes)
        account_settle(claim->account); /* The broker has just refused theirs along with it. */
    books_unlock();
}

static void step_back(const struct claim *claim)
{
    books_lock();
    set_aside(claim, 1);
}

static bool draw_again(struct account *account, bool measure)
{
    pools_trim(account);
    graphs_trim(account);
    account_insist();
    return account_draw(account, measure);
}

static void say_resumed(int64_t since_ms)
{
    notice("going on after a pause of %s", format_duration(monotonic_ms() - since_ms).text);
}

static void say_given_up(int64_t since_ms, bool interrupted)
{
    notice("the pause %s after %s, without the memory", interrupted ? "was interrupted" : "ended",
           format_duration(monotonic_ms() - since_ms).text);
}

/* Asks until the job may grow, or must not wait any longer. */
static bool ask_until_grown(struct claim *claim, unsigned interrupt_mark)
{
    struct account *account = claim->account;
    int64_t since_ms = monotonic_ms();
    bool announced = false, interrupted = false;

    while (!interrupted) {
        if (draw_again(account, false)) {
            if (announced)
                say_resumed(since_ms);
            return true;
        }
        int64_t waited_ms = monotonic_ms() - since_ms;
        if (!account->may_pause || waited_ms >= this_job()->max_pause_ms)
            break;
        if (!announced)
            notice("paused for up to %s, to grow by %s on GPU %d: %s",
                   format_duration(this_job()->max_pause_ms).text, describe(claim).text,
                   account->gpu->index, account->reason.text);
        announced = true;

        step_aside(claim);
        nap(waited_ms);
        step_back(claim);
        interrupted = interrupted_since(interrupt_mark);
    }
    if (announced)
        say_given_up(since_ms, interrupted);
    if (account->may_pause) {
        failed_pause.interrupted = interrupted;
        refuse_after_pause(claim, true);
    } else {
        refuse_outright(claim);
    }
    return false;
}

static bool pause_to_grow(struct claim *claim)
{
    if (follows_failed_pause()) {
        refuse_after_pause(claim, true);
        return false;
    }
    int64_t bytes = wanted_bytes(claim);
    claim->account->paused_bytes += bytes;
    bool grown = ask_until_grown(claim, interrupt_watch());
    interrupt_unwatch();
    claim->account->paused_bytes -= bytes;
    claim->account->news = true;
    return grown;
}

/* Gives back what is only cached, has the broker check its estimates, and waits if that may help.
 */
static bool appeal(struct claim *claim)
{
    struct account *account = claim->account;
    /* It costs a walk of the stack, and matters only before a pause, or a line that is not kept. */
    bool may_be_cache =
        claim->cacheable && (account->gpu->max_bytes || refusals_are_told_at_once());

    step_aside(claim);
    if (claim->stream)
        DRIVER_ASIDE(cuStreamSynchronize, claim->stream);
    bool would_retry = may_be_cache && !claim->retry && caching_would_retry();
    step_back(claim);

    if (draw_again(account, true))
        return true;
    if (!account->may_pause || would_retry)
        refuse_outright(claim);
    else if (pause_to_grow(claim))
        return true;
    if (may_be_cache)
        caching_note_refusal(claim);
    if (!would_retry)
        refusal_note_final(account);
    return false;
}

bool claim_open(struct claim *claim)
{
    claim->starved = claim->announced = false;
    claim->account->open_claims++;
    if (!claim->bytes && !claim->context)
        return true;

    books_lock();
    set_aside(claim, 1);
    claim->retry = caching_is_retry(claim);
    bool granted = account_covers_claims(claim->account) || appeal(claim);
    if (!granted) {
        /* It reports too, since the broker refused other threads' claims along with this one. */
        claim_close(claim);
    }
    books_unlock();
    return granted;
}

static void say_paused(struct claim *claim)
{
    const struct account *account = claim->account;
    claim->announced = true;
    claim->interrupt_mark = interrupt_watch();
    notice(
        "paused for up to %s: the driver cannot give %s on GPU %d, though the lease has room%s%s",
        format_duration(this_job()->max_pause_ms).text, format_size_up(wanted_bytes(claim)).text,
        account->gpu->index, *account->note.text ? ": " : "", account->note.text);
}

static bool give_up_on_driver(const struct claim *claim)
{
    refuse_after_pause(claim, false);
    refusal_note_final(claim->account);
    return false;
}

/* False when the time is up, or after Ctrl-C. */
static bool wait_for_memory(struct claim *claim)
{
    if (!claim->announced && follows_failed_pause())
        return give_up_on_driver(claim);

    int64_t waited_ms = monotonic_ms() - claim->starved_since_ms;
    bool interrupted = false;
    if (waited_ms < this_job()->max_pause_ms) {
        if (!claim->announced)
            say_paused(claim);
        books_unlock();
        nap(waited_ms);
        books_lock();
        interrupted = interrupted_since(claim->interrupt_mark);
        if (!interrupted)
            return true;
    }
    if (claim->announced)
        say_given_up(claim->starved_since_ms, interrupted);
    failed_pause.interrupted = interrupted;
    return give_up_on_driver(claim);
}

bool claim_again(struct claim *claim, CUresult result)
{
    if (result != CUDA_ERROR_OUT_OF_MEMORY) {
        if (claim->announced && result == CUDA_SUCCESS)
            say_resumed(claim->starved_since_ms);
        return false;
    }

    books_lock();
    bool again = !claim->starved || wait_for_memory(claim);
    if (!claim->starved) {
        claim->starved = true;
        claim->starved_since_ms = monotonic_ms();
        claim->account->starved_claims++;
        resize(claim, MAX(claim->bytes, claim->most_bytes));
    }
    account_insist();
    again = again && (account_draw(claim->account, false) || appeal(claim));
    if (!again) {
        set_aside(claim, -1);
        claim->bytes = 0;
        claim->context = false;
    }
    books_unlock();
    return again;
}

bool claim_stretch(struct claim *claim, int64_t bytes)
{
    if (bytes <= claim->bytes)
        return true;
    resize(claim, bytes);
    return account_covers_claims(claim->account);
}

void claim_close_context(struct claim *claim, bool made)
{
    set_aside(claim, -1);
    claim->account->open_claims--;
    claim->account->starved_claims -= claim->starved;
    claim->account->news |= claim->starved || claim->context;
    if (claim->announced)
        interrupt_unwatch();
    if (made) {
        refusal_note_allocation(claim->account, claim->account->context_bytes);
        account_add_context(claim->account, 1);
    } else {
        account_settle(claim->account);
    }
}

void claim_close(struct claim *claim)
{
    claim_close_context(claim, false);
}
