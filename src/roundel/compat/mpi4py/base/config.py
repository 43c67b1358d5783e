"""`mpi4py.rc`: the options that a program sets before it imports `MPI`."""

from __future__ import annotations

import os
import sys
import warnings

_TRUTHS = {
    **dict.fromkeys(("1", "y", "yes", "on", "true"), True),
    **dict.fromkeys(("0", "n", "no", "off", "false", ""), False),
}
_CHOICES = {
    "thread_level": ("single", "funneled", "serialized", "multiple"),
    "finalize": (None, True, False),
    "errors": ("exception", "default", "abort", "fatal"),
}


class Rc:
    """Only `initialize`, `finalize`, `threads` and `thread_level` have an effect."""

    initialize: bool = True
    threads: bool = True
    thread_level: str = "multiple"
    finalize: bool | None = None
    fast_reduce: bool = True
    recv_mprobe: bool = True
    irecv_bufsz: int = 32768
    errors: str = "exception"

    def __init__(self, **kwargs: object) -> None:
        self(**kwargs)

    def __call__(self, **kwargs: object) -> None:
        for name in kwargs:
            _check(name)
        vars(self).update(kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        self(**{name: value})

    def __repr__(self) -> str:
        return f"<mpi4py.rc{f' {vars(self)}' if vars(self) else ''}>"


def _check(name: str) -> None:
    if name not in Rc.__annotations__:
        raise TypeError(f"mpi4py.rc has no option {name!r}; try {', '.join(Rc.__annotations__)}")


rc = Rc()


def read_variables() -> None:
    """As in mpi4py, `MPI4PY_RC_THREADS` and its like count for more than what a program sets."""
    for name in Rc.__annotations__:
        text = os.environ.get(f"MPI4PY_RC_{name.upper()}")
        if text is not None and not sys.flags.ignore_environment:
            is_count = name == "irecv_bufsz" and text.isdecimal()
            rc(**{name: int(text) if is_count else _TRUTHS.get(text.lower(), text.lower())})
        if (value := getattr(rc, name)) in ("yes", "no"):
            rc(**{name: value == "yes"})
        elif name != "irecv_bufsz" and value not in _CHOICES.get(name, (True, False)):
            warnings.warn(f"mpi4py.rc.{name}: unexpected value {value!r}", RuntimeWarning, 2)
