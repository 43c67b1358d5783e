"""Pickle a team's function again only if it, or anything that it refers to, may have changed."""

from __future__ import annotations

import operator
import sys
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakSet

from . import pickling, wire

_REMEMBERED = 32
_FIXED = (*pickling.PLAIN, str, ModuleType, BuiltinFunctionType, FunctionType, type)
"""These can't change, or travel by name, or else the pickler tells that it has copied them."""
_ABSENT = ModuleType("absent")


class _Entry(NamedTuple):
    pickled: bytes
    sources: dict[str, list[str]]
    names: list[str]  # of the globals that the function may use
    helpers: list[tuple[FunctionType, list[str]]]  # the others that were copied with it, likewise
    parts: list[object]
    surroundings: tuple[object, ...]


class Functions:
    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}  # by the identity of the code, which they hold
        self._unfit: WeakSet[CodeType] = WeakSet()  # so that none is pickled twice in each run

    def dump_call(
        self, fn: Any, args: tuple[Any, ...]
    ) -> tuple[wire.Pickled, dict[str, list[str]]]:
        """As `pickling.dump_code((fn, args))`, but `fn` may be a pickle inside the pickle."""
        if type(fn) is FunctionType and (entry := self._known(fn) or self._learn(fn)):
            if all(type(each) in pickling.PLAIN for each in args):
                return pickling.dump_plain((entry.pickled, args)), entry.sources
            pickler = pickling.CodePickler()
            pickled = pickler.pickled((entry.pickled, args))
            if not pickler.copies:  # which could share their globals with `fn`
                return pickled, entry.sources
        return pickling.dump_code((fn, args))

    def _known(self, fn: FunctionType) -> _Entry | None:
        entry = self._entries.get(id(fn.__code__))
        if not entry or entry.surroundings != _surroundings():
            return None
        parts = _parts(fn, entry.names)
        for helper in entry.helpers:
            parts += _parts(*helper)
        is_same = len(parts) == len(entry.parts) and all(map(operator.is_, parts, entry.parts))
        return entry if is_same else None

    def _learn(self, fn: FunctionType) -> _Entry | None:
        if fn.__code__ in self._unfit:
            return None
        self._unfit.add(fn.__code__)
        if not _is_fixed(parts := _parts(fn, names := _names(fn.__code__))):
            return None
        pickler = pickling.CodePickler()
        data, buffers = pickler.pickled(fn)
        copies = pickler.copies
        if not any(each is fn for each in copies) or type(data) is not bytes or buffers:
            return None
        if any(type(each) is not FunctionType for each in copies):
            return None
        helpers = [(each, _names(each.__code__)) for each in copies if each is not fn]
        parts += [part for helper in helpers for part in _parts(*helper)]
        if not _is_fixed(parts):
            return None
        self._unfit.discard(fn.__code__)
        if len(self._entries) >= _REMEMBERED:
            del self._entries[next(iter(self._entries))]
        entry = _Entry(data, pickler.sources, names, helpers, parts, _surroundings())
        self._entries[id(fn.__code__)] = entry
        return entry


def _surroundings() -> tuple[object, ...]:
    """A pickle names the submodules that are imported, and copies what a rank can't import."""
    return len(sys.modules), list(sys.path), pickling.copied_on_request()


def _parts(fn: FunctionType, names: list[str]) -> list[object]:
    """All that goes into a function's pickle."""
    parts: list[object] = [fn.__code__, fn.__name__, fn.__qualname__, fn.__module__, fn.__doc__]
    parts += [fn.__globals__.get(name, _ABSENT) for name in names]
    parts += fn.__defaults__ or ()
    for table in (fn.__kwdefaults__, fn.__dict__, fn.__annotations__):
        if table:
            parts += *table, *table.values()
    for cell in fn.__closure__ or ():
        try:
            parts.append(cell.cell_contents)
        except ValueError:
            parts.append(_ABSENT)
    return parts


def _is_fixed(parts: list[object]) -> bool:
    """A builtin function may be a method of something that can change."""
    owners = [part.__self__ for part in parts if type(part) is BuiltinFunctionType]
    return all(type(part) in _FIXED or type(part) is CodeType for part in (*parts, *owners))


def _names(code: CodeType) -> list[str]:
    inner = [name for each in code.co_consts if type(each) is CodeType for name in _names(each)]
    return list(dict.fromkeys([*code.co_names, *inner, "__name__", "__file__", "__package__"]))
