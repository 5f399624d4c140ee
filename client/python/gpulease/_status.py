"""Who has the cards."""

import ctypes
from typing import Any, TypedDict, get_args

from ._errors import NoBroker
from ._native import lib


class Gpu(TypedDict):
    index: int
    uuid: str
    model: str
    total_bytes: int
    leased_bytes: int
    outside_bytes: int
    available_bytes: int


class Share(TypedDict):
    index: int
    bytes: int
    used_bytes: int


class _Request(TypedDict):
    id: int
    user: str
    name: str
    kind: str


class Granted(_Request):
    gpus: list[Share]


class Waiting(_Request):
    position: int
    reason: str


class Status(TypedDict):
    host: str
    gpus: list[Gpu]
    leases: list[Granted]
    queue: list[Waiting]


def _read_field(message: object, name: str, annotation: Any) -> Any:
    field = lib.status_field(message, name.encode())
    if annotation is int:
        return field.number
    if annotation is str:
        return field.text.decode(errors="replace")
    (shape,) = get_args(annotation)
    return [_read_message(field.messages[i], shape) for i in range(field.number)]


def _read_message(message: object, shape: type) -> Any:
    """Each key of `shape` is the name of a field in broker.proto."""
    keys = shape.__annotations__.items()
    return {name: _read_field(message, name, annotation) for name, annotation in keys}


def status() -> Status:
    """The main keys of `gpubroker status --json`. It does not start CUDA."""
    reply = ctypes.c_void_p()
    if problem := lib.status_fetch(reply):
        raise NoBroker(problem.decode(errors="replace"))
    try:
        found: Status = _read_message(reply, Status)
        return found
    finally:
        lib.status_free(reply)
