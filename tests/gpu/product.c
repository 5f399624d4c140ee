#include "product.h"

#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "card.h"
#include "check.h"
#include "client/channel/channel.h"

enum {
    MAX_WORDS = 32
};

/* Not under $TMPDIR, which may be too long for a socket's path, or closed to other users. */
static char scratch[] = "/tmp/gpubroker-self-test-XXXXXX";
static char socket_path[sizeof(scratch) + 16], state_path[sizeof(scratch) + 16];
static PB(GetStatusReply) *status;

bool scratch_create(void)
{
    if (!mkdtemp(scratch) || chmod(scratch, 0711) != 0)
        return false;
    snprintf(socket_path, sizeof(socket_path), "%s/socket", scratch);
    snprintf(state_path, sizeof(state_path), "%s/state", scratch);
    return setenv(SOCKET_VARIABLE, socket_path, 1) == 0;
}

static int remove_entry(const char *path, const struct stat *details __attribute__((unused)),
                        int type __attribute__((unused)), struct FTW *place __attribute__((unused)))
{
    return remove(path);
}

void scratch_renew(void)
{
    nftw(state_path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void scratch_remove(void)
{
    nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static bool fetch_status(struct failure *failure)
{
    pb_free(status);
    status = NULL;
    struct channel channel;
    PB(GetStatusRequest) request = PB_INIT(GET_STATUS_REQUEST);
    bool ok = channel_init(&channel, socket_path, failure) &&
              channel_call(&channel, "GetStatus", &request, &status, failure);
    channel_close(&channel);
    return ok;
}

struct child *start_broker_with(const char *const settings[])
{
    char devices[sizeof("devices=") + UUID_TEXT_SIZE];
    snprintf(devices, sizeof(devices), "devices=%s", card.uuid);
    /* With no file, whatever a broker that is installed on this machine has been told. */
    const char *argv[MAX_WORDS] = {"gpubrokerd", "--config", "/dev/null", "--socket", socket_path,
                                   "--state",    state_path, "--set",     devices};
    for (size_t count = 9; *settings && count + 2 < MAX_WORDS; settings++) {
        argv[count++] = "--set";
        argv[count++] = *settings;
    }

    struct child *broker = start_argv(argv);
    struct failure failure;
    await(has_exited(broker) || fetch_status(&failure), "%s", failure.problem.text);
    expect(!has_exited(broker), "the broker did not start, and exited with %d", broker->status);
    return broker;
}

const PB(GetStatusReply) *broker_status(void)
{
    struct failure failure;
    expect(fetch_status(&failure), "%s", failure.problem.text);
    return status;
}

const PB(Gpu) *broker_card(void)
{
    expect(broker_status()->n_gpus == 1, "the broker has %zu cards, not one", status->n_gpus);
    return status->gpus[0];
}

const PB(Lease) *granted_lease(int64_t id)
{
    for (size_t i = broker_status()->n_leases; i-- > 0;)
        if (status->leases[i]->id == (uint64_t)id &&
            status->leases[i]->state == PB_ENUM(STATE, GRANTED))
            return status->leases[i];
    return NULL;
}

const char *succeed(struct child *child)
{
    expect(finish(child) == 0, "%s exited with %d", child->name, child->status);
    return child->line;
}

int64_t reserve(int64_t bytes)
{
    return number_in(gpubroker("reserve", "--mem", format_size_exact(bytes).text, "--time", "10m",
                               "--wait", "20s"),
                     0);
}

void release(int64_t id)
{
    char text[24];
    snprintf(text, sizeof(text), "%" PRId64, id);
    gpubroker("release", text);
}

struct child *start_client_as(int user)
{
    struct child *trial = start("driver-probe");
    bool possible =
        is_ok(ask(trial, "user %d", unprivileged_uid(user))) && is_ok(ask(trial, "describe"));
    if (!possible && !strstr(notes(), trial->line))
        note("as one user, since another cannot be had or cannot use the card: %s", trial->line);
    finish(trial);

    struct child *client = start("lease-client");
    if (possible)
        tell(client, "user %d", unprivileged_uid(user));
    return client;
}

int64_t take_buffer(struct child *client, int64_t bytes)
{
    return number_in(tell(client, "acquire %s wait=20s", format_size_exact(bytes).text), 0);
}
