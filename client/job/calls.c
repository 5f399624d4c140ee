#include "calls.h"

PB(GetStatusReply) *get_status(struct channel *channel, uint32_t deadline_ms,
                               struct failure *failure)
{
    PB(GetStatusRequest) request = PB_INIT(GET_STATUS_REQUEST);
    return channel_call_within(channel, "GetStatus", &request, deadline_ms, failure);
}

PB(Lease) *watch_lease(struct channel *channel, uint64_t id, uint64_t cursor, uint32_t deadline_ms,
                       struct failure *failure)
{
    PB(WatchRequest) request = PB_INIT(WATCH_REQUEST);
    request.lease_id = id;
    request.cursor = cursor;
    return channel_call_within(channel, "Watch", &request, deadline_ms, failure);
}
