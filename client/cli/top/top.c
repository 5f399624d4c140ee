#include "top.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "client/cli/base/arguments.h"
#include "client/cli/base/call.h"
#include "client/cli/base/errors.h"
#include "client/cli/base/times.h"
#include "client/cli/views/machine.h"
#include "poller.h"
#include "proto/values/text.h"
#include "release.h"
#include "screen.h"

#define LEAST_INTERVAL_MS INT64_C(100)
#define STALE_MS (3 * SECOND_MS) /* past the interval, before the title says so */
#define NOTICE_MS (10 * SECOND_MS)
#define CONTROL(letter) ((letter)&0x1f)

struct top {
    struct choices choices;
    int64_t interval_ms;
    bool json;

    int feed;
    PB(GetStatusReply) *status; /* the last that was heard */
    int64_t heard_ms;
    struct problem trouble; /* why the last call failed, if it did */

    struct page page;
    struct proposal proposal;
    struct child release;
    struct problem notice;
    bool notice_is_bad;
    int64_t notice_until_ms;

    bool leaving;
};

/* Arguments */

enum {
    KEY_MINE = FIRST_LONG_KEY,
    KEY_SORT,
    KEY_INTERVAL,
    KEY_JSON,
};

static const struct argp_option options[] = {
    {"mine", KEY_MINE, NULL, 0, "Start with only your own leases, processes and requests", 0},
    {"sort", KEY_SORT, "BY", 0, "size (the default), used, age, user or gpu", 0},
    {"interval", KEY_INTERVAL, "TIME", 0, "Between updates (default 1s)", 0},
    {"json", KEY_JSON, NULL, 0, "Print what 'status --json' does, once", 0},
    {0},
};

static const char doc[] = "Watch the cards, who holds their memory, and who is waiting for it.\v"
                          "Keys:\n"
                          "  arrows, j, k, PgUp, PgDn, Home, End   move\n"
                          "  Tab   go to the next table\n"
                          "  s     sort by the next of size, used, age, user and GPU\n"
                          "  m     show only your own, or everyone's again\n"
                          "  r     release the lease or cancel the request, after asking\n"
                          "  q     quit\n"
                          "\n"
                          "Examples:\n"
                          "  gpubroker top\n"
                          "  gpubroker top --mine --sort age";

