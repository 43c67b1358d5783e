"""Fast, checked collective communication for Python processes."""

from __future__ import annotations

from importlib import import_module

from . import display
from .errors import (
    DeadlockError,
    MismatchError,
    MismatchWarning,
    RankFailedError,
    RoundelError,
    VerificationError,
)
from .version import __version__ as __version__

TYPE_CHECKING = False  # a launcher starts its ranks before it needs `typing`
if TYPE_CHECKING:
    from .algorithms import Algorithm, algorithm, catalog
    from .analysis.proof.verify import verify
    from .analysis.simulator.machine import Machine
    from .analysis.simulator.predict import simulate
    from .comm.communicator import Communicator, Grid
    from .comm.requests import PersistentRequest, Request, wait_all, wait_any
    from .launch.join.invitation import invite, join
    from .launch.join.world import from_mpi, world
    from .launch.start.run import run
    from .launch.start.team import Team
    from .runtime.group import ROOT
    from .runtime.operators import Op

__all__ = [
    "ROOT",
    "Algorithm",
    "Communicator",
    "DeadlockError",
    "Grid",
    "Machine",
    "MismatchError",
    "MismatchWarning",
    "Op",
    "PersistentRequest",
    "RankFailedError",
    "Request",
    "RoundelError",
    "Team",
    "VerificationError",
    "algorithm",
    "catalog",
    "from_mpi",
    "invite",
    "join",
    "run",
    "simulate",
    "verify",
    "wait_all",
    "wait_any",
    "world",
]

# Names load on first use, so that a rank or a launcher imports only what it needs.
_HOMES = {
    "algorithms": ("Algorithm", "algorithm", "catalog"),
    "analysis.simulator.machine": ("Machine",),
    "analysis.simulator.predict": ("simulate",),
    "analysis.proof.verify": ("verify",),
    "comm.communicator": ("Communicator", "Grid"),
    "runtime.group": ("ROOT",),
    "runtime.operators": ("Op",),
    "comm.requests": ("PersistentRequest", "Request", "wait_all", "wait_any"),
    "launch.start.run": ("run",),
    "launch.start.team": ("Team",),
    "launch.join.invitation": ("invite", "join"),
    "launch.join.world": ("from_mpi", "world"),
}


def _draw(algorithm: Algorithm) -> str:
    from .analysis.views.draw import notebook_svg

    return notebook_svg(algorithm)


display.algorithm_svg = _draw

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("MPI", "accel"):
            return import_module(f".{name}", __name__)
        for home, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f".{home}", __name__), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
