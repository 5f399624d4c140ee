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

void prepare_release_prompt(struct release_prompt *prompt, const PB(GetStatusReply) *status,
                            uint64_t id)
{
    const PB(Lease) *waiting = find_lease(status->queue, status->n_queue, id);
    const PB(Lease) *lease = waiting ? waiting : find_lease(status->leases, status->n_leases, id);
    if (!lease)
        return;

    bool mine = lease->uid == geteuid();
    prompt->lease_id = id;
    prompt->force = is_in_use(status, lease);
    snprintf(
        prompt->question, sizeof(prompt->question), "%s %s%s %s %" PRIu64 "%s%s, %s %s%s? (y/n)",
        waiting ? "Cancel" : "Release", mine ? "your" : escaped(lease->user).text, mine ? "" : "'s",
        waiting ? "request" : ENUM_NAME(kind, lease->kind).text, id, *lease->name ? " " : "",
        *lease->name ? quoted(lease->name).text : "", waiting ? "for" : "of",
        format_lease_size(lease).text, prompt->force ? ", and END the processes that use it" : "");
}

bool start_release(const struct release_prompt *prompt, struct child *child,
                   struct problem *problem)
{
    struct text id = format_text("%" PRIu64, prompt->lease_id);
    const char *argv[] = {"gpubroker", "release", id.text, prompt->force ? "--force" : NULL, NULL};
    return child_start(child, argv, "", CHILD_OWN_SESSION, problem);
}
