"""A mixture of experts beside PyTorch's grouped matmul, and the recurrent layers beside fla-core."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

import tegula
import torch
from races import Cases, Race, Setup, bytes_of, compiled
from timing import Work
from torch import Tensor
from torch.nn import functional


def experts(tokens: int, setup: Setup) -> Race:
    """Qwen3-30B-A3B's layer."""
    tokens, count, choices, width, hidden = setup.pick((tokens, 128, 8, 2048, 768), (min(tokens, 9), 8, 2, 32, 16))
    # With these, the logits are exact in f32, so that every side chooses the same experts.
    x = setup.normal(tokens, width).mul(16).round().div(16)
    router = setup.normal(count, width, spread=4096 * width**-0.5).round().div(4096)
    both, down = setup.normal(count, 2 * hidden, width, spread=width**-0.5), setup.normal(count, width, hidden)
    y, expected = setup.output(tokens, width), torch.zeros(tokens, width, device=setup.device)
    logits, order = (x.double() @ router.double().T).sort(descending=True, stable=True)
    chosen, weights = order[:, :choices], logits[:, :choices].softmax(-1).float()
    for expert in chosen.unique().tolist():
        rows, slots = (chosen == expert).nonzero().T
        gate, up = (x[rows].float() @ both[expert].float().T).chunk(2, -1)
        expected[rows] += weights[rows, slots, None] * ((functional.silu(gate) * up) @ down[expert].float().T)

    def grouped(inputs: Tensor) -> Tensor:
        best, which = (inputs @ router.T).float().topk(choices)
        ranked, slots = which.flatten().sort()
        ends = torch.searchsorted(ranked, torch.arange(count, device=inputs.device), right=True, out_int32=True)
        gate, up = torch._grouped_mm(inputs[slots // choices], both.mT, offs=ends).chunk(2, -1)
        results = torch._grouped_mm(functional.silu(gate) * up, down.mT, offs=ends)
        places = torch.empty_like(slots).scatter_(0, slots, torch.arange(len(slots), device=inputs.device))
        return (results[places].view(tokens, choices, width) * best.softmax(-1)[..., None].to(inputs.dtype)).sum(1)

    peers: dict[str, Callable[[], Work]] = {"_grouped_mm": lambda: partial(grouped, x)}
    return Race(
        lambda: tegula.mixture_of_experts(y, x, router, *both.chunk(2, 1), down, choices),
        [y],
        [expected],
        peers,
        flops=6.0 * tokens * choices * width * hidden if tokens > 16 else 0,
        bytes=router.nbytes + len(chosen.unique()) * bytes_of(both[0], down[0]),
        is_bound_by_reads=tokens <= 16,
        # It rounds the logits to bf16, and so gives a few tokens another expert.
        unchecked=set(peers),
    )


def expert_cases() -> Cases:
    for tokens in (1, 2, 4, 8, 16, 4096):
        yield f"Qwen3-30B-A3B, {tokens} tokens", partial(experts, tokens)


def delta_rule(batch: int, tokens: int, key_heads: int, heads: int, setup: Setup) -> Race:
    batch, tokens, key_heads, heads, size = setup.pick(
        (batch, tokens, key_heads, heads, 128), (1, min(tokens, 11), 1, 2, 16)
    )
    q, k = (setup.normal(batch, tokens, key_heads, size) for _ in range(2))
    v, out = setup.normal(batch, tokens, heads, size), setup.output(batch, tokens, heads, size)
    g = functional.logsigmoid(setup.normal(batch, tokens, heads, dtype=torch.float32) + 3)
    beta = setup.normal(batch, tokens, heads, dtype=torch.float32).sigmoid()
    first = setup.normal(batch, heads, size, size, spread=0.1, dtype=torch.float32)
    state, memory, expected = first.clone(), first.clone(), torch.empty_like(v, dtype=torch.float32)
    queries, keys = (functional.normalize(x.float(), dim=-1).repeat_interleave(heads // key_heads, 2) for x in (q, k))
    for t in range(tokens):
        key = keys[:, t, :, None]
        memory *= g[:, t, :, None, None].exp()
        memory += key.mT * ((v[:, t, :, None] - key @ memory) * beta[:, t, :, None, None])
        expected[:, t] = (queries[:, t, :, None] @ memory)[:, :, 0] / size**0.5

    def fla() -> Work:
        name = "chunk_gated_delta_rule" if tokens > 1 else "fused_recurrent_gated_delta_rule"
        function = getattr(import_module("fla.ops.gated_delta_rule"), name)
        return partial(
            function,
            q,
            k,
            v,
            g=g,
            beta=beta,
            initial_state=first,
            output_final_state=True,
            use_qk_l2norm_in_kernel=True,
        )

    result, *inputs = (x.transpose(1, 2) for x in (out, q, k, v, g, beta))
    return Race(
        partial(tegula.gated_delta_rule, result, state, *inputs, normalize=True),
        [out, state],
        [expected, memory],
        {"fla-core": fla},
        bytes=bytes_of(q, k, v, out, state, state),
        error=0.04,
    )


def convolution(batch: int, tokens: int, setup: Setup) -> Race:
    """With one token, the state is updated too."""
    batch, tokens, channels, taps = *setup.pick((batch, tokens, 8192), (2, min(tokens, 7), 24)), 4
    x, weight, y = (
        setup.normal(batch, tokens, channels),
        setup.normal(channels, taps),
        setup.output(batch, tokens, channels),
    )
    past = setup.normal(batch, taps - 1, channels) * (tokens == 1)

    def function(inputs: Tensor, state: Tensor) -> Tensor:
        joined = torch.cat([state, inputs], 1)
        state.copy_(joined[:, tokens:])
        terms = [joined[:, tap : tap + tokens].float() * weight[:, tap] for tap in range(taps)]
        return functional.silu(sum(terms[1:], terms[0])).to(inputs.dtype)

    def fla() -> Work:
        module = import_module("fla.modules.causal_conv1d")
        if tokens > 1:
            return lambda: module.causal_conv1d(x, weight, activation="silu")[0]
        cache = functional.pad(past.mT, (1, 0)).contiguous()
        return lambda: module.causal_conv1d_update(x, cache, weight=weight, activation="silu")[0]

    return Race(
        partial(tegula.causal_conv1d, y, x, weight, state=past.clone() if tokens == 1 else None, silu=True),
        [y],
        [function(x.float(), past.float())],
        {"fla-core": fla, "torch.compile": lambda: partial(compiled(function), x, past.clone())},
        bytes=bytes_of(x, y),
    )


def recurrent_cases() -> Cases:
    for name, key_heads, heads in (("Qwen3-Next", 16, 32), ("16 heads", 16, 16)):
        for batch, tokens in ((1, 8192), (8, 2048), (1, 1), (64, 1)):
            yield f"delta rule, {name}, {batch} x {tokens}", partial(delta_rule, batch, tokens, key_heads, heads)
    for batch, tokens in ((1, 8192), (8, 2048), (64, 1)):
        yield f"conv1d, {batch} x {tokens}", partial(convolution, batch, tokens)
