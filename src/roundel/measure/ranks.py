"""Measure a list of cells, on the ranks at hand or on new ones."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path
from typing import Any

from ..launch.start.run import run
from . import report
from .cell import Cell, Record, record
from .timing import contenders_for, race

Show = Callable[[Record], object]


def measure(
    comm: Any, mpi_comm: Any, cells: Sequence[Cell], seconds: float, show: Show
) -> list[Record]:
    """Call this on every rank. Rank 0 shows each cell as soon as it is measured."""
    records = []
    for cell in cells:
        records.append(record(cell, race(comm, contenders_for(comm, mpi_comm, cell), seconds)))
        records[-1]["chosen"] = report.chosen(comm, cell)
        if comm.rank == 0:
            show(records[-1])
    return records


def measure_on_new_ranks(
    ranks: int, cells: Sequence[Cell], seconds: float, show: Show
) -> tuple[list[Record], Record]:
    """Start ranks, and show their cells here, where the terminal is. They come through a pipe.

    Also gives their `report.job`.
    """
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        pipe = Path(folder, "cells")
        os.mkfifo(pipe)
        # While `held` is open, opening the pipe does not block and reading it finds no end.
        with open(pipe, "r+b", buffering=0) as held, open(pipe) as lines:
            reader = pool.submit(_read, lines, show)
            try:
                job = run(_write, ranks=ranks, args=(cells, seconds, pipe))[0]
            finally:
                held.write(b"\n\n")
                records = reader.result()
    return records, job


def _write(comm: Any, cells: Sequence[Cell], seconds: float, pipe: Path) -> Record:
    measure(comm, None, cells, seconds, lambda found: pipe.write_text(json.dumps(found) + "\n"))
    return report.job(comm)


def _read(lines: Iterable[str], show: Show) -> list[Record]:
    """Show records up to an empty line."""
    records, coming = [], takewhile(str.strip, lines)
    try:
        for line in coming:
            records.append(json.loads(line))
            show(records[-1])
    finally:
        list(coming)  # if printing failed, rank 0 must still not block on a full pipe
    return records
