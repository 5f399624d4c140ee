#include "refusal.h"

#include <stdlib.h>
#include <sys/param.h>

#include "account.h"
#include "client/channel/broker_process.h"
#include "client/channel/job_env.h"

/* What a dying program may allocate on its way out: a page or two, or some dozens of blocks. */
#define DYING_BYTES (2 * PAGE_BYTES)
#define MIN_BLOCK_BYTES (DYING_BYTES / 64)

static bool exited_successfully;

static void note_exit_status(int status, void *unused __attribute__((unused)))
{
    exited_successfully = status == 0;
}

/* The handler runs before the library's destructor, which is not told the status. */
static void watch_exit_status(void)
{
    static bool watching;
    if (!watching)
        watching = on_exit(note_exit_status, NULL) == 0;
}

bool refusals_are_printed_at_once(void)
{
    return getenv(JOB_LAZY_VARIABLE);
}

void refusal_begin(struct account *account, int64_t bytes, enum topic topic, const char *line)
{
    struct refusal *refusal = &account->refusal;
    refusal->state = PB_ENUM(REFUSAL_STATE, STANDING);
    refusal->bytes_to_overcome = MIN(bytes, DYING_BYTES);
    refusal->line = format_text("%s", line);
    refusal->begun_ms = monotonic_ms();
    refusal->topic = topic;
    refusal->reported = false;
    refusal->open = true;
    watch_exit_status();
}

static void print_refusal(struct account *account, const char *advice)
{
    struct refusal *refusal = &account->refusal;
    if (!*refusal->line.text)
        return;
    const char *opening = refusal->topic == TOPIC_PROGRAM_ERROR ? "" : "out of memory: ";
    if (print_notice_limited(refusal->topic, "%s%s%s", opening, refusal->line.text, advice))
        print_notice_limited(TOPIC_BROKER_PROCESS, "%s",
                             describe_broker_process(&broker_channel).text);
    refusal->line.text[0] = '\0';
    refusal->reported = account->must_report = true;
}

void refusal_note_final(struct account *account)
{
    /* `run` gives its advice as the job ends, which is too late for a lazy job. */
    bool fixed_size = !account->gpu->max_bytes && account->refusal.topic == TOPIC_PAST_LEASE;
    if (refusals_are_printed_at_once())
        print_refusal(account, fixed_size ? ": run it with a larger --mem" : "");
}

void refusal_note_program_error(struct account *account, int64_t card_bytes)
{
    if (account->refusal.state == PB_ENUM(REFUSAL_STATE, STANDING) &&
        account->refusal.topic != TOPIC_PROGRAM_ERROR)
        return;
    struct text line = format_text(
        "in an out-of-memory error, the card's capacity is the job's %s of %s on GPU %d",
        account->gpu->max_bytes ? "ceiling" : "lease", format_size(card_bytes).text,
        account->gpu->index);
    refusal_begin(account, DYING_BYTES, TOPIC_PROGRAM_ERROR, line.text);
    refusal_note_final(account);
}

void refusal_note_allocation(struct account *account, int64_t bytes)
{
    struct refusal *refusal = &account->refusal;
    if (!refusal->open || !bytes)
        return;
    refusal->bytes_to_overcome -= MAX(bytes, MIN_BLOCK_BYTES);
    refusal->open = refusal->bytes_to_overcome > 0;
    refusal->line.text[0] = '\0';

    PB(RefusalState) state =
        refusal->open ? PB_ENUM(REFUSAL_STATE, DOUBTFUL) : PB_ENUM(REFUSAL_STATE, OVERCOME);
    account->must_report |= state != refusal->state;
    refusal->state = state;
}

void refusal_report_at_exit(struct account *account)
{
    /* A program that went on may have used only its cache. Count that as a small allocation. */
    if (exited_successfully || monotonic_ms() - account->refusal.begun_ms > DYING_MS)
        refusal_note_allocation(account, 1);
    print_refusal(account, "");
}
