#include "transfer.h"

#include <string.h>
#include <sys/param.h>

#include "tests/simgpu/cuda/memory/region.h"

static CUresult check_place(struct place place, size_t bytes, bool writes, int card)
{
    const struct region *region = region_at(place.address);
    if (!region)
        return place.address && place.side != SIDE_DEVICE ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    if ((place.side == SIDE_HOST && region->memory) || !regions_cover(place.address, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    for (; region && region->kind == REGION_MAPPED && region->span.base < place.address + bytes;
         region = region_at(end_of(region)))
        if (!((writes ? region->writers : region->readers) >> card & 1))
            return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

static int64_t offset_in_memory(const struct region *region, CUdeviceptr address)
{
    return region->offset + (int64_t)(address - region->span.base);
}

/* Finds the host's address for a checked place, and cuts `bytes` to what lies together there. */
static CUresult reach(CUdeviceptr address, size_t *bytes, bool writes, char **host)
{
    struct region *region = region_at(address);
    *host = (char *)address;
    if (!region || !region->memory)
        return CUDA_SUCCESS;
    if (*bytes > end_of(region) - address)
        *bytes = end_of(region) - address;
    return memory_reach(region->memory, offset_in_memory(region, address), (int64_t)*bytes, writes,
                        host);
}

static bool is_blank(CUdeviceptr address)
{
    const struct region *region = region_at(address);
    return region && region->memory &&
           memory_is_blank(region->memory, offset_in_memory(region, address));
}

static size_t rest_of_page(CUdeviceptr address)
{
    return PAGE_BYTES - address % PAGE_BYTES;
}

static CUresult copy_piece(CUdeviceptr to, CUdeviceptr from, size_t *bytes)
{
    *bytes = MIN(*bytes, rest_of_page(from));
    if (is_blank(from) && is_blank(to))
        return CUDA_SUCCESS;
    char *source;
    char *target;
    CUresult result = reach(from, bytes, false, &source);
    if (!result)
        result = reach(to, bytes, true, &target);
    if (!result)
        memmove(target, source, *bytes);
    return result;
}

static CUresult fill_piece(const struct transfer *fill, CUdeviceptr to, size_t *bytes)
{
    if (!fill->pattern && is_blank(to))
        return CUDA_SUCCESS;
    struct region *region = region_at(to);
    if (!fill->pattern && *bytes == PAGE_BYTES && region->memory)
        return memory_clear(region->memory, offset_in_memory(region, to), PAGE_BYTES);

    char *target;
    CUresult result = reach(to, bytes, true, &target);
    if (result)
        return result;
    memcpy(target, &fill->pattern, fill->pattern_bytes);
    for (size_t done = fill->pattern_bytes; done < *bytes; done *= 2)
        memcpy(target + done, target, done < *bytes - done ? done : *bytes - done);
    return CUDA_SUCCESS;
}

CUresult transfer_check(const struct transfer *transfer, int card)
{
    if (!transfer->bytes)
        return CUDA_SUCCESS;
    CUresult result = check_place(transfer->to, transfer->bytes, true, card);
    if (!result && !transfer->pattern_bytes)
        result = check_place(transfer->from, transfer->bytes, false, card);
    return result;
}

/* Page by page, so that zeroing or copying what was never written takes none of the host's RAM. */
CUresult transfer_run(const struct transfer *transfer, int card)
{
    CUresult result = transfer_check(transfer, card);
    for (size_t done = 0, bytes; !result && done < transfer->bytes; done += bytes) {
        CUdeviceptr to = transfer->to.address + done;
        bytes = MIN(transfer->bytes - done, rest_of_page(to));
        result = transfer->pattern_bytes ? fill_piece(transfer, to, &bytes)
                                         : copy_piece(to, transfer->from.address + done, &bytes);
    }
    return result;
}
