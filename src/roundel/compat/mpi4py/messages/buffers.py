"""Point-to-point messages of buffers, and probes."""

from __future__ import annotations

from typing import Any, Literal

from ..base.constants import ANY_SOURCE, ANY_TAG, ERR_BUFFER
from ..base.errors import error
from ..base.info import INFO_NULL, Info
from ..datatypes.memory import BUFFER_AUTOMATIC, memory_of
from ..datatypes.specs import Spec, block_of
from ..groups.comm_base import CommBase, CommImpl
from .matched import Message
from .pending import Both, Partitioned, Pending, Receiving, Sending
from .requests import Prequest, Request, request_for
from .status import Status
from .transfers import (
    BLOCKING,
    NONBLOCKING,
    PEEKS,
    PERSISTENT,
    SYNCHRONOUS,
    block_for,
    buffering,
    check_envelope,
    matches_now,
    outgoing,
    post_send,
    probing,
    receive_into,
    sending_again,
)


class Messages(CommBase):
    def Send(self, buf: Spec, dest: int, tag: int = 0) -> None:
        post_send(self._impl, BLOCKING, outgoing(dest, buf), dest, tag)

    def Ssend(self, buf: Spec, dest: int, tag: int = 0) -> None:
        post_send(self._impl, BLOCKING, outgoing(dest, buf), dest, tag, SYNCHRONOUS)

    def Bsend(self, buf: Spec, dest: int, tag: int = 0) -> None:
        buffering(self._impl, BLOCKING, buf, dest, tag)

    def Isend(self, buf: Spec, dest: int, tag: int = 0) -> Request:
        request = post_send(self._impl, NONBLOCKING, outgoing(dest, buf), dest, tag)
        return request_for(Sending(request))

    def Issend(self, buf: Spec, dest: int, tag: int = 0) -> Request:
        request = post_send(self._impl, NONBLOCKING, outgoing(dest, buf), dest, tag, SYNCHRONOUS)
        return request_for(Sending(request))

    def Ibsend(self, buf: Spec, dest: int, tag: int = 0) -> Request:
        return request_for(buffering(self._impl, NONBLOCKING, buf, dest, tag))

    def Send_init(self, buf: Spec, dest: int, tag: int = 0) -> Prequest:
        return Prequest._of(sending_again(self._impl, buf, dest, tag))

    def Ssend_init(self, buf: Spec, dest: int, tag: int = 0) -> Prequest:
        return Prequest._of(sending_again(self._impl, buf, dest, tag, SYNCHRONOUS))

    def Bsend_init(self, buf: Spec, dest: int, tag: int = 0) -> Prequest:
        return Prequest._of(buffering(self._impl, PERSISTENT, buf, dest, tag))

    Rsend, Irsend, Rsend_init = Send, Isend, Send_init

    def Recv(
        self, buf: Spec, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> None:
        mode = BLOCKING if status is None and source != ANY_SOURCE else NONBLOCKING
        request = receive_into(self._impl, mode, buf, source, tag)
        if request is not None or status is not None:
            Receiving(request).outcome(status)

    def Irecv(self, buf: Spec, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        return request_for(Receiving(receive_into(self._impl, NONBLOCKING, buf, source, tag)))

    def Recv_init(self, buf: Spec, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Prequest:
        return Prequest._of(Receiving(receive_into(self._impl, PERSISTENT, buf, source, tag), True))

    def Psend_init(
        self, buf: Spec, partitions: int, dest: int, tag: int = 0, info: Info = INFO_NULL
    ) -> Prequest:
        block = block_of(buf, False, partitions)
        whole = sending_again(self._impl.partitioned, block, dest, tag)
        return Prequest._of(Partitioned(whole, partitions))

    def Precv_init(
        self,
        buf: Spec,
        partitions: int,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        info: Info = INFO_NULL,
    ) -> Prequest:
        block = block_of(buf, True, partitions)
        request = receive_into(self._impl.partitioned, PERSISTENT, block, source, tag)
        return Prequest._of(Receiving(request, True))

    def Sendrecv(
        self,
        sendbuf: Spec,
        dest: int,
        sendtag: int = 0,
        recvbuf: Spec = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> None:
        data = outgoing(dest, sendbuf)
        _swap(self._impl, BLOCKING, data, dest, sendtag, recvbuf, source, recvtag).outcome(status)

    def Isendrecv(
        self,
        sendbuf: Spec,
        dest: int,
        sendtag: int = 0,
        recvbuf: Spec = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Request:
        data = outgoing(dest, sendbuf)
        return request_for(
            _swap(self._impl, NONBLOCKING, data, dest, sendtag, recvbuf, source, recvtag)
        )

    def Sendrecv_replace(
        self,
        buf: Spec,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> None:
        data = block_for(dest, buf, False).packed()
        Messages.Sendrecv(self, data, dest, sendtag, buf, source, recvtag, status)

    def Isendrecv_replace(
        self,
        buf: Spec,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Request:
        data = block_for(dest, buf, False).packed()
        return Messages.Isendrecv(self, data, dest, sendtag, buf, source, recvtag)

    def Probe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Literal[True]:
        probing(self._impl, source, tag, PEEKS).outcome(status)
        return True

    def Iprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> bool:
        pending = probing(self._impl, source, tag, PEEKS)
        if found := matches_now(pending):
            pending.outcome(status)
        return found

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
        return request_for(Pending())


def attachable(buf: Any, attached: object) -> object:
    if attached is not None:
        raise error(ERR_BUFFER, "a buffer is attached already")
    if buf is not None and buf is not BUFFER_AUTOMATIC:
        memory_of(buf, True)
    return BUFFER_AUTOMATIC if buf is None else buf


def _swap(
    impl: CommImpl,
    mode: Any,
    data: Any,
    dest: int,
    sendtag: int,
    into: Spec,
    source: int,
    recvtag: int,
) -> Pending:
    check_envelope(impl, dest, sendtag)  # a receive left behind would take a later call's message
    receive = Receiving(receive_into(impl, NONBLOCKING, into, source, recvtag))
    request = post_send(impl, mode, data, dest, sendtag)
    return receive if request is None else Both(Sending(request), receive)
