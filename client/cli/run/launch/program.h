/* What can be known of a command without running it. */
#pragma once

#include <limits.h>
#include <stdbool.h>

struct program {
    char path[PATH_MAX]; /* the file that the kernel would load: a script's interpreter */
    bool is_script;
    bool is_static;
    bool is_privileged; /* setuid, setgid or with capabilities, so that LD_PRELOAD is ignored */
};

/*
 * Looks `name` up as execvp() does. Returns 0, or the errno with which execvp() would fail. If the
 * fault is with a script's interpreter, `is_script` is set and `path` names the interpreter.
 */
int find_program(const char *name, struct program *program);

/* Prints why the command cannot run, and returns the shell's exit code for `error`: 126 or 127. */
int fail_to_run(const char *name, int error);

/* Returns EX_OK if the command could run now, and otherwise does as fail_to_run(). */
int check_runnable(const char *name);
