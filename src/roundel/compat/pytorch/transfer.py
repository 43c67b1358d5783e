"""Describe one call of PyTorch's, which may be several of Roundel's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ...engine.native import Buffer
from ...runtime import forms, messages
from ...runtime.calls import SOURCE, TARGET, Arguments, Call, Cutting, Gives, Mode, Side
from ...runtime.group import Group
from ...runtime.operators import resolve
from ...runtime.part import Part
from ...runtime.tensors import numpy_dtype
from .errors import translate
from .tensors import buffer_of, stage

Data = Tensor | Sequence[Tensor]
"""One tensor that is cut into a side's blocks, or one for each block."""

_IN_PLACE = "allreduce", "reduce"
"""These have one argument for their input and their output."""


class Transfer:
    """Collects the calls, and what is left to do once they have ended."""

    def __init__(self, group: Group, mode: Mode) -> None:
        self.group, self.mode, self.ranks = group, mode, len(group.members)
        self.calls: list[Call] = []
        self.prefix = ""
        """Of the calls' names."""
        self.repeats = True
        """Whether the engine would make the same call of any such tensors."""
        self.after: list[Callable[[], object]] = []
        """Copies of staged results into their tensors."""
        self.last: tuple[Callable[[], object], ...] = ()
        """Steps that need the results in their tensors."""
        self.earlier: Sequence[Any] = ()
        """Works that must end before this call does. Its failure is not theirs."""

    @property
    def is_plain(self) -> bool:
        return (
            self.repeats and len(self.calls) == 1 and not (self.after or self.last or self.earlier)
        )

    def collective(
        self,
        name: str,
        input: Data,
        output: Data,
        *,
        root: int = 0,
        op: np.ufunc | None = None,
        counts: tuple[list[int], list[int]] | None = None,
    ) -> None:
        """A side that this rank lacks is ignored. `counts` are in elements."""
        part = Part(self.group, name, self.mode, root, self.prefix + name)
        source, target = (side and _flat(side) for side in (part.source, part.target))
        used = [data for data, side in ((input, source), (output, target)) if side]
        dtype = _dtype_of(
            [t for data in used for t in ([data] if isinstance(data, Tensor) else data)]
        )
        x = out = None
        if target:
            out = self._data(output, target, reads=input is output and name in _IN_PLACE)
        if source and input is output and name in _IN_PLACE:
            source = source._replace(origin=TARGET)
            out = out or self._data(input, source)
        elif source:
            x = self._data(input, source)
        action = part.exchange(
            dtype, (), None if op is None or dtype is None else resolve(op, dtype)
        )
        sent, received = counts or (None, None)
        self._add(
            action._replace(source=source, target=target), Arguments(x, sent, None, out, received)
        )

    def send(self, tensor: Tensor, dest: int, tag: int) -> None:
        action = messages.message(self.group, forms.plan_for(numpy_dtype(tensor.dtype), ()), None)
        envelope = messages.destination(self.group, dest, tag)
        self._add(action, Arguments(self._data(tensor, Side(SOURCE)), **envelope))

    def receive(self, tensor: Tensor, source: int | None, tag: int) -> None:
        action = messages.message(self.group, None, forms.plan_for(numpy_dtype(tensor.dtype), ()))
        envelope = messages.origin(self.group, source, tag)
        self._add(
            action, Arguments(target=self._data(tensor, Side(TARGET, writes=True)), **envelope)
        )

    def finish(self) -> None:
        for step in (*self.after, *self.last):
            step()
        for work in self.earlier:
            work.wait()

    def _add(self, action: Any, arguments: Arguments) -> None:
        self.calls.append(Call(action, arguments, self.mode, Gives.TARGET, errors=translate))

    def _data(self, data: Data, side: Side, reads: bool = False) -> Any:
        if isinstance(data, Tensor):
            return self._buffer(
                data, side.cuts > 1 or side.cutting > Cutting.FLAT, side.writes, reads
            )
        return tuple([self._buffer(tensor, False, side.writes, reads) for tensor in data])

    def _buffer(self, tensor: Tensor, cut: bool, writes: bool, reads: bool) -> Buffer:
        if buffer := buffer_of(tensor, cut):
            return buffer
        self.repeats = False
        buffer, mirror = stage(tensor, reads or not writes)
        if writes:
            self.after.append(mirror.upload)
        return buffer


def _flat(side: Side) -> Side:
    """PyTorch's calls ignore shapes, and fill their outputs."""
    return side._replace(cutting=Cutting.FLAT if side.cutting is Cutting.EVEN else Cutting.FILLING)


def _dtype_of(tensors: list[Tensor]) -> np.dtype[Any] | None:
    for tensor in tensors:
        if tensor.dtype != tensors[0].dtype:
            first, other = (numpy_dtype(each.dtype) for each in (tensors[0], tensor))
            raise TypeError(f"the tensors must have one dtype, but have {first} and {other}")
    return numpy_dtype(tensors[0].dtype) if tensors else None
