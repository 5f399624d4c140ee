/* Parsing a command's arguments with argp. Any error is printed, and exits with EX_USAGE. */
#pragma once

#include <argp.h>
#include <stdbool.h>
#include <stdint.h>

/* The key of a parser's first long option. It is above any character, so it has no short form. */
#define FIRST_LONG_KEY 0x100

/* The default for --limit, in the commands that show a history. */
#define DEFAULT_HISTORY_ROWS 50

/*
 * `flags` are argp_parse()'s. An argument that `argp` does not take is an error. --help and
 * --version exit from here too.
 */
void parse_arguments(const struct argp *argp, unsigned flags, int argc, char **argv, void *input);

/* The same for a command that has --json. Returns whether that option was given. */
bool parse_arguments_and_json(const struct argp *argp, int argc, char **argv, void *input);

/* Prints the error with a hint to see the command's --help, and exits. */
_Noreturn void usage_error(const struct argp_state *state, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* `option` names the value in the error: "--mem". */
int64_t size_argument(const char *option, const char *text); /* never 0 */
int64_t duration_argument(const char *option, const char *text);
int64_t integer_argument(const char *option, const char *text, int64_t min, int64_t max);
uint64_t lease_id_argument(const char *text);
