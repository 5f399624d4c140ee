/* The parts of the daemon that a method may use. */
#pragma once

#include "broker/core/ledger.h"
#include "broker/gpu/gpu.h"
#include "broker/host/directory.h"
#include "broker/host/exits.h"
#include "broker/store/store.h"

struct backup {
    struct snapshot *snapshot; /* NULL unless one is being made */
    int64_t id, ends_ms;
};

void backup_end(struct backup *backup);

struct broker {
    struct ledger *ledger;
    struct store *store;
    struct directory *directory;
    struct exits *exits;
    struct worker *workers[MAX_GPUS]; /* by card number */

    struct found_card skipped[MAX_GPUS]; /* those that were to be managed, and cannot be */
    int skipped_count;

    int64_t max_pause_ms;
    int64_t keep_history_ms;
    uint32_t admin_gid;   /* or NO_GROUP */
    bool store_is_behind; /* the last commit failed */

    struct backup backup;
    struct histogram *call_times; /* see timing.h */
};

/* As the kernel tells it. */
struct caller {
    uint32_t uid, gid, pid;
};

/* A lease as it is now, with its reason in words. */
void record_lease(const struct broker *broker, const struct lease *lease,
                  struct lease_record *record);
