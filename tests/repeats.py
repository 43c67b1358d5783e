"""See which of Roundel's Python functions a call runs."""

import gc
import os
import sys

import roundel
from roundel.runtime.supervisor import Supervisor

_PACKAGE = os.path.dirname(roundel.__file__) + os.sep


def python_run_by(call):
    """Their names. A wait for a peer that is late goes on in Python, and doesn't count."""
    names, waits = set(), 0

    def note(frame, event, _):
        nonlocal waits
        code = frame.f_code
        if code is Supervisor.wait.__code__:
            waits += {"call": 1, "return": -1}.get(event, 0)
        elif event == "call" and not waits and code.co_filename.startswith(_PACKAGE):
            names.add(f"{code.co_filename.removeprefix(_PACKAGE)}: {code.co_qualname}")

    gc.disable()  # it might finalise what an earlier test has left
    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
        gc.enable()
    return sorted(names)


def python_in_repeats(calls):
    """What each of the named calls runs when it is made again, if that is anything."""
    found = {}
    for name, call in calls.items():
        call()
        if names := python_run_by(call):
            found[name] = names
    return found
