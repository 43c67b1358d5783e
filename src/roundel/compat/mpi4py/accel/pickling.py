"""Follow `MPI.pickle`, which a program may change at any time, and on some of its ranks only.

While it is the standard one, values travel in Roundel's own format, in which arrays need no pickle.
"""

from __future__ import annotations

import gc
import pickle
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from ....engine.native import set_in_class, value_of
from ....launch.join.mpi.library import MPI
from ....runtime.serialization import Codec

CODEC, _STANDARD = Codec(), Codec()
_FRAME, _ESCAPE = b"\0", b"\1"
"""No pickle starts with either, but what a program's own `dumps` makes may."""


def follow_mpi4py() -> None:
    members = vars(MPI.Pickle)
    protocol = members["PROTOCOL"]
    set_in_class(MPI.Pickle, "__init__", _noted(members["__init__"]))
    noted = property(protocol.__get__, _noted(protocol.__set__), doc=protocol.__doc__)
    set_in_class(MPI.Pickle, "PROTOCOL", noted)
    _look()


def _noted(change: Callable[..., None]) -> Callable[..., None]:
    @wraps(change)
    def noted(*args: Any, **named: Any) -> None:
        try:
            change(*args, **named)
        finally:
            _look()

    return noted


def _look() -> None:
    held = {*map(id, gc.get_referents(MPI.pickle))}  # it has no attributes for its functions
    if {id(pickle.dumps), id(pickle.loads)} <= held and _STANDARD.protocol == MPI.pickle.PROTOCOL:
        Codec.__init__(CODEC)
    else:
        Codec.__init__(CODEC, _dumps, _loads, None, False)


def _dumps(value: object) -> bytes:
    data = bytes(MPI.pickle.dumps(value))
    return _ESCAPE + data if data.startswith((_FRAME, _ESCAPE)) else data


def _loads(data: bytes) -> Any:
    if data.startswith(_FRAME):
        return value_of(_STANDARD, np.frombuffer(data, np.uint8).copy())
    return MPI.pickle.loads(data.removeprefix(_ESCAPE))
