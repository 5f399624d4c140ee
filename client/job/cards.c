#include "cards.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <errno.h>
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOOK_UP(library, name) ((library) ? (__typeof__(name) *)dlsym(library, #name) : NULL)

struct survey {
    struct cards cards;
    struct problem trouble; /* why CUDA could not be asked */
};

static void ask_nvml(struct cards *cards)
{
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    __auto_type init = LOOK_UP(nvml, nvmlInit_v2);
    __auto_type get_count = LOOK_UP(nvml, nvmlDeviceGetCount_v2);
    __auto_type get_device = LOOK_UP(nvml, nvmlDeviceGetHandleByIndex_v2);
    __auto_type get_uuid = LOOK_UP(nvml, nvmlDeviceGetUUID);
    __auto_type get_minor = LOOK_UP(nvml, nvmlDeviceGetMinorNumber);

    unsigned count;
    if (!init || !get_count || !get_device || !get_uuid || init() != NVML_SUCCESS ||
        get_count(&count) != NVML_SUCCESS)
        return;

    for (unsigned index = 0; index < count && index < MAX_GPUS; index++) {
        nvmlDevice_t device;
        char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
        if (get_device(index, &device) != NVML_SUCCESS ||
            get_uuid(device, uuid, sizeof(uuid)) != NVML_SUCCESS)
            continue;
        snprintf(cards->by_index[index].text, UUID_TEXT_SIZE, "%s", uuid);
        cards->allowed[cards->allowed_count++] = cards->by_index[index];
        if (!get_minor || get_minor(device, &cards->minors[index]) != NVML_SUCCESS)
            cards->minors[index] = NO_MINOR;
    }
}

/* Only the driver can read the variable: its indices are in CUDA's order, fastest card first. */
static bool ask_cuda(struct cards *cards, struct problem *trouble)
{
    cards->allowed_count = 0;
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    if (!cuda)
        return problem_set(trouble, "%s", dlerror());
    __auto_type init = LOOK_UP(cuda, cuInit);
    __auto_type get_count = LOOK_UP(cuda, cuDeviceGetCount);
    __auto_type get_device = LOOK_UP(cuda, cuDeviceGet);
    /* The first form, which every driver has, and which names the card that NVML lists. */
    PFN_cuDeviceGetUuid_v9020 get_uuid = dlsym(cuda, "cuDeviceGetUuid");
    if (!init || !get_count || !get_device || !get_uuid)
        return problem_set(trouble, "libcuda.so.1 is too old");

    int count = 0;
    CUresult result = init(0);
    if (result == CUDA_SUCCESS)
        result = get_count(&count);
    for (int ordinal = 0; ordinal < count && ordinal < MAX_GPUS && !result; ordinal++) {
        CUdevice device;
        CUuuid uuid;
        if (!(result = get_device(&device, ordinal)) && !(result = get_uuid(&uuid, device)))
            cards->allowed[cards->allowed_count++] = format_uuid(uuid.bytes);
    }
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NO_DEVICE)
        return problem_set(trouble, "the driver gave CUDA error %d", result);
    *trouble->text = '\0';
    return true;
}

/* In a child, so that the driver's threads and open devices do not last as long as the job. */
static void take_survey(struct survey *survey, bool restricted)
{
    struct survey *shared =
        mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        problem_set(&survey->trouble, "%s", strerror(errno));
        return;
    }
    problem_set(&shared->trouble, "the driver did not answer");

    pid_t child = fork();
    if (child == 0) {
        ask_nvml(&shared->cards);
        if (restricted)
            ask_cuda(&shared->cards, &shared->trouble);
        _exit(0);
    }
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    *survey = *shared;
    munmap(shared, sizeof(*shared));
}

struct cards list_cards(void)
{
    struct survey survey = {0};
    take_survey(&survey, false);
    return survey.cards;
}

bool find_cards(struct cards *cards, struct failure *failure)
{
    const char *visible = getenv(VISIBLE_VARIABLE);
    struct survey survey = {0};
    if (!visible || *visible)
        take_survey(&survey, visible != NULL);
    *cards = survey.cards;

    if (visible && *survey.trouble.text)
        return failure_set(failure, PB_ENUM(CODE, FAILED_PRECONDITION),
                           "cannot tell which cards " VISIBLE_VARIABLE "=%s allows (%s): unset it, "
                           "and choose cards with --device",
                           quoted(visible).text, survey.trouble.text);
    if (visible && cards->allowed_count == 0)
        return failure_set(failure, PB_ENUM(CODE, FAILED_PRECONDITION),
                           VISIBLE_VARIABLE "=%s allows no card: unset it, or name a card in it",
                           quoted(visible).text);
    return true;
}

int index_here(const struct cards *cards, const char *uuid)
{
    for (int index = 0; index < MAX_GPUS; index++)
        if (strcmp(cards->by_index[index].text, uuid) == 0)
            return index;
    return -1;
}

bool is_allowed(const struct cards *cards, const char *uuid)
{
    for (size_t i = 0; i < cards->allowed_count; i++)
        if (strcmp(cards->allowed[i].text, uuid) == 0)
            return true;
    return false;
}

/* By the numbers that the user wrote, which are CUDA's and need not be in NVML's order. */
bool allowed_cards_rise(const struct cards *cards)
{
    const char *item = getenv(VISIBLE_VARIABLE);
    long last = -1;
    for (size_t i = 0; i < cards->allowed_count; i++) {
        long number = index_here(cards, cards->allowed[i].text);
        if (number < 0)
            return false;
        if (item) {
            char *end;
            long written = strtol(item, &end, 10);
            number = end == item ? number : written;
            item += strcspn(item, ",");
            item += *item == ',';
        }
        if (number < last)
            return false;
        last = number;
    }
    return true;
}

uint32_t local_index(const struct cards *cards, const PB(Share) *share)
{
    int index = index_here(cards, share->uuid);
    return index < 0 ? share->index : (uint32_t)index;
}
