"""GELU, SwiGLU and softmax."""

from typing import Any

import torch
from torch import Tensor

import tegula._native as kernels
from tegula.torch._arguments import is_autocast, require_floats, widened
from tegula.torch._operators import Operator, dense_like, differentiate_by, run, save_inputs


@Operator
def _gelu(x: Tensor, by_tanh: bool) -> Tensor:
    y = dense_like(x)
    run(kernels.gelu_tanh if by_tanh else kernels.gelu, y, x.contiguous())
    return y


@Operator
def _gelu_backward(dy: Tensor, x: Tensor, by_tanh: bool) -> Tensor:
    dx = dense_like(x)
    run(kernels.gelu_tanh_backward if by_tanh else kernels.gelu_backward, dx, dy.contiguous(), x.contiguous())
    return dx


@Operator
def _swiglu(gate: Tensor, up: Tensor) -> Tensor:
    y = dense_like(gate)
    run(kernels.silu_multiply, y, _mergeable(gate), _mergeable(up))
    return y


@Operator
def _swiglu_backward(dy: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    dgate, dup = dense_like(gate), dense_like(up)
    run(kernels.silu_multiply_backward, dgate, dup, _mergeable(dy), _mergeable(gate), _mergeable(up))
    return dgate, dup


@Operator
def _swiglu_linear(gate: Tensor, up: Tensor, weight: Tensor) -> Tensor:
    """swiglu(gate, up) @ weight.T. Its backward pass recomputes the product, so that it need not be kept."""
    return torch.nn.functional.linear(_swiglu.function(gate, up), weight)


def _swiglu_linear_gradients(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    gate, up, weight = ctx.saved_tensors
    dweight = dy.flatten(0, -2).T @ _swiglu(gate, up).flatten(0, -2) if ctx.needs_input_grad[2] else None
    return *_swiglu_backward(dy @ weight, gate, up), dweight


def _mergeable(tensor: Tensor) -> Tensor:
    """The kernels take any strides on three axes, so the halves of a joint projection need no copy."""
    return tensor if tensor.dim() <= 3 else tensor.contiguous()


@Operator
def _softmax(x: Tensor) -> Tensor:
    y = dense_like(x)
    run(kernels.softmax, y, x.contiguous())
    return y


@Operator
def _softmax_backward(dy: Tensor, y: Tensor) -> Tensor:
    dx = dense_like(y)
    run(kernels.softmax_backward, dx, dy.contiguous(), y)
    return dx


def _save_output(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
    ctx.save_for_backward(output)


differentiate_by(_gelu, _gelu_backward)
differentiate_by(_swiglu, _swiglu_backward)
_swiglu_linear.register_autograd(_swiglu_linear_gradients, setup_context=save_inputs)
_softmax.register_autograd(lambda ctx, dy: _softmax_backward(dy, *ctx.saved_tensors), setup_context=_save_output)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """As torch.nn.functional.gelu."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate is {approximate!r}, but must be 'none' or 'tanh'")
    require_floats("gelu", input=input)
    return _gelu(input, approximate == "tanh")


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """silu(gate) * up. The two broadcast."""
    if is_autocast(gate) and is_autocast(up) and gate.dtype != up.dtype:
        gate, up = gate.float(), up.float()
    require_floats("swiglu", gate=gate, up=up)
    return _swiglu(gate, up) if gate.shape == up.shape else _swiglu(*torch.broadcast_tensors(gate, up))


def softmax(input: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """As torch.softmax, except that a row that is all -inf gives zeros."""
    x = widened(input) if dtype is None else input.to(dtype)
    require_floats("softmax", input=x)
    return _softmax(torch.atleast_1d(x.movedim(dim, -1))).movedim(-1, dim).contiguous().view(input.shape)
