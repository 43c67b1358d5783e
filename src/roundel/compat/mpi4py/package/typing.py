"""The names that programs annotate buffers with."""

from typing import Any

from roundel.compat.mpi4py.datatypes.memory import BottomType, InPlaceType

Bottom = BottomType | None
InPlace = InPlaceType | None
Aint = Count = Displ = Offset = int
Buffer = SupportsBuffer = SupportsDLPack = SupportsCAI = TypeSpec = Any
BufSpec = BufSpecB = BufSpecV = BufSpecW = TargetSpec = Any
