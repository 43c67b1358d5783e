"""How a timed call is written down."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from types import SimpleNamespace
from typing import Any

RANKS = 2
UNWRITTEN = 0.25
"""What `out` holds before a batch. No result has this value, since inputs are whole numbers."""

Names = SimpleNamespace
"""The variables of a statement. These are always there, and a call's setup may add more:

comm, MPI, np   the communicator, its `MPI` module, and NumPy
rank, peer      this rank, and the other
n               the number of elements in a block
x, out          arrays of whole blocks
inputs          what `x` holds on each rank
derive          functions of these names that work out values from `x`, run whenever it changes
to_free         MPI objects that are freed after the last batch
"""

Statement = str | tuple[str, str]
"""Python source for both ranks, or for each."""


@dataclass(frozen=True)
class Call:
    name: str
    statement: Statement
    expected: Callable[[Names], Any]
    """What `result` must be, worked out with NumPy."""
    _: KW_ONLY
    rivals: Sequence[Statement] = ()
    """Ways to do the job in mpi4py, of which the fastest counts. With none, `statement` is
    mpi4py code, and runs on both `roundel.MPI` and mpi4py."""
    blocks: tuple[int, int] = (1, 1)
    """How many blocks `x` and `out` have."""
    setup: Sequence[Callable[[Names], None]] = ()
    result: str = "out"
    length: int | None = None
    """`n`, for a call that is timed once and not at each size."""
    trial: str | None = None
    """For a call whose last result says nothing: source that runs once after each batch, on new
    input, and gives the result. `{}` stands for the timed statement."""
    dtype: str = "float32"
    rewrites: bool | None = None
    """Whether `x` is rewritten before each call. By default it is, at the larger sizes."""
    shares: bool = False
    """Whether Roundel's arrays are made inside `comm.sharing()`. Its rivals' are ordinary."""
    yardstick: Call | None = None
    """A plainer call of Roundel's on the same arrays, which takes turns with the others."""


IN_PLACE = "{}"
"""The trial of a call that overwrites its input."""
