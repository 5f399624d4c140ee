"""The broker's side of a Slurm job, through the protocol and with no Slurm."""

import pytest

from harness import ALICE, BOB, DAVE, GIB, ROOT, SERVICE, StatusError, pb, wait_until


def step(client, job_id=7, user=ALICE, **fields):
    request = {"kind": pb.KIND_JOB, "bytes": [4 * GIB], "devices": ["0"]}
    return client.call("Acquire", slurm_job={"id": job_id, "uid": user.uid}, **request | fields)


def test_only_an_admin_may_ask_and_the_jobs_user_is_charged(machine):
    broker = machine.start_broker(user=SERVICE, admin_group="gpuadmins")
    machine.cli("quota", "set", "alice", "--mem", "1G", "--leases", "1", "--time", "1h")
    with pytest.raises(StatusError, match="PERMISSION_DENIED: only an admin"):
        step(broker.client(ALICE))

    for job_id, admin in enumerate((ROOT, DAVE), 1):
        lease = step(broker.client(admin), job_id)
        assert (lease.state, lease.user, lease.time_ms) == (pb.STATE_GRANTED, "alice", 0)
    assert "8 GiB" in machine.cli("quota", "show", "alice").stdout


def test_steps_share_a_lease_across_a_restart_until_the_last_has_gone(broker):
    first = step(broker.client())
    broker.restart()
    second = broker.client(ROOT)
    assert step(second, bytes=[GIB]).id == first.id
    assert step(broker.client(ROOT), job_id=8).id != first.id
    assert step(broker.client(ROOT), user=BOB).id != first.id

    assert broker.call("Release", lease_id=first.id).state == pb.STATE_GRANTED
    second.call("Release", lease_id=first.id)
    assert broker.ended(first.id).slurm_job_id == 7
    assert step(broker.client()).id != first.id


def test_a_step_that_gives_up_does_not_end_the_wait_of_another(broker):
    blocker = broker.reserve(22 * GIB, devices=["0"])
    first, second = broker.client(ROOT), broker.client(ROOT)
    lease = step(first)
    assert (step(second).id, lease.state) == (lease.id, pb.STATE_WAITING)
    assert first.call("Release", lease_id=lease.id).state == pb.STATE_WAITING
    broker.call("Release", lease_id=blocker.id)
    wait_until(lambda: broker.lease(lease.id).state == pb.STATE_GRANTED, "the grant")


def test_a_slurm_job_has_only_what_slurm_gave_it(broker):
    client = broker.client()
    for fields, told in [
        ({"job_id": 0}, "needs its id"),
        ({"kind": pb.KIND_BUFFER}, "just what Slurm gave it"),
        ({"max_bytes": 8 * GIB}, "just what Slurm gave it"),
        ({"bytes": [], "auto_gpus": 1}, "just what Slurm gave it"),
        ({"parent_id": 1}, "just what Slurm gave it"),
        ({"bytes": [30 * GIB]}, "can never fit"),
    ]:
        with pytest.raises(StatusError, match=told):
            step(client, **fields)
    with pytest.raises(StatusError, match="what Slurm gave job 7"):
        broker.client(ALICE).call("Resize", lease_id=step(client).id, bytes=[8 * GIB])
