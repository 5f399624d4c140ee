"""What is granted is physically held, whatever anyone else does."""

import itertools

import pytest

from harness import ALICE, BOB, CAROL, GIB, MIB, Holder, pb, wait_until
from harness.stress import LONG

every_handle = pytest.mark.parametrize("handles", ["fd", "ipc"])
every_ownership = pytest.mark.parametrize("own", ["leased", "all"])


def wait_for_escrow(broker, own):
    """With own=all the broker takes the cards over step by step."""

    def is_full():
        gpus = broker.call("GetStatus").gpus
        return all(gpu.available_bytes - gpu.held_bytes < 32 * MIB for gpu in gpus)

    if own == "all":
        wait_until(is_full, "the broker to hold the cards")


def free_bytes(machine):
    return [card.free for card in machine.cards()]


@every_handle
@every_ownership
def test_an_outsider_in_a_tight_loop_gets_none_of_a_leased_buffer(new_machine, handles, own):
    machine = new_machine("1x24G", context="100M")
    broker = machine.start_broker(handles=handles, own=own)
    holder = Holder(machine, "10G", user=ALICE).granted()
    holder.do("write 7")
    wait_for_escrow(broker, own)
    (left_bytes,) = free_bytes(machine)
    assert left_bytes < (14 * GIB if own == "leased" else 300 * MIB)

    hog = machine.cuda("context", "hog", user=BOB)
    wait_until(lambda: broker.call("GetStatus").outsiders, "the broker to see it")
    for seed in range(3):
        holder.do(f"write {seed}")
        holder.do(f"check {seed}")
    assert free_bytes(machine)[0] < 2 * MIB
    assert int(hog.ask("held").split()[1]) == pytest.approx(left_bytes - 100 * MIB, abs=2 * MIB)
    assert broker.lease(holder.id).state == pb.STATE_GRANTED


def test_an_outsider_gets_a_buffers_memory_once_it_is_released(new_machine):
    machine = new_machine("1x24G")
    machine.start_broker()
    holder = Holder(machine, "10G").granted()
    hog = machine.cuda("context", "hog")
    assert machine.cards()[0].processes[hog.pid] < 14 * GIB

    holder.do("release")
    wait_until(lambda: machine.cards()[0].processes[hog.pid] > 23 * GIB)


@every_ownership
def test_an_outsider_in_a_tight_loop_gets_none_of_a_reservation(new_machine, own):
    machine = new_machine("1x24G", context="100M")
    broker = machine.start_broker(own=own)
    broker.reserve(10 * GIB)
    hog = machine.cuda("context", "hog")
    wait_until(lambda: broker.call("GetStatus").outsiders, "the broker to see it")

    assert broker.call("GetStatus").gpus[0].held_bytes >= 10 * GIB
    assert machine.cards()[0].processes[hog.pid] < 14 * GIB


def test_owning_all_takes_memory_over_as_outsiders_leave(new_machine):
    machine = new_machine("1x24G")
    outsider = machine.cuda("context", "alloc 8G", "fill 42")
    broker = machine.start_broker(own="all", headroom="1G")
    wait_until(lambda: free_bytes(machine)[0] < GIB + 32 * MIB)
    assert outsider.ask("peek") == "ok 42"

    outsider.kill()
    wait_until(lambda: broker.call("GetStatus").gpus[0].held_bytes > 22 * GIB)
    wait_for_escrow(broker, "all")
    assert GIB <= free_bytes(machine)[0] < GIB + 32 * MIB


def test_ownership_and_headroom_can_be_set_for_one_card(machine):
    before = free_bytes(machine)
    machine.start_broker(**{"gpu.1.own": "all", "gpu.1.headroom": "2G"})
    wait_until(lambda: free_bytes(machine)[1] < 2 * GIB + 32 * MIB)

    first, second = free_bytes(machine)
    assert first == before[0]
    assert second >= 2 * GIB


@pytest.mark.parametrize(("vmm", "handles"), [("yes", pb.HANDLES_FD), ("no", pb.HANDLES_IPC)])
def test_descriptors_are_chosen_where_the_card_has_them(new_machine, vmm, handles):
    machine = new_machine("1x8G", vmm=vmm)
    assert machine.start_broker().call("GetStatus").gpus[0].handles == handles
    holder = Holder(machine, "1G").granted()
    holder.do("write 1")
    holder.do("check 1")


def most_at_once(leases):
    """The most bytes, and the most leases, that these held at one time."""
    grants = [(lease.granted_unix_ms, 1, lease.gpus[0].bytes) for lease in leases]
    ends = [(lease.ended_unix_ms, -1, lease.gpus[0].bytes) for lease in leases]
    events = sorted(grants + ends)
    return (
        max(itertools.accumulate(sign * size for _, sign, size in events)),
        max(itertools.accumulate(sign for _, sign, _ in events)),
    )


CROWDS = [
    ("fd", "leased", {}),
    ("fd", "all", {}),
    ("ipc", "leased", {}),
    ("ipc", "all", {}),
    ("fd", "all", {"context": "1200M"}),
    ("ipc", "leased", {"context": "100M", "late": "50ms"}),
    ("fd", "leased", {"late": "50ms", "list_contextless": "no"}),
    ("fd", "leased", {"charge": "importer"}),
    ("fd", "all", {"charge": "both"}),
    ("ipc", "all", {"charge": "both"}),
    ("fd", "leased", {"process_memory": "no"}),
    ("auto", "all", {"vmm": "no", "driver": 11020}),
]


def describe(value):
    if isinstance(value, dict):
        return ",".join(f"{key}={setting}" for key, setting in value.items()) or "plain"
    return value


@pytest.mark.parametrize(("handles", "own", "switches"), CROWDS, ids=describe)
def test_sixteen_processes_of_three_users_share_two_cards(new_machine, handles, own, switches):
    rounds = 6 if LONG else 2
    quotas = {ALICE: (4 * GIB, 8), BOB: (7 * GIB, 8), CAROL: (12 * GIB, 2)}
    machine = new_machine("2x8G", **switches)
    without_broker = free_bytes(machine)
    broker = machine.start_broker(handles=handles, own=own)
    for user, (mem, leases) in quotas.items():
        machine.cli("quota", "set", user.name, "--mem", f"{mem // GIB}G", "--leases", leases)
    wait_for_escrow(broker, own)
    idle = free_bytes(machine)

    users = itertools.islice(itertools.cycle(quotas), 16)
    crowd = [machine.start("lease-client", user=user) for user in users]
    for seed, process in enumerate(crowd):
        process.send(f"rounds {rounds} 3G {seed}")
    assert [process.stdout.read_line() for process in crowd] == ["ok"] * 16
    assert [process.finish() for process in crowd] == [0] * 16

    wait_until(lambda: not broker.call("GetStatus").leases, "the last lease to end")
    history = broker.call("GetHistory", limit=1000).leases
    assert [lease.outcome for lease in history] == [pb.OUTCOME_RELEASED] * 16 * rounds
    for user, (mem, leases) in quotas.items():
        most_bytes, most_leases = most_at_once([one for one in history if one.uid == user.uid])
        assert most_bytes <= mem
        assert most_leases <= leases

    wait_until(lambda: free_bytes(machine) == idle, "the cards to be as they were")
    broker.stop()
    wait_until(lambda: free_bytes(machine) == without_broker, "the broker's memory to come back")
