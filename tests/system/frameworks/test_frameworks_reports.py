"""
Four failures that people report, made again with real PyTorch. With no broker each fails with
PyTorch's own message, which `explain` reads. Under it each waits and finishes, or is refused.
"""

import re

import pytest

from harness import GIB
from harness.frameworks import torch_program
from harness.jobs import run_job, start_job

pytestmark = pytest.mark.frameworks

REFUSED = 77


def fail_and_explain(machine, program):
    """Returns PyTorch's log, and the failure as `explain` gives it in JSON and in words."""
    log = machine.run(*program, status=1).stderr
    (failure,) = machine.cli("explain", "--json", input=log).json()["failures"]
    return log, failure, machine.cli("explain", input=log).stdout


def suggested_options(explanation):
    return re.search(r"gpubroker run (.*)-- COMMAND", explanation)[1]


def waits_for_and_finishes(machine, neighbour, options, program):
    machine.start_broker()
    job = start_job(machine, options, *program)
    job.stderr.wait_for(r"waiting for .* outside the broker")
    neighbour.finish()
    assert job.wait() == 0


def in_gib(failure, *keys):
    return [round(failure[f"{key}_bytes"] / GIB, 2) for key in keys]


def test_the_first_tiny_allocation_fails_on_a_full_card(new_framework_machine):
    machine = new_framework_machine("11G")
    neighbour = machine.cuda("context", "grab")
    program = torch_program("torch.ones(1).cuda()")

    log, failure, explanation = fail_and_explain(machine, program)
    assert "CUDA error: out of memory" in log
    assert failure["cause"] == "unknown"
    assert "It may be a neighbour" in explanation
    waits_for_and_finishes(machine, neighbour, suggested_options(explanation), program)


def test_a_job_that_needs_more_than_the_card(new_framework_machine):
    machine = new_framework_machine("3.95G")
    program = torch_program("print('started'); weights = tensor(2.85); tensor(2.15)")

    log, failure, explanation = fail_and_explain(machine, program)
    assert "Tried to allocate 2.15 GiB. GPU 0 has a total capacity of 3.95 GiB" in log
    assert (failure["cause"], in_gib(failure, "needs_at_least")) == ("too-big", [5])
    assert "The broker cannot help on this card" in explanation

    machine.start_broker()
    refused = run_job(machine, "--mem 5.3G", *program, status=REFUSED)
    assert (refused.stdout, "can never fit" in refused.stderr) == ("", True)
    unsized = run_job(machine, "", *program, status=1)
    assert "it needed at least 5.3 GiB" in unsized.stderr
    assert "no card here can lease more than" in unsized.stderr


def gathering(gib_of_each_output):
    """The first card holds its own replica's output, and then all four together."""
    return torch_program(f"""
        class Model(torch.nn.Linear):
            def forward(self, batch):
                return tensor({gib_of_each_output}, batch.device)

        print("started")
        torch.nn.DataParallel(Model(1, 1)).cuda()(torch.ones(4).cuda())
    """)


def test_data_parallel_fills_the_first_of_four_cards(new_framework_machine):
    machine = new_framework_machine("4x10.76G")
    log, failure, _ = fail_and_explain(machine, gathering(2.25))
    assert "Tried to allocate 9.00 GiB. GPU 0 has a total capacity of 10.76 GiB" in log
    assert (failure["cause"], in_gib(failure, "needs_at_least")) == ("too-big", [11.25])

    machine.start_broker()
    refused = run_job(machine, "--mem 12G,3G,3G,3G", *gathering(2.25), status=REFUSED)
    assert (refused.stdout, "can never fit" in refused.stderr) == ("", True)


def test_data_parallel_shares_the_first_of_four_cards(new_framework_machine):
    machine = new_framework_machine("4x10.76G")
    neighbour = machine.cuda("context 0", "alloc 5G")
    _, failure, _ = fail_and_explain(machine, gathering(1.5))
    assert failure["cause"] == "neighbour"

    # Device 0 needs the most, so it goes to a card that has that, and nobody waits.
    machine.start_broker()
    done = run_job(machine, "--mem 9G,3G,3G,3G --no-wait", *gathering(1.5))
    assert re.search(r"granted: 9 GiB on GPU [123], .*3 GiB on GPU 0", done.stderr)
    assert neighbour.ask("held").startswith("ok")


def test_a_large_job_beside_a_neighbour(new_framework_machine):
    machine = new_framework_machine("79.21G")
    neighbour = machine.cuda("context", "alloc 10.5G")
    program = torch_program("""
        tensor(15.3)
        held = tensor(7.65), tensor(52.54)  # The first keeps half of that segment from going back.
        tensor(8.9)
    """)

    log, failure, explanation = fail_and_explain(machine, program)
    assert "7.65 GiB is reserved by PyTorch but unallocated" in log
    assert in_gib(failure, "total", "allocated", "requested") == [79.21, 60.19, 8.9]
    assert explanation.startswith("neighbour: other programs held about 11 GiB")
    waits_for_and_finishes(machine, neighbour, suggested_options(explanation), program)
