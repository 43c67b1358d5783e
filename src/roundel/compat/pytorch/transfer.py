"""One call of PyTorch's while it is under way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ...comm.collectives import Collectives
from ...runtime.arrays import Array
from .tensors import array_of, copy, direct_array, stand_in

if TYPE_CHECKING:
    from .work import Work


class Transfer:
    """Turns tensors into arrays, keeps them alive, and knows what is left to do at the end."""

    __slots__ = ("after", "caller", "earlier", "kept", "last", "requests")

    def __init__(self, caller: Collectives[Any]) -> None:
        self.caller = caller
        self.requests: list[Any] = []
        """What `caller` returned. That is of no use if it blocks."""
        self.kept: list[Tensor] = []
        self.after: list[Callable[[], object]] = []
        """Copies of staged results into their tensors."""
        self.last: tuple[Callable[[], object], ...] = ()
        """Steps that need the results in their tensors."""
        self.earlier: Sequence[Work] = ()
        """Works that must end before this call does. Its failure is not theirs."""

    def read(self, tensor: Tensor) -> Array:
        if (array := direct_array(tensor)) is None:
            tensor = copy(stand_in(tensor), tensor)
            array = array_of(tensor)
        self.kept.append(tensor)
        return array

    def write(self, tensor: Tensor, reads: bool = False, staged: bool = False) -> Array:
        if staged or (array := direct_array(tensor)) is None:
            original, tensor = tensor, stand_in(tensor)
            if reads:
                copy(tensor, original)
            self.after.append(partial(copy, original, tensor))
            array = array_of(tensor)
        self.kept.append(tensor)
        return array

    def finish(self) -> None:
        for step in (*self.after, *self.last):
            step()
        for work in self.earlier:
            work.wait()
