"""`MPI.Exception`, and error classes, codes and strings."""

from __future__ import annotations

import functools
import itertools
import operator
import shlex
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .... import errors
from ....engine.native import Request, call_of, fault_of
from ....launch.join.world import current_assignment, current_job
from ....runtime import remarks
from ....runtime.faults import Code, Fault
from ....schedule import Kind
from . import constants
from .constants import ERR_ARG, ERR_LASTCODE, ERR_NOT_SAME, ERR_TRUNCATE, SUCCESS

_NAMES = {
    code: f"MPI_{name}"
    for name, code in vars(constants).items()
    if name == "SUCCESS" or name.startswith("ERR_")
}
_added_classes: dict[int, int] = {}
"""The class of each code that the program added. A class is its own."""
_added_strings: dict[int, str] = {}
_codes = itertools.count(ERR_LASTCODE + 1)


@functools.total_ordering
class Error(RuntimeError):
    """An MPI error. It compares as its code."""

    def __init__(self, ierr: int = SUCCESS, /) -> None:
        self._code = ierr if operator.index(ierr) >= SUCCESS else constants.ERR_UNKNOWN
        self._cause = ""
        super().__init__(self._code)

    def Get_error_code(self) -> int:
        return self._code

    def Get_error_class(self) -> int:
        return Get_error_class(self._code)

    def Get_error_string(self) -> str:
        return ": ".join(filter(None, (Get_error_string(self._code), self._cause)))

    error_code = property(Get_error_code)
    error_class = property(Get_error_class)
    error_string = property(Get_error_string)
    __str__ = Get_error_string
    __int__ = __hash__ = Get_error_code

    def __repr__(self) -> str:
        return f"MPI.Exception({self._code})"

    def __bool__(self) -> bool:
        return self._code != SUCCESS

    def __eq__(self, other: object) -> bool:
        return self._code == other

    def __lt__(self, other: Any) -> bool:
        return bool(self._code < other)


class MismatchError(Error, errors.MismatchError):
    """Roundel's, which `except MPI.Exception` catches too."""


Error.__name__ = Error.__qualname__ = "Exception"


def error(code: int, cause: str, kind: type[Error] = Error) -> Error:
    made = kind(code)
    made._cause = cause
    return made


def translate(found: BaseException, request: Request) -> BaseException | None:
    """Roundel's words, with the class that MPI gives a difference in length or in call."""
    fault, call = fault_of(request), call_of(request)
    if type(found) is not errors.MismatchError or call is None:
        return found
    if fault is None:  # about a remark
        return error(constants.ERR_TYPE, str(found), MismatchError)
    if call[4] == Kind.SEND:  # in MPI only the receiver hears that a message didn't fit
        return None
    code = ERR_TRUNCATE if Fault(*fault).is_about_lengths else ERR_NOT_SAME
    return error(code, str(found), MismatchError)


@functools.cache
def in_units(remark: int) -> Callable[[BaseException, Request], BaseException | None]:
    """As `translate`, for a call that receives the items that `remark` names."""
    if remark in (0, remarks.OBJECT):
        return translate
    dtype = np.dtype(remarks.name(remark))

    def translate_in_units(found: BaseException, request: Request) -> BaseException | None:
        shown, record = translate(found, request), fault_of(request)
        if isinstance(shown, Error) and shown == ERR_TRUNCATE and record:
            fault = Fault(*record)
            lengths = fault.lengths if fault.code == Code.DIFFERENT_LENGTHS else fault.extents
            if max(lengths) < 2**52:  # else they are hashes of counts
                sent, room = (f"{nbytes / dtype.itemsize:.15g}" for nbytes in lengths)
                shown._cause += f"\nIn items of {dtype}, that is {sent} sent, and room for {room}."
        return shown

    return translate_in_units


def call_back(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a program's function as mpi4py does: show an exception, and raise an MPI error."""
    try:
        return function(*arguments)
    except Exception as failure:
        traceback.print_exc()
        if isinstance(failure, Error):
            raise
        raise error(constants.ERR_OTHER, f"a callback raised {failure!r}") from failure


def unsupported(what: str) -> NoReturn:
    raise NotImplementedError(
        f"Roundel's mpi4py stand-in has no {what}. Run the program on a real MPI, which keeps "
        f"Roundel's collectives:\n  {_accel_command()}"
    )


def _accel_command() -> str:
    spec, argv = getattr(sys.modules.get("__main__"), "__spec__", None), sys.argv
    if spec and spec.name != "__main__":
        argv = ["-m", spec.name.removesuffix(".__main__"), *argv[1:]]
    ranks = job.size if (job := current_job() or current_assignment()) else 1
    return f"mpiexec -n {ranks} python -m roundel.accel {shlex.join(argv)}"


def last_used_code() -> int:
    return max(
        (code for code, kind in _added_classes.items() if code == kind), default=ERR_LASTCODE
    )


def Get_error_class(errorcode: int) -> int:
    if errorcode in _NAMES:
        return errorcode
    return _added_classes.get(operator.index(errorcode), constants.ERR_UNKNOWN)


def Get_error_string(errorcode: int) -> str:
    if errorcode in _added_classes:
        return _added_strings.get(errorcode, "")
    return _NAMES.get(errorcode, f"unknown error code {errorcode}")


def Add_error_class() -> int:
    code = next(_codes)
    _added_classes[code] = code
    return code


def Add_error_code(errorclass: int) -> int:
    code = next(_codes)
    _added_classes[code] = errorclass
    return code


def Add_error_string(errorcode: int, string: str) -> None:
    _added_strings[_added(errorcode)] = string


def Remove_error_class(errorclass: int) -> None:
    Remove_error_code(errorclass)


def Remove_error_code(errorcode: int) -> None:
    members = [code for code, kind in _added_classes.items() if kind == errorcode != code]
    if members or errorcode in _added_strings:
        raise error(ERR_ARG, f"{errorcode} still has its string, or codes in its class")
    del _added_classes[_added(errorcode)]


def Remove_error_string(errorcode: int) -> None:
    _added_strings.pop(_added(errorcode), None)


def _added(code: int) -> int:
    if code not in _added_classes:
        raise error(ERR_ARG, f"{code} is not an error code that this program added")
    return code
