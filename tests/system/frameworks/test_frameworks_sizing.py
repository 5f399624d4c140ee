"""Real frameworks with sizes that are learned, that grow, and that run out."""

import re

import pytest

from harness import GIB, phrase
from harness.frameworks import ALLOCATORS, torch_program, workload
from harness.jobs import reserve, run_job, start_job, wait_for_no_leases
from harness.preload import said

pytestmark = pytest.mark.frameworks

JAX_HOLDING = """
import sys, jax
arrays = [jax.numpy.zeros(1 << 30, "uint8") for _ in range(int(sys.argv[1]))]
jax.block_until_ready(arrays)
print(jax.devices("cuda")[0].memory_stats()["bytes_limit"])
"""

HALF_THE_CARD = """
    torch.cuda.set_per_process_memory_fraction(0.5)
    tensor(6)
    print(torch.cuda.get_device_properties().total_memory, *torch.cuda.mem_get_info())
"""

each_allocator = pytest.mark.parametrize("allocator", ALLOCATORS.values(), ids=ALLOCATORS)


@pytest.fixture
def machine(new_framework_machine):
    return new_framework_machine("24G")


@pytest.mark.parametrize(
    "command",
    [("python", "-c", JAX_HOLDING, 16), torch_program(HALF_THE_CARD), workload("llama_generate")],
    ids=["jax", "pytorch", "llama.cpp"],
)
def test_every_run_with_a_learned_size_behaves_as_the_first(machine, broker, command):
    runs = []
    for _ in range(4):
        runs.append(run_job(machine, "", *command))
        wait_for_no_leases(broker)
    assert ["is learned" in run.stderr for run in runs] == [False, True, True, True]
    assert len({run.stdout for run in runs}) == 1


@each_allocator
def test_one_tensor_larger_than_the_lease_makes_it_grow(machine, broker, allocator):
    done = run_job(machine, "--mem 3G --max-mem 20G", *torch_program("tensor(4.9)"), env=allocator)
    assert re.search(r"peak 5\.2\d* GiB on GPU 0 \(grown from 3 GiB\)", done.stderr)


def test_jax_pauses_once_on_a_busy_card_and_then_steps_down(machine, broker):
    reserve(machine, "--mem 16G")
    done = run_job(machine, "--mem 2G --max-mem 23G --max-pause 1s", "python", "-c", JAX_HOLDING, 4)
    assert done.stderr.count("paused for up to") == 1
    assert f"gpubroker: {phrase('out of memory')}" not in done.stderr


@each_allocator
def test_pytorch_pauses_once_for_what_it_cannot_have(machine, broker, allocator):
    reserve(machine, "--mem 16G")
    options = "--mem 2G --max-mem 23G --max-pause 1s"
    done = run_job(machine, options, *torch_program("tensor(12)"), env=allocator, status=1)
    assert done.stderr.count("paused for up to") == 1
    assert "torch.OutOfMemoryError" in done.stderr


@each_allocator
def test_a_pause_ends_when_the_neighbour_leaves(machine, broker, allocator):
    neighbour = reserve(machine, "--mem 16G")
    job = start_job(machine, "--mem 2G --max-mem 23G", *torch_program("tensor(12)"), env=allocator)
    job.stderr.wait_for("paused for up to")
    machine.cli("release", neighbour)
    assert job.wait() == 0


@each_allocator
def test_no_alarm_is_raised_for_a_flushed_cache_or_a_caught_error(machine, broker, allocator):
    program = torch_program("""
        for gib in 2, 2.5, 3, 3.5:
            tensor(gib)
        try:
            tensor(3.9)
        except torch.OutOfMemoryError:
            print("caught")
    """)
    done = run_job(machine, "--mem 4G", *program, env=allocator)
    assert done.stdout == "caught\n"
    assert not re.search("gpubroker: .*memory", done.stderr)


@pytest.mark.parametrize(
    ("allocator", "setup"),
    [
        *((name, "") for name in ALLOCATORS),
        ("native", "torch.cuda.set_per_process_memory_fraction(0.9)"),
    ],
)
def test_a_failure_at_the_cap_is_put_down_to_the_lease_and_no_neighbour(
    machine, broker, allocator, setup
):
    program = torch_program(f"{setup}\nkept = tensor(1); tensor(7)")
    done = run_job(machine, "--mem 6G", *program, env=ALLOCATORS[allocator], status=1)
    assert f"gpubrokerd (process {broker.process.pid}), which the error may list" in done.stderr
    (failure,) = machine.cli("explain", "--json", input=done.stderr).json()["failures"]
    assert (failure["cause"], failure["requested_bytes"]) == ("capped", 7 * GIB)

    size = re.search(
        r"gpubroker run (--mem \S+)", machine.cli("explain", input=done.stderr).stdout
    )[1]
    run_job(machine, size, *program, env=ALLOCATORS[allocator])


def test_a_sweep_goes_on_after_a_trial_that_no_card_could_hold(machine, broker):
    trials = []
    for gib in 30, 2, 2, 2:
        trials.append(start_job(machine, "--name sweep", *torch_program(f"tensor({gib})")))
        trials[-1].stderr.wait_for("granted|in the queue")
    assert [trial.wait() for trial in trials] == [1, 0, 0, 0]
    assert said(trials[0], "no card here can lease more than")


def test_a_refusal_that_was_got_past_is_not_blamed_and_bans_nothing(machine, broker):
    program = torch_program("""
        try:
            tensor(30)
        except torch.OutOfMemoryError:
            batch = tensor(1)
        open("data.txt")
    """)
    first = run_job(machine, "", *program, status=1)
    assert "FileNotFoundError" in first.stderr
    assert not re.search("gpubroker: .*(memory|refused)", first.stderr)
    (machine.folder / "data.txt").touch()
    run_job(machine, "", *program)
