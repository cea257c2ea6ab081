"""Switches a `transformers` model to Tegula's kernels, by giving some of its modules another `forward`."""

from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from tegula.torch._activations import _swiglu_linear, swiglu
from tegula.torch._arguments import FLOATS, is_autocast, require_floats
from tegula.torch._attention import rope, scaled_dot_product_attention
from tegula.torch._decoder_layer import DecoderLayer, Settings
from tegula.torch._losses import linear_cross_entropy
from tegula.torch._norms import _rms_norm
from tegula.torch._operators import is_traced

Model = TypeVar("Model", bound=nn.Module)
_FAMILIES = {"llama": "Llama", "qwen3": "Qwen3"}
# The other kinds scale their sines, or change their frequencies with the length.
_ROPE_TYPES = ("default", "linear", "llama3")


def _norm(self: Any, hidden_states: Tensor) -> Tensor:
    dtype = torch.promote_types(hidden_states.dtype, self.weight.dtype)
    return _rms_norm(hidden_states.to(dtype), self.weight.to(dtype), self.variance_epsilon)


def _has_hooks(module: nn.Module) -> bool:
    own = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return bool(own or nn.modules.module._has_any_global_hook())


def _is_plain(layer: nn.Module) -> bool:
    """Fusing a linear layer skips its own call, and so whatever an adapter or a hook adds to it."""
    return type(layer) is nn.Linear and layer.bias is None and "forward" not in layer.__dict__ and not _has_hooks(layer)


def _only_runs(module: nn.Module, forward: Callable[..., Any]) -> bool:
    return getattr(module.__dict__.get("forward"), "__func__", None) is forward and not _has_hooks(module)


def _mlp(self: Any, x: Tensor) -> Tensor:
    gate, up, down = self.gate_proj(x), self.up_proj(x), self.down_proj
    if _has_hooks(self.act_fn):
        return down(self.act_fn(gate) * up)
    if _is_plain(down) and not is_autocast(x) and gate.dtype == up.dtype == down.weight.dtype:
        return _swiglu_linear(gate, up, down.weight)
    return down(swiglu(gate, up))


def _rotary_embedding(self: Any, x: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor]:
    """In place of the cosines and sines, which the kernel computes."""
    return self.inv_freq.to(x.device, torch.float32), position_ids


def _is_only_causal(attention: Any, mask: Tensor | None, needs_no_mask: bool, options: dict[str, Any]) -> bool:
    config = attention.config
    # The other implementations also go without a mask for packed sequences.
    is_unmasked = needs_no_mask or (mask is None and config._attn_implementation == "sdpa")
    is_causal = options.get("is_causal", getattr(config, "is_causal", True)) is not False
    has_more = (attention.training and attention.attention_dropout) or getattr(attention, "sliding_window", None)
    return is_unmasked and is_causal and not (has_more or options.get("output_attentions", config.output_attentions))


