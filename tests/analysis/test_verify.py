"""Each kind of fault gets its own message: the rank count, the rank, the block and the line."""

import dataclasses
import inspect
import itertools
import random
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from interpreter import Wrong, trial

from roundel import VerificationError, algorithm, catalog, verify
from roundel.analysis.proof import Fault, prove
from roundel.analysis.proof.settings import placements, settings
from roundel.analysis.proof.verify import verify_setting
from roundel.schedule import ONE, OUTPUT, Kind, Setting


def fails(collective, *phrases, ranks=range(1, 7), **conditions):
    """Check at once that the decorated function is refused, naming each line marked `# blamed`."""

    def check(write):
        with pytest.raises(VerificationError) as caught:
            verify(algorithm(collective, **conditions)(write), ranks)
        message = str(caught.value)
        for phrase in (f"{collective} algorithm {write.__name__!r}", *phrases):
            assert phrase in message
        lines, first = inspect.getsourcelines(write)
        for number, line in enumerate(lines, first):
            if line.endswith("# blamed\n"):
                assert f"{__file__}:{number}: {line.strip()}" in message

    return check


def others(s):
    return [peer for peer in range(s.size) if peer != s.rank]


def everyones_input(s):
    blocks = [s.input[0] if peer == s.rank else s.scratch(s.input[0]) for peer in range(s.size)]
    for peer in others(s):
        s.send(s.input[0], peer)
        s.recv(blocks[peer], peer)
    return blocks


def fold(s, blocks):
    total = s.scratch(s.input[0])
    s.copy(blocks[0], total)
    for block in blocks[1:]:
        s.reduce(total, block, total)
    s.copy(total, s.output[0])


@algorithm("allgather")
def ring(s):
    s.copy(s.input[0], s.output[s.rank])
    for step in range(s.size - 1):
        s.send(s.output[(s.rank - step) % s.size], (s.rank + 1) % s.size)
        s.recv(s.output[(s.rank - step - 1) % s.size], (s.rank - 1) % s.size)


def test_a_block_in_the_wrong_place_at_the_smallest_count():
    @fails(
        "allgather",
        "at 3 ranks: rank 0 ends with input[0] of rank 2 in output[1], "
        "which must hold input[0] of rank 1",
        ranks=[6, 1, 3, 2, 5],
    )
    def backwards(s):
        s.copy(s.input[0], s.output[s.rank])
        for step in range(1, s.size):
            s.send(s.input[0], (s.rank + step) % s.size)
            s.recv(s.output[(s.rank + step) % s.size], (s.rank - step) % s.size)  # blamed


def test_an_output_that_is_never_written():
    @fails("allgather", "at 1 rank: rank 0 never writes output[0][1/2:1]")
    def half(s):
        s.copy(s.input[0].split(2)[0], s.output[s.rank].split(2)[0])


def test_a_read_of_unwritten_data():
    @fails("bcast", "at 2 ranks, root 0: rank 1 reads output[0] before it is written")
    def early(s):
        for peer in others(s):
            s.send(s.output[0], peer)  # blamed


def test_a_write_to_the_input():
    @fails("allreduce", "at 1 rank: rank 0 overwrites its input, input[0]")
    def scribble(s):
        s.reduce(s.input[0], s.input[0], s.input[0])  # blamed

    @fails("bcast", "root 0: rank 0 overwrites its input, output[0]")
    def echo(s):
        if s.size > 1:
            s.send(s.output[0], 1 - s.rank)
            s.recv(s.output[0], 1 - s.rank)  # blamed


def test_a_missing_contribution():
    @fails("allreduce", "at 4 ranks: rank 0 ends without the input of rank 3 in output[0]")
    def three(s):
        fold(s, everyones_input(s)[:3])


def test_a_contribution_counted_twice():
    @fails("allreduce", "at 1 rank", "the input of rank 0 counted twice in output[0]")
    def twice(s):
        s.reduce(s.input[0], s.input[0], s.output[0])  # blamed


def test_blocks_that_are_mixed_up_in_a_reduction():
    @fails("reduce_scatter", "at 2 ranks", "input[0] combined with input[1]", ranks=2)
    def own(s):
        s.reduce(s.input[0], s.input[1], s.output[0])  # blamed


