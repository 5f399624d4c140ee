/* Contexts: each is drawn before it is made and measured after, and frees its blocks when it goes.
 */
#include "contexts.h"

#include <sys/param.h>

#include "client/preload/account/draw.h"
#include "client/preload/account/lock.h"
#include "client/preload/account/slabs.h"
#include "client/preload/allocation/allocation.h"
#include "client/preload/base/table.h"
#include "client/preload/driver/driver.h"
#include "client/preload/tracking/graph_memory.h"
#include "client/preload/tracking/pools.h"

/* One from cuCtxCreate. Any other handle is a primary context, or a green one that is part of it.
 */
struct context {
    uint64_t handle;
    struct account *account;
    uint32_t number; /* since the driver reuses handles */
};

enum {
    PRIMARY_NUMBER = 0
};

static struct table created = TABLE_OF(struct context);
static uint32_t last_number;
static bool primary_active[MAX_LEASE_GPUS];

struct block context_block(const struct target *target, enum block_kind kind, uint64_t key,
                           int64_t bytes)
{
    const struct context *context = table_find(&created, (uintptr_t)target->context);
    return (struct block){.key = key,
                          .bytes = bytes,
                          .owner = context ? context->number : PRIMARY_NUMBER,
                          .kind = kind,
                          .position = target->account->position};
}

static void forget(struct account *account, uint32_t number)
{
    blocks_drop_context(account, number);
    pools_recount(account);
    graphs_recount(account);
    account_add_context(account, -1);
}

/* The driver is asked, because it alone knows every retain. `claim` is closed, if there is one. */
static void follow_primary(struct account *account, struct claim *claim)
{
    unsigned int flags;
    int active;
    bool *counted = &primary_active[account->position];

    books_lock();
    if (DRIVER(cuDevicePrimaryCtxGetState, device_of(account), &flags, &active) != CUDA_SUCCESS)
        active = *counted;
    bool made = active && !*counted, gone = !active && *counted;
    *counted = active;

    if (claim)
        claim_close_context(claim, made);
    else if (made)
        account_add_context(account, 1);
    if (gone)
        forget(account, PRIMARY_NUMBER);
    books_unlock();
}

struct target context_target(void)
{
    struct target target = current_target();
    if (target.account && !target.account->contexts)
        follow_primary(target.account, NULL);
    return target;
}

/* While the broker can still see the context that the peak was reached with. */
static void report_peak(struct account *account)
{
    books_lock();
    account_report_peak(account);
    books_unlock();
}

static CUresult record_created(struct claim *claim, CUresult result, const CUcontext *handle)
{
    books_lock();
    struct context *context =
        result == CUDA_SUCCESS ? table_put(&created, (uintptr_t)*handle) : NULL;
    if (context)
        *context = (struct context){context->handle, claim->account, ++last_number};
    claim_close_context(claim, context);
    books_unlock();
    return result;
}

/* The forms of cuCtxCreate differ only in arguments that are of no interest here. */
#define CREATE(symbol, handle, device, ...)                    \
    struct target target = device_target(device);              \
    if (!target.account)                                       \
        return REFUSE_OR(target, DRIVER(symbol, __VA_ARGS__)); \
    struct claim claim = {target.account, .context = true};    \
    if (!claim_open(&claim))                                   \
        return CUDA_ERROR_OUT_OF_MEMORY;                       \
    return record_created(&claim, CLAIMED(&claim, DRIVER(symbol, __VA_ARGS__)), handle)

CUresult cuCtxCreate_v2(CUcontext *pctx, unsigned int flags, CUdevice dev)
{
    CREATE(cuCtxCreate_v2, pctx, dev, pctx, flags, dev);
}

CUresult cuCtxCreate_v3(CUcontext *pctx, CUexecAffinityParam *paramsArray, int numParams,
                        unsigned int flags, CUdevice dev)
{
    CREATE(cuCtxCreate_v3, pctx, dev, pctx, paramsArray, numParams, flags, dev);
}

CUresult cuCtxCreate_v4(CUcontext *pctx, CUctxCreateParams *ctxCreateParams, unsigned int flags,
                        CUdevice dev)
{
    CREATE(cuCtxCreate_v4, pctx, dev, pctx, ctxCreateParams, flags, dev);
}

/* As with a block, the handle is given up before the driver can hand it to another thread. */
static struct context destroy_begin(CUcontext handle)
{
    struct context context = {0};
    if (!counting())
        return context;

    books_lock();
    struct context *entry = table_find(&created, (uintptr_t)handle);
    if (entry) {
        context = *entry;
        table_remove(&created, entry);
        slabs_close_context(context.account, context.number);
        account_report_peak(context.account);
    }
    books_unlock();
    return context;
}

static void destroy_end(const struct context *context, bool destroyed)
{
    if (!context->handle)
        return;

    books_lock();
    struct context *kept = destroyed ? NULL : table_put(&created, context->handle);
    if (kept)
        *kept = *context;
    else
        forget(context->account, context->number);
    books_unlock();
}

