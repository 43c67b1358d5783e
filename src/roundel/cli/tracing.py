"""`roundel run --trace`: turn the ranks' recordings into a Chrome trace, and sum them up."""

from __future__ import annotations

import fcntl
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from ..host import syscalls
from ..runtime.trace import Event, read
from .outputs import check_writable

VERSION = 1
_MOST_LINES = 8


@contextmanager
def traced(path: str, ranks: int) -> Iterator[int]:
    """Gives the descriptor for the ranks to record to, and writes the trace however they end."""
    check_writable(Path(path))
    with open(syscalls.memfd_create("roundel-trace"), "rb") as recording:
        os.set_inheritable(recording.fileno(), True)
        fcntl.fcntl(recording, fcntl.F_SETFL, os.O_APPEND)
        try:
            yield recording.fileno()
        finally:
            recording.seek(0)
            events = list(read(recording))
            print(f"roundel run: {_save(events, ranks, Path(path))}", end="", file=sys.stderr)


def _save(events: Sequence[Event], ranks: int, path: Path) -> str:
    if not events and path.is_file() and path.stat().st_size:
        return f"the job made no calls, so {path} is left as it was\n"
    with open(path, "w", encoding="utf-8") as file:
        write_chrome_trace(events, ranks, file)
    return f"{path} has {summarise(events, ranks)}"


def write_chrome_trace(events: Sequence[Event], ranks: int, file: TextIO) -> None:
    """A process for each rank, in the trace event format that Perfetto reads."""
    file.write(f'{{"otherData": {{"roundel_trace_version": {VERSION}}}, "traceEvents": [\n')
    for index, entry in enumerate(_entries(events, ranks)):
        file.write(",\n" * (index > 0) + json.dumps(entry))
    file.write("\n]}\n")


def summarise(events: Sequence[Event], ranks: int) -> str:
    """Say how long each rank waited, and how long the others waited for it."""
    waited: Counter[int] = Counter()
    caused: Counter[int] = Counter()
    for event, (culprit, delay) in zip(events, _delays(events), strict=True):
        waited[event.rank] += event.ended - event.waited_from if event.waited_from else 0
        caused[culprit] += delay
    order = sorted(range(ranks), key=lambda rank: -caused[rank])
    if not caused[order[0]]:
        return f"{len(events):,} calls, and no rank kept another waiting\n"
    lines = [
        f"{len(events):,} calls; rank {order[0]} kept the others waiting longest",
        "  rank  others waited for it  it waited",
        *(
            f"  {rank:4}  {caused[rank] / 1e9:18.3f} s  {waited[rank] / 1e9:7.3f} s"
            for rank in order[:_MOST_LINES]
        ),
    ]
    return "\n".join(lines) + "\n"


def _delays(events: Sequence[Event]) -> Iterator[tuple[int, int]]:
    """For each event, the rank that it waited for and for how long.

    In a collective that is the last rank to arrive while this one waited, up to that arrival.
    """
    arrivals: dict[tuple[int, int, int], list[tuple[int, int]]] = {}
    for event in events:
        if event.meeting:
            arrivals.setdefault(event.meeting, []).append((event.began, event.rank))
    for meeting in arrivals.values():
        meeting.sort(reverse=True)
    for event in events:
        until, culprit = event.ended, event.peer
        if event.meeting:
            until, culprit = next(pair for pair in arrivals[event.meeting] if pair[0] <= until)
        blameless = not event.waited_from or culprit in (-1, event.rank)
        yield (-1, 0) if blameless else (culprit, max(until - event.waited_from, 0))


def _entries(events: Sequence[Event], ranks: int) -> Iterator[dict[str, Any]]:
    for rank in range(ranks):
        yield {"ph": "M", "name": "process_name", "pid": rank, "args": {"name": f"rank {rank}"}}
        yield {"ph": "M", "name": "process_sort_index", "pid": rank, "args": {"sort_index": rank}}
    zero = min((event.began for event in events), default=0)

    spans: list[list[_Span]] = [[] for _ in range(ranks)]
    for index, (event, (culprit, delay)) in enumerate(zip(events, _delays(events), strict=True)):
        details = {"args": {"call": event.call}}
        blocking = event.waited_from == event.began
        if not blocking:  # requests overlap, so they go on tracks of their own
            for phase, time in (("b", event.began), ("e", event.ended)):
                track = {"cat": "request", "id": index, "pid": event.rank, "tid": event.rank}
                yield {"ph": phase, "name": event.name, "ts": (time - zero) / 1e3} | track | details
        if start := event.waited_from:
            name = event.name if blocking else f"wait for {event.name}"
            spans[event.rank].append(_Span(start, max(event.ended, start), name, details))
        if delay:
            spans[event.rank].append(_Span(start, start + delay, f"rank {culprit} is late", {}))
    for rank, own in enumerate(spans):
        for lane, span in _in_lanes(own):
            times = {"ts": (span.start - zero) / 1e3, "dur": (span.stop - span.start) / 1e3}
            thread = {"pid": rank, "tid": rank + lane * ranks}
            yield {"ph": "X", "name": span.name} | thread | times | span.details


class _Span(NamedTuple):
    start: int
    stop: int
    name: str
    details: dict[str, Any]


def _in_lanes(spans: list[_Span]) -> Iterator[tuple[int, _Span]]:
    """Give each span the first lane in which it nests. Perfetto drops one that only overlaps.

    The waits of several threads overlap, and so do those for several requests. Spans with
    different starts never share an end, since rounding could put either of them first.
    """
    lanes: list[list[_Span]] = []  # the spans that are open in each, the outermost first
    for span in sorted(spans, key=lambda span: (span.start, -span.stop)):
        for lane, around in enumerate(lanes):  # noqa: B007
            while around and around[-1].stop < span.start:
                around.pop()
            if not around or around[-1].stop > span.stop or around[-1][:2] == span[:2]:
                break
        else:
            lane = len(lanes)
            lanes.append([])
        lanes[lane].append(span)
        yield lane, span
