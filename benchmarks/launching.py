"""Start the ranks that measure a row's tasks, and collect what they found."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import IO

from mpi_envs import Mpi
from plan import ROWS, Row, Task

from roundel.measure.cell import Record

HERE = Path(__file__).resolve().parent
LAUNCH_SECONDS = 300
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
"""Each rank has one core, so BLAS's own threads would only get in the way."""


def measure(
    rows: Sequence[str], mpis: Sequence[Mpi], seconds: float, wanted: Callable[[Task], bool]
) -> tuple[list[Record], list[str], list[str]]:
    """The runs, the failures, and the rows during which other programs were busy."""
    runs, failures, disturbed = [], [], {}
    for name in dict.fromkeys(rows):
        row = ROWS[name]
        for mpi, tasks in _launches(row, mpis, list(filter(wanted, row.tasks))):
            if others_are_busy():
                disturbed[name] = True
            found, failure = _launch(name, row, mpi, tasks, seconds)
            runs += found
            failures += [failure] if failure else []
    return runs, failures, list(disturbed)


def distrust(row: str) -> str:
    return f"{row} ran while other programs were busy, so distrust it."


def others_are_busy(seconds: float = 0.2) -> bool:
    """Whether other programs take more than 0.3 cores just now."""

    def ticks() -> int:
        user, nice, system = Path("/proc/stat").read_text().split()[1:4]
        return int(user) + int(nice) + int(system)

    before = ticks()
    time.sleep(seconds)
    return (ticks() - before) / os.sysconf("SC_CLK_TCK") / seconds > 0.3


def _launches(
    row: Row, mpis: Sequence[Mpi], tasks: list[Task]
) -> Iterator[tuple[Mpi | None, list[Task]]]:
    if not row.beside_mpi:
        yield from ((None, [task]) for task in tasks)
    elif tasks:
        yield from ((mpi, tasks) for mpi in mpis)


def _launch(
    name: str, row: Row, mpi: Mpi | None, tasks: list[Task], seconds: float
) -> tuple[list[Record], str | None]:
    """Run tasks on one set of ranks. Returns what they found, and what went wrong, if anything."""
    label = f"{name} beside {mpi.title}" if mpi else name
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        order, results = Path(folder, "tasks.json"), Path(folder, "results.jsonl")
        fields = {"row": name, "beside_mpi": bool(mpi), "seconds": seconds}
        order.write_text(json.dumps(fields | {"tasks": [asdict(task) for task in tasks]}))
        results.touch()
        script = [str(path) for path in (HERE / "measurements.py", order, results)]
        if mpi:
            command = mpi.command(row.ranks, *script)
        elif row.ranks > 1:
            command = [sys.executable, "-m", "roundel", "run", "-n", str(row.ranks), *script]
        else:
            command = [sys.executable, *script]
        limit = LAUNCH_SECONDS + seconds * sum(task.weight for task in tasks)
        status = run(command, (mpi.variables() if mpi else os.environ) | ONE_THREAD, limit)
        found = [json.loads(line) for line in results.read_text().splitlines()]
    print(f"{label}: {time.monotonic() - start:.0f} s", file=sys.stderr)
    if status == 0:
        return found, None
    where = f"in {tasks[len(found)].name}" if len(found) < len(tasks) else "at its end"
    done = f"after {len(found)} of {len(tasks)} cases"
    return found, f"{label} FAILED with status {status} {where}, {done}."


def run(
    command: list[str], variables: dict[str, str], limit: float, output: IO[str] | None = None
) -> int:
    with subprocess.Popen(
        command, env=variables, stdin=subprocess.DEVNULL, stdout=output or sys.stderr
    ) as launcher:
        try:
            return launcher.wait(limit)
        except subprocess.TimeoutExpired:
            return 124
        finally:
            launcher.terminate()  # not SIGKILL: mpiexec must end its ranks
