"""Let a message tell its dtype and its shape, to a probe or to a receive with no `out`.

Both are in the text of its signature. A dtype with no short name, such as a record's, travels once
as an annex of that text.
"""

from __future__ import annotations

import math
import pickle
import zlib
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..engine.native import Engine, Plan, annexes
from .arrays import Array, dtype_name
from .signatures import DESCRIBED, PROBE, Signature, describe_form, digest

ANY_ARRAY = Plan(None, DESCRIBED, Signature("", dtype="any dtype").packed()[1])
"""For a receive that takes an array of any form."""
ANY_MESSAGE = Plan(None, *Signature(PROBE).packed())
"""For a probe."""


class Envelope(NamedTuple):
    """A message that waits for its receive. A Python object has no dtype and no shape."""

    source: int
    tag: int
    dtype: np.dtype[Any] | None
    shape: tuple[int, ...] | None


@lru_cache(maxsize=256)
def plan_for(dtype: np.dtype[Any], row_shape: tuple[int, ...]) -> Plan:
    """For messages that fit only an array of this dtype, with such rows."""
    whole, text = Signature(
        "",
        form=_name(dtype),
        scale=f"1/{dtype.itemsize * math.prod(row_shape)}",
        row_shape="".join(f", {length}" for length in row_shape),
        dtype=dtype_name(dtype),
    ).packed()
    return Plan(None, DESCRIBED | whole, text)


@lru_cache(maxsize=256)
def annex_for(dtype: np.dtype[Any]) -> bytes:
    name = _name(dtype)
    if not name.startswith("#"):
        return b""
    return name.encode() + zlib.compress(pickle.dumps(np.lib.format.drop_metadata(dtype)))


def reader(engine: Engine) -> Callable[[bytes], Array]:
    """Gives an array with no rows, but with the form that a signature's text describes."""
    return lru_cache(maxsize=64)(partial(_sample, engine))


def _name(dtype: np.dtype[Any]) -> str:
    return describe_form(dtype, ()) or f"#{digest(dtype_name(dtype)):016x}"


def _sample(engine: Engine, text: bytes) -> Array:
    signature = Signature.unpack(text)
    name = signature.form.encode()
    if name.startswith(b"#"):
        found = (annex[len(name) :] for annex in annexes(engine) if annex.startswith(name))
        dtype = next((pickle.loads(zlib.decompress(annex)) for annex in found), None)
    else:
        dtype = signature.form
    if dtype is None or not signature.dtype:  # the text was cut before the end of the shape
        raise TypeError(
            "the dtype or the shape of this message takes too long to describe; "
            "it needs a recv with `out`"
        )
    return np.empty((0, *map(int, signature.row_shape.split(", ")[1:])), dtype)
