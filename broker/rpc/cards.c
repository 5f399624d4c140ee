/* Cards as clients see them, and the methods that take one out of service and put it back. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <utlist.h>

#include "broker/core/model/names.h"
#include "broker/host/log.h"
#include "encode.h"
#include "methods.h"
#include "proto/values/text.h"

bool fail_if_skipped(const struct broker *broker, struct call *call, const char *name)
{
    for (int i = 0; *name && i < broker->skipped_count; i++) {
        const struct found_card *card = &broker->skipped[i];
        if (names_card(name, &card->spec))
            return call_fail(call, PB_ENUM(CODE, FAILED_PRECONDITION),
                             "GPU %" PRIu32 " is skipped: %s", card->spec.index, card->unfit);
    }
    return false;
}

/* NULL with the call failed. */
static struct card *find_card(struct broker *broker, struct call *call)
{
    const PB(GpuRequest) *request = call->request;
    for (int i = 0; i < broker->ledger->card_count; i++)
        if (names_card(request->gpu, &broker->ledger->cards[i].spec))
            return &broker->ledger->cards[i];
    if (!fail_if_skipped(broker, call, request->gpu))
        call_fail(call, PB_ENUM(CODE, INVALID_ARGUMENT),
                  "the broker has no GPU %s: give an index from `gpubroker status`, or a UUID",
                  quoted(request->gpu).text);
    return NULL;
}

static bool change_service(struct broker *broker, struct call *call, bool drain)
{
    if (!directory_find(broker->directory, call->caller.uid, broker->ledger->now_ms))
        return false; /* The record needs their name. */
    struct card *card = find_card(broker, call);
    if (!card || (drain ? card->withdrawal.drained_by[0] != '\0' : !card_is_withdrawn(card)))
        return true;

    struct shown_text name = escaped(directory_name(broker->directory, call->caller.uid).text);
    struct withdrawal withdrawal = drain ? card->withdrawal : (struct withdrawal){0};
    if (drain && strlen(name.text) < sizeof(withdrawal.drained_by))
        memcpy(withdrawal.drained_by, name.text, strlen(name.text) + 1);
    else if (drain)
        snprintf(withdrawal.drained_by, sizeof(withdrawal.drained_by), "user %" PRIu32,
                 call->caller.uid);

    if (!store_commit_withdrawal(broker->store, card->spec.uuid, &withdrawal))
        return call_fail_in_store(broker, call);
    if (!drain)
        log_line("GPU %" PRIu32 " is resumed by %s", card->spec.index, name.text);
    ledger_withdraw(broker->ledger, card, &withdrawal);
    return true;
}

bool act_drain(struct broker *broker, struct call *call)
{
    return change_service(broker, call, true);
}

bool act_resume(struct broker *broker, struct call *call)
{
    return change_service(broker, call, false);
}

/* Waits for the card's worker to follow, so that a script can go straight on. */
bool answer_card(struct broker *broker, struct call *call)
{
    const struct card *card = find_card(broker, call);
    if (!card)
        return true;
    bool emptying = card_is_withdrawn(card) && !card->leases;
    bool followed = card->vacated == emptying && !(card->vacated && card->busy);
    if (!followed && !card->hung && !call_is_due(broker, call))
        return false;
    return call_respond(call, encode_card(broker->ledger, &call->arena, card));
}

PB(Gpu) *encode_card(const struct ledger *ledger, struct arena *arena, const struct card *card)
{
    PB(Gpu) *gpu = NEW(arena, gpu);
    if (!gpu)
        return NULL;
    gpu->index = card->spec.index;
    gpu->uuid = (char *)card->spec.uuid;
    gpu->model = (char *)card->spec.model;
    gpu->total_bytes = (uint64_t)card->spec.total_bytes;
    gpu->leasable_bytes = (uint64_t)leasable_bytes(card);
    gpu->leased_bytes = (uint64_t)(card->promised_bytes - card->room_bytes);
    gpu->context_bytes = (uint64_t)card->room_bytes;
    gpu->outside_bytes = (uint64_t)card->outside_bytes;
    gpu->available_bytes = (uint64_t)available_bytes(card);
    gpu->held_bytes = (uint64_t)card->held_bytes;
    gpu->handles = card->traits.classic_handles ? PB_ENUM(HANDLES, IPC) : PB_ENUM(HANDLES, FD);
    gpu->own_all = card->spec.own_all;
    gpu->fault = (char *)card->fault;
    gpu->health = (PB(Health))card->health;
    gpu->drained = card->withdrawal.drained_by[0] != '\0';

    const struct lease *lease;
    DL_FOREACH (ledger->leases, lease) {
        int slot = lease_slot_on(lease, card);
        if (slot >= 0 && !lease->parent && lease->state == STATE_GRANTED)
            gpu->used_bytes += (uint64_t)lease->shares[slot].used_bytes;
    }
    return gpu;
}

PB(Gpu) *encode_skipped_card(struct arena *arena, const struct found_card *card)
{
    PB(Gpu) *gpu = NEW(arena, gpu);
    if (!gpu)
        return NULL;
    gpu->index = card->spec.index;
    gpu->uuid = (char *)card->spec.uuid;
    gpu->model = (char *)card->spec.model;
    gpu->fault = (char *)card->unfit;
    gpu->health = card->failed ? PB_ENUM(HEALTH, FAILING) : PB_ENUM(HEALTH, OK);
    return gpu;
}
