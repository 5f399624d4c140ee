#include "bypass.h"

#include <stdlib.h>
#include <string.h>

#include "program.h"
#include "proto/values/text.h"

enum effect {
    PASSES_ON, /* the command that it runs gets its environment */
    DROPS,     /* it runs a command afresh, or as another user */
    GOES_AWAY, /* it runs a command on another machine */
    CONTAINS,  /* the library must be mounted for it */
};

/* A program that runs another, and as much of its syntax as it takes to find that one. */
struct wrapper {
    const char *name;
    enum effect effect;
    int operands;             /* between its options and the command; ALL if it takes no argv */
    const char *short_valued; /* the options that take a value */
    const char *long_valued;
};

enum {
    ALL = 1 << 20
};

static const struct wrapper wrappers[] = {
    {"chrt", PASSES_ON, 1, "TPD", ""},
    {"env", PASSES_ON, 0, "uCS", "unset chdir split-string"},
    {"ionice", PASSES_ON, 0, "cn", "class classdata"},
    {"nice", PASSES_ON, 0, "n", "adjustment"},
    {"nohup", PASSES_ON, 0, "", ""},
    {"numactl", PASSES_ON, 0, "CNimp", "physcpubind cpunodebind interleave membind preferred"},
    {"setsid", PASSES_ON, 0, "", ""},
    {"stdbuf", PASSES_ON, 0, "eio", "error input output"},
    {"taskset", PASSES_ON, 1, "", ""},
    {"time", PASSES_ON, 0, "fo", "format output"},
    {"timeout", PASSES_ON, 1, "ks", "kill-after signal"},

    /* Often linked statically, and never themselves what uses the GPU. */
    {"busybox", PASSES_ON, ALL, "", ""},
    {"micromamba", PASSES_ON, ALL, "", ""},
    {"pixi", PASSES_ON, ALL, "", ""},
    {"uv", PASSES_ON, ALL, "", ""},
    {"uvx", PASSES_ON, ALL, "", ""},

    {"doas", DROPS, 0, "Cu", ""},
    {"pkexec", DROPS, 0, "", "user"},
    {"run0", DROPS, 0, "Dgu", "chdir group user setenv property"},
    {"runuser", DROPS, ALL, "", ""},
    {"su", DROPS, ALL, "", ""},
    {"sudo", DROPS, 0, "CDRTUghprtu", "chdir chroot command-timeout group prompt role type user"},
    {"systemd-run", DROPS, 0, "Epu", "setenv property unit slice uid gid working-directory"},
    {"ssh", GOES_AWAY, 1, "BDEFIJLOQRSWbceilmopw", ""},

    {"apptainer", CONTAINS, ALL, "", ""},
    {"docker", CONTAINS, ALL, "", ""},
    {"docker-compose", CONTAINS, ALL, "", ""},
    {"enroot", CONTAINS, ALL, "", ""},
    {"nerdctl", CONTAINS, ALL, "", ""},
    {"nvidia-docker", CONTAINS, ALL, "", ""},
    {"podman", CONTAINS, ALL, "", ""},
    {"singularity", CONTAINS, ALL, "", ""},
};

static const struct wrapper *find_wrapper(const char *path)
{
    for (size_t i = 0; i < sizeof(wrappers) / sizeof(*wrappers); i++)
        if (strcmp(wrappers[i].name, basename(path)) == 0)
            return &wrappers[i];
    return NULL;
}

static bool is_listed(const char *word, const char *list)
{
    for (size_t length; *list; list += length + (list[length] == ' ')) {
        length = strcspn(list, " ");
        if (strlen(word) == length && strncmp(word, list, length) == 0)
            return true;
    }
    return false;
}

static bool takes_next_word(const struct wrapper *wrapper, const char *option)
{
    if (option[1] == '-')
        return is_listed(option + 2, wrapper->long_valued);
    const char *valued = strpbrk(option + 1, wrapper->short_valued);
    return valued && !valued[1];
}

