#!/usr/bin/env python3
"""tegula-bench's suite `python`: the host's seconds for each call of a kernel, from Tegula and from Triton.

The tensors are small, so that the GPU keeps up. Triton's kernels are launched in the usual way, as
kernel[grid](...), with no autotuner, and with the grid and arguments worked out beforehand.
"""

# The package's signatures exist only once it is built.
# mypy: disable-error-code="attr-defined"

import json
import sys
import time
from collections.abc import Callable

import tegula
import torch
import triton
import triton.language as tl

Work = Callable[[], object]
Case = tuple[Work, Work, torch.Tensor]  # ours, theirs, and what both must write

SIZE = 128
CALLS = 200  # in each timed run: too few to fill the stream's queue
PAIRS = 100


@triton.jit
def add_kernel(z: tl.tensor, x: tl.tensor, y: tl.tensor, count: int, block: tl.constexpr) -> None:
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(z + at, tl.load(x + at, mask=at < count) + tl.load(y + at, mask=at < count), mask=at < count)


@triton.jit
def softmax_kernel(y: tl.tensor, x: tl.tensor, columns: tl.constexpr) -> None:
    at = tl.program_id(0) * columns + tl.arange(0, columns)
    row = tl.load(x + at).to(tl.float32)
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(y + at, weights / tl.sum(weights, axis=0))


@triton.jit
def rms_norm_kernel(y: tl.tensor, x: tl.tensor, weight: tl.tensor, epsilon: float, columns: tl.constexpr) -> None:
    offsets = tl.arange(0, columns)
    row = tl.load(x + tl.program_id(0) * columns + offsets).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row, axis=0) / columns + epsilon)
    tl.store(y + tl.program_id(0) * columns + offsets, row * scale * tl.load(weight + offsets))


@triton.jit
def matmul_kernel(c: tl.tensor, a: tl.tensor, b: tl.tensor, size: tl.constexpr) -> None:
    band = (tl.program_id(0) * 16 + tl.arange(0, 16))[:, None] * size + tl.arange(0, size)
    whole = tl.arange(0, size)[:, None] * size + tl.arange(0, size)
    tl.store(c + band, tl.dot(tl.load(a + band), tl.load(b + whole)))


def make_case(name: str, z: torch.Tensor) -> Case:
    x, y = torch.randn_like(z), torch.randn_like(z)
    weight, count = y[0], z.numel()
    add, matmul = add_kernel[(count // 1024,)], matmul_kernel[(SIZE // 16,)]
    softmax, rms_norm = softmax_kernel[(SIZE,)], rms_norm_kernel[(SIZE,)]
    normalised = torch.nn.functional.rms_norm(x, (SIZE,), weight, 1e-6)
    return {
        "add": (lambda: tegula.add(z, x, y), lambda: add(z, x, y, count, 1024), x + y),
        "softmax": (lambda: tegula.softmax(z, x), lambda: softmax(z, x, SIZE), x.softmax(-1)),
        "rms_norm": (lambda: tegula.rms_norm(z, x, weight), lambda: rms_norm(z, x, weight, 1e-6, SIZE), normalised),
        "matmul": (lambda: tegula.matmul(z, x, y), lambda: matmul(z, x, y, SIZE), x @ y),
    }[name]


def seconds_per_call(work: Work) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        work()
    return (time.perf_counter() - start) / CALLS


def measure(name: str) -> dict[str, list[float]]:
    """The two sides alternate in ABBA order."""
    z = torch.empty(SIZE, SIZE, device="cuda", dtype=torch.bfloat16)
    ours, theirs, expected = make_case(name, z)
    for work in (ours, theirs):
        z.fill_(torch.nan)
        seconds_per_call(work)
        torch.testing.assert_close(z, expected, rtol=0.02, atol=1e-3)
    seconds: dict[str, list[float]] = {"ours": [], "theirs": []}
    for run in range(2 * PAIRS):
        side, work = ("ours", ours) if (run + 1) // 2 % 2 == 0 else ("theirs", theirs)
        seconds[side].append(seconds_per_call(work))
    return seconds


def main() -> None:
    torch.cuda.set_device(int(sys.argv[1]))
    for line in sys.stdin:
        try:
            print(json.dumps(measure(json.loads(line)["case"])), flush=True)
        except (RuntimeError, AssertionError, triton.TritonError) as error:
            print(json.dumps({"error": str(error)}), flush=True)


if __name__ == "__main__":
    main()
