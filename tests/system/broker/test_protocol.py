"""The wire, as a stock nng client with only broker.proto meets it, and as a broken one does."""

import contextlib
import os
import signal
import socket
import struct

import pytest

from harness import ALICE, GIB, MIB, Holder, StatusError, pb
from harness.process import PATIENCE_S
from harness.protocol import GREETING, METHODS

HOUR_MS = 3_600_000


@contextlib.contextmanager
def connect(path, kind=socket.SOCK_STREAM):
    with socket.socket(socket.AF_UNIX, kind) as connection:
        connection.connect(str(path))
        connection.settimeout(PATIENCE_S)
        yield connection


def frame(payload, claimed_length=None):
    return struct.pack(">BQI", 1, claimed_length or len(payload) + 4, 1 << 31) + payload


def fetch(broker, payload):
    """Asks the descriptor socket, and returns its status and how many descriptors came."""
    with connect(f"{broker.socket}.fd", socket.SOCK_SEQPACKET) as connection:
        connection.send(payload)
        reply, descriptors, _, _ = socket.recv_fds(connection, 4096, 253)
    for descriptor in descriptors:
        os.close(descriptor)
    return pb.Reply.FromString(reply).status, len(descriptors)


def everything(broker):
    status = broker.call("GetStatus")
    return (
        list(status.leases),
        list(status.queue),
        list(broker.call("GetHistory").leases),
        list(broker.call("ListQuotas").rules),
        broker.machine.cards(),
    )


def test_a_stock_client_gets_a_buffer_and_its_descriptors(machine, broker):
    lease = broker.call("Acquire", kind=pb.KIND_BUFFER, bytes=[3 * GIB + 1], name="stock")
    assert (lease.state, lease.buffer.handles) == (pb.STATE_GRANTED, pb.HANDLES_FD)
    assert sum(lease.buffer.piece_bytes) == lease.gpus[0].bytes == 3 * GIB + 2 * MIB
    assert machine.cards()[lease.gpus[0].index].used > 3 * GIB

    status, descriptors = fetch(broker, pb.FetchRequest(lease_id=lease.id).SerializeToString())
    assert (status.code, descriptors) == (pb.CODE_OK, len(lease.buffer.piece_bytes))

    broker.call("Release", lease_id=lease.id)
    assert broker.ended(lease.id).outcome == pb.OUTCOME_RELEASED


def test_a_stock_client_waits_by_long_polls(new_machine):
    machine = new_machine("1x24G")
    broker = machine.start_broker()
    holder = Holder(machine, "20G").granted()
    lease = broker.reserve(16 * GIB)
    assert (lease.state, lease.position) == (pb.STATE_WAITING, 1)

    assert broker.call("Watch", lease_id=lease.id, cursor=lease.cursor, deadline_ms=50) == lease
    holder.process.send("release")
    while lease.state == pb.STATE_WAITING:
        lease = broker.call("Watch", lease_id=lease.id, cursor=lease.cursor)
    assert lease.state == pb.STATE_GRANTED


def test_asking_again_or_releasing_again_is_safe(broker):
    lease = broker.reserve(GIB, request_id="once")
    assert broker.client().reserve(GIB, request_id="once") == lease
    for _ in range(2):
        broker.call("Release", lease_id=lease.id)
    assert not broker.call("GetStatus").leases
    assert [one.id for one in broker.call("GetHistory").leases] == [lease.id]


def test_every_method_of_the_contract_is_served(broker):
    for method in METHODS:
        try:
            broker.call(method)
        except StatusError as error:
            codes = [pb.CODE_INVALID_ARGUMENT, pb.CODE_NOT_FOUND]
            assert error.code in codes, f"{method}: {error}"  # noqa: PT017


@pytest.mark.parametrize("handles", ["fd", "ipc"])
def test_only_its_holder_is_given_a_buffers_handles(machine, handles):
    broker = machine.start_broker(handles=handles)
    holder = Holder(machine, "1G", user=ALICE).granted()

    assert not broker.lease(holder.id).HasField("buffer")
    assert not broker.call("Watch", lease_id=holder.id).HasField("buffer")
    status, descriptors = fetch(broker, pb.FetchRequest(lease_id=holder.id).SerializeToString())
    assert (status.code, descriptors) == (pb.CODE_PERMISSION_DENIED, 0)


@pytest.mark.parametrize(
    ("suffix", "kind"), [("", socket.SOCK_STREAM), (".fd", socket.SOCK_SEQPACKET)], ids=["", "fd"]
)
def test_a_client_that_connects_and_closes_does_not_stop_the_listener(
    machine, broker, suffix, kind
):
    # While the broker is stopped, they are sure to have closed before it greets them.
    broker.process.signal(signal.SIGSTOP)
    for _ in range(5):
        with connect(f"{broker.socket}{suffix}", kind):
            pass
    broker.process.signal(signal.SIGCONT)
    Holder(machine, "1G").granted().do("write 1")