static CUresult destroy(PFN_cuCtxDestroy_v4000 function, CUcontext handle)
{
    struct context context = destroy_begin(handle);
    CUresult result = CALL_DRIVER(function, handle);
    destroy_end(&context, result == CUDA_SUCCESS);
    return result;
}

CUresult cuCtxDestroy(CUcontext ctx)
{
    return destroy(REAL(cuCtxDestroy), ctx);
}

CUresult cuCtxDestroy_v2(CUcontext ctx)
{
    return destroy(REAL(cuCtxDestroy_v2), ctx);
}

/* PyCUDA's way. The context must be current, and stops being so if that was its last use. */
CUresult cuCtxDetach(CUcontext ctx)
{
    struct context context = destroy_begin(ctx);
    CUresult result = DRIVER(cuCtxDetach, ctx);
    destroy_end(&context, result == CUDA_SUCCESS && current_target().context != ctx);
    return result;
}

static bool primary_is_active(CUdevice device)
{
    unsigned int flags;
    int active;
    return DRIVER(cuDevicePrimaryCtxGetState, device, &flags, &active) == CUDA_SUCCESS && active;
}

#define RETAIN_PRIMARY(symbol, device, ...)                                       \
    struct target target = device_target(device);                                 \
    if (!target.account)                                                          \
        return REFUSE_OR(target, DRIVER(symbol, __VA_ARGS__));                    \
    struct claim claim = {target.account, .context = !primary_is_active(device)}; \
    if (!claim_open(&claim))                                                      \
        return CUDA_ERROR_OUT_OF_MEMORY;                                          \
    CUresult result = CLAIMED(&claim, DRIVER(symbol, __VA_ARGS__));               \
    follow_primary(target.account, &claim);                                       \
    return result

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    RETAIN_PRIMARY(cuDevicePrimaryCtxRetain, dev, pctx, dev);
}

CUresult cuGreenCtxCreate(CUgreenCtx *phCtx, CUdevResourceDesc desc, CUdevice dev,
                          unsigned int flags)
{
    RETAIN_PRIMARY(cuGreenCtxCreate, dev, phCtx, desc, dev, flags);
}

CUresult cuGreenCtxDestroy(CUgreenCtx hCtx)
{
    CUresult result = DRIVER(cuGreenCtxDestroy, hCtx);
    for (int i = 0; counting() && i < this_job()->gpu_count; i++)
        follow_primary(account_at(i), NULL);
    return result;
}

static CUresult let_go_of_primary(PFN_cuDevicePrimaryCtxRelease_v11000 function, CUdevice device)
{
    struct account *account = device_target(device).account;
    if (account)
        report_peak(account);
    CUresult result = CALL_DRIVER(function, device);
    if (account)
        follow_primary(account, NULL);
    return result;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    return let_go_of_primary(REAL(cuDevicePrimaryCtxRelease), dev);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice dev)
{
    return let_go_of_primary(REAL(cuDevicePrimaryCtxRelease_v2), dev);
}

CUresult cuDevicePrimaryCtxReset(CUdevice dev)
{
    return let_go_of_primary(REAL(cuDevicePrimaryCtxReset), dev);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice dev)
{
    return let_go_of_primary(REAL(cuDevicePrimaryCtxReset_v2), dev);
}

/* What a limit of `value` takes on the card. Every thread that the card can hold gets a stack. */
static int64_t limit_bytes(CUdevice device, CUlimit limit, size_t value)
{
    if (limit == CU_LIMIT_MALLOC_HEAP_SIZE || limit == CU_LIMIT_PRINTF_FIFO_SIZE)
        return round_up(value, PAGE_BYTES);

    int processors = 0, threads = 0;
    if (limit == CU_LIMIT_STACK_SIZE) {
        DRIVER(cuDeviceGetAttribute, &processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
        DRIVER(cuDeviceGetAttribute, &threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
               device);
    }
    return round_up(product(value, product(processors, threads)), PAGE_BYTES);
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
    struct target target = context_target();
    size_t old_value;
    if (!target.account || DRIVER(cuCtxGetLimit, &old_value, limit) != CUDA_SUCCESS)
        return DRIVER(cuCtxSetLimit, limit, value);

    int64_t change =
        limit_bytes(target.device, limit, value) - limit_bytes(target.device, limit, old_value);
    struct claim claim = {target.account, .bytes = MAX(change, 0)};
    if (!claim_open(&claim))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = CLAIMED(&claim, DRIVER(cuCtxSetLimit, limit, value));

    books_lock();
    if (result == CUDA_SUCCESS && change) {
        /* No array's handle has the top bit set. */
        uint64_t key = ((uintptr_t)target.context << 2 | limit) | UINT64_C(1) << 63;
        const struct block *old = block_find(SPACE_HANDLES, key);
        struct block block =
            context_block(&target, BLOCK_OPAQUE, key, MAX((old ? old->bytes : 0) + change, 0));
        block_add(&block);
    }
    claim_close(&claim);
    books_unlock();
    return result;
}
