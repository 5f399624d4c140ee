"""`gpubroker reserve` and `gpubroker release`."""

import re
import signal

from harness import ALICE, BOB, DAVE, GIB, pb, wait_until
from harness.jobs import (
    cuda_job,
    granted_id,
    lease_ids,
    process_state,
    reserve,
    start_job,
    wait_for_no_leases,
    waiting_id,
)


def hold_buffer(machine, **how):
    holder = machine.start("lease-client", **how)
    return holder, int(holder.ask("acquire 1G").split()[1])


def kill_run(broker, job, lease):
    job.kill()
    client = broker.client()
    wait_until(lambda: not client.call("Watch", lease_id=lease).supervised)


def test_a_reservation_holds_memory_until_it_is_released(machine, broker):
    free = machine.cards()[1].free
    result = machine.cli("reserve", "--mem", "8G", "--time", "1h", "--device", "1")
    assert re.fullmatch(r"\d+\n", result.stdout)
    assert machine.cards()[1].free == free - 8 * GIB

    assert machine.cli("release", result.stdout.strip()).stdout == ""
    assert lease_ids(broker) == []
    assert machine.cards()[1].free == free
    machine.cli("release", result.stdout.strip())


def test_reserve_prints_json(machine, broker):
    options = ["--mem", "2G,1G", "--time", "90m", "--name", 'a "b"', "--json"]
    lease = machine.cli("reserve", *options).json()
    assert (lease["kind"], lease["name"], lease["time_ms"]) == ("reservation", 'a "b"', 5_400_000)
    assert [share["bytes"] for share in lease["gpus"]] == [2 * GIB, GIB]
    assert lease_ids(broker) == [lease["id"]]


def test_bad_input_changes_nothing(machine, broker):
    held = reserve(machine, "--mem 1G --name kept")
    for arguments, message in {
        "reserve --mem 1G": "--time 2h",
        "reserve --time 1h": "--mem 20G",
        "reserve --mem 1G --time 1h extra": 'unexpected argument "extra"',
        "release": "either ids, or --name",
        f"release {held} --name kept": "either ids, or --name",
        f"release {held} x": '"x" is not a lease\'s id',
        "release --name=": "--name is empty",
        "release --name other": 'no lease or request named "other"',
        "release 999": "999",
    }.items():
        assert message in machine.cli(*arguments.split(), status=64).stderr
    assert lease_ids(broker) == [held]


def test_a_reservation_whose_id_reaches_nobody_is_given_back(machine, broker):
    with open("/dev/full", "w") as full:
        machine.cli("reserve", "--mem", "1G", "--time", "1h", stdout=full, status=74)
    wait_for_no_leases(broker)


def test_an_interrupted_reserve_leaves_the_queue(machine, broker):
    reserve(machine, "--exclusive --gpus 2")
    waiter = machine.start("gpubroker", "reserve", "--mem", "1G", "--time", "1h")
    waiting_id(waiter)
    waiter.signal(signal.SIGTERM)
    assert waiter.wait() == -signal.SIGTERM
    assert (waiter.stdout.text, broker.status()["queue"]) == ("", [])


def test_release_cancels_a_waiting_job(machine, broker):
    reserve(machine, "--exclusive --gpus 2")
    job = start_job(machine, "--mem 1G", "echo", "ran")
    assert "cancelled" in machine.cli("release", waiting_id(job)).stderr
    assert (job.wait(), job.stdout.text) == (75, "")


def test_a_running_job_needs_force_and_is_asked_politely(machine, broker):
    script = "trap 'echo saving; read line; exit 3' TERM; sleep 1000 & echo ready; wait"
    job = start_job(machine, "--mem 1G --grace 5m", "sh", "-c", script)
    lease = granted_id(job)
    job.stdout.wait_for("ready")
    assert "--force" in machine.cli("release", lease, status=77).stderr

    release = machine.start("gpubroker", "release", lease, "--force")
    job.stdout.wait_for("saving")
    assert (release.returncode, lease_ids(broker)) == (None, [lease])
    assert (job.finish(), release.wait()) == (3, 0)
    assert lease_ids(broker) == []


def test_one_failure_does_not_keep_the_others(machine, broker):
    busy = granted_id(start_job(machine, "--mem 1G", "cat"))
    idle = reserve(machine, "--mem 1G")
    machine.cli("release", busy, idle, status=77)
    assert lease_ids(broker) == [busy]


def test_a_name_releases_the_callers_whole_sweep_and_starts_none_of_it(machine, broker):
    others = reserve(machine, "--mem 1G --name sweep", user=BOB)
    running = [cuda_job(machine, "--mem 20G --name sweep", "context") for _ in range(2)]
    waiting = [start_job(machine, "--mem 20G --name sweep", "echo", "ran") for _ in range(3)]
    for job in waiting:
        waiting_id(job)
    machine.cli("release", "--name", "sweep", "--force")
    assert lease_ids(broker) == [others]
    assert [job.wait() for job in running] == [-signal.SIGTERM] * 2
    assert [job.wait() for job in waiting] == [75] * 3


def test_users_release_only_their_own(machine, broker):
    job = cuda_job(machine, "--mem 1G", "context", user=ALICE)
    lease = granted_id(job)
    machine.cli("release", lease, "--force", user=BOB, status=77)
    assert not broker.status()["leases"][0]["must_stop"]
    machine.cli("release", lease, "--force", user=ALICE)
    assert job.wait() == -signal.SIGTERM


def test_release_itself_ends_a_job_whose_run_was_killed(machine, broker):
    job = start_job(machine, "--mem 2G", "sh", "-c", "trap '' TERM; exec cuda-client")
    lease, pid = granted_id(job), int(job.ask("pid").split()[1])
    kill_run(broker, job, lease)
    result = machine.cli("release", lease, "--force", "--grace", "100ms")
    assert re.findall(rf"sent (\w+) to process {pid}\n", result.stderr) == ["SIGTERM", "SIGKILL"]
    assert (process_state(pid), lease_ids(broker)) == (None, [])


def test_release_itself_ends_the_holder_of_a_buffer(machine, broker):
    holder, lease = hold_buffer(machine)
    machine.cli("release", lease, status=77)
    machine.cli("release", lease, "--force")
    assert (holder.wait(), lease_ids(broker)) == (-signal.SIGTERM, [])


def test_forcing_a_reservation_ends_the_jobs_in_it(machine, broker):
    held = reserve(machine, "--mem 8G")
    watched, abandoned = (cuda_job(machine, f"--lease {held} --mem 2G", "context") for _ in "ab")
    pid = int(abandoned.ask("pid").split()[1])
    kill_run(broker, abandoned, granted_id(abandoned))
    machine.cli("release", held, status=77)
    machine.cli("release", held, "--force")
    assert (watched.wait(), process_state(pid), lease_ids(broker)) == (-signal.SIGTERM, None, [])


def test_an_admin_who_is_not_root_ends_jobs_and_is_told_why_not_buffers(machine):
    broker = machine.start_broker(admin_group="gpuadmins")
    job = cuda_job(machine, "--mem 1G", "context", user=ALICE)
    machine.cli("release", granted_id(job), "--force", user=DAVE)
    assert job.wait() == -signal.SIGTERM

    holder, lease = hold_buffer(machine, user=ALICE)
    result = machine.cli("release", lease, "--force", user=DAVE, status=77)
    assert f"process {holder.pid} is not yours to signal" in result.stderr
    assert broker.client().call("Watch", lease_id=lease).state == pb.STATE_GRANTED
