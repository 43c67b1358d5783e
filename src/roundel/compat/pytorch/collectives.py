"""PyTorch's collectives in terms of Roundel's.

Each function takes a `Transfer`, the operands as PyTorch nests them, and the options. It describes
the call, and returns the tensors that its `Work` gives as the result.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

from torch import Tensor
from torch.distributed import ReduceOp

from ...runtime.tensors import checked
from . import reductions, sparse
from .tensors import NAME, copy, may_overlap
from .transfer import Transfer

T = TypeVar("T")
Tensors = list[Tensor]


def allreduce(transfer: Transfer, tensors: Tensors, options: Any) -> Tensors:
    if not only(tensors).is_sparse:
        return allreduce_coalesced(transfer, tensors, options)
    if options.reduceOp != ReduceOp.SUM:
        raise TypeError("sparse tensors can only be reduced with ReduceOp.SUM")
    sparse.allreduce(transfer.group, tensors[0])
    return tensors


def allreduce_coalesced(transfer: Transfer, tensors: Tensors, options: Any) -> Tensors:
    if len(tensors) > 1 and may_overlap(tensors):  # as tied weights do, which count once
        copies = [checked(tensor, NAME).detach().clone() for tensor in tensors]
        allreduce_coalesced(transfer, copies, options)
        transfer.last += tuple(partial(copy, *pair) for pair in zip(tensors, copies, strict=True))
        return tensors
    ufunc, inputs = reductions.prepare(transfer, options.reduceOp, tensors, tensors)
    for input, tensor in zip(inputs, tensors, strict=True):
        transfer.collective("allreduce", input, tensor, op=ufunc)
    return tensors


def reduce(transfer: Transfer, tensors: Tensors, options: Any) -> Tensors:
    tensor, root = only(tensors), options.rootRank
    totals = tensors if root == transfer.group.rank else []
    ufunc, (input,) = reductions.prepare(transfer, options.reduceOp, tensors, totals)
    transfer.collective("reduce", input, tensor, root=root, op=ufunc)
    return tensors


def broadcast(transfer: Transfer, tensors: Tensors, options: Any) -> Tensors:
    transfer.collective("bcast", (), only(tensors), root=options.rootRank)
    return tensors


def all_gather_single(transfer: Transfer, output: Tensor, input: Tensor, options: Any) -> Tensors:
    _check_whole(transfer, ("output", output.numel()), ("input", input.numel()))
    transfer.collective("allgather", [input], output)
    return [output]


def all_gather_single_coalesced(
    transfer: Transfer, outputs: Tensors, inputs: Tensors, options: Any
) -> Tensors:
    for output, input in _pairs(outputs, inputs):
        all_gather_single(transfer, output, input, options)
    return outputs


def allgather(transfer: Transfer, lists: list[Tensors], inputs: Tensors, options: Any) -> Tensors:
    outputs = only(lists)
    even = _check_list(transfer, "output", outputs, only(inputs))
    transfer.repeats &= even
    transfer.collective("allgather" if even else "allgatherv", inputs, outputs)
    return outputs


def allgather_coalesced(
    transfer: Transfer, lists: list[Tensors], inputs: Tensors, options: Any
) -> Tensors:
    """`lists[rank][i]` receives that rank's `inputs[i]`."""
    _check_count(transfer, "output", lists)
    for outputs in lists:
        _pairs(outputs, inputs)
    for index, input in enumerate(inputs):
        allgather(transfer, [[outputs[index] for outputs in lists]], [input], options)
    return [output for outputs in lists for output in outputs]


def reduce_scatter_single(
    transfer: Transfer, output: Tensor, input: Tensor, options: Any
) -> Tensors:
    return reduce_scatter_single_coalesced(transfer, [output], [input], options)


def reduce_scatter_single_coalesced(
    transfer: Transfer, outputs: Tensors, inputs: Tensors, options: Any
) -> Tensors:
    op = options.reduceOp
    ufunc, inputs = reductions.prepare(transfer, op, inputs, outputs)
    for output, input in _pairs(outputs, inputs):
        _check_whole(transfer, ("input", input.numel()), ("output", output.numel()))
        transfer.collective("reduce_scatter", input, [output], op=ufunc)
    return outputs


def reduce_scatter(
    transfer: Transfer, outputs: Tensors, lists: list[Tensors], options: Any
) -> Tensors:
    inputs = only(lists)
    even = _check_list(transfer, "input", inputs, only(outputs))
    name = "reduce_scatter" if even else "reduce_scatterv"
    ufunc, inputs = reductions.prepare(transfer, options.reduceOp, inputs, outputs)
    transfer.repeats &= even
    transfer.collective(name, inputs, outputs, op=ufunc)
    return outputs


