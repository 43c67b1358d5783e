"""`Info`: hints, as strings by key. Roundel keeps them and acts on none."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

from . import constants
from .errors import error
from .handles import Handle, text

Items: TypeAlias = "Info | Mapping[str, str] | Iterable[tuple[str, str]]"


class Info(Handle[dict[str, str]], null="INFO_NULL", invalid=constants.ERR_INFO):
    def __new__(cls, info: Info | None = None) -> Self:
        return super().__new__(cls, info)

    @classmethod
    def Create(cls, items: Items | None = None) -> Self:
        info = cls._of({})
        info.update(() if items is None else items)
        return info

    @classmethod
    def Create_env(cls, args: Sequence[str] | None = None) -> Self:
        command, *arguments = map(text, args or [""])
        hints = {"command": command, "argv": " ".join(arguments)}
        return cls.Create({key: value for key, value in hints.items() if value})

    def Dup(self) -> Self:
        return self._of(self._impl.copy())

    def Get(self, key: str) -> str | None:
        return self._impl.get(text(key))

    def Set(self, key: str, value: str) -> None:
        key, value = text(key), text(value)
        if not 0 < len(key) <= constants.MAX_INFO_KEY:
            raise error(constants.ERR_INFO_KEY, f"a key can't have {len(key)} characters")
        if len(value) > constants.MAX_INFO_VAL:
            raise error(constants.ERR_INFO_VALUE, f"a value can't have {len(value)} characters")
        self._impl.update({key: value})

    def Delete(self, key: str) -> None:
        if self._impl.pop(text(key), None) is None:
            raise error(constants.ERR_INFO_NOKEY, f"there is no key {key!r}")

    def Get_nkeys(self) -> int:
        return len(self._impl.keys())

    def Get_nthkey(self, n: int) -> str:
        if not 0 <= n < self.Get_nkeys():
            raise error(constants.ERR_ARG, f"there is no key {n} among {len(self)}")
        return self.keys()[n]

    # As a mapping, where INFO_NULL is empty.

    def __len__(self) -> int:
        return len(self.keys())

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, key: str, /) -> bool:
        return self.get(key) is not None

    def __getitem__(self, key: str, /) -> str:
        value = self.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: str, /) -> None:
        if not self:
            raise KeyError(key)
        self.Set(key, value)

    def __delitem__(self, key: str, /) -> None:
        self.pop(key)

    def get(self, key: str, default: str | None = None) -> str | None:
        return self._impl.get(text(key), default) if self else default

    def keys(self) -> list[str]:
        return list(self._impl) if self else []

    def values(self) -> list[str]:
        return [self[key] for key in self]

    def items(self) -> list[tuple[str, str]]:
        return [(key, self[key]) for key in self]

    def update(self, items: Items = (), **kwds: str) -> None:
        if not self:
            raise KeyError("INFO_NULL takes no keys")
        for key, value in dict(items, **kwds).items():
            self.Set(key, value)

    def pop(self, key: str, *default: str) -> str:
        if key in self:
            return self._impl.pop(text(key))
        if not default:
            raise KeyError(key)
        (value,) = default
        return value

    def popitem(self) -> tuple[str, str]:
        return (self._impl if self else {}).popitem()

    def copy(self) -> Self:
        return self.Dup() if self else self._of(self._null)

    def clear(self) -> None:
        if self:
            self._impl.clear()

    def _recipe(self) -> tuple[Any, ...]:
        return type(self).Create, (self.items(),), self._subclass_state()


INFO_NULL = Info._predefine("INFO_NULL")
INFO_ENV = Info._predefine("INFO_ENV", {})
