"""A request is granted, waits with a reason, or is refused with the numbers."""

import pytest

from harness import ALICE, BOB, GIB, MIB, Holder, StatusError, pb, wait_until


@pytest.fixture
def machine(new_machine):
    return new_machine("1x24G")


def set_default_quota(broker, field, value):
    rule = pb.Rule(subject=pb.Subject(scope=pb.SCOPE_DEFAULT), field=field, value=value)
    broker.call("ChangeQuotas", set=[rule])


def test_every_card_is_known_by_its_uuid(new_machine):
    machine = new_machine("4G,32G,16G")
    gpus = machine.start_broker().call("GetStatus").gpus
    assert [(gpu.index, gpu.uuid, gpu.total_bytes) for gpu in gpus] == [
        (index, card.uuid, card.total) for index, card in enumerate(machine.cards())
    ]


@pytest.mark.parametrize(("placement", "cards"), [("spread", [1, 2, 0]), ("pack", [0, 0, 2])])
def test_placement_picks_the_card(new_machine, placement, cards):
    machine = new_machine("8G,32G,16G")
    broker = machine.start_broker(placement=placement)
    before = machine.cards()

    assert [broker.reserve(3 * GIB).gpus[0].index for _ in cards] == cards
    taken = [was.free - now.free for was, now in zip(before, machine.cards(), strict=True)]
    assert taken == [cards.count(index) * 3 * GIB for index in range(3)]


def test_a_buffer_lands_on_the_only_card_that_fits(new_machine):
    machine = new_machine("4G,32G,4G")
    broker = machine.start_broker()
    holder = Holder(machine, "20G").granted()

    cards = machine.cards()
    assert broker.lease(holder.id).gpus[0].uuid == cards[1].uuid
    assert [card.used >= 20 * GIB for card in cards] == [False, True, False]


def test_all_that_is_shown_as_available_can_be_leased_and_no_more(broker):
    available = broker.call("GetStatus").gpus[0].available_bytes
    assert 23 * GIB < available <= 24 * GIB - 256 * MIB

    with pytest.raises(StatusError) as refusal:
        broker.reserve(available + 1)
    assert refusal.value.reason.limit == available
    assert broker.reserve(available).state == pb.STATE_GRANTED


def test_waiters_know_their_place_and_reason_and_start_in_turn(machine, broker):
    holder = Holder(machine, "20G").granted()
    first = Holder(machine, "16G").waiting(position=1, cause="LEASED")
    second = Holder(machine, "16G").waiting(position=2)

    queue = broker.call("GetStatus").queue
    assert [(lease.id, lease.position) for lease in queue] == [(first.id, 1), (second.id, 2)]
    assert queue[0].reason.requested == 16 * GIB
    assert 2 * GIB < queue[0].reason.available < 4 * GIB

    holder.do("release")
    first.granted()
    second.waiting(position=1, cause="LEASED")
    first.do("release")
    second.granted()


def test_a_wait_ends_at_its_deadline(broker):
    def wait():
        lease = broker.reserve(16 * GIB, wait_ms=300)
        while lease.state == pb.STATE_WAITING:
            lease = broker.call("Watch", lease_id=lease.id, cursor=lease.cursor)

    broker.reserve(20 * GIB)
    with pytest.raises(StatusError, match=r"DEADLINE_EXCEEDED: .*16 GiB"):
        wait()

    (request,) = broker.call("GetHistory").leases
    assert request.outcome == pb.OUTCOME_TIMED_OUT
    assert request.ended_unix_ms - request.submitted_unix_ms >= 300
    assert not broker.call("GetStatus").queue


def test_a_request_that_may_not_wait_is_told_that_the_card_is_busy(broker):
    broker.reserve(20 * GIB)
    with pytest.raises(StatusError) as refusal:
        broker.reserve(16 * GIB, wait_ms=0)
    assert refusal.value.code == pb.CODE_RESOURCE_EXHAUSTED
    assert refusal.value.reason.cause == pb.CAUSE_LEASED
    assert not broker.call("GetStatus").queue


