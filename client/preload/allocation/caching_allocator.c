#include "caching_allocator.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <string.h>

#include "client/preload/driver/driver.h"

/* Enough to reach the allocator, through this library and the CUDA runtime. */
enum {
    MAX_FRAMES = 24
};

/* PyTorch's and CuPy's. */
static const char *const known_allocators[] = {"/libc10_cuda.so", "/cupy/cuda/memory."};

/* The load address of a library that has been seen to free memory and retry. */
static const void *_Atomic learned_allocator;

static _Thread_local struct {
    const void *caller;
    const struct account *account; /* NULL unless a retry may be on its way */
    int64_t bytes;
    int64_t used_bytes;
} last_refusal;

bool caching_note_attempt(const struct allocation *allocation)
{
    bool is_retry =
        last_refusal.account == allocation->account && last_refusal.bytes == allocation->bytes;
    if (is_retry && last_refusal.caller &&
        allocation->account->used_bytes < last_refusal.used_bytes)
        learned_allocator = last_refusal.caller;
    /* A retry made of pieces gets some of them before it comes to the limit again. */
    if (!is_retry || allocation->cacheable != CACHEABLE_PIECE)
        last_refusal.account = NULL;
    return is_retry;
}

void caching_note_refusal(const struct allocation *allocation)
{
    last_refusal.account = allocation->is_retry ? NULL : allocation->account;
    last_refusal.bytes = allocation->bytes;
    last_refusal.used_bytes = allocation->account->used_bytes;
}

void caching_note_mapping(void)
{
    last_refusal.account = NULL;
}

static bool is_known_allocator(const char *path)
{
    for (size_t i = 0; i < sizeof(known_allocators) / sizeof(*known_allocators); i++)
        if (strstr(path, known_allocators[i]))
            return true;
    return false;
}

/* If false, `caller` is the first library behind this one and the CUDA runtime, or NULL. */
static bool stack_has_known_allocator(const void **caller)
{
    void *frames[MAX_FRAMES];
    int count = backtrace(frames, MAX_FRAMES);
    Dl_info own, library;
    bool past_own = false;
    *caller = NULL;
    if (!dladdr(known_allocators, &own))
        return false;

    for (int i = 0; i < count; i++) {
        if (!dladdr(frames[i], &library))
            continue;
        if (is_known_allocator(library.dli_fname)) {
            *caller = NULL;
            return true;
        }
        if (library.dli_fbase == own.dli_fbase)
            past_own = true;
        else if (past_own && !*caller && !strstr(library.dli_fname, "/libcudart"))
            *caller = library.dli_fbase;
    }
    return false;
}

/* While it captures a graph, PyTorch allocates in relaxed mode, cannot free, and does not retry. */
static bool is_capturing(void)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (DRIVER(cuThreadExchangeStreamCaptureMode, &mode) != CUDA_SUCCESS)
        return false;
    bool relaxed = mode == CU_STREAM_CAPTURE_MODE_RELAXED;
    DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
    return relaxed;
}

bool caching_check_caller(void)
{
    bool known = stack_has_known_allocator(&last_refusal.caller);
    return (known || (last_refusal.caller && last_refusal.caller == learned_allocator)) &&
           !is_capturing();
}
