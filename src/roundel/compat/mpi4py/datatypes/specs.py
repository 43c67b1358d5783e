"""Read buffer specifications, such as `[array, counts, displacements, datatype]`."""

from __future__ import annotations

from functools import lru_cache
from itertools import accumulate
from operator import index
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from ....runtime.arrays import Array, Cut
from ..base.constants import ERR_COUNT
from ..base.errors import error
from ..base.handles import integers, not_whole
from .datatype import BY_CODE, Datatype
from .memory import EXTRA, memory_of, native_code
from .named import BYTE
from .typemaps import TypeImpl, predefine

Spec: TypeAlias = Any
_TYPES = (Datatype, str)
_LISTS = (list, tuple)


class Block:
    """`count` elements of a datatype, from `start` bytes into some memory."""

    __slots__ = ("buffer", "count", "is_misread", "kind", "memory", "nbytes", "start")

    def __init__(self, memory: Array, start: int, count: int, kind: TypeImpl) -> None:
        self.memory, self.start, self.count, self.kind = memory, start, count, kind
        self.is_misread = False
        self.nbytes = count * kind.typemap.size
        self.buffer = kind.buffer(memory, start, count)

    def part(self, first: int, count: int) -> Block:
        return Block(self.memory, self.start + first * self.kind.typemap.extent, count, self.kind)


def block_of(spec: Spec, writable: bool, blocks: int = 1, any_array: bool = False) -> Block:
    """All of a buffer whose count, if it has one, is that of each of `blocks` equal blocks.

    With `any_array`, a bare array may have a dtype for which MPI has no name.
    """
    if isinstance(spec, _LISTS):
        source, count, displ, datatype = fields_of(spec, _LISTS)
    elif type(spec) is Block:
        return spec
    elif spec is None:
        raise TypeError("expected a buffer, not None")
    elif any_array and type(spec) is ndarray and _lacks_name(spec):
        source, count, displ, datatype = (
            spec.reshape(-1).view(np.uint8),
            None,
            None,
            _type_of(spec.dtype),
        )
    else:
        source, count, displ, datatype = spec, None, None, None
    _refuse_floats(count, displ)
    memory, code = memory_of(source, writable)
    kind = kind_of(datatype, code)
    start = 0 if displ is None else _offset(index(displ), kind, len(memory))
    if count is None:
        count = _entries(len(memory) - start, kind)
        if blocks and count % blocks:
            raise ValueError(f"the buffer's {count} elements don't make {blocks} equal blocks")
    elif (count := index(count) * blocks) < 0:
        raise ValueError(f"the count {count // blocks} is negative")
    elif count and source is None:
        raise ValueError(f"the buffer is None, but the count is {count // blocks}")
    return Block(memory, start, count, kind)


class Table:
    """The blocks of a `v` form: a count and a displacement for each, in elements."""

    __slots__ = ("counts", "displs", "kind", "memory")

    def __init__(self, spec: Spec, writable: bool, blocks: int) -> None:
        if spec is None:
            raise TypeError("expected a buffer, not None")
        fields = fields_of(spec, tuple) if isinstance(spec, _LISTS) else (spec, None, None, None)
        source, counts, displs, datatype = fields
        _refuse_floats(counts, displs)
        self.memory, code = memory_of(source, writable)
        self.kind = kind_of(datatype, code)
        if counts is None:
            each, rest = divmod(_entries(len(self.memory), self.kind), max(blocks, 1))
            self.counts = [each + (block < rest) for block in range(blocks)]
        elif _is_number(counts):
            self.counts = [index(counts)] * blocks
        else:
            self.counts = _table(counts, blocks, "counts")
        if displs is None:
            self.displs = [*accumulate(self.counts, initial=0)][:-1]
        elif _is_number(displs):
            self.displs = [index(displs) * block for block in range(blocks)]
        else:
            self.displs = _table(displs, blocks, "displacements")
        _check_counts(self.counts)
        if writable and displs is not None and self.kind.typemap.dense:
            Cut(self.counts, self.displs, False, 0).check_apart("displacements")

    def block(self, number: int) -> Block:
        start = self.displs[number] * self.kind.typemap.extent
        return Block(self.memory, start, self.counts[number], self.kind)

    def blocks(self) -> list[Block]:
        return [self.block(number) for number in range(len(self.counts))]


