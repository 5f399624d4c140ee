#include "hook_table.h"

#include <string.h>

#include "client/preload/driver/driver.h"

#define CUDA_ROW(symbol, name, version, stream) \
    {#symbol, symbol, CALL_##symbol, #name, version, sizeof(#stream) > 1},
#define NVML_ROW(symbol) {#symbol, symbol, .call = CALL_##symbol},

const struct hook hooks[] = {
    CUDA_HOOKS(CUDA_ROW) //
    NVML_HOOKS(NVML_ROW) //
    {0},
};

/*
 * Whether `function` is the form of the call that `hook` wraps. NVIDIA's drivers hand out the
 * functions that they export. A layer in front of the driver may hand out others, so it is also
 * asked for exactly this form.
 */
static bool is_hooked_form(const struct hook *hook, const void *function)
{
    cuuint64_t flags = hook->per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
    void *form = real_function(hook->call);
    return form && (form == function || (DRIVER(cuGetProcAddress, hook->name, &form, hook->version,
                                                flags) == CUDA_SUCCESS &&
                                         form == function));
}

/*
 * Chooses by the function that the driver gave, and not by the version that was asked for: an old
 * driver answers a new version with the newest form that it has, and a new driver may have a form
 * that no hook takes.
 */
static void substitute_hook(const char *name, void **function)
{
    for (const struct hook *hook = hooks; name && function && *function && hook->symbol; hook++) {
        if (hook->name && strcmp(hook->name, name) == 0 && is_hooked_form(hook, *function)) {
            *function = hook->function;
            return;
        }
    }
}

CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags)
{
    CUresult result = DRIVER(cuGetProcAddress, symbol, pfn, cudaVersion, flags);
    if (result == CUDA_SUCCESS)
        substitute_hook(symbol, pfn);
    return result;
}

CUresult cuGetProcAddress_v2(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *symbolStatus)
{
    CUresult result = DRIVER(cuGetProcAddress_v2, symbol, pfn, cudaVersion, flags, symbolStatus);
    if (result == CUDA_SUCCESS)
        substitute_hook(symbol, pfn);
    return result;
}
