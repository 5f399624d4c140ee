/* The memory that the broker holds on a card: escrow chunks, and buffers. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "device.h"

#define PIECE_BYTES GIB

_Static_assert(sizeof(CUipcMemHandle) == sizeof(((struct buffer_handles *)0)->ipc_handle), "");

static CUresult block_create(struct device *device, int64_t bytes, bool for_export, block *made)
{
    if (device->traits.classic_handles)
        return checked(device, "cuMemAlloc", driver.allocate(made, (size_t)bytes));

    CUmemAllocationProp properties = device->properties;
    if (!for_export) {
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_NONE;
        properties.allocFlags.gpuDirectRDMACapable = 0;
    }
    return checked(device, "cuMemCreate", driver.create(made, (size_t)bytes, &properties, 0));
}

/* If the driver will not take it back, the next sample counts it as outside use. */
static void block_release(const struct device *device, block made)
{
    if (device->traits.classic_handles)
        driver.free(made);
    else
        driver.release(made);
}

static CUresult out_of_host_memory(struct device *device)
{
    return checked(device, "malloc", CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult escrow_adjust(struct device *device, int64_t hold_bytes)
{
    size_t count = (size_t)(hold_bytes / CHUNK_BYTES);
    while (device->chunk_count > count)
        block_release(device, device->chunks[--device->chunk_count]);

    if (count > device->chunk_capacity) {
        block *chunks = reallocarray(device->chunks, count, sizeof(*chunks));
        if (!chunks)
            return out_of_host_memory(device);
        device->chunks = chunks;
        device->chunk_capacity = count;
    }
    for (; device->chunk_count < count; device->chunk_count++) {
        CUresult result =
            block_create(device, CHUNK_BYTES, false, &device->chunks[device->chunk_count]);
        if (result != CUDA_SUCCESS)
            return result;
    }
    return CUDA_SUCCESS;
}

void buffer_destroy(struct device *device, struct buffer *buffer)
{
    for (size_t i = 0; i < buffer->handles.piece_count; i++)
        close(buffer->handles.fds[i]);
    for (size_t i = 0; i < buffer->block_count; i++)
        block_release(device, buffer->blocks[i]);
    free(buffer);
}

/* cuMemAlloc may hand back pages that this process freed, which the driver has not scrubbed. */
static CUresult export_classic(struct device *device, struct buffer *buffer, int64_t bytes)
{
    CUipcMemHandle handle;
    CUresult result =
        checked(device, "cuMemsetD8", driver.fill(buffer->blocks[0], 0, (size_t)bytes));
    if (result == CUDA_SUCCESS)
        result = checked(device, "cuCtxSynchronize", driver.synchronize());
    if (result == CUDA_SUCCESS)
        result =
            checked(device, "cuIpcGetMemHandle", driver.ipc_handle(&handle, buffer->blocks[0]));
    if (result == CUDA_SUCCESS)
        memcpy(buffer->handles.ipc_handle, &handle, sizeof(handle));
    return result;
}

static CUresult export_piece(struct device *device, struct buffer *buffer, int64_t bytes)
{
    struct buffer_handles *handles = &buffer->handles;
    int *fd = &handles->fds[handles->piece_count];
    CUresult result = checked(device, "cuMemExportToShareableHandle",
                              driver.export_handle(fd, buffer->blocks[handles->piece_count],
                                                   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    if (result == CUDA_SUCCESS)
        handles->piece_bytes[handles->piece_count++] = (uint64_t)bytes;
    return result;
}

/* Escrow is freed one piece at a time, so that an outsider never finds much free. */
static CUresult add_piece(struct device *device, struct buffer *buffer, int64_t bytes,
                          int64_t hold_bytes)
{
    int64_t held_bytes = (int64_t)device->chunk_count * CHUNK_BYTES;
    escrow_adjust(device, max(hold_bytes, held_bytes - bytes));

    CUresult result = block_create(device, bytes, true, &buffer->blocks[buffer->block_count]);
    if (result != CUDA_SUCCESS)
        return result;
    buffer->block_count++;
    return device->traits.classic_handles ? export_classic(device, buffer, bytes)
                                          : export_piece(device, buffer, bytes);
}

CUresult buffer_make(struct device *device, int64_t bytes, int64_t hold_bytes, struct buffer **made)
{
    struct buffer *buffer = calloc(1, sizeof(*buffer));
    if (!buffer)
        return out_of_host_memory(device);

    int64_t piece_bytes = device->traits.classic_handles ? bytes : PIECE_BYTES;
    while (piece_bytes * MAX_BUFFER_PIECES < bytes)
        piece_bytes *= 2;

    int64_t held_bytes = (int64_t)device->chunk_count * CHUNK_BYTES;
    for (int64_t left_bytes = bytes; left_bytes > 0; left_bytes -= piece_bytes) {
        CUresult result = add_piece(device, buffer, min(left_bytes, piece_bytes), hold_bytes);
        if (result != CUDA_SUCCESS) {
            const char *failed_call = device->failed_call;
            buffer_destroy(device, buffer);
            escrow_adjust(device, held_bytes);
            return checked(device, failed_call, result);
        }
    }
    *made = buffer;
    return escrow_adjust(device, hold_bytes);
}
