"""Choose an algorithm, and keep its compiled schedules and the plans made from them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..algorithms import Algorithm, catalog, is_builtin
from ..engine.native import Plan, Program
from ..schedule import Setting, flatten
from ..selection.selector import LARGE
from .arrays import dtype_name, native
from .group import Group
from .operators import Operator
from .signatures import Signature, code_name

T = TypeVar("T")
Choice = Algorithm | str | None

_MOST_PLANS = 512

# The arguments of an entry, by role. See `entry`.
ROLES = ("x", "out", "counts", "displs", "recv_counts", "recv_displs")
_X, _OUT, _COUNTS, _DISPLS, _RECV_COUNTS, _RECV_DISPLS = range(len(ROLES))
_NONE = -1
_SOURCES = {
    "alltoallv": (_X, _COUNTS, _DISPLS, _OUT, _RECV_COUNTS, _RECV_DISPLS),
    "allgatherv": (_X, _NONE, _NONE, _OUT, _COUNTS, _DISPLS),
    "gatherv": (_X, _NONE, _NONE, _OUT, _COUNTS, _DISPLS),
    "reduce_scatterv": (_X, _COUNTS, _NONE, _OUT, _NONE, _NONE),
    "scatterv": (_X, _COUNTS, _DISPLS, _OUT, _NONE, _NONE),
    "bcast": (_NONE, _NONE, _NONE, _X, _NONE, _NONE),
}
_PLAIN_SOURCES = (_X, _NONE, _NONE, _OUT, _NONE, _NONE)

KEEP_SHAPE = {"allreduce", "reduce", "scan", "exscan", "bcast"}
_LOCAL_LENGTHS = {"alltoallv", "gatherv", "scatterv", "barrier"}
_LED_BY_OUTPUT = {"allgatherv", "scatter", "bcast"}


class Kind(NamedTuple):
    """All that is fixed about a call, whatever its lengths and addresses."""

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
    shift: int | None
    size_class: int
    """The bit length of a block's bytes, or -1 if the ranks don't all know those."""


def lead_side(collective: str, setting: Setting) -> int:
    """The side whose block lengths are the same on all ranks, or -1."""
    if collective in _LOCAL_LENGTHS or setting.first_group:
        return -1
    return int(collective in _LED_BY_OUTPUT)


def block_bytes(size_class: int) -> int | None:
    return None if size_class < 0 else (1 << size_class) // 2


def plan_for(group: Group, kind: Kind) -> Plan:
    if not isinstance(kind.algorithm, Choice):
        raise TypeError(f"algorithm must be a name or an Algorithm, not {kind.algorithm!r}")
    op = kind.op
    if op and not op.elementwise:  # a kept plan would keep the caller's function alive
        nameless = kind._replace(op=Operator(np.add, op.name, op.commutative, False))
        make = group.plans.get(nameless) or _keep(group, nameless, _plan_maker(group, nameless))
        return _with_operator(make(), kind)
    plan: Plan | None = group.plans.get(kind)
    return plan or _keep(group, kind, _with_operator(_plan_maker(group, kind)(), kind))


def _keep(group: Group, kind: Kind, value: T) -> T:
    if len(group.plans) >= _MOST_PLANS:
        group.plans.clear()
    group.plans[kind] = value
    return value


def _with_operator(plan: Plan, kind: Kind) -> Plan:
    if kind.op and kind.dtype is not None:
        kind.op.attach(plan, native(kind.dtype), kind.row_shape)
    return plan


def _plan_maker(group: Group, kind: Kind) -> Callable[[], Plan]:
    """Does the slow part of making a plan, which needs only the operator's name."""
    name, setting, op = kind.collective, kind.setting, kind.op
    algorithm = _algorithm(group, kind)
    program = _program(_runner(algorithm, kind), setting, group.index, kind.shift)
    sides = algorithm.definition.sides(setting, group.index)
    item_bytes = kind.dtype.itemsize if kind.dtype is not None else 1
    row_bytes = item_bytes * math.prod(kind.row_shape)
    grain = max(row_bytes if op and not op.elementwise else item_bytes, 1)
    signature = _signature(algorithm, kind, row_bytes).packed()
    lead = lead_side(name, setting)
    uneven = bool(sides[0].stride), bool(sides[1].stride)
    sources = _SOURCES.get(name, _PLAIN_SOURCES)
    own = group.rank if uneven[0] != uneven[1] and not setting.first_group else -1

    def make() -> Plan:
        plan = Plan(program, *signature, row_bytes, grain, lead, uneven)
        keeps_shape = name in KEEP_SHAPE
        plan.allow_repeats(sources, own, kind.shift, kind.size_class, keeps_shape, sides[1].held)
        return plan

    return make


def _runner(algorithm: Algorithm, kind: Kind) -> Algorithm:
    """The algorithm that this rank runs, where the others take it to run `algorithm`."""
    swaps = kind.shift is not None and kind.algorithm is None and algorithm.name == "linear"
    nbytes = block_bytes(kind.size_class)
    large = nbytes is None or nbytes >= LARGE
    if swaps and large and kind.collective.startswith("alltoall"):
        # The two send the same messages and `linear` posts all at once, so ranks can mix them.
        return catalog(kind.collective)["inplace"]
    return algorithm


def _signature(algorithm: Algorithm, kind: Kind, row_bytes: int) -> Signature:
    name, setting = kind.collective, kind.setting
    shown_blocks = setting.size if name in ("alltoall", "reduce_scatter") else 1
    root = setting.root - setting.group(setting.root).start
    return Signature(
        kind.label,
        "persistent." if kind.persistent else "",
        str(root) if algorithm.definition.rooted else "",
        f"{shown_blocks if lead_side(name, setting) >= 0 else 0}/{row_bytes}",
        "".join(f", {length}" for length in kind.row_shape),
        algorithm.name if is_builtin(algorithm) else code_name(algorithm.write),
        kind.op.name if kind.op else "",
        "" if name == "barrier" else "bytes" if kind.dtype is None else dtype_name(kind.dtype),
    )


def _algorithm(group: Group, kind: Kind) -> Algorithm:
    name, setting, chosen = kind.collective, kind.setting, kind.algorithm
    commutative = kind.op is None or kind.op.commutative
    if chosen is None:
        # The root plays no part in the choice: between two groups, not every rank knows it.
        return group.job.selector.choose(
            name, group.setting, block_bytes(kind.size_class), commutative
        )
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


@lru_cache(maxsize=256)
def _verify(algorithm: Algorithm, setting: Setting) -> None:
    from ..analysis.proof.verify import verify_setting

    verify_setting(algorithm, setting)


@lru_cache(maxsize=512)
def _program(algorithm: Algorithm, setting: Setting, index: int, shift: int | None) -> Program:
    return Program(flatten(algorithm.schedule(setting, index, shift)))
