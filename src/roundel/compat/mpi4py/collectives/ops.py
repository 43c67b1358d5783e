"""`Op`: the predefined operators, and those that a program makes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from ....engine.native import Buffer, address_of
from ....runtime import operators
from ....runtime.arrays import Array
from ..base.constants import ERR_OP
from ..base.errors import error
from ..base.handles import Handle, original
from ..datatypes.buffers import buffer
from ..datatypes.datatype import Datatype
from ..datatypes.specs import Block, Spec, block_of
from ..datatypes.typemaps import TypeImpl

_NUMBERS, _ORDERED, _BITS = "biufc", "biuf", "biu"


class OpImpl(NamedTuple):
    name: str
    on_objects: Callable[[Any, Any], Any]
    ufunc: np.ufunc | None = None
    kinds: str = ""
    """Those of the NumPy types that it takes."""
    on_pairs: operators.Op | None = None
    on_buffers: Callable[[Any, Any, Any], object] | None = None
    commutative: bool = True

    def bound(self, kind: TypeImpl) -> tuple[operators.OpLike, np.dtype[Any]]:
        """This as an operator of the runtime, and the dtype of the packed items that it takes."""
        item = kind.item
        if self.on_buffers:
            function = _OnBuffers(self.on_buffers, kind)
            return operators.Op(function, self.commutative), np.dtype(f"V{kind.typemap.size or 1}")
        if item is not None and self.ufunc and kind.of_array and not item.isnative:
            return operators.Op(_byte_swapped(self.ufunc), True), item
        if item is not None and self.ufunc and (item.kind in self.kinds or kind.of_array):
            return self.ufunc, item
        if item is not None and self.on_pairs and item.names:
            return self.on_pairs, item
        what = kind.name or "this derived datatype"
        raise error(ERR_OP, f"MPI_{self.name} is not defined for {what}")


def _byte_swapped(ufunc: np.ufunc) -> Callable[[Array, Array], Array]:
    """For operands that come labelled with this machine's byte order, but are in the other."""

    def apply(left: Array, right: Array) -> Array:
        result: Array = ufunc(left.byteswap(), right.byteswap()).astype(left.dtype)
        return result.byteswap()

    apply.__name__ = ufunc.__name__
    return apply


class _OnBuffers:
    """Gives a program's function its operands in the datatype's own typemap."""

    def __init__(self, function: Callable[[Any, Any, Any], object], kind: TypeImpl) -> None:
        self.__wrapped__ = function  # by this name, errors show it and the ranks compare it
        self._kind = kind

    def __call__(self, left: Array, right: Array) -> Array:
        typemap, count = self._kind.typemap, len(left)
        datatype = original(Datatype._of(self._kind))
        if typemap.dense and not typemap.true_lb:
            result = right.copy()
            self.__wrapped__(buffer(left.view(np.uint8)), buffer(result.view(np.uint8)), datatype)
            return result
        length = max(count * typemap.extent, 0)
        low, high = self._kind.reach(count)
        before = -min(low, 0) + min(low, 0) % typemap.alignment
        operands = []
        for packed in (left, right):
            operand = np.zeros(before + max(high, length), np.uint8)[before:]
            Buffer(operand, address_of(operand), count, typemap.layout).unpack(
                packed.view(np.uint8)
            )
            operands.append(operand)
        self.__wrapped__(*(buffer(operand[:length]) for operand in operands), datatype)  # type: ignore[call-arg]
        changed = Buffer(operands, address_of(operands[1]), count, typemap.layout)
        return changed.packed().view(right.dtype)


