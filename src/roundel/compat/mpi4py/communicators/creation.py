"""Make the impl of a new communicator. A rank that is left out gets the null impl."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from ....engine.native import Request, as_int, run
from ....launch.join.world import world_job
from ....runtime import values
from ....runtime.calls import Mode
from ....runtime.group import Group
from ....runtime.messages import Flag
from ..base.constants import ERR_COMM, ERR_GROUP, UNDEFINED
from ..base.errors import error, translate
from ..groups.comm_base import CommBase, CommImpl, new_group
from ..messages.transfers import Transfer, describe


def child(parent: CommImpl, group: Group | None) -> CommImpl:
    if group is None:
        return CommBase._null  # type: ignore[no-any-return]
    impl = CommImpl(group)
    impl.handler = parent.handler
    return impl


def duplicate(impl: CommImpl, mode: Mode) -> tuple[CommImpl, Request | None]:
    """The new impl, and the engine's request for the barrier that makes this a collective."""
    request = impl.maker.meet("Dup", mode)
    twin = child(impl, impl.maker.twin("Dup()"))
    twin.topology = impl.topology
    if "hints" in vars(impl):
        twin.hints.update(impl.hints)
    return twin, request


def split(impl: CommImpl, color: Hashable, key: int = 0) -> CommImpl:
    return child(impl, impl.maker.split(None if color == UNDEFINED else color, as_int(key)))


def first_ranks(impl: CommImpl, count: int) -> CommImpl:
    """For a topology of `count` nodes."""
    if count < impl.size:
        return split(impl, 0 if impl.rank < count else UNDEFINED)
    impl.maker.meet("a topology of all ranks", Mode.BLOCKING)
    return child(impl, impl.maker.twin("topology()"))


def subset(impl: CommImpl, members: list[int]) -> CommImpl:
    """`Create`. The ranks may name different groups, so long as those don't overlap."""
    _check_within(impl, members)
    me = world_job().rank
    if me not in members:
        return split(impl, UNDEFINED)
    return split(impl, 0 if impl.inter else members[0], members.index(me))


def among(impl: CommImpl, members: list[int], tag: Hashable) -> CommImpl:
    """`Create_group`, which only the members call."""
    _check_within(impl, members)
    if world_job().rank not in members:
        return child(impl, None)
    return child(impl, agreed("Create_group()", [members], (impl.group.identity, tag)))


def agreed(name: str, sides: list[list[int]], tag: Hashable) -> Group:
    """A communicator of one group or two, whose ranks have all come with the same arguments."""
    members = [rank for side in sorted(sides) for rank in side]
    if len(set(members)) < len(members):
        raise error(ERR_COMM, "the two groups of an inter-communicator can't share a rank")
    first_group = len(min(sides)) if len(sides) > 1 else 0
    made, key = world_job().made, (name, tuple(members), first_group, tag)
    made[key] += 1
    return new_group(name, members, first_group, (tag, made[key]))


def bridge(impl: CommImpl, leader: int, peer: CommBase, remote_leader: int, tag: int) -> CommImpl:
    """`Create_intercomm`: the two leaders swap their members, and each tells its own group."""
    theirs, root = None, impl.root(leader)
    if root == impl.rank:
        between = CommBase._impl_of(peer)
        ours = np.array(impl.members(), np.int64)
        send, receive = (
            Transfer(remote_leader, tag, ours),
            Transfer(remote_leader, tag, None, Flag.ALLOCATES),
        )
        theirs = (
            run(between, describe(between, Mode.BLOCKING, send, receive)).view(np.int64).tolist()
        )
    manner = values.Manner(errors=translate)
    theirs = values.exchange(impl, "bcast", "Create_intercomm", theirs, root, manner)
    return child(impl, agreed("Create_intercomm()", [impl.members(), theirs], tag))


def merge(impl: CommImpl, high: bool) -> CommImpl:
    highs = impl.maker.ask_all("Merge", high)
    boundary = impl.group.setting.first_group
    turn = boundary if highs[0] and not highs[boundary] else 0
    order = [*range(turn, len(highs)), *range(turn)]
    return child(impl, impl.maker.of(order, "Merge()"))


def _check_within(impl: CommImpl, members: list[int]) -> None:
    if strangers := set(members) - set(impl.members()):
        cause = f"the group holds world rank {min(strangers)}, which the communicator lacks"
        raise error(ERR_GROUP, cause)
