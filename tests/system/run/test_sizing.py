"""Sizes that are learned: `run` with no --mem, and what it says when a job dies at its cap."""

import re
import shlex

import pytest

from harness import ALICE, BOB, GIB, phrase, wait_until
from harness.jobs import cuda_job, granted_id, lease_ids, reserve, run_job, start_job, waiting_id
from harness.preload import Shell

# Each has a context of 300 MiB, and then allocates.
TRAIN = 'exec cuda-client context "alloc $NEED" wait\n'
# This takes a percentage of the total that it sees, as JAX does, and prints what it saw.
GREEDY = """
total=$(cuda-client context info | sed -n '$s/.* //p')
exec cuda-client context info "alloc $((total * $1 / 100 >> 20))M"
"""


@pytest.fixture
def machine(new_machine):
    return with_scripts(new_machine("1x32G"))


def with_scripts(machine):
    for name, text in {"train.sh": TRAIN, "other.sh": TRAIN, "greedy.sh": GREEDY}.items():
        (machine.folder / name).write_text(text)
    return machine


def train(machine, need, options="", command="sh train.sh", **how):
    """The need is not part of the command, as when a file of settings has it."""
    __tracebackhide__ = True
    return run_job(machine, options, *shlex.split(command), env={"NEED": need}, **how)


def last_run(machine):
    """Its size, and where that came from."""
    lease = wait_until(lambda: newest_if_all_ended(machine), "every lease to end")
    return lease["gpus"][0]["bytes"], lease["sizing"]


def newest_if_all_ended(machine):
    if not machine.cli("status", "--json").json()["leases"]:
        return machine.cli("history", "--json", "--limit", "1").json()["leases"][0]
    return None


def test_a_job_that_peaks_at_5_3_gib_holds_under_7_the_second_time(machine, broker):
    first = train(machine, "5G").stderr
    assert "this is its first run" in first
    assert "peak 5.3 GiB" in first
    assert last_run(machine) == (broker.status()["gpus"][0]["leasable_bytes"], "first_run")

    broker.restart()
    job = start_job(machine, "--mem auto", "sh", "train.sh", env={"NEED": "5G"})
    job.stdout.read_line()
    assert job.stdout.read_line() == "ok"
    assert "learned from its earlier runs, which needed 5.3 GiB" in job.stderr.text
    assert 5.3 * GIB < broker.status()["gpus"][0]["leased_bytes"] < 7 * GIB
    assert machine.cards()[0].used < 8 * GIB


def test_a_first_run_gets_no_more_than_the_quota_or_its_most(machine, broker):
    machine.cli("quota", "set", "alice", "--mem", "10G")
    train(machine, "1G", user=ALICE)
    assert last_run(machine) == (10 * GIB, "first_run")
    train(machine, "1G", "--max-mem 4G", user=BOB)
    assert last_run(machine) == (4 * GIB, "first_run")


def test_a_sweep_of_forty_packs_the_cards_once_its_first_run_has_ended(new_machine):
    machine = with_scripts(new_machine("2x32G"))
    broker = machine.start_broker()
    jobs = []
    for rate in range(40):
        jobs.append(start_job(machine, "", "sh", "train.sh", f"--lr={rate}", env={"NEED": "5G"}))
        (granted_id if rate < 2 else waiting_id)(jobs[-1])

    def running():
        return sorted(lease["gpus"][0]["index"] for lease in broker.status()["leases"])

    assert running() == [0, 1]
    assert jobs[0].finish() == 0
    wait_until(lambda: running() == [0] * 5 + [1], "five jobs on the first card")
    assert jobs[1].finish() == 0
    wait_until(lambda: running() == [0] * 5 + [1] * 5, "five jobs on each card")
    for job in jobs:
        job.close_stdin()
    assert [job.wait() for job in jobs] == [0] * 40


def test_a_command_whose_need_doubles_still_finishes_and_is_learned_anew(machine, broker):
    train(machine, "5G")
    assert "peak 10.3 GiB on GPU 0 (grown from 6." in train(machine, "10G").stderr
    assert phrase("grown from") not in train(machine, "10G").stderr
    assert 10.3 * GIB < last_run(machine)[0] < 13 * GIB


