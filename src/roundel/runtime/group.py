"""A group: the ranks of a communicator, and what all its modes share."""

from __future__ import annotations

import operator
from array import array
from collections.abc import Sequence
from enum import Enum
from typing import Any, TypeAlias

from ..engine.native import Context
from ..host import topology
from ..schedule import Setting
from .attachment import Roster
from .job import Job
from .signatures import digest


class _Root(Enum):
    ROOT = "ROOT"

    def __repr__(self) -> str:
        return "roundel.ROOT"


ROOT = _Root.ROOT
"""The root of a call between two groups passes this as `root`."""

Root: TypeAlias = "int | _Root | None"


class Group(Roster):
    """Every member must give the same `identity`, and no other group of any of them may have it."""

    job: Job
    shrinks = 0
    closed = False

    def __init__(
        self, job: Job, identity: int, members: Sequence[int], name: str, first_group: int = 0
    ) -> None:
        self.job = job
        self.identity = identity
        self.members = members
        self.name = name if len(name) <= 80 else f"...{name[-77:]}"
        self.index = index = members.index(job.rank)
        hosts = _hosts(job, members) if job.spans_hosts else None
        domains = None if hosts or first_group else _domains(job, members)
        self.setting = setting = Setting(len(members), 0, hosts, first_group, domains)
        self.inter = first_group > 0
        self.local, self.partners = setting.group(index), setting.partners(index)
        self.rank = index - self.local.start
        self.timeout = job.timeout
        self.plans: dict[tuple[Any, ...], Any] = {}
        Context.__init__(self, job.engine, identity, array("i", members).tobytes(), index)
        self._both = self.derive("merge()", members, salt="whole") if first_group else None
        if self._both:
            self._both.name = self.name

    @classmethod
    def of_all(cls, job: Job, name: str) -> Group:
        """A job's first group."""
        return cls(job, 1, range(job.size), name)

    @property
    def whole(self) -> Group:
        """Both groups of an inter-communicator as one."""
        return self._both or self

    def derive(
        self, label: str, members: Sequence[int], first_group: int = 0, salt: object = None
    ) -> Group:
        """A new group of some members. They call this at the same point, right after a collective,
        or else give a `salt` that they have never used before."""
        moment = self.upcoming if salt is None else salt
        identity = digest(repr((self.identity, moment, label, list(members), first_group)))
        return Group(self.job, identity, members, f"{self.name}.{label}", first_group)

    def close(self) -> None:
        """Leave the group once its requests have ended. This waits for nobody."""
        self.release()
        self.closed = True
        self.plans.clear()
        if self._both:
            self._both.close()
        self.job.supervisor.see_to_backlog()
        if self.job.after_close:
            self.job.after_close()

    def partner(self, rank: Any, what: str) -> int:
        """The index of the rank that a caller names as a destination, a source or a root."""
        try:
            number = operator.index(rank)
        except TypeError:
            raise TypeError(f"{what} must be a rank's number, not {rank!r}") from None
        if not 0 <= number < len(self.partners):
            whose = "the other group's" if self.setting.first_group else "the"
            raise ValueError(
                f"{what} is {number}, but {whose} ranks are 0 to {len(self.partners) - 1}"
            )
        return self.partners.start + number

    def rooted_at(self, root: Root) -> Setting:
        """The setting of a call with this `root` argument."""
        if not self.setting.first_group or not (root is None or root is ROOT):
            index = self.partner(root, "root")
        elif root is ROOT:
            index = self.index
        elif len(self.local) == 1:
            raise ValueError("root=None says that the root is another rank of this group of one")
        else:  # any other rank of this group will do, since this one takes no part
            index = self.local[self.rank - 1]
        return self.setting._replace(root=index) if index else self.setting


def _hosts(job: Job, members: Sequence[int]) -> tuple[int, ...] | None:
    numbers: dict[int, int] = {}
    hosts = tuple(numbers.setdefault(job.cluster.hosts[rank], len(numbers)) for rank in members)
    return hosts if len(numbers) > 1 else None


def _domains(job: Job, members: Sequence[int]) -> tuple[int, ...] | None:
    """For ranks of one machine, which all have its settings."""
    places, local_ranks = job.settings.places, job.cluster.local_ranks
    return topology.domains([places[local_ranks[rank]] for rank in members]) if places else None
