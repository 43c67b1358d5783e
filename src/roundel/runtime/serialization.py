"""Move Python values as bytes: a pickle, and beside it each large buffer, from where it lies."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import Array
from .group import Root

if TYPE_CHECKING:
    from ..comm.collectives import Collectives

_APART_FROM = 64 * 1024
_ALIGNMENT = 64
_NOTHING = np.empty(0, np.uint8)
_PADDING = np.zeros(_ALIGNMENT, np.uint8)

_HEAD = struct.Struct("QQ")
"""A number of parts, and the length of the first, which is the pickle."""
_ENVELOPE = 512
_ROOM = _ENVELOPE - _HEAD.size


def _dump(value: object) -> tuple[bytes, list[Array]]:
    """The pickle of `value`, and the buffers that it leaves out."""
    buffers: list[Array] = []

    def keep_inside(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes >= _APART_FROM:
            buffers.append(np.frombuffer(raw, np.uint8))
        return raw.nbytes < _APART_FROM

    try:
        return pickle.dumps(value, 5, buffer_callback=keep_inside), buffers
    except (pickle.PicklingError, AttributeError):  # a lambda, or a class of a notebook
        import cloudpickle  # type: ignore[import-untyped]

        buffers.clear()
        return cloudpickle.dumps(value, 5, buffer_callback=keep_inside), buffers


def pack(value: object) -> list[Array]:
    """The pickle of `value`, and then the buffers that it leaves out."""
    text, buffers = _dump(value)
    return [np.frombuffer(text, np.uint8), *buffers]


def unpack(parts: Sequence[Array]) -> Any:
    return pickle.loads(parts[0].data, buffers=[part.data for part in parts[1:] if len(part)])


def as_message(value: object) -> tuple[Array, ...]:
    """The pieces of one message: the number of parts, their lengths, and the parts, aligned."""
    text, buffers = _dump(value)
    if not buffers and len(text) < _APART_FROM:
        return (np.frombuffer(_HEAD.pack(1, len(text)) + text, np.uint8),)
    head = struct.pack(f"{len(buffers) + 2}Q", len(buffers) + 1, len(text), *map(len, buffers))
    pieces = [np.frombuffer(head, np.uint8), np.frombuffer(text, np.uint8)]
    end = len(head) + len(text)
    for part in buffers:
        pieces += [_PADDING[: -end % _ALIGNMENT], part]
        end += -end % _ALIGNMENT + len(part)
    return tuple(pieces)


def from_message(message: Array) -> Any:
    data = message.data
    count, _ = _HEAD.unpack_from(data)
    if count == 1:
        return pickle.loads(data[_HEAD.size :])
    parts: list[Array] = []
    end = 8 * (count + 1)
    for length in struct.unpack_from(f"{count}Q", data, 8):
        start = end + (-end % _ALIGNMENT if parts else 0)
        end = start + length
        parts.append(message[start:end])
    return unpack(parts)


def exchange(
    flat: Collectives[Any], collective: str, values: Sequence[object], root: Root = 0
) -> list[Any]:
    """Run a collective that only moves data, with a value for each block. Gives those received."""
    if type(root) is not int:
        return _Post(flat, collective, root).exchange(values)
    helpers, key = flat._group.helpers, (flat, collective, root)
    post: _Post | None = helpers.get(key)
    if post is None:
        post = helpers[key] = _Post(flat, collective, root)
    return post.exchange(values)


class _Post:
    """The envelopes for the values of one collective with one root.

    An envelope has a fixed size, and small values need no more than the call that moves those.
    Otherwise a further call carries the n-th part of every value.
    """

    def __init__(self, flat: Collectives[Any], collective: str, root: Root) -> None:
        self._flat, self._collective = flat, collective
        call = flat._describe(collective, root)
        outgoing, incoming = (side.blocks * side.held for side in call.sides)
        if collective == "bcast" and call.is_root:
            outgoing, incoming = 1, 0
        self._uneven = call if collective == "bcast" else flat._describe(f"{collective}v", root)
        self._all_hear = not call.inter and collective != "gather"
        self._run = getattr(flat, collective)
        if call.definition.rooted:
            self._run = partial(self._run, root=root)
        self._sent = np.zeros((outgoing, _ENVELOPE), np.uint8)
        self._received = np.zeros((incoming, _ENVELOPE), np.uint8)
        self._outbox = [envelope.data for envelope in self._sent]
        self._inbox = [envelope.data for envelope in self._received]
        self._number = np.zeros(1, np.int64)

    def exchange(self, values: Sequence[object]) -> list[Any]:
        dumps = [_dump(value) for value in values]
        rounds = 0
        for text, buffers in dumps:
            if buffers or len(text) > _ROOM:
                rounds = max(rounds, 1 + len(buffers))
        for envelope, (text, _) in zip(self._outbox, dumps, strict=True):
            _HEAD.pack_into(envelope, 0, rounds, len(text))
            if not rounds:
                envelope[_HEAD.size : _HEAD.size + len(text)] = text
        self._move(self._sent, self._received)
        for envelope in self._inbox:
            rounds = max(rounds, _HEAD.unpack_from(envelope)[0])
        if not self._all_hear:
            rounds = self._most(rounds)
        if rounds:
            return self._exchange_parts(dumps, rounds)
        return [pickle.loads(envelope[_HEAD.size :]) for envelope in self._inbox]

    def _exchange_parts(self, dumps: list[tuple[bytes, list[Array]]], rounds: int) -> list[Any]:
        parcels = [
            [np.frombuffer(text, np.uint8), *buffers, *[_NOTHING] * (rounds - 1 - len(buffers))]
            for text, buffers in dumps
        ]
        lengths = [[_HEAD.unpack_from(envelope)[1]] for envelope in self._inbox]
        if rounds > 1:
            heard = np.empty((len(lengths), rounds), np.int64)
            self._move(np.array([[*map(len, parts)] for parts in parcels], np.int64), heard)
            lengths = heard.tolist()
        arrived = [[np.empty(length, np.uint8) for length in row] for row in lengths]
        for index in range(rounds):
            inputs = tuple([parts[index] for parts in parcels])
            outputs = tuple([parts[index] for parts in arrived])
            if self._collective == "bcast":
                inputs, outputs = (), inputs or outputs
            self._flat._run(self._uneven.of_blocks(inputs, outputs))
        return [unpack(parts) for parts in arrived]

    def _move(self, sent: Array, received: Array) -> None:
        if self._collective == "bcast":
            self._run(sent if len(sent) else received)
        else:
            self._run(sent, received)

    def _most(self, value: int) -> int:
        """The largest `value` of any rank, in either group."""
        number = self._number
        for _ in range(2 if self._uneven.inter else 1):
            number[0] = value
            value = max(value, self._flat.allreduce(number, number, op="max").item())
        return value
