"""What the ranks must agree on in operators and algorithms, and what they get alike."""

import collections
import ctypes
import ctypes.util
import dataclasses
import gc
import itertools
import operator
import os
import platform
import struct
import sys
import threading
import warnings
import weakref
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from jobs import finish
from reductions import Lazy, Stamp, calls_whose_bits_differ
from scenarios import MODES, call, raises

import roundel
from roundel import MPI, MismatchError, MismatchWarning, RankFailedError
from roundel.runtime.fingerprints import fingerprint


def plus(a, b):
    return a + b


def renamed(function):
    function.__name__ = "plus"
    return function


@renamed
def minus(a, b):
    return a - b


def apply(function, a, b):
    return function(a, b)


class Holder:
    def __init__(self, function):
        self.function = function

    def __call__(self, a, b):
        return self.combine(a, b)

    def combine(self, a, b):
        return self.function(a, b)


@dataclasses.dataclass(slots=True)
class Slotted:
    function: object

    def __call__(self, a, b):
        result = self.function(a, b)
        return result


def decorated(function):
    def wrapper(*args):
        return function(*args)

    return wrapper


def in_place(function):
    def wrapper(a, b):
        function(a, b, out=a)
        return a

    return wrapper


def different_operators(rank):
    own, ufunc = (plus, minus)[rank], (np.add, np.maximum)[rank]
    yield (
        "comprehension",
        [
            lambda a, b: np.array([x + y for x, y in zip(a, b, strict=True)]),
            lambda a, b: np.array([x * y for x, y in zip(a, b, strict=True)]),
        ][rank],
    )
    yield "nested", [lambda a, b: (lambda: a + b)(), lambda a, b: (lambda: a * b)()][rank]
    yield "tuple", [lambda a, b: a + b * (1, 2), lambda a, b: a + b * (1, 3)][rank]
    yield "partial", partial(own)
    yield "partial's argument", partial(apply, ufunc)
    yield "closure", decorated(ufunc)
    yield "closure of a closure", decorated(decorated(own))
    yield "closure in a comprehension", lambda a, b: np.array([own(x, x) for x in a])
    yield "closure that writes", in_place(ufunc)
    yield "default", lambda a, b, function=own: function(a, b)
    yield "callable object", Holder(ufunc)
    yield "bound method", Holder(own).combine
    yield "slots", Slotted(own)
    yield "__call__", type("Same", (), {"__call__": staticmethod(own)})()
    yield "frompyfunc", np.frompyfunc(own, 2, 1)
    yield "vectorize", np.vectorize(own)
    yield "Op", roundel.Op(Holder(own), commutative=True)


def disagree_on_operators(comm):
    modes = itertools.cycle(MODES)
    for label, op in different_operators(comm.rank):
        with comm.dup() as own, raises(MismatchError, "same operator"):
            print(label, call(own, next(modes), "allreduce", np.ones(2), op=op))
        with comm.dup() as own, raises(MismatchError, "same operator"):
            print(label, own.objects.allreduce(np.ones(2), op=op))


def test_operators_differ_however_they_are_wrapped(ranks):
    ranks(2, disagree_on_operators)


def operators_with_state_of_their_own(rank):
    calls, kernel, scratch = rank, None, np.full(8, float(rank))
    log = str if rank else lambda text: None

    def counting(a, b):
        nonlocal calls
        calls += 1
        log(f"rank {rank} has applied it {calls} times")
        if rank > 5:
            raise ValueError(rank)
        return a + b

    def prepare():
        nonlocal kernel
        kernel = np.add

    def lazy(a, b):
        prepare()
        return kernel(a, b)

    def logging(a, b, label):
        log(label)
        return np.add(a, b, out=scratch[: len(a)])

    # The order of a set differs between processes.
    with_set = lambda a, b: a + b if a.dtype.kind in {"f", "i", "u", "c"} else a  # noqa: E731
    return counting, lazy, partial(logging, label=rank), Lazy(rank), Lazy(rank).__call__, with_set


