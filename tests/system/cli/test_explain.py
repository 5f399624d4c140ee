"""gpubroker explain: the cause of a failure, from its log."""

import csv
import gzip
import json
import random
import re
import textwrap

import pytest

from harness.preload import OUT_OF_MEMORY, Shell
from harness.stress import LONG

MIB = 1 << 20
GIB = 1 << 30
KEYS = ["requested", "total", "free", "allocated", "reserved", "needs_at_least"]
HINT = " If reserved memory is large, set max_split_size_mb to avoid fragmentation."


@pytest.fixture
def machine(new_machine):
    return new_machine(cards=None)


def size(gib):
    return f"{gib:.2f} GiB" if gib >= 1 else f"{gib * 1024:.2f} MiB" if gib else "0 bytes"


def old(tried, total, allocated, free, pool, word="reserved in total by PyTorch", allowed=None):
    """As PyTorch words it up to 2.0. All figures are GiB."""
    cap = f"{size(allowed)} allowed; " if allowed else ""
    return (
        f"RuntimeError: CUDA out of memory. Tried to allocate {size(tried)} (GPU 0; {size(total)} "
        f"total capacity; {size(allocated)} already allocated; {size(free)} free; {cap}"
        f"{size(pool)} {word}){HINT}\n"
    )


def new(tried, total, allocated, free, pool, this=None, listed=(), allowed=None, gpu=0):
    """As PyTorch words it from 2.1."""
    holders = [f"Process {400 + i} has {size(gib)} memory in use. " for i, gib in enumerate(listed)]
    if this:
        holders.insert(
            len(holders) // 2,
            f"Including non-PyTorch memory, this process has {size(this)} memory in use. ",
        )
    cap = f"{size(allowed)} allowed; " if allowed else ""
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {size(tried)}. GPU {gpu} "
        f"has a total capacity of {size(total)} of which {size(free)} is free. {''.join(holders)}"
        f"{cap}Of the allocated memory {size(allocated)} is allocated by PyTorch, and "
        f"{size(pool - allocated)} is reserved by PyTorch but unallocated.{HINT}\n"
    )


def asynchronous(tried, total, allocated, free, limit=17179869184):
    return (
        "torch.cuda.OutOfMemoryError: Allocation on device 0 would exceed allowed memory. "
        f"(out of memory)\nCurrently allocated     : {size(allocated)}\n"
        f"Requested               : {size(tried)}\nDevice limit            : {size(total)}\n"
        f"Free (according to CUDA): {size(free)}\n"
        "PyTorch limit (set by user-supplied memory fraction)\n"
        f"                        : {size(limit)}\n"
    )


def allocator(name, tried, limit, in_use):
    chunks = "I bfc_allocator.cc:1031] InUse at 7f00 of size 512 next 9\n" * 200
    return (
        f"W bfc_allocator.cc:462] Allocator ({name}) ran out of memory trying to allocate "
        f"{tried:.2f}GiB (rounded to {tried * GIB})requested by op Conv2D\n{chunks}"
        f"I bfc_allocator.cc:1086] Stats:\nLimit:   {limit * GIB}\nInUse:   {in_use * GIB}\n"
        f"MaxInUse:   {in_use * GIB}\n"
    )


def tensor(device, name):
    return (
        "ResourceExhaustedError: OOM when allocating tensor with shape[64,1024,8192] and type half "
        f"on /job:localhost/replica:0/task:0/device:{device}:0 by allocator {name}\n"
    )


NEIGHBOUR = new(2, 80, 40, 1, 41, this=42, listed=[20, 17])
BARE = "RuntimeError: CUDA error: out of memory\n"
JAX = (
    f"XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate {2 * GIB} bytes."
)
LEASE = (
    "gpubroker: out of memory: 1 GiB would go past the job's lease of 8 GiB on GPU 0, which has "
    "512 MiB left: run it with a larger --mem\n"
)

