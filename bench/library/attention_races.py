"""Attention: its backward pass, packed sequences and a paged cache."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import tegula
import torch
from races import Cases, Function, Race, Setup, backward_of, bytes_of, compiled, gradients_of
from timing import Work
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

# A first query's gradient is the difference of two large sums, one of them over the rounded output.
GRADIENT_ERROR = 0.08
WORKSPACE_BYTES = 512 << 20


@dataclass(frozen=True)
class Model:
    heads: int
    kv_heads: int
    size: int
    window: int = 0
    soft_cap: float = 0
    has_sinks: bool = False

    def for_setup(self, setup: Setup) -> "Model":
        return setup.pick(self, Model(2, 1, 16, self.window and 5, self.soft_cap and 2, self.has_sinks))


MODELS = {
    "Qwen3-8B": Model(32, 8, 128),
    "Llama-3.2-1B": Model(32, 8, 64),
    "Llama-2-7B": Model(32, 32, 128),
    "Gemma-3-4B": Model(8, 4, 256),
    "Gemma-2-27B": Model(32, 16, 128, window=4096, soft_cap=50),
    "gpt-oss-20b": Model(64, 8, 64, window=128, has_sinks=True),
}


def distances(queries: int, keys: int, device: torch.device | str) -> Tensor:
    return torch.arange(keys - queries, keys, device=device)[:, None] - torch.arange(keys, device=device)


def attend(q: Tensor, k: Tensor, v: Tensor, model: Model, sinks: Tensor | None = None, causal: bool = True) -> Tensor:
    """By its definition, for one sequence of [heads, tokens, size]."""
    group = len(q) // len(k)
    scores = q @ k.repeat_interleave(group, 0).mT / model.size**0.5
    if model.soft_cap:
        scores = model.soft_cap * (scores / model.soft_cap).tanh()
    distance = distances(q.shape[1], k.shape[1], q.device)
    if causal:
        scores = scores.masked_fill((distance < 0) | (distance >= (model.window or k.shape[1])), -torch.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks[:, None, None].expand(-1, q.shape[1], 1)], -1)
    return scores.softmax(-1)[..., : k.shape[1]] @ v.repeat_interleave(group, 0)


def add_sequence(
    results: list[Tensor], inputs: list[Tensor], model: Model, sinks: Tensor | None = None, causal: bool = True
) -> None:
    """From q, k and v it writes out; from those and dout, the three gradients. One KV head's scores exist at a time."""
    group = model.heads // model.kv_heads
    for head in range(model.kv_heads):
        heads = [slice(head * group, (head + 1) * group), slice(head, head + 1), slice(head, head + 1)]
        q, k, v = (tensor[own].float() for tensor, own in zip(inputs, heads, strict=False))
        function = partial(attend, model=model, sinks=None if sinks is None else sinks[heads[0]], causal=causal)
        parts = gradients_of(function, inputs[3][heads[0]], q, k, v) if len(inputs) > 3 else [function(q, k, v)]
        for result, own, part in zip(results, heads, parts, strict=False):
            result[own] = part


def flops_of(model: Model, queries: int, keys: int) -> float:
    """Of a causal forward pass."""
    seen = torch.arange(keys - queries + 1, keys + 1).clamp(max=model.window or keys)
    return 4.0 * model.heads * model.size * seen.sum().item()


def dense_backward(model: Model, length: int, causal: bool, atomic_dq: bool, setup: Setup) -> Race:
    model, batch, length = model.for_setup(setup), setup.pick(16384 // length, 1), setup.pick(length, 13)
    q, dout = (setup.normal(batch, model.heads, length, model.size) for _ in range(2))
    k, v = (setup.normal(batch, model.kv_heads, length, model.size) for _ in range(2))
    out, *gradients = setup.like(q, q, k, v)
    lse = setup.output(*q.shape[:-1], dtype=torch.float32)
    tegula.attention(out, q, k, v, causal=causal, log_sum_exp=lse)
    expected = [torch.empty_like(x, dtype=torch.float32) for x in (q, k, v)]
    for i in range(batch):
        add_sequence([x[i] for x in expected], [x[i] for x in (q, k, v, dout)], model, causal=causal)

    def through(backend: SDPBackend) -> Work:
        function = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=causal, enable_gqa=True)
        with sdpa_kernel(backend):
            return backward_of(function, dout, q, k, v)

    return Race(
        lambda: tegula.attention_backward(*gradients, dout, out, lse, q, k, v, causal=causal, atomic_dq=atomic_dq),
        gradients,
        expected,
        {
            "cuDNN": partial(through, SDPBackend.CUDNN_ATTENTION),
            "FlashAttn-2": partial(through, SDPBackend.FLASH_ATTENTION),
        },
        flops=2.5 * batch * flops_of(model, length, length) * (1 if causal else 2),
        error=GRADIENT_ERROR,
        # An early query's terms may cancel in one head, but not in all.
        row_axes=(1, 3),
    )


