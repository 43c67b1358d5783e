"""The sum of sparse tensors, which DDP needs for sparse embeddings."""

from __future__ import annotations

import torch
from torch import Tensor

from ...comm.collectives import variant
from ...errors import MismatchError
from ...runtime.group import Group, Mode
from .tensors import array_of, copy


def allreduce(group: Group, tensor: Tensor) -> None:
    """Gather every rank's entries and add them up. This blocks, to learn their numbers."""
    caller = variant(group, Mode.BLOCKING, label="sparse allreduce")
    own = tensor.detach().cpu().coalesce()
    shape = torch.tensor([own.sparse_dim(), *own.shape])
    shapes = caller.allgather(array_of(shape)[None])
    if (shapes != shapes[0]).any():
        raise MismatchError(
            f"the ranks' sparse tensors differ in shape or in sparse_dim on {group.name}"
        )
    counts = caller.allgather(own._nnz())

    def gathered(entries: Tensor) -> Tensor:
        entries = entries.contiguous()
        result = entries.new_empty((int(counts.sum()), *entries.shape[1:]))
        row = entries.shape[1:].numel()
        caller.allgatherv(array_of(entries), array_of(result), counts=counts * row)
        return result

    indices, values = gathered(own.indices().T).T, gathered(own.values())
    total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=False)
    copy(tensor, total.coalesce())
