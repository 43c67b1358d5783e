"""Each call, against a result that one process works out, and against Gloo's where it has one."""

import itertools
from functools import reduce

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from compat.torch_ranks import gloo_group
from torch.distributed import ReduceOp

REAL = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
WHOLE = [torch.int8, torch.uint8, torch.int32, torch.int64]
DTYPES = [*REAL, *WHOLE, torch.bool, torch.complex64]
SHAPES = [(5,), (2, 3), (), (0,), (2, 0)]
LARGE = (300, 401)
OPS = {
    ReduceOp.SUM: (torch.add, DTYPES),
    ReduceOp.PRODUCT: (torch.mul, [*REAL, *WHOLE, torch.bool]),
    ReduceOp.MIN: (torch.minimum, [*REAL, *WHOLE, torch.bool]),
    ReduceOp.MAX: (torch.maximum, [*REAL, *WHOLE, torch.bool]),
    ReduceOp.BAND: (torch.bitwise_and, [*WHOLE, torch.bool]),
    ReduceOp.BOR: (torch.bitwise_or, [*WHOLE, torch.bool]),
    ReduceOp.BXOR: (torch.bitwise_xor, [*WHOLE, torch.bool]),
    ReduceOp.AVG: (torch.add, [*REAL, torch.int64, torch.complex64]),
}
GUARD = 1


def data(rank, shape=(5,), dtype=torch.float32, block=0):
    """Small whole numbers, so that any order of reduction gives the same bits."""
    generator = torch.Generator().manual_seed(100 * rank + block)
    values, imaginary = torch.randint(-3, 4, (2, *shape), generator=generator)
    if dtype.is_complex:
        return (values + 1j * imaginary).to(dtype)
    return values > 0 if dtype == torch.bool else values.to(dtype)


def same(actual, expected):
    sample = expected[0] if isinstance(expected, list | tuple) and expected else expected
    is_complex = isinstance(sample, torch.Tensor) and sample.is_complex()
    # Only a complex average may differ, in its last bit.
    torch.testing.assert_close(actual, expected, rtol=2e-7 * is_complex, atol=0)


class Case:
    """One combination of group, mode, layout, shape, dtype and operator."""

    def __init__(self, group, asynchronous, strided, shape, dtype, op):
        self.group, self.asynchronous, self.strided = group, asynchronous, strided
        self.shape, self.dtype, self.op = shape, dtype, op
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        self.ranks, self.root = range(self.size), self.size - 1
        self._guards = []

    def of(self, rank, block=0):
        return data(rank, self.shape, self.dtype, block)

    def mine(self, block=0):
        return self.placed(self.of(self.rank, block))

    def blank(self):
        return self.placed(self.of(99))

    def placed(self, values):
        """The values between guards."""
        room = torch.full((*values.shape, 3) if self.strided else (3, *values.shape), GUARD)
        before, tensor, after = room.to(values.dtype).unbind(-1 if self.strided else 0)
        self._guards += [before, after]
        return tensor.copy_(values)

    def total(self, block=0):
        total = reduce(OPS[self.op][0], [self.of(rank, block) for rank in self.ranks])
        if self.op != ReduceOp.AVG:
            return total
        return total.div(self.size, rounding_mode="trunc" if self.dtype in WHOLE else None)

    def call(self, function, *args, **keywords):
        work = function(*args, **keywords, group=self.group, async_op=self.asynchronous)
        if self.asynchronous:
            work.wait()
        assert all((guard == GUARD).all() for guard in self._guards)


def joined(tensors):
    return torch.cat([torch.atleast_1d(tensor) for tensor in tensors])


