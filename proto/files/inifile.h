/*
 * INI files as people save them: any encoding and line end that textfile.h reads, indented lines,
 * long lines, quoted values, and comments that start with # or ; at the start of a line or
 * after a blank.
 */
#pragma once

#include <stdbool.h>

#include "proto/values/problem.h"

/* The strings last until `take` returns. */
struct ini_entry {
    const char *section; /* as written, less outer blanks; "" before the first header */
    const char *key;     /* in lower case, with '_' for '-'; NULL for the header itself */
    const char *value;   /* less its quotes; NULL for the header itself */
    int line;
    int section_line;
};

/*
 * Calls `take` for each header and each key, in order, until it fails. A problem, its own or
 * `take`'s, comes back as "PATH:LINE: ...". The path "-" is stdin.
 */
bool inifile_read(const char *path,
                  bool (*take)(const struct ini_entry *entry, void *context,
                               struct problem *problem),
                  void *context, struct problem *problem);
