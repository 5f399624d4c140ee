/*
 * A program that leases buffers through libgpulease, and is driven as cuda-client is: by arguments,
 * of which the first that fails ends it with status 1, or else by lines of stdin.
 *
 *   acquire SIZE [OPTION]...   ok ID DEVICE BYTES
 *       device=N|current  wait=TIME  name=TEXT, which takes the rest of the line
 *   open NAME | open-id ID     ok ID DEVICE BYTES
 *   release                    ok          the newest lease, which the next three use too
 *   write SEED [all]           ok          a pattern of words that depend on SEED and their place
 *   check SEED [all]           ok          or "error MISMATCH"
 *   find SEED [all]            ok WORDS    how many words of that pattern it holds, in any place
 *   rounds COUNT MOST SEED     ok          takes, writes, checks and drops sizes of up to MOST
 *   sleep TIME                 ok
 *   wait                       ok          reads a line of stdin, or its end, first
 *   pid                        ok PID
 *   user UID                   ok          for root: goes on as that user
 *
 * Without `all`, a pattern covers 16 MiB spread over the buffer, so a simulated one costs little
 * RAM. The library's errors are "error RESULT CAUSE REQUESTED LIMIT AVAILABLE: message". A wait
 * reports each change on stderr as "waiting ID POSITION CAUSE REQUESTED LIMIT AVAILABLE: message",
 * or as "disconnected ...". SIGUSR1 cancels it, and all later ones.
 */

#include <cuda.h>
#include <dlfcn.h>
#include <errno.h>
#include <gpulease.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "change_user.h"
#include "proto/values/units.h"

enum {
    MAX_LEASES = 256,
    PROBE_BYTES = 64 << 10,
    PROBE_WORDS = PROBE_BYTES / sizeof(uint64_t),
    USUAL_PROBES = 256,
    LINE_BYTES = 1024,
};

enum action {
    WRITE,
    CHECK,
    FIND,
};

static const char *const results[] = {
    "OK",       "BUSY",     "TIMED_OUT", "CANCELLED", "TOO_LARGE", "OVER_QUOTA",
    "OVER_JOB", "REFUSED",  "INVALID",   "NO_BROKER", "NO_DEVICE", "DRIVER_ERROR",
    "FAILED",   "DEADLOCK", "NOT_FOUND", "NO_SPACE",
};
static const char *const causes[] = {
    "OTHER",  "CARD_SIZE", "QUOTA_MEM", "QUOTA_GROUP_MEM", "QUOTA_LEASES", "QUOTA_QUEUED", "JOB",
    "LEASED", "OUTSIDE",   "DRAINING",  "PREPARING",       "DEADLOCK",     "BUFFER",
};

static gpulease *leases[MAX_LEASES];
static size_t lease_count;
static gpulease_canceller *canceller;
static char values[LINE_BYTES];

static _Noreturn void quit(const char *what, const char *detail)
{
    fprintf(stderr, "lease-client: %s: %s\n", what, detail);
    exit(2);
}

static int64_t parse(bool (*parser)(const char *, int64_t *, struct problem *), const char *text)
{
    int64_t value;
    struct problem problem;
    if (!parser(text ? text : "", &value, &problem))
        quit("bad value", problem.text);
    return value;
}

static bool parse_count(const char *text, int64_t *value, struct problem *problem)
{
    return parse_integer(text, 0, INT32_MAX, value, problem);
}

static void describe(const gpulease_reason *reason, const char *lead, char text[LINE_BYTES])
{
    snprintf(text, LINE_BYTES, "%s %s %" PRId64 " %" PRId64 " %" PRId64 ": %s", lead,
             causes[reason->cause], reason->requested, reason->limit, reason->available,
             reason->message);
}

static bool succeeded(gpulease_result result)
{
    if (result != GPULEASE_OK)
        describe(gpulease_last_reason(), results[result], values);
    return result == GPULEASE_OK;
}

