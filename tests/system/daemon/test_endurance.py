"""The daemon under a long load: killed again and again, and asked a great many times."""

import itertools
import random
import time
from collections import Counter

import pytest

from harness import ALICE, BOB, CAROL, GIB, MIB, pb, wait_until
from harness.jobs import wait_for_no_leases
from harness.stress import LONG, SEED, Pipeline, database, descriptor_count, resident_bytes

KILLS = 200 if LONG else 8
GRANTS, SLACK_BYTES = (1_000_000, MIB // 2) if LONG else (10_000, MIB // 4)

# A command that finds no broker has asked for nothing, and is simply given again.
JOBS_IN_A_ROW = """
while [ ! -e stop ]; do
    gpubroker run --mem 3G --name "$1-$((n += 1))" -- \
        cuda-client context 'alloc 1G' 'fill 7' 'alloc 1G' free 'alloc 900M' peek >/dev/null
    status=$?
    [ $status = 69 ] || echo "$1-$n $status"
done
"""


def open_leases(broker):
    status = broker.call("GetStatus")
    return [*status.leases, *status.queue]


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("own", ["leased", "all"])
def test_killed_at_random_moments_it_fails_no_job_and_loses_nothing(new_machine, own):
    machine = new_machine("2x8G")
    before = machine.cards()
    broker = machine.start_broker(own=own)
    machine.cli("quota", "set", "--default", "--mem", "6G")
    loops = [
        machine.start("sh", "-c", JOBS_IN_A_ROW, "-", f"{user.name}{number}", user=user)
        for user, number in itertools.product((ALICE, BOB, CAROL), range(2))
    ]

    noise = random.Random(SEED)
    reservation = None
    for kill in range(KILLS):
        broker.call("ChangeQuotas", set=[weight_of_root(kill + 1)])
        if reservation:
            broker.call("Release", lease_id=reservation.id)
        reservation = broker.reserve(64 * MIB, name=f"kept{kill}")
        wait_until(lambda: any(one.uid for one in open_leases(broker)), "a user's job")
        time.sleep(noise.uniform(0, 0.1))
        broker.kill()
        time.sleep(noise.choice([0, 0, 0.05]))
        broker.start()

        status = broker.call("GetStatus")
        assert kill + 1 in [rule.value for rule in broker.call("ListQuotas").rules]
        assert [one.id for one in open_leases(broker) if not one.uid] == [reservation.id]
        assert [gpu.leased_bytes <= gpu.leasable_bytes for gpu in status.gpus] == [True] * 2
        assert max(Counter(lease.uid for lease in status.leases).values(), default=0) <= 2

    (machine.folder / "stop").touch()
    assert [loop.finish() for loop in loops] == [0] * len(loops)
    broker.call("Release", lease_id=reservation.id)
    wait_for_no_leases(broker)
    broker.stop()
    wait_until(lambda: machine.cards() == before)

    statuses = dict(line.split() for loop in loops for line in loop.stdout.text.splitlines())
    assert set(statuses.values()) == {"0"}
    with database(broker) as db:
        granted = Counter(
            name for (name,) in db.execute("SELECT name FROM leases WHERE granted_ms")
        )
    assert {granted[name] for name in statuses} == {1}
    print(f"own = {own}: {len(statuses)} jobs through {KILLS} kills")


def weight_of_root(weight):
    root = pb.Subject(scope=pb.SCOPE_USER, id=0)
    return pb.Rule(subject=root, field=pb.FIELD_WEIGHT, value=weight)


@pytest.mark.timeout(1200)
@pytest.mark.unsanitized
def test_grants_without_end_leave_its_memory_and_descriptors_flat(new_machine):
    broker = new_machine("1x80G").start_broker(own="all")

    def grant(count):
        for _ in range(count // 1000):
            with Pipeline(broker) as client:
                for _ in range(20):
                    leases = client.call_each(
                        "Acquire", [{"kind": pb.KIND_JOB, "bytes": [GIB]}] * 50
                    )
                    assert {lease.state for lease in leases} == {pb.STATE_GRANTED}
                    client.call_each("Release", [{"lease_id": lease.id} for lease in leases])

    pid = broker.process.pid
    grant(10_000 if LONG else 4000)
    resident, descriptors = resident_bytes(pid), descriptor_count(pid)
    grant(GRANTS)
    wait_until(lambda: descriptor_count(pid) <= descriptors, "the descriptors to be closed")
    print(f"{resident >> 10} KiB, and {resident_bytes(pid) >> 10} KiB after {GRANTS} more grants")
    assert resident_bytes(pid) < resident + SLACK_BYTES