def test_operands_out_of_order_need_a_commutative_operator():
    def reverse(s):
        blocks = everyones_input(s)
        s.reduce(blocks[1], blocks[0], s.output[0])  # blamed

    fails("allreduce", "puts rank 1 to the left of rank 0", "commutative=True", ranks=2)(reverse)
    verify(algorithm("allreduce", commutative=True)(reverse), 2)


def test_ranks_must_compute_the_same_tree():
    @fails("allreduce", "at 2 ranks: ranks 0 and 1 group or order", commutative=True)
    def own_first(s):
        blocks = everyones_input(s)
        fold(s, blocks[s.rank :] + blocks[: s.rank])

    @fails("allreduce", "at 3 ranks: ranks 0 and 2 group or order the operands of output[0]")
    def brackets(s):
        blocks = everyones_input(s)
        if s.rank == 2:
            s.reduce(blocks[1], blocks[2], blocks[1])
            del blocks[2]
        fold(s, blocks)

    @fails("allreduce", "ranks 0 and 1 group or order", ranks=3, commutative=True)
    def early_swap(s):
        first, second, third = everyones_input(s)
        both = s.scratch(first)
        s.reduce(*((second, first) if s.rank else (first, second)), both)  # blamed
        s.reduce(both, third, s.output[0])


def test_a_message_with_one_end():
    @fails("barrier", "at 2 ranks: rank 1 has no receive for message 1 from rank 0")
    def shout(s):
        for peer in others(s):
            s.send([], peer)  # blamed

    @fails("barrier", "at 2 ranks: rank 1 has no send for message 1 to rank 0")
    def listen(s):
        for peer in others(s):
            s.recv([], peer)  # blamed


def test_a_message_of_another_length():
    @fails("allgather", "at 2 ranks: on rank", "a message and its receive differ in length")
    def double(s):
        s.copy(s.input[0], s.output[s.rank])
        for peer in others(s):
            s.send([s.input[0], s.input[0]], peer)  # blamed
            s.recv(s.output[peer], peer)  # blamed


def test_lengths_that_are_equal_only_for_some_counts():
    def relay(s):
        s.copy(s.input[0], s.output[s.rank])
        for peer in others(s):
            got = s.scratch(s.input[0])
            s.send(s.input[0], peer)  # blamed
            s.recv(got, peer)  # blamed
            s.copy(got, s.output[peer])

    verify(algorithm("allgather")(relay), range(1, 5))
    fails("allgatherv", "at 2 ranks", "scratch1[0] may differ in length")(relay)

    @fails("allreduce", "at 1 rank", "output[0][1/2:1] may differ in length")
    def halves(s):
        s.copy(s.input[0], s.output[0].split(2)[::-1])  # blamed


def test_a_message_may_be_cut_otherwise_than_its_receive():
    @algorithm("bcast")
    def pieces(s):
        if s.rank == s.root:
            for peer in others(s):
                s.send([part for half in s.output[0].split(2) for part in half.split(3)], peer)
        else:
            s.recv(s.output[0].split(7), s.root)

    verify(pieces, range(1, 4))


def test_a_deadlock_that_buffering_would_hide():
    @fails("allgather", "at 2 ranks: ranks 0, 1 can deadlock", "send input[0] to rank 0")
    def send_first(s):
        s.copy(s.input[0], s.output[s.rank])
        for peer in others(s):
            s.send(s.input[0], peer)  # blamed
            s.fence()  # blamed
            s.recv(s.output[peer], peer)  # blamed


def test_operands_that_overlap():
    @fails("allgather", "rank 0 has operands that overlap at output[0]", ranks=2)
    def swap(s):
        s.recv(s.output, 1 - s.rank)
        s.copy(s.output, s.output[::-1])  # blamed

    @fails("allgather", "rank 0 writes output[0] twice in one step")
    def twice(s):
        s.recv([s.output[0], s.output[0]], 0)  # blamed


def test_only_a_receive_tells_that_a_rank_is_in_the_barrier():
    @fails("barrier", "at 2 ranks: rank 1 can leave the barrier without rank 0 in it")
    def no_release(s):
        if s.rank:
            s.send([], 0)  # blamed
        for peer in others(s) if s.rank == 0 else ():
            s.recv([], peer)

    def star(s, fence):
        if s.rank:
            s.send([], 0)
            s.recv([], 0)
            return
        for peer in others(s):
            s.recv([], peer)
        if fence:
            s.fence()
        for peer in others(s):
            s.send([], peer)

    verify(algorithm("barrier")(lambda s: star(s, True)))
    fails("barrier", "at 3 ranks: rank 1", "without rank 2")(lambda s: star(s, False))


