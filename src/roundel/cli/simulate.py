"""`roundel simulate`: rank a collective's algorithms by predicted time."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from ..algorithms import Algorithm, catalog
from ..algorithms.loading import load_algorithm
from ..analysis.simulator.machine import Machine
from ..analysis.simulator.predict import TooLargeError, setting_for, sweep
from ..analysis.views.goal import goal
from ..schedule import Setting
from ..selection import tuning
from .options import add_machine_options, describe_machine, machine_from, progress_bar
from .outputs import check_plottable, check_writable
from .quantities import parse_rank_counts, parse_sizes
from .ranking import Ranking, plot, print_table
from .workers import spread

EXAMPLE = Machine(latency=2e-6, bandwidth=1e10, overhead=2e-7, reduce_rate=1e10)
_TABLE_SIZES = [8, 1 << 10, 1 << 15, 1 << 20]
_PLOT_SIZES = [1 << power for power in range(3, 25)]


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("collective", help="such as allreduce")
    add(
        "algorithms",
        nargs="*",
        metavar="algorithm",
        help="names from `roundel list`, FILE.py:function, or all, which is the default",
    )
    add("-n", "--ranks", type=parse_rank_counts, default=[16], help="such as 8,64; default: 16")
    add("--sizes", type=parse_sizes, help="of one block, such as 8,4k,1.5MB")
    add("--root", type=int, default=0, metavar="RANK", help="default: 0")
    outputs = parser.add_mutually_exclusive_group().add_argument
    outputs("--plot", type=Path, metavar="FILE", help="draw the times, as .svg, .png or .pdf")
    outputs("--goal", type=Path, metavar="FILE", help="export one simulation for LogGOPSim")
    add_machine_options(parser, "the tuned machine, or else an example")


def main(args: Namespace) -> None:
    machine = machine_from(args, _usual_machine)
    algorithms = _chosen(args.collective, args.algorithms or ["all"], machine)
    sizes = sorted(args.sizes or (_PLOT_SIZES if args.plot else _TABLE_SIZES))
    if args.collective == "barrier":
        sizes = [0]
    if args.goal:
        check_writable(args.goal)
        _export(algorithms, args, sizes, machine)
        return
    if args.plot:
        check_plottable(args.plot)
        check_writable(args.plot)

    rankings = _rank(algorithms, args, sizes, machine)
    if not any(ranking.predictions for ranking in rankings):
        raise ValueError("\n".join(reason for ranking in rankings for reason in ranking.left_out))
    print(f"Machine: {describe_machine(machine)}")
    for ranking in rankings:
        print_table(ranking, brief=bool(args.plot))
    if args.plot:
        plot(rankings, describe_machine(machine), args.plot)
        print(f"\nwrote {args.plot}")


def _usual_machine() -> Machine:
    text = tuning.read_text()
    return tuning.parse(text).machine if text else EXAMPLE


def _chosen(collective: str, names: Sequence[str], machine: Machine) -> dict[str, Algorithm]:
    """The algorithms by label, which is the name unless that is taken."""
    chosen: dict[str, Algorithm] = {}
    for name in dict.fromkeys(names):
        found = _all(collective, machine) if name == "all" else [load_algorithm(collective, name)]
        for algorithm in found:
            label = algorithm.name
            taken = label in chosen or catalog(collective).get(label, algorithm) is not algorithm
            if algorithm not in chosen.values():
                chosen[name if taken else label] = algorithm
    return chosen


def _all(collective: str, machine: Machine) -> list[Algorithm]:
    """The catalogue. On one host, a two-level algorithm would only repeat another's schedule."""
    return [
        algorithm
        for algorithm in catalog(collective).values()
        if machine.ranks_per_host or not algorithm.schedule(Setting(4), 0).uses_hosts
    ]


def _rank(
    algorithms: dict[str, Algorithm], args: Namespace, sizes: list[int], machine: Machine
) -> list[Ranking]:
    settings = [setting_for(ranks, machine, args.root) for ranks in sorted(args.ranks)]
    rankings = [Ranking(args.collective, setting.size, sizes, {}, []) for setting in settings]
    with progress_bar() as show:

        def progress(label: str, before: int) -> Callable[[float], None]:
            return lambda share: show(label, (before + share) / (len(settings) * len(algorithms)))

        for row, (setting, ranking) in enumerate(zip(settings, rankings, strict=True)):
            for done, (label, algorithm) in enumerate(algorithms.items(), row * len(algorithms)):
                if condition := algorithm.unmet(setting):
                    ranking.left_out.append(f"{label} needs {condition}.")
                    continue
                report = progress(f"{label} on {setting.size:,} ranks", done)
                try:
                    ranking.predictions[label] = sweep(
                        algorithm, setting, sizes, machine, report, spread
                    )
                except TooLargeError as error:
                    ranking.left_out.append(str(error))
    return rankings


def _export(
    algorithms: dict[str, Algorithm], args: Namespace, sizes: list[int], machine: Machine
) -> None:
    if not len(algorithms) == len(args.ranks) == len(sizes) == 1:
        raise ValueError(
            "--goal takes one algorithm, rank count and size, "
            "as in `roundel simulate alltoall bruck -n 8 --sizes 4k --goal bruck.goal`"
        )
    ((label, algorithm),) = algorithms.items()
    setting = setting_for(args.ranks[0], machine, args.root)
    with progress_bar() as show:
        parts = list(goal(algorithm, setting, sizes[0], machine, lambda share: show(label, share)))
    with open(args.goal, "w", encoding="ascii") as file:
        file.writelines(parts)
    print(f"wrote {args.goal}")
