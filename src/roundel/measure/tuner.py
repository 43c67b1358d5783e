"""The measurements of `roundel tune`. All ranks run them together."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from hashlib import sha256
from time import perf_counter
from typing import Any

from ..algorithms import Algorithm, catalog
from ..algorithms.collectives import COLLECTIVES
from ..analysis.simulator.fit import Sample, fit_host, fit_network
from ..engine.native import group_of
from ..schedule import Setting, flatten
from ..selection.tuning import Tuning, Winners, placement
from .arrays import Arrays
from .cell import Cell
from .contenders import SPELLINGS, Contender
from .timing import slowest

# Closer together where routes change how they move a message, since winners change fast there.
SIZES = (8, *(1 << power for power in (7, 10, 12, 14, 15, 16, 17, 18, 20, 22, 24)))
TUNED = (
    *("barrier", "bcast", "gather", "scatter", "reduce", "scan", "exscan"),
    *("alltoall", "allgather", "reduce_scatter", "allreduce"),
)

# One round or two, one message or several, with and without local work. None lets a rank run
# ahead of the other, as a root can, so the time per call is the time of one call.
_PROBES = {
    "alltoall": ["linear"],
    "allgather": ["direct"],
    "reduce_scatter": ["direct"],
    "allreduce": ["direct", "direct_scatter", "star", "segmented_ring"],
}
_PROBE_SIZES = (8, 1 << 10, 1 << 14, 1 << 17, 1 << 20, 1 << 22, 1 << 24)
_PROBE_SHARE = 0.2
# A machine's speed changes from moment to moment, so each cell is measured at several.
_PASSES = 5
_BYTES_PER_HOST = 1 << 26
_SETTLED = 1 << 20  # from here on only bytes count, so a winner also stands for larger blocks
_BATCH_SECONDS = 0.002
_HOPELESS = 1.5
_TIE = 1.02

Times = dict[tuple[str, int], dict[str, float]]
"""By collective and size, the seconds of each algorithm."""


def measure(comm: Any, seconds: float, largest: int) -> str | None:
    """Tune for about `seconds`, with blocks up to `largest`. Rank 0 returns the tuning's text."""
    deadline = perf_counter() + seconds
    setting = setting_of(comm)
    entrants = {collective: distinct(comm, collective) for collective in TUNED}
    cells = [(name, nbytes) for name in TUNED for nbytes in _sizes(name, setting, largest)]
    pairs = _pairs(setting)
    probes: list[list[list[Sample]]] = []
    passes: list[Times] = []
    while not passes or (len(passes) < _PASSES and _left(comm, deadline) > 0):
        if comm.rank == 0:
            print(f"Measuring {setting.size} ranks, pass {len(passes) + 1}/{_PASSES}", flush=True)
        share = _left(comm, deadline) / (_PASSES - len(passes))
        end = perf_counter() + share
        probes.append([_probe(comm, pair, share * _PROBE_SHARE, largest) for pair in pairs])
        passes.append(_pass(comm, entrants, cells, end))
    if comm.rank:
        return None
    local, remote = (_typical(repeats) for repeats in zip(*probes, strict=True))
    machine = fit_host(local, group_of(comm).job.segment.layout.longest_eager)
    if remote:
        machine = fit_network(remote, machine, _fullest(setting))
    return Tuning(machine, {placement(setting): _winners(passes)}).text()


def _left(comm: Any, deadline: float) -> float:
    """The seconds until `deadline`, alike on all ranks."""
    return slowest(comm, deadline - perf_counter())[0]


def _pass(
    comm: Any, entrants: dict[str, list[Algorithm]], cells: list[tuple[str, int]], deadline: float
) -> Times:
    """Race each cell's algorithms, sharing the time out by their number."""
    times: Times = {}
    to_come = sum(len(entrants[collective]) for collective, _ in cells)
    for collective, nbytes in cells:
        algorithms = entrants[collective]
        seconds = _left(comm, deadline) * len(algorithms) / to_come
        to_come -= len(algorithms)
        times[collective, nbytes] = _race(comm, algorithms, nbytes, seconds, drop=True)
    return times


def _winners(passes: Sequence[Times]) -> Winners:
    by_size: dict[str, dict[int, str]] = {}
    for cell, names in passes[0].items():
        times = {name: statistics.geometric_mean(p[cell][name] for p in passes) for name in names}
        picked = by_size.setdefault(cell[0], {})
        picked[cell[1]] = pick(times, [next(iter(names)), *picked.values()][-1])
    winners = {name: thresholds(list(won), list(won.values())) for name, won in by_size.items()}
    # The uneven forms have the same algorithms.
    return winners | {f"{name}v": winners[name] for name in ("allgather", "reduce_scatter")}


def setting_of(comm: Any) -> Setting:
    setting: Setting = group_of(comm).setting
    return setting


def distinct(comm: Any, collective: str) -> list[Algorithm]:
    """The algorithms that can run, but one of each set whose schedules are the same here."""
    setting = setting_of(comm)
    usable = [each for each in catalog(collective).values() if not each.unmet(setting)]
    usable.sort(key=lambda each: each.commutative)  # of equals, keep one for every operator
    mine = [sha256(flatten(each.schedule(setting, comm.rank))).digest() for each in usable]
    first: dict[tuple[bytes, ...], Algorithm] = {}
    for each, *digests in zip(usable, *comm.objects.allgather(mine), strict=True):
        first.setdefault(tuple(digests), each)
    return list(first.values())


