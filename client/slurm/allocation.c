#include "allocation.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <slurm/slurm.h>
#include <stdlib.h>
#include <string.h>

#include "proto/values/text.h"

static bool skip_prefix(const char **text, const char *word)
{
    bool found = strncmp(*text, word, strlen(word)) == 0;
    *text += found ? strlen(word) : 0;
    return found;
}

static bool read_number(const char **text, uint64_t *number)
{
    char *end;
    if (!isdigit((unsigned char)**text))
        return false;
    *number = strtoull(*text, &end, 10);
    *text = end;
    return *number <= UINT32_MAX;
}

static bool add_card(struct allocation *allocation, uint64_t number, uint64_t shards)
{
    if (allocation->count == MAX_LEASE_GPUS)
        return false;
    allocation->cards[allocation->count].number = (unsigned)number;
    allocation->cards[allocation->count++].shards = shards;
    return true;
}

/* Reads "0-1,3". Slurm lists shards in this form only when they are all on one card. */
static bool read_ranges(const char *text, uint64_t shards, struct allocation *allocation)
{
    do {
        uint64_t first, last;
        if (!read_number(&text, &first))
            return false;
        last = first;
        if (skip_prefix(&text, "-") && !read_number(&text, &last))
            return false;
        for (uint64_t number = first; number <= last; number++)
            if (!add_card(allocation, number, shards))
                return false;
    } while (skip_prefix(&text, ","));
    return *text == ')' && (!shards || allocation->count == 1);
}

/* Reads "0/40960,20480/40960": how many of each card's shards the job has. */
static bool read_fractions(const char *text, struct allocation *allocation)
{
    uint64_t number = 0;
    do {
        uint64_t shards, total;
        if (!read_number(&text, &shards) || !skip_prefix(&text, "/") ||
            !read_number(&text, &total) || (shards && !add_card(allocation, number, shards)))
            return false;
        number++;
    } while (skip_prefix(&text, ","));
    return *text == ')';
}

/* Reads "NAME[:TYPE]:COUNT(CARDS)", and skips resources other than GPUs and shards. */
static bool read_resource(const char *text, struct allocation *allocation)
{
    bool sharded = skip_prefix(&text, "shard:");
    if (!sharded && !skip_prefix(&text, "gpu:"))
        return true;

    const char *cards = strchrnul(text, '(');
    const char *colon = memrchr(text, ':', (size_t)(cards - text));
    const char *digits = colon ? colon + 1 : text;
    uint64_t count;
    if (!read_number(&digits, &count) || !skip_prefix(&digits, "("))
        return false;
    if (!count)
        return true;
    return skip_prefix(&digits, "IDX:") ? read_ranges(digits, sharded ? count : 0, allocation)
                                        : sharded && read_fractions(digits, allocation);
}

/* `detail` is one node's GRES, as `scontrol show job --details` has it. */
static bool parse_allocation(const char *detail, struct allocation *allocation,
                             struct problem *problem)
{
    *allocation = (struct allocation){0};
    for (const char *text = detail; *text; text += strspn(text, "),")) {
        if (!read_resource(text, allocation))
            return problem_set(problem,
                               "Slurm gave the job %s, which is not a list of up to %d cards: "
                               "each line of gres.conf needs a File=",
                               quoted(detail).text, MAX_LEASE_GPUS);
        text = strchrnul(text, ')');
    }
    return true;
}

static const char *find_node_detail(const slurm_job_info_t *job, const char *node)
{
    /* The type is a pointer in some releases, and what it points to in others. */
    __auto_type nodes = slurm_hostlist_create(job->nodes);
    int index = nodes ? slurm_hostlist_find(nodes, node) : -1;
    if (nodes)
        slurm_hostlist_destroy(nodes);
    bool has_any = index >= 0 && (uint32_t)index < job->gres_detail_cnt;
    return has_any && job->gres_detail_str[index] ? job->gres_detail_str[index] : "";
}

bool find_allocation(uint32_t job_id, const char *node, struct allocation *allocation,
                     struct problem *problem)
{
    job_info_msg_t *jobs;
    if (slurm_load_job(&jobs, job_id, SHOW_ALL | SHOW_DETAIL) != SLURM_SUCCESS)
        return problem_set(problem, "slurmctld did not say what job %" PRIu32 " has: %s", job_id,
                           slurm_strerror(errno));

    /* For the id of an array or a heterogeneous job, Slurm returns all of its parts. */
    const slurm_job_info_t *job = jobs->job_array, *end = job + jobs->record_count;
    while (job < end && job->job_id != job_id)
        job++;
    bool ok = parse_allocation(job < end ? find_node_detail(job, node) : "", allocation, problem);
    allocation->no_preload = job < end && job->comment && strstr(job->comment, NO_PRELOAD_COMMENT);
    slurm_free_job_info_msg(jobs);
    return ok;
}
