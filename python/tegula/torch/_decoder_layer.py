"""A whole decoder layer of Llama or Qwen3, as one node of autograd's graph.

It fuses what separate operators cannot: additions into matmuls and norms, and each head's norm into its rotation. It
also spares the host most of its work, which would otherwise bound a small model's step.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

import tegula._native as kernels
from tegula.torch._norms import _rms_norm
from tegula.torch._operators import dense_like


class Weights(NamedTuple):
    attention_norm: Tensor
    q: Tensor
    k: Tensor
    v: Tensor
    o: Tensor
    mlp_norm: Tensor
    gate: Tensor
    up: Tensor
    down: Tensor
    q_norm: Any = None
    k_norm: Any = None


class Settings(NamedTuple):
    head_size: int
    scale: float
    epsilon: float


def _in_tf32(a: Tensor) -> bool:
    return a.dtype == torch.float32 and a.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"


def _product(a: Tensor, b: Tensor) -> Tensor:
    c = a.new_empty(a.shape[0], b.shape[1])
    kernels.matmul(c, a, b, tf32=_in_tf32(a))
    return c


def _by_head(rows: Tensor, batch: int, size: int) -> Tensor:
    """[batch * tokens, heads * size] as [batch, heads, tokens, size]."""
    tokens, width = rows.shape[0] // batch, rows.shape[1]
    return rows.as_strided((batch, width // size, tokens, size), (tokens * width, size, width, 1))


class DecoderLayer(torch.autograd.Function):
    """`x` is [batch, tokens, hidden], and `starts` has each sequence's first position."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, frequencies: Tensor, starts: Tensor, settings: Settings, *given: Tensor) -> Tensor:
        w, (size, scale, epsilon), (batch, _, hidden) = Weights(*given), settings, x.shape
        rows = x.contiguous().view(-1, hidden)
        normed = _rms_norm(rows, w.attention_norm, epsilon)

        def rotated(weight: Tensor, norm: Tensor | None) -> tuple[Tensor | None, Tensor]:
            raw = _by_head(_product(normed, weight.T), batch, size)
            if norm is None:
                kernels.rope(raw, frequencies, starts)
                return None, raw
            heads = torch.empty_like(raw)
            kernels.rms_norm_rope(heads, raw, norm, frequencies, starts, epsilon)
            return raw, heads

        (raw_q, q), (raw_k, k) = rotated(w.q, w.q_norm), rotated(w.k, w.k_norm)
        v = _by_head(_product(normed, w.v.T), batch, size)
        attended, log_sum_exp = x.new_empty(rows.shape[0], w.q.shape[0]), x.new_empty(q.shape[:3], dtype=torch.float32)
        kernels.attention(_by_head(attended, batch, size), q, k, v, causal=True, scale=scale, log_sum_exp=log_sum_exp)
        middle, normed_middle = _product(attended, w.o.T), torch.empty_like(rows)
        kernels.add_rms_norm(normed_middle, middle, rows, w.mlp_norm, epsilon)

        gate, up = _product(normed_middle, w.gate.T), _product(normed_middle, w.up.T)
        inner = torch.empty_like(gate)
        kernels.silu_multiply(inner, gate, up)
        ctx.settings = settings
        of_attention = rows, raw_q, raw_k, q, k, v, attended, log_sum_exp, frequencies, starts
        ctx.save_for_backward(*of_attention, middle, normed_middle, gate, up, *given)
        # It is no view, since autograd would forbid changing that in place.
        y = dense_like(x)
        kernels.add(y.view(rows.shape), _product(inner, w.down.T), middle)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, above: Tensor) -> tuple[Tensor | None, ...]:
        rows, raw_q, raw_k, q, k, v, attended, log_sum_exp, frequencies, starts, *rest = ctx.saved_tensors
        middle, normed_middle, gate, up, *given = rest
        w, (size, scale, epsilon), batch = Weights(*given), ctx.settings, above.shape[0]
        wanted = dict(zip(Weights._fields, ctx.needs_input_grad[4:], strict=False))
        gradients: dict[str, Tensor] = {}

        def through(inputs: Tensor, **results: Tensor) -> Tensor:
            """The gradient of the input of some linear layers, from those of their results."""
            below = None
            for name, result in results.items():
                if wanted[name]:
                    gradients[name] = _product(result.T, inputs)
                if below is None:
                    below = _product(result, getattr(w, name))
                else:
                    kernels.matmul(below, result, getattr(w, name), accumulate=True, tf32=_in_tf32(result))
            assert below is not None
            return below

        def through_norm(name: str, dnormed: Tensor, dresidual: Tensor, residual: Tensor) -> Tensor:
            dx, gradients[name] = torch.empty_like(residual), torch.empty_like(getattr(w, name))
            kernels.add_rms_norm_backward(dx, gradients[name], dnormed, dresidual, residual, getattr(w, name), epsilon)
            return dx

        def through_rotation(name: str, dheads: Tensor, raw: Tensor | None) -> Tensor:
            if raw is None:
                kernels.rope_backward(_by_head(dheads, batch, size), frequencies, starts)
                return dheads
            draw, gradients[name] = torch.empty_like(dheads), torch.empty_like(getattr(w, name))
            results = _by_head(draw, batch, size), gradients[name], _by_head(dheads, batch, size)
            kernels.rms_norm_rope_backward(*results, raw, getattr(w, name), frequencies, starts, epsilon)
            return draw

        dy = above.contiguous().view(rows.shape)
        dgate, dup, inner = (torch.empty_like(gate) for _ in range(3))
        kernels.silu_multiply_backward(dgate, dup, _product(dy, w.down), gate, up, y=inner)
        if wanted["down"]:
            gradients["down"] = _product(dy.T, inner)
        del inner
        dmiddle = through_norm("mlp_norm", through(normed_middle, gate=dgate, up=dup), dy, middle)
        del dgate, dup

        dq, dk, dv = (rows.new_empty(rows.shape[0], weight.shape[0]) for weight in (w.q, w.k, w.v))
        by_head = (_by_head(each, batch, size) for each in (dq, dk, dv, through(attended, o=dmiddle), attended))
        kernels.attention_backward(*by_head, log_sum_exp, q, k, v, causal=True, scale=scale)
        dq, dk = through_rotation("q_norm", dq, raw_q), through_rotation("k_norm", dk, raw_k)
        # Computing it again costs little, and saves memory.
        normed = _rms_norm(rows, w.attention_norm, epsilon)
        dx = through_norm("attention_norm", through(normed, q=dq, k=dk, v=dv), dmiddle, rows)
        return dx.view(above.shape), None, None, None, *(gradients.get(name) for name in wanted)
