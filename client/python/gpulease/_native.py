"""The C functions: libgpulease's, and those in client/python/native."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

PATH = str(Path(__file__).with_name("libgpulease-python.so"))
lib = ctypes.CDLL(PATH)

ANY_DEVICE = -1
CURRENT_DEVICE = -2
WAIT_FOREVER = -1


class Reason(ctypes.Structure):
    _fields_ = (
        ("message", c_char_p),
        ("cause", c_int),
        ("requested", c_int64),
        ("limit", c_int64),
        ("available", c_int64),
    )


class Progress(ctypes.Structure):
    _fields_ = (
        ("id", c_uint64),
        ("position", c_uint32),
        ("connected", c_int),
        ("waited_ms", c_int64),
        ("reason", POINTER(Reason)),
    )


# Its second argument, which is unused, is left out so that a generator's send() can be one.
ProgressFunction = ctypes.CFUNCTYPE(c_int, POINTER(Progress))


class Request(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("device", c_int),
        ("bytes", c_uint64),
        ("wait_ms", c_int64),
        ("name", c_char_p),
        ("progress", ProgressFunction),
        ("progress_data", c_void_p),
        ("canceller", c_void_p),
    )


class StatusField(ctypes.Structure):
    _fields_ = (("text", c_char_p), ("number", c_uint64), ("messages", POINTER(c_void_p)))


def _declare(name: str, result: Any, *arguments: Any) -> None:
    function = getattr(lib, name)
    function.restype, function.argtypes = result, arguments


_declare("gpulease_last_reason", POINTER(Reason))
_declare("gpulease_acquire", c_int, POINTER(Request), c_void_p)
_declare("gpulease_open", c_int, c_char_p, c_void_p)
_declare("gpulease_open_id", c_int, c_uint64, c_void_p)
_declare("gpulease_ptr", c_void_p, c_void_p)
_declare("gpulease_bytes", c_uint64, c_void_p)
_declare("gpulease_device", c_int, c_void_p)
_declare("gpulease_id", c_uint64, c_void_p)
_declare("gpulease_alloc", c_int, c_void_p, c_uint64, c_void_p, POINTER(c_void_p))
_declare("gpulease_free", c_int, c_void_p, c_void_p, c_void_p)
_declare("gpulease_available", c_uint64, c_void_p)

_declare("lease_ref_create", c_void_p)
_declare("lease_ref_add", None, c_void_p)
_declare("lease_ref_drop", c_int, c_void_p)
_declare("read_quantity", c_char_p, c_char_p, c_bool, POINTER(c_int64))
_declare("status_fetch", c_char_p, POINTER(c_void_p))
_declare("status_free", None, c_void_p)
_declare("status_field", StatusField, c_void_p, c_char_p)
_declare("dlpack_start", None, c_void_p, c_void_p)
_declare("dlpack_name", c_void_p, c_bool)
_declare("dlpack_export", c_void_p, c_void_p, c_bool, c_void_p, c_int, c_int, c_int, c_void_p)
_declare("alloc_on_default_stream", c_void_p, c_void_p, ctypes.c_size_t, c_int)
_declare("free_when_idle", None, c_void_p, c_void_p, c_int)
_declare("torch_open_slot", c_int, c_void_p)
_declare("torch_close_slot", c_bool, c_int)
_declare("torch_on_full_lease", None, ctypes.CFUNCTYPE(None))
_declare("torch_use_for_pins", None, c_void_p)


def address_of(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0
