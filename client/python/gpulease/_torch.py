"""
Having PyTorch allocate in a lease, through pools that take their segments from it.

PyTorch never empties the cache of a pool that somebody holds, even when it is out of memory. It
does once nobody holds the pool, which it then goes on allocating from, but cannot enter again. So
a pool is held, for later `with` blocks to reuse, until the lease is full, and is then retired.
"""

import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from ._errors import Error, Invalid
from ._frameworks import hold_for_blocks
from ._lease import Lease
from ._native import PATH, lib

# A PyTorch that has MemPoolContext gives what outlives its pool to cudaFree, and not to us.
_kept_pools: list[Any] = []


@functools.cache
def _allocator(slot: int) -> Any:
    """Kept for ever: PyTorch frees through it after its pool has gone."""
    import torch

    return torch.cuda.memory.CUDAPluggableAllocator(
        PATH, f"torch_alloc_{slot}", f"torch_free_{slot}"
    )


@functools.cache
def _private_stream(device: int) -> int:
    """torch.cuda.Stream hands out the same few again and again."""
    import torch

    stream = ctypes.c_void_p()
    with torch.cuda.device(device):
        torch.cuda.check_error(torch.cuda.cudart().cudaStreamCreate(ctypes.addressof(stream)))
    return stream.value or 0


def _close(slot: int, idle_pools: list[Any]) -> None:
    import torch

    idle_pools.clear()
    if not lib.torch_close_slot(slot):
        # Besides the program's tensors, what is left can be cuBLAS's, which would stay for ever.
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()


class _Pools:
    """One lease's pools: PyTorch lets only one block at a time use each."""

    def __init__(self, lease: Lease) -> None:
        hold = hold_for_blocks(lease)
        self.device = lease.device
        self.idle: list[Any] = []
        self.slot: int = lib.torch_open_slot(hold.address)
        hold.drop()
        if self.slot < 0:
            raise Error(
                "PyTorch is using 16 leases, which is the most: release one, and empty its cache"
            )
        weakref.finalize(self, _close, self.slot, self.idle).atexit = False

    def take(self) -> Any:
        import torch

        with contextlib.suppress(IndexError):
            return self.idle.pop()
        pool = torch.cuda.MemPool(_allocator(self.slot).allocator())
        if hasattr(torch.cuda, "MemPoolContext"):
            _kept_pools.append(pool)
        return pool


class _Block:
    """One `with` block, which routes its thread's allocations to a pool."""

    def __init__(self, pools: _Pools) -> None:
        import torch

        self.pools = pools
        self.pool = pools.take()
        self.pool_id = self.pool.id
        self.routing = torch.cuda.use_mem_pool(self.pool, pools.device)
        self.routing.__enter__()
        self.pin = 0

    def retire_pool(self) -> None:
        """PyTorch would delete a retired pool that became empty, so a pin stays in it."""
        import torch

        device = self.pools.device
        stream = _private_stream(device)
        lib.torch_pin_next()
        self.pin = torch.cuda.caching_allocator_alloc(1, device, stream)
        torch._C._cuda_releasePool(device, self.pool_id)
        self.routing = self.pool = None

    def end(self) -> None:
        import torch

        if self.pool is None:
            torch._C._cuda_endAllocateToPool(self.pools.device, self.pool_id)
            torch.cuda.caching_allocator_delete(self.pin)
        else:
            self.routing.__exit__(None, None, None)
            self.pools.idle.append(self.pool)


class _OpenBlocks(threading.local):
    def __init__(self) -> None:
        self.stack: list[_Block] = []


_open = _OpenBlocks()


def _make_room() -> None:
    """Called from within an allocation, which is then tried again."""
    import torch

    if _open.stack and not torch.cuda.is_current_stream_capturing():
        block = _open.stack[-1]
        block.pools.idle.clear()
        if block.pool is not None:
            block.retire_pool()


_on_full_lease = ctypes.CFUNCTYPE(None)(_make_room)


@contextlib.contextmanager
def use_in_torch(lease: Lease) -> Iterator[None]:
    """Within the block, this thread's new tensors and gradients are in the lease, on its device."""
    import torch

    if torch.cuda.get_allocator_backend() != "native":
        raise Invalid(
            "PyTorch would allocate outside the lease, since only its native allocator has pools: "
            "take backend:cudaMallocAsync out of PYTORCH_CUDA_ALLOC_CONF or PYTORCH_ALLOC_CONF"
        )
    # Before PyTorch had allocators written in Python, it held a lock under which none may run.
    if hasattr(torch.cuda.MemPool, "from_py_allocator"):
        lib.torch_on_full_lease(_on_full_lease)
    lease._torch_pools = lease._torch_pools or _Pools(lease)

    # Otherwise backward() runs on threads of autograd's own, which no pool covers.
    with torch.cuda.device(lease.device), torch.autograd.set_multithreading_enabled(False):
        block = _Block(lease._torch_pools)
        _open.stack.append(block)
        try:
            yield
        finally:
            _open.stack.remove(block)
            block.end()
