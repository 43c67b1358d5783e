"""What compare_mpi.py measures for each of its rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from apps import APPS
from calls import GROUPS

from roundel.measure.cell import DEFAULT_COLLECTIVES, DEFAULT_SIZES, Cell

KIB, MIB = 2**10, 2**20
BETWEEN = (64, 260, 4 * KIB + 4, 12 * KIB, 64 * KIB + 4, 192 * KIB, 512 * KIB - 4, 4 * MIB + 4)
"""Several are just past a power of two, where libraries tend to change protocol."""
LONG = (64 * KIB, 256 * KIB, 3_000_000, 64 * MIB)
SHARED = (100_000, MIB, 16 * MIB)
OFFSETS = ((0, 4), (4, 0), (20, 2060))
CALL_SIZES = (8, KIB, 32 * KIB, 256 * KIB, MIB)
COPIED = ("alltoall", "allgather")


@dataclass(frozen=True)
class Task:
    """One measurement: a function of measurements.py, and its arguments."""

    function: str
    arguments: dict[str, Any]
    weight: float = 1
    """The part of `--seconds` that it gets."""

    @property
    def name(self) -> str:
        keys = ("call", "collective", "app")
        return next((self.arguments[key] for key in keys if key in self.arguments), self.function)


@dataclass(frozen=True)
class Row:
    """The tasks behind one section of the results."""

    tasks: list[Task]
    ranks: int = 2
    beside_mpi: bool = True
    """False: each task runs once, on fresh ranks that Roundel starts by itself."""


def _cells(
    sizes: Iterable[int],
    collectives: Sequence[str] = DEFAULT_COLLECTIVES,
    function: str = "cell",
    weight: float = 1,
    **options: Any,
) -> list[Task]:
    cells = [Cell(collective, size, **options) for size in sizes for collective in collectives]
    return [Task(function, asdict(cell), weight) for cell in cells]


def _calls(group: str) -> list[Task]:
    return [
        Task("call", {"group": group, "call": name, "nbytes": size}, weight=0.4)
        for name, call in GROUPS[group].items()
        for size in ([None] if call.length else CALL_SIZES)
    ]


_NOT_COPIED = [name for name in DEFAULT_COLLECTIVES if name not in COPIED]
ROWS = {
    "grid": Row(_cells(DEFAULT_SIZES)),
    **{group: Row(_calls(group)) for group in GROUPS},
    "between": Row(_cells(BETWEEN, weight=0.4)),
    "long": Row(_cells(LONG, weight=0.5)),
    "alignment": Row(
        [task for pair in OFFSETS for task in _cells((32 * KIB, MIB), weight=0.3, offsets=pair)],
    ),
    "shared": Row(
        _cells(SHARED, COPIED, "cell_and_copy", 0.5, shared=True)
        + _cells(SHARED, _NOT_COPIED, weight=0.5, shared=True),
    ),
    "modes": Row(
        _cells((8, KIB), weight=0.5, mode="nonblocking")
        + _cells((8, KIB), weight=0.5, mode="persistent"),
    ),
    "vary": Row(
        _cells((KIB, 32 * KIB), ("alltoallv", "allreduce"), vary=True),
    ),
    "six": Row(_cells((32 * KIB, MIB, 4 * MIB), weight=0.5), ranks=6),
    "crowded": Row(_cells((*DEFAULT_SIZES[:-1], 4 * MIB), weight=0.5), ranks=8),
    "overlap": Row([Task("overlap", {"nbytes": 32 * MIB})]),
    "half": Row(
        _cells([MIB], ("reduce_scatter", "allreduce"), "half_floats", weight=2),
        beside_mpi=False,
    ),
    "memory": Row(
        [Task("memory", {"nbytes": size}) for size in (16 * MIB, 64 * MIB)],
        ranks=4,
        beside_mpi=False,
    ),
    "allocation": Row(
        [Task("allocation", {"nbytes": size}, 0.3) for size in (64, 64 * KIB, MIB, 64 * MIB)],
        ranks=1,
        beside_mpi=False,
    ),
    "startup": Row([Task("startup", {}, 8)], ranks=1, beside_mpi=False),
    "apps": Row(
        [
            Task("app", {"app": name, "size": size, "stand_in": stand_in}, weight=3)
            for stand_in in (False, True)
            for name, module in APPS.items()
            for size in module.SIZES
        ],
    ),
}
