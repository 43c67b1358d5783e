"""Point-to-point messages. Between two ranks, those that fit one receive arrive in order."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from enum import IntFlag
from functools import lru_cache
from typing import Any

import numpy as np

from ..engine.native import Plan
from ..schedule import Kind
from .arrays import Array, as_input, as_output, dtype_name
from .group import Group, Mode
from .signatures import Signature
from .staging import Staging

MAX_TAG = 2**31 - 1
_ANY = -1
_SEND, _RECV = Kind.SEND.value, Kind.RECV.value  # an enum is slow to look into


class Flag(IntFlag):
    """As `enum rd_op_flag`."""

    NONE = 0
    SYNCHRONOUS = 2
    """A send ends only once it has met its receive."""
    MAY_BE_SHORT = 4
    """A receive takes a shorter message too."""
    ALLOCATES = 8
    """A receive has no arrays. Its result is a new array of bytes."""
    PEEKS = 16
    """A receive has no arrays, and leaves the message where it is."""


_NO_FLAGS = Flag.NONE
BYTES = Plan(None, 0, b"")
"""For messages that fit any other."""
OBJECT = Plan(None, *Signature("objects.").packed())


def send(
    group: Group,
    mode: Mode,
    arrays: tuple[Array, ...],
    dest: int,
    tag: int,
    plan: Plan = BYTES,
    flags: Flag = Flag.NONE,
    before: Callable[[], object] | None = None,
) -> Any:
    """Send contiguous arrays as one message. `before` runs at each persistent start."""
    peer = group.partner(dest, "dest")
    return group.message(mode, plan, _SEND, arrays, peer, _tag(tag), flags, None, before, None)


def receive(
    group: Group,
    mode: Mode,
    arrays: tuple[Array, ...],
    source: int | None,
    tag: int | None,
    plan: Plan = BYTES,
    flags: Flag = Flag.NONE,
    result: object = None,
    after: Callable[[Any], object] | None = None,
) -> Any:
    """Receive into contiguous arrays. The outcome is `after(result)`, or `result`.

    Once a request has ended, its `_source` is the sender's index in the group, and it has
    `_tag` and `_received` bytes. Until it is matched, `_cancel()` withdraws it.
    """
    peer = _ANY if source is None else group.partner(source, "source")
    wanted = _ANY if tag is None else _tag(tag)
    return group.message(mode, plan, _RECV, arrays, peer, wanted, flags, result, None, after)


def send_array(group: Group, mode: Mode, x: object, dest: int, tag: int) -> Any:
    array = as_input(x)
    plan = _plan(array.dtype, array.shape[1:])
    if not array.flags.c_contiguous:
        array = np.ascontiguousarray(array)
    return send(group, mode, (array,), dest, tag, plan)


def receive_array(
    group: Group, mode: Mode, out: object, source: int | None, tag: int | None
) -> Any:
    hint = "it is recv(out, source), and comm.objects.recv(source) needs no array"
    array, after = as_output(out, hint=hint), None
    plan = _plan(array.dtype, array.shape[1:])
    if not array.flags.c_contiguous:
        staging = Staging(reduces=False)
        array = staging.copy_out(array, None)
        _, after = staging.hooks(out)
    return receive(group, mode, (array,), source, tag, plan, _NO_FLAGS, out, after)


def check_envelope(group: Group, dest: int, tag: int) -> None:
    group.partner(dest, "dest")
    _tag(tag)


@lru_cache(maxsize=256)
def _plan(dtype: np.dtype[Any], row_shape: tuple[int, ...]) -> Plan:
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
