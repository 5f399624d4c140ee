"""`usage`, and `history` by user, by time and as a list of jobs."""

import calendar
import contextlib
import csv
import io
import sqlite3
import time

import pytest

from harness import ALICE, BOB, GIB, Holder, StatusError, pb, wait_until
from harness.jobs import cuda_job, granted_id, reserve, wait_for_no_leases

HOUR = 3_600_000
YEAR = time.gmtime().tm_year - 1
MARCH = calendar.timegm((YEAR, 3, 1, 0, 0, 0)) * 1000
UTC = {"TZ": "UTC"}
ALL_MARCH = ("--since", f"{YEAR}-03-01", "--until", f"{YEAR}-04-01")


def past(user, submitted_h, granted_h, ended_h, gib=(10,), used_gib=0, **columns):
    """A lease that is over. Its times are hours into March."""
    held_s = 0 if granted_h is None else (ended_h - granted_h) * 3600
    ended_ms = MARCH + round(ended_h * HOUR)
    return {
        "uid": user.uid,
        "user": user.name,
        "kind": "job",
        "state": "ended",
        "outcome": "exited",
        "submitted_ms": MARCH + round(submitted_h * HOUR),
        "granted_ms": None if granted_h is None else MARCH + round(granted_h * HOUR),
        "ended_ms": ended_ms,
        "leased_mib_s": round(sum(gib) * 1024 * held_s),
        "used_mib_s": round(used_gib * 1024 * held_s),
        "metered_ms": None if granted_h is None else ended_ms,
        "gib": gib,
    } | columns


def remember(broker, *leases):
    """Gives the broker a past, which would take too long to live through."""

    def insert(table, values):
        row = blanks[table] | values
        marks = ", ".join("?" * len(row))
        return db.execute(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", [*row.values()]
        )

    broker.stop()
    with contextlib.closing(sqlite3.connect(broker.state / "broker.db")) as db, db:
        required = 'SELECT name, type FROM pragma_table_info(?) WHERE "notnull"'
        blanks = {
            table: {
                name: "" if kind == "TEXT" else 0 for name, kind in db.execute(required, [table])
            }
            for table in ("leases", "shares")
        }
        for lease in leases:
            lease_id = insert("leases", {k: v for k, v in lease.items() if k != "gib"}).lastrowid
            for slot, gib in enumerate(lease["gib"]):
                insert("shares", {"lease_id": lease_id, "slot": slot, "bytes": gib * GIB})
    broker.settings["keep_history"] = "1000d"
    broker.start()


@pytest.fixture
def march(broker):
    remember(
        broker,
        past(ALICE, 0, 0, 10, used_gib=4),
        past(BOB, 1, 3, 5, gib=(20, 20), used_gib=10),
        past(BOB, 4, None, 4, gib=(90,), outcome="refused"),
        past(ALICE, 24, 24, 28, gib=(8,), used_gib=2, kind="reservation"),
        past(ALICE, 25, 25, 27, gib=(4,), used_gib=4, parent_id=4),
        past(BOB, 30, None, 31, outcome="timed_out"),
        past(BOB, 32, None, 32.5, outcome="cancelled"),
    )


def usage(machine, *arguments):
    users = machine.cli("usage", "--json", *arguments, env=UTC).json()["users"]
    return {user.pop("user"): user for user in users}


def figures(leased, used, jobs, waits, waited_h, refusals):
    return {
        "leased_gib_hours": pytest.approx(leased),
        "used_gib_hours": pytest.approx(used),
        "jobs": jobs,
        "waits": waits,
        "waited_ms": waited_h * HOUR,
        "refusals": refusals,
    }


def history_ids(machine, *arguments):
    leases = machine.cli("history", "--json", *arguments, env=UTC).json()["leases"]
    return [lease["id"] for lease in leases]


def test_usage_is_a_table_json_or_csv(machine, march):
    assert machine.cli("usage", *ALL_MARCH, env=UTC).stdout == (
        f"From {YEAR}-03-01 00:00 to {YEAR}-04-01 00:00\n"
        "USER   LEASED GiB-h  USED GiB-h  USE  JOBS  WAITS  WAITED  REFUSALS\n"
        "alice        132.00       48.00  36%     2      0       -         0\n"
        "bob           80.00       20.00  25%     1      3   3h30m         2\n"
        "(all)        212.00       68.00  32%     3      3   3h30m         2\n"
    )
    assert usage(machine, *ALL_MARCH) == {
        "alice": figures(132, 48, 2, 0, 0, 0),
        "bob": figures(80, 20, 1, 3, 3.5, 2),
    }
    assert machine.cli("usage", "--csv", *ALL_MARCH, env=UTC).stdout == (
        "user,leased_gib_hours,used_gib_hours,jobs,waits,waited_ms,refusals\r\n"
        "alice,132.0000,48.0000,2,0,0,0\r\n"
        "bob,80.0000,20.0000,1,3,12600000,2\r\n"
    )
    assert "Nobody held or asked for memory." in machine.cli("usage").stdout


