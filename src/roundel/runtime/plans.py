"""Choose an algorithm, and keep its compiled schedules and the plans made from them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..algorithms import Algorithm, catalog, is_builtin
from ..algorithms.definition import Bundling
from ..algorithms.neighbours import Neighbours, exchange
from ..engine.native import Plan, Program
from ..schedule import Setting, flatten
from ..schedule.bundles import with_bundles
from ..selection.selector import LARGE, SHORT_BLOCK
from .arrays import dtype_name, native
from .fingerprints import compare_settings, fingerprint
from .group import Group
from .operators import Operator
from .signatures import OPEN, Signature, describe_form, digest

Choice = Algorithm | str | None

_MOST_PLANS = 512
_LOCAL_LENGTHS = {"alltoallv", "gatherv", "scatterv", "barrier"}
_LED_BY_OUTPUT = {"allgatherv", "scatter", "bcast"}
WHOLE_BLOCKS = "direct", "linear", "binomial", "knomial", "two_level"
"""Algorithms that receive each block whole and with no temporary, and so need no lengths. The last
three do so only in a bcast."""
IN_PLACE_TWINS = {("alltoall", "linear"): "inplace", ("alltoallv", "linear"): "inplace"}
"""What a rank runs instead of a default algorithm on long blocks in place, which its peers can't
know. So each pair must be proved together, by `verify_together`."""


class Kind(NamedTuple):
    """All that is fixed about a collective call, whatever its lengths and addresses."""

    collective: str
    label: str
    """The call's name in errors."""
    setting: Setting
    persistent: bool
    dtype: np.dtype[Any] | None
    """None for plain bytes."""
    row_shape: tuple[int, ...]
    op: Operator | None
    algorithm: Choice
    is_open: bool
    """Whether no rank knows the lengths that it will receive."""
    described: bool
    """Whether a rank may learn the dtype from the signature. Its own dtype is then None."""
    axes: tuple[int, int] = (0, 0)
    """Those of the input and of the output. `row_shape` leaves out the first."""
    operands: str = ""
    """What plain bytes stand for, in the words of a signature."""

    def plan(self, group: Group, size_class: int, shift: int | None) -> Plan:
        """`size_class` is the bit length of a block's bytes, or -1 if not all ranks know those."""
        if not isinstance(self.algorithm, Choice):
            raise TypeError(f"algorithm must be a name or an Algorithm, not {self.algorithm!r}")
        op = self.op
        if op and not op.elementwise:  # a kept plan would keep the caller's function alive
            nameless = self._replace(op=Operator(np.add, op.name, op.commutative, False))
            parts = kept(group, _parts, nameless, size_class, shift)
            if op.settings:
                compare_settings(group, op.name, op.settings)
            return _with_operator(Plan(*parts), self)
        plan: Plan = kept(group, _plan, self, size_class, shift)
        return plan


class NeighbourKind(NamedTuple):
    """The same for an exchange with a rank's neighbours."""

    label: str
    persistent: bool
    neighbours: Neighbours

    def plan(self, group: Group, size_class: int, shift: int | None) -> Plan:
        plan: Plan = kept(group, _neighbour_plan, self)
        return plan


def lead_side(collective: str, setting: Setting) -> int:
    """The side whose block lengths are the same on all ranks, or -1."""
    if collective in _LOCAL_LENGTHS or setting.first_group:
        return -1
    return int(collective in _LED_BY_OUTPUT)


def goes_straight(group: Group, collective: str) -> bool:
    """Whether sending each block straight to its rank is the best way with short blocks too."""
    if collective in _LOCAL_LENGTHS:
        return True
    return group.job.selector.choose(collective, group.setting, SHORT_BLOCK, True).name == "direct"


def check_algorithm(name: str, setting: Setting, chosen: Choice, commutative: bool) -> Algorithm:
    """The algorithm that a caller has asked for."""
    if isinstance(chosen, str):
        known = catalog(name, inter=bool(setting.first_group))
        if chosen not in known:
            raise ValueError(f"{name} has no algorithm {chosen!r}; try {', '.join(known)}")
        chosen = known[chosen]
    if not isinstance(chosen, Algorithm):
        raise TypeError(f"algorithm must be a name or an Algorithm, not {chosen!r}")
    if chosen.collective != name:
        raise ValueError(f"{chosen.name} is an algorithm for {chosen.collective}, not for {name}")
    if condition := chosen.unmet(setting, commutative):
        raise ValueError(f"the {name} algorithm {chosen.name} needs {condition}")
    if not is_builtin(chosen):
        _verify(chosen, setting)
    return chosen


def kept(group: Group, make: Callable[..., Any], *arguments: object) -> Any:
    """For the calls that the engine doesn't remember, and for those that differ only in form."""
    key = make, *arguments
    found = group.plans.get(key)
    if found is None:
        if len(group.plans) >= _MOST_PLANS:
            group.plans.clear()
        found = group.plans[key] = make(group, *arguments)
    return found


def _plan(group: Group, kind: Kind, size_class: int, shift: int | None) -> Plan:
    return _with_operator(Plan(*_parts(group, kind, size_class, shift)), kind)