def on_grid(ops=(ReduceOp.SUM,)):
    """Make a check of a function that takes a `Case` and returns its results and the right ones."""

    def decorate(function):
        def check(rank, size):
            forms = [((5,), dtype, op) for op in ops for dtype in OPS[op][1]]
            forms += [(shape, torch.float32, ops[-1]) for shape in (*SHAPES, LARGE)]
            for form, *style in itertools.product(forms, (False, True), (False, True)):
                try:
                    same(*function(Case(None, *style, *form)))
                except Exception as error:
                    error.add_note(f"async_op, strided: {style}; shape, dtype, op: {form}")
                    raise
            gloo = gloo_group()
            for shape, dtype, op in forms:
                if shape in SHAPES[:2] and gloo_has(function.__name__, dtype, op):
                    ours, theirs = (Case(g, False, False, shape, dtype, op) for g in (None, gloo))
                    same(function(ours)[0], function(theirs)[0])

        return check

    return decorate


def gloo_has(name, dtype, op):
    if dtype in (torch.bool, torch.complex64) or "uneven" in name:
        return False
    return op != ReduceOp.AVG or (name == "check_all_reduce" and dtype in REAL)


@on_grid(list(OPS))
def check_all_reduce(c):
    c.call(dist.all_reduce, x := c.mine(), c.op)
    return x, c.total()


@on_grid(list(OPS))
def check_all_reduce_coalesced(c):
    c.call(dist.all_reduce_coalesced, xs := [c.mine(0), c.mine(1)], c.op)
    return xs, [c.total(0), c.total(1)]


@on_grid(list(OPS))
def check_reduce(c):
    c.call(dist.reduce, x := c.mine(), c.root, c.op)
    if c.rank == c.root:
        return x, c.total()
    # Gloo leaves partial results in the other ranks' tensors.
    assert c.group is not None or torch.equal(x, c.of(c.rank))
    return [], []


@on_grid()
def check_broadcast(c):
    c.call(dist.broadcast, x := c.mine(), c.root)
    return x, c.of(c.root)


@on_grid()
def check_all_gather(c):
    c.call(dist.all_gather, outs := [c.blank() for _ in c.ranks], c.mine())
    return outs, [c.of(rank) for rank in c.ranks]


@on_grid()
def check_all_gather_uneven(c):
    expected = [data(rank, (rank, *c.shape), c.dtype) for rank in c.ranks]
    outs = [c.placed(torch.zeros_like(tensor)) for tensor in expected]
    c.call(dist.all_gather, outs, c.placed(expected[c.rank]))
    return outs, expected


@on_grid()
def check_all_gather_single(c):
    c.call(dist.all_gather_single, out := c.placed(joined([c.of(99)] * c.size)), c.mine())
    return out, joined(c.of(rank) for rank in c.ranks)


@on_grid()
def check_all_gather_coalesced(c):
    outs = [[c.blank(), c.blank()] for _ in c.ranks]
    c.call(dist.all_gather_coalesced, outs, [c.mine(0), c.mine(1)])
    return outs, [[c.of(rank, 0), c.of(rank, 1)] for rank in c.ranks]


@on_grid(list(OPS))
def check_reduce_scatter(c):
    c.call(dist.reduce_scatter, out := c.blank(), xs := [c.mine(r) for r in c.ranks], c.op)
    assert c.group is not None or all(torch.equal(xs[r], c.of(c.rank, r)) for r in c.ranks)
    return out, c.total(c.rank)


@on_grid()
def check_reduce_scatter_uneven(c):
    def block(rank, to):
        return data(rank, (to, *c.shape), c.dtype)

    out = c.placed(block(99, c.rank))
    c.call(dist.reduce_scatter, out, [c.placed(block(c.rank, to)) for to in c.ranks])
    return out, reduce(torch.add, [block(rank, c.rank) for rank in c.ranks])


@on_grid(list(OPS))
def check_reduce_scatter_single(c):
    x = c.placed(joined(c.of(c.rank, block) for block in c.ranks))
    c.call(dist.reduce_scatter_single, out := c.blank(), x, c.op)
    return out, c.total(c.rank)


@on_grid()
def check_all_to_all(c):
    c.call(dist.all_to_all, outs := [c.blank() for _ in c.ranks], [c.mine(r) for r in c.ranks])
    return outs, [c.of(rank, c.rank) for rank in c.ranks]


