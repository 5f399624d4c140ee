"""What system tests are written with. docs/development.md has an example."""

from .accounts import ALICE, BOB, CAROL, DAVE, ROOT, SERVICE
from .holder import Holder
from .install import phrase
from .process import wait_until
from .protocol import StatusError, pb

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

__all__ = [
    "ALICE",
    "BOB",
    "CAROL",
    "DAVE",
    "GIB",
    "KIB",
    "MIB",
    "ROOT",
    "SERVICE",
    "Holder",
    "StatusError",
    "pb",
    "phrase",
    "wait_until",
]
