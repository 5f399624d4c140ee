/* Text files as people save them, read as if they were clean. */
#pragma once

#include "proto/values/problem.h"
#include "proto/values/text.h"

/*
 * The whole file, or stdin for "-", as UTF-8 with LF line ends and no byte order mark, to be freed
 * with free(). It may have been UTF-16, UTF-32 or Windows-1252. Returns NULL if it cannot be read
 * or is not text, with a problem that names it.
 */
char *textfile_read(const char *path, struct problem *problem);

/* What to call the file in a message. */
struct shown_text textfile_name(const char *path);

/* Turns no-break and other typographic spaces into plain ones, and drops those with no width. */
void textfile_plain_spaces(char *text);
