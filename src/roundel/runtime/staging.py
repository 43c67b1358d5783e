"""Stand host arrays in for the arguments whose memory the engine can't use.

A front end's method then describes its call on those, and gets the copies as first and last steps.
Only a method's Python comes here, so the repeated calls on host arrays never do.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial, wraps
from inspect import Parameter, signature
from typing import Any

import numpy as np

from . import devices, fields, tensors
from .arrays import Array, as_input, view_of
from .calls import Call, Message, Mode
from .devices import Library, bytes_of

_PLAIN = frozenset({np.ndarray, type(None), int, float, bool})
_merging = threading.RLock()


class Mirror:
    """An array, and the host array that stands in for it."""

    def __init__(self, library: Library, array: Any, name: str, keeps_order: bool = False) -> None:
        self.library, self.array, self._name = library, array, name
        form = library.form(array, name)
        self._form = form if keeps_order else form._replace(order="C")
        self.host = library.borrow(self._form)
        self._stream = library.stream(array)
        self._old: Array | None = None

    def renew(self) -> None:
        """Begin another run of a persistent request."""
        self._check()
        self._stream = self.library.stream(self.array)

    def download(self) -> None:
        self.library.download(self.array, self.host)

    def remember(self) -> None:
        """Have `upload` write only what changes from now on, as other calls may write the rest."""
        self._old = self.library.borrow(self._form) if self._old is None else self._old
        self._old[...] = self.host

    def upload(self) -> None:
        self._check()
        if self._old is None:
            self.library.upload(self.host, self.array, self._stream)
            return
        with _merging:
            now, new = self.library.borrow(self._form), bytes_of(self.host)
            self.library.download(self.array, now)
            np.copyto(bytes_of(now), new, where=new != bytes_of(self._old))
            self.library.upload(now, self.array, self._stream)

    def like(self, host: Array, reuse: Any = None) -> Any:
        """An array of the same library and device. That is `reuse`, if it can be written."""
        host = host if host.flags.forc else np.array(host)
        if host.dtype != self._form.dtype:
            return self._of_another_dtype(host)
        if reuse is None or not self.library.can_write(reuse):
            return self.library.new(host, self.array, self._stream)
        self.library.upload(host, reuse, self._stream)
        return reuse

    def _of_another_dtype(self, host: Array) -> Any:
        """A message stays a NumPy array if the library lacks its dtype, or would round it."""
        with suppress(TypeError, ValueError):
            array = self.library.new(host, self.array, self._stream)
            if self.library.form(array, self._name).dtype == host.dtype:
                return array
        return host

    def _check(self) -> None:
        if tensors.is_tensor(self.array):  # which can change its form, and lose its memory
            shape, dtype, _ = self.library.form(self.array, self._name)
            if (shape, dtype) != self._form[:2]:
                raise ValueError(f"{self._name} has changed its shape or dtype since the call")


class Staging:
    """The stand-ins of one call."""

    keeps_order = False
    """Whether the order of an array in memory matters."""

    def __init__(self) -> None:
        self._mirrors: dict[int, Mirror] = {}
        self._loaded: list[Mirror] = []
        self._output: Mirror | None = None
        self._at_start: list[Callable[[], object]] = []
        self._guarded: list[tuple[object, str]] = []

    def source(self, value: Any, name: str) -> Any:
        """What to pass in place of an input."""
        mirror = self._mirror(value, name)
        if mirror is None:
            return value
        self._load(mirror)
        return mirror.host

    def target(self, value: Any, name: str, reads: bool = True, shares: bool = False) -> Any:
        """What to pass in place of an output.

        With `reads` the call reads it or leaves a part alone, and with `shares` others may write
        that part meanwhile.
        """
        library = devices.library_of(value)
        if library and not library.can_make(value):
            return value
        mirror = self._output = self._mirror(value, name)
        if mirror is None:
            return value
        if reads:
            self._load(mirror)
        if shares:
            mirror.remember()
            self._at_start.append(mirror.remember)
        if mirror.library.can_write(value):
            return mirror.host
        frozen = mirror.host.view()  # which the method refuses, unless this rank only reads it
        frozen.flags.writeable = False
        return frozen

    def columns(self, values: Sequence[Any]) -> list[Any]:
        """The same as `source` for any number of inputs, each with a result of its own."""
        return [self.source(value, f"array {index}") for index, value in enumerate(values)]

    def guard(self, value: Any, name: str) -> None:
        """Have each start check that a tensor's memory is still where the request points."""
        self._guarded.append((value, name))

    def fix(self) -> None:
        """Note what must not change, as a persistent request is made."""
        for value, name in self._guarded:
            if tensors.is_tensor(value):
                with suppress(TypeError, ValueError):  # this rank ignores it
                    old = tensors.placement(value, name)
                    self._at_start.append(partial(_check_placement, value, name, old))

    def start(self, then: Callable[[], object] | None = None) -> None:
        """Prepare a run of a persistent request."""
        for step in self._at_start:
            step()
        if then:
            then()

    def finish(self, call: Any) -> Any:
        """Add the copies to a `Call`. Anything else is the result of one that is over."""
        if not isinstance(call, Call):
            return self._deliver(True, call) if self._mirrors else call
        if self._mirrors:
            deliver: Callable[[Any], object] = partial(self._deliver, _writes(call))
            call = call._replace(after=(*call.after, deliver), repeats=False)
        if call.mode is Mode.PERSISTENT:
            self.fix()
        if call.mode is Mode.PERSISTENT and self._at_start:
            call = call._replace(before=partial(self.start, call.before), repeats=False)
        return call

    def _mirror(self, value: Any, name: str) -> Mirror | None:
        if id(value) in self._mirrors:
            return self._mirrors[id(value)]
        if library := devices.library_of(value):
            mirror = self._mirrors[id(value)] = Mirror(library, value, name, self.keeps_order)
            self._at_start.append(mirror.renew)
            return mirror
        self.guard(value, name)
        return None

    def _load(self, mirror: Mirror) -> None:
        if mirror not in self._loaded:
            mirror.download()
            self._loaded.append(mirror)
            self._at_start.append(mirror.download)

    def _deliver(self, written: bool, result: Any) -> Any:
        if self._output and written:
            self._output.upload()
        return result


