"""
The preload library and the simulator beside NVIDIA's own driver library, runtime and newest
headers, which deploy/fetch-test-programs provides. The driver answers look-ups with no card.
"""

import sys

import pytest

from harness.headers import (
    CUDA_HOOKS,
    NAMES,
    SYMBOLS,
    read_headers,
    unknown_forms,
    unreviewed_members,
)
from harness.install import SOURCE
from harness.jobs import run_job
from harness.preload import library, preloading

pytestmark = pytest.mark.frameworks

DRIVERS = {"575.57.08": 12090, "595.45.04": 13020}
RUNTIME = "runtime-13.5.76"

OUT_OF_MEMORY, INSUFFICIENT_DRIVER, NO_DEVICE = 2, 35, 100

# Prints what the runtime's calls return.
RUNTIME_CALLS = """
import ctypes as c, sys
runtime, number, pointer = c.CDLL(sys.argv[1]), c.c_int(), c.c_void_p()
print(runtime.cudaGetDeviceCount(c.byref(number)), runtime.cudaGetDeviceCount(c.byref(number)))
print(runtime.cudaDriverGetVersion(c.byref(number)), number.value)
print(runtime.cudaSetDevice(0), runtime.cudaMalloc(c.byref(pointer), c.c_size_t(1)), pointer.value)
print(runtime.cudaFree(None), runtime.cudaGetLastError(), runtime.cudaDeviceSynchronize())
"""


def fetched(part):
    folder = SOURCE / ".deps/programs" / part
    assert folder.is_dir(), f"there is no {folder}: run deploy/fetch-test-programs"
    return folder


def with_driver(version):
    """The variable hides any real card, so that the answers are the same on a machine with one."""
    return {"LD_LIBRARY_PATH": fetched(f"driver-{version}"), "CUDA_VISIBLE_DEVICES": ""}


def look_up(machine, env=None):
    program = SOURCE / "tests/system/programs/preload/look_ups.py"
    names = [*NAMES, "", "cuNoSuchCall", "cuMemAlloc_v2"]
    return machine.run(sys.executable, program, *names, env=env).json()


def differences(answers, expected):
    return {key: (answers[key], value) for key, value in expected.items() if answers[key] != value}


def runtime_command():
    return [sys.executable, "-c", RUNTIME_CALLS, fetched(RUNTIME) / "lib/libcudart.so.13"]


@pytest.mark.parametrize("version", DRIVERS)
def test_a_look_up_gives_the_hook_of_the_symbol_that_the_driver_gives(new_machine, version):
    machine = new_machine(None)
    expected, hooked = look_up(machine, with_driver(version)), set()
    for changes in expected.values():
        for _, answer in changes:
            if answer[3] in SYMBOLS:
                answer[2] = library().name
                hooked.add(answer[3])
    assert hooked == {row[0] for row in CUDA_HOOKS if int(row[2]) <= DRIVERS[version]}

    answers = look_up(machine, with_driver(version) | preloading(machine, library()))
    assert not differences(answers, expected)


@pytest.mark.parametrize("version", DRIVERS)
def test_the_driver_has_no_form_of_a_wrapped_call_newer_than_the_hooks(new_machine, version):
    answers = look_up(new_machine(None), with_driver(version))
    first_hooked = {name: int(since) for _, name, since, _ in reversed(CUDA_HOOKS)}
    unwrapped = {
        symbol
        for key, changes in answers.items()
        for since, (_, _, file, symbol) in changes
        if file and symbol not in SYMBOLS and since >= first_hooked[key.split()[1]]
    }
    assert not unwrapped


@pytest.mark.parametrize("version", DRIVERS)
def test_the_simulator_answers_look_ups_as_the_driver_does(new_machine, version):
    expected = look_up(new_machine(None), with_driver(version))
    assert not differences(look_up(new_machine("4G", driver=DRIVERS[version])), expected)


@pytest.mark.parametrize("in_job", [False, True])
@pytest.mark.parametrize("version", DRIVERS)
def test_nvidias_runtime_does_the_same_with_the_library_as_without(new_machine, version, in_job):
    machine = new_machine(None)
    alone = machine.run(*runtime_command(), env=with_driver(version))
    error = NO_DEVICE if DRIVERS[version] >= 13000 else INSUFFICIENT_DRIVER
    assert alone.stdout.splitlines()[:2] == [f"{error} {error}", f"0 {DRIVERS[version]}"]

    env = with_driver(version) | preloading(machine, library())
    if in_job:
        env |= {"GPUBROKER_LEASE": 1, "GPUBROKER_JOB_GPUS": f"0=GPU-0123={2**30}"}
    wrapped = machine.run(*runtime_command(), env=env)
    assert (wrapped.stdout, wrapped.stderr) == (alone.stdout, alone.stderr)


def test_nvidias_runtime_asks_for_a_lazy_lease_only_once_and_the_message_says_so(machine, broker):
    driver = f"LD_LIBRARY_PATH={fetched('driver-595.45.04')}"
    done = run_job(machine, "--lazy --mem 30G", "env", driver, *runtime_command())
    assert done.stdout.split()[:2] == [str(OUT_OF_MEMORY)] * 2
    assert done.stderr.count("CUDA cannot start: 30 GiB can never fit") == 1
    assert "to ask again, restart the program" in done.stderr


def test_the_newest_headers_have_nothing_that_the_library_does_not_know():
    text = read_headers(fetched(RUNTIME) / "include")
    assert "CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN = 0x6" in text
    assert not unknown_forms(text), "add them to client/preload/driver/calls.h"
    assert not unreviewed_members(text), "see REVIEWED_VALUES in harness/headers.py"
