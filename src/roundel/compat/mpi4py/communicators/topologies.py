"""The communicators that have a topology."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index
from typing import Any, TypeVar

from ..base.constants import CART, DIST_GRAPH, ERR_ARG, ERR_TOPOLOGY, GRAPH, PROC_NULL
from ..base.errors import error
from ..base.handles import integers
from ..collectives import neighbourhood
from ..collectives.calls import modes
from ..collectives.neighbourhood import exchange_objects, topology_of
from ..collectives.objects import on_objects
from ..groups.comm_base import CommImpl
from ..groups.graphs import Graph, Grid, Topology, Weights
from . import creation
from .comms import TOPOLOGIES, Intracomm

T = TypeVar("T", bound=Topology)


class Topocomm(Intracomm):
    _kinds: tuple[int, ...] = (CART, GRAPH, DIST_GRAPH)

    @classmethod
    def _suits(cls, impl: CommImpl) -> bool:
        return impl.topology is not None and impl.topology.kind in cls._kinds

    Neighbor_allgather, Ineighbor_allgather, Neighbor_allgather_init = modes(
        neighbourhood.neighbor_allgather
    )
    Neighbor_allgatherv, Ineighbor_allgatherv, Neighbor_allgatherv_init = modes(
        neighbourhood.neighbor_allgatherv
    )
    Neighbor_alltoall, Ineighbor_alltoall, Neighbor_alltoall_init = modes(
        neighbourhood.neighbor_alltoall
    )
    Neighbor_alltoallv, Ineighbor_alltoallv, Neighbor_alltoallv_init = modes(
        neighbourhood.neighbor_alltoallv
    )
    Neighbor_alltoallw, Ineighbor_alltoallw, Neighbor_alltoallw_init = modes(
        neighbourhood.neighbor_alltoallw
    )

    @on_objects
    def neighbor_allgather(self, sendobj: Any) -> Any:
        return exchange_objects(self._impl, "neighbor_allgather", sendobj)

    @on_objects
    def neighbor_alltoall(self, sendobj: list[Any]) -> Any:
        return exchange_objects(self._impl, "neighbor_alltoall", sendobj)

    inedges = property(lambda self: list(topology_of(self._impl).sources))
    outedges = property(lambda self: list(topology_of(self._impl).destinations))
    inoutedges = property(lambda self: (self.inedges, self.outedges))
    indegree = property(lambda self: len(self.inedges))
    outdegree = property(lambda self: len(self.outedges))
    degrees = property(lambda self: (self.indegree, self.outdegree))

    def _topology_as(self, kind: type[T]) -> T:
        topology = topology_of(self._impl)
        if type(topology) is not kind:
            raise error(ERR_TOPOLOGY, "this communicator has another kind of topology")
        return topology


class Cartcomm(Topocomm):
    _kinds = (CART,)

    def Get_dim(self) -> int:
        return len(self._topology_as(Grid).dims)

    def Get_topo(self) -> tuple[list[int], list[int], list[int]]:
        grid = self._topology_as(Grid)
        return list(grid.dims), list(grid.periods), list(grid.coords)

    dim = ndim = property(Get_dim)
    topo = property(Get_topo)
    dims = property(lambda self: self.Get_topo()[0])
    periods = property(lambda self: self.Get_topo()[1])
    coords = property(lambda self: self.Get_topo()[2])

    def Get_cart_rank(self, coords: Sequence[int]) -> int:
        grid = self._topology_as(Grid)
        rank = grid.rank_at(integers(coords, len(grid.dims), "coords"))
        if rank == PROC_NULL:
            raise error(ERR_ARG, f"{list(coords)} is outside a grid of {grid.dims}")
        return rank

    def Get_coords(self, rank: int) -> list[int]:
        return self._topology_as(Grid).coords_of(index(rank))

    def Shift(self, direction: int, disp: int) -> tuple[int, int]:
        return self._topology_as(Grid).shift(index(direction), index(disp))

    def Sub(self, remain_dims: Sequence[bool]) -> Cartcomm:
        grid = self._topology_as(Grid)
        remains = integers(map(bool, remain_dims), len(grid.dims), "remain_dims")
        kept = [axis for axis, remain in enumerate(remains) if remain]
        corner = [0 if axis in kept else coord for axis, coord in enumerate(grid.coords)]
        impl = creation.split(self._impl, grid.rank_at(corner))
        dims, periods = ([values[axis] for axis in kept] for values in (grid.dims, grid.periods))
        impl.topology = Grid(dims, periods, impl.rank)
        return Cartcomm._of(impl)


class Graphcomm(Topocomm):
    _kinds = (GRAPH,)

    def Get_topo(self) -> tuple[list[int], list[int]]:
        graph = self._topology_as(Graph)
        return list(graph.index), list(graph.edges)

    def Get_dims(self) -> tuple[int, int]:
        return len(self.index), len(self.edges)

    def Get_neighbors(self, rank: int) -> list[int]:
        return self._topology_as(Graph).around(index(rank))

    def Get_neighbors_count(self, rank: int) -> int:
        return len(self.Get_neighbors(rank))

    topo = property(Get_topo)
    index = property(lambda self: self.Get_topo()[0])
    edges = property(lambda self: self.Get_topo()[1])
    dims = property(Get_dims)
    nnodes = property(lambda self: len(self.index))
    nedges = property(lambda self: len(self.edges))
    neighbors = Topocomm.outedges
    nneighbors = Topocomm.outdegree


class Distgraphcomm(Topocomm):
    _kinds = (DIST_GRAPH,)

    def Get_dist_neighbors_count(self) -> tuple[int, int, bool]:
        return self.indegree, self.outdegree, self._topology_as(Topology).weights is not None

    def Get_dist_neighbors(self) -> tuple[list[int], list[int], Weights]:
        weights = self._topology_as(Topology).weights
        return self.inedges, self.outedges, weights and (list(weights[0]), list(weights[1]))


TOPOLOGIES.update({CART: Cartcomm, GRAPH: Graphcomm, DIST_GRAPH: Distgraphcomm})
