"""What `simulate`, `show` and `tune` share: a machine's options and a progress bar."""

from __future__ import annotations

import dataclasses
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..analysis.simulator.machine import Machine, given
from ..measure.units import format_seconds, format_size
from .quantities import parse_rank_count, parse_rate, parse_seconds, parse_size

_FIGURES: dict[str, tuple[Callable[[str], float], str]] = {
    "latency": (parse_seconds, "a message's delay, such as 2us"),
    "bandwidth": (parse_rate, "a link's rate, such as 10GB/s or 100Gbit/s"),
    "overhead": (parse_seconds, "processor time at each end of a message"),
    "reduce_rate": (parse_rate, "how fast a rank reduces"),
    "copy_rate": (parse_rate, "how fast a rank copies"),
    "call_overhead": (parse_seconds, "time before a call's first step"),
    "cache_bytes": (parse_size, "how much a rank keeps in its cache, such as 4MiB"),
    "memory_rate": (parse_rate, "the rate that bytes beyond the cache add"),
    "fragment_bytes": (parse_size, "how much of a message is written before any is read"),
    "ranks_per_host": (parse_rank_count, "how many ranks share a host and its link"),
    "local_latency": (parse_seconds, "the latency inside a host"),
    "local_bandwidth": (parse_rate, "each rank's rate inside a host"),
}
_PLACEHOLDERS: dict[object, str] = {parse_seconds: "TIME", parse_rate: "RATE", parse_size: "SIZE"}


def add_machine_options(parser: ArgumentParser, default: str) -> None:
    """Add an option for each figure of a `Machine`. `default` names the one that they change."""
    group = parser.add_argument_group(
        "machine", f"--latency with --bandwidth describes a new machine. Others change {default}."
    )
    for name, (parse, meaning) in _FIGURES.items():
        flag = "--" + name.replace("_", "-")
        group.add_argument(flag, type=parse, metavar=_PLACEHOLDERS.get(parse, "N"), help=meaning)


def machine_from(args: Namespace, default: Callable[[], Machine]) -> Machine:
    """The machine that the options describe."""
    figures = {name: getattr(args, name) for name in _FIGURES if getattr(args, name) is not None}
    if "latency" in figures and "bandwidth" in figures:
        machine = Machine(**figures)
    else:
        machine = dataclasses.replace(default(), **figures)
    if not machine.ranks_per_host and figures.keys() & {"local_latency", "local_bandwidth"}:
        raise ValueError("the figures inside a host need --ranks-per-host")
    return machine


def describe_machine(machine: Machine) -> str:
    """A machine's figures in a line."""
    return ", ".join(
        f"{name.replace('_', ' ')} {_figure(name, value)}" for name, value in given(machine).items()
    )


def _figure(name: str, value: float) -> str:
    parse = _FIGURES[name][0]
    if parse is parse_rate:
        return f"{value / 1e9:.3g} GB/s"
    if parse is parse_size:
        return format_size(int(value))
    return format_seconds(value) if parse is parse_seconds else str(value)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Show a bar on a terminal. The function takes a label and the share that is done."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    # It is drawn by hand, because a thread of its own would make forking workers unsafe.
    with Progress(
        console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task, drawn_at = bar.add_task("", total=1.0), 0.0

        def show(label: str, share: float) -> None:
            nonlocal drawn_at
            if time.monotonic() >= drawn_at + 0.1:
                label = label.replace("[", r"\[")  # Rich reads square brackets as styles
                bar.update(task, description=label, completed=share, refresh=True)
                drawn_at = time.monotonic()

        yield show
