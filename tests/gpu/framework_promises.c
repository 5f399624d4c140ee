/* Real frameworks, where they are installed. The workloads in tests/frameworks do the checking. */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "card.h"
#include "check.h"
#include "product.h"

/* Importing a framework from a cold disk, and compiling its kernels, is slow. */
enum {
    FRAMEWORK_PATIENCE_MS = 5 * PATIENCE_MS
};

/* A check's variant is a script's name, and perhaps a space and the script's own variant. */
struct workload {
    char script[PATH_MAX];
    const char *variant;
    const char *values_option;
};

static struct workload workload_of(const char *text)
{
    int length = (int)strcspn(text, " ");
    struct workload workload = {
        .variant = text + length + (text[length] == ' '),
        .values_option = options.no_values ? "--no-check-values" : "--check-values",
    };
    snprintf(workload.script, sizeof(workload.script), "%s/%.*s.py", beside_self("workloads"),
             length, text);
    return workload;
}

static int hear_out(struct child *child, bool aloud)
{
    child->patience_ms = FRAMEWORK_PATIENCE_MS;
    for (const char *line; (line = next_line(child));)
        if (aloud)
            note("%s", line);
    return finish(child);
}

static void skip_unless_it_runs_alone(const char *text)
{
    struct workload workload = workload_of(text);
    struct child *alone =
        start(options.python, workload.script, workload.variant, workload.values_option);
    if (hear_out(alone, false) != 0)
        skip("it does not run here even with no broker: %s", alone->line);
}

static void expect_success(struct child *child, int64_t free_bytes)
{
    int status = hear_out(child, true);
    expect(status == 0, "it runs with no broker, and exited with %d with one", status);
    await_free(free_bytes);
}

static void run_as_job(const char *text)
{
    skip_unless_it_runs_alone(text);
    struct workload workload = workload_of(text);
    char lease_bytes[24];
    snprintf(lease_bytes, sizeof(lease_bytes), "%lld", (long long)LEASE_BYTES);
    start_broker("own=leased");
    int64_t free_bytes = card_free_bytes();
    expect_success(start_job(options.python, workload.script, workload.variant,
                             workload.values_option, "--lease-bytes", lease_bytes,
                             options.whole_card ? "--whole-card" : NULL),
                   free_bytes);
}

/* These need a broker, so the framework's plain workload shows whether it runs here at all. */
static void run_with_buffer(const char *text)
{
    skip_unless_it_runs_alone(starts_with(text, "torch") ? "torch_train native"
                              : starts_with(text, "jax") ? "jax_gradient"
                                                         : "cupy_product");
    struct workload workload = workload_of(text);
    char package[PATH_MAX + 16];
    snprintf(package, sizeof(package), "PYTHONPATH=%s", beside_self("../python"));
    start_broker("own=leased");
    int64_t free_bytes = card_free_bytes();
    expect_success(start("env", package, options.python, workload.script, workload.variant,
                         workload.values_option),
                   free_bytes);
}

const struct check framework_promises[] = {
    {"torch-default", "PyTorch trains in a job, meets the cap and recovers", run_as_job,
     "torch_train native", 0},
    {"torch-expandable", "So it does with expandable_segments", run_as_job,
     "torch_train expandable", NEEDS_VMM},
    {"torch-async", "So it does with cudaMallocAsync", run_as_job, "torch_train async", 0},
    {"torch-graphs", "It captures a training step, and replays it", run_as_job, "torch_graphs", 0},
    {"torch-spawn", "Its spawned processes train, and share a tensor", run_as_job, "torch_spawn",
     NEEDS_SHARING},
    {"torch-parallel", "It trains with DataParallel", run_as_job, "torch_data_parallel", 0},
    {"torch-ranks", "It trains as two ranks of torchrun", run_as_job, "torch_ranks", NEEDS_SHARING},
    {"jax", "JAX computes in a job, meets the cap and recovers", run_as_job, "jax_gradient", 0},
    {"cupy", "So does CuPy", run_as_job, "cupy_product", 0},
    {"onnx", "So does ONNX Runtime", run_as_job, "onnx_infer", 0},
    {"llama", "llama.cpp puts all of a model in its job's lease", run_as_job, "llama_generate", 0},
    {"python-torch", "PyTorch views a lease, and trains in one through its pool", run_with_buffer,
     "torch_in_buffer", 0},
    {"python-cupy", "CuPy views a lease, and allocates in one", run_with_buffer,
     "cupy_product buffer", 0},
    {"python-jax", "JAX views a lease", run_with_buffer, "jax_gradient buffer", 0},
    {0},
};
