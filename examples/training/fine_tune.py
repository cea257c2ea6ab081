"""Fine-tunes a Llama or Qwen3 model for a few steps with Tegula's kernels, and a copy of it with plain PyTorch.

    python fine_tune.py
    torchrun --standalone --nproc-per-node 2 fine_tune.py

It prints both losses at each step, and fails if they part.
"""

import argparse
import copy
import os
import sys
from pathlib import Path

import tegula.torch
import torch
from torch import Tensor, distributed, nn
from transformers import AutoModelForCausalLM, AutoTokenizer


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the Hub, or a folder")
    parser.add_argument("--text", type=Path, default=Path(__file__), help="a file to learn; by default, this script")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=128, help="for each process in each step")
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--tolerance", type=float, default=0.02, help="how far the losses may part, as a share")
    arguments = parser.parse_args()
    if arguments.steps < 1 or arguments.tokens < 2:
        parser.error("--steps must be at least 1, and --tokens at least 2")
    if not arguments.text.is_file():
        parser.error(f"--text: there is no file {arguments.text}")
    return arguments


def train_step(model: nn.Module, optimiser: torch.optim.Optimizer, ids: Tensor) -> float:
    """Gives the mean of the processes' losses."""
    with torch.autocast(ids.device.type, torch.bfloat16, enabled=ids.is_cuda):
        loss = model(input_ids=ids, labels=ids, use_cache=False).loss
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    loss = loss.detach()
    if distributed.is_initialized():
        distributed.all_reduce(loss)
        loss /= distributed.get_world_size()
    return loss.item()


def main() -> int:
    arguments = parse_arguments()
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    if device != "cpu":
        torch.cuda.set_device(device)
    ids = torch.tensor(AutoTokenizer.from_pretrained(arguments.model)(arguments.text.read_text("utf-8")).input_ids)
    if len(ids) < arguments.tokens:
        sys.exit(f"{arguments.text} has {len(ids)} tokens, but a step takes {arguments.tokens}")
    batches = ids.unfold(0, arguments.tokens, arguments.tokens).to(device)

    plain = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).to(device).train()
    models = [tegula.torch.patch_model(copy.deepcopy(plain)), plain]
    if processes > 1:
        distributed.init_process_group("gloo" if device == "cpu" else "nccl")
        models = [nn.parallel.DistributedDataParallel(model) for model in models]
    optimisers = [
        tegula.torch.AdamW(models[0].parameters(), arguments.learning_rate),
        torch.optim.AdamW(models[1].parameters(), arguments.learning_rate),
    ]

    have_parted = False
    for step in range(arguments.steps):
        batch = batches[(step * processes + rank) % len(batches)][None]
        ours, theirs = (train_step(*pair, batch) for pair in zip(models, optimisers, strict=True))
        have_parted |= not abs(ours - theirs) <= arguments.tolerance * theirs
        if rank == 0:
            print(f"step {step + 1}: Tegula {ours:.5f}, PyTorch {theirs:.5f}", flush=True)
    if processes > 1:
        # A model that outlives the group joins gloo's threads while it holds the GIL, which they may be waiting for.
        models.clear()
        distributed.destroy_process_group()
    if have_parted:
        print(f"the losses differ by more than {arguments.tolerance} of PyTorch's", file=sys.stderr)
    return int(have_parted)


if __name__ == "__main__":
    sys.exit(main())
