#include "findings.h"

#include <string.h>
#include <sys/param.h>

#include "diagnose.h"
#include "proto/contract.h"
#include "proto/values/units.h"

/* A request can be absurd and still be real. Any other figure that large has wrapped around. */
#define MOST_REQUESTED_BYTES (INT64_C(1) << 61)

enum {
    PINNING_REACH = 1024, /* a frame or two of a traceback */
    DETAIL_REACH = 4096,  /* but the allocator of TensorFlow and JAX lists every chunk first */
};

static bool is_near(int64_t one, int64_t other, int percent)
{
    return MAX(one, other) - MIN(one, other) <= MAX(one, other) / 100 * percent;
}

static bool agree(const struct oom *one, const struct oom *other, enum figure figure, int percent)
{
    return !has(one, figure) || !has(other, figure) ||
           is_near(one->bytes[figure], other->bytes[figure], percent);
}

static int figure_count(const struct oom *oom)
{
    int count = 0;
    for (enum figure figure = REQUESTED; figure <= LIMIT; figure++)
        count += has(oom, figure);
    return count;
}

/* Ranks differ a little in what they hold, and a copy that was cut short tells no cause. */
static bool are_copies(const struct oom *one, const struct oom *other)
{
    const struct oom *shorter = figure_count(one) < figure_count(other) ? one : other;
    bool cut_short = figure_count(one) != figure_count(other) && shorter->cause == OOM_UNKNOWN;
    return one->form == other->form && (one->cause == other->cause || cut_short) &&
           agree(one, other, REQUESTED, 2) && agree(one, other, TOTAL, 2) &&
           agree(one, other, ALLOCATED, 10);
}

/* The fuller copy stands for both, or else the needier. */
static void merge(struct oom *kept, const struct oom *copy)
{
    uint64_t copies = kept->copies + copy->copies;
    int fuller = figure_count(copy) - figure_count(kept);
    if (fuller > 0 || (fuller == 0 && copy->bytes[NEEDED] > kept->bytes[NEEDED]))
        *kept = *copy;
    kept->copies = copies;
    kept->end = copy->end;
}

static void keep(struct findings *findings, const struct oom *oom)
{
    struct oom *failures = findings->failures;
    for (size_t i = 0; i < findings->count; i++) {
        if (are_copies(&failures[i], oom)) {
            merge(&failures[i], oom);
            return;
        }
    }
    if (findings->count == MOST_FAILURES) {
        memmove(failures, failures + 1, --findings->count * sizeof(*failures));
        findings->left_out++;
    }
    failures[findings->count++] = *oom;
}

/* In a container, PyTorch does not know its own pid, and lists itself among the others. */
static void find_self_in_list(struct findings *findings)
{
    struct oom *oom = &findings->open;
    if (has(oom, THIS_PROCESS) || !has(oom, ALLOCATED) || !has(oom, POOL_UNUSED))
        return;
    int64_t pool_bytes = oom->bytes[ALLOCATED] + oom->bytes[POOL_UNUSED];
    int64_t self_bytes = INT64_MAX;
    for (size_t i = 0; i < findings->listed_count; i++)
        if (findings->listed_bytes[i] >= pool_bytes - 10 * MIB)
            self_bytes = MIN(self_bytes, findings->listed_bytes[i]);
    /* One that is far larger than the pool is more likely a neighbour, with the job not listed. */
    if (self_bytes - pool_bytes <= MAX(3 * GIB, pool_bytes / 2))
        oom->bytes[THIS_PROCESS] = self_bytes;
}

/* The card that a job sees is its lease, or its ceiling. */
static void blame_as_broker_did(struct findings *findings, struct oom *oom)
{
    const struct oom *broker = &findings->broker;
    int64_t lease_bytes = broker->bytes[LIMIT];
    bool sees_more = has(broker, LIMIT) && oom->bytes[TOTAL] > lease_bytes + lease_bytes / 50;
    if (!broker->form || oom->cause == OOM_HOST || sees_more)
        return;
    findings->broker_is_told = true;
    oom->leased = true;
    if (oom->cause != OOM_FRAGMENTATION || broker->cause != OOM_CAPPED)
        oom->cause = broker->cause;
    oom->bytes[LIMIT] = lease_bytes;
    oom->bytes[NEEDED] = MAX(oom->bytes[NEEDED], broker->bytes[NEEDED]);
    if (!has(oom, REQUESTED))
        oom->bytes[REQUESTED] = broker->bytes[REQUESTED];
}

/*
 * The broker's line follows the framework's as the process exits. In a lazy job it comes first, and
 * only now and then, so it also stands for the failures that come later.
 */
static void blame_preceding(struct findings *findings)
{
    for (struct oom *oom = findings->failures; oom < findings->failures + findings->count; oom++)
        if (!oom->leased && findings->broker.start <= oom->end + DETAIL_REACH)
            blame_as_broker_did(findings, oom);
}

