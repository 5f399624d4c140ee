/* What stdout can show: how wide it is, which characters, and whether in colour. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define STYLE_BOLD "\033[1m"
#define STYLE_DIM "\033[2m"
#define STYLE_RED "\033[31m"
#define STYLE_GREEN "\033[32m"
#define STYLE_YELLOW "\033[33m"
#define STYLE_MAGENTA "\033[35m"
#define STYLE_CYAN "\033[36m"
#define STYLE_PLAIN "\033[0m"

/* SIZE_MAX when stdout is not a terminal, since a file or a pipe should get everything. */
size_t terminal_columns(void);

bool terminal_has_colour(void);
bool terminal_has_utf8(void);

/* A copy, to be freed, with \xNN for each byte that the locale cannot show. */
char *displayable(const char *text);

/* The columns that displayable text takes. */
size_t text_width(const char *text);

/* How many bytes of displayable text fit in `columns`, in whole characters. */
size_t bytes_that_fit(const char *text, size_t columns);

/* What a line is about, so that `top` can put its cursor on it. */
struct line_tag {
    enum {
        TAG_NONE,
        TAG_TITLE,
        TAG_CARD,     /* `id` is its index */
        TAG_LEASE,    /* or a request */
        TAG_OUTSIDER, /* `id` is its card's index and its pid */
    } type;
    uint64_t id;
};

/* From now on, what this file prints goes to `take`, a line at a time, and not to stdout. */
void divert_lines(void (*take)(const char *line, struct line_tag tag, void *context),
                  void *context);

/* For the lines that follow. */
void tag_lines(struct line_tag tag);

/* Displayable text and styles, with no newline. */
void print_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* After a blank line. */
void print_title(const char *title);

/*
 * One line, broken between words where the terminal is too narrow. `style` may be NULL. Users' text
 * among the arguments must have been through escaped().
 */
void print_wrapped(int indent, const char *style, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
