"""`Message`: what a matched probe gives."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

from ....engine.native import cancel, collect, value_of
from ....runtime.arrays import Array
from ....runtime.calls import Dialect
from ....runtime.messages import Flag
from ..base.constants import ANY_SOURCE, ANY_TAG, ERR_REQUEST, ERR_TRUNCATE, PROC_NULL
from ..base.errors import error
from ..base.handles import Handle
from ..datatypes.specs import Spec, block_of
from ..datatypes.staging import SpecStaging
from ..groups.comm_base import CommBase
from .extras import Arrived, idle_request
from .pickling import COLLECTIVES
from .requests import Request, polled
from .status import Envelope, Status
from .transfers import NONBLOCKING, Transfer, describe, point_to_point


class Taken(NamedTuple):
    envelope: Envelope
    data: Array | None = None

    def load(self) -> Any:
        return None if self.data is None else value_of(COLLECTIVES, self.data)  # also pkl5's


@point_to_point(Dialect.SPECS)
def _probe(comm: CommBase, source: int, tag: int, flags: Flag) -> Any:
    """A receive without a buffer, which either allocates one or only peeks."""
    return describe(CommBase._impl_of(comm), NONBLOCKING, None, Transfer(source, tag, None, flags))


def look_once(
    comm: CommBase, source: int, tag: int, flags: Flag, status: Status | None
) -> tuple[bool, Array | None]:
    """Whether a probe meets a message at once, and what it takes in. If not, it is withdrawn."""
    request = _probe(comm, source, tag, flags)
    found = request._ended() or not cancel(request._impl)
    data = collect(request, status if found else None)
    return polled(found), data


class Message(Handle[Taken], null="MESSAGE_NULL", invalid=ERR_REQUEST):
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
        status = Status() if status is None else status
        return cls._taken(collect(_probe(comm, source, tag, Flag.ALLOCATES), status), status)

    @classmethod
    def Iprobe(
        cls,
        comm: CommBase,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Self | None:
        status = Status() if status is None else status
        found, data = look_once(comm, source, tag, Flag.ALLOCATES, status)
        return cls._taken(data, status) if found else None

    probe = Probe
    iprobe = Iprobe

    @classmethod
    def _taken(cls, data: Array | None, status: Status) -> Self:
        if data is None:
            return cls._of(MESSAGE_NO_PROC._impl)
        return cls._of(Taken((status.Get_source(), status.Get_tag(), len(data)), data))

    def Recv(self, buf: Spec, status: Status | None = None) -> None:
        envelope = self._take_into(buf)
        if status is not None:
            status._fill(envelope)

    def Irecv(self, buf: Spec) -> Request:
        return Request._of(idle_request(Arrived(self._take_into(buf))))

    def recv(self, status: Status | None = None) -> Any:
        envelope, load = self._impl.envelope, self._impl.load
        self._forget()
        if status is not None:
            status._fill(envelope)
        return load()

    def irecv(self) -> Request:
        extra = Arrived(self._impl.envelope, self._impl.load)
        self._forget()
        return Request._of(idle_request(extra))

    def _take_into(self, buf: Spec) -> Envelope:
        envelope, data = self._impl.envelope, self._impl.data
        staging = SpecStaging()
        block = None if data is None else block_of(staging.target(buf, "buf"), True)
        self._forget()
        if block and data is not None:
            if len(data) > block.nbytes:
                cause = f"the message has {len(data)} bytes, but the buffer takes {block.nbytes}"
                raise error(ERR_TRUNCATE, cause)
            block.buffer.unpack(data)
            staging.finish(None)
        return envelope


MESSAGE_NULL = Message._predefine("MESSAGE_NULL")
MESSAGE_NO_PROC: Message = Message._predefine("MESSAGE_NO_PROC", Taken((PROC_NULL, ANY_TAG, 0)))
