/* Processes that use the world's broker at random, as the library and the preload would. */
#pragma once

#include "world.h"

enum {
    MOST_CLIENTS = 160
};

/* One process with one lease, of which it uses the first card. */
struct client {
    uint64_t id;
    uint32_t pid, uid;
    bool has_context, drawing, resizing;
    int64_t used_bytes;
    struct draw_call draw;
    struct resize_call resize;
};

struct crowd {
    struct world *world;
    unsigned short noise[3];
    struct client clients[MOST_CLIENTS];
    int count;

    bool late;          /* memory comes back some time after an exit */
    bool may_be_robbed; /* something can take memory that was granted */
    bool patient;       /* nobody gives up waiting */
    int allocations;
};

/* From 0 to just under `limit`. */
int64_t crowd_below(struct crowd *crowd, int64_t limit);

/* One of them takes one step. */
void crowd_act(struct crowd *crowd);

/* Their calls under way are lost with the daemon. */
void crowd_hang_up(struct crowd *crowd);

void crowd_disperse(struct crowd *crowd);
