"""Describe one send, one receive or one probe, or a send and a receive at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ....engine.native import as_int, run
from ....runtime.calls import Arguments, Call, Dialect, Gives, Mode, entry
from ....runtime.messages import BYTES, MAX_TAG, Flag, message
from ....runtime.remarks import OBJECT
from ..base.constants import ANY_SOURCE, ANY_TAG, ERR_RANK, ERR_TAG, PROC_NULL
from ..base.errors import error, in_units
from ..datatypes.remarks import remark_on
from ..datatypes.specs import Spec, block_of
from ..datatypes.staging import SpecStaging, staged
from ..groups.comm_base import CommImpl
from .pickling import MESSAGES
from .requests import HANDLES
from .status import Status

F = TypeVar("F", bound=Callable[..., Any])
BLOCKING, NONBLOCKING, PERSISTENT = Mode


class Transfer(NamedTuple):
    """One direction of a call. Its data is a `Buffer`, a value or nothing."""

    peer: int
    tag: int
    data: Any = None
    flags: Flag = Flag.NONE
    remark: int = 0


def point_to_point(dialect: Dialect, **roles: str) -> Callable[[F], F]:
    """Make a method that returns `describe(...)` run it."""
    usual = {"dest": "dest", "sender": "source", "status": "status"}
    tags = {"send_tag": "tag", "recv_tag": "tag"}
    all_roles: dict[str, Any] = usual | tags | roles
    if dialect is Dialect.SPECS:
        return lambda method: entry(staged(method, roles), dialect, **all_roles)
    return lambda method: entry(method, dialect, **all_roles)


def sending(spec: Spec, dest: int, tag: int, flags: Flag = Flag.NONE) -> Transfer:
    """The buffer of a message to or from PROC_NULL is not even looked at."""
    if dest == PROC_NULL:
        return Transfer(dest, tag, None, flags)
    return Transfer(dest, tag, block_of(spec, False).buffer, flags, remark_on(spec))


def receiving(spec: Spec, source: int, tag: int) -> Transfer:
    if source == PROC_NULL:
        return Transfer(source, tag, None, Flag.MAY_BE_SHORT)
    return Transfer(source, tag, block_of(spec, True).buffer, Flag.MAY_BE_SHORT, remark_on(spec))


def describe(
    impl: CommImpl,
    mode: Mode,
    send: Transfer | None,
    receive: Transfer | None = None,
    status: Status | None = None,
    *,
    of_values: bool = False,
) -> Any:
    """The `Call`. A receive that allocates gives its value, or else its bytes."""
    arguments, flags, gives = Arguments(status=status), Flag.OUTLASTS_SENDERS, Gives.NOTHING
    if status is not None and not isinstance(status, Status):
        raise TypeError(f"expected an MPI.Status, not {status!r}")
    if send:
        dest, tag = _envelope(impl, send, wildcards=False)
        arguments, flags = (
            arguments._replace(source=send.data, dest=dest, send_tag=tag),
            flags | send.flags | Flag.NEEDS_NO_RECEIVER,
        )
    if receive:
        source, tag = _envelope(impl, receive, wildcards=True)
        arguments = arguments._replace(target=receive.data, sender=source, recv_tag=tag)
        flags |= receive.flags
        gives = Gives.VALUE if Flag.ALLOCATES in flags else Gives.NOTHING
    plans = BYTES if send else None, BYTES if receive else None
    action = message(impl.group, *plans, flags, ANY_SOURCE, ANY_TAG, PROC_NULL)
    codec = MESSAGES if of_values else None
    sends, expects = (OBJECT if of_values else way.remark if way else 0 for way in (send, receive))
    call = Call(action, arguments, mode, gives, True, codec, wrap=HANDLES[mode])
    return call._replace(errors=in_units(expects), remarks=(sends, expects))


def send_copy(impl: CommImpl, spec: Spec, dest: int, tag: int) -> None:
    """A buffered send ends at once. The engine completes the send of the copy."""
    send = sending(SpecStaging().source(spec, "buf"), dest, tag)
    run(impl, describe(impl, NONBLOCKING, send._replace(data=send.data and send.data.packed())))


def _envelope(impl: CommImpl, transfer: Transfer, wildcards: bool) -> tuple[int, int]:
    peer, tag = as_int(transfer.peer), as_int(transfer.tag)
    if peer == PROC_NULL:
        return PROC_NULL, 0
    if not (0 <= peer < impl.partners or (wildcards and peer == ANY_SOURCE)):
        raise error(ERR_RANK, f"there is no rank {peer}; the ranks are 0 to {impl.partners - 1}")
    if not (0 <= tag <= MAX_TAG or (wildcards and tag == ANY_TAG)):
        raise error(ERR_TAG, f"tag is {tag}, but tags run from 0 to {MAX_TAG}")
    return peer, tag
