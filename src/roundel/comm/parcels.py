"""Move Python values as bytes: a pickle, and beside it each large buffer, from where it lies."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import Array
from .calls import Description
from .group import Root

if TYPE_CHECKING:
    from .collectives import Collectives

_APART_FROM = 64 * 1024
_ENVELOPE = 512
_ALIGNMENT = 64
_NOTHING = np.empty(0, np.uint8)
_PADDING = np.zeros(_ALIGNMENT, np.uint8)


def pack(value: object) -> list[Array]:
    """The pickle of `value`, and then the buffers that it leaves out."""
    buffers: list[Array] = []

    def keep_inside(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes >= _APART_FROM:
            buffers.append(np.frombuffer(raw, np.uint8))
        return raw.nbytes < _APART_FROM

    try:
        text = pickle.dumps(value, 5, buffer_callback=keep_inside)
    except (pickle.PicklingError, AttributeError):  # a lambda, or a class of a notebook
        import cloudpickle  # type: ignore[import-untyped]

        buffers.clear()
        text = cloudpickle.dumps(value, 5, buffer_callback=keep_inside)
    return [np.frombuffer(text, np.uint8), *buffers]


def unpack(parts: Sequence[Array]) -> Any:
    return pickle.loads(parts[0].data, buffers=[part.data for part in parts[1:] if len(part)])


def as_message(value: object) -> tuple[Array, ...]:
    """The pieces of one message: the number of parts, their lengths, and the parts, aligned."""
    parts = pack(value)
    head = struct.pack(f"{len(parts) + 1}Q", len(parts), *map(len, parts))
    pieces = [np.frombuffer(head, np.uint8), parts[0]]
    end = len(head) + len(parts[0])
    for part in parts[1:]:
        pieces += [_PADDING[: -end % _ALIGNMENT], part]
        end += -end % _ALIGNMENT + len(part)
    return tuple(pieces)


def from_message(message: Array) -> Any:
    (count,) = struct.unpack_from("Q", message.data)
    parts: list[Array] = []
    end = 8 * (count + 1)
    for length in struct.unpack_from(f"{count}Q", message.data, 8):
        start = end + (-end % _ALIGNMENT if parts else 0)
        end = start + length
        parts.append(message[start:end])
    return unpack(parts)


def exchange(
    flat: Collectives[Any], collective: str, values: Sequence[object], root: Root = 0
) -> list[Any]:
    """Run a collective that only moves data, with a value for each block. Returns those received.

    Small values take one call, in envelopes of a fixed size. Otherwise one call carries the
    lengths, and a further one the n-th part of every value.
    """
    parcels = [pack(value) for value in values]
    sides = Description(flat._style, collective, root).sides
    incoming = sides[1].blocks if sides[1].held and not (collective == "bcast" and values) else 0
    small = all(len(parts) == 1 and len(parts[0]) <= _ENVELOPE - 8 for parts in parcels)
    rounds = 0 if small else max(map(len, parcels))

    def move(sent: Array, width: int) -> Array:
        received = np.empty((incoming, width), sent.dtype)
        keywords = {} if collective.startswith("all") else {"root": root}
        if collective == "bcast":
            flat.bcast(sent if values else received, root=root)
        else:
            getattr(flat, collective)(sent, received, **keywords)
        return received

    if collective != "bcast":  # there the one envelope tells everybody
        rounds = _most(flat, rounds)
    if collective == "bcast" or not rounds:
        envelopes = np.zeros((len(parcels), _ENVELOPE), np.uint8)
        for envelope, parts in zip(envelopes, parcels, strict=True):
            struct.pack_into("Q", envelope.data, 0, rounds)
            if not rounds:
                envelope[8 : 8 + len(parts[0])] = parts[0]
        heard = move(envelopes, _ENVELOPE)
        if incoming:
            (rounds,) = struct.unpack_from("Q", heard[0].data)
        if collective == "bcast" and flat._group.setting.first_group:
            rounds = _most(flat, rounds)  # the root's group mates hear nothing
        if not rounds:
            return [pickle.loads(envelope[8:].data) for envelope in heard]

    for parts in parcels:
        parts += [_NOTHING] * (rounds - len(parts))
    lengths = move(np.array([[len(part) for part in parts] for parts in parcels], np.int64), rounds)
    arrived = [[np.empty(length, np.uint8) for length in row] for row in lengths.tolist()]
    for index in range(rounds):
        inputs, outputs = (tuple(parts[index] for parts in side) for side in (parcels, arrived))
        if collective == "bcast":
            call = Description(flat._style, "bcast", root).of_blocks((), inputs or outputs)
        else:
            call = Description(flat._style, f"{collective}v", root).of_blocks(inputs, outputs)
        flat._run(call)
    return [unpack(parts) for parts in arrived]


def _most(flat: Collectives[Any], value: int) -> int:
    """The largest `value` of any rank, in either group."""
    for _ in range(2 if flat._group.setting.first_group else 1):
        value = max(value, int(flat.allreduce(np.array([value]), np.empty(1, int), op="max")[0]))
    return value
