#include "arguments.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "errors.h"
#include "proto/values/text.h"
#include "proto/values/units.h"

enum {
    KEY_JSON = FIRST_LONG_KEY
};

struct root_input {
    void *command_input;
    bool json;
};

static error_t parse_root(int key, char *text, struct argp_state *state)
{
    struct root_input *root = state->input;
    (void)text;
    if (key == ARGP_KEY_INIT)
        state->child_inputs[0] = root->command_input;
    else if (key == KEY_JSON)
        root->json = true;
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

static error_t reject_argument(int key, char *text, struct argp_state *state)
{
    if (key == ARGP_KEY_ARG)
        usage_error(state, "unexpected argument %s", quoted(text).text);
    return ARGP_ERR_UNKNOWN;
}

/* The command's parser is a child of one for `common_options`. Returns whether --json was given. */
static bool parse_with(const struct argp_option *common_options, const struct argp *argp,
                       unsigned flags, int argc, char **argv, void *input)
{
    static const struct argp last_resort = {.parser = reject_argument};
    const struct argp_child children[] = {{.argp = argp}, {.argp = &last_resort}, {0}};
    const struct argp root_argp = {
        .options = common_options, .parser = parse_root, .children = children};
    struct root_input root = {.command_input = input};

    argp_err_exit_status = EX_USAGE;
    argp_program_version = "gpubroker " GPUBROKER_VERSION;
    error_t error = argp_parse(&root_argp, argc, argv, flags, NULL, &root);
    if (error)
        exit(fail_input("cannot read the arguments: %s", strerror(error)));
    return root.json;
}

void parse_arguments(const struct argp *argp, unsigned flags, int argc, char **argv, void *input)
{
    parse_with(NULL, argp, flags, argc, argv, input);
}

bool parse_arguments_and_json(const struct argp *argp, int argc, char **argv, void *input)
{
    static const struct argp_option options[] = {{"json", KEY_JSON, NULL, 0, "Print JSON", 0}, {0}};
    return parse_with(options, argp, 0, argc, argv, input);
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

int64_t size_argument(const char *option, const char *text)
{
    struct problem problem;
    int64_t bytes;
    if (!parse_size(text, &bytes, &problem))
        exit(fail_input("%s: %s", option, problem.text));
    if (bytes == 0)
        exit(fail_input("%s: the size %s is zero: write one like 20G", option, quoted(text).text));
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

int64_t integer_argument(const char *option, const char *text, int64_t min, int64_t max)
{
    struct problem problem;
    int64_t value;
    if (!parse_integer(text, min, max, &value, &problem))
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