@on_grid()
def check_all_to_all_single(c):
    x = c.placed(joined(c.of(c.rank, block) for block in c.ranks))
    c.call(dist.all_to_all_single, out := c.placed(torch.zeros_like(x)), x)
    return out, joined(c.of(rank, c.rank) for rank in c.ranks)


@on_grid()
def check_all_to_all_single_with_splits(c):
    def block(source, to):
        return data(source, ((source + 2 * to) % 4, *c.shape), c.dtype, to)

    sent, expected = [block(c.rank, r) for r in c.ranks], [block(r, c.rank) for r in c.ranks]
    out, x = c.placed(torch.zeros_like(joined(expected))), c.placed(joined(sent))
    c.call(dist.all_to_all_single, out, x, [*map(len, expected)], [*map(len, sent)])
    return out, joined(expected)


@on_grid()
def check_gather(c):
    outs = [c.blank() for _ in c.ranks] if c.rank == c.root else []
    c.call(dist.gather, c.mine(), outs, c.root)
    return outs, [c.of(rank) for rank in range(len(outs))]


@on_grid()
def check_scatter(c):
    xs = [c.mine(block) for block in c.ranks] if c.rank == c.root else None
    c.call(dist.scatter, out := c.blank(), xs, c.root)
    return out, c.of(c.root, c.rank)


@on_grid()
def check_messages_round_a_ring(c):
    left, right, out = (c.rank - 1) % c.size, (c.rank + 1) % c.size, c.blank()
    if c.asynchronous:
        send = dist.P2POp(dist.isend, c.mine(), right, c.group)
        for work in dist.batch_isend_irecv([send, dist.P2POp(dist.irecv, out, left, c.group)]):
            work.wait()
    else:
        if c.rank == 0:
            dist.send(c.mine(), right, c.group)
        assert dist.recv(out, group=c.group) == left
        if c.rank:
            dist.send(c.mine(), right, c.group)
    return out, c.of(left)


def check_tags(rank, size):
    if rank == 0:
        for work in [dist.isend(data(0, block=tag), 1, tag=tag) for tag in (7, 8)]:
            work.wait()
    for tag in (8, 7) if rank == 1 else ():
        dist.recv(out := torch.empty(5), 0, tag=tag)
        same(out, data(0, block=tag))


def check_objects(rank, size):
    values = [{"rank": r, "text": "x" * 1000 * r} for r in range(size)]
    dist.all_gather_object(found := [None] * size, values[rank])
    assert found == values
    dist.gather_object(values[rank], found := [None] * size if rank == 1 else None, 1)
    assert found == (values if rank == 1 else None)
    dist.broadcast_object_list(found := list(values) if rank == 1 else [None] * size, 1)
    assert found == values
    dist.scatter_object_list(found := [None], values if rank == 1 else None, 1)
    assert found == [values[rank]]
    if rank == 0:
        dist.send_object_list(values, 1)
    elif rank == 1:
        assert dist.recv_object_list(found := [None] * size, 0) == 0
        assert found == values


def check_functional(rank, size):
    x, other = data(rank, (size, 4)), data(rank, (size,), block=1)
    reverse = [(r + 1) % size for r in range(size)]

    def results(group):
        found = [
            functional.all_reduce(x, "max", group),
            functional.broadcast(x, 1, group),
            functional.all_gather_tensor(x, 1, group),
            functional.reduce_scatter_tensor(x, "sum", 0, group),
            functional.all_to_all_single(x, None, None, group),
            functional.permute_tensor(x.flatten(), reverse, group),
            *functional.all_reduce_coalesced([x, other], "sum", group),
            *functional.all_gather_into_tensor_coalesced([x, other], group),
            *functional.reduce_scatter_tensor_coalesced([x, other], "sum", [0, 0], group),
        ]
        ops, name = torch.ops._c10d_functional, group.group_name
        gathered, share = torch.empty(size * size, 4), torch.empty(1, 4)
        found.append(ops.wait_tensor(ops.all_gather_into_tensor_out(x, size, name, out=gathered)))
        found.append(
            ops.wait_tensor(ops.reduce_scatter_tensor_out(x, "sum", size, name, out=share))
        )
        return [tensor + 0 for tensor in found]

    same(results(dist.group.WORLD), results(gloo_group()))
    total = sum(data(r, (size, 4)) for r in range(size))
    same(functional.all_reduce(x, "avg", dist.group.WORLD) + 0, total / size)
    dist.all_reduce(lazy := functional.all_reduce(x, "sum", dist.group.WORLD))
    same(lazy + 0, total * size)


