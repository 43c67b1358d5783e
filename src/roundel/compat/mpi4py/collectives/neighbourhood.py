"""The neighbourhood collectives. `calls.modes` makes methods of them."""

from __future__ import annotations

from operator import itemgetter, methodcaller
from typing import Any

from ....runtime.calls import SOURCE, TARGET, Arguments, Call, Cutting, Exchange, Gives, Mode, Side
from ....runtime.plans import NeighbourKind
from ..base.constants import ERR_TOPOLOGY
from ..base.errors import error
from ..datatypes.specs import Spec
from ..groups.comm_base import CommImpl
from ..groups.graphs import Topology
from .calls import Data, call_of, read
from .objects import MANNER, one_each

EVEN, UNEVEN, TYPED = Cutting.EVEN, Cutting.UNEVEN, Cutting.TYPED


def topology_of(impl: CommImpl) -> Topology:
    if impl.topology is None:
        raise error(ERR_TOPOLOGY, "this communicator has no topology")
    return impl.topology


def neighbor_allgather(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec) -> Call:
    return _exchange(impl, mode, "neighbor_allgather", sendbuf, recvbuf, EVEN)


def neighbor_allgatherv(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec) -> Call:
    return _exchange(impl, mode, "neighbor_allgatherv", sendbuf, recvbuf, UNEVEN)


def neighbor_alltoall(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec) -> Call:
    return _exchange(impl, mode, "neighbor_alltoall", sendbuf, recvbuf, EVEN)


def neighbor_alltoallv(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec) -> Call:
    return _exchange(impl, mode, "neighbor_alltoallv", sendbuf, recvbuf, UNEVEN)


def neighbor_alltoallw(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec) -> Call:
    return _exchange(impl, mode, "neighbor_alltoallw", sendbuf, recvbuf, TYPED)


def exchange_objects(impl: CommImpl, name: str, value: Any) -> Call:
    """What comes from PROC_NULL is None."""
    topology = topology_of(impl)
    source = _outgoing(topology, name, UNEVEN)
    value = value if "allgather" in name else one_each(value, source.cuts)
    target = Side(TARGET, len(topology.sources), UNEVEN, True, topology.arriving)
    action = Exchange(
        NeighbourKind(name, False, topology.neighbours).plan, source, target, open=True
    )
    # Add a None to the values that came, and pick each source's. Two more keep the result a tuple.
    positions = {block: position for position, block in enumerate(topology.arriving)}
    order = [positions.get(block, -1) for block in range(target.cuts)]
    steps = methodcaller("__add__", [None]), itemgetter(*order, -1, -1), itemgetter(slice(-2)), list
    call = Call(action, Arguments(value), Mode.BLOCKING, Gives.VALUES, True, MANNER.codec)
    return call._replace(after=steps, errors=MANNER.errors)


def _outgoing(topology: Topology, name: str, cutting: Cutting) -> Side:
    if "allgather" in name:
        return Side(SOURCE, picks=(0,) * len(topology.leaving))
    return Side(SOURCE, len(topology.destinations), cutting, picks=topology.leaving)


def _exchange(
    impl: CommImpl, mode: Mode, name: str, sendbuf: Spec, recvbuf: Spec, cutting: Cutting
) -> Call:
    topology = topology_of(impl)
    source = _outgoing(topology, name, cutting)
    target = Side(TARGET, len(topology.sources), cutting, True, topology.arriving)
    sent, received = (
        Data(read(side.origin, spec, side.cuts, side.cutting).value, side) if side.cuts else None
        for side, spec in ((source, sendbuf), (target, recvbuf))
    )
    kind = NeighbourKind(name, mode is Mode.PERSISTENT, topology.neighbours)
    return call_of(Exchange(kind.plan, None, None), mode, sent, received, True)
