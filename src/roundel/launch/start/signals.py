"""The signals that end ranks."""

from __future__ import annotations

import signal

PATIENCE: dict[int, float] = {signal.SIGINT: 0.5, signal.SIGTERM: 2.0}
"""Those that stop a job, and the seconds that ranks then have before they are killed."""