/* Where the command of the wrapper at `at` begins, or else where the words end. */
static int skip_wrapper(const struct wrapper *wrapper, char *const *words, int at)
{
    int operands = wrapper->operands;
    for (at++; words[at]; at++) {
        if (words[at][0] == '-')
            at += takes_next_word(wrapper, words[at]) && words[at + 1];
        else if (!strchr(words[at], '=') && operands-- == 0)
            break;
    }
    return at;
}

/* env -i, env -u LD_PRELOAD, or env LD_PRELOAD=other.so. */
static bool env_drops_library(char *const *words, int from, int to)
{
    for (int at = from + 1; at < to; at++)
        if (is_listed(words[at], "- -i --ignore-environment LD_PRELOAD -uLD_PRELOAD "
                                 "--unset=LD_PRELOAD") ||
            strncmp(words[at], "LD_PRELOAD=", strlen("LD_PRELOAD=")) == 0)
            return true;
    return false;
}

static void note_container(const char *engine, char *const *words, int at, struct escape *escape)
{
    escape->unreachable = true;
    problem_set(&escape->reason, "%s runs its command in a container, without the preload library",
                engine);
    if (is_listed(engine, "apptainer singularity"))
        escape->engine = engine;
    /* The others hand their whole environment on. */
    if (!is_listed(engine, "docker nerdctl nvidia-docker podman"))
        return;
    while (words[++at] && !escape->variables_at)
        if (is_listed(words[at], "run exec"))
            escape->variables_at = at + 1;
    /* Nothing can be mounted in a container that is already running. */
    if (escape->variables_at && strcmp(words[escape->variables_at - 1], "run") == 0)
        escape->engine = engine;
}

static void note_program(const char *name, struct escape *escape)
{
    struct program program;
    char real_path[PATH_MAX];
    if (find_program(name, &program) != 0 || !realpath(program.path, real_path))
        return;

    /* Where busybox is the shell, /bin/sh is a link to it. */
    escape->is_static = program.is_static && !find_wrapper(real_path);
    escape->unreachable = escape->is_static || (program.is_privileged && !escape->front);
    if (escape->unreachable)
        problem_set(&escape->reason, "%s %s, so it would not load the preload library",
                    escaped(program.path).text,
                    escape->is_static ? "is linked statically"
                                      : "runs with privileges of its own (setuid or the like)");
}

bool find_escape(char *const *command, struct escape *escape)
{
    *escape = (struct escape){0};
    for (int at = 0; command[at];) {
        const struct wrapper *wrapper = find_wrapper(command[at]);
        if (!wrapper) {
            if (!escape->remote)
                note_program(command[at], escape);
            break;
        }

        int next = skip_wrapper(wrapper, command, at);
        if (wrapper->effect == CONTAINS) {
            note_container(wrapper->name, command, at, escape);
        } else if (wrapper->effect != PASSES_ON ||
                   (strcmp(wrapper->name, "env") == 0 && env_drops_library(command, at, next))) {
            escape->front = next;
            escape->remote |= wrapper->effect == GOES_AWAY;
            problem_set(&escape->reason, "%s would run its command without the preload library",
                        wrapper->name);
        }
        at = next;
    }
    return *escape->reason.text;
}

bool container_detaches(char *const *command, const struct escape *escape)
{
    char *const *word = command + escape->variables_at;
    for (; escape->variables_at && *word && **word == '-'; word++) {
        const char *letters = *word + 1;
        bool only_switches = !letters[strspn(letters, "Pdiqt")];
        if ((only_switches && strchr(letters, 'd')) || is_listed(*word, "--detach --detach=true"))
            return true;
        bool whole = only_switches || strchr(*word, '=') ||
                     is_listed(*word, "--init --interactive --privileged --read-only --rm --tty");
        word += !whole && word[1] && *word[1] != '-';
    }
    return false;
}

int count_wrapper_words(char *const *command)
{
    int at = 0;
    for (const struct wrapper *wrapper;
         command[at] && (wrapper = find_wrapper(command[at])) && wrapper->operands != ALL;)
        at = skip_wrapper(wrapper, command, at);
    return at;
}
