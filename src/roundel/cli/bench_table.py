"""Print each cell as it is measured, above a progress bar."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from ..measure.cell import Cell, Record, caption, seconds_of, title_of
from ..measure.units import exact_size, format_seconds


@contextmanager
def table(cells: Sequence[Cell], ranks: int, mpi: str | None) -> Iterator[Callable[[Record], None]]:
    """Print the heading, and give the function that adds a row."""
    console = Console(highlight=False, soft_wrap=True)
    width = max(len("collective"), *(len(title_of(asdict(cell))) for cell in cells))

    def line(title: str, *columns: str, style: str = "") -> None:
        text = title.ljust(width) + "".join(column.rjust(13) for column in columns)
        console.print(Text(text, style))

    console.print(Text(caption(cells[0], ranks, mpi)))
    line("collective", "block", "Roundel", *(("mpi4py", "speed-up") if mpi else ()), style="bold")
    # The bar is drawn only between cells: a thread that kept it moving would disturb the timing.
    bar = Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )
    task = bar.add_task("", total=len(cells))

    def add(measured: Record) -> None:
        ours, theirs = measured["times"]["roundel"]["seconds"], seconds_of(measured, "mpi")
        columns = [exact_size(measured["nbytes"]), format_seconds(ours)]
        if mpi:
            columns += [format_seconds(theirs), f"{theirs / ours:.2f}x"] if theirs else ["-", "-"]
        line(title_of(measured), *columns, style="red" if theirs and theirs < ours else "")
        bar.update(task, advance=1, refresh=True)

    with bar:
        yield add
