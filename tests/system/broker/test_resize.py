"""`gpubroker resize`, for live jobs and reservations."""

import pytest

from harness import ALICE, BOB, GIB, MIB, Holder, phrase, wait_until
from harness.jobs import cuda_job, granted_id, reserve, start_job, waiting_id
from harness.preload import OUT_OF_MEMORY, numbers

REFUSED = f"error {OUT_OF_MEMORY}"


@pytest.fixture
def machine(new_machine):
    return new_machine("1x8G")


def sizes(broker, lease_id):
    return [share.bytes for share in broker.lease(lease_id).gpus]


def test_a_job_can_use_and_see_what_it_is_given(machine, broker):
    job = cuda_job(machine, "--mem 2G", "context")
    lease_id = granted_id(job)
    assert job.ask("alloc 4G") == REFUSED
    assert "is now 5 GiB on GPU 0" in machine.cli("resize", lease_id, "5G").stderr
    assert numbers(job, "info")[1] == 5 * GIB - 300 * MIB
    assert numbers(machine.cuda("context"), "grab")[0] < 3.5 * GIB, "only its margin is open"
    assert job.ask("alloc 4G") == "ok"


def test_a_job_shrinks_to_what_it_uses_and_a_waiter_gets_the_rest(machine, broker):
    job = cuda_job(machine, "--mem 6G", "context", "alloc 2G")
    lease_id = granted_id(job)
    waiter = start_job(machine, "--mem 4G", "cat")
    waiting_id(waiter)

    assert "2.3 GiB of it is in use" in machine.cli("resize", lease_id, "2G", status=77).stderr
    machine.cli("resize", lease_id, "3G")
    granted_id(waiter)
    assert job.ask("alloc 1G") == REFUSED
    assert job.ask("alloc 512M") == "ok"
    assert phrase("over its lease") not in machine.cli("status").stdout


def test_a_paused_job_goes_on_when_a_neighbour_shrinks(machine, broker):
    job = cuda_job(machine, "--mem 2G --max-mem 7G", "context")
    neighbour = reserve(machine, "--mem 5G")
    job.send("alloc 4G")
    job.stderr.wait_for("paused")
    machine.cli("resize", neighbour, "1G")
    assert job.stdout.read_line() == "ok"


def test_a_reservation_keeps_its_new_size_over_a_restart_and_room_for_its_jobs(machine, broker):
    lease_id = reserve(machine, "--mem 2G")
    resized = machine.cli("resize", "--json", lease_id, "6G").json()
    assert resized["gpus"][0]["bytes"] == 6 * GIB
    broker.restart()
    granted_id(start_job(machine, f"--lease {lease_id} --mem 5G", "cat"))
    assert "5 GiB of it is in use" in machine.cli("resize", lease_id, "4G", status=77).stderr
    assert sizes(broker, lease_id) == [6 * GIB]


def test_it_stays_within_the_quota_the_card_and_what_is_free(machine, broker):
    machine.cli("quota", "set", "alice", "--mem", "5G")
    mine = reserve(machine, "--mem 2G", user=ALICE)
    other = reserve(machine, "--mem 4G", user=BOB)
    for lease_id, size, user, status, message in [
        (mine, "6G", ALICE, 77, "more than the 5 GiB that your quota allows"),
        (mine, "5G", ALICE, 75, f"lease {other}"),
        (other, "9G", BOB, 77, "that GPU 0 can lease"),
        (other, "1G", ALICE, 77, "bob"),
    ]:
        assert message in machine.cli("resize", lease_id, size, user=user, status=status).stderr
    assert (sizes(broker, mine), sizes(broker, other)) == ([2 * GIB], [4 * GIB])


def test_each_card_can_have_its_own_size(new_machine):
    machine = new_machine("2x8G")
    broker = machine.start_broker()
    lease_id = reserve(machine, "--mem 2G --gpus 2")
    machine.cli("resize", lease_id, "3G")
    assert sizes(broker, lease_id) == [3 * GIB, 3 * GIB]
    machine.cli("resize", lease_id, "5G,1G")
    assert sizes(broker, lease_id) == [5 * GIB, GIB]
    wait_until(lambda: machine.cards()[1].used < 2 * GIB, "the broker to let go of the rest")


def test_bad_input_names_the_cause(machine, broker):
    lease_id = reserve(machine, "--mem 1G")
    buffer = Holder(machine, "1G").granted().id
    for arguments, message in {
        f"{lease_id}": "give a lease's id and its new size",
        f"{lease_id} 2": '"2" has no unit',
        f"{lease_id} 0": '"0" is zero',
        f"{lease_id} 2G,2G": "give one size, not 2",
        f"{buffer} 2G": "is a buffer",
        "99 2G": "99",
    }.items():
        assert message in machine.cli("resize", *arguments.split(), status=64).stderr
