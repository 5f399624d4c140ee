#include "csv.h"

#include <stdio.h>
#include <string.h>

#include "proto/values/text.h"

void print_csv_text(const char *text)
{
    struct shown_text shown = escaped(text);
    char first = text[strspn(text, " ")];
    /* An apostrophe keeps a spreadsheet from reading the text as a formula, number or date. */
    bool needs_apostrophe = first && strchr("=+-@\t\r.0123456789", first);
    /* Some spreadsheets also split cells at a semicolon. */
    bool needs_quotes = needs_apostrophe || strpbrk(shown.text, "\",; ");

    printf("%s%s", needs_quotes ? "\"" : "", needs_apostrophe ? "'" : "");
    for (const char *letter = shown.text; *letter; letter++) {
        if (*letter == '"')
            putchar('"');
        putchar(*letter);
    }
    printf("%s", needs_quotes ? "\"" : "");
}
