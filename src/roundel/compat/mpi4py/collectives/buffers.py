"""The buffer collectives of a communicator.

The commonest hand bare arrays straight to `comm`, where a repeated call skips Python. It refuses
what it can't take before it sends anything, and then the general way takes over.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ....errors import MismatchError
from ..base.errors import mismatch
from ..datatypes.memory import IN_PLACE
from ..datatypes.shortcuts import bare, bare_table
from ..datatypes.specs import Spec
from ..groups.comm_base import CommBase
from ..messages.pending import Pending
from ..messages.requests import Request, request_for
from ..messages.transfers import NONBLOCKING
from . import movement, reductions
from .calls import modes
from .ops import SUM, Op

_REFUSED = object()


class Collectives(CommBase):
    _general_barrier, Ibarrier, Barrier_init = modes(movement.barrier)
    _general_bcast, Ibcast, Bcast_init = modes(movement.bcast)
    _general_gather, Igather, Gather_init = modes(movement.gather)
    Gatherv, Igatherv, Gatherv_init = modes(movement.gatherv)
    _general_scatter, Iscatter, Scatter_init = modes(movement.scatter)
    Scatterv, Iscatterv, Scatterv_init = modes(movement.scatterv)
    _general_allgather, Iallgather, Allgather_init = modes(movement.allgather)
    _general_allgatherv, Iallgatherv, Allgatherv_init = modes(movement.allgatherv)
    _general_alltoall, Ialltoall, Alltoall_init = modes(movement.alltoall)
    _general_alltoallv, Ialltoallv, Alltoallv_init = modes(movement.alltoallv)
    Alltoallw, Ialltoallw, Alltoallw_init = modes(movement.alltoallw)
    _general_reduce, Ireduce, Reduce_init = modes(reductions.reduce)
    _general_allreduce, _general_iallreduce, Allreduce_init = modes(reductions.allreduce)
    Reduce_scatter, Ireduce_scatter, Reduce_scatter_init = modes(reductions.reduce_scatter)
    Reduce_scatter_block, Ireduce_scatter_block, Reduce_scatter_block_init = modes(
        reductions.reduce_scatter_block
    )

    def Barrier(self) -> None:
        try:
            self._impl.blocking.barrier()
        except MismatchError as found:
            raise mismatch(found) from None

    barrier = Barrier

    def Bcast(self, buf: Spec, root: int = 0) -> None:
        x = bare(buf)
        if x is None or _attempt(self._impl.blocking.bcast, x, root=root) is _REFUSED:
            self._general_bcast(buf, root)

    def Gather(self, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> None:
        impl = self._impl
        x, out = bare(sendbuf), bare(recvbuf, impl.size)
        direct = x is not None and (out is not None or root != impl.rank) and not impl.inter
        if not direct or _attempt(impl.blocking.gather, x, out, root=root) is _REFUSED:
            self._general_gather(sendbuf, recvbuf, root)

    def Scatter(self, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> None:
        impl = self._impl
        x, out = bare(sendbuf, impl.size), bare(recvbuf)
        direct = out is not None and (x is not None or root != impl.rank) and not impl.inter
        if not direct or _attempt(impl.blocking.scatter, x, out, root=root) is _REFUSED:
            self._general_scatter(sendbuf, recvbuf, root)

    def Allgather(self, sendbuf: Spec, recvbuf: Spec) -> None:
        impl = self._impl
        x, out = bare(sendbuf), bare(recvbuf, impl.partners)
        if x is None or out is None or _attempt(impl.blocking.allgather, x, out) is _REFUSED:
            self._general_allgather(sendbuf, recvbuf)

    def Alltoall(self, sendbuf: Spec, recvbuf: Spec) -> None:
        impl = self._impl
        out = bare(recvbuf, impl.partners)
        x = out if sendbuf is IN_PLACE and not impl.inter else bare(sendbuf, impl.partners)
        if x is None or out is None or _attempt(impl.blocking.alltoall, x, out) is _REFUSED:
            self._general_alltoall(sendbuf, recvbuf)

    def Allgatherv(self, sendbuf: Spec, recvbuf: Spec) -> None:
        x, (out, counts, displs) = bare(sendbuf), bare_table(recvbuf)
        run = self._impl.blocking.allgatherv
        if (
            x is None
            or out is None
            or _attempt(run, x, out, counts=counts, displs=displs) is _REFUSED
        ):
            self._general_allgatherv(sendbuf, recvbuf)

    def Alltoallv(self, sendbuf: Spec, recvbuf: Spec) -> None:
        (x, counts, displs), (out, theirs, places) = bare_table(sendbuf), bare_table(recvbuf)
        run = self._impl.blocking.alltoallv
        if (
            x is None
            or out is None
            or _REFUSED
            is _attempt(run, x, counts, out, displs=displs, recv_counts=theirs, recv_displs=places)
        ):
            self._general_alltoallv(sendbuf, recvbuf)

    def Reduce(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM, root: int = 0) -> None:
        impl, ufunc = self._impl, type(op) is Op and op._impl.ufunc
        x, out = bare(sendbuf), bare(recvbuf)
        direct = (
            ufunc and x is not None and (out is not None or root != impl.rank) and not impl.inter
        )
        if not direct or _attempt(impl.blocking.reduce, x, out, op=ufunc, root=root) is _REFUSED:
            self._general_reduce(sendbuf, recvbuf, op, root)

    def Allreduce(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> None:
        impl, out = self._impl, bare(recvbuf)
        x = out if sendbuf is IN_PLACE and not impl.inter else bare(sendbuf)
        if x is not None and out is not None and type(op) is Op and (ufunc := op._impl.ufunc):
            try:  # `_attempt` written out, since passing on a keyword shows in a short call
                impl.blocking.allreduce(x, out, op=ufunc)
                return
            except MismatchError as found:
                raise mismatch(found) from None
            except (TypeError, ValueError):
                pass
        self._general_allreduce(sendbuf, recvbuf, op)

    def Iallreduce(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> Request:
        impl, out = self._impl, bare(recvbuf)
        x = out if sendbuf is IN_PLACE and not impl.inter else bare(sendbuf)
        if x is not None and out is not None and type(op) is Op and (ufunc := op._impl.ufunc):
            request = _attempt(impl.collectives(NONBLOCKING).allreduce, x, out, op=ufunc)
            if request is not _REFUSED:
                return request_for(Pending(request))
        return self._general_iallreduce(sendbuf, recvbuf, op)


def _attempt(collective: Callable[..., Any], *args: object, **named: object) -> Any:
    try:
        return collective(*args, **named)
    except MismatchError as found:
        raise mismatch(found) from None
    except (TypeError, ValueError):
        return _REFUSED