def test_an_exception_names_the_authors_line():
    @fails("barrier", "at 3 ranks: rank 1 raises ValueError: there is no rank 3 among 3 ranks")
    def beyond(s):
        if s.size < 3:
            catalog("barrier")["dissemination"](s)
        else:
            s.send([], s.rank + 2)  # blamed

    @fails("bcast", "at 1 rank, root 0: rank 0 raises IndexError")
    def library(s):
        random.choice(others(s))  # blamed

    @fails("barrier", "raises TypeError", "a function of one argument")
    def no_builder():
        pass


def test_a_fault_at_one_root():
    @fails("bcast", "at 3 ranks, root 2: rank 0 never writes output[0]")
    def low_roots(s):
        if s.root < 2:
            next(iter(catalog("bcast").values()))(s)


def test_a_fault_on_interleaved_hosts():
    @fails("allreduce", "at 3 ranks, on hosts [0, 1, 0]", "out of rank order")
    def by_host(s):
        blocks = everyones_input(s)
        fold(s, [blocks[rank] for host in s.hosts for rank in host])


def test_a_fault_between_unequal_groups():
    def swap(s):
        for peer in range(s.remote_size):
            s.send([], s.remote(peer))
            s.recv([], s.remote(peer))

    verify(algorithm("barrier", inter=True)(swap), range(1, 7))

    @fails("barrier", "at 3 ranks, in groups of 1 and 2", "rank 0 can leave", inter=True)
    def leaders(s):
        if s.rank == 0:
            s.send([], s.remote(0))
            s.recv([], s.remote(0))  # blamed


def test_a_deadlock_only_in_place():
    @fails("reduce", "can deadlock", "rank 0 (in place): send output[0] to rank 1", ranks=2)
    def needless(s):
        got = s.scratch(s.input[0])
        if s.rank == s.root:
            s.send(s.input[0], 1)  # blamed
            s.recv(got, 1)
            s.reduce(s.input[0], got, s.output[0])  # blamed
            s.recv(got, 1)  # blamed
        else:
            s.send(s.input[0], 0)
            s.send(s.input[0], 0)  # blamed
            s.fence()
            s.recv(got, 0)


def waiting_forms(waits):
    """An allgather where `waits[rank]` gives each form's extra edges."""

    @algorithm("allgather")
    def trade(s):
        s.copy(s.input[0], s.output[s.rank])
        for peer in others(s):
            s.send(s.input[0], peer)
            s.recv(s.output[peer], peer)

    forms = []
    for rank, edges in enumerate(waits):
        forms.append([trade.schedule(Setting(len(waits)), rank, shift) for shift in (None, rank)])
        for schedule, own in zip(forms[-1], edges, strict=True):
            messages = [at for at, step in enumerate(schedule.steps) if step.peer >= 0]
            for earlier, later in own:
                schedule.steps[messages[later]].after += (messages[earlier],)
    return trade, forms


def test_a_deadlock_that_needs_one_rank_in_place_and_another_not():
    with pytest.raises(Fault, match=r"(?s)deadlock.*rank 1 \(in place\)") as caught:
        prove(*waiting_forms([([(0, 1)], []), ([], [(0, 1)])]))
    assert "rank 0 (in place)" not in str(caught.value)


def test_deadlocks_are_found_in_just_the_mixes_that_hang():
    verdicts = set()
    pairs = list(itertools.combinations(range(4), 2))
    for seed in range(150):
        rng = random.Random(seed)
        trade, forms = waiting_forms([[rng.sample(pairs, 1) for _ in "ab"] for _ in range(3)])
        hangs = refused = False
        try:
            for mix in itertools.product(*forms):
                trial(trade, mix, seed=0)
        except Wrong:
            hangs = True
        try:
            prove(trade, forms)
        except Fault:
            refused = True
        assert refused == hangs, seed
        verdicts.add(hangs)
    assert verdicts == {False, True}


