/* The C entry points of PyTorch's and CuPy's allocators. Each block keeps its lease. */
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

#include "lease_ref.h"

static void *take_block(struct hold *hold, size_t bytes, int device, void *stream)
{
    void *block = NULL;
    if (device == gpulease_device(hold->lease))
        gpulease_alloc(hold->lease, bytes, stream, &block);
    if (block)
        hold_take(hold);
    return block;
}

static void give_block(struct hold *hold, void *block, void *stream)
{
    if (block && gpulease_free(hold->lease, block, stream) == GPULEASE_OK)
        hold_drop(hold);
}

/*
 * For cupy.cuda.CFunctionAllocator and Numba. They name no stream, and count on a free to wait for
 * the device, as cudaFree does.
 */

static void wait_for_device(int ordinal)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
#define DRIVER(symbol) ((__typeof__(&(symbol)))dlsym(driver, #symbol))
    CUdevice device;
    CUcontext context;
    if (!DRIVER(cuDeviceGet)(&device, ordinal) &&
        !DRIVER(cuDevicePrimaryCtxRetain)(&context, device)) {
        DRIVER(cuCtxPushCurrent_v2)(context);
        DRIVER(cuCtxSynchronize)();
        DRIVER(cuCtxPopCurrent_v2)(&context);
        DRIVER(cuDevicePrimaryCtxRelease_v2)(device);
    }
    dlclose(driver);
}

EXPORTED void *alloc_on_default_stream(void *hold, size_t bytes, int device);
EXPORTED void free_when_idle(void *hold, void *block, int device);

void *alloc_on_default_stream(void *hold, size_t bytes, int device)
{
    return take_block(hold, bytes, device, NULL);
}

void free_when_idle(void *hold, void *block, int device)
{
    wait_for_device(device);
    give_block(hold, block, NULL);
}

/* torch.cuda.memory.CUDAPluggableAllocator. It passes no context, so each pool has its own pair. */

enum {
    SLOTS = 16,
    MOST_RETRIES = 16, /* a segment that can never fit must fail, however busy other threads are */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct slot {
    struct hold *hold;
    long users;                     /* its pool, and its blocks */
    _Atomic unsigned long returned; /* how many segments have gone back to the lease */
} slots[SLOTS];

/* The slot's number, or -1 if all are taken. */
EXPORTED int torch_open_slot(struct hold *hold);

/* False while it still has blocks. */
EXPORTED bool torch_close_slot(int number);

/* Has `function` called when a lease has no room, and the allocation tried again if it made any. */
EXPORTED void torch_on_full_lease(void (*function)(void));

/*
 * Has this thread's segments for `stream` be pins: addresses with no device memory behind them.
 * PyTorch keeps each segment to one stream, so no tensor is put there if that stream runs nothing.
 */
EXPORTED void torch_use_for_pins(void *stream);

int torch_open_slot(struct hold *hold)
{
    int number = SLOTS - 1;
    pthread_mutex_lock(&lock);
    while (number >= 0 && slots[number].hold)
        number--;
    if (number >= 0) {
        hold_take(hold);
        slots[number] = (struct slot){.hold = hold, .users = 1};
    }
    pthread_mutex_unlock(&lock);
    return number;
}

bool torch_close_slot(int number)
{
    struct slot *slot = &slots[number];
    pthread_mutex_lock(&lock);
    struct hold *unused = --slot->users ? NULL : slot->hold;
    if (unused)
        slot->hold = NULL;
    pthread_mutex_unlock(&lock);
    if (unused)
        hold_drop(unused);
    return unused;
}

static void (*_Atomic on_full_lease)(void);
static _Thread_local void *pin_stream;

void torch_on_full_lease(void (*function)(void))
{
    on_full_lease = function;
}

void torch_use_for_pins(void *stream)
{
    pin_stream = stream;
}

static void *take_segment(struct slot *slot, size_t bytes, int device, void *stream)
{
    pthread_mutex_lock(&lock);
    void *block = !slot->hold                      ? NULL
                  : stream && stream == pin_stream ? malloc(1)
                                                   : take_block(slot->hold, bytes, device, stream);
    slot->users += block != NULL;
    pthread_mutex_unlock(&lock);
    return block;
}

/* Other threads can fill the room that was made. The lease is full when no more can be made. */
static void *torch_alloc(int number, size_t bytes, int device, void *stream)
{
    struct slot *slot = &slots[number];
    for (int retries = 0;; retries++) {
        unsigned long returned = slot->returned;
        void *block = take_segment(slot, bytes, device, stream);
        if (block || !on_full_lease || retries == MOST_RETRIES)
            return block;
        on_full_lease();
        if (slot->returned == returned)
            return NULL;
    }
}

static void torch_free(int number, void *block, void *stream)
{
    if (!block)
        return;
    struct hold *hold = slots[number].hold;
    if ((uintptr_t)block - (uintptr_t)gpulease_ptr(hold->lease) < gpulease_bytes(hold->lease)) {
        give_block(hold, block, stream);
        slots[number].returned++;
    } else {
        free(block);
    }
    torch_close_slot(number);
}

#define TORCH_PAIR(number)                                                                  \
    EXPORTED void *torch_alloc_##number(size_t bytes, int device, void *stream);            \
    EXPORTED void torch_free_##number(void *block, size_t bytes, int device, void *stream); \
    void *torch_alloc_##number(size_t bytes, int device, void *stream)                      \
    {                                                                                       \
        return torch_alloc(number, bytes, device, stream);                                  \
    }                                                                                       \
    void torch_free_##number(void *block, size_t bytes, int device, void *stream)           \
    {                                                                                       \
        (void)bytes, (void)device;                                                          \
        torch_free(number, block, stream);                                                  \
    }

/* clang-format off */
TORCH_PAIR(0) TORCH_PAIR(1) TORCH_PAIR(2) TORCH_PAIR(3) TORCH_PAIR(4) TORCH_PAIR(5)
TORCH_PAIR(6) TORCH_PAIR(7) TORCH_PAIR(8) TORCH_PAIR(9) TORCH_PAIR(10) TORCH_PAIR(11)
TORCH_PAIR(12) TORCH_PAIR(13) TORCH_PAIR(14) TORCH_PAIR(15)
