/* Writing CSV, as in RFC 4180. */
#pragma once

#define CSV_ROW_END "\r\n"

/* Prints one cell, so that a spreadsheet reads it as text. It is escaped for a terminal too. */
void print_csv_text(const char *text);