static int show_progress(const gpulease_progress *progress, void *last_line)
{
    char lead[64], line[LINE_BYTES];
    snprintf(lead, sizeof(lead), "%s %" PRIu64 " %" PRIu32,
             progress->connected ? "waiting" : "disconnected", progress->id, progress->position);
    describe(progress->reason, lead, line);
    if (strcmp(line, last_line) != 0)
        fprintf(stderr, "%s\n", line);
    memcpy(last_line, line, sizeof(line));
    return 0;
}

static gpulease **next_place(void)
{
    if (lease_count == MAX_LEASES)
        quit("too many leases", "release some");
    return &leases[lease_count];
}

static bool keep(gpulease_result result)
{
    lease_count += result == GPULEASE_OK;
    return succeeded(result);
}

static bool acquire(gpulease_request *request)
{
    request->canceller = canceller;
    return keep(gpulease_acquire(request, next_place()));
}

static gpulease *newest_lease(void)
{
    if (lease_count == 0)
        quit("there is no lease", "acquire one first");
    return leases[lease_count - 1];
}

static bool release(void)
{
    gpulease *lease = newest_lease();
    lease_count--;
    return succeeded(gpulease_release(lease));
}

static bool tell_of_newest(void)
{
    const gpulease *lease = newest_lease();
    sprintf(values, "%" PRIu64 " %d %" PRIu64, gpulease_id(lease), gpulease_device(lease),
            gpulease_bytes(lease));
    return true;
}

static bool acquire_as_told(char *words)
{
    char last_line[LINE_BYTES] = "";
    gpulease_request request = GPULEASE_REQUEST_INIT;
    request.bytes = (uint64_t)parse(parse_size, strsep(&words, " "));
    request.progress = show_progress;
    request.progress_data = last_line;
    while (words) {
        const char *key = strsep(&words, "=");
        const char *value = strsep(&words, strcmp(key, "name") == 0 ? "" : " ");
        if (strcmp(key, "name") == 0)
            request.name = value;
        else if (strcmp(key, "wait") == 0)
            request.wait_ms = parse(parse_duration, value);
        else if (strcmp(key, "device") == 0 && value && strcmp(value, "current") == 0)
            request.device = GPULEASE_CURRENT_DEVICE;
        else if (strcmp(key, "device") == 0)
            request.device = (int)parse(parse_count, value);
        else
            quit("unknown option", key);
    }
    return acquire(&request) && tell_of_newest();
}

static bool cuda_ok(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS)
        sprintf(values, "CUDA %d: %s failed", result, call);
    return result == CUDA_SUCCESS;
}

static void *find_call(const char *name)
{
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (!function)
        quit("the driver has no such call", name);
    return function;
}

#define QUOTE(name) #name
#define CALL(name, ...) cuda_ok(((__typeof__(name) *)find_call(QUOTE(name)))(__VA_ARGS__), #name)

static bool probe(enum action action, uint32_t seed, uint64_t offset, uint64_t *found)
{
    static uint64_t pattern[PROBE_WORDS], seen[PROBE_WORDS];
    uint64_t mark = seed ^ UINT32_C(0xa5c3e187);
    for (size_t i = 0; i < PROBE_WORDS; i++)
        pattern[i] = mark << 32 | (uint32_t)(offset / sizeof(uint64_t) + i);

    CUdeviceptr at = (uintptr_t)gpulease_ptr(newest_lease()) + offset;
    if (action == WRITE)
        return CALL(cuMemcpyHtoD, at, pattern, PROBE_BYTES);
    if (!CALL(cuMemcpyDtoH, seen, at, PROBE_BYTES))
        return false;
    for (size_t i = 0; i < PROBE_WORDS; i++)
        *found += seen[i] >> 32 == mark;
    if (action == FIND || memcmp(seen, pattern, PROBE_BYTES) == 0)
        return true;
    sprintf(values, "MISMATCH: in the %d bytes at offset %" PRIu64, PROBE_BYTES, offset);
    return false;
}

