"""Stating policies: `quota set`, `unset`, `list`, `export`, `apply` and `history`."""

import re
from pathlib import Path

import pytest

from harness import ALICE, BOB, DAVE, GIB, SERVICE

HEADING = "# GPU memory quotas. 'gpubroker quota apply FILE' makes the broker's equal to these.\n"
POLICIES = """
[default]
mem = 40 GiB
time = 1d12h

[user alice]
mem = unlimited
weight = 2

[group lab]
leases = 4
group_mem = 1.5 TiB
"""


@pytest.fixture
def machine(new_machine):
    return new_machine("1x8G")


@pytest.fixture
def quota(machine, broker):
    return lambda *arguments, **options: machine.cli("quota", *arguments, **options)


def exported(quota):
    return quota("export").stdout.removeprefix(HEADING)


def changes(done):
    return {
        (change["name"], change["field"]): (change["before"], change["after"])
        for change in done.json()["changes"]
    }


def test_every_field_is_set_listed_and_kept_over_a_restart(quota, broker):
    assert quota("list").stdout == "No quotas are set: nobody has a limit.\n"
    fields = "--mem 20g --leases 3 --queued 0 --time 01:30:00 --weight 2 --priority -5"
    quota("set", "@lab", *fields.split(), "--group-mem", "Unlimited")
    quota("set", "--default", "--mem", "5.3G")
    broker.restart()

    assert quota("list").stdout == (
        "POLICY         MEM  LEASES  QUEUED   TIME  WEIGHT  PRIORITY  GROUP_MEM\n"
        "default    5.3 GiB       -       -      -       -         -          -\n"
        "group lab   20 GiB       3       0  1h30m       2        -5  unlimited\n"
    )
    default, lab = quota("list", "--json").json()["policies"]
    assert (default["scope"], default["name"], default["leases"]) == ("default", None, None)
    assert lab == {
        "scope": "group",
        "name": "lab",
        "id": 62001,
        "mem_bytes": 20 * GIB,
        "leases": 3,
        "queued": 0,
        "time_ms": 5_400_000,
        "weight": 2,
        "priority": -5,
        "group_mem_bytes": "unlimited",
    }


def test_set_and_unset_touch_only_the_fields_that_they_name(quota):
    quota("set", "alice", "--mem", "1G", "--leases", "2", "--weight", "3")
    quota("set", "bob", "--leases", "1")
    shown = quota("set", ALICE.uid, "--mem", "2G", "--leases", "2").stdout
    assert shown == "POLICY      FIELD  BEFORE  AFTER\nuser alice  mem     1 GiB  2 GiB\n"

    assert changes(quota("unset", "alice", "--leases", "--json")) == {
        ("alice", "leases"): (2, None)
    }
    assert set(changes(quota("unset", "alice", "--json"))) == {
        ("alice", "mem_bytes"),
        ("alice", "weight"),
    }
    assert quota("unset", "alice").stdout == "Nothing to change.\n"
    assert exported(quota) == "\n[user bob]\nleases = 1\n"


def test_apply_makes_the_policies_equal_to_the_file(quota):
    quota("set", "--default", "--mem", "10G", "--time", "36h", "--queued", "5")
    quota("set", "bob", "--leases", "1")
    before = exported(quota)

    planned = quota("apply", "-", "--dry-run", "--json", input=POLICIES)
    assert planned.json()["dry_run"] is True
    assert changes(planned) == {
        (None, "mem_bytes"): (10 * GIB, 40 * GIB),
        (None, "queued"): (5, None),
        ("alice", "mem_bytes"): (None, "unlimited"),
        ("alice", "weight"): (None, 2),
        ("bob", "leases"): (1, None),
        ("lab", "leases"): (None, 4),
        ("lab", "group_mem_bytes"): (None, 1536 * GIB),
    }
    assert "7 changes would be made" in quota("apply", "-", "--dry-run", input=POLICIES).stdout
    assert exported(quota) == before

    assert changes(quota("apply", "-", "--json", input=POLICIES)) == changes(planned)
    assert exported(quota) == POLICIES
    assert quota("apply", "-", input=POLICIES).stdout == "Nothing to change.\n"


def test_an_export_restores_odd_values_and_accounts_exactly(machine, quota):
    accounts = {
        "CORP\\first last": 63001,
        "a.very.long.name.from.the.directory@students.university.example": 63002,
        "default": 63003,
        "63005": 63004,  # a name that is another account's id
        "odd]name": 63006,
        "alice": 63007,  # hidden by the first alice
    }
    with Path(machine.env["NSS_WRAPPER_PASSWD"]).open("a") as passwd:
        passwd.writelines(f"{name}:x:{uid}:{uid}::/:/bin/sh\n" for name, uid in accounts.items())
    for uid in [*accounts.values(), 63005]:
        quota("set", f"+{uid}", "--mem", f"{GIB + uid}B", "--time", f"{uid}ms")
    quota("set", "@+4294967294", "--priority", "unlimited")
    policies = quota("list", "--json").json()
    text = quota("export").stdout

    assert re.findall(r"^\[\w+ (.*)\]$", text, re.MULTILINE) == [
        *list(accounts)[:4],
        *["+63005", "+63006", "+63007", "+4294967294"],
    ]
    quota("apply", "-", input="[default]")
    assert quota("apply", "-", input=quota("export").stdout).stdout == "Nothing to change.\n"
    assert quota("list", "--json").json() == {"policies": []}
    quota("apply", "-", input=text)
    assert quota("list", "--json").json() == policies


