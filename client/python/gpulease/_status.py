"""Who has the cards."""

from typing import Any, TypedDict

from . import _native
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


def _to_dict(shape: type, row: object, **lists: list[Any]) -> Any:
    """Each key of `shape` that is not among `lists` is the field of `row` with that name."""
    values = {key: getattr(row, key) for key in shape.__annotations__ if key not in lists}
    return {
        key: value.decode(errors="replace") if isinstance(value, bytes) else value
        for key, value in (values | lists).items()
    }


def _read_granted(reply: _native.Status, number: int) -> Any:
    row = lib.status_lease(reply, False, number)
    shares = [_to_dict(Share, lib.status_share(reply, number, i)) for i in range(row.share_count)]
    return _to_dict(Granted, row, gpus=shares)


def status() -> Status:
    """The main keys of `gpubroker status --json`. It does not start CUDA."""
    reply = _native.Status()
    if problem := lib.status_fetch(reply):
        raise NoBroker(problem.decode(errors="replace"))
    try:
        gpus = [_to_dict(Gpu, lib.status_gpu(reply, i)) for i in range(reply.gpu_count)]
        leases = [_read_granted(reply, i) for i in range(reply.granted_count)]
        queue = [
            _to_dict(Waiting, lib.status_lease(reply, True, i)) for i in range(reply.waiting_count)
        ]
        found: Status = _to_dict(Status, reply, gpus=gpus, leases=leases, queue=queue)
        return found
    finally:
        lib.status_free(reply)
