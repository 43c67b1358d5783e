"""Put Roundel's collectives into mpi4py's own classes.

The classes stay the same objects, so every communicator is served, and compiled code takes it.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterator
from functools import partial, update_wrapper, wraps
from typing import Any

from ....engine.native import Relay, looking_again, set_in_class
from ....launch.join.mpi.library import MPI
from ....runtime.calls import Call
from ..base import errors as own
from ..base.constants import ERR_OP
from ..collectives import movement, reductions
from ..collectives.calls import modes
from ..collectives.objects import on_objects
from ..communicators.comms import Intracomm
from ..datatypes import buffers
from . import errors, pickling
from .communicators import HINT, Communicators, Served, translate
from .datatypes import OPERATORS, TYPES, own_form
from .report import Report
from .watch import Watch

_ON_BUFFERS = {
    movement: "barrier bcast gather gatherv scatter scatterv allgather allgatherv alltoall "
    "alltoallv alltoallw",
    reductions: "reduce allreduce reduce_scatter reduce_scatter_block scan exscan",
}
_ON_OBJECTS = "bcast gather scatter allgather alltoall reduce allreduce scan exscan"
_NEIGHBOURS = "allgather allgatherv alltoall alltoallv alltoallw"
_WITH_HINTS = "Set_info Dup Dup_with_info Split_type Create_dist_graph Create_dist_graph_adjacent"
_SPELLINGS = (
    *(operator.add, MPI.SUM, operator.mul, MPI.PROD, min, MPI.MIN, max, MPI.MAX),
    *(operator.and_, MPI.BAND, operator.or_, MPI.BOR, operator.xor, MPI.BXOR),
)
_MOST_TO_FOLD = 8
"""Ranks. Here one rank folds all the objects, and among more of them mpi4py's tree is faster."""
_LOOKS = {MPI.Comm: "Iprobe iprobe Improbe improbe", MPI.Message: "Iprobe iprobe", MPI.Win: "Test"}
_LOOKS_AFTER_BARRIER = 4 if MPI.get_vendor()[0] == "Open MPI" else 64
"""Enough for 64 messages. Open MPI takes in about thirty at each look, and MPICH one."""
_DECLINED = object()


def install(reports: bool, shares_arrays: bool) -> None:
    comms = Communicators()
    comms.shares_arrays = shares_arrays
    report = Report(comms) if reports else None
    comms.on_join.append(Watch(comms).start)
    buffers.addresses_taken = True  # by mpi4py's Get_address, for all that is known here
    set_in_class(MPI.Datatype, "_impl", TYPES)
    set_in_class(MPI.Op, "_impl", OPERATORS)
    for name, entry in _entries():
        _relay(comms, name, entry, report)
    if report:
        for name, reason in _other_collectives():
            if home := _home_of(name):
                set_in_class(home, name, report.timed(name, vars(home)[name], reason))
    _take_hints(comms)
    _follow_revoke(comms)
    _follow_deletions(comms)
    _look_again()
    pickling.follow_mpi4py()
    for name in ("Init", "Init_thread"):
        setattr(MPI, name, _followed_by(getattr(MPI, name), comms.join))
    comms.join()


def _entries() -> Iterator[tuple[str, Any]]:
    for module, names in _ON_BUFFERS.items():
        for name in names.split():
            blocking = modes(_on_real_buffers(getattr(module, name)))[0]
            yield name.capitalize(), blocking
            if name == "barrier":
                yield name, blocking
    for name in _ON_OBJECTS.split():
        yield name, on_objects(_on_real_objects(getattr(Intracomm, name).__wrapped__))


def _other_collectives() -> Iterator[tuple[str, str]]:
    neighbours = [f"neighbor_{name}" for name in _NEIGHBOURS.split()]
    for name in (*" ".join(_ON_BUFFERS.values()).split(), *neighbours):
        yield f"I{name}", "it is non-blocking"
        yield f"{name.capitalize()}_init", "it is persistent"
    for name in neighbours:
        yield name, "a neighbourhood collective"
        yield name.capitalize(), "a neighbourhood collective"


def _home_of(name: str) -> type | None:
    return next((kind for kind in MPI.Topocomm.__mro__ if name in vars(kind)), None)


