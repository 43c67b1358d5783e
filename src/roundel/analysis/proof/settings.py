"""The settings that stand for one rank count: its groups, roots and placements on hosts."""

from __future__ import annotations

from collections.abc import Iterator

from ...algorithms import Algorithm
from ...schedule import Setting

EVERY_ROOT_UP_TO = 12
EVERY_DIVISION_UP_TO = 8
EVERY_PLACEMENT_UP_TO = 5


def settings(algorithm: Algorithm, size: int) -> Iterator[Setting]:
    """The settings on one host whose conditions hold."""
    for first_group in _first_groups(size) if algorithm.inter else [0]:
        for root in _roots(size, first_group) if algorithm.definition.rooted else [0]:
            setting = Setting(size, root, None, first_group)
            if not algorithm.unmet(setting):
                yield setting


def placements(size: int) -> list[tuple[int, ...]]:
    """Ways to put the ranks on two or more hosts, which are numbered in order of first use."""
    if size <= EVERY_PLACEMENT_UP_TO:
        every: list[tuple[int, ...]] = [(0,)]
        for _ in range(size - 1):
            every = [(*hosts, host) for hosts in every for host in range(max(hosts) + 2)]
        return every[1:]
    ranks = range(size)
    some = [
        tuple(rank // 4 for rank in ranks),
        tuple((rank + 1).bit_length() - 1 for rank in ranks),  # 1, 2, 4, ... ranks to a host
        tuple(rank % 3 for rank in ranks),
    ]
    if size <= EVERY_ROOT_UP_TO:
        some += [tuple(ranks), tuple(2 * rank // size for rank in ranks)]
    return list(dict.fromkeys(some))


def _first_groups(size: int) -> list[int]:
    if size <= EVERY_DIVISION_UP_TO:
        return list(range(1, size))
    return sorted({1, size // 2, size - size // 3})


def _roots(size: int, first_group: int) -> list[int]:
    if size <= EVERY_ROOT_UP_TO:
        return list(range(size))
    if first_group:
        return sorted({first_group // 2, size - 1})
    return [0, size // 2, size - 1]
