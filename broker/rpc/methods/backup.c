/* Backup: handing the database to an admin in parts, with other calls served in between. */
#include <inttypes.h>

#include "broker/host/log.h"
#include "methods.h"
#include "proto/values/text.h"

#define PART_BYTES MIB

/* The database's log grows for as long as a snapshot lasts. */
#define PATIENCE_MS MINUTE_MS

static bool begin_backup(struct broker *broker, const struct call *call)
{
    struct backup *backup = &broker->backup;
    backup_end(backup);
    backup->snapshot = snapshot_take(broker->store);
    backup->id = max(backup->id + 1, broker->ledger->now_ms); /* unlike an earlier daemon's */
    if (backup->snapshot)
        log_line("the database is being copied by %s",
                 escaped(directory_name(broker->directory, call->caller.uid).text).text);
    return backup->snapshot;
}

bool act_backup(struct broker *broker, struct call *call)
{
    const PB(BackupRequest) *request = call->request;
    struct backup *backup = &broker->backup;
    if (!directory_find(broker->directory, call->caller.uid, broker->ledger->now_ms))
        return false; /* The log needs their name. */
    if (!request->backup_id && !begin_backup(broker, call))
        return call_fail_in_store(broker, call);
    if (!backup->snapshot || (request->backup_id && request->backup_id != (uint64_t)backup->id))
        return call_fail(call, PB_ENUM(CODE, NOT_FOUND),
                         "this backup was ended by another, a restart, or a minute's silence: "
                         "begin again");

    int64_t total_bytes = snapshot_bytes(backup->snapshot);
    backup->ends_ms = broker->ledger->now_ms + PATIENCE_MS;
    if (request->offset >= (uint64_t)total_bytes)
        return call_fail(call, PB_ENUM(CODE, INVALID_ARGUMENT),
                         "the offset %" PRIu64 " is past the end: give less than %" PRId64,
                         request->offset, total_bytes);

    int64_t offset = (int64_t)request->offset;
    size_t length = (size_t)min(total_bytes - offset, PART_BYTES);
    uint8_t *bytes = arena_take(&call->arena, length);
    PB(BackupReply) *reply = bytes ? NEW(&call->arena, backup_reply) : NULL;
    if (!reply)
        return call_respond(call, NULL);
    if (!snapshot_read(broker->store, backup->snapshot, offset, bytes, (int)length))
        return call_fail_in_store(broker, call);

    reply->backup_id = (uint64_t)backup->id;
    reply->total_bytes = (uint64_t)total_bytes;
    reply->part = (ProtobufCBinaryData){length, bytes};
    if (offset + (int64_t)length == total_bytes)
        backup_end(backup);
    return call_respond(call, reply);
}
