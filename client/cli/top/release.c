#include "release.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "client/cli/views/lease.h"
#include "proto/values/text.h"

static bool is_in_use(const PB(GetStatusReply) *status, const PB(Lease) *lease)
{
    for (size_t i = 0; i < status->n_leases; i++)
        if (status->leases[i]->parent_id == lease->id)
            return true;
    return lease->state == PB_ENUM(STATE, GRANTED) && lease->n_processes > 0;
}

void propose_release(struct proposal *proposal, const PB(GetStatusReply) *status, uint64_t id)
{
    const PB(Lease) *waiting = find_lease(status->queue, status->n_queue, id);
    const PB(Lease) *lease = waiting ? waiting : find_lease(status->leases, status->n_leases, id);
    if (!lease)
        return;

    bool mine = lease->uid == geteuid();
    proposal->lease_id = id;
    proposal->force = is_in_use(status, lease);
    snprintf(proposal->question, sizeof(proposal->question),
             "%s %s%s %s %" PRIu64 "%s%s, %s %s%s? (y/n)", waiting ? "Cancel" : "Release",
             mine ? "your" : escaped(lease->user).text, mine ? "" : "'s",
             waiting ? "request" : kind_word(lease->kind).text, id, *lease->name ? " " : "",
             *lease->name ? quoted(lease->name).text : "", waiting ? "for" : "of",
             format_lease_size(lease).text,
             proposal->force ? ", and END the processes that use it" : "");
}

bool start_release(const struct proposal *proposal, struct child *child, struct problem *problem)
{
    char id[24];
    snprintf(id, sizeof(id), "%" PRIu64, proposal->lease_id);
    const char *argv[] = {"gpubroker", "release", id, proposal->force ? "--force" : NULL, NULL};
    return child_start(child, argv, "", CHILD_OWN_SESSION, problem);
}
