/* Arrays. They take memory as their tiled layout would, but cannot be copied to. */
#include "tests/simgpu/cuda/graphs/capture.h"

#define TILE_ROWS 8
#define MAX_WIDTH 131072
#define MAX_HEIGHT 65536
#define MAX_DEPTH 16384
#define CUBE_FACES 6

/* These have their memory mapped into them later. */
#define UNBACKED (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)

static const struct object_type array_type = {sizeof(struct block), heap_remove};
static const struct object_type mipmapped_type = {sizeof(struct block), heap_remove};

/* 0 for a format that the cards lack. */
static int64_t channel_bytes(CUarray_format format)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    default:
        return 0;
    }
}

static bool is_valid(const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    bool layered = shape->Flags & CUDA_ARRAY3D_LAYERED;
    if (shape->Flags & CUDA_ARRAY3D_CUBEMAP &&
        (shape->Width != shape->Height ||
         (layered ? shape->Depth % CUBE_FACES != 0 : shape->Depth != CUBE_FACES)))
        return false;
    if (layered ? !shape->Depth : shape->Depth && !shape->Height)
        return false;
    return channel_bytes(shape->Format) &&
           (shape->NumChannels == 1 || shape->NumChannels == 2 || shape->NumChannels == 4) &&
           shape->Width && shape->Width <= MAX_WIDTH && shape->Height <= MAX_HEIGHT &&
           shape->Depth <= MAX_DEPTH;
}

static int64_t shrunk(size_t extent, unsigned level)
{
    return extent >> level ? (int64_t)(extent >> level) : 1;
}

static int64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    bool has_layers = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    size_t extents = shape->Width | shape->Height | (has_layers ? 0 : shape->Depth);
    int64_t element_bytes = channel_bytes(shape->Format) * shape->NumChannels;
    int64_t bytes = 0;
    for (unsigned level = 0; level == 0 || (level < levels && extents >> level); level++) {
        int64_t row_bytes = round_up(shrunk(shape->Width, level) * element_bytes, BLOCK_ALIGNMENT);
        int64_t rows = shape->Height ? round_up(shrunk(shape->Height, level), TILE_ROWS) : 1;
        bytes += row_bytes * rows * shrunk(shape->Depth, has_layers ? 0 : level);
    }
    return bytes;
}

static CUresult create(const struct object_type *type, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                       unsigned levels, struct block **block)
{
    CUresult result =
        shape && is_valid(shape) ? capture_check_unsafe_call() : CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    size_t bytes = shape->Flags & UNBACKED ? 0 : array_bytes(shape, levels);
    return context_allocate(type, REGION_ARRAY, bytes, block);
}

static CUresult destroy(const struct object_type *type, void *handle)
{
    CUresult result =
        object_find(type, handle) ? capture_check_unsafe_call() : CUDA_ERROR_INVALID_HANDLE;
    if (!result)
        object_free(handle);
    return result;
}

DRIVER_CALL(cuArray3DCreate_v2, IN_CONTEXT, (CUarray *, handle),
            (const CUDA_ARRAY3D_DESCRIPTOR *, shape))
{
    struct block *block;
    CUresult result = handle ? create(&array_type, shape, 1, &block) : CUDA_ERROR_INVALID_VALUE;
    return result ? result : ANSWER(handle, (CUarray)block);
}

DRIVER_CALL(cuArrayCreate_v2, IN_CONTEXT, (CUarray *, handle),
            (const CUDA_ARRAY_DESCRIPTOR *, flat))
{
    if (!flat)
        return CUDA_ERROR_INVALID_VALUE;
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width,  flat->Height,      0,
                                     flat->Format, flat->NumChannels, 0};
    return do_cuArray3DCreate_v2(handle, &shape);
}

DRIVER_CALL(cuArrayDestroy, IN_CONTEXT, (CUarray, handle))
{
    return destroy(&array_type, handle);
}

DRIVER_CALL(cuMipmappedArrayCreate, IN_CONTEXT, (CUmipmappedArray *, handle),
            (const CUDA_ARRAY3D_DESCRIPTOR *, shape), (unsigned, levels))
{
    struct block *block;
    CUresult result =
        handle ? create(&mipmapped_type, shape, levels, &block) : CUDA_ERROR_INVALID_VALUE;
    return result ? result : ANSWER(handle, (CUmipmappedArray)block);
}

DRIVER_CALL(cuMipmappedArrayDestroy, IN_CONTEXT, (CUmipmappedArray, handle))
{
    return destroy(&mipmapped_type, handle);
}
