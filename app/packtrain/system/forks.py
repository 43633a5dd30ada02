"""Keeps our pipes and links out of a forked child, such as multiprocessing makes.

Children and leases end when our end closes, which a fork's copy of it would prevent.
"""

import contextlib
import os
import sys
import weakref
from collections.abc import Callable
from typing import Protocol

from packtrain.errors import Problem


class HasDescriptor(Protocol):
    """A pipe or a socket."""

    def fileno(self) -> int: ...


FORKED = Problem(
    "This was made before the process forked, and only the parent can use it",
    "make another in the child, or use threads",
)


_ends: "weakref.WeakKeyDictionary[object, HasDescriptor]" = weakref.WeakKeyDictionary()


def keep_from_forks(owner: object, end: HasDescriptor) -> None:
    """Takes that pipe or socket out of forked children, for as long as `owner` exists."""
    _ends[owner] = end


def after_fork(action: Callable[[], object]) -> None:
    """Has it run in each forked child."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=action)


def _let_go() -> None:
    # Replaced, not closed: their objects will close those numbers, which by then could be another file's.
    with open(os.devnull, "r+b") as nothing:  # noqa: PTH123
        for end in list(_ends.values()):
            with contextlib.suppress(OSError, ValueError):  # it is closed already
                os.dup2(nothing.fileno(), end.fileno(), inheritable=False)
    _ends.clear()


after_fork(_let_go)
