"""Point-to-point messages, in buffer and in object form. An object travels as its plain pickle."""

from __future__ import annotations

import warnings
from typing import Any, Literal, Self

from .constants import ANY_SOURCE, ANY_TAG, ERR_BUFFER, ERR_REQUEST, ERR_TRUNCATE, PROC_NULL
from .cores import CommBase, Core
from .errors import error
from .handles import Handle
from .info import INFO_NULL, Info
from .memory import BUFFER_AUTOMATIC, NOWHERE, memory_of
from .pending import FROM_NOBODY, Arrived, Both, Partitioned, Pending, Sending
from .pickling import dump, load
from .requests import Prequest, Request
from .specs import Spec, block_of
from .status import Status
from .transfers import (
    ALLOCATES,
    BLOCKING,
    NONBLOCKING,
    PEEKS,
    PERSISTENT,
    SYNCHRONOUS,
    block_for,
    buffering,
    checked,
    matches_now,
    post_receive,
    post_send,
    probing,
    receiving,
    sending,
)


class Message(Handle[Arrived], null="MESSAGE_NULL", invalid=ERR_REQUEST):
    """A message that a matched probe has taken in, and that only this handle can receive."""

    def __new__(cls, message: Message | None = None) -> Self:
        return super().__new__(cls, message)

    @classmethod
    def Probe(
        cls,
        comm: CommBase,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Self:
        return cls._taken(probing(CommBase._core_of(comm), source, tag, ALLOCATES), status)

    @classmethod
    def Iprobe(
        cls,
        comm: CommBase,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Self | None:
        pending = probing(CommBase._core_of(comm), source, tag, ALLOCATES)
        return cls._taken(pending, status) if matches_now(pending) else None

    probe = Probe
    iprobe = Iprobe

    @classmethod
    def _taken(cls, pending: Pending, status: Status | None) -> Self:
        status = Status() if status is None else status
        data = pending.outcome(status)
        if data is None:
            return cls._of(MESSAGE_NO_PROC._core)
        return cls._of(Arrived((status.Get_source(), status.Get_tag(), len(data)), data))

    def Recv(self, buf: Spec, status: Status | None = None) -> None:
        self.Irecv(buf).Wait(status)

    def Irecv(self, buf: Spec) -> Request:
        envelope, data = self._core.envelope, self._core.result
        block = block_for(envelope[0], buf, True)
        self._forget()
        if envelope[2] > block.nbytes:
            cause = f"the message has {envelope[2]} bytes, but the buffer takes {block.nbytes}"
            raise error(ERR_TRUNCATE, cause)
        if envelope[2]:
            block.unpack(data)  # type: ignore[arg-type]
        return Request._of(Arrived(envelope))

    def recv(self, status: Status | None = None) -> Any:
        return self.irecv().wait(status)

    def irecv(self) -> Request:
        pending = Arrived(self._core.envelope, self._core.result)
        self._forget()
        return Request._of(pending)


MESSAGE_NULL = Message._predefine("MESSAGE_NULL")
MESSAGE_NO_PROC: Message = Message._predefine("MESSAGE_NO_PROC", Arrived(FROM_NOBODY))


class Messages(CommBase):
    def Send(self, buf: Spec, dest: int, tag: int = 0) -> None:
        post_send(self._core, BLOCKING, block_for(dest, buf, False).contiguous(), dest, tag)

    def Ssend(self, buf: Spec, dest: int, tag: int = 0) -> None:
        sending(self._core, BLOCKING, buf, dest, tag, SYNCHRONOUS)

    def Bsend(self, buf: Spec, dest: int, tag: int = 0) -> None:
        buffering(self._core, BLOCKING, buf, dest, tag)

    def Isend(self, buf: Spec, dest: int, tag: int = 0) -> Request:
        return Request._of(sending(self._core, NONBLOCKING, buf, dest, tag))

    def Issend(self, buf: Spec, dest: int, tag: int = 0) -> Request:
        return Request._of(sending(self._core, NONBLOCKING, buf, dest, tag, SYNCHRONOUS))

    def Ibsend(self, buf: Spec, dest: int, tag: int = 0) -> Request:
        return Request._of(buffering(self._core, NONBLOCKING, buf, dest, tag))

    def Send_init(self, buf: Spec, dest: int, tag: int = 0) -> Prequest:
        return Prequest._of(sending(self._core, PERSISTENT, buf, dest, tag))

    def Ssend_init(self, buf: Spec, dest: int, tag: int = 0) -> Prequest:
        return Prequest._of(sending(self._core, PERSISTENT, buf, dest, tag, SYNCHRONOUS))

    def Bsend_init(self, buf: Spec, dest: int, tag: int = 0) -> Prequest:
        return Prequest._of(buffering(self._core, PERSISTENT, buf, dest, tag))

    Rsend, Irsend, Rsend_init = Send, Isend, Send_init

    def Recv(
        self, buf: Spec, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> None:
        mode = BLOCKING if status is None else NONBLOCKING
        receiving(self._core, mode, block_for(source, buf, True), source, tag).outcome(status)

    def Irecv(self, buf: Spec, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        block = block_for(source, buf, True)
        return Request._of(receiving(self._core, NONBLOCKING, block, source, tag))

    def Recv_init(self, buf: Spec, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Prequest:
        block = block_for(source, buf, True)
        return Prequest._of(receiving(self._core, PERSISTENT, block, source, tag))

    def Psend_init(
        self, buf: Spec, partitions: int, dest: int, tag: int = 0, info: Info = INFO_NULL
    ) -> Prequest:
        block = block_of(buf, False, partitions)
        whole = sending(self._core.partitioned, PERSISTENT, block, dest, tag)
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
        return Prequest._of(receiving(self._core.partitioned, PERSISTENT, block, source, tag))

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
        data = block_for(dest, sendbuf, False).contiguous()
        _swap(self._core, BLOCKING, data, dest, sendtag, recvbuf, source, recvtag).outcome(status)

    def Isendrecv(
        self,
        sendbuf: Spec,
        dest: int,
        sendtag: int = 0,
        recvbuf: Spec = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Request:
        data = block_for(dest, sendbuf, False).contiguous()
        return Request._of(
            _swap(self._core, NONBLOCKING, data, dest, sendtag, recvbuf, source, recvtag)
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
        _swap(self._core, BLOCKING, data, dest, sendtag, buf, source, recvtag).outcome(status)

    def Isendrecv_replace(
        self,
        buf: Spec,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Request:
        data = block_for(dest, buf, False).packed()
        return Request._of(
            _swap(self._core, NONBLOCKING, data, dest, sendtag, buf, source, recvtag)
        )

    def Probe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Literal[True]:
        probing(self._core, source, tag, PEEKS).outcome(status)
        return True

    def Iprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> bool:
        pending = probing(self._core, source, tag, PEEKS)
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
        self._core.attached = attachable(buf, self._core.attached)

    def Detach_buffer(self) -> Any:
        buf, self._core.attached = self._core.attached, None
        return buf

    def Flush_buffer(self) -> None:
        """The attached buffer is never in use, so it is free already."""

    def Iflush_buffer(self) -> Request:
        return Request._of(Pending())


class ObjectMessages(CommBase):
    """A receive allocates what its message needs, so it ignores `buf`."""

    def send(self, obj: Any, dest: int, tag: int = 0) -> None:
        post_send(self._core, BLOCKING, _pickled(obj, dest), dest, tag)

    def ssend(self, obj: Any, dest: int, tag: int = 0) -> None:
        post_send(self._core, BLOCKING, _pickled(obj, dest), dest, tag, SYNCHRONOUS)

    def bsend(self, obj: Any, dest: int, tag: int = 0) -> None:
        post_send(self._core, NONBLOCKING, _pickled(obj, dest), dest, tag)

    def isend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        return Request._of(
            Sending(post_send(self._core, NONBLOCKING, _pickled(obj, dest), dest, tag))
        )

    def issend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        request = post_send(self._core, NONBLOCKING, _pickled(obj, dest), dest, tag, SYNCHRONOUS)
        return Request._of(Sending(request))

    def ibsend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        post_send(self._core, NONBLOCKING, _pickled(obj, dest), dest, tag)
        return Request._of(Pending())

    def recv(
        self,
        buf: Any = None,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        if buf is not None:
            warnings.warn("recv ignores `buf`, and allocates what it needs", stacklevel=2)
        if status is None:
            data = post_receive(self._core, BLOCKING, (), source, tag, ALLOCATES)
        else:
            data = probing(self._core, source, tag, ALLOCATES).outcome(status)
        return None if data is None else load(data)

    def irecv(self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        return Request._of(probing(self._core, source, tag, ALLOCATES))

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
        _check_envelope(self._core, dest, sendtag)
        receive = probing(self._core, source, recvtag, ALLOCATES)
        post_send(self._core, BLOCKING, data, dest, sendtag)
        return Request._of(receive).wait(status)


def attachable(buf: Any, attached: object) -> object:
    if attached is not None:
        raise error(ERR_BUFFER, "a buffer is attached already")
    if buf is not None and buf is not BUFFER_AUTOMATIC:
        memory_of(buf, True)
    return BUFFER_AUTOMATIC if buf is None else buf


def _pickled(obj: object, dest: int) -> Any:
    return NOWHERE if dest == PROC_NULL else dump(obj)


def _check_envelope(core: Core, dest: int, tag: int) -> None:
    """Refuse a bad send before its receive is posted, which would take a later call's message."""
    if dest != PROC_NULL:
        core.peer(dest, "dest")
        checked(tag)


def _swap(
    core: Core, mode: Any, data: Any, dest: int, sendtag: int, into: Spec, source: int, recvtag: int
) -> Pending:
    _check_envelope(core, dest, sendtag)
    receive = receiving(core, NONBLOCKING, block_for(source, into, True), source, recvtag)
    request = post_send(core, mode, data, dest, sendtag)
    return receive if request is None else Both(Sending(request), receive)
