"""How the ranks compare a program's function, however it is wrapped.

Its *name* covers its code, and that of the functions which it was handed and calls for its result.
That goes into the signature, so a difference is an error. Its *settings* are the plain values that
bear on its result. A right program may have those differ, as with the number of a device, so they
give only a warning. What can change, such as a list, an array or a counter, is not compared.
"""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import repeat
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from ..engine.segment import Notice
from .bytecode import assigned, code_digest, names_in, uses
from .group import Group
from .signatures import digest
from .warning import warn

_DEEPEST = 4
_LONGEST_SETTINGS = 200
_PLAIN = bool, int, float, complex, str, bytes, type(None), np.number, np.bool_
_SIMPLE = {bool, int, float, str, type(None), np.int64, np.float64, ModuleType}
_UNKNOWN = object()
_MOST_KNOWN = 256
_known: dict[object, Fingerprint] = {}
_posted: deque[bytes] = deque(maxlen=16)
"""A line for each of the last calls: its group, number, operator and settings."""


class Fingerprint(NamedTuple):
    name: str
    settings: str = ""


def fingerprint(function: object, operands: int = 2) -> Fingerprint:
    """`operands` is the number of arguments that it will be called with."""
    key = _all_there_is_to(function) if type(function) is FunctionType else None
    if key is None:
        return _find(function, operands)
    if (found := _known.get((key, operands))) is None:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        found = _known[key, operands] = _find(function, operands)
    return found


def _find(function: object, operands: int) -> Fingerprint:
    walk = _Walk()
    name = walk.visit(function, (_UNKNOWN,) * operands, {}, 0)
    if walk.code:
        name = _named(name, tuple(walk.code))
    settings = ", ".join(walk.settings)
    if len(settings) > _LONGEST_SETTINGS:
        settings = f"{settings[:_LONGEST_SETTINGS]}... #{digest(settings) % 2**32:08x}"
    return Fingerprint(name, settings)


def holds_function(ufunc: np.ufunc) -> bool:
    """Whether `np.frompyfunc` made it."""
    return ufunc.__name__.endswith("(vectorized)")


def compare_settings(group: Group, name: str, settings: str) -> None:
    """Do this before each collective call with such an operator. It waits for nobody.

    Each rank posts its own before it reads its neighbours', so the later of two sees both.
    """
    job, call = group.job, b"\n%x %x %a " % (group.identity, group.upcoming, name)
    own = settings.encode(errors="replace")
    _posted.append(call + own)
    job.post(Notice.OPERATORS, b"".join(_posted))
    for rank in group.members[max(group.index - 1, 0) : group.index + 2]:
        notice = job.read(rank, Notice.OPERATORS) if rank != job.rank else b""
        _, found, rest = notice.rpartition(call)
        if found and (other := rest.partition(b"\n")[0]) != own:
            shown = name.partition("#")[0]
            warn(
                f"the ranks' operators hold different values on {group.name}\n"
                f"  {group.rank_name(job.rank)}: {shown} with {settings}\n"
                f"  {group.rank_name(rank)}: {shown} with {other.decode()}\n"
                "If these change its result, the reduction is wrong."
            )
            return


def _all_there_is_to(function: FunctionType) -> object:
    """A key for one that holds only modules and simple values, as most operators do; else None."""
    code = function.__code__
    held = [*map(function.__globals__.get, names_in(code), repeat(sys))]
    try:
        for cell in function.__closure__ or ():
            held.append(cell.cell_contents)
    except ValueError:  # it is not yet set
        return None
    held += function.__defaults__ or ()
    kinds = (*map(type, held),)
    is_simple = _SIMPLE.issuperset(kinds) and not function.__kwdefaults__
    return (function.__name__, code, kinds, *held) if is_simple else None


@lru_cache(maxsize=256)
def _named(name: str, parts: tuple[object, ...]) -> str:
    return f"{name}#{digest(repr(parts)) % 2**32:08x}"


