"""`Datatype`: making types, and asking about them."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property
from operator import index
from typing import Any, Self

import numpy as np

from ....engine.native import Layout
from ..base import constants
from ..base.constants import ERR_TYPE, ORDER_C
from ..base.errors import error
from ..base.handles import Labelled, LabelledHandle, integers, original
from . import constructors
from .typemaps import TypeMap


class TypeImpl(Labelled):
    """A type map, and the call that made it."""

    of_array = False
    """Whether it stands for a dtype that MPI has no name for."""

    def __init__(
        self, typemap: TypeMap, combiner: str, old: TypeImpl | None, arguments: dict[str, Any]
    ) -> None:
        super().__init__()
        self.typemap, self.combiner, self.old, self.arguments = typemap, combiner, old, arguments
        self.predefined = self.committed = combiner == "NAMED" or combiner.startswith("F90")
        self.dtype: np.dtype[Any] | None = None
        """NumPy's name for a basic type."""

    @cached_property
    def layout(self) -> Layout:
        """engine/binding/specs.c reads this."""
        if not self.committed:
            raise error(ERR_TYPE, "this datatype needs Commit() before it is used")
        return self.typemap.layout


class Datatype(LabelledHandle[TypeImpl], null="DATATYPE_NULL", invalid=ERR_TYPE):
    def __new__(cls, datatype: Datatype | None = None) -> Self:
        return super().__new__(cls, datatype)

    def Get_size(self) -> int:
        return self._impl.typemap.size

    def Get_extent(self) -> tuple[int, int]:
        return self._impl.typemap.lb, self._impl.typemap.extent

    def Get_true_extent(self) -> tuple[int, int]:
        typemap = self._impl.typemap
        return (typemap.true_lb, typemap.true_extent) if typemap.size else (0, 0)

    size = property(Get_size)
    lb = property(lambda self: self.Get_extent()[0])
    extent = property(lambda self: self.Get_extent()[1])
    ub = property(lambda self: sum(self.Get_extent()))
    true_lb = property(lambda self: self.Get_true_extent()[0])
    true_extent = property(lambda self: self.Get_true_extent()[1])
    true_ub = property(lambda self: sum(self.Get_true_extent()))

    def Dup(self) -> Self:
        made = self._derive("DUP")
        made._impl.committed, made._impl.dtype = self._impl.committed, self._impl.dtype
        self._copy_attributes(made._impl)
        return made

    def Create_contiguous(self, count: int) -> Self:
        return self._derive("CONTIGUOUS", count=count)

    def Create_vector(self, count: int, blocklength: int, stride: int) -> Self:
        return self._derive("VECTOR", count=count, blocklength=blocklength, stride=stride)

    def Create_hvector(self, count: int, blocklength: int, stride: int) -> Self:
        return self._derive("HVECTOR", count=count, blocklength=blocklength, stride=stride)

    def Create_indexed(self, blocklengths: Sequence[int], displacements: Sequence[int]) -> Self:
        return self._derive(
            "INDEXED", _tables(blocklengths=blocklengths, displacements=displacements)
        )

    def Create_hindexed(self, blocklengths: Sequence[int], displacements: Sequence[int]) -> Self:
        return self._derive(
            "HINDEXED", _tables(blocklengths=blocklengths, displacements=displacements)
        )

    def Create_indexed_block(self, blocklength: int, displacements: Sequence[int]) -> Self:
        tables = {"blocklength": index(blocklength), **_tables(displacements=displacements)}
        return self._derive("INDEXED_BLOCK", tables)

    def Create_hindexed_block(self, blocklength: int, displacements: Sequence[int]) -> Self:
        tables = {"blocklength": index(blocklength), **_tables(displacements=displacements)}
        return self._derive("HINDEXED_BLOCK", tables)

    def Create_subarray(
        self,
        sizes: Sequence[int],
        subsizes: Sequence[int],
        starts: Sequence[int],
        order: int = ORDER_C,
    ) -> Self:
        tables = _tables(sizes=sizes, subsizes=subsizes, starts=starts)
        return self._derive("SUBARRAY", tables, order=order)

    def Create_darray(
        self,
        size: int,
        rank: int,
        gsizes: Sequence[int],
        distribs: Sequence[int],
        dargs: Sequence[int],
        psizes: Sequence[int],
        order: int = ORDER_C,
    ) -> Self:
        tables = _tables(gsizes=gsizes, distribs=distribs, dargs=dargs, psizes=psizes)
        place = {"size": index(size), "rank": index(rank)}
        return self._derive("DARRAY", place | tables, order=order)

    def Create_resized(self, lb: int, extent: int) -> Self:
        return self._derive("RESIZED", lb=lb, extent=extent)

    Create_dup = Dup
    Resized = Create_resized

    @classmethod
    def Create_struct(
        cls,
        blocklengths: Sequence[int],
        displacements: Sequence[int],
        datatypes: Sequence[Datatype],
    ) -> Self:
        tables = _tables(blocklengths=blocklengths, displacements=displacements)
        impls = list(map(cls._impl_of, datatypes))
        integers(range(len(impls)), len(tables["blocklengths"]), "datatypes")
        typemap = constructors.struct(**tables, typemaps=[impl.typemap for impl in impls])
        return cls._of(TypeImpl(typemap, "STRUCT", None, tables | {"datatypes": impls}))

    def _derive(self, combiner: str, tables: dict[str, Any] | None = None, **numbers: int) -> Self:
        arguments = (tables or {}) | {name: index(number) for name, number in numbers.items()}
        typemap = constructors.FROM_ONE_TYPE[combiner](self._impl.typemap, **arguments)
        return self._of(TypeImpl(typemap, combiner, self._impl, arguments))

    def Commit(self) -> Self:
        if not self._impl.committed:
            self._impl.committed = True
        return self

    def Free(self) -> None:
        self._check_freeable()
        self._delete_attributes()
        self._forget()

    # What needs the predefined types, which need this class.

    @classmethod
    def Get_value_index(cls, value: Datatype, index: Datatype) -> Self:
        return cls._of(_named().pair_of(value, index)._impl)

    @classmethod
    def Match_size(cls, typeclass: int, size: int) -> Self:
        return cls._of(_named().of_size(typeclass, size)._impl)

    @classmethod
    def Create_f90_integer(cls, r: int) -> Self:
        return cls._of(_named().of_precision("INTEGER", r=r))

    @classmethod
    def Create_f90_real(cls, p: int, r: int) -> Self:
        return cls._of(_named().of_precision("REAL", p=p, r=r))

    @classmethod
    def Create_f90_complex(cls, p: int, r: int) -> Self:
        return cls._of(_named().of_precision("COMPLEX", p=p, r=r))

    @classmethod
    def fromcode(cls, code: str) -> Datatype:
        found: Datatype | None = _named().BY_CODE.get(code)
        if found is None:
            raise ValueError(f"no MPI datatype has the code {code!r}")
        return found

    def tocode(self) -> str:
        if not self or self._impl.dtype is None:
            raise ValueError("only a basic datatype has a code")
        code: str = self.typechar
        return code

    @property
    def typechar(self) -> str:
        if not self or (dtype := self._impl.dtype) is None:
            return "V" if self else ""
        if self._impl.typemap in _named().ADDRESS_SIZED:
            return "p"
        return "c" if dtype.char == "S" else dtype.char

    @property
    def typestr(self) -> str:
        if not self or (dtype := self._impl.dtype) is None:
            return f"V{self.extent}" if self else ""
        return dtype.str[1:]

    # How a type was made.

    @property
    def combiner(self) -> int:
        number: int = getattr(constants, f"COMBINER_{self._impl.combiner}")
        return number

    @property
    def is_named(self) -> bool:
        return not self or self._impl.combiner == "NAMED"

    @property
    def is_predefined(self) -> bool:
        return self._is_predefined

    def decode(self) -> tuple[Datatype, str, dict[str, Any]]:
        """The old type, the constructor and its arguments. Derived types in it are new handles."""
        impl = self._impl
        if self.is_named:
            return self, "NAMED", {}
        arguments = {name: copy.copy(value) for name, value in impl.arguments.items()}
        if "datatypes" in arguments:
            arguments["datatypes"] = list(map(_lend, arguments["datatypes"]))
        return _lend(impl.old), impl.combiner, arguments

    def Get_contents(self) -> tuple[list[int], list[int], list[int], list[Datatype]]:
        """Integers, addresses, large counts and datatypes, as MPI 4 lays them out."""
        if self._impl.combiner == "NAMED":
            raise error(ERR_TYPE, f"{self.name} is not made from other types")
        old, combiner, arguments = self.decode()
        datatypes = arguments.pop("datatypes", [old] if old else [])
        values = [value if isinstance(value, list) else [value] for value in arguments.values()]
        if combiner == "SUBARRAY":
            return [len(values[0]), *values[3]], [], _flat(values[:3]), datatypes
        if combiner == "DARRAY":
            return _flat([*values[:2], [len(values[2])], *values[3:]]), [], values[2], datatypes
        if combiner.startswith("F90"):
            return _flat(values), [], [], datatypes
        length = [len(arguments["displacements"])] if "displacements" in arguments else []
        return [], [], _flat([length, *values]), datatypes

    def Get_envelope(self) -> tuple[int, int, int, int, int]:
        a, b, c, d = ([], [], [], []) if self._impl.combiner == "NAMED" else self.Get_contents()
        return len(a), len(b), len(c), len(d), self.combiner

    envelope = property(Get_envelope)
    contents = property(Get_contents)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return super().__reduce__() if self.is_named else self._recipe()

    def _recipe(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), *self.decode()), self._subclass_state()

    # Packing by hand.

    def Pack(self, inbuf: Any, outbuf: Any, position: int, comm: Any) -> int:
        return _packing().pack(self, inbuf, outbuf, position)  # type: ignore[no-any-return]

    def Unpack(self, inbuf: Any, position: int, outbuf: Any, comm: Any) -> int:
        return _packing().unpack(self, inbuf, position, outbuf)  # type: ignore[no-any-return]

    def Pack_size(self, count: int, comm: Any) -> int:
        return self.Get_size() * index(count)

    def Pack_external(self, datarep: str, inbuf: Any, outbuf: Any, position: int) -> int:
        return _packing().pack(self, inbuf, outbuf, position, datarep)  # type: ignore[no-any-return]

    def Unpack_external(self, datarep: str, inbuf: Any, position: int, outbuf: Any) -> int:
        return _packing().unpack(self, inbuf, position, outbuf, datarep)  # type: ignore[no-any-return]

    def Pack_external_size(self, datarep: str, count: int) -> int:
        return int(_packing().records(self, datarep)[1].itemsize) * index(count)