static error_t parse_option(int key, char *text, struct argp_state *state)
{
    struct top *top = state->input;
    struct problem problem;
    int64_t order;
    switch (key) {
    case KEY_MINE:
        top->choices.mine = true;
        return 0;
    case KEY_SORT:
        if (!parse_choice(text, ORDER_NAMES, &order, &problem))
            exit(fail_input("--sort: %s", problem.text));
        top->choices.order = (enum order)order;
        return 0;
    case KEY_INTERVAL:
        top->interval_ms = duration_argument("--interval", text);
        if (top->interval_ms < LEAST_INTERVAL_MS || top->interval_ms > HOUR_MS)
            exit(fail_input("--interval: %s is not from 100ms to 1h", quoted(text).text));
        return 0;
    case KEY_JSON:
        top->json = true;
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

/* Drawing */

static void compose(struct top *top)
{
    page_compose(&top->page, top->status, top->choices, screen_page_height());
}

static struct problem word_title(const struct top *top)
{
    const PB(GetStatusReply) *status = top->status;
    struct problem title;
    if (*top->trouble.text || monotonic_ms() - top->heard_ms > top->interval_ms + STALE_MS)
        problem_set(&title, "%s: NO ANSWER FROM THE BROKER, this is %s old",
                    escaped(status->host).text, format_span(top->heard_ms, monotonic_ms()).text);
    else
        problem_set(&title, "%s: %zu lease%s, %zu outside, %zu waiting", escaped(status->host).text,
                    status->n_leases, status->n_leases == 1 ? "" : "s", status->n_outsiders,
                    status->n_queue);
    return title;
}

static void draw(const struct top *top)
{
    struct problem title = word_title(top), keys;
    problem_set(&keys, "q quit   %s move   Tab next table   s sort: %s   m show: %s   r release",
                terminal_has_utf8() ? "\u2191\u2193" : "j k", order_name(top->choices.order),
                top->choices.mine ? "mine" : "all");

    struct frame frame = {title.text, keys.text, false};
    if (top->proposal.lease_id)
        frame = (struct frame){title.text, top->proposal.question, true};
    else if (monotonic_ms() < top->notice_until_ms)
        frame = (struct frame){title.text, top->notice.text, top->notice_is_bad};
    else if (*top->trouble.text)
        frame = (struct frame){title.text, top->trouble.text, true};
    screen_draw(&top->page, &frame);
}

/* Events */

/* Shows what has been put in `notice`, until a key is pressed or some time has passed. */
static void give_notice(struct top *top, bool bad)
{
    top->notice_is_bad = bad;
    top->notice_until_ms = monotonic_ms() + NOTICE_MS;
}

static void ask_to_release(struct top *top)
{
    struct line_tag selected = page_selection(&top->page);
    if (top->release.pid)
        problem_set(&top->notice, "The last release is still under way.");
    else if (selected.type == TAG_OUTSIDER)
        problem_set(&top->notice, "That process has no lease to release: ask its user to end it.");
    else if (selected.type != TAG_LEASE)
        problem_set(&top->notice, "Move to a lease or a request first.");
    else
        propose_release(&top->proposal, top->status, selected.id);
    if (!top->proposal.lease_id)
        give_notice(top, true);
}

static void hear_answer(struct top *top, int key)
{
    if (key == 'y' || key == 'Y') {
        problem_set(&top->notice, "Releasing %" PRIu64 "...", top->proposal.lease_id);
        give_notice(top, !start_release(&top->proposal, &top->release, &top->notice));
    }
    top->proposal.lease_id = 0;
}

static int lines_to_move(const struct page *page, int key)
{
    int screenful = page->height - page->pinned;
    switch (key) {
    case PRESSED_UP:
    case 'k':
        return -1;
    case PRESSED_DOWN:
    case 'j':
        return 1;
    case PRESSED_PAGE_UP:
        return -screenful;
    case PRESSED_PAGE_DOWN:
    case ' ':
        return screenful;
    case PRESSED_HOME:
    case 'g':
        return -page->count;
    case PRESSED_END:
    case 'G':
        return page->count;
    default:
        return 0;
    }
}

static void hear_key(struct top *top, int key)
{
    top->notice_until_ms = 0;
    if (top->proposal.lease_id) {
        hear_answer(top, key);
    } else if (key == 'q' || key == 'Q') {
        top->leaving = true;
    } else if (key == 'r' || key == PRESSED_DELETE) {
        ask_to_release(top);
    } else if (key == 's' || key == 'm') {
        top->choices.order = (top->choices.order + (key == 's')) % ORDER_COUNT;
        top->choices.mine ^= key == 'm';
        top->page.moved = false;
        compose(top);
    } else if (key == '\t') {
        page_next_table(&top->page);
    } else if (key == CONTROL('L')) {
        screen_resize();
    } else if (lines_to_move(&top->page, key)) {
        page_move(&top->page, lines_to_move(&top->page, key));
    }
}

static void hear_news(struct top *top)
{
    for (struct news news; feed_read(top->feed, &news);) {
        top->trouble = news.status ? (struct problem){""} : news.failure.problem;
        if (news.status) {
            pb_free(top->status);
            top->status = news.status;
            top->heard_ms = monotonic_ms();
        }
    }
    compose(top);
}

static void hear_signal(struct top *top, int number)
{
    if (number == SIGWINCH) {
        screen_resize();
    } else if (number != SIGCHLD) {
        screen_yield_to_signal(number);
        feed_hurry(top->feed);
    } else if (child_reap(&top->release)) {
        top->notice = child_last_words(&top->release);
        give_notice(top, top->release.code != EX_OK);
        child_free(&top->release);
        feed_hurry(top->feed);
    }
    compose(top);
}

static void watch(struct top *top, int signals)
{
    compose(top);
    while (!top->leaving) {
        draw(top);
        struct pollfd fds[] = {
            {STDIN_FILENO, POLLIN, 0}, {top->feed, POLLIN, 0}, {signals, POLLIN, 0}};
        poll(fds, 3, SECOND_MS);

        /* Keys come first, so that they act on what is on the screen. */
        top->leaving = fds[0].revents & ~POLLIN;
        for (int key; !top->leaving && (key = screen_key()) != PRESSED_NOTHING;)
            hear_key(top, key);
        if (fds[1].revents)
            hear_news(top);
        for (struct signalfd_siginfo info; read(signals, &info, sizeof(info)) == sizeof(info);)
            hear_signal(top, (int)info.ssi_signo);
    }
}

static int take_over_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH, SIGCHLD};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof(numbers) / sizeof(*numbers); i++)
        sigaddset(&signals, numbers[i]);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

static int show(struct top *top)
{
    struct problem problem;
    int signals = take_over_signals();
    if (signals < 0 || (top->feed = feed_start(top->interval_ms)) < 0) {
        complain("top cannot start: %s", strerror(errno));
        return EX_SOFTWARE;
    }
    if (!screen_open(&problem))
        return fail_input("%s", problem.text);
    watch(top, signals);
    screen_close();
    return EX_OK;
}

int top_main(int argc, char **argv)
{
    static const struct argp argp = {.options = options, .parser = parse_option, .doc = doc};
    struct top top = {.interval_ms = SECOND_MS};
    parse_arguments(&argp, 0, argc, argv, &top);
    if (!top.json && !(isatty(STDIN_FILENO) && isatty(STDOUT_FILENO)))
        return fail_input("top needs a terminal: use 'gpubroker status', or over ssh, 'ssh -t'");

    PB(GetStatusRequest) request = PB_INIT(GET_STATUS_REQUEST);
    top.status = ask("GetStatus", &request);
    top.heard_ms = monotonic_ms();
    int code = top.json ? print_json(status_json(top.status)) : show(&top);
    child_free(&top.release);
    page_free(&top.page);
    pb_free(top.status);
    return code;
}
