"""This process's part in a job, which its process groups share, from the first to the last."""

from __future__ import annotations

import os
import sys
import time
import warnings
from collections.abc import Sequence
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import Store, TCPStore

from ...engine.native import cancel
from ...engine.segment import Life
from ...errors import RoundelError
from ...launch import failures
from ...launch.join import world
from ...runtime.faults import Code
from ...runtime.group import Group
from ...runtime.job import Job
from ...runtime.signatures import digest
from . import rendezvous
from .carrier import Carrier
from .meeting import OwnJob, meet
from .watcher import Watcher
from .work import Pending

_LAST_CALLBACKS = 5.0
"""Seconds for the callbacks of futures to end, once the last group has."""
_STORE_GRACE = 2.0
_LAST_FRAMES = 5.0
"""Seconds for the ranks on other machines to hear that this one has left."""

_memberships: list[Membership] = []


class Membership:
    def __init__(
        self, job: Job, job_ranks: dict[int, int], store: Store, carrier: Carrier | None
    ) -> None:
        """`job_ranks` maps PyTorch's global ranks to the job's."""
        self.job = job
        self.job_ranks = job_ranks
        self._carrier = carrier
        self.watcher = Watcher()
        self.pending = Pending(self.watcher.watch)
        self._owns_job = job is not world.current_job()
        self._made = job.made
        self.is_default = not dist.is_initialized()
        self._rank_0_has_store = (
            self.is_default
            and isinstance(rendezvous.root_of(store), TCPStore)
            and not dist.is_torchelastic_launched()
        )
        self._groups: set[Group] = set()
        self._reason: str | None = None
        _memberships.append(self)

    def open(self, name: str, members: Sequence[int], timeout: float | None) -> Group:
        """A group of some of the job's ranks. This needs no word from them."""
        key = name, tuple(members)
        self._made[key] += 1
        title = f"process group {name}" if dist.is_initialized() else "the default process group"
        group = Group(self.job, digest(repr(("torch", key, self._made[key]))), key[1], title)
        group.timeout = min(filter(None, (timeout, self.job.timeout)), default=None)
        self._groups.add(group)
        return group

    def close(self, group: Group, failure: str | None = None) -> None:
        """Complete a group's works and leave it. With a `failure`, abort them instead."""
        if group not in self._groups or self.job.ended:
            return
        while works := self.pending.of(group):  # a future's callback may start more
            for work in works:
                if failure:
                    work.abort(Code.GAVE_UP, failure)
                for request in work.running:
                    cancel(request)  # a receive that nothing has matched
                work.settle()
                self.pending.forget(work)
        self._groups.remove(group)
        if not self._groups:
            self._leave()
        group.close()

    def end(self, error: BaseException | None) -> None:
        """Leave at exit, which `error` has brought about."""
        self._reason = failures.reason_for(error) if error else None
        self._rank_0_has_store = False
        for group in list(self._groups):
            self.close(group, type(error).__name__ if error else None)

    def _leave(self) -> None:
        _memberships.remove(self)
        self.watcher.stop(_LAST_CALLBACKS)
        if not self._owns_job:
            return
        if self._reason:
            self.job.fail(self._reason)
        try:
            # Lingering could hang a rank that is leaving because of an exception.
            self.job.finish(linger=False)
        except RoundelError as error:  # raising it would leave PyTorch half destroyed
            warnings.warn(str(error), RuntimeWarning, stacklevel=1)
        finally:
            if self._carrier:
                self._carrier.close(_LAST_FRAMES)
        if self._rank_0_has_store and self.job.rank:
            self._outlast_store()

    def _outlast_store(self) -> None:
        """Let rank 0 close its store, or this rank's next `init_process_group` would join that."""
        deadline = time.monotonic() + _STORE_GRACE
        while self.job.engine.lives()[0] == Life.ALIVE and time.monotonic() < deadline:
            self.job.engine.wait_any((), 0.01, True)
        time.sleep(0.05)


def join(options: Any) -> tuple[Membership, Group]:
    """Take part in the process group that PyTorch's `_DistributedBackendOptions` describe."""
    store, timeout = options.store, options.timeout.total_seconds()
    ranks = options.global_ranks_in_group or range(options.group_size)
    membership = next((each for each in _memberships if each.is_default), None)
    if membership is None or not dist.is_initialized():
        if rendezvous.is_of_world(store):
            met: OwnJob | Sequence[int] = ranks
        else:
            met = meet(store, options.group_rank, len(ranks), timeout)
        if isinstance(met, OwnJob):
            (job, carrier), met = met, range(len(ranks))
        else:
            job, carrier = world.world_job(), None
        membership = Membership(job, dict(zip(ranks, met, strict=True)), store, carrier)
    members = [membership.job_ranks[rank] for rank in ranks]
    return membership, membership.open(options.group_id, members, timeout)


def end_all() -> None:
    for membership in list(_memberships):
        membership.end(getattr(sys, "last_value", None))


os.register_at_fork(after_in_child=_memberships.clear)
