#include "libraries.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/values/text.h"

/* JAX's compiler must not choose kernels by timing them, or build graphs node by node. */
#define XLA_WITHOUT_KERNELS                                          \
    "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false " \
    "--xla_gpu_enable_command_buffer="

static const char *const library_names[] = {"libcuda.so.1", "libnvidia-ml.so.1"};
enum {
    LIBRARY_COUNT = sizeof(library_names) / sizeof(*library_names),
};

static bool find_folder(char folder[PATH_MAX], struct problem *problem)
{
    char path[PATH_MAX];
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return problem_set(problem, "cannot read /proc/self/exe: %s", strerror(errno));
    const char *beside = dirname(program);

    /* With one of them missing, the command would get the machine's real one. */
    for (int i = 0; i < LIBRARY_COUNT; i++) {
        snprintf(path, sizeof(path), "%s/" BIN_TO_SIMULATOR "/%s", beside, library_names[i]);
        if (access(path, R_OK) != 0)
            return problem_set(problem, "cannot read %s: %s; install gpubroker again",
                               escaped(path).text, strerror(errno));
    }
    return realpath(dirname(path), folder) ||
           problem_set(problem, "cannot find %s: %s", escaped(path).text, strerror(errno));
}

static bool prepend(const char *name, const char *item, const char *separator,
                    struct problem *problem)
{
    const char *rest = getenv(name) ?: "";
    char *joined;
    if (asprintf(&joined, "%s%s%s", item, *rest ? separator : "", rest) < 0)
        return problem_set(problem, "out of memory");
    bool ok = setenv(name, joined, 1) == 0;
    free(joined);
    return ok || problem_set(problem, "out of memory");
}

static bool add_runtime(const char *folder, struct problem *problem)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof(path), "%s/runtime/libcudart.so.13", folder);
    if (access(path, R_OK) != 0)
        return problem_set(problem,
                           "--runtime: cannot read %s: %s. It is built where cuda_runtime_api.h is "
                           "found: run deploy/install-deps --pytorch, and build again",
                           escaped(path).text, strerror(errno));
    snprintf(path, sizeof(path), "%s/runtime/libsimaudit.so.1", folder);

    /* Or the stand-in compiler's empty kernels would be kept, for a real card to load. */
    setenv("USE_PYTORCH_KERNEL_CACHE", "0", true);
    return prepend("LD_AUDIT", path, ":", problem) &&
           prepend("XLA_FLAGS", XLA_WITHOUT_KERNELS, " ", problem);
}

bool libraries_put_first(bool with_runtime, struct problem *problem)
{
    char folder[PATH_MAX];
    if (!find_folder(folder, problem))
        return false;
    if (strpbrk(folder, ":;"))
        return problem_set(problem,
                           "LD_LIBRARY_PATH cannot name %s: move gpubroker to a folder with no "
                           "\":\" or \";\" in its path",
                           quoted(folder).text);
    return prepend("LD_LIBRARY_PATH", folder, ":", problem) &&
           (!with_runtime || add_runtime(folder, problem));
}

bool libraries_check_call(const char *call, struct problem *problem)
{
    if (strcmp(call, "*") == 0 || strcmp(call, "cu*") == 0 || strcmp(call, "nvml*") == 0)
        return true;
    char folder[PATH_MAX];
    if (!find_folder(folder, problem))
        return false;

    bool is_nvml = strncmp(call, "nvml", 4) == 0;
    char text[PATH_MAX];
    snprintf(text, sizeof(text), "%s/%s", folder, library_names[is_nvml]);
    void *library = dlopen(text, RTLD_LAZY);
    if (!library)
        return problem_set(problem, "%s", dlerror());
    snprintf(text, sizeof(text), "%s_v2", call);
    bool found =
        (is_nvml || strncmp(call, "cu", 2) == 0) && (dlsym(library, call) || dlsym(library, text));
    dlclose(library);
    return found || problem_set(problem,
                                "--fault: the simulator has no call %s: name one such as "
                                "cuMemAlloc or nvmlDeviceGetMemoryInfo, or give cu*, nvml* or *",
                                quoted(call).text);
}
