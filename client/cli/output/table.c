#include "table.h"

#include <libsmartcols/libsmartcols.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/base/errors.h"
#include "proto/values/text.h"
#include "terminal.h"

#define GAP "  "
#define ELLIPSIS "..."

enum {
    MAX_COLUMNS = 12,
    LEAST_CUT_WIDTH = 12,
    NOTE_INDENT = 5,
};

struct note {
    struct line_tag tag;
    const char *style; /* that of its first part */
    char text[2048];
};

struct table {
    const struct column *columns;
    size_t column_count;
    size_t widths[MAX_COLUMNS]; /* 0 for a column that is left out */

    struct libscols_table *cells; /* each line's user data is its note, if it has one */
    struct libscols_line *row;
    size_t filled; /* of the row's cells */
};

struct table *table_new(const struct column *columns)
{
    struct table *table = or_exit(calloc(1, sizeof(*table)));
    table->columns = columns;
    table->cells = or_exit(scols_new_table());
    scols_table_set_column_separator(table->cells, GAP);
    scols_table_enable_colors(table->cells, terminal_has_colour());
    /* Cells come escaped, and its own escaping would spoil their backslashes. */
    scols_table_enable_noencoding(table->cells, true);
    /* Its own fitting drops whichever columns come last, and differs between its versions. */
    scols_table_set_termforce(table->cells, SCOLS_TERMFORCE_NEVER);

    for (; columns->header && table->column_count < MAX_COLUMNS; columns++) {
        int flags = columns->flags & COLUMN_RIGHT ? SCOLS_FL_RIGHT : 0;
        struct libscols_column *column =
            or_exit(scols_table_new_column(table->cells, columns->header, 0, flags));
        scols_cell_set_color(scols_column_get_header(column), STYLE_BOLD);
        table->widths[table->column_count++] =
            columns->flags & COLUMN_OPTIONAL ? 0 : strlen(columns->header);
    }
    return table;
}

void table_add_row(struct table *table)
{
    table->row = or_exit(scols_table_new_line(table->cells, NULL));
    table->filled = 0;
}

static struct note *row_note(struct table *table)
{
    if (!table->row)
        table_add_row(table);
    if (!scols_line_get_userdata(table->row))
        scols_line_set_userdata(table->row, or_exit(calloc(1, sizeof(struct note))));
    return scols_line_get_userdata(table->row);
}

void table_add_tagged_row(struct table *table, struct line_tag tag)
{
    table_add_row(table);
    row_note(table)->tag = tag;
}

void table_add_text(struct table *table, const char *text)
{
    size_t column = table->filled++;
    if (!*text)
        return;
    char *shown = displayable(text);
    size_t width = MAX(text_width(shown), strlen(table->columns[column].header));
    table->widths[column] = MAX(table->widths[column], width);
    scols_line_refer_data(table->row, column, shown);
}

void table_add_cell(struct table *table, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    table_add_text(table, text);
}

void table_style_cell(struct table *table, const char *style)
{
    scols_cell_set_color(scols_line_get_cell(table->row, table->filled - 1), style);
}

void table_add_note(struct table *table, const char *style, const char *format, ...)
{
    struct note *note = row_note(table);
    if (*note->text)
        APPEND_TEXT(note->text, "; ");
    else
        note->style = style;

    size_t length = strlen(note->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note->text + length, sizeof(note->text) - length, format, arguments);
    va_end(arguments);
}

/* Where the last column starts. */
static size_t last_offset(const struct table *table)
{
    size_t offset = 0;
    for (size_t i = 0; i + 1 < table->column_count; i++)
        if (table->widths[i])
            offset += table->widths[i] + strlen(GAP);
    return offset;
}

static void cut_last_column(struct table *table, size_t width)
{
    struct libscols_iter *rows = or_exit(scols_new_iter(SCOLS_ITER_FORWARD));
    struct libscols_line *row;
    while (scols_table_next_line(table->cells, rows, &row) == 0) {
        struct libscols_cell *cell = scols_line_get_cell(row, table->column_count - 1);
        const char *text = scols_cell_get_data(cell);
        if (!text || text_width(text) <= width)
            continue;
        size_t kept = bytes_that_fit(text, width - strlen(ELLIPSIS));
        char *shorter = or_exit(malloc(kept + sizeof(ELLIPSIS)));
        memcpy(mempcpy(shorter, text, kept), ELLIPSIS, sizeof(ELLIPSIS));
        scols_cell_refer_data(cell, shorter);
    }
    scols_free_iter(rows);
}

static void fit(struct table *table, size_t room)
{
    size_t last = table->column_count - 1;
    bool cuttable = table->columns[last].flags & COLUMN_CUT;
    size_t least = cuttable ? MIN(table->widths[last], LEAST_CUT_WIDTH) : table->widths[last];

    for (size_t i = 0; i < last && last_offset(table) + least > room; i++)
        if (table->columns[i].flags & COLUMN_SPARE)
            table->widths[i] = 0;

    size_t offset = last_offset(table);
    if (table->widths[last] > least && offset + table->widths[last] > room)
        cut_last_column(table, offset + least < room ? room - offset : least);

    for (size_t i = 0; i <= last; i++)
        if (table->widths[i] == 0)
            scols_column_set_flags(scols_table_get_column(table->cells, i), SCOLS_FL_HIDDEN);
}

static void print_next_line(char **rest)
{
    const char *line = *rest ? strsep(rest, "\n") : "";
    size_t length = strlen(line);
    while (length > 0 && line[length - 1] == ' ')
        length--;
    print_line("%.*s", (int)length, line);
}

static void print_with_notes(struct table *table)
{
    char *text = NULL;
    scols_print_table_to_string(table->cells, &text);
    char *rest = or_exit(text);
    print_next_line(&rest);

    struct libscols_iter *rows = or_exit(scols_new_iter(SCOLS_ITER_FORWARD));
    struct libscols_line *row;
    while (scols_table_next_line(table->cells, rows, &row) == 0) {
        struct note *note = scols_line_get_userdata(row);
        tag_lines(note ? note->tag : (struct line_tag){0});
        print_next_line(&rest);
        if (note)
            print_wrapped(NOTE_INDENT, note->style, "%s", note->text);
        free(note);
    }
    tag_lines((struct line_tag){0});
    scols_free_iter(rows);
    free(text);
}

void table_finish(struct table *table)
{
    if (table->row) {
        fit(table, terminal_columns());
        print_with_notes(table);
    }
    scols_unref_table(table->cells);
    free(table);
}
