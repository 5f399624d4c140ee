"""gpubroker-sim --runtime: the stand-ins for NVIDIA's runtime and libraries, through ctypes."""

import json
import re
import shutil
import textwrap

import pytest

from harness import GIB, MIB, install
from harness.jobs import run_job
from harness.process import BARE_PYTHON

CONTEXT = 300 * MIB
INVALID_CONFIGURATION, INSUFFICIENT_DRIVER, OUT_OF_MEMORY, NOT_SUPPORTED = 9, 35, 2, 801

PREAMBLE = """
import json, os, sys
from ctypes import *
runtime, pointer, number = CDLL("libcudart.so." + sys.argv[1]), c_void_p(), c_int()

def show(*values):
    print(json.dumps(values))

def allocate(size):
    return runtime.cudaMalloc(byref(pointer), c_size_t(size))

def memory():
    free, total = c_size_t(), c_size_t()
    assert runtime.cudaMemGetInfo(byref(free), byref(total)) == 0
    return [free.value, total.value]
"""


def program(code, major=13):
    return *BARE_PYTHON, "-c", PREAMBLE + textwrap.dedent(code), major


@pytest.fixture
def machine(new_machine):
    return new_machine("4G,8G", runtime=True)


@pytest.mark.parametrize("major", [12, 13])
def test_it_allocates_and_copies_on_the_chosen_card_and_keeps_its_last_error(machine, major):
    code = """
        back = create_string_buffer(6)
        assert runtime.cudaSetDevice(1) == allocate(1 << 30) == 0
        assert runtime.cudaMemcpy(pointer, b"hello", c_size_t(6), 1) == 0
        assert runtime.cudaMemcpy(back, pointer, c_size_t(6), 2) == 0
        show(back.value.decode(), memory(), allocate(4 << 30), runtime.cudaPeekAtLastError(),
             runtime.cudaGetLastError(), runtime.cudaGetLastError())
    """
    left = 3 * GIB - CONTEXT - 2 * MIB
    expected = ["hello", [left, 4 * GIB], OUT_OF_MEMORY, OUT_OF_MEMORY, OUT_OF_MEMORY, 0]
    assert machine.run(*program(code, major)).json() == expected


@pytest.mark.parametrize("major", [12, 13])
def test_it_reaches_the_driver_through_the_preload_library(machine, broker, major):
    done = run_job(machine, "--mem 2G", *program("show(memory()[1], allocate(2 << 30))", major))
    assert done.json() == [2 * GIB - CONTEXT, OUT_OF_MEMORY]


def test_asking_about_devices_makes_no_context(machine):
    code = """
        assert runtime.cudaGetDeviceProperties(create_string_buffer(4096), 0) == 0
        assert runtime.cudaGetDevice(byref(number)) == 0
        assert runtime.cudaGetDeviceCount(byref(number)) == 0
        print(number.value, flush=True)
        input()
    """
    process = machine.start(*program(code))
    assert process.stdout.read_line() == "2"
    assert [card.processes for card in machine.cards()] == [{}, {}]


def test_it_starts_the_driver_once_and_keeps_the_error(machine):
    machine.run("gpubroker-sim", "--fault", "cuInit,fail=memory,nth=1")
    code = "show(allocate(1), allocate(1), CDLL('libcuda.so.1').cuInit(0))"
    assert machine.run(*program(code)).json() == [OUT_OF_MEMORY, OUT_OF_MEMORY, 0]


def test_it_needs_a_driver_of_its_own_major_version(new_machine):
    machine = new_machine("4G", runtime=True, driver=12090)
    results = [machine.run(*program("show(allocate(1))", major)).json() for major in (12, 13)]
    assert results == [[0], [INSUFFICIENT_DRIVER]]


def test_a_launch_is_checked_and_takes_its_hidden_memory(new_machine):
    code = """
        class Dim(Structure):
            _fields_ = [(axis, c_uint) for axis in "xyz"]

        def launch(threads):
            one = Dim(1, 1, 1)
            return runtime.cudaLaunchKernel(pointer, one, Dim(threads, 1, 1), None, 0, None)

        before = memory()[0]
        show(launch(2048), launch(1024), before - memory()[0])
    """
    machine = new_machine("4G", runtime=True, launch_memory="64M")
    assert machine.run(*program(code)).json() == [INVALID_CONFIGURATION, 0, 64 * MIB]


@pytest.mark.parametrize(
    ("library", "call", "error"),
    [
        ("libcuda.so.1", "cuMulticastCreate", NOT_SUPPORTED),
        ("libcudart.so.13", "cudaMemcpyToSymbol", NOT_SUPPORTED),
        ("libcudart.so.12", "cudaGraphAddKernelNode", NOT_SUPPORTED),
        ("libcublas.so.13", "cublasSgetrfBatched", 15),
        ("libcudnn.so.9", "cudnnGetRNNWeightSpaceSize", 3000),
        ("libcusolver.so.12", "cusolverDnCreate", 9),
    ],
)
def test_a_call_that_is_not_simulated_fails_and_is_named_once(machine, library, call, error):
    code = f"allocate(1); call = CDLL('{library}').{call}; show(call(), call())"
    done = machine.run(*program(code))
    assert done.json() == [error, error]
    assert done.stderr == f"gpubroker-sim: {call} is not simulated\n"


def test_every_call_in_the_drivers_header_can_be_looked_up(machine):
    text = (install.build() / "cuda-headers/cudaTypedefs.h").read_text()
    names = sorted(set(re.findall(r"\*PFN_(cu\w+?)_v\d+\)", text)))
    code = """
        driver = CDLL("libcuda.so.1")
        driver.cuDriverGetVersion(byref(number))
        show(*(name for name in json.load(sys.stdin)
               if driver.cuGetProcAddress(name.encode(), byref(pointer), number, c_uint64(0))))
    """
    assert len(names) > 400
    assert machine.run(*program(code), input=json.dumps(names)).json() == []


def test_a_stand_in_wins_over_a_library_that_is_named_by_its_path(machine):
    other = machine.folder / "libcublas.so.13"
    shutil.copy(install.prefix() / "libexec/libslow-nss.so", other)
    code = f"show(CDLL('{other}').cublasCreate_v2(byref(pointer)))"
    assert machine.run(*program(code)).json() == [0]


def test_without_the_option_there_is_no_stand_in_and_no_device_file(new_machine):
    script = "import os; print('LD_AUDIT' in os.environ, os.path.exists('/dev/nvidiactl'))"
    plain = new_machine("4G").run(*BARE_PYTHON, "-c", script).stdout
    assert plain == new_machine(None).run(*BARE_PYTHON, "-c", script).stdout
    assert new_machine("4G", runtime=True).run(*BARE_PYTHON, "-c", script).stdout == "True True\n"


def test_the_option_needs_cards_and_a_command(machine):
    assert "give cards and a command" in machine.run("gpubroker-sim", "--runtime", status=64).stderr
