#include "call.h"

#include <stdlib.h>

#include "errors.h"

void *ask(const char *method, const void *request)
{
    struct channel channel;
    struct failure failure;
    void *response = NULL;
    bool answered = channel_init(&channel, NULL, &failure) &&
                    channel_call(&channel, method, request, &response, &failure);
    channel_close(&channel);
    if (!answered)
        exit(fail(&failure));
    return response;
}

uint32_t own_uid(void)
{
    static PB(GetQuotaReply) *reply;
    PB(GetQuotaRequest) request = PB_INIT(GET_QUOTA_REQUEST);
    if (!reply)
        reply = ask("GetQuota", &request);
    return reply->uid;
}
