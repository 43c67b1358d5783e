"""Each library's spelling of a cell, compiled into a timed loop.

As in `timeit`, the call is pasted into the loop's source. A function around it would add a
twentieth of a microsecond or more to calls that take less than one.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import cycle, islice, repeat
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from .arrays import Arrays, Call


class Spelling(NamedTuple):
    """A collective's arguments in Roundel, and its name and arguments in mpi4py."""

    mpi_name: str
    arguments: str = "x, out"
    mpi_arguments: str = "x, out"


SPELLINGS = {
    "alltoall": Spelling("Alltoall"),
    "alltoallv": Spelling("Alltoallv", "x, counts, out, recv_counts=recv_counts", "send, recv"),
    "allgather": Spelling("Allgather"),
    "reduce_scatter": Spelling("Reduce_scatter_block"),
    "allreduce": Spelling("Allreduce"),
    "reduce": Spelling("Reduce"),
    "scan": Spelling("Scan"),
    "gather": Spelling("Gather"),
    "scatter": Spelling("Scatter"),
    "bcast": Spelling("Bcast", "buffer", "buffer"),
    "barrier": Spelling("Barrier", "", ""),
}

_VARIABLES = "call, x, out, counts, recv_counts, buffer, send, recv"
_LOOP = """
def loop(turns, {variables}, comm, algorithm, request, bits, mask, xor, clock):
    rewriting = 0.0
    start = clock()
    for {each} in turns:
        {rewrite}
        {statement}
    return clock() - start, rewriting, call
"""
_REWRITE = "before = clock(); xor(bits, mask, bits); rewriting += clock() - before"


class Contender:
    """One statement to time, with what it works on."""

    def __init__(
        self,
        statement: str,
        arrays: Arrays,
        comm: Any,
        barrier: Callable[[], object],
        algorithm: object = None,
    ) -> None:
        self.arrays, self.barrier = arrays, barrier
        self._comm, self._algorithm = comm, algorithm
        self._request: Any = None
        self._release = ""
        variables = [_variables(call) for call in arrays.calls]
        self._first, self._turns = variables[0], cycle(variables)
        source = _LOOP.format(
            variables=_VARIABLES,
            each=_VARIABLES if arrays.cell.vary else "_",
            rewrite=_REWRITE if arrays.cell.rewrites else "",
            statement=statement,
        )
        names: dict[str, Any] = {"copyto": np.copyto}
        exec(compile(source, f"<{statement}>", "exec"), names)
        self._loop: Callable[..., tuple[float, float, Call]] = names["loop"]

    def persist(self, creation: str, release: str) -> None:
        """Evaluate `creation` for the statement's `request`. Its method `release` frees it."""
        names = dict(zip(_VARIABLES.split(", "), self._first, strict=True))
        self._request = eval(creation, names | {"comm": self._comm, "algorithm": self._algorithm})
        self._release = release

    def run(self, calls: int) -> tuple[float, float, Call]:
        """Make an even number of calls, which leaves a rewritten input as it was.

        Returns the seconds in all, the seconds of those spent rewriting, and the last call.
        """
        arrays = self.arrays
        turns = islice(self._turns, calls) if arrays.cell.vary else repeat(None, calls)
        target = self._comm, self._algorithm, self._request
        rewriting = arrays.bits, arrays.mask, np.bitwise_xor
        return self._loop(turns, *self._first, *target, *rewriting, perf_counter)

    def close(self) -> None:
        if self._request is not None:
            getattr(self._request, self._release)()


def _variables(call: Call) -> tuple[Any, ...]:
    """The values of `_VARIABLES`. mpi4py's buffer lists are made here, outside the timing."""
    _, x, out, counts, recv_counts = call
    buffer = out if x is None else x
    return call, x, out, counts, recv_counts, buffer, [x, counts], [out, recv_counts]


def with_roundel(comm: Any, arrays: Arrays, algorithm: object = None) -> Contender:
    """The cell as a Roundel program spells it."""
    cell = arrays.cell
    words = [SPELLINGS[cell.collective].arguments, "algorithm=algorithm" if algorithm else ""]
    call = f"{cell.collective}({', '.join(filter(None, words))})"
    statement = {
        "blocking": f"comm.{call}",
        "nonblocking": f"comm.nonblocking.{call}.wait()",
        "persistent": "request.start(); request.wait()",
    }[cell.mode]
    contender = Contender(statement, arrays, comm, comm.barrier, algorithm)
    if cell.mode == "persistent":
        contender.persist(f"comm.persistent.{call}", "close")
    return contender


def with_mpi4py(comm: Any, arrays: Arrays) -> Contender:
    """The cell as an mpi4py program spells it."""
    name, _, arguments = SPELLINGS[arrays.cell.collective]
    statement = {
        "blocking": f"comm.{name}({arguments})",
        "nonblocking": f"comm.I{name.lower()}({arguments}).Wait()",
        "persistent": "request.Start(); request.Wait()",
    }[arrays.cell.mode]
    contender = Contender(statement, arrays, comm, comm.Barrier)
    if arrays.cell.mode == "persistent":
        contender.persist(f"comm.{name}_init({arguments})", "Free")
    return contender
