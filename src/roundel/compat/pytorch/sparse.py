"""The sum of sparse tensors, which DDP needs for sparse embeddings."""

from __future__ import annotations

import torch
from torch import Tensor

from ...engine.native import Caller
from ...errors import MismatchError
from ...runtime import values
from ...runtime.group import Group
from .tensors import copy


def allreduce(group: Group, tensor: Tensor) -> None:
    """Gather every rank's entries and add them up. This blocks, to learn their numbers."""
    own = tensor.detach().cpu().coalesce()
    entries = own.values().contiguous()
    form = own.sparse_dim(), tuple(own.shape), str(own.dtype)
    arrays = own.indices().clone().numpy(), entries.reshape(-1).view(torch.uint8).clone().numpy()
    heard = values.exchange(Caller(group), "allgather", "sparse allreduce", (form, *arrays))
    if any(theirs != form for theirs, _, _ in heard):
        raise MismatchError(
            f"the ranks' sparse tensors differ in shape, dtype or sparse_dim on {group.name}"
        )
    indices = torch.cat([torch.from_numpy(each) for _, each, _ in heard], dim=1)
    numbers = entries.new_empty((indices.shape[1], *entries.shape[1:]))
    if numbers.numel():
        raw = numbers.view(-1).view(torch.uint8)
        torch.cat([torch.from_numpy(each) for _, _, each in heard], out=raw)
    total = torch.sparse_coo_tensor(indices, numbers, own.shape, check_invariants=False)
    copy(tensor, total.coalesce())
