"""Judge the measurements of compare_mpi.py against Roundel's targets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import geometric_mean, median
from typing import NamedTuple

from figures import format_ratio
from plan import COPIED, KIB, MIB

from roundel.measure.cell import Record
from roundel.measure.units import exact_size, format_size

GRID_TARGETS = {8: 3, KIB: 3, 32 * KIB: 1.5, MIB: 1.15, 16 * MIB: 1.0}
ROW_TARGETS = {"own": 1, "stand-in": 1, "making": 0.5, "apps": 1}
ROW_TARGETS |= {"shared": 1.5, "modes": 2, "vary": 1.5, "crowded": 1, "six": 1, "long": 1}
PATTERN_TARGETS = {"shuffle": 3, "halo": 2}
CONSTANT_MEMORY = 8 * MIB


class Comparison(NamedTuple):
    """One case, measured beside each MPI in a run of its own."""

    runs: list[Record]

    @property
    def best(self) -> Record:
        """The run in which MPI did best against Roundel.

        The run with MPI's least time might only be the one that met the machine at its fastest.
        """
        return min(self.runs, key=speed_up)

    @property
    def ratio(self) -> float:
        return speed_up(self.best)

    @property
    def name(self) -> str:
        return name_of(self.best)

    @property
    def size(self) -> int | None:
        return self.best.get("nbytes")

    @property
    def microseconds(self) -> str:
        """Roundel's time and MPI's."""
        times = [seconds(self.best, name) * 1e6 for name in ("roundel", "mpi")]
        return "/".join(f"{time:.{2 if time < 10 else 1 if time < 100 else 0}f}" for time in times)

    @property
    def call(self) -> str:
        """The name without the size."""
        return self.name.replace(f" {exact_size(self.size)}", "") if self.size else self.name


class Line(NamedTuple):
    case: str
    target: str
    measured: str
    met: bool


def seconds(run: Record, contender: str) -> float:
    return float(run["times"][contender]["seconds"])


def speed_up(run: Record) -> float:
    return seconds(run, "mpi") / seconds(run, "roundel")


def name_of(run: Record) -> str:
    if "program" in run:
        return str(run["program"])
    if "call" in run:
        return f"{run['call']} {exact_size(run['nbytes'])}" if run["nbytes"] else str(run["call"])
    words = [run["collective"], exact_size(run["nbytes"])]
    if run["mode"] != "blocking":
        words.insert(0, run["mode"])
    if run["offsets"]:
        words.append("at +{}, +{}".format(*run["offsets"]))
    return " ".join(words)


def comparisons(runs: Iterable[Record]) -> list[Comparison]:
    cases = defaultdict(list)
    for run in runs:
        if "mpi" in run["times"]:
            cases[run["row"], name_of(run)].append(run)
    return [Comparison(each) for each in cases.values()]


def target_of(run: Record) -> float | None:
    """The speed-up that one cell should reach. A size off the grid has the next larger one's."""
    if run["row"] in ("grid", "between", "alignment"):
        return next(ratio for size, ratio in GRID_TARGETS.items() if size >= run["nbytes"])
    if run["row"] == "large":
        return 2 if "shared" in run["call"] else 1.3 if "transpose" in run["call"] else 1
    if run["row"] == "patterns":
        return PATTERN_TARGETS.get(run["call"].split()[0], 1)
    return ROW_TARGETS.get(run["row"])


def _each(
    case: str, runs: Iterable[Record], sizes: Sequence[int] = (), target: str = ""
) -> Iterator[Line]:
    """A line that is met if every cell reaches its target."""
    cells = comparisons(run for run in runs if not sizes or run["nbytes"] in sizes)
    if not cells:
        return
    margins = [cell.ratio / (target_of(cell.best) or 1) for cell in cells]
    worst, short = cells[margins.index(min(margins))], sum(margin < 1 for margin in margins)
    ratios = [cell.ratio for cell in cells]
    measured = f"{format_ratio(min(ratios))} to {format_ratio(max(ratios))}"
    if short:
        measured += f"; {short} of {len(cells)} short, most of all {worst.name}"
    yield Line(case, target or f"{target_of(worst.best):g}x", measured, not short)


def _mean(case: str, runs: list[Record], target: float) -> Iterator[Line]:
    mean = geometric_mean(cell.ratio for cell in comparisons(runs))
    yield Line(case, f"{target:g}x", format_ratio(mean), mean >= target)


def _at_most(case: str, target: float, ratios: dict[str, float]) -> Iterator[Line]:
    if ratios:
        measured = ", ".join(f"{name} {ratio:.2f}x" for name, ratio in ratios.items())
        yield Line(case, f"within {target:g}x", measured, max(ratios.values()) <= target)


def _grid(runs: list[Record]) -> Iterator[Line]:
    yield from _each("2 ranks, blocks of 8 B and 1 KiB", runs, (8, KIB))
    for size in (32 * KIB, MIB, 16 * MIB):
        yield from _each(f"2 ranks, {format_size(size)}", runs, [size])
    yield from _mean("Geometric mean of that grid", runs, 2)


def against_a_copy(runs: list[Record]) -> dict[str, float]:
    best = [cell.best for cell in comparisons(runs) if cell.best["collective"] in COPIED]
    return {name_of(run): seconds(run, "roundel") / seconds(run, "copy") for run in best}


def _shared(runs: list[Record]) -> Iterator[Line]:
    yield from _each("Arrays from `comm.empty`", runs)
    yield from _at_most("The same, against a local copy of the output", 1.25, against_a_copy(runs))


