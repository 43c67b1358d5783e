"""Run the steps on symbolic data, and compare each output with what must be delivered.

A rank's in-place forms must send the same values and end with the same output as its form for
separate arrays. No peer can then tell the forms apart, so every mix of them is right as well.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...algorithms import Algorithm
from ...schedule import INPUT
from ...schedule.blocks import name_span
from ...schedule.steps import RECV, REDUCE, SEND
from .cells import Program
from .faults import Fault, Location, name_ranks
from .messages import Messages, Order, Programs
from .values import MIXED, Value, combine

UNWRITTEN = Value(MIXED, 0, -1)
Memory = dict[Program, list[Value]]


def check_results(
    algorithm: Algorithm, programs: Programs, order: Order, messages: Messages
) -> None:
    """Raise a `Fault` if lengths differ within a step or a message, or if an output is wrong."""
    memory = _load(programs)
    _run(memory, order, messages)
    agreed: dict[tuple[int, int], tuple[Value, int]] = {}
    for plain, *others in programs:
        _check_output(algorithm, plain, memory[plain])
        if algorithm.definition.reduces:
            _check_agreement(plain, memory[plain], agreed)
        output = slice(plain.output.start, plain.output.stop)
        for program in others:
            if memory[program][output] != memory[plain][output]:
                _check_output(algorithm, program, memory[program])
                raise program.fault("groups the operands otherwise than with separate arrays")


def _load(programs: Programs) -> Memory:
    memory = {}
    for own in programs:
        rank, lengths = 1 << own[0].schedule.rank, own[0].lengths
        inputs = [Value(at, rank, lengths[cell]) for at, cell in enumerate(own[0].given)]
        for program in own:
            memory[program] = held = [UNWRITTEN] * len(program.lengths)
            for cell, value in zip(program.given, inputs, strict=True):
                held[cell] = value
    return memory


def _run(memory: Memory, order: Order, messages: Messages) -> None:
    mail: dict[int, list[Value]] = {}
    made: dict[tuple[Value, Value], Value] = {}
    for program, index in order:
        held, kind = memory[program], program.schedule.steps[index].kind
        left, right, target = program.operands[index]
        if kind is RECV:
            number = messages.numbers[program][index]
            values = mail[number]
            _check_lengths(program, index, values, messages.senders[number])
        else:
            values = [held[cell] for cell in left]
            if kind is SEND:
                if mail.setdefault(messages.numbers[program][index], values) != values:
                    raise program.fault("sends other data than with separate arrays", index)
                continue
            _check_lengths(program, index, values)
        if kind is REDUCE:
            seconds = [held[cell] for cell in right]
            _check_lengths(program, index, seconds)
            location = program.schedule, index
            values = [
                made.get(pair) or made.setdefault(pair, combine(*pair, location))
                for pair in zip(values, seconds, strict=True)
            ]
        for at, cell in enumerate(target):
            held[cell] = values[at]


def _check_lengths(program: Program, index: int, values: list[Value], *sender: Location) -> None:
    """The values must fit the step's target cell by cell, so that no row ever shifts."""
    target, lengths = program.operands[index][2], program.lengths
    if len(values) == len(target):
        for at, cell in enumerate(target):
            length = values[at].length
            if length != lengths[cell] and not program.equally_long(length, lengths[cell]):
                what = f"{program.name(cell)} may differ in length from the data put there"
                break
        else:
            return
    else:
        what = f"{'a message and its receive' if sender else 'the operands'} differ in length"
    location = program.schedule, index
    raise Fault(f"on rank {program.schedule.rank}, {what}", *sender, location)


def _check_output(algorithm: Algorithm, program: Program, held: list[Value]) -> None:
    schedule, parts = program.schedule, program.grid.parts
    delivers = algorithm.definition.delivers
    for block, first in enumerate(program.output[::parts]):
        sources, source_block = delivers(schedule.setting, schedule.rank, block)
        ranks = sum([1 << rank for rank in sources])
        for part in range(parts):
            value, wanted = held[first + part], source_block * parts + part
            if value.cell != wanted or value.ranks != ranks:
                raise _wrong_data(program, first + part, value, sources, wanted)
            if not (value.ordered or algorithm.commutative):
                culprit = _origin(value, lambda part: not part.ordered)
                left, right = (name_ranks(operand.members()) for operand in culprit.operands)
                raise Fault(
                    f"rank {schedule.rank} ends with operands out of rank order in "
                    f"{program.name(first + part)}: this step puts {left} to the left of {right} "
                    "(swap them, or declare commutative=True)",
                    *culprit.made_by,
                )


def _wrong_data(
    program: Program, cell: int, value: Value, sources: Sequence[int], wanted: int
) -> Fault:
    def source(at: int) -> str:
        return name_span(program.grid.span(INPUT, at))

    where = program.name(cell)
    if value.cell == MIXED:
        culprit = _origin(value, lambda part: part.cell == MIXED)
        left, right = culprit.operands
        if left.cell != right.cell:
            what = f"{source(left.cell)} combined with {source(right.cell)}"
        else:
            what = f"the input of {name_ranks(left.members() & right.members())} counted twice"
        return Fault(f"rank {program.schedule.rank} ends with {what} in {where}", *culprit.made_by)
    if value.cell == wanted and value.members() < set(sources):
        what = f"ends without the input of {name_ranks(set(sources) - value.members())} in {where}"
    else:
        what = (
            f"ends with {source(value.cell)} of {name_ranks(value.members())} in {where}, "
            f"which must hold {source(wanted)} of {name_ranks(sources)}"
        )
    return program.fault(what, *_last_write(program, cell))


def _check_agreement(
    program: Program, held: list[Value], agreed: dict[tuple[int, int], tuple[Value, int]]
) -> None:
    """Ranks that reduce the same data must do it the same way, or floats would differ."""
    for cell in program.output:
        value = held[cell]
        theirs, other = agreed.setdefault((value.cell, value.ranks), (value, program.schedule.rank))
        if theirs is not value:
            raise Fault(
                f"ranks {other} and {program.schedule.rank} group or order the "
                f"operands of {program.name(cell)} differently, so their floats can differ",
                *_parting(theirs, value),
            )


def _parting(one: Value, other: Value) -> tuple[Location, ...]:
    """The steps where two expressions over the same inputs first take them in different ways."""
    while one.operands[0].ranks == other.operands[0].ranks:
        side = one.operands[0] is other.operands[0]
        one, other = one.operands[side], other.operands[side]
    return one.made_by + other.made_by


def _origin(value: Value, is_wrong: Callable[[Value], bool]) -> Value:
    """The innermost wrong part of an expression."""
    while inner := next(filter(is_wrong, value.operands), None):
        value = inner
    return value


def _last_write(program: Program, cell: int) -> list[int]:
    return [index for index, cells in enumerate(program.operands) if cell in cells[2]][-1:]
