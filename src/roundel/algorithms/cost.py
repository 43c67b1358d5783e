"""What an algorithm costs, in counts that hold on any machine and for any block length."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias


class Stage(NamedTuple):
    """The cost of an algorithm, or of one part of it that the next part waits for.

    Amounts are in blocks. They are for the call that is not in place, with root 0.
    """

    rounds: float
    """The longest chain of messages that wait for each other."""
    messages: float
    """The most that a rank sends, or receives."""
    moved: float = 0
    """The most blocks that a rank sends, or receives."""
    reduced: float = 0
    copied: float = 0
    busy: float = 1
    """The blocks that the mean rank sends, as a share of `moved`. With no blocks, the messages."""
    crossing: float | None = None
    """How many times `moved` the busiest link between machines carries. None leaves it to be
    estimated, as if ranks picked their peers with no regard to machines."""
    segments: int = 1
    """How many messages each block is cut into, to stream from rank to rank."""
    writes: float = 0
    """Where the sends are publications, how many of those lie on the longest chain."""

    def times(self, blocks: float) -> Stage:
        """The same stage where each of its blocks is as long as `blocks` blocks."""
        return self._replace(
            moved=self.moved * blocks, reduced=self.reduced * blocks, copied=self.copied * blocks
        )


Cost: TypeAlias = tuple[Stage, ...]


def total(cost: Cost) -> Stage:
    """The counts of all the stages together."""
    rounds, messages, moved, reduced, copied = (
        sum(stage[field] or 0 for stage in cost) for field in range(5)
    )
    return Stage(rounds, messages, moved, reduced, copied)


def levels(size: int, radix: int = 2) -> int:
    """The logarithm of `size`, rounded up."""
    count = 0
    while radix**count < size:
        count += 1
    return count
