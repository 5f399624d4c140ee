"""What could only be a lie or damage is stopped where it comes in, and trips no assertion."""

import pytest

from harness import GIB, StatusError, pb
from harness.stress import database

TIB = 1024 * GIB


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("UPDATE shares SET bytes = -1 WHERE lease_id = 1", "impossible sizes or GPUs"),
        (
            "UPDATE shares SET gpu_uuid = (SELECT min(gpu_uuid) FROM shares) WHERE lease_id = 1",
            "impossible sizes or GPUs",
        ),
        ("UPDATE leases SET granted_ms = NULL WHERE id = 1", "impossible id, state or time"),
        ("UPDATE leases SET kind = 'buffer' WHERE id = 1", "impossible request"),
    ],
)
def test_a_damaged_row_loses_its_own_lease_and_no_other(broker, damage, cause):
    damaged = broker.reserve(0, bytes=[4 * GIB, 4 * GIB])
    sound = broker.reserve(8 * GIB)
    broker.stop()
    with database(broker) as db:
        db.execute(damage)
    broker.start()

    lost = broker.ended(damaged.id)
    assert lost.outcome == pb.OUTCOME_LOST
    assert cause in lost.reason.message
    status = broker.call("GetStatus")
    assert [lease.id for lease in status.leases] == [sound.id]
    assert sum(gpu.leased_bytes for gpu in status.gpus) == 8 * GIB


@pytest.mark.parametrize("field", ["used_bytes", "shared_bytes", "peak_bytes"])
def test_a_process_cannot_claim_to_hold_more_than_any_card(broker, field):
    job = broker.call("Acquire", kind=pb.KIND_JOB, bytes=[GIB])
    with pytest.raises(StatusError, match="a process cannot hold that"):
        broker.call("Draw", lease_id=job.id, uuid=job.gpus[0].uuid, **{field: TIB + 1})
    assert broker.call("GetStatus").gpus[job.gpus[0].index].leased_bytes == GIB


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE leases SET priority = -5000, time_ms = 400000000000, wait_ms = -1",
        "UPDATE shares SET room_bytes = -1, peak_bytes = -1",
        "DELETE FROM sqlite_sequence",
    ],
)
def test_a_figure_that_is_only_out_of_range_loses_no_lease(broker, damage):
    kept = broker.reserve(8 * GIB)
    broker.stop()
    with database(broker) as db:
        db.execute(damage)
    broker.start()

    assert broker.lease(kept.id).state == pb.STATE_GRANTED
    assert sum(gpu.leased_bytes for gpu in broker.call("GetStatus").gpus) == 8 * GIB
    assert broker.reserve(GIB).id > kept.id
