"""The predefined datatypes, and the codes that name them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ....engine.native import placed, use_type_codes
from ..base.constants import TYPECLASS_COMPLEX, TYPECLASS_INTEGER, TYPECLASS_LOGICAL, TYPECLASS_REAL
from .datatype import BY_CLASS, BY_CODE, DATATYPE_NULL, PAIRS, Datatype
from .typemaps import TypeImpl, predefine


def _define(name: str, impl: TypeImpl) -> Datatype:
    impl.name = {"LONG_LONG": "MPI_LONG_LONG_INT", "INT_INT": "MPI_2INT"}.get(name, f"MPI_{name}")
    return Datatype._predefine(name, impl)


def _basic(name: str, code: str, reduced_as: str = "", external: str = "") -> Datatype:
    impl = predefine(np.dtype(reduced_as or code))
    impl.dtype, impl.code, impl.external = np.dtype(code), "p" if code == "p" else "", external
    return _define(name, impl)


def _pair(name: str, value: Datatype) -> Datatype:
    first, second = maps = value._impl.typemap, INT._impl.typemap
    impl = predefine(np.dtype([("value", value._impl.item), ("index", INT._impl.item)]))
    impl.typemap = placed([*maps], [1, 1], [0, max(first.size, second.alignment)], 1)
    impl.dtype, impl.parts = None, [(value._impl, 1), (INT._impl, 1)]
    return PAIRS.setdefault(maps, _define(name, impl))


PACKED = _basic("PACKED", "B")
BYTE = _basic("BYTE", "B")
AINT = _basic("AINT", "p")
OFFSET = _basic("OFFSET", "p")
COUNT = _basic("COUNT", "p")
CHAR = _basic("CHAR", "S1", "b")
WCHAR = _basic("WCHAR", "U1", "i", external="u2")
SIGNED_CHAR = _basic("SIGNED_CHAR", "b")
SHORT = SIGNED_SHORT = _basic("SHORT", "h")
INT = SIGNED_INT = _basic("INT", "i")
LONG = SIGNED_LONG = _basic("LONG", "l", external="i4")
LONG_LONG = SIGNED_LONG_LONG = _basic("LONG_LONG", "q")
UNSIGNED_CHAR = _basic("UNSIGNED_CHAR", "B")
UNSIGNED_SHORT = _basic("UNSIGNED_SHORT", "H")
UNSIGNED = UNSIGNED_INT = _basic("UNSIGNED", "I")
UNSIGNED_LONG = _basic("UNSIGNED_LONG", "L", external="u4")
UNSIGNED_LONG_LONG = _basic("UNSIGNED_LONG_LONG", "Q")
FLOAT = FLOAT32_T = _basic("FLOAT", "f")
DOUBLE = FLOAT64_T = _basic("DOUBLE", "d")
LONG_DOUBLE = _basic("LONG_DOUBLE", "g")
C_BOOL = BOOL = _basic("C_BOOL", "?")
INT8_T = SINT8_T = _basic("INT8_T", "i1")
INT16_T = SINT16_T = _basic("INT16_T", "i2")
INT32_T = SINT32_T = _basic("INT32_T", "i4")
INT64_T = SINT64_T = _basic("INT64_T", "i8")
UINT8_T = _basic("UINT8_T", "u1")
UINT16_T = _basic("UINT16_T", "u2")
UINT32_T = _basic("UINT32_T", "u4")
UINT64_T = _basic("UINT64_T", "u8")
FLOAT16_T = _basic("FLOAT16_T", "e")
C_COMPLEX = C_FLOAT_COMPLEX = _basic("C_COMPLEX", "F")
C_DOUBLE_COMPLEX = _basic("C_DOUBLE_COMPLEX", "D")
C_LONG_DOUBLE_COMPLEX = _basic("C_LONG_DOUBLE_COMPLEX", "G")
CXX_BOOL = _basic("CXX_BOOL", "?")
CXX_FLOAT_COMPLEX = _basic("CXX_FLOAT_COMPLEX", "F")
CXX_DOUBLE_COMPLEX = _basic("CXX_DOUBLE_COMPLEX", "D")
CXX_LONG_DOUBLE_COMPLEX = _basic("CXX_LONG_DOUBLE_COMPLEX", "G")
CHARACTER = _basic("CHARACTER", "S1", "b")
LOGICAL = F_BOOL = _basic("LOGICAL", "i4")
INTEGER = F_INT = _basic("INTEGER", "i4")
REAL = F_FLOAT = _basic("REAL", "f")
DOUBLE_PRECISION = F_DOUBLE = _basic("DOUBLE_PRECISION", "d")
COMPLEX = F_COMPLEX = F_FLOAT_COMPLEX = _basic("COMPLEX", "F")
DOUBLE_COMPLEX = F_DOUBLE_COMPLEX = _basic("DOUBLE_COMPLEX", "D")
INTEGER1 = _basic("INTEGER1", "i1")
INTEGER2 = _basic("INTEGER2", "i2")
INTEGER4 = _basic("INTEGER4", "i4")
INTEGER8 = _basic("INTEGER8", "i8")
REAL4 = _basic("REAL4", "f")
REAL8 = _basic("REAL8", "d")
COMPLEX8 = _basic("COMPLEX8", "F")
COMPLEX16 = _basic("COMPLEX16", "D")
SHORT_INT = _pair("SHORT_INT", SHORT)
INT_INT = TWOINT = _pair("INT_INT", INT)
LONG_INT = _pair("LONG_INT", LONG)
FLOAT_INT = _pair("FLOAT_INT", FLOAT)
DOUBLE_INT = _pair("DOUBLE_INT", DOUBLE)
LONG_DOUBLE_INT = _pair("LONG_DOUBLE_INT", LONG_DOUBLE)
# MPI makes these optional, and one that is missing is the null type.
LOGICAL1 = LOGICAL2 = LOGICAL4 = LOGICAL8 = LOGICAL16 = INTEGER16 = DATATYPE_NULL
BFLOAT16_T = REAL2 = REAL16 = COMPLEX4 = COMPLEX32 = DATATYPE_NULL

if not TYPE_CHECKING:  # a type checker can't work this list out, and does well without it
    __all__ = [name for name, value in globals().items() if isinstance(value, Datatype)]


def _codes(names: str, *datatypes: Datatype) -> dict[str, Datatype]:
    return dict(zip(names.split(), datatypes, strict=True))


BY_C_CODE = {
    **_codes("? b h i l q", C_BOOL, SIGNED_CHAR, SHORT, INT, LONG, LONG_LONG),
    **_codes(
        "B H I L Q", UNSIGNED_CHAR, UNSIGNED_SHORT, UNSIGNED, UNSIGNED_LONG, UNSIGNED_LONG_LONG
    ),
    **_codes("f d g f2 f4 f8", FLOAT, DOUBLE, LONG_DOUBLE, FLOAT16_T, FLOAT, DOUBLE),
    **_codes("F D G", C_COMPLEX, C_DOUBLE_COMPLEX, C_LONG_DOUBLE_COMPLEX),
    **_codes("b1 i1 i2 i4 i8", C_BOOL, INT8_T, INT16_T, INT32_T, INT64_T),
    **_codes("u1 u2 u4 u8", UINT8_T, UINT16_T, UINT32_T, UINT64_T),
    **_codes("f16 c8 c16 c32", LONG_DOUBLE, C_COMPLEX, C_DOUBLE_COMPLEX, C_LONG_DOUBLE_COMPLEX),
}
BY_CODE |= {
    **BY_C_CODE,
    **_codes("e Zf Zd Zg", FLOAT16_T, C_COMPLEX, C_DOUBLE_COMPLEX, C_LONG_DOUBLE_COMPLEX),
    **_codes("n N p P u 1u", COUNT, UNSIGNED_LONG, AINT, UNSIGNED_LONG, UINT16_T, UINT16_T),
    **dict.fromkeys(("c", "a", "S", "S1", "s", "1s"), CHAR),
    **dict.fromkeys(("U", "U1", "w", "1w"), WCHAR),
    **dict.fromkeys(("M", "M8", "m", "m8"), INT64_T),
}
use_type_codes(BY_CODE)
BY_FORTRAN_CODE = {
    **_codes(
        "l i r s d c z", LOGICAL, INTEGER, REAL, REAL, DOUBLE_PRECISION, COMPLEX, DOUBLE_COMPLEX
    ),
    **_codes("i1 i2 i4 i8", INTEGER1, INTEGER2, INTEGER4, INTEGER8),
    **_codes("r4 r8 c8 c16", REAL4, REAL8, COMPLEX8, COMPLEX16),
}
BY_CLASS |= {
    TYPECLASS_INTEGER: [INTEGER1, INTEGER2, INTEGER4, INTEGER8],
    TYPECLASS_REAL: [REAL4, REAL8],
    TYPECLASS_COMPLEX: [COMPLEX8, COMPLEX16],
    TYPECLASS_LOGICAL: [LOGICAL],
}
