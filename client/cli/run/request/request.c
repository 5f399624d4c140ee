#include "request.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/cli/base/errors.h"
#include "proto/values/text.h"

enum {
    KEY_MEM = FIRST_LONG_KEY,
    KEY_EXCLUSIVE,
    KEY_GPUS,
    KEY_DEVICE,
    KEY_TIME,
    KEY_WAIT,
    KEY_NO_WAIT,
    KEY_PRIORITY,
    KEY_NAME,
};

static const struct argp_option options[] = {
    {NULL, 0, NULL, 0, "What to lease:", 1},
    {"mem", KEY_MEM, "SIZE[,SIZE...]", 0, "Memory on each card, as nvidia-smi would show it", 0},
    {"exclusive", KEY_EXCLUSIVE, NULL, 0, "Whole cards, instead of --mem", 0},
    {"gpus", KEY_GPUS, "N", 0, "How many cards", 0},
    {"device", KEY_DEVICE, "ID[,ID...]", 0, "Which cards, by nvidia-smi's index or by UUID", 0},
    {"time", KEY_TIME, "TIME", 0, "For how long at most, once granted", 0},
    {"name", KEY_NAME, "TEXT", 0, "A name, which every user can see", 0},
    {NULL, 0, NULL, 0, "In the queue:", 2},
    {"wait", KEY_WAIT, "TIME", 0, "Give up after this long (default: never)", 0},
    {"no-wait", KEY_NO_WAIT, NULL, 0, "Give up at once", 0},
    {"priority", KEY_PRIORITY, "N", 0, "Higher goes first (default: 0)", 0},
    {0},
};

size_t sizes_argument(const char *option, const char *text, uint64_t bytes[MAX_LEASE_GPUS])
{
    char *copy = or_exit(strdup(text));
    size_t count = 0;
    for (char *rest = copy, *size; (size = strsep(&rest, ","));) {
        if (count == MAX_LEASE_GPUS)
            exit(fail_input("%s: %s has too many sizes: a lease has at most %d cards", option,
                            quoted(text).text, MAX_LEASE_GPUS));
        bytes[count++] = (uint64_t)size_argument(option, size);
    }
    free(copy);
    return count;
}

static void parse_mem(struct request *request, const char *text)
{
    bool automatic = strcasecmp(text, "auto") == 0;
    request->mem_text = text;
    request->message.bytes = request->bytes;
    request->message.n_bytes = automatic ? 0 : sizes_argument("--mem", text, request->bytes);
}

static void parse_devices(struct request *request, const char *text)
{
    size_t count = 0;
    bool fits = strlen(text) < sizeof(request->device_list);
    snprintf(request->device_list, sizeof(request->device_list), "%s", text);
    char *rest = request->device_list;
    do {
        char *after;
        char *device = strtok_r(strsep(&rest, ","), " \t", &after);
        if (!fits || count == MAX_GPUS || !device || strtok_r(NULL, " \t", &after))
            exit(fail_input("--device: %s is not a list of cards: write one like 0 or 0,2",
                            quoted(text).text));
        request->devices[count++] = device;
    } while (rest);
    request->message.devices = request->devices;
    request->message.n_devices = count;
    request->device_text = text;
}

static void parse_time(struct request *request, const char *text)
{
    request->message.time_ms = (uint64_t)duration_argument("--time", text);
    if (request->message.time_ms == 0)
        exit(fail_input("--time: the time %s is zero: write one like 2h", quoted(text).text));
}

static void parse_name(struct request *request, char *text)
{
    struct problem problem;
    if (!check_text(text, MAX_NAME_BYTES, "the name", &problem))
        exit(fail_input("--name: %s", problem.text));
    request->message.name = text;
}

/* The number of cards comes from --gpus, or else the list of sizes, or else the list of devices. */
static size_t count_cards(const struct request *request, const struct argp_state *state)
{
    size_t sizes = request->message.n_bytes;
    size_t devices = request->message.n_devices;
    size_t count = request->gpus ? request->gpus : sizes > 1 ? sizes : devices ? devices : 1;

    if (sizes > 1 && sizes != count)
        usage_error(state, "--mem has %zu sizes but --gpus is %zu: give one size, or one for each",
                    sizes, count);
    if (devices && devices < count)
        usage_error(state, "%zu cards are wanted but --device names %zu: name at least as many",
                    count, devices);
    if (count > MAX_LEASE_GPUS)
        usage_error(state, "--device names %zu cards and a lease has at most %d: add --gpus", count,
                    MAX_LEASE_GPUS);
    return count;
}

