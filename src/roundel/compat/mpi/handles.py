"""What MPI's objects share: each is a handle on a *core*, which its copies refer to as well."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Generic, NoReturn, Self, TypeVar

from .constants import ERR_ARG, ERR_KEYVAL, KEYVAL_INVALID, MAX_OBJECT_NAME
from .errors import call_back, error

C = TypeVar("C")
H = TypeVar("H", bound="Handle[Any]")

_numbers: dict[int, int] = {}
"""By `id`, for the cores whose number was asked for. Those live until they are freed."""
_cores: dict[int, tuple[Null, Any]] = {}
_next_number = itertools.count(1)
_predefined: dict[int, tuple[str, Handle[Any]]] = {}
"""By the `id` of the core."""


class Null:
    """The core of a null handle. Any use of it is an error."""

    def __init__(self, code: int, name: str) -> None:
        self.__code, self.__name = code, name

    def __getattr__(self, attribute: str) -> NoReturn:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        raise error(self.__code, f"this is {self.__name}; it was freed or never made")


class Handle(Generic[C]):
    _core: C
    _null: ClassVar[Any]
    _invalid: ClassVar[int]
    """The error class for a handle of this kind."""

    def __init_subclass__(cls, null: str = "", invalid: int = ERR_ARG, **rest: Any) -> None:
        super().__init_subclass__(**rest)
        if null:
            cls._null, cls._invalid = Null(invalid, null), invalid

    def __new__(cls, other: Any = None) -> Self:
        self = object.__new__(cls)
        self._core = cls._null if other is None else cls._core_of(other)
        if other is not None and other._core is not cls._null and not cls._suits(self._core):
            raise TypeError(f"this {type(other).__name__} can't be made a {cls.__name__}")
        return self

    @classmethod
    def _suits(cls, core: C) -> bool:
        return True

    @classmethod
    def _of(cls, core: C) -> Self:
        self = cls.__new__(cls)
        self._core = core
        return self

    @classmethod
    def _core_of(cls, handle: object) -> C:
        """The core of an argument that must be a handle of this kind."""
        if getattr(handle, "_null", None) is not cls._null or not isinstance(handle, Handle):
            kind = [base for base in cls.__mro__ if "_null" in vars(base)][-1].__name__
            raise TypeError(f"expected an MPI.{kind.removesuffix('Base')}, not {handle!r}")
        core: C = handle._core
        return core

    @classmethod
    def _predefine(cls, name: str, core: C | None = None) -> Self:
        self = cls._of(cls._null if core is None else core)
        _predefined[id(self._core)] = name, self
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Handle) or other._null is not self._null:
            return NotImplemented
        return self._core is other._core

    def __bool__(self) -> bool:
        return self._core is not self._null

    def __reduce__(self) -> str | tuple[Any, ...]:
        name, original = _predefined.get(id(self._core), ("", None))
        if original is self:
            return name
        if original is None:
            return self._recipe()
        return _copy, (type(self), original), self._subclass_state()

    def _recipe(self) -> tuple[Any, ...]:
        """How to pickle a handle that is not predefined."""
        raise ValueError(f"this {type(self).__name__} belongs to its process, and can't be pickled")

    def _subclass_state(self) -> dict[str, Any] | None:
        """What a subclass has added."""
        return {name: value for name, value in vars(self).items() if name != "_core"} or None

    @property
    def _is_predefined(self) -> bool:
        return id(self._core) in _predefined

    def Free(self) -> None:
        """Make this handle null. Operations that use its object go on."""
        self._check_freeable()
        self._forget()

    def free(self) -> None:
        """`Free`, but a null or predefined handle is no error."""
        if not self._is_predefined:
            self.Free()
        else:
            self._forget()

    def _check_freeable(self) -> None:
        if self._is_predefined:
            raise error(self._invalid, f"{_predefined[id(self._core)][0]} can't be freed")

    def _forget(self) -> None:
        found = _predefined.get(id(self._core))
        if found is None and _numbers:
            _cores.pop(_numbers.pop(id(self._core), 0), None)
        if found is None or found[1] is not self:
            self._core = self._null

    def toint(self) -> int:
        """A number that stands for this handle in this process. No MPI library knows it."""
        if not self:
            return 0
        number = _numbers.setdefault(id(self._core), next(_next_number))
        _cores[number] = self._null, self._core
        return number

    @classmethod
    def fromint(cls, arg: int, /) -> Self:
        null, core = _cores.get(operator.index(arg), (cls._null, cls._null))
        found: Self = cls._narrowed(core if null is cls._null else cls._null)
        return found

    @classmethod
    def _narrowed(cls, core: C) -> Any:
        """A handle of the class that suits `core`."""
        return cls._of(core)

    @classmethod
    def fromhandle(cls, handle: int) -> Self:
        if operator.index(handle) and _cores.get(handle, (None,))[0] is not cls._null:
            raise ValueError(f"{handle} is not the handle of any {cls.__name__}")
        return cls.fromint(handle)

    @classmethod
    def f2py(cls, arg: int) -> Self:
        return cls.fromint(arg)

    def py2f(self) -> int:
        return self.toint()

    handle = property(py2f)


def _copy(kind: type[H], original: H) -> H:
    return kind._of(original._core)


def original(handle: H) -> H:
    """The predefined handle on the same core, if there is one."""
    return _predefined.get(id(handle._core), ("", handle))[1]  # type: ignore[return-value]


def integers(values: Iterable[Any], length: int | None = None, what: str = "") -> list[int]:
    numbers = list(map(operator.index, values))
    if length is not None and len(numbers) != length:
        raise ValueError(f"{what} has {len(numbers)} entries, but needs {length}")
    return numbers


def text(value: str | bytes) -> str:
    if not isinstance(value, str | bytes):
        raise TypeError(f"expected a string, not {value!r}")
    return value if isinstance(value, str) else value.decode()


class Keyval:
    def __init__(self, null: Null, copy: Any, delete: Any) -> None:
        self.null, self.copy, self.delete = null, copy, delete


_keyvals: dict[int, Keyval] = {}
_next_keyval = itertools.count(100)


class Labelled:
    """A core with a name and attributes."""

    name = ""

    def __init__(self) -> None:
        self.attributes: dict[int, tuple[Keyval, Any]] = {}


L = TypeVar("L", bound=Labelled)


class LabelledHandle(Handle[L]):
    def Get_name(self) -> str:
        return self._core.name if self else f"MPI_{_predefined[id(self._null)][0]}"

    def Set_name(self, name: str) -> None:
        self._core.attributes  # noqa: B018 - refuses a null handle
        self._core.name = text(name)[: MAX_OBJECT_NAME - 1]

    name = property(Get_name, Set_name)

    @classmethod
    def Create_keyval(
        cls,
        copy_fn: Callable[[Any, int, Any], Any] | bool | None = None,
        delete_fn: Callable[[Any, int, Any], None] | None = None,
        nopython: bool = False,
    ) -> int:
        keyval = next(_next_keyval)
        _keyvals[keyval] = Keyval(cls._null, copy_fn, delete_fn)
        return keyval

    @classmethod
    def Free_keyval(cls, keyval: int) -> int:
        cls._keyval(keyval)
        del _keyvals[keyval]
        return KEYVAL_INVALID

    def Get_attr(self, keyval: int) -> Any:
        if found := self._core.attributes.get(keyval):
            return found[1]
        self._keyval(keyval)
        return None

    def Set_attr(self, keyval: int, attrval: Any) -> None:
        key = self._keyval(keyval)
        self._delete_attribute(keyval)
        self._core.attributes[keyval] = key, attrval

    def Delete_attr(self, keyval: int) -> None:
        if keyval not in self._core.attributes:
            self._keyval(keyval)
        self._delete_attribute(keyval)

    @classmethod
    def _keyval(cls, keyval: int) -> Keyval:
        key = _keyvals.get(operator.index(keyval))
        if key is None or key.null is not cls._null:
            raise error(ERR_KEYVAL, f"{keyval} is not a keyval from {cls.__name__}.Create_keyval")
        return key

    def _delete_attribute(self, keyval: int) -> None:
        if found := self._core.attributes.get(keyval):
            key, value = found
            try:
                if key.delete:
                    call_back(key.delete, self._narrowed(self._core), keyval, value)
            finally:
                self._core.attributes.pop(keyval, None)

    def _delete_attributes(self) -> None:
        for keyval in reversed(list(self._core.attributes)):
            self._delete_attribute(keyval)

    def _copy_attributes(self, into: L) -> None:
        for keyval, (key, value) in list(self._core.attributes.items()):
            if callable(key.copy):
                value = call_back(key.copy, self._narrowed(self._core), keyval, value)
            if key.copy and value is not NotImplemented:
                into.attributes[keyval] = key, value
