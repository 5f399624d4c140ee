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

import torch

from ._errors import Error, Invalid
from ._lease import Lease
from ._native import PATH, lib

# A PyTorch that has MemPoolContext gives what outlives its pool to cudaFree, and not to us.
_kept_pools: list[Any] = []


@functools.cache
def _allocator(slot: int) -> Any:
    """Kept for ever: PyTorch frees through it after its pool has gone."""
    return torch.cuda.memory.CUDAPluggableAllocator(
        PATH, f"torch_alloc_{slot}", f"torch_free_{slot}"
    )


def _can_retire_pools() -> bool:
    """Until PyTorch took allocators written in Python, it called ours under a lock of its own."""
    return hasattr(torch.cuda.MemPool, "from_py_allocator")


@functools.cache
def _private_stream(device: int) -> int:
    """torch.cuda.Stream hands out the same few again and again."""
    stream = ctypes.c_void_p()
    with torch.cuda.device(device):
        torch.cuda.check_error(torch.cuda.cudart().cudaStreamCreate(ctypes.addressof(stream)))
    return stream.value or 0


class _Pool:
    """PyTorch lets only one `with` block at a time use a pool."""

    def __init__(self, slot: int, device: int) -> None:
        self.device = device
        self.held = torch.cuda.MemPool(_allocator(slot).allocator())
        self.id = self.held.id
        self.routing: Any = None
        self.pin = 0
        if hasattr(torch.cuda, "MemPoolContext"):
            _kept_pools.append(self.held)

    def enter(self) -> None:
        self.routing = torch.cuda.use_mem_pool(self.held, self.device)
        self.routing.__enter__()
        if _can_retire_pools() and not self.pin:
            # PyTorch would delete a retired pool that became empty, even in mid-allocation.
            stream = _private_stream(self.device)
            lib.torch_use_for_pins(stream)
            self.pin = torch.cuda.caching_allocator_alloc(1, self.device, stream)

    def leave(self) -> None:
        if self.held is None:
            torch._C._cuda_endAllocateToPool(self.device, self.id)
            self.close()
        else:
            self.routing.__exit__(None, None, None)
            self.routing = None

    def retire(self) -> None:
        """For a pool that a `with` block is using."""
        if self.held is not None:
            torch._C._cuda_releasePool(self.device, self.id)
            self.routing = self.held = None

    def close(self) -> None:
        """For a pool that no `with` block is using."""
        if self.pin:
            torch.cuda.caching_allocator_delete(self.pin)
        self.held = None


def _close_all(pools: list[_Pool]) -> None:
    while pools:
        pools.pop().close()


def _close_slot(slot: int, idle_pools: list[_Pool]) -> None:
    _close_all(idle_pools)
    if not lib.torch_close_slot(slot):
        # Besides the program's tensors, what is left can be cuBLAS's, which would stay for ever.
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()


class _Pools:
    """The pools of one lease."""

    def __init__(self, lease: Lease) -> None:
        ref = lease._ref_for_blocks()
        self.device = lease.device
        self.slot: int = lib.torch_open_slot(ref.address)
        ref.drop()
        if self.slot < 0:
            raise Error(
                "PyTorch is using 16 leases, which is the most: release one, and empty its cache"
            )
        self.lock = threading.RLock()
        self.idle: list[_Pool] = []
        self.in_use: list[_Pool] = []
        weakref.finalize(self, _close_slot, self.slot, self.idle).atexit = False

    def enter(self) -> _Pool:
        with self.lock:
            pool = self.idle.pop() if self.idle else _Pool(self.slot, self.device)
            pool.enter()
            self.in_use.append(pool)
            return pool

    def leave(self, pool: _Pool) -> None:
        with self.lock:
            self.in_use.remove(pool)
            pool.leave()
            if pool.held is not None:
                self.idle.append(pool)

    def empty_cache(self) -> None:
        with self.lock:
            _close_all(self.idle)
            for pool in self.in_use:
                pool.retire()
            torch.cuda.empty_cache()


class _OpenBlocks(threading.local):
    def __init__(self) -> None:
        self.stack: list[_Pools] = []


_open = _OpenBlocks()


def _empty_cache() -> None:
    """Called from within an allocation, which is then tried again."""
    if _open.stack and not torch.cuda.is_current_stream_capturing():
        _open.stack[-1].empty_cache()


_on_full_lease = ctypes.CFUNCTYPE(None)(_empty_cache)


@contextlib.contextmanager
def use(lease: Lease) -> Iterator[None]:
    if torch.cuda.get_allocator_backend() != "native":
        raise Invalid(
            "PyTorch would allocate outside the lease, since only its native allocator has pools: "
            "take backend:cudaMallocAsync out of PYTORCH_CUDA_ALLOC_CONF or PYTORCH_ALLOC_CONF"
        )
    if _can_retire_pools():
        lib.torch_on_full_lease(_on_full_lease)
    pools = lease._torch_pools = lease._torch_pools or _Pools(lease)

    # Otherwise backward() runs on threads of autograd's own, which no pool covers.
    with torch.cuda.device(lease.device), torch.autograd.set_multithreading_enabled(False):
        pool = pools.enter()
        _open.stack.append(pools)
        try:
            yield
        finally:
            _open.stack.pop()
            pools.leave(pool)
