"""The one format in which Python values travel.

A value is one message, which is its plain pickle. Only if it holds large buffers do those stay out
of the pickle, and travel from where they lie. The message is then a *frame*:

    zero, the number of parts, and the length of each    as 64-bit numbers
    the pickle, and then each buffer                     each from a multiple of 64 bytes on

A value that is one contiguous, writable array of numbers needs no pickle. Its message is a frame of
no parts, followed by NumPy's type number, the shape and the items.

engine/binding/values.c deals with those and with short pickles, and calls a codec for the rest.
"""

from __future__ import annotations

import io
import pickle
import struct
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from ..engine.native import Buffer, Layout, address_of
from .arrays import Array

_LARGE = 64 * 1024
_ALIGNMENT = 64
_PADDING = np.zeros(_ALIGNMENT, np.uint8)
_START = struct.Struct("QQ")


class Codec:
    """`dumps` gets the protocol too, unless that is None."""

    __slots__ = ("dumps", "loads", "out_of_band", "protocol")

    def __init__(
        self,
        dumps: Callable[..., bytes] = pickle.dumps,
        loads: Callable[..., Any] = pickle.loads,
        protocol: int | None = 5,
        out_of_band: bool = True,
    ) -> None:
        self.dumps, self.loads, self.protocol = dumps, loads, protocol
        self.out_of_band = out_of_band

    def dump_again(self, value: object, error: Exception) -> bytes | Buffer:
        """What to send after `dumps` has raised."""
        raise error

    def frame(self, text: bytes, buffers: list[pickle.PickleBuffer]) -> Buffer:
        views = memoryview(text), *(buffer.raw() for buffer in buffers)
        parts = [np.frombuffer(view, np.uint8) for view in views]
        pieces = [np.array([0, len(parts), *map(len, parts)], np.uint64).view(np.uint8)]
        end = len(pieces[0])
        for part in parts:
            pieces += [_PADDING[: -end % _ALIGNMENT], part]
            end += -end % _ALIGNMENT + len(part)
        runs = [(address_of(piece), len(piece)) for piece in pieces if len(piece)]
        return Buffer(pieces, 0, 1, Layout(0, (), np.array(runs, np.int64)))

    def load(self, message: Array) -> Any:
        data = message.data
        if self.loads is not pickle.loads:  # others, such as json's, take only bytes
            return self.loads(bytes(data))
        if data[0]:
            return pickle.loads(data)
        _, count = _START.unpack_from(data)
        parts, end = [], _START.size + 8 * count
        for length in struct.unpack_from(f"{count}Q", data, _START.size):
            start = end + -end % _ALIGNMENT
            parts.append(data[start : (end := start + length)])
        return pickle.loads(parts[0], buffers=parts[1:])


class _AnyValue(Codec):
    """It takes a lambda too, and a class of a notebook."""

    __slots__ = ()

    def dump_again(self, value: object, error: Exception) -> bytes | Buffer:
        if not isinstance(error, pickle.PicklingError | AttributeError):
            raise error
        from .classes import Pickler  # only now, since cloudpickle is slow to import

        large: list[pickle.PickleBuffer] = []

        def keep_inside(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes >= _LARGE:
                large.append(buffer)
            return buffer.raw().nbytes < _LARGE

        Pickler(file := io.BytesIO(), 5, keep_inside).dump(value)
        text = file.getvalue()
        return self.frame(text, large) if large else text


class Deferring(Codec):
    """It sends as another codec does. What comes is unpickled only by `finish`."""

    __slots__ = ("_codec",)

    def __init__(self, codec: Codec) -> None:
        self._codec = codec

    # A program may change the other codec.
    dumps = property(attrgetter("_codec.dumps"))
    protocol = property(attrgetter("_codec.protocol"))
    out_of_band = property(attrgetter("_codec.out_of_band"))

    def loads(self, data: bytes) -> Any:
        return partial(self._codec.loads, data)

    def dump_again(self, value: object, error: Exception) -> bytes | Buffer:
        return self._codec.dump_again(value, error)

    def load(self, message: Array) -> Any:
        return partial(self._codec.load, message)

    @staticmethod
    def finish(received: object) -> Any:
        """The engine has already loaded a value that needs no pickle."""
        return received() if isinstance(received, partial) else received


CODEC = _AnyValue()
