#include "replay_csv.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/base/errors.h"
#include "client/cli/output/csv.h"
#include "proto/values/units.h"

struct replay_job {
    int64_t submitted_unix_ms, run_ms;
    size_t gpus;
    uint64_t bytes;
    char *user;
};

/* The replay gives a job one size, for all of its cards and all of its time. */
static uint64_t largest_share_bytes(const PB(Lease) *lease)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < lease->n_gpus; i++) {
        const PB(Share) *share = lease->gpus[i];
        bytes = MAX(bytes, MAX(share->bytes, MIN(share->peak_bytes, share->max_bytes)));
    }
    return bytes;
}

void replay_list_add(void *context, const PB(Lease) *lease)
{
    struct replay_list *list = context;
    if (lease->parent_id)
        return;
    if (!lease->granted_unix_ms) {
        list->never_granted_count++;
        return;
    }
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 64;
        list->jobs = or_exit(reallocarray(list->jobs, list->capacity, sizeof(*list->jobs)));
    }
    list->jobs[list->count++] = (struct replay_job){
        .submitted_unix_ms = lease->submitted_unix_ms,
        .run_ms = MAX(lease->ended_unix_ms - lease->granted_unix_ms, 0),
        .gpus = lease->n_gpus,
        .bytes = largest_share_bytes(lease),
        .user = or_exit(strdup(lease->user)),
    };
}

void replay_list_print_and_free(struct replay_list *list)
{
    /* The first job need not have the earliest time, since the clock may have been set back. */
    int64_t start_unix_ms = INT64_MAX;
    for (size_t i = 0; i < list->count; i++)
        start_unix_ms = MIN(start_unix_ms, list->jobs[i].submitted_unix_ms);

    printf("submit_s,gpus,mem_mib,run_s,user" CSV_ROW_END);
    for (size_t i = list->count; i-- > 0;) {
        const struct replay_job *job = &list->jobs[i];
        printf("%.3f,%zu,%" PRIu64 ",%.3f,",
               (double)(job->submitted_unix_ms - start_unix_ms) / SECOND_MS, job->gpus,
               MAX(job->bytes / MIB, 1), (double)job->run_ms / SECOND_MS);
        print_csv_text(job->user);
        printf(CSV_ROW_END);
        free(job->user);
    }
    free(list->jobs);

    if (list->never_granted_count)
        complain("%zu request%s never granted, and left out for want of a run time",
                 list->never_granted_count, list->never_granted_count == 1 ? " was" : "s were");
    if (!list->count)
        complain("no lease has ended that could be replayed");
}
