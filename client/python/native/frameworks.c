/* The C entry points of PyTorch's and CuPy's allocators. Each block keeps its lease. */
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

#include "lease_ref.h"

static void *alloc_block(struct lease_ref *ref, size_t bytes, int device, void *stream)
{
    void *block = NULL;
    if (device == gpulease_device(ref->lease))
        gpulease_alloc(ref->lease, bytes, stream, &block);
    if (block)
        lease_ref_add(ref);
    return block;
}

static void free_block(struct lease_ref *ref, void *block, void *stream)
{
    if (block && gpulease_free(ref->lease, block, stream) == GPULEASE_OK)
        lease_ref_drop(ref);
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

EXPORTED void *alloc_on_default_stream(void *ref, size_t bytes, int device)
{
    return alloc_block(ref, bytes, device, NULL);
}

EXPORTED void free_when_idle(void *ref, void *block, int device)
{
    wait_for_device(device);
    free_block(ref, block, NULL);
}

/* torch.cuda.memory.CUDAPluggableAllocator. It passes no context, so each pool has its own pair. */

enum {
    SLOTS = 16,
    MAX_RETRIES = 16, /* a segment that can never fit must fail, however busy other threads are */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct slot {
    struct lease_ref *ref;
    long users;                     /* its pool, and each of its blocks */
    _Atomic unsigned long returned; /* how many segments have gone back to the lease */
} slots[SLOTS];

/* The slot's number, or -1 if all are taken. */
EXPORTED int torch_open_slot(struct lease_ref *ref)
{
    int number = SLOTS - 1;
    pthread_mutex_lock(&lock);
    while (number >= 0 && slots[number].ref)
        number--;
    if (number >= 0) {
        lease_ref_add(ref);
        slots[number] = (struct slot){.ref = ref, .users = 1};
    }
    pthread_mutex_unlock(&lock);
    return number;
}

/* Drops one of the slot's users. False while it has others, such as blocks. */
EXPORTED bool torch_close_slot(int number)
{
    struct slot *slot = &slots[number];
    pthread_mutex_lock(&lock);
    struct lease_ref *unused = --slot->users ? NULL : slot->ref;
    if (unused)
        slot->ref = NULL;
    pthread_mutex_unlock(&lock);
    if (unused)
        lease_ref_drop(unused);
    return unused;
}

static void (*_Atomic on_full_lease)(void);
static _Thread_local void *pin_stream;

/* Has `function` called when a lease is full, and the allocation tried again if it freed memory. */
EXPORTED void torch_on_full_lease(void (*function)(void))
{
    on_full_lease = function;
}

/*
 * Has this thread's segments for `stream` be pins: addresses with no device memory behind them.
 * PyTorch keeps each segment to one stream, so no tensor is put there if that stream runs nothing.
 */
EXPORTED void torch_use_for_pins(void *stream)
{
    pin_stream = stream;
}

static void *alloc_segment(struct slot *slot, size_t bytes, int device, void *stream)
{
    pthread_mutex_lock(&lock);
    void *block = !slot->ref                       ? NULL
                  : stream && stream == pin_stream ? malloc(1)
                                                   : alloc_block(slot->ref, bytes, device, stream);
    slot->users += block != NULL;
    pthread_mutex_unlock(&lock);
    return block;
}

/* Other threads may take what was freed. The lease is full only when nothing more can be freed. */
static void *torch_alloc(int number, size_t bytes, int device, void *stream)
{
    struct slot *slot = &slots[number];
    for (int retries = 0;; retries++) {
        unsigned long returned = slot->returned;
        void *block = alloc_segment(slot, bytes, device, stream);
        if (block || !on_full_lease || retries == MAX_RETRIES)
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
    struct lease_ref *ref = slots[number].ref;
    if ((uintptr_t)block - (uintptr_t)gpulease_ptr(ref->lease) < gpulease_bytes(ref->lease)) {
        free_block(ref, block, stream);
        slots[number].returned++;
    } else {
        free(block);
    }
    torch_close_slot(number);
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define TORCH_PAIR(number)                                                                 \
    EXPORTED void *torch_alloc_##number(size_t bytes, int device, void *stream)            \
    {                                                                                      \
        return torch_alloc(number, bytes, device, stream);                                 \
    }                                                                                      \
    EXPORTED void torch_free_##number(void *block, size_t bytes, int device, void *stream) \
    {                                                                                      \
        (void)bytes, (void)device;                                                         \
        torch_free(number, block, stream);                                                 \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
TORCH_PAIR(0) TORCH_PAIR(1) TORCH_PAIR(2) TORCH_PAIR(3) TORCH_PAIR(4) TORCH_PAIR(5)
TORCH_PAIR(6) TORCH_PAIR(7) TORCH_PAIR(8) TORCH_PAIR(9) TORCH_PAIR(10) TORCH_PAIR(11)
TORCH_PAIR(12) TORCH_PAIR(13) TORCH_PAIR(14) TORCH_PAIR(15)
