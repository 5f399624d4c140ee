/* Parsing a command's arguments with argp. Any error is printed, and exits with EX_USAGE. */
#pragma once

#include <argp.h>
#include <stdbool.h>
#include <stdint.h>

/* The default for --limit, in the commands that show a history. */
#define DEFAULT_HISTORY_ROWS 50

enum {
    MAX_OPTIONS = 32,
    ANY_NUMBER = INT32_MAX,
};

/* Stores an option's value in `target`, or exits. `text` is NULL if the option takes no value. */
typedef void option_fn(char *text, void *target);

/* The option_fn whose target is a `const char *`. */
void store_text(char *text, void *target);

/* Set the first group of fields, leave the rest zero, add the options, and then parse. */
struct parser {
    const char *doc, *operands_doc; /* for --help, as in a struct argp */
    int max_operands;
    bool stops_at_operand; /* the words after the first operand are not options */

    struct argp_option options[MAX_OPTIONS];
    struct {
        option_fn *parse;
        void *target;
    } handlers[MAX_OPTIONS];
    int count;

    char **operands; /* set by parsing; ends with NULL */
};

/* These return argp's row, in which the caller may set a short key, flags or a group. */
struct argp_option *add_option(struct parser *parser, const char *name, const char *placeholder,
                               option_fn *parse, void *target, const char *help);
struct argp_option *add_flag(struct parser *parser, const char *name, bool *flag, const char *help);

/* Starts a group of options in --help, which shows the groups by their numbers. */
void add_heading(struct parser *parser, int group, const char *heading);

/* --help and --version exit from here too. */
void parse_arguments(struct parser *parser, int argc, char **argv);

/* The same for a command that has --json. Returns whether that option was given. */
bool parse_arguments_and_json(struct parser *parser, int argc, char **argv);

/* argp_parse() for this program. Returns the index of the first word that `argp` did not take. */
int run_argp(const struct argp *argp, unsigned flags, int argc, char **argv, void *input);

/* Prints the error with a hint to see the command's --help, and exits. */
_Noreturn void usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* `option` names the value in the error: "--mem". */
int64_t size_argument(const char *option, const char *text); /* never 0 */
int64_t duration_argument(const char *option, const char *text);
int64_t integer_argument(const char *option, const char *text, int64_t min, int64_t max);
uint64_t lease_id_argument(const char *text);
