"""The harness's own promises, since every other test leans on them."""

from pathlib import Path

from harness import BOB, wait_until
from harness.machine import Machine


def test_a_user_has_a_name_and_groups(new_machine):
    machine = new_machine(cards=None)
    assert machine.run("id", "-un", user=BOB).stdout == "bob\n"
    assert machine.run("id", "-Gn", user=BOB).stdout == "bob lab vision\n"


def test_a_process_that_detached_is_ended_with_its_machine():
    machine = Machine()
    parent = machine.start("sh", "-c", "setsid sh -c 'echo $$; exec sleep 1000' & wait")
    detached = Path("/proc", parent.stdout.read_line(), "exe")
    # In the middle of an exec, a process has no environment to be known by.
    wait_until(lambda: detached.resolve().name == "sleep")
    wait_until(detached.with_name("environ").read_bytes)
    assert machine.close() == []
    assert not detached.exists()


def test_a_report_of_undefined_behaviour_is_a_fault():
    machine = Machine()
    machine.run("sh", "-c", "echo 'a.c:1:2: runtime error: shift exponent 64' >&2")
    assert machine.close() == ["a.c:1:2: runtime error: shift exponent 64\n"]
