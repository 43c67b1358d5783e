"""`mpi4py.rc`: the options that a program sets before it imports `MPI`."""

from __future__ import annotations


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
