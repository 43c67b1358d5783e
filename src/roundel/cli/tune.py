"""`roundel tune`: measure this machine or cluster, and save what later jobs should use."""

from __future__ import annotations

import os
import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from ..analysis.simulator.fit import networked
from ..host import cpu
from ..launch.join.world import world
from ..launch.start.run import run
from ..measure.tuner import SIZES, measure
from ..measure.units import format_size
from ..selection import tuning
from .options import describe_machine
from .quantities import parse_rank_count, parse_seconds, parse_size


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--ranks", type=parse_rank_count, metavar="N", help="leave it out under mpiexec")
    add("--seconds", type=parse_seconds, default=50, help="how long to measure; default: 50")
    add("--max-size", type=parse_size, default=SIZES[-1], metavar="SIZE", help="default: 16MiB")
    add("-o", "--output", type=Path, metavar="FILE", help="default: the file that jobs read")


def main(args: Namespace) -> None:
    path = args.output or tuning.location()
    if path is None:
        raise ValueError(f"{tuning.VARIABLE} is off, so name a file with --output")
    if args.ranks == 1:
        raise ValueError("one rank sends no messages, so there is nothing to tune; try -n 2")
    if args.max_size < SIZES[0]:
        raise ValueError(f"--max-size must be {SIZES[0]} bytes or more")
    _check_writable(path)
    load = os.getloadavg()[0]  # from before our own ranks add to it
    text = _measured(args)
    if text is not None:
        measured = tuning.parse(text)
        print(*_in_words(measured), sep="\n")
        print(f"Machine: {describe_machine(measured.machine)}")
        tuning.save(merged(_earlier(path), measured), path)
        print(f"Saved in {path}")
        if load > cpu.all_cores() / 2:
            print(f"The machine was busy (load {load:.1f}). Tune again when it is idle.")


def _measured(args: Namespace) -> str | None:
    """The new tuning's text, in the one process that is to save it."""
    # The file that is about to be replaced may be damaged, or differ between hosts.
    before = os.environ.get(tuning.VARIABLE)
    os.environ[tuning.VARIABLE] = "off"
    try:
        comm = world()
        if comm.size > 1:
            if args.ranks not in (None, comm.size):
                raise ValueError(f"-n is {args.ranks}, but the launcher started {comm.size} ranks")
            return measure(comm, args.seconds, args.max_size)
        if args.ranks is None:
            raise ValueError("say how many ranks your jobs use, as in `roundel tune -n 4`")
        return str(run(measure, ranks=args.ranks, args=(args.seconds, args.max_size))[0])
    finally:
        del os.environ[tuning.VARIABLE]
        if before is not None:
            os.environ[tuning.VARIABLE] = before


def _in_words(measured: tuning.Tuning) -> Iterator[str]:
    (winners,) = measured.winners.values()
    for collective, by_size in winners.items():
        runs = [
            (name or "not measured") + (f" from {format_size(start)}" if start else "")
            for start, name in by_size.items()
        ]
        yield f"  {collective:17}{', '.join(runs)}"


def _check_writable(path: Path) -> None:
    """Fail now, and not after a minute of measuring."""
    path = path.resolve()
    if path.suffix == ".py":
        raise ValueError(f"can't save the tuning as {path}, which is named like a Python script")
    folder = next(parent for parent in path.parents if parent.exists())
    if path.exists() and not path.is_file():
        raise ValueError(f"can't save the tuning as {path}, which is not a plain file")
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise ValueError(f"can't save {path}, because {folder} is no folder open to writing")


def _earlier(path: Path) -> tuning.Tuning | None:
    """What the file holds now. One that can't be read is kept under another name."""
    if not path.exists():
        return None
    try:
        return tuning.load(path)
    except ValueError:
        backup = path.with_name(path.name + ".bak")
        while backup.exists():
            backup = backup.with_name(backup.name + ".bak")
        shutil.copy(path, backup)
        print(f"The earlier file was damaged, or from a newer Roundel. It is kept as {backup}")
        return None


def merged(earlier: tuning.Tuning | None, latest: tuning.Tuning) -> tuning.Tuning:
    """The latest tuning, with what it did not measure taken from the earlier one."""
    if earlier is None:
        return latest
    machine, old = latest.machine, earlier.machine
    if old.ranks_per_host and not machine.ranks_per_host:
        machine = networked(machine, old.latency, old.bandwidth, old.ranks_per_host)
    kept = {name: table for name, table in earlier.winners.items() if name not in latest.winners}
    new = {
        name: _with_larger_sizes(table, earlier.winners.get(name, {}))
        for name, table in latest.winners.items()
    }
    if len(tuning.Tuning(machine, new).text()) > tuning.MAX_TEXT:
        new = latest.winners
    while len((both := tuning.Tuning(machine, kept | new)).text()) > tuning.MAX_TEXT:
        oldest = next(iter(kept))
        del kept[oldest]
        print(f"The file is full, so the winners for {oldest} are dropped.")
    return both


def _with_larger_sizes(latest: tuning.Winners, earlier: tuning.Winners) -> tuning.Winners:
    both = {}
    for collective, by_size in latest.items():
        end, old = max(by_size), dict(sorted(earlier.get(collective, {}).items()))
        tail = {max(start, end): name for start, name in old.items() if by_size[end] is None}
        both[collective] = by_size | tail
    return both
