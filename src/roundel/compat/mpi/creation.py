"""Make the core of a new communicator. A rank that is left out gets the null core."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from ...comm import parcels
from ...comm.collectives import variant
from ...comm.communicator import Communicator
from ...errors import MismatchError
from ...launch.world import world
from .constants import ERR_COMM, ERR_GROUP, UNDEFINED
from .cores import CommBase, Core, new_group
from .errors import error, mismatch
from .transfers import ALLOCATES, BLOCKING, NONBLOCKING, post_receive, post_send

_made: Counter[Hashable] = Counter()
"""How often each set of ranks has made a communicator with no collective on an existing one."""


def child(parent: Core, communicator: Communicator | None) -> Core:
    if communicator is None:
        return CommBase._null  # type: ignore[no-any-return]
    core = Core(communicator)
    core.handler = parent.handler
    return core


def ask_all(core: Core, label: str, answer: object) -> list[Any]:
    """The answers of all ranks, of both groups if there are two."""
    try:
        return core.communicator._ask_all(label, answer)
    except MismatchError as found:
        raise mismatch(found) from None


def duplicate(core: Core) -> tuple[Core, Any]:
    """The new core, and the engine's request for the barrier that makes this a collective."""
    whole, group = core.communicator._whole, core.group
    request = variant(whole, NONBLOCKING, label="Dup").barrier()
    twin = child(
        core, Communicator(whole.derive("Dup()", group.members, group.setting.first_group))
    )
    twin.topology, twin.hints = core.topology, dict(core.hints)
    return twin, request


def split(core: Core, color: Hashable, key: int = 0) -> Core:
    try:
        return child(core, core.communicator.split(None if color == UNDEFINED else color, key))
    except MismatchError as found:
        raise mismatch(found) from None


def subset(core: Core, members: list[int]) -> Core:
    """`Create`. The ranks may name different groups, so long as those don't overlap."""
    _check_within(core, members)
    me = world().rank
    if me not in members:
        return split(core, UNDEFINED)
    return split(core, 0 if core.inter else members[0], members.index(me))


def among(core: Core, members: list[int], tag: Hashable) -> Core:
    """`Create_group`, which only the members call."""
    _check_within(core, members)
    if world().rank not in members:
        return child(core, None)
    return child(core, agreed("Create_group()", [members], (core.group.identity, tag)))


def agreed(name: str, sides: list[list[int]], tag: Hashable) -> Communicator:
    """A communicator of one group or two, whose ranks have all come with the same arguments."""
    members = [rank for side in sorted(sides) for rank in side]
    if len(set(members)) < len(members):
        raise error(ERR_COMM, "the two groups of an inter-communicator can't share a rank")
    first_group = len(min(sides)) if len(sides) > 1 else 0
    key = name, tuple(members), first_group, tag
    _made[key] += 1
    return Communicator(new_group(name, members, first_group, (tag, _made[key])))


def bridge(core: Core, leader: int, peer: CommBase, remote_leader: int, tag: int) -> Core:
    """`Create_intercomm`: the two leaders swap their members, and each tells its own group."""
    where, is_leader, _ = core.role(leader)
    heard = []
    if is_leader:
        between = CommBase._core_of(peer)
        ours = np.array(core.members(), np.int64)
        request = post_send(between, NONBLOCKING, ours, remote_leader, tag)
        heard.append(
            post_receive(between, BLOCKING, (), remote_leader, tag, ALLOCATES)
            .view(np.int64)
            .tolist()
        )
        request.wait()
    heard += parcels.exchange(core.collectives(BLOCKING, "Create_intercomm"), "bcast", heard, where)
    return child(core, agreed("Create_intercomm()", [core.members(), heard[0]], tag))


def merge(core: Core, high: bool) -> Core:
    highs = ask_all(core, "Merge", high)
    boundary = core.group.setting.first_group
    turn = boundary if highs[0] and not highs[boundary] else 0
    order = [*range(turn, len(highs)), *range(turn)]
    return child(core, core.communicator._of(order, "Merge()", 0))


def _check_within(core: Core, members: list[int]) -> None:
    if strangers := set(members) - set(core.members()):
        cause = f"the group holds world rank {min(strangers)}, which the communicator lacks"
        raise error(ERR_GROUP, cause)
