"""Measure the figures of docs/performance.md, and write them into it with their plots.

    python benchmarks/performance.py                # every section
    python benchmarks/performance.py grid torch     # these; the others keep their figures

This Python needs Roundel and matplotlib. Open MPI, MPICH and Intel MPI are installed from their
wheels, each into an environment with this checkout. A section that can't run here says why, and
keeps its old figures.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import launching
import mpi_envs
import verdicts
from compare_mpi import ROW_NAMES
from figures import Figure
from mpi_envs import CHECKOUT, Mpi
from plan import ROWS
from publish import PAGE, Section, publish

from roundel.measure.report import header

HERE = Path(__file__).resolve().parent
sys.path.append(str(CHECKOUT / "scripts"))
from on_two_hosts import obstacle  # noqa: E402

TWO_RANKS = "-m", "roundel", "run", "-n", "2"
TWO_HOSTS = str(CHECKOUT / "scripts" / "on_two_hosts.py"), "--ranks", "2", "2", "--torchrun"


class Script(NamedTuple):
    """A section that has a script of its own."""

    about: str
    words: str
    launcher: Sequence[str] = ()
    packages: Sequence[str] = ()
    hosts: bool = False
    each_mpi: bool = False
    saves: bool = True
    """False: it has no `--json`, and what it prints goes on the page."""


def scripts(seconds: float, most_ranks: int) -> dict[str, Script]:
    def ranks(*counts: int) -> str:
        return ",".join(map(str, dict.fromkeys(min(count, most_ranks) for count in counts)))

    gloo = f"torch_gloo.py --seconds {3 * seconds:g}"
    return {
        "accel": Script("roundel.accel", f"accel.py --seconds {seconds:g}", each_mpi=True),
        "torch": Script("PyTorch on one machine", gloo, TWO_RANKS, ["torch"]),
        "torch-hosts": Script(
            "PyTorch on two hosts", f"{gloo} --sizes 8,32k,1M,4M", TWO_HOSTS, ["torch"], hosts=True
        ),
        "steps": Script(
            "whole steps of distilgpt2",
            f"torch_steps.py --steps {max(round(25 * seconds), 1)}",
            TWO_RANKS,
            ["torch", "transformers"],
        ),
        "teams": Script("teams and pools", "teams.py --repeats 5", packages=["joblib"]),
        "hosts": Script(
            "two hosts, over MPICH",
            f"two_hosts.py --time {max(3 * seconds, 0.01):g}s",
            packages=["mpi4py"],
            hosts=True,
        ),
        "simulator": Script(
            "the simulator's error",
            f"predictions.py --ranks 2 --tune {max(125 * seconds, 1):g} --time {seconds / 2:g}",
            saves=False,
        ),
        "history": Script("calls beside much that is pending", "history.py"),
        "resources": Script("errors, waits and memory", f"resources.py --ranks {ranks(128)}"),
        "crowds": Script(
            "a barrier among hundreds of ranks",
            f"crowds.py --ranks {ranks(64, 128, 256, 512)}",
        ),
        "scaling": Script("messages and bytes", f"scaling.py --ranks {ranks(8, 64, 512)}"),
    }


class NotMeasuredError(Exception):
    pass


class Run:
    """One run of this command."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._header = args, header()
        options = f" --seconds {args.seconds:g}"
        options += f" --most-ranks {args.most_ranks}" * (args.most_ranks < 512)
        options += f" --mpis {' '.join(args.mpis)}" * (set(args.mpis) != set(mpi_envs.WHEELS))
        self._stamp = {
            "start": datetime.now(UTC).isoformat(timespec="seconds"),
            "command": f"python benchmarks/performance.py{options}",
            "machine": self._header["machine"],
        }

    @cached_property
    def _mpis(self) -> list[Mpi] | str:
        """The environments, or why there are none."""
        if self._args.prepared:
            mpis = [Mpi(name, self._args.envs.resolve() / name) for name in self._args.mpis]
            missing = [mpi for mpi in mpis if not (mpi.folder / "bin" / "mpiexec").exists()]
            return f"{missing[0].folder} has no mpiexec" if missing else mpis
        try:
            return mpi_envs.prepare_chosen(self._args)
        except subprocess.CalledProcessError as error:
            return f"the MPIs could not be installed: {shlex.join(map(str, error.cmd))} failed"

    def mpis(self) -> list[Mpi]:
        if isinstance(self._mpis, str):
            raise NotMeasuredError(self._mpis)
        return self._mpis

    def measure(self, name: str) -> Section:
        names = {"Roundel": "roundel", "Python": "python", "NumPy": "numpy"}
        software = [f"{title} {self._header[key]}" for title, key in names.items()]
        section = Section(self._stamp, software=software)
        if name in ROWS:
            self._row(name, section)
        else:
            self._script(name, scripts(self._args.seconds, self._args.most_ranks)[name], section)
        return section

    def _row(self, name: str, section: Section) -> None:
        _require(["ml_dtypes"] * (name == "half"))
        mpis = self.mpis() if ROWS[name].beside_mpi else []
        runs, failures, disturbed = launching.measure([name], mpis, self._args.seconds, bool)
        if not runs:
            raise NotMeasuredError(" ".join(failures))
        section.figures, section.text = verdicts.figures(runs), verdicts.facts(name, runs)
        section.software += dict.fromkeys(each for run in runs for each in run["software"])
        section.notes = failures + [launching.distrust(row) for row in disturbed]

    def _script(self, name: str, script: Script, section: Section) -> None:
        _require(script.packages)
        if script.hosts and (reason := obstacle()):
            raise NotMeasuredError(reason)
        file, *options = script.words.split()
        words = [*script.launcher, str(HERE / file), *options]
        launches = [(name, [sys.executable, *words], dict(os.environ))]
        if script.each_mpi:
            launches = [
                (f"{name} beside {mpi.title}", mpi.command(2, *words), mpi.variables())
                for mpi in self.mpis()
            ]
        section.script, failures = script.words, []
        if launching.others_are_busy():
            section.notes.append(launching.distrust(name))
        for label, command, variables in launches:
            if status := self._launch(script, command, variables, section):
                failures.append(f"{label} FAILED with status {status}.")
        if len(failures) == len(launches):
            raise NotMeasuredError(" ".join(failures))
        section.notes += failures

    def _launch(
        self, script: Script, command: list[str], variables: dict[str, str], section: Section
    ) -> int:
        """Run a script, add what it found to the section, and return its status."""
        limit = launching.LAUNCH_SECONDS + 200 * self._args.seconds
        variables = variables | launching.ONE_THREAD
        with tempfile.NamedTemporaryFile("w+") as file:
            if script.saves:
                status = launching.run([*command, "--json", file.name], variables, limit)
            else:
                status = launching.run(command, variables, limit, file)
            text = Path(file.name).read_text()
        if status == 0 and script.saves:
            found = json.loads(text)
            section.text = "" if script.each_mpi else found["text"]
            section.figures += [Figure(*fields) for fields in found["figures"]]
            section.software += found["software"]
            section.counts = found["counts"]
        elif status == 0:  # the page names the machine once
            lines = [line for line in text.splitlines() if self._header["machine"] not in line]
            section.text = "\n".join(lines).strip()
        return status


