"""How a front end tells the engine what a call does.

A front end's method checks its arguments, and returns a `Call`. Wrapped by `entry`, it runs that
call. If the call `repeats`, the engine reads the next such arguments itself, and the method is
skipped. engine/binding/recipe_type.c reads these tuples by position.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

from ..engine.native import Entry, Plan, Request, use_call_type


class Mode(IntEnum):
    BLOCKING = 0
    NONBLOCKING = 1
    PERSISTENT = 2


class Dialect(IntEnum):
    """How a front end passes data."""

    ARRAYS = 0
    SPECS = 1
    """mpi4py's buffer specifications."""
    TENSORS = 2
    VALUES = 3
    """Anything that the call's codec can pickle."""
    WHOLE_ARRAYS = 4
    """Arrays, of which a call that repeats has the same shape and strides."""
    COLUMNS = 5
    """Any number of arrays, which make one tuple in the role of the first parameter."""


class Cutting(IntEnum):
    """How data is cut into blocks."""

    EVEN = 0
    """Into equal numbers of rows. A value is one block."""
    FLAT = 1
    """Into equal numbers of items, whatever the shape."""
    UNEVEN = 2
    """By counts and displacements. Values come as a list."""
    FILLING = 3
    """The same, but with no displacements the counts must add up to all the rows."""
    TYPED = 4
    """With a datatype for each block, and displacements in bytes."""
    BOXES = 5
    """Into given views of an array. Those that are written share no memory with any other."""
    SHUFFLED = 6
    """By the first array of a tuple, which has a destination for each row of the others."""


class Gives(IntEnum):
    """What a call's result is, before the steps of `Call.after`."""

    NOTHING = 0
    TARGET = 1
    """The target that was passed, or else a new array."""
    SCALAR = 2
    """The same, but in the end a 0-d array becomes a scalar."""
    SOURCE = 3
    VALUE = 4
    """What the one output block holds. With no codec, that is a message's bytes."""
    VALUES = 5
    BLOCKS = 6
    """Of an open call, the target and the rows of each of its blocks."""
    ARRAY = 7
    """A message, as an array of the form that it was sent in."""
    ENVELOPE = 8
    """A message's source, tag, dtype and shape. One that is no array has None for the last two."""


SOURCE, TARGET = range(2)


class Side(NamedTuple):
    """How the input or the output blocks are made from the arguments."""

    origin: int
    """SOURCE or TARGET. In MPI's in-place forms, both sides have the same."""
    cuts: int = 1
    cutting: Cutting = Cutting.EVEN
    writes: bool = False
    picks: tuple[int, ...] | None = None
    """The cuts that are blocks, if not each in its order."""
    axis: int = 0
    """The axis that rows lie along, in an array of NumPy's."""
    views: tuple[Any, ...] = ()
    """For BOXES, the array and then each block. The call's recipe doesn't keep them alive."""


class Exchange(NamedTuple):
    """What a collective does."""

    planner: Callable[[Any, int, int | None], Plan]
    """Gets the group, the bit length of a leading block's bytes or -1, and the in-place form."""
    source: Side | None
    target: Side | None
    lead: int = -1
    """The side whose lengths all ranks know."""
    shifts: tuple[int, ...] = ()
    """The in-place forms. Any other overlap costs a copy of the shorter side."""
    twins: tuple[int, int] | None = None
    """An input and an output block that must be equally long."""
    alignment: int = 0
    keeps_shape: bool = False
    open: bool = False
    """Whether the lengths of the output blocks are left to the messages."""
    form: Callable[[bytes], tuple[Any, Callable[[Any, Any], object] | None]] | None = None
    """For an open call with no input. It gets the text of the sender's signature. It gives an
    array like the result but with no rows, and perhaps a last step for the group and the result.
    """
    ask_counts: Callable[[Any], Any] | None = None
    """Runs first. It gets the rows of the input blocks, and gives those of the output blocks."""
    gives_counts: bool = False
    """Whether the result is in the end paired with those rows, or with None if it has none."""


