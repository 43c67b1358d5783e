"""The claims of docs/performance.md. Each has a plot, and a summary line for each group."""

from __future__ import annotations

from typing import NamedTuple

MPI = "the fastest MPI"


class Claim(NamedTuple):
    heading: str
    rival: str
    groups: dict[str, str]
    """The title of each `Figure.group`."""


CLAIMS = {
    "calls": Claim("Calls", MPI, {"grid": "Five collectives", "own": "Other calls"}),
    "stand-in": Claim(
        "`roundel.MPI`",
        MPI,
        {"stand-in": "mpi4py's calls", "making": "Making communicators and datatypes"},
    ),
    "accel": Claim(
        "`roundel.accel`",
        "plain mpi4py",
        {"accel": "Collectives", "accel-other": "Barrier, scalars and special cases"},
    ),
    "patterns": Claim("Patterns", MPI, {"patterns": "Transposes, shuffles, halos and messages"}),
    "programs": Claim(
        "Whole programs",
        MPI,
        {"apps": "On Roundel's own interface", "apps-stand-in": "On `roundel.MPI`"},
    ),
    "large": Claim(
        "Large messages",
        MPI,
        {"long": "Five collectives", "large": "No `out`, and a transpose of 256³"},
    ),
    "shared": Claim(
        "Shared arrays",
        MPI,
        {"shared": "Five collectives", "shared-transposes": "Transposes"},
    ),
    "conditions": Claim(
        "Other conditions",
        MPI,
        {
            "between": "Odd sizes",
            "alignment": "Odd alignments",
            "modes": "Non-blocking and persistent",
            "vary": "New counts at every call",
        },
    ),
    "crowded": Claim("More ranks than cores", MPI, {"six": "6 ranks", "crowded": "8 ranks"}),
    "hosts": Claim("Two hosts", "MPICH", {"hosts": "Five collectives over TCP"}),
    "pytorch": Claim(
        "PyTorch",
        "Gloo",
        {"torch": "One machine", "torch-hosts": "Two hosts", "steps": "Steps of distilgpt2"},
    ),
    "teams": Claim(
        "Teams",
        "the faster warm pool",
        {"team": "`Team.run`", "run": "`roundel.run`, which starts its ranks"},
    ),
}
