/* The hooks of stream-ordered allocation, and of its pools. */
#include <sys/param.h>

#include "client/preload/account/draw.h"
#include "client/preload/account/lock.h"
#include "client/preload/allocation/allocation.h"
#include "client/preload/driver/driver.h"
#include "client/preload/tracking/blocks.h"
#include "client/preload/tracking/pools.h"

static void adopt(CUmemoryPool handle, const struct target *target, size_t max_bytes)
{
    books_lock();
    pool_add(handle, target, max_bytes);
    books_unlock();
}

/* Returns with the lock held, or NULL without it. */
static struct pool *find_and_lock(CUmemoryPool handle)
{
    if (!counting())
        return NULL;
    books_lock();
    struct pool *pool = pool_find(handle);
    if (!pool)
        books_unlock();
    return pool;
}

/* A device's default pool is made by no call, so it is met at its first allocation. */
static void adopt_if_default(CUmemoryPool handle, CUdevice device)
{
    CUmemoryPool default_pool;
    if (DRIVER_ASIDE(cuDeviceGetDefaultMemPool, &default_pool, device) == CUDA_SUCCESS &&
        default_pool == handle) {
        struct target target = device_target(device);
        adopt(handle, &target, 0);
    }
}

static struct pool *meet_and_lock(CUmemoryPool handle)
{
    struct pool *pool = find_and_lock(handle);
    int devices = 0;
    if (pool || DRIVER(cuDeviceGetCount, &devices) != CUDA_SUCCESS)
        return pool;
    for (CUdevice device = 0; device < devices; device++)
        adopt_if_default(handle, device);
    return find_and_lock(handle);
}

struct order {
    CUdeviceptr *address;
    size_t bytes;
    CUmemoryPool pool;
    bool pool_named; /* by the program, and not the device's current one */
    CUstream stream;
};

static CUresult ask_driver(const struct order *order)
{
    if (order->pool_named)
        return DRIVER(cuMemAllocFromPoolAsync, order->address, order->bytes, order->pool,
                      order->stream);
    return DRIVER(cuMemAllocAsync, order->address, order->bytes, order->stream);
}

/* Closes the claim. False if the pool grew by more than was claimed, and the lease has no room. */
static bool keep(const struct order *order, struct claim *claim, CUresult result)
{
    bool fits = true;
    books_lock();
    struct pool *pool = result == CUDA_SUCCESS ? pool_find(order->pool) : NULL;
    if (pool) {
        /* Growth beyond the most that this call could cause is another thread's, and claimed. */
        int64_t reserved = pool_reserved_bytes(pool);
        fits = claim_stretch(claim, MIN(reserved - pool->charged_bytes, claim->most_bytes));
        if (fits) {
            pool_charge(pool, reserved);
            block_add(&(struct block){*order->address, .owner = pool->number, .kind = BLOCK_POOLED,
                                      .position = claim->account->position});
            refusal_note_allocation(claim->account, bounded(order->bytes));
        }
    }
    claim_close(claim);
    books_unlock();
    return fits;
}