def backward_cases() -> Cases:
    shapes = [("Qwen3-8B", 4096, True), ("Qwen3-8B", 8192, True), ("Llama-2-7B", 2048, False)]
    shapes += [("Llama-3.2-1B", 4096, True), ("Llama-3.2-1B", 2048, False), ("Gemma-3-4B", 4096, True)]
    for atomic_dq in (False, True):
        for name, length, causal in shapes:
            title = f"attention{', atomic dQ' * atomic_dq}, {name}, {length}{', causal' * causal}"
            yield title, partial(dense_backward, MODELS[name], length, causal, atomic_dq)


def flex_attention(model: Model, lengths: list[int], sinks: Tensor | None, device: str) -> Function:
    """Over [tokens, heads, size]."""
    from torch.nn.attention import flex_attention as flex

    owners = torch.repeat_interleave(torch.tensor(lengths, device=device))

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (owners[query] == owners[key]) & (query >= key) & (query - key < (model.window or len(owners)))

    def capped(score: Tensor, batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return model.soft_cap * (score / model.soft_cap).tanh()

    mask = flex.create_block_mask(sees, None, None, len(owners), len(owners), device)

    def function(*inputs: Tensor) -> Tensor:
        q, k, v = (x.transpose(0, 1)[None] for x in inputs)
        out, lse = flex.flex_attention(
            q, k, v, capped if model.soft_cap else None, mask, enable_gqa=True, return_lse=True
        )
        if sinks is not None:
            out = (out * (lse - sinks[:, None]).sigmoid()[..., None]).to(out.dtype)
        return out[0].transpose(0, 1)

    return compiled(function)


def flashinfer_settings(model: Model) -> dict[str, Any]:
    if model.has_sinks:
        raise NotImplementedError("these wrappers take no sinks")
    return {"window_left": model.window - 1, "logits_soft_cap": model.soft_cap, "q_data_type": torch.bfloat16}


def workspace(device: str) -> Tensor:
    return torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device=device)


def options_of(model: Model, setup: Setup) -> dict[str, Any]:
    sinks = setup.normal(model.heads, dtype=torch.float32) if model.has_sinks else None
    return {"window": model.window, "soft_cap": model.soft_cap, "sinks": sinks}


def packed(model: Model, is_backward: bool, setup: Setup) -> Race:
    model = model.for_setup(setup)
    lengths = setup.pick([6001, 213, 1530, 3777, 64, 902, 2851, 1046], [9, 1, 7])
    starts, tokens = setup.offsets(lengths), sum(lengths)
    q, dout = (setup.normal(tokens, model.heads, model.size) for _ in range(2))
    k, v = (setup.normal(tokens, model.kv_heads, model.size) for _ in range(2))
    out, *gradients = setup.like(q, q, k, v)
    options = options_of(model, setup) | {"causal": True, "query_starts": starts}
    inputs = [q, k, v, dout] if is_backward else [q, k, v]
    expected = [torch.empty_like(x, dtype=torch.float32) for x in (gradients if is_backward else [out])]
    for begin, end in pairwise(starts.tolist()):
        results, given = ([x[begin:end].transpose(0, 1) for x in tensors] for tensors in (expected, inputs))
        add_sequence(results, given, model, options["sinks"])
    flops = sum(flops_of(model, length, length) for length in lengths)
    flex = partial(flex_attention, model, lengths, options["sinks"], setup.device)

    def flashinfer() -> Work:
        from flashinfer import BatchPrefillWithRaggedKVCacheWrapper

        wrapper = BatchPrefillWithRaggedKVCacheWrapper(workspace(setup.device), "NHD")
        wrapper.plan(starts, starts, model.heads, model.kv_heads, model.size, causal=True, **flashinfer_settings(model))
        return partial(wrapper.run, q, k, v)

    if not is_backward:
        peers: dict[str, Callable[[], Work]] = {
            "FlashInfer": flashinfer,
            "FlexAttention": lambda: partial(flex(), q, k, v),
        }
        return Race(lambda: tegula.attention(out, q, k, v, **options), [out], expected, peers, flops)
    lse = setup.output(tokens, model.heads, dtype=torch.float32)
    tegula.attention(out, q, k, v, log_sum_exp=lse, **options)
    return Race(
        lambda: tegula.attention_backward(*gradients, dout, out, lse, q, k, v, **options),
        gradients,
        expected,
        {"FlexAttention": lambda: backward_of(flex(), dout, q, k, v)},
        2.5 * flops,
        error=GRADIENT_ERROR,
        row_axes=(1, 2),
    )


