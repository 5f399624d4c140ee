#include "exits.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>
#include <uthash.h>

#include "nofile.h"
#include "procfs.h"

enum {
    LOOK_AGAIN_MS = 100,
    LOOKS_PER_MS = 2, /* on average, so that thousands of processes cannot keep the loop busy */
};

struct watch {
    uint32_t pid;
    uint64_t start_ticks;
    int pidfd; /* or -1 */
    UT_hash_handle hh;
};

struct exits {
    int epoll_fd, timer_fd;
    struct watch *watches;
    int without_pidfd;
};

struct exits *exits_create(void)
{
    struct exits *exits = calloc(1, sizeof(*exits));
    if (!exits)
        return NULL;
    exits->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    exits->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    struct epoll_event event = {.events = EPOLLIN};
    if (epoll_ctl(exits->epoll_fd, EPOLL_CTL_ADD, exits->timer_fd, &event) == 0)
        return exits;
    exits_destroy(exits);
    return NULL;
}

static void look_again_later(struct exits *exits)
{
    int delay_ms = exits->without_pidfd ? LOOK_AGAIN_MS + exits->without_pidfd / LOOKS_PER_MS : 0;
    struct itimerspec once = {.it_value = {delay_ms / 1000, delay_ms % 1000 * 1000000L}};
    timerfd_settime(exits->timer_fd, 0, &once, NULL);
}

static void remove_watch(struct exits *exits, struct watch *watch)
{
    if (watch->pidfd >= 0)
        close(watch->pidfd);
    else
        exits->without_pidfd--;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is in the table. */
    HASH_DEL(exits->watches, watch);
    free(watch);
}

void exits_destroy(struct exits *exits)
{
    if (!exits)
        return;
    struct watch *watch;
    struct watch *next;
    HASH_ITER (hh, exits->watches, watch, next)
        remove_watch(exits, watch);
    close(exits->timer_fd);
    close(exits->epoll_fd);
    free(exits);
}

int exits_fd(const struct exits *exits)
{
    return exits->epoll_fd;
}

/* Also fills in a start time that is not yet known. */
static bool is_alive(uint32_t pid, uint64_t *start_ticks)
{
    struct process_stat stat;
    if (!procfs_stat(pid, &stat))
        return kill((pid_t)pid, 0) == 0 || errno != ESRCH;
    if (!*start_ticks)
        *start_ticks = stat.start_ticks;
    return !stat.exited && stat.start_ticks == *start_ticks;
}

static void open_pidfd(struct exits *exits, struct watch *watch)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = watch};
    watch->pidfd = (int)syscall(SYS_pidfd_open, watch->pid, 0);
    if (watch->pidfd >= 0 &&
        (!nofile_is_plentiful(watch->pidfd) ||
         epoll_ctl(exits->epoll_fd, EPOLL_CTL_ADD, watch->pidfd, &event) < 0)) {
        close(watch->pidfd);
        watch->pidfd = -1;
    }
    if (watch->pidfd < 0 && ++exits->without_pidfd == 1)
        look_again_later(exits);
}

bool exits_watch(struct exits *exits, uint32_t pid, uint64_t *start_ticks)
{
    struct watch *watch;
    HASH_FIND(hh, exits->watches, &pid, sizeof(pid), watch);
    if (watch) {
        bool same = !*start_ticks || *start_ticks == watch->start_ticks;
        *start_ticks = watch->start_ticks;
        errno = ESRCH;
        return same;
    }

    watch = calloc(1, sizeof(*watch));
    if (!watch)
        return false;
    watch->pid = pid;
    HASH_ADD(hh, exits->watches, pid, sizeof(watch->pid), watch);
    if (!watch->hh.tbl) {
        free(watch);
        return false;
    }

    /* In this order, so that the start time vouches for the process that the pidfd names. */
    open_pidfd(exits, watch);
    if (!is_alive(pid, start_ticks)) {
        remove_watch(exits, watch);
        errno = ESRCH;
        return false;
    }
    watch->start_ticks = *start_ticks;
    return true;
}

void exits_collect(struct exits *exits, void (*exited)(uint32_t pid, void *context), void *context)
{
    struct epoll_event event;
    while (epoll_wait(exits->epoll_fd, &event, 1, 0) == 1) {
        struct watch *watch = event.data.ptr;
        if (watch) {
            exited(watch->pid, context);
            remove_watch(exits, watch);
            continue;
        }

        uint64_t ticks;
        if (read(exits->timer_fd, &ticks, sizeof(ticks)) < 0)
            continue;
        struct watch *next;
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): what is freed has left the table. */
        HASH_ITER (hh, exits->watches, watch, next) {
            if (watch->pidfd < 0 && !is_alive(watch->pid, &watch->start_ticks)) {
                exited(watch->pid, context);
                remove_watch(exits, watch);
            }
        }
        look_again_later(exits);
    }
}