@pytest.mark.parametrize("percent", [25, 75, 90, 100])
def test_a_program_that_takes_a_part_of_what_it_sees_runs_alike_each_time(machine, broker, percent):
    first = run_job(machine, "", "sh", "greedy.sh", percent).stdout
    for _ in range(4):
        later = run_job(machine, "", "sh", "greedy.sh", percent)
        assert later.stdout == first
        assert phrase("grown from") not in later.stderr
        size, sizing = last_run(machine)
        assert sizing == "learned"
        assert size < 32 * GIB * percent / 100 * 1.15 + GIB


def test_a_job_of_many_processes_passes_again_on_a_card_that_is_otherwise_leased(machine, broker):
    def run_four(options):
        job = Shell(machine, f"--name ranks --max-pause 0 {options}")
        lease_id = granted_id(job.process)
        if rest := broker.status()["gpus"][0]["available_bytes"]:
            reserve(machine, f"--mem {rest}B")
        ranks = [job.sibling(machine).do("start()", "cu.MemAlloc(400 * MIB)") for _ in range(4)]
        assert [rank.process.finish() for rank in [*ranks, job]] == [0] * 5
        wait_until(lambda: lease_id not in lease_ids(broker), "the lease to end")
        return job.process.stderr.text

    assert "first run" in run_four("")
    assert "learned" in run_four("")


def test_a_learned_size_keeps_off_a_card_that_would_show_it_less(new_machine):
    machine = with_scripts(new_machine("4G,32G"))
    machine.start_broker()
    train(machine, "1G")
    reserve(machine, "--mem 8G")
    assert "on GPU 1" in train(machine, "1G").stderr
    assert "on GPU 0" in train(machine, "1G", "--max-mem 3G").stderr
    assert "on GPU 0" in train(machine, "1G", "--device 0").stderr


def test_a_smaller_need_is_believed_after_three_runs(machine, broker):
    train(machine, "10G")
    for _ in range(3):
        train(machine, "2G")
        assert last_run(machine)[0] > 10 * GIB
    train(machine, "2G")
    assert last_run(machine)[0] < 3 * GIB


@pytest.mark.parametrize("ending", ["exit 1", "kill -9 $$", "kill -TERM $PPID; read line"])
def test_a_run_that_was_cut_short_never_lowers_the_size(machine, broker, ending):
    train(machine, "10G", "--name model")
    script = f"trap 'exit 0' TERM; cuda-client context; {ending}"
    for _ in range(3):
        start_job(machine, "--name model", "sh", "-c", script).wait()
    train(machine, "1G", "--name model")
    assert last_run(machine)[0] > 10 * GIB


def test_a_run_that_used_no_gpu_teaches_nothing(machine, broker):
    run_job(machine, "--name model", "true")
    train(machine, "1G", "--name model")
    assert last_run(machine)[1] == "first_run"


def test_a_run_that_failed_at_its_cap_raises_the_size(machine, broker):
    train(machine, "2G")
    train(machine, "8G", "--mem 4G", status=1)
    assert phrase("grown from") not in train(machine, "8G").stderr


def test_a_run_too_large_for_any_card_keeps_no_later_one_from_running(machine, broker):
    failed = train(machine, "40G", "--name sweep", status=1).stderr
    assert "the job needs 40.3 GiB on GPU 0" in failed
    assert "use a smaller batch or model" in failed
    assert "gpubroker run" not in failed

    machine.cuda("context", "alloc 6G")
    assert "peak 2.3 GiB" in train(machine, "2G", "--name sweep --no-wait").stderr


def test_a_sweep_goes_on_when_its_first_job_is_too_large(machine, broker):
    first = cuda_job(machine, "--name sweep", "context")
    rest = [start_job(machine, "--name sweep", "cuda-client", "context", "alloc 2G") for _ in "abc"]
    for job in rest:
        waiting_id(job)
    assert first.ask("alloc 40G") != "ok"
    first.send("no-such-command")
    assert [job.wait() for job in [first, *rest]] == [2, 0, 0, 0]