def paged(model: Model, page: int, dtype: torch.dtype, prompts: list[int], setup: Setup) -> Race:
    """64 sequences. The first few have these numbers of queries, and the others one."""
    model, draw = model.for_setup(setup), random.Random(0)
    lengths = setup.pick([draw.randint(2048, 6144) for _ in range(64)], [21, 40, 3])
    prompts = setup.pick(prompts, [4][: len(prompts)])
    queries = prompts + [1] * (len(lengths) - len(prompts))
    counts = [-(-length // page) for length in lengths]
    order = torch.randperm(sum(counts), device=setup.device).int()
    table = torch.nn.utils.rnn.pad_sequence(order.split(counts), batch_first=True)
    caches = [setup.normal(len(order), model.kv_heads, page, model.size, dtype=dtype) for _ in range(2)]
    q, starts, sizes = (
        setup.normal(sum(queries), model.heads, model.size),
        setup.offsets(queries),
        setup.offsets(lengths).diff(),
    )
    out, expected = setup.output(*q.shape), torch.empty_like(q, dtype=torch.float32)
    options = options_of(model, setup) | {"query_starts": starts if prompts else None}
    for (begin, end), pages, length in zip(pairwise(starts.tolist()), order.split(counts), lengths, strict=True):
        k, v = (cache[pages.long()].float().transpose(0, 1).flatten(1, 2)[:, :length] for cache in caches)
        add_sequence(
            [expected[begin:end].transpose(0, 1)], [q[begin:end].transpose(0, 1), k, v], model, options["sinks"]
        )

    def flashinfer(uses_tensor_cores: bool) -> Work:
        import flashinfer

        arguments = setup.offsets(counts), order, (sizes - 1) % page + 1, model.heads, model.kv_heads, model.size, page
        settings = flashinfer_settings(model) | {"kv_data_type": dtype}
        if prompts:
            wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace(setup.device), "HND")
            wrapper.plan(starts, *arguments, causal=True, **settings)
        else:
            wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
                workspace(setup.device), "HND", use_tensor_cores=uses_tensor_cores
            )
            wrapper.plan(*arguments, **settings)
        return partial(wrapper.run, q, tuple(caches))

    peers = {"FlashInfer": partial(flashinfer, True)} | (
        {} if prompts else {"FlashInfer, FMA": partial(flashinfer, False)}
    )
    return Race(
        lambda: tegula.paged_attention(out, q, *caches, table, sizes, **options),
        [out],
        [expected],
        {**peers},
        flops=sum(map(partial(flops_of, model), queries, lengths)) if prompts else 0,
        bytes=2 * sum(lengths) * model.kv_heads * model.size * dtype.itemsize,
        is_bound_by_reads=not prompts,
    )


def append(dtype: torch.dtype, setup: Setup) -> Race:
    tokens, heads, size, page = setup.pick((16384, 8, 128, 16), (5, 2, 8, 4))
    k, v = (setup.normal(tokens, heads, size) for _ in range(2))
    slots = torch.randperm(tokens * page, device=setup.device)[:tokens]
    ours, theirs = (
        [torch.zeros(tokens, page, heads, size, device=setup.device).to(dtype) for _ in range(2)] for _ in range(2)
    )

    def by_indexing() -> list[Tensor]:
        for cache, rows in zip(theirs, (k, v), strict=True):
            cache.view(torch.int64).flatten(0, 1)[slots] = rows.to(dtype).view(torch.int64)
        return theirs

    return Race(
        lambda: tegula.append_paged_kv(*(cache.transpose(1, 2) for cache in ours), k, v, slots),
        ours,
        [cache.float() for cache in by_indexing()],
        {"PyTorch": lambda: by_indexing},
        bytes=bytes_of(k, v) * (1 + dtype.itemsize / 2),
        error=0,
    )


def paged_cases() -> Cases:
    for is_backward in (False, True):
        for name in ("Qwen3-8B", "Gemma-2-27B", "gpt-oss-20b"):
            yield (
                f"packed {'backward' if is_backward else 'forward'}, {name}",
                partial(packed, MODELS[name], is_backward),
            )
    for label, dtype in {"bf16": torch.bfloat16, "fp8": torch.float8_e4m3fn}.items():
        for name, page in (("Qwen3-8B", 16), ("Qwen3-8B", 128), ("Llama-3.2-1B", 16), ("Gemma-3-4B", 16)):
            yield f"decode, {name}, {label}, pages of {page}", partial(paged, MODELS[name], page, dtype, [])
        yield f"mixed, Qwen3-8B, {label}, pages of 16", partial(paged, MODELS["Qwen3-8B"], 16, dtype, [1500, 486])
        yield f"append, {label}", partial(append, dtype)
