#include "script.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bypass.h"

/* An interpreter's script is its first operand. After -c, -e or -m, that is code or a module. */
struct interpreter {
    const char *pattern;
    const char *with_value; /* the short options that take any other value */
    const char *attached;   /* the options that may be joined to the script, as in -mpkg */
};

static const struct interpreter interpreters[] = {
    {"?(i)python*([0-9.])?(t)", "WX", "cm"},
    {"pypy*([0-9.])", "WX", "cm"},
    {"@(sh|bash|dash|ksh|zsh)", "oO", ""},
    {"julia", "CJLpt", "e"},
    {"@(Rscript|node|perl|ruby|lua|luajit)", "", "e"},
};

/* Programs and Python modules that take options of their own, and then the real command. */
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

/* The next two take the words after the program, and return a pointer to its script or NULL. */

/* Launchers have too many options to list, so the script is recognised by its name or mode. */
static char *const *find_launcher_script(char *const *words)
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

static char *const *find_interpreter_script(const struct interpreter *interpreter,
                                            char *const *words)
{
    for (; *words && **words == '-'; words++) {
        const char *letters = *words + 1;
        if (!*letters)
            return NULL; /* The script comes on stdin. */
        if (*letters == '-')
            continue;
        size_t with_value = strcspn(letters, interpreter->with_value);
        size_t attached = strcspn(letters, interpreter->attached);
        if (attached < with_value && letters[attached + 1])
            return words;
        if (letters[with_value] && !letters[with_value + 1] && words[1])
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
            words = find_interpreter_script(interpreter, words + 1);
        else if (matches(launchers, *words))
            words = find_launcher_script(words + 1);
        else
            return (struct script){program, *words};
    }
    return (struct script){0};
}