def _neighbour_plan(group: Group, kind: NeighbourKind) -> Plan:
    schedule = exchange(lambda _: kind.neighbours).schedule(Setting(len(group.local)), group.rank)
    signature = Signature(kind.label, "persistent." * kind.persistent, dtype="bytes")
    return Plan(Program(flatten(schedule)), *signature.packed())


def _with_operator(plan: Plan, kind: Kind) -> Plan:
    if kind.op and kind.dtype is not None:
        kind.op.attach(plan, native(kind.dtype), kind.row_shape)
    return plan


def _parts(
    group: Group, kind: Kind, size_class: int, shift: int | None
) -> tuple[Program, int, bytes, int]:
    """Does the slow part of making a plan, which needs only the operator's name."""
    nbytes = None if size_class < 0 else (1 << size_class) // 2
    algorithm = runner = _algorithm(group, kind, nbytes)
    twin = IN_PLACE_TWINS.get((kind.collective, algorithm.name))
    if (
        twin
        and shift is not None
        and kind.algorithm is None
        and (nbytes is None or nbytes >= LARGE)
    ):
        runner = catalog(kind.collective)[twin]
    item_bytes = kind.dtype.itemsize if kind.dtype is not None else 1
    row_bytes = item_bytes * math.prod(kind.row_shape)
    grain = max(row_bytes if kind.op and not kind.op.elementwise else item_bytes, 1)
    signature = _signature(algorithm, kind, row_bytes)
    packed = signature.described() if kind.described else signature.packed()
    return _program(runner, kind.setting, group.index, shift), *packed, grain


def _signature(algorithm: Algorithm, kind: Kind, row_bytes: int) -> Signature:
    name, setting, dtype = kind.collective, kind.setting, kind.dtype
    shown_blocks = setting.size if name in ("alltoall", "reduce_scatter") else 1
    root = setting.root - setting.group(setting.root).start
    unnamed = "" if name == "barrier" or kind.described or kind.operands else "bytes"
    named = algorithm.name if is_builtin(algorithm) else _verify(algorithm, setting)
    options, shape = _along(kind)
    row_bytes *= ":" not in shape  # else they differ from rank to rank
    return Signature(
        kind.label,
        "persistent." if kind.persistent else "",
        str(root) if algorithm.definition.rooted else "",
        describe_form(dtype, kind.row_shape) if kind.described and dtype is not None else "",
        options or kind.operands,
        f"{shown_blocks if lead_side(name, setting) >= 0 and not kind.is_open else 0}/{row_bytes}",
        shape,
        OPEN if kind.is_open else named,
        kind.op.name if kind.op else "",
        unnamed if dtype is None else dtype_name(dtype),
    )


def _along(kind: Kind) -> tuple[str, str]:
    """The axes and the shape, as a signature has them."""
    (cut, joined), lengths = kind.axes, [*map(str, kind.row_shape)]
    lengths.insert(cut, "*")
    if cut != joined and kind.collective == "alltoallv":
        lengths[joined] = ":"
    named = {"split_axis": cut, "concat_axis": joined}
    if not kind.collective.startswith("alltoall"):
        named = {"axis": cut}
    options = ", ".join(f"{name}={axis}" for name, axis in named.items() if axis)
    return options, ", ".join(lengths).removeprefix("*")


def _algorithm(group: Group, kind: Kind, nbytes: int | None) -> Algorithm:
    name, commutative = kind.collective, kind.op is None or kind.op.commutative
    if kind.algorithm is not None:
        return check_algorithm(name, kind.setting, kind.algorithm, commutative)
    # The root plays no part in the choice: between two groups, not every rank knows it.
    choose = group.job.selector.choose
    if not kind.is_open:
        return choose(name, group.setting, nbytes, commutative)
    known = catalog(name, inter=group.inter)
    best = choose(name, group.setting, SHORT_BLOCK, True)
    if name == "bcast" and best.name in WHOLE_BLOCKS and not group.inter:
        return best
    return next(known[straight] for straight in WHOLE_BLOCKS if straight in known)


@lru_cache(maxsize=256)
def _verify(algorithm: Algorithm, setting: Setting) -> str:
    """Prove it, and give a name that covers its code and the schedules that it writes for all."""
    from ..analysis.proof.verify import verify_setting

    name, _, code = fingerprint(algorithm.write, 1).name.partition("#")
    written = [digest(flatten(each).hex()) for each in verify_setting(algorithm, setting)]
    return f"{name}#{digest(repr((code, written))) % 2**32:08x}"


@lru_cache(maxsize=512)
def _program(algorithm: Algorithm, setting: Setting, index: int, shift: int | None) -> Program:
    if not isinstance(algorithm, Bundling):
        return Program(flatten(algorithm.schedule(setting, index, shift)))
    name = "linear" if shift is None else IN_PLACE_TWINS["alltoallv", "linear"]
    straight = catalog("alltoallv")[name].schedule(setting, index, shift)
    both = with_bundles(straight, algorithm.schedule(setting, index))
    return Program(flatten(both), len(straight.steps))
