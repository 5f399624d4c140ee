/* The methods that take a card out of service and put it back. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "broker/core/model/names.h"
#include "broker/host/log.h"
#include "broker/rpc/encode/encode.h"
#include "methods.h"
#include "proto/values/text.h"

/* NULL with the call failed. */
static struct card *find_card(struct broker *broker, struct call *call)
{
    const PB(GpuRequest) *request = call->request;
    int number = card_number_named(broker->ledger, request->gpu);
    if (number != NOT_A_CARD)
        return &broker->ledger->cards[number];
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
