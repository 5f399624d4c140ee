"""The broker learns who is calling from the kernel, and lets each do only what is theirs to do."""

import pytest

from harness import ALICE, BOB, DAVE, GIB, ROOT, SERVICE, Holder, StatusError, pb
from harness.protocol import METHODS

RULE = pb.Rule(subject=pb.Subject(scope=pb.SCOPE_DEFAULT), field=pb.FIELD_MEM, value=8 * GIB)


def test_a_lease_is_charged_to_whom_the_kernel_names(machine, broker):
    lies = {"USER": "bob", "LOGNAME": "bob", "SUDO_USER": "bob", "SUDO_UID": BOB.uid}
    holder = Holder(machine, "1G", user=ALICE, env=lies).granted()

    lease = broker.lease(holder.id)
    assert (lease.uid, lease.user) == (ALICE.uid, "alice")
    assert [process.pid for process in lease.processes] == [holder.process.pid]


@pytest.mark.parametrize("force", [False, True])
def test_a_user_cannot_release_anothers_lease(broker, force):
    lease = broker.client(ALICE).reserve(GIB)
    with pytest.raises(StatusError, match="belongs to alice") as denial:
        broker.client(BOB).call("Release", lease_id=lease.id, force=force)
    assert denial.value.code == pb.CODE_PERMISSION_DENIED
    assert broker.lease(lease.id) == lease

    broker.client(ALICE).call("Release", lease_id=lease.id)
    assert broker.ended(lease.id).outcome == pb.OUTCOME_RELEASED


def test_nobody_else_may_use_a_lease_not_even_root(broker):
    alice = broker.client(ALICE)
    reservation = alice.reserve(4 * GIB)
    job = alice.call("Acquire", kind=pb.KIND_JOB, bytes=[GIB])
    uses = {
        "Acquire": {"kind": pb.KIND_JOB, "parent_id": reservation.id},
        "Join": {"lease_id": job.id},
        "Draw": {"lease_id": job.id, "uuid": job.gpus[0].uuid, "more_bytes": GIB},
    }
    for client in (broker.client(BOB), broker.client(ROOT)):
        for method, fields in uses.items():
            with pytest.raises(StatusError, match=r"PERMISSION_DENIED.*belongs to alice"):
                client.call(method, **fields)
    assert list(broker.call("GetStatus").leases) == [reservation, job]


def test_two_users_may_choose_the_same_request_id(broker):
    first, second = (broker.client(user).reserve(GIB, request_id="a") for user in (ALICE, BOB))
    assert (first.user, second.user) == ("alice", "bob")


@pytest.mark.parametrize("admin", [ROOT, SERVICE, DAVE], ids=lambda user: user.name)
def test_admins_set_quotas_and_release_any_lease(machine, admin):
    broker = machine.start_broker(user=SERVICE, admin_group="gpuadmins")
    lease = broker.client(ALICE).reserve(GIB)

    client = broker.client(admin)
    client.call("ChangeQuotas", set=[RULE])
    client.call("Release", lease_id=lease.id)
    assert list(broker.call("ListQuotas").rules) == [RULE]
    assert broker.ended(lease.id).outcome == pb.OUTCOME_RELEASED


@pytest.mark.parametrize(("user", "admin_group"), [(ALICE, "gpuadmins"), (DAVE, "none")])
def test_others_cannot_set_quotas(machine, user, admin_group):
    broker = machine.start_broker(admin_group=admin_group)
    with pytest.raises(StatusError, match="PERMISSION_DENIED: only an admin"):
        broker.client(user).call("ChangeQuotas", set=[RULE])
    assert not broker.call("ListQuotas").rules


# With no argument that could name another's lease, or none that changes anything.
FOR_ANYONE = {
    "CheckDatabase",
    "GetHistory",
    "GetQuota",
    "GetQuotaHistory",
    "GetStatus",
    "GetUsage",
    "ListQuotas",
    "Watch",
    "Why",
}


def calls_on(lease):
    return {
        "Acquire": {"kind": pb.KIND_JOB, "bytes": [GIB], "parent_id": lease.id},
        "Release": {"lease_id": lease.id, "force": True},
        "Resize": {"lease_id": lease.id, "bytes": [2 * GIB]},
        "Open": {"lease_id": lease.id},
        "Join": {"lease_id": lease.id},
        "Draw": {"lease_id": lease.id, "uuid": lease.gpus[0].uuid, "more_bytes": GIB},
        "ChangeQuotas": {"set": [RULE]},
        "Drain": {"gpu": "0"},
        "Resume": {"gpu": "0"},
        "Backup": {"backup_id": 1},
    }


FETCH = """
import socket, sys
connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
connection.connect(sys.argv[1])
connection.send(bytes.fromhex(sys.argv[2]))
reply, descriptors, _, _ = socket.recv_fds(connection, 4096, 253)
print(reply.hex(), len(descriptors))
"""


@pytest.mark.parametrize("handles", ["fd", "ipc"])
def test_no_method_lets_a_user_at_anothers_lease_of_any_kind_or_state(machine, handles):
    broker = machine.start_broker(handles=handles)
    alice, bob = broker.client(ALICE), broker.client(BOB)
    ended = alice.reserve(GIB)
    alice.call("Release", lease_id=ended.id)
    leases = [
        ended,
        alice.reserve(20 * GIB, request_id="guessed"),
        alice.call("Acquire", kind=pb.KIND_JOB, bytes=[20 * GIB]),
        broker.lease(Holder(machine, "1G", "name=weights", user=ALICE).granted().id),
        alice.reserve(20 * GIB),
    ]
    assert set(calls_on(ended)) | FOR_ANYONE == set(METHODS)

    for lease in leases:
        for method, fields in calls_on(lease).items():
            with pytest.raises(StatusError, match="PERMISSION_DENIED"):
                bob.call(method, **fields)
        assert not bob.call("Watch", lease_id=lease.id).HasField("buffer")
        assert not bob.call("Why", lease_id=lease.id).lease.HasField("buffer")

        request = pb.FetchRequest(lease_id=lease.id).SerializeToString().hex()
        fetch = ("/usr/bin/python3", "-c", FETCH, f"{broker.socket}.fd", request)
        reply, count = machine.run(*fetch, user=BOB).stdout.split()
        assert (bool(pb.Reply.FromString(bytes.fromhex(reply)).status.code), count) == (True, "0")

    with pytest.raises(StatusError, match="NOT_FOUND"):
        bob.call("Open", name="weights")
    assert bob.reserve(GIB, request_id="guessed").user == "bob"
    assert [broker.lease(one.id).gpus[0].bytes for one in leases[1:]] == [
        one.gpus[0].bytes for one in leases[1:]
    ]