def _require(packages: Sequence[str]) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        raise NotMeasuredError(f"{sys.executable} lacks {' and '.join(missing)}")


def parse() -> argparse.Namespace:
    about = ROW_NAMES | {name: script.about for name, script in scripts(0, 0).items()}
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="sections:\n" + "\n".join(f"  {name:12} {text}" for name, text in about.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help="default: all")
    add("--seconds", type=float, default=0.2, help="for a cell of the grid; the others follow it")
    add("--most-ranks", type=int, default=512, metavar="N", help="start no more (default 512)")
    add("--page", type=Path, default=PAGE, metavar="FILE", help="a copy of the page to write")
    mpi_envs.add_options(parser)
    add("--prepared", action="store_true", help="use the MPIs' environments as they are")
    args = parser.parse_args()
    if unknown := [name for name in args.sections if name not in about]:
        parser.error(f"there is no section {unknown[0]}. They are: {', '.join(about)}")
    if args.most_ranks < 8:
        parser.error("--most-ranks must be at least 8")
    if not args.page.is_file():
        parser.error(f"{args.page} is no file")
    if not find_spec("matplotlib"):
        parser.error("the plots need matplotlib: pip install matplotlib")
    args.sections = list(dict.fromkeys(args.sections or about))
    return args


def main() -> int:
    """Returns 1 if a section kept its old figures."""
    args = parse()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    run, sections, skipped = Run(args), {}, []
    try:
        for name in args.sections:
            start = time.monotonic()
            try:
                sections[name] = run.measure(name)
                print(f"{name}: measured in {time.monotonic() - start:.0f} s", flush=True)
            except NotMeasuredError as reason:
                skipped.append(name)
                print(f"{name} keeps its old figures: {reason}", flush=True)
    finally:  # so that Ctrl-C loses only the section that was running
        publish(sections, args.page)
    print(f"Wrote {args.page}" + f", but for {', '.join(skipped)}" * bool(skipped))
    return int(bool(skipped))


if __name__ == "__main__":
    sys.exit(main())
