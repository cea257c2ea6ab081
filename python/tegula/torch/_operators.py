"""How a kernel of the library becomes a torch.library operator."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

_PLAIN_TYPES = {Tensor, torch.nn.Parameter, bool, int, float, type(None)}


class Operator:
    """Registers tegula::<name>. The function also serves for tracing, so it must launch its kernels through `run`.

    PyTorch's dispatcher takes longer than a small kernel, so a plain eager call goes around it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, function.__name__.lstrip("_")
        self.registered = torch.library.custom_op(f"tegula::{self.name}", function, mutates_args=())
        self.registered.register_fake(function)
        self.with_autograd: Callable[..., Any] = self.registered

    def register_autograd(self, backward: Callable[..., Any], setup_context: Callable[..., None]) -> None:
        self.registered.register_autograd(backward, setup_context=setup_context)

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = self.function(*inputs)
            setup_context(ctx, inputs, output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        node: Any = type(f"tegula_{self.name}", (torch.autograd.Function,), methods)
        self.with_autograd = node.apply

    def __call__(self, *arguments: Any) -> Any:
        if torch.compiler.is_compiling() or is_traced(arguments) or torch.autograd._profiler_enabled():
            return self.registered(*arguments)
        is_recorded = torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in arguments)
        return (self.with_autograd if is_recorded else self.function)(*arguments)


def is_traced(arguments: tuple[Any, ...]) -> bool:
    """Whether a tracer, a mode, a transform or a tensor's subclass needs to see the operator."""
    return (
        any(type(each) not in _PLAIN_TYPES or (type(each) is Tensor and each.is_neg()) for each in arguments)
        or torch.overrides.has_torch_function(arguments)
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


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
