/* Plain allocations, and what the driver says of the card and of a pointer. */
#include "tests/simgpu/cuda/device.h"
#include "tests/simgpu/cuda/graphs/capture.h"

static const struct object_type block_type = {sizeof(struct block), heap_remove};

DRIVER_CALL(cuMemGetInfo_v2, IN_CONTEXT, (size_t *, free_bytes), (size_t *, total_bytes))
{
    int card = context_current_card();
    if (free_bytes)
        *free_bytes = machine->cards[card].total_bytes - card_used_bytes(card);
    if (total_bytes)
        *total_bytes = machine->cards[card].total_bytes;
    return CUDA_SUCCESS;
}

DRIVER_CALL(cuMemAlloc_v2, IN_CONTEXT, (CUdeviceptr *, pointer), (size_t, bytes))
{
    struct block *block;
    CUresult result = pointer && bytes ? capture_check_unsafe_call() : CUDA_ERROR_INVALID_VALUE;
    if (!result)
        result = context_allocate(&block_type, REGION_PLAIN, bytes, &block);
    return result ? result : ANSWER(pointer, block->region.span.base);
}

DRIVER_CALL(cuMemAllocPitch_v2, IN_CONTEXT, (CUdeviceptr *, pointer), (size_t *, pitch),
            (size_t, width_bytes), (size_t, height), (unsigned, element_bytes))
{
    if (!pitch || (element_bytes != 4 && element_bytes != 8 && element_bytes != 16))
        return CUDA_ERROR_INVALID_VALUE;
    if (width_bytes > MAX_CARD_BYTES)
        return CUDA_ERROR_OUT_OF_MEMORY;
    size_t row_bytes = round_up((int64_t)width_bytes, BLOCK_ALIGNMENT);
    size_t bytes;
    if (__builtin_mul_overflow(row_bytes, height, &bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = do_cuMemAlloc_v2(pointer, bytes);
    return result ? result : ANSWER(pitch, row_bytes);
}

/* The pointer tells the context, so none need be current. */
DRIVER_CALL(cuMemFree_v2, card_of_address(pointer), (CUdeviceptr, pointer))
{
    CUresult result = capture_check_unsafe_call();
    return result || !pointer ? result : region_free(pointer);
}

/* The forms with 32-bit sizes serve only a kind of context that can no longer be made. */

DRIVER_CALL(cuMemGetInfo, IN_CONTEXT, (unsigned *, free_bytes), (unsigned *, total_bytes))
{
    return CUDA_ERROR_INVALID_CONTEXT;
}

DRIVER_CALL(cuMemAlloc, IN_CONTEXT, (CUdeviceptr_v1 *, pointer), (unsigned, bytes))
{
    return CUDA_ERROR_INVALID_CONTEXT;
}

DRIVER_CALL(cuMemFree, IN_CONTEXT, (CUdeviceptr_v1, pointer))
{
    return CUDA_ERROR_INVALID_CONTEXT;
}

DRIVER_CALL(cuMemGetAddressRange_v2, IN_CONTEXT, (CUdeviceptr *, base), (size_t *, bytes),
            (CUdeviceptr, pointer))
{
    const struct region *region = region_at(pointer);
    if (!region)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = region->span.base;
    if (bytes)
        *bytes = region->span.bytes;
    return CUDA_SUCCESS;
}

DRIVER_CALL(cuPointerGetAttribute, NO_CARD, (void *, value), (CUpointer_attribute, attribute),
            (CUdeviceptr, pointer))
{
    const struct region *region = region_at(pointer);
    if (!region)
        return CUDA_ERROR_INVALID_VALUE;
    bool on_host = region->kind == REGION_PINNED || region->kind == REGION_REGISTERED;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER((CUcontext *)value, region->context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER((unsigned *)value, on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER((CUdeviceptr *)value, pointer);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return region->memory ? CUDA_ERROR_INVALID_VALUE : ANSWER((void **)value, (void *)pointer);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return ANSWER((unsigned *)value, region->kind == REGION_MANAGED);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER((int *)value, device_of(region->card));
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return ANSWER((unsigned *)value, region->kind == REGION_PLAIN);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return ANSWER((CUdeviceptr *)value, region->span.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return ANSWER((size_t *)value, region->span.bytes);
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}
