"""What a schedule is made of."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from .blocks import OUTPUT, Span


class Setting(NamedTuple):
    """All that a collective's schedules may depend on. It is the same on every rank.

    The ranks of an inter-communicator are numbered straight through both groups, here and in
    steps: `size` counts both, and the ranks below `first_group` are the first.
    """

    size: int
    root: int = 0
    hosts: tuple[int, ...] | None = None
    """Each rank's machine, or None if they all share one."""
    first_group: int = 0
    domains: tuple[int, ...] | None = None
    """On one machine, where all ranks are pinned: each one's socket, NUMA node or shared cache."""

    def group(self, rank: int) -> range:
        """The ranks in the group of `rank`."""
        if rank < self.first_group:
            return range(self.first_group)
        return range(self.first_group, self.size)

    def partners(self, rank: int) -> range:
        """The ranks that `rank` trades data with: the other group, if there are two."""
        if not self.first_group:
            return range(self.size)
        return self.group(self.first_group if rank < self.first_group else 0)


class Side(NamedTuple):
    """One rank's input or output.

    Lengths are unknown while a schedule is written, so they go by *labels*, which all ranks
    share: blocks with one label have one length. Block `i` has the label `first + stride * i`.
    """

    blocks: int
    first: int = 0
    stride: int = 0
    held: bool = True
    """False where the caller has no array, as off the root of a gather. Scratch stands in."""

    def label(self, index: int) -> int:
        return self.first + self.stride * index


@dataclass(slots=True)
class Scratch:
    """A temporary buffer. Its block `i` is as long as block `first + stride * i` of `side`."""

    side: int
    first: int = 0
    stride: int = 1
    start: int = 0
    stop: int = 0
    """Only the positions from `start` to `stop` are used, and get memory."""
    slot: int = -1
    """Temporaries with one slot share memory. A fence lies between their uses."""


class Kind(IntEnum):
    SEND = 0
    RECV = 1
    COPY = 2
    REDUCE = 3
    FENCE = 4


# Looking a member up in its enum is slow enough to show in loops over millions of steps.
SEND, RECV, COPY, REDUCE, FENCE = Kind


@dataclass(slots=True)
class Step:
    """One step. A send or a copy reads `left`, and a reduce reads `left` and `right`."""

    kind: Kind
    left: tuple[Span, ...] = ()
    right: tuple[Span, ...] = ()
    target: tuple[Span, ...] = ()
    peer: int = -1
    line: tuple[str, int] = ("", 0)
    """The file and line that wrote the step."""
    ordinal: int = 0
    """A rank's n-th send to a peer meets that peer's n-th receive from it."""
    after: tuple[int, ...] = ()
    """The earlier steps that must finish before this one starts."""
    fused: int = -1
    """For a receive, the copy or reduce that alone uses its data. If that step waits for
    nothing else when the data comes, the two run as one, straight from the incoming bytes."""
    readers: int = 0
    """For the first send of a *publication*, how many sends that has. They follow one another, wait
    for the same steps, and carry one message to different peers, so it can be written once."""


@dataclass(slots=True)
class Schedule:
    """One rank's steps in program order."""

    setting: Setting
    rank: int
    sides: tuple[Side, Side]
    scratch: list[Scratch]
    steps: list[Step]
    shift: int | None = None
    """In place, input block `i` is output block `i + shift`, where there is such a block.
    Optimised steps then call that memory by its output name only."""
    uses_hosts: bool = False
    """Whether the author looked at the placement. If not, the steps suit any placement."""

    def model(self, buffer: int, index: int) -> tuple[int, int]:
        """The side and the index of the caller's block that gives this block its length."""
        if buffer <= OUTPUT:
            return buffer, index
        scratch = self.scratch[buffer - OUTPUT - 1]
        return scratch.side, scratch.first + scratch.stride * index

    def label(self, buffer: int, index: int) -> int:
        """The label of a block's length."""
        side, index = self.model(buffer, index)
        return self.sides[side].label(index)

    def add_scratch(self, like: int) -> int:
        """Add a temporary whose blocks are as long as those of buffer `like`, and name it."""
        model = Scratch(like) if like <= OUTPUT else self.scratch[like - OUTPUT - 1]
        self.scratch.append(Scratch(model.side, model.first, model.stride))
        return OUTPUT + len(self.scratch)
