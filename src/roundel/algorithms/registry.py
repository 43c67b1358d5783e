"""The built-in algorithms by name, each with its cost."""

from __future__ import annotations

import copyreg
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..schedule import Builder, Setting
from .collectives import named
from .cost import Cost, Stage
from .definition import Algorithm, Bundling

_CATALOG: dict[tuple[str, bool], dict[str, Algorithm]] = {}
_COSTS: dict[Algorithm, Callable[[Setting], Cost]] = {}


def catalog(collective: str, *, inter: bool = False) -> dict[str, Algorithm]:
    """A collective's built-in algorithms by name: inside one group, or with `inter` between two."""
    named(collective)
    if inter and collective == "reduce_scatterv":
        # A group doesn't know the other's counts, so the two swap their whole reductions.
        collective = "allreduce"
    module = "inter" if inter else collective.removesuffix("v")
    import_module(f".{module}", __package__)
    return dict(_CATALOG.get((collective, bool(inter)), {}))


def find(collective: str, name: str, inter: bool = False) -> Algorithm:
    """The built-in algorithm called `name`."""
    known = catalog(collective, inter=inter)
    if name not in known:
        raise ValueError(f"{collective} has no algorithm {name!r}; try {', '.join(known)}")
    return known[name]


def is_builtin(algorithm: Algorithm) -> bool:
    """Whether `algorithm` is in the catalogue, and so is proved before each release."""
    return algorithm in _COSTS


def cost_of(algorithm: Algorithm, setting: Setting) -> Cost:
    """What a built-in algorithm costs, worked out with no schedule."""
    return _COSTS[algorithm](setting) if setting.size > 1 else ()


def builtin(
    *collectives: str,
    cost: Callable[[Setting], Stage | Cost],
    commutative: bool = False,
    power_of_two: bool = False,
    inter: bool = False,
    bundles: bool = False,
) -> Callable[[Callable[[Builder], None]], Algorithm]:
    """Enter the decorated function in the catalogue. Among equal costs the earliest entry wins.

    It becomes the algorithm for the first of `collectives`. With `bundles`, the others use it to
    carry their short blocks.
    """

    def stages(setting: Setting) -> Cost:
        found = cost(setting)
        return (found,) if isinstance(found, Stage) else found

    def enter(write: Callable[[Builder], None]) -> Algorithm:
        name = write.__name__
        for collective in collectives:
            kind = Bundling if bundles and collective != collectives[0] else Algorithm
            entry = kind(collective, name, write, commutative, power_of_two, inter)
            _CATALOG.setdefault((collective, inter), {})[name] = entry
            _COSTS[entry] = stages
        return _CATALOG[collectives[0], inter][name]

    return enter


def _pickled(algorithm: Algorithm) -> str | tuple[Any, ...]:
    """A built-in algorithm travels by name, so that it is still one on the rank it is sent to."""
    if is_builtin(algorithm):
        return find, (algorithm.collective, algorithm.name, algorithm.inter)
    return algorithm.__reduce_ex__(2)


copyreg.pickle(Algorithm, _pickled)
copyreg.pickle(Bundling, _pickled)