def test_a_file_as_people_save_it_reads_like_a_clean_one(machine, quota):
    typed = (
        "; Zo\xeb's rules\n[ DEFAULT ]  # all\n\tMem\t=\t40gb ; each\n  TIME: '36 Hours'\n\n"
        '[User "alice"]\nmem="UNLIMITED"\n[@lab]\nGroup-Mem\xa0=\xa01.5\xa0T\nleases = 4\n'
        "[alice]\nweight = 2\n[group:lab]\ngroup_mem = 1536G"
    )
    path = machine.folder / "quotas.ini"
    windows = typed.replace("\n", "\r\n").encode("utf-8-sig")
    latin1_comment = typed.replace("\n", "\r").encode().replace("\xeb".encode(), b"\xeb")
    for content in [windows, latin1_comment]:
        quota("apply", "-", input="[default]")
        path.write_bytes(content)
        quota("apply", path)
        assert exported(quota) == POLICIES


def test_a_fault_in_a_file_is_named_by_line_and_nothing_is_applied(machine, quota):
    quota("apply", "-", input=POLICIES)
    good = "[default]\nmem = 1G\n\n"
    cases = {
        good + "memory = 2G": ':4: unknown key "memory": did you mean mem?',
        good + "colour = red": ':4: unknown key "colour": the keys are mem, leases, queued, time,',
        good + "[user alicia]\nmem = 1G": ':4: unknown user "alicia"',
        good + "[group alps]": ':4: unknown group "alps"',
        good + "[defaults]": "a header is [default], [user NAME] or [group NAME]",
        good + "MEM = 2G": ":4: mem of [default] is 2 GiB here, but 1 GiB on line 2",
        f"[user bob]\nweight = 1\n[user {BOB.uid}]\nweight = 2": ":4: weight of [user bob] is 2",
        good + "time = 12": ':4: time: the time "12" has no unit',
        good + "leases = 1,5": ':4: leases: "1,5" is not a whole number',
        good + "leases =": ":4: leases has no value",
        good + "group_mem = 1G": ":4: group_mem: only a group can have it",
        good + "<<<<<<< HEAD": ':4: cannot understand "<<<<<<< HEAD"',
        "mem = 1G": ":1: mem comes before any header",
        "# nothing\n": " has no policies: to remove every quota,",
        good + "[user zo\xeb]": ':4: there is a byte that is not UTF-8 in "[user zo\\xeb]"',
        good.encode("utf-16").decode("latin-1"): ": it is in UTF-16: convert it with `iconv",
        "PK\3\4\0\0\0": ": it is not a text file",
    }
    for text, message in cases.items():
        (machine.folder / "quotas.ini").write_text(text, encoding="latin-1")
        said = quota("apply", "quotas.ini", status=64).stderr
        assert message in said
        assert re.match(r"gpubroker: (cannot read )?quotas\.ini", said)
    assert "cannot read none.ini: No such file" in quota("apply", "none.ini", status=64).stderr
    assert exported(quota) == POLICIES


def test_only_admins_change_quotas_and_anyone_reads_them(machine):
    broker = machine.start_broker(user=SERVICE)
    machine.cli("quota", "apply", "-", input=POLICIES, user=SERVICE)

    for change in (["set", "bob", "--mem", "1T"], ["unset", "--default"], ["apply", "-"]):
        for user in (BOB, DAVE):
            refused = machine.cli("quota", *change, input="[default]", user=user, status=77)
            assert "admin" in refused.stderr
    machine.cli("quota", "apply", "-", "--dry-run", input="[default]", user=BOB)
    assert machine.cli("quota", "export", user=BOB).stdout == HEADING + POLICIES

    broker.restart(admin_group="gpuadmins")
    machine.cli("quota", "set", "bob", "--mem", "1T", user=BOB, status=77)
    machine.cli("quota", "set", "bob", "--mem", "1G", user=DAVE)
    assert "[user bob]\nmem = 1 GiB" in machine.cli("quota", "export").stdout


def test_every_change_is_recorded_with_who_made_it(machine, quota, broker):
    assert quota("history").stdout == "No quota has been changed yet.\n"
    broker.restart(admin_group="gpuadmins")
    start_ms = broker.status()["now_unix_ms"]
    quota("set", "alice", "--mem", "1G")
    quota("set", "alice", "--mem", "1G")
    quota("apply", "-", "--dry-run", input=POLICIES)
    quota("apply", "-", input="[user alice]\nmem = 2G", user=DAVE)
    quota("unset", "alice")
    broker.restart()

    record = quota("history", "--json", user=BOB).json()["changes"]
    assert [(row["by_user"], row["by_uid"], row["before"], row["after"]) for row in record] == [
        ("root", 0, 2 * GIB, None),
        ("dave", DAVE.uid, GIB, 2 * GIB),
        ("root", 0, None, GIB),
    ]
    assert all(start_ms <= row["unix_ms"] <= broker.status()["now_unix_ms"] for row in record)
    last = quota("history", "--limit", 2).stdout.splitlines()[-1]
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d  dave  user alice  mem +1 GiB +2 GiB", last)
