#include "region.h"

#include <search.h>
#include <sys/mman.h>

static void *spans;

int span_compare(const void *left, const void *right)
{
    const struct span *a = left;
    const struct span *b = right;
    if (a->base < b->base)
        return b->base - a->base >= (uint64_t)a->bytes ? -1 : 0;
    return a->base - b->base >= (uint64_t)b->bytes;
}

static CUdeviceptr map_nothing(CUdeviceptr hint, int64_t bytes)
{
    void *start =
        mmap((void *)hint, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? 0 : (CUdeviceptr)start;
}

CUdeviceptr addresses_take(int64_t bytes, int64_t alignment, CUdeviceptr hint)
{
    CUdeviceptr start = map_nothing(hint, bytes);
    if (start % alignment == 0)
        return start;
    addresses_give_back((struct span){start, bytes});

    start = map_nothing(0, bytes + alignment);
    if (!start)
        return 0;
    int64_t skipped = round_up((int64_t)start, alignment) - (int64_t)start;
    addresses_give_back((struct span){start, skipped});
    addresses_give_back((struct span){start + skipped + bytes, alignment - skipped});
    return start + skipped;
}

void addresses_give_back(struct span span)
{
    if (span.base && span.bytes)
        munmap((void *)span.base, span.bytes);
}

bool region_add(struct region *region)
{
    struct span **found = tsearch(&region->span, &spans, span_compare);
    return found && *found == &region->span;
}

void region_remove(struct region *region)
{
    if (region_at(region->span.base) == region)
        tdelete(&region->span, &spans, span_compare);
}

struct region *region_at(CUdeviceptr address)
{
    char **found = tfind(&(struct span){address, 1}, &spans, span_compare);
    return found ? (struct region *)(*found - offsetof(struct region, span)) : NULL;
}

int card_of_address(CUdeviceptr address)
{
    const struct region *region = region_at(address);
    return region ? region->card : NO_CARD;
}

void *region_starting(CUdeviceptr address, enum region_kind kind)
{
    struct region *region = region_at(address);
    return region && region->kind == kind && region->span.base == address ? region : NULL;
}

CUresult region_free(CUdeviceptr address)
{
    struct region *region = region_at(address);
    if (!region || region->span.base != address ||
        (region->kind != REGION_PLAIN && region->kind != REGION_MANAGED &&
         region->kind != REGION_POOLED && region->kind != REGION_GRAPH))
        return CUDA_ERROR_INVALID_VALUE;
    object_free(region);
    return CUDA_SUCCESS;
}

bool regions_cover(CUdeviceptr address, size_t bytes)
{
    const struct region *region = region_at(address);
    while (region && end_of(region) - address < bytes)
        region =
            region->kind == REGION_MAPPED ? region_starting(end_of(region), REGION_MAPPED) : NULL;
    return region;
}
