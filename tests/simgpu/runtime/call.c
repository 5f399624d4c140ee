/* Starting the driver, and the runtime's errors. */
#include "call.h"

#include <dlfcn.h>
#include <pthread.h>

struct driver driver;

static int load_result = cudaErrorInsufficientDriver;
static int init_result;
static _Thread_local cudaError_t last_error;

static void load_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    PFN_cuGetProcAddress_v12000 look_up = library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
    if (!look_up)
        return;
#define LOOK_UP(name, version) look_up(#name, (void **)&driver.name, version, 0, NULL);
    DRIVER_CALLS(LOOK_UP)
    load_result = cudaSuccess;
}

int need_driver(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    return load_result;
}

static void start_driver(void)
{
    int version = 0;
    DRIVER(cuDriverGetVersion, &version);
    init_result =
        version / 1000 < CUDART_VERSION / 1000 ? cudaErrorInsufficientDriver : DRIVER(cuInit, 0);
}

/* Like NVIDIA's runtime it tries once, and every later call gets the same error. */
int need_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (need_driver())
        return load_result;
    pthread_once(&once, start_driver);
    return init_result;
}

cudaError_t remember(int result)
{
    if (result != cudaSuccess && result != cudaErrorNotReady)
        last_error = result;
    return result;
}

cudaError_t cudaPeekAtLastError(void)
{
    return last_error;
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorName(cudaError_t error)
{
    switch (error) {
#define ERROR(name) \
    case name:      \
        return #name;
#include "runtime_errors.inc"
    default:
        return "unrecognized error code";
    }
}

const char *cudaGetErrorString(cudaError_t error)
{
    const char *description;
    if (need_driver() || DRIVER(cuGetErrorString, (CUresult)error, &description))
        return cudaGetErrorName(error);
    return description;
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
    return remember(ANSWER(version, CUDART_VERSION));
}

RUNTIME_CALL(driver, cudaDriverGetVersion, (int *version), DRIVER(cuDriverGetVersion, version))

RUNTIME_CALL(init, cudaGetDriverEntryPointByVersion,
             (const char *symbol, void **function, unsigned version, unsigned long long flags,
              enum cudaDriverEntryPointQueryResult *status),
             DRIVER(cuGetProcAddress, symbol, function, (int)version, flags, (void *)status))
