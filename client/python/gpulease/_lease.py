"""Taking, opening and releasing a lease."""

import ctypes
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Literal, NoReturn

from . import _native
from ._arguments import encode, size_in_bytes, wait_in_ms, whole_number
from ._errors import Invalid, check
from ._lease_ref import LeaseRef
from ._native import lib
from ._progress import Listener, Progress, ProgressLine
from ._view import View


class Lease:
    """A buffer of `nbytes` at device pointer `ptr`, on CUDA device `device`."""

    def __init__(self, ref: LeaseRef) -> None:
        self.id: int = lib.gpulease_id(ref.lease)
        self.device: int = lib.gpulease_device(ref.lease)
        self.nbytes: int = lib.gpulease_bytes(ref.lease)
        self._ref: LeaseRef | None = ref
        self._whole: View | None = None
        self._torch_pools: Any = None
        self._allocator_removers: list[Callable[[], object]] = []

    def __repr__(self) -> str:
        state = f"{self.nbytes} bytes on device {self.device}" if self._ref else "released"
        return f"<gpulease.Lease {self.id}: {state}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a lease cannot be pickled or copied: use gpulease.open({self.id})")

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _live_ref(self) -> LeaseRef:
        if not self._ref:
            raise Invalid(f"lease {self.id} has been released: acquire another")
        return self._ref

    def _ref_for_blocks(self) -> LeaseRef:
        """Fails now, with the reason, for a lease that a framework would only find to be full."""
        check(lib.gpulease_alloc(self._live_ref().lease, 0, None, ctypes.c_void_p()))
        return LeaseRef(self._live_ref())

    def release(self) -> None:
        """Turns its allocators off. The memory goes back once no view or array uses it."""
        ref, self._ref, self._torch_pools = self._ref, None, None
        while self._allocator_removers:
            self._allocator_removers.pop()()
        if ref:
            ref.drop()

    @property
    def ptr(self) -> int:
        return int(lib.gpulease_ptr(self._live_ref().lease))

    @property
    def available(self) -> int:
        """The bytes that no allocator has taken."""
        return int(lib.gpulease_available(self._live_ref().lease))

    def view(
        self,
        shape: int | Sequence[int] | None = None,
        dtype: object = "uint8",
        offset: int | str = 0,
    ) -> View:
        """An array that starts `offset` bytes in. With no shape, it reaches to the end."""
        return View(self._live_ref(), shape, dtype, offset)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # A consumer keeps this object and no other, so the memory must now last as long as it.
        if not self._ref:
            raise AttributeError(
                f"lease {self.id} has been released, so it cannot be used as an array"
            )
        self._whole = self._whole or self.view()
        return self._whole.__cuda_array_interface__

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.view().__dlpack_device__()

    def __dlpack__(self, **options: Any) -> object:
        return self.view().__dlpack__(**options)


def _ordinal(device: int | Literal["current"] | None) -> int:
    if device is None:
        return _native.ANY_DEVICE
    if device == "current":
        return _native.CURRENT_DEVICE
    if isinstance(device, str):
        raise Invalid(f"{device!r} is not a device: give a CUDA ordinal, 'current' or None")
    return whole_number(device, "the device", bits=31)


def acquire(
    size: int | str,
    *,
    wait: float | str | timedelta | None = None,
    device: int | Literal["current"] | None = None,
    name: str = "",
    progress: bool | Callable[[Progress], object] = True,
) -> Lease:
    """
    Leases `size`, which is bytes or text like "8G". It waits for `wait`, which is seconds or text
    like "10m": for ever by default, and never with 0.

    While it waits it keeps a line on stderr, or calls `progress` about once a second. An exception
    there, or Ctrl-C, withdraws the request.
    """
    line = ProgressLine()
    listener = Listener(progress if callable(progress) else line if progress else lambda _: None)
    request = _native.Request(
        ctypes.sizeof(_native.Request),
        _ordinal(device),
        size_in_bytes(size),
        wait_in_ms(wait),
        encode(name, "the name"),
        listener.function,
    )
    ref = LeaseRef()
    try:
        result = lib.gpulease_acquire(request, ref.address)
        if listener.raised:
            raise listener.raised
        check(result)
    except BaseException:
        ref.drop()  # Now, and not when the traceback is let go: a notebook keeps the last.
        raise
    finally:
        line.end()
    return Lease(ref)


def open(buffer: str | int) -> Lease:
    """Maps a buffer that one of your processes holds, by its name or id. It never waits."""
    ref = LeaseRef()
    if isinstance(buffer, str):
        check(lib.gpulease_open(encode(buffer, "the name"), ref.address))
    else:
        check(lib.gpulease_open_id(whole_number(buffer, "the id"), ref.address))
    return Lease(ref)
