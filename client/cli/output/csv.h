/* Writing CSV, as in RFC 4180. */
#pragma once

#define CSV_ROW_END "\r\n"

/*
 * One cell on stdout, which a spreadsheet takes as text and not as a formula. It is escaped as for
 * a terminal, where it may well be printed.
 */
void print_csv_text(const char *text);