class Op(Handle[OpImpl], null="OP_NULL", invalid=ERR_OP):
    def __new__(cls, op: Op | None = None) -> Self:
        return super().__new__(cls, op)

    def __call__(self, x: Any, y: Any, /) -> Any:
        if not self:
            raise ValueError("OP_NULL can't be called")
        return self._impl.on_objects(x, y)

    @classmethod
    def Create(cls, function: Callable[[Any, Any, Any], object], commute: bool = False) -> Self:
        """`function(a, b, datatype)` sets `b` to `a op b`. Objects come with the datatype None."""
        if not callable(function):
            raise TypeError(f"Op.Create takes a function, not {function!r}")
        impl = OpImpl("", lambda x, y: function(x, y, None), on_buffers=function)
        return cls._of(impl._replace(commutative=bool(commute)))

    def Is_commutative(self) -> bool:
        return self._impl.commutative

    is_commutative = property(Is_commutative)
    is_predefined = property(lambda self: self._is_predefined)

    def Reduce_local(self, inbuf: Spec, inoutbuf: Spec) -> None:
        left, right = block_of(inbuf, False), block_of(inoutbuf, True)
        check_alike(left, right)
        function, dtype = self._impl.bound(left.kind)
        if left.nbytes:
            assert callable(function)
            with np.errstate(all="ignore"):
                result = function(
                    left.buffer.packed().view(dtype), right.buffer.packed().view(dtype)
                )
            right.buffer.unpack(result.astype(dtype, copy=False).view(np.uint8))

    def _recipe(self) -> tuple[Any, ...]:
        return (
            type(self).Create,
            (self._impl.on_buffers, self._impl.commutative),
            self._subclass_state(),
        )


def check_alike(sent: Block, received: Block, count: int | None = None) -> None:
    """The two buffers of a reduction have one datatype, and by default one count."""
    a, b = sent.kind, received.kind
    if a is not b and (a.dtype is None or b.dtype is None or a.dtype != b.dtype):
        names = " and ".join(kind.name or "a derived datatype" for kind in (a, b))
        raise ValueError(f"mismatch in the send and receive datatypes: {names}")
    if received.count != (needed := sent.count if count is None else count):
        raise ValueError(f"mismatch in counts: the result has {needed}, recvbuf {received.count}")
    sent.is_misread = received.is_misread = sent.is_misread or received.is_misread


def _locating(name: str, beats: Callable[[Any, Any], Any]) -> Op:
    """Among equal values the lowest index wins."""

    def on_objects(x: Any, y: Any) -> tuple[Any, Any]:
        (u, i), (v, j) = x, y
        return (v, j) if beats(v, u) or (not beats(u, v) and j < i) else (u, i)

    def on_pairs(left: Array, right: Array) -> Array:
        u, v = left["value"], right["value"]
        wins = beats(v, u) | ((u == v) & (right["index"] < left["index"]))
        result = np.empty_like(left)
        for field in ("value", "index"):
            result[field] = np.where(wins, right[field], left[field])
        return result

    on_pairs.__name__ = name.lower()
    return Op._predefine(name, OpImpl(name, on_objects, on_pairs=operators.Op(on_pairs, True)))


def _define(name: str, *fields: Any, commutative: bool = True) -> Op:
    return Op._predefine(name, OpImpl(name, *fields)._replace(commutative=commutative))


OP_NULL = Op._predefine("OP_NULL")
MAX = _define("MAX", max, np.maximum, _ORDERED)
MIN = _define("MIN", min, np.minimum, _ORDERED)
SUM = _define("SUM", operator.add, np.add, _NUMBERS)
PROD = _define("PROD", operator.mul, np.multiply, _NUMBERS)
LAND = _define("LAND", lambda x, y: bool(x) & bool(y), np.logical_and, _ORDERED)
LOR = _define("LOR", lambda x, y: bool(x) | bool(y), np.logical_or, _ORDERED)
LXOR = _define("LXOR", lambda x, y: bool(x) ^ bool(y), np.logical_xor, _ORDERED)
BAND = _define("BAND", operator.and_, np.bitwise_and, _BITS)
BOR = _define("BOR", operator.or_, np.bitwise_or, _BITS)
BXOR = _define("BXOR", operator.xor, np.bitwise_xor, _BITS)
MAXLOC = _locating("MAXLOC", operator.gt)
MINLOC = _locating("MINLOC", operator.lt)
REPLACE = _define("REPLACE", lambda x, y: y, commutative=False)
NO_OP = _define("NO_OP", lambda x, y: x, commutative=False)
