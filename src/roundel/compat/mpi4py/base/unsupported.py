"""What is out of scope. The names exist, and using one raises NotImplementedError."""

from __future__ import annotations

from typing import Any, NoReturn

from . import constants
from .errors import unsupported
from .handles import Handle


def _refusing(what: str) -> Any:
    def refuse(*args: Any, **named: Any) -> NoReturn:
        unsupported(what)

    return refuse


class _Absent(Handle[object]):
    """Only null handles exist. `calls` names the class methods. Every method refuses."""

    _refuse: Any

    def __init_subclass__(cls, what: str = "", calls: str = "", **rest: Any) -> None:
        super().__init_subclass__(**rest)
        cls._refuse = _refusing(what) if what else cls._refuse
        for name in calls.split():
            setattr(cls, name, cls._refuse)

    def __getattr__(self, name: str) -> Any:
        if not name[:1].isupper():
            raise AttributeError(name)
        return self._refuse


class File(
    _Absent,
    null="FILE_NULL",
    invalid=constants.ERR_FILE,
    what="MPI-IO",
    calls="Open Delete Create_errhandler Get_errhandler Set_errhandler Call_errhandler",
):
    pass


class Session(
    _Absent,
    null="SESSION_NULL",
    invalid=constants.ERR_SESSION,
    what="sessions",
    calls="Init Create_errhandler",
):
    pass


FILE_NULL = File._predefine("FILE_NULL")
SESSION_NULL = Session._predefine("SESSION_NULL")

Register_datarep = _refusing("MPI-IO")
Open_port = Close_port = Publish_name = Unpublish_name = Lookup_name = _refusing("ports")


class Spawning:
    Spawn = Spawn_multiple = _refusing("spawning")
    Accept = Connect = Open_port


class FaultTolerance:
    Revoke = Get_failed = Ack_failed = _refusing("fault tolerance calls")
    Agree = Iagree = Shrink = Ishrink = Revoke
    Join = Open_port

    def Is_revoked(self) -> bool:
        return False