@pytest.mark.parametrize(
    ("options", "command", "how", "sizing"),
    [
        ("", "sh train.sh --lr 1", {}, "learned"),
        ("", "sh train.sh --lr 2", {}, "similar"),
        ("", "sh train.sh '--lr 1'", {}, "similar"),
        ("", "env SEED=2 nice -n 1 sh -o nounset ./train.sh", {}, "similar"),
        ("--name new", "sh train.sh --lr 1", {}, "similar"),
        ("", "sh other.sh --lr 1", {}, "first_run"),
        ("", "sh train.sh --lr 1", {"user": BOB}, "first_run"),
        ("", "sh train.sh --lr 1", {"cwd": "elsewhere"}, "first_run"),
    ],
)
def test_what_counts_as_the_same_command(machine, broker, options, command, how, sizing):
    train(machine, "1G", command="sh train.sh --lr 1")
    if "cwd" in how:
        how = {"cwd": machine.folder / how["cwd"]}
        how["cwd"].mkdir()
        (how["cwd"] / "train.sh").write_text(TRAIN)
    train(machine, "1G", options, command, **how)
    assert last_run(machine)[1] == sizing


@pytest.mark.parametrize(
    ("first", "similar", "other"),
    [
        ("python3 -u a.py 1", "python3 -W ignore a.py 2", "python3 -u b.py 1"),
        ("python3 -m a 1", "python3 -m a 2", "python3 -m b 1"),
        ("torchrun --nnodes 1 a.py", "torchrun --nnodes 2 a.py 2", "torchrun --nnodes 1 b.py"),
        ("uv run python3 a.py", "uv run python3 a.py 2", "uv run python3 b.py"),
    ],
)
def test_the_script_is_found_behind_what_runs_it(machine, broker, first, similar, other):
    program = machine.folder / first.split()[0]
    program.write_text(f"#!/bin/sh\n{TRAIN}")
    program.chmod(0o755)
    for command, sizing in [(first, "first_run"), (similar, "similar"), (other, "first_run")]:
        train(machine, "1G", command=f"./{command}")
        assert last_run(machine)[1] == sizing


def test_a_name_stands_for_any_command(machine, broker):
    train(machine, "1G", "--name model")
    train(machine, "1G", "--name model", "sh other.sh")
    assert last_run(machine)[1] == "learned"


def test_no_word_of_the_command_reaches_the_broker(machine, broker):
    train(machine, "1G", "--name visible", "sh train.sh --token=hunter2")
    train(machine, "1G", "", "sh train.sh --token=hunter2")
    kept = b"".join(path.read_bytes() for path in broker.state.iterdir() if path.is_file())
    kept += (broker.log + machine.cli("history", "--json").stdout).encode()
    assert b"visible" in kept
    assert b"hunter2" not in kept
    assert b"train.sh" not in kept


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--mem 2G", "the job's lease of 2 GiB"),
        ("--mem=2G --max-mem=3G", "the 3 GiB of its --max-mem"),
        ("--max-mem 3G", "the 3 GiB of its --max-mem"),
    ],
)
def test_a_failure_at_the_cap_ends_with_a_command_that_works(machine, broker, options, cause):
    command = ["cuda-client", "context", "alloc 4G", "alloc 4G"]
    failed = run_job(machine, f"--time 1h {options}", *command, status=1)
    *_, why, _, line = failed.stderr.splitlines()
    assert "it needed at least 4.3 GiB on GPU 0" in why
    assert failed.stderr.count(cause) == 1
    assert line.startswith("  gpubroker run --time 1h --mem 5G --max-mem ")
    machine.run("sh", "-c", line)


def test_the_command_to_try_leaves_a_card_that_is_too_small(new_machine):
    machine = new_machine("8G,16G")
    machine.start_broker()
    failed = run_job(machine, "--mem 2G --device 0", "cuda-client", "context", "alloc 9G", status=1)
    assert "on a larger card" in failed.stderr
    assert "on GPU 1" in machine.run("sh", "-c", failed.stderr.splitlines()[-1]).stderr


