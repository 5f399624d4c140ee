#include "script.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bypass.h"

/* Its script is its first operand, which after -c, -e or -m is code or a module. */
struct interpreter {
    const char *pattern;
    const char *valued;   /* the short options that take any other value */
    const char *attached; /* those that can have the script in the same word, as in -mpkg */
};

static const struct interpreter interpreters[] = {
    {"?(i)python*([0-9.])?(t)", "WX", "cm"},
    {"pypy*([0-9.])", "WX", "cm"},
    {"@(sh|bash|dash|ksh|zsh)", "oO", ""},
    {"julia", "CJLpt", "e"},
    {"@(Rscript|node|perl|ruby|lua|luajit)", "", "e"},
};

/* Programs and Python modules with options of their own, and then the command that matters. */
static const char launchers[] =
    "@(torchrun|accelerate|deepspeed|horovodrun|mpirun|mpiexec|srun|uv|uvx|pixi|poetry|pdm|pipenv|"
    "conda|mamba|micromamba|nsys|ncu|compute-sanitizer|papermill|jupyter|make|docker|podman|"
    "apptainer|singularity|torch.distributed.@(run|launch)|accelerate.commands.launch|cProfile|"
    "pdb)";

static bool matches(const char *pattern, const char *word)
{
    return fnmatch(pattern, basename(word), FNM_EXTMATCH) == 0;
}

static const struct interpreter *find_interpreter(const char *word)
{
    for (size_t i = 0; i < sizeof(interpreters) / sizeof(*interpreters); i++)
        if (matches(interpreters[i].pattern, word))
            return &interpreters[i];
    return NULL;
}

static bool is_program_file(const char *word)
{
    struct stat status;
    return stat(word, &status) == 0 && S_ISREG(status.st_mode) && access(word, X_OK) == 0 &&
           !matches("*.@(json|yaml|yml|toml|txt|sif)", word);
}

/* These two take the words after the program, and return the place of its script or NULL. */

/* A launcher's options are too many to know, so its script is known by its looks. */
static char *const *after_launcher(char *const *words)
{
    for (; *words; words++) {
        if (strcmp(*words, "-m") == 0 || strcmp(*words, "--module") == 0) {
            if (words[1] && words[1][0] != '-')
                return words + 1;
        } else if (**words != '-' && (matches("*.@(py|sh|ipynb|jl|R)", *words) ||
                                      find_interpreter(*words) || is_program_file(*words))) {
            return words;
        }
    }
    return NULL;
}

static char *const *after_interpreter(const struct interpreter *interpreter, char *const *words)
{
    for (; *words && **words == '-'; words++) {
        const char *letters = *words + 1;
        if (!*letters)
            return NULL; /* The script comes on stdin. */
        if (*letters == '-')
            continue;
        size_t valued = strcspn(letters, interpreter->valued);
        size_t attached = strcspn(letters, interpreter->attached);
        if (attached < valued && letters[attached + 1])
            return words;
        if (letters[valued] && !letters[valued + 1] && words[1])
            words++;
    }
    return *words ? words : NULL;
}

struct script find_script(char *const *command)
{
    char *const *words = command + count_wrapper_words(command);
    const char *program = *words;
    while (words && *words) {
        const struct interpreter *interpreter = find_interpreter(*words);
        if (interpreter)
            words = after_interpreter(interpreter, words + 1);
        else if (matches(launchers, *words))
            words = after_launcher(words + 1);
        else
            return (struct script){program, *words};
    }
    return (struct script){0};
}
