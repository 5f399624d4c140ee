/* The terminal, through ncurses: a title, the page, and a foot for keys, questions and news. */
#pragma once

#include "page.h"
#include "proto/values/problem.h"

enum key {
    PRESSED_NOTHING = -1,
    PRESSED_UP = 0x100, /* below these, a key is its character */
    PRESSED_DOWN,
    PRESSED_PAGE_UP,
    PRESSED_PAGE_DOWN,
    PRESSED_HOME,
    PRESSED_END,
    PRESSED_DELETE,
    PRESSED_OTHER,
};

bool screen_open(struct problem *problem);

/* Leaves the terminal as it was found. */
void screen_close(void);

/* Takes on the terminal's new size, and draws all of it afresh next time. */
void screen_resize(void);

/* Puts the terminal back, and lets a blocked signal end the process, or stop it for a while. */
void screen_yield_to_signal(int number);

int screen_page_height(void);

/* Does not wait. */
int screen_key(void);

/* Users' text in these must have been through escaped(). */
struct frame {
    const char *title;
    const char *foot; /* takes as many lines as it needs */
    bool urgent;      /* the foot is a question or a failure */
};

void screen_draw(const struct page *page, const struct frame *frame);
