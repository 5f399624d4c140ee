"""Taking, opening and releasing a lease."""

import ctypes
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Literal, NoReturn

from . import _native
from ._arguments import encode, size_in_bytes, wait_in_ms, whole_number
from ._errors import Invalid, check
from ._lease_ref import Hold
from ._native import lib
from ._progress import Line, Listener, Progress
from ._view import View


class Lease:
    """A buffer of `nbytes` at device pointer `ptr`, on CUDA device `device`."""

    def __init__(self, hold: Hold) -> None:
        self.id: int = lib.gpulease_id(hold.lease)
        self.device: int = lib.gpulease_device(hold.lease)
        self.nbytes: int = lib.gpulease_bytes(hold.lease)
        self._hold: Hold | None = hold
        self._whole: View | None = None
        self._torch_pools: Any = None
        self._turn_off: list[Callable[[], object]] = []  # its allocators

    def __repr__(self) -> str:
        state = f"{self.nbytes} bytes on device {self.device}" if self._hold else "released"
        return f"<gpulease.Lease {self.id}: {state}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a lease cannot be pickled or copied: use gpulease.open({self.id})")

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _held(self) -> Hold:
        if not self._hold:
            raise Invalid(f"lease {self.id} has been released: acquire another")
        return self._hold

    def release(self) -> None:
        """Turns its allocators off. The memory goes back once no view or array uses it."""
        hold, self._hold, self._torch_pools = self._hold, None, None
        while self._turn_off:
            self._turn_off.pop()()
        if hold:
            hold.drop()

    @property
    def ptr(self) -> int:
        return int(lib.gpulease_ptr(self._held().lease))

    @property
    def available(self) -> int:
        """The bytes that no allocator has taken."""
        return int(lib.gpulease_available(self._held().lease))

    def view(
        self,
        shape: int | Sequence[int] | None = None,
        dtype: object = "uint8",
        offset: int | str = 0,
    ) -> View:
        """An array that starts `offset` bytes in. With no shape, it reaches to the end."""
        return View(self._held(), shape, dtype, offset)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # A consumer keeps this object and no other, so the memory must now last as long as it.
        if not self._hold:
            raise AttributeError(f"lease {self.id} has been released, and is no array")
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
    line = Line()
    listener = Listener(progress if callable(progress) else line if progress else lambda _: None)
    request = _native.Request(
        ctypes.sizeof(_native.Request),
        _ordinal(device),
        size_in_bytes(size),
        wait_in_ms(wait),
        encode(name, "the name"),
        listener.function,
    )
    hold = Hold()
    try:
        result = lib.gpulease_acquire(request, hold.address)
        if listener.raised:
            raise listener.raised
        check(result)
    except BaseException:
        hold.drop()  # Now, and not when the traceback is let go: a notebook keeps the last.
        raise
    finally:
        line.end()
    return Lease(hold)


def open(buffer: str | int) -> Lease:
    """Maps a buffer that one of your processes holds, by its name or id. It never waits."""
    hold = Hold()
    if isinstance(buffer, str):
        check(lib.gpulease_open(encode(buffer, "the name"), hold.address))
    else:
        check(lib.gpulease_open_id(whole_number(buffer, "the id"), hold.address))
    return Lease(hold)