class Message(NamedTuple):
    """What a send, a receive or both at once do. With neither, the request moves nothing."""

    sends: Plan | None
    receives: Plan | None
    flags: int
    first_partner: int
    partners: int
    any_source: object = None
    any_tag: object = None
    nobody: object = None
    """The front end's peer with which a transfer ends at once."""
    form: Callable[[bytes], Any] | None = None
    """For a receive with no target. It gets the text of the sender's signature, and gives an array
    with the rows of the message."""
    annex: bytes = b""
    """What the receiver needs to read that text."""


class Arguments(NamedTuple):
    """Data is an array or a `Buffer`, or a tuple with one for each block."""

    source: Any = None
    send_counts: Any = None
    send_displs: Any = None
    target: Any = None
    recv_counts: Any = None
    recv_displs: Any = None
    dest: Any = None
    send_tag: Any = None
    sender: Any = None
    recv_tag: Any = None
    status: Any = None
    timeout: Any = None
    """The seconds after which a blocking probe gives None."""


class Call(NamedTuple):
    action: Exchange | Message
    arguments: Arguments
    mode: Mode
    gives: Gives = Gives.NOTHING
    repeats: bool = False
    """Whether all the other fields hold for any arguments with the same key."""
    codec: object = None
    before: Callable[[], object] | None = None
    """Runs at each start of a persistent request."""
    after: tuple[Callable[[Any], object], ...] = ()
    """Each gets the result, and gives the next."""
    wrap: Callable[..., object] | None = None
    """A class whose instance holds what the call returns, as `_impl`; or a function that gets the
    caller and that."""
    errors: Callable[[BaseException, Request], BaseException | None] | None = None
    """Gives the front end's form of an error, or None if it is none there."""
    request_type: type[Request] | None = None
    options: object = None
    """What the entry's `read_options` must give for a repeat."""
    remarks: tuple[int, int] = (0, 0)
    """On the plain bytes that it sends, and on those that it receives. See `remarks.py`."""
    roomy: bool = False
    """Whether an output block may be longer than what comes. No step may read such a block."""


use_call_type(Call)

_ROLES = *Arguments._fields, "options"
_NO_PARAMETER = 255


def entry(
    describe: Callable[..., object],
    dialect: Dialect,
    *,
    handles: tuple[str, ...] = (),
    typed: bool = False,
    read_options: Callable[[Any], object] | None = None,
    axes: tuple[str, str] | None = None,
    guards: tuple[Callable[[], object], ...] = (),
    **roles: str,
) -> Any:
    """Make a method that returns a `Call` run it. Anything else is returned as it is.

    The method's `self`, or else its `_impl`, is the `Caller` that remembers the calls. `roles`
    names the parameter for each field of `Arguments`; those may change within a call that
    repeats. `handles` are parameters that count by their `_impl`, as datatypes do if `typed`.
    `axes` are those that name the axis of the source and of the target. While any of the
    `guards` returns true, the method is asked even for a call that is remembered.
    """
    signature = inspect.signature(describe)
    _, *parameters = signature.parameters.values()
    names = [sys.intern(parameter.name) for parameter in parameters]
    method: Any = Entry(
        describe,
        tuple(names),
        tuple(... if each.default is each.empty else each.default for each in parameters),
        sum(each.kind is not each.KEYWORD_ONLY for each in parameters),
        bytes(names.index(roles[r]) if roles.get(r) in names else _NO_PARAMETER for r in _ROLES),
        dialect,
        sum(1 << index for index, name in enumerate(names) if name in handles),
        typed,
        read_options,
        (names.index(axes[0]), names.index(axes[1])) if axes else (_NO_PARAMETER, _NO_PARAMETER),
        guards,
    )
    functools.update_wrapper(method, describe)
    method.__signature__ = signature.replace(return_annotation=signature.empty)
    return method