def agree_on_operators(comm):
    with warnings.catch_warnings(action="error"):
        for op in operators_with_state_of_their_own(comm.rank):
            assert comm.reduce(np.ones(2), op=op) is None or comm.rank == 0
            for mode in MODES:
                assert call(comm, mode, "allreduce", np.ones(2), op=op).tolist() == [3, 3]
            assert comm.objects.allreduce(np.ones(2), op=op).tolist() == [3, 3]
        for modulus in 5, 2:
            number = np.int64(modulus) if comm.rank else modulus
            assert comm.allreduce(1, op=partial(modular, modulus=number)) == 3 % modulus


def test_state_that_differs_by_rank_is_no_disagreement(ranks):
    ranks(3, agree_on_operators)


def modular(a, b, modulus):
    return (a + b) % modulus


class Modular:
    def __init__(self, modulus):
        self.modulus = modulus

    def __call__(self, a, b):
        return modular(a, b, self.modulus)


def differ_in_values(comm):
    modulus, counts = 5 + comm.rank, []
    inner = eval("lambda a, b: [(x + y) % modulus for x, y in [(a, b)]][0]", {"modulus": modulus})
    wrapped = partial(modular, modulus=modulus), Modular(modulus)
    for op in *wrapped, inner, lambda a, b: (a + b) % modulus:
        for reduce in *(partial(call, comm, m, "allreduce") for m in MODES), comm.objects.allreduce:
            with warnings.catch_warnings(record=True, action="always") as seen:
                assert reduce(1, op=op) == 2
            for each in seen:
                assert each.category is MismatchWarning
                assert "modulus=5" in str(each.message) and "modulus=6" in str(each.message)
                assert not each.filename.startswith(os.path.dirname(roundel.__file__))
            counts.append(len(seen))
    return counts


@pytest.mark.one_machine
def test_values_that_bear_on_the_result_give_a_warning(ranks):
    assert np.sum(ranks(2, differ_in_values), axis=0).min() >= 1


def test_a_value_that_changes_between_calls_is_seen():
    def op(a, b, offset=0):
        return (a + b + offset) % modulus

    for modulus in 5, 6, 5.5, True, 1, 5:
        op.__defaults__ = (offset := modulus * 2,)
        assert fingerprint(op).settings == f"modulus={modulus}, offset={int(offset)}"


def ring_by(step):
    @roundel.algorithm("allgather")
    def ring(s):
        s.copy(s.input[0], s.output[s.rank])
        for turn in range(s.size - 1):
            s.send(s.output[(s.rank - turn * step) % s.size], (s.rank + step) % s.size)
            s.recv(s.output[(s.rank - (turn + 1) * step) % s.size], (s.rank - step) % s.size)

    return ring


def algorithms_from_one_factory(comm):
    for mode in MODES:
        with comm.dup() as own, raises(MismatchError, "same algorithm", "ring#"):
            call(own, mode, "allgather", comm.rank, algorithm=ring_by(1 + (comm.rank == 1)))
            own.barrier()
    # These are one algorithm on three ranks.
    return comm.allgather(comm.rank, algorithm=ring_by(1 + 3 * comm.rank)).tolist()


def test_algorithms_are_compared_by_their_schedules(ranks):
    assert ranks(3, algorithms_from_one_factory) == [[0, 1, 2]] * 3


