"""How the command lays out an answer. A scripted broker gives it the same one on each run."""

import contextlib
import fcntl
import os
import re
import select
import struct
import termios
import threading
import unicodedata
from textwrap import dedent

import pynng
import pytest

from harness import GIB, MIB, pb

NOW = 1_900_000_000_000  # 2030-03-17 17:46:40 UTC
MINUTE = 60_000
HOSTILE = '=<b>"x"\\\n\033[2J\u202e\u5b9f\u9a13'
LONG_REASON = "you hold 32 GiB of your 40 GiB quota (leases 14, 17): wait, or release one of them"


def lease(id, user, shares, minutes_ago=5, **fields):
    """Each share is (card, GiB, GiB used), and the card is None until one is chosen."""
    gpus = [
        pb.Share(
            uuid="" if index is None else f"GPU-{index}",
            index=index,
            bytes=int(size * GIB),
            used_bytes=int(used * GIB),
            peak_bytes=int(used * GIB),
            over=used > size,
        )
        for index, size, used in shares
    ]
    then = NOW - minutes_ago * MINUTE
    defaults = {"kind": pb.KIND_JOB, "state": pb.STATE_GRANTED, "granted_unix_ms": then}
    return pb.Lease(id=id, user=user, gpus=gpus, submitted_unix_ms=then, **defaults | fields)


def request(id, position, user, sizes, reason, **fields):
    return lease(
        id,
        user,
        [(None, size, 0) for size in sizes],
        state=pb.STATE_WAITING,
        granted_unix_ms=0,
        position=position,
        reason=pb.Reason(cause=pb.CAUSE_QUOTA_MEM, message=reason),
        **fields,
    )


def card(index, leased, used, outside, **fields):
    return pb.Gpu(
        index=index,
        uuid=f"GPU-{index}",
        model="NVIDIA H100 80GB HBM3",
        total_bytes=81559 * MIB,
        leasable_bytes=79 * GIB,
        leased_bytes=leased * GIB,
        used_bytes=used * GIB,
        outside_bytes=outside * GIB,
        available_bytes=(79 - leased - outside) * GIB,
        **fields,
    )


def busy_machine(name="llama-70b-finetune-lr0.0003-seed-17"):
    time_up = pb.Reason(message="its 2h are up")
    return pb.GetStatusReply(
        host="gpu1",
        now_unix_ms=NOW,
        gpus=[card(0, 50, 30, 10), card(1, 32, 31, 1), card(2, 0, 0, 0, fault="Xid 79")],
        leases=[
            lease(14, "alice", [(0, 20, 18.5), (1, 12, 13.5)], 185, name=name),
            lease(15, "bob", [(0, 30, 11.5)], kind=pb.KIND_RESERVATION, time_ms=120 * MINUTE),
            lease(16, "carol", [(1, 12, 9)], 121, must_stop=True, reason=time_up),
            lease(17, "alice", [(1, 8, 8)], kind=pb.KIND_BUFFER, state=pb.STATE_RELEASING),
        ],
        outsiders=[
            pb.Outsider(gpu_index=0, pid=4242, user="dave", bytes=10 * GIB),
            pb.Outsider(gpu_index=1, pid=977),
        ],
        queue=[
            request(21, 1, "bob", [40, 40], "leases hold the memory", priority=5, name=name),
            request(18, 2, "alice", [14, 9], LONG_REASON),
        ],
    )


@pytest.fixture
def machine(new_machine):
    machine = new_machine(cards=None)
    machine.env |= {"TZ": "UTC", "TERM": "xterm"}
    return machine


@pytest.fixture
def answers(machine):
    """The reply to each method, for the test to fill in."""
    replies = {}

    def serve():
        with contextlib.suppress(pynng.Closed):
            while True:
                body = replies[pb.Call.FromString(socket.recv()).method].SerializeToString()
                socket.send(pb.Reply(body=body).SerializeToString())

    with pynng.Rep0(listen=f"ipc://{machine.socket}") as socket:
        thread = threading.Thread(target=serve)
        thread.start()
        yield replies
    thread.join()


def on_terminal(machine, *arguments, columns=80, **env):
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    # The end is marked, since a terminal that has hung up may drop what was still on its way.
    script = r'gpubroker "$@"; status=$?; printf "\4"; exit $status'
    process = machine.start("sh", "-c", script, "sh", *arguments, stdout=theirs, env=env)
    shown = b""
    while not shown.endswith(b"\4"):
        shown += os.read(ours, 4096)
    os.close(theirs)
    os.close(ours)
    assert process.wait() == 0, process.report()
    return shown[:-1].decode().replace("\r\n", "\n")


def width(line):
    return sum(2 if unicodedata.east_asian_width(letter) == "W" else 1 for letter in line)


