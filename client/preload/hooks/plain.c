/* Memory with an address and a context: plain, pitched, managed, and opened by IPC. */
#include "client/preload/account/draw.h"
#include "client/preload/account/lock.h"
#include "client/preload/account/slabs.h"
#include "client/preload/allocation/allocation.h"
#include "client/preload/driver/driver.h"
#include "contexts.h"

/* On every card so far. The true pitch is charged, so another would cost only a second draw. */
#define PITCH_ALIGNMENT 512

struct order {
    enum block_kind kind;
    CUdeviceptr *address;
    size_t width, height;
    unsigned int flags;
    bool filled; /* the driver has been asked already, and has given it */

    bool pitched;
    size_t *pitch;
    unsigned int element_bytes;
};

static CUresult ask_driver(struct order *order)
{
    if (order->filled) {
        order->filled = false;
        return CUDA_SUCCESS;
    }
    if (order->pitched)
        return DRIVER(cuMemAllocPitch_v2, order->address, order->pitch, order->width, order->height,
                      order->element_bytes);
    if (order->kind == BLOCK_MANAGED)
        return DRIVER(cuMemAllocManaged, order->address, order->width, order->flags);
    return DRIVER(cuMemAlloc_v2, order->address, order->width);
}

/* Closes the claim. False if the block took more than was claimed, and the lease has no room. */
static bool keep(const struct order *order, const struct target *target, struct claim *claim,
                 CUresult result)
{
    bool fits = true;
    books_lock();
    if (result == CUDA_SUCCESS) {
        int64_t bytes = product(order->pitched ? *order->pitch : order->width, order->height);
        struct block block = context_block(target, order->kind, *order->address, bytes);
        fits = claim_stretch(claim, block_cost(&block));
        bool in_slab = fits && block.kind == BLOCK_PLAIN &&
                       slab_add(target->account, target->context, block.owner, block.key, bytes);
        if (fits && !in_slab)
            block_add(&block);
        if (fits)
            refusal_note_allocation(claim->account, bytes);
    }
    claim_close(claim);
    books_unlock();
    return fits;
}

static CUresult allocate(struct order *order)
{
    struct target target = context_target();
    if (target.other_uuid && order->filled)
        DRIVER(cuMemFree_v2, *order->address);
    if (!target.account)
        return REFUSE_OR(target, ask_driver(order));

    /* A small block most often goes into a page that is there. If not, the margin has one. */
    int64_t bytes =
        product(round_up(order->width, order->pitched ? PITCH_ALIGNMENT : 1), order->height);
    struct claim claim = {target.account, .most_bytes = round_up(bytes, PAGE_BYTES),
                          .cacheable = CACHEABLE_BLOCK};
    claim.bytes = bytes < PAGE_BYTES ? 0 : claim.most_bytes;

    while (claim_open(&claim)) {
        /* Managed memory needs no room on the card, so no pause would help it. */
        CUresult result =
            order->kind == BLOCK_MANAGED ? ask_driver(order) : CLAIMED(&claim, ask_driver(order));
        if (keep(order, &target, &claim, result))
            return result;
        DRIVER(cuMemFree_v2, *order->address);
        *order->address = 0;
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAlloc_v2(CUdeviceptr *dptr, size_t bytesize)
{
    bool filled = bytesize < PAGE_BYTES && slabs_in_use() &&
                  DRIVER(cuMemAlloc_v2, dptr, bytesize) == CUDA_SUCCESS;
    if (!filled || !slab_count_in(*dptr, (int64_t)bytesize))
        return allocate(
            &(struct order){BLOCK_PLAIN, dptr, bytesize, .height = 1, .filled = filled});

    struct account *account = slab_account(*dptr);
    if (account->refusal.open) {
        books_lock();
        refusal_note_allocation(account, (int64_t)bytesize);
        account_settle(account);
        books_unlock();
    }
    return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned int flags)
{
    return allocate(&(struct order){BLOCK_MANAGED, dptr, bytesize, .height = 1, .flags = flags});
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *dptr, size_t *pPitch, size_t WidthInBytes, size_t Height,
                            unsigned int ElementSizeBytes)
{
    return allocate(&(struct order){BLOCK_PLAIN, dptr, WidthInBytes, Height, .pitched = true,
                                    .pitch = pPitch, .element_bytes = ElementSizeBytes});
}

/* Either free takes an address from either allocator. */
CUresult cuMemFree_v2(CUdeviceptr dptr)
{
    struct block block = block_free_begin(SPACE_ADDRESSES, dptr);
    return block_free_end(&block, DRIVER(cuMemFree_v2, dptr));
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
    struct block block = block_free_begin(SPACE_ADDRESSES, dptr);
    return block_free_end(&block, DRIVER(cuMemFreeAsync, dptr, hStream));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr dptr, CUstream hStream)
{
    return cuMemFreeAsync(dptr, or_per_thread(hStream));
}

static CUresult record_opened(CUresult result, const CUdeviceptr *address)
{
    struct target target = current_target();
    size_t bytes;
    if (result != CUDA_SUCCESS || !target.account ||
        DRIVER(cuMemGetAddressRange_v2, NULL, &bytes, *address) != CUDA_SUCCESS)
        return result;

    /* It may lie on a peer of the context's card. */
    int device;
    if (DRIVER(cuPointerGetAttribute, &device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, *address) ==
        CUDA_SUCCESS)
        target.account = device_target(device).account;
    if (!target.account)
        return result;

    books_lock();
    struct block *open = block_find(SPACE_ADDRESSES, *address);
    struct block block = context_block(&target, BLOCK_OPENED, *address, bounded(bytes));
    if (open && open->kind == BLOCK_OPENED)
        open->extra_opens++;
    else
        block_add(&block);
    account_settle(target.account);
    books_unlock();
    return result;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned int Flags)
{
    return record_opened(DRIVER(cuIpcOpenMemHandle, pdptr, handle, Flags), pdptr);
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned int Flags)
{
    return record_opened(DRIVER(cuIpcOpenMemHandle_v2, pdptr, handle, Flags), pdptr);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    struct block block = block_free_begin(SPACE_ADDRESSES, dptr);
    return block_free_end(&block, DRIVER(cuIpcCloseMemHandle, dptr));
}
