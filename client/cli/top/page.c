#include "page.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/cli/base/errors.h"
#include "client/cli/output/usage_bar.h"
#include "client/cli/views/holders.h"
#include "client/cli/views/machine.h"
#include "proto/values/text.h"

enum {
    BESIDE_BAR_COLUMNS = 64 /* the rest of a card's row */
};

/* What is shown */

const char *sort_key_name(enum sort_key sort_key)
{
    static const char *const names[SORT_KEY_COUNT] = {"size", "used", "age", "user", "GPU"};
    return names[sort_key];
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static uint64_t total_bytes(const PB(Lease) *lease, enum sort_key sort_key)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < lease->n_gpus; i++)
        bytes += sort_key == SORT_USED ? lease->gpus[i]->used_bytes : lease->gpus[i]->bytes;
    return bytes;
}

static int compare_leases(const void *left, const void *right, void *context)
{
    const PB(Lease) *a = *(PB(Lease) *const *)left, *b = *(PB(Lease) *const *)right;
    enum sort_key sort_key = *(enum sort_key *)context;
    int result = 0;
    if (sort_key == SORT_SIZE || sort_key == SORT_USED)
        result = COMPARE(total_bytes(b, sort_key), total_bytes(a, sort_key));
    else if (sort_key == SORT_AGE)
        result = COMPARE(a->granted_unix_ms, b->granted_unix_ms);
    else if (sort_key == SORT_USER)
        result = strcmp(a->user, b->user);
    else if (a->n_gpus && b->n_gpus)
        result = COMPARE(a->gpus[0]->index, b->gpus[0]->index);
    return result ? result : COMPARE(a->id, b->id);
}

static int compare_outsiders(const void *left, const void *right, void *context)
{
    const PB(Outsider) *a = *(PB(Outsider) *const *)left, *b = *(PB(Outsider) *const *)right;
    enum sort_key sort_key = *(enum sort_key *)context;
    int result = 0;
    if (sort_key == SORT_SIZE || sort_key == SORT_USED)
        result = COMPARE(b->bytes, a->bytes);
    else if (sort_key == SORT_USER)
        result = strcmp(a->user, b->user);
    result = result ? result : COMPARE(a->gpu_index, b->gpu_index);
    return result ? result : COMPARE(a->pid, b->pid);
}

static PB(Lease) **filter_leases(PB(Lease) *const *leases, size_t *count, bool mine)
{
    PB(Lease) **chosen = or_exit(calloc(*count + 1, sizeof(void *)));
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++)
        if (!mine || leases[i]->uid == geteuid())
            chosen[kept++] = leases[i];
    *count = kept;
    return chosen;
}

/* The broker shows the uid of an account that has no name. */
static bool is_my_name(const char *name)
{
    static struct text own;
    if (!*own.text) {
        const struct passwd *account = getpwuid(geteuid());
        own = account ? format_text("%s", account->pw_name) : format_text("%u", geteuid());
    }
    return strcmp(name, own.text) == 0;
}

static PB(Outsider) **filter_outsiders(PB(Outsider) *const *outsiders, size_t *count, bool mine)
{
    PB(Outsider) **chosen = or_exit(calloc(*count + 1, sizeof(void *)));
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++)
        if (!mine || is_my_name(outsiders[i]->user))
            chosen[kept++] = outsiders[i];
    *count = kept;
    return chosen;
}

void page_append_line(const char *text, struct line_tag tag, void *context)
{
    struct page *page = context;
    if (page->count == page->capacity) {
        page->capacity = 2 * page->capacity + 64;
        page->lines =
            or_exit(reallocarray(page->lines, (size_t)page->capacity, sizeof(*page->lines)));
    }
    page->lines[page->count++] = (struct line){or_exit(strdup(text)), tag};
}

/* A table's cell has only one style, so the bar is replaced by one with a style for each part. */
static void colour_bar(struct line *line, const PB(Gpu) *gpu, int cells)
{
    struct bar_text bar = usage_bar(gpu, cells, false);
    const char *start = *bar.text ? strstr(line->text, bar.text) : NULL;
    char *text;
    if (start && asprintf(&text, "%.*s" STYLE_PLAIN "%s%s", (int)(start - line->text), line->text,
                          usage_bar(gpu, cells, true).text, start + strlen(bar.text)) >= 0) {
        free(line->text);
        line->text = text;
    }
}

static void add_cards(struct page *page, const PB(GetStatusReply) *status)
{
    size_t columns = MIN(terminal_columns(), (size_t)MAX_BAR_CELLS + BESIDE_BAR_COLUMNS);
    int cells = MAX(BAR_CELLS, (int)columns - BESIDE_BAR_COLUMNS);
    print_gpus(status, cells);
    for (struct line *line = page->lines; line < page->lines + page->count; line++)
        for (size_t i = 0; terminal_has_colour() && i < status->n_gpus; i++)
            if (line->tag.type == TAG_CARD && line->tag.id == status->gpus[i]->index)
                colour_bar(line, status->gpus[i], cells);
    print_line("%*s%s", BAR_COLUMN, "", usage_bar_legend(terminal_has_colour()).text);
}

