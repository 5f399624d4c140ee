/* The screen, through ncurses: a title, the page, and a footer for keys and notices. */
#pragma once

#include <curses.h>

#include "page.h"
#include "proto/values/problem.h"

bool screen_open(struct problem *problem);

/* Leaves the terminal as it was found. */
void screen_close(void);

/* Reads the terminal's new size, and has the next screen_draw() repaint everything. */
void screen_resize(void);

/* Restores the terminal, and lets a blocked signal end or stop the process. */
void screen_suspend_for_signal(int number);

int screen_page_height(void);

/* The next key that was pressed, as getch() gives it, or ERR. Does not wait. */
int screen_key(void);

/* Pass users' text through escaped() first. */
struct frame {
    const char *title;
    const char *footer; /* takes as many lines as it needs */
    bool urgent;        /* the footer is a question or a failure */
};

void screen_draw(const struct page *page, const struct frame *frame);