static void resolve_size(struct request *request, const struct argp_state *state)
{
    PB(AcquireRequest) *message = &request->message;
    if (request->exclusive && request->mem_text)
        usage_error(state, "--exclusive takes whole cards, so it cannot go with --mem");

    if (request->exclusive) {
        message->whole_gpus = (uint32_t)count_cards(request, state);
    } else if (message->n_bytes) {
        for (size_t count = count_cards(request, state); message->n_bytes < count;)
            request->bytes[message->n_bytes++] = request->bytes[0];
    } else if (message->kind == PB_ENUM(KIND, JOB) && (!message->parent_id || request->mem_text)) {
        message->auto_gpus = (uint32_t)count_cards(request, state);
    } else if (message->parent_id && (request->gpus || message->n_devices)) {
        usage_error(state, "--lease alone takes all of the reservation: to choose cards in it with "
                           "--gpus or --device, give --mem too");
    } else if (!message->parent_id) {
        usage_error(state, "say how much memory: --mem 20G for each card, or --exclusive for "
                           "whole cards");
    }
}

static void resolve_wait(struct request *request, const struct argp_state *state)
{
    if (request->no_wait && request->message.wait_case)
        usage_error(state, "--wait and --no-wait contradict each other: give one");
    if (request->no_wait)
        request->message.wait_case = GPUBROKER__V1__ACQUIRE_REQUEST__WAIT_WAIT_MS;
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
    struct request *request = state->input;
    switch (key) {
    case KEY_MEM:
        parse_mem(request, text);
        return 0;
    case KEY_EXCLUSIVE:
        request->exclusive = true;
        return 0;
    case KEY_GPUS:
        request->gpus = (uint32_t)integer_argument("--gpus", text, 1, MAX_LEASE_GPUS);
        return 0;
    case KEY_DEVICE:
        parse_devices(request, text);
        return 0;
    case KEY_TIME:
        parse_time(request, text);
        return 0;
    case KEY_NAME:
        parse_name(request, text);
        return 0;
    case KEY_WAIT:
        request->message.wait_case = GPUBROKER__V1__ACQUIRE_REQUEST__WAIT_WAIT_MS;
        request->message.wait_ms = (uint64_t)duration_argument("--wait", text);
        return 0;
    case KEY_NO_WAIT:
        request->no_wait = true;
        return 0;
    case KEY_PRIORITY:
        request->message.priority =
            (int32_t)integer_argument("--priority", text, -MAX_PRIORITY, MAX_PRIORITY);
        return 0;
    case ARGP_KEY_END:
        resolve_size(request, state);
        resolve_wait(request, state);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

const struct argp request_argp = {.options = options, .parser = parse_option};

/* This tells the broker each card's index here, which in a container differs from the broker's. */
static void set_visible_by_index(struct request *request)
{
    struct cards *cards = &request->cards;
    for (size_t index = 0; index < MAX_GPUS; index++) {
        bool allowed = is_card_allowed(cards, cards->by_index[index].text);
        request->visible[index] = allowed ? cards->by_index[index].text : "";
        if (allowed)
            request->message.n_visible = index + 1;
    }
}

static void set_visible_in_given_order(struct request *request)
{
    request->message.n_visible = request->cards.allowed_count;
    for (size_t i = 0; i < request->cards.allowed_count; i++)
        request->visible[i] = request->cards.allowed[i].text;
}

int request_restrict_cards(struct request *request)
{
    struct failure failure;
    if (!find_allowed_cards(&request->cards, &failure))
        return fail(&failure);

    request->message.visible = request->visible;
    bool broker_may_reorder = request->cards.allowed_count > request_count_gpus(request) &&
                              are_allowed_cards_ascending(&request->cards);
    if (broker_may_reorder)
        set_visible_by_index(request);
    else
        set_visible_in_given_order(request);
    return EX_OK;
}

size_t request_count_gpus(const struct request *request)
{
    const PB(AcquireRequest) *message = &request->message;
    return message->n_bytes + message->whole_gpus + message->auto_gpus;
}
