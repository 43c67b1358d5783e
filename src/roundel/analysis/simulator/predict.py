"""Predict what an algorithm costs, by playing its real schedules on a model of a machine."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TypeVar

import numpy as np

from ...algorithms import Algorithm, catalog, is_builtin
from ...algorithms.definition import Bundling
from ...schedule import Kind, Schedule, Setting
from ...schedule.bundles import LENGTH_BYTES, LONGEST_BUNDLED
from ..proof.verify import written
from .graph import Graph, Part, View, connect, part_of
from .machine import Machine
from .symmetry import sample, shared_view
from .timeline import Progress, Timeline

T = TypeVar("T", Schedule, Part)
Spread = Callable[[Callable[[int], T], range], Iterator[T]]
"""Works as `map` does, perhaps on several cores."""

MAX_RANKS = 1 << 20
MAX_WORK = 25_000_000
"""In steps. This many take some minutes and about 2 GiB."""

_FEW = 32  # so many ranks are quick to simulate in full
_MOST_SAMPLED = 1 << 14
_SPANS_PER_STEP = 4  # this many spans in a step's lists take as long to write as one more step
_LISTED_PER_STEP = 32  # and so do this many ranks in `s.hosts`
_BUILDING = 3  # writing the schedules takes about this many times as long as pricing them


class TooLargeError(ValueError):
    """A simulation would take too long, or too much memory."""


@dataclass(frozen=True)
class Prediction:
    """What one call of a collective costs."""

    seconds: float
    """From all ranks starting together to the last one finishing."""
    rounds: int
    """The most messages in a chain where each waits for the one before."""
    messages: int
    """Of all ranks together."""
    bytes: int
    """In all those messages."""
    scratch: int
    """The most bytes of temporaries that one rank has."""


def simulate(
    algorithm: Algorithm,
    ranks: int | tuple[int, int],
    nbytes: int,
    machine: Machine,
    *,
    root: int = 0,
    progress: Progress | None = None,
) -> Prediction:
    """Predict one call of `algorithm` on `machine`, with blocks of `nbytes` bytes.

    For an inter-communicator, `ranks` is the sizes of the two groups. `progress` is called now
    and then with the share of the work that is done.
    """
    if not isinstance(algorithm, Algorithm):
        raise TypeError(
            f"simulate takes an Algorithm, not {algorithm!r}; "
            'get one like roundel.catalog("allgather")["ring"]'
        )
    if not isinstance(machine, Machine):
        raise TypeError(f"machine must be a roundel.Machine, not {machine!r}")
    nbytes = _whole("nbytes", nbytes, least=0)
    return sweep(algorithm, setting_for(ranks, machine, root), [nbytes], machine, progress)[0]


def sweep(
    algorithm: Algorithm,
    setting: Setting,
    sizes: Sequence[int],
    machine: Machine,
    progress: Progress | None = None,
    spread: Spread[Part] = map,
) -> list[Prediction]:
    """A prediction for each size, from schedules that are written only once."""

    def stage(before: int, length: int) -> Progress | None:
        whole = _BUILDING + len(sizes)
        return progress and (lambda share: progress((before + share * length) / whole))

    graph = build(algorithm, setting, stage(0, _BUILDING), spread)
    predictions = [
        price(graph, _carried(algorithm, nbytes), machine, stage(done, 1))
        for done, nbytes in enumerate(sizes, _BUILDING)
    ]
    if isinstance(algorithm, Bundling) and max(sizes, default=0) > LONGEST_BUNDLED:
        straight = build(catalog("alltoallv")["linear"], setting, None, spread)
        for index, nbytes in enumerate(sizes):
            if nbytes > LONGEST_BUNDLED:
                both = predictions[index], price(straight, nbytes, machine)
                predictions[index] = _together(*both, machine)
    if progress:
        progress(1.0)
    return predictions


def _carried(algorithm: Algorithm, nbytes: int) -> int:
    """The bytes that an algorithm's schedule moves for each block."""
    if isinstance(algorithm, Bundling):
        return LENGTH_BYTES + nbytes * (nbytes <= LONGEST_BUNDLED)
    return nbytes


def _together(one: Prediction, other: Prediction, machine: Machine) -> Prediction:
    """Two schedules in one call, at worst: neither runs while the other waits."""
    return Prediction(
        one.seconds + other.seconds - machine.call_overhead,
        max(one.rounds, other.rounds),
        one.messages + other.messages,
        one.bytes + other.bytes,
        one.scratch + other.scratch,
    )


