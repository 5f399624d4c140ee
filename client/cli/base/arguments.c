#include "arguments.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "errors.h"
#include "proto/values/text.h"
#include "proto/values/units.h"

void parse_arguments(const struct argp *argp, unsigned flags, int argc, char **argv, void *input)
{
    argp_err_exit_status = EX_USAGE;
    argp_program_version = "gpubroker " GPUBROKER_VERSION;
    error_t error = argp_parse(argp, argc, argv, flags, NULL, input);
    if (error)
        exit(fail_input("cannot read the arguments: %s", strerror(error)));
}

void usage_error(const struct argp_state *state, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    exit(fail_input("%s (see '%s --help')", message, state->name));
}

void unexpected_argument(const struct argp_state *state, const char *text)
{
    usage_error(state, "unexpected argument %s", quoted(text).text);
}

int64_t size_argument(const char *option, const char *text)
{
    struct problem problem;
    int64_t bytes;
    if (!parse_size(text, &bytes, &problem))
        exit(fail_input("%s: %s", option, problem.text));
    return bytes;
}

int64_t duration_argument(const char *option, const char *text)
{
    struct problem problem;
    int64_t ms;
    if (!parse_duration(text, &ms, &problem))
        exit(fail_input("%s: %s", option, problem.text));
    return ms;
}

int64_t integer_argument(const char *option, const char *text, int64_t least, int64_t most)
{
    struct problem problem;
    int64_t value;
    if (!parse_integer(text, least, most, &value, &problem))
        exit(fail_input("%s: %s", option, problem.text));
    return value;
}

uint64_t lease_id_argument(const char *text)
{
    struct problem problem;
    int64_t id;
    if (!parse_integer(text, 1, INT64_MAX, &id, &problem))
        exit(fail_input("%s is not a lease's id: give a number from 'gpubroker status'",
                        quoted(text).text));
    return (uint64_t)id;
}

const struct argp_option json_only_option_list[] = {JSON_OPTION, {0}};

error_t parse_json_only(int key, char *text, struct argp_state *state)
{
    switch (key) {
    case KEY_JSON:
        *(bool *)state->input = true;
        return 0;
    case ARGP_KEY_ARG:
        unexpected_argument(state, text);
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

const struct argp_option log_option_list[] = {
    {"limit", 'n', "N", 0, "Show the newest N (default 50)", 0},
    JSON_OPTION,
    {0},
};

error_t parse_log_options(int key, char *text, struct argp_state *state)
{
    struct log_options *options = state->input;
    switch (key) {
    case 'n':
        options->limit = integer_argument("--limit", text, 1, options->most);
        return 0;
    case KEY_JSON:
        options->json = true;
        return 0;
    case ARGP_KEY_ARG:
        unexpected_argument(state, text);
    default:
        return ARGP_ERR_UNKNOWN;
    }
}
