"""Having PyTorch, CuPy or Numba allocate in a lease. Each is imported only when it is asked for."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from ._errors import Error
from ._lease import Lease
from ._native import address_of, lib

_CUDA_ERROR_MEMORY_ALLOCATION = 2


@contextlib.contextmanager
def use_in_torch(lease: Lease) -> Iterator[None]:
    """Within the block, this thread's new tensors and gradients are in the lease, on its device."""
    from . import _torch

    with _torch.use(lease):
        yield


def use_in_cupy(lease: Lease) -> None:
    """Until the lease is released, CuPy allocates in it, on its device."""
    import cupy

    ref = lease._ref_for_blocks()
    functions = address_of(lib.alloc_on_default_stream), address_of(lib.free_when_idle)
    allocator = cupy.cuda.CFunctionAllocator(ref.address, *functions, ref)
    device = lease.device

    def allocate(size: int) -> Any:
        block = allocator.malloc(size)
        if block.ptr or not size:
            return block
        if cupy.cuda.Device().id != device:
            raise Error(f"CuPy allocates in a lease on device {device}: use no other")
        # The pool empties its cache and tries again after this error, and no other.
        raise cupy.cuda.runtime.CUDARuntimeError(_CUDA_ERROR_MEMORY_ALLOCATION)

    pool = cupy.cuda.MemoryPool(allocate)
    malloc, default = pool.malloc, cupy.get_default_memory_pool().malloc

    def remove_allocator() -> None:
        if cupy.cuda.get_allocator() is malloc:
            cupy.cuda.set_allocator(default)
        pool.free_all_blocks()

    cupy.cuda.Device(device).use()
    cupy.cuda.set_allocator(malloc)
    lease._allocator_removers.append(remove_allocator)


def use_in_numba(lease: Lease) -> None:
    """Until the lease is released, Numba allocates in it. Call it before Numba uses CUDA."""
    ref = lease._ref_for_blocks()
    from . import _numba

    _numba.use(lease.device, ref)
    lease._allocator_removers.append(functools.partial(_numba.stop_using, lease.device, ref))
