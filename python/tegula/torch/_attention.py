"""Attention, and the rotary position embedding before it."""

from typing import Any

import torch
from torch import Tensor

import tegula._native as kernels
from tegula.torch._arguments import as_indices, narrowed, refuse, require_floats
from tegula.torch._operators import Operator, run, save_inputs


def _with_tokens_outside(x: Tensor, size: int) -> Tensor:
    """It is no view, since autograd would forbid changing that in place."""
    batch, heads, tokens, _ = x.shape
    return x.new_empty_strided((batch, heads, tokens, size), (tokens * heads * size, size, heads * size, 1))


def _laid_out_like(x: Tensor, size: int) -> Tensor:
    """Keeps tokens outside heads if x has them so. A model's transposes then copy nothing."""
    return _with_tokens_outside(x, size) if x.stride(1) < x.stride(2) else x.new_empty(*x.shape[:3], size)


@Operator
def _attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None) -> tuple[Tensor, Tensor]:
    out, log_sum_exp = _laid_out_like(q, v.shape[3]), q.new_empty(q.shape[:3], dtype=torch.float32)
    run(kernels.attention, out, q, k, v, causal=causal, scale=scale, log_sum_exp=log_sum_exp)
    return out, log_sum_exp


@Operator
def _attention_backward(
    dout: Tensor, out: Tensor, log_sum_exp: Tensor, q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None
) -> tuple[Tensor, Tensor, Tensor]:
    dq, dk, dv = (_laid_out_like(each, each.shape[3]) for each in (q, k, v))
    # The gradient of a sum is a broadcast, which the fast copies cannot read.
    dout = dout if dout.stride(3) == 1 else dout.contiguous()
    run(kernels.attention_backward, dq, dk, dv, dout, out, log_sum_exp, q, k, v, causal=causal, scale=scale)
    return dq, dk, dv


def _save_attention(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    save_inputs(ctx, (*output, *inputs), output)


def _attention_gradients(ctx: Any, dout: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_attention_backward(dout, *ctx.saved_tensors, *ctx.options), None, None


_attention.register_autograd(_attention_gradients, setup_context=_save_attention)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As torch.nn.functional.scaled_dot_product_attention, with no mask and no dropout."""
    name = "scaled_dot_product_attention"
    refuse(name, attn_mask=attn_mask is not None, dropout_p=dropout_p != 0)
    q, k, v = narrowed(query), narrowed(key), narrowed(value)
    require_floats(name, query=q, key=k, value=v)
    if not 2 <= q.dim() == k.dim() == v.dim() or not q.shape[:-3] == k.shape[:-3] == v.shape[:-3]:
        shapes = f"{list(q.shape)}, {list(k.shape)} and {list(v.shape)}"
        raise ValueError(f"{name}: query, key and value are {shapes}, but must be [..., length, size] with one batch")
    if q.dim() != 4:
        q, k, v = (each[None, None].flatten(0, -4) for each in (q, k, v))
    if not enable_gqa and k.shape[1] != q.shape[1] and k.shape[1] != 1:
        raise ValueError(f"{name}: query has {q.shape[1]} heads and key has {k.shape[1]}, which needs enable_gqa")
    if is_causal and q.shape[2] > k.shape[2]:
        raise NotImplementedError(f"{name}: is_causal is not supported with more queries than keys")
    if is_causal and q.shape[2] < k.shape[2]:
        # PyTorch puts the first query at the first key, and the kernel puts the last at the last.
        k, v = k[:, :, : q.shape[2]], v[:, :, : q.shape[2]]
    return _attention(q, k, v, is_causal, scale)[0].reshape(*query.shape[:-1], value.shape[-1])


@Operator
def _rope(x: Tensor, frequencies: Tensor, positions: Tensor, neighbours: bool, is_inverse: bool) -> Tensor:
    kernel = kernels.rope_backward if is_inverse else kernels.rope
    if positions.dim() == 1:
        y = _laid_out_like(x, x.shape[3])
        run(kernel, y, frequencies, positions, neighbours=neighbours, source=x)
        return y
    # The kernel counts on from each sequence's first position, so here each token is a sequence.
    y = _with_tokens_outside(x, x.shape[3]).copy_(x)
    sequences = y.transpose(1, 2).view(positions.numel(), x.shape[1], 1, x.shape[3])
    run(kernel, sequences, frequencies, positions.flatten(), neighbours=neighbours)
    return y


def _save_rope(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    save_inputs(ctx, inputs[1:], output)


def _rope_gradient(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    neighbours, is_inverse = ctx.options
    return _rope(dy, *ctx.saved_tensors, neighbours, not is_inverse), None, None, None, None


_rope.register_autograd(_rope_gradient, setup_context=_save_rope)


def rope(input: Tensor, frequencies: Tensor, positions: Tensor | None = None, *, neighbours: bool = False) -> Tensor:
    """Rotates pair i of each head of [batch, heads, tokens, size] by its token's position times frequencies[i].

    `positions` is [batch, tokens], or [batch] for the first token of each sequence, and by default counts from 0. Its
    batch may be 1. Element i pairs with i + len(frequencies), or with `neighbours`, 2i pairs with 2i + 1.
    """
    require_floats("rope", input=input)
    if input.dim() != 4:
        raise ValueError(f"rope: input is {list(input.shape)}, but must be [batch, heads, tokens, size]")
    if frequencies.requires_grad and torch.is_grad_enabled():
        raise NotImplementedError("rope: frequencies requires a gradient, which is not supported; detach it")
    batch, _, tokens, _ = input.shape
    given = input.new_zeros(1, dtype=torch.int64) if positions is None else as_indices("rope", "positions", positions)
    if given.shape not in ((1,), (batch,), (1, tokens), (batch, tokens)):
        raise ValueError(f"rope: positions is {list(given.shape)}, but must be [{batch}] or [{batch}, {tokens}]")
    return _rope(input, frequencies, given.expand(batch, *given.shape[1:]), neighbours, False)
