"""mpi4py's underscored helpers that published libraries call."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from typing import Any

from .base.errors import unsupported
from .base.handles import Handle
from .communicators.comms import Comm
from .datatypes.datatype import Datatype
from .messages.requests import Request
from .messages.status import Status


def typecode(datatype: Datatype) -> str | None:
    return datatype.typechar if datatype and datatype._impl.dtype is not None else None


def typealign(datatype: Datatype) -> int | None:
    return datatype._impl.typemap.alignment if datatype and datatype.is_predefined else None


def datatype_decode(datatype: Datatype, mark: bool = False) -> tuple[Datatype, str, dict[str, Any]]:
    return datatype.decode()


def comm_lock_table(comm: Comm) -> dict[Hashable, threading.Lock]:
    return comm._impl.locks


def comm_lock(comm: Comm, key: Hashable | None = None) -> threading.Lock:
    return comm._impl.lock(key)


def handleof(arg: Any) -> int:
    if not isinstance(arg, Handle):
        raise TypeError(f"expected an MPI object, not {arg!r}")
    return arg.toint()


def addressof(arg: Any) -> int:
    """Programs use this as a key. As in mpi4py, it is that of the object and not of its handle."""
    if not isinstance(arg, Handle | Request | Status):
        raise TypeError(f"expected an MPI object, not {arg!r}")
    return id(arg)


def sizeof(arg: Any) -> int:
    """Its one use is to pass a handle to compiled code."""
    unsupported("handles that an MPI library would know")


def set_abort_status(status: Any) -> None:
    """A rank that fails ends its job in any case."""
