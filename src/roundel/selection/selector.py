"""The default choice of algorithm: the tuned winner if there is one, else the cheapest.

Each built-in algorithm declares its cost in rounds, messages and blocks. `Selector._seconds`
turns those counts into time, and nothing else decides.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..algorithms import Algorithm, catalog
from ..algorithms.cost import Stage, total
from ..algorithms.definition import Bundling
from ..algorithms.parts.placement import shape
from ..algorithms.registry import cost_of
from ..schedule import Setting
from ..schedule.bundles import LENGTH_BYTES, LONGEST_BUNDLED

if TYPE_CHECKING:
    from ..analysis.simulator.machine import Machine


class Tuned(Protocol):
    """What selection needs of a tuning."""

    @property
    def machine(self) -> Machine: ...

    def winner(
        self, collective: str, setting: Setting, nbytes: int | None, commutative: bool
    ) -> str | None: ...


class Route(NamedTuple):
    """Seconds for a message to arrive, seconds of work per message, and bytes per second."""

    latency: float
    overhead: float
    bandwidth: float


class Limits(NamedTuple):
    """The engine's, on the fullest machine. Lengths are in bytes."""

    eager: int
    """A longer message costs an extra round trip."""
    eager_between_machines: int
    published: int
    """The same for a publication."""
    multicast: int
    """The longest publication that is written only once."""
    fewest_readers: int


SHARED_MEMORY = Route(latency=0.3e-6, overhead=0.1e-6, bandwidth=8e9)
NETWORK = Route(latency=20e-6, overhead=2e-6, bandwidth=2e9)
# High, because it is only what reducing adds to receiving: both are one pass over the bytes.
REDUCE_RATE = 32e9
CONTEXT_SWITCH = 2e-6
"""Where ranks share cores, what a round costs for each rank on a core."""
COLD_CACHE = 0.5e-6
"""Where ranks share cores, what a message costs on top of its usual work."""
PER_READER = 0.2
"""What each reader of a publication costs its writer, as a share of a message's work."""
DOMAIN_LATENCY, DOMAIN_BANDWIDTH = 2, 5
"""Between sockets, NUMA nodes or caches, in multiples of the figures inside one. The ranks of a
domain share that bandwidth."""
SHORT_BLOCK = 64
"""The bytes by which a call chooses if its lengths travel with its data."""
BUNDLING_GAIN = 2
"""What bundles must save an alltoallv of short blocks, in multiples of their cost to long ones."""
LARGE = 32 * 1024
"""Bytes in a block from which an in-place alltoall must not buffer all its blocks. Unknown blocks
count as this long."""


