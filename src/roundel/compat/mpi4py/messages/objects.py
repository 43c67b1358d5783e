"""Point-to-point messages of objects. Each travels as its plain pickle."""

from __future__ import annotations

import warnings
from typing import Any

from ..base.constants import ANY_SOURCE, ANY_TAG, PROC_NULL
from ..datatypes.memory import NOWHERE
from ..groups.comm_base import CommBase
from .pending import Pending, Sending
from .pickling import dump, load
from .requests import Request, request_for
from .status import Status
from .transfers import (
    ALLOCATES,
    BLOCKING,
    NONBLOCKING,
    SYNCHRONOUS,
    check_envelope,
    post_receive,
    post_send,
    probing,
)


class ObjectMessages(CommBase):
    """A receive allocates what its message needs, so it ignores `buf`."""

    def send(self, obj: Any, dest: int, tag: int = 0) -> None:
        post_send(self._impl, BLOCKING, _pickled(obj, dest), dest, tag)

    def ssend(self, obj: Any, dest: int, tag: int = 0) -> None:
        post_send(self._impl, BLOCKING, _pickled(obj, dest), dest, tag, SYNCHRONOUS)

    def bsend(self, obj: Any, dest: int, tag: int = 0) -> None:
        post_send(self._impl, NONBLOCKING, _pickled(obj, dest), dest, tag)

    def isend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        return request_for(
            Sending(post_send(self._impl, NONBLOCKING, _pickled(obj, dest), dest, tag))
        )

    def issend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        request = post_send(self._impl, NONBLOCKING, _pickled(obj, dest), dest, tag, SYNCHRONOUS)
        return request_for(Sending(request))

    def ibsend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        post_send(self._impl, NONBLOCKING, _pickled(obj, dest), dest, tag)
        return request_for(Pending())

    def recv(
        self,
        buf: Any = None,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        if buf is not None:
            warnings.warn("recv ignores `buf`, and allocates what it needs", stacklevel=2)
        if status is None and source != ANY_SOURCE:
            data = post_receive(self._impl, BLOCKING, (), source, tag, ALLOCATES)
        else:
            data = probing(self._impl, source, tag, ALLOCATES).outcome(status)
        return None if data is None else load(data)

    def irecv(self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        return request_for(probing(self._impl, source, tag, ALLOCATES))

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
        data = _pickled(sendobj, dest)
        check_envelope(self._impl, dest, sendtag)
        receive = probing(self._impl, source, recvtag, ALLOCATES)
        post_send(self._impl, BLOCKING, data, dest, sendtag)
        return request_for(receive).wait(status)


def _pickled(obj: object, dest: int) -> Any:
    return NOWHERE if dest == PROC_NULL else dump(obj)
