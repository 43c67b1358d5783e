"""Which cores share a socket, a NUMA node or a cache, and how to give them out to ranks."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from .files import text_of

SYSFS = "/sys/devices/system/cpu"


class Place(NamedTuple):
    """Where some logical cores lie. A level is None if they span several, or sysfs doesn't say.

    A node has the kernel's number. The others have that of their first logical core.
    """

    socket: int | None
    node: int | None
    cache: int | None
    """The last level of cache."""
    core: int | None


def place_of(cores: Collection[int], sysfs: str = SYSFS) -> Place:
    folder = f"{sysfs}/cpu{min(cores)}"

    def first_of(path: str) -> int | None:
        sharers = _listed(text_of(f"{folder}/{path}"))
        return min(sharers) if sharers.issuperset(cores) else None

    node = next(iter(_numbered(folder, "node")), None)
    caches = _numbered(f"{folder}/cache", "index")
    last = max(caches, key=lambda index: text_of(f"{folder}/cache/index{index}/level"), default=0)
    return Place(
        first_of("topology/core_siblings_list"),
        None if first_of(f"node{node}/cpulist") is None else node,
        first_of(f"cache/index{last}/shared_cpu_list"),
        first_of("topology/thread_siblings_list"),
    )


def share_out(ranks: int, cores: Collection[int], sysfs: str = SYSFS) -> list[frozenset[int]]:
    """The cores for each rank. Ranks spread evenly, and those in one domain are consecutive.

    A rank has a part of one domain, or whole domains. Ranks share cores only if there are too few.
    """
    paths = {core: (*place_of([core], sysfs), core) for core in sorted(cores)}

    def divide(ranks: int, cores: list[int], level: int) -> list[frozenset[int]]:
        if ranks <= 1 or len(cores) == 1:
            return [frozenset(cores)] * ranks
        by_domain: dict[int | None, list[int]] = {}
        for core in cores:
            by_domain.setdefault(paths[core][level], []).append(core)
        domains = list(by_domain.values())
        if ranks < len(domains):
            edges = [len(domains) * rank // ranks for rank in range(ranks + 1)]
            return [frozenset[int]().union(*domains[a:b]) for a, b in pairwise(edges)]
        edges = [ranks * end // len(cores) for end in accumulate(map(len, domains), initial=0)]
        shares = zip(domains, pairwise(edges), strict=True)
        return [each for domain, (a, b) in shares for each in divide(b - a, domain, level + 1)]

    return divide(ranks, list(paths), 0)


def domains(places: Sequence[Place]) -> tuple[int, ...] | None:
    """Each rank's group for a two-level algorithm, numbered in order of first use.

    Of the levels that every rank is pinned inside and that divide them, this takes the one with
    nearest to as many groups as ranks in a group. None if there is no such level.
    """
    best, size = None, len(places)
    for level in list(zip(*places, strict=True))[: Place._fields.index("core")]:
        numbers = {domain: number for number, domain in enumerate(dict.fromkeys(level))}
        if None not in numbers and 1 < len(numbers) <= size // 2:
            peers = len(numbers) + size / len(numbers)
            if best is None or peers < best[0]:
                best = peers, tuple(numbers[domain] for domain in level)
    return best and best[1]


def online(sysfs: str = SYSFS) -> Collection[int]:
    """The machine's logical cores, whoever may use them."""
    return _listed(text_of(f"{sysfs}/online")) or os.sched_getaffinity(0)


def census(cores: Collection[int], sysfs: str = SYSFS) -> dict[str, int]:
    """How many sockets, nodes, caches and physical cores these lie in."""
    levels = zip(*(place_of([core], sysfs) for core in cores), strict=True)
    return {f"{name}s": len(set(level)) for name, level in zip(Place._fields, levels, strict=True)}


def _listed(text: str) -> set[int]:
    """The cores in a list such as "0-7,64-71"."""
    try:
        runs = [[*map(int, run.split("-"))] for run in text.split(",")]
    except ValueError:
        return set()
    return {core for run in runs for core in range(run[0], run[-1] + 1)}


def _numbered(folder: str, prefix: str) -> list[int]:
    try:
        tails = [name[len(prefix) :] for name in os.listdir(folder) if name.startswith(prefix)]
    except OSError:
        return []
    return sorted(int(tail) for tail in tails if tail.isdigit())
