/* Which words of a command say what it runs, as against how. */
#pragma once

struct script {
    const char *program; /* behind env, nice and their kin */
    const char *text; /* a file, a module, code, or the program again; NULL if it cannot be told */
};

struct script find_script(char *const *command);
