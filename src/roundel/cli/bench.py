"""`roundel bench`: time the collectives, beside mpi4py if the ranks came from mpiexec."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

from ..algorithms.loading import load_algorithm
from ..engine.native import group_of
from ..host import identity, memory
from ..launch.arguments import check_ranks
from ..launch.join import environment
from ..launch.join.world import current_assignment, world
from ..measure import report
from ..measure.arrays import memory_for
from ..measure.cell import DEFAULT_COLLECTIVES, DEFAULT_SIZES, DTYPES, MODES, Cell, Record, caption
from ..measure.contenders import SPELLINGS
from ..measure.ranks import measure, measure_on_new_ranks
from ..measure.units import format_size
from ..schedule import Setting
from . import bench_plot as plot
from .outputs import check_plottable, unwritable
from .quantities import parse_rank_count, parse_seconds, parse_sizes

_METHOD = """Under mpiexec it uses those ranks, and alternates with mpi4py in the same processes:
`mpiexec -n 2 roundel bench`. A time is the median over short batches of the slowest rank's time
per call. The result of every batch is checked against NumPy. From 32 KiB up the input is rewritten
before each call, and each rank subtracts the time that took."""


def configure(parser: ArgumentParser) -> None:
    parser.epilog = _METHOD
    add = parser.add_argument
    add(
        "collectives",
        nargs="*",
        metavar="collective",
        help=f"any of {', '.join(SPELLINGS)}; default: the first {len(DEFAULT_COLLECTIVES)}",
    )
    add("-n", "--ranks", type=parse_rank_count, help="default: a launcher's ranks, or else 2")
    add(
        "--sizes",
        type=parse_sizes,
        default=DEFAULT_SIZES,
        help="of one block, which for allreduce is the whole vector; default: 8,1k,32k,1M,16M",
    )
    add("--dtype", choices=DTYPES, default="float32", help="default: float32")
    add("--mode", choices=MODES, default="blocking", help="default: blocking")
    add(
        "--algorithm",
        action="append",
        help="a name from `roundel list`, or FILE.py:function; repeat it to time several",
    )
    add("--shared", action="store_true", help="give Roundel arrays from comm.empty")
    add("--vary", action="store_true", help="change the lengths at every call, by up to a half")
    add("--time", type=parse_seconds, default=0.5, help="to spend on each row; default: 0.5s")
    add("--json", type=Path, metavar="FILE", help="save the results")
    add("--plot", type=Path, metavar="FILE", help="draw the times, as .svg, .png or .pdf")


def main(args: Namespace) -> None:
    cells = _cells(args)
    if args.plot:
        check_plottable(args.plot)
    start = environment.detect()
    comm = world()
    joined = bool(start or current_assignment())
    if joined and args.ranks not in (None, comm.size):
        raise ValueError(f"the launcher started {comm.size} ranks, so leave out -n {args.ranks}")
    ranks = comm.size if joined else check_ranks(args.ranks or 2)
    _check_algorithms(cells, ranks)
    if problem := comm.objects.bcast(_unwritable(args) if comm.rank == 0 else None):
        raise ValueError(problem)

    if args.sizes is DEFAULT_SIZES:
        hosts = len(set(group_of(comm).job.cluster.hosts))
        cells = comm.objects.bcast(_that_fit(cells, ranks, hosts) if comm.rank == 0 else None)
    mpi = _mpi4py(comm) if start and start.serves_mpi else None
    mpi_title = report.mpi_title(mpi) if mpi else None
    with _table(cells, ranks, mpi_title) if comm.rank == 0 else nullcontext(bool) as show:
        if joined:
            records = measure(comm, mpi and mpi.COMM_WORLD, cells, args.time, show)
            job = report.job(comm)
        else:
            records, job = measure_on_new_ranks(ranks, cells, args.time, show)
    if comm.rank != 0:
        return
    if args.json:
        results = report.header() | {"ranks": ranks, "mpi": mpi_title, "host": report.host()}
        results |= {"job": job, "cells": records}
        args.json.write_text(json.dumps(results, indent=1) + "\n")
    if args.plot:
        title = f"{caption(cells[0], ranks, mpi_title)}\n{identity.describe()}"
        plot.save(args.plot, title, _panels(records))


def _cells(args: Namespace) -> list[Cell]:
    if args.algorithm and not args.collectives:
        raise ValueError("name the algorithm's collective: bench alltoall --algorithm bruck")
    for collective in args.collectives:
        if collective not in SPELLINGS:
            raise ValueError(f"cannot time {collective!r}; try {', '.join(SPELLINGS)}")
    return [
        Cell(collective, nbytes, args.dtype, args.mode, algorithm, args.shared, args.vary)
        for collective in dict.fromkeys(args.collectives or DEFAULT_COLLECTIVES)
        for nbytes in ([0] if collective == "barrier" else args.sizes)
        for algorithm in dict.fromkeys(args.algorithm or [None])
    ]


def _that_fit(cells: Sequence[Cell], ranks: int, hosts: int) -> list[Cell]:
    """An alltoall's memory grows with the square of the ranks."""
    room, fitting = memory.available_bytes() / 2, []
    for cell in cells:
        if (needed := memory_for(cell, ranks) // hosts) <= room or cell.nbytes <= DEFAULT_SIZES[0]:
            fitting.append(cell)
        else:
            call = f"{cell.collective} of {format_size(cell.nbytes)}"
            print(f"Leaving out {call}, which needs about {format_size(needed)}", file=sys.stderr)
    return fitting


def _check_algorithms(cells: Sequence[Cell], ranks: int) -> None:
    for collective, text in dict.fromkeys((cell.collective, cell.algorithm) for cell in cells):
        if text and (condition := load_algorithm(collective, text).unmet(Setting(ranks))):
            raise ValueError(f"the {collective} algorithm {text} needs {condition}")


def _unwritable(args: Namespace) -> str | None:
    if args.json and args.plot and args.json.resolve() == args.plot.resolve():
        return f"--json and --plot both name {args.plot}"
    paths = filter(None, (args.json, args.plot))
    return next(filter(None, map(unwritable, paths)), None)


def _mpi4py(comm: Any) -> Any:
    """The module `mpi4py.MPI`, or None with a note that says why not."""
    try:
        mpi = import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:  # RuntimeError: it finds no MPI library
        reason = str(error)
    else:
        if mpi.COMM_WORLD.size == comm.size:
            return mpi
        reason = "it uses another MPI than the one that started these ranks"
    if comm.rank == 0:
        print(f"Not comparing with mpi4py: {reason}", file=sys.stderr)
    return None


def _table(cells: Sequence[Cell], ranks: int, mpi_title: str | None) -> Any:
    from .bench_table import table  # only the process that prints pays for Rich

    return table(cells, ranks, mpi_title)


def _panels(records: Sequence[Record]) -> dict[str, dict[str, dict[int, float]]]:
    panels: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for measured in records:
        labels = {"roundel": f"Roundel {measured['algorithm'] or ''}".strip(), "mpi": "mpi4py"}
        for contender, times in measured["times"].items():
            panels[measured["collective"]][labels[contender]][measured["nbytes"]] = times["seconds"]
    return panels
