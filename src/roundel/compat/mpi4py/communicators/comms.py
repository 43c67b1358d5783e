"""`Comm`, `Intracomm` and `Intercomm`, and the calls that make communicators."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Self, TypeVar

from ....engine.native import as_int
from ....launch.join.world import world_job
from ....runtime.calls import Mode
from ..base import constants
from ..base.constants import ERR_ARG, ERR_COMM, UNDEFINED
from ..base.errors import error
from ..base.handles import integers, text
from ..base.info import INFO_NULL, Info
from ..base.unsupported import FaultTolerance, Spawning
from ..collectives import objects, reductions
from ..collectives.buffers import Collectives
from ..collectives.calls import modes
from ..collectives.objects import Fold, ObjectCollectives, on_objects
from ..collectives.ops import SUM
from ..groups import graphs
from ..groups.comm_base import CommImpl, Errhandler, Unopened
from ..groups.group import Group
from ..messages.buffers import Messages
from ..messages.objects import ObjectMessages
from ..messages.requests import Request
from . import creation

C = TypeVar("C", bound="Comm")

TOPOLOGIES: dict[int, Any] = {}
"""The class for each kind of topology. They derive from `Intracomm`, and enter themselves here."""


class Comm(Messages, ObjectMessages, Collectives, ObjectCollectives, FaultTolerance):
    def __new__(cls, comm: Comm | None = None) -> Self:
        return super().__new__(cls, comm)

    @classmethod
    def _narrowed(cls, impl: CommImpl) -> Any:
        if cls.__module__ != Comm.__module__ or impl is cls._null:
            return cls._of(impl)
        if impl.topology is not None:
            return TOPOLOGIES[impl.topology.kind]._of(impl)
        return (Intercomm if impl.inter else Intracomm)._of(impl)

    def _sibling(self, impl: CommImpl) -> Any:
        return (Intercomm if self._impl.inter else Intracomm)._of(impl)

    def Idup(self, info: Info | None = None) -> tuple[Self, Request]:
        made, request = self._duplicate(Mode.NONBLOCKING, info)
        return made, Request._of(request)

    def Dup(self, info: Info | None = None) -> Self:
        return self._duplicate(Mode.BLOCKING, info)[0]

    def _duplicate(self, mode: Mode, info: Info | None) -> tuple[Self, object]:
        impl, request = creation.duplicate(self._impl, mode)
        if info is not None:
            impl.hints = dict(info.items())
        if self._impl.attributes:
            self._copy_attributes(impl)
        return self._of(impl), request

    def Clone(self) -> Self:
        return Comm.Dup(self)

    def Dup_with_info(self, info: Info) -> Self:
        return Comm.Dup(self, info)

    def Idup_with_info(self, info: Info) -> tuple[Self, Request]:
        return Comm.Idup(self, info)

    def Create(self, group: Group) -> Any:
        return self._sibling(creation.subset(self._impl, Group._impl_of(group).ranks))

    def Split(self, color: int = 0, key: int = 0) -> Any:
        if as_int(color) < 0 and color != UNDEFINED:
            raise error(ERR_ARG, f"color must be UNDEFINED, or 0 or more, not {color}")
        return self._sibling(creation.split(self._impl, as_int(color), key))

    def Split_type(self, split_type: int, key: int = 0, info: Info = INFO_NULL) -> Any:
        """The one kind of hardware that Roundel tells apart is the machine."""
        job = self._impl.group.job
        guided = split_type in (constants.COMM_TYPE_HW_GUIDED, constants.COMM_TYPE_RESOURCE_GUIDED)
        shared = split_type == constants.COMM_TYPE_SHARED or (
            guided and info.get("mpi_hw_resource_type") == "mpi_shared_memory"
        )
        color = job.cluster.hosts[job.rank] if shared else UNDEFINED
        return self._sibling(creation.split(self._impl, color, key))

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
    def _suits(cls, impl: CommImpl) -> bool:
        return not impl.inter

    Scan, Iscan, Scan_init = modes(reductions.scan)
    Exscan, Iexscan, Exscan_init = modes(reductions.exscan)

    @on_objects
    def scan(self, sendobj: Any, op: Fold = SUM) -> Any:
        return objects.scan(self._impl, "scan", sendobj, op, self._impl.rank + 1)

    @on_objects
    def exscan(self, sendobj: Any, op: Fold = SUM) -> Any:
        return objects.scan(self._impl, "exscan", sendobj, op, self._impl.rank)

    def Create_group(self, group: Group, tag: int = 0) -> Intracomm:
        return Intracomm._of(creation.among(self._impl, Group._impl_of(group).ranks, as_int(tag)))

    @classmethod
    def Create_from_group(
        cls,
        group: Group,
        stringtag: str = "org.mpi4py",
        info: Info = INFO_NULL,
        errhandler: Errhandler | None = None,
    ) -> Self:
        members = Group._impl_of(group).ranks
        made = cls._of(creation.among(COMM_WORLD._impl, members, text(stringtag)))
        return _handled(made, errhandler)

    def Create_intercomm(
        self, local_leader: int, peer_comm: Intracomm, remote_leader: int, tag: int = 0
    ) -> Intercomm:
        impl = creation.bridge(self._impl, local_leader, peer_comm, remote_leader, as_int(tag))
        return Intercomm._of(impl)

    # Ranks are never reordered, so a topology takes the first ones.

    def Create_cart(
        self, dims: Sequence[int], periods: Sequence[bool] | None = None, reorder: bool = False
    ) -> Any:
        lengths = integers(dims)
        if periods is None or isinstance(periods, bool):
            periods = [bool(periods)] * len(lengths)
        wraps = integers(map(int, map(bool, periods)), len(lengths), "periods")
        self.Cart_map(lengths)  # which checks them
        made = TOPOLOGIES[constants.CART]._of(creation.first_ranks(self._impl, math.prod(lengths)))
        if made:
            made._impl.topology = graphs.Grid(lengths, wraps, made._impl.rank)
        return made

    def Create_graph(
        self, index: Sequence[int], edges: Sequence[int], reorder: bool = False
    ) -> Any:
        ends, targets = _graph(index, edges)
        self._rank_among(len(ends))
        made = TOPOLOGIES[constants.GRAPH]._of(creation.first_ranks(self._impl, len(ends)))
        if made:
            made._impl.topology = graphs.Graph(ends, targets, made._impl.rank)
        return made

    def Cart_map(self, dims: Sequence[int], periods: Sequence[bool] | None = None) -> int:
        if min(dims, default=1) < 1:
            raise error(constants.ERR_DIMS, f"a grid can't have the dims {list(dims)}")
        return self._rank_among(math.prod(dims))

    def Graph_map(self, index: Sequence[int], edges: Sequence[int]) -> int:
        return self._rank_among(len(_graph(index, edges)[0]))

    def Create_dist_graph_adjacent(
        self,
        sources: Sequence[int],
        destinations: Sequence[int],
        sourceweights: Sequence[int] | None = None,
        destweights: Sequence[int] | None = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> Any:
        graph = graphs.adjacent(self._impl.size, sources, destinations, sourceweights, destweights)
        return self._with_graph(graph)

    def Create_dist_graph(
        self,
        sources: Sequence[int],
        degrees: Sequence[int],
        destinations: Sequence[int],
        weights: Sequence[int] | None = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> Any:
        impl = self._impl
        ask_all = partial(impl.maker.ask_all, "Create_dist_graph")
        edges = sources, degrees, destinations, weights
        return self._with_graph(graphs.distributed(impl.rank, impl.size, ask_all, *edges))

    def _with_graph(self, graph: graphs.Topology) -> Any:
        made = creation.split(self._impl, 0)
        made.topology = graph
        return TOPOLOGIES[constants.DIST_GRAPH]._of(made)

    def _rank_among(self, nodes: int) -> int:
        if nodes > self._impl.size:
            raise error(
                ERR_ARG, f"the topology needs {nodes} ranks, but there are {self._impl.size}"
            )
        return self._impl.rank if self._impl.rank < nodes else UNDEFINED


class Intercomm(Comm):
    @classmethod
    def _suits(cls, impl: CommImpl) -> bool:
        return impl.inter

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
        sides = [Group._impl_of(group).ranks for group in (local_group, remote_group)]
        if not all(sides) or world_job().rank not in sides[0]:
            return cls._of(cls._null)
        made = creation.agreed("Create_from_groups()", sides, text(stringtag))
        return _handled(cls._of(CommImpl(made)), errhandler)

    def _two_groups(self) -> CommImpl:
        if not self._impl.inter:
            raise error(ERR_COMM, "this is not an inter-communicator")
        return self._impl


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
COMM_SELF = Intracomm._predefine("COMM_SELF", Unopened("COMM_SELF", lambda job: [job.rank]))
COMM_WORLD: Intracomm = Intracomm._predefine(
    "COMM_WORLD", Unopened("COMM_WORLD", lambda job: range(job.size))
)
_NO_PARENT = Intercomm()
