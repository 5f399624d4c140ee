"""gpubrokerd as an admin meets it: starting, stopping, its files and its log."""

import contextlib
import re
import signal
import sqlite3

import pytest

from harness import ALICE, BOB, GIB, SERVICE, Holder, StatusError, pb, wait_until
from harness.install import SOURCE


def try_daemon(machine, status, socket="other.sock", state="other", **options):
    """Runs a daemon that is not to start, and returns what it said."""
    arguments = ["--socket", socket, "--state", state]
    return machine.run("gpubrokerd", *arguments, status=status, **options).stderr


def database(broker):
    return contextlib.closing(sqlite3.connect(broker.state / "broker.db", isolation_level=None))


def test_with_no_driver_it_says_so_and_names_the_simulator(new_machine):
    machine = new_machine(cards=None)
    # This comes before the driver of a machine that has one, and cannot be loaded.
    (machine.folder / "libcuda.so.1").touch()
    said = try_daemon(machine, 69, env={"LD_LIBRARY_PATH": machine.folder})
    assert re.search("no NVIDIA driver.*gpubroker-sim", said)
    assert not (machine.folder / "other").exists()


def test_with_no_card_it_says_so_and_names_the_simulator(machine):
    said = try_daemon(machine, 69, env={"CUDA_VISIBLE_DEVICES": ""})
    assert re.search("no card.*gpubroker-sim", said)


def test_it_needs_no_root_and_serves_every_user_whatever_its_umask(machine):
    socket = machine.folder / "run" / "gpubroker" / "broker.sock"
    machine.env["GPUBROKER_SOCKET"] = socket
    daemon = machine.start("gpubrokerd", "--state", "state", user=SERVICE, umask=0o077)
    daemon.stderr.wait_for("listening")

    for user in (ALICE, BOB):
        holder = Holder(machine, "20G", user=user).granted()
        holder.do("write 1")
        holder.do("check 1")
    waiter = Holder(machine, "20G", user=ALICE).waiting()
    holder.process.kill()
    waiter.granted()

    daemon.signal(signal.SIGTERM)
    assert daemon.wait() == 0


def test_without_the_right_to_its_folders_it_names_the_options(machine):
    (machine.folder / "closed").mkdir(mode=0o755)
    said = try_daemon(machine, 73, socket="closed/run/broker.sock", user=ALICE)
    assert re.search("closed/run.*Permission denied.*--socket", said)
    said = try_daemon(machine, 73, state="closed/state", user=ALICE)
    assert re.search("closed/state.*Permission denied.*--state", said)


@pytest.mark.parametrize("shared", ["socket", "state"])
def test_a_second_daemon_is_refused_and_the_first_goes_on(machine, broker, shared):
    lease = broker.reserve(GIB)
    said = try_daemon(machine, 73, **{shared: getattr(broker, shared)})
    assert re.search(f"another gpubrokerd is running.*--{shared}", said)

    assert broker.client().call("Watch", lease_id=lease.id) == lease
    Holder(machine, "1G").granted()


def test_a_file_where_the_socket_should_go_is_left_alone(machine):
    notes = machine.folder / "notes"
    notes.write_text("precious")
    assert "notes exists and is not a socket" in try_daemon(machine, 73, socket=notes)
    assert notes.read_text() == "precious"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["term", "int"])
def test_a_signal_stops_it_cleanly_in_the_midst_of_its_work(new_machine, number):
    machine = new_machine("1x24G")
    before = machine.cards()
    broker = machine.start_broker(own="all")
    broker.reserve(20 * GIB)
    waiter = Holder(machine, "16G").waiting()

    broker.stop(number)
    assert broker.log.endswith(" stopped\n")
    assert not [path for path in machine.folder.iterdir() if path.is_socket()]
    assert machine.cards() == before
    waiter.process.stderr.wait_for("^disconnected")


def test_each_decision_is_one_line_of_the_log(new_machine):
    machine = new_machine("1x24G")
    broker = machine.start_broker()
    start = len(broker.log)

    first = Holder(machine, "20G", "name=train", user=ALICE).granted()
    second = Holder(machine, "16G", user=BOB).waiting()
    Holder(machine, "30G", user=BOB).refused("TOO_LARGE")
    Holder(machine, "8G", "wait=0", user=BOB).refused("BUSY")
    first.do("release")
    second.granted().process.kill()
    broker.ended(second.id)

    expected = [
        r"lease 1 granted: buffer .train. of 20 GiB for alice on GPU 0$",
        r"lease 2 waiting: buffer of 16 GiB for bob: .*alice holds 20 GiB",
        r"lease 3 refused: buffer of 30 GiB for bob: .*can never fit",
        r"lease 4 busy: buffer of 8 GiB for bob: .*available",
        r"lease 1 released: ",
        r"lease 2 granted: ",
        r"lease 2 exited: ",
    ]
    for line, pattern in zip(broker.log[start:].splitlines(), expected, strict=True):
        assert re.match(rf"\d{{4}}-\d\d-\d\dT\d\d:\d\d:\d\dZ {pattern}", line)


def test_a_name_cannot_forge_a_line_of_the_log(broker):
    start = len(broker.log)
    name = "x\nlease 9 granted\x1b[2J\r%s%n\u2028'); DROP TABLE leases; --"
    lease = broker.reserve(GIB, name=name)

    (line,) = broker.log[start:].splitlines()
    assert line.isprintable()
    assert broker.restart().lease(lease.id).name == name


def test_the_database_is_in_wal_mode_and_knows_its_migrations(broker):
    with database(broker) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        migrations = list((SOURCE / "schema").glob("[0-9]*.sql"))
        assert db.execute("PRAGMA user_version").fetchone() == (len(migrations),)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        ("PRAGMA user_version = 9999", "format 9999, from a newer gpubrokerd"),
        ("PRAGMA application_id = 7", "not gpubroker's"),
        (None, "not a database"),
    ],
    ids=["newer", "foreign", "garbage"],
)
def test_a_database_that_it_cannot_use_is_left_as_it_is(machine, broker, harm, message):
    broker.stop()
    path = broker.state / "broker.db"
    if harm:
        with database(broker) as db:
            db.execute(harm)
    else:
        path.write_text("Not what it should be. " * 100)
    before = path.read_bytes()

    assert re.search(f"{message}.*--state", try_daemon(machine, 74, state=broker.state))
    assert path.read_bytes() == before


def test_nothing_is_granted_that_could_not_be_written_down(machine, broker):
    kept = broker.reserve(GIB)
    before = machine.cards()
    with database(broker) as db:
        db.execute("BEGIN IMMEDIATE")
        with pytest.raises(StatusError, match="database") as failure:
            broker.reserve(8 * GIB)
    assert failure.value.reason.cause == pb.CAUSE_STORE
    wait_until(lambda: machine.cards() == before)

    later = broker.reserve(2 * GIB)
    assert [one.id for one in broker.restart().call("GetStatus").leases] == [kept.id, later.id]
