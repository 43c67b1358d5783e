"""The buffer collectives of a communicator."""

from __future__ import annotations

from ..groups.comm_base import CommBase
from . import movement, reductions
from .calls import modes


class Collectives(CommBase):
    Barrier, Ibarrier, Barrier_init = modes(movement.barrier)
    Bcast, Ibcast, Bcast_init = modes(movement.bcast)
    Gather, Igather, Gather_init = modes(movement.gather)
    Gatherv, Igatherv, Gatherv_init = modes(movement.gatherv)
    Scatter, Iscatter, Scatter_init = modes(movement.scatter)
    Scatterv, Iscatterv, Scatterv_init = modes(movement.scatterv)
    Allgather, Iallgather, Allgather_init = modes(movement.allgather)
    Allgatherv, Iallgatherv, Allgatherv_init = modes(movement.allgatherv)
    Alltoall, Ialltoall, Alltoall_init = modes(movement.alltoall)
    Alltoallv, Ialltoallv, Alltoallv_init = modes(movement.alltoallv)
    Alltoallw, Ialltoallw, Alltoallw_init = modes(movement.alltoallw)
    Reduce, Ireduce, Reduce_init = modes(reductions.reduce)
    Allreduce, Iallreduce, Allreduce_init = modes(reductions.allreduce)
    Reduce_scatter, Ireduce_scatter, Reduce_scatter_init = modes(reductions.reduce_scatter)
    Reduce_scatter_block, Ireduce_scatter_block, Reduce_scatter_block_init = modes(
        reductions.reduce_scatter_block
    )
    barrier = Barrier
