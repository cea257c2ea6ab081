"""Rows of a table, by their ids."""

from typing import Any

from torch import Tensor

import tegula._native as kernels
from tegula.torch._arguments import as_indices, refuse, require_floats
from tegula.torch._operators import Operator, run


@Operator
def _embedding(table: Tensor, ids: Tensor, padding_index: int | None) -> Tensor:
    y = table.new_empty(*ids.shape, table.shape[1])
    run(kernels.embedding, y.view(ids.numel(), table.shape[1]), table, ids.flatten())
    return y


@Operator
def _embedding_backward(dy: Tensor, ids: Tensor, rows: int, padding_index: int | None) -> Tensor:
    dtable = dy.new_empty(rows, dy.shape[-1])
    above = dy.reshape(ids.numel(), dy.shape[-1])
    run(kernels.embedding_backward, dtable, above, ids.flatten(), padding_index=padding_index)
    return dtable


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, int | None], output: Tensor) -> None:
    table, ids, ctx.padding_index = inputs
    ctx.rows = table.shape[0]
    ctx.save_for_backward(ids)


def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None]:
    return _embedding_backward(dy, *ctx.saved_tensors, ctx.rows, ctx.padding_index), None, None


_embedding.register_autograd(_backward, setup_context=_save)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """As torch.nn.functional.embedding. Its gradient has the same bits on every run."""
    refuse("embedding", max_norm=max_norm is not None, norm_type=norm_type != 2)
    refuse("embedding", scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
    require_floats("embedding", weight=weight)
    if weight.dim() != 2:
        raise ValueError(f"embedding: weight is {list(weight.shape)}, but must be [rows, width]")
    if padding_idx is not None:
        if not -len(weight) <= padding_idx < len(weight):
            raise ValueError(f"embedding: padding_idx is {padding_idx}, but weight has {len(weight)} rows")
        padding_idx %= len(weight)
    return _embedding(weight, as_indices("embedding", "input", input), padding_idx)
