"""Operators: what `op=` may be, and how each is applied."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..engine.native import Plan, in_plain_float_mode
from .arrays import Array, native
from .fingerprints import fingerprint, holds_function

Function: TypeAlias = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Op:
    """An associative `function(a, b)` over whole rows, and whether it commutes.

    One that commutes may be applied in any order, which allows more algorithms.
    """

    function: Function
    commutative: bool = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"Op takes a function of two arrays, not {self.function!r}")

    def __call__(self, a: Any, b: Any) -> Any:
        return self.function(a, b)


OpLike: TypeAlias = "np.ufunc | str | Op | Function"

NAMED = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum, "mean": np.add}
# By identity, since a caller's function need not be hashable. `sum(a, b)` would even run.
_LOOK_ALIKES = {
    id(function): function.__name__
    for function in (sum, min, max, np.sum, np.prod, np.min, np.max, np.mean)
}

_LOGICAL = {np.logical_and, np.logical_or, np.logical_xor}
# These commute, and their compiled loops can run without the GIL, unless they raise.
_NATIVE = {
    *(np.add, np.multiply, np.minimum, np.maximum, np.fmin, np.fmax),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, *_LOGICAL),
    *(np.gcd, np.lcm, np.hypot, np.logaddexp, np.logaddexp2),
}
# As `enum rd_half_type` and `enum rd_half_operator`.
_HALF_TYPES = {"float16": 0, "bfloat16": 1}
_HALF_OPERATORS: dict[np.ufunc, int] = {np.add: 0, np.multiply: 1}


class Operator(NamedTuple):
    """An `op` argument, checked against a dtype."""

    function: Function
    name: str
    commutative: bool
    elementwise: bool
    mean: bool = False
    settings: str = ""
    """Those of its `Fingerprint`."""

    def attach(self, plan: Plan, dtype: np.dtype[Any], row_shape: tuple[int, ...]) -> None:
        """Give a plan a compiled loop if there is one, and else a callback."""
        if not self.elementwise:
            plan.use_callback(partial(in_plain_float_mode, _apply_to_rows, self, dtype, row_shape))
            return
        ufunc = self.function
        assert isinstance(ufunc, np.ufunc)
        half = _HALF_TYPES.get(dtype.name, -1), _HALF_OPERATORS.get(ufunc, -1)
        if not (
            ufunc in _NATIVE and not _may_raise(ufunc, dtype) and plan.use_loop(ufunc, dtype, *half)
        ):
            plan.use_callback(partial(in_plain_float_mode, _apply_to_items, ufunc, dtype))


def resolve(op: OpLike | None, dtype: np.dtype[Any]) -> Operator:
    if isinstance(op, np.ufunc) and holds_function(op):  # which no cache may keep alive
        _resolve_builtin.__wrapped__(op, dtype)
        name, settings = fingerprint(op)
        return Operator(partial(_apply_in_place, op), name, False, False, False, settings)
    if isinstance(op, (str, np.ufunc)):
        return _resolve_builtin(op, dtype)
    if isinstance(op, Op):
        inner = resolve(op.function, dtype)
        return inner._replace(commutative=True) if op.commutative else inner
    if not callable(op):
        raise TypeError(f"op must be a ufunc, a name such as 'sum' or a function, not {op!r}")
    if meant := _LOOK_ALIKES.get(id(op)):
        raise TypeError(
            f"the function {meant} doesn't combine two arrays item by item; "
            f"pass {meant!r}, in quotes"
        )
    name, settings = fingerprint(op)
    return Operator(op, name, False, False, False, settings)


@lru_cache(maxsize=256)
def _resolve_builtin(op: str | np.ufunc, dtype: np.dtype[Any]) -> Operator:
    if isinstance(op, str) and op not in NAMED:
        raise ValueError(f"there is no operator {op!r}; try {', '.join(map(repr, NAMED))}")
    ufunc = NAMED[op] if isinstance(op, str) else op
    if (ufunc.nin, ufunc.nout) != (2, 1):
        raise TypeError(f"op must take two operands and give one result; {ufunc.__name__} doesn't")
    if ufunc.signature:
        return Operator(ufunc, ufunc.__name__, False, False)
    _check_closed(ufunc, dtype)
    if op == "mean":
        _check_closed(np.divide, dtype, "mean")
        return Operator(ufunc, "mean", True, True, mean=True)
    return Operator(ufunc, ufunc.__name__, ufunc in _NATIVE, True)


def _check_closed(ufunc: np.ufunc, dtype: np.dtype[Any], name: str | None = None) -> None:
    """A result has the dtype of its input. A ufunc works on records field by field."""
    if dtype.names and name is None:
        for field in dtype.names:
            _check_closed(ufunc, dtype[field].base)
        return
    own = native(dtype)
    name = name or ufunc.__name__
    try:
        result = ufunc.resolve_dtypes((own, own, None))[2]
    except TypeError:
        raise TypeError(f"op={name} can't be applied to {dtype}") from None
    # `np.frompyfunc` makes ufuncs that give objects.
    converts = result.hasobject or (ufunc in _LOGICAL and dtype.kind not in "SUmM")
    if result != own and not converts:
        raise TypeError(f"op={name} turns {dtype} into {result}; convert the array first")


@lru_cache(maxsize=256)
def _may_raise(ufunc: np.ufunc, dtype: np.dtype[Any]) -> bool:
    """Whether it does on extreme values, as a sum of times does from NumPy 2.5 on."""
    if dtype.kind not in "biufcmM":  # the engine takes no loop of theirs but for 16-bit floats
        return False
    ends = [
        [fill] * (dtype.itemsize - 1) + [top] for fill in (0, 255) for top in (0, 127, 128, 255)
    ]
    extremes = np.array(ends, np.uint8).view(dtype)
    try:
        with np.errstate(all="ignore"):
            ufunc(extremes, extremes.T)
    except Exception:
        return True
    return False


def _apply_in_place(ufunc: np.ufunc, a: Array, b: Array) -> Array:
    if a.dtype.names:
        for field in a.dtype.names:
            _apply_in_place(ufunc, a[field], b[field])
    else:
        with np.errstate(all="ignore"):  # as silent as the compiled loops
            ufunc(a, b, out=a, casting="unsafe")
    return a


def _apply_to_items(ufunc: np.ufunc, dtype: np.dtype[Any], left: Array, right: Array) -> Array:
    _apply_in_place(ufunc, left.view(dtype), right.view(dtype))
    return left


def _apply_to_rows(
    op: Operator, dtype: np.dtype[Any], row_shape: tuple[int, ...], left: Array, right: Array
) -> Array:
    a, b = (operand.view(dtype).reshape(-1, *row_shape) for operand in (left, right))
    result = np.asarray(op.function(a, b))
    if result.shape != a.shape:
        raise ValueError(
            f"op must return an array shaped like its operands, {a.shape}, not {result.shape}. "
            "It gets any number of whole rows at a time."
        )
    return np.ascontiguousarray(result.astype(dtype, casting="same_kind", copy=False))
