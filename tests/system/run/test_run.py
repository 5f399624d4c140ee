"""`gpubroker run` up to the job's start: its options, the wait, the cards and the environment."""

import re
import shutil
import signal

import pytest

from harness import GIB, wait_until
from harness.jobs import (
    granted_id,
    lease_ids,
    reserve,
    run_job,
    start_job,
    wait_for_no_leases,
    waiting_id,
)
from harness.terminal import CTRL_C, Terminal

OUT_OF_MEMORY = "error CUDA_ERROR_OUT_OF_MEMORY"


def job_environment(machine, options, **how):
    output = run_job(machine, options, "env", "-0", **how).stdout
    return dict(entry.split("=", 1) for entry in output.split("\0") if entry)


def uuids_seen(machine, options, **how):
    return run_job(machine, options, "cuda-client", "devices", **how).stdout.split()[1:]


def test_bad_options_name_the_value_and_the_fix(new_machine):
    machine = new_machine(None)
    for options, message in {
        "--lazy --container": "--container cannot go with --lazy",
        "--mem auto --exclusive": "cannot go with --mem",
        "--mem 2G --max-mem 1G": "--max-mem 1G is less than --mem 2G",
        "--max-mem 0": '"0" is zero',
        "--max-mem 8": '"8" has no unit',
        "--max-mem 8G --exclusive": "cannot go with --max-mem",
        "--max-mem 8G --no-preload": "leave out --max-mem",
        "--lazy --no-preload": "--lazy needs the preload library",
        "--lazy --detach": "no lease id for --detach",
        "--lease 3 --gpus 2": "give --mem too",
        "--mem 20": '"20" has no unit: write 20G',
        "--mem 0": '"0" is zero',
        "--mem -1G": '"-1G" is negative',
        "--mem 99999999999999999999G": "is too large",
        "--mem 1G,,2G": '"" is not a size',
        "--mem " + ",".join(["1G"] * 17): "at most 16 cards",
        "--mem 1G,2G --gpus 3": "--mem has 2 sizes but --gpus is 3",
        "--mem 1G --gpus 0": '"0" is not a whole number from 1 to 16',
        "--mem 1G --gpus 2 --device 0": "2 cards are wanted but --device names 1",
        "--mem 1G --device 0,": '"0," is not a list of cards',
        "--mem 1G --exclusive": "cannot go with --mem",
        "--mem 1G --wait 1s --no-wait": "contradict",
        "--mem 1G --time 0": '"0" is zero',
        "--mem 1G --time 5": '"5" has no unit',
        "--mem 1G --grace 1h": "1h is too long: the most is 5m",
        "--mem 1G --priority 1001": "from -1000 to 1000",
        "--mem 1G --lease x": '"x" is not a lease\'s id',
        "--mem 1G --log out": "add --detach",
        "--mem 1G --name " + "n" * 129: "128",
    }.items():
        assert message in run_job(machine, options, "touch", "ran", status=64).stderr
    assert "say what to run" in machine.cli("run", "--mem", "1G", status=64).stderr
    assert not (machine.folder / "ran").exists()


def test_without_a_broker_nothing_runs(machine):
    result = run_job(machine, "--mem 1G", "echo", "ran", status=69)
    assert str(machine.socket) in result.stderr
    assert result.stdout == ""


def test_options_after_the_command_are_the_commands(machine, broker):
    assert machine.cli("run", "--mem", "1G", "echo", "--mem", "--", "x").stdout == "--mem -- x\n"


