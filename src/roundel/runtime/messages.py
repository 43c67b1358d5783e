"""Point-to-point messages. Between two ranks, those that fit one receive arrive in order."""

from __future__ import annotations

import operator
from collections.abc import Callable
from enum import IntFlag
from functools import partial
from typing import Any

from ..engine.native import Caller, Plan, run
from . import forms
from .arrays import Array, as_input, as_output
from .calls import Arguments, Call, Gives, Message, Mode
from .forms import Envelope, plan_for
from .group import Group
from .signatures import Signature

MAX_TAG = 2**31 - 1
_RECV_HINT = "it is recv(out, source); for a new array, call recv(source=...)"


class Flag(IntFlag):
    """As `enum rd_op_flag`, but for the first."""

    NONE = 0
    OUTLASTS_SENDERS = 1
    """A receive from any source goes on once all others have left: this rank may yet send."""
    SYNCHRONOUS = 2
    """A send ends only once it has met its receive."""
    MAY_BE_SHORT = 4
    """A receive takes a shorter message too."""
    ALLOCATES = 8
    """A receive has no target, and takes a message of any length."""
    PEEKS = 16
    """A receive has no target, and leaves the message where it is."""
    GATED = 256
    """A send, or a request that moves nothing, waits for `release`."""
    NEEDS_NO_RECEIVER = 1024
    """A short send ends well though its receiver has left. It is reported as not received."""


BYTES = Plan(None, 0, b"")
"""For messages that fit any other."""
OBJECT = Plan(None, *Signature("objects.").packed())


def message(
    group: Group,
    sends: Plan | None,
    receives: Plan | None,
    flags: Flag = Flag.NONE,
    *special: object,
) -> Message:
    """`special` are the front end's own wildcards and its null peer, as in `Message`."""
    return Message(sends, receives, flags, group.partners.start, len(group.partners), *special)  # type: ignore[arg-type]


def plan_of(array: Array) -> Plan:
    """For messages that fit only an array of the same dtype and shape."""
    return plan_for(array.dtype, array.shape[1:])


def destination(group: Group, dest: int, tag: int) -> dict[str, int]:
    """A send's fields of `Arguments`, checked."""
    return {"dest": group.partner(dest, "dest") - group.partners.start, "send_tag": _tag(tag)}


def origin(group: Group, source: int | None, tag: int | None) -> dict[str, int | None]:
    """A receive's. None stands for any."""
    sender = None if source is None else group.partner(source, "source") - group.partners.start
    return {"sender": sender, "recv_tag": None if tag is None else _tag(tag)}


def describe(group: Group, mode: Mode, x: object, out: object, envelopes: dict[str, Any]) -> Call:
    """A send, a receive or both at once, by what `destination` and `origin` have given."""
    action, gives = message(group, None, None), Gives.NOTHING
    source = target = None
    after: tuple[Callable[[Any], object], ...] = ()
    if "dest" in envelopes:
        source = as_input(x)
        action = action._replace(sends=plan_of(source), annex=forms.annex_for(source.dtype))
    if "sender" in envelopes and out is None:
        action, gives = _of_any_form(group, action, Flag.ALLOCATES), Gives.ARRAY
    elif "sender" in envelopes:
        target = as_output(out, hint="" if "dest" in envelopes else _RECV_HINT)
        action, gives = action._replace(receives=plan_of(target)), Gives.TARGET
        after = () if out is target else (lambda _: out,)
    arguments = Arguments(source, target=target, **envelopes)
    return Call(action, arguments, mode, gives, not after, after=after)


def probe(group: Group, source: int | None, tag: int | None, timeout: float | None) -> Call:
    """Gives an `Envelope`, or None once the time is up."""
    action = _of_any_form(group, message(group, None, None), Flag.PEEKS)
    arguments = Arguments(**origin(group, source, tag), timeout=timeout)
    after = (partial(tuple.__new__, Envelope),)
    return Call(action, arguments, Mode.BLOCKING, Gives.ENVELOPE, repeats=True, after=after)


def send(group: Group, mode: Mode, array: Array, dest: int, tag: int) -> Any:
    return run(Caller(group), describe(group, mode, array, None, destination(group, dest, tag)))


def receive(group: Group, mode: Mode, array: Array, source: int | None, tag: int | None) -> Any:
    call = describe(group, mode, None, array, origin(group, source, tag))
    return run(Caller(group), call._replace(gives=Gives.NOTHING))


def _of_any_form(group: Group, action: Message, flags: Flag) -> Message:
    form = forms.reader(group.job.engine)
    plan = forms.ANY_MESSAGE if flags is Flag.PEEKS else forms.ANY_ARRAY
    return action._replace(receives=plan, flags=flags, form=form)


def _tag(tag: int) -> int:
    try:
        number = operator.index(tag)
    except TypeError:
        raise TypeError(f"tag must be a whole number, not {tag!r}") from None
    if not 0 <= number <= MAX_TAG:
        raise ValueError(f"tag is {number}, but tags run from 0 to {MAX_TAG}")
    return number