def pick(times: dict[str, float], previous: str) -> str:
    """The fastest, unless the winner at the size before is as good as makes no difference."""
    best = min(times, key=times.__getitem__)
    return previous if times[previous] <= times[best] * _TIE else best


def thresholds(sizes: Sequence[int], names: Sequence[str]) -> dict[int, str | None]:
    """Each winner under the size from which it counts: halfway from the size measured before."""
    starts: dict[int, str | None] = {0: names[0]}
    for at in range(1, len(sizes)):
        if names[at] != names[at - 1]:
            halfway = (sizes[at - 1].bit_length() + sizes[at].bit_length() - 1) // 2
            starts[1 << halfway] = names[at]
    if 0 < sizes[-1] < _SETTLED:
        starts[2 * sizes[-1]] = None
    return starts


def _sizes(collective: str, setting: Setting, largest: int) -> list[int]:
    if collective == "barrier":
        return [0]
    sides = COLLECTIVES[collective].sides(setting, 0)
    # Even with one block in and out, an algorithm may keep one of scratch for each peer.
    blocks = max(sides[0].blocks, sides[1].blocks, setting.size // 4)
    most = min(largest, _BYTES_PER_HOST // (blocks * _fullest(setting)))
    return [nbytes for nbytes in SIZES if nbytes <= max(most, SIZES[0])]


def _fullest(setting: Setting) -> int:
    return max(Counter(setting.hosts).values(), default=setting.size)


def _race(
    comm: Any, algorithms: Sequence[Algorithm], nbytes: int, seconds: float, *, drop: bool
) -> dict[str, float]:
    """Each algorithm's median time, from batches in turn. `drop` gives up on the slow ones."""
    if drop and len(algorithms) == 1:
        return {algorithms[0].name: 1.0}
    start = perf_counter()
    collective = algorithms[0].collective
    arrays = Arrays(Cell(collective, nbytes), comm.rank, comm.size)
    arguments = SPELLINGS.get(collective, SPELLINGS["scan"]).arguments
    statement = f"comm.{collective}({arguments}{', ' * bool(arguments)}algorithm=algorithm)"
    running = {
        one.name: Contender(statement, arrays, comm, comm.barrier, one) for one in algorithms
    }
    calls = dict.fromkeys(running, 1)
    batches: dict[str, list[float]] = {name: [] for name in running}
    while True:
        for name, contender in running.items():
            contender.run(1)  # builds the schedule, and later takes the caches over
            comm.barrier()
            took, rewriting, _ = contender.run(calls[name])
            comm.barrier()
            in_calls, in_all = slowest(comm, took - rewriting, took)
            batches[name].append(in_calls / calls[name])
            calls[name] = math.ceil(calls[name] * _BATCH_SECONDS / in_all)
        # The first batch only found how many calls fill one.
        times = {name: statistics.median(each[1:] or each) for name, each in batches.items()}
        if drop and max(map(len, batches.values())) > 2:
            limit = _HOPELESS * min(times[name] for name in running)
            running = {name: running[name] for name in running if min(batches[name][1:]) <= limit}
        if (drop and len(running) == 1) or slowest(comm, perf_counter() - start)[0] > seconds:
            return times
        running = dict(reversed(running.items()))


def _pairs(setting: Setting) -> tuple[list[int], list[int]]:
    """Two ranks on one host, and two on different hosts. Either may be empty."""
    groups: dict[int, list[int]] = {}
    for rank, host in enumerate(setting.hosts or (0,) * setting.size):
        groups.setdefault(host, []).append(rank)
    near = next((group[:2] for group in groups.values() if len(group) > 1), [])
    return near, [group[0] for group in groups.values()][:2] if len(groups) > 1 else []


def _probe(comm: Any, ranks: list[int], seconds: float, largest: int) -> list[Sample]:
    """Time calls between two ranks while the others wait. Only long blocks show the rates."""
    if not ranks:
        return []
    samples = []
    pair = comm.split(0 if comm.rank in ranks else None)
    if pair is not None:
        sizes = [nbytes for nbytes in _PROBE_SIZES if nbytes <= max(largest, _SETTLED)]
        each = seconds / len(sizes) / sum(map(len, _PROBES.values()))
        for collective, names in _PROBES.items():
            chosen = {name: catalog(collective)[name] for name in names}
            for nbytes in sizes:
                times = _race(pair, list(chosen.values()), nbytes, each * len(names), drop=False)
                samples += [Sample(chosen[name], nbytes, times[name]) for name in names]
        pair.close()
    return list(comm.objects.bcast(samples, root=ranks[0]))


def _typical(repeats: Sequence[list[Sample]]) -> list[Sample]:
    """Of each sample's repeats, the one in the middle."""
    return [
        sorted(each, key=lambda sample: sample.seconds)[(len(each) - 1) // 2]
        for each in zip(*repeats, strict=True)
    ]