static void add_holders(const PB(GetStatusReply) *status, struct view_options view)
{
    PB(GetStatusReply) shown = *status;
    shown.leases = filter_leases(status->leases, &shown.n_leases, view.mine);
    shown.outsiders = filter_outsiders(status->outsiders, &shown.n_outsiders, view.mine);
    shown.queue = filter_leases(status->queue, &shown.n_queue, view.mine);
    qsort_r(shown.leases, shown.n_leases, sizeof(void *), compare_leases, &view.sort_key);
    qsort_r(shown.outsiders, shown.n_outsiders, sizeof(void *), compare_outsiders, &view.sort_key);

    print_leases("Leases", shown.leases, shown.n_leases, shown.now_unix_ms);
    print_outsiders(shown.outsiders, shown.n_outsiders);
    print_queue(&shown);
    if (shown.n_leases + shown.n_queue == 0) {
        print_line("%s", "");
        print_line(view.mine ? "You have no lease, and wait for none."
                             : "No leases, and nobody is waiting.");
    }
    free(shown.leases);
    free(shown.outsiders);
    free(shown.queue);
}

/* The cursor */

static bool is_same_row(struct line_tag a, struct line_tag b)
{
    return a.type == b.type && a.id == b.id;
}

static bool is_row_start(const struct page *page, int number)
{
    struct line_tag tag = page->lines[number].tag;
    return number >= page->pinned && tag.type != TAG_NONE && tag.type != TAG_TITLE &&
           (number == 0 || !is_same_row(tag, page->lines[number - 1].tag));
}

/* The first line from `number`, in the direction of `step`, that starts a row; or -1. */
static int find_row(const struct page *page, int number, int step)
{
    for (; number >= 0 && number < page->count; number += step)
        if (is_row_start(page, number))
            return number;
    return -1;
}

/* Also shows what fits of the row's table header, its other cards and its note. */
static void scroll_to_cursor(struct page *page)
{
    int visible_lines = MAX(page->height - page->pinned, 1);
    if (page->cursor >= 0) {
        int top = page->cursor, end = page->cursor + 1;
        while (top > page->pinned && (page->lines[top - 1].tag.type == TAG_NONE ||
                                      page->lines[top - 1].tag.type == TAG_TITLE))
            top--;
        while (end < page->count && is_same_row(page->lines[end].tag, page_selection(page)))
            end++;
        if (find_row(page, end, 1) < 0)
            end = page->count;
        int above = page->cursor - (visible_lines > 1); /* leaves a line for the table's header */
        page->first = MIN(MAX(MIN(page->first, top), end - visible_lines), above);
    }
    page->first = MAX(MIN(page->first, page->count - visible_lines), page->pinned);
}

static void place_cursor(struct page *page, int number, int step)
{
    number = MAX(MIN(number, page->count - 1), 0);
    page->cursor = find_row(page, number, step);
    if (page->cursor < 0)
        page->cursor = find_row(page, number, -step);
    scroll_to_cursor(page);
}

void page_move(struct page *page, int lines)
{
    page->moved = true;
    place_cursor(page, page->cursor + lines, lines < 0 ? -1 : 1);
}

void page_next_table(struct page *page)
{
    int title = MAX(page->cursor, 0);
    while (title < page->count && page->lines[title].tag.type != TAG_TITLE)
        title++;
    page->moved = true;
    page->first = title < page->count ? title : 0;
    place_cursor(page, page->first, 1);
}

const struct line *page_line(const struct page *page, int row)
{
    int number = row < page->pinned ? row : page->first + row - page->pinned;
    if (number >= page->count)
        return NULL;
    const struct line *line = &page->lines[number];
    if (row != page->pinned || number == page->cursor || line->tag.type == TAG_TITLE)
        return line;
    while (line > page->lines && line->tag.type != TAG_NONE)
        line--;
    return line;
}

struct line_tag page_selection(const struct page *page)
{
    return page->count && page->cursor >= 0 ? page->lines[page->cursor].tag : (struct line_tag){0};
}

static void clear_lines(struct page *page)
{
    while (page->count)
        free(page->lines[--page->count].text);
}

void page_build(struct page *page, const PB(GetStatusReply) *status, struct view_options view,
                int height)
{
    struct line_tag selected = page_selection(page);
    clear_lines(page);
    redirect_lines(page_append_line, page);
    add_cards(page, status);
    page->height = height;
    page->pinned = page->count <= height * 2 / 3 ? page->count : 0;
    add_holders(status, view);
    redirect_lines(NULL, NULL);

    int number = page->moved ? page->cursor : 0;
    for (int i = 0; page->moved && i < page->count; i++)
        if (is_row_start(page, i) && is_same_row(page->lines[i].tag, selected))
            number = i;
    place_cursor(page, number, 1);
}

void page_free(struct page *page)
{
    clear_lines(page);
    free(page->lines);
}
