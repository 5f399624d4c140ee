/* Reading a command's arguments with argp. Whatever is wrong is said, and exits with EX_USAGE. */
#pragma once

#include <argp.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    KEY_JSON = 0x100, /* above any character, so that there is no short form */
    KEY_FIRST_OWN,    /* a command numbers its other long options from here */
};

#define JSON_OPTION                                \
    {                                              \
        "json", KEY_JSON, NULL, 0, "Print JSON", 0 \
    }

/* `flags` are argp_parse()'s. --help and --version exit from here too. */
void parse_arguments(const struct argp *argp, unsigned flags, int argc, char **argv, void *input);

/* Adds a pointer to the command's --help. */
_Noreturn void usage_error(const struct argp_state *state, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

_Noreturn void unexpected_argument(const struct argp_state *state, const char *text);

/* `option` names the value in the error: "--mem". */
int64_t size_argument(const char *option, const char *text);
int64_t duration_argument(const char *option, const char *text);
int64_t integer_argument(const char *option, const char *text, int64_t least, int64_t most);
uint64_t lease_id_argument(const char *text);

/* For a command whose only argument is --json. Its input is a bool. */
extern const struct argp_option json_only_option_list[];
error_t parse_json_only(int key, char *text, struct argp_state *state);

enum {
    DEFAULT_LOG_ROWS = 50
};

struct log_options {
    int64_t limit; /* of rows */
    int64_t most;  /* that --limit may be */
    bool json;
};

/* For a command that shows the newest rows of a record. Its input is a struct log_options. */
extern const struct argp_option log_option_list[];
error_t parse_log_options(int key, char *text, struct argp_state *state);
