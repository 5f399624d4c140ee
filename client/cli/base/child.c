/*
 * Its streams are files in memory rather than pipes. So nothing blocks on either side, and nothing
 * waits for a descendant that keeps them open, as a shared ssh connection does.
 */
#include "child.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include "errors.h"
#include "proto/values/units.h"
#include "signals.h"

#define MOST_OUTPUT_BYTES (64 * MIB)

const char *own_path(void)
{
    static char path[PATH_MAX];
    return *path || realpath("/proc/self/exe", path) ? path : "";
}

/* It takes memory only where it is written, and a write past its end fails. */
static int new_output(void)
{
    int fd = memfd_create("output", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && ftruncate(fd, MOST_OUTPUT_BYTES) == 0)
        fcntl(fd, F_ADD_SEALS, F_SEAL_GROW);
    return fd;
}

static int new_input(const char *text)
{
    int fd = memfd_create("input", MFD_CLOEXEC);
    if (fd >= 0 && pwrite(fd, text, strlen(text), 0) != (ssize_t)strlen(text)) {
        close(fd);
        return -1;
    }
    return fd;
}

static int spawn(struct child *child, const char *const *argv, int in, unsigned flags)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, in, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, child->out, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, child->err, STDERR_FILENO);

    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_t how;
    posix_spawnattr_init(&how);
    posix_spawnattr_setsigmask(&how, &none);
    posix_spawnattr_setflags(&how, POSIX_SPAWN_SETSIGMASK |
                                       (flags & CHILD_OWN_SESSION ? POSIX_SPAWN_SETSID : 0));

    int error = posix_spawnp(&child->pid, flags & CHILD_SEARCH_PATH ? argv[0] : "/proc/self/exe",
                             &actions, &how, (char *const *)argv, environ);
    posix_spawnattr_destroy(&how);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

bool child_start(struct child *child, const char *const *argv, const char *input, unsigned flags,
                 struct problem *problem)
{
    /* Blocked, so that it stays pending for await_children(). If ignored, it would not be sent. */
    sigset_t signals = only_signal(SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGCHLD, SIG_DFL);

    *child = (struct child){.out = new_output(), .err = new_output()};
    int in = new_input(input);
    int error = in < 0 || child->out < 0 || child->err < 0 ? errno : spawn(child, argv, in, flags);
    close(in);
    if (!error)
        return true;
    close(child->out);
    close(child->err);
    *child = (struct child){0};
    return problem_set(problem, "cannot run %s: %s", argv[0], strerror(error));
}

static char *take_text(int fd)
{
    off_t length = lseek(fd, 0, SEEK_CUR);
    char *text = or_exit(calloc((size_t)MAX(length, 0) + 1, 1));
    if (length > 0 && pread(fd, text, (size_t)length, 0) < 0)
        *text = '\0';
    close(fd);
    return text;
}

static void settle(struct child *child, int code)
{
    child->pid = 0;
    child->code = code;
    child->output = take_text(child->out);
    child->errors = take_text(child->err);
}

bool child_reap(struct child *child)
{
    int status;
    if (!child->pid || waitpid(child->pid, &status, WNOHANG) != child->pid)
        return false;
    settle(child, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    return true;
}

void child_abandon(struct child *child)
{
    kill(child->pid, SIGKILL);
    settle(child, 128 + SIGKILL);
}

void await_children(int64_t until_ms)
{
    int64_t ms = MAX(until_ms - monotonic_ms(), 0);
    sigset_t signals = only_signal(SIGCHLD);
    sigtimedwait(&signals, NULL, &(struct timespec){ms / SECOND_MS, ms % SECOND_MS * 1000000});
}

struct problem child_last_words(const struct child *child)
{
    static const char prefix[] = "gpubroker: ";
    const char *text = child->errors;
    size_t end = strlen(text);
    while (end > 0 && strchr(" \t\r\n", text[end - 1]))
        end--;
    const char *newline = memrchr(text, '\n', end);
    const char *start = newline ? newline + 1 : text;
    if (strncmp(start, prefix, strlen(prefix)) == 0 && start + strlen(prefix) <= text + end)
        start += strlen(prefix);

    struct problem words;
    problem_set(&words, "%.*s", (int)(text + end - start), start);
    return words;
}

void child_free(struct child *child)
{
    if (child->pid) {
        close(child->out);
        close(child->err);
    }
    free(child->output);
    free(child->errors);
    *child = (struct child){0};
}
