/* Every call in the runtime's header exists. One that no other file defines fails by name. */
#include "call.h"

#define SYMBOL(symbol)                                                \
    STUB(stub_##symbol, #symbol)                                      \
    {                                                                 \
        return remember(UNSIMULATED(#symbol, cudaErrorNotSupported)); \
    }
#include "runtime_symbols.inc"

/* These have a header of their own, in another package. No profiler is listening. */
IGNORED(cudaProfilerStart)
IGNORED(cudaProfilerStop)