class _Walk:
    def __init__(self) -> None:
        self.code: list[object] = []
        self.settings: dict[str, None] = {}

    def visit(self, what: Any, args: tuple[Any, ...], named: Mapping[str, Any], depth: int) -> str:
        """Note what a call of `what` with these arguments would run. Gives its name."""
        kind = type(what)
        if depth > 2 * _DEEPEST or isinstance(what, type | BuiltinFunctionType):
            return str(getattr(what, "__name__", kind.__name__))
        if kind is FunctionType:
            self._function(what, args, named, depth)
            return str(what.__name__)
        if kind is MethodType:
            return self.visit(what.__func__, (what.__self__, *args), named, depth + 1)
        if isinstance(what, partial):
            if not isinstance(what.func, FunctionType | MethodType):
                for label, value in *enumerate(what.args), *what.keywords.items():
                    self._setting(str(label), value)
            return self.visit(what.func, (*what.args, *args), {**what.keywords, **named}, depth + 1)
        if (inner := _inside(what)) is not None:
            return self.visit(inner, args, named, depth + 1)
        if isinstance(call := _attribute(kind, "__call__"), FunctionType):
            self._function(call, (what, *args), named, depth)
            return kind.__name__
        return str(getattr(what, "__name__", kind.__name__))

    def _function(
        self, function: FunctionType, args: tuple[Any, ...], named: Mapping[str, Any], depth: int
    ) -> None:
        code = function.__code__
        self.code.append(code_digest(code))
        given = _given(function, args, named)
        held = (value for value in given.values() if value is not _UNKNOWN)
        changing = assigned(code).union(*map(_assigned_by, held))
        for path, called in uses(code):
            is_given = path[0] in given
            value = given[path[0]] if is_given else function.__globals__.get(path[0], _UNKNOWN)
            if value is _UNKNOWN or not changing.isdisjoint(path):
                continue
            for attribute in path[1:]:
                value = _attribute(value, attribute)
            if called and is_given and callable(value):
                self.code.append(self.visit(value, (), {}, depth + 2))
            elif is_given or path[0] not in code.co_varnames + code.co_cellvars:
                self._setting(".".join(path), value)

    def _setting(self, label: str, value: object) -> None:
        if _is_plain(value):
            self.settings[f"{label}={_shown(value)}"] = None
        elif isinstance(value, FunctionType):
            self.settings[f"{label}={value.__name__}#{code_digest(value.__code__) % 2**32:08x}"] = (
                None
            )
        elif isinstance(value, np.ufunc | BuiltinFunctionType):
            self.settings[f"{label}={value.__name__}"] = None


def _given(
    function: FunctionType, args: tuple[Any, ...], named: Mapping[str, Any]
) -> dict[str, Any]:
    """The values of its parameters and of its closure."""
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount]
    given = dict(zip(parameters[::-1], (function.__defaults__ or ())[::-1], strict=False))
    given |= function.__kwdefaults__ or {}
    given |= named
    given |= zip(parameters, args, strict=False)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not yet set
            given[name] = cell.cell_contents
    return given


def _inside(wrapper: object) -> object:
    """The function of `np.frompyfunc`, `np.vectorize`, `functools.cache` and their like."""
    if isinstance(wrapper, np.ufunc):  # only the collector is told of it
        held = gc.get_referents(wrapper) if holds_function(wrapper) else ()
        return next(filter(callable, held), None)
    inner = _attribute(wrapper, "pyfunc" if isinstance(wrapper, np.vectorize) else "__wrapped__")
    return inner if callable(inner) else None


def _attribute(owner: Any, name: str) -> Any:
    """One that can be had without running the program's code, and that no property makes."""
    if owner is _UNKNOWN or isinstance(owner, ModuleType):
        return _UNKNOWN
    is_class = isinstance(owner, type)
    classes = (owner if is_class else type(owner)).__mro__
    found = next((vars(each)[name] for each in classes if name in vars(each)), _UNKNOWN)
    with suppress(AttributeError, KeyError):
        if not is_class and isinstance(found, MemberDescriptorType):
            return found.__get__(owner)
        if not is_class and (isinstance(found, FunctionType) or not hasattr(found, "__get__")):
            return object.__getattribute__(owner, "__dict__")[name]
    if isinstance(found, FunctionType):
        return found if is_class else MethodType(found, owner)
    if isinstance(found, staticmethod | classmethod):
        return found.__get__(None, classes[0])
    return _UNKNOWN if hasattr(found, "__get__") else found


def _assigned_by(value: object) -> frozenset[str]:
    """What a helper or a method may set, as when it makes something at its first use."""
    kind: type = type(value)
    return assigned(value.__code__) if isinstance(value, FunctionType) else _assigned_in(kind)


@lru_cache(maxsize=256)
def _assigned_in(kind: type) -> frozenset[str]:
    return frozenset().union(
        *(
            assigned(method.__code__)
            for each in kind.__mro__
            for name, method in vars(each).items()
            if type(method) is FunctionType and not name.endswith(("init__", "setstate__"))
        )
    )


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else isinstance(value, _PLAIN)


def _shown(value: object) -> str:
    """Equal numbers look alike whatever their types, and one of any length can be shown."""
    if isinstance(value, tuple):
        return f"({', '.join(map(_shown, value))})"
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    return hex(value) if isinstance(value, int) and value.bit_length() > 256 else repr(value)
