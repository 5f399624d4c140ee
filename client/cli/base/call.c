#include "call.h"

#include <stdlib.h>

#include "errors.h"

void *call_broker(const char *method, const void *request)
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
