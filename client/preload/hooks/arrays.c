/* The hooks of arrays. The driver does not give their sizes, so those are estimated. */
#include <sys/param.h>

#include "client/preload/account/lock.h"
#include "client/preload/allocation/allocation.h"
#include "client/preload/driver/driver.h"
#include "contexts.h"

/* For one element with all its channels. */
static int64_t element_bits(const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    int64_t channels = shape->NumChannels;
    switch (shape->Format) {
    case CU_AD_FORMAT_BC1_UNORM ... CU_AD_FORMAT_BC1_UNORM_SRGB:
    case CU_AD_FORMAT_BC4_UNORM ... CU_AD_FORMAT_BC4_SNORM:
        return 4;
    case CU_AD_FORMAT_BC2_UNORM ... CU_AD_FORMAT_BC3_UNORM_SRGB:
    case CU_AD_FORMAT_BC5_UNORM ... CU_AD_FORMAT_BC7_UNORM_SRGB:
        return 8;
    case CU_AD_FORMAT_NV12:
        return 12;
    case CU_AD_FORMAT_UNORM_INT_101010_2:
        return 32;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 32 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
    case CU_AD_FORMAT_UNORM_INT16X1 ... CU_AD_FORMAT_UNORM_INT16X4:
    case CU_AD_FORMAT_SNORM_INT16X1 ... CU_AD_FORMAT_SNORM_INT16X4:
        return 16 * channels;
    default: /* eight bits a channel, and about that for the other video formats */
        return 8 * channels;
    }
}

static int64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned int levels)
{
    /* These get their memory later, from cuMemCreate. */
    if (!shape || shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0;

    bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    size_t width = shape->Width, height = shape->Height, depth = shape->Depth;
    int64_t bytes = 0;
    do {
        int64_t elements =
            multiply_bytes(multiply_bytes(MAX(width, 1), MAX(height, 1)), MAX(depth, 1));
        bytes += multiply_bytes(elements, element_bits(shape)) / 8;
        width /= 2;
        height /= 2;
        depth /= layered ? 1 : 2;
    } while (levels-- > 1 && (width || height || (depth && !layered)));
    return round_up(bytes, bytes < PAGE_BYTES / 2 ? 512 : PAGE_BYTES);
}

static CUresult record_array(const struct target *target, struct allocation *allocation,
                             CUresult result, const void *handle, int64_t bytes)
{
    lock_accounts();
    if (result == CUDA_SUCCESS) {
        struct block block = make_block(target, BLOCK_OPAQUE, (uintptr_t)handle, bytes);
        block_add(&block);
        refusal_note_allocation(allocation->account, bytes);
    }
    allocation_end(allocation);
    unlock_accounts();
    return result;
}

#define CREATE(size, symbol, handle, ...)                                                  \
    struct target target = context_target();                                               \
    if (!target.account || !(handle))                                                      \
        return REFUSE_OR_CALL(target, DRIVER(symbol, handle, __VA_ARGS__));                \
    int64_t bytes = (size);                                                                \
    struct allocation allocation = {target.account, bytes,                                 \
                                    .worst_case_bytes = round_up(bytes, PAGE_BYTES)};      \
    if (!allocation_begin(&allocation))                                                    \
        return CUDA_ERROR_OUT_OF_MEMORY;                                                   \
    CUresult result = CALL_WITH_RETRIES(&allocation, DRIVER(symbol, handle, __VA_ARGS__)); \
    return record_array(&target, &allocation, result, *(handle), bytes)

static int64_t flat_array_bytes(const CUDA_ARRAY_DESCRIPTOR *flat)
{
    if (!flat)
        return 0;
    return array_bytes(&(CUDA_ARRAY3D_DESCRIPTOR){flat->Width, flat->Height, .Format = flat->Format,
                                                  .NumChannels = flat->NumChannels},
                       1);
}

CUresult cuArrayCreate_v2(CUarray *pHandle, const CUDA_ARRAY_DESCRIPTOR *pAllocateArray)
{
    CREATE(flat_array_bytes(pAllocateArray), cuArrayCreate_v2, pHandle, pAllocateArray);
}

CUresult cuArray3DCreate_v2(CUarray *pHandle, const CUDA_ARRAY3D_DESCRIPTOR *pAllocateArray)
{
    CREATE(array_bytes(pAllocateArray, 1), cuArray3DCreate_v2, pHandle, pAllocateArray);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *pHandle,
                                const CUDA_ARRAY3D_DESCRIPTOR *pMipmappedArrayDesc,
                                unsigned int numMipmapLevels)
{
    CREATE(array_bytes(pMipmappedArrayDesc, numMipmapLevels), cuMipmappedArrayCreate, pHandle,
           pMipmappedArrayDesc, numMipmapLevels);
}

CUresult cuArrayDestroy(CUarray hArray)
{
    struct block block = block_free_begin(SPACE_HANDLES, (uintptr_t)hArray);
    return block_free_end(&block, DRIVER(cuArrayDestroy, hArray));
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray hMipmappedArray)
{
    struct block block = block_free_begin(SPACE_HANDLES, (uintptr_t)hMipmappedArray);
    return block_free_end(&block, DRIVER(cuMipmappedArrayDestroy, hMipmappedArray));
}