class ArrayStaging(Staging):
    """For Roundel's own interface, whose calls return their result."""

    def __init__(self, mode: Mode, *, fills: bool = False, keeps_shape: bool = False) -> None:
        """With `fills` the call writes all of `out`. With `keeps_shape` that is shaped like `x`."""
        super().__init__()
        self._mode, self._fills, self._keeps_shape = mode, fills, keeps_shape
        self._model: Mirror | None = None
        self._result: Any = None
        self._reuses_result = True
        self._columns: list[Mirror | None] | None = None

    def source(self, value: Any, name: str) -> Any:
        host = self._follow(super().source(value, name), name)
        self._model = self._mirrors.get(id(value))
        return host

    def target(self, value: Any, name: str, reads: bool = True, shares: bool = False) -> Any:
        if value is None and (model := self._model):
            if not model.library.can_make(model.array):
                raise _cannot_make("x")
            return model.host if self._keeps_shape else None
        if fields.may_hide_others(value):
            self._mirrors[id(value)] = Mirror(fields.FIELDS, value, name)
        if name == "x":
            return self._in_place(value, name)
        self._model = None
        return super().target(value, name, not self._fills)

    def columns(self, values: Sequence[Any]) -> list[Any]:
        hosts = super().columns(values)
        self._columns = [self._mirrors.get(id(value)) for value in values]
        for index, mirror in enumerate(self._columns):
            if mirror and not mirror.library.can_make(mirror.array):
                raise _cannot_make(f"array {index}")
        return hosts

    def finish(self, call: Any) -> Any:
        self._reuses_result = not (isinstance(call, Call) and isinstance(call.action, Message))
        return super().finish(call)

    def _in_place(self, value: Any, name: str) -> Any:
        """An array that can't be written gets a new one of its kind as the result."""
        if devices.is_jax(value) and not devices.library_of(value):
            self._model = self._mirrors[id(value)] = Mirror(devices.JAX, value, name)
            if self._keeps_shape:  # a bcast, whose root needs no copy
                return value
        host = super().target(value, name, shares=self._mode is not Mode.BLOCKING)
        if self._output and not self._output.library.can_write(value):
            self._model, host = self._output, self._output.host
        return self._follow(host, name) if self._keeps_shape else host

    def _follow(self, value: Any, name: str) -> Any:
        """A persistent request reads a list or a column again at each start."""
        if self._mode is not Mode.PERSISTENT or value is None or np.isscalar(value):
            return value
        try:
            if view_of(value, name) is not None:
                return value
            copy = np.array(as_input(value, name))
        except (TypeError, ValueError):  # the method says so, unless this rank ignores it
            return value
        self._at_start.append(partial(_refill, copy, value, name))
        return copy

    def _deliver(self, written: bool, result: Any) -> Any:
        if self._columns is not None:
            pairs = zip(self._columns, result, strict=True)
            return tuple(mirror.like(column) if mirror else column for mirror, column in pairs)
        if isinstance(result, tuple):  # the counts stay on the host
            return self._deliver(written, result[0]), *result[1:]
        if self._output and not (written and self._model):
            super()._deliver(written, result)
            return None if result is None else self._output.array
        if self._model is None or not isinstance(result, np.ndarray | np.generic):
            return result
        result = self._model.like(np.asarray(result), self._result)
        self._result = result if self._reuses_result else None
        return result


