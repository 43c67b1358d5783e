"""Play a graph of steps on a machine, event by event. docs/simulating.md states the model."""

from __future__ import annotations

import heapq
import math
from array import array
from collections.abc import Callable

import numpy as np

from ...errors import VerificationError
from ...schedule import Kind
from .graph import Graph
from .machine import Machine

Progress = Callable[[float], object]
"""Told now and then what share of the work is done, from 0 to 1."""

_SEND = int(Kind.SEND)
_EVENTS_PER_REPORT = 1 << 16


def _missed_share(graph: Graph, nbytes: int, machine: Machine) -> float:
    """The share of the fullest rank's memory that is not in its cache.

    A call walks its arrays in order, so what comes next is what was evicted. At twice the cache,
    nothing is left.
    """
    footprint, cache = graph.footprint * nbytes, machine.cache_bytes or math.inf
    return min(max(footprint / cache - 1, 0.0), 1.0)


class Timeline:
    """When each node of a graph runs, with blocks of `nbytes` bytes.

    A processor or a link serves whoever asks first, so events must be taken in order of time.
    An event is a node that has become ready, or, offset by the number of steps, a message
    whose first byte has reached the receiver. Ties go to the earlier step.
    """

    begin: array[float]
    end: array[float]
    round: array[int]
    """The most messages in a chain of nodes that wait for each other, up to and with this one."""

    def __init__(
        self, graph: Graph, nbytes: int, machine: Machine, progress: Progress | None = None
    ) -> None:
        self._steps, size = len(graph.kinds), graph.setting.size
        self.begin = array("d", [machine.call_overhead]) * self._steps
        self.end = array("d", [0.0]) * self._steps
        self.round = array("i", [0]) * self._steps

        # Memory views hand out Python numbers, which are much quicker here than NumPy's.
        self._kinds, self._ranks, self._peers = graph.kinds.data, graph.ranks.data, graph.peers.data
        self._edges, self._followers = graph.edges.data, graph.followers.data
        self._waits = graph.waits.copy().data
        self._blocks, self._nbytes = graph.blocks.data, nbytes
        self._machine, self._fragment = machine, machine.fragment_bytes or 0
        self._behind, self._shares_memory = graph.behind.data, machine.copy_rate < math.inf
        self._written: dict[int | None, float] = {}  # by a publication's first send
        self._hosts = graph.setting.hosts or (0,) * size
        self._missing = missing = _missed_share(graph, nbytes, machine) / machine.memory_rate
        self._per_block = {
            Kind.COPY.value: nbytes / machine.copy_rate + nbytes * missing,
            Kind.REDUCE.value: nbytes / machine.reduce_rate + nbytes * missing,
            Kind.FENCE.value: 0.0,
        }
        self._local_latency, self._local_bandwidth = machine.latency, machine.bandwidth
        if machine.ranks_per_host:
            self._local_bandwidth = machine.local_bandwidth or machine.bandwidth
            if machine.local_latency is not None:
                self._local_latency = machine.local_latency

        # When each is next free. The links inside hosts come first, one for each rank.
        self._processors = [0.0] * size
        self._out = [0.0] * (size + max(self._hosts) + 1)
        self._in = self._out.copy()
        self._due: dict[float, list[int]] = {}
        self._times: list[float] = []

        self._play(graph, progress)
        self.seconds = float(np.max(self.end, initial=machine.call_overhead))
        self.rounds = int(np.max(self.round, initial=0))

    def _play(self, graph: Graph, progress: Progress | None) -> None:
        first = np.flatnonzero((graph.waits == 0) & (graph.kinds != Kind.RECV))
        self._due[self._machine.call_overhead] = first.tolist()
        self._times.append(self._machine.call_overhead)
        steps, kinds, done = self._steps, self._kinds, 0
        while self._times:
            now = heapq.heappop(self._times)
            for event in sorted(self._due.pop(now)):
                if event >= steps:
                    self._arrive(event - steps, now)
                elif kinds[event] == _SEND:
                    self._leave(event, now)
                else:
                    self._compute(event, now)
                done += 1
                if progress and not done % _EVENTS_PER_REPORT:
                    progress(done / steps)
        stuck = np.flatnonzero(self._waits)
        if len(stuck):
            raise VerificationError(
                f"at {graph.setting.size} ranks, rank {graph.ranks[stuck[0]]} waits for ever, "
                "since a send may wait for its receive; `roundel verify` finds the line"
            )

    def _post(self, event: int, time: float) -> None:
        if time in self._due:
            self._due[time].append(event)
        else:
            self._due[time] = [event]
            heapq.heappush(self._times, time)

    def _route(self, node: int) -> tuple[int, int, float, float, float]:
        """A message's two links, its latency, its time on a link, and its time on a processor."""
        source, dest, machine = self._ranks[node], self._peers[node], self._machine
        nbytes = self._blocks[node] * self._nbytes
        here, there = self._hosts[source], self._hosts[dest]
        if here == there:
            work = machine.overhead + nbytes / machine.copy_rate + nbytes * self._missing
            latency = self._local_latency + min(nbytes, self._fragment) / machine.copy_rate
            return source, dest, latency, nbytes / self._local_bandwidth, work
        size = len(self._hosts)
        wire = nbytes / machine.bandwidth
        return size + here, size + there, machine.latency, wire, machine.overhead

    def _leave(self, node: int, now: float) -> None:
        link, _, latency, wire, work = self._route(node)
        is_published = self._shares_memory and self._behind[node] >= 0 and link < len(self._hosts)
        publication = node - self._behind[node] if is_published else None
        if publication in self._written:
            now = max(now, self._written[publication])
        else:
            if work:
                now = self._occupy(self._ranks[node], now, work) + self._machine.overhead
            if now < self._out[link]:
                now = self._out[link]
            self._out[link] = now + wire
            if is_published:
                self._written[publication] = now
        self.begin[node] = now
        self.round[node] += 1
        self._post(node + self._steps, now + latency)

    def _arrive(self, node: int, now: float) -> None:
        _, link, _, wire, work = self._route(node)
        free = self._in[link]
        end = self._in[link] = (now if now > free else free) + wire
        if work:
            start = self._occupy(self._peers[node], now, work)
            end = max(end + self._machine.overhead, start + work)
        self._finish(node, end)

    def _compute(self, node: int, now: float) -> None:
        work = self._blocks[node] * self._per_block[self._kinds[node]]
        if work:
            now = self.begin[node] = self._occupy(self._ranks[node], now, work)
        self._finish(node, now + work)

    def _occupy(self, rank: int, now: float, work: float) -> float:
        """Book a rank's processor, and return when the work starts."""
        start = max(now, self._processors[rank])
        self._processors[rank] = start + work
        return start

    def _finish(self, node: int, end: float) -> None:
        begin, rounds, waits, edges = self.begin, self.round, self._waits, self._edges
        finished = [(node, end)]
        for node, end in finished:
            self.end[node] = end
            depth = rounds[node]
            for follower in self._followers[edges[node] : edges[node + 1]]:
                if begin[follower] < end:
                    begin[follower] = end
                if rounds[follower] < depth:
                    rounds[follower] = depth
                waits[follower] -= 1
                if waits[follower]:
                    continue
                kind = self._kinds[follower]
                if kind == _SEND or self._per_block[kind] * self._blocks[follower]:
                    self._post(follower, begin[follower])
                else:  # free work is no event, or the sends behind it would lose their turn
                    finished.append((follower, begin[follower]))