DATATYPE_NULL = Datatype._predefine("DATATYPE_NULL")


def create(
    datatype: Datatype, combiner: str, params: dict[str, Any], free: bool = False
) -> Datatype:
    """The reverse of `decode`."""
    if combiner == "NAMED":
        return Datatype(datatype)
    made: Datatype = getattr(datatype, f"Create_{combiner.lower()}")(**params)
    return made.Commit()


def _rebuild(
    kind: type[Datatype], old: Datatype, combiner: str, params: dict[str, Any]
) -> Datatype:
    return kind._of(create(old, combiner, params)._impl)


def _lend(impl: TypeImpl | None) -> Datatype:
    """A handle that its receiver may free."""
    if impl is None or impl.predefined:
        return original(Datatype._of(impl or Datatype._null))
    twin = copy.copy(impl)
    twin.attributes = {}
    return Datatype._of(twin)


def _tables(**tables: Sequence[int]) -> dict[str, Any]:
    """Lists of whole numbers, all as long as the first."""
    checked: dict[str, list[int]] = {}
    length = None
    for name, table in tables.items():
        checked[name] = integers(table, length, name)
        length = len(checked[name])
    return checked


def _flat(lists: list[list[int]]) -> list[int]:
    return [number for numbers in lists for number in numbers]


def _named() -> Any:
    from . import named

    return named


def _packing() -> Any:
    from . import packing

    return packing
