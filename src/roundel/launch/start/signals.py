"""The signals that end ranks."""

from __future__ import annotations

import signal

PATIENCE: dict[int, float] = {signal.SIGINT: 0.5, signal.SIGTERM: 2.0}
"""Those that stop a job, and the seconds that ranks then have before they are killed."""


def describe_exit(code: int) -> str:
    """Say how a process ended, as in "was killed by SIGKILL"."""
    if code >= 0:
        return f"exited with status {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"
