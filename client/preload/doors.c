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

/* The newest form of `name` that `version` has, and the per-thread one if asked for and known. */
static enum call form_of(const char *name, int version, cuuint64_t flags)
{
    bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    enum call form = CALL_COUNT;
    for (int call = 0; call < CALL_COUNT; call++) {
        const struct call_row *row = &call_rows[call];
        if (row->name && row->version <= version && (per_thread || !row->per_thread) &&
            strcmp(row->name, name) == 0)
            form = call;
    }
    return form;
}

static void wrap(const char *name, void **function, int version, cuuint64_t flags)
{
    enum call call = name && function && *function ? form_of(name, version, flags) : CALL_COUNT;
    if (call == CALL_COUNT || !real_function(call))
        return;

    /* A later version may have brought a form with other arguments, which the hook cannot take. */
    void *known = *function;
    if (version > call_rows[call].version &&
        DRIVER(cuGetProcAddress, name, &known, call_rows[call].version, flags) != CUDA_SUCCESS)
        return;
    if (known == *function)
        *function = call_rows[call].hook;
}

CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags)
{
    CUresult result = DRIVER(cuGetProcAddress, symbol, pfn, cudaVersion, flags);
    if (result == CUDA_SUCCESS)
        wrap(symbol, pfn, cudaVersion, flags);
    return result;
}

CUresult cuGetProcAddress_v2(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *symbolStatus)
{
    CUresult result = DRIVER(cuGetProcAddress_v2, symbol, pfn, cudaVersion, flags, symbolStatus);
    if (result == CUDA_SUCCESS)
        wrap(symbol, pfn, cudaVersion, flags);
    return result;
}
