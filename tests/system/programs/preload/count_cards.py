"""
Counts cards by the steps that torch.cuda.device_count() takes before CUDA has started: from
Python's copy of the variable and from NVML, and from CUDA only if NVML lacks a function.

Each argument is a line of Python. `count()` prints the count and who gave it.
"""

import ctypes
import itertools
import os
import sys


def start():
    return ctypes.CDLL("libcuda.so.1").cuInit(0)


def count_by_cuda():
    cards = ctypes.c_int()
    start()
    ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(cards))
    return cards.value


def count_by_nvml():
    nvml, cards = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_int()
    assert nvml.nvmlInit() == nvml.nvmlDeviceGetCount_v2(ctypes.byref(cards)) == 0
    if (listed := os.getenv("CUDA_VISIBLE_DEVICES")) is None:
        return cards.value
    return len(list(itertools.takewhile(lambda item: int(item) < cards.value, listed.split(","))))


def count():
    try:
        print(count_by_nvml(), "NVML")
    except AttributeError:
        print(count_by_cuda(), "CUDA")


def choose(cards):
    if cards is None:
        del os.environ["CUDA_VISIBLE_DEVICES"]
    else:
        os.environ["CUDA_VISIBLE_DEVICES"] = cards


for line in sys.argv[1:]:
    exec(line)