def blocks_of(spec: Spec, writable: bool, blocks: int) -> list[Block]:
    """The blocks of a `w` form, each with a datatype and a displacement in bytes."""
    source, *tables, datatypes = spec
    if len(tables) > 2:
        raise ValueError(f"a buffer specification has 2 to 4 items, not {len(spec)}")
    counts, displs = tables[0] if len(tables) == 1 else tables or (None, None)
    if counts is None and displs is None:
        counts, displs = [1] * blocks, [0] * blocks
    if counts is None or displs is None:
        raise ValueError("give both the counts and the displacements, or neither")
    memory, _ = memory_of(source, writable)
    counts, displs = _table(counts, blocks, "counts"), _table(displs, blocks, "displacements")
    _check_counts(counts)
    kinds = list(map(Datatype._impl_of, datatypes))
    integers(range(len(kinds)), blocks, "datatypes")
    return [
        Block(memory, displ, count, kind if count or kind is not Datatype._null else BYTE._impl)
        for displ, count, kind in zip(displs, counts, kinds, strict=True)
    ]


def fields_of(spec: Any, pairs: type | tuple[type, ...]) -> tuple[Any, Any, Any, Any]:
    """The buffer, count, displacement and datatype. A count of a type in `pairs` holds two."""
    if len(spec) == 2:
        source, second = spec
        if isinstance(second, _TYPES):
            return source, None, None, second
        count, datatype = second, None
    elif len(spec) == 3:
        source, count, datatype = spec
        if datatype is not None and not isinstance(datatype, _TYPES):
            return source, count, datatype, None
    elif len(spec) == 4:
        return spec[0], spec[1], spec[2], spec[3]
    else:
        raise ValueError(f"a buffer specification has 2 to 4 items, not {len(spec)}")
    pair: Any = count if isinstance(count, pairs) else (count, None)
    count, displ = pair
    return source, count, displ, datatype


def kind_of(datatype: Any, code: str) -> TypeImpl:
    if isinstance(datatype, Datatype):
        return datatype._impl
    if datatype is not None and not isinstance(datatype, str):
        raise TypeError(f"expected an MPI.Datatype or a type code, not {datatype!r}")
    code = code if datatype is None else datatype
    found = _extra_type(code.removeprefix(EXTRA)) if code.startswith(EXTRA) else BY_CODE.get(code)
    if found is None and (found := BY_CODE.get(native_code(code))) is None:
        raise UnknownCode(f"no MPI datatype has the code {code!r}; pass [buffer, datatype]")
    return found._impl


class UnknownCode(KeyError, ValueError):
    """mpi4py raises the first for a code that it is given, and the second for a buffer's own."""

    __str__ = ValueError.__str__


def _lacks_name(array: Array) -> bool:
    dtype = array.dtype
    named = dtype.isnative and dtype.kind in "biufc" and dtype.isbuiltin < 2
    return array.flags.c_contiguous and dtype.itemsize > 0 and not (named or dtype.hasobject)


@lru_cache(maxsize=256)
def _type_of(dtype: np.dtype[Any]) -> Datatype:
    impl = predefine(dtype)
    impl.name, impl.of_array = str(dtype), True
    return Datatype._of(impl)


def _extra_type(name: str) -> Datatype | None:
    try:
        import ml_dtypes
    except ImportError:  # plain bytes can travel, and no predefined operator takes them
        return _type_of(np.dtype("V2" if name == "bfloat16" else "V1"))
    return _type_of(np.dtype(getattr(ml_dtypes, name))) if hasattr(ml_dtypes, name) else None


def _extent(kind: TypeImpl) -> int:
    if kind is Datatype._null:
        raise ValueError("DATATYPE_NULL has no extent to measure the buffer by")
    if kind.typemap.extent <= 0:
        raise ValueError(f"a datatype with the extent {kind.typemap.extent} can't measure a buffer")
    return kind.typemap.extent


def _offset(displ: int, kind: TypeImpl, nbytes: int) -> int:
    start = displ and displ * _extent(kind)
    if not 0 <= start <= nbytes:
        raise ValueError(f"the displacement {displ} is outside the buffer's {nbytes} bytes")
    return start


def _entries(nbytes: int, kind: TypeImpl) -> int:
    if not nbytes:
        return 0
    count, rest = divmod(nbytes, _extent(kind))
    if rest:
        raise ValueError(
            f"the buffer's {nbytes} bytes are no multiple of the datatype's extent, "
            f"{kind.typemap.extent}; pass a count"
        )
    return count


def _refuse_floats(count: Any, displ: Any) -> None:
    for value, what in (count, "the count"), (displ, "the displacement"):
        if isinstance(value, float | np.floating):
            raise not_whole(value, what)


def _is_number(value: Any) -> bool:
    return hasattr(value, "__index__") and not getattr(value, "ndim", 0)


def _table(values: Any, blocks: int, what: str) -> list[int]:
    return integers(values.tolist() if type(values) is ndarray else values, blocks, what)


def _check_counts(counts: list[int]) -> None:
    if counts and min(counts) < 0:
        raise error(ERR_COUNT, f"the count {min(counts)} is negative")
