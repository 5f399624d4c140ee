#include "show.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "client/cli/output/json.h"
#include "client/cli/output/terminal.h"
#include "client/cli/output/usage_bar.h"
#include "diagnose.h"
#include "proto/values/units.h"

#define SMALLER "a smaller batch, a lower precision, or gradient checkpointing"
#define DEFRAGMENT                                                                          \
    "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True (PyTorch 2.1 or later), or else " \
    "max_split_size_mb:128."

static const char *const cause_words[] = {
    [OOM_UNKNOWN] = "unknown",     [OOM_TOO_BIG] = "too-big",
    [OOM_NEIGHBOUR] = "neighbour", [OOM_FRAGMENTATION] = "fragmentation",
    [OOM_CAPPED] = "capped",       [OOM_HOST] = "host",
};

/* For an estimate, which should not look exact. */
static struct unit_text format_roughly(int64_t bytes)
{
    int64_t step = bytes >= 10 * GIB ? GIB : bytes >= GIB ? GIB / 2 : 100 * MIB;
    return format_size(MAX((bytes + step / 2) / step, 1) * step);
}

/* The log's 3.95 GiB was rounded down to whole bytes, and must not be shown as 3.94 GiB. */
static struct unit_text format_figure(int64_t bytes)
{
    return format_size(bytes + (bytes >= KIB));
}

static void print_cause(const struct oom *oom)
{
    const int64_t *bytes = oom->bytes;
    char why[128] = "the log does not say what filled the card";
    if (oom->cause == OOM_TOO_BIG)
        snprintf(why, sizeof(why), "the job needs more than this card has");
    else if (oom->cause == OOM_NEIGHBOUR && oom->leased)
        snprintf(why, sizeof(why), "the lease had memory left, but another program took it");
    else if (oom->cause == OOM_NEIGHBOUR)
        snprintf(why, sizeof(why), "other programs held about %s of the card",
                 format_roughly(break_down_memory(oom).others_bytes).text);
    else if (oom->cause == OOM_FRAGMENTATION)
        snprintf(why, sizeof(why), "the job held %s unused, in pieces too small for the request",
                 format_figure(bytes[POOL] - bytes[ALLOCATED]).text);
    else if (oom->cause == OOM_CAPPED && has_figure(oom, LIMIT))
        snprintf(why, sizeof(why), "the job reached its %s of %s",
                 oom->leased ? "gpubroker lease" : "own limit", format_figure(bytes[LIMIT]).text);
    else if (oom->cause == OOM_CAPPED)
        snprintf(why, sizeof(why), "%s stopped the job, and not the card",
                 oom->leased ? "its gpubroker lease" : "a limit");
    else if (oom->cause == OOM_HOST)
        snprintf(why, sizeof(why), "the machine's own memory ran out, not the card's");
    print_wrapped(0, STYLE_BOLD, "%s: %s", cause_words[oom->cause], why);
}

static void print_source(const struct oom *oom)
{
    char request[64] = "", copies[64] = "";
    if (has_figure(oom, REQUESTED))
        snprintf(request, sizeof(request), ", on asking for %s",
                 format_figure(oom->bytes[REQUESTED]).text);
    if (oom->copies > 1)
        snprintf(copies, sizeof(copies), " The log has it %" PRIu64 " times.", oom->copies);
    print_wrapped(0, NULL, "Reported by %s%s.%s", oom->source->name, request, copies);
}

static void print_figures(const struct oom *oom)
{
    static const char *const meanings[LIMIT + 1] = {
        [TOTAL] = "in all",     [FREE] = "free",       [ALLOCATED] = "in use by the job",
        [POOL] = "in its pool", [LIMIT] = "its limit",
    };
    const char *gap = "\n";
    for (enum figure figure = TOTAL; figure <= LIMIT; figure++) {
        if (meanings[figure] && has_figure(oom, figure)) {
            printf("%s  %10s  %s\n", gap, format_figure(oom->bytes[figure]).text, meanings[figure]);
            gap = "";
        }
    }
}

static void print_card(const struct oom *oom)
{
    const int64_t *bytes = oom->bytes;
    struct breakdown breakdown = break_down_memory(oom);
    if (breakdown.others_bytes == UNKNOWN) {
        print_figures(oom);
        return;
    }

    int64_t held_by_job_bytes = held_bytes(oom);
    int64_t unused_bytes = has_figure(oom, ALLOCATED) ? held_by_job_bytes - bytes[ALLOCATED] : 0;
    const uint64_t parts[BAR_PARTS] = {held_by_job_bytes - unused_bytes + breakdown.overhead_bytes,
                                       unused_bytes, breakdown.others_bytes, bytes[FREE]};
    const char *const meanings[BAR_PARTS] = {
        "in use by the job, with its context",
        "held by the job, but unused",
        oom->leased                   ? "the job's other processes"
        : oom->cause == OOM_NEIGHBOUR ? "other programs"
                                      : "the driver, libraries or other programs",
        "free",
    };
    printf("\n  %s  %s %s\n", render_bar(parts, 2 * BAR_CELLS, false).text,
           format_figure(bytes[TOTAL]).text, oom->leased ? "lease" : "card");
    for (int part = 0; part < BAR_PARTS; part++)
        if (parts[part] > 0)
            printf("  %s %10s  %s\n", bar_symbol(part), format_figure((int64_t)parts[part]).text,
                   meanings[part]);
    if (held_by_job_bytes > bytes[TOTAL])
        print_wrapped(2, NULL,
                      "That is more than the card has: the rest was in the host's memory.");
}

/*
 * A pool's unused part counts too: the framework gave back all that it could before it failed, so
 * the job would come to this request with the same pool again.
 */
