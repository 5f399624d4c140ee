/* Aligned tables on stdout, fitted to the terminal if there is one. */
#pragma once

#include "proto/values/text.h"
#include "terminal.h"

enum {
    COLUMN_RIGHT = 1 << 0,
    COLUMN_OPTIONAL = 1 << 1, /* left out when all its cells are empty */
    COLUMN_SPARE = 1 << 2,    /* left out, from the left, while the terminal is too narrow */
    COLUMN_CUT = 1 << 3,      /* shortened when it still is; for the last column only */
};

struct column {
    const char *header;
    unsigned flags;
};

struct table;

/* `columns` ends with an empty one, and must outlast the table. */
struct table *table_new(const struct column *columns);

void table_add_row(struct table *table);
void table_add_tagged_row(struct table *table, struct line_tag tag);

/* Fills the row's next cell. Users' text must have been through escaped(), here and in a note. */
void table_add_text(struct table *table, const char *text);
void table_add_number(struct table *table, int64_t number);

/* One of terminal.h's styles, for the cell that was filled last. */
void table_style_cell(struct table *table, const char *style);

/* A sentence under the row, for what is too long for a cell. A second is joined to the first. */
void table_add_note(struct table *table, const char *style, const char *text);

/* Prints the table, unless it has no rows, and frees it. */
void table_finish(struct table *table);
