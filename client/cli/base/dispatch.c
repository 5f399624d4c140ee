#include "dispatch.h"

#include <stdlib.h>
#include <string.h>

#include "arguments.h"
#include "errors.h"
#include "proto/values/spelling.h"
#include "proto/values/text.h"

struct choice {
    const struct command *commands;
    const struct command *chosen;
    int index; /* of the command's name in argv */
};

static const struct command *find_command(const struct argp_state *state,
                                          const struct command *commands, const char *name)
{
    struct suggestion suggestion = {.typed = name};
    for (const struct command *command = commands; command->name; command++) {
        if (strcmp(command->name, name) == 0)
            return command;
        suggestion_consider(&suggestion, command->name);
    }
    if (suggestion.best)
        exit(fail_input("unknown command %s: did you mean '%s %s'?", quoted(name).text, state->name,
                        suggestion.best));
    usage_error("unknown command %s", quoted(name).text);
}

static error_t parse_command(int key, char *text, struct argp_state *state)
{
    struct choice *choice = state->input;
    switch (key) {
    case ARGP_KEY_ARG:
        if (strcmp(text, "help") == 0 && state->next < state->argc) {
            /* "help quota set" becomes "quota set --help". */
            char **words = state->argv + state->next - 1;
            int count = state->argc - state->next;
            memmove(words, words + 1, count * sizeof(*words));
            words[count] = "--help";
            text = words[0];
        } else if (strcmp(text, "help") == 0) {
            argp_state_help(state, stdout, ARGP_HELP_STD_HELP);
        }
        choice->chosen = find_command(state, choice->commands, text);
        choice->index = state->next - 1;
        state->next = state->argc;
        return 0;
    case ARGP_KEY_NO_ARGS:
        argp_state_help(state, stderr, ARGP_HELP_STD_HELP & ~ARGP_HELP_EXIT_OK);
        exit(EX_USAGE);
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

/* argp frees the text that a help filter returns, unless it is the text that was passed in. */
static char *add_commands_to_help(int key, const char *text, void *input)
{
    const struct choice *choice = input;
    if (key != ARGP_KEY_HELP_PRE_DOC || !choice)
        return (char *)text;

    char *listing = NULL;
    size_t length;
    FILE *stream = or_exit(open_memstream(&listing, &length));
    fprintf(stream, "%s\n\nCommands:", text);
    for (const struct command *command = choice->commands; command->name; command++)
        fprintf(stream, "\n  %-9s %s", command->name, command->summary);
    fclose(stream);
    return listing;
}

int dispatch(const struct command *commands, const char *doc, int argc, char **argv)
{
    const struct argp argp = {
        NULL, parse_command, "COMMAND [ARGUMENT...]", doc, 0, add_commands_to_help, 0};
    struct choice choice = {.commands = commands};
    run_argp(&argp, ARGP_IN_ORDER, argc, argv, &choice);

    struct text name = format_text("%s %s", argv[0], choice.chosen->name);
    char *typed = argv[choice.index];
    argv[choice.index] = name.text;
    int code = choice.chosen->main(argc - choice.index, argv + choice.index);
    argv[choice.index] = typed;
    return code;
}