static CUresult allocate(const struct order *order)
{
    struct pool *pool = meet_and_lock(order->pool);
    if (!pool)
        return ask_driver(order);
    struct target target = pool->target;
    int64_t bytes = bounded(order->bytes), max_bytes = pool->max_bytes;
    int64_t in_use_bytes =
        pool_read_size(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, pool->charged_bytes);
    bool reuses = bytes <= pool->charged_bytes - in_use_bytes;
    books_unlock();
    if (!target.account)
        return REFUSE_OR(target, ask_driver(order));

    struct claim claim = {target.account, .bytes = reuses ? 0 : round_up(bytes, PAGE_BYTES),
                          .most_bytes = round_up(bytes, GROWTH_BYTES),
                          .stream = or_legacy(order->stream)};
    /* At the pool's own limit the error is the program's, and no pause would mend it. */
    bool at_limit = max_bytes && in_use_bytes + claim.most_bytes > max_bytes;

    while (claim_open(&claim)) {
        CUresult result = at_limit ? ask_driver(order) : CLAIMED(&claim, ask_driver(order));
        if (keep(order, &claim, result))
            return result;
        DRIVER(cuMemFreeAsync, *order->address, order->stream);
        *order->address = 0;
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* Under capture an allocation is only a node, which takes memory when its graph is launched. */
static bool takes_effect_now(CUstream stream)
{
    CUstreamCaptureStatus status;
    return counting() && DRIVER(cuStreamIsCapturing, stream, &status) == CUDA_SUCCESS &&
           status == CU_STREAM_CAPTURE_STATUS_NONE;
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    struct order order = {dptr, bytesize, .stream = hStream};
    if (takes_effect_now(hStream) && DRIVER_ASIDE(cuDeviceGetMemPool, &order.pool,
                                                  stream_target(hStream).device) == CUDA_SUCCESS)
        return allocate(&order);
    return ask_driver(&order);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    return cuMemAllocAsync(dptr, bytesize, or_per_thread(hStream));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool,
                                 CUstream hStream)
{
    struct order order = {dptr, bytesize, pool, .pool_named = true, .stream = hStream};
    return takes_effect_now(hStream) ? allocate(&order) : ask_driver(&order);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool,
                                      CUstream hStream)
{
    return cuMemAllocFromPoolAsync(dptr, bytesize, pool, or_per_thread(hStream));
}

static void adopt_if_on_card(CUmemoryPool handle, const CUmemLocation *location,
                             CUmemAllocationType type, size_t max_bytes)
{
    struct target target = location_target(location);
    if (type == CU_MEM_ALLOCATION_TYPE_PINNED && (target.account || target.other_uuid))
        adopt(handle, &target, max_bytes);
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *poolProps)
{
    CUresult result = DRIVER(cuMemPoolCreate, pool, poolProps);
    if (result == CUDA_SUCCESS)
        adopt_if_on_card(*pool, &poolProps->location, poolProps->allocType, poolProps->maxSize);
    return result;
}

/* A part of a card has a default pool of its own, which only these two calls give out. */
CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool_out, CUmemLocation *location,
                                CUmemAllocationType type)
{
    CUresult result = DRIVER(cuMemGetDefaultMemPool, pool_out, location, type);
    if (result == CUDA_SUCCESS)
        adopt_if_on_card(*pool_out, location, type, 0);
    return result;
}

CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type)
{
    CUresult result = DRIVER(cuMemGetMemPool, pool, location, type);
    if (result == CUDA_SUCCESS)
        adopt_if_on_card(*pool, location, type, 0);
    return result;
}

static void settle_and_unlock(struct account *account)
{
    if (account)
        account_settle(account);
    books_unlock();
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    struct pool *known = find_and_lock(pool);
    if (!known)
        return DRIVER(cuMemPoolDestroy, pool);

    /* Its size cannot be read afterwards. The call returns at once, so the lock can stay. */
    struct account *account = known->target.account;
    pool_trim_to(known, 0);
    CUresult result = DRIVER(cuMemPoolDestroy, pool);
    if (result == CUDA_SUCCESS)
        pool_note_destroyed(known);
    settle_and_unlock(account);
    return result;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t minBytesToKeep)
{
    CUresult result = DRIVER(cuMemPoolTrimTo, pool, minBytesToKeep);
    struct pool *known = find_and_lock(pool);
    if (known) {
        pool_charge(known, pool_reserved_bytes(known));
        settle_and_unlock(known->target.account);
    }
    return result;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value)
{
    struct pool *known =
        attr == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && value ? find_and_lock(pool) : NULL;
    if (!known)
        return DRIVER(cuMemPoolSetAttribute, pool, attr, value);
    known->threshold = *(cuuint64_t *)value;
    books_unlock();
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value)
{
    CUresult result = DRIVER(cuMemPoolGetAttribute, pool, attr, value);
    struct pool *known = result == CUDA_SUCCESS && attr == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
                             ? find_and_lock(pool)
                             : NULL;
    if (known) {
        *(cuuint64_t *)value = known->threshold;
        books_unlock();
    }
    return result;
}
