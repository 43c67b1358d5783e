"""What the process that creates a job decides for all its ranks. This imports no NumPy."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import NamedTuple

from ..engine import segment
from ..errors import RoundelError
from ..host import cpu, memory, topology
from ..version import __version__


class Settings(NamedTuple):
    version: str
    tuning: str | None
    cores: int
    ancestor: int
    """The process that all the ranks descend from."""
    cache_bytes: int
    """How much of the largest cache a rank can count on."""
    places: Sequence[topology.Place] = ()
    """Where each local rank is pinned. Empty if all may run on the same cores."""

    @classmethod
    def parse(cls, text: bytes) -> Settings:
        version, *rest, places = json.loads(text)
        if version != __version__:
            raise RoundelError(f"this rank has Roundel {__version__}, but the job has {version}")
        return cls(version, *rest)._replace(places=[topology.Place(*place) for place in places])


def new_segment(
    ranks: int, ancestor: int | None = None, affinities: Sequence[frozenset[int]] = ()
) -> int:
    """The descriptor of the shared memory for a job with this many ranks on this machine.

    `affinities` are the cores of each rank, unless all have those of this process.
    """
    from ..selection import tuning  # here, because most ranks never need it

    is_rank = any(name in os.environ for name in (*cpu.BINDING_LAUNCHERS, "TORCHELASTIC_RUN_ID"))
    ancestor = ancestor or (os.getppid() if is_rank and os.getppid() > 1 else os.getpid())
    around = cpu.usable_cores()
    cores = cpu.within_quota(frozenset[int]().union(*affinities)) if affinities else around
    cache_bytes = cpu.cache_per_rank(ranks / max(cores, around))
    places = [*map(topology.place_of, affinities)] if len(set(affinities)) > 1 else []
    settings = Settings(__version__, tuning.read_text(), cores, ancestor, cache_bytes, places)
    fd = segment.create(ranks, json.dumps(settings).encode())
    if len({place.node for place in places}) > 1:
        keep_near_owners(fd, places)
    return fd


def keep_near_owners(fd: int, places: Sequence[topology.Place]) -> None:
    """A page lies where it is first touched. Its owner touches a rank's arrays first, but a peer
    may be first in its inbox or its bulletin."""
    layout = segment.Segment(fd).layout
    parts = (
        (layout.inboxes, layout.ranks * layout.channel_bytes),
        (layout.bulletins, segment.BULLETIN_BYTES),
    )
    for rank, place in enumerate(places):
        if place.node is not None:
            for start, nbytes in parts:
                memory.prefer_node(fd, start + rank * nbytes, nbytes, place.node)
