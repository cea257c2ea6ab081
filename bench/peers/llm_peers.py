"""transformers' prefill and llama.cpp's decode, as peers of tegula-bench, which gives the device.

Each line of input is a JSON request, answered by one line. One with "qwen3" or "folder" prepares a case in every way
that the peer offers, and keeps the fastest. {"time": true} times that once.
"""

import functools
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import PreTrainedModel

TimedRun = Callable[[], float]


@functools.cache
def random_qwen3(settings: str, device: str) -> "PreTrainedModel":
    import torch
    import transformers

    with torch.device(device):
        config = transformers.Qwen3Config(**json.loads(settings))
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def prefills(request: dict, device: str) -> dict[str, TimedRun]:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    model = random_qwen3(json.dumps(request["qwen3"]), device)
    ids = torch.randint(model.config.vocab_size, (1, request["tokens"]))

    def run(implementation: str, backend: SDPBackend) -> float:
        model.set_attn_implementation(implementation)
        with torch.inference_mode(), sdpa_kernel(backend):
            start = time.perf_counter()
            model(ids.to(device), use_cache=True, logits_to_keep=1).logits.argmax().item()
            return time.perf_counter() - start

    backends = (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION)
    ways: dict[str, TimedRun] = {f"sdpa, {each.name}": functools.partial(run, "sdpa", each) for each in backends}
    for name in ("flash_attention_2", "flash_attention_3"):
        ways[name] = functools.partial(run, name, SDPBackend.FLASH_ATTENTION)
    return ways


def write_gguf(folder: Path, path: Path, quantized_bits: int) -> None:
    """The same matrices, in bf16, Q8_0 or Q4_0. As with --quantize, the head has at least 8 bits.

    llama-bench needs no tokenizer, and the order of a head's rows changes no timing.
    """
    import gguf
    import numpy as np

    config = json.loads((folder / "config.json").read_text())
    kind, layers, heads = config["model_type"], config["num_hidden_layers"], config["num_attention_heads"]
    size = config.get("head_dim") or config["hidden_size"] // heads
    writer = gguf.GGUFWriter(path, kind)
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(size)
    writer.add_value_length(size)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], layers)
    for shard in sorted(folder.glob("model*.safetensors")):
        data = np.memmap(shard, mode="r")
        start = 8 + int(data[:8].view(np.uint64)[0])
        for name, entry in json.loads(data[8:start].tobytes()).items():
            if name == "__metadata__":
                continue
            if entry["dtype"] != "BF16":
                raise ValueError(f"{name} is not in bf16")
            first = start + entry["data_offsets"][0]
            bits = data[first : first + 2 * math.prod(entry["shape"])].view(np.uint16).reshape(entry["shape"])
            theirs = names.get_name(name, try_suffixes=(".weight",))
            floats = (bits.astype(np.uint32) << 16).view(np.float32)
            if bits.ndim == 1:
                writer.add_tensor(theirs, floats)
            elif quantized_bits:
                form = gguf.GGMLQuantizationType["Q4_0" if quantized_bits == 4 and ".layers." in name else "Q8_0"]
                writer.add_tensor(theirs, gguf.quants.quantize(floats, form), raw_dtype=form)
            else:
                writer.add_tensor(theirs, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def decodes(request: dict, scratch: Path) -> dict[str, TimedRun]:
    write_gguf(Path(request["folder"]), scratch / "model.gguf", request["bits"])

    def run(flash: int) -> float:
        flags = {"-m": scratch / "model.gguf", "-p": 0, "-d": request["tokens"], "-n": request["steps"], "-r": 1}
        flags |= {"-t": request["threads"], "-fa": flash, "-o": "json"}
        words = [str(word) for flag in flags.items() for word in flag]
        output = subprocess.run(["llama-bench", *words], capture_output=True, check=True).stdout
        return 1 / json.loads(output)[0]["avg_ts"]

    def run_batch(flash: int) -> float:
        flags = {"-m": scratch / "model.gguf", "-npp": request["tokens"], "-ntg": request["steps"]}
        flags |= {"-npl": request["sequences"], "-c": 2 * request["sequences"] * request["tokens"]}
        flags |= {"-t": request["threads"], "-fa": "on" if flash else "off", "--output-format": "jsonl"}
        words = [str(word) for flag in flags.items() for word in flag]
        output = subprocess.run(["llama-batched-bench", *words], capture_output=True, check=True).stdout
        return 1 / json.loads(output[output.rindex(b"{") :].splitlines()[0])["speed_tg"]

    way = run if request["sequences"] == 1 else run_batch
    return {"flash attention": lambda: way(1), "plain attention": lambda: way(0)}


def fastest(ways: dict[str, TimedRun]) -> str:
    seconds, failures = {}, []
    for name, run in ways.items():
        try:
            seconds[name] = min(run() for _ in range(3))
        except (ImportError, ValueError, RuntimeError, OSError, subprocess.CalledProcessError) as error:
            failures.append(f"{name}: {error}")
    if not seconds:
        raise RuntimeError("; ".join(failures))
    print(f"seconds: {seconds}", *(failure.splitlines()[0] for failure in failures), sep="\n", file=sys.stderr)
    return min(seconds, key=seconds.__getitem__)


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr  # the packages print
    with tempfile.TemporaryDirectory() as scratch:
        for line in sys.stdin:
            request = json.loads(line)
            answer: dict[str, Any]
            try:
                if "time" not in request:
                    ways = prefills(request, sys.argv[1]) if "qwen3" in request else decodes(request, Path(scratch))
                    choice = fastest(ways)
                answer = {"choice": choice, "seconds": ways[choice]()}
            except Exception as error:
                answer = {"error": f"{type(error).__name__}: {error}"}
            print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
