#include "phrases.h"

static const struct source pytorch = {
    .name = "PyTorch",
    .cap_advice =
        "Look for torch.cuda.set_per_process_memory_fraction(), or for a limit set by MPS or "
        "a container.",
};
static const struct source tensorflow = {
    .name = "TensorFlow",
    .advice = "TensorFlow takes nearly all that is free when it starts, so a neighbour shows only "
              "as a low limit.",
    .repeats_cuda_error = true,
    .limit_is_free_memory = true,
};
static const struct source jax = {
    .name = "JAX",
    .advice = "JAX keeps to 75% of the card, unless XLA_PYTHON_CLIENT_MEM_FRACTION says otherwise.",
    .repeats_cuda_error = true,
    .default_limit_percent = 75,
};
const struct source allocator_source = {
    .name = "TensorFlow or JAX",
    .repeats_cuda_error = true,
    .limit_is_free_memory = true,
};
/* The pool retries with smaller sizes until the driver agrees, and the job usually goes on. */
static const struct source pool_growth = {
    .name = "TensorFlow or JAX",
    .repeats_cuda_error = true,
    .is_weak = true,
};
static const struct source cupy = {
    .name = "CuPy",
    .cap_advice = "Look for CUPY_GPU_MEMORY_LIMIT, or for the pool's set_limit().",
    .repeats_cuda_error = true,
};
static const struct source vllm_start = {
    .name = "vLLM",
    .advice = "vLLM asks for a share of the whole card: a lower --gpu-memory-utilization may do.",
    .fails_at_start = true,
};
static const struct source vllm_cache = {
    .name = "vLLM",
    .advice = "Too little of vLLM's share of the card is left for the KV cache. Lower "
              "--max-model-len, raise --gpu-memory-utilization, or use more cards.",
    .lease_cannot_help = true,
};
static const struct source llama = {
    .name = "llama.cpp",
    .advice = "Fewer --n-gpu-layers or a smaller --ctx-size take less of the card.",
    .repeats_cuda_error = true,
};
static const struct source onnx = {
    .name = "ONNX Runtime",
    .cap_advice = "Look for the provider's gpu_mem_limit.",
    .repeats_cuda_error = true,
};
static const struct source paddle = {.name = "Paddle", .repeats_cuda_error = true};
static const struct source rmm = {
    .name = "RMM",
    .cap_advice = "Look for the pool's maximum_pool_size.",
    .repeats_cuda_error = true,
};
static const struct source nccl = {.name = "NCCL", .repeats_cuda_error = true};
const struct source broker_source = {.name = "gpubroker"};
const struct source cuda_source = {.name = "CUDA"};
static const struct source cuda_mention = {.name = "CUDA", .is_weak = true};

static const struct source cpu_allocator = {.name = "PyTorch"};
static const struct source numpy = {.name = "NumPy"};
static const struct source loader = {
    .name = "a DataLoader worker",
    .advice = "Each worker keeps its own batches, in /dev/shm: try a lower num_workers.",
};
const struct source pinned_source = {
    .name = "CUDA",
    .advice = "It was pinned memory, which CUDA reports as its own: try pin_memory=False.",
    .repeats_cuda_error = true,
};
static const struct source slurm = {
    .name = "Slurm",
    .advice = "Ask Slurm for more, with the --mem of sbatch or srun.",
};
static const struct source kernel = {.name = "the kernel"};
static const struct source host_mention = {.name = "the program", .is_weak = true};

