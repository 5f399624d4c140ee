#include "screen.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/cli/base/signals.h"
#include "proto/values/text.h"

enum {
    ESCAPE_DELAY_MS = 50,
    COLOUR_COUNT = 8,
    MAX_FOOTER_LINES = 6,
};

static SCREEN *screen;
static bool coloured;

bool screen_open(struct problem *problem)
{
    const char *type = getenv("TERM");
    screen = newterm(NULL, stdout, stdin);
    if (!screen || !tigetstr("cup")) {
        screen_close();
        return problem_set(problem,
                           "top cannot draw on a terminal of type %s: set TERM to one that this "
                           "machine knows, such as xterm, or use 'gpubroker status'",
                           quoted(type ? type : "").text);
    }
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(ESCAPE_DELAY_MS);

    coloured = terminal_has_colour() && has_colors() && start_color() == OK;
    short background = coloured && use_default_colors() == OK ? -1 : COLOR_BLACK;
    for (int colour = 1; coloured && colour < COLOUR_COUNT; colour++)
        init_pair((short)colour, (short)colour, background);
    screen_resize(); /* in case LINES or COLUMNS is exported, and out of date */
    return true;
}

void screen_close(void)
{
    if (!screen)
        return;
    endwin();
    delscreen(screen);
    screen = NULL;
}

void screen_resize(void)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col)
        resize_term(size.ws_row, size.ws_col);
    clearok(curscr, true);
}

void screen_suspend_for_signal(int number)
{
    endwin();
    signal(number, SIG_DFL);
    raise_unblocked(number);
    refresh();
    screen_resize();
}

int screen_page_height(void)
{
    return MAX(LINES - 2, 1);
}

int screen_key(void)
{
    int key;
    do
        key = getch();
    while (key == KEY_RESIZE);
    return key;
}

/* `code` is the number in one of terminal.h's styles. ANSI and curses number the colours alike. */
static attr_t apply_style(attr_t style, long code)
{
    if (code == 1 || code == 2)
        return style | (code == 1 ? A_BOLD : A_DIM);
    if (code > 30 && code < 30 + COLOUR_COUNT && coloured)
        return (style & ~A_COLOR) | COLOR_PAIR(code - 30);
    return A_NORMAL;
}

/* What does not fit is left out. A line in reverse video spans the screen, in one colour. */
static void draw_line(int row, const char *text, attr_t base)
{
    attr_t style = A_NORMAL;
    size_t columns_left = (size_t)COLS;
    if (base & A_REVERSE)
        mvhline(row, 0, ' ' | base, COLS);
    move(row, 0);
    while (*text && columns_left) {
        if (*text == '\033') {
            char *end;
            style = apply_style(style, strtol(text + 2, &end, 10));
            text = end + 1;
            continue;
        }
        size_t length = strcspn(text, "\033");
        char *span = strndup(text, length);
        if (!span)
            return;
        span[bytes_that_fit(span, columns_left)] = '\0';
        columns_left = strlen(span) == length ? columns_left - text_width(span) : 0;
        attrset(base & A_REVERSE ? base : base | style);
        addstr(span);
        free(span);
        text += length;
    }
}

static void draw_page(const struct page *page)
{
    struct line_tag selected = page_selection(page);
    const struct line *line;
    for (int row = 0; row < page->height && (line = page_line(page, row)); row++) {
        bool is_selected =
            selected.type && line->tag.type == selected.type && line->tag.id == selected.id;
        draw_line(1 + row, line->text,
                  is_selected                   ? A_REVERSE
                  : line->tag.type == TAG_TITLE ? A_BOLD
                                                : A_NORMAL);
    }
}

/* Shows at the end of the title how many lines are scrolled out of view. */
static void draw_overflow(const struct page *page)
{
    int above = page->first - page->pinned;
    int below = page->count - above - page->height;
    char text[48] = "";
    if (above > 0)
        APPEND_TEXT(text, " %s%d", terminal_has_utf8() ? "\u2191" : "^", above);
    if (below > 0)
        APPEND_TEXT(text, " %s%d", terminal_has_utf8() ? "\u2193" : "v", below);
    attrset(A_BOLD);
    mvaddstr(0, COLS - (int)text_width(text), text);
}

static void draw_footer(const struct frame *frame)
{
    struct page footer = {0};
    redirect_lines(page_append_line, &footer);
    print_wrapped(0, NULL, "%s", frame->footer);
    redirect_lines(NULL, NULL);

    int count = MIN(footer.count, MAX_FOOTER_LINES);
    for (int i = 0, row = LINES - count; i < count; i++, row++)
        if (move(row, 0) == OK && clrtoeol() == OK)
            draw_line(row, footer.lines[i].text, frame->urgent ? A_REVERSE | A_BOLD : A_DIM);
    page_free(&footer);
}

void screen_draw(const struct page *page, const struct frame *frame)
{
    erase();
    char *title = make_displayable(frame->title);
    draw_line(0, title, A_BOLD);
    free(title);
    draw_overflow(page);
    draw_page(page);
    draw_footer(frame);
    refresh();
}
