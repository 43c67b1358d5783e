"""The few figures that describe a machine to the simulator and to selection."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real

_RATES = ("bandwidth", "reduce_rate", "local_bandwidth", "copy_rate", "memory_rate")
_OPTIONAL = ("ranks_per_host", "local_latency", "local_bandwidth", "cache_bytes", "fragment_bytes")
_COUNTS = ("ranks_per_host", "cache_bytes", "fragment_bytes")


@dataclass(frozen=True)
class Machine:
    """A LogGP-style machine. Times are in seconds, and rates in bytes per second.

    With `latency` and `bandwidth` alone, a message costs `latency + bytes / bandwidth`,
    and local work is free.
    """

    latency: float
    """From a message's first byte leaving to that byte arriving."""
    bandwidth: float
    """The rate of a host's link, in each direction. The ranks on the host share it."""
    overhead: float = 0.0
    """The processor time that a message costs at each of its two ends."""
    reduce_rate: float = math.inf
    """The bytes of result that a rank computes in a second."""
    ranks_per_host: int | None = None
    """Each run of this many ranks shares a host. None is one host with a link for each rank."""
    local_latency: float | None = None
    """The latency inside a host, or None if it is `latency`."""
    local_bandwidth: float | None = None
    """The rate of each rank inside a host, or None if it is `bandwidth`."""
    copy_rate: float = math.inf
    """The bytes that a rank copies in a second. Each end copies a message that stays in a host."""
    call_overhead: float = 0.0
    """The time that each call takes before its first step."""
    cache_bytes: int | None = None
    """How much of a call's arrays a rank keeps in its cache. None is all."""
    memory_rate: float = math.inf
    """The rate at which a rank also waits for the bytes that miss its cache."""
    fragment_bytes: int | None = None
    """Inside a host, a message can be read only once this much of it, or all, has been written."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.name not in _OPTIONAL:
                object.__setattr__(self, field.name, _checked(field.name, value))

    def __repr__(self) -> str:
        return f"Machine({', '.join(f'{name}={value!r}' for name, value in given(self).items())})"


def given(machine: Machine) -> dict[str, float]:
    """The figures that differ from their defaults."""
    return {
        field.name: getattr(machine, field.name)
        for field in fields(machine)
        if getattr(machine, field.name) != field.default
    }


def _checked(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if name in _COUNTS:
        if not isinstance(value, Integral) or value < 1:
            raise ValueError(f"{name} must be a whole number, 1 or more, not {value}")
        return int(value)
    number = float(value)
    if name in _RATES and not number > 0:
        raise ValueError(f"{name} must be above 0 bytes per second, not {value}")
    if name not in _RATES and not 0 <= number < math.inf:
        raise ValueError(f"{name} must be a finite time of 0 seconds or more, not {value}")
    return number
