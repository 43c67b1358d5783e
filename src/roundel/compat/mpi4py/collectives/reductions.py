"""The buffer collectives that reduce. `calls.modes` makes methods of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....runtime.operators import OpLike
from ..base.handles import integers
from ..datatypes.specs import Block, Spec, block_of
from .calls import Call
from .movement import in_place
from .ops import SUM, Op, check_alike


def allreduce(call: Call, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> object:
    x, out, how = _operands(call, *_alike(call, sendbuf, recvbuf), op)
    return call.run.allreduce(x, out, op=how)


def reduce(call: Call, sendbuf: Spec, recvbuf: Spec, op: Op = SUM, root: int = 0) -> object:
    where, is_root, trades = call.impl.role(root)
    sent: Block | None
    received: Block | None
    if is_root and trades:
        sent, received = _alike(call, sendbuf, recvbuf)
    else:
        sent = block_of(sendbuf, False) if trades else None
        received = block_of(recvbuf, True) if is_root else None
    x, out, how = _operands(call, sent, received, op)
    return call.run.reduce(x, out, op=how, root=where)


def scan(call: Call, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> object:
    x, out, how = _operands(call, *_alike(call, sendbuf, recvbuf), op)
    return call.run.scan(x, out, op=how)


def exscan(call: Call, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> object:
    sent, received = _alike(call, sendbuf, recvbuf)
    x, out, how = _operands(call, sent, received if call.impl.rank else None, op)
    return call.run.exscan(x, out, op=how)


def reduce_scatter_block(call: Call, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> object:
    size = call.impl.size
    if in_place(call, sendbuf):
        sent = block_of(recvbuf, True, size)
        received = sent.part(0, sent.count // size)
    else:
        sent, received = block_of(sendbuf, False, size), block_of(recvbuf, True)
        check_alike(sent, received, sent.count // size)
    if call.impl.inter:  # there the count need only divide by this group's size
        return _scattered(call, sent, received, [received.count] * size, op)
    x, out, how = _operands(call, sent, received, op)
    return call.run.reduce_scatter(x, out, op=how)


def reduce_scatter(
    call: Call, sendbuf: Spec, recvbuf: Spec, recvcounts: Sequence[int] | None = None, op: Op = SUM
) -> object:
    impl, received = call.impl, block_of(recvbuf, True)
    stays = in_place(call, sendbuf)
    sent = received if stays else block_of(sendbuf, False)
    if recvcounts is None and stays:
        raise ValueError("Reduce_scatter needs recvcounts to work in place")
    if recvcounts is None:
        local = impl.group.local
        everyone = impl.communicator._ask_all("reduce_scatter sizes", received.count)
        recvcounts = everyone[local.start : local.stop]
    counts = integers(recvcounts, impl.size, "recvcounts")
    if sum(counts) != sent.count:
        raise ValueError(f"recvcounts add up to {sum(counts)}, but there are {sent.count} elements")
    if stays:
        received = sent.part(0, max(counts[impl.rank], 0))
    check_alike(sent, received, counts[impl.rank])
    return _scattered(call, sent, received, counts, op)


def _scattered(call: Call, sent: Block, received: Block, counts: list[int], op: Op) -> object:
    x, out, how = _operands(call, sent, received, op)
    items = len(x) // (sent.count or 1)  # a derived type may hold several
    return call.run.reduce_scatterv(x, [count * items for count in counts], out, op=how)


def _alike(call: Call, sendbuf: Spec, recvbuf: Spec) -> tuple[Block, Block]:
    received = block_of(recvbuf, True)
    sent = received if in_place(call, sendbuf) else block_of(sendbuf, False)
    check_alike(sent, received)
    return sent, received


def _operands(
    call: Call, sent: Block | None, received: Block | None, op: Op
) -> tuple[Any, Any, OpLike]:
    """The arrays and the operator that `comm` takes."""
    sample, impl = sent or received, Op._impl_of(op)
    if sample is None:
        return None, None, "sum"
    how, dtype = impl.bound(sample.kind)
    x = sent and call.source(sent).view(dtype)
    return x, received and call.target(received).view(dtype), how