def test_two_periods_share_what_crosses_the_line_between_them(machine, march):
    assert usage(machine, "--since", f"{YEAR}-03-01", "--until", f"{YEAR}-03-01 02:00") == {
        "alice": figures(20, 8, 1, 0, 0, 0),
        "bob": figures(0, 0, 0, 1, 1, 0),
    }
    assert usage(machine, "--since", f"{YEAR}-03-01 02:00", "--until", f"{YEAR}-03-01 04:00") == {
        "alice": figures(20, 8, 1, 0, 0, 0),
        "bob": figures(40, 10, 1, 1, 1, 0),
    }
    later = usage(machine, "--since", f"{YEAR}-03-01 04:00", "--until", f"{YEAR}-03-02")
    assert later["bob"] == figures(40, 10, 1, 0, 0, 1)


def test_a_date_is_in_local_time(machine, broker):
    done = machine.cli("usage", "--json", *ALL_MARCH, env={"TZ": "JST-9"})
    assert done.json()["since_unix_ms"] == MARCH - 9 * HOUR


def test_real_leases_are_metered_while_they_run_and_across_a_restart(machine, broker):
    reservation = reserve(machine, "--mem 16G", user=ALICE)
    job = cuda_job(machine, f"--lease {reservation} --mem 8G", "context", "alloc 4G", user=ALICE)
    job_id = granted_id(job)
    holder = Holder(machine, "2G", user=BOB).granted()
    machine.cli("run", "--mem", "90G", "--", "true", user=BOB, status=77)

    def metered():
        reply = broker.call("GetUsage")
        return reply.until_unix_ms, {user.user: user for user in reply.users}

    start_ms, start = metered()
    wait_until(lambda: metered()[0] > start_ms + 300)
    end_ms, end = metered()

    def rate(user, field):
        return (
            (getattr(end[user], field) - getattr(start[user], field)) * HOUR / (end_ms - start_ms)
        )

    assert rate("alice", "leased_gib_hours") == pytest.approx(16)
    assert 4 <= rate("alice", "used_gib_hours") <= 5
    assert rate("bob", "leased_gib_hours") == pytest.approx(2)
    assert rate("bob", "used_gib_hours") == pytest.approx(2)

    job.finish()
    holder.process.finish()
    broker.ended(job_id)
    broker.ended(holder.id)
    broker.restart()
    machine.cli("release", reservation, user=ALICE)
    wait_for_no_leases(broker)
    over = broker.ended(reservation)
    users = usage(machine)
    held_h = (over.ended_unix_ms - over.granted_unix_ms) / HOUR
    assert users["alice"]["leased_gib_hours"] == pytest.approx(16 * held_h, rel=0.01)
    assert users["alice"]["used_gib_hours"] >= end["alice"].used_gib_hours * 0.99
    assert [(user["jobs"], user["refusals"]) for user in users.values()] == [(1, 0), (1, 1)]


def test_a_request_that_still_waits_is_counted(machine, broker):
    broker.reserve(20 * GIB, devices=["0"])
    broker.client(BOB).reserve(20 * GIB, devices=["0"])
    bob = wait_until(lambda: (found := usage(machine)["bob"])["waits"] and found)
    assert bob["waited_ms"] >= 1000
    assert bob["leased_gib_hours"] == 0


def test_history_is_filtered_by_user_and_time(machine, march):
    assert history_ids(machine, "--user", "alice") == [5, 4, 1]
    assert history_ids(machine, "--user", "bob", "--limit", "2") == [7, 6]
    assert history_ids(machine, "--since", f"{YEAR}-03-02") == [7, 6, 5, 4]
    assert history_ids(machine, "--since", f"{YEAR}-03-01 06:00", "--until", f"{YEAR}-03-02") == [1]
    assert history_ids(machine, "--until", f"{YEAR}-03-02", "--user", "bob") == [3, 2]
    assert history_ids(machine, "--user", "root") == []
    assert "like that" in machine.cli("history", "--since", "1h").stdout


