"""What a grid adds to the calls of each mode."""

from __future__ import annotations

from typing import Any

from ..algorithms.parts.lattice import Lattice
from ..runtime.calls import Call, Dialect, Mode
from ..runtime.grids import Numbers, describe_halo
from ..runtime.group import Group
from .collectives import R, collective
from .messages import Calls


class GridCalls(Calls[R]):
    def __init__(self, group: Group, mode: Mode, lattice: Lattice) -> None:
        Calls.__init__(self, group, mode)
        self._lattice = lattice

    @collective(Dialect.WHOLE_ARRAYS, source="", target="x")
    def halo(self, x: Any, width: Numbers = 1) -> Call:
        """Fill the ghost layers of `x` from the neighbours, with the corners, and return `x`.

        They are the first and the last `width` cells on each axis of the grid. Those beyond an
        open edge are left alone.
        """
        return describe_halo(self._group, self._mode, self._lattice, x, width)