def test_a_command_that_cannot_run_is_found_before_the_broker_is_asked(new_machine):
    machine = new_machine(None)
    for name, text, mode in [
        ("plain", "#!/bin/sh\n", 0o644),
        ("windows", "#!/bin/sh\r\n", 0o755),
        ("orphan", "#!/no/such/shell\n", 0o755),
    ]:
        (machine.folder / name).write_bytes(text.encode())
        (machine.folder / name).chmod(mode)
    for command, status, message in [
        ("no-such-program", 127, "no such command in PATH"),
        ("", 127, "no such command"),
        ("./missing", 127, "No such file"),
        ("orphan", 127, "put ./ before it"),
        ("A=1", 127, "put env before it"),
        ("python train.py", 127, "put sh -c before it"),
        ("./plain", 126, "chmod +x"),
        ("/tmp", 126, "Is a directory"),
        ("./windows", 127, "Unix line endings"),
        ("./orphan", 127, '"/no/such/shell"'),
    ]:
        assert message in run_job(machine, "--mem 1G", command, status=status).stderr


def test_a_command_that_vanishes_during_the_wait_gives_its_lease_back(machine, broker):
    held = reserve(machine, "--exclusive --gpus 2")
    shutil.copy("/bin/true", machine.folder / "brief")
    job = start_job(machine, "--mem 1G", "./brief")
    waiting_id(job)
    (machine.folder / "brief").unlink()
    machine.cli("release", held)
    assert job.wait() == 127
    assert 'cannot run "./brief"' in job.stderr.text
    wait_for_no_leases(broker)


def test_a_wait_shows_a_line_for_each_change(new_machine):
    machine = new_machine("1x8G")
    machine.start_broker()
    held = reserve(machine, "--mem 6G")
    first = start_job(machine, "--mem 5G", "true")
    waiting_id(first)
    second = start_job(machine, "--mem 4G", "echo", "ran")
    second.stderr.wait_for(
        r"^gpubroker: waiting for 4 GiB, 2nd in the queue: \S.* \[request \d+, \w+ so far\]$"
    )
    first.kill()
    second.stderr.wait_for("1st in the queue")
    machine.cli("release", held)

    assert second.wait() == 0
    assert second.stdout.text == "ran\n"
    news = re.findall(r"(.*) \[request \d+, \w+ so far\]", second.stderr.text)
    assert len(news) == len(set(news))
    assert "\r" not in second.stderr.text


@pytest.mark.parametrize("columns", [300, 40])
def test_on_a_terminal_a_wait_is_one_live_line(machine, broker, columns):
    held = reserve(machine, "--exclusive --gpus 2")
    command = ["gpubroker", "run", "--mem", "4G", "true"]
    with Terminal(machine, *command, columns=columns) as terminal:
        terminal.wait_for(r"\[[1-9]\w+\] waiting for 4 GiB")
        reason = broker.status()["queue"][0]["reason"]
        machine.cli("release", held)
        terminal.wait_for(r"\r\x1b\[Kgpubroker: lease \d+ granted")
        live = re.findall(r"\x1b\[K(gpubroker: \[[^\r]*)", terminal.text)
        assert live
        assert all("\n" not in line and len(line) < columns for line in live)
        # Where the line is too short for the reason, that is said once above it.
        assert reason in terminal.text
        assert terminal.text.count("so far") == (columns == 40)
        assert terminal.process.wait() == 0


def test_ctrl_c_withdraws_a_waiting_request(machine, broker):
    reserve(machine, "--exclusive --gpus 2")
    with Terminal(machine, "gpubroker", "run", "--mem", "4G", "true") as terminal:
        terminal.wait_for("waiting for")
        terminal.type(CTRL_C)
        assert terminal.process.wait() == -signal.SIGINT
    assert broker.status()["queue"] == []


def test_under_nohup_a_hangup_does_not_end_the_wait(machine, broker):
    held = reserve(machine, "--exclusive --gpus 2")
    job = machine.start("nohup", "gpubroker", "run", "--mem", "4G", "true")
    waiting_id(job)
    job.signal(signal.SIGHUP)
    machine.cli("release", held)
    assert job.wait() == 0


