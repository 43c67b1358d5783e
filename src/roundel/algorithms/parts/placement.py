"""Groups of ranks that share a machine, for two-level algorithms and their costs.

Among the pinned ranks of one machine, its sockets, NUMA nodes or shared caches stand for machines.

A two-level algorithm works inside each group, and across groups along *lanes*. Lane `i` is made of
each group's rank number `i`. There is one lane, or as many as the smallest group has ranks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from ...schedule import Builder, Setting
from ...schedule.builder import neighbourhoods
from ..cost import Cost, Stage


class HostGroups:
    """The machines' ranks. If `ordered`, they are cut into runs of consecutive ranks.

    A reduction must go by runs to keep its operands in order. `first` moves to the front of its
    group, and that group to the front of all.
    """

    def __init__(self, s: Builder, *, ordered: bool = False, first: int = 0) -> None:
        self.all = neighbourhoods(s)
        if ordered:
            self.all = sorted(run for host in self.all for run in _runs(host))
        if first:
            home = next(group for group in self.all if first in group)
            others = [group for group in self.all if group is not home]
            self.all = [[first, *(rank for rank in home if rank != first)], *others]
        self.mine = next(group for group in self.all if s.rank in group)
        self.inside = s.among(self.mine)
        self.lanes = min(map(len, self.all))

    def lane(self) -> list[int]:
        """The ranks that have this rank's number in their groups."""
        return [group[self.inside.rank] for group in self.all]

    def served_by(self, lane: int) -> list[list[int]]:
        """For each group, the ranks that its rank in `lane` acts for, with itself the first."""
        return [group[lane :: self.lanes] for group in self.all]


def _runs(ranks: list[int]) -> Sequence[list[int]]:
    if ranks[-1] - ranks[0] < len(ranks):
        return [ranks]
    runs = groupby(enumerate(ranks), lambda item: item[1] - item[0])
    return [[rank for _, rank in run] for _, run in runs]


class Shape(NamedTuple):
    """The few numbers about a setting's groups that costs depend on."""

    size: int
    groups: int
    smallest: int
    largest: int
    sharing: int
    """The most groups on one machine."""

    def inside(self, *stages: Stage) -> Cost:
        """Stages that every group runs by itself."""
        return tuple(stage._replace(crossing=0) for stage in stages)

    def across(self, cost: Cost, blocks: float = 1, lanes: int = 1) -> Cost:
        """Stages that each lane runs, with `blocks` blocks for each of theirs."""
        busy = self.groups * lanes / self.size
        return tuple(
            stage.times(blocks)._replace(busy=stage.busy * busy, crossing=lanes * self.sharing)
            for stage in cost
        )

    def with_lanes(self, blocks: float, *, reduces: bool = False) -> Stage:
        """One round inside each group, with `blocks` blocks between each rank and each lane."""
        peers = self.largest - 1
        moved = peers * blocks
        busy = self.smallest / self.largest
        return Stage(min(peers, 1), peers, moved, moved * reduces, busy=busy, crossing=0)


@lru_cache(maxsize=64)
def shape(setting: Setting, ordered: bool = False) -> Shape:
    """The shape of the groups that `HostGroups` makes."""
    hosts = setting.hosts or setting.domains or (0,) * setting.size
    groups = [(host, len(list(run))) for host, run in groupby(hosts)]
    if not ordered:
        groups = list(Counter(hosts).items())
    sizes = [size for _, size in groups]
    sharing = Counter(host for host, _ in groups)
    return Shape(setting.size, len(groups), min(sizes), max(sizes), max(sharing.values()))
