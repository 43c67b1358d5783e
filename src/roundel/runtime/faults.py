"""Turn the engine's record of a failure into an exception that says what happened."""

from __future__ import annotations

import re
from enum import IntEnum
from typing import NamedTuple

from ..engine.native import Request, call_of, group_of
from ..engine.segment import Life, Notice
from ..errors import DeadlockError, MismatchError, MismatchWarning, RankFailedError, RoundelError
from ..schedule import Kind
from .attachment import Attachment, Roster
from .signatures import OPEN, PROBE, Signature

_POINT_TO_POINT = 1 << 63
JOB_ENDED = "the job ended before this request did"


class Code(IntEnum):
    """`enum rd_fault_code`, and the reasons that Python gives after GAVE_UP."""

    DIFFERENT_CALLS = 1
    DIFFERENT_LENGTHS = 2
    DIFFERENT_STARTS = 3
    GONE = 4
    CLOSED = 5
    EXHAUSTED = 6
    ROUTE_FAILED = 7
    CANCELLED = 8
    GAVE_UP = 9
    TIMED_OUT = 10
    DEADLOCKED = 11
    OPERATOR_FAILED = 12
    SHRANK = 13


class Fault(NamedTuple):
    code: int
    ranks: tuple[int, int]
    number: int
    extents: tuple[int, int]
    lengths: tuple[int, int]
    texts: tuple[bytes, bytes]

    @property
    def text(self) -> str:
        return b"".join(self.texts).rstrip(b"\0").decode(errors="ignore")

    @property
    def is_about_lengths(self) -> bool:
        """Whether the ranks make the same call, but for how much they send and receive."""
        a, b = (Signature.unpack(text) for text in self.texts)
        alike = (a.collective, a.mode, a.dtype) == (b.collective, b.mode, b.dtype)
        return self.code == Code.DIFFERENT_LENGTHS or (
            self.code == Code.DIFFERENT_CALLS and alike and self.extents[0] != self.extents[1]
        )


def name_call(request: Request) -> str:
    """What a request is doing, as in "allreduce(float32[8], op=add), call 3 on world"."""
    call, group = call_of(request), group_of(request)
    if call is None:
        return "a request that has ended"
    text, extent, number, _, kind, peer, tag = call
    if kind < 0:
        return f"{Signature.unpack(text).show(extent)}, call {number + 1} on {group.name}"
    if kind > Kind.RECV:
        return "a request that the program completes itself"
    other = None if peer < 0 else peer - group.partners.start
    arguments = f"{'source' if kind else 'dest'}={other}, tag={None if tag < 0 else tag}"
    verb = PROBE if Signature.unpack(text).collective == PROBE else "recv" if kind else "send"
    return f"{verb}({arguments}) on {group.name}"


def error_for(fault: Fault, request: Request) -> BaseException:
    group: Roster = group_of(request)
    rank, call = fault.ranks[0], name_call(request)
    who = "this rank" if rank == group.job.rank else group.rank_name(rank)
    match fault.code:
        case Code.DIFFERENT_CALLS | Code.DIFFERENT_LENGTHS | Code.DIFFERENT_STARTS:
            return disagreement(fault, group)
        case Code.CANCELLED:
            return RoundelError(JOB_ENDED)
        case Code.TIMED_OUT:
            return TimeoutError(f"{who} {fault.text}")
        case Code.DEADLOCKED:
            return DeadlockError(fault.text)
        case Code.ROUTE_FAILED if not fault.lengths[0]:  # MPI's error code
            return RoundelError(
                f"{who} used Roundel in a thread that may not call MPI, so {call} can't finish.\n"
                "Initialise MPI with THREAD_SERIALIZED or THREAD_MULTIPLE."
            )
        case Code.ROUTE_FAILED:
            return RoundelError(f"MPI failed on {who} in {call}: {fault.text}")
        case Code.EXHAUSTED if rank == group.job.rank:
            return MemoryError(f"no memory was left for a message in {call}")
    return RankFailedError(f"{who} {_deed(fault, group)}, so {call} can't finish", rank)


def absence(rank: int, group: Roster) -> str:
    """Why a member will send no more."""
    deed = _deed(Fault(Code.CLOSED, (rank, -1), 0, (0, 0), (0, 0), (b"", b"")), group)
    return f"{group.rank_name(rank)} {deed}"


def _deed(fault: Fault, group: Roster) -> str:
    """What the rank that caused a failure did."""
    job, rank = group.job, fault.ranks[0]
    match fault.code:
        case Code.EXHAUSTED:
            return "ran out of memory"
        case Code.GAVE_UP:
            return f"was interrupted by {fault.text or 'an exception'}"
        case Code.OPERATOR_FAILED:
            return f"raised {fault.text} in its operator"
    life = job.engine.lives()[rank]
    if life == Life.ALIVE and (local_rank := job.cluster.local_ranks[rank]) >= 0:
        life = job.segment.life(local_rank) or life  # a third rank's word may outrun its goodbye
    if reason := job.read(rank, Notice.REASON):
        return reason.decode()
    if life == Life.FINISHED:
        return "has ended"
    if reason := job.read(rank, Notice.OBITUARY):
        return reason.decode()
    if life == Life.ALIVE and fault.text:  # a team's rank, whose reason went with its run
        return f"was interrupted by {fault.text}"
    if life == Life.ALIVE and fault.code != Code.GONE:
        return f"{'shrank' if fault.code == Code.SHRANK else 'closed'} the communicator"
    return "has failed" if life == Life.FAILED else "is gone"


