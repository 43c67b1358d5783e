"""Start one send, receive or probe."""

from __future__ import annotations

from operator import index
from typing import Any

import numpy as np

from ....engine._packing import view_of_numbers
from ....errors import MismatchError
from ....runtime.arrays import Array
from ....runtime.group import Mode
from ....runtime.messages import BYTES, MAX_TAG, Flag
from ....schedule.steps import RECV, SEND
from ..base.constants import ANY_SOURCE, ANY_TAG, ERR_RANK, ERR_TAG, PROC_NULL
from ..base.errors import error, mismatch
from ..datatypes.shortcuts import bare
from ..datatypes.specs import Block, Spec, block_of
from ..groups.comm_base import CommImpl
from .pending import Pending, Receiving, Sending, polled

# Looking a member up in its enum costs a good part of a short message's time.
BLOCKING, NONBLOCKING, PERSISTENT = Mode
STANDARD, SYNCHRONOUS, ALLOCATES, PEEKS = Flag.NONE, Flag.SYNCHRONOUS, Flag.ALLOCATES, Flag.PEEKS
_MAY_BE_SHORT = Flag.MAY_BE_SHORT
_ANY = ANY_TAG  # the engine's wildcard for a source too


def post_send(
    impl: CommImpl, mode: Mode, data: Array, dest: int, tag: int, flags: Flag = STANDARD
) -> Any:
    """The engine's request, or None if there is nothing to wait for."""
    group = impl.group
    if dest == PROC_NULL:
        return None
    if not (0 <= dest < impl.partners and 0 <= tag <= MAX_TAG):
        check_envelope(impl, dest, tag)
    peer = dest + impl.first_partner
    try:
        return group.message(mode, BYTES, SEND, (data,), peer, tag, flags, None, None, None)
    except MismatchError:  # in MPI only the receiver hears that a message didn't fit
        return None


def post_receive(
    impl: CommImpl,
    mode: Mode,
    arrays: tuple[Array, ...],
    source: int,
    tag: int,
    flags: Flag,
    after: Any = None,
) -> Any:
    group = impl.group
    if source == PROC_NULL:
        return None
    if not ((0 <= source < impl.partners or source == ANY_SOURCE) and ANY_TAG <= tag <= MAX_TAG):
        check_envelope(impl, 0 if source == ANY_SOURCE else source, 0 if tag == ANY_TAG else tag)
    peer = _ANY if source == ANY_SOURCE else source + impl.first_partner
    try:
        return group.message(mode, BYTES, RECV, arrays, peer, tag, flags, None, None, after)
    except MismatchError as found:
        raise mismatch(found) from None


def check_envelope(impl: CommImpl, rank: int, tag: int) -> None:
    if rank != PROC_NULL and not 0 <= index(rank) < impl.partners:
        raise error(ERR_RANK, f"there is no rank {rank}; the ranks are 0 to {impl.partners - 1}")
    if rank != PROC_NULL and not 0 <= index(tag) <= MAX_TAG:
        raise error(ERR_TAG, f"tag is {tag}, but tags run from 0 to {MAX_TAG}")


def block_for(peer: int, spec: Spec, writable: bool) -> Block:
    """The buffer of a message to or from PROC_NULL is not even looked at."""
    return _NO_BLOCK if peer == PROC_NULL else block_of(spec, writable)


def outgoing(dest: int, spec: Spec) -> Array:
    """The bytes of a message that is sent once."""
    data = view_of_numbers(bare(spec))
    return block_for(dest, spec, False).contiguous() if data is None else data


def sending_again(
    impl: CommImpl, spec: Spec, dest: int, tag: int, flags: Flag = STANDARD
) -> Pending:
    block = block_for(dest, spec, False)
    data = block.contiguous()
    pending = Sending(post_send(impl, PERSISTENT, data, dest, tag, flags), True)
    if block.array is None:
        pending.before = [lambda: block.pack(data)]
    return pending


def buffering(impl: CommImpl, mode: Mode, spec: Spec, dest: int, tag: int) -> Pending:
    """A buffered send ends at once. The engine completes the send of the copy."""
    block = block_for(dest, spec, False)
    pending = Pending(None, mode is PERSISTENT)
    pending.before = [lambda: post_send(impl, NONBLOCKING, block.packed(), dest, tag)]
    if mode is not PERSISTENT:
        pending.before[0]()
    return pending


def receive_into(impl: CommImpl, mode: Mode, spec: Spec, source: int, tag: int) -> Any:
    """The engine's request, or None if there is nothing to wait for."""
    array = view_of_numbers(bare(spec))
    if array is None or not array.flags.writeable:
        block = block_for(source, spec, True)
        if block.array is None:
            return _receive_packed(impl, mode, block, source, tag)
        array = block.array
    return post_receive(impl, mode, (array,), source, tag, _MAY_BE_SHORT)


def _receive_packed(impl: CommImpl, mode: Mode, block: Block, source: int, tag: int) -> Any:
    packed = np.empty(block.nbytes, np.uint8)
    mode = NONBLOCKING if mode is BLOCKING else mode  # only a request tells how much came

    def unpack(_: object) -> None:  # the engine runs this even if the program frees the request
        block.unpack(packed[: request._received])

    request = post_receive(impl, mode, (packed,), source, tag, _MAY_BE_SHORT, unpack)
    return request


def probing(impl: CommImpl, source: int, tag: int, flags: Flag) -> Receiving:
    """A receive without a buffer, which either allocates one or only peeks."""
    return Receiving(post_receive(impl, NONBLOCKING, (), source, tag, flags))


def matches_now(pending: Receiving) -> bool:
    """Whether a probe has met a message. If not, it is withdrawn."""
    if not pending.ended():
        pending.cancel()
    return polled(not pending.cancelled)


_NO_BLOCK = block_of(b"", False)
