"""Carry functions to fresh interpreters, and results and exceptions back."""

from __future__ import annotations

import io
import linecache
import marshal
import os
import pickle
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from ...errors import summary
from ...host.processes import current_folder
from ...runtime import classes
from .wire import Pickled

_LARGE = 32 * 1024
_ADDRESS = re.compile(" at 0x[0-9a-f]+")  # in a default repr, where it differs for a copy
_registry_lock = threading.RLock()  # cloudpickle's list of modules to copy is global
_found: dict[str, object] = {}  # by file: its module's name, and from where the search found it
PLAIN = (type(None), bool, int, float)


def _rebuilders() -> frozenset[int]:
    """The identities of the functions that every pickled function refers to, by name."""
    reduced = cloudpickle.Pickler(io.BytesIO()).reducer_override(lambda: None)
    return frozenset(id(each) for each in (*reduced, marshal.loads) if callable(each))


_REBUILDERS = _rebuilders()


class RankError(Exception):
    """Stands in for an exception that could not travel from its rank."""


def dump(value: object) -> Pickled:
    return dump_plain(value) if type(value) in PLAIN else _Pickler().pickled(value)


def dump_plain(value: object) -> Pickled:
    """For a value that holds no code and no buffers."""
    return pickle.dumps(value), ()


def load(pickled: Pickled) -> Any:
    data, buffers = pickled
    return pickle.loads(data, buffers=buffers)


def dump_code(
    value: object, also_copy: Callable[[ModuleType], bool] = lambda module: False
) -> tuple[Pickled, dict[str, list[str]]]:
    """Pickle a value, with a copy of each function or class that a rank could not import.

    Also gives the source lines that only this process has, for the ranks' tracebacks.
    """
    pickler = CodePickler(also_copy)
    return pickler.pickled(value), pickler.sources


def copied_on_request() -> set[str]:
    """The modules that the user has told cloudpickle to copy."""
    return cloudpickle.list_registry_pickle_by_value()  # type: ignore[no-any-return]


class _Pickler(classes.Pickler):
    """Leaves large buffers where they lie, so that they are copied only as they are sent."""

    def __init__(self) -> None:
        self._file = io.BytesIO()
        self._buffers: list[pickle.PickleBuffer] = []
        super().__init__(self._file, 5, partial(_stays_in_band, self._buffers))

    def pickled(self, value: object) -> Pickled:
        self.dump(value)
        data = self._file.getvalue()
        return pickle.PickleBuffer(data) if len(data) >= _LARGE else data, self._buffers

    def reducer_override(self, value: Any) -> Any:
        numpy = sys.modules.get("numpy")
        if numpy and type(value) is numpy.ndarray and _would_be_in_band(value):
            whole = value if value.flags.forc else numpy.ascontiguousarray(value)
            raw = pickle.PickleBuffer(whole.ravel("A").view(numpy.uint8))
            order = "C" if whole.flags.c_contiguous else "F"
            return numpy.ndarray, (value.shape, value.dtype, raw, 0, None, order)
        return super().reducer_override(value)


def _stays_in_band(others: list[pickle.PickleBuffer], buffer: pickle.PickleBuffer) -> bool:
    if is_large := buffer.raw().nbytes >= _LARGE:
        others.append(buffer)
    return not is_large


def _would_be_in_band(array: Any) -> bool:
    """NumPy offers no buffer of a strided array, nor of dates and durations."""
    is_plain = array.nbytes >= _LARGE and not array.dtype.hasobject
    return is_plain and (not array.flags.forc or array.dtype.kind in "mMV")


class CodePickler(_Pickler):
    sends_program = True

    def __init__(self, also_copy: Callable[[ModuleType], bool] = lambda module: False) -> None:
        super().__init__()
        self.copies: list[Any] = []
        """The functions, classes and modules that travel whole, and not by name."""
        self.sources: dict[str, list[str]] = {}
        self._also_copy = also_copy
        self._registered: list[ModuleType] = []

    def pickled(self, value: object) -> Pickled:
        with _registry_lock:
            self._decided = {"__main__", *copied_on_request()}
            try:
                return super().pickled(value)
            finally:
                for module in self._registered:
                    cloudpickle.unregister_pickle_by_value(module)

    def reducer_override(self, value: object) -> Any:
        if id(value) in _REBUILDERS:
            return NotImplemented
        if isinstance(value, CodeType):  # cloudpickle would drop the file's name
            self._keep_source(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, ModuleType):
            self._decide(name := value.__name__)
            if sys.modules.get(name) is not value or _is_in(name, copied_on_request()):
                self.copies.append(value)
        elif isinstance(value, (FunctionType, type)):
            self._decide(value.__module__)
            if (reduced := super().reducer_override(value)) is not NotImplemented:
                self.copies.append(value)
            return reduced
        return super().reducer_override(value)

    def _decide(self, name: str) -> None:
        module = sys.modules.get(name)
        if name in self._decided or module is None or module.__name__ != name:
            return
        self._decided.add(name)
        if self._also_copy(module) or not _can_import(module):
            cloudpickle.register_pickle_by_value(module)
            self._registered.append(module)

    def _keep_source(self, filename: str) -> None:
        entry = linecache.cache.get(filename, ())
        if len(entry) == 4 and entry[1] is None:  # no time of change, so no file
            self.sources[filename] = entry[2]


def _is_in(module: str, packages: set[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def _can_import(module: ModuleType) -> bool:
    """False for a file that was loaded by its path, as test runners and plug-in systems do."""
    spec = getattr(module, "__spec__", None)
    if spec is None or not (spec.origin or "").endswith(".py"):
        return True
    if getattr(spec, "_initializing", False) and spec.submodule_search_locations is None:
        return False  # its top level is starting this job, and would do so again in each rank
    # The search takes longer than all the rest of a team's run.
    place = module.__name__, list(sys.path), current_folder()
    if _found.get(spec.origin) == place and os.access(spec.origin, os.F_OK):
        return True
    found = _find(module.__name__)
    if found is None or found.origin != spec.origin:
        return False
    _found[spec.origin] = place
    return True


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
            data = _in_one_piece(form)
            if _ADDRESS.sub("", summary(pickle.loads(data))) == _ADDRESS.sub("", text):
                return pickle.dumps((text, data))
    return pickle.dumps((text, None))


def load_exception(dumped: bytes) -> BaseException:
    text, data = pickle.loads(dumped)
    with suppress(Exception):  # its class may exist only on the rank
        if isinstance(error := pickle.loads(data), BaseException):
            return error
    return RankError(text)


def _in_one_piece(value: object) -> bytes:
    classes.Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _forms(error: BaseException) -> Iterator[object]:
    yield error
    # Many exceptions have an __init__ that doesn't take their own `args`, so go around it.
    state = {name: value for name, value in vars(error).items() if _can_travel(value)}
    yield _Parts(type(error), error.args, state)
    yield _Parts(type(error), (summary(error).partition(": ")[2],), state)


def _can_travel(value: object) -> bool:
    with suppress(Exception):
        pickle.loads(_in_one_piece(value))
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
