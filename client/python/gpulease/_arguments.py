"""Sizes, times and names, checked before ctypes can wrap or cut them."""

import ctypes
import math
import operator
from datetime import timedelta

from ._errors import Invalid
from ._native import WAIT_FOREVER, lib


def encode(text: str, what: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    if "\0" in text:
        raise Invalid(f"{what} {text!r} has a NUL in it: leave that out")
    return text.encode(errors="surrogatepass")


def _read_quantity(text: str, is_time: bool) -> int:
    value = ctypes.c_int64()
    problem = lib.read_quantity(encode(text, "the time" if is_time else "the size"), is_time, value)
    if problem:
        raise Invalid(problem.decode(errors="replace"))
    return value.value


def whole_number(value: int, what: str, bits: int = 63) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} {value!r} is not a whole number")
    number = operator.index(value)
    if not 0 <= number < 1 << bits:
        raise Invalid(f"{what} {number} is {'negative' if number < 0 else 'too large'}")
    return number


def size_in_bytes(size: int | str) -> int:
    return _read_quantity(size, False) if isinstance(size, str) else whole_number(size, "the size")


def wait_in_ms(wait: float | str | timedelta | None) -> int:
    if isinstance(wait, str):
        return _read_quantity(wait, True)
    if isinstance(wait, bool):
        raise Invalid(f"wait={wait} is not a time: give 0 never to wait, or None to wait for ever")
    seconds = wait.total_seconds() if isinstance(wait, timedelta) else wait
    if seconds is None or seconds == math.inf:
        return WAIT_FOREVER
    if not seconds >= 0:
        raise Invalid(f"cannot wait {seconds} seconds: give 0 or more, or None to wait for ever")
    return whole_number(math.ceil(seconds * 1000), "the wait in milliseconds")