static void keep_broker_if_untold(struct findings *findings)
{
    if (findings->broker.form && !findings->broker_is_told)
        keep(findings, &findings->broker);
    findings->broker_is_told = false;
}

static void close_open(struct findings *findings)
{
    struct oom *oom = &findings->open;
    if (!oom->form)
        return;
    oom->end = findings->latest_end;
    find_self_in_list(findings);
    if (oom->form == &broker_form && has(oom, FREE) && oom->bytes[LIMIT] >= oom->bytes[FREE])
        oom->bytes[ALLOCATED] = oom->bytes[LIMIT] - oom->bytes[FREE];
    diagnose(oom);

    if (oom->form == &broker_form) {
        oom->leased = true;
        if (findings->broker.form && !are_copies(&findings->broker, oom))
            keep_broker_if_untold(findings);
        findings->broker = *oom;
        blame_preceding(findings);
    } else if (!oom->form->passing) {
        blame_as_broker_did(findings, oom);
        keep(findings, oom);
    } else if (!findings->remark.form || findings->remark.cause == OOM_HOST) {
        findings->remark = *oom;
    }
    oom->form = NULL;
}

static void open_new(struct findings *findings, const struct form *form, uint64_t start)
{
    /* A bare error that such a form follows was its first word. */
    if (findings->open.form != &bare_form || !form->names_cuda)
        close_open(findings);
    findings->open = (struct oom){.form = form, .copies = 1, .start = start};
    findings->listed_count = 0;
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++)
        findings->open.bytes[figure] = UNKNOWN;
}

static void take_values(struct findings *findings, const struct phrase *phrase,
                        const struct match *match)
{
    double elements = 0;
    for (size_t i = 0; i < match->value_count; i++) {
        enum figure figure = phrase->figures[i];
        double value = match->values[i];
        if (figure == ELEMENTS) {
            elements = value;
            continue;
        }
        if (figure == ELEMENT_SIZE) {
            figure = REQUESTED;
            value *= elements;
        } else if (figure == FREE_IN_GIB) {
            figure = FREE;
            value *= (double)GIB;
        }
        double most = figure == REQUESTED ? (double)MOST_REQUESTED_BYTES : (double)MAX_BYTES;
        int64_t bytes = value <= most ? (int64_t)value : UNKNOWN;
        if (figure == LISTED_PROCESS && findings->listed_count < MOST_LISTED_PROCESSES)
            findings->listed_bytes[findings->listed_count++] = bytes;
        findings->open.bytes[figure] = bytes;
    }
    if (phrase->cause != OOM_UNKNOWN)
        findings->open.cause = phrase->cause;
}

static void blame_pinning(struct findings *findings, uint64_t at)
{
    if (findings->open.form == &bare_form && at <= findings->pinned_until) {
        findings->open.form = &pinned_form;
        findings->open.cause = OOM_HOST;
    }
}

/* Returns whether the phrase's figures belong to the failure that is open afterwards. */
static bool take_opener(struct findings *findings, const struct phrase *phrase, uint64_t start)
{
    const struct form *form = phrase->form, *open = findings->open.form;
    bool overlaps = open && start < findings->opener_end;
    if (overlaps && (!open->passing || form->passing))
        return form == open;
    if (open && (form == &bare_form || form->passing) && open->names_cuda)
        return false;

    if (phrase->role == RESTATES && open == &allocator_form)
        findings->open.form = form;
    else if (phrase->role != RESTATES || open != form || has(&findings->open, REQUESTED))
        open_new(findings, form, start);
    blame_pinning(findings, start);
    return true;
}

void findings_add(struct findings *findings, const struct phrase *phrase, const struct match *match,
                  uint64_t start, uint64_t end)
{
    const struct form *open = findings->open.form;
    bool in_reach = start <= findings->latest_end + DETAIL_REACH || open == &allocator_form;
    if (!in_reach)
        close_open(findings);
    /* A line that ends in "memory", before one whose prefix has "ERROR", is no MemoryError. */
    if (findings->open.form && phrase->form->passing && match->wrapped)
        return;

    switch (phrase->role) {
    case OPENS:
    case RESTATES:
        if (!take_opener(findings, phrase, start))
            return;
        findings->opener_end = MAX(findings->opener_end, end);
        break;
    case DETAILS:
        if (findings->open.form != phrase->form)
            return;
        break;
    case RETRACTS:
        if (findings->open.form == phrase->form)
            findings->open.form = NULL;
        return;
    case PINS:
        findings->pinned_until = end + PINNING_REACH;
        if (start <= findings->latest_end + PINNING_REACH)
            blame_pinning(findings, start);
        return;
    }
    take_values(findings, phrase, match);
    findings->latest_end = end;
}

void findings_finish(struct findings *findings)
{
    close_open(findings);
    keep_broker_if_untold(findings);
    if (findings->count == 0 && findings->remark.form)
        keep(findings, &findings->remark);
}
