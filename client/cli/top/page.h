/* All that `top` has to show, as lines, and the cursor's place among them. It draws nothing. */
#pragma once

#include "client/cli/output/terminal.h"
#include "proto/wire.h"

enum order {
    ORDER_SIZE,
    ORDER_USED,
    ORDER_AGE,
    ORDER_USER,
    ORDER_GPU,
    ORDER_COUNT
};

/* As parse_choice() takes them. */
#define ORDER_NAMES "size|used|age|user|gpu"

struct choices {
    enum order order;
    bool mine;
};

struct line {
    char *text; /* displayable, with terminal.h's styles */
    struct line_tag tag;
};

/* Start from zero. */
struct page {
    struct line *lines;
    int count, capacity;
    int height;
    int pinned; /* the first lines, which never scroll: the cards, unless there are too many */
    int first;  /* the line that is shown after those */
    int cursor; /* the first line of the row that it is on, or -1 if there is none */
    bool moved; /* it then follows its row, and otherwise stays at the top */
};

/* Replaces the lines, for a window of `height`. */
void page_compose(struct page *page, const PB(GetStatusReply) *status, struct choices choices,
                  int height);
void page_free(struct page *page);

const char *order_name(enum order order);

/* To the next row that is at least so many lines down, or up if negative, or else to the last. */
void page_move(struct page *page, int lines);

/* To the first row of the next table, or back to the top. */
void page_next_table(struct page *page);

/* What that row of the window shows, or NULL. A table that is scrolled keeps its header. */
const struct line *page_line(const struct page *page, int row);

/* What the cursor is on. */
struct line_tag page_selection(const struct page *page);