def test_more_than_any_card_is_refused_at_once_with_the_numbers(new_machine):
    broker = new_machine("8G,24G").start_broker()
    with pytest.raises(StatusError, match=r"30 GiB can never fit.*GPU 1.* 23\.\d+ GiB") as refusal:
        broker.reserve(30 * GIB)

    reason = refusal.value.reason
    assert (refusal.value.code, reason.cause) == (pb.CODE_FAILED_PRECONDITION, pb.CAUSE_TOO_LARGE)
    assert reason.requested == 30 * GIB
    assert reason.limit == broker.call("GetStatus").gpus[1].leasable_bytes


def test_more_than_the_quota_is_refused_at_once_with_the_numbers(broker):
    set_default_quota(broker, pb.FIELD_MEM, 8 * GIB)
    with pytest.raises(StatusError, match=r"9 GiB.*8 GiB") as refusal:
        broker.reserve(9 * GIB)

    reason = refusal.value.reason
    assert (refusal.value.code, reason.cause) == (pb.CODE_FAILED_PRECONDITION, pb.CAUSE_QUOTA_MEM)
    assert (reason.requested, reason.limit) == (9 * GIB, 8 * GIB)
    assert broker.reserve(8 * GIB).state == pb.STATE_GRANTED


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [(pb.FIELD_MEM, 6 * GIB, "QUOTA_MEM"), (pb.FIELD_LEASES, 1, "QUOTA_LEASES")],
    ids=["mem", "leases"],
)
def test_a_user_at_their_quota_waits_while_others_go_on(machine, broker, field, value, cause):
    set_default_quota(broker, field, value)
    holder = Holder(machine, "4G", user=ALICE).granted()
    waiter = Holder(machine, "4G", user=ALICE).waiting(cause=cause)
    Holder(machine, "4G", user=BOB).granted()

    assert broker.lease(waiter.id).state == pb.STATE_WAITING
    holder.do("release")
    waiter.granted()


@pytest.mark.parametrize("handles", ["fd", "ipc"])
@pytest.mark.parametrize("end", ["finish", "kill"])
def test_a_holder_that_goes_gives_its_memory_to_the_next(machine, handles, end):
    broker = machine.start_broker(handles=handles)
    holder = Holder(machine, "20G").granted()
    waiter = Holder(machine, "20G").waiting()

    getattr(holder.process, end)()
    waiter.granted().do("write 1")
    assert broker.ended(holder.id).outcome == pb.OUTCOME_EXITED


@pytest.mark.parametrize("handles", ["fd", "ipc"])
def test_the_next_starts_only_when_the_driver_has_the_memory_back(new_machine, handles):
    machine = new_machine("1x24G", late="1s", context="1G")
    broker = machine.start_broker(handles=handles)
    everything = broker.call("GetStatus").gpus[0].available_bytes - GIB
    holder = Holder(machine, f"{everything // MIB}M").granted()
    waiter = Holder(machine, f"{everything // MIB}M").waiting()

    holder.process.kill()
    waiter.granted().do("write 1")
    assert broker.ended(holder.id).ended_unix_ms <= broker.lease(waiter.id).granted_unix_ms


def test_a_waiter_that_dies_leaves_the_queue(machine, broker):
    Holder(machine, "20G").granted()
    first = Holder(machine, "16G").waiting(position=1)
    second = Holder(machine, "16G").waiting(position=2)

    first.process.kill()
    second.waiting(position=1)
    assert broker.ended(first.id).outcome == pb.OUTCOME_CANCELLED
    assert [lease.id for lease in broker.call("GetStatus").queue] == [second.id]


def test_memory_held_outside_is_named_and_never_promised(machine, broker):
    outsider = machine.cuda("context", "alloc 16G", user=BOB)
    waiter = Holder(machine, "12G", user=ALICE).waiting(cause="OUTSIDE")

    wait_until(lambda: broker.call("GetStatus").outsiders[0].user == "bob", "the name's look-up")
    status = broker.call("GetStatus")
    held = machine.cards()[0].processes[outsider.pid]
    assert [(one.pid, one.user, one.bytes) for one in status.outsiders] == [
        (outsider.pid, "bob", held)
    ]
    assert status.gpus[0].outside_bytes == held

    outsider.kill()
    waiter.granted()
    wait_until(lambda: not broker.call("GetStatus").outsiders)
