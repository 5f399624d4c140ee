"""A driver that fails, is slow or hangs costs only those who need it at that moment."""

import pytest

from harness import GIB, Holder, StatusError, pb, wait_until
from harness.faults import clear_faults, inject, wait_for_a_faulty_call


def test_a_refusal_by_the_driver_that_passes_is_not_the_clients_concern(machine, broker):
    inject(machine, "cuMemCreate,fail=memory,nth=2")
    Holder(machine, "4G").granted().do("write 1")
    wait_for_a_faulty_call(machine)


@pytest.mark.parametrize("call", ["cuMemCreate", "cuMemExportToShareableHandle"])
def test_a_buffer_that_cannot_be_made_is_an_error_and_leaves_nothing_held(machine, broker, call):
    before = machine.cards()
    inject(machine, f"{call},fail")
    assert call in Holder(machine, "4G").refused("DRIVER_ERROR")
    wait_until(lambda: machine.cards() == before)

    clear_faults(machine)
    Holder(machine, "4G").granted()


def test_a_card_that_hangs_holds_up_no_other(machine, broker):
    inject(machine, "cuMemCreate,hang,card=0")
    stuck = Holder(machine, "4G", "device=0")
    wait_for_a_faulty_call(machine)

    assert broker.reserve(GIB, devices=["1"]).state == pb.STATE_GRANTED
    assert len(broker.call("GetStatus").leases) == 1
    clear_faults(machine)
    stuck.granted()


def test_it_stops_on_sigterm_even_while_a_card_hangs(machine, broker):
    inject(machine, "cuMemCreate,hang")
    Holder(machine, "4G")
    wait_for_a_faulty_call(machine)
    broker.stop()
    assert "stuck in the driver" in broker.log


def test_a_lost_card_is_out_of_service_until_it_is_back(machine, broker):
    inject(machine, "*,fail=lost,card=0")
    wait_until(lambda: broker.call("GetStatus").gpus[0].fault)
    assert "GPU 0 is out of service" in broker.log
    assert [broker.reserve(GIB).gpus[0].index for _ in range(2)] == [1, 1]
    with pytest.raises(StatusError, match=r"RESOURCE_EXHAUSTED: .*GPU 0"):
        broker.reserve(GIB, devices=["0"], wait_ms=0)

    waiter = Holder(machine, "22G").waiting()
    clear_faults(machine)
    assert broker.lease(waiter.granted().id).gpus[0].index == 0
