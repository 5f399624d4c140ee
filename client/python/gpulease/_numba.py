"""Numba's external memory manager."""

import contextlib
import ctypes
import weakref
from collections.abc import Iterator
from typing import Any

from numba import cuda

from ._errors import Error, check
from ._lease_ref import LeaseRef
from ._native import lib

_refs: dict[int, LeaseRef] = {}  # by device


class Manager(cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    interface_version = 1

    def initialize(self) -> None:
        pass

    def _ref(self) -> LeaseRef:
        device = int(self.context.device.id)
        if device not in _refs:
            raise Error(f"Numba has no lease on device {device}: give it one with use_in_numba()")
        return _refs[device]

    def memalloc(self, size: int) -> Any:
        ref, block = self._ref(), ctypes.c_void_p()
        check(lib.gpulease_alloc(ref.lease, max(size, 1), None, block))
        lib.lease_ref_add(ref.address)
        address, device = ref.address, int(self.context.device.id)

        deallocations = self.deallocations

        def free(_: object) -> None:
            lib.free_when_idle(address, block, device)

        def finalize() -> None:
            deallocations.add_item(free, None)
            deallocations.clear()

        return cuda.MemoryPointer(weakref.proxy(self.context), block, size, finalizer=finalize)

    @contextlib.contextmanager
    def defer_cleanup(self) -> Iterator[None]:
        try:
            with super().defer_cleanup():
                yield
        finally:
            self.deallocations.clear()

    def get_memory_info(self) -> Any:
        lease = self._ref().lease
        return cuda.MemoryInfo(lib.gpulease_available(lease), lib.gpulease_bytes(lease))

    def get_ipc_handle(self, memory: object) -> Any:
        raise Error("a block of a lease has no IPC handle: share the lease with gpulease.open()")


def use(device: int, ref: LeaseRef) -> None:
    cuda.set_memory_manager(Manager)
    if not isinstance(cuda.current_context(device).memory_manager, Manager):
        ref.drop()
        raise Error("Numba has used CUDA already: call use_in_numba() before it does")
    _refs[device] = ref


def stop_using(device: int, ref: LeaseRef) -> None:
    if _refs.get(device) is ref:
        del _refs[device]
    ref.drop()