class Selector:
    """Picks algorithms, the same on every rank.

    `ranks_per_core` is that of the fullest machine, counting only usable cores.
    """

    def __init__(self, ranks_per_core: float, tuning: Tuned | None, limits: Limits) -> None:
        self._limits = limits
        self._ranks_per_core = ranks_per_core
        self._tuning = tuning
        self._near, self._far, self._reduce_rate = SHARED_MEMORY, NETWORK, REDUCE_RATE
        if tuning is not None:
            self._near, self._far = _routes(tuning.machine)
            self._reduce_rate = tuning.machine.reduce_rate
        self._between_domains = Route(
            DOMAIN_LATENCY * self._near.latency, 0, DOMAIN_BANDWIDTH * self._near.bandwidth
        )
        self._choice = lru_cache(maxsize=1024)(self._decide)

    def choose(
        self, collective: str, setting: Setting, nbytes: int | None, commutative: bool
    ) -> Algorithm:
        """The algorithm for blocks of `nbytes`, which is None unless every rank knows it."""
        return self._choice(collective, _rootless(setting), _rounded(nbytes), commutative)[0]

    def explain(
        self, collective: str, setting: Setting, nbytes: int | None, commutative: bool
    ) -> str:
        """What `choose` picks and why, with a line for each algorithm."""
        setting, size = _rootless(setting), _rounded(nbytes)
        chosen, reason = self._choice(collective, setting, size, commutative)
        algorithms = catalog(collective, inter=bool(setting.first_group))
        prices = self._prices(collective, setting, size, commutative)
        width = max(map(len, [*algorithms, "algorithm"]))
        lines = [
            f"{_call(collective, setting, nbytes)}: {chosen.name}, {reason}",
            f"  {'algorithm':{width}}  {'predicted':>14}  rounds  messages  blocks moved",
        ]
        for name in sorted(prices, key=prices.__getitem__):
            cost = total(cost_of(algorithms[name], setting))
            lines.append(
                f"{'*' if name == chosen.name else ' '} {name:{width}}"
                f"  {prices[name] * 1e6:11,.1f} us  {cost.rounds:6.0f}"
                f"  {cost.messages:8.0f}  {cost.moved:12,.2f}"
            )
        for name, algorithm in algorithms.items():
            if name not in prices:
                lines.append(f"  {name:{width}}  needs {algorithm.unmet(setting, commutative)}")
        return "\n".join(lines)

    def _decide(
        self, collective: str, setting: Setting, nbytes: int | None, commutative: bool
    ) -> tuple[Algorithm, str]:
        algorithms = catalog(collective, inter=bool(setting.first_group))
        prices = self._prices(collective, setting, nbytes, commutative)
        if not prices:
            raise ValueError(f"{collective} is not defined between two groups")
        if collective == "alltoallv" and not setting.first_group:
            bundling = [name for name in prices if isinstance(algorithms[name], Bundling)]
            best = min(
                bundling, key=self._prices(collective, setting, LONGEST_BUNDLED, True).__getitem__
            )
            toll = self._prices(collective, setting, LENGTH_BYTES, True)[best]
            if prices["linear"] - prices[best] > BUNDLING_GAIN * toll:
                return algorithms[best], "which bundles short blocks, and sends the others straight"
            prices = {name: price for name, price in prices.items() if name not in bundling}
        large = nbytes is None or nbytes >= LARGE
        if collective.startswith("alltoall") and large and not setting.hosts:
            # A rank whose call is in place runs `inplace` instead, which is safe only against this.
            return algorithms["linear"], "which lets each rank work in place or not"
        usual = collective == "scatter" and nbytes != SHORT_BLOCK and not setting.first_group
        if usual and self.choose(collective, setting, SHORT_BLOCK, True).name == "direct":
            # A rank that lacks `out` doesn't know the length, and takes the way of short blocks.
            return algorithms["direct"], "which lets the sizes travel with the data"
        if self._tuning is not None:
            winner = self._tuning.winner(collective, setting, nbytes, commutative)
            if winner in prices:
                return algorithms[winner], "the fastest that `roundel tune` measured"
        figures = "default" if self._tuning is None else "tuned"
        cheapest = min(prices, key=prices.__getitem__)
        return algorithms[cheapest], f"the cheapest by the {figures} figures"

    def _prices(
        self, collective: str, setting: Setting, nbytes: int | None, commutative: bool
    ) -> dict[str, float]:
        """The seconds of each algorithm whose conditions hold, in the catalogue's order."""
        block = _assumed(collective, setting) if nbytes is None else nbytes
        return {
            # Rounded, so that equal costs tie however their terms were added up.
            name: round(sum(self._seconds(s, setting, block) for s in cost_of(found, setting)), 12)
            for name, found in catalog(collective, inter=bool(setting.first_group)).items()
            if not found.unmet(setting, commutative)
        }

    def _seconds(self, stage: Stage, setting: Setting, nbytes: int) -> float:
        """The time of one stage: its rounds' waiting, plus the work of a core or of a link."""
        if not stage.messages:
            return stage.copied * nbytes / self._near.bandwidth
        message = stage.moved * nbytes / stage.messages
        crossing = _crossing(stage, setting)
        far = self._far if setting.hosts else self._between_domains
        limits, networked = self._limits, bool(crossing and setting.hosts)
        publishes = (
            not networked
            and 0 < stage.writes * limits.fewest_readers <= stage.messages
            and message <= max(limits.published, limits.multicast)
        )
        eager = limits.published if publishes else limits.eager
        eager = limits.eager_between_machines if networked else eager
        trips = 3 if message * stage.segments > eager else 1
        wait = trips * (far if crossing else self._near).latency
        overhead = self._near.overhead + COLD_CACHE * (self._ranks_per_core > 1)
        moving = message / self._near.bandwidth
        local = nbytes * (stage.reduced / self._reduce_rate + stage.copied / self._near.bandwidth)
        # The figures are for a rank that sends and receives. Doing only one takes half as long.
        if publishes:
            # Each reader answers a long one, and its writer has to read that.
            each_reader = PER_READER * self._near.overhead if trips == 1 else overhead / 2
            writing = stage.writes * (overhead + moving) / 2 + stage.messages * each_reader
            reading = stage.messages * stage.busy * (overhead + moving) / 2
            work = writing + max(reading, stage.rounds * (overhead + moving) / 2) + local
            mean = stage.busy * (writing + local) + reading
        else:
            # Down a chain, each rank has few messages, but they follow one another.
            in_turn = max(stage.messages, stage.rounds + stage.segments - 1)
            work = in_turn * (overhead + moving * max(stage.busy, 0.5)) + local
            mean = stage.busy * (stage.messages * (overhead + moving) + local)
        if self._ranks_per_core > 1:
            wait += CONTEXT_SWITCH * self._ranks_per_core
            work += (self._ranks_per_core - 1) * mean  # of the others on the busiest rank's core
        if crossing:
            each = far.overhead + message / far.bandwidth
            work += max(stage.messages * crossing, stage.rounds + stage.segments - 1) * each
        return stage.rounds * wait + work