def all_to_all_single(
    transfer: Transfer,
    output: Tensor,
    input: Tensor,
    output_splits: Sequence[int],
    input_splits: Sequence[int],
    options: Any,
) -> Tensors:
    # Always the uneven form: this rank can't know whether the others pass splits.
    counts = _counts(transfer, "input", input, input_splits)
    recv_counts = _counts(transfer, "output", output, output_splits)
    transfer.collective("alltoallv", input, output, counts=(counts, recv_counts))
    return [output]


def alltoall(transfer: Transfer, outputs: Tensors, inputs: Tensors, options: Any) -> Tensors:
    _check_count(transfer, "input", inputs)
    _check_list(transfer, "output", outputs, inputs[transfer.group.rank])
    transfer.collective("alltoallv", inputs, outputs)
    return outputs


def gather(transfer: Transfer, lists: list[Tensors], inputs: Tensors, options: Any) -> Tensors:
    outputs = _list_at_root(transfer, "gather", lists, only(inputs), options.rootRank)
    transfer.collective("gather", inputs, outputs, root=options.rootRank)
    return outputs


def scatter(transfer: Transfer, outputs: Tensors, lists: list[Tensors], options: Any) -> Tensors:
    inputs = _list_at_root(transfer, "scatter", lists, only(outputs), options.rootRank)
    transfer.collective("scatter", inputs, outputs, root=options.rootRank)
    return outputs


def barrier(transfer: Transfer, earlier: Sequence[Any], options: Any) -> Tensors:
    transfer.collective("barrier", (), ())
    transfer.earlier = earlier
    return []


def only(items: Sequence[T]) -> T:
    if len(items) != 1:
        raise ValueError(f"a rank takes part with one tensor or one list, not {len(items)}")
    return items[0]


def _pairs(outputs: Tensors, inputs: Tensors) -> zip[tuple[Tensor, Tensor]]:
    if len(outputs) != len(inputs):
        raise ValueError(f"there are {len(inputs)} inputs, but {len(outputs)} outputs")
    return zip(outputs, inputs, strict=True)


def _check_whole(transfer: Transfer, whole: tuple[str, int], part: tuple[str, int]) -> None:
    ranks = transfer.ranks
    if whole[1] != ranks * part[1]:
        raise ValueError(
            f"the {whole[0]} has {whole[1]} elements, but needs {ranks * part[1]}: "
            f"the {part[0]}'s {part[1]} for each of {ranks} ranks"
        )


def _check_count(transfer: Transfer, side: str, items: Sequence[object]) -> None:
    ranks = transfer.ranks
    if len(items) != ranks:
        raise ValueError(
            f"the {side} list has {len(items)} entries, but needs {ranks}: one for each rank"
        )


def _check_list(transfer: Transfer, side: str, tensors: Tensors, own: Tensor) -> bool:
    """Check a list whose entry for this rank goes with `own`. True if all are of one size."""
    _check_count(transfer, side, tensors)
    rank, sizes = transfer.group.rank, [tensor.numel() for tensor in tensors]
    if sizes[rank] != own.numel():
        raise ValueError(
            f"entry {rank} of the {side} list has {sizes[rank]} elements, "
            f"but this rank's own tensor has {own.numel()}"
        )
    return min(sizes) == max(sizes)


def _list_at_root(
    transfer: Transfer, name: str, lists: list[Tensors], own: Tensor, root: int
) -> Tensors:
    if root != transfer.group.rank:
        return []
    if not _check_list(transfer, name, only(lists), own):
        raise ValueError(f"the tensors of the {name} list must be of one size")
    return lists[0]


def _counts(transfer: Transfer, side: str, tensor: Tensor, splits: Sequence[int]) -> list[int]:
    """The elements for each rank, from splits in rows."""
    ranks, rows = transfer.ranks, tensor.shape[0] if tensor.ndim else 1
    if not len(splits):
        if rows % ranks:
            raise ValueError(f"the {side}'s {rows} rows can't be split evenly among {ranks} ranks")
        return [tensor.numel() // ranks] * ranks
    if len(splits) != ranks or sum(splits) != rows or min(splits) < 0:
        raise ValueError(
            f"{side}_split_sizes is {splits}, but must divide {rows} rows among {ranks} ranks"
        )
    row = tensor.numel() // rows if rows else 0
    return [operator.index(split) * row for split in splits]
