"""Carry functions to fresh interpreters, and results and exceptions back."""

from __future__ import annotations

import io
import linecache
import marshal
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from ...errors import summary

_registry_lock = threading.RLock()  # cloudpickle's list of modules to copy is global


class RankError(Exception):
    """Stands in for an exception that could not travel from its rank."""


def dump(value: object) -> bytes:
    return bytes(cloudpickle.dumps(value, protocol=pickle.HIGHEST_PROTOCOL))


def dump_code(
    value: object, also_copy: Callable[[ModuleType], bool] = lambda module: False
) -> tuple[bytes, dict[str, list[str]]]:
    """Pickle a value, with a copy of each function or class that a rank could not import.

    Also gives the source lines that only this process has, for the ranks' tracebacks.
    """
    file = io.BytesIO()
    with _registry_lock:
        pickler = _CodePickler(file, also_copy)
        try:
            pickler.dump(value)
        finally:
            for module in pickler.copied:
                cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue(), pickler.sources


class _CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, also_copy: Callable[[ModuleType], bool]) -> None:
        super().__init__(file, protocol=pickle.HIGHEST_PROTOCOL)
        self.copied: list[ModuleType] = []
        self.sources: dict[str, list[str]] = {}
        self._also_copy = also_copy
        self._decided = {"__main__", *cloudpickle.list_registry_pickle_by_value()}

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, ModuleType):
            self._decide(value.__name__)
        elif isinstance(value, FunctionType | type):
            self._decide(value.__module__)
        elif isinstance(value, CodeType):  # cloudpickle would drop the file's name
            self._keep_source(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)

    def _decide(self, name: str) -> None:
        module = sys.modules.get(name)
        if name in self._decided or module is None or module.__name__ != name:
            return
        self._decided.add(name)
        if self._also_copy(module) or not _can_import(module):
            cloudpickle.register_pickle_by_value(module)
            self.copied.append(module)

    def _keep_source(self, filename: str) -> None:
        entry = linecache.cache.get(filename, ())
        if len(entry) == 4 and entry[1] is None:  # no time of change, so no file
            self.sources[filename] = entry[2]


def _can_import(module: ModuleType) -> bool:
    """False for a file that was loaded by its path, as test runners and plug-in systems do."""
    spec = getattr(module, "__spec__", None)
    if spec is None or not (spec.origin or "").endswith(".py"):
        return True
    if getattr(spec, "_initializing", False) and spec.submodule_search_locations is None:
        return False  # its top level is starting this job, and would do so again in each rank
    found = _find(module.__name__)
    return found is not None and found.origin == spec.origin


def _find(name: str) -> ModuleSpec | None:
    """Look for a module as if nothing had been imported yet."""
    package, _, _ = name.rpartition(".")
    folders = None
    if package:
        parent = _find(package)
        if parent is None or parent.submodule_search_locations is None:
            return None
        folders = getattr(sys.modules.get(package), "__path__", parent.submodule_search_locations)
    for finder in sys.meta_path:
        with suppress(ImportError, AttributeError, KeyError):
            if spec := finder.find_spec(name, folders):
                return spec
    return None


def dump_exception(error: BaseException) -> bytes:
    """Pickle an exception, keeping as much of its type, message and attributes as can travel."""
    text = summary(error)
    for form in _forms(error):
        with suppress(Exception):
            data = dump(form)
            if summary(pickle.loads(data)) == text:
                return pickle.dumps((text, data))
    return pickle.dumps((text, None))


def load_exception(dumped: bytes) -> BaseException:
    text, data = pickle.loads(dumped)
    with suppress(Exception):  # its class may exist only on the rank
        if isinstance(error := pickle.loads(data), BaseException):
            return error
    return RankError(text)


def _forms(error: BaseException) -> Iterator[object]:
    yield error
    # Many exceptions have an __init__ that doesn't take their own `args`, so go around it.
    state = {name: value for name, value in vars(error).items() if _can_travel(value)}
    yield _Parts(type(error), error.args, state)
    yield _Parts(type(error), (summary(error).partition(": ")[2],), state)


def _can_travel(value: object) -> bool:
    with suppress(Exception):
        pickle.loads(dump(value))
        return True
    return False


class _Parts:
    def __init__(self, *parts: object) -> None:
        self._parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        return _assemble, self._parts


def _assemble(
    kind: type[BaseException], args: tuple[object, ...], state: dict[str, object]
) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(state)
    return error
