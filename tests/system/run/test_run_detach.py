"""`gpubroker run --detach`."""

import os

from harness import ALICE, wait_until
from harness.jobs import lease_ids, reserve, run_job, wait_for_no_leases
from harness.terminal import Terminal


def detach(machine, options, *command, **how):
    return int(run_job(machine, f"--detach {options}", *command, **how).stdout)


def wait_for_log(machine, name):
    log = machine.folder / name
    wait_until(lambda: ": peak " in log.read_text(), f"the end of {name}")
    return log.read_text().splitlines()


def test_the_id_is_printed_and_the_output_logged(machine, broker):
    script = "cat; echo out $GPUBROKER_LEASE; echo err >&2"
    lease = detach(machine, "--mem 1G", "sh", "-c", script, input="not for the job\n")
    assert wait_for_log(machine, f"gpubroker-{lease}.log")[1:3] == [f"out {lease}", "err"]


def test_a_named_log_is_added_to(machine, broker):
    (machine.folder / "mine").write_text("earlier\n")
    detach(machine, "--mem 1G --log mine", "echo", "later")
    assert wait_for_log(machine, "mine")[::2] == ["earlier", "later"]


def test_a_refusal_still_gives_its_message_and_exit_code(machine, broker):
    reserve(machine, "--exclusive --gpus 2")
    for options, command, status, message in [
        ("--mem 30G", "true", 77, "can never fit"),
        ("--mem 1G --no-wait", "true", 75, "gpubroker: "),
        ("--mem 1G", "no-such-program", 127, "cannot run"),
        ("--mem 1G --log missing/log", "true", 64, 'cannot write the log "missing/log"'),
    ]:
        result = run_job(machine, f"--detach {options}", command, status=status)
        assert message in result.stderr
        assert result.stdout == ""
    assert broker.status()["queue"] == []
    assert not list(machine.folder.glob("*.log"))


def test_a_folder_that_cannot_take_the_log_is_found_first(machine, broker):
    result = run_job(machine, "--detach --mem 1G", "true", user=ALICE, cwd="/", status=64)
    assert "name one with --log" in result.stderr


def test_running_and_waiting_jobs_outlive_the_login(new_machine):
    machine = new_machine("1x8G")
    broker = machine.start_broker()
    os.mkfifo(machine.folder / "go")
    with Terminal(machine, "bash", "--norc", "--noediting", "-i") as shell:
        ids = []
        for command in ("cat go", "echo second"):
            shell.type(f"echo id=$(gpubroker run --detach --mem 6G -- {command})\n")
            ids.append(int(shell.wait_for(r"id=(\d+)\r")[1]))
        shell.hang_up()
        shell.process.wait()

    assert lease_ids(broker) == ids[:1]
    assert [request["id"] for request in broker.status()["queue"]] == ids[1:]
    (machine.folder / "go").write_text("first\n")
    assert "first" in wait_for_log(machine, f"gpubroker-{ids[0]}.log")
    assert "second" in wait_for_log(machine, f"gpubroker-{ids[1]}.log")


def test_a_sweep_of_forty_is_queued_and_left(machine, broker):
    held = reserve(machine, "--exclusive --gpus 2")
    program = ["cuda-client", "context", "alloc 9G"]
    ids = [detach(machine, "--mem 10G --name sweep", *program) for _ in range(40)]
    assert [request["id"] for request in broker.status()["queue"]] == ids
    machine.cli("release", held)
    for lease in ids:
        assert wait_for_log(machine, f"gpubroker-{lease}.log")[-3:-1] == ["ok", "ok"]
    wait_for_no_leases(broker)
