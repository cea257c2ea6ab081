"""The checks and the casts that the functions share."""

import torch
from torch import Tensor

FLOATS = (torch.float16, torch.bfloat16, torch.float32)


def refuse(function: str, **is_given: bool) -> None:
    """For the arguments of PyTorch's signature that the kernels lack."""
    for name, given in is_given.items():
        if given:
            raise NotImplementedError(f"{function}: {name} is not supported; leave it at its default")


def require_floats(function: str, **tensors: Tensor) -> None:
    """They must share one type that has both a forward and a backward kernel."""
    first = next(iter(tensors))
    for name, tensor in tensors.items():
        if tensor.dtype not in FLOATS:
            raise TypeError(f"{function}: {name} is {tensor.dtype}, but must be float16, bfloat16 or float32")
        if tensor.dtype != tensors[first].dtype:
            raise TypeError(f"{function}: {name} is {tensor.dtype}, but {first} is {tensors[first].dtype}")


def as_indices(function: str, name: str, tensor: Tensor) -> Tensor:
    if tensor.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{function}: {name} is {tensor.dtype}, but must be int32 or int64")
    return tensor.long()


def is_autocast(tensor: Tensor) -> bool:
    return not tensor.is_meta and tensor.dtype in FLOATS and torch.is_autocast_enabled(tensor.device.type)


def narrowed(tensor: Tensor) -> Tensor:
    """Autocast's rule for the operands of a matmul."""
    return tensor.to(torch.get_autocast_dtype(tensor.device.type)) if is_autocast(tensor) else tensor


def widened(tensor: Tensor) -> Tensor:
    """Autocast's rule for norms and softmax."""
    return tensor.float() if is_autocast(tensor) else tensor