def check_functional_messages(rank, size):
    ops, name = torch.ops._c10d_functional, dist.group.WORLD.group_name
    left, right = (rank - 1) % size, (rank + 1) % size
    x, out = data(rank), torch.empty(5)
    for tensor in [ops.isend(x, right, 0, name), ops.irecv(out, left, 0, name), x]:
        ops.wait_tensor(tensor)
    same(out, data(left))
    tensors = [x, out.zero_()]
    for tensor in ops.batch_p2p_ops(["isend", "irecv"], [right, left], [0, 0], tensors, name):
        ops.wait_tensor(tensor)
    ops.wait_tensor(x)
    same(out, data(left))


def check_coalescing_manager(rank, size):
    everyone = [torch.stack([data(r, (size,), block=b) for r in range(size)]) for b in (0, 1)]
    for async_ops, device in itertools.product((False, True), (None, torch.device("cpu"))):
        for function, length, expected in [
            (dist.all_gather_single, size * size, [rows.flatten() for rows in everyone]),
            (dist.reduce_scatter_single, 1, [rows.sum(0)[rank, None] for rows in everyone]),
        ]:
            outs = [torch.empty(length), torch.empty(length)]
            with dist._coalescing_manager(device=device, async_ops=async_ops) as manager:
                for out, rows in zip(outs, everyone, strict=True):
                    function(out, rows[rank])
            manager.wait()
            same(outs, expected)


def check_overlapping_tensors(rank, size):
    for shape in [(3,), LARGE]:
        inputs = [torch.stack([data(r, shape, block=b) for b in range(size)]) for r in range(size)]
        diagonal = torch.stack([inputs[r][r] for r in range(size)])
        x = inputs[rank].clone()
        dist.all_gather(list(x), x[rank])
        same(x, diagonal)
        x = inputs[rank].clone()
        dist.all_gather_single(x, x[rank])
        same(x, diagonal)
        dist.all_gather([last := torch.empty(shape)] * size, diagonal[rank])
        same(last, diagonal[-1])
        x = inputs[rank].clone()
        dist.all_to_all(list(x), list(x))
        same(x, torch.stack([each[rank] for each in inputs]))
        for block in (0, rank):
            x = inputs[rank].clone()
            dist.reduce_scatter(x[block], list(x))
            same(x[block], sum(inputs)[rank])
        x = inputs[rank].clone()
        dist.gather(x[rank], list(x) if rank == 1 else None, 1)
        same(x, diagonal if rank == 1 else inputs[rank])
        x = inputs[rank].clone()
        dist.scatter(x[rank], list(x) if rank == 1 else None, 1)
        same(x[rank], inputs[1][rank])


def check_unusual_tensors(rank, size):
    total = sum(data(r, (2, 3)) for r in range(size))
    for turn in (lambda x: x, torch.t):
        dist.all_reduce(x := torch.nn.Parameter(turn(data(rank, (2, 3)))), ReduceOp.AVG)
        same(x.data, turn(total / size))
        with torch.inference_mode():
            x = turn(data(rank, (2, 3)))
        dist.all_reduce(x, async_op=True).get_future().wait()
        same(x, turn(total))
    dist.reduce(x := data(rank, dtype=torch.complex64).conj(), 0, ReduceOp.PRODUCT)
    product = reduce(torch.mul, [data(r, dtype=torch.complex64).conj() for r in range(size)])
    assert rank or torch.equal(x, product)
    for dtype in (torch.float8_e4m3fn, torch.int16, torch.uint16, torch.uint64):
        dist.all_gather_single(out := torch.empty(size, 5, dtype=dtype), data(rank).abs().to(dtype))
        same(out.float(), torch.stack([data(r).abs() for r in range(size)]))


