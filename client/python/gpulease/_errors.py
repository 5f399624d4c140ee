"""An exception for each of libgpulease's results."""

from ._native import Reason, lib

_CAUSES = (
    "other",
    "card_size",
    "quota_mem",
    "quota_group_mem",
    "quota_leases",
    "quota_queued",
    "job",
    "leased",
    "outside",
    "draining",
    "preparing",
    "deadlock",
    "buffer",
)


class Error(Exception):
    """The numbers are bytes, unless `cause` is "quota_leases" or "quota_queued"."""

    cause: str = "other"
    requested: int = 0
    limit: int = 0
    available: int = 0


class NotNow(Error):
    """The same request may be granted later."""


class Busy(NotNow):
    """No memory is free now, and the request said not to wait."""


class TimedOut(NotNow, TimeoutError):
    """The request was not granted within its `wait`."""


class Cancelled(NotNow):
    """`gpubroker release` ended the wait."""


class Deadlock(NotNow):
    """This thread holds a buffer, and the memory that it needs is held by others that wait."""


class Refused(Error):
    """The request could never be granted, as things are set up."""


class TooLarge(Refused):
    """No card that the request may use is large enough."""


class OverQuota(Refused):
    """The quota would not allow it, even with nothing else held."""


class OverJob(Refused):
    """The request does not fit the job that this process runs in."""


class Invalid(Error, ValueError):
    """An argument, or a variable in the environment, is wrong."""


class NoBroker(Error, ConnectionError):
    """The broker did not answer."""


class NoDevice(Error):
    """There is no driver, or no card that both CUDA and the broker have."""


class DriverError(Error):
    """A CUDA call failed, here or in the broker."""


class NotFound(Error, LookupError):
    """There is no such buffer to open."""


class NoSpace(Error, MemoryError):
    """The lease has no room for the block."""


_BY_RESULT: dict[int, type[Error]] = {
    1: Busy,
    2: TimedOut,
    3: Cancelled,
    4: TooLarge,
    5: OverQuota,
    6: OverJob,
    7: Refused,
    8: Invalid,
    9: NoBroker,
    10: NoDevice,
    11: DriverError,
    13: Deadlock,
    14: NotFound,
    15: NoSpace,
}


def cause_of(reason: Reason) -> str:
    return _CAUSES[reason.cause if reason.cause < len(_CAUSES) else 0]


def check(result: int) -> None:
    if result == 0:
        return
    reason = lib.gpulease_last_reason().contents
    error = _BY_RESULT.get(result, Error)(reason.message.decode(errors="replace"))
    error.cause = cause_of(reason)
    error.requested, error.limit, error.available = reason.requested, reason.limit, reason.available
    raise error
