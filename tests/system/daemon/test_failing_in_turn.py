"""
Each driver call, database write and allocation of a lease's life fails in turn: the first, then the
second, and so on until a life has fewer. It may be refused, but nothing may be left behind.
"""

import contextlib
import errno
import itertools

import pytest

from harness import GIB, MIB, StatusError, pb, wait_until
from harness.failing_host import ALLOCATION, WRITE, FailingHost
from harness.stress import Pipeline, database, descriptor_count

LEASES = {
    "buffer": {"kind": pb.KIND_BUFFER, "bytes": [GIB + 2 * MIB]},
    "job": {"kind": pb.KIND_JOB, "bytes": [128 * MIB] * 2, "exact_key": "a", "similar_key": "b"},
    "reservation": {"kind": pb.KIND_RESERVATION, "bytes": [128 * MIB], "time_ms": 3_600_000},
}
each_kind = pytest.mark.parametrize("kind", LEASES)


@pytest.fixture
def machine(new_machine):
    return new_machine("2x2G", context="16M")


def call(broker, method, **fields):
    """As a client would, it connects again when it is cut off."""
    while True:
        with contextlib.suppress(ConnectionError), Pipeline(broker) as pipeline:
            (outcome,) = pipeline.call_each(method, [fields])
            return outcome


def live(broker, kind, name):
    """Takes a lease, uses it and releases it. Returns whether it was granted, and the errors."""
    lease = call(broker, "Acquire", request_id=name, **LEASES[kind])
    while not isinstance(lease, StatusError) and lease.state == pb.STATE_WAITING:
        lease = call(broker, "Watch", lease_id=lease.id, cursor=lease.cursor)
    if isinstance(lease, StatusError):
        return False, [lease]

    outcomes = []
    if kind == "job":
        draw = {"uuid": lease.gpus[0].uuid, "more_bytes": 64 * MIB}
        outcomes.append(call(broker, "Draw", lease_id=lease.id, **draw))
    outcomes.append(call(broker, "Release", lease_id=lease.id))
    return True, [outcome for outcome in outcomes if isinstance(outcome, StatusError)]


class Books:
    """What the daemon has when it has nothing."""

    def __init__(self, machine, broker, kind):
        self.machine, self.broker = machine, broker
        self.cards = machine.cards()
        assert live(broker, kind, "first") == (True, [])
        self._wait_for_no_leases()
        self.descriptors = descriptor_count(broker.process.pid)

    def _wait_for_no_leases(self):
        def is_empty():
            status = self.broker.call("GetStatus")
            return not (status.leases or status.queue or any(gpu.fault for gpu in status.gpus))

        wait_until(is_empty, "every lease to end")

    def release_the_unheard(self):
        """A call whose reply could not be made has still had its effect."""
        status = self.broker.call("GetStatus")
        for lease in [*status.leases, *status.queue]:
            self.broker.call("Release", lease_id=lease.id)

    def check(self, cards=True):
        def open_rows():
            with database(self.broker) as db:
                return db.execute("SELECT id FROM leases WHERE state != 'ended'").fetchall()

        self._wait_for_no_leases()
        wait_until(lambda: not cards or self.machine.cards() == self.cards, "the cards to empty")
        wait_until(lambda: descriptor_count(self.broker.process.pid) <= self.descriptors)
        wait_until(lambda: not open_rows(), "every end to be stored")


# The calls that give memory back are left out: what a driver will not take back, it keeps.
@pytest.mark.parametrize(
    ("kind", "handles", "calls"),
    [
        ("buffer", "fd", "cuMemCreate cuMemExportToShareableHandle nvml*"),
        ("buffer", "ipc", "cuMemAlloc cuMemsetD8 cuCtxSynchronize cuIpcGetMemHandle"),
        ("job", "fd", "cuMemCreate nvml*"),
        ("reservation", "ipc", "cuMemAlloc"),
    ],
)
def test_each_driver_call(machine, kind, handles, calls):
    broker = machine.start_broker(handles=handles, headroom="32M", margin="32M")
    books = Books(machine, broker, kind)
    for name in calls.split():
        for nth in itertools.count(1):
            machine.run("gpubroker-sim", "--fault", f"{name},fail,nth={nth},program=gpubrokerd")
            outcome = live(broker, kind, f"{name}-{nth}")
            made = int(machine.run("gpubroker-sim", "--list-faults").stdout.split()[-1])
            machine.run("gpubroker-sim", "--clear-faults")
            assert outcome == (True, []), "a call that fails once is tried again"
            books.check()
            if made < nth:
                break
        print(f"{kind}, {name}: {nth - 1}")
        assert nth > 1
    assert live(broker, kind, "last") == (True, [])


@each_kind
def test_each_write(machine, kind):
    host = FailingHost(machine)
    broker = machine.start_broker(env=host.env, headroom="32M", margin="32M")
    books = Books(machine, broker, kind)
    refusals = 0
    for nth in itertools.count(1):
        host.fail(WRITE, nth, nth, errno.EIO)
        granted, errors = live(broker, kind, str(nth))
        made = host.mend()
        assert len(errors) == (not granted)
        assert all("disk I/O error" in str(error) for error in errors), errors
        refusals += not granted
        books.check(cards=False)
        if made < nth:
            break
    print(f"{kind}: {nth - 1} writes, {refusals} refusals")
    assert granted
    assert refusals
    books.check()
    with database(broker) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@each_kind
def test_each_allocation(machine, kind):
    host = FailingHost(machine)
    broker = machine.start_broker(env=host.env, headroom="32M", margin="32M")
    books = Books(machine, broker, kind)
    refusals = 0
    for nth in itertools.count(1):
        host.fail(ALLOCATION, nth, nth)
        granted, errors = live(broker, kind, str(nth))
        made = host.mend()
        assert all("memory" in str(error).lower() for error in errors), errors
        refusals += not granted
        if errors:
            books.release_the_unheard()
        books.check(cards=False)
        if made < nth:
            break
    print(f"{kind}: {nth - 1} allocations, {refusals} refusals")
    assert (granted, errors) == (True, [])
    assert refusals
    books.check()
