"""`roundel.run`: call a function on several ranks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence

from ..arguments import check_call, check_ranks, check_timeout
from . import spawn

TYPE_CHECKING = False  # `typing` can wait until the supervisor is starting
if TYPE_CHECKING:
    from typing import Any


def run(
    fn: Callable[..., Any],
    ranks: int,
    args: Sequence[Any] = (),
    *,
    timeout: float | None = None,
    keep_going: bool = False,
) -> list[Any]:
    """Call `fn(comm, *args)` on `ranks` new processes, and return the results by rank.

    `fn` may be a lambda or a closure. It, its arguments and its result travel by pickle.
    `timeout` is the number of seconds that any one wait for other ranks may last.

    If a rank fails, the job ends and `RankFailedError` is raised for the first cause, with that
    rank's exception as its `__cause__`. With `keep_going` the other ranks go on instead, and a
    failed rank's entry in the list is its `RankFailedError`.
    """
    check_call(fn, args)
    ranks, timeout = check_ranks(ranks), check_timeout(timeout)
    with spawn.supervisor(ranks, for_call=True, title=sys.argv[:1]) as supervisor:
        from . import call, wire  # only now, while the supervisor is starting

        spec = wire.JobSpec(call.pack(fn, tuple(args)), ranks, timeout, bool(keep_going))
        return call.results(supervisor, spec)
