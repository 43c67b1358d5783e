"""Call the launcher's function on a rank."""

from __future__ import annotations

import linecache
import os
import pickle
import sys

from ...comm.communicator import Communicator
from . import pickling, wire


def perform(
    comm: Communicator, pickled: wire.Pickled, sources: dict[str, list[str]], argv: list[str]
) -> wire.Pickled | None:
    """The function's result. A fork that the function has made gets None."""
    sys.argv[:] = argv
    for name, lines in sources.items():
        linecache.cache[name] = (0, None, lines, name)
    pid = os.getpid()
    function, args = pickling.load(pickled)
    if type(function) is bytes:
        function = pickle.loads(function)
    result = function(comm, *args)
    if os.getpid() != pid:
        return None
    try:
        return pickling.dump(result)
    except Exception as error:
        kind = type(result).__name__
        raise TypeError(f"the {kind} that it returned can't be pickled: {error}") from error
