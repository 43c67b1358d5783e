"""What a function's code is, and which of the names in it bear on its result.

The second is a guess from one pass over the statements, which rather misses a name than adds one.
In `calls += 1; log(rank); return f(a, b) * self.scale` it finds `f`, `a`, `b` and `self.scale`.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from .signatures import digest

_VARIABLES = "LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE", "LOAD_GLOBAL"
_RESULTS = "RETURN_VALUE", "LIST_APPEND", "SET_ADD", "MAP_ADD"
_DISCARDS = "POP_TOP", "RAISE_VARARGS", "RETURN_CONST"
_NULL_FOLLOWS = sys.version_info >= (3, 13)
"""A call pushes a null beside its function, which tells that from its arguments."""


class Use(NamedTuple):
    path: tuple[str, ...]
    """A variable, and the attributes that are taken of it."""
    called: bool = False


@lru_cache(maxsize=1024)
def code_digest(code: CodeType) -> int:
    """It covers the functions and comprehensions inside, but neither file nor line."""
    return digest(repr((code.co_code, code.co_names, _constant(code.co_consts))))


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return code_digest(value)
    if isinstance(value, frozenset):  # whose order differs between processes
        return sorted(repr(_constant(item)) for item in value)
    return [*map(_constant, value)] if isinstance(value, tuple) else value


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> tuple[str, ...]:
    """Those of its globals and attributes, also in the functions and comprehensions inside."""
    return tuple({*code.co_names}.union(*map(names_in, _nested(code))))


@lru_cache(maxsize=1024)
def assigned(code: CodeType) -> frozenset[str]:
    """The attributes and the outer variables that it sets."""
    names = {
        each.argval
        for each in dis.get_instructions(code)
        if each.opname in ("STORE_ATTR", "STORE_GLOBAL")
        or (each.opname == "STORE_DEREF" and each.argval in code.co_freevars)
    }
    return frozenset(names).union(*map(assigned, _nested(code)))


@lru_cache(maxsize=1024)
def uses(code: CodeType) -> tuple[Use, ...]:
    """Those that its result depends on, or if it returns nothing, those of its own variables."""
    feeds: dict[str | None, list[Use]] = {None: []}
    for target, read in _statements(code):
        feeds.setdefault(target, []).extend(read)
    own = [use for name in code.co_varnames for use in feeds.get(name, ())]
    found, waiting = set(), feeds[None] or own
    while waiting:
        found.add(use := waiting.pop())
        waiting += feeds.pop(use.path[0], ())
    return tuple(sorted(found))


def _statements(code: CodeType) -> Iterator[tuple[str | None, list[Use]]]:
    """The variable that each sets, or None for the result; and what it and its condition read."""
    read: list[Use] = []
    in_path = after_null = writes_out = False
    for each in dis.get_instructions(code):
        name, value, is_call = each.opname, each.argval, "NULL" in each.argrepr
        variables = value if isinstance(value, tuple) else (value,)  # some have two
        if name.startswith("STORE_FAST") or name == "STORE_DEREF":
            yield variables[0], read
            read = [Use(variables[1:])] if "LOAD" in name else []
        elif name.startswith(_VARIABLES) and name != "LOAD_FAST_AND_CLEAR":
            read += [Use((variable,), after_null or is_call) for variable in variables]
        elif in_path and name in ("LOAD_ATTR", "LOAD_METHOD"):
            path, called = read.pop()
            read.append(Use((*path, value), called or is_call or name == "LOAD_METHOD"))
        elif in_path and name == "PUSH_NULL" and _NULL_FOLLOWS:
            read.append(read.pop()._replace(called=True))
        elif isinstance(value, CodeType):
            inner = *value.co_varnames, *value.co_cellvars
            read += [use for use in uses(value) if use.path[0] not in inner]
        elif name in ("LOAD_CONST", "KW_NAMES") and each.arg is not None:
            constant = code.co_consts[each.arg]
            writes_out |= isinstance(constant, tuple) and "out" in constant
        elif name in _RESULTS or (name == "POP_TOP" and writes_out):
            yield None, read
            read, writes_out = [], False
        elif name in ("STORE_SUBSCR", "STORE_SLICE") and read:
            yield read[-1].path[0], read  # right unless the index has a variable
            read = []
        elif name in _DISCARDS or name.startswith("STORE_"):
            read, writes_out = [], False
        in_path = bool(read) and (
            name.startswith(_VARIABLES)
            or name.endswith("_LOAD_FAST")
            or (in_path and "ATTR" in name)
        )
        after_null = name == "PUSH_NULL" and not _NULL_FOLLOWS


def _nested(code: CodeType) -> list[CodeType]:
    return [value for value in code.co_consts if isinstance(value, CodeType)]
