"""A group: the ranks of a communicator, and what all its modes share."""

from __future__ import annotations

import operator
from array import array
from collections.abc import Sequence
from enum import Enum, IntEnum
from typing import TYPE_CHECKING, Any, TypeAlias

from ..engine.native import Context
from ..schedule import Setting
from .signatures import digest

if TYPE_CHECKING:
    from .job import Job


class Mode(IntEnum):
    BLOCKING = 0
    NONBLOCKING = 1
    PERSISTENT = 2


class _Root(Enum):
    ROOT = "ROOT"

    def __repr__(self) -> str:
        return "roundel.ROOT"


ROOT = _Root.ROOT
"""The root of a call between two groups passes this as `root`."""

Root: TypeAlias = "int | _Root | None"


class Group(Context):
    """`members` are ranks of the world. An *index* is a position among them.

    In an inter-communicator the members below the index `first_group` are the first group.
    Every member must give the same `identity`, and no other group of any of them may have it.
    """

    def __init__(
        self, job: Job, identity: int, members: Sequence[int], name: str, first_group: int = 0
    ) -> None:
        self.job = job
        self.identity = identity
        self.members = members
        self.name = name if len(name) <= 80 else f"...{name[-77:]}"
        self.index = members.index(job.rank)
        numbers: dict[int, int] = {}
        hosts = tuple(numbers.setdefault(job.cluster.hosts[m], len(numbers)) for m in members)
        self.setting = Setting(len(members), 0, hosts if len(numbers) > 1 else None, first_group)
        self.local = self.setting.group(self.index)
        self.partners = self.setting.partners(self.index)
        self._first_partner, self._partner_count = self.partners.start, len(self.partners)
        self.rank = self.index - self.local.start
        self.plans: dict[tuple[Any, ...], Any] = {}
        self.helpers: dict[tuple[Any, ...], Any] = {}
        self.shrinks = 0
        self.timeout = job.timeout
        super().__init__(job.engine, identity, array("i", members).tobytes(), self.index)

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
        self.plans.clear()
        self.helpers.clear()
        self.job.supervisor.see_to_backlog()
        if self.job.after_close:
            self.job.after_close()

    def partner(self, rank: Any, what: str) -> int:
        """The index of the rank that a caller names as a destination, a source or a root."""
        try:
            number = operator.index(rank)
        except TypeError:
            raise TypeError(f"{what} must be a rank's number, not {rank!r}") from None
        if not 0 <= number < self._partner_count:
            whose = "the other group's" if self.setting.first_group else "the"
            raise ValueError(
                f"{what} is {number}, but {whose} ranks are 0 to {len(self.partners) - 1}"
            )
        return self._first_partner + number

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

    def rank_name(self, world_rank: int) -> str:
        """How a message names a member."""
        if self.setting.first_group or world_rank not in self.members:
            return f"world rank {world_rank}"
        rank = self.members.index(world_rank)
        return f"rank {rank}" + (f" (world rank {world_rank})" if rank != world_rank else "")
