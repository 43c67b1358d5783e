"""Make new groups from an old one. All its ranks take part, of both groups if it has two."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import Any, SupportsIndex

import numpy as np

from ..engine.native import Caller, run
from . import values
from .calls import Arguments, Call, Dialect, Mode, entry
from .group import Group
from .part import Part


class Maker(Caller):
    def __init__(self, group: Group, manner: values.Manner) -> None:
        super().__init__(group.whole)
        self._group, self._whole, self._manner = group, group.whole, manner

    def _ask_all(self, label: str, answer: object) -> Any:
        """The answers of all ranks."""
        return values.describe(self, "allgather", label, answer, 0, self._manner)

    def _meet(self, label: str, mode: Mode) -> Call:
        """A barrier."""
        exchange = Part(self._whole, "barrier", mode, label=label).exchange()
        return Call(exchange, Arguments(), mode, repeats=True, errors=self._manner.errors)

    ask_all = entry(_ask_all, Dialect.VALUES, source="answer")
    meet = entry(_meet, Dialect.ARRAYS)

    def agree(self, label: str, arguments: str) -> None:
        """A barrier, which fails unless all ranks give the same text."""
        part = Part(self._whole, "barrier", Mode.BLOCKING, label=label)
        part.operands = arguments
        run(self, Call(part.exchange(), Arguments(), part.mode))

    def twin(self, label: str) -> Group:
        """A group of the same ranks. Call this right after `meet`."""
        return self._whole.derive(label, self._group.members, self._group.setting.first_group)

    def of(self, indices: list[int], label: str, first_group: int = 0) -> Group:
        """A group of some of the ranks. Call this right after a collective."""
        members = self._group.members
        return self._whole.derive(label, [members[index] for index in indices], first_group)

    def split(self, color: Hashable, key: int) -> Group | None:
        """A group for each colour, with its ranks ordered by `key`. None gives None."""
        try:
            hash(color)
        except TypeError:
            raise TypeError(f"color must be a hashable value, not {color!r}") from None
        if type(key) is not int and not isinstance(key, SupportsIndex):
            raise TypeError(f"key must be a whole number, not {key!r}")
        answers = self.ask_all("split", (color, operator.index(key)))
        if color is None:
            return None
        own, boundary = self._group.index, self._group.setting.first_group
        chosen = [
            (index >= boundary, order, index)
            for index, (theirs, order) in enumerate(answers)
            if index == own or theirs == color
        ]
        chosen.sort()
        first_group = boundary and sum(not second for second, _, _ in chosen)
        if boundary and first_group in (0, len(chosen)):
            return None  # no rank of the other group has this colour
        # The label is part of the group's identity, and other values may print differently by rank.
        shared = answers[chosen[0][2]][0]
        label = f"split({shared if isinstance(shared, _PRINTABLE) else '...'})"
        return self.of([index for _, _, index in chosen], label, first_group)


_PRINTABLE = int, str, np.generic
