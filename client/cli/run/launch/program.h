/* What can be known of a command without running it. */
#pragma once

#include <limits.h>
#include <stdbool.h>

struct program {
    char path[PATH_MAX]; /* of what the kernel would load: for a script, its interpreter */
    bool is_script;
    bool is_static;
    bool is_privileged; /* setuid, setgid or with capabilities, so that LD_PRELOAD is ignored */
};

/*
 * Looks `name` up as execvp() does. Returns 0, or the errno with which that would fail. If it is
 * an interpreter that is at fault, `is_script` is set and `path` names it.
 */
int find_program(const char *name, struct program *program);

/* Says why, and returns the shell's exit code for that errno: 126 or 127. */
int cannot_run(const char *name, int error);

/* EX_OK if the command could be run now; otherwise as cannot_run(). */
int check_runnable(const char *name);
