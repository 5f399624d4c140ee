#include "crowd.h"

#include <stdlib.h>

#define BELOW(limit) crowd_below(crowd, limit)

int64_t crowd_below(struct crowd *crowd, int64_t limit)
{
    return (int64_t)(erand48(crowd->noise) * (double)limit);
}

static void choose_parent(struct crowd *crowd, struct request *request)
{
    const struct lease *parent =
        ledger_find(crowd->world->ledger, crowd->clients[BELOW(crowd->count)].id);
    enum kind wanted = request->kind == KIND_BUFFER ? KIND_JOB : KIND_RESERVATION;
    if (parent && parent->state == STATE_GRANTED && parent->user->uid == request->uid &&
        parent->request.kind == wanted && request->kind != KIND_RESERVATION &&
        request->size_kind == SIZE_GIVEN) {
        request->parent_id = parent->id;
        request->bytes[0] = (1 + BELOW(2048)) * MIB;
    }
}

static struct request random_request(struct crowd *crowd, uint32_t uid)
{
    struct request request = job_of(uid, (1 + BELOW(12288)) * MIB);
    int64_t sort = BELOW(12);
    if (sort < 3) {
        request.kind = KIND_BUFFER;
    } else if (sort == 3) {
        request.count = 2;
        request.bytes[1] = request.bytes[0];
        request.allowed[1] = ALL_CARDS;
    } else if (sort == 4) {
        request.bytes[0] = 0;
        request.size_kind = SIZE_WHOLE_CARDS;
    } else if (sort == 5) {
        request.kind = KIND_RESERVATION;
    } else if (sort == 6 && !crowd->world->no_process_figures) {
        /* Without figures, nothing shows a new daemon how far a job had grown. */
        request.max_bytes = request.bytes[0] + BELOW(8192) * MIB;
    } else if (sort == 7) {
        request.allowed[0] = CARD_BIT(BELOW(crowd->world->ledger->card_count));
    }
    choose_parent(crowd, &request);

    if (request.kind == KIND_RESERVATION || (request.kind == KIND_JOB && BELOW(2)))
        request.time_ms = 1 + BELOW(20 * SECOND_MS);
    request.wait_ms = BELOW(2) ? NEVER : BELOW(2) * BELOW(5 * SECOND_MS);
    request.priority = BELOW(4) ? 0 : -1;
    return request;
}

/* What was granted is there to be had. */
static bool allocate(struct crowd *crowd, const struct client *client, const struct lease *lease,
                     int64_t bytes)
{
    bool allocated = world_allocate(crowd->world, lease->shares[0].card->number,
                                    (struct program){client->pid, client->uid, 0, bytes});
    assert_true(allocated || crowd->may_be_robbed);
    crowd->allocations += allocated;
    return allocated;
}

static void go_on_drawing(struct crowd *crowd, struct client *client, struct lease *lease)
{
    struct draw_call *call = &client->draw;
    client->drawing =
        !ledger_draw(crowd->world->ledger, lease, lease_holder(lease, client->pid), call);
    int64_t bytes = call->use.more_context ? CONTEXT_BYTES : call->use.more_bytes;
    if (client->drawing || !bytes || !call->granted)
        return;

    /* An outsider may have the headroom. The broker then lets go of more, when it is told. */
    const struct card *card = lease->shares[0].card;
    if (card->outside_bytes && !call->starved &&
        world_free_bytes(crowd->world, card->number) < bytes) {
        *call = (struct draw_call){.use = call->use, .starved = true};
        client->drawing = true;
        return;
    }
    if (!allocate(crowd, client, lease, bytes))
        return;
    client->has_context = true;
    client->used_bytes += call->use.more_bytes;
    assert_true(client->used_bytes + CONTEXT_BYTES <=
                max(lease->shares[0].bytes, lease->request.max_bytes));
}

static void start_drawing(struct crowd *crowd, struct client *client, const struct lease *lease)
{
    int64_t freed_bytes = BELOW(3) ? 0 : BELOW(client->used_bytes / MIB + 1) * MIB;
    int64_t more_bytes = client->has_context && !freed_bytes ? BELOW(3072) * MIB : 0;
    bool pauses = client->draw.may_pause;
    if (freed_bytes)
        allocate(crowd, client, lease, -freed_bytes);
    client->used_bytes -= freed_bytes;
    client->draw = (struct draw_call){
        .use = {.used_bytes = client->used_bytes,
                .contexts = client->has_context,
                .more_context = !client->has_context,
                .more_bytes = more_bytes,
                .paused_bytes = pauses ? more_bytes : 0},
        .measure = !BELOW(4),
    };
}

static void resize(struct crowd *crowd, struct client *client, struct lease *lease)
{
    if (!client->resizing) {
        client->resize = (struct resize_call){0};
        FOR_EACH_SLOT (slot, lease)
            client->resize.bytes[slot] = (1 + BELOW(12288)) * MIB;
    }
    client->resizing = !ledger_resize(crowd->world->ledger, lease, &client->resize);
}

static void work(struct crowd *crowd, struct client *client, struct lease *lease)
{
    if (lease->request.kind == KIND_BUFFER) {
        if (!lease->parent && !client->has_context)
            client->has_context = allocate(crowd, client, lease, CONTEXT_BYTES);
    } else if (client->resizing || (!client->drawing && !takes_whole_cards(lease) && !BELOW(10))) {
        resize(crowd, client, lease);
    } else if (lease->request.kind == KIND_JOB) {
        if (!client->drawing)
            start_drawing(crowd, client, lease);
        go_on_drawing(crowd, client, lease);
    }
}

static void leave(struct crowd *crowd, struct client *client)
{
    struct lease *lease = ledger_find(crowd->world->ledger, client->id);
    if (lease && lease->request.kind == KIND_RESERVATION)
        ledger_release(crowd->world->ledger, lease, 1, client->uid, true);
    world_exit(crowd->world, client->pid, crowd->late);
    *client = (struct client){0};
}

void crowd_act(struct crowd *crowd)
{
    struct client *client = &crowd->clients[BELOW(crowd->count)];
    struct lease *lease = ledger_find(crowd->world->ledger, client->id);
    if (!client->id) {
        client->uid = ALICE + (uint32_t)BELOW(3);
        client->id = world_submit(crowd->world, random_request(crowd, client->uid));
        client->pid = crowd->world->last_pid;
    } else if (!lease || (!BELOW(12) && !(crowd->patient && lease_is_waiting(lease)))) {
        leave(crowd, client);
    } else if (lease->state == STATE_GRANTED) {
        work(crowd, client, lease);
    }
}

void crowd_hang_up(struct crowd *crowd)
{
    for (int i = 0; i < crowd->count; i++)
        crowd->clients[i].drawing = crowd->clients[i].resizing = false;
}

void crowd_disperse(struct crowd *crowd)
{
    for (int i = 0; i < crowd->count; i++)
        if (crowd->clients[i].id)
            leave(crowd, &crowd->clients[i]);
}
