"""The communicator: what a rank holds to talk to the others."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any, NoReturn, Self, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from ..algorithms.collectives import named
from ..runtime import messages, serialization
from ..runtime.arrays import Array, as_input, as_output
from ..runtime.faults import Code
from ..runtime.group import Group, Mode
from ..runtime.operators import OpLike, resolve
from ..runtime.plans import lead_side
from ..runtime.requests import PersistentRequest, Request
from ..runtime.shrink import survivors
from .collectives import Collectives, variant
from .objects import Objects

_BLOCKING = Mode.BLOCKING  # an enum is slow to look into


class Communicator(Collectives[Any]):
    """A group of ranks. Its collectives block; `nonblocking` and `persistent` have the same ones.

    One thread at a time may start collectives on a communicator.
    """

    __module__ = "roundel"

    def __init__(self, group: Group) -> None:
        super().__init__(group, Mode.BLOCKING)
        self.rank: int = group.rank
        self.size: int = len(group.local)
        # Both groups of an inter-communicator as one, for making further communicators.
        self._whole = group
        if group.setting.first_group:
            self._whole = group.derive("merge()", group.members, salt="whole")
            self._whole.name = group.name

    @cached_property
    def nonblocking(self) -> Collectives[Request]:
        """The collectives as calls that return a `Request` at once."""
        return variant(self._group, Mode.NONBLOCKING)

    @cached_property
    def persistent(self) -> Collectives[PersistentRequest]:
        """The collectives as calls that return a `PersistentRequest`, to start again and again."""
        return variant(self._group, Mode.PERSISTENT)

    @cached_property
    def objects(self) -> Objects:
        """Collectives and messages for any value that can be pickled."""
        return Objects(self._group)

    @property
    def remote_size(self) -> int:
        """The number of ranks in the other group of an inter-communicator."""
        if not self._group.setting.first_group:
            raise AttributeError("only an inter-communicator has a remote_size")
        return len(self._group.partners)

    def send(self, x: Any, dest: int, *, tag: int = 0) -> None:
        """Send an array. This may wait for its receive."""
        messages.send_array(self._group, _BLOCKING, x, dest, tag)

    def recv(self, out: Any, source: int | None = None, *, tag: int | None = None) -> Any:
        """Receive an array of the same dtype and shape into `out`. None stands for any."""
        return messages.receive_array(self._group, _BLOCKING, out, source, tag)

    def sendrecv(self, x: Any, dest: int, out: Any, source: int | None, *, tag: int = 0) -> Any:
        """Send `x` and receive into `out` at once, so that a ring of ranks can't deadlock."""
        array = as_input(x)
        if np.may_share_memory(array, as_output(out)):
            array = array.copy()
        messages.check_envelope(self._group, dest, tag)
        receive = messages.receive_array(self._group, Mode.NONBLOCKING, out, source, tag)
        try:
            messages.send_array(self._group, Mode.BLOCKING, array, dest, tag)
        except BaseException as error:
            receive._abort(Code.GAVE_UP, type(error).__name__.encode())
            raise
        return receive.wait()

    def empty(
        self, shape: SupportsIndex | Iterable[SupportsIndex], dtype: DTypeLike = float
    ) -> Array:
        """A new array that peers on this machine can read directly. This involves no other rank."""
        return self._group.job.heap.empty(shape, dtype)

    def explain(self, collective: str, x: Any = None, *, op: OpLike = np.add) -> str:
        """Say which algorithm this call would use, and why. This involves no other rank.

        Where blocks are uneven, give an `x` like the average rank's.
        """
        definition, setting = named(collective), self._group.setting
        nbytes, commutative = None, True
        if collective != "barrier":
            array = as_input(x)
            commutative = not definition.reduces or resolve(op, array.dtype).commutative
            if lead_side(collective, setting) >= 0:
                nbytes = array.nbytes // max(definition.sides(setting, 0)[0].blocks, 1)
        return self._group.job.selector.explain(collective, setting, nbytes, commutative)

    def dup(self) -> Communicator:
        """A communicator of the same ranks, whose traffic never meets this one's."""
        variant(self._whole, Mode.BLOCKING, label="dup").barrier()
        group = self._group
        return Communicator(self._whole.derive("dup()", group.members, group.setting.first_group))

    def split(self, color: Hashable, key: int = 0) -> Communicator | None:
        """A communicator for each colour, with its ranks ordered by `key`. None gives None."""
        try:
            hash(color)
        except TypeError:
            raise TypeError(f"color must be a hashable value, not {color!r}") from None
        if not isinstance(key, SupportsIndex):
            raise TypeError(f"key must be a whole number, not {key!r}")
        answers = self._ask_all("split", (color, operator.index(key)))
        if color is None:
            return None
        boundary = self._group.setting.first_group
        chosen = sorted(
            (index >= boundary, order, index)
            for index, (theirs, order) in enumerate(answers)
            if index == self._group.index or theirs == color
        )
        first_group = sum(not second for second, _, _ in chosen)
        if boundary and first_group in (0, len(chosen)):
            return None  # no rank of the other group has this colour
        # The label is part of the group's identity, and other values may print differently by rank.
        shared = answers[chosen[0][2]][0]
        label = f"split({shared if isinstance(shared, int | str | np.generic) else '...'})"
        return self._of([index for _, _, index in chosen], label, first_group)

    def intercomm(self, side: bool) -> Communicator:
        """Divide the ranks by `side` into two groups, whose collectives cross to the other."""
        if self._group.setting.first_group:
            raise ValueError("this is an inter-communicator already; merge() it first")
        sides = self._ask_all("intercomm", bool(side))
        if len(set(sides)) < 2:
            raise ValueError(f"intercomm needs ranks on both sides, but all passed {sides[0]}")
        order = sorted(range(len(sides)), key=sides.__getitem__)
        return self._of(order, "intercomm()", sides.count(False))

    def merge(self) -> Communicator:
        """One communicator of an inter-communicator's ranks, with the side False first."""
        if not self._group.setting.first_group:
            raise ValueError("only an inter-communicator can be merged")
        variant(self._whole, Mode.BLOCKING, label="merge").barrier()
        return Communicator(self._whole.derive("merge()", self._group.members))

    def shrink(self) -> Communicator:
        """A communicator of the ranks that are left, in their old order. All of them must call it.

        This one takes no further collectives.
        """
        return Communicator(survivors(self._group))

    def close(self) -> None:
        """Free the communicator once its requests have ended. This involves no other rank."""
        self._group.close()
        self._whole.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Communicator {self._group.name}, rank {self.rank} of {self.size}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a communicator belongs to its process, and can't be pickled or copied")

    def _ask_all(self, label: str, answer: object) -> list[Any]:
        flat = variant(self._whole, Mode.BLOCKING, flat=True, label=label)
        return serialization.exchange(flat, "allgather", [answer])

    def _of(self, indices: list[int], label: str, first_group: int) -> Communicator:
        members = [self._group.members[index] for index in indices]
        return Communicator(self._whole.derive(label, members, first_group))
