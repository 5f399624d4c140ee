#include "csv.h"

#include <stdio.h>
#include <string.h>

#include "proto/values/text.h"

void print_csv_text(const char *text)
{
    struct shown_text shown = escaped(text);
    char first = text[strspn(text, " ")];
    /* What would be taken for a formula, or for a number or a date, gets a leading apostrophe. */
    bool marked = first && strchr("=+-@\t\r.0123456789", first);
    /* Some spreadsheets part cells at a semicolon, and what follows one would start a new cell. */
    bool quotes = marked || strpbrk(shown.text, "\",; ");

    printf("%s%s", quotes ? "\"" : "", marked ? "'" : "");
    for (const char *letter = shown.text; *letter; letter++) {
        if (*letter == '"')
            putchar('"');
        putchar(*letter);
    }
    printf("%s", quotes ? "\"" : "");
}
