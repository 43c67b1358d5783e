"""What one rank's schedule can get wrong by itself: races, overlaps and unwritten data.

Once these checks pass, every order that `Step.after` allows gives the result of program order.
Sets of steps are bit masks.
"""

from __future__ import annotations

from ...schedule import OUTPUT, Kind
from .cells import Program

GIVEN = -1
UNWRITTEN = -2


def check_hazards(program: Program) -> None:
    """Raise a `Fault` if the rank's steps misuse its memory."""
    earlier = _earlier_steps(program)
    _check_operands(program)
    _check_accesses(program, earlier)
    _check_slots(program, earlier)


def _earlier_steps(program: Program) -> list[int]:
    """For each step, itself and the steps that are sure to have finished before it starts."""
    earlier: list[int] = []
    for index, step in enumerate(program.schedule.steps):
        done = 1 << index
        for other in step.after:
            if not 0 <= other < index:
                raise program.fault("has a step that waits for no earlier step", index)
            done |= earlier[other]
        earlier.append(done)
    return earlier


def _check_operands(program: Program) -> None:
    for index, step in enumerate(program.schedule.steps):
        if len(program.operands[index][2]) > 1:
            _check_overlap(program, index)
        if step.fused != -1:
            _check_fusion(program, index)


def _check_overlap(program: Program, index: int) -> None:
    """A step may write a cell that it reads only as the same part of both operands."""
    left, right, target = program.operands[index]
    written = set(target)
    if len(written) < len(target):
        twice = next(cell for cell in target if target.count(cell) > 1)
        raise program.fault(f"writes {program.name(twice)} twice in one step", index)
    for source in (left, right):
        if source != target and not written.isdisjoint(source):
            for read, write in zip(source, target, strict=False):
                if read != write and read in written:
                    raise program.fault(f"has operands that overlap at {program.name(read)}", index)


def _check_fusion(program: Program, index: int) -> None:
    """The fused step must take the whole message as just one of its operands."""
    steps = program.schedule.steps
    receive = steps[index]
    if receive.kind is not Kind.RECV or not index < receive.fused < len(steps):
        raise program.fault("has a fused step that is no receive followed by its user", index)
    user = steps[receive.fused]
    left, right, _ = program.operands[receive.fused]
    other = right if user.left == receive.target else left
    if not (
        user.kind in (Kind.COPY, Kind.REDUCE)
        and index in user.after
        and receive.target
        and receive.target in (user.left, user.right)
        and set(other).isdisjoint(program.operands[index][2])
    ):
        raise program.fault("fuses two steps that can't run as one", index, receive.fused)


def _check_accesses(program: Program, earlier: list[int]) -> None:
    steps, read_only = program.schedule.steps, program.read_only
    writers = [UNWRITTEN] * len(program.lengths)
    users = [0] * len(program.lengths)  # the last writer and the readers since
    for cell in program.given:
        writers[cell] = GIVEN

    for index, (left, right, target) in enumerate(program.operands):
        this, done = 1 << index, earlier[index]
        for cell in (*left, *right):
            writer = writers[cell]
            if writer != GIVEN:
                if writer == UNWRITTEN:
                    raise program.fault(f"reads {program.name(cell)} before it is written", index)
                if not done >> writer & 1:
                    raise _race(program, cell, writer, index)
                if steps[writer].fused not in (-1, index):
                    raise _unstored(program, cell, writer, index)
            users[cell] |= this
        for cell in target:
            if cell in read_only:
                raise program.fault(f"overwrites its input, {program.name(cell)}", index)
            if racing := users[cell] & ~done:
                raise _race(program, cell, racing.bit_length() - 1, index)
            if writers[cell] >= 0 and steps[writers[cell]].fused > index:
                raise _unstored(program, cell, writers[cell], index)
            writers[cell], users[cell] = index, this
    _check_output_is_written(program, writers)


def _check_output_is_written(program: Program, writers: list[int]) -> None:
    for cell in program.output:
        writer = writers[cell]
        if writer == UNWRITTEN:
            raise program.fault(f"never writes {program.name(cell)}")
        if writer != GIVEN and program.schedule.steps[writer].fused != -1:
            raise _unstored(program, cell, writer)


def _check_slots(program: Program, earlier: list[int]) -> None:
    """Temporaries that share memory must take turns: each ends before the next begins."""
    scratch = program.schedule.scratch
    slots = [temporary.slot for temporary in scratch if temporary.slot >= 0]
    if len(set(slots)) == len(slots):
        return
    uses: dict[int, list[int]] = {}  # by buffer, in the order of first use
    for index, step in enumerate(program.schedule.steps):
        for buffer, _, _ in step.left + step.right + step.target:
            if buffer > OUTPUT:
                uses.setdefault(buffer, []).append(index)
    tenants: dict[int, int] = {}  # the steps that used a slot's last temporary
    for buffer, indexes in uses.items():
        slot = scratch[buffer - OUTPUT - 1].slot
        for index in indexes:
            if racing := tenants.get(slot, 0) & ~(earlier[index] ^ 1 << index):
                what = f"uses scratch{buffer - OUTPUT} while another temporary has its memory"
                raise program.fault(what, racing.bit_length() - 1, index)
        tenants[slot] = sum(1 << index for index in set(indexes))


def _race(program: Program, cell: int, *steps: int) -> Exception:
    return program.fault(f"has two steps that race for {program.name(cell)}", *steps)


def _unstored(program: Program, cell: int, *steps: int) -> Exception:
    what = f"needs {program.name(cell)} in memory, but its receive is fused and may not store it"
    return program.fault(what, *steps)
