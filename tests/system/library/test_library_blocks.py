"""gpulease_alloc and gpulease_free. The tests themselves are in programs/block_calls.c."""

import re

import pytest

from harness import install

SOURCE = install.SOURCE / "tests/system/programs/block_calls.c"


def run_c_test(machine, name):
    finished = machine.run("block-calls", name)
    assert "[  PASSED  ] 1 test(s)" in finished.stderr


@pytest.mark.parametrize("name", re.findall(r"^TEST\((\w+)\)", SOURCE.read_text(), re.MULTILINE))
def test_from_c(machine, broker, name):
    run_c_test(machine, name)


def test_blocks_work_with_classic_handles(machine):
    machine.start_broker(handles="ipc")
    run_c_test(machine, "a_full_lease_makes_streams_wait_and_not_the_host")


def test_the_oldest_driver_is_enough(new_machine):
    machine = new_machine("1x8G", driver=11020)
    machine.start_broker()
    run_c_test(machine, "no_space_comes_with_its_numbers")
