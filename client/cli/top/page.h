/* The lines that `top` shows, and the cursor's place among them. Nothing here uses the terminal. */
#pragma once

#include "client/cli/output/terminal.h"
#include "proto/wire.h"

enum sort_key {
    SORT_SIZE,
    SORT_USED,
    SORT_AGE,
    SORT_USER,
    SORT_GPU,
    SORT_KEY_COUNT
};

/* As parse_choice() takes them. */
#define SORT_KEY_NAMES "size|used|age|user|gpu"

struct view_options {
    enum sort_key sort_key;
    bool mine;
};

struct line {
    char *text; /* displayable, with terminal.h's styles */
    struct line_tag tag;
};

/* Initialise with zeros. */
struct page {
    struct line *lines;
    int count, capacity;
    int height;
    int pinned; /* how many lines never scroll: the cards, unless there are too many */
    int first;  /* the first line that is shown after the pinned ones */
    int cursor; /* the first line of the selected row, or -1 */
    bool moved; /* once moved, the cursor follows its row; until then it stays at the top */
};

/* Replaces the lines, for a window of `height`. */
void page_build(struct page *page, const PB(GetStatusReply) *status, struct view_options view,
                int height);
void page_free(struct page *page);

/* A sink for redirect_lines(), whose context is a page. */
void page_append_line(const char *text, struct line_tag tag, void *context);

const char *sort_key_name(enum sort_key sort_key);

/* Moves the cursor down by at least `lines`, or up if negative, or as far as it can go. */
void page_move(struct page *page, int lines);

/* Moves the cursor to the first row of the next table, or back to the top. */
void page_next_table(struct page *page);

/* What that row of the window shows, or NULL. A table that is scrolled keeps its header. */
const struct line *page_line(const struct page *page, int row);

/* What the cursor is on. */
struct line_tag page_selection(const struct page *page);
