"""Clients from PyPI, as they are, under `gpubroker run`."""

import sys

from harness import GIB, MIB
from harness.jobs import run_job
from harness.preload import OUT_OF_MEMORY, Shell, give_up, said


def test_cuda_bindings_allocates_copies_and_hits_the_cap(machine, broker):
    shell = Shell(machine, "--mem 2G").do("start()", "block = cu.MemAlloc(GIB)")
    shell.do("cu.MemcpyHtoD(block, b'leased', 6)", "back = bytearray(6)")
    shell.do("cu.MemcpyDtoH(back, block, 6)")
    assert shell("back.decode()") == "leased"
    assert shell("cu.MemAlloc(GIB)") == OUT_OF_MEMORY
    give_up(shell.process)
    assert len(said(shell.process, "1 GiB would go past the job's lease of 2 GiB")) == 1


NUMBA = """
import numpy
from numba import cuda

values = numpy.arange(1000)
assert (cuda.to_device(values).copy_to_host() == values).all()
print(cuda.current_context().get_memory_info().total)
first = cuda.device_array(1 << 30, "uint8")
try:
    cuda.device_array(1 << 30, "uint8")
except Exception as error:
    print(error)
del first
print(cuda.device_array(1 << 30, "uint8").nbytes)
"""


def test_numba_allocates_copies_hits_the_cap_and_recovers(machine, broker):
    done = run_job(machine, "--mem 2G", sys.executable, "-c", NUMBA)
    total, error, *_, again = done.stdout.splitlines()
    assert (int(total), int(again)) == (2 * GIB - 300 * MIB, GIB)
    assert OUT_OF_MEMORY in error


NVML = """
from pynvml import *

nvmlInit()
for index in range(nvmlDeviceGetCount()):
    card = nvmlDeviceGetHandleByIndex(index)
    for memory in nvmlDeviceGetMemoryInfo(card), nvmlDeviceGetMemoryInfo(card, nvmlMemory_v2):
        print(memory.total)
print(memory.free, memory.used, memory.reserved)
"""


def test_nvidia_ml_py_reports_the_lease_as_the_total(machine, broker):
    done = run_job(machine, "--mem 3G --device 1", sys.executable, "-c", NVML)
    totals = [24 * GIB, 24 * GIB, 3 * GIB, 3 * GIB]
    assert list(map(int, done.stdout.split())) == [*totals, 3 * GIB, 0, 0]


def test_gpustat_reports_the_lease_as_the_total(machine, broker):
    done = run_job(machine, "--mem 3G --device 1", sys.executable, "-m", "gpustat", "--json")
    cards = done.json()["gpus"]
    assert [(card["index"], card["memory.total"]) for card in cards] == [(0, 24576), (1, 3072)]
    assert cards[1]["memory.used"] == 0
