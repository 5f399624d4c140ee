"""Part of a lease as an array, for frameworks to use with no copy."""

import ctypes
import math
import re
from collections.abc import Sequence
from typing import Any

from ._arguments import size_in_bytes, whole_number
from ._errors import Invalid
from ._lease_ref import LeaseRef
from ._native import address_of, lib

_DLPACK_CUDA = 2

# For each kind: its DLPack code, its letter in an array interface, and its sizes in bits.
_KINDS = {
    "int": (0, "i", (8, 16, 32, 64)),
    "uint": (1, "u", (8, 16, 32, 64)),
    "float": (2, "f", (16, 32, 64)),
    "bfloat": (4, "V", (16,)),
    "complex": (5, "c", (64, 128)),
    "bool": (6, "b", (8,)),
}
_DTYPES = {
    kind if kind == "bool" else f"{kind}{bits}": (code, letter, bits)
    for kind, (code, letter, sizes) in _KINDS.items()
    for bits in sizes
}

_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)
lib.dlpack_start(
    address_of(ctypes.pythonapi.PyCapsule_IsValid),
    address_of(ctypes.pythonapi.PyCapsule_GetPointer),
)


def _dtype_name(dtype: object) -> str:
    """Of "float32", numpy.float32, numpy.dtype("float32") and torch.float32 alike."""
    name = re.sub(r"^\w+\.|_$", "", getattr(dtype, "__name__", str(dtype)))
    if name not in _DTYPES:
        raise Invalid(f"{dtype!r} is not a type of element: give one of {', '.join(_DTYPES)}")
    return name


class View:
    """A C-ordered array in a lease. The lease lasts while this does, or any array made from it."""

    def __init__(
        self, ref: LeaseRef, shape: int | Sequence[int] | None, dtype: object, offset: int | str
    ) -> None:
        self.dtype = _dtype_name(dtype)
        item_bytes = _DTYPES[self.dtype][2] // 8
        start, total = size_in_bytes(offset), lib.gpulease_bytes(ref.lease)
        if shape is None:
            shape = max(0, total - start) // item_bytes
        lengths = shape if isinstance(shape, Sequence) else [shape]
        self.shape = tuple(whole_number(length, "the length") for length in lengths)
        self.nbytes = math.prod(self.shape) * item_bytes
        if start % item_bytes:
            raise Invalid(
                f"the offset {start} is not a multiple of {item_bytes}, as {self.dtype}'s must be"
            )
        if start + self.nbytes > total:
            raise Invalid(
                f"{self.nbytes} bytes at offset {start} go past the lease's {total}: "
                "view less, or lease more"
            )
        self.ptr: int = lib.gpulease_ptr(ref.lease) + start
        self.device: int = lib.gpulease_device(ref.lease)
        self._ref = LeaseRef(ref)

    def __repr__(self) -> str:
        return f"<gpulease.View of {self.shape} {self.dtype} on device {self.device}>"

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        _, letter, bits = _DTYPES[self.dtype]
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": f"{'|' if bits == 8 else '<'}{letter}{bits // 8}",
            "data": (self.ptr if self.nbytes else 0, False),
            "strides": None,
            "stream": None,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """`stream` has nothing to wait for, since a lease queues no work of its own."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a lease cannot copy itself: view it, and copy the array")
        versioned = max_version is not None and max_version[0] >= 1
        code, _, bits = _DTYPES[self.dtype]
        shape = (ctypes.c_int64 * len(self.shape))(*self.shape)
        tensor = lib.dlpack_export(
            self._ref.address, versioned, self.ptr, code, bits, len(shape), shape
        )
        if not tensor:
            raise MemoryError
        destructor = address_of(lib.dlpack_destroy_capsule)
        return _new_capsule(tensor, lib.dlpack_name(versioned), destructor)
