"""Start one send, receive or probe."""

from __future__ import annotations

from operator import index
from typing import Any

import numpy as np

from ...comm.arrays import Array
from ...comm.group import Mode
from ...comm.messages import BYTES, MAX_TAG, Flag
from ...errors import MismatchError
from ...schedule.steps import RECV, SEND
from .constants import ANY_SOURCE, ANY_TAG, ERR_TAG, PROC_NULL
from .cores import Core
from .errors import error, mismatch
from .pending import Pending, Receiving, Sending
from .specs import Block, Spec, block_of

# Looking a member up in its enum costs a good part of a short message's time.
BLOCKING, NONBLOCKING, PERSISTENT = Mode
STANDARD, SYNCHRONOUS, ALLOCATES, PEEKS = Flag.NONE, Flag.SYNCHRONOUS, Flag.ALLOCATES, Flag.PEEKS
_MAY_BE_SHORT = Flag.MAY_BE_SHORT
_ANY = -1


def post_send(
    core: Core, mode: Mode, data: Array, dest: int, tag: int, flags: Flag = STANDARD
) -> Any:
    """The engine's request, or None if there is nothing to wait for."""
    group = core.group
    if dest == PROC_NULL:
        return None
    peer = core.peer(dest, "dest")
    try:
        return group.message(
            mode, BYTES, SEND, (data,), peer, checked(tag), flags, None, None, None
        )
    except MismatchError:  # in MPI only the receiver hears that a message didn't fit
        return None


def post_receive(
    core: Core,
    mode: Mode,
    arrays: tuple[Array, ...],
    source: int,
    tag: int,
    flags: Flag,
    after: Any = None,
) -> Any:
    group = core.group
    if source == PROC_NULL:
        return None
    peer = _ANY if source == ANY_SOURCE else core.peer(source, "source")
    wanted = _ANY if tag == ANY_TAG else checked(tag)
    try:
        return group.message(mode, BYTES, RECV, arrays, peer, wanted, flags, None, None, after)
    except MismatchError as found:
        raise mismatch(found) from None


def checked(tag: int) -> int:
    if not 0 <= index(tag) <= MAX_TAG:
        raise error(ERR_TAG, f"tag is {tag}, but tags run from 0 to {MAX_TAG}")
    return tag


def block_for(peer: int, spec: Spec, writable: bool) -> Block:
    """The buffer of a message to or from PROC_NULL is not even looked at."""
    return _NO_BLOCK if peer == PROC_NULL else block_of(spec, writable)


def sending(
    core: Core, mode: Mode, spec: Spec, dest: int, tag: int, flags: Flag = STANDARD
) -> Pending:
    block = block_for(dest, spec, False)
    data = block.contiguous()
    pending = Sending(post_send(core, mode, data, dest, tag, flags), mode is PERSISTENT)
    if mode is PERSISTENT and block.array is None:
        pending.before = [lambda: block.pack(data)]
    return pending


def buffering(core: Core, mode: Mode, spec: Spec, dest: int, tag: int) -> Pending:
    """A buffered send ends at once. The engine completes the send of the copy."""
    block = block_for(dest, spec, False)
    pending = Pending(None, mode is PERSISTENT)
    pending.before = [lambda: post_send(core, NONBLOCKING, block.packed(), dest, tag)]
    if mode is not PERSISTENT:
        pending.before[0]()
    return pending


def receiving(core: Core, mode: Mode, block: Block, source: int, tag: int) -> Receiving:
    """In blocking mode this has ended, and has no envelope."""
    array, after = block.array, None
    if array is None:
        scratch = array = np.empty(block.nbytes, np.uint8)
        mode = mode or NONBLOCKING

        def after(_: object) -> None:  # the engine runs this even if the request was freed
            block.unpack(scratch[: request._received])

    request = post_receive(core, mode, (array,), source, tag, _MAY_BE_SHORT, after)
    return _receiving(core, request, mode is PERSISTENT)


def probing(core: Core, source: int, tag: int, flags: Flag) -> Receiving:
    """A receive without a buffer, which either allocates one or only peeks."""
    return _receiving(core, post_receive(core, NONBLOCKING, (), source, tag, flags), False)


def matches_now(pending: Receiving) -> bool:
    """Whether a probe has met a message. If not, it is withdrawn."""
    if not pending.ended():
        pending.cancel()
    return not pending.cancelled


def _receiving(core: Core, request: Any, persistent: bool) -> Receiving:
    pending = Receiving(request, persistent)
    pending.first_partner = core.first_partner
    return pending


_NO_BLOCK = block_of(b"", False)
