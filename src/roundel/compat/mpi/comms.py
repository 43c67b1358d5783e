"""`Comm`, `Intracomm` and `Intercomm`, and the calls that make communicators."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import index
from typing import TYPE_CHECKING, Any, Self, TypeVar

from ...launch.world import world
from . import constants, creation, graphs, objects, reductions
from .calls import modes
from .collectives import Collectives
from .constants import ERR_ARG, ERR_COMM, UNDEFINED
from .cores import Core, Errhandler, Unopened
from .errors import error
from .groups import Group
from .handles import integers, text
from .info import INFO_NULL, Info
from .messages import Messages
from .object_messages import ObjectMessages
from .objects import Fold, ObjectCollectives
from .ops import SUM
from .pending import Pending
from .requests import Request
from .unsupported import FaultTolerance, Spawning

if TYPE_CHECKING:
    from .topologies import Cartcomm, Distgraphcomm, Graphcomm

C = TypeVar("C", bound="Comm")


class Comm(Messages, ObjectMessages, Collectives, ObjectCollectives, FaultTolerance):
    def __new__(cls, comm: Comm | None = None) -> Self:
        return super().__new__(cls, comm)

    @classmethod
    def _narrowed(cls, core: Core) -> Any:
        from .topologies import CLASSES

        if cls.__module__ != Comm.__module__ or core is cls._null:
            return cls._of(core)
        if core.topology is not None:
            return CLASSES[core.topology.kind]._of(core)
        return (Intercomm if core.inter else Intracomm)._of(core)

    def _sibling(self, core: Core) -> Any:
        return (Intercomm if self._core.inter else Intracomm)._of(core)

    def Idup(self, info: Info | None = None) -> tuple[Self, Request]:
        core, request = creation.duplicate(self._core)
        if info is not None:
            core.hints = dict(info.items())
        self._copy_attributes(core)
        return self._of(core), Request._of(Pending(request))

    def Dup(self, info: Info | None = None) -> Self:
        made, request = Comm.Idup(self, info)
        request.Wait()
        return made

    def Clone(self) -> Self:
        return Comm.Dup(self)

    def Dup_with_info(self, info: Info) -> Self:
        return Comm.Dup(self, info)

    def Idup_with_info(self, info: Info) -> tuple[Self, Request]:
        return Comm.Idup(self, info)

    def Create(self, group: Group) -> Any:
        return self._sibling(creation.subset(self._core, Group._core_of(group).ranks))

    def Split(self, color: int = 0, key: int = 0) -> Any:
        if index(color) < 0 and color != UNDEFINED:
            raise error(ERR_ARG, f"color must be UNDEFINED, or 0 or more, not {color}")
        return self._sibling(creation.split(self._core, index(color), key))

    def Split_type(self, split_type: int, key: int = 0, info: Info = INFO_NULL) -> Any:
        """The one kind of hardware that Roundel tells apart is the machine."""
        job = self._core.group.job
        guided = split_type in (constants.COMM_TYPE_HW_GUIDED, constants.COMM_TYPE_RESOURCE_GUIDED)
        shared = split_type == constants.COMM_TYPE_SHARED or (
            guided and info.get("mpi_hw_resource_type") == "mpi_shared_memory"
        )
        color = job.cluster.hosts[job.rank] if shared else UNDEFINED
        return self._sibling(creation.split(self._core, color, key))

    def Disconnect(self) -> None:
        self._check_freeable()
        Comm.Barrier(self)
        Comm.Free(self)

    @classmethod
    def Get_parent(cls) -> Intercomm:
        """Null, since no rank has been spawned."""
        return _NO_PARENT


class Intracomm(Comm, Spawning):
    @classmethod
    def _suits(cls, core: Core) -> bool:
        return not core.inter

    Scan, Iscan, Scan_init = modes(reductions.scan)
    Exscan, Iexscan, Exscan_init = modes(reductions.exscan)

    def scan(self, sendobj: Any, op: Fold = SUM) -> Any:
        return objects.scan(self._core, "scan", sendobj, op, self._core.rank + 1)

    def exscan(self, sendobj: Any, op: Fold = SUM) -> Any:
        return objects.scan(self._core, "exscan", sendobj, op, self._core.rank)

    def Create_group(self, group: Group, tag: int = 0) -> Intracomm:
        return Intracomm._of(creation.among(self._core, Group._core_of(group).ranks, index(tag)))

    @classmethod
    def Create_from_group(
        cls,
        group: Group,
        stringtag: str = "org.mpi4py",
        info: Info = INFO_NULL,
        errhandler: Errhandler | None = None,
    ) -> Self:
        members = Group._core_of(group).ranks
        made = cls._of(creation.among(COMM_WORLD._core, members, text(stringtag)))
        return _handled(made, errhandler)

    def Create_intercomm(
        self, local_leader: int, peer_comm: Intracomm, remote_leader: int, tag: int = 0
    ) -> Intercomm:
        core = creation.bridge(self._core, local_leader, peer_comm, remote_leader, index(tag))
        return Intercomm._of(core)

    # Ranks are never reordered, so a topology takes the first ones.

    def Create_cart(
        self, dims: Sequence[int], periods: Sequence[bool] | None = None, reorder: bool = False
    ) -> Cartcomm:
        from .topologies import Cartcomm

        lengths = integers(dims)
        if periods is None or isinstance(periods, bool):
            periods = [bool(periods)] * len(lengths)
        wraps = integers(map(int, map(bool, periods)), len(lengths), "periods")
        made = Cartcomm._of(self._first_ranks(self.Cart_map(lengths)))
        if made:
            made._core.topology = graphs.Grid(lengths, wraps, made._core.rank)
        return made

    def Create_graph(
        self, index: Sequence[int], edges: Sequence[int], reorder: bool = False
    ) -> Graphcomm:
        from .topologies import Graphcomm

        ends, targets = _graph(index, edges)
        made = Graphcomm._of(self._first_ranks(self._place_among(len(ends))))
        if made:
            made._core.topology = graphs.Graph(ends, targets, made._core.rank)
        return made

    def Cart_map(self, dims: Sequence[int], periods: Sequence[bool] | None = None) -> int:
        if min(dims, default=1) < 1:
            raise error(constants.ERR_DIMS, f"a grid can't have the dims {list(dims)}")
        return self._place_among(math.prod(dims))

    def Graph_map(self, index: Sequence[int], edges: Sequence[int]) -> int:
        return self._place_among(len(_graph(index, edges)[0]))

    def Create_dist_graph_adjacent(
        self,
        sources: Sequence[int],
        destinations: Sequence[int],
        sourceweights: Sequence[int] | None = None,
        destweights: Sequence[int] | None = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> Distgraphcomm:
        from .topologies import adjacent

        return adjacent(self._core, sources, destinations, sourceweights, destweights)

    def Create_dist_graph(
        self,
        sources: Sequence[int],
        degrees: Sequence[int],
        destinations: Sequence[int],
        weights: Sequence[int] | None = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> Distgraphcomm:
        from .topologies import distributed

        return distributed(self._core, sources, degrees, destinations, weights)

    def _place_among(self, nodes: int) -> int:
        if nodes > self._core.size:
            raise error(
                ERR_ARG, f"the topology needs {nodes} ranks, but there are {self._core.size}"
            )
        return self._core.rank if self._core.rank < nodes else UNDEFINED

    def _first_ranks(self, place: int) -> Core:
        return creation.split(self._core, min(place, 0))


class Intercomm(Comm):
    @classmethod
    def _suits(cls, core: Core) -> bool:
        return core.inter

    def Get_remote_group(self) -> Group:
        return Group._with(self._two_groups().members(remote=True))

    def Get_remote_size(self) -> int:
        return self._two_groups().partners

    remote_group = property(Get_remote_group)
    remote_size = property(Get_remote_size)

    def Merge(self, high: bool = False) -> Intracomm:
        return Intracomm._of(creation.merge(self._two_groups(), bool(high)))

    @classmethod
    def Create_from_groups(
        cls,
        local_group: Group,
        local_leader: int,
        remote_group: Group,
        remote_leader: int,
        stringtag: str = "org.mpi4py",
        info: Info = INFO_NULL,
        errhandler: Errhandler | None = None,
    ) -> Self:
        sides = [Group._core_of(group).ranks for group in (local_group, remote_group)]
        if not all(sides) or world().rank not in sides[0]:
            return cls._of(cls._null)
        made = creation.agreed("Create_from_groups()", sides, text(stringtag))
        return _handled(cls._of(Core(made)), errhandler)

    def _two_groups(self) -> Core:
        if not self._core.inter:
            raise error(ERR_COMM, "this is not an inter-communicator")
        return self._core


def _handled(comm: C, errhandler: Errhandler | None) -> C:
    if comm and errhandler:
        comm.Set_errhandler(errhandler)
    return comm


def _graph(index: Sequence[int], edges: Sequence[int]) -> tuple[list[int], list[int]]:
    """mpi4py also takes an index that starts with 0, as in a sparse matrix."""
    ends, targets = integers(index), integers(edges)
    if len(ends) > 1 and ends[0] == 0 and ends[-1] == len(targets):
        del ends[0]
    return ends, graphs.check_ranks(targets, len(ends))


COMM_NULL = Comm._predefine("COMM_NULL")
COMM_SELF = Intracomm._predefine("COMM_SELF", Unopened("COMM_SELF", lambda all: [all.rank]))
COMM_WORLD: Intracomm = Intracomm._predefine(
    "COMM_WORLD", Unopened("COMM_WORLD", lambda all: range(all.size))
)
_NO_PARENT = Intercomm()