def test_a_buffer_makes_a_job_with_a_learned_size_grow(machine, broker):
    run_job(machine, "--name model", "lease-client", "acquire 1G")
    grown = run_job(machine, "--name model", "lease-client", "acquire 4G")
    assert re.search(r"peak 4\.\d+ GiB on GPU 0 \(grown from", grown.stderr)


def test_on_a_busy_card_such_a_buffer_waits_for_as_long_as_a_pause(machine, broker):
    neighbour = reserve(machine, "--mem 28G")
    job = start_job(machine, "--mem 1G --max-mem 9G", "lease-client", "acquire 8G")
    wait_until(lambda: broker.status()["queue"], "the buffer to wait")
    machine.cli("release", neighbour)
    assert job.wait() == 0

    reserve(machine, "--mem 28G")
    broker.restart(max_pause="200ms")
    late = run_job(machine, "--mem 1G --max-mem 9G", "lease-client", "acquire 8G", status=1)
    assert "error TIMED_OUT" in late.stdout


def test_a_buffer_that_did_not_fit_raises_the_size_too(machine, broker):
    command = ["lease-client", "acquire 4G"]
    failed = run_job(machine, "--name model --mem 1G --max-mem 2G", *command, status=1)
    assert "it needed at least 4 GiB on GPU 0, and its --max-mem was 2 GiB" in failed.stderr
    assert "granted: 4.88 GiB" in run_job(machine, "--name model", *command).stderr


@pytest.mark.parametrize(("cards", "taken"), [("24G,16G", "12G"), ("2x24G", "20G")])
def test_a_learned_size_keeps_off_a_card_that_an_outsider_closes_to_a_first_run(
    new_machine, cards, taken
):
    machine = with_scripts(new_machine(cards))
    machine.cuda("context", f"alloc {taken}")
    machine.start_broker(placement="pack")
    for _ in range(3):
        assert "on GPU 1" in train(machine, "1G").stderr
        last_run(machine)

    reserve(machine, "--exclusive --device 1")
    train(machine, "1G", "--no-wait", status=75)


def test_a_size_is_learned_inside_a_reservation_too(machine, broker):
    options = f"--lease {reserve(machine, '--mem 10G')} --mem auto"
    assert "granted: 10 GiB" in train(machine, "2G", options).stderr
    assert "granted: 2.91 GiB" in train(machine, "2G", options).stderr


def test_a_need_past_the_quota_is_told_so_and_given_no_command(machine, broker):
    machine.cli("quota", "set", "alice", "--mem", "3G")
    failed = train(machine, "4G", "--mem 2G", user=ALICE, status=1)
    assert "your quota leaves it 3 GiB" in failed.stderr.splitlines()[-1]


def test_a_failure_after_a_pause_names_what_was_in_the_way(machine, broker):
    neighbour = reserve(machine, "--mem 28G")
    failed = train(machine, "8G", "--mem 2G --max-mem 16G --max-pause 0", status=1)
    (why,) = (line for line in failed.stderr.splitlines() if f"(lease {neighbour})" in line)
    assert "could not grow" in why


def test_a_refusal_that_the_job_got_past_is_not_blamed(machine, broker):
    job = start_job(machine, "--mem 2G", "sh", "-c", "cuda-client; exit 3")
    answers = [job.ask(line) for line in ("context", "alloc 1G", "alloc 1G", "free", "alloc 1G")]
    assert [answer == "ok" for answer in answers] == [True, True, False, True, True]
    assert job.finish() == 3
    assert phrase("the job failed") not in job.stderr.text

    job = cuda_job(machine, "--mem 2G", "context")
    assert job.ask("alloc 4G") != "ok"
    assert job.finish() == 0
    assert phrase("the job failed") not in job.stderr.text

    job = start_job(machine, "--mem 2G", "sh", "-c", "lease-client; exit 3")
    assert [job.ask(f"acquire {size}")[:2] for size in ("4G", "1G")] == ["er", "ok"]
    assert job.finish() == 3
    assert phrase("the job failed") not in job.stderr.text
