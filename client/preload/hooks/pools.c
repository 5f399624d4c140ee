/* The hooks of stream-ordered allocation, and of its pools. */
#include <sys/param.h>

#include "client/preload/account/draw.h"
#include "client/preload/account/lock.h"
#include "client/preload/allocation/allocation.h"
#include "client/preload/driver/driver.h"
#include "client/preload/tracking/blocks.h"
#include "client/preload/tracking/pools.h"

static void track_pool(CUmemoryPool handle, struct target target, size_t max_bytes)
{
    lock_accounts();
    pool_add(handle, &target, max_bytes);
    unlock_accounts();
}

/* Returns with the lock held, or NULL without it. */
static struct pool *find_and_lock(CUmemoryPool handle)
{
    if (!is_tracking())
        return NULL;
    lock_accounts();
    struct pool *pool = pool_find(handle);
    if (!pool)
        unlock_accounts();
    return pool;
}

/* No call creates a device's default pool, so it is tracked from its first allocation. */
static struct pool *find_or_track_and_lock(CUmemoryPool handle)
{
    struct pool *pool = find_and_lock(handle);
    int devices = 0;
    if (pool || DRIVER(cuDeviceGetCount, &devices) != CUDA_SUCCESS)
        return pool;
    for (CUdevice device = 0; device < devices; device++) {
        CUmemoryPool default_pool;
        if (DRIVER_RELAXED(cuDeviceGetDefaultMemPool, &default_pool, device) == CUDA_SUCCESS &&
            default_pool == handle)
            track_pool(handle, device_target(device), 0);
    }
    return find_and_lock(handle);
}

struct alloc_args {
    CUdeviceptr *address;
    size_t bytes;
    CUmemoryPool pool;
    bool pool_named; /* by the program, and not the device's current one */
    CUstream stream;
};

static CUresult call_driver(const struct alloc_args *args)
{
    if (args->pool_named)
        return DRIVER(cuMemAllocFromPoolAsync, args->address, args->bytes, args->pool,
                      args->stream);
    return DRIVER(cuMemAllocAsync, args->address, args->bytes, args->stream);
}

/* Ends the allocation. False if the pool grew more than was drawn, and past the lease. */
static bool record_block(const struct alloc_args *args, struct allocation *allocation,
                         CUresult result)
{
    bool fits = true;
    lock_accounts();
    struct pool *pool = result == CUDA_SUCCESS ? pool_find(args->pool) : NULL;
    if (pool) {
        /* Growth beyond this call's worst case is another thread's, which has drawn it. */
        int64_t reserved = pool_reserved_bytes(pool);
        fits = allocation_extend(allocation,
                                 MIN(reserved - pool->charged_bytes, allocation->worst_case_bytes));
        if (fits) {
            pool_charge(pool, reserved);
            block_add(&(struct block){*args->address, .owner = pool->number, .kind = BLOCK_POOLED,
                                      .position = allocation->account->position});
            refusal_note_allocation(allocation->account, clamp_bytes(args->bytes));
        }
    }
    allocation_end(allocation);
    unlock_accounts();
    return fits;
}

