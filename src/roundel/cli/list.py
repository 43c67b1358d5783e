"""`roundel list`: the built-in algorithms, with their conditions and costs."""

from __future__ import annotations

import argparse

from rich import box
from rich.console import Console
from rich.table import Table

from ..algorithms import Algorithm, catalog
from ..algorithms.collectives import COLLECTIVES
from ..algorithms.cost import total
from ..algorithms.registry import cost_of
from ..schedule import Setting
from .quantities import parse_rank_count

RANKS = 16
RANKS_PER_HOST = 4
COLUMNS = "algorithm", "needs", "rounds", "messages", "bytes", "idea"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "collective", nargs="?", help="list only this one's algorithms, and describe each in full"
    )
    parser.add_argument(
        "-n",
        "--ranks",
        type=parse_rank_count,
        default=RANKS,
        help="the number of ranks that the costs are for (default: %(default)s)",
    )
    parser.add_argument("--inter", action="store_true", help="list those for inter-communicators")


def main(args: argparse.Namespace) -> None:
    setting = example_setting(args.ranks, args.inter)
    one = args.collective is not None
    if one and not catalog(args.collective, inter=args.inter):
        raise ValueError(f"{args.collective} is not defined between two groups")
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 200  # one line for each algorithm, for grep
    for collective in [args.collective] if one else COLLECTIVES:
        if algorithms := catalog(collective, inter=args.inter):
            rows = [row(found, setting) for found in algorithms.values()]
            console.print(_table(collective, rows, ideas=not one and console.width >= 120))
    if one:
        for name, found in algorithms.items():
            console.print(f"{name}: {' '.join((found.__doc__ or '').split())}\n")
    console.print(legend(setting))


def _table(collective: str, rows: list[list[str]], ideas: bool) -> Table:
    table = Table(title=collective, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD)
    columns = COLUMNS if ideas else COLUMNS[:-1]
    for column in columns:
        words = column in ("algorithm", "needs", "idea")
        table.add_column(column, justify="left" if words else "right", no_wrap=column != "idea")
    for cells in rows:
        table.add_row(*cells[: len(columns)])
    return table


def example_setting(ranks: int = RANKS, inter: bool = False) -> Setting:
    """Where the listed costs hold: on machines of four ranks, or between two halves."""
    if not inter:
        return Setting(ranks, hosts=tuple(rank // RANKS_PER_HOST for rank in range(ranks)))
    if ranks < 2:
        raise ValueError("two groups need 2 or more ranks")
    return Setting(ranks, first_group=ranks // 2)


def legend(setting: Setting) -> str:
    """What the figures mean."""
    where = f"{RANKS_PER_HOST} to a machine"
    if setting.first_group:
        where = f"in groups of {setting.first_group} and {setting.size - setting.first_group}"
    return (
        f"Costs are for {setting.size} ranks, {where}. "
        "Messages and bytes are the busiest rank's, and n is the size of one block."
    )


def row(algorithm: Algorithm, setting: Setting) -> list[str]:
    """An algorithm's cell for each of `COLUMNS`."""
    needs = ["commutative"] * algorithm.commutative + ["power of two"] * algorithm.power_of_two
    figures = ["-"] * 3
    if not algorithm.unmet(setting):
        cost = total(cost_of(algorithm, setting))
        moved = f"{cost.moved:,.2f}".rstrip("0").rstrip(".")
        figures = [f"{cost.rounds:,.0f}", f"{cost.messages:,.0f}", f"{moved} n"]
    idea = (algorithm.__doc__ or "").partition("\n")[0]
    return [algorithm.name, ", ".join(needs), *figures, idea]
