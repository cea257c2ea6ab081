"""A whole step of training Qwen3 in bf16: forward, backward and AdamW, with random weights.

All sides share the parameters and the moments, so that the larger model fits. The learning rate is 0, which costs the
same and keeps their results comparable.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any
from unittest import mock

import tegula
import tegula.torch
import torch
from races import Cases, Race, Setup
from timing import Work
from torch import Tensor, nn

# The hidden size, the MLP's size, the layers, and the heads of q.
MODELS = {"Qwen3-0.6B": (1024, 3072, 28, 16), "Qwen3-4B": (2560, 9728, 36, 32)}


@dataclass
class StepRace(Race):
    def peak_memory(self, peers: dict[str, Work]) -> str:
        return "peak memory: " + ", ".join(
            f"{name} {peak_bytes(work) / 2**30:.2f} GiB" for name, work in {"Tegula": self.ours, **peers}.items()
        )


def peak_bytes(work: Work) -> int:
    """The most that PyTorch's allocator held, and all that Tegula's pool grew to."""
    tegula.release_cached_memory()
    torch.cuda.reset_peak_memory_stats()
    work()
    tegula.synchronize()
    free = torch.cuda.mem_get_info()[0]
    tegula.release_cached_memory()
    return torch.cuda.max_memory_allocated() + torch.cuda.mem_get_info()[0] - free


def random_model(name: str, setup: Setup) -> Any:  # noqa: ANN401
    transformers = import_module("transformers")
    hidden, wide, layers, heads = setup.pick(MODELS[name], (16, 8, 1, 2))
    config = transformers.Qwen3Config(
        vocab_size=setup.pick(151936, 11),
        hidden_size=hidden,
        intermediate_size=wide,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=setup.pick(8, 1),
        head_dim=setup.pick(128, 4),
        tie_word_embeddings=True,
        use_cache=False,
    )
    with torch.device(setup.device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()


def with_liger(model: nn.Module, step_of: Callable[[nn.Module], Work]) -> Work:
    """Liger also replaces names in the model's Python module, which the other sides must not see."""
    module = import_module(type(model).__module__)
    before = dict(vars(module))
    import_module("liger_kernel.transformers").apply_liger_kernel_to_qwen3(model=model)
    replaced = {name: getattr(module, name) for name in before if getattr(module, name) is not before[name]}
    vars(module).update(before)
    return mock.patch.multiple(module, **replaced)(step_of(model))


def step(name: str, is_against_eager: bool, setup: Setup) -> Race:
    model = random_model(name, setup)
    ids, parameters = setup.integers(model.vocab_size, 1, setup.pick(4096, 5)), list(model.parameters())
    moments = [{key: torch.zeros_like(each) for key in ("exp_avg", "exp_avg_sq")} for each in parameters]

    def twin() -> nn.Module:
        return copy.deepcopy(model, {id(each): each for each in parameters})

    def step_of(forward: Callable[..., Any], is_ours: bool = False) -> Callable[[], list[Tensor]]:
        optimiser = tegula.torch.AdamW(parameters, 0) if is_ours else torch.optim.AdamW(parameters, 0, fused=True)
        for each, state in zip(parameters, moments, strict=True):
            optimiser.state[each] = state | {"step": torch.zeros((), device="cpu" if is_ours else setup.device)}

        def run() -> list[Tensor]:
            loss = forward(input_ids=ids, labels=ids).loss
            loss.backward()
            optimiser.step()
            results = [loss.detach().reshape(1), model.model.norm.weight.grad]
            optimiser.zero_grad()
            return results

        return run

    our_step, outputs = step_of(tegula.torch.patch_model(twin()), is_ours=True), list[Tensor]()

    def ours() -> None:
        outputs[:] = our_step()

    def compiled_step() -> Work:
        torch._dynamo.reset()
        return step_of(torch.compile(twin(), dynamic=False))

    peers: dict[str, Callable[[], Work]] = {"PyTorch": lambda: step_of(model)}
    if not is_against_eager:
        peers = {"Liger": lambda: with_liger(twin(), step_of), "torch.compile": compiled_step}
    config, tokens = model.config, ids.numel()
    attention = config.num_hidden_layers * config.num_attention_heads * config.head_dim * tokens
    flops = 6.0 * tokens * (sum(each.numel() for each in parameters) + attention)
    return StepRace(ours, outputs, step_of(model)(), peers, flops=flops, error=0.05)


def cases() -> Cases:
    for name in MODELS:
        yield f"{name}, beside eager", partial(step, name, True)
        yield f"{name}, beside Liger and torch.compile", partial(step, name, False)