def check_premultiplied_sum(rank, size):
    dist.all_reduce(x := data(rank), dist._make_nccl_premul_sum(0.5))
    same(x, sum(data(r) for r in range(size)) / 2)


def check_sparse_sum(rank, size):
    gloo = gloo_group()
    for dense_dim in (0, 1):
        dense = data(rank, (6, 2)) * (data(rank, (6, 1), block=1) > 1) * rank
        ours, theirs = (dense.to_sparse(2 - dense_dim) for _ in range(2))
        dist.all_reduce(ours)
        dist.all_reduce(theirs, group=gloo)
        same(ours.to_dense(), theirs.to_dense())


def check_short_forms(rank, size):
    group, everyone = dist.group.WORLD, [data(r) for r in range(size)]
    group.allreduce(x := data(rank)).wait()
    same(x, sum(everyone))
    group.allreduce([x := data(rank)], op=ReduceOp.MAX).wait()
    same(x, reduce(torch.maximum, everyone))
    group.broadcast(x := data(rank), 1).wait()
    same(x, everyone[1])
    group.reduce(x := data(rank), 1, ReduceOp.MIN).wait()
    same(x, reduce(torch.minimum, everyone) if rank == 1 else everyone[rank])
    outs = [torch.empty(5) for _ in everyone]
    group.allgather(input_tensor=data(rank), output_tensors=outs).wait()
    same(outs, everyone)
    group.barrier().wait()


def check_splits_on_one_rank_only(rank, size):
    splits = [1] * size if rank else None
    dist.all_to_all_single(out := torch.empty(size), data(rank, (size,)), splits, splits)
    same(out, torch.stack([data(r, (size,))[rank] for r in range(size)]))


def check_bad_arguments_lose_nothing(rank, size):
    x, whole, freed = torch.ones(2), torch.ones(2 * size), torch.ones(2)
    freed_view = freed[1:]
    freed.untyped_storage().resize_(0)
    for function, args, error, text in [
        (dist.all_reduce, (x, ReduceOp.BAND), TypeError, "BAND can't be applied to torch.float32"),
        (dist.all_reduce, (x.bool(), ReduceOp.AVG), TypeError, "AVG can't be applied"),
        (dist.all_reduce, (freed,), ValueError, "no memory"),
        (dist.all_reduce, (freed_view,), ValueError, "no memory"),
        (dist.broadcast, (freed_view, 0), ValueError, "no memory"),
        (dist.all_reduce, (torch.eye(2).to_mkldnn(),), TypeError, "only torch.sparse_coo"),
        (dist.reduce, (x.cfloat(), 0, ReduceOp.MAX), TypeError, "MAX can't be applied"),
        (dist.broadcast, (x, size), ValueError, f"root is {size}"),
        (dist.broadcast, (x.to_sparse(), 0), TypeError, "only all_reduce takes sparse"),
        (dist.all_gather, ([x], x), ValueError, "output list has 1 entries"),
        (dist.all_gather, ([whole] * size, x), ValueError, "own tensor has 2"),
        (dist.all_gather_single, (x, x), ValueError, "output has 2 elements"),
        (dist.all_gather_single, (whole.int(), x), TypeError, "dtype"),
        (dist.reduce_scatter_single, (x, x), ValueError, "input has 2 elements"),
        (dist.all_to_all_single, (whole[1:], whole[1:]), ValueError, "split evenly"),
        (dist.all_to_all_single, (whole, whole, [1] * size), ValueError, "output_split_sizes"),
    ]:
        for async_op in (False, True):
            with pytest.raises(error, match=text):
                function(*args, async_op=async_op)
    dist.all_reduce(x)
    same(x, torch.full((2,), float(size)))
