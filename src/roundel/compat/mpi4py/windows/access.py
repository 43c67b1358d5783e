"""A window's calls that move data. Each is complete when it returns."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....runtime.arrays import Array
from ..base.constants import ERR_OP, ERR_TRUNCATE, ERR_TYPE, ERR_WIN, PROC_NULL
from ..base.errors import error
from ..collectives.ops import NO_OP, REPLACE, SUM, Op
from ..datatypes.specs import Block, Spec, block_of
from ..groups.comm_base import HandleWithHandler
from ..messages.extras import idle_request
from ..messages.requests import Request
from .memory import WinImpl


class Access(HandleWithHandler[WinImpl], null="WIN_NULL", invalid=ERR_WIN):
    def Put(self, origin: Spec, target_rank: int, target: Any = None) -> None:
        if (rank := self._impl.check_rank(target_rank)) != PROC_NULL:
            block = block_of(origin, False)
            _write(self._impl.target(rank, target, block), _read(block))

    def Get(self, origin: Spec, target_rank: int, target: Any = None) -> None:
        if (rank := self._impl.check_rank(target_rank)) != PROC_NULL:
            block = block_of(origin, True)
            _write(block, _read(self._impl.target(rank, target, block)))

    def Accumulate(self, origin: Spec, target_rank: int, target: Any = None, op: Op = SUM) -> None:
        if (rank := self._impl.check_rank(target_rank)) != PROC_NULL:
            self._accumulate(block_of(origin, False), None, rank, target, op)

    def Get_accumulate(
        self, origin: Spec, result: Spec, target_rank: int, target: Any = None, op: Op = SUM
    ) -> None:
        if (rank := self._impl.check_rank(target_rank)) != PROC_NULL:
            old = block_of(result, True)
            self._accumulate(old if op == NO_OP else block_of(origin, False), old, rank, target, op)

    def Fetch_and_op(
        self, origin: Spec, result: Spec, target_rank: int, target_disp: int = 0, op: Op = SUM
    ) -> None:
        if (rank := self._impl.check_rank(target_rank)) != PROC_NULL:
            old = _single(result, "result", True)
            new = old if op == NO_OP else _single(origin, "origin", False, old)
            self._accumulate(new, old, rank, target_disp, op)

    def Compare_and_swap(
        self, origin: Spec, compare: Spec, result: Spec, target_rank: int, target_disp: int = 0
    ) -> None:
        if (rank := self._impl.check_rank(target_rank)) == PROC_NULL:
            return
        old = _single(result, "result", True)
        new = _single(origin, "origin", False, old)
        expected = _read(_single(compare, "compare", False, old)).tobytes()
        there = self._impl.target(rank, target_disp, new)

        def swap() -> Array:
            found = _read(there).copy()
            if found.tobytes() == expected:
                _write(there, _read(new))
            return found

        _write(old, self._impl.locks.latched(rank, swap))

    def Rput(self, origin: Spec, target_rank: int, target: Any = None) -> Request:
        Access.Put(self, origin, target_rank, target)
        return Request._of(idle_request())

    def Rget(self, origin: Spec, target_rank: int, target: Any = None) -> Request:
        Access.Get(self, origin, target_rank, target)
        return Request._of(idle_request())

    def Raccumulate(
        self, origin: Spec, target_rank: int, target: Any = None, op: Op = SUM
    ) -> Request:
        Access.Accumulate(self, origin, target_rank, target, op)
        return Request._of(idle_request())

    def Rget_accumulate(
        self, origin: Spec, result: Spec, target_rank: int, target: Any = None, op: Op = SUM
    ) -> Request:
        Access.Get_accumulate(self, origin, result, target_rank, target, op)
        return Request._of(idle_request())

    def _accumulate(self, new: Block, old: Block | None, rank: int, target: Any, op: Op) -> None:
        there, how = self._impl.target(rank, target, new), Op._impl_of(op)
        if how.on_buffers:
            raise error(ERR_OP, "a window takes only the predefined operators")
        _check_room(new.nbytes, there)
        if old:
            _check_room(there.nbytes, old)
        operand, function = _read(new), None
        if op not in (NO_OP, REPLACE):
            function, dtype = how.bound(there.kind)
            if new.nbytes and new.kind.item != dtype:
                raise error(ERR_TYPE, f"the origin holds {new.kind.item}, but the target {dtype}")

        def apply() -> Array:
            found, value = _read(there).copy(), operand
            if function and len(operand):
                assert callable(function)
                with np.errstate(all="ignore"):
                    result = function(operand.view(dtype), found[: len(operand)].view(dtype))
                value = result.astype(dtype, copy=False).view(np.uint8)
            if op != NO_OP:
                _write(there, value)
            return found

        found = self._impl.locks.latched(rank, apply)
        if old:
            _write(old, found)


def _single(spec: Spec, name: str, writable: bool, like: Block | None = None) -> Block:
    block = block_of(spec, writable)
    if block.count != 1:
        raise ValueError(f"{name} must be a single element, not {block.count}")
    if like and like.kind.item != block.kind.item:
        raise ValueError(f"mismatch in the datatypes of {name} and result")
    return block


def _in_one_piece(block: Block) -> Array | None:
    typemap, end = block.kind.typemap, block.start + block.nbytes
    is_plain = (
        typemap.dense and not typemap.true_lb and 0 <= block.start <= end <= len(block.memory)
    )
    return block.memory[block.start : end] if is_plain else None


def _read(block: Block) -> Array:
    piece = _in_one_piece(block)
    return block.buffer.packed() if piece is None else piece


def _write(block: Block, data: Array) -> None:
    """As in a receive, the data may be shorter than the block."""
    _check_room(len(data), block)
    if (piece := _in_one_piece(block)) is not None:
        piece[: len(data)] = data
    elif len(data) == block.nbytes:
        block.buffer.unpack(data)
    elif len(data):
        block.buffer.unpack(np.concatenate([data, block.buffer.packed()[len(data) :]]))


def _check_room(nbytes: int, block: Block) -> None:
    if nbytes > block.nbytes:
        room = f"{block.count} of {block.kind.name or 'the datatype'}"
        raise error(ERR_TRUNCATE, f"{nbytes} bytes don't fit into {room}, which are {block.nbytes}")
