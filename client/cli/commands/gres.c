/* `gpubroker gres`: the lines that tell Slurm what this node can lease. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/base/arguments.h"
#include "client/cli/base/call.h"
#include "client/cli/base/errors.h"
#include "client/cli/output/json.h"
#include "client/job/cards.h"
#include "commands.h"
#include "proto/values/units.h"

struct gres_card {
    const PB(Gpu) *gpu;
    unsigned minor;
    uint64_t shards;
    char type[24]; /* empty unless the cards differ in size */
};

struct gres {
    struct gres_card cards[MAX_GPUS];
    size_t count;
    bool minors_in_order;
};

static const char doc[] =
    "Print the lines of Slurm's gres.conf for what this node can lease: each card, and a "
    "shard for each MiB of it.\v"
    "Run it on the node, outside any job. Its first line gives the Gres= for slurm.conf.\n"
    "\n"
    "Examples:\n"
    "  gpubroker gres | sudo tee /etc/slurm/gres.conf\n"
    "  gpubroker gres --json | jq .gpus[].shards";

static void warn_if_unavailable(const PB(Gpu) *gpu)
{
    if (*gpu->fault)
        complain("warning: GPU %" PRIu32 " grants nothing now: %s", gpu->index, gpu->fault);
    else if (gpu->outside_bytes)
        complain("warning: programs outside the broker hold %s of GPU %" PRIu32
                 ": if that is permanent, subtract it from the card's Count=",
                 format_size_up((int64_t)gpu->outside_bytes).text, gpu->index);
}

/* Slurm treats all shards of one type as alike, so each size of card gets a type. */
static void assign_types(struct gres *gres)
{
    bool mixed = false;
    for (size_t i = 0; i < gres->count; i++) {
        struct gres_card *card = &gres->cards[i];
        snprintf(card->type, sizeof(card->type), "%" PRIu64 "g",
                 (card->gpu->total_bytes + GIB - 1) / GIB);
        mixed |= strcmp(card->type, gres->cards[0].type) != 0;
    }
    for (size_t i = 0; !mixed && i < gres->count; i++)
        gres->cards[i].type[0] = '\0';
}

static bool collect_cards(const PB(GetStatusReply) *status, struct gres *gres)
{
    struct cards cards = list_cards();
    *gres = (struct gres){.minors_in_order = true};
    for (size_t i = 0; i < status->n_gpus && i < MAX_GPUS; i++) {
        const PB(Gpu) *gpu = status->gpus[i];
        int index = find_card_index(&cards, gpu->uuid);
        if (index < 0 || cards.minors[index] == NO_MINOR) {
            complain("NVML shows no device file for GPU %" PRIu32 " here: run this on %s itself, "
                     "outside any job or container",
                     gpu->index, escaped(status->host).text);
            return false;
        }
        warn_if_unavailable(gpu);
        gres->cards[gres->count++] =
            (struct gres_card){gpu, cards.minors[index], gpu->leasable_bytes / MIB, ""};
        gres->minors_in_order &= !i || gres->cards[i - 1].minor < gres->cards[i].minor;
    }
    assign_types(gres);
    return true;
}

/* Such as ",shard:24g:48000,shard:8g:7900". */
static void print_totals(const struct gres *gres, bool count_shards)
{
    for (size_t first = 0; first < gres->count; first++) {
        const char *type = gres->cards[first].type;
        uint64_t total = 0;
        bool already_printed = false;
        for (size_t i = 0; i < gres->count; i++) {
            if (strcmp(gres->cards[i].type, type) == 0) {
                already_printed |= i < first;
                total += count_shards ? gres->cards[i].shards : 1;
            }
        }
        if (!already_printed)
            printf("%s%s:%s%s%" PRIu64, count_shards || first ? "," : "",
                   count_shards ? "shard" : "gpu", type, *type ? ":" : "", total);
    }
}

static int print_gres(const struct gres *gres)
{
    fputs("# For this node's line in slurm.conf: Gres=", stdout);
    print_totals(gres, false);
    print_totals(gres, true);
    puts("\nAutoDetect=off");

    for (size_t i = 0; i < gres->count; i++) {
        const struct gres_card *card = &gres->cards[i];
        const char *type_key = *card->type ? " Type=" : "";
        printf("Name=gpu%s%s File=/dev/nvidia%u", type_key, card->type, card->minor);
        /* Without Links=, Slurm numbers the cards by their files, but CUDA by their PCI slots. */
        for (size_t other = 0; !gres->minors_in_order && other < gres->count; other++)
            printf("%s%d", other ? "," : " Links=", other == i ? -1 : 0);
        printf("\nName=shard%s%s File=/dev/nvidia%u Count=%" PRIu64 "\n", type_key, card->type,
               card->minor, card->shards);
    }
    return EX_OK;
}

static json_t *gres_json(const struct gres *gres)
{
    json_t *gpus = json_array();
    for (const struct gres_card *card = gres->cards; card < gres->cards + gres->count; card++) {
        const struct json_member members[] = {
            {"index", json_integer(card->gpu->index)},
            {"uuid", text_json(card->gpu->uuid)},
            {"file", text_json(format_text("/dev/nvidia%u", card->minor).text)},
            {"type", optional_text_json(card->type)},
            {"shards", unsigned_json(card->shards)},
            {0},
        };
        append_json(gpus, object_json(members));
    }
    return object_json((const struct json_member[]){{"gpus", gpus}, {0}});
}

int gres_main(int argc, char **argv)
{
    bool json = parse_arguments_and_json(&(struct parser){.doc = doc}, argc, argv);

    PB(GetStatusRequest) request = PB_INIT(GET_STATUS_REQUEST);
    PB(GetStatusReply) *status = call_broker("GetStatus", &request);
    struct gres gres;
    int code = EX_NOPERM;
    if (collect_cards(status, &gres))
        code = json ? print_json(gres_json(&gres)) : print_gres(&gres);
    pb_free(status);
    return code;
}
