"""The communicator: what a rank holds to talk to the others."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NoReturn, Self, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from ..algorithms.collectives import named
from ..algorithms.parts.lattice import Lattice
from ..engine.native import group_of
from ..runtime import grids, messages, shared, shuffles
from ..runtime.arrays import Array, as_input
from ..runtime.axes import counted_from_start, whole_number
from ..runtime.calls import Call, Dialect, Mode
from ..runtime.group import Group
from ..runtime.making import Maker
from ..runtime.operators import OpLike, resolve
from ..runtime.plans import lead_side
from ..runtime.shrink import survivors
from ..runtime.staging import Staging
from ..runtime.values import Manner
from .collectives import collective
from .halos import GridCalls
from .messages import Calls
from .objects import Objects
from .requests import PersistentRequest, Request


class Communicator(Calls[Any]):
    """A group of ranks. Its calls block; `nonblocking` and `persistent` have the same ones.

    One thread at a time may start collectives on a communicator.
    """

    __module__ = "roundel"

    def __init__(self, group: Group) -> None:
        super().__init__(group, Mode.BLOCKING)
        self.rank: int = group.rank
        self.size: int = len(group.local)

    @cached_property
    def nonblocking(self) -> Calls[Request]:
        """The collectives and messages as calls that return a `Request` at once."""
        return Calls(self._group, Mode.NONBLOCKING)

    @cached_property
    def persistent(self) -> Calls[PersistentRequest]:
        """The same as calls that return a `PersistentRequest`, to start again and again."""
        return Calls(self._group, Mode.PERSISTENT)

    @cached_property
    def objects(self) -> Objects:
        """Collectives and messages for any value that can be pickled."""
        return Objects(self._group)

    @property
    def state(self) -> dict[Any, Any]:
        """A dict that lasts as long as the rank. All its communicators have the same one."""
        return self._group.job.state

    @property
    def remote_size(self) -> int:
        """The number of ranks in the other group of an inter-communicator."""
        if not self._group.inter:
            raise AttributeError("only an inter-communicator has a remote_size")
        return len(self._group.partners)

    @collective(Dialect.COLUMNS, source="dest")
    def shuffle(self, dest: Any, *arrays: Any) -> Call:
        """Send row i of each array to the rank `dest[i]`, and give a tuple of what comes here.

        The rows come by source rank, and then in their order there.
        """
        return shuffles.describe(self._group, dest, arrays)

    @collective(sender="source", recv_tag="tag", timeout="timeout")
    def probe(
        self, source: int | None = None, *, tag: int | None = None, timeout: float | None = None
    ) -> Call:
        """Wait for a message, and tell its `source`, `tag`, `dtype` and `shape`. It stays there.

        This gives None after `timeout` seconds, so with 0 it only looks.
        """
        return messages.probe(self._group, source, tag, timeout)

    def empty(
        self, shape: SupportsIndex | Iterable[SupportsIndex], dtype: DTypeLike = float
    ) -> Array:
        """A new array that peers on this machine can read directly. This involves no other rank."""
        return self._group.job.heap.empty(shape, dtype)

    def sharing(self) -> AbstractContextManager[None]:
        """In a `with` block, the large arrays that NumPy makes are as if from `empty`."""
        return self._group.job.heap.sharing()

    def shared(
        self, shape: SupportsIndex | Iterable[SupportsIndex], dtype: DTypeLike = float
    ) -> Array:
        """An array of zeros for each machine, which all its ranks map. This is collective."""
        return shared.zeros(self._group, self._maker, shape, dtype)

    def explain(self, collective: str, x: Any = None, *, op: OpLike = np.add) -> str:
        """Say which algorithm this call would use, and why. This involves no other rank.

        Where blocks are uneven, give an `x` like the average rank's.
        """
        definition, setting = named(collective), self._group.setting
        nbytes, commutative = None, True
        if collective != "barrier":
            array = as_input(Staging().source(x, "x"))
            commutative = not definition.reduces or resolve(op, array.dtype).commutative
            if lead_side(collective, setting) >= 0:
                nbytes = array.nbytes // max(definition.sides(setting, 0)[0].blocks, 1)
        return self._group.job.selector.explain(collective, setting, nbytes, commutative)

    def dup(self) -> Communicator:
        """A communicator of the same ranks, whose traffic never meets this one's."""
        self._maker.meet("dup", Mode.BLOCKING)
        return Communicator(self._maker.twin("dup()"))

    def split(self, color: Hashable, key: int = 0) -> Communicator | None:
        """A communicator for each colour, with its ranks ordered by `key`. None gives None."""
        group = self._maker.split(color, key)
        return None if group is None else Communicator(group)

    def grid(self, shape: grids.Numbers, periodic: bool | Iterable[bool] = False) -> Grid:
        """A communicator of the same ranks, which lie on a grid in C order.

        Lengths of -1 are chosen as evenly as possible. `periodic` may differ from axis to axis.
        """
        if self._group.inter:
            raise ValueError("an inter-communicator can't be a grid; merge() it first")
        lattice = grids.lattice_of(shape, periodic, self.size)
        self._maker.agree("grid", f"shape={lattice.shape}, periodic={lattice.periodic}")
        return Grid(self._maker.twin(f"grid({lattice.shape})"), lattice)

    def split_by_host(self) -> Communicator:
        """A communicator of the ranks that share memory with this one, in their order here."""
        if self._group.inter:
            raise ValueError("an inter-communicator can't be split by host; merge() it first")
        group = self._maker.split(shared.host_of(self._group, self._group.index), 0)
        assert group is not None
        return Communicator(group)

    def intercomm(self, side: bool) -> Communicator:
        """Divide the ranks by `side` into two groups, whose collectives cross to the other."""
        if self._group.inter:
            raise ValueError("this is an inter-communicator already; merge() it first")
        sides = self._maker.ask_all("intercomm", bool(side))
        if len(set(sides)) < 2:
            raise ValueError(f"intercomm needs ranks on both sides, but all passed {sides[0]}")
        order = sorted(range(len(sides)), key=sides.__getitem__)
        return Communicator(self._maker.of(order, "intercomm()", sides.count(False)))

    def merge(self) -> Communicator:
        """One communicator of an inter-communicator's ranks, with the side False first."""
        if not self._group.inter:
            raise ValueError("only an inter-communicator can be merged")
        self._maker.meet("merge", Mode.BLOCKING)
        return Communicator(self._group.whole.derive("merge()", self._group.members))

    def shrink(self) -> Communicator:
        """A communicator of the ranks that are left, in their old order. All of them must call it.

        This one takes no further collectives.
        """
        return Communicator(survivors(self._group))

    def close(self) -> None:
        """Free the communicator once its requests have ended. This involves no other rank."""
        self._group.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Communicator {self._group.name}, rank {self.rank} of {self.size}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a communicator belongs to its process, and can't be pickled or copied")

    @cached_property
    def _maker(self) -> Maker:
        return Maker(self._group, Manner())


