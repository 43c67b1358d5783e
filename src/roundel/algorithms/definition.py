"""An algorithm: a function that writes a collective's schedule, and the conditions it needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from .. import display
from ..schedule import Builder, Schedule, Setting, optimise
from .collectives import COLLECTIVES, Collective, named


@dataclass(frozen=True, eq=False, repr=False)
class Algorithm:
    """One way to carry out a collective. `roundel.algorithm` makes one from a function."""

    collective: str
    name: str
    write: Callable[[Builder], None]
    commutative: bool = False
    power_of_two: bool = False
    inter: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "__doc__", self.write.__doc__)

    @property
    def definition(self) -> Collective:
        return COLLECTIVES[self.collective]

    def unmet(self, setting: Setting, commutative: bool = True) -> str | None:
        """The condition that doesn't hold, worded to follow "needs", or None."""
        if self.inter != bool(setting.first_group):
            return "an inter-communicator" if self.inter else "a communicator with one group"
        if self.power_of_two and setting.size & (setting.size - 1):
            return f"a number of ranks that is a power of two, not {setting.size}"
        if self.commutative and not commutative:
            return "a commutative operator"
        return None

    def schedule(self, setting: Setting, rank: int, shift: int | None = None) -> Schedule:
        """The optimised schedule of one rank, as the engine gets it."""
        sides = self.definition.sides(setting, rank)
        builder = Builder(setting, rank, sides)
        if self.definition.one_buffer:
            builder.input = builder.output
        # Between two groups, the root's group mates don't know the root and have nothing to do.
        if not self.definition.rooted or any(side.held for side in sides):
            self.write(builder)
        return optimise(builder.schedule, shift)

    def __call__(self, s: Builder) -> None:
        """Write this algorithm's steps as a part of another algorithm."""
        self.write(s)

    def __repr__(self) -> str:
        between = " between two groups" if self.inter else ""
        return f"<Algorithm {self.name} for {self.collective}{between}>"

    def _repr_svg_(self) -> str:
        return display.algorithm_svg(self)


class Bundling(Algorithm):
    """An alltoallv whose function writes an alltoall of envelopes; see schedule/bundles.py.

    An envelope has room for any short block, so the schedule is proved as one for equal blocks.
    """

    @property
    def definition(self) -> Collective:
        return COLLECTIVES["alltoall"]


def algorithm(
    collective: str, *, commutative: bool = False, power_of_two: bool = False, inter: bool = False
) -> Callable[[Callable[[Builder], None]], Algorithm]:
    """Make the decorated function an algorithm for `collective`, under the given conditions."""
    if callable(collective):
        raise TypeError('name the collective, as in @roundel.algorithm("allgather")')
    named(collective)
    if inter and collective in ("scan", "exscan"):
        raise ValueError(f"{collective} is not defined between two groups")

    def define(write: Callable[[Builder], None]) -> Algorithm:
        if not callable(write):
            raise TypeError(f"an algorithm is a function of the builder, not {write!r}")
        function = write.func if isinstance(write, partial) else write
        name = getattr(function, "__name__", getattr(function, "name", type(function).__name__))
        return Algorithm(collective, name, write, commutative, power_of_two, inter)

    return define
