"""Find the machine on which the simulator best agrees with measured times."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...algorithms import Algorithm
from ...schedule import Setting
from .machine import Machine
from .predict import build
from .timeline import Timeline

Figures = dict[str, Any]

# Where the search starts. A figure that the samples say nothing about stays near here.
_HOST = {
    "latency": 3e-7,
    "overhead": 1e-7,
    "call_overhead": 5e-7,
    "bandwidth": 1e10,
    "reduce_rate": 2e10,
    "cache_bytes": 8e6,
    "memory_rate": 2e10,
}
_NETWORK = {"latency": 1e-5, "bandwidth": 2e9}
_PULL = 0.001
_USUAL_ERROR = 0.2


class Sample(NamedTuple):
    """The measured time of a call on two ranks."""

    algorithm: Algorithm
    nbytes: int
    seconds: float


def fit_host(samples: Sequence[Sample], fragment_bytes: int | None = None) -> Machine:
    """The machine for two ranks on one host, where a message moves as fast as a rank copies."""

    def machine(figures: Figures) -> Machine:
        whole = figures | {"cache_bytes": math.ceil(figures["cache_bytes"])}
        return Machine(copy_rate=figures["bandwidth"], fragment_bytes=fragment_bytes, **whole)

    return _fit(samples, Setting(2), _HOST, machine)


def fit_network(samples: Sequence[Sample], host: Machine, ranks_per_host: int) -> Machine:
    """The machine whose hosts are like `host`, from two ranks on different hosts."""
    return _fit(
        samples,
        Setting(2, hosts=(0, 1)),
        _NETWORK,
        lambda figures: networked(host, ranks_per_host=ranks_per_host, **figures),
    )


def networked(host: Machine, latency: float, bandwidth: float, ranks_per_host: int) -> Machine:
    """Hosts like `host`, joined by a network."""
    return replace(
        host,
        latency=latency,
        bandwidth=bandwidth,
        ranks_per_host=ranks_per_host,
        local_latency=host.latency,
        local_bandwidth=host.bandwidth,
    )


def _fit(
    samples: Sequence[Sample],
    setting: Setting,
    start: Figures,
    machine: Callable[[Figures], Machine],
) -> Machine:
    graphs = {each: build(each, setting) for each in {sample.algorithm for sample in samples}}

    def misfit(figures: Figures) -> float:
        candidate = machine(figures)
        errors = (
            math.log(Timeline(graphs[algorithm], nbytes, candidate).seconds / seconds)
            for algorithm, nbytes, seconds in samples
        )
        # This grows slowly, so that a sample that a busy moment spoiled can't drag the fit along.
        loss = sum(math.log1p((error / _USUAL_ERROR) ** 2) for error in errors) / (
            len(samples) or 1
        )
        return loss + _PULL * sum(math.log(figures[name] / start[name]) ** 2 for name in start)

    best = _descend(misfit, start)
    return machine({name: float(f"{value:.3g}") for name, value in best.items()})


def _descend(misfit: Callable[[Figures], float], best: Figures) -> Figures:
    """Scale one figure at a time while that helps, by ever smaller factors."""
    least, factor = misfit(best), 4.0
    while factor > 1.02:
        before = least
        for name in best:
            for scale in (factor, 1 / factor):
                trial = best | {name: best[name] * scale}
                if (loss := misfit(trial)) < least:
                    best, least = trial, loss
                    break
        if least > before - 1e-4:
            factor **= 0.5
    return best
