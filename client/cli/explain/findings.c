#include "findings.h"

#include <string.h>
#include <sys/param.h>

#include "diagnose.h"
#include "proto/contract.h"
#include "proto/values/units.h"

/* A program may really request this much. Any other figure so large is an integer overflow. */
#define MAX_REQUESTED_BYTES (INT64_C(1) << 61)

enum {
    PINNING_REACH_BYTES = 1024, /* a frame or two of a traceback */
    DETAIL_REACH_BYTES = 4096,  /* except after TensorFlow's and JAX's long dump */
};

static bool is_near(int64_t one, int64_t other, int percent)
{
    return MAX(one, other) - MIN(one, other) <= MAX(one, other) / 100 * percent;
}

static bool figures_agree(const struct oom *one, const struct oom *other, enum figure figure,
                          int percent)
{
    return !has_figure(one, figure) || !has_figure(other, figure) ||
           is_near(one->bytes[figure], other->bytes[figure], percent);
}

static int count_figures(const struct oom *oom)
{
    int count = 0;
    for (enum figure figure = REQUESTED; figure <= LIMIT; figure++)
        count += has_figure(oom, figure);
    return count;
}

/* Ranks differ a little in what they hold, and a truncated copy has no known cause. */
static bool are_copies(const struct oom *one, const struct oom *other)
{
    const struct oom *shorter = count_figures(one) < count_figures(other) ? one : other;
    bool cut_short = count_figures(one) != count_figures(other) && shorter->cause == OOM_UNKNOWN;
    return one->source == other->source && (one->cause == other->cause || cut_short) &&
           figures_agree(one, other, REQUESTED, 2) && figures_agree(one, other, TOTAL, 2) &&
           figures_agree(one, other, ALLOCATED, 10);
}

/* Keeps the copy that has more figures, or else the copy with the larger need. */
static void merge_copy(struct oom *kept, const struct oom *copy)
{
    uint64_t copies = kept->copies + copy->copies;
    int extra_figures = count_figures(copy) - count_figures(kept);
    if (extra_figures > 0 || (extra_figures == 0 && copy->bytes[NEEDED] > kept->bytes[NEEDED]))
        *kept = *copy;
    kept->copies = copies;
    kept->end = copy->end;
}

static void add_failure(struct findings *findings, const struct oom *oom)
{
    struct oom *failures = findings->failures;
    for (size_t i = 0; i < findings->count; i++) {
        if (are_copies(&failures[i], oom)) {
            merge_copy(&failures[i], oom);
            return;
        }
    }
    if (findings->count == MAX_FAILURES) {
        memmove(failures, failures + 1, --findings->count * sizeof(*failures));
        findings->omitted_count++;
    }
    failures[findings->count++] = *oom;
}

/* In a container, PyTorch does not know its own pid, and lists itself among the others. */
static void find_own_process(struct findings *findings)
{
    struct oom *oom = &findings->current;
    if (has_figure(oom, THIS_PROCESS) || !has_figure(oom, ALLOCATED) ||
        !has_figure(oom, POOL_UNUSED))
        return;
    int64_t pool_bytes = oom->bytes[ALLOCATED] + oom->bytes[POOL_UNUSED];
    int64_t self_bytes = INT64_MAX;
    for (size_t i = 0; i < findings->listed_count; i++)
        if (findings->listed_bytes[i] >= pool_bytes - 10 * MIB)
            self_bytes = MIN(self_bytes, findings->listed_bytes[i]);
    /* A process far larger than the pool is more likely a neighbour, and the job is not listed. */
    if (self_bytes - pool_bytes <= MAX(3 * GIB, pool_bytes / 2))
        oom->bytes[THIS_PROCESS] = self_bytes;
}

/* A leased job sees its lease or ceiling as the card's size, so a larger card is another job's. */
static void merge_broker_report(struct findings *findings, struct oom *oom)
{
    const struct oom *broker = &findings->broker;
    int64_t lease_bytes = broker->bytes[LIMIT];
    bool sees_more_than_lease =
        has_figure(broker, LIMIT) && oom->bytes[TOTAL] > lease_bytes + lease_bytes / 50;
    if (!broker->source || oom->cause == OOM_HOST || sees_more_than_lease)
        return;
    findings->broker_is_merged = true;
    oom->leased = true;
    if (oom->cause != OOM_FRAGMENTATION || broker->cause != OOM_CAPPED)
        oom->cause = broker->cause;
    oom->bytes[LIMIT] = lease_bytes;
    oom->bytes[NEEDED] = MAX(oom->bytes[NEEDED], broker->bytes[NEEDED]);
    if (!has_figure(oom, REQUESTED))
        oom->bytes[REQUESTED] = broker->bytes[REQUESTED];
}

/*
 * The broker's report usually follows the framework's, as the process exits. A lazy job prints the
 * report first, and not for every failure, so finish_failure() applies it to later failures too.
 */
