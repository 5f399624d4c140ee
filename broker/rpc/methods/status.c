/* The methods that show the machine: status and why. */
#include <limits.h>
#include <unistd.h>
#include <utlist.h>

#include "broker/rpc/encode/encode.h"
#include "methods.h"
#include "proto/values/text.h"

bool answer_status(struct broker *broker, struct call *call)
{
    const struct ledger *ledger = broker->ledger;
    struct arena *arena = &call->arena;
    PB(GetStatusReply) *reply = NEW(arena, get_status_reply);
    if (!reply)
        return call_respond(call, NULL);

    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof(host) - 1);
    reply->host = arena_text(arena, escaped(host).text);
    reply->version = GPUBROKER_VERSION;
    reply->now_unix_ms = ledger->now_ms;

    bool ok = reply->host;
    for (int i = 0; ok && i < ledger->card_count; i++)
        ok = APPEND(arena, reply, gpus, encode_card(ledger, arena, &ledger->cards[i])) &&
             encode_outsiders(broker, arena, &ledger->cards[i], &reply->n_outsiders,
                              &reply->outsiders);
    for (int i = 0; ok && i < broker->skipped_count; i++)
        ok = APPEND(arena, reply, skipped_gpus, encode_skipped_card(arena, &broker->skipped[i]));

    const struct lease *lease;
    DL_FOREACH (ledger->leases, lease)
        ok = ok && (lease_is_waiting(lease)
                        ? APPEND(arena, reply, queue, encode_lease(broker, arena, lease))
                        : APPEND(arena, reply, leases, encode_lease(broker, arena, lease)));
    DL_FOREACH (ledger->queue, lease)
        ok = ok && APPEND(arena, reply, queue, encode_lease(broker, arena, lease));
    return call_respond(call, ok ? reply : NULL);
}

static bool add_obstacles(struct broker *broker, struct arena *arena, const struct lease *lease,
                          PB(WhyReply) *reply)
{
    const struct ledger *ledger = broker->ledger;
    card_set cards = ledger_cards_for(ledger, lease);
    bool ok = true;

    const struct lease *other;
    DL_FOREACH (ledger->leases, other)
        if (ok && lease_stands_in_way(other, lease, cards))
            ok = APPEND(arena, reply, holders, encode_lease(broker, arena, other));
    for (int i = 0; ok && i < ledger->card_count; i++)
        if (cards & CARD_BIT(i))
            ok = encode_outsiders(broker, arena, &ledger->cards[i], &reply->n_outsiders,
                                  &reply->outsiders);
    return ok && ledger_forecast(ledger, lease, &reply->start_unix_ms);
}

bool answer_why(struct broker *broker, struct call *call)
{
    struct lease_record record;
    if (!find_record(broker, call, &record))
        return true;
    PB(WhyReply) *reply = NEW(&call->arena, why_reply);
    if (!reply)
        return call_respond(call, NULL);
    reply->now_unix_ms = broker->ledger->now_ms;
    reply->lease = encode_record(broker, &call->arena, &record, NULL);

    const struct lease *lease = ledger_find(broker->ledger, call->lease_id);
    bool ok = reply->lease && (!lease || !lease_is_waiting(lease) ||
                               add_obstacles(broker, &call->arena, lease, reply));
    if (reply->start_unix_ms == NEVER)
        reply->start_unix_ms = 0;
    return call_respond(call, ok ? reply : NULL);
}
