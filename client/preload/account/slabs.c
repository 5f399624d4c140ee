#include "slabs.h"

#include <utlist.h>

#include "client/preload/driver/driver.h"
#include "pages.h"

enum {
    SLAB_COUNT = 1 << 15, /* so pages within 64 GiB of each other get different slabs */
    MAX_EMPTIED = 8,
};

/* A slab's state is its page's address, or 0 for none, with these in the low bits. */
enum {
    COUNT_MASK = (1 << 16) - 1,
    EMPTIED = 1 << 16,           /* in `emptied_slabs`, though it may have filled again */
    HAS_FOREIGN_BLOCK = 1 << 17, /* the page also has a block that the slab does not count */
    CLOSED = 1 << 18,            /* its context is being destroyed, and another may get the page */
};

/* A cache line each, for threads that work in neighbouring pages. */
static struct slab {
    _Alignas(64) _Atomic uint64_t state;
    CUcontext _Atomic context;
    struct slab *next_emptied;
    struct slab *prev, *next;
    uint32_t owner;
    uint8_t position;
} slabs[SLAB_COUNT];

static struct slab *live_slabs;
static struct slab *_Atomic emptied_slabs;
static atomic_int emptied_count;
static atomic_bool in_use;

static uint64_t page_of(uint64_t address)
{
    return address & ~(uint64_t)(PAGE_BYTES - 1);
}

static struct slab *slab_of(uint64_t address)
{
    return &slabs[address / PAGE_BYTES % SLAB_COUNT];
}

static bool is_for_page(uint64_t state, uint64_t address)
{
    return page_of(state) && page_of(state) == page_of(address);
}

bool slabs_in_use(void)
{
    return in_use;
}

/* An empty page goes back to the driver, which may give its address to another context. */
static bool takes_new_blocks(const struct slab *slab, uint64_t state)
{
    if (state & CLOSED)
        return false;
    CUcontext context;
    return state & COUNT_MASK ||
           (DRIVER(cuCtxGetCurrent, &context) == CUDA_SUCCESS && context == slab->context);
}

static bool increment_count(uint64_t address, bool is_undo)
{
    struct slab *slab = slab_of(address);
    uint64_t state = slab->state;
    do {
        if (!is_for_page(state, address) || (state & COUNT_MASK) == COUNT_MASK ||
            !(is_undo || takes_new_blocks(slab, state)))
            return false;
    } while (!atomic_compare_exchange_weak(&slab->state, &state, state + 1));
    return true;
}

bool slab_try_add(uint64_t address, int64_t bytes)
{
    return page_of(address + bytes - 1) == page_of(address) && increment_count(address, false);
}

struct account *slab_account(uint64_t address)
{
    return account_at(slab_of(address)->position);
}

static bool decrement_count(uint64_t address, uint64_t forbidden_flags)
{
    struct slab *slab = slab_of(address);
    uint64_t state = slab->state;
    uint64_t after;
    do {
        if (!is_for_page(state, address) || !(state & COUNT_MASK) || state & forbidden_flags)
            return false;
        after = (state - 1) | ((state & COUNT_MASK) == 1 ? EMPTIED : 0);
    } while (!atomic_compare_exchange_weak(&slab->state, &state, after));

    if ((after ^ state) & EMPTIED) {
        emptied_count++;
        slab->next_emptied = emptied_slabs;
        while (!atomic_compare_exchange_weak(&emptied_slabs, &slab->next_emptied, slab)) {
        }
    }
    return true;
}

bool slab_try_remove(uint64_t address)
{
    return decrement_count(address, HAS_FOREIGN_BLOCK);
}

bool slab_remove(uint64_t address)
{
    return decrement_count(address, 0);
}

void slab_undo_free(uint64_t address)
{
    increment_count(address, true);
}

bool many_slabs_are_empty(void)
{
    return emptied_count > MAX_EMPTIED;
}

/* A slab is charged as one block of one byte would be. */
static void charge_slab(const struct slab *slab, uint64_t page, int change)
{
    pages_charge(account_at(slab->position), USE_DEVICE, page, 1, change);
}

bool slab_add(const struct account *account, CUcontext context, uint32_t owner, uint64_t address,
              int64_t bytes)
{
    struct slab *slab = slab_of(address);
    uint64_t page = page_of(address);
    if (bytes >= PAGE_BYTES || !page)
        return false;
    if (slab->state)
        return slab_try_add(address, bytes);
    if (page_of(address + bytes - 1) != page || !pages_cost(account, USE_DEVICE, address, bytes))
        return false;

    slab->context = context;
    slab->owner = owner;
    slab->position = account->position;
    charge_slab(slab, page, 1);
    DL_APPEND(live_slabs, slab);
    slab->state = page | 1;
    in_use = true;
    return true;
}

void slab_note_foreign_block(uint64_t address)
{
    struct slab *slab = slab_of(address);
    if (is_for_page(slab->state, address))
        slab->state |= HAS_FOREIGN_BLOCK;
}

static void remove_slab(struct slab *slab, uint64_t state)
{
    charge_slab(slab, page_of(state), -1);
    DL_DELETE(live_slabs, slab);
}

void slabs_drop_empty(void)
{
    if (!emptied_slabs || !is_tracking())
        return;
    for (struct slab *slab = atomic_exchange(&emptied_slabs, NULL), *next; slab; slab = next) {
        next = slab->next_emptied;
        emptied_count--;
        uint64_t state = slab->state;
        while (!atomic_compare_exchange_weak(&slab->state, &state,
                                             state & COUNT_MASK ? state & ~(uint64_t)EMPTIED : 0)) {
        }
        if (page_of(state) && !(state & COUNT_MASK))
            remove_slab(slab, state);
    }
}

void slabs_close_context(const struct account *account, uint32_t owner)
{
    struct slab *slab;
    DL_FOREACH (live_slabs, slab)
        if (slab->position == account->position && slab->owner == owner)
            slab->state |= CLOSED;
}

void slabs_drop_context(const struct account *account, uint32_t owner)
{
    struct slab *slab;
    struct slab *next;
    DL_FOREACH_SAFE (live_slabs, slab, next)
        if (slab->position == account->position && slab->owner == owner)
            remove_slab(slab, atomic_fetch_and(&slab->state, EMPTIED));
}
