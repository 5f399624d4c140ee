/* `gpubroker status`: the cards, the leases and the queue. */
#include <inttypes.h>

#include "client/cli/base/arguments.h"
#include "client/cli/base/call.h"
#include "client/cli/base/errors.h"
#include "client/cli/hosts/hosts.h"
#include "client/cli/output/table.h"
#include "client/cli/output/terminal.h"
#include "client/cli/output/usage_bar.h"
#include "client/cli/views/holders.h"
#include "client/cli/views/machine.h"
#include "commands.h"
#include "proto/values/text.h"
#include "proto/values/units.h"

static const char doc[] = "Show the cards, who holds their memory, and who is waiting for it.\v"
                          "FREE is what a new request could get on that card now.\n"
                          "\n"
                          "Examples:\n"
                          "  gpubroker status\n"
                          "  gpubroker status --hosts gpu1,gpu2,gpu3\n"
                          "  gpubroker status --json | jq '.gpus[].available_bytes'";

static int print_status(const PB(GetStatusReply) *status)
{
    print_wrapped(0, NULL, "Cards of %s", escaped(status->host).text);
    print_gpus(status, BAR_CELLS);
    print_wrapped(BAR_COLUMN, STYLE_DIM, "%s", usage_bar_legend(false).text);
    print_leases("Leases", status->leases, status->n_leases, status->now_unix_ms);
    print_outsiders(status->outsiders, status->n_outsiders);
    print_queue(status);
    if (status->n_leases + status->n_queue == 0)
        printf("\nNo leases, and nobody is waiting.\n");
    return EX_OK;
}

/* --hosts: one table of every machine's cards */

static const struct column columns[] = {
    {"HOST", 0},
    {"GPU", COLUMN_RIGHT},
    {"USAGE", 0},
    {"FREE", COLUMN_RIGHT},
    {"TOTAL", COLUMN_RIGHT | COLUMN_DROPPABLE},
    {"QUEUE", COLUMN_RIGHT | COLUMN_OPTIONAL},
    {"MODEL", COLUMN_DROPPABLE},
    {"USERS", COLUMN_OPTIONAL | COLUMN_TRUNCATED},
    {0},
};

struct freest_card {
    const char *host;
    uint32_t index;
    uint64_t available_bytes;
};

static PB(Gpu) read_gpu(const json_t *object)
{
    PB(Gpu) gpu = PB_INIT(GPU);
    gpu.index = (uint32_t)reply_integer(object, "index");
    gpu.total_bytes = (uint64_t)reply_integer(object, "total_bytes");
    gpu.leasable_bytes = (uint64_t)reply_integer(object, "leasable_bytes");
    gpu.leased_bytes = (uint64_t)reply_integer(object, "leased_bytes");
    gpu.used_bytes = (uint64_t)reply_integer(object, "used_bytes");
    gpu.context_bytes = (uint64_t)reply_integer(object, "context_bytes");
    gpu.outside_bytes = (uint64_t)reply_integer(object, "outside_bytes");
    gpu.available_bytes = (uint64_t)reply_integer(object, "available_bytes");
    return gpu;
}

/* The users with a lease on the card, and then the outsiders' users. Each is named once. */
static struct text describe_users(const json_t *reply, uint32_t index)
{
    json_t *users = json_object(), *item, *share;
    size_t i, j;
    json_array_foreach (json_object_get(reply, "leases"), i, item)
        json_array_foreach (json_object_get(item, "gpus"), j, share)
            if (reply_integer(share, "index") == index)
                json_object_set(users, reply_text(item, "user"), json_null());
    json_array_foreach (json_object_get(reply, "outsiders"), i, item)
        if (reply_integer(item, "gpu") == index && *reply_text(item, "user"))
            json_object_set(users, reply_text(item, "user"), json_null());

    struct text list = {""};
    const char *name;
    json_object_foreach (users, name, item)
        APPEND_TEXT(list.text, "%s%s", *list.text ? ", " : "", escaped(name).text);
    json_decref(users);
    return list;
}

static void add_host(struct table *table, const struct host *host, struct freest_card *freest)
{
    size_t waiting = json_array_size(json_object_get(host->reply, "queue")), i;
    json_t *object;
    json_array_foreach (json_object_get(host->reply, "gpus"), i, object) {
        PB(Gpu) gpu = read_gpu(object);
        table_add_row(table);
        table_add_text(table, host->name);
        table_add_number(table, gpu.index);
        table_add_text(table, usage_bar(&gpu, BAR_CELLS, false).text);
        table_style_cell(table, fullness_style(&gpu));
        table_add_text(table, format_size((int64_t)gpu.available_bytes).text);
        table_add_text(table, format_size((int64_t)gpu.total_bytes).text);
        table_add_cell(table, "%.0zu", i == 0 ? waiting : 0); /* nothing for 0 */
        table_add_text(table, escaped(strip_vendor(reply_text(object, "model"))).text);
        table_add_text(table, describe_users(host->reply, gpu.index).text);
        if (*reply_text(object, "fault"))
            table_add_note(table, STYLE_RED, "out of service: %s",
                           escaped(reply_text(object, "fault")).text);
        if (json_is_true(json_object_get(object, "drained")))
            table_add_note(table, STYLE_YELLOW, "drained");
        if (gpu.available_bytes > freest->available_bytes)
            *freest = (struct freest_card){host->name, gpu.index, gpu.available_bytes};
    }
}

static void print_cards(const struct hosts *hosts)
{
    struct table *table = table_new(columns);
    struct freest_card freest = {0};
    for (size_t i = 0; i < hosts->count; i++)
        add_host(table, &hosts->items[i], &freest);
    table_print_and_free(table);
    if (!hosts->reply_count)
        return;

    print_wrapped(BAR_COLUMN, STYLE_DIM, "%s", usage_bar_legend(false).text);
    putchar('\n');
    if (freest.host)
        print_wrapped(0, NULL, "The most free memory is on %s: %s on GPU %" PRIu32 ".", freest.host,
                      format_size((int64_t)freest.available_bytes).text, freest.index);
    else
        puts("No card has free memory now.");
}

/* Returns the exit code, and frees `hosts`. */
static int status_on_hosts(struct hosts *hosts, bool json)
{
    hosts_run(hosts, "status", "", "gpus");
    if (json)
        print_json(object_json((const struct json_member[]){{"hosts", hosts_json(hosts)}, {0}}));
    else
        print_cards(hosts);
    return hosts_finish(hosts);
}

int status_main(int argc, char **argv)
{
    struct hosts hosts = {0};
    struct parser parser = {.doc = doc};
    add_hosts_options(&parser, &hosts);
    bool json = parse_arguments_and_json(&parser, argc, argv);
    check_hosts_options(&hosts);
    if (hosts.count)
        return status_on_hosts(&hosts, json);

    PB(GetStatusRequest) request = PB_INIT(GET_STATUS_REQUEST);
    PB(GetStatusReply) *status = call_broker("GetStatus", &request);
    int code = json ? print_json(status_json(status)) : print_status(status);
    pb_free(status);
    return code;
}
