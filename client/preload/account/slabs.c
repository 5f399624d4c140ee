#include "slabs.h"

#include <utlist.h>

#include "client/preload/driver/driver.h"
#include "pages.h"

enum {
    SLAB_COUNT = 1 << 15, /* so pages within 64 GiB of each other never want the same one */
    MOST_EMPTIED = 8,
};

/* A slab's state is its page's address, or 0 for none, with these in the low bits. */
enum {
    BLOCKS = (1 << 16) - 1,
    EMPTIED = 1 << 16,  /* it is in that list, though it may have filled again */
    STRANGER = 1 << 17, /* not every address in it is one of its blocks */
    CLOSED = 1 << 18,   /* its context is going, and another may get its address at any moment */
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

static struct slab *live;
static struct slab *_Atomic emptied;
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

static bool is_for(uint64_t state, uint64_t address)
{
    return page_of(state) && page_of(state) == page_of(address);
}

bool slabs_in_use(void)
{
    return in_use;
}

/* The driver has had an empty page back, and may have given its address to another context. */
static bool is_in_its_context(const struct slab *slab)
{
    CUcontext context;
    return DRIVER(cuCtxGetCurrent, &context) == CUDA_SUCCESS && context == slab->context;
}

static bool count_in(uint64_t address, bool trusted)
{
    struct slab *slab = slab_of(address);
    uint64_t state = slab->state;
    do {
        if (!is_for(state, address) || (state & BLOCKS) == BLOCKS ||
            !(trusted || (!(state & CLOSED) && (state & BLOCKS || is_in_its_context(slab)))))
            return false;
    } while (!atomic_compare_exchange_weak(&slab->state, &state, state + 1));
    return true;
}

bool slab_count_in(uint64_t address, int64_t bytes)
{
    return page_of(address + bytes - 1) == page_of(address) && count_in(address, false);
}

struct account *slab_account(uint64_t address)
{
    return account_at(slab_of(address)->position);
}

static bool count_out(uint64_t address, uint64_t unless)
{
    struct slab *slab = slab_of(address);
    uint64_t state = slab->state;
    uint64_t after;
    do {
        if (!is_for(state, address) || !(state & BLOCKS) || state & unless)
            return false;
        after = (state - 1) | ((state & BLOCKS) == 1 ? EMPTIED : 0);
    } while (!atomic_compare_exchange_weak(&slab->state, &state, after));

    if ((after ^ state) & EMPTIED) {
        emptied_count++;
        slab->next_emptied = emptied;
        while (!atomic_compare_exchange_weak(&emptied, &slab->next_emptied, slab)) {
        }
    }
    return true;
}

bool slab_count_out(uint64_t address)
{
    return count_out(address, STRANGER);
}

bool slab_remove(uint64_t address)
{
    return count_out(address, 0);
}

void slab_undo_free(uint64_t address)
{
    count_in(address, true);
}

bool many_slabs_are_empty(void)
{
    return emptied_count > MOST_EMPTIED;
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
        return slab_count_in(address, bytes);
    if (page_of(address + bytes - 1) != page || !pages_cost(account, USE_DEVICE, address, bytes))
        return false;

    slab->context = context;
    slab->owner = owner;
    slab->position = account->position;
    charge_slab(slab, page, 1);
    DL_APPEND(live, slab);
    slab->state = page | 1;
    in_use = true;
    return true;
}

void slab_note_stranger(uint64_t address)
{
    struct slab *slab = slab_of(address);
    if (is_for(slab->state, address))
        slab->state |= STRANGER;
}

static void retire(struct slab *slab, uint64_t state)
{
    charge_slab(slab, page_of(state), -1);
    DL_DELETE(live, slab);
}

void slabs_drop_empty(void)
{
    if (!emptied || !counting())
        return;
    for (struct slab *slab = atomic_exchange(&emptied, NULL), *next; slab; slab = next) {
        next = slab->next_emptied;
        emptied_count--;
        uint64_t state = slab->state;
        while (!atomic_compare_exchange_weak(&slab->state, &state,
                                             state & BLOCKS ? state & ~(uint64_t)EMPTIED : 0)) {
        }
        if (page_of(state) && !(state & BLOCKS))
            retire(slab, state);
    }
}

void slabs_close_context(const struct account *account, uint32_t owner)
{
    struct slab *slab;
    DL_FOREACH (live, slab)
        if (slab->position == account->position && slab->owner == owner)
            slab->state |= CLOSED;
}

void slabs_drop_context(const struct account *account, uint32_t owner)
{
    struct slab *slab;
    struct slab *next;
    DL_FOREACH_SAFE (live, slab, next)
        if (slab->position == account->position && slab->owner == owner)
            retire(slab, atomic_fetch_and(&slab->state, EMPTIED));
}
