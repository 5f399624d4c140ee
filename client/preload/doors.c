#include "doors.h"

#include <dlfcn.h>
#include <string.h>

#include "driver.h"
#include "visible.h"

void *dlsym_hooked(void *handle, const char *symbol)
{
    enum call call = hooked_call(symbol);
    void *hook = call_rows[call].hook, *real = real_function(call);
    void *found = real_dlsym()(handle, symbol);

    /* A program that probes for the driver, or for a new call, must not find only the hook. */
    if (found == hook && !real) {
        /* Volatile, since after a tail call "next" would count from the program. */
        void *volatile next = real_dlsym()(RTLD_NEXT, symbol);
        return next;
    }
    return found && found == real ? hook : found;
}

/*
 * PyTorch looks this symbol up each time that it counts cards. If it is missing, PyTorch asks CUDA
 * and says nothing, whereas a call that failed would make it warn.
 */
void *dlsym_old_nvml_init(void *handle, const char *symbol)
{
    /* A look-up that really fails, because ctypes goes on to read dlerror(). */
    const char *missing = OLD_NVML_INIT " (hidden by gpubroker, so that PyTorch asks CUDA)";
    return real_dlsym()(handle, pytorch_would_miscount() ? missing : symbol);
}

/*
 * NVIDIA's drivers hand out the very functions that they export. The second test is for a layer in
 * front of one that hands out others: it is asked for just this form.
 */
static bool is_form(enum call call, const void *function)
{
    const struct call_row *row = &call_rows[call];
    cuuint64_t flags = row->per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
    void *form = real_function(call);
    return form && (form == function || (DRIVER(cuGetProcAddress, row->name, &form, row->version,
                                                flags) == CUDA_SUCCESS &&
                                         form == function));
}

/*
 * It goes by what the driver gave, and not by the version that was asked for: an old driver answers
 * a new version with the newest form that it has, and a new one may have a form that no hook takes.
 */
static void wrap(const char *name, void **function)
{
    for (int call = 0; name && function && *function && call < CALL_COUNT; call++) {
        const struct call_row *row = &call_rows[call];
        if (row->name && strcmp(row->name, name) == 0 && is_form(call, *function)) {
            *function = row->hook;
            return;
        }
    }
}

CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags)
{
    CUresult result = DRIVER(cuGetProcAddress, symbol, pfn, cudaVersion, flags);
    if (result == CUDA_SUCCESS)
        wrap(symbol, pfn);
    return result;
}

CUresult cuGetProcAddress_v2(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *symbolStatus)
{
    CUresult result = DRIVER(cuGetProcAddress_v2, symbol, pfn, cudaVersion, flags, symbolStatus);
    if (result == CUDA_SUCCESS)
        wrap(symbol, pfn);
    return result;
}
