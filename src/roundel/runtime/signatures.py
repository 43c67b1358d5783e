"""A signature says what kind of call an operation is. Every message carries its hash."""

from __future__ import annotations

from _blake2 import blake2b  # hashlib would load OpenSSL, which slows every start
from typing import Any, NamedTuple

import numpy as np

_SEPARATOR = "\x1f"
_TEXT_BYTES = 248  # RD_TEXT
_HASHED = 1 << 63
"""An extent with this bit is a hash of uneven counts. Any other is the bytes of a block."""
_NO_AXES = 1 << 62
"""In the extent of a message, for an array with no axes."""
DESCRIBED = 1 << 63  # RD_DESCRIBED
_LONGEST_FORM = 100

PROBE = "probe"
"""The call in the signature of a receive that only looks. Other messages leave out their verb."""
OPEN = "sizes with the data"
"""The algorithm in the signature of a call whose messages tell their lengths."""


def digest(text: str) -> int:
    """63 bits, and never zero."""
    hashed = blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(hashed) >> 1 or 1


class Signature(NamedTuple):
    """The fields are text, and empty where they don't apply."""

    collective: str
    mode: str = ""
    root: str = ""
    form: str = ""
    """The dtype and the shape of a row for a receiver that lacks them, from `describe_form`."""
    options: str = ""
    """Further arguments that all ranks must share, as in "axis=1"."""
    scale: str = ""
    """Rows of the array that is shown per byte of extent, as "blocks/row bytes"."""
    row_shape: str = ""
    """The lengths that follow that of the rows; or all, with a star for the rows if they count."""
    algorithm: str = ""
    op: str = ""
    dtype: str = ""

    def packed(self) -> tuple[int, bytes]:
        """The hash, which covers all, and the text for error messages, which may be cut short."""
        text = _SEPARATOR.join(self)
        return digest(text), text.encode(errors="replace")[:_TEXT_BYTES]

    def described(self) -> tuple[int, bytes]:
        """As `packed`, for a call whose receivers may leave out the dtype and all that follows."""
        whole, text = self.packed()
        call = digest(repr((self.collective, self.mode, self.root, self.algorithm))) >> 32 << 32
        return DESCRIBED | call | (whole % 2**32 or 1) * bool(self.dtype), text

    @classmethod
    def unpack(cls, text: bytes) -> Signature:
        fields = text.rstrip(b"\0").decode(errors="ignore").split(_SEPARATOR)
        return cls(*fields[: len(cls._fields)])

    def rows(self, extent: int) -> str:
        blocks, _, row_bytes = self.scale.partition("/")
        if not row_bytes or extent & _HASHED or not int(blocks) * int(row_bytes):
            return ":"
        return str(extent % _NO_AXES * int(blocks) // int(row_bytes))

    def show(self, extent: int, *, algorithm: bool = False) -> str:
        """The call as its caller might have written it."""
        if not self.collective:
            return "another call"
        arguments = []
        if self.dtype:
            shape = self.row_shape if self.row_shape[:1].strip(",") else f"*{self.row_shape}"
            arguments.append(f"{self.dtype}[{shape.replace('*', self.rows(extent))}]")
        if self.options:
            arguments.append(self.options)
        if self.op:
            arguments.append(f"op={self.op}")
        if self.root:
            arguments.append(f"root={self.root}")
        if algorithm:
            arguments.append(f"algorithm={self.algorithm}")
        return f"{self.mode}{self.collective}({', '.join(arguments)})"


def describe_form(dtype: np.dtype[Any], row_shape: tuple[int, ...]) -> str:
    """A short text for `read_form`, or none for records and other intricate or empty rows."""
    text = " ".join([dtype.str, *map(str, row_shape)])
    simple = dtype.kind in "biufcmMSU" and dtype.isbuiltin < 2 and dtype.itemsize and all(row_shape)
    return text if simple and len(text) <= _LONGEST_FORM else ""


def read_form(text: str) -> tuple[np.dtype[Any], tuple[int, ...]] | None:
    if not text:
        return None
    dtype, *lengths = text.split()
    return np.dtype(dtype), tuple(map(int, lengths))
