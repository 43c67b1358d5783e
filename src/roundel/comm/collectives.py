"""The collectives, each defined once for all three modes."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

import numpy as np

from ..engine.native import Caller, Entry
from ..runtime import sizes
from ..runtime.arrays import Counts, view_of
from ..runtime.calls import Choice, Description, Style
from ..runtime.group import ROOT, Group, Mode, Root
from ..runtime.intergroup import reduce_scatterv_across
from ..runtime.operands import NO_TABLE
from ..runtime.operators import OpLike
from ..runtime.plans import ROLES

P = ParamSpec("P")
R = TypeVar("R")
_BLOCKING = Mode.BLOCKING

if TYPE_CHECKING:

    class _Method(Protocol[P]):
        @overload
        def __get__(self, instance: None, owner: type) -> Callable[..., Any]: ...
        @overload
        def __get__(self, instance: Collectives[R], owner: type) -> Callable[P, R]: ...


def entry(describe: Callable[Concatenate[Any, P], object]) -> _Method[P]:
    """Make a method that returns a `Call` run it, and skip the method when such a call comes again.

    The parameters named in `ROLES` may then change within a plan. Anything but a `Call` is
    returned as it is.
    """
    code = describe.__code__
    names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    roles = bytes(ROLES.index(name) if name in ROLES else 255 for name in names)
    method: Any = Entry(describe, tuple(map(sys.intern, names)), code.co_argcount - 1, roles)
    functools.update_wrapper(method, describe)
    return method  # type: ignore[no-any-return]


class Collectives(Caller, Generic[R]):
    """The collectives of a group in one mode. They split and concatenate along axis 0."""

    _group: Group

    def __init__(
        self, group: Group, mode: Mode, *, flat: bool = False, label: str = "", sized: bool = False
    ) -> None:
        """With `sized`, callers always give all sizes, so none are exchanged first."""
        super().__init__(group, mode)
        self._style = Style(group, mode == Mode.PERSISTENT, flat, label)
        self._exchanges = not (sized or flat or mode == Mode.NONBLOCKING)
        self._descriptions: dict[tuple[str, Root], Description] = {}

    @entry
    def alltoall(self, x: Any, out: Any = None, *, algorithm: Choice = None) -> object:
        """Cut `x` into a block for each rank, and concatenate the blocks that come here."""
        call = self._describe("alltoall")
        if self._exchanges and call.inter:
            out = sizes.across(self, call, x, out, algorithm)
        return call.call(x, out, algorithm)

    @entry
    def alltoallv(
        self,
        x: Any,
        counts: Counts,
        out: Any = None,
        *,
        recv_counts: Counts | None = None,
        displs: Counts | None = None,
        recv_displs: Counts | None = None,
        algorithm: Choice = None,
    ) -> object:
        """Send `counts[r]` rows of `x` to each rank r, and concatenate the rows that come here."""
        call = self._describe("alltoallv")
        if recv_counts is not None:
            return call.call(x, out, algorithm, None, (counts, displs), (recv_counts, recv_displs))
        self._must_exchange("alltoallv", "recv_counts")
        sent, got = sizes.of_alltoallv(self, call, x, out, (counts, displs), recv_displs, algorithm)
        return self._sized.alltoallv(
            x,
            sent[0],
            out,
            recv_counts=got[0],
            displs=sent[1],
            recv_displs=got[1],
            algorithm=algorithm,
        )

    @entry
    def allgather(self, x: Any, out: Any = None, *, algorithm: Choice = None) -> object:
        """Concatenate every rank's `x`, on every rank."""
        call = self._describe("allgather")
        if self._exchanges and call.inter:
            out = sizes.across(self, call, x, out, algorithm)
        return call.call(x, out, algorithm)

    @entry
    def allgatherv(
        self,
        x: Any,
        out: Any = None,
        *,
        counts: Counts | None = None,
        displs: Counts | None = None,
        algorithm: Choice = None,
    ) -> object:
        """`allgather`, where rank r has `counts[r]` rows."""
        call = self._describe("allgatherv")
        if counts is not None:
            return call.call(x, out, algorithm, received=(counts, displs))
        self._must_exchange("allgatherv", "counts")
        counts, displs = sizes.of_allgatherv(self, call, x, out, displs, algorithm)
        return self._sized.allgatherv(x, out, counts=counts, displs=displs, algorithm=algorithm)

    @entry
    def reduce_scatter(
        self, x: Any, out: Any = None, *, op: OpLike = np.add, algorithm: Choice = None
    ) -> object:
        """Reduce the ranks' `x`, and give each rank one of its equal blocks."""
        return self._describe("reduce_scatter").call(x, out, algorithm, op)

    @entry
    def reduce_scatterv(
        self,
        x: Any,
        counts: Counts,
        out: Any = None,
        *,
        op: OpLike = np.add,
        algorithm: Choice = None,
    ) -> object:
        """Reduce the ranks' `x`, and give `counts[r]` of its rows to each rank r."""
        if self._group.setting.first_group:
            return reduce_scatterv_across(self._style, x, counts, out, op, algorithm)
        call = self._describe("reduce_scatterv")
        return call.call(x, out, algorithm, op, (counts, None))

    @entry
    def allreduce(
        self, x: Any, out: Any = None, *, op: OpLike = np.add, algorithm: Choice = None
    ) -> object:
        """Reduce the ranks' `x`. Every rank gets the same bits."""
        return self._describe("allreduce").call(x, out, algorithm, op)

    @entry
    def reduce(
        self,
        x: Any,
        out: Any = None,
        *,
        op: OpLike = np.add,
        root: Root = 0,
        algorithm: Choice = None,
    ) -> object:
        """Reduce the ranks' `x` on the root. The other ranks get None."""
        call = self._describe("reduce", root)
        if self._exchanges and call.inter:
            x = sizes.at_remote_root(self, call, x, out, root, algorithm, op)
        return call.call(x, out, algorithm, op)

    @entry
    def scan(
        self, x: Any, out: Any = None, *, op: OpLike = np.add, algorithm: Choice = None
    ) -> object:
        """Reduce the `x` of the ranks up to and including this one."""
        return self._describe("scan").call(x, out, algorithm, op)

    @entry
    def exscan(
        self, x: Any, out: Any = None, *, op: OpLike = np.add, algorithm: Choice = None
    ) -> object:
        """Reduce the `x` of the ranks below this one. Rank 0 gets None."""
        return self._describe("exscan").call(x, out, algorithm, op)

    @entry
    def gather(
        self, x: Any, out: Any = None, *, root: Root = 0, algorithm: Choice = None
    ) -> object:
        """Concatenate every rank's `x` on the root. The other ranks get None."""
        call = self._describe("gather", root)
        if self._exchanges and call.inter:
            x = sizes.at_remote_root(self, call, x, out, root, algorithm)
        return call.call(x, out, algorithm)

    @entry
    def gatherv(
        self,
        x: Any,
        out: Any = None,
        *,
        counts: Counts | None = None,
        displs: Counts | None = None,
        root: Root = 0,
        algorithm: Choice = None,
    ) -> object:
        """`gather`, where rank r has `counts[r]` rows. Only the root's counts matter."""
        call = self._describe("gatherv", root)
        if not self._exchanges:
            return call.call(x, out, algorithm, received=(counts, displs))
        # The other ranks can't know whether the root has the counts, so they always send theirs.
        x, (counts, displs) = sizes.of_gatherv(
            self, call, x, out, (counts, displs), root, algorithm
        )
        return self._sized.gatherv(
            x, out, counts=counts, displs=displs, root=root, algorithm=algorithm
        )

    @entry
    def scatter(
        self, x: Any, out: Any = None, *, root: Root = 0, algorithm: Choice = None
    ) -> object:
        """Give each rank one of the equal blocks of the root's `x`."""
        call = self._describe("scatter", root)
        if not self._exchanges:
            return call.call(x, out, algorithm)
        # The root can't know whether the other ranks have an `out`, so it always describes `x`.
        out, _ = sizes.of_scatter(self, call, x, out, NO_TABLE, root, algorithm)
        return self._sized.scatter(x, out, root=root, algorithm=algorithm)

    @entry
    def scatterv(
        self,
        x: Any,
        counts: Counts | None = None,
        out: Any = None,
        *,
        displs: Counts | None = None,
        root: Root = 0,
        algorithm: Choice = None,
    ) -> object:
        """Give `counts[r]` rows of the root's `x` to each rank r. Only the root's counts matter."""
        call = self._describe("scatterv", root)
        if not self._exchanges:
            return call.call(x, out, algorithm, sent=(counts, displs))
        table = counts, displs
        out, (counts, displs) = sizes.of_scatter(self, call, x, out, table, root, algorithm)
        return self._sized.scatterv(x, counts, out, displs=displs, root=root, algorithm=algorithm)

    @entry
    def bcast(self, x: Any, *, root: Root = 0, algorithm: Choice = None) -> object:
        """Overwrite every rank's `x` with the root's. A scalar or a list gets a new result."""
        out = None if view_of(x, "x") is None else x
        return self._describe("bcast", root).call(x, out, algorithm)

    @entry
    def barrier(self, *, algorithm: Choice = None) -> object:
        """End only once every rank has begun."""
        return self._describe("barrier").call(None, None, algorithm)

    def _describe(self, collective: str, root: Root = 0) -> Description:
        if type(root) is not int and root is not None and root is not ROOT:
            return Description(self._style, collective, root)  # 0.0 must not pass for 0
        found = self._descriptions.get((collective, root))
        if found is None:
            found = Description(self._style, collective, root)
            self._descriptions[collective, root] = found
        return found

    def _must_exchange(self, collective: str, missing: str) -> None:
        if not self._exchanges:
            raise ValueError(
                f"a non-blocking {collective} needs `{missing}`, since it can't wait for a peer"
            )

    @functools.cached_property
    def _sized(self) -> Any:
        """These collectives for a call whose sizes have been exchanged."""
        return variant(self._group, Mode(self._mode), sized=True)

    def _helper(self, label: str) -> Collectives[Any]:
        """Blocking collectives over bytes, for an exchange that errors name as `label`."""
        return variant(self._group, _BLOCKING, flat=True, label=label)


def variant(
    group: Group, mode: Mode, *, flat: bool = False, label: str = "", sized: bool = False
) -> Collectives[Any]:
    """A group's collectives in another style. They are kept, so they remember their calls."""
    key = mode, flat, label, sized
    found: Collectives[Any] | None = group.helpers.get(key)
    if found is None:
        found = group.helpers[key] = Collectives(group, mode, flat=flat, label=label, sized=sized)
    return found
