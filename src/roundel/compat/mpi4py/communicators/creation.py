"""Make the impl of a new communicator. A rank that is left out gets the null impl."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from ....comm.collectives import variant
from ....comm.communicator import Communicator
from ....errors import MismatchError
from ....launch.join.world import world
from ....runtime import serialization
from ..base.constants import ERR_COMM, ERR_GROUP, UNDEFINED
from ..base.errors import error, mismatch
from ..groups.comm_base import CommBase, CommImpl, new_group
from ..messages.transfers import ALLOCATES, BLOCKING, NONBLOCKING, post_receive, post_send

_made: Counter[Hashable] = Counter()
"""How often each set of ranks has made a communicator with no collective on an existing one."""


def child(parent: CommImpl, communicator: Communicator | None) -> CommImpl:
    if communicator is None:
        return CommBase._null  # type: ignore[no-any-return]
    impl = CommImpl(communicator)
    impl.handler = parent.handler
    return impl


def ask_all(impl: CommImpl, label: str, answer: object) -> list[Any]:
    """The answers of all ranks, of both groups if there are two."""
    try:
        return impl.communicator._ask_all(label, answer)
    except MismatchError as found:
        raise mismatch(found) from None


def duplicate(impl: CommImpl) -> tuple[CommImpl, Any]:
    """The new impl, and the engine's request for the barrier that makes this a collective."""
    whole, group = impl.communicator._whole, impl.group
    request = variant(whole, NONBLOCKING, label="Dup").barrier()
    twin = child(
        impl, Communicator(whole.derive("Dup()", group.members, group.setting.first_group))
    )
    twin.topology, twin.hints = impl.topology, dict(impl.hints)
    return twin, request


def split(impl: CommImpl, color: Hashable, key: int = 0) -> CommImpl:
    try:
        return child(impl, impl.communicator.split(None if color == UNDEFINED else color, key))
    except MismatchError as found:
        raise mismatch(found) from None


def subset(impl: CommImpl, members: list[int]) -> CommImpl:
    """`Create`. The ranks may name different groups, so long as those don't overlap."""
    _check_within(impl, members)
    me = world().rank
    if me not in members:
        return split(impl, UNDEFINED)
    return split(impl, 0 if impl.inter else members[0], members.index(me))


def among(impl: CommImpl, members: list[int], tag: Hashable) -> CommImpl:
    """`Create_group`, which only the members call."""
    _check_within(impl, members)
    if world().rank not in members:
        return child(impl, None)
    return child(impl, agreed("Create_group()", [members], (impl.group.identity, tag)))


def agreed(name: str, sides: list[list[int]], tag: Hashable) -> Communicator:
    """A communicator of one group or two, whose ranks have all come with the same arguments."""
    members = [rank for side in sorted(sides) for rank in side]
    if len(set(members)) < len(members):
        raise error(ERR_COMM, "the two groups of an inter-communicator can't share a rank")
    first_group = len(min(sides)) if len(sides) > 1 else 0
    key = name, tuple(members), first_group, tag
    _made[key] += 1
    return Communicator(new_group(name, members, first_group, (tag, _made[key])))


def bridge(impl: CommImpl, leader: int, peer: CommBase, remote_leader: int, tag: int) -> CommImpl:
    """`Create_intercomm`: the two leaders swap their members, and each tells its own group."""
    where, is_leader, _ = impl.role(leader)
    heard = []
    if is_leader:
        between = CommBase._impl_of(peer)
        ours = np.array(impl.members(), np.int64)
        request = post_send(between, NONBLOCKING, ours, remote_leader, tag)
        heard.append(
            post_receive(between, BLOCKING, (), remote_leader, tag, ALLOCATES)
            .view(np.int64)
            .tolist()
        )
        request.wait()
    heard += serialization.exchange(
        impl.collectives(BLOCKING, "Create_intercomm"), "bcast", heard, where
    )
    return child(impl, agreed("Create_intercomm()", [impl.members(), heard[0]], tag))


def merge(impl: CommImpl, high: bool) -> CommImpl:
    highs = ask_all(impl, "Merge", high)
    boundary = impl.group.setting.first_group
    turn = boundary if highs[0] and not highs[boundary] else 0
    order = [*range(turn, len(highs)), *range(turn)]
    return child(impl, impl.communicator._of(order, "Merge()", 0))


def _check_within(impl: CommImpl, members: list[int]) -> None:
    if strangers := set(members) - set(impl.members()):
        cause = f"the group holds world rank {min(strangers)}, which the communicator lacks"
        raise error(ERR_GROUP, cause)
