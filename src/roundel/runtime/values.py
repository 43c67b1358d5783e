"""Collectives on Python values. Each value is one block, whose length travels with it."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..engine.native import Caller, Request, fold_values, group_of, run
from ..errors import summary
from .calls import SOURCE, Arguments, Call, Cutting, Dialect, Gives, Mode, Side, entry
from .fingerprints import Fingerprint, compare_settings
from .group import Root
from .operators import Operator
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
    op: Fingerprint = Fingerprint("")
    lasts: bool = True
    """False if the steps hold a function of the program's, which nothing may keep alive."""
    same_for_all: bool = True
    """Whether all ranks must get the same value. Unless the values are plain and the function is
    Roundel's own, one rank then folds them for all."""


class _Failure(NamedTuple):
    error: BaseException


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
    if fold.op.settings:
        compare_settings(group, *fold.op)
    once = collective == "allgather" and bool(fold.steps) and fold.same_for_all
    many = collective == "allgather" and group.setting.size > _ALL_PAIRS_UP_TO
    if not group.inter and (many or (once and not fold.lasts)):
        return _through_rank_0(caller, label, value, manner, fold)
    name = collective if collective == "bcast" else f"{collective}v"
    part = Part(group, name, Mode.BLOCKING, root, label)
    op = Operator(np.add, fold.op.name, True, True) if fold.op.name else None
    action = part.exchange(op=op, is_open=True)
    gives = Gives.VALUE if collective in ("bcast", "scatter") else Gives.VALUES
    if part.source and part.sides[0].stride:
        action = action._replace(source=part.source._replace(cutting=Cutting.UNEVEN))
    if collective == "bcast" and part.is_root:
        action = action._replace(target=Side(SOURCE), open=False)
        copies = Gives.NOTHING if part.inter else Gives.VALUE
        gives = copies if manner.copies_at_root else Gives.SOURCE
    elif not part.target:
        action, gives = action._replace(open=False), Gives.NOTHING
    after: Steps = ()
    if once:  # the caller keeps these steps, so they don't keep it
        at_leader = partial(_fold_at_leader, weakref.ref(caller), label, manner, fold.steps)
        after = (partial(fold_values, fold.steps, at_leader) if fold.lasts else at_leader,)
    elif fold.steps and part.target:
        after = (partial(fold_values, fold.steps, None),)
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
    label, op = sys.intern(label), sys.intern(fold.op.name)  # the engine knows them by identity
    received = _gather(caller, label, op, _variants(manner)[0], value)
    steps = (_load_each, *(fold.steps if fold.same_for_all else ()))
    outcome = _fold_at_leader(lambda: caller, label, manner, steps, received)
    return outcome if fold.same_for_all else fold_values(fold.steps, None, outcome)


def _fold_at_leader(
    find_caller: Callable[[], Any], label: str, manner: Manner, steps: Steps, values: Any
) -> Any:
    """The first rank of each group folds its values, and the others get its result or its error."""
    caller, outcome = find_caller(), None
    group, label, manner = group_of(caller), sys.intern(label), _variants(manner)[1]
    if group.rank == 0:
        try:
            outcome = fold_values(steps, None, values)
        except Exception as error:
            outcome = _Failure(error)
    calls = group.whole.upcoming
    try:
        outcome = _spread(caller, label, manner, outcome)
    except Exception as error:
        if group.rank or group.whole.upcoming != calls:
            raise
        # It can't be pickled, and the others still wait.
        cause = outcome.error if isinstance(outcome, _Failure) else error
        text = f"rank 0 has an outcome of {label} that it can't send: {summary(cause)}"
        _spread(caller, label, manner, _Failure(TypeError(text)))
        raise cause from None
    if isinstance(outcome, _Failure):
        raise outcome.error
    return outcome


def _describe_gather(caller: Caller, label: str, op: str, manner: Manner, value: Any) -> Any:
    return describe(caller, "gather", label, value, 0, manner, Fold(op=Fingerprint(op)))


def _describe_spread(caller: Caller, label: str, manner: Manner, value: Any) -> Any:
    group = group_of(caller)
    if not group.inter:
        return describe(caller, "bcast", label, value, 0, manner)
    return exchange(Caller(group.whole), "allgather", label, value, 0, manner)[group.local.start]


_gather = entry(_describe_gather, Dialect.VALUES, source="value")
_spread = entry(_describe_spread, Dialect.VALUES, source="value")


@cache
def _variants(manner: Manner) -> tuple[Manner, Manner]:
    """For the way to rank 0, where a value that can't be loaded is all ranks' error, and back."""
    return manner._replace(codec=Deferring(manner.codec)), manner._replace(copies_at_root=False)


def _load_each(received: list[Any]) -> list[Any]:
    return [*map(Deferring.finish, received)]