def disagree_on_object_operators(comm):
    rank = comm.rank
    for ops in ("max", "sum"), ("sum", "mean"), ("sum", plus), (plus, "sum"), (np.add, "sum"):
        with comm.dup() as own, raises(MismatchError, "same operator", "objects.allreduce"):
            own.objects.allreduce(rank, op=ops[0])  # the engine then remembers the call
            own.objects.allreduce(rank, op=ops[rank])
            own.barrier()
    assert comm.objects.allreduce(rank + 1, op=("sum", operator.add)[rank]) == 3

    def on_objects(function):
        return MPI.Op.Create(lambda a, b, datatype: function(a, b))

    for ops in (MPI.MAX, MPI.SUM), (plus, minus), (on_objects(plus), on_objects(minus)):
        for name in "allreduce", "reduce", "scan", "exscan":
            own = MPI.COMM_WORLD.Dup()
            with raises(MismatchError, "same operator", f"Comm.{name}"):
                getattr(own, name)(rank, op=ops[rank])
                own.Barrier()
            own.Free()
    assert MPI.COMM_WORLD.allreduce(rank + 1, (MPI.SUM, operator.add)[rank]) == 3

    def on_buffers(ufunc):
        def function(a, b, datatype):
            b = np.frombuffer(b)
            b[:] = ufunc(np.frombuffer(a), b)

        return MPI.Op.Create(function)

    own = MPI.COMM_WORLD.Dup()
    with raises(MismatchError, "same operator"):
        own.Allreduce(np.ones(2), np.ones(2), on_buffers((np.add, np.maximum)[rank]))
    own.Free()


def test_operators_of_objects_and_of_the_stand_in_are_compared(ranks):
    ranks(2, disagree_on_object_operators)


def fold_once(comm):
    def stamp(*_):
        return [os.getpid()]

    def refuse(a, b):
        raise KeyError(a)

    across, seen = comm.intercomm(comm.rank % 2).objects, []
    for reduce in comm.objects.allreduce, MPI.COMM_WORLD.allreduce, across.allreduce:
        for _ in range(2):
            seen += [*reduce(Stamp()), *reduce(0, op=stamp)]
            with raises(TypeError, "unsupported operand"):
                reduce({1})
            with raises(KeyError):
                reduce(1, op=refuse)
            with raises(TypeError, "pickle"):
                reduce(1, op=lambda a, b: threading.Lock())
    first, second = comm.allgather(os.getpid())[:2]
    assert seen == [first] * 8 + [second if comm.rank % 2 else first] * 4
    return comm.objects.allreduce(collections.Counter("ab"[comm.rank % 2]))


def test_one_rank_folds_objects_for_all(ranks):
    assert ranks(4, fold_once) == [{"a": 2, "b": 2}] * 4


def collected(comm):
    class Operator:
        def __call__(self, a, b, *datatype):
            return 1 / 0 if self.fails else a

    def own(op):
        return comm.dup().persistent.allreduce(np.ones(2), op=op)

    def stand_in(op):
        return MPI.COMM_SELF.Allreduce_init(np.ones(2), np.ones(2), MPI.Op.Create(op))

    makers = own, lambda op: own(roundel.Op(op)), lambda op: own(np.frompyfunc(op, 2, 1)), stand_in
    for make, fate in itertools.product(makers, ["idle", "used", "failed"]):
        op = Operator()
        op.fails, op.request = fate == "failed", make(op)
        try:
            if fate != "idle" and make is stand_in:
                op.request.Start(), op.request.Wait()
            elif fate != "idle":
                op.request.start().wait()
        except (ZeroDivisionError, RankFailedError):
            assert op.fails
        alive, op = weakref.ref(op), None
        gc.collect()
        assert alive() is None, (makers.index(make), fate)


def test_an_operator_that_holds_its_own_request_is_collected(ranks):
    ranks(2, collected)


def overflow(comm):
    for mode, rows, dtype in itertools.product(
        MODES, (1, 100_000), ("m8[s]", ">m8[s]", "m8[s],f8")
    ):
        x = np.zeros(rows, dtype)
        times = x["f0"] if x.dtype.names else x
        times[-1] = np.timedelta64(2**62 + 1, "s")
        try:
            expected = times + times
        except OverflowError as error:  # from NumPy 2.5 on
            expected = error
        with comm.dup() as own:
            if isinstance(expected, OverflowError):
                with raises((OverflowError, RankFailedError), str(expected)) as caught:
                    call(own, mode, "allreduce", x)
                assert any(comm.objects.allgather(isinstance(caught.error, OverflowError)))
            else:
                total = call(own, mode, "allreduce", x)
                assert np.array_equal(total["f0"] if x.dtype.names else total, expected)


