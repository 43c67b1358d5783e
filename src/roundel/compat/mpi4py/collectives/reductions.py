"""The buffer collectives that reduce. `calls.modes` makes methods of them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ....runtime.calls import SOURCE, TARGET, Call, Cutting, Mode, Side
from ....runtime.operators import resolve
from ....runtime.part import Part
from ..base.handles import integers
from ..datatypes.remarks import is_misread
from ..datatypes.specs import Block, Spec, block_of
from ..groups.comm_base import CommImpl
from .calls import Data, call_of, in_place
from .ops import SUM, Op, check_alike


def allreduce(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> Call:
    return _alike(impl, Part(impl.group, "allreduce", mode), sendbuf, recvbuf, op)


def scan(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> Call:
    return _alike(impl, Part(impl.group, "scan", mode), sendbuf, recvbuf, op)


def exscan(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> Call:
    return _alike(impl, Part(impl.group, "exscan", mode), sendbuf, recvbuf, op)


def reduce(
    impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec, op: Op = SUM, root: int = 0
) -> Call:
    part = Part(impl.group, "reduce", mode, impl.root(root))
    if part.source and part.target:
        return _alike(impl, part, sendbuf, recvbuf, op)
    if not (side := part.source or part.target):
        return call_of(part.exchange(), mode, None, None, False)
    block = _block(sendbuf, False) if part.source else _block(recvbuf, True)
    data = Data(block.buffer, side)
    return _reducing(part, block, op, part.source and data, part.target and data)


def reduce_scatter_block(
    impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec, op: Op = SUM
) -> Call:
    part, size = Part(impl.group, "reduce_scatter", mode), impl.size
    if in_place(impl, sendbuf):
        block = _block(recvbuf, True, size)
        whole = Data(block.buffer, Side(TARGET, size, writes=True))
        return _reducing(part, block, op, whole, whole.block(0))
    sent, received = _block(sendbuf, False, size), _block(recvbuf, True)
    check_alike(sent, received, sent.count // size)
    if impl.inter:  # there the count need only divide by this group's size
        return _across(impl, mode, sent, received, impl.rank * received.count, op)
    return _reducing(part, sent, op, Data(sent.buffer, Side(SOURCE, size)), _output(received))


def reduce_scatter(
    impl: CommImpl,
    mode: Mode,
    sendbuf: Spec,
    recvbuf: Spec,
    recvcounts: Sequence[int] | None = None,
    op: Op = SUM,
) -> Call:
    received, stays = _block(recvbuf, True), in_place(impl, sendbuf)
    sent = received if stays else _block(sendbuf, False)
    if recvcounts is None and stays:
        raise ValueError("Reduce_scatter needs recvcounts to work in place")
    repeats = recvcounts is not None and not stays
    if recvcounts is None:
        local = impl.group.local
        recvcounts = impl.maker.ask_all("reduce_scatter sizes", received.count)[
            local.start : local.stop
        ]
    counts = integers(recvcounts, impl.size, "recvcounts")
    if min(counts) < 0:
        raise ValueError(f"recvcounts has the negative entry {min(counts)}")
    if sum(counts) != sent.count:
        raise ValueError(f"recvcounts add up to {sum(counts)}, but there are {sent.count} elements")
    received = sent.part(0, counts[impl.rank]) if stays else received
    check_alike(sent, received, counts[impl.rank])
    starts = list(accumulate(counts, initial=0))
    if impl.inter:
        return _across(impl, mode, sent, received, starts[impl.rank], op)
    blocks = tuple(
        sent.part(start, count).buffer for start, count in zip(starts, counts, strict=False)
    )
    whole = Data(blocks, Side(SOURCE, impl.size, Cutting.FILLING))
    call = _reducing(Part(impl.group, "reduce_scatterv", mode), sent, op, whole, _output(received))
    return call if repeats else call._replace(repeats=False)


def _across(impl: CommImpl, mode: Mode, sent: Block, received: Block, first: int, op: Op) -> Call:
    """A group doesn't know the other's counts, so the two swap their whole reductions."""
    part = Part(impl.group, "allreduce", mode, label="reduce_scatterv")
    total = np.empty(sent.nbytes, np.uint8)
    own = total[first * sent.kind.typemap.size :]
    sides = Data(sent.buffer, Side(SOURCE)), Data(total, Side(TARGET, writes=True))
    call = _reducing(part, sent, op, *sides)
    return call._replace(after=(lambda _: received.buffer.unpack(own),))


def _alike(impl: CommImpl, part: Part, sendbuf: Spec, recvbuf: Spec, op: Op) -> Call:
    received = _block(recvbuf, True)
    source = target = _output(received)
    if not in_place(impl, sendbuf):
        check_alike(sent := _block(sendbuf, False), received)
        source = Data(sent.buffer, Side(SOURCE))
    return _reducing(part, received, op, source, part.target and target)


def _reducing(part: Part, sample: Block, op: Op, sent: Data | None, received: Data | None) -> Call:
    how = Op._impl_of(op)
    function, dtype = how.bound(sample.kind)
    action = part.exchange(dtype, (), resolve(function, dtype))
    # A call that has warned isn't remembered, so that each line that makes it gets the warning.
    repeats = part.repeats and not (how.on_buffers or sample.is_misread)
    return call_of(action, part.mode, sent, received, repeats)


def _block(spec: Spec, writable: bool, blocks: int = 1) -> Block:
    block = block_of(spec, writable, blocks, any_array=True)
    block.is_misread = is_misread(spec, block)
    return block


def _output(block: Block) -> Data:
    return Data(block.buffer, Side(TARGET, writes=True))
