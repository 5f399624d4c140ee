"""What is said of a refused allocation: nothing if the job gets past it, and else once."""

import shutil
import signal

import pytest

from harness import GIB, MIB, phrase
from harness.install import prefix
from harness.jobs import cuda_job, run_job, start_job, wait_for_no_leases
from harness.preload import OUT_OF_MEMORY, Shell, give_up, numbers, said

REFUSED = f"error {OUT_OF_MEMORY}"
PAST_LEASE = "would go past the job's lease"
BLAME = "the job failed after it was refused memory"
FAMILIES = ["plain", "managed", "pools", "virtual", "arrays", "graphs", "contexts"]


@pytest.fixture
def machine(new_machine):
    return new_machine("1x8G")


def failing_job(machine, program, options="--mem 2G"):
    """It exits with status 3 once its program has ended."""
    return start_job(machine, f"--name model {options}", "sh", "-c", f"{program}; exit 3")


def next_sizing(machine, broker):
    wait_for_no_leases(broker)
    return run_job(machine, "--name model", "true").stderr


def with_cache(machine, options, setup):
    path = shutil.copy(
        prefix() / "test-modules/libcaching-allocator.so", machine.folder / "libc10_cuda.so"
    )
    shell = Shell(machine, options).do("start()", f"cache = ctypes.CDLL('{path}')", setup)
    return shell.do("cache.allocate.argtypes = [ctypes.c_size_t]")


def flush_twice(shell):
    for size in ("GIB", "1280 * MIB", "1536 * MIB"):
        assert shell(f"cache.allocate({size})") == 0
        shell("cache.free_all()")
    assert shell("cache.count_retries()") == 2


@pytest.mark.parametrize("setup", ["None", "cache.use_pieces()"])
@pytest.mark.parametrize("options", ["--mem 2G", "--mem 1G --max-mem 2G", "--mem 2G --lazy"])
def test_a_cache_that_is_flushed_at_the_cap_raises_no_alarm(machine, broker, options, setup):
    shell = with_cache(machine, options, setup)
    flush_twice(shell)
    assert shell.process.finish() == 0
    assert "memory" not in shell.process.stderr.text


@pytest.mark.parametrize("setup", ["None", "cache.use_pieces()"])
@pytest.mark.parametrize("lazy", ["", "--lazy"])
def test_a_retry_that_fails_is_told_once_and_in_a_lazy_job_at_once(machine, broker, lazy, setup):
    shell = with_cache(machine, f"--mem 2G {lazy}", setup)
    flush_twice(shell)
    assert shell("cache.allocate(3 * GIB)") != 0
    if lazy:
        shell.process.stderr.wait_for(f"{PAST_LEASE}.*run it with a larger --mem")
    else:
        assert not said(shell.process, phrase(PAST_LEASE))
    assert give_up(shell.process) == 1
    for words in (PAST_LEASE, "is not another job", BLAME):
        assert len(said(shell.process, words)) == 1, words


@pytest.mark.parametrize("family", FAMILIES)
def test_a_job_that_goes_on_with_less_and_fails_later_is_not_blamed(machine, broker, family):
    job = failing_job(machine, "preload-probe linked")
    assert job.ask("alloc plain 40G") == REFUSED
    numbers(job, f"alloc {family} 8M")
    assert job.finish() == 3
    assert "memory" not in job.stderr.text
    assert "first run" in next_sizing(machine, broker)


def test_a_program_that_succeeds_has_got_past_its_refusal(machine, broker):
    job = cuda_job(machine, "--mem 2G", "context")
    assert job.ask("alloc 4G") == REFUSED
    assert job.finish() == 0
    assert "memory" not in job.stderr.text


def test_the_broker_hears_of_small_blocks_that_need_no_call_to_it(machine, broker):
    job = failing_job(machine, "preload-probe linked")
    numbers(job, "alloc plain 1K")
    (pid,) = numbers(job, "pid")
    assert job.ask("alloc plain 40G") == REFUSED
    for _ in range(64):
        numbers(job, "alloc plain 1K")
    machine.run("sh", "-c", f"kill -9 {pid}")
    assert job.wait() == 3
    assert "memory" not in job.stderr.text


def test_a_little_allocated_on_the_way_out_leaves_the_cause_in_doubt(machine, broker):
    job = failing_job(machine, "cuda-client")
    answers = [job.ask(line) for line in ("context", "alloc 1K", "alloc 4G", "alloc 1K")]
    assert answers == ["ok", "ok", REFUSED, "ok"]
    assert job.finish() == 3
    assert not said(job, phrase("out of memory")) + said(job, phrase(BLAME))
    (line,) = said(job, "may be unrelated to its failure")
    assert "it needed at least 4.3 GiB on GPU 0, and its lease was 2 GiB" in line
    assert said(job, "if that was the cause, try:")
    assert "first run" in next_sizing(machine, broker)


def test_a_job_that_goes_on_to_another_program_is_not_blamed_outright(machine, broker):
    job = failing_job(machine, "cuda-client context 'alloc 4G'; cuda-client context 'alloc 1G'")
    assert job.wait() == 3
    assert said(job, "may be unrelated to its failure")
    assert not said(job, phrase(BLAME))


def test_one_process_getting_past_its_refusal_does_not_hide_anothers(machine, broker):
    first = Shell(machine, "--mem 4G").do("start()")
    second = first.sibling(machine).do("start()")
    assert first("cu.MemAlloc(5 * GIB)") == second("cu.MemAlloc(6 * GIB)") == OUT_OF_MEMORY
    second.do("cu.MemAlloc(GIB)").process.finish()
    (lease,) = broker.client().call("GetStatus").leases
    assert 5 * GIB < lease.shortfall.requested < 6 * GIB + 512 * MIB


def test_an_allocation_on_another_card_does_not_get_past_a_refusal(new_machine):
    machine = new_machine("2x8G")
    machine.start_broker()
    job = failing_job(machine, "cuda-client", "--mem 2G --gpus 2")
    lines = ("context 1", "context 0", "alloc 4G", "context 1", "alloc 1G")
    assert [job.ask(line) for line in lines] == ["ok", "ok", REFUSED, "ok", "ok"]
    assert give_up(job) == 3
    assert len(said(job, PAST_LEASE)) == len(said(job, BLAME)) == 1


@pytest.mark.parametrize(
    "ending", ["ctypes.CDLL(None).exit(1)", "os._exit(1)", "os.kill(os.getpid(), 9)"]
)
def test_a_failure_at_the_cap_names_the_broker_as_no_job(machine, broker, ending):
    shell = Shell(machine, "--mem 2G").do("start()")
    assert shell("cu.MemAlloc(4 * GIB)") == OUT_OF_MEMORY
    shell.process.send(ending)
    assert shell.process.wait() in (1, -signal.SIGKILL)
    (line,) = said(shell.process, "is not another job")
    assert f"(process {broker.process.pid})" in line
    (line,) = said(shell.process, PAST_LEASE) + said(shell.process, "its lease was")
    assert "2 GiB" in line
    assert len(said(shell.process, BLAME)) == 1


def test_a_child_forked_after_a_refusal_does_not_repeat_it(machine, broker):
    shell = Shell(machine, "--mem 2G").do("start()")
    assert shell("cu.MemAlloc(4 * GIB)") == OUT_OF_MEMORY
    assert shell("os.waitpid(os.fork() or ctypes.CDLL(None).exit(0), 0)[1]") == 0
    give_up(shell.process)
    assert len(said(shell.process, PAST_LEASE)) == 1
