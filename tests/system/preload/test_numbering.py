"""Which card a number means, however a launcher or a script numbers a job's cards."""

import re
import shutil
import sys

import pytest

from harness import GIB, phrase
from harness.install import SOURCE
from harness.jobs import granted_id, reserve, run_job, start_job, wait_for_no_leases, waiting_id
from harness.process import BARE_PYTHON

# The job's own order, then each rank's card by the rank, and by passing on the variable.
LAUNCHER = """
    cuda-client devices
    for card in 0 1 $(echo $CUDA_VISIBLE_DEVICES | tr , ' '); do
        CUDA_VISIBLE_DEVICES=$card cuda-client devices
    done
"""


@pytest.fixture
def machine(new_machine):
    return new_machine("4x24G")


def visible(cards):
    return {"CUDA_VISIBLE_DEVICES": cards} if cards else {}


def indices(machine, output):
    uuids = [card.uuid for card in machine.cards()]
    return [uuids.index(uuid) for uuid in re.findall(r"GPU-\S+", output)]


def announced(stderr):
    return [int(index) for index in re.findall(r"on GPU (\d)", re.search("granted.*", stderr)[0])]


def occupy(machine, cards):
    return reserve(machine, f"--exclusive --device {cards}")


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ("--gpus 2 --mem 2G", None),
        ("--gpus 2 --mem 2G", "0,1,2,3"),
        ("--gpus 2 --mem 2G", "1,2,3"),
        ("--gpus 2 --mem 2G --device 1,2,3", None),
        ("--gpus 2 --exclusive", None),
        ("--gpus 2", None),
        ("--mem 14G,9G", None),
        ("--gpus 2 --mem 2G --lazy", None),
    ],
)
def test_each_rank_has_a_card_of_its_own_where_the_order_is_free(machine, broker, options, allowed):
    occupy(machine, "0,3")
    done = run_job(machine, options, "sh", "-c", LAUNCHER, env=visible(allowed))
    assert indices(machine, done.stdout) == [2, 1] * 3
    assert announced(done.stderr) == [2, 1]
    assert phrase("means GPU") not in done.stderr


@pytest.mark.parametrize("options", ["", "--lazy", "--gpus 2 --mem 1G"])
@pytest.mark.parametrize(("wish", "order"), [("--gpus 2", [2, 1]), ("--device 3,2", [3, 2])])
def test_a_job_has_the_order_of_its_reservation(machine, broker, options, wish, order):
    occupy(machine, "0,3" if order == [2, 1] else "0")
    held = reserve(machine, f"--mem 2G {wish}")
    done = run_job(machine, f"--lease {held} {options}", "sh", "-c", LAUNCHER)
    assert indices(machine, done.stdout) == order * 3


def test_part_of_a_reservation_is_put_in_order_afresh(machine, broker):
    occupy(machine, "0")
    held = reserve(machine, "--mem 2G --gpus 3")
    granted_id(start_job(machine, f"--lease {held} --mem 2G --device 3", "cat"))
    done = run_job(machine, f"--lease {held} --gpus 2 --mem 1G", "sh", "-c", LAUNCHER)
    assert indices(machine, done.stdout) == [2, 1] * 3


def test_a_broker_with_only_some_of_the_cards_orders_them_too(machine):
    machine.start_broker(devices="1,2")
    done = run_job(machine, "--gpus 2 --mem 2G", "sh", "-c", LAUNCHER)
    assert indices(machine, done.stdout) == [2, 1] * 3


@pytest.mark.parametrize(
    ("options", "allowed", "order"),
    [
        ("--mem 2G", "3,1", [3, 1]),
        ("--mem 2G", "1,3", [1, 3]),
        ("--mem 2G", "1,0,3,2", [1, 3]),
        ("--mem 2G --device 1,2,3,0", None, [1, 3]),
        ("--mem 2G --device 1,3", "3,1", [1, 3]),
        ("--mem 9G,14G", "1,3", [1, 3]),
        ("--exclusive", "1,3", [1, 3]),
        ("--mem 2G --lazy", "1,3", [1, 3]),
        ("", "1,3", [1, 3]),
    ],
)
def test_the_users_order_wins(machine, broker, options, allowed, order):
    occupy(machine, "0,2")
    done = run_job(machine, f"--gpus 2 {options}", "cuda-client", "devices", env=visible(allowed))
    assert indices(machine, done.stdout) == announced(done.stderr) == order
    assert done.stderr.count("=1 means GPU 1, not the job's device 1 (GPU 3)") == (order == [1, 3])


def test_a_list_rises_or_not_by_the_numbers_that_the_user_wrote(new_machine):
    machine = new_machine("4G,16G,8G")  # To CUDA, fastest first, these are 2, 0 and 1.
    machine.start_broker()
    done = run_job(machine, "--gpus 2 --mem 6G", "sh", "-c", LAUNCHER, env=visible("0,1,2"))
    assert indices(machine, done.stdout) == [2, 1] * 3