def test_a_long_history_comes_in_pages_with_nothing_lost(machine, broker):
    one_of_alices = past(ALICE, 0, 0, 1, gib=(1,))
    remember(broker, past(BOB, 0, 0, 2), *[one_of_alices] * 9000, past(BOB, 0, 0, 1))
    assert 0 < broker.call("GetUsage").next_before_id < 9002
    assert usage(machine, *ALL_MARCH) == {
        "alice": figures(9000, 0, 9000, 0, 0, 0),
        "bob": figures(30, 0, 2, 0, 0, 0),
    }
    assert history_ids(machine, "--user", "bob") == [9002, 1]
    listed = machine.cli("history", "--replay-csv", "--user", "alice").stdout
    assert len(listed.splitlines()) == 1 + 9000


def test_the_history_can_be_replayed(machine, march):
    done = machine.cli("history", "--replay-csv")
    assert done.stdout.splitlines() == [
        "submit_s,gpus,mem_mib,run_s,user",
        "0.000,1,10240,36000.000,alice",
        "3600.000,2,20480,7200.000,bob",
        "86400.000,1,8192,14400.000,alice",
    ]
    assert "3 requests were never granted" in done.stderr
    (machine.folder / "jobs.csv").write_text(done.stdout)
    replay = machine.run("gpubrokerd", "--replay", "jobs.csv", "--cards", "2x40G", "--json")
    assert replay.json()["jobs"] == 3


@pytest.mark.parametrize("command", [("usage", "--csv"), ("history", "--replay-csv")])
def test_names_stay_text_in_a_spreadsheet(machine, broker, command):
    cells = {
        "=1+1": "'=1+1",
        " +A1": "' +A1",
        "-2": "'-2",
        "@SUM(A1)": "'@SUM(A1)",
        "007": "'007",
        "1e5": "'1e5",
        "\t=1": "'\\x09=1",
        'a,"b";=1': 'a,"b";=1',
        "two\nlines\033[2J": "two\\x0alines\\x1b[2J",
        "Zo\u00eb": "Zo\u00eb",
    }
    rows = [past(ALICE, 0, 0, 1) | {"uid": uid, "user": name} for uid, name in enumerate(cells)]
    remember(broker, *rows)
    text = machine.cli(*command, *ALL_MARCH, env=UTC).stdout
    assert sorted(row["user"] for row in csv.DictReader(io.StringIO(text))) == sorted(
        cells.values()
    )
    assert set(usage(machine, *ALL_MARCH)) == set(cells)
    assert "\033" not in machine.cli("usage", *ALL_MARCH, env=UTC).stdout


def test_a_time_ago_is_counted_from_now(machine, broker):
    before_ms = time.time() * 1000
    reply = machine.cli("usage", "--since", "36h", "--json").json()
    assert before_ms - 1 <= reply["since_unix_ms"] + 36 * HOUR <= reply["until_unix_ms"] + 1000


def test_a_bad_period_or_user_is_named(new_machine):
    machine = new_machine(cards=None)
    cases = {
        ("usage", "--since", "7"): '--since: "7" is not a time',
        ("usage", "--since", "14:05"): "is not a time",
        ("usage", "--until", "2024-02-30"): '--until: "2024-02-30" is not a time',
        ("usage", "--since", "1d", "--until", "2d"): "is not before --until",
        ("usage", "--since", "2999-01-01"): "is in the future",
        ("usage", "--csv", "--json"): "choose one",
        ("history", "--json", "--replay-csv"): "choose one",
        ("history", "--user", "alicia"): '--user: unknown user "alicia"',
        ("history", "--user", "alice", "--user", "bob"): "given twice",
    }
    for arguments, message in cases.items():
        assert message in machine.cli(*arguments, status=64).stderr


@pytest.mark.parametrize("method", ["GetUsage", "GetHistory"])
def test_the_broker_refuses_a_period_that_makes_no_sense(broker, method):
    for since, until in [(-(2**63), 0), (2, 1), (0, -1)]:
        with pytest.raises(StatusError) as refusal:
            broker.call(method, since_unix_ms=since, until_unix_ms=until)
        assert refusal.value.code == pb.CODE_INVALID_ARGUMENT
    assert broker.call(method, since_unix_ms=2**62, before_id=2**64 - 1).next_before_id == 0
