#include "refused.h"

#include <string.h>

#include "call.h"
#include "stub.h"

/* Faults apply to these calls as to any other. */
__attribute__((noinline)) static int refuse(const char *symbol, atomic_flag *reported)
{
    CUresult result = call_enter() ?: call_leave(call_admit(symbol, NO_CARD));
    return result ? (int)result : report_unsimulated(symbol, reported, CUDA_ERROR_NOT_SUPPORTED);
}

#define SYMBOL(symbol)                                  \
    STUB(stub_##symbol, #symbol)                        \
    {                                                   \
        static atomic_flag reported = ATOMIC_FLAG_INIT; \
        return refuse(#symbol, &reported);              \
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
