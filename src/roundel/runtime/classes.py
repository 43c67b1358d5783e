"""Pickle classes by value, so that one which comes back doesn't replace the original.

cloudpickle recognises a class that it has seen, and sets the copy's attributes on it. The methods
would then use a snapshot of the program's globals, and the attributes would be another rank's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle  # type: ignore[import-untyped]

_is_own: WeakKeyDictionary[type, bool] = WeakKeyDictionary()
"""Whether a class is this process's program's, or has only come with a value."""


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    sends_program = False
    """Whether this process's own classes become the receiver's too, and replace earlier copies."""

    def reducer_override(self, value: Any) -> Any:
        match reduced := super().reducer_override(value):
            case (make, args, state, None, None, fill) if isinstance(value, type):
                is_program = _is_own.setdefault(value, True) and self.sends_program
                return make, args, (fill, state, is_program), None, None, _fill
        return reduced


def _fill(kind: type, contents: tuple[Callable[[type, object], object], object, bool]) -> None:
    fill, state, is_program = contents
    if is_program or not _is_own.get(kind):
        fill(kind, state)
        _is_own[kind] = is_program