def test_not_now_and_never_have_their_own_exit_codes(machine, broker):
    reserve(machine, "--exclusive --gpus 2")
    for options, status in [
        ("--mem 1G --no-wait", 75),
        ("--mem 1G --wait 50ms", 75),
        ("--mem 30G", 77),
        ("--mem 1G --gpus 3", 77),
        ("--mem 1G --device 7", 64),
        ("--lease 999", 64),
    ]:
        assert run_job(machine, options, "echo", "ran", status=status).stdout == ""
    assert broker.status()["queue"] == []


def test_a_waiting_job_outlives_a_restart_of_the_broker(machine, broker):
    held = reserve(machine, "--exclusive --gpus 2")
    job = start_job(machine, "--mem 4G", "true")
    lease = waiting_id(job)
    broker.kill()
    job.stderr.wait_for("the broker is away")
    broker.start()
    machine.cli("release", held)
    assert granted_id(job) == lease
    assert job.wait() == 0


def test_a_higher_priority_goes_first(machine, broker):
    reserve(machine, "--exclusive --gpus 2")
    low = waiting_id(start_job(machine, "--mem 4G --priority -5", "true"))
    usual = waiting_id(start_job(machine, "--mem 4G", "true"))
    assert [request["id"] for request in broker.status()["queue"]] == [usual, low]


def test_the_job_is_told_its_lease_and_keeps_the_users_preload(machine, broker):
    own = machine.env["LD_PRELOAD"] + " libm.so.6"
    env = {"LD_PRELOAD": own, "GPUBROKER_SOCKET": "broker.sock"}
    seen = job_environment(machine, "--mem 2G --device 1 --max-pause 90s", env=env)
    wait_for_no_leases(broker)
    (lease,) = broker.client().call("GetHistory").leases
    assert seen["GPUBROKER_LEASE"] == str(lease.id)
    assert seen["GPUBROKER_SOCKET"] == str(machine.socket)
    assert seen["GPUBROKER_JOB_MAX_PAUSE_MS"] == "90000"
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["CUDA_DEVICE_ORDER"]) == ("1", "PCI_BUS_ID")
    assert re.fullmatch(re.escape(own) + r":/\S+/libgpubroker-preload\.so", seen["LD_PRELOAD"])


@pytest.mark.parametrize("options", ["", "--lazy", "--no-preload"])
def test_ollama_is_kept_off_vulkan_unless_the_user_has_chosen(machine, broker, options):
    for env, value in ({}, "0"), ({"OLLAMA_VULKAN": "1"}, "1"):
        assert job_environment(machine, f"--mem 2G {options}", env=env)["OLLAMA_VULKAN"] == value


def test_a_prefix_with_a_space_still_protects(machine, broker, prefix):
    moved = machine.folder / "my tools"
    (library,) = prefix.rglob("libgpubroker-preload.so")
    for file in (prefix / "bin" / "gpubroker", library):
        (moved / file.relative_to(prefix)).parent.mkdir(parents=True)
        shutil.copy(file, moved / file.relative_to(prefix))
    command = [moved / "bin/gpubroker", "run", "--mem", "2G", "cuda-client", "context", "alloc 3G"]
    assert machine.run(*command, status=1).stdout.splitlines() == ["ok", OUT_OF_MEMORY]

    (moved / library.relative_to(prefix)).unlink()
    assert "cannot read the preload library" in machine.run(*command, status=70).stderr


def test_a_job_has_no_name_but_the_one_that_it_is_given(machine, broker):
    (machine.folder / "train.sh").write_text("read line\n")
    granted_id(start_job(machine, "--mem 1G", "/bin/sh", "./train.sh", "--token=secret"))
    granted_id(start_job(machine, "--mem 1G", "grep", "secret"))
    granted_id(start_job(machine, "--mem 1G --name mine", "cat"))
    assert [lease["name"] for lease in broker.status()["leases"]] == ["", "", "mine"]


