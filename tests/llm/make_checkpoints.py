#!/usr/bin/env python3
"""Has transformers write checkpoints with random weights, and the logits that it computes from them. Needs no network.

Beside each model goes reference.safetensors, all f32 (which holds any id exactly):
  prompt_ids [P]   forced_ids [64]   logits [65, vocabulary]
Row 0 of the logits follows the prompt, and row i follows the first i forced ids as well.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from quantized_formats import quantize
from safetensors.torch import load_file, save_file

STEPS = 64

QWEN3 = {
    "model_type": "qwen3",
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "intermediate_size": 88,
    "num_hidden_layers": 2,
    "vocab_size": 523,
    "max_position_embeddings": 8192,
    "rope_theta": 1e6,
    "tie_word_embeddings": True,
}
LLAMA = {
    "model_type": "llama",
    "hidden_size": 576,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "intermediate_size": 320,
    "num_hidden_layers": 2,
    "vocab_size": 1000,
    "max_position_embeddings": 8192,
    "rope_theta": 1e5,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}
TINY_LLAMA = QWEN3 | {"model_type": "llama", "rope_theta": 1e4}
QWEN3_0_6B = QWEN3 | {
    "hidden_size": 1024,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
}
# Groups of 32 and 64 divide its rows. Its heads are those of QWEN3, so that attention is compiled only once.
QUANTIZABLE = QWEN3 | {"hidden_size": 128, "intermediate_size": 192}
QWEN2 = QWEN3 | {"model_type": "qwen2"}
WINDOW = {"sliding_window": 24}
EXPERTS = {"model_type": "qwen3_moe", "num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
# With every expert chosen, rounding cannot change the choice.
ALL_EXPERTS = EXPERTS | {"num_experts": 3, "num_experts_per_tok": 3}
FP8 = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [32, 64]}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm", "zero_point": True}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": False, "sym": False}
# Trained on few positions, so that the scaling changes the logits of a short prompt.
SCALED = {"factor": 8.0, "original_max_position_embeddings": 64}
LLAMA3_ROPE = SCALED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}


@dataclass
class Case:
    config: dict
    dtype: torch.dtype = torch.bfloat16
    prompt_tokens: int = 37
    shard_size: str = "50GB"
    stored_head: float = 0  # stores the embedding times this as lm_head, although they are tied
    has_old_config: bool = False  # spells the rotation as transformers 4 does
    quantization: dict | None = None
    steps: int = STEPS
    is_default: bool = True
    is_in_ci: bool = True  # others cover its parts


def wide(layers: int, hidden: int, heads: int, intermediate: int) -> dict:
    """A few layers of a larger Qwen3, whose kernels have other tiles."""
    sizes = {"hidden_size": hidden, "num_attention_heads": heads, "intermediate_size": intermediate}
    return QWEN3_0_6B | sizes | {"num_hidden_layers": layers, "vocab_size": 4000}


CASES = {
    "qwen3": Case(QWEN3),
    "qwen3-tied-with-head": Case(QWEN3, stored_head=1),
    "qwen3-tied-with-another-head": Case(QWEN3, stored_head=-1),
    "qwen3-untied": Case(QWEN3 | {"tie_word_embeddings": False}),
    "qwen3-sharded": Case(QWEN3, shard_size="20KB"),
    "qwen3-f16": Case(QWEN3, dtype=torch.float16),
    "qwen3-f32": Case(QWEN3, dtype=torch.float32),
    "qwen3-yarn": Case(QWEN3 | {"max_position_embeddings": 512, "rope_scaling": SCALED | {"rope_type": "yarn"}}),
    "qwen3-long": Case(QWEN3, torch.float32, prompt_tokens=4090),  # the decode steps cross position 4096
    # On a GPU, these attend on tensor cores.
    "qwen3-long-bf16": Case(QWEN3, prompt_tokens=2090, is_in_ci=False),
    "qwen3-long-window": Case(
        QWEN3 | {"model_type": "mistral", "sliding_window": 90}, prompt_tokens=2090, is_in_ci=False
    ),
    "qwen3-one-past-a-chunk": Case(QWEN3, torch.float32, prompt_tokens=4097),
    "llama": Case(LLAMA, prompt_tokens=150, has_old_config=True),
    "llama-llama3": Case(TINY_LLAMA | {"rope_scaling": LLAMA3_ROPE}, has_old_config=True),
    "llama-yarn-length-at-top": Case(
        TINY_LLAMA | {"original_max_position_embeddings": 1024, "rope_scaling": SCALED | {"rope_type": "yarn"}},
        torch.float32,
        has_old_config=True,
    ),
    "llama-linear": Case(TINY_LLAMA | {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
    "qwen2": Case(QWEN2, is_in_ci=False),
    "qwen2-windows": Case(QWEN2 | WINDOW | {"use_sliding_window": True, "max_window_layers": 1}, torch.float32, 100),
    "mistral": Case(
        QWEN3 | WINDOW | {"model_type": "mistral", "tie_word_embeddings": False}, prompt_tokens=100, is_in_ci=False
    ),
    "qwen3-moe": Case(QWEN3 | EXPERTS, torch.float32, is_in_ci=False),
    "qwen3-moe-one-dense-layer": Case(
        QWEN3 | EXPERTS | {"mlp_only_layers": [0], "norm_topk_prob": True}, torch.float32
    ),
    "qwen3-fp8": Case(QUANTIZABLE, quantization=FP8),
    "qwen3-awq": Case(QUANTIZABLE, torch.float16, quantization=AWQ),
    "qwen3-awq-64": Case(QUANTIZABLE, torch.float16, quantization=AWQ | {"group_size": 64}, is_in_ci=False),
    "qwen2-gptq": Case(QUANTIZABLE | {"model_type": "qwen2"}, torch.float16, quantization=GPTQ, is_in_ci=False),
    "qwen3-gptq-int8": Case(
        QUANTIZABLE, torch.float16, quantization=GPTQ | {"bits": 8, "group_size": -1}, is_in_ci=False
    ),
    "qwen3-moe-gptq": Case(QUANTIZABLE | ALL_EXPERTS, torch.float16, quantization=GPTQ),
    "qwen3-moe-fp8": Case(QUANTIZABLE | ALL_EXPERTS, quantization=FP8, is_default=False),
    "qwen3-8b-layer-awq": Case(
        wide(1, 4096, 32, 12288), torch.float16, 300, quantization=AWQ | {"group_size": 128}, is_default=False
    ),
    "qwen3-8b-layer-fp8": Case(
        wide(1, 4096, 32, 12288),
        prompt_tokens=300,
        quantization=FP8 | {"weight_block_size": [128, 128]},
        is_default=False,
    ),
    "qwen3-30b-layer": Case(
        wide(1, 2048, 32, 6144)
        | EXPERTS
        | {"num_key_value_heads": 4, "num_experts": 8, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
        prompt_tokens=300,
        is_default=False,
    ),
    "qwen3-0.6b": Case(QWEN3_0_6B, prompt_tokens=600, is_default=False),
    "qwen3-4b-layers": Case(wide(2, 2560, 32, 9728), prompt_tokens=4200, is_default=False),
    "qwen3-8b-layer": Case(wide(1, 4096, 32, 12288), prompt_tokens=600, is_default=False),
    "qwen3-14b-layer": Case(wide(1, 5120, 40, 17408), prompt_tokens=600, is_default=False),
    "qwen3-32b-layer": Case(wide(1, 5120, 64, 25600), prompt_tokens=600, is_default=False),
}


@torch.no_grad()
def randomise(model: torch.nn.Module) -> None:
    """The usual initialisation has norms of 1 and nearly uniform attention, which would hide most mistakes."""
    for name, weight in model.named_parameters():
        if name.endswith(".bias"):
            weight.normal_(0, 0.5)
        elif weight.ndim == 1:
            weight.uniform_(0.5, 1.5)
        else:
            weight.normal_(0, (2 if "embed" in name or "lm_head" in name else 1) * weight.shape[-1] ** -0.5)


@torch.no_grad()
def write_reference(model_folder: Path, ids: torch.Tensor, file: Path, steps: int = STEPS) -> None:
    """Computes in f32 from the stored weights. The last `steps` of `ids` are the forced ones."""
    model = transformers.AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
    logits = model(ids[None], logits_to_keep=steps + 1).logits[0]
    save_file({"prompt_ids": ids[:-steps].float(), "forced_ids": ids[-steps:].float(), "logits": logits}, file)


def write_checkpoint(case: Case, folder: Path) -> None:
    settings = json.loads(json.dumps(case.config))  # transformers changes the nested dictionaries
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**settings))
    torch.manual_seed(0)
    randomise(model)
    model.to(case.dtype).save_pretrained(folder, max_shard_size=case.shard_size)
    if case.stored_head:
        tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"] * case.stored_head
        save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    if case.has_old_config:
        config = json.loads((folder / "config.json").read_text())
        config = {key: value for key, value in config.items() if key not in ("rope_parameters", "head_dim")}
        (folder / "config.json").write_text(json.dumps(config | {"rope_scaling": None} | case.config, indent=2))
    ids = torch.randint(case.config["vocab_size"], (case.prompt_tokens + case.steps,))
    if not case.quantization:
        return write_reference(folder, ids, folder / "reference.safetensors", case.steps)
    # transformers needs a GPU and other packages to read these formats, so it gets the weights that they stand for.
    stored, meant = quantize(load_file(folder / "model.safetensors"), case.quantization)
    save_file(meant, folder / "draft", metadata={"format": "pt"})
    save_file(stored, folder / "stored", metadata={"format": "pt"})
    (folder / "draft").replace(folder / "model.safetensors")
    write_reference(folder, ids, folder / "reference.safetensors", case.steps)
    (folder / "stored").replace(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": case.quantization}, indent=2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="gets a folder for each checkpoint")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(CASES)}; by default the small ones")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(CASES):
        parser.error(f"no such checkpoint: {', '.join(unknown)}")
    transformers.logging.disable_progress_bar()
    for name in arguments.names or [name for name, case in CASES.items() if case.is_default]:
        write_checkpoint(CASES[name], arguments.folder / name)
        print(arguments.folder / name)


if __name__ == "__main__":
    main()
