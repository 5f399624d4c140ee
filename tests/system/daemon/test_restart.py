"""A restart of the broker, polite or not, ends nothing that can outlive it."""

import signal

import pytest

from harness import ALICE, GIB, Holder, pb, wait_until
from harness.stress import database

either_way = pytest.mark.parametrize("end", ["stop", "kill"])


@pytest.fixture
def machine(new_machine):
    return new_machine("1x24G")


def restart(broker, end):
    getattr(broker, end)()
    broker.start()


@either_way
def test_quotas_survive_and_still_refuse(machine, broker, end):
    machine.cli("quota", "set", "alice", "--mem", "4G", "--leases", "2")
    machine.cli("quota", "set", "--default", "--mem", "8G")
    rules = broker.call("ListQuotas").rules
    assert sorted(rule.value for rule in rules) == [2, 4 * GIB, 8 * GIB]

    restart(broker, end)
    assert broker.call("ListQuotas").rules == rules
    assert "4 GiB" in Holder(machine, "5G", user=ALICE).refused("OVER_QUOTA")


@either_way
def test_a_reservation_survives_and_is_held_again(machine, broker, end):
    before = broker.reserve(10 * GIB, name="sweep")
    restart(broker, end)

    after = broker.lease(before.id)
    assert (after.state, after.name, after.gpus) == (pb.STATE_GRANTED, "sweep", before.gpus)
    assert (after.granted_unix_ms, after.time_ms) == (before.granted_unix_ms, before.time_ms)
    wait_until(lambda: machine.cards()[0].used >= 10 * GIB)


@either_way
def test_a_buffer_keeps_its_bytes_and_its_place_in_the_books(machine, broker, end):
    holder = Holder(machine, "16G").granted()
    holder.do("write 5")
    restart(broker, end)

    holder.do("check 5")
    waiter = Holder(machine, "16G").waiting(cause="LEASED")
    gpu = broker.call("GetStatus").gpus[0]
    assert (gpu.leased_bytes, gpu.outside_bytes) == (16 * GIB, 0)

    holder.do("release")
    assert waiter.granted().do("find 5") == ["0"]


def test_a_buffer_with_a_classic_handle_is_recorded_as_lost(machine):
    broker = machine.start_broker(handles="ipc")
    holder = Holder(machine, "16G").granted()
    broker.restart()

    assert broker.ended(holder.id).outcome == pb.OUTCOME_LOST
    Holder(machine, "16G").granted()


@either_way
def test_the_queue_keeps_its_order(machine, broker, end):
    holder = Holder(machine, "20G").granted()
    waiters = [Holder(machine, "16G").waiting(position=place) for place in (1, 2, 3)]
    restart(broker, end)

    assert [lease.id for lease in broker.call("GetStatus").queue] == [one.id for one in waiters]
    for waiter in waiters:
        holder.do("release")
        queued_id = waiter.id
        holder = waiter.granted()
        assert holder.id == queued_id


def test_a_waiter_that_missed_its_grant_and_a_restart_gets_another(machine, broker):
    reservation = broker.reserve(20 * GIB)
    waiter = Holder(machine, "16G").waiting()
    missed_id = waiter.id
    broker.stop()
    waiter.process.stderr.wait_for("^disconnected")
    waiter.process.signal(signal.SIGSTOP)

    broker.start().call("Release", lease_id=reservation.id)
    wait_until(lambda: broker.lease(missed_id).state == pb.STATE_GRANTED)
    broker.restart()
    waiter.process.signal(signal.SIGCONT)

    waiter.granted().do("write 1")
    assert [lease.id for lease in broker.call("GetStatus").leases] == [waiter.id]


def test_those_who_went_while_the_broker_was_down_are_not_waited_for(machine, broker):
    holder = Holder(machine, "20G").granted()
    gone = Holder(machine, "16G").waiting(position=1)
    stayed = Holder(machine, "16G").waiting(position=2)
    broker.kill()
    holder.process.kill()
    gone.process.kill()
    broker.start()

    stayed.granted()
    assert broker.ended(holder.id).outcome == pb.OUTCOME_EXITED
    assert broker.ended(gone.id).outcome == pb.OUTCOME_CANCELLED


@either_way
def test_history_survives_and_no_id_is_used_twice(broker, end):
    first = broker.reserve(GIB, name="before")
    broker.call("Release", lease_id=first.id)
    record = broker.ended(first.id)

    restart(broker, end)
    after = broker.ended(first.id)
    after.cursor = record.cursor
    assert after == record
    assert broker.reserve(GIB).id > first.id


def test_a_request_that_is_sent_again_after_a_restart_is_not_granted_twice(broker):
    first = broker.reserve(4 * GIB, request_id="once")
    restart(broker, "kill")
    assert broker.reserve(4 * GIB, request_id="once").id == first.id
    assert len(broker.call("GetStatus").leases) == 1


def test_an_outsider_that_took_a_reservations_memory_meanwhile_repays_it_on_leaving(
    machine, broker
):
    reservation = broker.reserve(16 * GIB)
    broker.kill()
    outsider = machine.cuda("context", "alloc 20G")
    broker.start()
    assert broker.lease(reservation.id).state == pb.STATE_GRANTED
    assert broker.call("GetStatus").gpus[0].available_bytes == 0

    outsider.kill()
    wait_until(lambda: broker.call("GetStatus").gpus[0].held_bytes >= 16 * GIB)


def test_a_process_that_only_has_a_holders_pid_is_not_taken_for_it(machine, broker):
    holder = Holder(machine, "1G").granted()
    broker.kill()
    with database(broker) as db:
        assert db.execute("UPDATE processes SET start_ticks = start_ticks - 1").rowcount == 1
    assert broker.start().ended(holder.id).outcome == pb.OUTCOME_EXITED


def test_a_reboot_ends_all_but_reservations(machine, broker):
    reservation = broker.reserve(10 * GIB)
    holder = Holder(machine, "1G").granted()
    waiting = broker.reserve(20 * GIB)
    broker.kill()
    with database(broker) as db:
        assert db.execute("UPDATE machine SET boot_id = 'an earlier one'").rowcount == 1

    broker.start()
    assert [broker.ended(one.id).outcome for one in (holder, waiting)] == [pb.OUTCOME_LOST] * 2
    assert broker.lease(reservation.id).state == pb.STATE_GRANTED