def _crossing(stage: Stage, setting: Setting) -> float:
    """How many times a stage's busiest rank's traffic the busiest link carries."""
    machines = shape(setting)
    if machines.groups == 1:
        return 0
    if stage.crossing is not None:
        return stage.crossing
    elsewhere = (setting.size - machines.largest) / (setting.size - 1)
    return elsewhere * max(1, stage.busy * machines.largest)


def _routes(machine: Machine) -> tuple[Route, Route]:
    """A machine's routes inside a host and between hosts."""
    measured = Route(machine.latency, machine.overhead, machine.bandwidth)
    if machine.local_latency is None or machine.local_bandwidth is None:
        return measured, NETWORK  # one host was measured, which says nothing about a network
    near = Route(machine.local_latency, machine.overhead, machine.local_bandwidth)
    share = NETWORK.overhead / NETWORK.latency
    return near, measured._replace(overhead=max(machine.overhead, share * machine.latency))


def _rootless(setting: Setting) -> Setting:
    """One setting for every root, which not all ranks of two groups know. It has the dearer one."""
    return setting._replace(root=setting.size - 1 if 2 * setting.first_group > setting.size else 0)


def _assumed(collective: str, setting: Setting) -> int:
    """The bytes of blocks that not all ranks know. Only short ones give an alltoallv a choice."""
    return SHORT_BLOCK if collective == "alltoallv" and not setting.first_group else LARGE


def _rounded(nbytes: int | None) -> int | None:
    """The power of two at or below `nbytes`, which stands for all lengths up to the next."""
    return nbytes and 1 << nbytes.bit_length() - 1


def _call(collective: str, setting: Setting, nbytes: int | None) -> str:
    groups = shape(setting).groups
    text = f"{collective} among {setting.size} rank{'s' * (setting.size > 1)}"
    if groups > 1:
        text += f" on {groups} machines" if setting.hosts else f" pinned to {groups} domains"
    if collective == "barrier":
        return text
    if nbytes is None:
        assumed = _assumed(collective, setting)
        return f"{text}, with blocks that not all ranks know, priced as {assumed:,} B"
    priced = "" if _rounded(nbytes) == nbytes else f", priced as {_rounded(nbytes):,} B"
    return f"{text}, with blocks of {nbytes:,} B{priced}"
