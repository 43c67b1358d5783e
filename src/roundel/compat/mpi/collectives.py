"""The buffer collectives of a communicator.

The commonest hand bare arrays straight to `comm`, where a repeated call skips Python. It refuses
what it can't take before it sends anything, and then the general way takes over.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...errors import MismatchError
from . import movers, reductions
from .calls import modes
from .cores import CommBase
from .errors import mismatch
from .memory import IN_PLACE
from .ops import SUM, Op
from .pending import Pending
from .requests import Request, request_for
from .shortcuts import bare, bare_table
from .specs import Spec
from .transfers import NONBLOCKING

_REFUSED = object()


class Collectives(CommBase):
    _general_barrier, Ibarrier, Barrier_init = modes(movers.barrier)
    _general_bcast, Ibcast, Bcast_init = modes(movers.bcast)
    _general_gather, Igather, Gather_init = modes(movers.gather)
    Gatherv, Igatherv, Gatherv_init = modes(movers.gatherv)
    _general_scatter, Iscatter, Scatter_init = modes(movers.scatter)
    Scatterv, Iscatterv, Scatterv_init = modes(movers.scatterv)
    _general_allgather, Iallgather, Allgather_init = modes(movers.allgather)
    _general_allgatherv, Iallgatherv, Allgatherv_init = modes(movers.allgatherv)
    _general_alltoall, Ialltoall, Alltoall_init = modes(movers.alltoall)
    _general_alltoallv, Ialltoallv, Alltoallv_init = modes(movers.alltoallv)
    Alltoallw, Ialltoallw, Alltoallw_init = modes(movers.alltoallw)
    _general_reduce, Ireduce, Reduce_init = modes(reductions.reduce)
    _general_allreduce, _general_iallreduce, Allreduce_init = modes(reductions.allreduce)
    Reduce_scatter, Ireduce_scatter, Reduce_scatter_init = modes(reductions.reduce_scatter)
    Reduce_scatter_block, Ireduce_scatter_block, Reduce_scatter_block_init = modes(
        reductions.reduce_scatter_block
    )

    def Barrier(self) -> None:
        try:
            self._core.blocking.barrier()
        except MismatchError as found:
            raise mismatch(found) from None

    barrier = Barrier

    def Bcast(self, buf: Spec, root: int = 0) -> None:
        x = bare(buf)
        if x is None or _attempt(self._core.blocking.bcast, x, root=root) is _REFUSED:
            self._general_bcast(buf, root)

    def Gather(self, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> None:
        core = self._core
        x, out = bare(sendbuf), bare(recvbuf, core.size)
        direct = x is not None and (out is not None or root != core.rank) and not core.inter
        if not direct or _attempt(core.blocking.gather, x, out, root=root) is _REFUSED:
            self._general_gather(sendbuf, recvbuf, root)

    def Scatter(self, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> None:
        core = self._core
        x, out = bare(sendbuf, core.size), bare(recvbuf)
        direct = out is not None and (x is not None or root != core.rank) and not core.inter
        if not direct or _attempt(core.blocking.scatter, x, out, root=root) is _REFUSED:
            self._general_scatter(sendbuf, recvbuf, root)

    def Allgather(self, sendbuf: Spec, recvbuf: Spec) -> None:
        core = self._core
        x, out = bare(sendbuf), bare(recvbuf, core.partners)
        if x is None or out is None or _attempt(core.blocking.allgather, x, out) is _REFUSED:
            self._general_allgather(sendbuf, recvbuf)

    def Alltoall(self, sendbuf: Spec, recvbuf: Spec) -> None:
        core = self._core
        out = bare(recvbuf, core.partners)
        x = out if sendbuf is IN_PLACE and not core.inter else bare(sendbuf, core.partners)
        if x is None or out is None or _attempt(core.blocking.alltoall, x, out) is _REFUSED:
            self._general_alltoall(sendbuf, recvbuf)

    def Allgatherv(self, sendbuf: Spec, recvbuf: Spec) -> None:
        x, (out, counts, displs) = bare(sendbuf), bare_table(recvbuf)
        run = self._core.blocking.allgatherv
        if (
            x is None
            or out is None
            or _attempt(run, x, out, counts=counts, displs=displs) is _REFUSED
        ):
            self._general_allgatherv(sendbuf, recvbuf)

    def Alltoallv(self, sendbuf: Spec, recvbuf: Spec) -> None:
        (x, counts, displs), (out, theirs, places) = bare_table(sendbuf), bare_table(recvbuf)
        run = self._core.blocking.alltoallv
        if (
            x is None
            or out is None
            or _REFUSED
            is _attempt(run, x, counts, out, displs=displs, recv_counts=theirs, recv_displs=places)
        ):
            self._general_alltoallv(sendbuf, recvbuf)

    def Reduce(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM, root: int = 0) -> None:
        core, ufunc = self._core, type(op) is Op and op._core.ufunc
        x, out = bare(sendbuf), bare(recvbuf)
        direct = (
            ufunc and x is not None and (out is not None or root != core.rank) and not core.inter
        )
        if not direct or _attempt(core.blocking.reduce, x, out, op=ufunc, root=root) is _REFUSED:
            self._general_reduce(sendbuf, recvbuf, op, root)

    def Allreduce(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> None:
        core, out = self._core, bare(recvbuf)
        x = out if sendbuf is IN_PLACE and not core.inter else bare(sendbuf)
        if x is not None and out is not None and type(op) is Op and (ufunc := op._core.ufunc):
            try:  # `_attempt` written out, since passing on a keyword shows in a short call
                core.blocking.allreduce(x, out, op=ufunc)
                return
            except MismatchError as found:
                raise mismatch(found) from None
            except (TypeError, ValueError):
                pass
        self._general_allreduce(sendbuf, recvbuf, op)

    def Iallreduce(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> Request:
        core, out = self._core, bare(recvbuf)
        x = out if sendbuf is IN_PLACE and not core.inter else bare(sendbuf)
        if x is not None and out is not None and type(op) is Op and (ufunc := op._core.ufunc):
            request = _attempt(core.collectives(NONBLOCKING).allreduce, x, out, op=ufunc)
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