def test_clients_that_stall_or_talk_nonsense_hold_up_nobody(machine, broker):
    status_call = frame(pb.Call(method="GetStatus").SerializeToString())
    openings = [
        b"",
        GREETING[:3],
        b"GET / HTTP/1.1\r\n\r\n",
        GREETING + status_call[:11],
        GREETING + frame(b"", claimed_length=1 << 62),
        GREETING + struct.pack(">BQH", 1, 2, 0),  # too short to hold a request's id
        GREETING + status_call * 3000,  # and never reads the replies
    ]
    with contextlib.ExitStack() as connections:
        for opening in openings:
            connections.enter_context(connect(broker.socket)).sendall(opening)
        connections.enter_context(connect(f"{broker.socket}.fd", socket.SOCK_SEQPACKET))
        Holder(machine, "1G").granted().do("write 1")
        broker.stop()


BAD_REQUESTS = [
    ({"bytes": [0]}, r"size is 0: ask for"),
    ({"bytes": [2**64 - GIB]}, r"negative -1073741824: give"),
    ({"bytes": [2**63 - 1]}, r"9223372036854775807 is too large: the most is"),
    ({"bytes": [2**62] * 4}, r"4611686018427387904 is too large: the most is"),
    ({"bytes": []}, r"no size: give"),
    ({"bytes": [GIB] * 17}, r"17 GPUs .*at most 16"),
    ({"whole_gpus": 1}, r"either sizes or whole GPUs"),
    ({"kind": 0}, r"0 is not a kind of lease: ask for"),
    ({"kind": 9}, r"9 is not a kind of lease: ask for"),
    ({"kind": pb.KIND_BUFFER, "bytes": [GIB, GIB]}, r"one size, not 2"),
    ({"devices": ["7"]}, r"no GPU .7.: give an index \(0, 1\)"),
    ({"devices": ["GPU-nonesuch"]}, r"no GPU .GPU-nonesuch.: give"),
    ({"devices": ["0", "0"]}, r"GPU 0 is named twice"),
    ({"time_ms": 0}, r"needs a time: say"),
    ({"time_ms": 2**64 - 1}, r"18446744073709551615 ms is too long: the most is"),
    ({"priority": -(2**31)}, r"-2147483648 is out of range: give -1000 to 1000"),
    ({"name": "x" * 129}, r"name.*128"),
    ({"request_id": "x" * 65}, r"request id.*64"),
]


def test_a_bad_request_is_told_the_value_and_the_fix_and_changes_nothing(broker):
    broker.reserve(GIB)
    before = everything(broker)
    for fields, message in BAD_REQUESTS:
        with pytest.raises(StatusError, match=f"^CODE_INVALID_ARGUMENT: .*{message}"):
            broker.reserve(GIB, **fields)
    for method in ("Watch", "Release", "Join", "Draw", "Why"):
        with pytest.raises(StatusError, match=f"^CODE_NOT_FOUND: .*lease {2**64 - 1}: .*status"):
            broker.call(method, lease_id=2**64 - 1)
    assert everything(broker) == before


def test_an_undecodable_message_is_answered_and_changes_nothing(broker):
    def call(method, body=b""):
        return pb.Call(method=method, body=body).SerializeToString()

    good = pb.AcquireRequest(kind=pb.KIND_RESERVATION, bytes=[GIB], time_ms=HOUR_MS, name="ab")
    good = good.SerializeToString()
    messages = [
        (b"\xff\xff\xff", r"INVALID_ARGUMENT: the 3-byte message .*decoded: send a .*Call"),
        (b"", r"UNIMPLEMENTED: .*broker\.proto"),
        (call("Aquire"), r"UNIMPLEMENTED: .*Aquire.*broker\.proto"),
        (call("Acquire", good[:-1]), r"INVALID_ARGUMENT: .*decoded: .*AcquireRequest"),
        (call("Acquire", good.replace(b"ab", b"\xc3(")), r"INVALID_ARGUMENT: the name.*UTF-8"),
    ]
    before = everything(broker)
    client = broker.client()
    for payload, message in messages:
        with pytest.raises(StatusError, match=message):
            client.exchange(payload)

    status, _ = fetch(broker, b"\xff\xff\xff")
    assert status.code == pb.CODE_INVALID_ARGUMENT
    assert "send a gpubroker.v1.FetchRequest" in status.reason.message
    assert everything(broker) == before
    assert client.reserve(GIB).state == pb.STATE_GRANTED


def test_one_bad_rule_keeps_all_of_a_change_of_quotas_out(broker):
    def rule(scope=pb.SCOPE_DEFAULT, field=pb.FIELD_MEM, value=GIB):
        return pb.Rule(subject=pb.Subject(scope=scope), field=field, value=value)

    bad_rules = [
        (rule(value=-5), "-5"),
        (rule(value=2**62), str(2**62)),
        (rule(field=99), "99"),
        (rule(scope=99), "99"),
        (rule(field=pb.FIELD_WEIGHT, value=0), "0 is out of range for weight: give 1"),
    ]
    for bad, message in bad_rules:
        with pytest.raises(StatusError, match=f"INVALID_ARGUMENT: .*{message}"):
            broker.call("ChangeQuotas", set=[rule(field=pb.FIELD_LEASES, value=3), bad])
    assert not broker.call("ListQuotas").rules
