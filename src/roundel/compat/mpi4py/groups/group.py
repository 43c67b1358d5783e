"""`Group`: ranks of the world in an order, and their algebra."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Self

from ....launch.join.world import world_job
from ..base import constants
from ..base.constants import ERR_RANK, PROC_NULL, UNDEFINED
from ..base.errors import error, unsupported
from ..base.handles import Handle, integers

Ranges = Sequence[tuple[int, int, int]]


class Members:
    def __init__(self, ranks: Iterable[int]) -> None:
        self.ranks = list(ranks)
        self.rank_of = {rank: at for at, rank in enumerate(self.ranks)}


class Group(Handle[Members], null="GROUP_NULL", invalid=constants.ERR_GROUP):
    def __new__(cls, group: Group | None = None) -> Self:
        return super().__new__(cls, group)

    @classmethod
    def _with(cls, ranks: Iterable[int]) -> Self:
        members = Members(ranks)
        return cls._of(members if members.ranks else GROUP_EMPTY._impl)

    def Get_size(self) -> int:
        return len(self._impl.ranks)

    def Get_rank(self) -> int:
        return self._impl.rank_of.get(world_job().rank, UNDEFINED)

    size = property(Get_size)
    rank = property(Get_rank)

    def Translate_ranks(
        self, ranks: Sequence[int] | None = None, group: Group | None = None
    ) -> list[int]:
        rank_of = (
            Members(range(world_job().size)) if group is None else self._impl_of(group)
        ).rank_of
        return [
            rank if rank == PROC_NULL else rank_of.get(self._member(rank), UNDEFINED)
            for rank in (range(self.Get_size()) if ranks is None else integers(ranks))
        ]

    def Compare(self, group: Group) -> int:
        return compare(self._impl.ranks, self._impl_of(group).ranks)

    def Dup(self) -> Self:
        return self._with(self._impl.ranks)

    @classmethod
    def Union(cls, group1: Group, group2: Group) -> Self:
        return cls._with(cls._impl_of(group1).rank_of | cls._impl_of(group2).rank_of)

    @classmethod
    def Intersection(cls, group1: Group, group2: Group) -> Self:
        second = cls._impl_of(group2).rank_of
        return cls._with(rank for rank in cls._impl_of(group1).ranks if rank in second)

    Intersect = Intersection

    @classmethod
    def Difference(cls, group1: Group, group2: Group) -> Self:
        second = cls._impl_of(group2).rank_of
        return cls._with(rank for rank in cls._impl_of(group1).ranks if rank not in second)

    def Incl(self, ranks: Sequence[int]) -> Self:
        members = list(map(self._member, integers(ranks)))
        if len(set(members)) < len(members):
            raise error(ERR_RANK, f"a rank comes twice among {list(ranks)}")
        return self._with(members)

    def Excl(self, ranks: Sequence[int]) -> Self:
        return self.Difference(self, self.Incl(ranks))

    def Range_incl(self, ranks: Ranges) -> Self:
        return self.Incl(_spelled_out(ranks))

    def Range_excl(self, ranks: Ranges) -> Self:
        return self.Excl(_spelled_out(ranks))

    @classmethod
    def Create_from_session_pset(cls, session: Any, pset_name: str) -> Self:
        unsupported("sessions")

    def _check_freeable(self) -> None:
        if self._impl is not GROUP_EMPTY._impl:  # any result without members is that group
            super()._check_freeable()

    def _member(self, rank: int) -> int:
        if not 0 <= rank < self.Get_size():
            raise error(ERR_RANK, f"there is no rank {rank} in a group of {self.Get_size()}")
        return self._impl.ranks[rank]


GROUP_NULL = Group._predefine("GROUP_NULL")
GROUP_EMPTY: Group = Group._predefine("GROUP_EMPTY", Members(()))


def compare(first: list[int], second: list[int]) -> int:
    if first == second:
        return constants.IDENT
    return constants.SIMILAR if sorted(first) == sorted(second) else constants.UNEQUAL


def _spelled_out(ranges: Ranges) -> list[int]:
    ranks: list[int] = []
    for first, last, stride in ranges:
        if not stride:
            raise error(constants.ERR_ARG, "a range can't have the stride 0")
        ranks += range(first, last + (1 if stride > 0 else -1), stride)
    return ranks
