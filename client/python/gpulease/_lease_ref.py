"""One reference to a lease, in the count that keeps it: see native/lease_ref.h."""

import ctypes
import warnings
import weakref
from typing import NoReturn

from ._errors import Error, check
from ._native import lib


def _drop_quietly(address: int) -> None:
    try:
        check(lib.lease_ref_drop(address))
    except Error as error:
        warnings.warn(f"gpulease: {error}", RuntimeWarning, stacklevel=1)


class LeaseRef:
    def __init__(self, other: "LeaseRef | None" = None) -> None:
        """Shares `other`'s lease. Without it, a lease is to be put at `address`."""
        self.address: int = other.address if other else lib.lease_ref_create()
        if not self.address:
            raise MemoryError
        if other:
            lib.lease_ref_add(self.address)
        self._finalizer = weakref.finalize(self, _drop_quietly, self.address)
        self._finalizer.atexit = False  # Exiting gives the memory back, and need not wait.

    def __reduce__(self) -> NoReturn:
        raise TypeError("a view of a lease cannot be pickled or copied: use gpulease.open()")

    @property
    def lease(self) -> int | None:
        return ctypes.c_void_p.from_address(self.address).value

    def drop(self) -> None:
        if self._finalizer.detach():
            check(lib.lease_ref_drop(self.address))
