"""The buffer collectives of a communicator.

The commonest hand bare arrays straight to `comm`, where a repeated call skips Python. It refuses
what it can't take before it sends anything, and then the general way takes over.
"""

from __future__ import annotations

from numpy import ndarray

from ...errors import MismatchError
from . import movers, reductions
from .calls import modes
from .cores import CommBase
from .errors import mismatch
from .memory import IN_PLACE
from .ops import SUM, Op
from .specs import Spec


class Collectives(CommBase):
    _barrier, Ibarrier, Barrier_init = modes(movers.barrier)
    _bcast, Ibcast, Bcast_init = modes(movers.bcast)
    Gather, Igather, Gather_init = modes(movers.gather)
    Gatherv, Igatherv, Gatherv_init = modes(movers.gatherv)
    Scatter, Iscatter, Scatter_init = modes(movers.scatter)
    Scatterv, Iscatterv, Scatterv_init = modes(movers.scatterv)
    _allgather, Iallgather, Allgather_init = modes(movers.allgather)
    Allgatherv, Iallgatherv, Allgatherv_init = modes(movers.allgatherv)
    _alltoall, Ialltoall, Alltoall_init = modes(movers.alltoall)
    Alltoallv, Ialltoallv, Alltoallv_init = modes(movers.alltoallv)
    Alltoallw, Ialltoallw, Alltoallw_init = modes(movers.alltoallw)
    Reduce, Ireduce, Reduce_init = modes(reductions.reduce)
    _allreduce, Iallreduce, Allreduce_init = modes(reductions.allreduce)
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
        if type(buf) is ndarray:
            try:
                self._core.blocking.bcast(buf, root=root)
                return
            except MismatchError as found:
                raise mismatch(found) from None
            except (TypeError, ValueError):
                pass
        self._bcast(buf, root)

    def Allgather(self, sendbuf: Spec, recvbuf: Spec) -> None:
        if type(sendbuf) is type(recvbuf) is ndarray:
            try:
                self._core.blocking.allgather(sendbuf, recvbuf)
                return
            except MismatchError as found:
                raise mismatch(found) from None
            except (TypeError, ValueError):
                pass
        self._allgather(sendbuf, recvbuf)

    def Alltoall(self, sendbuf: Spec, recvbuf: Spec) -> None:
        x = recvbuf if sendbuf is IN_PLACE and not self._core.inter else sendbuf
        if type(x) is type(recvbuf) is ndarray:
            try:
                self._core.blocking.alltoall(x, recvbuf)
                return
            except MismatchError as found:
                raise mismatch(found) from None
            except (TypeError, ValueError):
                pass
        self._alltoall(sendbuf, recvbuf)

    def Allreduce(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> None:
        x = recvbuf if sendbuf is IN_PLACE and not self._core.inter else sendbuf
        if type(x) is type(recvbuf) is ndarray and type(op) is Op and (ufunc := op._core.ufunc):
            try:
                self._core.blocking.allreduce(x, recvbuf, op=ufunc)
                return
            except MismatchError as found:
                raise mismatch(found) from None
            except (TypeError, ValueError):
                pass
        self._allreduce(sendbuf, recvbuf, op)