def test_several_cards_come_in_the_order_asked(new_machine):
    machine = new_machine("3x16G")
    broker = machine.start_broker()
    uuids = [card.uuid for card in machine.cards()]
    assert uuids_seen(machine, "--mem 2G --device 2,0") == [uuids[2], uuids[0]]
    assert uuids_seen(machine, f"--mem 2G --device {uuids[1]}") == [uuids[1]]
    assert sorted(uuids_seen(machine, "--mem 2G --gpus 3")) == sorted(uuids)
    assert uuids_seen(machine, "--mem 2G --gpus 1 --device 1,2") in ([uuids[1]], [uuids[2]])

    wait_for_no_leases(broker)
    job = start_job(machine, "--mem 9G,3G --device 2,1", "cat")
    job.stderr.wait_for("granted: 9 GiB on GPU 2, 3 GiB on GPU 1$")
    shares = broker.status()["leases"][0]["gpus"]
    assert [(share["index"], share["bytes"]) for share in shares] == [(2, 9 * GIB), (1, 3 * GIB)]


def test_exclusive_shares_its_card_with_nobody(machine, broker):
    granted_id(start_job(machine, "--exclusive --device 0", "cat"))
    run_job(machine, "--mem 2M --device 0 --no-wait", "true", status=75)
    job = start_job(machine, "--exclusive --gpus 2", "true")
    job.stderr.wait_for("waiting for 2 whole GPUs")


def test_only_the_callers_visible_cards_are_chosen(new_machine):
    machine = new_machine("4G,32G")
    machine.start_broker()
    for visible in ("0", "1", machine.cards()[0].uuid):
        env = {"CUDA_VISIBLE_DEVICES": visible}
        alone = machine.run("cuda-client", "devices", env=env).stdout.split()[1:]
        assert uuids_seen(machine, "--mem 1G", env=env) == alone
    run_job(machine, "--mem 8G", "true", env=env, status=77)

    for visible in ("", "-1", "5"):
        env = {"CUDA_VISIBLE_DEVICES": visible}
        result = run_job(machine, "--mem 1G", "true", env=env, status=77)
        assert f'CUDA_VISIBLE_DEVICES="{visible}" allows no card' in result.stderr


def test_a_script_that_chooses_device_0_lands_on_its_leased_card(machine, broker):
    script = "CUDA_VISIBLE_DEVICES=0 cuda-client devices context"
    result = run_job(machine, "--mem 2G --device 1", "sh", "-c", script)
    assert result.stdout.splitlines() == [f"ok {machine.cards()[1].uuid}", "ok"]


def test_a_reservation_keeps_its_memory_between_runs(new_machine):
    machine = new_machine("1x8G")
    broker = machine.start_broker()
    held = reserve(machine, "--mem 6G")
    for _ in range(2):
        result = run_job(machine, f"--lease {held}", "cuda-client", "context", "alloc 5G")
        assert "granted: 6 GiB on GPU 0" in result.stderr
        wait_until(lambda: lease_ids(broker) == [held])
        run_job(machine, "--mem 4G --no-wait", "true", status=75)

    for _ in range(2):
        granted_id(start_job(machine, f"--lease {held} --mem 3G", "cat"))
    run_job(machine, f"--lease {held} --mem 1G --no-wait", "true", status=75)
    run_job(machine, f"--lease {held} --mem 7G", "true", status=77)


def test_several_cards_are_of_one_model_where_possible(new_machine):
    machine = new_machine("16G,32G,16G")
    machine.start_broker()
    first, _, third = (card.uuid for card in machine.cards())
    assert set(uuids_seen(machine, "--mem 2G --gpus 2")) == {first, third}


def test_a_run_inside_a_job_does_not_wait_for_that_job(machine, broker):
    inner = ("gpubroker", "run", "--mem", "2G", "--", "true")
    assert "inside another job" in run_job(machine, "--exclusive", *inner, status=75).stderr
    run_job(machine, "--mem 2G", *inner)


def test_the_size_that_a_whole_card_is_shown_as_can_be_asked_for(machine, broker):
    size = re.search(r"granted: (\S+) GiB", run_job(machine, "--exclusive", "true").stderr)[1]
    run_job(machine, f"--mem {size}G", "true")
