"""What a datatype's handle refers to: where its bytes lie, and which basic types they hold."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from ....engine.native import Buffer, TypeMap, TypeRecord, word_type_refusals
from ....runtime.arrays import Array
from ..base.constants import ERR_ARG, ERR_BUFFER, ERR_COUNT, ERR_TYPE
from ..base.errors import Error, error
from ..base.handles import Labelled
from . import buffers
from .memory import address, allocation_of

_LOWEST_ADDRESS = 4096


class TooShort(Error, ValueError):
    """mpi4py would touch the memory past the buffer."""


def refusal(counts: list[int] | int | None) -> Exception:
    """Why there is no type map with these counts."""
    least = min(counts) if isinstance(counts, list) else counts or 0
    if least < 0:
        return error(ERR_COUNT, f"a datatype can't have the count {least}")
    return error(ERR_ARG, "this datatype would reach beyond any address")


word_type_refusals(refusal)


class TypeImpl(TypeRecord, Labelled):
    """A type map, and the call that made it."""

    code = external = ""
    """A basic type's code, and its dtype in "external32", where `dtype` doesn't give them."""
    of_array = False
    """Whether it stands for a dtype that MPI has no name for."""

    def _refuse_use(self) -> NoReturn:
        raise error(ERR_TYPE, "this datatype needs Commit() before it is used")

    def reach(self, count: int) -> tuple[int, int]:
        """The first byte that `count` elements touch, and the end of the last."""
        first, last = self.typemap.true_lb, (count - 1) * self.typemap.extent
        return first + min(last, 0), first + self.typemap.true_extent + max(last, 0)

    def buffer(self, memory: Array, start: int, count: int) -> Buffer:
        """`count` elements, from `start` bytes into some memory."""
        layout = self.layout
        if count and self.typemap.size:
            low, high = self.reach(count)
            if start + low < 0 or start + high > len(memory):
                self._check_beyond(memory, start + low, start + high, count)
        return Buffer(memory, address(memory) + start, count, layout)

    def _check_beyond(self, memory: Array, low: int, high: int, count: int) -> None:
        """MPI takes a buffer as an address, so a slice may stand for more of the array under it.

        A displacement that was given in bytes may even lead into another object.
        """
        base, span = address(memory), allocation_of(memory)
        by_address = any(impl.combiner.startswith(("H", "STRUCT")) for impl in self._lineage())
        if span is None or (by_address and buffers.addresses_taken):
            span = _LOWEST_ADDRESS, 2**63
        if base + low < span[0] or base + high > span[1]:
            cause = f"{count} of this datatype span the bytes {low} to {high}"
            raise error(ERR_BUFFER, f"{cause}, but the buffer has {len(memory)}", TooShort)

    # The type signature.

    def _lineage(self) -> list[TypeImpl]:
        found = [self]
        while old := found[-1].old:
            found.append(old)
        return found

    @property
    def root(self) -> TypeImpl:
        """The predefined type or the struct that this one repeats."""
        return self._lineage()[-1]

    @cached_property
    def parts(self) -> list[tuple[TypeImpl, int]]:
        """So many of each of these, in order. There are none in a basic or an empty type."""
        if self.combiner == "STRUCT":
            fields = zip(self.arguments[2], self.arguments[0], strict=True)
            return [(part, count) for part, count in fields if count and part.typemap.size]
        root, size = self.root, self.typemap.size
        return [(root, size // root.typemap.size)] if self.old and size else []

    @cached_property
    def dtype(self) -> np.dtype[Any] | None:
        """NumPy's name for a basic type, or for a duplicate of one."""
        original = next(impl for impl in self._lineage() if impl.combiner != "DUP")
        return None if original is self else original.dtype

    @cached_property
    def item(self) -> np.dtype[Any] | None:
        """What a predefined operator takes as one packed item, if the parts all have the same."""
        if self.old:
            return self.root.item
        items = {part.item for part in [part for part, _ in self.parts] or self.arguments[2]}
        return items.pop() if len(items) == 1 else None

    @cached_property
    def elements(self) -> int:
        """The number of basic elements in one of these."""
        return sum(part.elements * n for part, n in self.parts) or int(self.typemap.size > 0)

    def measure(self, amount: int, *, in_bytes: bool) -> int | None:
        """The basic elements in so many bytes, or the reverse. None if they end inside one."""
        if not (size := self.typemap.size):
            return None if amount else 0
        whole, amount = divmod(amount, size if in_bytes else self.elements)
        total = whole * (self.elements if in_bytes else size)
        for part, count in self.parts:
            share = min(amount, count * (part.typemap.size if in_bytes else part.elements))
            inner = part.measure(share, in_bytes=in_bytes)
            if inner is None:
                return None
            total, amount = total + inner, amount - share
        return None if amount else total

    def basics(self, count: int = 1) -> Iterator[tuple[TypeImpl, int]]:
        """The type signature as so many of each basic type."""
        if not self.parts:
            yield from [(self, count)] * (self.typemap.size > 0)
        for _ in range(count if len(self.parts) > 1 else 1):
            for part, n in self.parts:
                yield from part.basics(n if len(self.parts) > 1 else n * count)


def predefine(item: np.dtype[Any], combiner: str = "NAMED", *arguments: int) -> TypeImpl:
    """A basic type."""
    impl = TypeImpl()
    impl.typemap, impl.combiner = TypeMap(item.itemsize, item.alignment), combiner
    impl.arguments, impl.attributes = arguments, {}
    impl.predefined = impl.committed = True
    impl.item = impl.dtype = item
    return impl
