/* Printing lines within what stdout can show: its width, its characters and its colours. */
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
char *make_displayable(const char *text);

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

/* Sends each line that the functions below print to `sink`. NULL sends them to stdout again. */
void redirect_lines(void (*sink)(const char *line, struct line_tag tag, void *context),
                    void *context);

/* Sets the tag of the lines that follow. */
void tag_lines(struct line_tag tag);

/* Prints displayable text and styles, and adds a newline. */
void print_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Prints a blank line first. */
void print_title(const char *title);

/*
 * Prints one line, wrapped between words if the terminal is too narrow. `style` may be NULL. Pass
 * users' text through escaped() first.
 */
void print_wrapped(int indent, const char *style, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
