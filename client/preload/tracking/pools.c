#include "pools.h"

#include <stdlib.h>
#include <utlist.h>

#include "client/preload/driver/driver.h"

static struct pool *pools;
static uint32_t last_number;

int64_t pool_read_size(const struct pool *pool, CUmemPool_attribute attribute, int64_t otherwise)
{
    cuuint64_t bytes;
    if (pool->handle &&
        DRIVER_RELAXED(cuMemPoolGetAttribute, pool->handle, attribute, &bytes) == CUDA_SUCCESS)
        return clamp_bytes(bytes);
    return otherwise;
}

int64_t pool_reserved_bytes(const struct pool *pool)
{
    return pool_read_size(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, pool->charged_bytes);
}

void pool_charge(struct pool *pool, int64_t bytes)
{
    if (pool->target.account)
        account_add(pool->target.account, USE_DEVICE, bytes - pool->charged_bytes);
    pool->charged_bytes = bytes;
}

struct pool *pool_find(CUmemoryPool handle)
{
    struct pool *pool = NULL;
    if (handle)
        LL_SEARCH_SCALAR(pools, pool, handle, handle);
    return pool;
}

void pool_add(CUmemoryPool handle, const struct target *target, size_t max_bytes)
{
    struct pool *pool = pool_find(handle) ? NULL : malloc(sizeof(*pool));
    if (pool) {
        *pool = (struct pool){handle, ++last_number, *target, .max_bytes = clamp_bytes(max_bytes)};
        cuuint64_t never = UINT64_MAX;
        DRIVER_RELAXED(cuMemPoolGetAttribute, handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                       &pool->threshold);
        DRIVER_RELAXED(cuMemPoolSetAttribute, handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &never);
        LL_PREPEND(pools, pool);
    }
}

static void remove_if_unused(struct pool *pool)
{
    if (pool->handle || pool->blocks)
        return;
    pool_charge(pool, 0);
    LL_DELETE(pools, pool);
    free(pool);
}

void pool_note_destroyed(struct pool *pool)
{
    pool->handle = NULL;
    remove_if_unused(pool);
}

void pool_count_block(uint32_t number, int change)
{
    struct pool *pool;
    LL_SEARCH_SCALAR(pools, pool, number, number);
    if (pool) {
        pool->blocks += change;
        remove_if_unused(pool);
    }
}

void pool_trim_to(struct pool *pool, cuuint64_t keep_bytes)
{
    if (pool->handle && keep_bytes < (cuuint64_t)pool_reserved_bytes(pool))
        DRIVER_RELAXED(cuMemPoolTrimTo, pool->handle, keep_bytes);
    pool_charge(pool, pool_reserved_bytes(pool));
}

void pools_recount(struct account *account)
{
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (pool->target.account == account)
            pool_charge(pool, pool_reserved_bytes(pool));
}

void pools_trim(struct account *account)
{
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (pool->target.account == account)
            pool_trim_to(pool, 0);
}

void pools_trim_to_thresholds(struct account *account)
{
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (pool->target.account == account)
            pool_trim_to(pool, pool->threshold);
}
