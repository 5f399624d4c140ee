#include "memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "share.h"
#include "tests/simgpu/cuda/device.h"

/* A multiple of every host's page size. */
#define HEADER_BYTES (64 * KIB)

/* The start of a share's file. */
struct header {
    uint64_t machine_identity;
    uint32_t share;
    int card;
    int64_t bytes;
    struct charge charge;
    CUmemAllocationProp properties;
};

CUresult memory_create(struct memory *memory, int card, int64_t bytes)
{
    *memory = (struct memory){
        .card = card,
        .bytes = bytes,
        .charge = {.card = card, .kind = CHARGE_MEMORY},
    };
    return charge_set(&memory->charge, bytes) == CHARGE_OK ? CUDA_SUCCESS
                                                           : CUDA_ERROR_OUT_OF_MEMORY;
}

void memory_finish(struct memory *memory)
{
    if (memory->contents)
        munmap(memory->contents, memory->bytes);
    free(memory->written);
    if (memory->view.slot)
        charge_set(&memory->view, 0);
    if (memory->share && !memory->borrowed)
        charge_leave_share(&memory->charge, memory->share);
    else if (!memory->share && memory->charge.slot)
        charge_set(&memory->charge, 0);
}

/* A forked child gets no mapping, and so does not keep its parent's memory. */
static char *map_contents(int64_t bytes, int flags, int descriptor, off_t offset)
{
    void *contents =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, descriptor, offset);
    if (contents == MAP_FAILED)
        return NULL;
    madvise(contents, bytes, MADV_DONTFORK);
    madvise(contents, bytes, MADV_NOHUGEPAGE);
    return contents;
}

CUresult memory_reach(struct memory *memory, int64_t offset, int64_t bytes, bool writes,
                      char **host)
{
    if (memory->borrowed && share_collect(memory->share))
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    if (!memory->share) {
        if (!memory->written)
            memory->written = calloc(memory->bytes / PAGE_BYTES, sizeof(bool));
        if (!memory->contents)
            memory->contents = map_contents(memory->bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (!memory->written || !memory->contents)
            return CUDA_ERROR_OPERATING_SYSTEM;
        for (int64_t page = offset / PAGE_BYTES; writes && page * PAGE_BYTES < offset + bytes;
             page++)
            memory->written[page] = true;
    }
    *host = memory->contents + offset;
    return CUDA_SUCCESS;
}

bool memory_is_blank(const struct memory *memory, int64_t offset)
{
    return !memory->share && !(memory->written && memory->written[offset / PAGE_BYTES]);
}

CUresult memory_clear(struct memory *memory, int64_t offset, int64_t bytes)
{
    char *host;
    CUresult result = memory_reach(memory, offset, bytes, false, &host);
    if (!result && madvise(host, bytes, memory->share ? MADV_REMOVE : MADV_DONTNEED) != 0)
        memset(host, 0, bytes);
    return result;
}

static void show_in_nvml(struct memory *memory, int role)
{
    memory->view = (struct charge){.card = memory->card, .kind = CHARGE_VIEW};
    if (machine->switches.charge & role)
        charge_set(&memory->view, memory->bytes);
}

static bool write_share(const struct memory *memory, uint32_t share, int descriptor)
{
    struct header header = {machine->identity, share,          memory->card,
                            memory->bytes,     memory->charge, memory->properties};
    bool ok = ftruncate(descriptor, HEADER_BYTES + memory->bytes) == 0 &&
              pwrite(descriptor, &header, sizeof(header), 0) == sizeof(header);
    for (int64_t offset = 0; ok && memory->written && offset < memory->bytes; offset += PAGE_BYTES)
        if (memory->written[offset / PAGE_BYTES])
            ok = pwrite(descriptor, memory->contents + offset, PAGE_BYTES, HEADER_BYTES + offset) ==
                 PAGE_BYTES;
    return ok;
}

CUresult memory_export(struct memory *memory)
{
    if (memory->share)
        return CUDA_SUCCESS;
    uint32_t share = machine_next_number();
    int descriptor = share_create(share);
    if (descriptor < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    char *contents = write_share(memory, share, descriptor)
                         ? map_contents(memory->bytes, MAP_SHARED, descriptor, HEADER_BYTES)
                         : NULL;
    close(descriptor);
    if (!contents) {
        share_collect(share);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }

    if (memory->contents)
        munmap(memory->contents, memory->bytes);
    memory->contents = contents;
    memory->share = share;
    if (memory->card != NO_CARD)
        charge_give_to_share(&memory->charge, share);
    show_in_nvml(memory, CHARGE_EXPORTER);
    return CUDA_SUCCESS;
}

CUresult memory_import(struct memory *memory, int descriptor)
{
    struct header header;
    if (pread(descriptor, &header, sizeof(header), 0) != sizeof(header) ||
        header.machine_identity != machine->identity)
        return CUDA_ERROR_INVALID_VALUE;
    if (header.card != NO_CARD && device_of(header.card) < 0)
        return CUDA_ERROR_INVALID_DEVICE;
    char *contents = map_contents(header.bytes, MAP_SHARED, descriptor, HEADER_BYTES);
    if (!contents)
        return CUDA_ERROR_OPERATING_SYSTEM;

    *memory = (struct memory){
        .card = header.card,
        .bytes = header.bytes,
        .charge = header.charge,
        .contents = contents,
        .share = header.share,
        .properties = header.properties,
    };
    if (header.card != NO_CARD)
        memory->properties.location.id = device_of(header.card);
    show_in_nvml(memory, CHARGE_IMPORTER);
    return CUDA_SUCCESS;
}
