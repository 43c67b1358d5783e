"""`Message`: what a matched probe gives."""

from __future__ import annotations

from typing import Any, Self

from ..base.constants import ANY_SOURCE, ANY_TAG, ERR_REQUEST, ERR_TRUNCATE
from ..base.errors import error
from ..base.handles import Handle
from ..datatypes.specs import Spec
from ..groups.comm_base import CommBase
from .pending import FROM_NOBODY, Arrived, Pending
from .requests import Request, request_for
from .status import Status
from .transfers import ALLOCATES, block_for, matches_now, probing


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
        return cls._taken(probing(CommBase._impl_of(comm), source, tag, ALLOCATES), status)

    @classmethod
    def Iprobe(
        cls,
        comm: CommBase,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Self | None:
        pending = probing(CommBase._impl_of(comm), source, tag, ALLOCATES)
        return cls._taken(pending, status) if matches_now(pending) else None

    probe = Probe
    iprobe = Iprobe

    @classmethod
    def _taken(cls, pending: Pending, status: Status | None) -> Self:
        status = Status() if status is None else status
        data = pending.outcome(status)
        if data is None:
            return cls._of(MESSAGE_NO_PROC._impl)
        return cls._of(Arrived((status.Get_source(), status.Get_tag(), len(data)), data))

    def Recv(self, buf: Spec, status: Status | None = None) -> None:
        self.Irecv(buf).Wait(status)

    def Irecv(self, buf: Spec) -> Request:
        envelope, data = self._impl.envelope, self._impl.result
        block = block_for(envelope[0], buf, True)
        self._forget()
        if envelope[2] > block.nbytes:
            cause = f"the message has {envelope[2]} bytes, but the buffer takes {block.nbytes}"
            raise error(ERR_TRUNCATE, cause)
        if envelope[2]:
            block.unpack(data)  # type: ignore[arg-type]
        return request_for(Arrived(envelope))

    def recv(self, status: Status | None = None) -> Any:
        return self.irecv().wait(status)

    def irecv(self) -> Request:
        pending = Arrived(self._impl.envelope, self._impl.result)
        self._forget()
        return request_for(pending)


MESSAGE_NULL = Message._predefine("MESSAGE_NULL")
MESSAGE_NO_PROC: Message = Message._predefine("MESSAGE_NO_PROC", Arrived(FROM_NOBODY))