static CUresult allocate(const struct alloc_args *args)
{
    struct pool *pool = find_or_track_and_lock(args->pool);
    if (!pool)
        return call_driver(args);
    struct target target = pool->target;
    int64_t bytes = clamp_bytes(args->bytes), max_bytes = pool->max_bytes;
    int64_t in_use_bytes =
        pool_read_size(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, pool->charged_bytes);
    bool reuses = bytes <= pool->charged_bytes - in_use_bytes;
    unlock_accounts();
    if (!target.account)
        return REFUSE_OR_CALL(target, call_driver(args));

    struct allocation allocation = {
        target.account, .bytes = reuses ? 0 : round_up(bytes, PAGE_BYTES),
        .worst_case_bytes = round_up(bytes, POOL_STEP_BYTES), .stream = or_legacy(args->stream)};
    /* At the pool's own limit the error is the program's, and no pause would mend it. */
    bool at_limit = max_bytes && in_use_bytes + allocation.worst_case_bytes > max_bytes;

    while (allocation_begin(&allocation)) {
        CUresult result =
            at_limit ? call_driver(args) : CALL_WITH_RETRIES(&allocation, call_driver(args));
        if (record_block(args, &allocation, result))
            return result;
        DRIVER(cuMemFreeAsync, *args->address, args->stream);
        *args->address = 0;
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* Under capture an allocation is only a node, which takes memory when its graph is launched. */
static bool takes_effect_now(CUstream stream)
{
    CUstreamCaptureStatus status;
    return is_tracking() && DRIVER(cuStreamIsCapturing, stream, &status) == CUDA_SUCCESS &&
           status == CU_STREAM_CAPTURE_STATUS_NONE;
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    struct alloc_args args = {dptr, bytesize, .stream = hStream};
    if (takes_effect_now(hStream) && DRIVER_RELAXED(cuDeviceGetMemPool, &args.pool,
                                                    stream_target(hStream).device) == CUDA_SUCCESS)
        return allocate(&args);
    return call_driver(&args);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    return cuMemAllocAsync(dptr, bytesize, or_per_thread(hStream));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool,
                                 CUstream hStream)
{
    struct alloc_args args = {dptr, bytesize, pool, .pool_named = true, .stream = hStream};
    return takes_effect_now(hStream) ? allocate(&args) : call_driver(&args);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool,
                                      CUstream hStream)
{
    return cuMemAllocFromPoolAsync(dptr, bytesize, pool, or_per_thread(hStream));
}

static void track_if_on_card(CUmemoryPool handle, const CUmemLocation *location,
                             CUmemAllocationType type, size_t max_bytes)
{
    struct target target = location_target(location);
    if (type == CU_MEM_ALLOCATION_TYPE_PINNED && (target.account || target.unleased_uuid))
        track_pool(handle, target, max_bytes);
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *poolProps)
{
    CUresult result = DRIVER(cuMemPoolCreate, pool, poolProps);
    if (result == CUDA_SUCCESS)
        track_if_on_card(*pool, &poolProps->location, poolProps->allocType, poolProps->maxSize);
    return result;
}

/* A part of a card has a default pool of its own, which only these two calls give out. */
CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool_out, CUmemLocation *location,
                                CUmemAllocationType type)
{
    CUresult result = DRIVER(cuMemGetDefaultMemPool, pool_out, location, type);
    if (result == CUDA_SUCCESS)
        track_if_on_card(*pool_out, location, type, 0);
    return result;
}

CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type)
{
    CUresult result = DRIVER(cuMemGetMemPool, pool, location, type);
    if (result == CUDA_SUCCESS)
        track_if_on_card(*pool, location, type, 0);
    return result;
}

static void report_and_unlock(struct account *account)
{
    if (account)
        account_report_if_needed(account);
    unlock_accounts();
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    struct pool *known = find_and_lock(pool);
    if (!known)
        return DRIVER(cuMemPoolDestroy, pool);

    /* The pool's size cannot be read afterwards. The call does not wait, so the lock is kept. */
    struct account *account = known->target.account;
    pool_trim_to(known, 0);
    CUresult result = DRIVER(cuMemPoolDestroy, pool);
    if (result == CUDA_SUCCESS)
        pool_note_destroyed(known);
    report_and_unlock(account);
    return result;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t minBytesToKeep)
{
    CUresult result = DRIVER(cuMemPoolTrimTo, pool, minBytesToKeep);
    struct pool *known = find_and_lock(pool);
    if (known) {
        pool_charge(known, pool_reserved_bytes(known));
        report_and_unlock(known->target.account);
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
    unlock_accounts();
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
        unlock_accounts();
    }
    return result;
}
