"""`status`, `why` and `history` against a real broker."""

import re
import socket

import pytest

from harness import ALICE, BOB, CAROL, GIB, StatusError, pb, wait_until
from harness.stress import Pipeline

HOUR_MS = 3_600_000

# For tests with an outsider. A job of the test's own process would be charged with its children.
RESERVATION = {"kind": pb.KIND_RESERVATION, "time_ms": HOUR_MS}


def ask(client, *sizes, kind=pb.KIND_JOB, **fields):
    return client.call("Acquire", kind=kind, bytes=[size * GIB for size in sizes], **fields)


def test_an_idle_machine_shows_its_cards_and_says_that_it_is_idle(machine, broker):
    status = broker.status()
    assert status["host"] == socket.gethostname()
    assert [(gpu["index"], gpu["uuid"], gpu["total_bytes"]) for gpu in status["gpus"]] == [
        (index, card.uuid, 24 * GIB) for index, card in enumerate(machine.cards())
    ]
    assert status["leases"] == status["queue"] == status["outsiders"] == []
    assert "No leases, and nobody is waiting." in machine.cli("status").stdout
    assert machine.cli("history").stdout == "No lease or request has ended yet.\n"
    assert machine.cli("history", "--json").json() == {"leases": []}


def test_any_user_sees_leases_outsiders_and_the_queue(machine, broker):
    outsider = machine.cuda("context 1", "alloc 2G", user=CAROL)
    wait_until(lambda: broker.status()["gpus"][1]["outside_bytes"] >= 2 * GIB)
    wait_until(lambda: broker.status()["outsiders"][0]["user"] == "carol", "the name's look-up")
    held = ask(broker.client(ALICE), 20, 14, devices=["0", "1"], name="train", **RESERVATION)
    waiting = ask(broker.client(BOB), 16, name="eval")

    status = machine.cli("status", "--json", user=CAROL).json()
    assert [gpu["leased_bytes"] for gpu in status["gpus"]] == [20 * GIB, 14 * GIB]
    assert all(0 < gpu["available_bytes"] < 8 * GIB for gpu in status["gpus"])
    (lease,) = status["leases"]
    assert lease.items() >= {"id": held.id, "user": "alice", "name": "train"}.items()
    assert lease["kind"] == "reservation"
    assert [(gpu["index"], gpu["bytes"], gpu["used_bytes"]) for gpu in lease["gpus"]] == [
        (0, 20 * GIB, 0),
        (1, 14 * GIB, 0),
    ]
    (request,) = status["queue"]
    assert request.items() >= {"id": waiting.id, "user": "bob", "position": 1}.items()
    assert request["reason"] == waiting.reason.message != ""
    assert [(row["gpu"], row["pid"], row["user"]) for row in status["outsiders"]] == [
        (1, outsider.pid, "carol")
    ]

    shown = machine.cli("status", user=CAROL).stdout
    assert re.search(rf"\n *{held.id} +alice +reservation +0 +0 B +20 GiB .* train\n", shown)
    assert re.search(rf"\n *1 +{outsider.pid} +2\.\d+ GiB +carol\n", shown)
    assert re.search(rf"\n *1 +{waiting.id} +bob +job +16 GiB +\w+ +eval\n", shown)
    assert request["reason"] in shown


def test_a_job_is_marked_when_it_is_over_its_lease_and_when_it_must_stop(machine, broker):
    job = ask(broker.client(), 1, devices=["0"])
    machine.cuda("context", "alloc 2G")
    wait_until(lambda: broker.status()["leases"][0]["gpus"][0]["used_bytes"] > 2 * GIB)
    assert re.search(r"over its lease by 1\.\d+ GiB on GPU 0\n", machine.cli("status").stdout)

    machine.start("gpubroker", "release", "--force", job.id)
    wait_until(lambda: broker.status()["leases"][0]["must_stop"])
    assert re.search("on GPU 0; stopping: .+", machine.cli("status").stdout)
    assert re.search("It must stop: .+", machine.cli("why", job.id).stdout)


def test_why_names_the_holder_and_the_time_it_declared(new_machine):
    machine = new_machine("1x24G")
    broker = machine.start_broker()
    held = ask(broker.client(ALICE), 20, time_ms=2 * HOUR_MS)
    waiting = ask(broker.client(BOB), 10)

    why = machine.cli("why", waiting.id, "--json", user=CAROL).json()
    assert (why["lease"]["position"], why["lease"]["cause"]) == (1, "leased")
    assert [holder["id"] for holder in why["holders"]] == [held.id]
    assert why["start_unix_ms"] == pytest.approx(held.granted_unix_ms + 2 * HOUR_MS, abs=60_000)
    shown = machine.cli("why", waiting.id).stdout
    assert re.search(r"1st in the queue.*Held by.*alice.*should start in (1h5\dm|2h)", shown, re.S)


def test_why_promises_no_time_that_it_cannot_know(new_machine):
    machine = new_machine("1x24G")
    outsider = machine.cuda("context", "alloc 8G")
    broker = machine.start_broker()
    client = broker.client()
    behind_outsider = ask(client, 20)
    shown = machine.cli("why", behind_outsider.id).stdout
    assert re.search(rf"Outside the broker.* {outsider.pid} .*start time is unknown", shown, re.S)

    outsider.kill()
    wait_until(lambda: not broker.status()["queue"])
    behind_lease = ask(client, 10)
    assert "some of those leases have no --time" in machine.cli("why", behind_lease.id).stdout
    assert machine.cli("why", behind_lease.id, "--json").json()["start_unix_ms"] is None


def test_why_says_what_became_of_a_request_that_does_not_wait(machine, broker):
    client = broker.client()
    lease = ask(client, 1)
    assert "It is not waiting: it was granted" in machine.cli("why", lease.id).stdout
    client.call("Release", lease_id=lease.id)
    assert "It has ended (released)" in machine.cli("why", lease.id).stdout
    assert "999" in machine.cli("why", 999, status=64).stderr


def test_history_tells_how_each_request_ended(machine, broker):
    client = broker.client()
    first = ask(client, 20, 20, name="first")
    client.call("Release", lease_id=ask(client, 10, name="impatient").id)
    with pytest.raises(StatusError):
        ask(client, 30, name="huge")
    client.call("Release", lease_id=first.id)
    wait_until(lambda: not broker.status()["leases"])

    rows = machine.cli("history", "--json").json()["leases"]
    assert [(row["name"], row["outcome"]) for row in rows] == [
        ("huge", "refused"),
        ("impatient", "cancelled"),
        ("first", "released"),
    ]
    shown = machine.cli("history", "--limit", 1).stdout
    assert re.search(r"30 GiB .* refused +huge\n.*can never fit", shown)
    assert "impatient" not in shown


def test_history_pages_past_what_the_broker_gives_at_once(machine, broker):
    ask(broker.client(), 20, 20)
    with Pipeline(broker) as client:
        waiters = client.call_each("Acquire", [{"kind": pb.KIND_JOB, "bytes": [10 * GIB]}] * 1005)
        ids = sorted((waiter.id for waiter in waiters), reverse=True)
        client.call_each("Release", [{"lease_id": lease_id} for lease_id in reversed(ids)])

    def listed(*options):
        return [row["id"] for row in machine.cli("history", "--json", *options).json()["leases"]]

    assert listed() == ids[:50]
    assert listed("--limit", 1002) == ids[:1002]
    assert listed("--limit", 5000) == ids
    failed = machine.run("sh", "-c", "gpubroker history --limit 2000 > /dev/full", status=74)
    assert "cannot write the output" in failed.stderr