@pytest.mark.parametrize(
    ("allowed", "order"), [("1,2,3", [3, 1]), ("1,0,3", [1, 3]), ("1,3", [1, 3])]
)
def test_a_waiting_job_keeps_its_order_across_a_restart(machine, broker, allowed, order):
    occupy(machine, "0,2")
    held = occupy(machine, "1")
    job = start_job(machine, "--gpus 2 --mem 2G", "cuda-client", "devices", env=visible(allowed))
    waiting_id(job)
    broker.restart()
    machine.cli("release", held)
    assert indices(machine, job.stdout.read_line()) == order


def test_status_and_resize_go_by_the_jobs_order(machine, broker):
    occupy(machine, "0,3")
    job = start_job(machine, "--gpus 2 --mem 2G", "cuda-client")
    machine.cli("resize", granted_id(job), "14G,9G")
    shares = broker.status()["leases"][1]["gpus"]
    assert [(share["index"], share["bytes"]) for share in shares] == [(2, 14 * GIB), (1, 9 * GIB)]
    assert [job.ask(line) for line in ("context 0", "alloc 13G")] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("options", "advice"),
    [("--mem 2G", "--device 2,1"), ("--mem 14G,9G", "--device 2,1 --mem 9G,14G")],
)
def test_run_says_which_reading_it_takes_and_its_advice_works(machine, broker, options, advice):
    done = run_job(machine, f"--device 1,2 {options}", "sh", "-c", LAUNCHER)
    assert indices(machine, done.stdout) == [1, 2, 1, 1, 1, 2]
    assert (
        "gpubroker: in this job, CUDA_VISIBLE_DEVICES=1 means GPU 1, not the job's device 1 "
        f"(GPU 2): if a launcher sets it to the rank, use {advice}, where the two agree"
    ) in done.stderr.splitlines()

    wait_for_no_leases(broker)
    done = run_job(machine, f"{options} {advice}", "sh", "-c", LAUNCHER)
    assert indices(machine, done.stdout) == [2, 1] * 3
    assert phrase("means GPU") not in done.stderr


def test_the_advice_for_a_whole_reservation_is_about_reserving(machine, broker):
    held = reserve(machine, "--mem 2G --device 1,2")
    assert (
        "make the reservation with --device 2,1"
        in run_job(machine, f"--lease {held}", "true").stderr
    )


def test_without_the_preload_library_a_number_has_one_meaning(machine, broker):
    assert (
        phrase("means GPU")
        not in run_job(machine, "--no-preload --mem 2G --device 1,2", "true").stderr
    )


@pytest.fixture
def counter(machine, prefix):
    """The command for count_cards.py, in a process that has a library with PyTorch's soname."""
    script = shutil.copy(SOURCE / "tests/system/programs/preload/count_cards.py", machine.folder)
    return [*BARE_PYTHON, script, f"ctypes.CDLL('{prefix}/test-modules/libpytorch-name.so')"]


@pytest.mark.parametrize("lazy", ["", "--lazy"])
@pytest.mark.parametrize(
    "steps",
    [
        ["choose('0,1,2,3')"],
        ["choose('0,1,2,3')", "start()"],
        ["start()", "choose('0,1,2,3')"],
        ["start()", "choose('0')"],
        ["choose(None)"],
        ["choose(None)", "start()"],
        ["choose('6,7')"],
        ["choose('3,2,1,0')"],
    ],
    ids=" ".join,
)
def test_pytorch_counts_the_lease_whatever_the_script_sets(machine, broker, counter, lazy, steps):
    done = run_job(machine, f"--mem 2G --device 2,1 {lazy}", *counter, *steps, "count()", "count()")
    assert done.stdout == "2 CUDA\n" * 2


@pytest.mark.parametrize(
    "options", ["--mem 2G --gpus 2", "--mem 2G --gpus 2 --lazy", "--lazy --lease 1"]
)
def test_a_count_that_is_right_does_not_start_cuda(machine, broker, counter, options):
    reserve(machine, "--mem 2G --gpus 2")
    steps = ["count()", "choose('1')", "count()", "choose('0,1')", "count()"]
    done = run_job(machine, options, *counter, *steps)
    assert done.stdout.splitlines() == ["2 NVML", "1 NVML", "2 NVML"]
    assert ("granted" in done.stderr) == ("--lazy" not in options)


@pytest.mark.parametrize("lazy", ["", "--lazy"])
def test_a_forked_child_counts_without_cuda(machine, broker, counter, lazy):
    steps = ["start()", "os.wait() if os.fork() else count()"]
    assert run_job(machine, f"--mem 2G --device 3,2 {lazy}", *counter, *steps).stdout == "2 NVML\n"


def test_nvml_still_shows_every_card_to_others(machine, broker, counter):
    monitor = "import pynvml; pynvml.nvmlInit(); print(pynvml.nvmlDeviceGetCount())"
    with_packages = [sys.executable, *counter[len(BARE_PYTHON) :]]
    assert run_job(machine, "--mem 2G", *with_packages, "choose(None)", monitor).stdout == "4\n"
    without_pytorch = counter[:-1]
    done = run_job(machine, "--mem 2G", *without_pytorch, "choose(None)", "count()")
    assert done.stdout == "4 NVML\n"
