"""
What the workloads share. Each is a small program in one framework, which fails if anything is
wrong. The tests run them on the simulator, and the self-test on a card, where kernels compute.
"""

import argparse
import sys
from collections.abc import Callable

import numpy

MIB = 1 << 20
STEP_BYTES = 128 * MIB

parser = argparse.ArgumentParser()
parser.add_argument("variant", nargs="?", default="")
parser.add_argument("--check-values", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--lease-bytes", type=int, help="fill a lease of this size, and recover")
parser.add_argument("--whole-card", action="store_true", help="it may take all that it sees")
options = parser.parse_args()
sys.stdout.reconfigure(line_buffering=True)


def require(condition, complaint):
    if not condition:
        raise AssertionError(complaint)


def require_values(found, expected: Callable, what):
    """`expected` is worked out only if it is needed. The tolerance allows for TF32."""
    if options.check_values:
        numpy.testing.assert_allclose(found, expected(), rtol=0.02, atol=0.002, err_msg=what)
        print(f"{what}: the values are right")


def is_out_of_memory(error):
    words = f"{type(error).__name__} {error}".lower()
    signs = "outofmemory", "out of memory", "resource_exhausted", "failed to allocate memory"
    return any(sign in words for sign in signs)


def fill(allocate: Callable, limit_bytes):
    """Returns the bytes that it got. It stops by itself if the cap does not stop it."""
    blocks = []
    while len(blocks) * STEP_BYTES < limit_bytes:
        try:
            blocks.append(allocate())
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            return len(blocks) * STEP_BYTES
    raise AssertionError(f"{limit_bytes // MIB} MiB and a context were not refused")


def meet_the_cap(total_bytes, allocate: Callable):
    """In a job: it sees its lease, is refused at the end of it, and gets freed memory back."""
    if not options.lease_bytes:
        return
    print(f"it sees {total_bytes // MIB} MiB in a lease of {options.lease_bytes // MIB} MiB")
    require(total_bytes <= options.lease_bytes, "it sees more than the lease")
    first, second = fill(allocate, options.lease_bytes), fill(allocate, options.lease_bytes)
    print(f"it was refused after {first // MIB} MiB, and after {second // MIB} MiB the second time")
    require(first >= total_bytes // 2, "it was refused too early")
    require(second >= first - STEP_BYTES, "freed memory did not come back")


def fill_the_buffer(lease, allocate: Callable):
    first, second = fill(allocate, 2 * lease.nbytes), fill(allocate, 2 * lease.nbytes)
    print(f"it was refused after {first // MIB} MiB, and then after {second // MIB} MiB")
    require(lease.nbytes // 2 <= first == second <= lease.nbytes, "that is not the lease")


def require_inside(lease, address, what):
    require(0 <= address - lease.ptr < lease.nbytes, f"{what} is outside the lease")
