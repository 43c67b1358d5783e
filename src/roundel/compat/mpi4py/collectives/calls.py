"""Describe a collective on buffers, and make its method for each mode."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from ....runtime import remarks
from ....runtime.calls import (
    SOURCE,
    TARGET,
    Arguments,
    Call,
    Cutting,
    Dialect,
    Exchange,
    Mode,
    Side,
    entry,
)
from ....runtime.part import Part
from ..base.constants import ERR_BUFFER
from ..base.errors import error, in_units, translate
from ..base.info import INFO_NULL, Info
from ..datatypes.memory import IN_PLACE
from ..datatypes.remarks import remark_on
from ..datatypes.specs import Spec, Table, block_of, blocks_of
from ..datatypes.staging import staged
from ..groups.comm_base import CommBase, CommImpl
from ..messages.requests import HANDLES


class Data(NamedTuple):
    """A buffer argument, checked: a `Buffer`, or one for each block."""

    value: Any
    side: Side
    remark: int = 0
    lengths: tuple[int, ...] = ()
    """The bytes in each `Buffer`."""

    def block(self, number: int) -> Data:
        """One of its blocks, as the whole of a side."""
        return self._replace(side=self.side._replace(picks=(number,)))


def read(origin: int, spec: Spec, blocks: int = 1, cutting: Cutting = Cutting.EVEN) -> Data:
    """`origin` is TARGET for the buffer that receives."""
    writes = origin == TARGET
    if cutting is Cutting.EVEN:
        parts = [block_of(spec, writes, blocks, any_array=True)]
    elif cutting is Cutting.UNEVEN:
        parts = Table(spec, writes, blocks).blocks()
    else:
        parts = blocks_of(spec, writes, blocks)
    return Data(
        parts[0].buffer if cutting is Cutting.EVEN else tuple(part.buffer for part in parts),
        Side(origin, blocks, cutting, writes),
        0 if cutting is Cutting.TYPED else remark_on(spec),
        tuple(part.nbytes for part in parts),
    )


def in_place(impl: CommImpl, spec: Spec) -> bool:
    """mpi4py takes None for IN_PLACE, and so too a specification that starts with it."""
    if isinstance(spec, list | tuple) and spec and spec[0] is IN_PLACE:
        spec = IN_PLACE
    if spec is not IN_PLACE and spec is not None:
        return False
    if impl.inter:
        raise error(ERR_BUFFER, "an inter-communicator has no IN_PLACE")
    return True


def call_of(
    action: Exchange, mode: Mode, sent: Data | None, received: Data | None, repeats: bool
) -> Call:
    values = {data.side.origin: data.value for data in (received, sent) if data}
    arguments = Arguments(values.get(SOURCE), target=values.get(TARGET))
    action = action._replace(source=sent and sent.side, target=received and received.side)
    return Call(action, arguments, mode, repeats=repeats, wrap=HANDLES[mode], errors=translate)


def moving(part: Part, sent: Data | None, received: Data | None) -> Call:
    """A call that only moves bytes."""
    sends, expects = (data.remark if data else 0 for data in (sent or received, received))
    # A call that warns here isn't remembered, so that each line that makes it gets the warning.
    copies = not part.inter and bool(sent and any(sent.lengths))
    warns = copies and remarks.judge(sends, expects, "this rank", part.label)
    call = call_of(part.exchange(), part.mode, sent, received, part.repeats and not warns)
    return call._replace(
        errors=in_units(expects),
        remarks=(sends, 0 if warns else expects),
        roomy=part.name == "scatterv",
    )


def _check_arguments(title: str, signature: inspect.Signature, /, *args: Any, **named: Any) -> None:
    try:
        signature.bind(*args, **named)
    except TypeError as wrong:
        raise TypeError(f"{title}(): {wrong}") from None


def modes(describe: Callable[..., Call]) -> tuple[Any, Any, Any]:
    """The blocking, non-blocking and persistent methods of `describe(impl, mode, ...)`."""
    _, _, *parameters = inspect.signature(describe).parameters.values()
    kind, name = inspect.Parameter.POSITIONAL_OR_KEYWORD, describe.__name__
    target = "buf" if name == "bcast" else "recvbuf"

    def method_for(mode: Mode, title: str, *more: inspect.Parameter) -> Any:
        signature = inspect.Signature([inspect.Parameter("self", kind), *parameters, *more])

        def method(self: CommBase, /, *args: Any, **named: Any) -> Call:
            if named or len(args) != len(parameters):
                _check_arguments(title, signature, self, *args, **named)
            if more and len(args) > len(parameters):
                args, named["info"] = args[:-1], args[-1]
            if more:
                Info._impl_of(named.pop("info", INFO_NULL))
            return describe(self._impl, mode, *args, **named)

        method.__name__ = method.__qualname__ = title
        vars(method)["__signature__"] = signature
        return entry(
            staged(method, {"source": "sendbuf", "target": target}),
            Dialect.SPECS,
            handles=("op", "info"),
            typed=any(parameter.name == "op" for parameter in parameters),
            source="sendbuf",
            send_counts="recvcounts",
            target=target,
        )

    hints = inspect.Parameter("info", kind, default=INFO_NULL)
    return (
        method_for(Mode.BLOCKING, name.capitalize()),
        method_for(Mode.NONBLOCKING, f"I{name}"),
        method_for(Mode.PERSISTENT, f"{name.capitalize()}_init", hints),
    )