def against_yardstick(runs: list[Record]) -> dict[str, float]:
    """Each call's time over that of a plainer one on the same bytes: the median of its runs."""
    return {
        cell.name: median(seconds(run, "roundel") / seconds(run, "yardstick") for run in cell.runs)
        for cell in comparisons(run for run in runs if "yardstick" in run["times"])
    }


def _patterns(runs: list[Record]) -> Iterator[Line]:
    def named(*starts: str) -> list[Record]:
        return [run for run in runs if run["call"].startswith(starts)]

    large = against_yardstick(named("transpose of 128"))
    yield from _at_most("Against a contiguous alltoall", 1.2, large)
    yield from _each("Shuffles", named("shuffle"))
    yield from _each("Halos", named("halo"))
    yield from _each("Transposes and messages", named("transpose", "non-", "persistent", "ping"))


def _large(runs: list[Record]) -> Iterator[Line]:
    yield from _at_most("Against the call with `out`", 1.15, against_yardstick(runs))
    yield from _each("Large transposes, and calls with no `out`", runs)


def _allocation(runs: list[Record]) -> Iterator[Line]:
    ratios = {format_size(r["nbytes"]): seconds(r, "sharing") / seconds(r, "numpy") for r in runs}
    yield from _at_most(
        "`np.ones` inside `comm.sharing()`, as a multiple of its usual time", 1, ratios
    )


def _modes(runs: list[Record]) -> Iterator[Line]:
    for mode, title in (("nonblocking", "Non-blocking"), ("persistent", "Persistent")):
        chosen = [run for run in runs if run["mode"] == mode]
        yield from _each(f"{title}, start to wait, up to 1 KiB", chosen)


def _crowded(runs: list[Record]) -> Iterator[Line]:
    yield from _mean("8 ranks, 8 B to 4 MiB, geometric mean", runs, 1.5)
    yield from _each("8 ranks, each cell", runs)


def _overlap(runs: list[Record]) -> Iterator[Line]:
    def parts(contender: str, phase: str) -> list[float]:
        return [run["times"][contender][phase] / seconds(run, contender) for run in runs]

    left = max(parts("roundel", "wait"))
    yield Line(
        "A 32 MiB non-blocking allreduce, then a sleep of five times its length",
        "under 5% left at `wait`",
        f"{left:.1%}, and {max(parts('roundel', 'start')):.1%} spent starting it "
        f"(the best MPI leaves {min(parts('mpi', 'wait')):.0%})",
        left < 0.05,
    )


def _half(runs: list[Record]) -> Iterator[Line]:
    for dtype in ("float16", "bfloat16"):
        ratios = {run["collective"]: seconds(run, dtype) / seconds(run, "float32") for run in runs}
        yield from _at_most(f"{dtype} sums at 1 MiB, against float32", 1.5, ratios)


def _memory(runs: list[Record]) -> Iterator[Line]:
    yield Line(
        f"Extra memory of an in-place alltoall, {runs[0]['ranks']} ranks",
        f"one block, plus at most {format_size(CONSTANT_MEMORY)}",
        ", ".join(
            f"{format_size(run['extra'])} with blocks of {format_size(run['nbytes'])}"
            for run in runs
        ),
        all(run["extra"] <= run["nbytes"] + CONSTANT_MEMORY for run in runs),
    )


def _startup(runs: list[Record]) -> Iterator[Line]:
    ours, floor = seconds(runs[0], "roundel"), seconds(runs[0], "numpy")
    yield Line(
        "`roundel.run` of an empty function on 2 ranks",
        "within 0.15 s of Python with NumPy",
        f"{ours - floor:+.3f} s ({ours:.3f} s against {floor:.3f} s)",
        ours - floor <= 0.15,
    )


def _calls(case: str, mean: float) -> Callable[[list[Record]], Iterator[Line]]:
    def judge(runs: list[Record]) -> Iterator[Line]:
        yield from _mean(f"{case}, geometric mean", runs, mean)
        yield from _each(f"{case}, each cell", runs)

    return judge


JUDGES: dict[str, Callable[[list[Record]], Iterator[Line]]] = {
    "grid": _grid,
    "own": _calls("Roundel's own interface", 2),
    "stand-in": _calls("`roundel.MPI`", 1.5),
    "making": lambda runs: _each("Making communicators and datatypes", runs),
    "patterns": _patterns,
    "apps": lambda runs: _each("Whole programs", runs),
    "between": lambda runs: _each(
        "Sizes between the grid's points", runs, target="as the next larger point"
    ),
    "alignment": lambda runs: _each(
        "Odd alignments, 32 KiB and 1 MiB", runs, target="as that size on the grid"
    ),
    "long": lambda runs: _each("64 KiB to 64 MiB", runs),
    "large": _large,
    "six": lambda runs: _each("6 ranks, each cell", runs),
    "allocation": _allocation,
    "shared": _shared,
    "modes": _modes,
    "vary": lambda runs: _each("New counts or a new length at every call", runs),
    "crowded": _crowded,
    "overlap": _overlap,
    "half": _half,
    "memory": _memory,
    "startup": _startup,
}


def of_row(runs: Iterable[Record], row: str) -> list[Record]:
    return [run for run in runs if run["row"] == row]


def lines(runs: list[Record]) -> Iterator[Line]:
    """The lines of the table of targets, for the rows that were measured."""
    for row, judge in JUDGES.items():
        if measured := of_row(runs, row):
            yield from judge(measured)
