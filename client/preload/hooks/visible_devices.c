#include "visible_devices.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "client/channel/job_env.h"
#include "client/preload/account/account.h"
#include "client/preload/account/lock.h"
#include "client/preload/base/device_list.h"
#include "client/preload/base/notice.h"
#include "client/preload/driver/driver.h"
#include "lazy.h"
#include "proto/values/text.h"

/* These need the lock. */
static struct device_list chosen; /* what the library last put in the variable */
static bool has_chosen;
static char *replaced; /* what the program had there then, or NULL for nothing */

/* setenv is not safe beside another thread's getenv, so it is left out where it changes nothing. */
static void set_variable(const char *name, const char *value)
{
    const char *old = getenv(name);
    if (!old || strcmp(old, value) != 0)
        setenv(name, value, true);
}

/* The variable as the program left it, which is what Python's os.environ still has. */
static const char *program_setting(void)
{
    const char *value = getenv(VISIBLE_VARIABLE);
    return has_chosen && value && strcmp(value, chosen.text) == 0 ? replaced : value;
}

static void set_leased_devices(void)
{
    const char *wanted = getenv(VISIBLE_VARIABLE);
    chosen = job_visible_devices(this_job(), wanted);
    has_chosen = true;
    if (chosen.guessed)
        print_notice_limited(TOPIC_SETUP,
                             "the program set " VISIBLE_VARIABLE
                             "=%s, which is not in its lease: it runs "
                             "on GPU %s",
                             escaped(wanted).text, chosen.text);
    set_variable(VISIBLE_VARIABLE, chosen.text);
    set_variable("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
}

/*
 * Waits for a lazy job's lease, and sets CUDA_VISIBLE_DEVICES to the leased cards that the program
 * means by it. False if there is no lease to be had.
 */
static bool choose_visible_devices(void)
{
    if (!this_job()->gpu_count && !getenv(JOB_LAZY_VARIABLE))
        return true;

    /* Copied first, since taking a lazy job's lease rewrites the variable too. */
    lock_accounts();
    const char *setting = program_setting();
    char *copy = setting ? strdup(setting) : NULL;
    unlock_accounts();

    bool leased = lazy_await_lease();
    lock_accounts();
    if (this_job()->gpu_count && !cuda_has_started()) {
        set_leased_devices();
        free(replaced);
        replaced = copy;
        copy = NULL;
    }
    unlock_accounts();
    free(copy);
    return leased;
}

CUresult cuInit(unsigned int Flags)
{
    if (!cuda_has_started() && !choose_visible_devices())
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = DRIVER(cuInit, Flags);
    if (result == CUDA_SUCCESS && is_tracking())
        note_cuda_started();
    return result;
}

/* How many cards CUDA shows or will show, or -1 if that is not known. */
static int count_cuda_devices(void)
{
    const char *wanted = getenv(VISIBLE_VARIABLE);
    if (cuda_has_started() && has_chosen)
        return chosen.count;
    return this_job()->gpu_count ? job_visible_devices(this_job(), wanted).count
                                 : lazy_job_count_devices(wanted);
}

static bool has_pytorch(void)
{
    void *library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    if (library)
        dlclose(library);
    return library;
}

bool pytorch_would_miscount(void)
{
    if (!has_pytorch() || (!this_job()->gpu_count && !getenv(JOB_LAZY_VARIABLE)))
        return false;

    /* NVML is left running, as PyTorch leaves it: starting it again can take seconds. */
    unsigned machine_cards;
    if (NVML(nvmlInitWithFlags, 0) != NVML_SUCCESS ||
        NVML(nvmlDeviceGetCount_v2, &machine_cards) != NVML_SUCCESS)
        return false;

    lock_accounts();
    bool differ =
        count_listed_devices(program_setting(), (int)machine_cards) != count_cuda_devices();
    unlock_accounts();
    return differ;
}
