"""How ranks lie on machines, in the few numbers that costs depend on."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from ..schedule import Setting


class Shape(NamedTuple):
    """Ranks divided into teams, each on one machine."""

    teams: int
    smallest: int
    largest: int
    sharing: int
    """The most teams on one machine."""


@lru_cache(maxsize=64)
def shape(setting: Setting, ordered: bool = False) -> Shape:
    """The shape of the machines' teams. If `ordered`, a team is a run of consecutive ranks."""
    hosts = setting.hosts or (0,) * setting.size
    teams: list[tuple[int, int]] = []
    run = 0
    for rank, host in enumerate(hosts):
        run += ordered and host != hosts[rank - 1] and rank > 0
        teams.append((host, run))
    sizes = Counter(teams)
    sharing = Counter(host for host, _ in sizes)
    return Shape(len(sizes), min(sizes.values()), max(sizes.values()), max(sharing.values()))
