"""The builder: the `s` that an algorithm writes its schedule with."""

from __future__ import annotations

import copy
import operator
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import overload

from .blocks import INPUT, ONE, OUTPUT, Block, Blocks, Data, Span, spans_of, width
from .steps import COPY, FENCE, RECV, REDUCE, SEND, Kind, Schedule, Scratch, Setting, Side, Step


class Builder:
    """Writes one rank's schedule.

    Steps behave as if they ran in program order, and run at once unless they touch the same
    block. Any send may wait for its receive.
    """

    rank: int
    size: int
    root: int
    """The root as a peer. Between two groups it is `remote(i)` in the group that lacks it."""
    remote_size: int
    input: Sequence[Block]
    output: Sequence[Block]

    def __init__(self, setting: Setting, rank: int, sides: tuple[Side, Side]) -> None:
        self.schedule = Schedule(setting, rank, sides, [], [])
        group = setting.group(rank)
        self._group: Sequence[int] = group
        self._remote = setting.partners(rank) if setting.first_group else range(0)
        self.rank, self.size, self.remote_size = rank - group.start, len(group), len(self._remote)
        if setting.root in self._remote:
            self.root = self.remote(setting.root - self._remote.start)
        else:
            self.root = setting.root - group.start
        self.input = self._side(INPUT)
        self.output = self._side(OUTPUT)

    @property
    def hosts(self) -> list[list[int]]:
        """The ranks on each machine, with the machines in the order of their lowest rank."""
        return _grouped(self, self.schedule.setting.hosts)

    def remote(self, rank: int) -> int:
        """The peer that is `rank` in the other group of an inter-communicator."""
        if rank < 0:  # it would pass for a rank of this group, where one too high can't
            raise ValueError(f"there is no rank {rank} in the other group of {self.remote_size}")
        return self.size + rank

    def send(self, data: Data, peer: int) -> None:
        """Send blocks as one message. An empty list makes a message with no data."""
        self._add(SEND, spans_of(data), (), (), self._member(peer))

    def publish(self, data: Data, peers: Iterable[int]) -> None:
        """Send the same blocks to each of `peers`, which `recv` them as usual.

        On one machine they are written once, and each peer reads them from there.
        """
        spans, members = spans_of(data), [self._member(peer) for peer in peers]
        if len(set(members)) < len(members):
            raise ValueError("publish takes each peer once, but one comes twice")
        if len(members) > 2:  # one write serves only peers that have had equally many messages
            sent = Counter(step.peer for step in self.schedule.steps if step.kind is SEND)
            members.sort(key=sent.__getitem__)
        for member in members:
            self._add(SEND, spans, (), (), member)

    def recv(self, into: Data, peer: int) -> None:
        """Receive the next message from `peer`."""
        self._add(RECV, (), (), spans_of(into), self._member(peer))

    def copy(self, source: Data, into: Data) -> None:
        """Set `into = source`."""
        left, target = _operands(source, into)
        if left != target:
            self._add(COPY, left, (), target, -1)

    def reduce(self, left: Data, right: Data, into: Data) -> None:
        """Set `into = op(left, right)`. `into` may be one of the operands."""
        first, second, target = _operands(left, right, into)
        if target:
            self._add(REDUCE, first, second, target, -1)

    def fence(self) -> None:
        """Make the steps after this wait for all the steps before it."""
        self._add(FENCE, (), (), (), -1)

    @overload
    def scratch(self, like: Block) -> Block: ...
    @overload
    def scratch(self, like: Block, count: int) -> Sequence[Block]: ...
    @overload
    def scratch(self, like: Sequence[Block]) -> Sequence[Block]: ...
    @overload
    def scratch(self, like: Sequence[Data]) -> Sequence[Data]: ...
    def scratch(self, like: Data, count: int | None = None) -> Data:
        """A temporary shaped like `like`, or `count` of them for one block."""
        if isinstance(like, Block):
            buffer, start, stop = like.span
            if count is None:
                return Block((self.schedule.add_scratch(buffer), start, stop))
            if count < 0:
                raise ValueError(f"scratch makes 0 or more temporaries, not {count}")
            if stop - start < ONE:
                return [self.scratch(like) for _ in range(count)]
            return self._repeat(*self.schedule.model(buffer, start // ONE), count)
        if count is not None:
            raise TypeError("scratch(like, count) takes one block as `like`")
        if isinstance(like, Blocks):
            buffer, start, stop = like.whole
            return Blocks((self.schedule.add_scratch(buffer), start, stop), like.parts, like.chosen)
        if not isinstance(like, list | tuple):
            raise TypeError(f"scratch takes a block or a list of blocks, not {type(like).__name__}")
        return [self.scratch(item) for item in like]

    def among(
        self,
        ranks: Sequence[int],
        input: Sequence[Block] = (),
        output: Sequence[Block] = (),
        root: int = 0,
    ) -> Builder:
        """A builder for running another algorithm among `ranks`, as a part of this schedule.

        The ranks are numbered afresh in the order given, and `root` is in that numbering.
        """
        if self.rank not in ranks:
            raise ValueError(f"rank {self.rank} is not among {list(ranks)}")
        if not isinstance(ranks, range) and len(set(ranks)) < len(ranks):
            raise ValueError(f"a rank comes twice among {list(ranks)}")
        if not 0 <= root < len(ranks):
            raise ValueError(f"root {root} is not in the new numbering of {len(ranks)} ranks")
        inner = copy.copy(self)
        if ranks != range(self.size):
            inner._group = [self._member(rank) for rank in ranks]
        inner._remote = range(0)
        inner.rank, inner.size, inner.remote_size = ranks.index(self.rank), len(ranks), 0
        inner.input, inner.output, inner.root = input, output, root
        return inner

    def _side(self, buffer: int) -> Blocks:
        side = self.schedule.sides[buffer]
        if side.held:
            return Blocks.of(buffer, side.blocks)
        return self._repeat(OUTPUT if buffer == INPUT else INPUT, 0, side.blocks)

    def _repeat(self, side: int, index: int, count: int) -> Blocks:
        self.schedule.scratch.append(Scratch(side, index, stride=0))
        return Blocks.of(OUTPUT + len(self.schedule.scratch), count)

    def _member(self, peer: int) -> int:
        peer = operator.index(peer)
        if 0 <= peer < self.size:
            return self._group[peer]
        if 0 <= peer - self.size < self.remote_size:
            return self._remote[peer - self.size]
        raise ValueError(f"there is no rank {peer} among {self.size + self.remote_size} ranks")

    def _add(
        self,
        kind: Kind,
        left: tuple[Span, ...],
        right: tuple[Span, ...],
        target: tuple[Span, ...],
        peer: int,
    ) -> None:
        author = sys._getframe(2)
        line = (author.f_code.co_filename, author.f_lineno)
        self.schedule.steps.append(Step(kind, left, right, target, peer, line))


def neighbourhoods(s: Builder) -> list[list[int]]:
    """The groups of a two-level algorithm: `s.hosts`, or on one machine the setting's domains."""
    return _grouped(s, s.schedule.setting.hosts or s.schedule.setting.domains)


def _grouped(s: Builder, placement: tuple[int, ...] | None) -> list[list[int]]:
    s.schedule.uses_hosts = True
    group = s._group if isinstance(s._group, range) else tuple(s._group)
    return [*map(list, _by_host(placement, group))]


@lru_cache(maxsize=8)  # the checker and the simulator ask once for each rank
def _by_host(placement: tuple[int, ...] | None, group: Sequence[int]) -> list[list[int]]:
    hosts: dict[int, list[int]] = {}
    for rank, member in enumerate(group):
        hosts.setdefault(placement[member] if placement else 0, []).append(rank)
    return list(hosts.values())


def _operands(*operands: Data) -> list[tuple[Span, ...]]:
    spans = list(map(spans_of, operands))
    if len(set(map(width, spans))) > 1:
        raise ValueError(f"these differ in length: {', '.join(map(repr, operands))}")
    return spans
