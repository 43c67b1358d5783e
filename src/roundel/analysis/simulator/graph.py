"""Every rank's schedule as one graph in flat arrays, built once and priced at any size."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import VerificationError
from ...schedule import ONE, Kind, Schedule, Setting

_FEWEST_READERS = 3  # for fewer, the engine writes a message for each

Integers = NDArray[np.signedinteger[Any]]
View = Callable[[Any, Any], Any]
"""Takes a peer and a rank, and gives the peer that is to rank 0 what this one is to that rank."""


@dataclass(frozen=True)
class Graph:
    """All steps, numbered rank by rank in program order.

    A send and its receive are one *node*, a message, which goes by the number of the send.
    Each copy, reduce and fence is a node of its own.
    """

    setting: Setting
    kinds: Integers
    ranks: Integers
    peers: Integers
    blocks: NDArray[np.float64]
    """How many blocks a step moves or computes."""
    behind: Integers
    """For a send of a publication, how many steps after the first it comes. Otherwise -1."""
    nodes: Integers
    """The node of each step."""
    waits: Integers
    """How many edges lead to a node."""
    followers: Integers
    """Those of node `i` are `followers[edges[i]:edges[i + 1]]`."""
    edges: Integers
    scratch: float
    """The most blocks of scratch that one rank has."""
    footprint: float
    """The same with the input and the output."""
    copies: int
    """How many ranks each rank of the graph stands for."""


class Part(NamedTuple):
    """What a graph needs of one rank's schedule. It is small, and quick to pickle."""

    kinds: array[int]
    peers: array[int]
    blocks: array[float]
    behind: array[int]
    awaited: array[int]
    """The steps that each step waits for, end to end."""
    awaited_counts: array[int]
    scratch: float
    arrays: int
    """The blocks of its input and its output."""


def part_of(schedule: Schedule) -> Part:
    steps = schedule.steps
    awaited = [step.after for step in steps]
    return Part(
        array("b", [step.kind for step in steps]),
        array("i", [step.peer for step in steps]),
        array("d", step_blocks(schedule)),
        array("i", places_in_publications(schedule)),
        array("i", chain.from_iterable(awaited)),
        array("i", map(len, awaited)),
        scratch_blocks(schedule),
        sum(side.blocks for side in schedule.sides if side.held),
    )


def connect(setting: Setting, parts: Iterable[Part], view: View | None = None) -> Graph:
    """Join the parts of all ranks, in rank order.

    If all ranks are alike in some `view`, rank 0's part is enough. Each of its messages
    then comes back to it, as the like message from another rank would.
    """
    kind, peer, block = array("b"), array("i"), array("d")
    lengths, after, afters = array("i"), array("i"), array("i")
    behind, scratch, footprint = array("i"), 0.0, 0.0
    for part in parts:
        after.frombytes((np.asarray(part.awaited) + len(kind)).tobytes())
        afters += part.awaited_counts
        lengths.append(len(part.kinds))
        kind += part.kinds
        peer += part.peers
        block += part.blocks
        behind += part.behind
        scratch = max(scratch, part.scratch)
        footprint = max(footprint, part.arrays + part.scratch)

    kinds, peers, blocks = np.asarray(kind), np.asarray(peer), np.asarray(block)
    ranks = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    sources, dests = np.where(kinds == Kind.RECV, (peers, ranks), (ranks, peers))
    if view:
        sources, dests, peers = ranks, view(dests, sources), ranks
    nodes = _match(setting.size, kinds, sources, dests)
    del sources, dests
    earlier, later = nodes[np.asarray(after)], np.repeat(nodes, afters)
    edges = np.zeros(len(nodes) + 1, np.int32)
    np.cumsum(np.bincount(earlier, minlength=len(nodes)), out=edges[1:])
    waits = np.bincount(later, minlength=len(nodes)).astype(np.int32)
    followers = later[np.argsort(earlier, kind="stable")]
    arrays = kinds, ranks, peers, blocks, np.asarray(behind), nodes, waits, followers, edges
    return Graph(setting, *arrays, scratch, footprint, copies=setting.size // len(lengths))


def step_blocks(schedule: Schedule) -> list[float]:
    """How many blocks each step moves or computes."""
    blocks = []
    for step in schedule.steps:
        total = 0
        for _, start, stop in step.left or step.target:
            total += stop - start
        blocks.append(total / ONE)
    for step in schedule.steps:
        # The engine puts the incoming bytes straight where such a copy would take them.
        if step.fused >= 0 and schedule.steps[step.fused].kind is Kind.COPY:
            blocks[step.fused] = 0.0
    return blocks


def places_in_publications(schedule: Schedule) -> list[int]:
    """Each step's place among the sends of its publication, or -1."""
    places = [-1] * len(schedule.steps)
    for index, step in enumerate(schedule.steps):
        if step.readers >= _FEWEST_READERS:
            places[index : index + step.readers] = range(step.readers)
    return places


def scratch_blocks(schedule: Schedule) -> float:
    """How many blocks of memory the temporaries take."""
    slots: dict[int, int] = {}
    for scratch in schedule.scratch:
        slots[scratch.slot] = max(slots.get(scratch.slot, 0), scratch.stop - scratch.start)
    return sum(slots.values()) / ONE


def _match(size: int, kinds: Integers, sources: Integers, dests: Integers) -> Integers:
    """Each step's node, given that the n-th send between two ranks meets the n-th receive."""
    sends, recvs = np.flatnonzero(kinds == Kind.SEND), np.flatnonzero(kinds == Kind.RECV)
    sent, received = (sources[at].astype(np.int64) * size + dests[at] for at in (sends, recvs))
    by_send, by_recv = np.argsort(sent, kind="stable"), np.argsort(received, kind="stable")
    if not np.array_equal(sent[by_send], received[by_recv]):
        pairs, which = np.unique(np.concatenate([sent, received]), return_inverse=True)
        surplus = np.bincount(which, np.repeat([1, -1], [len(sent), len(received)]))
        pair = pairs[np.flatnonzero(surplus)[0]]
        source, dest = divmod(int(pair), size)
        raise VerificationError(
            f"at {size} ranks, rank {source} sends {np.sum(sent == pair)} messages to rank "
            f"{dest}, which receives {np.sum(received == pair)}; `roundel verify` finds the line"
        )
    nodes = np.arange(len(kinds), dtype=np.int32)
    nodes[recvs[by_recv]] = sends[by_send]
    return nodes
