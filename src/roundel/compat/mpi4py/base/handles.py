"""What MPI's objects share: each is a handle on an *impl*, which its copies refer to too."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Generic, NoReturn, Self, TypeVar

import numpy as np

from ....engine.native import whole_numbers
from .constants import ERR_ARG, ERR_KEYVAL, KEYVAL_INVALID, MAX_OBJECT_NAME
from .errors import call_back, error

C = TypeVar("C")
H = TypeVar("H", bound="Handle[Any]")

_numbers: dict[int, int] = {}
"""By `id`, for the impls whose number was asked for. Those live until they are freed."""
_impls: dict[int, tuple[Null, Any]] = {}
_next_number = itertools.count(1)
_predefined: dict[int, tuple[str, Handle[Any]]] = {}
"""By the `id` of the impl."""


class Null:
    """The impl of a null handle. Any use of it is an error."""

    def __init__(self, code: int, name: str) -> None:
        self.__code, self.__name = code, name

    def __getattr__(self, attribute: str) -> NoReturn:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        raise error(self.__code, f"this is {self.__name}; it was freed or never made")


class Handle(Generic[C]):
    _impl: C
    _null: ClassVar[Any]
    _invalid: ClassVar[int]
    """The error class for a handle of this kind."""

    def __init_subclass__(cls, null: str = "", invalid: int = ERR_ARG, **rest: Any) -> None:
        super().__init_subclass__(**rest)
        if null:
            cls._null, cls._invalid = Null(invalid, null), invalid

    def __new__(cls, other: Any = None) -> Self:
        self = object.__new__(cls)
        self._impl = cls._null if other is None else cls._impl_of(other)
        if other is not None and other._impl is not cls._null and not cls._suits(self._impl):
            raise TypeError(f"this {type(other).__name__} can't be made a {cls.__name__}")
        return self

    @classmethod
    def _suits(cls, impl: C) -> bool:
        return True

    @classmethod
    def _of(cls, impl: C) -> Self:
        self = cls.__new__(cls)
        self._impl = impl
        return self

    @classmethod
    def _impl_of(cls, handle: object) -> C:
        """The impl of an argument that must be a handle of this kind."""
        if getattr(handle, "_null", None) is not cls._null or not isinstance(handle, Handle):
            kind = [base for base in cls.__mro__ if "_null" in vars(base)][-1].__name__
            raise TypeError(f"expected an MPI.{kind.removesuffix('Base')}, not {handle!r}")
        impl: C = handle._impl
        return impl

    @classmethod
    def _predefine(cls, name: str, impl: C | None = None) -> Self:
        self = cls._of(cls._null if impl is None else impl)
        _predefined[id(self._impl)] = name, self
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Handle) or other._null is not self._null:
            return NotImplemented
        return self._impl is other._impl

    def __bool__(self) -> bool:
        return self._impl is not self._null

    def __reduce__(self) -> str | tuple[Any, ...]:
        name, original = _predefined.get(id(self._impl), ("", None))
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
        return {name: value for name, value in vars(self).items() if name != "_impl"} or None

    @property
    def _is_predefined(self) -> bool:
        return id(self._impl) in _predefined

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
            raise error(self._invalid, f"{_predefined[id(self._impl)][0]} can't be freed")

    def _forget(self) -> None:
        found = _predefined.get(id(self._impl))
        if found is None and _numbers:
            _impls.pop(_numbers.pop(id(self._impl), 0), None)
        if found is None or found[1] is not self:
            self._impl = self._null

    def toint(self) -> int:
        """A number that stands for this handle in this process. No MPI library knows it."""
        if not self:
            return 0
        number = _numbers.setdefault(id(self._impl), next(_next_number))
        _impls[number] = self._null, self._impl
        return number

    @classmethod
    def fromint(cls, arg: int, /) -> Self:
        null, impl = _impls.get(operator.index(arg), (cls._null, cls._null))
        found: Self = cls._narrowed(impl if null is cls._null else cls._null)
        return found

    @classmethod
    def _narrowed(cls, impl: C) -> Any:
        """A handle of the class that suits `impl`."""
        return cls._of(impl)

    @classmethod
    def fromhandle(cls, handle: int) -> Self:
        if operator.index(handle) and _impls.get(handle, (None,))[0] is not cls._null:
            raise ValueError(f"{handle} is not the handle of any {cls.__name__}")
        return cls.fromint(handle)

    @classmethod
    def f2py(cls, arg: int) -> Self:
        return cls.fromint(arg)

    def py2f(self) -> int:
        return self.toint()

    handle = property(py2f)


def _copy(kind: type[H], original: H) -> H:
    return kind._of(original._impl)


def original(handle: H) -> H:
    """The predefined handle on the same impl, if there is one."""
    return _predefined.get(id(handle._impl), ("", handle))[1]  # type: ignore[return-value]


def integers(values: Iterable[Any], length: int | None = None, what: str = "") -> list[int]:
    try:
        numbers = whole_numbers(values)
    except TypeError:
        for value in values if isinstance(values, Iterable) else ():
            if isinstance(value, float | np.floating):
                raise not_whole(value, f"an entry of {what or 'the list'}") from None
        raise
    if length is not None and len(numbers) != length:
        raise ValueError(f"{what} has {len(numbers)} entries, but needs {length}")
    return numbers


def not_whole(value: Any, what: str) -> TypeError:
    return TypeError(
        f"{what} is the float {value}, but must be an integer. "
        "Divide with // and not /, and give an array of them dtype=int."
    )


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
    """An impl with a name and attributes."""

    name = ""
    attributes: dict[int, tuple[Keyval, Any]]


L = TypeVar("L", bound=Labelled)


class LabelledHandle(Handle[L]):
    def Get_name(self) -> str:
        return self._impl.name if self else f"MPI_{_predefined[id(self._null)][0]}"

    def Set_name(self, name: str) -> None:
        self._impl.attributes  # noqa: B018 - refuses a null handle
        self._impl.name = text(name)[: MAX_OBJECT_NAME - 1]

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
        if found := self._impl.attributes.get(keyval):
            return found[1]
        self._keyval(keyval)
        return None

    def Set_attr(self, keyval: int, attrval: Any) -> None:
        key = self._keyval(keyval)
        self._delete_attribute(keyval)
        self._impl.attributes[keyval] = key, attrval

    def Delete_attr(self, keyval: int) -> None:
        if keyval not in self._impl.attributes:
            self._keyval(keyval)
        self._delete_attribute(keyval)

    @classmethod
    def _keyval(cls, keyval: int) -> Keyval:
        key = _keyvals.get(operator.index(keyval))
        if key is None or key.null is not cls._null:
            raise error(ERR_KEYVAL, f"{keyval} is not a keyval from {cls.__name__}.Create_keyval")
        return key

    def _delete_attribute(self, keyval: int) -> None:
        if found := self._impl.attributes.get(keyval):
            key, value = found
            try:
                if key.delete:
                    call_back(key.delete, self._narrowed(self._impl), keyval, value)
            finally:
                self._impl.attributes.pop(keyval, None)

    def _delete_attributes(self) -> None:
        for keyval in reversed(list(self._impl.attributes)):
            self._delete_attribute(keyval)

    def _copy_attributes(self, into: L) -> None:
        for keyval, (key, value) in list(self._impl.attributes.items()):
            if callable(key.copy):
                value = call_back(key.copy, self._narrowed(self._impl), keyval, value)
            if key.copy and value is not NotImplemented:
                into.attributes[keyval] = key, value
