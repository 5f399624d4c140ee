#include "terminal.h"

#include <langinfo.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

#include "client/cli/base/errors.h"

enum {
    DEFAULT_COLUMNS = 80,
    MIN_COLUMNS = 40,
};

size_t terminal_columns(void)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0)
        return SIZE_MAX;
    if (size.ws_col == 0)
        return DEFAULT_COLUMNS;
    return size.ws_col < MIN_COLUMNS ? MIN_COLUMNS : size.ws_col;
}

bool terminal_has_colour(void)
{
    const char *no_colour = getenv("NO_COLOR");
    const char *type = getenv("TERM");
    return !(no_colour && *no_colour) && type && strcmp(type, "dumb") != 0 && isatty(STDOUT_FILENO);
}

bool terminal_has_utf8(void)
{
    return strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
}

struct character {
    size_t bytes;
    int columns; /* negative for a byte that cannot be shown */
};

static struct character first_character(const char *text)
{
    mbstate_t state = {0};
    wchar_t code;
    size_t bytes = mbrtowc(&code, text, MB_CUR_MAX, &state);
    if (bytes > MB_CUR_MAX || wcwidth(code) < 0)
        return (struct character){1, -1};
    return (struct character){bytes, wcwidth(code)};
}

char *make_displayable(const char *text)
{
    char *copy = or_exit(malloc(4 * strlen(text) + 1));
    char *out = copy;
    for (struct character next; *text; text += next.bytes) {
        next = first_character(text);
        if (next.columns < 0)
            out += sprintf(out, "\\x%02x", (unsigned char)*text);
        else
            out = mempcpy(out, text, next.bytes);
    }
    *out = '\0';
    return copy;
}

size_t text_width(const char *text)
{
    size_t columns = 0;
    for (struct character next; *text; text += next.bytes) {
        next = first_character(text);
        columns += (size_t)next.columns;
    }
    return columns;
}

size_t bytes_that_fit(const char *text, size_t columns)
{
    size_t bytes = 0;
    while (text[bytes]) {
        struct character next = first_character(text + bytes);
        if ((size_t)next.columns > columns)
            break;
        columns -= (size_t)next.columns;
        bytes += next.bytes;
    }
    return bytes;
}

static struct {
    void (*sink)(const char *line, struct line_tag tag, void *context);
    void *context;
    struct line_tag tag;
} redirection;

void redirect_lines(void (*sink)(const char *line, struct line_tag tag, void *context),
                    void *context)
{
    redirection.sink = sink;
    redirection.context = context;
}

void tag_lines(struct line_tag tag)
{
    redirection.tag = tag;
}

void print_line(const char *format, ...)
{
    char *line;
    va_list arguments;
    va_start(arguments, format);
    line = or_exit(vasprintf(&line, format, arguments) < 0 ? NULL : line);
    va_end(arguments);
    if (redirection.sink)
        redirection.sink(line, redirection.tag, redirection.context);
    else
        puts(line);
    free(line);
}

void print_title(const char *title)
{
    print_line("%s", "");
    tag_lines((struct line_tag){.type = TAG_TITLE});
    print_line("%s", title);
    tag_lines((struct line_tag){0});
}

void print_wrapped(int indent, const char *style, const char *format, ...)
{
    char raw[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof(raw), format, arguments);
    va_end(arguments);

    bool styled = style && terminal_has_colour();
    size_t width = terminal_columns() - (size_t)indent;
    char *text = make_displayable(raw);
    for (const char *rest = text; *rest;) {
        size_t length = bytes_that_fit(rest, width);
        const char *space = rest[length] ? memrchr(rest, ' ', length + 1) : NULL;
        if (space)
            length = (size_t)(space - rest);
        print_line("%*s%s%.*s%s", indent, "", styled ? style : "", (int)length, rest,
                   styled ? STYLE_PLAIN : "");
        rest += length + strspn(rest + length, " ");
    }
    free(text);
}
