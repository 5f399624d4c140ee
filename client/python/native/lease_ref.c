#include "lease_ref.h"

#include <stdlib.h>

struct hold *hold_create(void)
{
    struct hold *hold = calloc(1, sizeof(*hold));
    if (hold)
        hold->users = 1;
    return hold;
}

void hold_take(struct hold *hold)
{
    hold->users++;
}

gpulease_result hold_drop(struct hold *hold)
{
    if (--hold->users)
        return GPULEASE_OK;
    gpulease_result result = gpulease_release(hold->lease);
    free(hold);
    return result;
}
