"""Point-to-point messages of objects. Each travels as its plain pickle."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

from ....runtime.calls import Dialect
from ....runtime.messages import Flag
from ..base.constants import ANY_SOURCE, ANY_TAG
from ..groups.comm_base import CommBase
from .extras import idle_request
from .pickling import COLLECTIVES
from .requests import Request
from .status import Status
from .transfers import BLOCKING, NONBLOCKING, Transfer, describe, point_to_point

_sends = point_to_point(Dialect.VALUES, source="obj")
_receives = point_to_point(Dialect.VALUES, target="buf")
_swaps = point_to_point(
    Dialect.VALUES, source="sendobj", target="recvbuf", send_tag="sendtag", recv_tag="recvtag"
)


class ObjectMessages(CommBase):
    """A receive allocates what its message needs, so it ignores `buf`."""

    @_sends
    def send(self, obj: Any, dest: int, tag: int = 0) -> Any:
        return describe(self._impl, BLOCKING, Transfer(dest, tag, obj), of_values=True)

    @_sends
    def ssend(self, obj: Any, dest: int, tag: int = 0) -> Any:
        send = Transfer(dest, tag, obj, Flag.SYNCHRONOUS)
        return describe(self._impl, BLOCKING, send, of_values=True)

    @_sends
    def isend(self, obj: Any, dest: int, tag: int = 0) -> Any:
        return describe(self._impl, NONBLOCKING, Transfer(dest, tag, obj), of_values=True)

    @_sends
    def issend(self, obj: Any, dest: int, tag: int = 0) -> Any:
        send = Transfer(dest, tag, obj, Flag.SYNCHRONOUS)
        return describe(self._impl, NONBLOCKING, send, of_values=True)

    def bsend(self, obj: Any, dest: int, tag: int = 0) -> None:
        ObjectMessages.isend(self, obj, dest, tag)

    def ibsend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        ObjectMessages.isend(self, obj, dest, tag)
        return Request._of(idle_request())

    @_receives
    def recv(
        self,
        buf: Any = None,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        if buf is not None:
            warnings.warn("recv ignores `buf`, and allocates what it needs", stacklevel=2)
        call = describe(self._impl, BLOCKING, None, _any_value(source, tag), status, of_values=True)
        return call._replace(repeats=buf is None)

    @_receives
    def irecv(self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Any:
        return describe(self._impl, NONBLOCKING, None, _any_value(source, tag), of_values=True)

    @_swaps
    def sendrecv(
        self,
        sendobj: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        send, receive = Transfer(dest, sendtag, sendobj), _any_value(source, recvtag)
        return describe(self._impl, BLOCKING, send, receive, status, of_values=True)


def _out_of_band(method: Any, as_entry: Callable[[Any], Any]) -> Any:
    describe_plainly = method.__wrapped__

    @wraps(describe_plainly)
    def recoded(*args: Any, **named: Any) -> Any:
        return describe_plainly(*args, **named)._replace(codec=COLLECTIVES)

    return as_entry(recoded)


class OutOfBand(ObjectMessages):
    """A value must not change until its send has ended. A buffered send still makes a copy."""

    send = _out_of_band(ObjectMessages.send, _sends)
    ssend = _out_of_band(ObjectMessages.ssend, _sends)
    isend = _out_of_band(ObjectMessages.isend, _sends)
    issend = _out_of_band(ObjectMessages.issend, _sends)
    recv = _out_of_band(ObjectMessages.recv, _receives)
    irecv = _out_of_band(ObjectMessages.irecv, _receives)
    sendrecv = _out_of_band(ObjectMessages.sendrecv, _swaps)


def _any_value(source: int, tag: int) -> Transfer:
    return Transfer(source, tag, None, Flag.ALLOCATES)
