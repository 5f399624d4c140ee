"""`run --lazy`: the command starts at once, and waits for its lease at its first use of CUDA."""

import os
import signal

import pytest

from harness import ALICE, BOB, GIB, wait_until
from harness.jobs import lease_ids, reserve, run_job, start_job, wait_for_no_leases
from harness.preload import OUT_OF_MEMORY, Shell, said
from harness.process import BARE_PYTHON

RESTART = "to ask again, restart the program or the notebook's kernel"


@pytest.fixture
def machine(new_machine):
    return new_machine("1x8G")


def queue(broker):
    return broker.status()["queue"]


def lazy_shell(machine, options=""):
    return Shell(machine, f"--lazy --mem 2G {options}")


def test_a_program_that_never_uses_cuda_takes_no_lease_and_no_place(machine, broker):
    held = reserve(machine, "--exclusive")
    result = run_job(machine, "--lazy --mem 2G", "sh", "-c", "nvml-report; exit 3", status=3)
    assert result.stderr == ""
    assert (lease_ids(broker), queue(broker)) == ([held], [])
    assert machine.cli("history", "--json").json()["leases"] == []


def test_a_process_that_hides_every_card_takes_no_lease(machine, broker):
    command = ["env", "CUDA_VISIBLE_DEVICES=", "cuda-client", "context"]
    result = run_job(machine, "--lazy --mem 2G", *command, status=1)
    assert "CUDA_ERROR_NO_DEVICE" in result.stdout + result.stderr
    assert machine.cli("history", "--json").json()["leases"] == []


def test_it_waits_at_its_first_use_of_cuda_and_is_then_capped(machine, broker):
    held = reserve(machine, "--exclusive")
    shell = lazy_shell(machine)
    assert shell("1 + 1") == 2
    assert queue(broker) == []

    shell.process.send("start()")
    shell.process.stderr.wait_for("waiting for 2 GiB, 1st in the queue")
    machine.cli("release", held)
    assert shell.process.stdout.read_line() == "null"
    shell.do("cu.MemAlloc(GIB)")
    assert shell("cu.MemAlloc(GIB)") == OUT_OF_MEMORY
    assert shell.process.finish() == 0
    assert said(shell.process, "granted: 2 GiB on GPU 0")
    assert said(shell.process, ": peak 1.3 GiB of 2 GiB")
    wait_for_no_leases(broker)


def test_all_of_its_processes_share_one_lease(machine, broker):
    held = reserve(machine, "--exclusive")
    script = """
        exec 3<&0
        for rank in 1 2 3; do cuda-client context 'alloc 1G' wait <&3 & done
        wait
        cuda-client context info
    """
    job = start_job(machine, "--lazy --mem 6G", "sh", "-c", script)
    job.stderr.wait_for("waiting for 6 GiB")
    machine.cli("release", held)
    wait_until(lambda: job.stdout.text.count("ok") == 6, "three ranks to allocate")
    (lease,) = broker.status()["leases"]
    assert lease["gpus"][0]["used_bytes"] > 3 * GIB
    assert job.finish() == 0
    assert len(machine.cli("history", "--json").json()["leases"]) == 2
    assert len(said(job, "granted")) == 1


def test_its_cards_are_counted_from_zero_whichever_they_turn_out_to_be(new_machine):
    machine = new_machine("3x8G")
    machine.start_broker()
    uuids = [card.uuid for card in machine.cards()]
    script = """
        echo $CUDA_VISIBLE_DEVICES
        cuda-client devices
        for rank in 0 1; do CUDA_VISIBLE_DEVICES=$rank cuda-client devices; done
    """
    output = run_job(machine, "--lazy --mem 1G --device 1,2", "sh", "-c", script).stdout
    assert output.splitlines() == [
        "0,1",
        f"ok {uuids[1]} {uuids[2]}",
        f"ok {uuids[1]}",
        f"ok {uuids[2]}",
    ]


def test_a_buffer_that_is_its_first_use_of_cuda_comes_out_of_its_lease(machine, broker):
    fits = run_job(machine, "--lazy --mem 2G", "lease-client", "acquire 1G")
    assert "peak 1.3 GiB of 2 GiB" in fits.stderr
    too_large = run_job(machine, "--lazy --mem 2G", "lease-client", "acquire 4G", status=1)
    assert "OVER_JOB" in too_large.stdout


def test_its_time_counts_from_the_grant(machine, broker):
    shell = lazy_shell(machine, "--time 300ms")
    assert shell("__import__('time').sleep(0.6) or 'alive'") == "alive"
    shell.process.send("start()")
    assert shell.process.wait() == 124


def test_ctrl_c_withdraws_the_request_and_another_cuinit_asks_again(machine, broker):
    held = reserve(machine, "--exclusive")
    shell = lazy_shell(machine)
    shell.do("import signal; seen = []; signal.signal(2, lambda *_: seen.append(2))")
    shell.process.send("start()")
    shell.process.stderr.wait_for("waiting for")
    os.killpg(shell.process.pid, signal.SIGINT)
    assert OUT_OF_MEMORY in shell.process.stdout.read_line()
    assert shell("seen") == [2]
    shell.process.stderr.wait_for(RESTART)
    wait_until(lambda: not queue(broker), "the request to be withdrawn")

    machine.cli("release", held)
    shell.do("start()", "cu.MemAlloc(GIB)")


def test_a_waiter_that_is_killed_leaves_the_queue(machine, broker):
    reserve(machine, "--exclusive")
    script = "cuda-client context & echo $!; read line"
    job = start_job(machine, "--lazy --mem 2G", "sh", "-c", script)
    job.stderr.wait_for("waiting for")
    os.kill(int(job.stdout.read_line()), signal.SIGKILL)
    wait_until(lambda: not queue(broker), "the request to be withdrawn")
    assert job.returncode is None


def test_a_refusal_reaches_the_program_with_its_reason(machine, broker):
    shell = Shell(machine, "--lazy --mem 30G")
    assert shell("start()") == OUT_OF_MEMORY
    assert said(shell.process, "CUDA cannot start: 30 GiB can never fit")
    shell.process.stderr.wait_for(RESTART)


def test_it_starts_with_no_broker_and_finds_one_later(machine):
    shell = lazy_shell(machine)
    assert shell("start()") == OUT_OF_MEMORY
    assert said(shell.process, str(machine.socket))
    machine.start_broker()
    shell.do("start()", "cu.MemAlloc(GIB)")


def test_a_program_that_outlives_run_is_not_let_onto_a_card(machine, broker):
    shell = lazy_shell(machine)
    assert shell("1") == 1
    shell.process.kill()
    assert shell("start()") == OUT_OF_MEMORY
    assert said(shell.process, "`gpubroker run --lazy` that would get its lease has ended")


def test_a_granted_lease_outlives_run(machine, broker):
    shell = lazy_shell(machine).do("cu.Init(0)")
    shell.process.kill()
    shell.do("start()", "cu.MemAlloc(GIB)")
    assert len(lease_ids(broker)) == 1


def test_another_user_cannot_make_it_ask(machine, broker):
    script = "echo $GPUBROKER_JOB_LAZY; read line"
    job = start_job(machine, "--lazy --mem 2G", "sh", "-c", script, user=ALICE)
    knock = (
        "import socket; peer = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET);"
        f"peer.connect('\\x00{job.stdout.read_line()}'); print(peer.recv(99))"
    )
    assert machine.run(*BARE_PYTHON, "-c", knock, user=BOB).stdout == "b''\n"
    assert lease_ids(broker) == []
