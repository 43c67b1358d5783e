"""A remark says how a rank thinks of bytes that it sends or receives.

It travels in spare bits of every packet's head. Ranks whose remarks differ still exchange their
bytes, as MPI would, but the receiver is told. Zero is no remark, and suits any other.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import MismatchError
from .warning import warn

_NAMES = (
    *("", "a pickled object", "int16", "int32", "int64", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "float128", "complex64", "complex128", "complex256"),
)
_ALIKE = {
    **{f"uint{bits}": f"int{bits}" for bits in (16, 32, 64)},
    **{f"complex{2 * bits}": f"float{bits}" for bits in (32, 64, 128)},
}
"""Programs mix these on purpose."""
_ORDERS = "", "C order", "Fortran order"
_PER_ORDER = 32
_CODES = {
    np.dtype(name): code for code, name in enumerate(_NAMES) if code > 1 and hasattr(np, name)
}

OBJECT = 1


def of(dtype: np.dtype[Any] | None, array: object = None) -> int:
    """For items of `dtype`, in the order of `array`. Single bytes and records get none."""
    code = 0 if dtype is None else _CODES.get(dtype, 0)
    if code and isinstance(array, np.ndarray) and array.flags.fnc:
        return code + 2 * _PER_ORDER
    is_in_c_order = isinstance(array, np.ndarray) and not array.flags.f_contiguous
    return code + _PER_ORDER * bool(code and is_in_c_order)


def name(remark: int) -> str:
    return _NAMES[remark % _PER_ORDER]


def clash(sent: int, received: int) -> tuple[str, str] | None:
    """What one is and what the other, if that is almost surely a mistake."""
    if not (sent and received):
        return None
    a, b = name(sent), name(received)
    if _ALIKE.get(a, a) != _ALIKE.get(b, b):
        return a, b
    a, b = _ORDERS[sent // _PER_ORDER], _ORDERS[received // _PER_ORDER]
    return (f"an array in {a}", f"one in {b}") if a and b and a != b else None


def judge(sent: int, received: int, sender: str, call: str, has_failed: bool = False) -> bool:
    """Warn of a clash, or raise if it is between an object and numbers. True if there is one."""
    if not (found := clash(sent, received)):
        return False
    text = f"in {call}, {sender} sends {found[0]}, and this rank receives it as {found[1]}."
    if OBJECT in (sent, received):
        raise MismatchError(f"{text}\nA lower-case send needs recv, and Send needs Recv.")
    if not has_failed:
        outcome = "scrambled" if "order" in found[0] else "garbage"
        warn(f"{text} The bytes are copied as they lie, so the values come out {outcome}.")
    return True