def setting_for(ranks: int | tuple[int, int], machine: Machine, root: int = 0) -> Setting:
    """The setting in which `ranks` ranks fill the machine's hosts in order."""
    first, last = ranks if isinstance(ranks, tuple) else (None, ranks)
    first_group = 0 if first is None else _whole("ranks", first, least=1)
    size = first_group + _whole("ranks", last, least=1)
    if size > MAX_RANKS:
        raise TooLargeError(f"{size:,} ranks are too many to simulate; the limit is {MAX_RANKS:,}")
    root = _whole("root", root, least=0)
    if root >= size:
        raise ValueError(f"there is no root {root} among {size} ranks")
    per_host = machine.ranks_per_host or size
    hosts = tuple(rank // per_host for rank in range(size)) if per_host < size else None
    return Setting(size, root, hosts, first_group)


def build(
    algorithm: Algorithm,
    setting: Setting,
    progress: Progress | None = None,
    spread: Spread[Part] = map,
) -> Graph:
    """The graph of all ranks' schedules, or of rank 0's where that comes to the same."""
    view = _symmetry(algorithm, setting, progress)
    if view:
        return connect(setting, [part_of(written(algorithm, setting, 0))], view)
    parts = spread(lambda rank: part_of(_write(algorithm, setting, rank)), range(setting.size))
    return connect(setting, _watched(algorithm, setting, parts, progress))


def _symmetry(algorithm: Algorithm, setting: Setting, progress: Progress | None) -> View | None:
    def sampled(setting: Setting) -> View | None:
        return shared_view(written(algorithm, setting, rank) for rank in sample(setting))

    if setting.size <= _FEW or setting.hosts or setting.first_group or algorithm.unmet(setting):
        return None
    # Tests show that a sample is enough for the catalogue. For others, every rank is compared.
    if is_builtin(algorithm) and setting.size <= _MOST_SAMPLED:
        return sampled(Setting(_FEW)) and sampled(setting)  # the small one fails sooner
    _refuse_if_hopeless(algorithm, setting)
    return sampled(setting) and shared_view(schedules(algorithm, setting, progress))


def schedules(
    algorithm: Algorithm, setting: Setting, progress: Progress | None = None
) -> Iterator[Schedule]:
    """Each rank's schedule in turn."""
    each = (_write(algorithm, setting, rank) for rank in range(setting.size))
    return _watched(algorithm, setting, each, progress)


def _watched(
    algorithm: Algorithm, setting: Setting, by_rank: Iterator[T], progress: Progress | None
) -> Iterator[T]:
    """Pass on each rank's steps as they are written. A hopeless size is refused before that."""
    if condition := algorithm.unmet(setting):
        raise ValueError(f"{algorithm.name} needs {condition}")
    _refuse_if_hopeless(algorithm, setting)
    steps = 0
    for done, one in enumerate(by_rank, 1):
        steps += len(one.kinds if isinstance(one, Part) else one.steps)
        if steps > MAX_WORK:  # the estimate saw only a few ranks
            raise _too_large(algorithm, setting, steps)
        yield one
        if progress:
            progress(done / setting.size)


def _write(algorithm: Algorithm, setting: Setting, rank: int) -> Schedule:
    # The cycle collector would spend a quarter of the time walking steps that are all in use.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return written(algorithm, setting, rank)
    finally:
        if collecting:
            gc.enable()


def price(
    graph: Graph, nbytes: int, machine: Machine, progress: Progress | None = None
) -> Prediction:
    """What a graph costs with blocks of `nbytes` bytes."""
    timeline = Timeline(graph, nbytes, machine, progress)
    sends = graph.kinds == Kind.SEND
    return Prediction(
        timeline.seconds,
        timeline.rounds,
        messages=int(np.count_nonzero(sends)) * graph.copies,
        bytes=round(float(graph.blocks[sends].sum()) * nbytes * graph.copies),
        scratch=round(graph.scratch * nbytes),
    )


def _refuse_if_hopeless(algorithm: Algorithm, setting: Setting) -> None:
    # At a huge size even one rank's schedule is slow to write, so smaller sizes go first.
    smaller = [
        Setting(size, 0, setting.hosts and setting.hosts[:size], setting.first_group and size // 2)
        for size in (1 << 10, 1 << 12, 1 << 14)
        if 4 * size <= setting.size
    ]
    for trial in [*smaller, setting]:
        if trial.size > _FEW and not algorithm.unmet(trial):
            # A root may do far more than the rest, so it must not be the one that counts.
            ranks = [(trial.root + 1 + trial.size * third // 3) % trial.size for third in range(3)]
            usual = sorted(_work(written(algorithm, trial, rank)) for rank in ranks)[1]
            if usual * setting.size > MAX_WORK:
                raise _too_large(algorithm, setting, usual * setting.size)


def _work(schedule: Schedule) -> int:
    spans = sum(len(step.left) + len(step.right) + len(step.target) for step in schedule.steps)
    listed = schedule.setting.size * schedule.uses_hosts
    return max(len(schedule.steps), spans // _SPANS_PER_STEP, listed // _LISTED_PER_STEP)


def _too_large(algorithm: Algorithm, setting: Setting, work: int) -> TooLargeError:
    return TooLargeError(
        f"{algorithm.name} is too large to simulate at {setting.size:,} ranks: that is the work "
        f"of at least {work:,} steps, and the limit is {MAX_WORK:,}. Try fewer ranks."
    )


def _whole(name: str, value: float, least: int) -> int:
    if not isinstance(value, Real) or not float(value).is_integer():
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be {least} or more, not {value}")
    return int(value)
