"""The ranks' side of compare_mpi.py: `measurements.py TASKS.json RESULTS.jsonl`.

Each public function takes a `Job` and a task's arguments, and returns what it found.
"""

from __future__ import annotations

import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from timeit import Timer
from typing import Any, NamedTuple

import numpy as np
from apps import APPS
from calls import GROUPS, racing

import roundel
from roundel import MPI as STAND_IN
from roundel.measure.arrays import Arrays
from roundel.measure.cell import Cell, Record, record
from roundel.measure.contenders import Contender, with_roundel
from roundel.measure.report import mpi_title
from roundel.measure.timing import contenders_for, race, slowest, turns


class Job(NamedTuple):
    comm: Any
    mpi: Any
    """The module `mpi4py.MPI`, or None."""
    seconds: float

    @property
    def mpi_comm(self) -> Any:
        return self.mpi and self.mpi.COMM_WORLD


def cell(job: Job, **fields: Any) -> Record:
    one = Cell(**fields)
    return record(one, race(job.comm, contenders_for(job.comm, job.mpi_comm, one), job.seconds))


def cell_and_copy(job: Job, **fields: Any) -> Record:
    """A cell, and beside it every rank copying as many bytes as its output has."""
    one = Cell(**fields)
    # A one-rank allgather is a copy. Page-aligned arrays keep memcpy off its slow paths.
    local = Arrays(Cell("allgather", one.nbytes * job.comm.size, offsets=(0, 0)), rank=0, size=1)
    contenders = contenders_for(job.comm, job.mpi_comm, one)
    contenders["copy"] = Contender("copyto(out, x)", local, None, job.comm.barrier)
    return record(one, race(job.comm, contenders, job.seconds))


def call(job: Job, group: str, call: str, nbytes: int | None) -> Record:
    times = racing.race(job.comm, job.mpi, GROUPS[group][call], nbytes, job.seconds)
    return {"call": call, "nbytes": nbytes, "times": times}


def half_floats(job: Job, **fields: Any) -> Record:
    one, comm = Cell(**fields), job.comm
    contenders = {
        dtype: with_roundel(comm, Arrays(replace(one, dtype=dtype), comm.rank, comm.size))
        for dtype in ("float32", "float16", "bfloat16")
    }
    return record(one, race(comm, contenders, job.seconds))


def overlap(job: Job, nbytes: int) -> Record:
    """Start an allreduce, sleep five times its length, and time the wait."""
    comm, mpi_comm = job.comm, job.mpi_comm
    arrays = Arrays(Cell("allreduce", nbytes), comm.rank, comm.size)
    call = arrays.calls[0]
    starts = {
        "roundel": lambda: comm.nonblocking.allreduce(call.x, call.out).wait,
        "mpi": lambda: mpi_comm.Iallreduce(call.x, call.out).Wait,
    }

    def once(name: str, pause: float) -> list[float]:
        arrays.renew()
        comm.barrier()
        began = time.perf_counter()
        wait = starts[name]()
        started = time.perf_counter()
        time.sleep(pause)
        woke = time.perf_counter()
        wait()
        ended = time.perf_counter()
        if not arrays.is_right(call):
            raise AssertionError(f"{name}: the allreduce differs from NumPy's")
        return slowest(comm, ended - began, started - began, ended - woke)

    times = {}
    for name in starts:
        length = statistics.median(once(name, 0)[0] for _ in range(5))
        _, start, wait = np.median([once(name, 5 * length) for _ in range(5)], axis=0)
        times[name] = {"seconds": length, "start": start, "wait": wait}
    return {"nbytes": nbytes, "times": times}


def allocation(job: Job, nbytes: int) -> Record:
    """Make an array, fill it and drop it, inside `comm.sharing()` and outside."""
    ways = {"sharing": job.comm.sharing, "numpy": nullcontext}
    timer, count = Timer(partial(np.ones, nbytes, np.uint8)), max(2, 2**24 // (nbytes + 2**13))
    batches: dict[str, list[float]] = {name: [] for name in ways}
    for name in turns(job.comm, list(ways), job.seconds):
        with ways[name]():
            batches[name].append(timer.timeit(count) / count)
    times = {name: {"seconds": statistics.median(each)} for name, each in batches.items()}
    return {"nbytes": nbytes, "times": times}


def memory(job: Job, nbytes: int) -> Record:
    """How far the first in-place alltoall raises a rank's peak resident memory."""
    comm = job.comm
    x = np.empty((comm.size, nbytes // 4), np.float32)
    numbers = np.arange(comm.size)
    x[:] = (comm.rank * comm.size + numbers)[:, None]
    before = _resident("VmRSS")
    comm.alltoall(x, x)
    extra = _resident("VmHWM") - before
    np.testing.assert_array_equal([x.min(1), x.max(1)], [numbers * comm.size + comm.rank] * 2)
    return {"nbytes": nbytes, "extra": slowest(comm, extra)[0]}


def _resident(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024


def startup(job: Job) -> Record:
    """A whole Python process that runs an empty function on two ranks, and one that does not."""
    programs = {
        "roundel": "import roundel; roundel.run(lambda comm: None, ranks=2)",
        "numpy": "import numpy",
    }
    # An installed package has its bytecode, so a source tree may keep its own as well.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    runs = {
        name: partial(subprocess.run, [sys.executable, "-c", program], check=True, env=variables)
        for name, program in programs.items()
    }
    return {"times": _race_programs(job, runs)}


def app(job: Job, app: str, size: int, stand_in: bool) -> Record:
    """A whole program on Roundel's own interface or on `roundel.MPI`, and on mpi4py."""
    module = APPS[app]
    data, check = module.problem(job.comm.rank, job.comm.size, size)
    rivals = module.ON_MPI4PY[: 1 if stand_in else None]
    ours = partial(rivals[0], STAND_IN) if stand_in else partial(module.on_roundel, job.comm)
    programs = {"roundel": partial(ours, data)}
    if job.mpi:
        programs |= {rival.__name__: partial(rival, job.mpi, data) for rival in rivals}
    for program in programs.values():
        check(program())
    others = _race_programs(job, programs)
    times = {"roundel": others.pop("roundel")}
    if others:
        times["mpi"] = min(others.values(), key=lambda time: time["seconds"])
    return {"program": module.title(size) + ", on `roundel.MPI`" * stand_in, "times": times}


def _race_programs(job: Job, programs: Mapping[str, Callable[[], object]]) -> Record:
    """The median time of each program on the slowest rank, when they take turns."""
    times: dict[str, list[float]] = {name: [] for name in programs}
    for name in turns(job.comm, list(programs), job.seconds):
        job.comm.barrier()
        start = time.perf_counter()
        programs[name]()
        times[name] += slowest(job.comm, time.perf_counter() - start)
    return {name: {"seconds": statistics.median(each)} for name, each in times.items()}


def main(tasks_file: str, results_file: str) -> None:
    order = json.loads(Path(tasks_file).read_text())
    mpi = import_module("mpi4py.MPI") if order["beside_mpi"] else None
    comm = roundel.world()
    software = [f"mpi4py {version('mpi4py')}", mpi_title(mpi)] if mpi else []
    common = {"ranks": comm.size, "mpi": mpi and mpi_title(mpi), "software": software}
    for task in order["tasks"]:
        job = Job(comm, mpi, order["seconds"] * task["weight"])
        found = globals()[task["function"]](job, **task["arguments"])
        if comm.rank == 0:
            with open(results_file, "a") as results:
                print(json.dumps({"row": order["row"]} | common | found), file=results)


if __name__ == "__main__":
    main(*sys.argv[1:])