def unreported(fault: Fault, job: Attachment) -> RoundelError | None:
    """The error for what a rank that only sent finds out as it ends."""
    if fault.code in (Code.CLOSED, Code.DIFFERENT_STARTS) and job.has_lost_a_rank():
        return None  # the survivors may well have stopped at different calls
    if fault.code != Code.CLOSED:
        return disagreement(fault, None)
    (rank, maker), number = fault.ranks, fault.number + 1
    return RankFailedError(
        f"rank {rank} left a communicator without making collective call {number}, "
        f"which rank {job.rank if maker < 0 else maker} made",
        rank,
    )


def unreceived(job: Attachment) -> MismatchWarning | None:
    """The warning for the messages that this rank knows were never received."""
    count, first = job.engine.unreceived()
    if not count or job.has_lost_a_rank():
        return None
    lines = [
        f"  rank {source} sent {nbytes:,} byte{'s' * (nbytes != 1)} to rank {dest} with tag {tag}"
        for source, dest, tag, nbytes in first
    ]
    if count > len(first):
        lines.append(f"  and {count - len(first):,} more")
    heading = "a message was" if count == 1 else f"{count:,} messages were"
    return MismatchWarning("\n".join([f"{heading} sent and never received", *lines]))


def disagreement(fault: Fault, group: Roster | None) -> MismatchError:
    """The two ranks' calls side by side. With no group, it was found as the job ended."""
    calls = [Signature.unpack(text) for text in fault.texts]
    names = [group.rank_name(rank) if group else f"rank {rank}" for rank in fault.ranks]
    where = f" on {group.name}" if group else ", which no call reported"
    if fault.number == _POINT_TO_POINT:
        heading = f"a message doesn't fit its receive{where}"
        calls = [
            call._replace(collective=f"{call.collective}{verb}")
            for call, verb in zip(calls, ("send", "recv"), strict=True)
        ]
        advice = "The sent and the receiving array must have the same dtype and shape."
        if not all(call.dtype for call in calls):
            advice = "Send and receive must be of the same kind and size."
    else:
        heading = f"the ranks disagree in collective call {fault.number + 1}{where}"
        advice = _advice(calls, fault)
    lines = [
        f"  {name}: {call.show(extent, algorithm='same algorithm' in advice)}"
        for name, call, extent in zip(names, calls, fault.extents, strict=True)
    ]
    if fault.code == Code.DIFFERENT_LENGTHS:
        lines[0] += f" sends {_amount(fault.lengths[0], calls[0])} to {names[1]}"
        lines[1] += f" expects {_amount(fault.lengths[1], calls[1])} from {names[0]}"
    if fault.code == Code.DIFFERENT_STARTS:
        lines[0] += f" was started more often than on {names[1]}"
    if fault.ranks[0] > fault.ranks[1]:
        lines.reverse()
    return MismatchError("\n".join([heading, *lines, advice]))


def _amount(nbytes: int, call: Signature) -> str:
    row_bytes = int(call.scale.partition("/")[2] or 0)
    if row_bytes and call.dtype != "bytes":
        return f"{nbytes // row_bytes} row{'s' * (nbytes != row_bytes)}"
    return f"{nbytes} bytes"


def _way_out(call: Signature, what: str) -> str:
    if what == "length" and call.collective in ("allgather", "alltoall", "gather"):
        return f" For uneven blocks, use {call.collective}v."
    if what == "dtype" and call.dtype[1:2] in ("U", "S"):
        return " For strings, use comm.objects."
    return ""


def _differing_option(a: Signature, b: Signature) -> str:
    ours, theirs = (set(re.findall(r"(\w+)=(.*?)(?=, \w+=|$)", call.options)) for call in (a, b))
    return " and ".join(sorted({name for name, _ in ours ^ theirs})) or "dtypes and shapes"


def _advice(calls: list[Signature], fault: Fault) -> str:
    if fault.code == Code.DIFFERENT_STARTS:
        return "Every rank must start a persistent request the same number of times."
    a, b = calls
    only_one_is_open = (a.algorithm == OPEN) != (b.algorithm == OPEN)
    if a.collective != b.collective or a.mode != b.mode or only_one_is_open:
        advice = "Every rank must make the same calls in the same order."
        if any(call.collective.endswith(" sizes") for call in calls) or (
            only_one_is_open and a.collective == b.collective
        ):
            advice += " Either every rank passes the sizes that it will receive or none does,"
            advice += " and all use the same mode."
        return advice
    if a.root != b.root and not (a.dtype and b.dtype):  # one takes any form
        return "Every rank must pass the same root."
    same_length = fault.extents[0] == fault.extents[1]
    for differs, what in [
        (a.dtype != b.dtype, "dtype"),
        (a.options != b.options, _differing_option(a, b)),
        (a.row_shape != b.row_shape, "shape"),
        (not same_length and a.rows(fault.extents[0]) == ":", "counts"),
        (not same_length, "length"),
        (a.op != b.op, "operator"),
        (a.root != b.root, "root"),
        (a.algorithm != b.algorithm, "algorithm"),
    ]:
        if differs:
            return f"Every rank must pass the same {what}.{_way_out(a, what)}"
    if fault.code == Code.DIFFERENT_LENGTHS and a.collective == "halo":
        return "Neighbours on one axis must have the same shape on all the others."
    if fault.code == Code.DIFFERENT_LENGTHS:
        return "The counts must agree for each pair of ranks."
    return "Every rank must make the same call, the same number of times."
