"""What one measurement is of, and what it found."""

from __future__ import annotations

import statistics
from dataclasses import asdict, dataclass
from importlib import import_module
from typing import Any

import numpy as np

DEFAULT_COLLECTIVES = ("alltoall", "alltoallv", "allgather", "reduce_scatter", "allreduce")
DEFAULT_SIZES = (8, 2**10, 2**15, 2**20, 2**24)
DTYPES = ("float16", "bfloat16", "float32", "float64", "int32", "int64")
MODES = ("blocking", "nonblocking", "persistent")

REWRITE_FROM = 2**15
"""From this block size up, the input is rewritten before each call. An input that never changes
stays in the readers' caches, which would flatter a library that reads its peers' memory."""


@dataclass(frozen=True)
class Cell:
    """One collective at one size."""

    collective: str
    nbytes: int
    """The size of a block. For allreduce, the block is the whole vector."""
    dtype: str = "float32"
    mode: str = "blocking"
    algorithm: str | None = None
    """As `--algorithm` takes it."""
    shared: bool = False
    """Roundel's arrays come from `comm.empty`."""
    vary: bool = False
    """Every call has other lengths than the one before, `nbytes` on average."""
    offsets: tuple[int, int] | None = None
    """How many bytes past a page boundary the input and the output start. None: NumPy decides."""

    def __post_init__(self) -> None:
        if self.nbytes % self.element.itemsize:
            raise ValueError(
                f"a block of {self.nbytes} B is not a whole number of {self.dtype} elements"
            )
        if self.vary and self.mode == "persistent":
            raise ValueError("a persistent request has fixed lengths, so they cannot vary")
        if self.vary and not self.nbytes:
            raise ValueError(f"this {self.collective} moves no data, so its lengths cannot vary")

    @property
    def element(self) -> np.dtype[Any]:
        if self.dtype != "bfloat16":
            return np.dtype(self.dtype)
        try:
            element: np.dtype[Any] = np.dtype(import_module("ml_dtypes").bfloat16)
        except ImportError:
            raise ValueError("bfloat16 needs the package ml_dtypes; install it") from None
        return element

    @property
    def rewrites(self) -> bool:
        return self.nbytes >= REWRITE_FROM


@dataclass(frozen=True)
class Timing:
    """One contender's times in one cell: seconds per call on the slowest rank, by batch."""

    calls: int
    """The calls in each batch."""
    batches: list[float]
    with_rewrite: list[float]
    """The same, with the time to rewrite the input counted in."""

    @property
    def seconds(self) -> float:
        return statistics.median(self.batches)

    def record(self) -> dict[str, Any]:
        return {
            "seconds": self.seconds,
            "seconds_with_rewrite": statistics.median(self.with_rewrite),
            "calls": self.calls,
            "batches": self.batches,
        }


Record = dict[str, Any]
"""A measured cell as JSON holds it: the fields of `Cell`, and `times` by contender."""


def record(cell: Cell, timings: dict[str, Timing]) -> Record:
    return asdict(cell) | {"times": {name: each.record() for name, each in timings.items()}}


def seconds_of(measured: Record, contender: str) -> float | None:
    """The median time of a call, or None if that contender did not take part."""
    times = measured["times"].get(contender)
    return float(times["seconds"]) if times else None


def title_of(measured: Record) -> str:
    """The collective, and the algorithm if one was forced."""
    return " ".join(filter(None, (measured["collective"], measured["algorithm"])))


def caption(cell: Cell, ranks: int, mpi: str | None) -> str:
    """What all cells of a run have in common."""
    facts = [f"{ranks} rank{'s' * (ranks > 1)}", cell.dtype, cell.mode]
    facts += ["arrays from comm.empty"] * cell.shared + ["varying lengths"] * cell.vary
    return f"Time per call: {', '.join(facts)}{f'; mpi4py on {mpi}' if mpi else ''}"
