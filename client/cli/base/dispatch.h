/* Choosing a command from a table by its name. */
#pragma once

struct command {
    const char *name;
    int (*main)(int argc, char **argv); /* argv[0] is the whole name: "gpubroker quota set" */
    const char *summary;
};

/*
 * Runs the command that argv[1] names, and returns its exit code. `commands` ends with an empty
 * row. `doc` is for --help, which lists the commands before its \v.
 */
int dispatch(const struct command *commands, const char *doc, int argc, char **argv);
