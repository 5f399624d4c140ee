"""Which cards real PyTorch gets, however a launcher or a script numbers them."""

import sys

import pytest

from harness.frameworks import TORCH_PREAMBLE, torch_program
from harness.jobs import reserve, run_job

pytestmark = pytest.mark.frameworks

SHOW_CARDS = "tensor(0.1); sys.stdout.write(' '.join(uuids()) + '\\n')"

LAUNCHER = """
import os, subprocess, sys
for rank, given in enumerate(os.environ["CUDA_VISIBLE_DEVICES"].split(",")):
    value = {"rank": str(rank), "passed on": given}[sys.argv[1]]
    subprocess.run(sys.argv[2:], env=os.environ | {"CUDA_VISIBLE_DEVICES": value}, check=True)
"""


@pytest.fixture
def machine(new_framework_machine):
    return new_framework_machine("4x24G")


@pytest.fixture
def uuids(machine):
    return [card.uuid for card in machine.cards()]


@pytest.mark.parametrize("numbering", ["rank", "passed on"])
def test_each_rank_gets_a_leased_card_of_its_own(machine, broker, uuids, numbering):
    reserve(machine, "--exclusive --device 0,3")
    launcher = sys.executable, "-c", LAUNCHER, numbering, *torch_program(SHOW_CARDS)
    assert run_job(machine, "--gpus 2 --mem 2G", *launcher).stdout.split() == [uuids[2], uuids[1]]


@pytest.mark.parametrize("lazy", ["", "--lazy"])
def test_a_script_that_names_every_card_runs_data_parallel_on_its_lease(
    machine, broker, uuids, lazy
):
    script = f"""import os; os.environ["CUDA_VISIBLE_DEVICES"] = "0,1,2,3"{TORCH_PREAMBLE}
# PyTorch may abort if Python exits while its autograd thread is still dropping the graph.
torch.autograd.set_multithreading_enabled(False)
model = torch.nn.DataParallel(torch.nn.Linear(8, 8)).cuda()
model(torch.ones(16, 8).cuda()).sum().backward()
{SHOW_CARDS}"""
    done = run_job(machine, f"--mem 2G --device 2 {lazy}", "python", "-c", script)
    assert done.stdout.split() == [uuids[2]]


def test_the_order_of_the_users_variable_is_the_jobs(machine, broker, uuids):
    env = {"CUDA_VISIBLE_DEVICES": "3,1"}
    done = run_job(machine, "--gpus 2 --mem 2G", *torch_program(SHOW_CARDS), env=env)
    assert done.stdout.split() == [uuids[3], uuids[1]]


def test_a_lazy_job_that_was_refused_is_told_to_restart(machine, broker):
    other = reserve(machine, "--exclusive --device 0")
    program = torch_program(f"""
        print(torch.cuda.is_available())
        os.system("gpubroker release {other}")
        print(torch.cuda.is_available())
    """)
    done = run_job(machine, "--lazy --no-wait --device 0 --mem 2G", *program)
    assert done.stdout.split() == ["False", "False"]
    assert "to ask again, restart the program" in done.stderr
