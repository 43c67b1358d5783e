"""The neighbourhood collectives. `calls.modes` makes methods of them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ....algorithms.neighbours import Neighbours, exchange
from ....engine.native import Plan, Program
from ....runtime import calls
from ....runtime.signatures import Signature
from ....schedule import Setting, flatten
from ..base.constants import ERR_TOPOLOGY
from ..base.errors import error
from ..datatypes.specs import Block, Spec, Table, block_of, blocks_of
from ..groups.comm_base import CommImpl
from ..groups.graphs import Topology
from ..messages.transfers import BLOCKING, PERSISTENT
from .calls import Call, in_mode
from .objects import dump_each, load_each, room_for


def topology_of(impl: CommImpl) -> Topology:
    if impl.topology is None:
        raise error(ERR_TOPOLOGY, "this communicator has no topology")
    return impl.topology


def neighbor_allgather(call: Call, sendbuf: Spec, recvbuf: Spec) -> object:
    sources, destinations = _degrees(call)
    sent = [block_of(sendbuf, False)] * destinations
    return _exchange(call, "neighbor_allgather", sent, _even(recvbuf, True, sources))


def neighbor_allgatherv(call: Call, sendbuf: Spec, recvbuf: Spec) -> object:
    sources, destinations = _degrees(call)
    sent = [block_of(sendbuf, False)] * destinations
    return _exchange(call, "neighbor_allgatherv", sent, Table(recvbuf, True, sources).blocks())


def neighbor_alltoall(call: Call, sendbuf: Spec, recvbuf: Spec) -> object:
    sources, destinations = _degrees(call)
    sent = _even(sendbuf, False, destinations)
    return _exchange(call, "neighbor_alltoall", sent, _even(recvbuf, True, sources))


def neighbor_alltoallv(call: Call, sendbuf: Spec, recvbuf: Spec) -> object:
    sources, destinations = _degrees(call)
    sent = Table(sendbuf, False, destinations).blocks()
    return _exchange(call, "neighbor_alltoallv", sent, Table(recvbuf, True, sources).blocks())


def neighbor_alltoallw(call: Call, sendbuf: Spec, recvbuf: Spec) -> object:
    sources, destinations = _degrees(call)
    sent = blocks_of(sendbuf, False, destinations)
    return _exchange(call, "neighbor_alltoallw", sent, blocks_of(recvbuf, True, sources))


def exchange_objects(impl: CommImpl, values: Sequence[Any]) -> list[Any]:
    """A value for each destination goes out. PROC_NULL sends None."""
    topology = topology_of(impl)
    data, lengths = dump_each(values, len(topology.destinations))
    theirs = np.zeros(len(topology.sources), np.int64)
    in_mode(BLOCKING, neighbor_alltoall, impl, lengths, theirs)
    received = room_for(theirs)
    in_mode(BLOCKING, neighbor_alltoallv, impl, [data, lengths], [received, theirs])
    return load_each(received, theirs)


def _degrees(call: Call) -> tuple[int, int]:
    topology = topology_of(call.impl)
    return len(topology.sources), len(topology.destinations)


def _even(spec: Spec, writable: bool, blocks: int) -> list[Block]:
    if not blocks:
        return []
    whole = block_of(spec, writable, blocks)
    each = whole.count // blocks
    return [whole.part(block * each, each) for block in range(blocks)]


def _exchange(call: Call, name: str, sent: list[Block], received: list[Block]) -> object:
    impl, topology = call.impl, topology_of(call.impl)
    inputs, outputs = call.apart(
        [sent[block] for block in topology.leaving],
        [received[block] for block in topology.arriving],
    )
    plan = _plan(name, call.mode is PERSISTENT, impl.size, impl.rank, topology.neighbours)
    return call.run._run(calls.Call(plan, (inputs, None, None, outputs, None, None)))


@lru_cache(maxsize=256)
def _plan(name: str, persistent: bool, size: int, rank: int, neighbours: Neighbours) -> Plan:
    schedule = exchange(lambda _: neighbours).schedule(Setting(size), rank)
    signature = Signature(name, "persistent." * persistent, dtype="bytes")
    return Plan(Program(flatten(schedule)), *signature.packed())
