"""Read the real MPI's datatypes and operators as the stand-in's."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ....engine.native import HandleTable
from ....launch.join.mpi.library import MPI, handle_width
from ..base import constants
from ..collectives import ops
from ..datatypes import named
from ..datatypes.datatype import Datatype
from ..datatypes.memory import BOTTOM, IN_PLACE
from ..datatypes.typemaps import TypeImpl, predefine

# The other operators would run Python here, and so are faster in MPI.
_OPERATORS = "SUM", "PROD", "MIN", "MAX", "LAND", "LOR", "LXOR", "BAND", "BOR", "BXOR"
_ORDERS = {MPI.ORDER_C: constants.ORDER_C, MPI.ORDER_F: constants.ORDER_F}
_DISTRIBUTIONS = {
    MPI.DISTRIBUTE_NONE: constants.DISTRIBUTE_NONE,
    MPI.DISTRIBUTE_BLOCK: constants.DISTRIBUTE_BLOCK,
    MPI.DISTRIBUTE_CYCLIC: constants.DISTRIBUTE_CYCLIC,
}

_types: dict[int, Any] = {}
_operators: dict[int, ops.OpImpl] = {}


def own_form(argument: Any, depth: int = 0) -> Any:
    """An argument of a buffer collective, with the stand-in's objects in place of mpi4py's."""
    if isinstance(argument, MPI.Datatype):
        return Datatype._of(TYPES.__get__(argument))
    if isinstance(argument, MPI.Op):
        return ops.Op._of(OPERATORS.__get__(argument))
    if argument is MPI.IN_PLACE or argument is MPI.BOTTOM:
        return BOTTOM if argument is MPI.BOTTOM else IN_PLACE
    is_table = depth and type(argument) is np.ndarray and argument.dtype == object and argument.ndim
    if not (is_table or isinstance(argument, list | tuple)) or not len(argument):
        return argument
    if depth and not isinstance(argument[0], MPI.Datatype):  # counts or displacements
        return argument
    return [own_form(field, depth + 1) for field in argument]


def _find_operator(op: MPI.Op, handle: int) -> ops.OpImpl | None:
    """None for an operator that is left to MPI. No such handle ever becomes a predefined one."""
    name = next((name for name in _OPERATORS if op == getattr(MPI, name)), None)
    impl = _operators[handle] = name and getattr(ops, name)._impl  # type: ignore[assignment]
    return impl  # type: ignore[return-value]


def _find_type(datatype: MPI.Datatype, handle: int) -> Any:
    """MPI gives a freed type's handle to another, so an attribute sees to its being forgotten."""
    if not datatype:
        return Datatype._null
    impl = _rebuilt(datatype)._impl
    if not datatype.is_predefined:
        datatype.Set_attr(_keyval(), handle)
    _types[handle] = impl
    return impl


@cache
def _keyval() -> int:
    return MPI.Datatype.Create_keyval(delete_fn=_forget)


def _forget(datatype: MPI.Datatype, keyval: int, handle: int) -> None:
    _types.pop(handle, None)


def _rebuilt(datatype: MPI.Datatype) -> Datatype:
    """A committed type with the same type map and bounds."""
    if datatype.is_predefined:
        return _namesakes().get(datatype.handle) or _observed(datatype)
    old, combiner, arguments = datatype.decode()
    parts = arguments.get("datatypes", [old])
    try:
        own = [Datatype._of(TYPES.__get__(p)) if p.is_predefined else _rebuilt(p) for p in parts]
    finally:
        for part in parts:
            if not part.is_predefined:
                part.Free()
    if "order" in arguments:
        arguments["order"] = _ORDERS[arguments["order"]]
    if combiner == "DARRAY":
        default = {MPI.DISTRIBUTE_DFLT_DARG: constants.DISTRIBUTE_DFLT_DARG}
        arguments["distribs"] = [_DISTRIBUTIONS[each] for each in arguments["distribs"]]
        arguments["dargs"] = [default.get(each, each) for each in arguments["dargs"]]
    if combiner == "STRUCT":
        made = Datatype.Create_struct(**{**arguments, "datatypes": own})
    else:
        made = getattr(own[0], f"Create_{combiner.lower()}")(**arguments)
    return _bounded_like(datatype, made)


def _bounded_like(datatype: MPI.Datatype, made: Datatype) -> Datatype:
    """The libraries differ in how they pad a type, and in the bounds of an empty one."""
    if made.Get_extent() != (bounds := datatype.Get_extent()):
        made = made.Create_resized(*bounds)
    return made.Commit()


@cache
def _namesakes() -> dict[int, Datatype]:
    """By handle. Fortran's compilers differ in what is true, so its logical type is left out."""
    pairs = ((getattr(MPI, name, None), own) for name, own in vars(named).items())
    return {
        real.handle: own
        for real, own in pairs
        if isinstance(real, MPI.Datatype) and real and own and own != named.LOGICAL
        if (real.size, real.extent) == (own.size, own.extent)
    }


def _observed(datatype: MPI.Datatype) -> Datatype:
    """A predefined type that the stand-in lacks, as bytes that no operator takes."""
    byte: TypeImpl = predefine(np.dtype("V1"))
    offsets = bytearray(datatype.Pack_size(1, MPI.COMM_SELF))
    size = datatype.Pack(bytes(range(datatype.extent)), offsets, 0, MPI.COMM_SELF)
    made = Datatype._of(byte).Create_hindexed_block(1, [*offsets[:size]])
    return _bounded_like(datatype, made)


TYPES = HandleTable(MPI.Datatype, handle_width(MPI.Datatype), _types, _find_type)
OPERATORS = HandleTable(MPI.Op, handle_width(MPI.Op), _operators, _find_operator)
