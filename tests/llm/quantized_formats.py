"""Writes linear layers as FP8, AWQ and GPTQ checkpoints hold them."""

import torch

Tensors = dict[str, torch.Tensor]
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def words(numbers: torch.Tensor, bits: int, order: list[int] | None = None) -> torch.Tensor:
    """Packs along the last axis, from the low bits up."""
    parts = numbers.long().reshape(len(numbers), -1, 32 // bits)
    shifted = (parts[..., order] if order else parts) << torch.arange(0, 32, bits)
    return shifted.sum(-1).to(torch.int32)


def as_fp8(weight: torch.Tensor, settings: dict) -> tuple[Tensors, torch.Tensor]:
    rows, columns = settings["weight_block_size"]
    blocks = weight.float().reshape(-1, rows, weight.shape[1] // columns, columns)
    scales = blocks.abs().amax((1, 3), keepdim=True) / 448
    numbers = (blocks / scales).to(torch.float8_e4m3fn)
    stored = {"weight": numbers.reshape(weight.shape), "weight_scale_inv": scales[:, 0, :, 0]}
    return stored, numbers.float() * scales


def as_integers(weight: torch.Tensor, settings: dict) -> tuple[Tensors, torch.Tensor]:
    bits, width = settings["bits"], weight.shape[1]
    size, top = settings["group_size"] if settings["group_size"] > 0 else width, 2**bits - 1
    groups = weight.float().reshape(len(weight), -1, size)
    low, high = groups.amin(2, keepdim=True), groups.amax(2, keepdim=True)
    scales = ((high - low) / top).half()
    zeros = (-low / scales).round().clamp(1, top)
    numbers = ((groups / scales).round() + zeros).clamp(0, top)
    stored, flat = {"scales": scales[..., 0].T}, numbers.reshape(weight.shape)
    if settings["quant_method"] == "awq":
        stored |= {"qweight": words(flat.T, 4, AWQ_ORDER), "qzeros": words(zeros[..., 0].T, 4, AWQ_ORDER)}
    else:
        stored |= {"qweight": words(flat, bits).T, "qzeros": words(zeros[..., 0].T - 1, bits)}
        stored["g_idx"] = torch.arange(width, dtype=torch.int32) // size
    return stored, (numbers - zeros) * scales


def quantize(tensors: Tensors, settings: dict) -> tuple[Tensors, Tensors]:
    """What the checkpoint stores, and the weights that it stands for."""
    stored, meant = dict(tensors), dict(tensors)
    for name in (name for name in tensors if name.endswith("_proj.weight")):
        parts, values = (as_fp8 if settings["quant_method"] == "fp8" else as_integers)(stored.pop(name), settings)
        stored |= {name.removesuffix("weight") + part: tensor.contiguous() for part, tensor in parts.items()}
        meant[name] = values.reshape(tensors[name].shape)
    return stored, meant
