"""Cross-entropy, alone or fused with the linear layer before it."""

from typing import Any

import torch
from torch import Tensor

import tegula._native as kernels
from tegula.torch._arguments import as_indices, is_autocast, narrowed, refuse, require_floats
from tegula.torch._operators import Operator, dense_like, run, save_inputs


def _float_for_each(labels: Tensor) -> Tensor:
    return labels.new_empty(labels.shape, dtype=torch.float32)


@Operator
def _cross_entropy(logits: Tensor, labels: Tensor, ignored: int) -> tuple[Tensor, Tensor]:
    losses, log_sum_exp = _float_for_each(labels), _float_for_each(labels)
    run(kernels.cross_entropy, losses, logits, labels, ignore_index=ignored, log_sum_exp=log_sum_exp)
    return losses, log_sum_exp


@Operator
def _cross_entropy_backward(
    dlosses: Tensor, log_sum_exp: Tensor, logits: Tensor, labels: Tensor, ignored: int
) -> Tensor:
    dlogits = dense_like(logits)
    run(kernels.cross_entropy_backward, dlogits, dlosses, log_sum_exp, logits, labels, ignore_index=ignored)
    return dlogits


def _save_log_sum_exp(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    save_inputs(ctx, (output[1], *inputs), output)


def _logits_gradient(ctx: Any, dlosses: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
    return _cross_entropy_backward(dlosses, *ctx.saved_tensors, *ctx.options), None, None


_cross_entropy.register_autograd(_logits_gradient, setup_context=_save_log_sum_exp)


@Operator
def _linear_cross_entropy(x: Tensor, weight: Tensor, labels: Tensor, ignored: int) -> Tensor:
    losses = _float_for_each(labels)
    run(kernels.linear_cross_entropy, losses, x, weight, labels, ignore_index=ignored)
    return losses


@Operator
def _linear_cross_entropy_total(
    x: Tensor, weight: Tensor, labels: Tensor, shares: Tensor, ignored: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The sum of shares * losses, and its gradients, which come from the same logits."""
    losses, dx, dweight = _float_for_each(labels), dense_like(x), dense_like(weight)
    gradients = {"dx": dx, "dweight": dweight, "dlosses": shares}
    run(kernels.linear_cross_entropy, losses, x, weight, labels, ignore_index=ignored, **gradients)
    return (losses * shares).sum(), dx, dweight


def _recomputed_gradients(ctx: Any, dlosses: Tensor) -> tuple[Tensor | None, ...]:
    return *_linear_cross_entropy_total(*ctx.saved_tensors, dlosses, *ctx.options)[1:], None, None


def _save_gradients(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    # Otherwise autograd would make zeros of the weight's size.
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[1:])


@Operator
def _scaled(x: Tensor, factor: Tensor) -> Tensor:
    """PyTorch would round the factor to x's type, and takes three times as long."""
    y = dense_like(x)
    run(kernels.multiply_by, y, x, factor)
    return y


def _scaled_gradients(ctx: Any, dtotal: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise NotImplementedError("linear_cross_entropy: create_graph is not supported")
    wanted = zip(ctx.saved_tensors, ctx.needs_input_grad, strict=False)
    return (
        *[_scaled(each, dtotal) if needed and dtotal is not None else None for each, needed in wanted],
        None,
        None,
        None,
    )


_linear_cross_entropy.register_autograd(_recomputed_gradients, setup_context=save_inputs)
_linear_cross_entropy_total.register_autograd(_scaled_gradients, setup_context=_save_gradients)


def _labels(function: str, target: Tensor, shape: torch.Size, reduction: str) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{function}: reduction is {reduction!r}, but must be 'none', 'mean' or 'sum'")
    if target.is_floating_point():
        raise NotImplementedError(f"{function}: a target of probabilities is not supported; pass class indices")
    if target.shape != shape:
        raise ValueError(f"{function}: target is {list(target.shape)}, but must be {list(shape)}")
    return as_indices(function, "target", target).flatten()


def _reduced(losses: Tensor, target: Tensor, ignored: int, reduction: str) -> Tensor:
    if reduction == "none":
        return losses.view(target.shape)
    return losses.sum() if reduction == "sum" else losses.sum() / (target != ignored).sum()


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """As torch.nn.functional.cross_entropy, for class indices."""
    refuse("cross_entropy", weight=weight is not None, label_smoothing=label_smoothing != 0)
    refuse("cross_entropy", size_average=size_average is not None, reduce=reduce is not None)
    require_floats("cross_entropy", input=input)
    if input.dim() == 0:
        raise ValueError("cross_entropy: input has no axes, but must be [classes] or [batch, classes, ...]")
    logits = input.movedim(1, -1) if input.dim() > 2 else input
    labels = _labels("cross_entropy", target, logits.shape[:-1], reduction)
    losses, _ = _cross_entropy(logits.reshape(labels.shape[0], logits.shape[-1]), labels, ignore_index)
    loss = _reduced(losses, target, ignore_index, reduction)
    return loss if is_autocast(input) else loss.to(input.dtype)


def linear_cross_entropy(
    input: Tensor, linear_weight: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """The cross-entropy of input @ linear_weight.T, in float32. Only a chunk of the logits exists at a time."""
    name = "linear_cross_entropy"
    x, weight = narrowed(input), narrowed(linear_weight)
    require_floats(name, input=x, linear_weight=weight)
    if weight.dim() != 2 or x.shape[-1:] != weight.shape[1:]:
        shapes = f"input is {list(x.shape)} and linear_weight is {list(weight.shape)}"
        raise ValueError(f"{name}: {shapes}, but they must be [..., width] and [classes, width]")
    labels = _labels(name, target, x.shape[:-1], reduction)
    x = x.reshape(labels.shape[0], x.shape[-1])
    needs_gradients = torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)
    # Gradients of float16 would underflow if they were computed before the loss is scaled.
    if not needs_gradients or reduction == "none" or x.dtype == torch.float16 or labels.shape[0] == 0:
        return _reduced(_linear_cross_entropy(x, weight, labels, ignore_index), target, ignore_index, reduction)
    share = (labels != ignore_index).sum().float().reciprocal() if reduction == "mean" else x.new_ones(()).float()
    return _linear_cross_entropy_total(x, weight, labels, share, ignore_index)[0]
