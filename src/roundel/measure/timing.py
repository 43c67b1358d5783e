"""Time contenders in alternating batches, and check the result of every batch."""

from __future__ import annotations

from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np

from ..algorithms.loading import load_algorithm
from ..errors import RoundelError
from .arrays import Arrays
from .cell import Cell, Timing
from .contenders import Contender, with_mpi4py, with_roundel
from .units import format_size

BATCH_SECONDS = 0.005
"""Short, because a machine's speed drifts, and the contenders should meet the same drift."""
FEWEST_BATCHES = 5


def contenders_for(comm: Any, mpi_comm: Any, cell: Cell) -> dict[str, Contender]:
    """Roundel, and mpi4py if there is an `mpi_comm` and it can run the cell.

    They use the very same arrays, unless Roundel's are to come from `comm.empty`.
    """
    algorithm = load_algorithm(cell.collective, cell.algorithm) if cell.algorithm else None
    arrays = Arrays(cell, comm.rank, comm.size, comm.empty if cell.shared else np.empty)
    contenders = {"roundel": with_roundel(comm, arrays, algorithm)}
    # MPI has no standard 16-bit floats, and persistent collectives came with MPI 4.
    if mpi_comm is None or cell.element.itemsize == 2:
        return contenders
    if cell.shared:
        arrays = Arrays(cell, comm.rank, comm.size)
    try:
        return contenders | {"mpi": with_mpi4py(mpi_comm, arrays)}
    except NotImplementedError:
        return contenders


def race(comm: Any, contenders: dict[str, Contender], seconds: float) -> dict[str, Timing]:
    """Give the contenders batches in turn for about `seconds`, and then close them."""
    timings = {name: Timing(_calls(comm, each), [], []) for name, each in contenders.items()}
    for name in turns(comm, list(contenders), seconds):
        _batch(comm, name, contenders[name], timings[name])
    for contender in contenders.values():
        contender.close()
    return timings


def turns(comm: Any, names: list[str], seconds: float) -> Iterator[str]:
    """Whose turn it is, alike on all ranks, until `seconds` are up and each has had a few."""
    start, rounds = perf_counter(), 0
    while rounds < FEWEST_BATCHES or slowest(comm, perf_counter() - start)[0] < seconds:
        yield from names[:: -1 if rounds % 2 else 1]  # so that none always comes first
        rounds += 1


def slowest(comm: Any, *values: float) -> list[float]:
    """The greatest of each value over the ranks."""
    return [float(value) for value in comm.allreduce(np.array(values, float), op=np.maximum)]


def _run(contender: Contender, calls: int) -> tuple[float, float, Any]:
    """Run between the contender's own barriers.

    A rank that went on to the next library, or to the check, while a peer was still being timed
    would take that peer's core when there are more ranks than cores.
    """
    contender.barrier()
    result = contender.run(calls)
    contender.barrier()
    return result


def _calls(comm: Any, contender: Contender) -> int:
    """The even number of calls that fills a batch."""
    _run(contender, 2)  # first calls build schedules, connect peers and touch pages
    calls = 2
    while (took := slowest(comm, _run(contender, calls)[0])[0]) < BATCH_SECONDS / 2:
        calls *= 4
    return 2 * max(round(calls * BATCH_SECONDS / took / 2), 1)


def _batch(comm: Any, name: str, contender: Contender, timing: Timing) -> None:
    arrays = contender.arrays
    arrays.renew()
    comm.barrier()
    contender.run(2)  # brings the caches back, after the other contender and the check
    took, rewriting, last = _run(contender, timing.calls)
    comm.barrier()
    in_calls, in_all, wrong = slowest(comm, took - rewriting, took, not arrays.is_right(last))
    if wrong:
        cell = arrays.cell
        raise RoundelError(
            f"{name}: the result of a {cell.mode} {cell.collective} with blocks of "
            f"{format_size(cell.nbytes)} of {cell.dtype} differs from NumPy's"
        )
    timing.batches.append(in_calls / timing.calls)
    timing.with_rewrite.append(in_all / timing.calls)