/* The probes are spread evenly, from the buffer's first bytes to its last. */
static bool sweep(enum action action, uint32_t seed, uint64_t most_probes)
{
    CUdevice device;
    CUcontext context;
    if (!CALL(cuDeviceGet, &device, gpulease_device(newest_lease())) ||
        !CALL(cuDevicePrimaryCtxRetain, &context, device))
        return false;

    bool ok = CALL(cuCtxSetCurrent, context);
    uint64_t places = gpulease_bytes(newest_lease()) / PROBE_BYTES, found = 0;
    uint64_t probes = places < most_probes ? places : most_probes;
    for (uint64_t i = 0; ok && i < probes; i++)
        ok = probe(action, seed, (i ? i * (places - 1) / (probes - 1) : 0) * PROBE_BYTES, &found);
    if (ok && action == FIND)
        sprintf(values, "%" PRIu64, found);
    return CALL(cuCtxSetCurrent, NULL) && CALL(cuDevicePrimaryCtxRelease, device) && ok;
}

static bool sweep_as_told(enum action action, char *words)
{
    uint32_t seed = (uint32_t)parse(parse_count, strsep(&words, " "));
    if (words && strcmp(words, "all") != 0)
        quit("unknown option", words);
    return sweep(action, seed, words ? UINT64_MAX : USUAL_PROBES);
}

static bool play_rounds(char *words)
{
    int64_t count = parse(parse_count, strsep(&words, " "));
    int64_t most_bytes = parse(parse_size, strsep(&words, " "));
    srand48(parse(parse_count, words));
    for (int64_t round = 0; round < count; round++) {
        gpulease_request request = GPULEASE_REQUEST_INIT;
        request.bytes = 1 + (uint64_t)(drand48() * (double)most_bytes);
        uint32_t seed = (uint32_t)lrand48();
        if (!acquire(&request) || !sweep(WRITE, seed, 3) || !sweep(CHECK, seed, 3) || !release())
            return false;
    }
    return true;
}

static bool become(const char *uid)
{
    if (change_user((uid_t)parse(parse_count, uid)))
        return true;
    sprintf(values, "SYSTEM: %s", strerror(errno));
    return false;
}

static bool dispatch(const char *name, char *words)
{
    if (strcmp(name, "acquire") == 0)
        return acquire_as_told(words);
    if (strcmp(name, "open") == 0)
        return keep(gpulease_open(words, next_place())) && tell_of_newest();
    if (strcmp(name, "open-id") == 0)
        return keep(gpulease_open_id((uint64_t)parse(parse_count, words), next_place())) &&
               tell_of_newest();
    if (strcmp(name, "release") == 0)
        return release();
    if (strcmp(name, "write") == 0)
        return sweep_as_told(WRITE, words);
    if (strcmp(name, "check") == 0)
        return sweep_as_told(CHECK, words);
    if (strcmp(name, "find") == 0)
        return sweep_as_told(FIND, words);
    if (strcmp(name, "rounds") == 0)
        return play_rounds(words);
    if (strcmp(name, "user") == 0)
        return become(words);

    if (strcmp(name, "sleep") == 0)
        poll(NULL, 0, (int)parse(parse_duration, words));
    else if (strcmp(name, "wait") == 0)
        for (int c = 0; c != '\n' && c != EOF;)
            c = getchar();
    else if (strcmp(name, "pid") == 0)
        sprintf(values, "%d", getpid());
    else
        quit("unknown command", name);
    return true;
}

static bool obey(char *command)
{
    *values = '\0';
    const char *name = strsep(&command, " ");
    bool ok = dispatch(name, command);
    printf("%s%s%s\n", ok ? "ok" : "error", *values ? " " : "", values);
    fflush(stdout);
    return ok;
}

static void cancel_waits(int number)
{
    (void)number;
    gpulease_cancel(canceller);
}

int main(int argc, char **argv)
{
    if (gpulease_canceller_create(&canceller) != GPULEASE_OK)
        quit("no canceller", gpulease_last_error());
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = cancel_waits, .sa_flags = SA_RESTART},
              NULL);

    if (argc > 1) {
        while (*++argv && obey(*argv))
            continue;
        return *argv ? 1 : 0;
    }
    for (char line[LINE_BYTES]; fgets(line, sizeof(line), stdin);)
        obey(strsep(&(char *){line}, "\n"));
    return 0;
}