/* Rows leave out the figures and the cause that they do not have. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

const struct phrase phrases[] = {
    {&pytorch, OPENS, "out of memory. tried to allocate $", {REQUESTED}},
    {&pytorch, OPENS, "tried to allocate $ (gpu", {REQUESTED}},
    {&pytorch, OPENS, "tried to allocate $. gpu", {REQUESTED}},
    {&pytorch, OPENS, "tried to allocate more than 1eb", .cause = OOM_TOO_BIG},
    /* Up to PyTorch 2.0. */
    {&pytorch, DETAILS, "(gpu #; $ total capacity", {NO_FIGURE, TOTAL}},
    {&pytorch, DETAILS, "capacity; $ already allocated", {ALLOCATED}},
    {&pytorch, DETAILS, "allocated; $ free", {FREE}},
    {&pytorch, DETAILS, "free; $ cached", {POOL_UNUSED}},
    {&pytorch, DETAILS, "free; $ reserved", {POOL}},
    {&pytorch, DETAILS, "free; $ allowed", {LIMIT}},
    {&pytorch, DETAILS, "allowed; $ reserved", {POOL}},
    /* From 2.1, which misspells "capacity". */
    {&pytorch, DETAILS, "total capacty of $", {TOTAL}},
    {&pytorch, DETAILS, "total capacity of $", {TOTAL}},
    {&pytorch, DETAILS, "which $ is free", {FREE}},
    {&pytorch, DETAILS, "process # has $ memory in use", {NO_FIGURE, LISTED_PROCESS}},
    {&pytorch, DETAILS, "this process has $ memory in use", {THIS_PROCESS}},
    {&pytorch, DETAILS, "free. $ allowed", {LIMIT}},
    {&pytorch, DETAILS, "use. $ allowed", {LIMIT}},
    {&pytorch, DETAILS, "allocated memory $ is allocated", {ALLOCATED}},
    {&pytorch, DETAILS, "and $ is reserved by pytorch but unallocated", {POOL_UNUSED}},
    /* With backend:cudaMallocAsync. */
    {&pytorch, OPENS, "would exceed allowed memory"},
    {&pytorch, DETAILS, "currently allocated : $", {ALLOCATED}},
    {&pytorch, DETAILS, "requested : $", {REQUESTED}},
    {&pytorch, DETAILS, "device limit : $", {TOTAL}},
    {&pytorch, DETAILS, "(according to cuda): $", {FREE}},
    {&pytorch, DETAILS, "memory fraction) : $", {LIMIT}},

    {&allocator_source, OPENS, "allocator (gpu_#_bfc) ran out of memory"},
    {&allocator_source, OPENS, "allocator (gpu_host_bfc) ran out of memory", .cause = OOM_HOST},
    {&allocator_source, OPENS, "allocator (cuda_host_bfc) ran out of memory", .cause = OOM_HOST},
    {&allocator_source, OPENS, "cpu) ran out of memory", .cause = OOM_HOST},
    {&allocator_source, DETAILS, "memory trying to allocate $", {REQUESTED}},
    {&allocator_source, DETAILS, "limit: # inuse: # maxinuse", {LIMIT, ALLOCATED}},
    {&allocator_source, RETRACTS, "caller indicates that this is not a failure"},
    {&pool_growth, OPENS, "bytes) from device: cuda_error_out_of_memory"},
    {&tensorflow, RESTATES, "oom when allocating tensor"},
    {&tensorflow, RESTATES, "resourceexhaustederror: failed to allocate memory"},
    {&tensorflow, RESTATES, "failed to allocate memory [op:"},
    {&tensorflow, DETAILS, "shape[@] and type &", {ELEMENTS, ELEMENT_SIZE}},
    {&tensorflow, DETAILS, "device:cpu:# by allocator", .cause = OOM_HOST},
    {&tensorflow, DETAILS, "by allocator gpu_host_bfc", .cause = OOM_HOST},
    {&tensorflow, DETAILS, "by allocator cuda_host_bfc", .cause = OOM_HOST},
    {&jax, RESTATES, "out of memory while trying to allocate $", {REQUESTED}},
    {&jax, RESTATES, "failed to allocate request for $", {REQUESTED}},
    {&jax, DETAILS, "request for $ ($) on device", {NO_FIGURE, REQUESTED}},
    {&jax, DETAILS, "total allocation: $", {NEEDED}},
    {&jax, OPENS, "exhausted: out of memory allocating $", {REQUESTED}},

    {&cupy, OPENS, "out of memory allocating $ (allocated so far: $", {REQUESTED, POOL}},
    {&cupy, OPENS, "out of memory to allocate $ (total $", {REQUESTED, POOL_WITH_REQUEST}},
    {&cupy, DETAILS, "limit set to: $", {LIMIT}},
    {&cupy, DETAILS, "limit set to $", {LIMIT}},

    {&vllm_start, OPENS, "free memory on device (#/$) on startup is less", {FREE_IN_GIB, TOTAL}},
    {&vllm_start, OPENS, "cuda:# (#/$) on startup is less", {NO_FIGURE, FREE_IN_GIB, TOTAL}},
    {&vllm_start, DETAILS, "memory utilization (#, $)", {NO_FIGURE, REQUESTED}},
    {&vllm_cache, OPENS, "no available memory for the cache blocks"},
    {&vllm_cache, OPENS, "larger than the maximum number of tokens that can be stored in kv"},
    {&vllm_cache, OPENS, "len (#), ($ kv cache is needed", {NO_FIGURE, REQUESTED}},
    {&vllm_cache, OPENS, "len (#), $ kv cache is needed", {NO_FIGURE, REQUESTED}},
    {&vllm_cache, OPENS, "cache is needed, which is larger than the available"},

    {&llama, OPENS, "allocating $ on device #: cudamalloc failed", {REQUESTED}},
    {&onnx, OPENS, "failed to allocate memory for requested buffer"},
    {&onnx, DETAILS, "requested buffer of size #", {REQUESTED}},
    {&onnx, OPENS, "is smaller than requested bytes of #", {REQUESTED}, OOM_CAPPED},
    {&paddle, OPENS, "out of memory error on gpu"},
    {&paddle, DETAILS, "cannot allocate $ memory on gpu", {REQUESTED}},
    {&paddle, DETAILS, "gpu %, $ memory has been allocated", {NO_FIGURE, CARD_USED}},
    {&paddle, DETAILS, "available memory is only $", {FREE}},
    {&rmm, OPENS, "std::bad_alloc: out_of_memory"},
    {&rmm, RESTATES, "maximum pool size exceeded", .cause = OOM_CAPPED},
    {&rmm, DETAILS, "(failed to allocate $)", {REQUESTED}},
    {&nccl, OPENS, "failed to cuda calloc $", {REQUESTED}},
    {&nccl, OPENS, "failed to cuda calloc async $", {REQUESTED}},
    {&nccl, OPENS, "failed to cuda malloc $", {REQUESTED}},

    {&broker_source, OPENS, "gpubroker: out of memory:", .cause = OOM_CAPPED},
    {&broker_source, DETAILS, "memory: $ would go past", {REQUESTED}},
    {&broker_source, DETAILS, "context of $ would go past", {REQUESTED}},
    {&broker_source, DETAILS, "past the job s lease of $", {LIMIT}},
    {&broker_source, DETAILS, "which has $ left", {FREE}},
    {&broker_source, DETAILS, "cannot grow by $", {REQUESTED}},
    {&broker_source, DETAILS, "could not grow by $", {REQUESTED}},
    {&broker_source, DETAILS, "the job needs $ on gpu", {NEEDED}},
    {&broker_source, DETAILS, "which is more than the $", {LIMIT}},
    {&broker_source, DETAILS, "that gpu # can lease", .cause = OOM_TOO_BIG},
    {&broker_source, OPENS, "capacity is the job s lease of $", {LIMIT}, OOM_CAPPED},
    /* From `run`, for a process that was killed before it could say so itself. */
    {&broker_source, OPENS, "refused memory: the job needs", .cause = OOM_CAPPED},
    {&broker_source,
     OPENS,
     "needed at least $ on gpu #, and its lease was $",
     {NEEDED, NO_FIGURE, LIMIT},
     OOM_CAPPED},
    {&broker_source,
     OPENS,
     "needed at least $ on gpu #, and its --max-mem was $",
     {NEEDED, NO_FIGURE, LIMIT},
     OOM_CAPPED},
    {&broker_source, DETAILS, "the driver did not give $", {REQUESTED}, OOM_NEIGHBOUR},

    /* CUDA's own errors, as PyTorch, Numba, MXNet, Caffe and others pass them on. */
    {&cuda_source, OPENS, "cuda error: out of memory"},
    {&cuda_source, OPENS, "hip error: out of memory"},
    {&cuda_source, OPENS, "error [cuda]: out of memory"},
    {&cuda_source, OPENS, "runtime error (2) : out of memory"},
    {&cuda_source, OPENS, "error=2 : out of memory"},
    {&cuda_source, OPENS, "cuda: out of memory"},
    {&cuda_source, OPENS, "cuda failure out of memory"},
    {&cuda_source, OPENS, "cuda failure 2 out of memory"},
    {&cuda_source, OPENS, "cuda failure 2: out of memory"},
    {&cuda_source, OPENS, "cudamalloc failed: out of memory"},
    {&cuda_source, OPENS, "cudamalloc retry failed"},
    {&cuda_source, OPENS, "cudasuccess (2 vs. 0)"},
    {&cuda_source, OPENS, "cuda_error_out_of_memory"},
    {&cuda_source, OPENS, "cudaerrormemoryallocation"},
    {&cuda_source, OPENS, "hiperroroutofmemory"},
    {&cuda_source, OPENS, "_status_alloc_failed"},
    {&cuda_mention, OPENS, "cuda out of memory"},
    {&cuda_mention, OPENS, "hip out of memory"},
    {&cuda_mention, OPENS, "outofmemoryerror"},

    {&cpu_allocator, OPENS, "defaultcpuallocator: can t allocate memory", .cause = OOM_HOST},
    {&cpu_allocator, OPENS, "defaultcpuallocator: not enough memory", .cause = OOM_HOST},
    {&cpu_allocator, OPENS, "torch: not enough memory", .cause = OOM_HOST},
    {&cpu_allocator, DETAILS, "you tried to allocate $", {REQUESTED}},
    {&numpy, OPENS, "unable to allocate $ for an array", {REQUESTED}, OOM_HOST},
    {&loader, OPENS, "worker (pid #) is killed by signal: killed", .cause = OOM_HOST},
    {&loader, OPENS, "worker (pid #) is killed by signal: bus error", .cause = OOM_HOST},
    {&pinned_source, OPENS, "failed to alloc $ on host", {REQUESTED}, OOM_HOST},
    {&pinned_source, OPENS, "allocate pinned host memory of size: #", {REQUESTED}, OOM_HOST},
    {&pinned_source, OPENS, "allocate $ of pinned memory", {REQUESTED}, OOM_HOST},
    {&pinned_source, OPENS, "failed to cuda host alloc $", {REQUESTED}, OOM_HOST},
    {&pinned_source, PINS, ".pin_memory("},
    {&pinned_source, PINS, "pin_memory=true)"},
    {&pinned_source, PINS, "in pin memory thread"},
    {&pinned_source, PINS, "cachinghostallocator"},
    {&pinned_source, PINS, "cudahostalloc"},
    {&pinned_source, PINS, "cudahostregister"},
    {&pinned_source, PINS, "cudamallochost"},
    {&pinned_source, PINS, "cumemhostalloc"},
    {&slurm, OPENS, "oom-kill event", .cause = OOM_HOST},
    {&slurm, OPENS, "oom_kill event", .cause = OOM_HOST},
    {&slurm, OPENS, "exceeded job memory limit", .cause = OOM_HOST},
    {&slurm, OPENS, "task #: out of memory", .cause = OOM_HOST},
    {&kernel, OPENS, "out of memory: kill", .cause = OOM_HOST},
    {&kernel, OPENS, "[errno 12] cannot allocate memory", .cause = OOM_HOST},
    {&host_mention, OPENS, "memoryerror", .cause = OOM_HOST},
    {&host_mention, OPENS, "std::bad_alloc", .cause = OOM_HOST},
    {0},
};
