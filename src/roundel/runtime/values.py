"""Collectives on Python values. Each value is one block, whose length travels with it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..engine.native import Caller, Request, group_of, run
from .calls import SOURCE, Arguments, Call, Cutting, Gives, Mode, Side
from .group import Root
from .part import Part
from .serialization import CODEC, Codec, Deferring

Steps = tuple[Callable[[Any], Any], ...]

_ALL_PAIRS_UP_TO = 16
"""Among more ranks than this, an allgather goes through rank 0, which spares many messages."""


class Manner(NamedTuple):
    """What a front end does in its own way."""

    codec: Codec = CODEC
    errors: Callable[[BaseException, Request], BaseException | None] | None = None
    copies_at_root: bool = False
    """Whether the root of a bcast gets a copy of its value."""


class Fold(NamedTuple):
    """What makes one result of a list of values."""

    steps: Steps = ()
    lasts: bool = True
    """False if the steps hold a function of the program's, which nothing may keep alive."""
    same_for_all: bool = True


_PLAIN, NO_FOLD = Manner(), Fold()


def describe(
    caller: Caller,
    collective: str,
    label: str,
    value: Any,
    root: Root = 0,
    manner: Manner = _PLAIN,
    fold: Fold = NO_FOLD,
) -> Any:
    """The `Call` of a bcast, gather, allgather, scatter or alltoall; or else its result.

    The last two take a list with a value for each rank.
    """
    group = group_of(caller)
    if collective == "allgather" and group.setting.size > _ALL_PAIRS_UP_TO and not group.inter:
        return _through_rank_0(caller, label, value, manner, fold)
    name = collective if collective == "bcast" else f"{collective}v"
    part = Part(group, name, Mode.BLOCKING, root, label)
    action = part.exchange(is_open=True)
    gives = Gives.VALUE if collective in ("bcast", "scatter") else Gives.VALUES
    if part.source and part.sides[0].stride:
        action = action._replace(source=part.source._replace(cutting=Cutting.UNEVEN))
    if collective == "bcast" and part.is_root:
        action = action._replace(target=Side(SOURCE), open=False)
        copies = Gives.NOTHING if part.inter else Gives.VALUE
        gives = copies if manner.copies_at_root else Gives.SOURCE
    elif not part.target:
        action, gives = action._replace(open=False), Gives.NOTHING
    after = fold.steps if part.target else ()
    arguments = Arguments(value)
    return Call(
        action,
        arguments,
        part.mode,
        gives,
        fold.lasts,
        manner.codec,
        None,
        after,
        errors=manner.errors,
    )


def exchange(
    caller: Caller,
    collective: str,
    label: str,
    value: Any,
    root: Root = 0,
    manner: Manner = _PLAIN,
) -> Any:
    """The result of what `describe` describes."""
    call = describe(caller, collective, label, value, root, manner)
    return run(caller, call) if isinstance(call, Call) else call


def _through_rank_0(caller: Caller, label: str, value: Any, manner: Manner, fold: Fold) -> Any:
    if not fold.same_for_all:
        return _apply(fold, _through_rank_0(caller, label, value, manner, NO_FOLD))
    deferring = manner._replace(codec=Deferring(manner.codec))
    received, failure = exchange(caller, "gather", label, value, 0, deferring), None
    try:
        outcome = received and _apply(fold, [*map(Deferring.finish, received)])
    except Exception as error:  # the other ranks would have met it too
        outcome, failure = None, error
    outcome, failure = exchange(caller, "bcast", label, (outcome, failure), 0, manner)
    if failure:
        raise failure
    return outcome


def _apply(fold: Fold, outcome: Any) -> Any:
    for step in fold.steps:
        outcome = step(outcome)
    return outcome
