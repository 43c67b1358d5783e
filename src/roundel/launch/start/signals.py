"""The signals that reach a job from outside."""

from __future__ import annotations

import signal

PATIENCE: dict[int, float] = {signal.SIGINT: 0.5, signal.SIGTERM: 2.0, signal.SIGHUP: 2.0}
"""Those that stop a job, and the seconds that ranks then have, unless the job says otherwise."""

WARNINGS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU, signal.SIGURG, signal.SIGQUIT)
"""Those by which batch systems announce a limit, and the one that asks where the ranks are.
The ranks get them, and the job goes on."""