def needs_none(value: Any, may_persist: bool) -> bool:
    """Whether it is quick to see that an argument needs no stand-in."""
    if type(value) in _PLAIN:
        return not fields.may_hide_others(value)
    return not may_persist and (
        value.is_cpu if tensors.is_tensor(value) else not hasattr(value, "__dlpack__")
    )


def staged(
    describe: Callable[..., Any],
    roles: Mapping[str, Any],
    begin: Callable[[Any], Staging],
    is_plain: Callable[[Any, Any], bool],
) -> Callable[..., Any]:
    """Let a method take such arguments as its `source` and `target`.

    `begin` gets its `self`, and `is_plain` that and an argument.
    """
    parameters = signature(describe).parameters
    names = [*parameters]
    sides = [
        (role, name, names.index(name), parameters[name].default is None)
        for role in ("source", "target")
        if (name := roles.get(role)) in names
    ]

    kinds = [parameter.kind for parameter in parameters.values()]
    rest = kinds.index(Parameter.VAR_POSITIONAL) if Parameter.VAR_POSITIONAL in kinds else None

    @wraps(describe)
    def method(*args: Any, **named: Any) -> Any:
        for _, name, at, _ in sides:
            if not is_plain(args[0], args[at] if at < len(args) else named.get(name)):
                break
        else:
            if rest is None or all(is_plain(args[0], each) for each in args[rest:]):
                return describe(*args, **named)
        staging, given = begin(args[0]), [*args]
        for role, name, at, optional in sides:
            if at < len(args):
                given[at] = getattr(staging, role)(args[at], name)
            elif name in named or optional:
                named[name] = getattr(staging, role)(named.get(name), name)
        if rest is not None:
            given[rest:] = staging.columns(args[rest:])
        return staging.finish(describe(*given, **named))

    return method


def _cannot_make(name: str) -> TypeError:
    return TypeError(
        f"{name} is in a device's memory, and its library offers no way to make the result there"
    )


def _writes(call: Call) -> bool:
    if isinstance(call.action, Message):
        return call.arguments.target is not None
    return bool(call.action.target and call.action.target.writes)


def _check_placement(tensor: Any, name: str, old: object) -> None:
    if tensors.placement(tensor, name) != old:
        raise ValueError(
            f"the storage of {name} was resized or replaced after the request was made; "
            "make a new request"
        )


def _refill(copy: Array, origin: object, name: str) -> None:
    array = as_input(origin, name)
    if array.shape != copy.shape:
        raise ValueError(
            f"{name} had the shape {copy.shape} when the request was made, not {array.shape}"
        )
    if not np.can_cast(array.dtype, copy.dtype):
        raise TypeError(f"{name} held {copy.dtype} when the request was made, not {array.dtype}")
    copy[...] = array
