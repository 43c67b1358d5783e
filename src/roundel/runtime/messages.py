"""Point-to-point messages. Between two ranks, those that fit one receive arrive in order."""

from __future__ import annotations

import math
import operator
from enum import IntFlag
from functools import lru_cache
from typing import Any

import numpy as np

from ..engine.native import Caller, Plan, run
from .arrays import Array, dtype_name
from .calls import Arguments, Call, Message, Mode
from .group import Group
from .signatures import Signature

MAX_TAG = 2**31 - 1


class Flag(IntFlag):
    """As `enum rd_op_flag`, but for the first."""

    NONE = 0
    OUTLASTS_SENDERS = 1
    """A receive from any source goes on once all others have left: this rank may yet send."""
    SYNCHRONOUS = 2
    """A send ends only once it has met its receive."""
    MAY_BE_SHORT = 4
    """A receive takes a shorter message too."""
    ALLOCATES = 8
    """A receive has no target, and takes a message of any length."""
    PEEKS = 16
    """A receive has no target, and leaves the message where it is."""
    GATED = 256
    """A send, or a request that moves nothing, waits for `release`."""


BYTES = Plan(None, 0, b"")
"""For messages that fit any other."""
OBJECT = Plan(None, *Signature("objects.").packed())


def message(
    group: Group,
    sends: Plan | None,
    receives: Plan | None,
    flags: Flag = Flag.NONE,
    *special: object,
) -> Message:
    """`special` are the front end's own wildcards and its null peer, as in `Message`."""
    return Message(sends, receives, flags, group.partners.start, len(group.partners), *special)


def plan_of(array: Array) -> Plan:
    """For messages that fit only an array of the same dtype and shape."""
    return plan_for(array.dtype, array.shape[1:])


def destination(group: Group, dest: int, tag: int) -> dict[str, int]:
    """A send's fields of `Arguments`, checked."""
    return {"dest": group.partner(dest, "dest") - group.partners.start, "send_tag": _tag(tag)}


def origin(group: Group, source: int | None, tag: int | None) -> dict[str, int | None]:
    """A receive's. None stands for any."""
    sender = None if source is None else group.partner(source, "source") - group.partners.start
    return {"sender": sender, "recv_tag": None if tag is None else _tag(tag)}


def send(group: Group, mode: Mode, array: Array, dest: int, tag: int) -> Any:
    arguments = Arguments(array, **destination(group, dest, tag))
    return run(Caller(group), Call(message(group, plan_of(array), None), arguments, mode))


def receive(group: Group, mode: Mode, array: Array, source: int | None, tag: int | None) -> Any:
    arguments = Arguments(target=array, **origin(group, source, tag))
    return run(Caller(group), Call(message(group, None, plan_of(array)), arguments, mode))


@lru_cache(maxsize=256)
def plan_for(dtype: np.dtype[Any], row_shape: tuple[int, ...]) -> Plan:
    signature = Signature(
        "",
        scale=f"1/{dtype.itemsize * math.prod(row_shape)}",
        row_shape="".join(f", {length}" for length in row_shape),
        dtype=dtype_name(dtype),
    )
    return Plan(None, *signature.packed())


def _tag(tag: int) -> int:
    try:
        number = operator.index(tag)
    except TypeError:
        raise TypeError(f"tag must be a whole number, not {tag!r}") from None
    if not 0 <= number <= MAX_TAG:
        raise ValueError(f"tag is {number}, but tags run from 0 to {MAX_TAG}")
    return number
