#include "device_list.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "client/channel/job_env.h"
#include "proto/values/text.h"
#include "proto/values/units.h"

/* One item of CUDA_VISIBLE_DEVICES. */
struct item {
    long number; /* or -1 for a UUID */
    const char *uuid;
    int uuid_length;
};

/* As in the driver, the list ends at the first item that names no card, such as -1. */
static int read_items(const char *text, struct item items[MAX_GPUS])
{
    int count = 0;
    while (count < MAX_GPUS) {
        text += strspn(text, " \t");
        int length = (int)strcspn(text, ", \t");
        if (*text >= '0' && *text <= '9')
            items[count++] = (struct item){.number = strtol(text, NULL, 10)};
        else if (length > 4 && length < UUID_TEXT_SIZE && text[3] == '-')
            items[count++] = (struct item){-1, text, length};
        else
            break;
        text += strcspn(text, ",");
        text += *text == ',';
    }
    return count;
}

/* By the index that the card has on the machine, or by the start of its UUID. */
static const struct job_gpu *find_leased_gpu(const struct job *job, const struct item *item)
{
    for (const struct job_gpu *gpu = job->gpus; gpu < job->gpus + job->gpu_count; gpu++)
        if (item->uuid ? strncasecmp(gpu->uuid, item->uuid, item->uuid_length) == 0
                       : gpu->index == item->number)
            return gpu;
    return NULL;
}

static void append_device(struct device_list *list, const struct job_gpu *gpu,
                          const struct item *item)
{
    const char *comma = *list->text ? "," : "";
    if (gpu)
        APPEND_TEXT(list->text, "%s%d", comma, gpu->index);
    else
        APPEND_TEXT(list->text, "%s%.*s", comma, item->uuid_length, item->uuid);
    list->count++;
}

static struct device_list choose_devices(const struct job *job, const char *wanted,
                                         bool by_position)
{
    struct item items[MAX_GPUS];
    int count = wanted ? read_items(wanted, items) : job->gpu_count;

    /* A launcher passes on some of the indices that it was given. A script counts from 0. */
    bool passed_on = wanted;
    for (int i = 0; passed_on && i < count; i++)
        passed_on = items[i].uuid || (!by_position && find_leased_gpu(job, &items[i]));

    struct device_list list = {0};
    for (const struct item *item = items; wanted && item < items + count; item++) {
        if (passed_on || item->uuid)
            append_device(&list, find_leased_gpu(job, item), item);
        else if (item->number < job->gpu_count)
            append_device(&list, &job->gpus[item->number], item);
        else
            break;
    }

    /* Numbers that were meant for another machine still say how many cards the program wants. */
    count = MIN(count, job->gpu_count);
    if (list.count < count) {
        list = (struct device_list){.guessed = wanted};
        for (int i = 0; i < count; i++)
            append_device(&list, &job->gpus[i], NULL);
    }
    return list;
}

struct device_list job_visible_devices(const struct job *job, const char *wanted)
{
    return choose_devices(job, wanted, false);
}

struct device_list job_devices_by_position(const struct job *job, const char *wanted)
{
    return choose_devices(job, wanted, true);
}

int lazy_job_count_devices(const char *wanted)
{
    const char *text = getenv(JOB_LAZY_COUNT_VARIABLE);
    int64_t count;
    if (!text || !parse_integer(text, 1, MAX_LEASE_GPUS, &count, &(struct problem){0}))
        return -1;
    return job_devices_by_position(&(struct job){.gpu_count = (int)count}, wanted).count;
}

int count_listed_devices(const char *wanted, int machine_cards)
{
    struct item items[MAX_GPUS];
    if (!wanted)
        return machine_cards;
    int count = read_items(wanted, items);
    for (int i = 0; i < count; i++)
        if (!items[i].uuid != !items[0].uuid || items[i].number >= machine_cards)
            return i;
    return count;
}

bool names_a_device(const char *wanted)
{
    struct item items[MAX_GPUS];
    return !wanted || read_items(wanted, items) > 0;
}
