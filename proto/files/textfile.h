/* Reads the text files that users write or save, which must be UTF-8. The path "-" is stdin. */
#pragma once

#include <stdio.h>

#include "proto/values/problem.h"
#include "proto/values/text.h"

/* What to call the file in a message. */
struct shown_text textfile_name(const char *path);

/* Returns NULL with errno set, as fopen() does. */
FILE *textfile_open(const char *path);
void textfile_close(FILE *file);

/*
 * The whole file, with LF line ends and plain spaces, to be freed with free(). On failure it
 * returns NULL, with a problem that names the file. A comment may hold any byte but NUL, so the
 * caller must pass everything else to textfile_check_utf8().
 */
char *textfile_read(const char *path, struct problem *problem);

/* Fails if a file that starts with these bytes is in UTF-16 or UTF-32. */
bool textfile_check_encoding(const char *bytes, size_t length, struct problem *problem);

bool textfile_check_utf8(const char *text, struct problem *problem);

/* Turns typographic spaces into plain ones, and drops byte order marks and zero-width spaces. */
void textfile_normalize_spaces(char *text);