def test_a_sum_of_times_overflows_as_in_numpy(ranks):
    ranks(2, overflow)


def set_float_mode(bits):
    """Of MXCSR, which is the last word of glibc's `fenv_t`. Gives the old ones."""
    libm, state = ctypes.CDLL(ctypes.util.find_library("m")), ctypes.create_string_buffer(32)
    libm.fegetenv(state)
    (old,) = struct.unpack_from("I", state, 28)
    struct.pack_into("I", state, 28, old & ~0xE040 | bits)
    libm.fesetenv(state)
    return old & 0xE040


def with_a_float_mode_on_one_rank(comm, mode):
    arrays = [np.array([1e-40, 1 / 3 + rank], "f4") for rank in range(2)]
    x, total, tiny = arrays[comm.rank], arrays[0] + arrays[1], (5e-324, 0.1 + comm.rank)
    halves = [array.astype(ml_dtypes.bfloat16) for array in arrays]
    expected = [total] * 5 + [total / 2, halves[0] + halves[1], 1e-323, 0.1 + 1.1]
    swapped = x.astype(">f4")
    set_float_mode(mode * comm.rank)
    try:
        found = [
            *(call(comm, each, "allreduce", x) for each in MODES),
            comm.allreduce(x, op=plus),
            comm.allreduce(swapped).byteswap().view("<f4"),
            comm.allreduce(x, op="mean"),
            comm.allreduce(halves[comm.rank]),
            *map(comm.objects.allreduce, tiny),
        ]
        by_itself = arrays[0] + arrays[1]
    finally:
        assert set_float_mode(0) == mode * comm.rank, "the rank keeps its mode"
    assert (by_itself.tobytes() != total.tobytes()) == bool(comm.rank), "the mode has an effect"
    assert [np.asarray(each).tobytes() for each in found] == [
        np.asarray(each).tobytes() for each in expected
    ]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets a register of x86")
@pytest.mark.parametrize("mode", [0x8040, 0x2000], ids=["flush to zero", "round down"])
def test_a_ranks_float_mode_changes_no_bits(ranks, mode):
    ranks(2, with_a_float_mode_on_one_rank, mode)


def test_layouts_change_no_bits(ranks):
    assert ranks(2, calls_whose_bits_differ, "recursive_doubling") == [set()] * 2


@pytest.mark.slow
def test_long_messages_change_no_bits(ranks):
    assert ranks(2, calls_whose_bits_differ, "recursive_doubling", [70_001]) == [set()] * 2


@pytest.mark.slow
def test_what_a_mix_of_processors_may_change(jobs):
    """NumPy on rank 1 is told to use none of its processor's extensions."""
    features = " ".join(np._core._multiarray_umath.__cpu_dispatch__)
    source = f"""
        sys.path.insert(0, {os.path.dirname(os.path.dirname(__file__))!r})
        from reductions import calls_whose_bits_differ
        comm = roundel.world()
        assert comm.size == 2
        assert not calls_whose_bits_differ(comm, "ring")
        for kind, op, values in calls_whose_bits_differ(comm):
            assert values == "NaNs" or (kind, op) == ("c", "multiply") or (
                values == "zeros" and op[-3:] in ("min", "max", "mum")
            ), (kind, op, values)
    """
    script, port = jobs.script(source), str(20_000 + os.getpid() % 20_000)
    common = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    envs = {"RANK": "0"}, {"RANK": "1", "NPY_DISABLE_CPU_FEATURES": features}
    for job in [jobs.start(sys.executable, script, env=common | env) for env in envs]:
        done = finish(job)
        assert done.returncode == 0, done.stderr