def _attention(
    self: Any,
    hidden_states: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    attention_mask: Tensor | None = None,
    past_key_values: Any = None,
    tegula_is_consecutive: bool = False,
    tegula_is_only_causal: bool = False,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    projections = (self.q_proj, self.k_proj, self.v_proj)
    q, k, v = (project(hidden_states).unflatten(-1, (-1, self.head_dim)) for project in projections)
    if hasattr(self, "q_norm"):
        q, k = self.q_norm(q), self.k_norm(k)
    frequencies, positions = position_embeddings
    positions = positions[:, 0] if tegula_is_consecutive else positions
    q, k = (rope(each.transpose(1, 2), frequencies, positions) for each in (q, k))
    v = v.transpose(1, 2)
    if past_key_values is not None:
        k, v = past_key_values.update(k, v, self.layer_idx)

    if _is_only_causal(self, attention_mask, tegula_is_only_causal, kwargs):
        is_prefill = True if q.shape[2] > 1 else False  # a symbolic length would give a symbolic bool
        out = scaled_dot_product_attention(q, k, v, is_causal=is_prefill, scale=self.scaling, enable_gqa=True)
        return self.o_proj(out.transpose(1, 2).flatten(2)), None

    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
    from transformers.models.llama.modeling_llama import eager_attention_forward

    attend = ALL_ATTENTION_FUNCTIONS.get_interface(self.config._attn_implementation, eager_attention_forward)
    dropout, window = self.attention_dropout if self.training else 0.0, getattr(self, "sliding_window", None)
    options = {"dropout": dropout, "scaling": self.scaling, "sliding_window": window}
    out, weights = attend(self, q, k, v, attention_mask, **options, **kwargs)
    return self.o_proj(out.flatten(2)), weights


def _fusable_weights(layer: Any) -> list[Tensor] | None:
    """As DecoderLayer takes them, unless something has changed or watches a part of the layer."""
    attention, mlp = layer.self_attn, layer.mlp
    if not (_only_runs(attention, _attention) and _only_runs(mlp, _mlp)) or _has_hooks(mlp.act_fn):
        return None
    norms = [layer.input_layernorm, layer.post_attention_layernorm]
    norms += [attention.q_norm, attention.k_norm] if "q_norm" in attention._modules else []
    of_attention = [attention.q_proj, attention.k_proj, attention.v_proj, attention.o_proj]
    of_mlp = [mlp.gate_proj, mlp.up_proj, mlp.down_proj]
    is_same = all(_only_runs(each, _norm) and each.variance_epsilon == norms[0].variance_epsilon for each in norms)
    if not (is_same and all(map(_is_plain, of_attention + of_mlp))):
        return None
    return [each.weight for each in (norms[0], *of_attention, norms[1], *of_mlp, *norms[2:])]


def _decoder_layer(self: Any, hidden_states: Tensor, *arguments: Any, **kwargs: Any) -> Tensor:
    x, attention = hidden_states, self.self_attn
    is_fusable = (
        not (torch.compiler.is_compiling() or arguments or is_autocast(x))
        and kwargs.get("tegula_is_consecutive")
        and kwargs.get("past_key_values") is None
        and (weights := _fusable_weights(self))
        and _is_only_causal(attention, kwargs.get("attention_mask"), kwargs["tegula_is_only_causal"], kwargs)
        and x.dtype in FLOATS
        and x.numel() > 0
        and all(each.dtype == x.dtype for each in weights)
        and not (x.is_meta or is_traced((x, *weights)))
        and 2 * len(kwargs["position_embeddings"][0]) == attention.head_dim
    )
    if not is_fusable:
        return type(self).forward(self, x, *arguments, **kwargs)
    frequencies, positions = kwargs["position_embeddings"]
    settings = Settings(attention.head_dim, attention.scaling, self.input_layernorm.variance_epsilon)
    return DecoderLayer.apply(x, frequencies, positions[:, 0].expand(len(x)), settings, *weights)


def _causal_lm(
    self: Any,
    input_ids: Tensor | None = None,
    attention_mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    past_key_values: Any = None,
    inputs_embeds: Tensor | None = None,
    labels: Tensor | None = None,
    use_cache: bool | None = None,
    logits_to_keep: int | Tensor = 0,
    **kwargs: Any,
) -> Any:
    """`generate` and `Trainer` read this signature, so it repeats the model's own."""
    from transformers.loss.loss_utils import ForCausalLMLoss
    from transformers.modeling_outputs import CausalLMOutputWithPast

    inputs = {
        "input_ids": input_ids,
        "attention_mask": attention_mask,
        "position_ids": position_ids,
        "past_key_values": past_key_values,
        "inputs_embeds": inputs_embeds,
        "use_cache": use_cache,
        # The layers could learn these only by reading their tensors, which would wait for the GPU.
        "tegula_is_consecutive": position_ids is None,
        "tegula_is_only_causal": position_ids is None and attention_mask is None and past_key_values is None,
    }
    head = self.lm_head
    keeps_all = isinstance(logits_to_keep, int) and logits_to_keep == 0
    is_fusable = self.training and _is_plain(head) and keeps_all
    if labels is None or not (is_fusable and self.loss_function is ForCausalLMLoss):
        return type(self).forward(self, **inputs, labels=labels, logits_to_keep=logits_to_keep, **kwargs)

    return_dict = kwargs.pop("return_dict", None)
    inputs["use_cache"] = past_key_values is not None if use_cache is None else use_cache
    outputs = self.model(**inputs, **kwargs, return_dict=True)
    hidden, ignored = outputs.last_hidden_state, kwargs.get("ignore_index", -100)
    targets, count = kwargs.get("shift_labels"), kwargs.get("num_items_in_batch")
    if targets is None:
        targets = nn.functional.pad(labels[..., 1:], (0, 1), value=ignored)
    targets = targets.to(hidden.device).reshape(hidden.shape[:-1])
    reduction = "mean" if count is None else "sum"
    loss = linear_cross_entropy(hidden, head.weight, targets, ignore_index=ignored, reduction=reduction)
    result = CausalLMOutputWithPast(
        loss=loss if count is None else loss / (count.to(loss.device) if isinstance(count, Tensor) else count),
        past_key_values=outputs.past_key_values,
        hidden_states=outputs.hidden_states,
        attentions=outputs.attentions,
    )
    return result if (self.config.return_dict if return_dict is None else return_dict) else result.to_tuple()


_FORWARDS: dict[str, Callable[..., Any]] = {
    "RMSNorm": _norm,
    "MLP": _mlp,
    "RotaryEmbedding": _rotary_embedding,
    "Attention": _attention,
    "DecoderLayer": _decoder_layer,
    "ForCausalLM": _causal_lm,
}


def _family_of(model: nn.Module) -> str:
    config: Any = getattr(model, "config", None)
    family = _FAMILIES.get(getattr(config, "model_type", ""))
    if family is None:
        raise TypeError(f"patch_model: the model is a {type(model).__name__}, but must be transformers' Llama or Qwen3")
    if not hasattr(config, "rope_parameters"):
        raise NotImplementedError("patch_model: this version of transformers is not supported; install version 5")
    if config.hidden_act not in ("silu", "swish"):
        raise NotImplementedError(f"patch_model: hidden_act is {config.hidden_act!r}, but only SiLU is supported")
    if (kind := config.rope_parameters["rope_type"]) not in _ROPE_TYPES:
        raise NotImplementedError(f"patch_model: rope_type is {kind!r}, but only {_ROPE_TYPES} are supported")
    return family


def patch_model(model: Model) -> Model:
    """Switches this Llama or Qwen3 model to Tegula's norms, SwiGLU, RoPE, attention and loss, and returns it.

    Its parameters stay as they are. In training mode, a call with labels gives a loss and no logits, and
    makes a cache only if it asks for one.
    """
    family = _family_of(model)
    forwards = {family + suffix: forward for suffix, forward in _FORWARDS.items()}
    chosen = []
    for name, module in model.named_modules():
        forward = forwards.get(type(module).__name__)
        # Every layer's attention must understand what the rotary embedding now gives.
        if forward is None and name.rpartition(".")[2] in ("self_attn", "rotary_emb"):
            raise TypeError(f"patch_model: {name} is a {type(module).__name__}, which is not {family}'s own")
        if forward is None:
            continue
        if getattr(module.forward, "__func__", None) not in (forward, type(module).forward):
            raise ValueError(f"patch_model: something else has replaced the forward of {name or 'the model'}")
        if forward is _norm:
            require_floats("patch_model", **{f"{name}.weight": module.weight})
        chosen.append((module, forward))
    for module, forward in chosen:
        module.forward = MethodType(forward, module)
    return model
