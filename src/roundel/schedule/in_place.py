"""Make any schedule right when its input and output share memory.

Authors write as if the two were apart. This pass renames the shared input blocks to their output
names and then adds only the copies that the sharing calls for.
"""

from __future__ import annotations

from .blocks import INPUT, ONE, OUTPUT, Span, aligned, merged
from .copies import Moved, follow, keep_pairs
from .intervals import SpanMap
from .steps import COPY, FENCE, RECV, Schedule, Step


def overlay(schedule: Schedule, shift: int) -> None:
    """Rewrite the steps for a call where input block `i` is output block `i + shift`."""
    schedule.shift = shift
    _Overlay(schedule, shift).rewrite()


class _Overlay:
    def __init__(self, schedule: Schedule, shift: int) -> None:
        self.schedule = schedule
        self.offset = shift * ONE
        inputs, outputs = (side.blocks for side in schedule.sides)
        self.start, self.stop = max(0, -shift) * ONE, min(inputs, outputs - shift) * ONE
        self.steps: list[Step] = []
        self.home: Moved = SpanMap(None)  # where the input's values are now
        self.home.set((INPUT, self.start, self.stop), (OUTPUT, self.offset))
        self.last_read = SpanMap(-1)  # of the input, by step
        for index, step in enumerate(schedule.steps):
            for span in step.left + step.right:
                if span[0] == INPUT:
                    self.last_read.set(span, index)
        self.fences = 0
        self.being_read = SpanMap(-1)  # of the input, by the count of fences before the read

    def rewrite(self) -> None:
        for index, step in enumerate(self.schedule.steps):
            self.fences += step.kind is FENCE
            if step.kind is COPY and not self._drop_copies_to_self(step):
                continue
            lost = self._inputs_under(step.target)
            if lost:
                self._save(lost, index, step)
                if step.kind is RECV and self._still_being_read(lost):
                    self._receive_aside(step)
                    continue
            self._note_reads(step)
            step.left, step.right = follow(step.left, self.home), follow(step.right, self.home)
            self.steps.append(step)
        self.schedule.steps = self.steps

    def _drop_copies_to_self(self, step: Step) -> bool:
        pairs = aligned(follow(step.left, self.home), step.target, step.left)
        return keep_pairs(
            step, [(source, target) for now, target, source in pairs if now != target]
        )

    def _inputs_under(self, target: tuple[Span, ...]) -> list[Span]:
        """The input values that a write to `target` destroys."""
        under = [
            (INPUT, max(start - self.offset, self.start), min(stop - self.offset, self.stop))
            for buffer, start, stop in target
            if buffer == OUTPUT
        ]
        return [
            part
            for span in under
            if span[1] < span[2]
            for part, place in self.home.items(span)
            if place == (OUTPUT, self.offset)
        ]

    def _save(self, lost: list[Span], index: int, step: Step) -> None:
        """Copy aside what `step` destroys, if a later step or another part of this one reads it."""
        for operand in filter(None, (step.left, step.right)):
            for now, target, source in aligned(follow(operand, self.home), step.target, operand):
                if source[0] == INPUT and now != target:
                    self._count_as_read_later(source, index)
        wanted = merged(
            part for span in lost for part, last in self.last_read.items(span) if last > index
        )
        for span in wanted:
            _, start, stop = span
            aside = self.schedule.add_scratch(INPUT)
            origin = follow((span,), self.home)
            self.steps.append(Step(COPY, origin, (), ((aside, start, stop),), line=step.line))
            self.home.set(span, (aside, 0))

    def _count_as_read_later(self, span: Span, index: int) -> None:
        reads, first, last = self.last_read.cover(span)
        reads[first:last] = [max(read, index + 1) for read in reads[first:last]]

    def _note_reads(self, step: Step) -> None:
        if step.kind is not COPY:
            for span in step.left + step.right:
                if span[0] == INPUT:
                    self.being_read.set(span, self.fences)

    def _still_being_read(self, lost: list[Span]) -> bool:
        return any(when == self.fences for span in lost for _, when in self.being_read.items(span))

    def _receive_aside(self, step: Step) -> None:
        """Keep a receive from waiting for a send, which could be waiting for it in turn.

        The copy is fused with the receive, so it costs nothing when the send is done in time.
        """
        target = step.target
        step.target = tuple(
            (self.schedule.add_scratch(buffer), start, stop) for buffer, start, stop in target
        )
        self.steps += [step, Step(COPY, step.target, (), target, line=step.line)]
