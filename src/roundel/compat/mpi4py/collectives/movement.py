"""The buffer collectives that only move data. `calls.modes` makes methods of them."""

from __future__ import annotations

import numpy as np

from ....runtime.arrays import Array
from ....runtime.calls import Description
from ..base.constants import ERR_BUFFER
from ..base.errors import error
from ..datatypes.memory import IN_PLACE
from ..datatypes.specs import Block, Spec, Table, block_of, blocks_of
from .calls import Call


def in_place(call: Call, spec: Spec) -> bool:
    """mpi4py takes None for IN_PLACE, and so too a specification that starts with it."""
    if isinstance(spec, list | tuple) and spec and spec[0] is IN_PLACE:
        spec = IN_PLACE
    if spec is not IN_PLACE and spec is not None:
        return False
    if call.impl.inter:
        raise error(ERR_BUFFER, "an inter-communicator has no IN_PLACE")
    return True


def barrier(call: Call) -> object:
    return call.run.barrier()


def bcast(call: Call, buf: Spec, root: int = 0) -> object:
    where, is_root, trades = call.impl.role(root)
    if is_root:
        return call.run.bcast(call.source(block_of(buf, False)), root=where)
    return call.run.bcast(call.target(block_of(buf, True)) if trades else None, root=where)


def gather(call: Call, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> object:
    where, is_root, trades = call.impl.role(root)
    whole = block_of(recvbuf, True, call.impl.partners) if is_root else None
    x = _contribution(call, sendbuf, whole) if trades else None
    return call.run.gather(x, whole and call.target(whole), root=where)


def gatherv(call: Call, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> object:
    where, is_root, trades = call.impl.role(root)
    table = Table(recvbuf, True, call.impl.partners) if is_root else None
    x = _contribution(call, sendbuf, table) if trades else None
    out, counts, displs = call.targets(table) if table else (None, None, None)
    return call.run.gatherv(x, out, counts=counts, displs=displs, root=where)


def scatter(call: Call, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> object:
    where, is_root, trades = call.impl.role(root)
    whole = block_of(sendbuf, False, call.impl.partners) if is_root else None
    out = _share(call, recvbuf, whole) if trades else None
    return call.run.scatter(whole and call.source(whole), out, root=where)


def scatterv(call: Call, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> object:
    where, is_root, trades = call.impl.role(root)
    table = Table(sendbuf, False, call.impl.partners) if is_root else None
    out = _share(call, recvbuf, table) if trades else None
    x, counts, displs = call.sources(table) if table else (None, None, None)
    return call.run.scatterv(x, counts, out, displs=displs, root=where)


def allgather(call: Call, sendbuf: Spec, recvbuf: Spec) -> object:
    whole = block_of(recvbuf, True, call.impl.partners)
    return call.run.allgather(_contribution(call, sendbuf, whole), call.target(whole))


def allgatherv(call: Call, sendbuf: Spec, recvbuf: Spec) -> object:
    table = Table(recvbuf, True, call.impl.partners)
    x = _contribution(call, sendbuf, table)
    out, counts, displs = call.targets(table)
    return call.run.allgatherv(x, out, counts=counts, displs=displs)


def alltoall(call: Call, sendbuf: Spec, recvbuf: Spec) -> object:
    received = block_of(recvbuf, True, call.impl.partners)
    sent = received if in_place(call, sendbuf) else block_of(sendbuf, False, call.impl.partners)
    return call.run.alltoall(call.source(sent), call.target(received))


def alltoallv(call: Call, sendbuf: Spec, recvbuf: Spec) -> object:
    received = Table(recvbuf, True, call.impl.partners)
    sent = received if in_place(call, sendbuf) else Table(sendbuf, False, call.impl.partners)
    x, counts, displs = call.sources(sent)
    out, recv_counts, recv_displs = call.targets(received)
    return call.run.alltoallv(
        x, counts, out, displs=displs, recv_counts=recv_counts, recv_displs=recv_displs
    )


def alltoallw(call: Call, sendbuf: Spec, recvbuf: Spec) -> object:
    received = blocks_of(recvbuf, True, call.impl.partners)
    copy = in_place(call, sendbuf)
    sent = received if copy else blocks_of(sendbuf, False, call.impl.partners)
    style = call.run._style._replace(label="alltoallw")
    return call.run._run(
        Description(style, "alltoallv").of_blocks(*call.apart(sent, received, copy))
    )


def _own(call: Call, whole: Block | Table) -> Block:
    if isinstance(whole, Table):
        return whole.block(call.impl.rank)
    each = whole.count // call.impl.size
    return whole.part(call.impl.rank * each, each)


def _contribution(call: Call, sendbuf: Spec, whole: Block | Table | None) -> Array:
    stays = whole is not None and in_place(call, sendbuf)
    return call.source(_own(call, whole) if whole and stays else block_of(sendbuf, False))


def _share(call: Call, recvbuf: Spec, whole: Block | Table | None) -> Array:
    if whole is None or not in_place(call, recvbuf):
        return call.target(block_of(recvbuf, True))
    own = _own(call, whole)
    if own.array is not None and own.array.flags.writeable and own.kind.layout.dense:
        return own.array
    return np.empty(own.nbytes, np.uint8)  # the block stays where it is, and this copy is dropped
