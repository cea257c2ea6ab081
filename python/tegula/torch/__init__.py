"""Tegula's kernels as PyTorch functions: they return their results, and work with autograd and torch.compile."""

from tegula.torch._activations import gelu, softmax, swiglu
from tegula.torch._adamw import AdamW
from tegula.torch._attention import rope, scaled_dot_product_attention
from tegula.torch._custom import custom_op
from tegula.torch._embedding import embedding
from tegula.torch._losses import cross_entropy, linear_cross_entropy
from tegula.torch._models import patch_model
from tegula.torch._norms import layer_norm, rms_norm

__all__ = [
    "AdamW",
    "cross_entropy",
    "custom_op",
    "embedding",
    "gelu",
    "layer_norm",
    "linear_cross_entropy",
    "patch_model",
    "rms_norm",
    "rope",
    "scaled_dot_product_attention",
    "softmax",
    "swiglu",
]
