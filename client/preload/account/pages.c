#include "pages.h"

#include "client/preload/base/table.h"

/* A page that blocks cover only in part, and so may share. */
struct page {
    uint64_t key;
    int64_t blocks;
};

static struct table pages = TABLE_OF(struct page);

/*
 * Adds `change` to a page's count of blocks. True if the page gets its first block or loses its
 * last. With a `change` of 0, true if the page has none.
 */
static bool count_in_page(const struct account *account, enum use use, uint64_t address, int change)
{
    /* The low bits keep apart two cards that get the same address, one just after the other. */
    uint64_t key = address | (uint64_t)(account->position + 1) << 8 | use;
    struct page *page = change > 0 ? table_put(&pages, key) : table_find(&pages, key);
    if (!page)
        return change == 0;

    page->blocks += change;
    if (page->blocks > 0)
        return change > 0 && page->blocks == 1;
    table_remove(&pages, page);
    return true;
}

/* The bytes of the pages that come into use or go out of use. Only the two ends can be shared. */
static int64_t count_pages(const struct account *account, enum use use, uint64_t start,
                           uint64_t end, int change)
{
    int64_t bytes = 0;
    if (start % PAGE_BYTES) {
        start -= start % PAGE_BYTES;
        bytes += count_in_page(account, use, start, change) * PAGE_BYTES;
        start += PAGE_BYTES;
    }
    if (end > start && end % PAGE_BYTES) {
        end -= end % PAGE_BYTES;
        bytes += count_in_page(account, use, end, change) * PAGE_BYTES;
    }
    return bytes + (end > start ? (int64_t)(end - start) : 0);
}

int64_t pages_cost(const struct account *account, enum use use, uint64_t address, int64_t bytes)
{
    return count_pages(account, use, address, address + bytes, 0);
}

void pages_charge(struct account *account, enum use use, uint64_t address, int64_t bytes,
                  int change)
{
    account_add(account, use, change * count_pages(account, use, address, address + bytes, change));
}
