"""Time a call's statements in alternating batches, and check the result of every batch.

As in `timeit`, a statement is pasted into the source of its loop.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from functools import cache
from itertools import repeat
from time import perf_counter
from typing import Any

import numpy as np

from roundel import MPI as STAND_IN
from roundel.measure.cell import REWRITE_FROM, Record, Timing
from roundel.measure.timing import BATCH_SECONDS, slowest, turns

from .call import RANKS, UNWRITTEN, Call, Names, Statement

_LOOP = """
def loop(_turns, _clock, _xor, _bits, _sign, {names}):
    _rewriting = 0.0
    _start = _clock()
    for _ in _turns:
        {rewrite}
{statement}
    return _clock() - _start, _rewriting, locals()
"""
_REWRITE = "_before = _clock(); _xor(_bits, _sign, _bits); _rewriting += _clock() - _before"
_SIGN = np.array(1 << 31, np.uint32)


class WrongResultError(AssertionError):
    pass


class Buffers:
    """The arrays that all contenders use."""

    def __init__(self, call: Call, nbytes: int, rank: int) -> None:
        self.rank, self.n = rank, call.length or nbytes // 4
        self.rewrites = not call.length and nbytes >= REWRITE_FROM
        self.rewrites = self.rewrites if call.rewrites is None else call.rewrites
        self.x, self.out = (np.empty(blocks * self.n, call.dtype) for blocks in call.blocks)
        self.inputs = [_numbers(source, len(self.x)).astype(call.dtype) for source in range(RANKS)]

    def renew(self) -> None:
        """Change the input and spoil the output, so that no earlier result can pass the check."""
        for values in self.inputs:
            values += 1
        self.x[:] = self.inputs[self.rank]
        self.out.fill(UNWRITTEN)


@cache
def _numbers(rank: int, length: int) -> Any:
    """Whole numbers so small that their sums are exact."""
    return np.random.default_rng(rank).integers(1, 2**20, length).astype(np.float32)


class Contender:
    """One statement on one library. `mpi` is its MPI module, or None for Roundel's interface."""

    def __init__(
        self, call: Call, statement: Statement, buffers: Buffers, world: Any, mpi: Any
    ) -> None:
        self._call, self._buffers, self._world = call, buffers, world
        self.source = statement if isinstance(statement, str) else statement[world.rank]
        comm = mpi.COMM_WORLD if mpi else world
        self._barrier = comm.Barrier if mpi else comm.barrier
        self._names = Names(comm=comm, MPI=mpi, np=np, rank=world.rank, peer=1 - world.rank)
        vars(self._names).update(n=buffers.n, x=buffers.x, out=buffers.out, inputs=buffers.inputs)
        vars(self._names).update(derive=[], to_free=[])
        vars(self._names).update(slowest=lambda value: slowest(world, value)[0])
        for setup in call.setup:
            setup(self._names)
        self._renew()
        self._loop = self._compile(self.source, buffers.rewrites)
        self._trial = call.trial and self._compile(call.trial.format(self.source), False)

    def _renew(self) -> None:
        self._buffers.renew()
        for derive in self._names.derive:
            derive(self._names)

    def _compile(self, statement: str, rewrites: bool) -> Callable[[int], Any]:
        source = _LOOP.format(
            names=", ".join(vars(self._names)),
            rewrite=_REWRITE if rewrites else "",
            statement=textwrap.indent(statement, " " * 8),
        )
        scope: dict[str, Any] = {}
        exec(compile(source, f"<{self._call.name}>", "exec"), scope)
        fixed = perf_counter, np.bitwise_xor, self._buffers.x.view(np.uint32), _SIGN
        return lambda calls: scope["loop"](repeat(None, calls), *fixed, **vars(self._names))

    def run(self, calls: int) -> tuple[float, float, dict[str, Any]]:
        """Make an even number of calls, which leaves a rewritten input as it was.

        Returns the seconds in all, those spent rewriting, and the statement's variables.
        """
        self._barrier()
        found = self._loop(calls)
        self._barrier()
        return found

    def batch(self, calls: int) -> tuple[float, float, bool]:
        """The slowest rank's seconds without and with rewriting, and whether all were right."""
        self._renew()
        self._loop(2)  # brings the caches back, after the other contenders and the check
        took, rewriting, variables = self.run(calls)
        if self._trial:
            self._renew()
            variables = self._trial(1)[2]
        result = eval(self._call.result, {}, variables)
        right = same(result, self._call.expected(Names(**variables)))
        in_calls, in_all, wrong = slowest(self._world, took - rewriting, took, not right)
        return in_calls, in_all, not wrong

    def close(self) -> None:
        for made in self._names.to_free:
            made.Free()


def same(result: Any, expected: Any) -> bool:
    if isinstance(expected, np.ndarray):
        alike = isinstance(result, np.ndarray) and result.dtype == expected.dtype
        return alike and np.array_equal(result, expected)
    if isinstance(expected, list):
        alike = isinstance(result, list) and len(result) == len(expected)
        return alike and all(map(same, result, expected))
    return not isinstance(result, np.ndarray) and bool(result == expected)


def race(world: Any, mpi: Any, call: Call, nbytes: int, seconds: float) -> Record:
    """The times of Roundel and of the fastest rival. Without `mpi`, only Roundel runs."""
    own = buffers = Buffers(call, nbytes, world.rank)
    if call.shares:
        with world.sharing():
            own = Buffers(call, nbytes, world.rank)
    ours = Contender(call, call.statement, own, world, None if call.rivals else STAND_IN)
    contenders = {"roundel": ours}
    if plain := call.yardstick:
        contenders["yardstick"] = Contender(plain, plain.statement, own, world, None)
    for number, statement in enumerate((call.rivals or [call.statement]) if mpi else ()):
        contenders[f"mpi {number}"] = Contender(call, statement, buffers, world, mpi)
    length = min(BATCH_SECONDS, seconds / 25)
    timings = {name: Timing(_calls(world, c, length), [], []) for name, c in contenders.items()}
    for name in turns(world, list(contenders), seconds):
        timing = timings[name]
        in_calls, in_all, right = contenders[name].batch(timing.calls)
        if not right:
            raise WrongResultError(f"{name}: {call.name} at {nbytes} B differs from NumPy")
        timing.batches.append(in_calls / timing.calls)
        timing.with_rewrite.append(in_all / timing.calls)
    for contender in contenders.values():
        contender.close()
    times = {
        name: timings.pop(name).record() for name in ("roundel", "yardstick") if name in timings
    }
    if plain:
        times["yardstick"]["name"] = plain.name
    if timings:
        best = min(timings, key=lambda name: timings[name].seconds)
        times["mpi"] = timings[best].record() | {"statement": contenders[best].source}
    return times


def _calls(world: Any, contender: Contender, seconds: float) -> int:
    """The even number of calls that fills a batch."""
    contender.run(2)  # first calls build schedules, connect peers and touch pages
    calls = 2
    while (took := slowest(world, contender.run(calls)[0])[0]) < seconds / 4:
        calls *= 4
    return 2 * max(round(calls * seconds / took / 2), 1)