# A log, its cause, and the figures of KEYS in GiB. Those left off the end are unknown.
FORMS = {
    "cached": (old(2, 11, 4, 0.25, 6, "cached"), "fragmentation", 2, 11, 0.25, 4, 10, 6),
    "reserved": (old(1, 24, 22, 0.5, 22.5), "too-big", 1, 24, 0.5, 22, 22.5, 23),
    "allowed": (old(1, 24, 5.5, 1.5, 6, allowed=6), "capped", 1, 24, 1.5, 5.5, 6, 6.5),
    "cap not reached": (old(1, 24, 5, 0.5, 6, allowed=20), "neighbour", 1, 24, 0.5, 5, 6, 6),
    "cap not printed": (old(1, 24, 5, 17, 6), "capped", 1, 24, 17, 5, 6, 6),
    "small card": (old(0.5, 4, 1, 0, 1), "neighbour", 0.5, 4, 0, 1, 1, 1.5),
    "over the total": (old(1, 8, 20, 0, 21), "too-big", 1, 8, 0, 20, 21, 21),
    "wrapped free": (old(1, 16, 14, 2**34 - 1, 14.5), "too-big", 1, 16, None, 14, 14.5, 15),
    "wrapped total": (old(1, 2**34, 3, 0.5, 4), "unknown", 1, None, 0.5, 3, 4, 4),
    "processes": (NEIGHBOUR, "neighbour", 2, 80, 1, 40, 41, 42),
    "capacty": (NEIGHBOUR.replace("capacity", "capacty"), "neighbour", 2, 80, 1, 40, 41, 42),
    "hip": (NEIGHBOUR.replace("CUDA", "HIP"), "neighbour", 2, 80, 1, 40, 41, 42),
    "own overhead": (new(2, 80, 70, 1, 71, this=79), "too-big", 2, 80, 1, 70, 71, 72),
    "lists itself": (new(2, 80, 70, 1, 71, listed=[78.5]), "too-big", 2, 80, 1, 70, 71, 72),
    "lists another": (new(2, 80, 5, 1, 6, listed=[72]), "neighbour", 2, 80, 1, 5, 6, 7),
    "new cap": (new(1, 44, 17, 1.5, 17.5, 18, [24], 18), "capped", 1, 44, 1.5, 17, 17.5, 18),
    "private pools": (
        new(2, 24, 21, 1, 22).replace(
            "PyTorch, and", "PyTorch, with 3.00 GiB allocated in private pools (e.g., Graphs), and"
        ),
        *("too-big", 2, 24, 1, 21, 22, 23),
    ),
    "stops at GPU": (NEIGHBOUR.partition(" 0 has")[0], "unknown", 2, None, None, None, None, 2),
    "async": (asynchronous(1, 16, 15, 0), "too-big", 1, 16, 0, 15, None, 16),
    "async cap": (asynchronous(1, 16, 8, 1.5, limit=8), "capped", 1, 16, 1.5, 8, None, 9),
    "tensor": (tensor("GPU", "GPU_0_bfc"), "unknown", 1, None, None, None, None, 1),
    "tensor and stats": (
        allocator("GPU_0_bfc", 1, 10, 9) + tensor("GPU", "GPU_0_bfc") * 2,
        *("unknown", 1, None, None, 9, None, 10),
    ),
    "tensor on host": (tensor("CPU", "cpu"), "host", 1),
    "jax": (JAX, "unknown", 2, None, None, None, None, 2),
    "jax cap": (allocator("GPU_0_bfc", 2, 18, 17) + JAX, "capped", 2, None, None, 17, None, 19),
    "jax buffers": (
        f"{JAX}\nBufferAssignment stats:\n  total allocation:   14.00GiB\n",
        *("unknown", 2, None, None, None, None, 14),
    ),
    "jax request": (
        "RESOURCE_EXHAUSTED: Failed to allocate request for 3.00GiB "
        f"({3 * GIB}B) on device ordinal",
        *("unknown", 3, None, None, None, None, 3),
    ),
    "cupy": (
        f"OutOfMemoryError: Out of memory allocating {GIB:,} bytes (allocated so far: {6 * GIB:,} "
        "bytes).",
        *("unknown", 1, None, None, None, 6, 7),
    ),
    "cupy limit": (
        f"Out of memory allocating {GIB:,} bytes (allocated so far: {6 * GIB:,} bytes, limit set "
        f"to: {6 * GIB:,} bytes).",
        *("capped", 1, None, None, None, 6, 7),
    ),
    "cupy total": (
        f"OutOfMemoryError: out of memory to allocate {GIB} bytes (total {7 * GIB} bytes)",
        *("unknown", 1, None, None, None, 6, 7),
    ),
    "vllm start": (
        "ValueError: Free memory on device cuda:0 (30.5/48.0 GiB) on startup is less than desired "
        "GPU memory utilization (0.75, 36.0 GiB).",
        *("neighbour", 36, 48, 30.5, None, None, 36),
    ),
    "vllm alone": (
        "Free memory on device (47.25/48.0 GiB) on startup is less than desired GPU memory "
        "utilization (1.0, 48.0 GiB).",
        *("too-big", 48, 48, 47.25, None, None, 48),
    ),
    "vllm cache": (
        "ValueError: To serve at least one request with the model's max seq len (65536), (8.00 GiB "
        "KV cache is needed, which is larger than the available KV cache memory (3.00 GiB).",
        *("unknown", 8, None, None, None, None, 8),
    ),
    "vllm blocks": ("ValueError: No available memory for the cache blocks.", "unknown"),
    "llama.cpp": (
        "alloc_buffer: allocating 3072.00 MiB on device 0: cudaMalloc failed: out of memory",
        *("unknown", 3, None, None, None, None, 3),
    ),
    "onnx": (
        f"BFCArena: Failed to allocate memory for requested buffer of size {GIB}\n2030-01-01 done",
        *("unknown", 1, None, None, None, None, 1),
    ),
    "paddle": (
        "Out of memory error on GPU 0. Cannot allocate 9.000000GB memory on GPU 0, 7.500000GB "
        "memory has been allocated and available memory is only 512.000000MB.",
        *("too-big", 9, 8, 0.5, None, None, 9),
    ),
    "rmm": (
        f"MemoryError: std::bad_alloc: out_of_memory: CUDA error (failed to allocate {GIB} bytes) "
        "at: cuda_memory_resource.hpp:62: cudaErrorMemoryAllocation out of memory",
        *("unknown", 1, None, None, None, None, 1),
    ),
    "rmm pool": (
        "MemoryError: std::bad_alloc: out_of_memory: RMM failure at:pool_memory_resource.hpp:262: "
        "Maximum pool size exceeded",
        "capped",
    ),
    "nccl": (
        f"NCCL WARN Cuda failure 2 'out of memory'\nNCCL WARN Failed to CUDA calloc {GIB} bytes",
        *("unknown", 1, None, None, None, None, 1),
    ),
    "bare": (BARE, "unknown"),
    "pytorch 0.4": ("cuda runtime error (2) : out of memory at THCStorage.cu:58", "unknown"),
    "mxnet": ("MXNetError: storage.cc:118: cudaMalloc retry failed: out of memory", "unknown"),
    "caffe": ("Check failed: error == cudaSuccess (2 vs. 0)  out of memory", "unknown"),
    "numba": (f"CudaAPIError: [2] Call to cuMemAlloc results in {OUT_OF_MEMORY}", "unknown"),
    "cublas": ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`", "unknown"),
    "cpu allocator": (
        f"DefaultCPUAllocator: can't allocate memory: you tried to allocate {4 * GIB} bytes.\n"
        "Hint: on CUDA out of memory, lower the batch size.",
        *("host", 4),
    ),
    "numpy": (
        "_ArrayMemoryError: Unable to allocate 298. GiB for an array with shape",
        "host",
        298,
    ),
    "python": ("    rows = file.read()\nMemoryError\n", "host"),
    "loader": ("RuntimeError: DataLoader worker (pid 4242) is killed by signal: Killed.", "host"),
    "pinning": (f"    return data.pin_memory(device)\n{BARE}", "host"),
    "pinning, old": ("runtime error (2) : out of memory at THCCachingHostAllocator.cpp:26", "host"),
    "on host": (f"failed to alloc {GIB} bytes on host: {OUT_OF_MEMORY}: out of memory", "host", 1),
    "slurm": (
        "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\n"
        "srun: error: node1: task 0: Out Of Memory",
        "host",
    ),
    "lease": (LEASE, "capped", 1, None, 0.5, 7.5, None, 8.5),
    "lease and pytorch": (LEASE + old(1, 8, 2, 0.5, 2), "capped", 1, 8, 0.5, 2, 2, 8.5),
    "lease and bare": (LEASE + BARE, "capped", 1, None, None, None, None, 8.5),
}


def failures(machine, log):
    return machine.cli("explain", "--json", input=log).json()["failures"]


def causes(machine, log):
    return [failure["cause"] for failure in failures(machine, log)]


def expected(form):
    _, cause, *figures = FORMS[form]
    figures += [None] * (len(KEYS) - len(figures))
    pairs = zip(KEYS, figures, strict=True)
    return [{"cause": cause} | {f"{key}_bytes": gib and gib * GIB for key, gib in pairs}]


def wrapped(log, width):
    lines = log.splitlines()
    return "".join(f"{line[i:][:width]}\n" for line in lines for i in range(0, len(line), width))


def prefixed(log, prefix):
    return "".join(f"{prefix}{line}\n" for line in log.splitlines())


def coloured(log):
    return re.sub(r"[\d.]+|CUDA", "\033[1;36m\\g<0>\033[0m", log)


def boxed(log):
    lines = [piece for line in log.splitlines() for piece in textwrap.wrap(line, 50)]
    return "".join(f"│ {line:50} │\n" for line in lines)


def notebook(log):
    return json.dumps({"traceback": log.splitlines(keepends=True)}, indent=1)


STAMP = "(Worker pid=77) ERROR 2030-03-17 19:41:05,250 [core.py:708] "
GUISES = {
    "CRLF": lambda log: wrapped(log, 80).replace("\n", "\r\n"),
    "progress bar": lambda log: " 40%|████  | 4/10\r 50%|█████ | 5/10" + log.replace("\n", "\r"),
    "colours": coloured,
    "wrapped colours": lambda log: wrapped(coloured(log), 61),
    "wrapped under ranks": lambda log: prefixed(wrapped(log, 37), "[rank12]: "),
    "wrapped under times": lambda log: prefixed(wrapped(log, 53), STAMP),
    "boxed": boxed,
    "stray bytes": lambda log: b"\xff\xfe caf\xe9 " + log.encode().replace(b"\n", b"\xc3\n"),
    "wide, in a notebook": lambda log: notebook(log.encode("utf-16-le").decode()),
    "notebook": lambda log: notebook(coloured(wrapped(log, 70))),
    "quoted twice": lambda log: json.dumps(json.dumps(log)),
}


def test_each_form_gives_its_cause_and_figures(machine):
    for form, (log, *_) in FORMS.items():
        assert failures(machine, log) == expected(form), form


@pytest.mark.unsanitized
@pytest.mark.parametrize("guise", GUISES)
def test_each_form_reads_the_same_in_any_guise(machine, guise):
    for form, (log, *_) in FORMS.items():
        assert failures(machine, GUISES[guise](log)) == expected(form), form


@pytest.mark.parametrize("prefix", ["", "3: ", "[default3]:", STAMP])
def test_a_line_may_be_wrapped_at_any_column(machine, prefix):
    for width in range(20, 50):
        log = prefixed(wrapped(NEIGHBOUR, width), prefix)
        assert failures(machine, log) == expected("processes"), width


def test_real_failures_are_told_apart(machine, shared_data):
    with (shared_data / "oom-figures.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    agreed = 0
    for row in rows:
        tried, total, allocated, free, pool, this, limit = (
            int(row[key] or 0) / GIB
            for key in [
                "requested",
                "total",
                "allocated",
                "free",
                "reserved",
                "this_process",
                "limit",
            ]
        )
        listed = [int(value) / GIB for value in row["listed_processes"].split()]
        log = {
            "cached": old(tried, total, allocated, free, pool - allocated, "cached"),
            "reserved": old(tried, total, allocated, free, pool, allowed=limit),
            "unallocated": new(tried, total, allocated, free, pool, this, listed, limit),
        }[row["form"]]
        agreed += causes(machine, log) == [row["cause"]]
    assert agreed == len(rows) > 0


def test_a_small_cache_is_not_fragmentation_and_the_broker_cannot_help(machine):
    log = old(128 / 1024, 3.95, 2.85, 123.81 / 1024, 103.31 / 1024, "cached")
    text = machine.cli("explain", input=log).stdout
    assert text.startswith("too-big: ")
    assert "3.95 GiB card" in text
    assert "The broker cannot help" in text
    assert "gpubroker run" not in text


def test_a_neighbour_is_shown_with_a_bar_the_need_and_a_command(machine):
    text = machine.cli("explain", input=old(8.90, 79.21, 60.10, 7.09, 60.19)).stdout
    assert text.startswith("neighbour: other programs held about 11 GiB of the card\n")
    assert re.search(r"█{24}▒\u00d7{4}·{3} +79.2 GiB card", text)
    assert "The job needs at least 69 GiB." in text
    assert "\n  gpubroker run --mem 77G -- COMMAND...\n" in text


def test_a_job_that_needs_nearly_all_the_card_is_told_to_take_it(machine):
    assert "run --exclusive --" in machine.cli("explain", input=old(4, 24, 17, 1, 17)).stdout


def test_the_copies_of_many_ranks_are_shown_once(machine):
    ranks = [new(2, 80, 40 + rank / 8, 1, 41, this=42, gpu=rank) for rank in range(8)]
    log = "".join(f"[rank{rank}]: {line}" for rank, line in enumerate(ranks))
    (failure,) = failures(machine, log + NEIGHBOUR.partition(" 0 has")[0])
    assert failure["needs_at_least_bytes"] == pytest.approx(42.875 * GIB, abs=10 * MIB)
    assert "The log has it 8 times." in machine.cli("explain", input=log).stdout


def test_different_failures_are_each_shown_in_order(machine):
    forms = ["processes", "bare", "loader", "cached", "processes"]
    log = "\n".join(FORMS[form][0] for form in forms)
    assert causes(machine, log) == ["neighbour", "unknown", "host", "fragmentation"]


def test_only_the_last_fifty_of_many_different_failures_are_kept(machine):
    log = "".join(old(1.1**i, 24, 22, 0.5, 22.5) for i in range(60))
    result = machine.cli("explain", "--json", input=log)
    requests = [failure["requested_bytes"] / GIB for failure in result.json()["failures"]]
    assert requests == pytest.approx([1.1**i for i in range(10, 60)], abs=0.01)
    assert "leaving out 10 before them" in result.stderr


def test_a_log_with_only_warnings_has_no_failure(machine):
    log = (
        "DataLoader(pin_memory=True)\nAllocator (GPU_0_bfc) ran out of memory trying to allocate "
        "3.00GiB with freed_by_count=0. The caller indicates that this is not a failure.\n"
    )
    assert failures(machine, log) == failures(machine, "") == []
    assert "no out-of-memory message" in machine.cli("explain", input=log).stdout


def test_the_size_to_try_covers_the_part_of_the_pool_that_could_not_be_released(machine):
    text = machine.cli("explain", input=new(4, 80, 30, 1, 37, this=37.5, listed=[41.5])).stdout
    assert "The job needs at least 34 GiB." in text
    assert text.endswith("\n  gpubroker run --mem 46G -- COMMAND...\n")


def test_a_pool_that_would_outgrow_the_card_is_not_promised_that_the_card_will_do(machine):
    text = machine.cli("explain", input=new(12, 80, 60, 1, 69, this=69.5, listed=[9.5])).stdout
    assert text.startswith("neighbour: ")
    assert "Even a whole card is too small" in text
    assert "expandable_segments:True" in text


@pytest.mark.parametrize("ending", ["ctypes.CDLL(None).exit(1)", "os._exit(1)"])
@pytest.mark.parametrize("broker_first", [False, True])
@pytest.mark.parametrize(
    ("options", "total", "headline", "last_words"),
    [
        ("--mem 2G", 1.7, "capped: the job reached its gpubroker lease of 2 GiB", "--mem 5G"),
        ("--mem 1G --max-mem 2G", 1.7, "capped: the job reached its gpubroker lease", "--mem 5G"),
        ("--device 1", 2.2, "too-big: ", "checkpointing"),
    ],
)
def test_a_real_job_that_fails_at_its_cap_is_one_failure(
    new_machine, options, total, headline, last_words, broker_first, ending
):
    machine = new_machine("24G,3G")
    machine.start_broker()
    shell = Shell(machine, options).do("start()")
    assert shell("cu.MemAlloc(3 * GIB)") == OUT_OF_MEMORY
    shell.process.send(ending)
    assert shell.process.wait() == 1

    parts = [old(3, total, 0, total, 0), shell.process.stderr.text]
    log = "\n".join(reversed(parts) if broker_first else parts)
    assert len(machine.cli("explain", "--json", input=log).json()["failures"]) == 1
    text = machine.cli("explain", input=log).stdout
    assert text.startswith(headline)
    assert last_words in text[-80:]


def test_nothing_of_the_log_reaches_the_terminal(machine):
    hostile = "\033]0;title\a\033[2J\u202e"
    plain = machine.cli("explain", input=NEIGHBOUR).stdout
    assert machine.cli("explain", input=f"{hostile}{NEIGHBOUR}{hostile}").stdout == plain


def test_nul_bytes_do_not_stop_the_reading_but_are_reported(machine):
    hole, appended = bytes(100_000), BARE.encode("utf-16-le")
    result = machine.cli("explain", "--json", input=hole + NEIGHBOUR.encode() + appended)
    assert result.json()["failures"] == expected("processes")
    assert re.search(r"has NUL bytes.*UTF-16.*tr -d", result.stderr)
    assert failures(machine, b"\0step 1\0 of 10, loss 0.5\0\n") == []
    assert machine.cli("explain", input=NEIGHBOUR).stderr == ""


def test_a_file_reads_like_standard_input(machine):
    (machine.folder / "job.log").write_text(NEIGHBOUR)
    from_file = machine.cli("explain", "job.log").stdout
    assert from_file == machine.cli("explain", "-", input=NEIGHBOUR).stdout
    assert from_file.startswith("neighbour: ")


def test_a_log_that_cannot_be_read_is_named_with_the_cause(machine):
    (machine.folder / "job.gz").write_bytes(gzip.compress(NEIGHBOUR.encode()))
    for encoding in ["utf-16", "utf-32", "utf-16-be"]:
        (machine.folder / encoding).write_text(boxed(NEIGHBOUR), encoding=encoding)
    cases = {
        "utf-16": "cannot read utf-16: it is in UTF-16: convert it with `iconv -f UTF-16 -t UTF-8`",
        "utf-32": "cannot read utf-32: it is in UTF-32: convert it with `iconv -f UTF-32 -t UTF-8`",
        "utf-16-be": "cannot read utf-16-be: it is full of NUL bytes, so it is not UTF-8 text: if "
        "it is in UTF-16, convert it with `iconv -f UTF-16LE -t UTF-8`, or from UTF-16BE",
        "gone\033.log": "cannot read gone\\x1b.log: No such file or directory",
        ".": "cannot read .: Is a directory",
        "job.gz": "job.gz is compressed: pipe it through zcat",
    }
    for path, message in cases.items():
        assert machine.cli("explain", path, status=64).stderr == f"gpubroker: {message}\n"


@pytest.mark.unsanitized
def test_a_failure_is_found_at_the_end_of_a_huge_log_within_a_small_memory_limit(machine):
    lines = b"step 1200: loss 0.4312, CUDA memory allocated 12.5 GiB, 310 samples/s\n" * MIB
    fillers = [lines[:MIB], b"x" * MIB, bytes(MIB), random.Random(1).randbytes(MIB)]
    command = ["prlimit", f"--data={16 * MIB}", "gpubroker", "explain", "--json"]
    process = machine.start(*command)
    # The two that make one long line are each past the limit by themselves.
    for filler, mib in zip(fillers, [256] * 4 if LONG else [4, 32, 32, 4], strict=True):
        for _ in range(mib):
            process.popen.stdin.write(filler)
    process.send(NEIGHBOUR)
    assert process.finish() == 0
    assert json.loads(process.stdout.text)["failures"] == expected("processes")
