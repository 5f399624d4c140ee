"""The workloads of tests/frameworks under the broker, on a card whose rest is a neighbour's."""

import re

import pytest

from harness import GIB, phrase
from harness.frameworks import ALLOCATORS, workload
from harness.jobs import reserve, run_job, wait_for_no_leases
from harness.self_test import self_test, verdicts

pytestmark = pytest.mark.frameworks

RECOVERED = r"it was refused after (\d+) MiB, and after \1 MiB the second time"


def run_beside_a_neighbour(machine, options, *command):
    """The broker holds all else, so the job has its lease and not a byte more."""
    broker = machine.start_broker(own="all")
    done = run_job(machine, options, *command)
    assert phrase("is not simulated") not in done.stderr
    told = re.findall("gpubroker: (.*)", done.stderr)
    assert {bool(re.match(r"lease \d+", line)) for line in told} == {True}, told
    wait_for_no_leases(broker)
    return done


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        *((["torch_train", name], RECOVERED) for name in ALLOCATORS),
        (["torch_graphs"], RECOVERED + "\nthe graph was replayed 7 times"),
        (["torch_spawn"], "both processes trained, and read the shared tensor"),
        (["jax_gradient"], RECOVERED),
        (["jax_gradient", "--whole-card"], "with preallocation\nit sees 20.. MiB"),
        (["onnx_infer"], r"it was refused after 2\d\d\d MiB"),
        (["llama_generate"], "9 of 9 layers are on the card"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_workload_runs_within_its_lease(new_framework_machine, command, expected):
    command = workload(*command, "--lease-bytes", 3 * GIB)
    done = run_beside_a_neighbour(new_framework_machine("8G"), "--mem 3G", *command)
    assert re.search(expected, done.stdout)


def test_a_graph_is_captured_with_the_asynchronous_allocator_too(new_framework_machine):
    machine = new_framework_machine("8G")
    machine.env |= ALLOCATORS["async"]
    done = run_beside_a_neighbour(machine, "--mem 3G", *workload("torch_graphs"))
    assert "the graph was replayed 7 times" in done.stdout


def test_data_parallel_uses_every_card_of_the_lease(new_framework_machine):
    machine = new_framework_machine("4x8G")
    done = run_beside_a_neighbour(machine, "--gpus 3 --mem 2G", *workload("torch_data_parallel"))
    assert done.stdout == "it trained on 3 of the cards\n"


def test_torchruns_two_ranks_have_a_leased_card_each(new_framework_machine):
    machine = new_framework_machine("3x8G")
    machine.start_broker()
    reserve(machine, "--exclusive --device 0")
    done = run_job(machine, "--gpus 2 --mem 2G", *workload("torch_ranks"))
    cards = re.findall(r"rank \d trained on (\S+)", done.stdout)
    assert sorted(cards) == sorted(card.uuid for card in machine.cards()[1:])


@pytest.mark.parametrize("name", ["torch_train", "jax_gradient", "onnx_infer", "llama_generate"])
def test_a_workload_that_checks_its_values_finds_that_no_kernel_ran(new_framework_machine, name):
    command = workload(name, "native")[:-1]
    assert "Not equal to tolerance" in new_framework_machine("8G").run(*command, status=1).stderr


def test_the_self_test_runs_the_same_workloads(new_framework_machine):
    names = ["torch-default", "jax", "cupy", "llama", "python-torch", "python-jax"]
    found = verdicts(self_test(new_framework_machine("8G"), "--no-values", *names))
    assert found == dict.fromkeys(names, "pass") | {"cupy": "skip"}