def test_status_fits_80_columns_in_the_c_locale(machine, answers):
    answers["GetStatus"] = busy_machine()
    shown = on_terminal(machine, "status", LANG="C", NO_COLOR="1")
    assert shown == dedent("""\
        Cards of gpu1
        GPU  USAGE             LEASED  OUTSIDE    FREE     TOTAL  MODEL
          0  ######====xx....  50 GiB   10 GiB  19 GiB  79.6 GiB  H100 80GB HBM3
          1  #####=x.........  32 GiB    1 GiB  46 GiB  79.6 GiB  H100 80GB HBM3
          2  ................     0 B      0 B  79 GiB  79.6 GiB  H100 80GB HBM3
             out of service: Xid 79
             # in use   = leased but unused   x outside the broker   . free

        Leases
        ID  USER   KIND         GPU      USED    SIZE   AGE   LEFT  NAME
        14  alice  job            0  18.5 GiB  20 GiB  3h5m         llama-70b-finetun...
        14                        1  13.5 GiB  12 GiB
             over its lease by 1.5 GiB on GPU 1
        15  bob    reservation    0  11.5 GiB  30 GiB    5m  1h55m
        16  carol  job            1     9 GiB  12 GiB  2h1m
             stopping: its 2h are up
        17  alice  buffer         1     8 GiB   8 GiB    5m
             releasing: its memory is not yet free again

        Outside the broker
        GPU   PID     USED  USER
          0  4242   10 GiB  dave
          1   977  unknown  unknown

        Queue
        POS  ID  USER   KIND             WANTS  PRIORITY  WAITED  NAME
          1  21  bob    job         2 x 40 GiB         5      5m  llama-70b-finetune-...
             leases hold the memory
          2  18  alice  job   23 GiB on 2 GPUs                5m
             you hold 32 GiB of your 40 GiB quota (leases 14, 17): wait, or release one
             of them
        """)


def test_a_pipe_gets_whole_names_and_reasons_and_no_colour(machine, answers):
    answers["GetStatus"] = busy_machine()
    shown = machine.cli("status").stdout
    assert "  llama-70b-finetune-lr0.0003-seed-17\n" in shown
    assert f"  {LONG_REASON}\n" in shown
    assert "\N{FULL BLOCK}" * 6 + "\N{MEDIUM SHADE}" * 4 in shown
    assert "\033" not in shown


def test_colour_changes_nothing_else_and_can_be_refused(machine, answers):
    answers["GetStatus"] = busy_machine()
    coloured = on_terminal(machine, "status")
    plain = on_terminal(machine, "status", NO_COLOR="1")
    assert "\033[31mover its lease" in coloured
    assert "\033" not in plain + on_terminal(machine, "status", TERM="dumb")
    assert re.sub(r" *\n", "\n", re.sub("\033\\[\\d+m", "", coloured)) == plain


def test_wide_characters_are_cut_by_their_width(machine, answers):
    answers["GetStatus"] = busy_machine("\u5b9f\u9a13" * 20)
    for columns in (79, 80):
        lines = on_terminal(machine, "status", columns=columns, NO_COLOR="1").splitlines()
        assert columns - 1 <= max(map(width, lines)) <= columns
        assert sum(bool(re.search("[\u5b9f\u9a13]\\.\\.\\.$", line)) for line in lines) == 2


def test_a_narrow_terminal_loses_spare_columns_before_names(machine, answers):
    answers["GetStatus"] = busy_machine()
    shown = on_terminal(machine, "status", columns=66, NO_COLOR="1")
    assert re.search(r"^ID +USER +GPU +USED +SIZE +AGE +LEFT +NAME$", shown, re.MULTILINE)
    assert "3h5m         llama-70b-finetu..." in shown
    assert max(map(width, shown.splitlines())) <= 66


def test_a_name_that_just_fits_is_whole_while_a_longer_one_is_cut(machine, answers):
    def name_shown_beside_a_long_one(name):
        leases = [lease(1, "bob", [(0, 1, 1)], name=text) for text in ("x" * 90, name)]
        answers["GetStatus"] = pb.GetStatusReply(leases=leases)
        shown = on_terminal(machine, "status", columns=80, NO_COLOR="1")
        return re.search(r"\bn+(\.\.\.)?$", shown, re.MULTILINE)[0]

    fitting = "n" * len(name_shown_beside_a_long_one("n" * 90))
    assert name_shown_beside_a_long_one(fitting) == fitting
    assert name_shown_beside_a_long_one(fitting + "n") == fitting[:-3] + "..."


def test_a_terminal_that_is_too_narrow_still_gets_every_figure_and_note(machine, answers):
    answers["GetStatus"] = busy_machine()
    shown = on_terminal(machine, "status", columns=40, NO_COLOR="1")
    assert (
        dedent("""\
        ID  USER   GPU      USED    SIZE   LEFT  NAME
        14  alice    0  18.5 GiB  20 GiB         llama-70b...
        14           1  13.5 GiB  12 GiB
             over its lease by 1.5 GiB on GPU 1
        15  bob      0  11.5 GiB  30 GiB  1h55m
        """)
        in shown
    )


