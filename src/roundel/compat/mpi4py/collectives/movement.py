"""The buffer collectives that only move data. `calls.modes` makes methods of them."""

from __future__ import annotations

import numpy as np

from ....runtime import remarks
from ....runtime.calls import SOURCE, TARGET, Call, Cutting, Mode
from ....runtime.part import Part
from ..base.constants import ERR_TRUNCATE
from ..base.errors import error
from ..datatypes.specs import Spec
from ..datatypes.typemaps import TooShort
from ..groups.comm_base import CommImpl
from .calls import Data, in_place, moving, read

EVEN, UNEVEN, TYPED = Cutting.EVEN, Cutting.UNEVEN, Cutting.TYPED


def barrier(impl: CommImpl, mode: Mode) -> Call:
    return moving(Part(impl.group, "barrier", mode), None, None)


def bcast(impl: CommImpl, mode: Mode, buf: Spec, root: int = 0) -> Call:
    part = Part(impl.group, "bcast", mode, impl.root(root))
    if part.target is None:
        return moving(part, None, None)
    return moving(
        part, None, read(SOURCE if part.is_root else TARGET, buf)._replace(side=part.target)
    )


def gather(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> Call:
    return _gathering(
        impl, Part(impl.group, "gather", mode, impl.root(root)), sendbuf, recvbuf, EVEN
    )


def gatherv(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> Call:
    part = Part(impl.group, "gatherv", mode, impl.root(root))
    return _gathering(impl, part, sendbuf, recvbuf, UNEVEN)


def allgather(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec) -> Call:
    return _gathering(impl, Part(impl.group, "allgather", mode), sendbuf, recvbuf, EVEN)


def allgatherv(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec) -> Call:
    return _gathering(impl, Part(impl.group, "allgatherv", mode), sendbuf, recvbuf, UNEVEN)


def scatter(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> Call:
    part = Part(impl.group, "scatter", mode, impl.root(root))
    return _scattering(impl, part, sendbuf, recvbuf, EVEN)


def scatterv(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> Call:
    part = Part(impl.group, "scatterv", mode, impl.root(root))
    return _scattering(impl, part, sendbuf, recvbuf, UNEVEN)


def alltoall(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec) -> Call:
    return _transposing(impl, Part(impl.group, "alltoall", mode), sendbuf, recvbuf, EVEN)


def alltoallv(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec) -> Call:
    return _transposing(impl, Part(impl.group, "alltoallv", mode), sendbuf, recvbuf, UNEVEN)


def alltoallw(impl: CommImpl, mode: Mode, sendbuf: Spec, recvbuf: Spec) -> Call:
    part = Part(impl.group, "alltoallv", mode, label="alltoallw")
    return _transposing(impl, part, sendbuf, recvbuf, TYPED)


def _gathering(impl: CommImpl, part: Part, sendbuf: Spec, recvbuf: Spec, cutting: Cutting) -> Call:
    whole = part.target and read(TARGET, recvbuf, impl.partners, cutting)
    if whole and part.source and in_place(impl, sendbuf):
        return moving(part, whole.block(impl.rank), whole)
    return moving(part, part.source and read(SOURCE, sendbuf), whole)


def _scattering(impl: CommImpl, part: Part, sendbuf: Spec, recvbuf: Spec, cutting: Cutting) -> Call:
    whole = part.source and read(SOURCE, sendbuf, impl.partners, cutting)
    if not (whole and part.target and in_place(impl, recvbuf)):
        own = part.target and read(TARGET, recvbuf)
        if whole and own and cutting is UNEVEN:
            _check_room(whole.lengths[impl.rank], own)
        return moving(part, whole, own)
    return moving(part, whole, whole.block(impl.rank))


def _check_room(nbytes: int, own: Data) -> None:
    if nbytes > own.lengths[0]:
        unit = remarks.name(own.remark) or "uint8"
        sent, room = (f"{each / np.dtype(unit).itemsize:.15g}" for each in (nbytes, *own.lengths))
        cause = f"the root sends itself {sent} items of {unit}, but recvbuf has room for {room}"
        raise error(ERR_TRUNCATE, cause, TooShort)


def _transposing(
    impl: CommImpl, part: Part, sendbuf: Spec, recvbuf: Spec, cutting: Cutting
) -> Call:
    received = read(TARGET, recvbuf, impl.partners, cutting)
    stays = in_place(impl, sendbuf)
    return moving(
        part, received if stays else read(SOURCE, sendbuf, impl.partners, cutting), received
    )
