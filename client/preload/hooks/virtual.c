/* cuMemCreate's memory, which belongs to no context and lasts while any handle or mapping does. */
#include <stdlib.h>
#include <utlist.h>

#include "client/preload/account/draw.h"
#include "client/preload/account/lock.h"
#include "client/preload/allocation/allocation.h"
#include "client/preload/allocation/caching_allocator.h"
#include "client/preload/base/table.h"
#include "client/preload/driver/driver.h"
#include "client/preload/tracking/target.h"

struct memory {
    struct account *account;
    enum use use;
    int64_t bytes; /* for an import, 0 until a mapping shows it */
    int references;
};

/* A handle, or the address of a mapping. */
struct reference {
    uint64_t key;
    struct memory *memory;
    uint64_t amount; /* how many times the handle is held, or the length of the mapping */
};

static struct table handles = TABLE_OF(struct reference);
static struct table mappings = TABLE_OF(struct reference);

static void let_go(struct memory *memory)
{
    if (--memory->references > 0)
        return;
    account_add(memory->account, memory->use, -memory->bytes);
    free(memory);
}

static void refer(struct table *table, uint64_t key, struct memory *memory, uint64_t amount)
{
    struct reference *reference = table_put(table, key);
    if (!reference)
        return;
    if (!reference->memory) {
        reference->memory = memory;
        memory->references++;
    }
    reference->amount += amount;
}

static void record(CUmemGenericAllocationHandle handle, struct account *account, enum use use,
                   int64_t bytes)
{
    struct memory *memory = malloc(sizeof(*memory));
    if (!memory)
        return;
    *memory = (struct memory){account, use, bytes, .references = 1};
    account_add(account, use, bytes);
    refer(&handles, handle, memory, 1);
    let_go(memory);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    struct target target = prop ? location_target(&prop->location) : device_target(-1);
    if (!target.account)
        return REFUSE_OR(target, DRIVER(cuMemCreate, handle, size, prop, flags));

    struct claim claim = {target.account, .bytes = bounded(size), .cacheable = CACHEABLE_PIECE};
    if (!claim_open(&claim))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = CLAIMED(&claim, DRIVER(cuMemCreate, handle, size, prop, flags));

    books_lock();
    if (result == CUDA_SUCCESS) {
        record(*handle, target.account, USE_DEVICE, bounded(size));
        refusal_note_allocation(target.account, bounded(size));
    }
    claim_close(&claim);
    books_unlock();
    return result;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    CUresult result = DRIVER(cuMemImportFromShareableHandle, handle, osHandle, shHandleType);
    CUmemAllocationProp prop;
    if (result != CUDA_SUCCESS || !counting() ||
        DRIVER(cuMemGetAllocationPropertiesFromHandle, &prop, *handle) != CUDA_SUCCESS)
        return result;

    struct account *account = location_target(&prop.location).account;
    if (account) {
        books_lock();
        record(*handle, account, USE_SHARED, 0);
        books_unlock();
    }
    return result;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    CUresult result = DRIVER(cuMemMap, ptr, size, offset, handle, flags);
    if (result != CUDA_SUCCESS || !counting())
        return result;

    caching_note_mapping();
    books_lock();
    const struct reference *held = table_find(&handles, handle);
    if (held) {
        struct memory *memory = held->memory;
        refer(&mappings, ptr, memory, size);
        if (!memory->bytes) {
            memory->bytes = bounded(size);
            account_add(memory->account, memory->use, memory->bytes);
            account_settle(memory->account);
        }
    }
    books_unlock();
    return result;
}

/* A scan, when the address is inside a mapping: it is nearly always the start of one. */
static const struct reference *mapping_around(uint64_t address)
{
    const struct reference *mapping = table_find(&mappings, address);
    for (size_t slot = 0; !mapping && slot < mappings.capacity; slot++) {
        mapping = table_slot(&mappings, slot);
        if (mapping && address - mapping->key >= mapping->amount)
            mapping = NULL;
    }
    return mapping;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
    CUresult result = DRIVER(cuMemRetainAllocationHandle, handle, addr);
    if (result != CUDA_SUCCESS || !counting())
        return result;

    books_lock();
    const struct reference *known = table_find(&handles, *handle);
    if (!known)
        known = mapping_around((uintptr_t)addr);
    if (known)
        refer(&handles, *handle, known->memory, 1);
    books_unlock();
    return result;
}

/*
 * References on their way out. As with a block, the key is given up before the driver can hand it
 * to another thread, and the memory is credited afterwards.
 */
struct leaving {
    struct reference reference;
    struct leaving *next;
};

static void take_out(struct table *table, struct reference *reference, uint64_t amount,
                     struct leaving **list)
{
    struct leaving *leaving = malloc(sizeof(*leaving));
    if (leaving) {
        leaving->reference = (struct reference){reference->key, reference->memory, amount};
        reference->memory->references++;
        LL_PREPEND(*list, leaving);
    }
    reference->amount -= amount;
    if (!reference->amount) {
        let_go(reference->memory);
        table_remove(table, reference);
    }
}

static CUresult finish_leaving(struct table *table, struct leaving *list, CUresult result)
{
    if (!list)
        return result;

    books_lock();
    struct leaving *leaving, *next;
    LL_FOREACH_SAFE (list, leaving, next) {
        const struct reference *reference = &leaving->reference;
        if (result != CUDA_SUCCESS)
            refer(table, reference->key, reference->memory, reference->amount);
        let_go(reference->memory);
        free(leaving);
    }
    for (int i = 0; i < this_job()->gpu_count; i++)
        account_settle(account_at(i));
    books_unlock();
    return result;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    struct leaving *list = NULL;
    if (counting()) {
        books_lock();
        struct reference *held = table_find(&handles, handle);
        if (held)
            take_out(&handles, held, 1, &list);
        books_unlock();
    }
    return finish_leaving(&handles, list, DRIVER(cuMemRelease, handle));
}

/* One call may cover many mappings that lie side by side, and host memory between them. */
static struct leaving *take_out_range(uint64_t start, uint64_t length)
{
    struct leaving *list = NULL;
    uint64_t covered = 0;
    for (struct reference *next;
         covered < length && (next = table_find(&mappings, start + covered));) {
        covered += next->amount;
        take_out(&mappings, next, next->amount, &list);
    }
    for (size_t slot = 0; covered < length && slot < mappings.capacity; slot++)
        for (struct reference *next;
             (next = table_slot(&mappings, slot)) && next->key - start < length;)
            take_out(&mappings, next, next->amount, &list);
    return list;
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    struct leaving *list = NULL;
    if (counting()) {
        books_lock();
        list = take_out_range(ptr, size);
        books_unlock();
    }
    return finish_leaving(&mappings, list, DRIVER(cuMemUnmap, ptr, size));
}