def test_names_stay_text_in_every_command(machine, answers):
    held = lease(1, HOSTILE, [(0, 1, 1)], name=HOSTILE)
    waiting = request(2, 1, HOSTILE, [1], "leases hold the memory", name=HOSTILE)
    outsiders = [pb.Outsider(pid=9, user=HOSTILE)]
    change = {"subject": pb.Subject(scope=pb.SCOPE_DEFAULT), "field": pb.FIELD_MEM}
    answers["GetStatus"] = pb.GetStatusReply(leases=[held], queue=[waiting], outsiders=outsiders)
    answers["GetHistory"] = pb.GetHistoryReply(leases=[held])
    answers["Why"] = pb.WhyReply(lease=waiting, holders=[held], outsiders=outsiders)
    answers["GetQuota"] = pb.GetQuotaReply(user=HOSTILE)
    answers["GetQuotaHistory"] = pb.QuotaChanges(changes=[change | {"by_user": HOSTILE}])

    for arguments in (["status"], ["history"], ["why", 2], ["quota", "show"], ["quota", "history"]):
        shown = machine.cli(*arguments).stdout
        assert '=<b>"x"\\\\\\x0a\\x1b[2J\\xe2\\x80\\xae\u5b9f\u9a13' in shown
        assert all(line.isprintable() for line in shown.split("\n"))
        assert machine.cli(*arguments, env={"LANG": "C"}).stdout.isascii()
        as_json = machine.cli(*arguments, "--json")
        assert as_json.stdout.isascii()
        assert repr(HOSTILE) in repr(as_json.json())


def test_json_says_null_for_what_is_not_known(machine, answers):
    answers["GetStatus"] = busy_machine()
    status = machine.cli("status", "--json").json()
    assert [gpu["fault"] for gpu in status["gpus"]] == [None, None, "Xid 79"]
    assert status["outsiders"][1] == {"gpu": 1, "pid": 977, "user": None, "bytes": None}
    waiting = status["queue"][1]
    assert (waiting["cause"], waiting["granted_unix_ms"]) == ("quota_mem", None)
    assert [share["index"] for share in waiting["gpus"]] == [None, None]


def test_why_says_what_is_awaited_who_has_it_and_until_when(machine, answers):
    status = busy_machine("sweep")
    answers["Why"] = pb.WhyReply(
        lease=status.queue[0],
        holders=status.leases[1:2],
        start_unix_ms=NOW + 115 * MINUTE,
        now_unix_ms=NOW,
    )
    shown = on_terminal(machine, "why", 21, NO_COLOR="1")
    assert shown == dedent("""\
        bob's job 21 "sweep", for 2 x 40 GiB
        It is 1st in the queue, and has waited 5m: leases hold the memory

        Held by
        ID  USER  KIND         GPU      USED    SIZE  AGE   LEFT
        15  bob   reservation    0  11.5 GiB  30 GiB   5m  1h55m

        It should start in 1h55m, at 2030-03-17 19:41, if leases end on time.
        """)


def test_history_fits_80_columns(machine, answers):
    over = {"state": pb.STATE_ENDED, "ended_unix_ms": NOW - 10**12}
    refusal = request(1032, 0, "bob", [90], "90 GiB can never fit", outcome=pb.OUTCOME_REFUSED)
    refusal.MergeFrom(pb.Lease(**over, submitted_unix_ms=over["ended_unix_ms"]))
    job = lease(1031, "alice", [(0, 10, 5.25), (1, 10, 7.5)], name="resnet-sweep-seed-17", **over)
    job.outcome = pb.OUTCOME_EXITED
    job.granted_unix_ms = job.ended_unix_ms - 200 * MINUTE
    job.submitted_unix_ms = job.granted_unix_ms - 2 * MINUTE
    answers["GetHistory"] = pb.GetHistoryReply(leases=[refusal, job])
    shown = on_terminal(machine, "history", NO_COLOR="1")
    assert shown == dedent("""\
          ID  USER         SIZE     PEAK   HELD  ENDED       OUTCOME  NAME
        1032  bob        90 GiB        -      -  1998-07-09  refused
             90 GiB can never fit
        1031  alice  2 x 10 GiB  7.5 GiB  3h20m  1998-07-09  exited   resnet-sweep-se...
        """)
    assert "job   2 x 10 GiB  7.5 GiB      2m  3h20m" in machine.cli("history").stdout


def test_top_sorts_asks_before_a_release_and_restores_the_terminal(machine, answers):
    answers["GetStatus"] = busy_machine("sweep")
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 100, 0, 0))
    settings = termios.tcgetattr(theirs)
    top = machine.start("gpubroker", "top", stdin=theirs, stdout=theirs)

    def press(keys, expected):
        """Ctrl-L (\\f) has top paint whole lines, and not only what has changed."""
        os.write(ours, keys)
        shown = b""
        while expected not in shown:
            assert select.select([ours], [], [], 10)[0], shown
            shown += os.read(ours, 4096)

    press(b"", b"gpu1: 4 leases, 2 outside, 2 waiting")
    press(b"sss\f", b"s sort: user")
    press(b"jj\fr", b"reservation 15, of 30 GiB? (y/n)")
    press(b"n\f", b"q quit")
    os.write(ours, b"q")
    assert top.wait() == 0, top.report()
    assert termios.tcgetattr(theirs) == settings
    os.close(theirs)
    os.close(ours)
