"""How a kernel of the library becomes a torch.library operator."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor


def operator(function: Callable[..., Any]) -> Any:
    """Registers tegula::<name>. The function also serves for tracing, so it must launch its kernels through `run`."""
    result = torch.library.custom_op(f"tegula::{function.__name__.lstrip('_')}", function, mutates_args=())
    result.register_fake(function)
    return result


def refuse_forward_mode() -> None:
    """PyTorch would silently give a custom operator's results no tangents."""
    if torch.autograd.forward_ad._current_level >= 0:
        raise NotImplementedError("Tegula's operators do not support forward-mode differentiation; use backward")


def run(kernel: Callable[..., None], output: Tensor, *arguments: Any, **options: Any) -> None:
    """Launches the kernel, unless PyTorch is only asking for the shapes of the results."""
    refuse_forward_mode()
    if not (isinstance(output, FakeTensor) or output.is_meta):
        kernel(output, *arguments, **options)


def dense_like(tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.shape)


def save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    """Saves an operator's tensors, and keeps its other arguments as `ctx.options`."""
    ctx.save_for_backward(*[each for each in inputs if isinstance(each, Tensor)])
    ctx.options = [each for each in inputs if not isinstance(each, Tensor)]


def differentiate_by(forward: Any, backward: Any) -> None:
    """`backward` takes the result's gradient and then the arguments of `forward`, whose tensors must come first."""

    def gradients(ctx: Any, above: Tensor) -> tuple[Tensor | None, ...]:
        results = backward(above, *ctx.saved_tensors, *ctx.options)
        return *([results] if isinstance(results, Tensor) else results), *[None] * len(ctx.options)

    forward.register_autograd(gradients, setup_context=save_inputs)