class Grid(GridCalls[Any], Communicator):
    """A communicator whose ranks lie on a grid, in C order."""

    __module__ = "roundel"

    def __init__(self, group: Group, lattice: Lattice) -> None:
        Communicator.__init__(self, group)
        self._lattice = lattice
        self._lines: dict[int, tuple[int, Communicator]] = {}
        self.shape: tuple[int, ...] = lattice.shape
        self.coords: tuple[int, ...] = lattice.coords(self.rank)

    @cached_property
    def nonblocking(self) -> GridCalls[Request]:
        """The collectives, messages and `halo` as calls that return a `Request` at once."""
        return GridCalls(self._group, Mode.NONBLOCKING, self._lattice)

    @cached_property
    def persistent(self) -> GridCalls[PersistentRequest]:
        """The same as calls that return a `PersistentRequest`, to start again and again."""
        return GridCalls(self._group, Mode.PERSISTENT, self._lattice)

    def along(self, axis: int) -> Communicator:
        """The ranks that differ from this one only on `axis`. This involves no other rank.

        It gives the same communicator each time, until that is closed.
        """
        axis = counted_from_start(whole_number(axis, "axis"), len(self.shape), "axis", "the grid")
        if self._group.closed:
            raise ValueError("this communicator is closed")
        made, line = self._lines.get(axis, (0, None))
        if line is None or group_of(line).closed:
            members = [self._group.members[rank] for rank in self._lattice.line(self.rank, axis)]
            line = Communicator(self._group.derive(f"along({axis})", members, salt=f"line {made}"))
            self._lines[axis] = made + 1, line
        return line

    def slices(self, shape: grids.Numbers) -> tuple[slice, ...]:
        """This rank's part of an array of this shape, cut like `np.array_split` on each axis."""
        return grids.slices(self._lattice, self.rank, shape)

    def dup(self) -> Grid:
        """A grid like this one, whose traffic never meets this one's."""
        return Grid(group_of(super().dup()), self._lattice)

    def __repr__(self) -> str:
        return f"<Grid {self._group.name}, rank {self.rank} of {self.size} at {self.coords}>"
