"""`Datatype`: making types, and asking about them."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cache
from operator import index
from typing import Any, Self

import numpy as np

from ....engine.native import (
    TypeHandle,
    TypeMap,
    derive,
    placed,
    use_datatype_classes,
    whole_numbers,
)
from ..base import constants
from ..base.constants import ERR_ARG, ERR_TYPE, ORDER_C
from ..base.errors import error
from ..base.handles import LabelledHandle, integers, original
from . import packing
from .constructors import darray, subarray, vector
from .typemaps import TypeImpl, predefine

# The predefined types that can be looked up. named.py enters them as it makes them.
BY_CODE: dict[str, Datatype] = {}
BY_CLASS: dict[int, list[Datatype]] = {}
PAIRS: dict[tuple[TypeMap, TypeMap], Datatype] = {}


class Datatype(TypeHandle, LabelledHandle[TypeImpl], null="DATATYPE_NULL", invalid=ERR_TYPE):
    def __new__(cls, datatype: Datatype | None = None) -> Self:
        return LabelledHandle.__new__(cls, datatype)

    def Get_size(self) -> int:
        return self._impl.typemap.size

    def Get_extent(self) -> tuple[int, int]:
        return self._impl.typemap.lb, self._impl.typemap.extent

    def Get_true_extent(self) -> tuple[int, int]:
        return self._impl.typemap.true_lb, self._impl.typemap.true_extent

    size = property(Get_size)
    lb = property(lambda self: self.Get_extent()[0])
    extent = property(lambda self: self.Get_extent()[1])
    ub = property(lambda self: sum(self.Get_extent()))
    true_lb = property(lambda self: self.Get_true_extent()[0])
    true_extent = property(lambda self: self.Get_true_extent()[1])
    true_ub = property(lambda self: sum(self.Get_true_extent()))

    def Dup(self) -> Self:
        old = self._impl
        made = derive(type(self), old.typemap, "DUP", old, ())
        made._impl.committed = old.committed
        if old.attributes:
            self._copy_attributes(made._impl)
        return made

    def Create_contiguous(self, count: int) -> Self:
        old, count = self._impl, index(count)
        return derive(type(self), old.typemap.repeated(count), "CONTIGUOUS", old, (count,))

    def Create_vector(self, count: int, blocklength: int, stride: int) -> Self:
        old = self._impl
        count, blocklength, stride = index(count), index(blocklength), index(stride)
        typemap = vector(old.typemap, count, blocklength, stride * old.typemap.extent)
        return derive(type(self), typemap, "VECTOR", old, (count, blocklength, stride))

    def Create_hvector(self, count: int, blocklength: int, stride: int) -> Self:
        old = self._impl
        count, blocklength, stride = index(count), index(blocklength), index(stride)
        typemap = vector(old.typemap, count, blocklength, stride)
        return derive(type(self), typemap, "HVECTOR", old, (count, blocklength, stride))

    def Create_indexed(self, blocklengths: Sequence[int], displacements: Sequence[int]) -> Self:
        return self._indexed("INDEXED", whole_numbers(blocklengths), displacements)

    def Create_hindexed(self, blocklengths: Sequence[int], displacements: Sequence[int]) -> Self:
        return self._indexed("HINDEXED", whole_numbers(blocklengths), displacements)

    def Create_indexed_block(self, blocklength: int, displacements: Sequence[int]) -> Self:
        return self._indexed("INDEXED_BLOCK", index(blocklength), displacements)

    def Create_hindexed_block(self, blocklength: int, displacements: Sequence[int]) -> Self:
        return self._indexed("HINDEXED_BLOCK", index(blocklength), displacements)

    def _indexed(self, combiner: str, lengths: list[int] | int, displs: Sequence[int]) -> Self:
        old, displs = self._impl, whole_numbers(displs)
        counts = lengths if isinstance(lengths, list) else [lengths] * len(displs)
        if len(displs) != len(counts):
            raise ValueError(f"displacements has {len(displs)} entries, but needs {len(counts)}")
        unit = 1 if combiner[0] == "H" else old.typemap.extent
        typemap = placed([old.typemap] * len(displs), counts, displs, unit)
        return derive(type(self), typemap, combiner, old, (lengths, displs))

    def Create_subarray(
        self,
        sizes: Sequence[int],
        subsizes: Sequence[int],
        starts: Sequence[int],
        order: int = ORDER_C,
    ) -> Self:
        old, sizes = self._impl, whole_numbers(sizes)
        subsizes = integers(subsizes, len(sizes), "subsizes")
        starts, order = integers(starts, len(sizes), "starts"), index(order)
        typemap = subarray(old.typemap, sizes, subsizes, starts, order)
        return derive(type(self), typemap, "SUBARRAY", old, (sizes, subsizes, starts, order))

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
        old, gsizes = self._impl, whole_numbers(gsizes)
        distribs = integers(distribs, len(gsizes), "distribs")
        dargs = integers(dargs, len(gsizes), "dargs")
        psizes = integers(psizes, len(gsizes), "psizes")
        size, rank, order = index(size), index(rank), index(order)
        given = size, rank, gsizes, distribs, dargs, psizes, order
        typemap = darray(old.typemap, size, rank, gsizes, distribs, dargs, psizes, order)
        return derive(type(self), typemap, "DARRAY", old, given)

    def Create_resized(self, lb: int, extent: int) -> Self:
        old, lb, extent = self._impl, index(lb), index(extent)
        return derive(type(self), old.typemap.resized(lb, extent), "RESIZED", old, (lb, extent))

    Create_dup = Dup
    Resized = Create_resized

    @classmethod
    def Create_struct(
        cls,
        blocklengths: Sequence[int],
        displacements: Sequence[int],
        datatypes: Sequence[Datatype],
    ) -> Self:
        counts = whole_numbers(blocklengths)
        offsets = integers(displacements, len(counts), "displacements")
        impls = [each._impl if type(each) is cls else cls._impl_of(each) for each in datatypes]
        if len(impls) != len(counts):
            raise ValueError(f"datatypes has {len(impls)} entries, but needs {len(counts)}")
        typemap = placed([impl.typemap for impl in impls], counts, offsets, 1)
        return derive(cls, typemap, "STRUCT", None, (counts, offsets, impls))

    def _free(self) -> None:
        """`Free`, for a type that is null or predefined, or has attributes or a number."""
        self._check_freeable()
        self._delete_attributes()
        self._forget()

    def toint(self) -> int:
        if self:
            self._impl.numbered = True
        return super().toint()

    # Finding predefined types.

    @classmethod
    def Get_value_index(cls, value: Datatype, index: Datatype) -> Self:
        members = cls._impl_of(value).typemap, cls._impl_of(index).typemap
        return cls._of(PAIRS.get(members, DATATYPE_NULL)._impl)

    @classmethod
    def Match_size(cls, typeclass: int, size: int) -> Self:
        for member in BY_CLASS.get(typeclass, ()):
            if member.size == size:
                return cls._of(member._impl)
        raise error(ERR_ARG, f"no datatype of that class has {size} bytes")

    @classmethod
    def Create_f90_integer(cls, r: int) -> Self:
        return cls._of(_of_precision("INTEGER", r=r))

    @classmethod
    def Create_f90_real(cls, p: int, r: int) -> Self:
        return cls._of(_of_precision("REAL", p=p, r=r))

    @classmethod
    def Create_f90_complex(cls, p: int, r: int) -> Self:
        return cls._of(_of_precision("COMPLEX", p=p, r=r))

    @classmethod
    def fromcode(cls, code: str) -> Datatype:
        found = BY_CODE.get(code)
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
        return self._impl.root.code or ("c" if dtype.char == "S" else dtype.char)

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
        names = getattr(Datatype, f"Create_{impl.combiner.lower()}").__code__.co_varnames[1:]
        arguments = dict(zip(names, map(copy.copy, impl.arguments), strict=False))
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
        return packing.pack(self._impl, inbuf, outbuf, position)

    def Unpack(self, inbuf: Any, position: int, outbuf: Any, comm: Any) -> int:
        return packing.unpack(self._impl, inbuf, position, outbuf)

    def Pack_size(self, count: int, comm: Any) -> int:
        return self.Get_size() * index(count)

    def Pack_external(self, datarep: str, inbuf: Any, outbuf: Any, position: int) -> int:
        return packing.pack(self._impl, inbuf, outbuf, position, datarep)

    def Unpack_external(self, datarep: str, inbuf: Any, position: int, outbuf: Any) -> int:
        return packing.unpack(self._impl, inbuf, position, outbuf, datarep)

    def Pack_external_size(self, datarep: str, count: int) -> int:
        return packing.records(self._impl, datarep)[1].itemsize * index(count)


use_datatype_classes(TypeImpl, Datatype)
DATATYPE_NULL = Datatype._predefine("DATATYPE_NULL")


@cache
def _of_precision(typeclass: str, **digits: int) -> TypeImpl:
    """The smallest type with `p` decimal digits and a decimal exponent range of `r`."""
    for member in BY_CLASS[getattr(constants, f"TYPECLASS_{typeclass}")]:
        dtype = np.dtype(member.typestr)
        limits = np.iinfo(dtype) if dtype.kind == "i" else np.finfo(dtype)
        reach = (
            np.log10(float(limits.max)) if dtype.kind == "i" else -np.log10(np.finfo(dtype).tiny)
        )
        if digits["r"] <= reach and digits.get("p", 0) <= getattr(limits, "precision", 0):
            impl = predefine(dtype, f"F90_{typeclass}", *digits.values())
            return Datatype._predefine(impl.combiner, impl)._impl
    raise error(ERR_ARG, f"no {typeclass} datatype has {digits}")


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
    twin = derive(Datatype, impl.typemap, impl.combiner, impl.old, impl.arguments)
    vars(twin._impl).update(vars(impl))
    return twin.Commit() if impl.committed else twin


def _flat(lists: list[list[int]]) -> list[int]:
    return [number for numbers in lists for number in numbers]
