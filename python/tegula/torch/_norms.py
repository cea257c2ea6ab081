"""RMSNorm and LayerNorm."""

from collections.abc import Sequence

import torch
from torch import Tensor

import tegula._native as kernels
from tegula.torch._arguments import require_floats, widened
from tegula.torch._operators import Operator, dense_like, differentiate_by, run


@Operator
def _rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    y = dense_like(x)
    run(kernels.rms_norm, y, x.contiguous(), weight, eps)
    return y


@Operator
def _rms_norm_backward(dy: Tensor, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    dx, dweight = dense_like(x), dense_like(weight)
    run(kernels.rms_norm_backward, dx, dweight, dy.contiguous(), x.contiguous(), weight, eps)
    return dx, dweight


@Operator
def _layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    y = dense_like(x)
    run(kernels.layer_norm, y, x.contiguous(), weight, bias, eps)
    return y


@Operator
def _layer_norm_backward(
    dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    dx, dweight, dbias = dense_like(x), dense_like(weight), dense_like(bias)
    run(kernels.layer_norm_backward, dx, dweight, dbias, dy.contiguous(), x.contiguous(), weight, eps)
    return dx, dweight, dbias


differentiate_by(_rms_norm, _rms_norm_backward)
differentiate_by(_layer_norm, _layer_norm_backward)


def _flattened(function: str, input: Tensor, shape: Sequence[int], **parameters: Tensor | None) -> list[Tensor]:
    """The input and then the parameters, with the normalised axes merged. A missing parameter changes nothing."""
    shape, input = tuple(shape), widened(input)
    if not shape or input.shape[-len(shape) :] != shape:
        raise ValueError(f"{function}: input is {list(input.shape)}, which must end in normalized_shape, {list(shape)}")
    vectors = {}
    for name, given in parameters.items():
        tensor = input.new_full(shape, 1 if name == "weight" else 0) if given is None else widened(given)
        if tensor.shape != shape:
            raise ValueError(f"{function}: {name} is {list(tensor.shape)}, but normalized_shape is {list(shape)}")
        vectors[name] = tensor.flatten()
    require_floats(function, input=input, **vectors)
    return [input.flatten(-len(shape)), *vectors.values()]


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """As torch.nn.functional.rms_norm."""
    tensors = _flattened("rms_norm", input, normalized_shape, weight=weight)
    # PyTorch's default is the epsilon of the type that it computes in.
    return _rms_norm(*tensors, torch.finfo(torch.float32).eps if eps is None else eps).view(input.shape)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.layer_norm."""
    tensors = _flattened("layer_norm", input, normalized_shape, weight=weight, bias=bias)
    return _layer_norm(*tensors, eps).view(input.shape)