static void merge_broker_report_backward(struct findings *findings)
{
    for (struct oom *oom = findings->failures; oom < findings->failures + findings->count; oom++)
        if (!oom->leased && findings->broker.start <= oom->end + DETAIL_REACH_BYTES)
            merge_broker_report(findings, oom);
}

static void add_unmerged_broker_report(struct findings *findings)
{
    if (findings->broker.source && !findings->broker_is_merged)
        add_failure(findings, &findings->broker);
    findings->broker_is_merged = false;
}

static void finish_failure(struct findings *findings)
{
    struct oom *oom = &findings->current;
    if (!oom->source)
        return;
    oom->end = findings->latest_end;
    find_own_process(findings);
    if (oom->source == &broker_source && has_figure(oom, FREE) &&
        oom->bytes[LIMIT] >= oom->bytes[FREE])
        oom->bytes[ALLOCATED] = oom->bytes[LIMIT] - oom->bytes[FREE];
    diagnose_oom(oom);

    if (oom->source == &broker_source) {
        oom->leased = true;
        if (findings->broker.source && !are_copies(&findings->broker, oom))
            add_unmerged_broker_report(findings);
        findings->broker = *oom;
        merge_broker_report_backward(findings);
    } else if (!oom->source->is_weak) {
        merge_broker_report(findings, oom);
        add_failure(findings, oom);
    } else if (!findings->weak.source || findings->weak.cause == OOM_HOST) {
        findings->weak = *oom;
    }
    oom->source = NULL;
}

static void start_failure(struct findings *findings, const struct source *source, uint64_t start)
{
    /* CUDA's error just before such a source's message is the same failure, so it is dropped. */
    if (findings->current.source != &cuda_source || !source->repeats_cuda_error)
        finish_failure(findings);
    findings->current = (struct oom){.source = source, .copies = 1, .start = start};
    findings->listed_count = 0;
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++)
        findings->current.bytes[figure] = UNKNOWN;
}

static void store_figures(struct findings *findings, const struct phrase *phrase,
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
        double max = figure == REQUESTED ? (double)MAX_REQUESTED_BYTES : (double)MAX_BYTES;
        int64_t bytes = value <= max ? (int64_t)value : UNKNOWN;
        if (figure == LISTED_PROCESS && findings->listed_count < MAX_LISTED_PROCESSES)
            findings->listed_bytes[findings->listed_count++] = bytes;
        findings->current.bytes[figure] = bytes;
    }
    if (phrase->cause != OOM_UNKNOWN)
        findings->current.cause = phrase->cause;
}

static void attribute_to_pinning(struct findings *findings, uint64_t at)
{
    if (findings->current.source == &cuda_source && at <= findings->pinned_until) {
        findings->current.source = &pinned_source;
        findings->current.cause = OOM_HOST;
    }
}

/* Returns whether the phrase's figures belong to the failure that is now current. */
static bool handle_opening_phrase(struct findings *findings, const struct phrase *phrase,
                                  uint64_t start)
{
    const struct source *source = phrase->source, *current = findings->current.source;
    bool overlaps = current && start < findings->opener_end;
    if (overlaps && (!current->is_weak || source->is_weak))
        return source == current;
    if (current && (source == &cuda_source || source->is_weak) && current->repeats_cuda_error)
        return false;

    if (phrase->role == RESTATES && current == &allocator_source)
        findings->current.source = source;
    else if (phrase->role != RESTATES || current != source ||
             has_figure(&findings->current, REQUESTED))
        start_failure(findings, source, start);
    attribute_to_pinning(findings, start);
    return true;
}

void findings_add(struct findings *findings, const struct phrase *phrase, const struct match *match,
                  uint64_t start, uint64_t end)
{
    const struct source *current = findings->current.source;
    bool in_reach =
        start <= findings->latest_end + DETAIL_REACH_BYTES || current == &allocator_source;
    if (!in_reach)
        finish_failure(findings);
    /* "memory" at the end of a line and "ERROR" in the next line's prefix are no MemoryError. */
    if (findings->current.source && phrase->source->is_weak && match->wrapped)
        return;

    switch (phrase->role) {
    case OPENS:
    case RESTATES:
        if (!handle_opening_phrase(findings, phrase, start))
            return;
        findings->opener_end = MAX(findings->opener_end, end);
        break;
    case DETAILS:
        if (findings->current.source != phrase->source)
            return;
        break;
    case RETRACTS:
        if (findings->current.source == phrase->source)
            findings->current.source = NULL;
        return;
    case PINS:
        findings->pinned_until = end + PINNING_REACH_BYTES;
        if (start <= findings->latest_end + PINNING_REACH_BYTES)
            attribute_to_pinning(findings, start);
        return;
    }
    store_figures(findings, phrase, match);
    findings->latest_end = end;
}

void findings_finish(struct findings *findings)
{
    finish_failure(findings);
    add_unmerged_broker_report(findings);
    if (findings->count == 0 && findings->weak.source)
        add_failure(findings, &findings->weak);
}