static int64_t rerun_bytes(const struct oom *oom)
{
    const int64_t *bytes = oom->bytes;
    return MAX(bytes[NEEDED], held_bytes(oom) + MAX(bytes[REQUESTED], 0));
}

static int64_t overhead_bytes(const struct oom *oom)
{
    return MAX(break_down_memory(oom).overhead_bytes, GIB / 2);
}

/* The need is a lower bound, so this adds a context and a tenth. UNKNOWN means a whole card. */
static int64_t suggest_lease_bytes(const struct oom *oom)
{
    const int64_t *bytes = oom->bytes;
    int64_t least_bytes = MAX(rerun_bytes(oom), oom->leased ? bytes[LIMIT] : 0);
    int64_t padded_bytes = roundup(least_bytes + least_bytes / 10 + overhead_bytes(oom), GIB);
    /* No card can lease all of itself. */
    bool whole_card = !oom->leased && has_figure(oom, TOTAL) && padded_bytes > bytes[TOTAL] - GIB;
    return whole_card ? UNKNOWN : padded_bytes;
}

static bool pool_outgrows_card(const struct oom *oom)
{
    return !oom->leased && has_figure(oom, TOTAL) && rerun_bytes(oom) > oom->bytes[NEEDED] &&
           rerun_bytes(oom) + overhead_bytes(oom) > oom->bytes[TOTAL] - GIB / 2;
}

/* The size of the failed allocation alone is not enough to suggest a lease. */
static void print_run_command(const struct oom *oom)
{
    int64_t lease_bytes = suggest_lease_bytes(oom);
    if (!has_figure(oom, NEEDED) || (held_bytes(oom) == UNKNOWN && !has_figure(oom, LIMIT)))
        puts("  gpubroker run -- COMMAND...");
    else if (lease_bytes == UNKNOWN)
        puts("  gpubroker run --exclusive -- COMMAND...");
    else
        printf("  gpubroker run --mem %s -- COMMAND...\n", format_size_exact(lease_bytes).text);
    if (pool_outgrows_card(oom))
        print_wrapped(0, NULL,
                      "Even a whole card is too small while so much of the job's pool lies "
                      "unused. " DEFRAGMENT);
}

static void print_remedy(const struct oom *oom)
{
    const char *remedy = "";
    bool run_helps = false;
    switch (oom->cause) {
    case OOM_TOO_BIG:
        remedy =
            "The broker cannot help on this card. Use a larger one, or need less: " SMALLER ".";
        break;
    case OOM_FRAGMENTATION:
        remedy = "The broker cannot help: this is inside the job's own pool. " DEFRAGMENT;
        break;
    case OOM_HOST:
        remedy = "The broker cannot help: it manages only the cards. Load less at once, or give "
                 "the job more RAM.";
        break;
    case OOM_CAPPED:
        run_helps = oom->leased;
        remedy = run_helps ? "Ask for more:" : "The broker cannot help until that limit is lifted.";
        break;
    case OOM_NEIGHBOUR:
        run_helps = !oom->leased;
        remedy = run_helps ? "The broker can wait until that much is free, and keep it for the job:"
                           : "'gpubroker status' names programs outside the broker. A longer "
                             "--max-pause waits for them.";
        break;
    case OOM_UNKNOWN:
        run_helps = !oom->source->lease_cannot_help;
        remedy = run_helps ? "It may be a neighbour, or the job's own size. The broker rules out "
                             "the first and measures the second:"
                           : "The broker cannot help with that.";
        break;
    }
    print_wrapped(0, NULL, "%s", remedy);
    if (run_helps)
        print_run_command(oom);
    else if (oom->cause == OOM_CAPPED && oom->source->cap_advice)
        print_wrapped(0, NULL, "%s", oom->source->cap_advice);
}

static void print_failure(const struct oom *oom)
{
    print_cause(oom);
    print_source(oom);
    print_card(oom);
    putchar('\n');
    if (has_figure(oom, NEEDED))
        print_wrapped(0, NULL, "The job needs at least %s.",
                      format_figure(oom->bytes[NEEDED]).text);
    /* Advice about the card is no use when the host's memory ran out. */
    bool about_card = oom->source->limit_is_free_memory || oom->source->default_limit_percent;
    if (oom->source->advice && !(oom->cause == OOM_HOST && about_card))
        print_wrapped(0, NULL, "%s", oom->source->advice);
    print_remedy(oom);
}

void print_findings(const struct findings *findings)
{
    if (findings->count == 0)
        print_wrapped(0, NULL, "This log has no out-of-memory message that gpubroker knows.");
    for (size_t i = 0; i < findings->count; i++) {
        if (i > 0)
            puts("\n");
        print_failure(&findings->failures[i]);
    }
}

static json_t *figure_json(const struct oom *oom, enum figure figure)
{
    return has_figure(oom, figure) ? json_integer(oom->bytes[figure]) : json_null();
}

json_t *findings_json(const struct findings *findings)
{
    json_t *failures = json_array();
    for (size_t i = 0; i < findings->count; i++) {
        const struct oom *oom = &findings->failures[i];
        const struct json_member members[] = {
            {"cause", json_string(cause_words[oom->cause])},
            {"requested_bytes", figure_json(oom, REQUESTED)},
            {"total_bytes", figure_json(oom, TOTAL)},
            {"free_bytes", figure_json(oom, FREE)},
            {"allocated_bytes", figure_json(oom, ALLOCATED)},
            {"reserved_bytes", figure_json(oom, POOL)},
            {"needs_at_least_bytes", figure_json(oom, NEEDED)},
            {0},
        };
        append_json(failures, object_json(members));
    }
    return object_json((const struct json_member[]){{"failures", failures}, {0}});
}
