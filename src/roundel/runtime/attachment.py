"""The facts about a job and about a group that errors and waits need, and that need neither."""

from __future__ import annotations

import math
import os
import time
import weakref
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..engine.native import Context, Engine, Request, is_running, limit_cache
from ..engine.segment import Life, Notice, Segment
from ..schedule import Setting
from .readers import admit_readers
from .settings import Settings
from .stalls import Reporter

_NUDGE_EVERY = 0.004


class Cluster(NamedTuple):
    """Where the ranks of a job on several machines are."""

    local_ranks: Sequence[int]
    """Each rank's number in this machine's segment, or -1 if the route leads to it."""
    hosts: Sequence[int]
    """A number for each rank's machine."""
    crowding: float
    """Ranks per core on the fullest machine."""
    crowding_here: float

    @property
    def crowded(self) -> bool:
        return self.crowding_here > 1


class Attachment:
    """Attaches to the segment `fd` as `rank`, and takes over the descriptor.

    A record lock on it shows that the rank lives. Closing any descriptor of the same file would
    drop that lock. Without `background`, the job never gets a thread of its own.
    """

    def __init__(self, fd: int, rank: int, cluster: Cluster | None, background: bool) -> None:
        self.segment = Segment(fd)
        self.settings = settings = Settings.parse(self.segment.settings)
        here = self.segment.layout.ranks
        crowding = here / settings.cores
        self.cluster = cluster or Cluster(range(here), [0] * here, crowding, crowding)
        self.rank, self.size = rank, len(self.cluster.local_ranks)
        self.spans_hosts = len(set(self.cluster.hosts)) > 1
        self.background = background
        self.ended = self.failed = False
        self.nudge_others: Callable[[], bool] = lambda: False
        """Lets a library that the program uses beside this job make progress, if there is one."""
        self.joined_at = time.monotonic()
        self.reporter = Reporter(self.segment, rank)
        admit_readers(settings.ancestor)
        limit_cache(settings.cache_bytes)
        self.engine = Engine(
            fd,
            self.segment.layout.for_engine(),
            rank,
            array("i", self.cluster.local_ranks).tobytes(),
            math.ceil(self.cluster.crowding_here),
            int.from_bytes(os.urandom(8)),
        )

    def wait_nudging(self, requests: tuple[Request, ...], seconds: float) -> float:
        """Wait in short stretches, if others need nudging. Gives the seconds that are left."""
        deadline = time.monotonic() + seconds
        while seconds > _NUDGE_EVERY and self.nudge_others():
            self.engine.wait_any(requests, _NUDGE_EVERY, True)
            if not requests or not all(map(is_running, requests)):
                return 0
            seconds = max(deadline - time.monotonic(), 0)
        return seconds

    def has_lost_a_rank(self) -> bool:
        """Whether any is known to have ended badly."""
        return max(self.engine.lives()) > Life.FINISHED

    def post(self, notice: Notice, content: bytes, rank: int | None = None) -> bool:
        """Write on the board of a rank on this machine, which by default is this one."""
        local_rank = self.cluster.local_ranks[self.rank if rank is None else rank]
        return self.segment.post(local_rank, notice, content)

    def read(self, rank: int, notice: Notice) -> bytes:
        """A notice on a rank's board. A rank on another machine has none."""
        local_rank = self.cluster.local_ranks[rank]
        return self.segment.read(local_rank, notice) if local_rank >= 0 else b""


jobs: weakref.WeakSet[Attachment] = weakref.WeakSet()
"""All that this process is in."""


class Roster(Context):
    """Who is in a group. `members` are ranks of the world, and an *index* is a position among them.

    In an inter-communicator the members below the index `first_group` are the first group.
    """

    job: Attachment
    identity: int
    name: str
    members: Sequence[int]
    setting: Setting
    partners: range
    timeout: float | None
    vain_polls: Mapping[int, tuple[float, int]] = {}
    """For each member that was polled for a message after it left: since when, and how often."""

    def rank_name(self, world_rank: int) -> str:
        """How a message names a member."""
        if self.setting.first_group or world_rank not in self.members:
            return f"world rank {world_rank}"
        rank = self.members.index(world_rank)
        return f"rank {rank}" + (f" (world rank {world_rank})" if rank != world_rank else "")
