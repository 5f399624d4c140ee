#include "arguments.h"

#include <assert.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "errors.h"
#include "proto/values/text.h"
#include "proto/values/units.h"

enum {
    FIRST_LONG_KEY = 0x100 /* above any character, so that an option has no short form */
};

static const char *command_name;

struct argp_option *add_option(struct parser *parser, const char *name, const char *placeholder,
                               option_fn *parse, void *target, const char *help)
{
    int index = parser->count++;
    assert(parser->count < MAX_OPTIONS);
    parser->handlers[index].parse = parse;
    parser->handlers[index].target = target;
    parser->options[index] =
        (struct argp_option){name, FIRST_LONG_KEY + index, placeholder, .doc = help};
    return &parser->options[index];
}

void store_text(char *text, void *target)
{
    *(const char **)target = text;
}

static void set_flag(char *text, void *flag)
{
    (void)text;
    *(bool *)flag = true;
}

struct argp_option *add_flag(struct parser *parser, const char *name, bool *flag, const char *help)
{
    return add_option(parser, name, NULL, set_flag, flag, help);
}

void add_heading(struct parser *parser, int group, const char *heading)
{
    parser->options[parser->count++] = (struct argp_option){.doc = heading, .group = group};
}

int run_argp(const struct argp *argp, unsigned flags, int argc, char **argv, void *input)
{
    command_name = argv[0];
    argp_err_exit_status = EX_USAGE;
    argp_program_version = "gpubroker " GPUBROKER_VERSION;
    int index;
    error_t error = argp_parse(argp, argc, argv, flags, &index, input);
    if (error)
        exit(fail_input("cannot read the arguments: %s", strerror(error)));
    return index;
}

static error_t handle_option(int key, char *text, struct argp_state *state)
{
    const struct parser *parser = state->input;
    for (int i = 0; i < parser->count; i++) {
        if (parser->options[i].name && parser->options[i].key == key) {
            parser->handlers[i].parse(text, parser->handlers[i].target);
            return 0;
        }
    }
    return ARGP_ERR_UNKNOWN;
}

void parse_arguments(struct parser *parser, int argc, char **argv)
{
    const struct argp argp = {parser->options, handle_option, parser->operands_doc,
                              .doc = parser->doc};
    int first = run_argp(&argp, parser->stops_at_operand ? ARGP_IN_ORDER : 0, argc, argv, parser);
    parser->operands = argv + first;
    if (argc - first > parser->max_operands)
        usage_error("unexpected argument %s", quoted(parser->operands[parser->max_operands]).text);
}

bool parse_arguments_and_json(struct parser *parser, int argc, char **argv)
{
    bool json = false;
    add_flag(parser, "json", &json, "Print JSON");
    parse_arguments(parser, argc, argv);
    return json;
}

void usage_error(const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    exit(fail_input("%s (see '%s --help')", message, command_name));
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
