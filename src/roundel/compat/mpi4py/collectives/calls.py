"""Hand a collective's buffers to `comm` as plain bytes, and make its method for each mode."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, Concatenate, ParamSpec

import numpy as np

from ....errors import MismatchError
from ....runtime.arrays import Array
from ....runtime.group import Mode
from ..base.errors import mismatch
from ..base.info import INFO_NULL, Info
from ..datatypes.specs import Block, Table
from ..groups.comm_base import CommBase, CommImpl
from ..messages.pending import Pending
from ..messages.requests import Prequest, Request, request_for
from ..messages.transfers import BLOCKING, NONBLOCKING, PERSISTENT

P = ParamSpec("P")
Cut = tuple[Array, list[int], list[int] | None]
"""Memory, and the lengths and the offsets of its blocks."""


class Call:
    """One collective call. Blocks with gaps travel through packed copies."""

    __slots__ = ("after", "before", "impl", "mode", "run")

    def __init__(self, impl: CommImpl, mode: Mode) -> None:
        self.impl, self.mode = impl, mode
        self.run = impl.blocking if mode is BLOCKING else impl.collectives(mode)
        self.before: list[Callable[[], object]] = []
        self.after: list[Callable[[], object]] = []

    def source(self, block: Block, copy: bool = False) -> Array:
        if block.array is not None and not copy:
            return block.array
        return self._filled(block, np.empty(block.nbytes, np.uint8))

    def target(self, block: Block) -> Array:
        if block.array is not None:
            return block.array
        return self._emptied(block, np.empty(block.nbytes, np.uint8))

    def sources(self, table: Table) -> Cut:
        return self._cut(table, self._filled)

    def targets(self, table: Table) -> Cut:
        return self._cut(table, self._emptied)

    def apart(
        self, sent: Sequence[Block], received: Sequence[Block], copy: bool = False
    ) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        """An array for each block."""
        return tuple(self.source(block, copy) for block in sent), tuple(map(self.target, received))

    def pending(self, request: Any) -> Pending:
        pending = Pending(request, self.mode is PERSISTENT)
        pending.before, pending.after = self.before, self.after
        return pending

    def _cut(self, table: Table, stage: Callable[[Block, Array], Array]) -> Cut:
        if direct := table.in_bytes():
            return table.memory, *direct
        blocks = table.blocks()
        lengths = [block.nbytes for block in blocks]
        packed = np.empty(sum(lengths), np.uint8)
        for block, end in zip(blocks, accumulate(lengths), strict=True):
            stage(block, packed[end - block.nbytes : end])
        return packed, lengths, None

    def _filled(self, block: Block, packed: Array) -> Array:
        if self.mode is PERSISTENT:
            self.before.append(partial(block.pack, packed))
        else:
            block.pack(packed)
        return packed

    def _emptied(self, block: Block, packed: Array) -> Array:
        self.after.append(partial(block.unpack, packed))
        return packed


def in_mode(
    mode: Mode, start: Callable[..., object], impl: CommImpl, *args: Any, **named: Any
) -> Any:
    """Run `start(call, ...)`, which returns the engine's request unless it blocks."""
    call = Call(impl, mode)
    try:
        request = start(call, *args, **named)
    except MismatchError as found:
        raise mismatch(found) from None
    if mode is not BLOCKING:
        return request_for(call.pending(request))
    for step in call.after:
        step()
    return None


def modes(
    start: Callable[Concatenate[Call, P], object],
) -> tuple[
    Callable[Concatenate[Any, P], None],
    Callable[Concatenate[Any, P], Request],
    Callable[..., Prequest],
]:
    """The blocking, non-blocking and persistent methods of a collective that is defined once."""
    _, *parameters = inspect.signature(start).parameters.values()

    def blocking(self: CommBase, /, *args: Any, **named: Any) -> Any:
        return in_mode(BLOCKING, start, self._impl, *args, **named)

    def nonblocking(self: CommBase, /, *args: Any, **named: Any) -> Any:
        return in_mode(NONBLOCKING, start, self._impl, *args, **named)

    def persistent(self: CommBase, /, *args: Any, info: Info = INFO_NULL, **named: Any) -> Any:
        if len(args) == len(parameters) + 1:
            args, info = args[:-1], args[-1]
        Info._impl_of(info)
        return in_mode(PERSISTENT, start, self._impl, *args, **named)

    kind, name = inspect.Parameter.POSITIONAL_OR_KEYWORD, start.__name__
    shared = [inspect.Parameter("self", kind), *parameters]
    hints = inspect.Parameter("info", kind, default=INFO_NULL)
    for method, title, shown in [
        (blocking, name.capitalize(), shared),
        (nonblocking, f"I{name}", shared),
        (persistent, f"{name.capitalize()}_init", [*shared, hints]),
    ]:
        method.__name__ = method.__qualname__ = title
        vars(method)["__signature__"] = inspect.Signature(shown)
    return blocking, nonblocking, persistent