def damaged(damage):
    """The fault in a sound schedule after `damage(schedule)`, as a broken optimiser might do."""

    @algorithm("allreduce")
    def sound(s):
        first, second = s.scratch(s.input[0], 1)[0], s.scratch(s.input[0])
        s.send(s.input[0], 1 - s.rank)
        s.recv(first, 1 - s.rank)
        s.reduce(*[s.input[0], first][:: 1 - 2 * s.rank], s.output[0])
        s.fence()
        s.recv(second, 1 - s.rank)
        s.send(s.output[0], 1 - s.rank)

    forms = [[sound.schedule(Setting(2), rank)] for rank in range(2)]
    prove(sound, forms)
    damage(forms[0][0])
    with pytest.raises(Fault) as caught:
        prove(sound, forms)
    return str(caught.value)


@pytest.mark.parametrize(
    ("step", "change", "phrase"),
    [
        (5, {"after": ()}, "two steps that race for output[0]"),
        (4, {"after": ()}, "uses scratch2 while another temporary has its memory"),
        (4, {"after": (5,)}, "waits for no earlier step"),
        (4, {"ordinal": 0}, "two steps for one message"),
        (4, {"fused": 5}, "fuses two steps that can't run as one"),
        (4, {"target": ((OUTPUT + 2, 0, 2 * ONE),)}, "scratch2[0:2], which is outside its buffer"),
        (3, {"kind": Kind.SEND, "left": ((OUTPUT + 1, 0, ONE),)}, "its receive is fused"),
    ],
)
def test_the_optimiser_is_not_trusted(step, change, phrase):
    def damage(schedule):
        schedule.steps[step] = dataclasses.replace(schedule.steps[step], **change)

    assert phrase in damaged(damage)


@pytest.mark.parametrize("ranks", [5, [5], range(1, 6), iter((2, 5)), {5}])
def test_ranks_may_be_a_count_or_any_iterable(ranks):
    @fails("allgather", "at 5 ranks", ranks=ranks)
    def not_five(s):
        if s.size != 5:
            ring(s)


def test_counts_that_the_conditions_rule_out_are_skipped():
    @algorithm("allgather", power_of_two=True)
    def partners(s):
        s.copy(s.input[0], s.output[s.rank])
        for step in range(1, s.size):
            s.send(s.input[0], s.rank ^ step)
            s.recv(s.output[s.rank ^ step], s.rank ^ step)

    verify(partners, range(1, 10))
    with pytest.raises(ValueError, match=r"nothing is left.*power of two"):
        verify(partners, [3, 5])
    with pytest.raises(ValueError, match="power of two, not 3"):
        verify_setting(partners, Setting(3))


@pytest.mark.parametrize(
    ("what", "ranks", "error"),
    [
        (ring, [], ValueError),
        (ring, range(4), ValueError),
        (ring, 2.5, TypeError),
        (ring, "12", TypeError),
        (ring.write, 2, TypeError),
    ],
)
def test_bad_arguments(what, ranks, error):
    with pytest.raises(error, match=r"ranks|Algorithm"):
        verify(what, ranks)


def test_one_setting_is_checked_alone():
    @algorithm("bcast")
    def from_zero(s):
        s.recv(s.output[0], 0) if s.rank else [s.send(s.output[0], peer) for peer in others(s)]

    verify_setting(from_zero, Setting(40))
    with pytest.raises(VerificationError, match="at 40 ranks, root 7"):
        verify_setting(from_zero, Setting(40, root=7))


def test_the_settings_checked_are_those_in_the_docs():
    rooted = algorithm("bcast")(print)
    assert [one.root for one in settings(rooted, 12)] == list(range(12))
    assert [one.root for one in settings(rooted, 13)] == [0, 6, 12]
    between = list(settings(algorithm("bcast", inter=True)(print), 20))
    assert {one.first_group for one in between} == {1, 10, 14}
    assert {one.root < one.first_group for one in between} == {False, True}
    assert [len(set(placements(size))) for size in range(1, 6)] == [0, 1, 4, 14, 51]


def test_the_checker_imports_nothing_heavy():
    code = (
        "import sys, roundel.analysis.proof.verify; print({'numpy', 'rich'} & sys.modules.keys())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.stdout == "set()\n", done.stderr


def test_the_manuals_examples_run_and_its_error_is_the_real_one(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "writing-algorithms.md").read_text()
    source = "\n".join(re.findall(r"(?s)```python\n(.*?)```", page))
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(source)
    assert "scatter_then_ring" in runpy.run_path("mine.py")
    Path("mine.py").write_text(source.replace("s.rank - step - 1", "s.rank + step + 1"))
    with pytest.raises(VerificationError) as caught:
        runpy.run_path("mine.py")
    assert f"VerificationError: {caught.value}\n" in page
