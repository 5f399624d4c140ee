/* Finding the script in a command, so that runs with different arguments can share an estimate. */
#pragma once

struct script {
    const char *program; /* the first word after wrappers such as env and nice */
    const char *text;    /* a file, a module, code, or the program again; NULL if unknown */
};

struct script find_script(char *const *command);
