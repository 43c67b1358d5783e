"""Load the compiled engine, and give its refusals their words."""

# mypy: implicit-reexport

from __future__ import annotations

import sys

from ..host.threads import end_if_left_behind
from . import _native
from ._native import *  # noqa: F403

MAX_REQUESTS = 2**17

_ENDED = "this communicator's job has ended"

# By `enum rd_status`, from RD_BAD_TABLES on, and then by the binding's own reasons.
_REFUSALS: list[tuple[type[Exception], str]] = [
    (ValueError, "malformed schedule: its tables don't match its counts"),
    (ValueError, "malformed schedule: a temporary is out of range"),
    (ValueError, "malformed schedule: a block is out of range"),
    (ValueError, "malformed schedule: a step has a wrong kind, peer, ordinal or operand"),
    (ValueError, "malformed schedule: a step waits for a later one, or for none that exists"),
    (ValueError, "malformed schedule: a step's operands differ in length"),
    (ValueError, "the arrays don't hold the blocks that the schedule names"),
    (RuntimeError, f"a rank can have {MAX_REQUESTS:,} requests in flight; wait for some first"),
    (ValueError, "timeout must be zero or more seconds"),
    (ValueError, "this communicator is closed"),
    (RuntimeError, "this process is a fork of a rank, and can't use that rank's communicators"),
    (RuntimeError, _ENDED),
    (ValueError, "this rank sends itself {0:,} bytes, but has room for {1:,} from itself"),
    (ValueError, "the ranks sent {1:,} rows, but out has {0:,}"),
    (ValueError, "can't {action} a request that is still active; wait() for it first"),
    (ValueError, "can't {action} a request that is closed"),
]


def _refusal(status: int, first: int, second: int) -> Exception:
    kind, text = _REFUSALS[status - 2]
    if text is _ENDED:
        end_if_left_behind()
    return kind(text.format(first, second, action="close" if first else "start"))


_native.word_refusals(_refusal)

KERNELS = _native.choose_kernels(False)
_cache_bytes = sys.maxsize


def limit_cache(nbytes: int) -> None:
    """Make larger operations write past the cache. Of a process's jobs, the tightest counts."""
    global _cache_bytes
    _cache_bytes = min(_cache_bytes, nbytes)
    _native.set_cache_bytes(_cache_bytes)
