"""This rank's part in a collective, whichever front end calls it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..algorithms.collectives import COLLECTIVES
from .arrays import native
from .calls import SOURCE, TARGET, Cutting, Exchange, Mode, Side
from .group import Group, Root
from .operators import Operator
from .plans import Choice, Kind, lead_side

KEEP_SHAPE = {"allreduce", "reduce", "scan", "exscan", "bcast"}


class Part:
    """`source` and `target` are its two sides as most calls have them, or None if it has none."""

    axes = 0, 0
    """The axis that the input is cut along, and the one that the output is joined along."""
    operands = ""
    """For plain bytes, what they stand for. The ranks must agree on it."""

    def __init__(
        self, group: Group, name: str, mode: Mode, root: Root = 0, label: str = ""
    ) -> None:
        """`label` is the call's name in errors, if that is not the collective's."""
        self.group, self.name, self.mode, self.label = group, name, mode, label or name
        self.definition = definition = COLLECTIVES[name]
        self.inter = bool(group.setting.first_group)
        if self.inter and name in ("scan", "exscan"):
            raise ValueError(f"{name} is not defined between two groups")
        self.setting = group.rooted_at(root) if definition.rooted else group.setting
        self.is_root = self.setting.root == group.index
        self.sides = sent, received = definition.sides(self.setting, group.index)
        self.source = self.target = None
        if sent.held:
            self.source = Side(
                SOURCE, sent.blocks, Cutting.FILLING if sent.stride else Cutting.EVEN
            )
        if received.held:
            cutting = Cutting.UNEVEN if received.stride else Cutting.EVEN
            writes = not (definition.one_buffer and self.is_root)
            self.target = Side(TARGET, received.blocks, cutting, writes)
        self.repeats = not self.inter

    def exchange(
        self,
        dtype: np.dtype[Any] | None = None,
        row_shape: tuple[int, ...] = (),
        op: Operator | None = None,
        algorithm: Choice = None,
        *,
        is_open: bool = False,
        described: bool = False,
    ) -> Exchange:
        """With no dtype the blocks are plain bytes. `is_open` must be the same on all ranks."""
        persistent = self.mode is Mode.PERSISTENT
        fixed = self.name, self.label, self.setting, persistent
        kind = Kind(
            *fixed,
            dtype,
            row_shape,
            op,
            algorithm,
            is_open,
            described,
            self.axes if dtype is not None else (0, 0),
            self.operands,
        )
        source, target, rank = self.source, self.target, self.group.rank
        if kind.axes != (0, 0):
            source = source and source._replace(axis=self.axes[0])
            target = target and target._replace(axis=self.axes[1])
        shifts, twins = (), None
        if source and target and not self.inter and not is_open:
            shifts = tuple(self.definition.shifts(self.setting, rank))  # type: ignore[assignment]
            twins = rank * (source.cuts > 1), rank * (target.cuts > 1)
        return Exchange(
            kind.plan,
            source,
            target,
            -1 if is_open else lead_side(self.name, self.setting),
            shifts,
            twins,
            native(dtype).alignment if op and dtype is not None else 0,
            self.name in KEEP_SHAPE,
            is_open,
        )
