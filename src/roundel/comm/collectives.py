"""The collectives, each defined once for all three modes."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

import numpy as np

from ..engine.native import Caller
from ..runtime import calls, sizes
from ..runtime.array_calls import ArrayCall
from ..runtime.arrays import Counts
from ..runtime.calls import Call, Dialect, Exchange, Mode
from ..runtime.group import Group, Root
from ..runtime.intergroup import reduce_scatterv_across
from ..runtime.operands import NO_TABLE
from ..runtime.operators import OpLike
from ..runtime.part import KEEP_SHAPE
from ..runtime.plans import Choice
from ..runtime.staging import ArrayStaging, needs_none, staged
from .requests import PersistentRequest, Request

P = ParamSpec("P")
R = TypeVar("R")

if TYPE_CHECKING:

    class _Method(Protocol[P]):
        @overload
        def __get__(self, instance: None, owner: type) -> Callable[..., Any]: ...
        @overload
        def __get__(self, instance: Collectives[R], owner: type) -> Callable[P, R]: ...


def _is_plain(caller: Collectives[Any], value: object) -> bool:
    return needs_none(value, caller._mode is Mode.PERSISTENT)


def collective(
    dialect: Dialect = Dialect.ARRAYS, **roles: Any
) -> Callable[[Callable[Concatenate[Any, P], Call]], _Method[P]]:
    """Make a method that describes a call run it. `roles` are those beside `x` and `out`."""

    def enter(describe: Callable[Concatenate[Any, P], Call]) -> _Method[P]:
        @wraps(describe)
        def with_request_type(self: Collectives[Any], /, *args: P.args, **named: P.kwargs) -> Call:
            call = describe(self, *args, **named)
            return call._replace(request_type=_REQUESTS[call.mode]) if call.mode else call

        all_roles: dict[str, Any] = {"source": "x", "target": "out"} | roles
        traits = {
            "fills": "recv_counts" not in roles,
            "keeps_shape": describe.__name__ in KEEP_SHAPE,
        }
        on_host = staged(
            with_request_type, all_roles, lambda self: ArrayStaging(self._mode, **traits), _is_plain
        )
        method: _Method[P] = calls.entry(on_host, dialect, **all_roles)
        return method

    return enter


_REQUESTS = {Mode.NONBLOCKING: Request, Mode.PERSISTENT: PersistentRequest}
_AXIS, _TWO_AXES = ("axis", "axis"), ("split_axis", "concat_axis")


def _counted(call: Call, return_counts: bool) -> Call:
    """Pair the result with the rows that came from each rank, if the caller asks for that."""
    if not isinstance(return_counts, int | np.bool_):
        raise TypeError(f"return_counts must be True or False, not {return_counts!r}")
    assert isinstance(call.action, Exchange)
    return call._replace(action=call.action._replace(gives_counts=True)) if return_counts else call


class Collectives(Caller, Generic[R]):
    """The collectives of a group in one mode. They split and concatenate as NumPy does."""

    def __init__(self, group: Group, mode: Mode) -> None:
        super().__init__(group)
        self._group, self._mode = group, mode
        self._may_wait = mode is not Mode.NONBLOCKING

    @collective(axes=_TWO_AXES)
    def alltoall(
        self,
        x: Any,
        out: Any = None,
        *,
        split_axis: int = 0,
        concat_axis: int = 0,
        algorithm: Choice = None,
    ) -> Call:
        """Cut `x` into a block for each rank, and concatenate the blocks that come here."""
        call = self._call("alltoall").along(split_axis=split_axis, concat_axis=concat_axis)
        if self._may_wait and call.inter:
            return sizes.across(call, x, out, algorithm)
        return call.call(x, out, algorithm)

    @collective(
        send_counts="counts",
        send_displs="displs",
        recv_counts="recv_counts",
        recv_displs="recv_displs",
        axes=_TWO_AXES,
    )
    def alltoallv(
        self,
        x: Any,
        counts: Counts,
        out: Any = None,
        *,
        recv_counts: Counts | None = None,
        displs: Counts | None = None,
        recv_displs: Counts | None = None,
        split_axis: int = 0,
        concat_axis: int = 0,
        return_counts: bool = False,
        algorithm: Choice = None,
    ) -> Call:
        """Send `counts[r]` rows of `x` to each rank r, and concatenate the rows that come here."""
        call = self._call("alltoallv").along(split_axis=split_axis, concat_axis=concat_axis)
        if recv_counts is not None:
            tables = (counts, displs), (recv_counts, recv_displs)
            return _counted(call.call(x, out, algorithm, None, *tables), return_counts)
        self._must_exchange("alltoallv", "recv_counts")
        unsized = sizes.to_all(call, x, out, (counts, displs), recv_displs, algorithm)
        return _counted(unsized, return_counts)

    @collective(axes=_AXIS)
    def allgather(
        self, x: Any, out: Any = None, *, axis: int = 0, algorithm: Choice = None
    ) -> Call:
        """Concatenate every rank's `x`, on every rank."""
        call = self._call("allgather").along(axis=axis)
        if self._may_wait and call.inter:
            return sizes.across(call, x, out, algorithm)
        return call.call(x, out, algorithm)

    @collective(recv_counts="counts", recv_displs="displs", axes=_AXIS)
    def allgatherv(
        self,
        x: Any,
        out: Any = None,
        *,
        counts: Counts | None = None,
        displs: Counts | None = None,
        axis: int = 0,
        return_counts: bool = False,
        algorithm: Choice = None,
    ) -> Call:
        """`allgather`, where rank r has `counts[r]` rows."""
        call = self._call("allgatherv").along(axis=axis)
        if counts is not None:
            return _counted(call.call(x, out, algorithm, received=(counts, displs)), return_counts)
        self._must_exchange("allgatherv", "counts")
        return _counted(sizes.to_all(call, x, out, NO_TABLE, displs, algorithm), return_counts)

    @collective(axes=_AXIS)
    def reduce_scatter(
        self,
        x: Any,
        out: Any = None,
        *,
        op: OpLike = np.add,
        axis: int = 0,
        algorithm: Choice = None,
    ) -> Call:
        """Reduce the ranks' `x`, and give each rank one of its equal blocks."""
        return self._call("reduce_scatter").along(axis=axis).call(x, out, algorithm, op)

    @collective(send_counts="counts", axes=_AXIS)
    def reduce_scatterv(
        self,
        x: Any,
        counts: Counts,
        out: Any = None,
        *,
        op: OpLike = np.add,
        axis: int = 0,
        algorithm: Choice = None,
    ) -> Call:
        """Reduce the ranks' `x`, and give `counts[r]` of its rows to each rank r."""
        if self._group.inter:
            return reduce_scatterv_across(
                self._group, self._mode, x, counts, out, op, axis, algorithm
            )
        call = self._call("reduce_scatterv").along(axis=axis)
        return call.call(x, out, algorithm, op, (counts, None))

    @collective()
    def allreduce(
        self, x: Any, out: Any = None, *, op: OpLike = np.add, algorithm: Choice = None
    ) -> Call:
        """Reduce the ranks' `x`. Every rank gets the same bits."""
        return self._call("allreduce").call(x, out, algorithm, op)

    @collective()
    def reduce(
        self,
        x: Any,
        out: Any = None,
        *,
        op: OpLike = np.add,
        root: Root = 0,
        algorithm: Choice = None,
    ) -> Call:
        """Reduce the ranks' `x` on the root. The other ranks get None."""
        call = self._call("reduce", root)
        if self._may_wait and call.inter:
            return sizes.at_remote_root(call, x, out, root, algorithm, op)
        return call.call(x, out, algorithm, op)

    @collective()
    def scan(
        self, x: Any, out: Any = None, *, op: OpLike = np.add, algorithm: Choice = None
    ) -> Call:
        """Reduce the `x` of the ranks up to and including this one."""
        return self._call("scan").call(x, out, algorithm, op)

    @collective()
    def exscan(
        self, x: Any, out: Any = None, *, op: OpLike = np.add, algorithm: Choice = None
    ) -> Call:
        """Reduce the `x` of the ranks below this one. Rank 0 gets None."""
        return self._call("exscan").call(x, out, algorithm, op)

    @collective(axes=_AXIS)
    def gather(
        self, x: Any, out: Any = None, *, root: Root = 0, axis: int = 0, algorithm: Choice = None
    ) -> Call:
        """Concatenate every rank's `x` on the root. The other ranks get None."""
        call = self._call("gather", root).along(axis=axis)
        if self._may_wait and call.inter:
            return sizes.at_remote_root(call, x, out, root, algorithm)
        return call.call(x, out, algorithm)

    @collective(recv_counts="counts", recv_displs="displs", axes=_AXIS)
    def gatherv(
        self,
        x: Any,
        out: Any = None,
        *,
        counts: Counts | None = None,
        displs: Counts | None = None,
        root: Root = 0,
        axis: int = 0,
        return_counts: bool = False,
        algorithm: Choice = None,
    ) -> Call:
        """`gather`, where rank r has `counts[r]` rows. Only the root's counts matter."""
        call = self._call("gatherv", root).along(axis=axis)
        if not self._may_wait:
            return _counted(call.call(x, out, algorithm, received=(counts, displs)), return_counts)
        unsized = sizes.gatherv(call, x, out, (counts, displs), root, algorithm)
        return _counted(unsized, return_counts)

    @collective(axes=_AXIS)
    def scatter(
        self, x: Any, out: Any = None, *, root: Root = 0, axis: int = 0, algorithm: Choice = None
    ) -> Call:
        """Give each rank one of the equal blocks of the root's `x`."""
        call = self._call("scatter", root).along(axis=axis)
        if not self._may_wait:
            return call.call(x, out, algorithm)
        return sizes.scatter(call, x, out, NO_TABLE, root, algorithm)

    @collective(send_counts="counts", send_displs="displs", axes=_AXIS)
    def scatterv(
        self,
        x: Any,
        counts: Counts | None = None,
        out: Any = None,
        *,
        displs: Counts | None = None,
        root: Root = 0,
        axis: int = 0,
        algorithm: Choice = None,
    ) -> Call:
        """Give `counts[r]` rows of the root's `x` to each rank r. Only the root's counts matter."""
        call = self._call("scatterv", root).along(axis=axis)
        if not self._may_wait:
            return call.call(x, out, algorithm, sent=(counts, displs))
        return sizes.scatter(call, x, out, (counts, displs), root, algorithm)

    @collective(source="", target="x")
    def bcast(self, x: Any, *, root: Root = 0, algorithm: Choice = None) -> Call:
        """Overwrite every rank's `x` with the root's. What is immutable gets a new result."""
        call = self._call("bcast", root)
        return call.call(x, None if call.needs_copy(x) else x, algorithm)

    @collective()
    def barrier(self, *, algorithm: Choice = None) -> Call:
        """End only once every rank has begun."""
        return self._call("barrier").call(None, None, algorithm)

    def _call(self, collective: str, root: Root = 0) -> ArrayCall:
        return ArrayCall(self._group, collective, self._mode, root)

    def _must_exchange(self, collective: str, missing: str) -> None:
        if not self._may_wait:
            raise ValueError(
                f"a non-blocking {collective} needs `{missing}`, since it can't wait for a peer"
            )
