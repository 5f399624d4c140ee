#include "lease_ref.h"

#include <stdlib.h>

struct lease_ref *lease_ref_create(void)
{
    struct lease_ref *ref = calloc(1, sizeof(*ref));
    if (ref)
        ref->count = 1;
    return ref;
}

void lease_ref_add(struct lease_ref *ref)
{
    ref->count++;
}

gpulease_result lease_ref_drop(struct lease_ref *ref)
{
    if (--ref->count)
        return GPULEASE_OK;
    gpulease_result result = gpulease_release(ref->lease);
    free(ref);
    return result;
}
