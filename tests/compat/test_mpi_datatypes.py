"""Derived datatypes: the bytes that they cover, and the arguments that they refuse."""

import tracemalloc
from pathlib import Path

import pytest
from jobs import ROUNDEL_RUN

from roundel import MPI

INT, BLOCK, CYCLIC = MPI.INT, MPI.DISTRIBUTE_BLOCK, MPI.DISTRIBUTE_CYCLIC
struct = MPI.Datatype.Create_struct


@pytest.mark.parametrize("seeds", [60, pytest.param(400, marks=pytest.mark.slow)])
def test_random_datatypes_agree_with_a_plain_model(jobs, seeds):
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, Path(__file__).with_name("random_datatypes.py"), seeds)
    assert done.returncode == 0, done.stderr


def test_regular_datatypes_take_no_memory_for_their_blocks():
    side, default = 10**6, MPI.DISTRIBUTE_DFLT_DARG
    tracemalloc.start()
    made = [
        INT.Create_vector(side, 2, 3).Create_contiguous(side).Commit(),
        INT.Create_subarray([side] * 3, [side // 2] * 3, [1, 2, 3]).Commit(),
        INT.Create_darray(4, 3, [side] * 2, [BLOCK, CYCLIC], [default, 8], [2, 2]).Commit(),
    ]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [each.size for each in made] == [8 * side**2, side**3 // 2, side**2]
    assert peak < 100_000


@pytest.mark.parametrize(
    ("make", "code", "words"),
    [
        (lambda: INT.Create_contiguous(-1), MPI.ERR_COUNT, "count -1"),
        (lambda: INT.Create_contiguous(-(2**70)), MPI.ERR_COUNT, "count -1180"),
        (lambda: INT.Create_vector(-2, 0, 1), MPI.ERR_COUNT, "count -2"),
        (lambda: INT.Create_indexed([1, -2, -3], [2**62, 1, 2]), MPI.ERR_COUNT, "count -3"),
        (lambda: struct([1, -1], [0, 8], [INT, MPI.BYTE]), MPI.ERR_COUNT, "count -1"),
        (lambda: INT.Create_contiguous(2**62), MPI.ERR_ARG, "beyond any address"),
        (lambda: INT.Create_hvector(5, 1, -(2**62)), MPI.ERR_ARG, "beyond any address"),
        (lambda: INT.Create_indexed([1, 1], [0, 2**62]), MPI.ERR_ARG, "beyond any address"),
        (lambda: INT.Create_resized(0, 2**64), MPI.ERR_ARG, "beyond any address"),
        (lambda: INT.Create_subarray([4], [3], [2]), MPI.ERR_ARG, "don't fit axis 0"),
        (lambda: INT.Create_subarray([4], [3], [0], 77), MPI.ERR_ARG, "order must be"),
        (lambda: INT.Create_darray(2, 2, [4], [BLOCK], [2], [2]), MPI.ERR_ARG, "not in a grid"),
        (lambda: INT.Create_darray(2, 0, [4], [BLOCK], [1], [2]), MPI.ERR_ARG, "can't deal 4"),
        (lambda: MPI.DATATYPE_NULL.Create_contiguous(1), MPI.ERR_TYPE, "DATATYPE_NULL"),
        (lambda: struct([0], [0], [MPI.DATATYPE_NULL]), MPI.ERR_TYPE, "DATATYPE_NULL"),
        (lambda: MPI.Datatype(INT).Free(), MPI.ERR_TYPE, "INT can't be freed"),
        (
            lambda: INT.Create_contiguous(1).Pack(b"1234", bytearray(4), 0, None),
            MPI.ERR_TYPE,
            "Commit",
        ),
    ],
)
def test_bad_arguments_raise_at_once(make, code, words):
    with pytest.raises(MPI.Exception, match=words) as caught:
        make()
    assert caught.value.error_class == code


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: INT.Create_contiguous(1.0), TypeError),
        (lambda: INT.Create_indexed([1], [0.5]), TypeError),
        (lambda: INT.Create_indexed(1, [0]), TypeError),
        (lambda: struct([1], [0], ["i"]), TypeError),
        (lambda: struct([1], [0], [INT, INT]), ValueError),
        (lambda: INT.Create_indexed([1], [0, 1]), ValueError),
    ],
)
def test_arguments_of_the_wrong_kind_or_length(make, kind):
    with pytest.raises(kind):
        make()


def test_a_long_has_four_external_bytes_wherever_it_lies():
    assert MPI.LONG.Create_hindexed([2], [8]).Pack_external_size("external32", 1) == 8


def test_one_copy_of_a_type_is_that_type_to_a_struct():
    odd = MPI.DOUBLE.Create_resized(0, 12)
    copies = [odd.Dup(), odd.Create_contiguous(1), odd.Create_indexed([1], [0])]
    assert [struct([1, 1], [0, 16], [copy, odd]).extent for copy in copies] == [28] * 3


def test_free_deletes_attributes_and_forgets_numbers():
    class Mine(MPI.Datatype):
        def __new__(cls, *other):
            self = super().__new__(cls, *other)
            self.mark = 1
            return self

    deleted = []
    keyval = MPI.Datatype.Create_keyval(delete_fn=lambda *given: deleted.append(given[2]))
    plain, labelled, numbered = (Mine(INT).Create_contiguous(2).Commit() for _ in range(3))
    labelled.Set_attr(keyval, "value")
    number = MPI.Datatype(numbered).toint()
    for made in (plain, labelled, numbered):
        assert made.mark == 1
        made.Free()
        assert made == MPI.DATATYPE_NULL
        for call in (made.Free, made.Commit):
            with pytest.raises(MPI.Exception, match="DATATYPE_NULL"):
                call()
    assert deleted == ["value"]
    assert not MPI.Datatype.fromint(number)
