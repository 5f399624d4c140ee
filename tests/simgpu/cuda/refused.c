#include "refused.h"

#include <string.h>

#include "call.h"
#include "stub.h"

/* Faults apply to these calls as to any other. */
static CUresult admit(const char *symbol)
{
    return call_enter() ?: call_leave(call_admit(symbol, NO_CARD));
}

#define SYMBOL(symbol)                                                                \
    STUB(stub_##symbol, #symbol)                                                      \
    {                                                                                 \
        return (int)admit(#symbol) ?: UNSIMULATED(#symbol, CUDA_ERROR_NOT_SUPPORTED); \
    }
#include "driver_symbols.inc"

static const struct refused_call calls[] = {
#define NAME(name, version) {#name, version, stub_##name},
#include "driver_names.inc"
    {0},
};

const struct refused_call *find_refused_call(const char *name)
{
    for (const struct refused_call *call = calls; call->name; call++)
        if (strcmp(call->name, name) == 0)
            return call;
    return NULL;
}
