"""Point-to-point messages of buffers, and probes."""

from __future__ import annotations

from functools import partial
from operator import not_
from typing import Any

from ....engine.native import run, set_extra
from ....runtime.calls import Dialect, Mode
from ....runtime.messages import Flag
from ..base.constants import ANY_SOURCE, ANY_TAG, ERR_BUFFER
from ..base.errors import error
from ..base.info import INFO_NULL, Info
from ..datatypes.memory import BUFFER_AUTOMATIC, memory_of
from ..datatypes.specs import Spec, block_of
from ..datatypes.staging import SpecStaging, array_in
from ..groups.comm_base import CommBase
from .extras import Partitioned, idle_request
from .matched import Message, look_once
from .requests import Prequest, Request
from .status import Status
from .transfers import (
    BLOCKING,
    NONBLOCKING,
    PERSISTENT,
    Transfer,
    describe,
    point_to_point,
    receiving,
    send_copy,
    sending,
)

_receives = point_to_point(Dialect.SPECS, target="buf")
_TAGS = {"send_tag": "sendtag", "recv_tag": "recvtag"}
_swaps = point_to_point(Dialect.SPECS, source="sendbuf", target="recvbuf", **_TAGS)
_replaces = point_to_point(Dialect.SPECS, source="buf", target="buf", **_TAGS)


def _send(name: str, mode: Mode, flags: Flag = Flag.NONE) -> Any:
    def send(self: CommBase, buf: Spec, dest: int, tag: int = 0) -> Any:
        return describe(self._impl, mode, sending(buf, dest, tag, flags))

    send.__name__ = send.__qualname__ = name
    return point_to_point(Dialect.SPECS, source="buf")(send)


class Messages(CommBase):
    Send = Rsend = _send("Send", BLOCKING)
    Isend = Irsend = _send("Isend", NONBLOCKING)
    Send_init = Rsend_init = _send("Send_init", PERSISTENT)
    Ssend = _send("Ssend", BLOCKING, Flag.SYNCHRONOUS)
    Issend = _send("Issend", NONBLOCKING, Flag.SYNCHRONOUS)
    Ssend_init = _send("Ssend_init", PERSISTENT, Flag.SYNCHRONOUS)

    def Bsend(self, buf: Spec, dest: int, tag: int = 0) -> None:
        send_copy(self._impl, buf, dest, tag)

    def Ibsend(self, buf: Spec, dest: int, tag: int = 0) -> Request:
        send_copy(self._impl, buf, dest, tag)
        return Request._of(idle_request())

    def Bsend_init(self, buf: Spec, dest: int, tag: int = 0) -> Prequest:
        staging = SpecStaging()
        block = dest < 0 or block_of(staging.source(buf, "buf"), False)
        staging.fix()
        send = partial(send_copy, self._impl, block, dest, tag)
        return Prequest._of(idle_request(mode=PERSISTENT, before=partial(staging.start, send)))

    @_receives
    def Recv(
        self, buf: Spec, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Any:
        return describe(self._impl, BLOCKING, None, receiving(buf, source, tag), status)

    @_receives
    def Irecv(self, buf: Spec, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Any:
        return describe(self._impl, NONBLOCKING, None, receiving(buf, source, tag))

    @_receives
    def Recv_init(self, buf: Spec, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Any:
        return describe(self._impl, PERSISTENT, None, receiving(buf, source, tag))

    def Psend_init(
        self, buf: Spec, partitions: int, dest: int, tag: int = 0, info: Info = INFO_NULL
    ) -> Prequest:
        impl = self._impl.partitioned
        send = sending(block_of(buf, False, partitions), dest, tag, Flag.GATED)
        made: Prequest = run(impl, _guarded(buf, describe(impl, PERSISTENT, send)))
        set_extra(made._impl, Partitioned(partitions))
        return made

    def Precv_init(
        self,
        buf: Spec,
        partitions: int,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        info: Info = INFO_NULL,
    ) -> Any:
        impl = self._impl.partitioned
        receive = receiving(block_of(buf, True, partitions), source, tag)
        return run(impl, _guarded(buf, describe(impl, PERSISTENT, None, receive)))

    @_swaps
    def Sendrecv(
        self,
        sendbuf: Spec,
        dest: int,
        sendtag: int = 0,
        recvbuf: Spec = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        send, receive = sending(sendbuf, dest, sendtag), receiving(recvbuf, source, recvtag)
        return describe(self._impl, BLOCKING, send, receive, status)

    @_swaps
    def Isendrecv(
        self,
        sendbuf: Spec,
        dest: int,
        sendtag: int = 0,
        recvbuf: Spec = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Any:
        send, receive = sending(sendbuf, dest, sendtag), receiving(recvbuf, source, recvtag)
        return describe(self._impl, NONBLOCKING, send, receive)

    @_replaces
    def Sendrecv_replace(
        self,
        buf: Spec,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        send, receive = sending(buf, dest, sendtag), receiving(buf, source, recvtag)
        return describe(self._impl, BLOCKING, send, receive, status)

    @_replaces
    def Isendrecv_replace(
        self,
        buf: Spec,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Any:
        send, receive = sending(buf, dest, sendtag), receiving(buf, source, recvtag)
        return describe(self._impl, NONBLOCKING, send, receive)

    @_receives
    def Probe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Any:
        call = describe(self._impl, BLOCKING, None, Transfer(source, tag, None, Flag.PEEKS), status)
        return call._replace(after=(not_,))  # True, as the result is None

    def Iprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> bool:
        return look_once(self, source, tag, Flag.PEEKS, status)[0]

    def Mprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Message:
        return Message.Probe(self, source, tag, status)

    def Improbe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Message | None:
        return Message.Iprobe(self, source, tag, status)

    probe, iprobe, mprobe, improbe = Probe, Iprobe, Mprobe, Improbe

    def Attach_buffer(self, buf: Any) -> None:
        self._impl.attached = attachable(buf, self._impl.attached)

    def Detach_buffer(self) -> Any:
        buf, self._impl.attached = self._impl.attached, None
        return buf

    def Flush_buffer(self) -> None:
        """The attached buffer is never in use, so it is free already."""

    def Iflush_buffer(self) -> Request:
        return Request._of(idle_request())


def _guarded(buf: Spec, call: Any) -> Any:
    """Partitions are filled after the start, so they can't be staged."""
    staging = SpecStaging()
    staging.guard(array_in(buf), "buf")
    return staging.finish(call)


def attachable(buf: Any, attached: object) -> object:
    if attached is not None:
        raise error(ERR_BUFFER, "a buffer is attached already")
    if buf is not None and buf is not BUFFER_AUTOMATIC:
        memory_of(buf, True)
    return BUFFER_AUTOMATIC if buf is None else buf
