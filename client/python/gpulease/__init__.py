"""
Lease GPU memory from gpubroker.

    with gpulease.acquire("8G", wait="10m") as lease:
        weights = torch.from_dlpack(lease.view((1024, 1024), "float32"))

A lease covers its own buffer, and not what a framework allocates elsewhere. To protect a whole
program, start it with `gpubroker run`.
"""

from ._errors import (
    Busy,
    Cancelled,
    Deadlock,
    DriverError,
    Error,
    Invalid,
    NoBroker,
    NoDevice,
    NoSpace,
    NotFound,
    NotNow,
    OverJob,
    OverQuota,
    Refused,
    TimedOut,
    TooLarge,
)
from ._frameworks import use_in_cupy, use_in_numba, use_in_torch
from ._lease import Lease, acquire
from ._lease import open as open
from ._progress import Progress
from ._status import Status, status
from ._view import View

# Without `open`, which would hide the built-in.
__all__ = [
    "Busy",
    "Cancelled",
    "Deadlock",
    "DriverError",
    "Error",
    "Invalid",
    "Lease",
    "NoBroker",
    "NoDevice",
    "NoSpace",
    "NotFound",
    "NotNow",
    "OverJob",
    "OverQuota",
    "Progress",
    "Refused",
    "Status",
    "TimedOut",
    "TooLarge",
    "View",
    "acquire",
    "status",
    "use_in_cupy",
    "use_in_numba",
    "use_in_torch",
]