def _relay(comms: Communicators, name: str, entry: Any, report: Report | None) -> None:
    home = _home_of(name)
    assert home is not None
    original = otherwise = vars(home)[name]
    parameters = [*inspect.signature(entry).parameters]
    op_at = parameters.index("op") if "op" in parameters else 0
    spellings = _SPELLINGS if name.islower() else ()

    def why(comm: Any, *args: Any, **named: Any) -> str:
        found = comms.table.__get__(comm)
        op = named.get("op", args[op_at - 1] if 0 < op_at <= len(args) else MPI.SUM)
        if not isinstance(found, Served):
            return str(found)
        if not OPERATORS.__get__(op) and not any(op is each for each in spellings):
            return "its operator"
        return f"objects of more than {_MOST_TO_FOLD} ranks" if spellings else "its datatype"

    if report:
        entry = report.timed(name, entry, "", unless=_DECLINED)
        otherwise = report.timed(name, original, why)
    looks = _LOOKS_AFTER_BARRIER if name.lower() == "barrier" else 1
    relay = Relay(entry, otherwise, _DECLINED, comms.table, OPERATORS, spellings, op_at, looks)
    set_in_class(home, name, update_wrapper(relay, original))


def _on_real_buffers(describe: Callable[..., Call]) -> Callable[..., Any]:
    """MPI makes the ranks of a reduction give one operator and one type, so all decline or none."""

    @wraps(describe)
    def adapted(impl: Served, mode: Any, *args: Any, **named: Any) -> Any:
        try:
            given = {name: own_form(value) for name, value in named.items()}
            call = describe(impl, mode, *map(own_form, args), **given)
        except own.Error as error:
            if error == ERR_OP:
                return _DECLINED
            raise errors.real(error) from None
        return call._replace(errors=partial(translate, first=call.errors or own.translate))

    return adapted


def _on_real_objects(method: Callable[..., Any]) -> Callable[..., Any]:
    folds = "op" in inspect.signature(method).parameters

    @wraps(method)
    def adapted(impl: Served, /, *args: Any, **named: Any) -> Any:
        if folds and impl.size > _MOST_TO_FOLD:
            return _DECLINED
        if folds and "op" in named:
            named["op"] = own_form(named["op"])
        elif folds and len(args) > 1:
            args = args[0], own_form(args[1]), *args[2:]
        try:
            return method(impl, *args, **named)
        except own.Error as error:
            raise errors.real(error) from None

    return adapted


def _take_hints(comms: Communicators) -> None:
    """An MPI may drop a hint that it doesn't know, so this is read on the way in."""

    def reading_hints(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def method(self: MPI.Comm, /, *args: Any, **named: Any) -> Any:
            made = original(self, *args, **named)
            comm = self if made is None else made
            for info in (*args, *named.values()):
                if isinstance(info, MPI.Info) and info and comm and (value := info.Get(HINT)):
                    comms.set_hint(comm, value)
            return made

        return method

    for name in _WITH_HINTS.split():
        home = _home_of(name)
        assert home is not None
        set_in_class(home, name, reading_hints(vars(home)[name]))


def _follow_revoke(comms: Communicators) -> None:
    original = MPI.Comm.Revoke

    @wraps(original)
    def Revoke(self: MPI.Comm) -> None:
        original(self)
        comms.revoke(self)

    set_in_class(MPI.Comm, "Revoke", Revoke)


def _follow_deletions(comms: Communicators) -> None:
    original = MPI.Comm.Create_keyval

    @wraps(original)
    def Create_keyval(
        cls: type, copy_fn: Any = None, delete_fn: Any = None, nopython: bool = False
    ) -> int:
        followed = partial(comms.delete, delete_fn) if callable(delete_fn) else delete_fn
        return original(copy_fn, followed, nopython)

    def changing(method: Callable[..., None]) -> Callable[..., None]:
        return wraps(method)(lambda *args, **named: comms.change(method, *args, **named))

    set_in_class(MPI.Comm, "Create_keyval", classmethod(Create_keyval))
    for name in "Set_attr", "Delete_attr":
        set_in_class(MPI.Comm, name, changing(vars(MPI.Comm)[name]))


def _look_again() -> None:
    """MPI's own collectives take in what was sent before them, and programs count on that.

    After ours, the first probe that finds nothing does the taking in.
    """
    for home, names in _LOOKS.items():
        for name in names.split():
            method = vars(home)[name]
            original = getattr(method, "__func__", method)
            again = update_wrapper(looking_again(original), original)
            set_in_class(home, name, again if original is method else classmethod(again))


def _followed_by(function: Callable[..., Any], action: Callable[[], None]) -> Callable[..., Any]:
    @wraps(function)
    def both(*args: Any, **named: Any) -> Any:
        result = function(*args, **named)
        action()
        return result

    return both
