"""The peers that are easiest to reach from Python. tegula-bench runs this, and alternates with it on the GPU.

Each line of input is a JSON request, answered by one line. {"peer": name, ...} prepares a case, and {"turns": n,
"warm_up": w} times it as tegula-bench times its own kernels. An answer is {"seconds": [...]}, {} or {"error": text}.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from statistics import median

import torch
import triton
import triton.language as tl
from timing import Work, time_runs
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton.tools.tensor_descriptor import TensorDescriptor


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def attention(
    backend: SDPBackend, batch: int, heads: int, kv_heads: int, length: int, size: int, causal: bool, spread: float
) -> Work:
    q = normal(batch, heads, length, size) * spread
    k, v = (normal(batch, kv_heads, length, size) for _ in range(2))

    def work() -> torch.Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=causal, enable_gqa=kv_heads != heads
            )

    return work


@triton.jit
def triton_kernel(
    c: tl.tensor_descriptor,
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    m: int,
    n: int,
    k: int,
    rows: tl.constexpr,
    columns: tl.constexpr,
    persistent: tl.constexpr,
) -> None:
    """c = a @ b' through TMA, with the tiles in bands of 16 rows."""
    down, across = tl.cdiv(m, rows), tl.cdiv(n, columns)
    for tile in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=persistent):
        row, column = tl.swizzle2d(tile // across, tile % across, down, across, 16)
        accumulator = tl.zeros((rows, columns), tl.float32)
        for step in range(tl.cdiv(k, 64)):
            accumulator = tl.dot(a.load([row * rows, step * 64]), b.load([column * columns, step * 64]).T, accumulator)
        c.store([row * rows, column * columns], accumulator.to(tl.bfloat16))


def triton_matmul(m: int, n: int, k: int) -> Work:
    """The fastest of a few tilings, some of them persistent."""
    a, b, c = normal(m, k), normal(n, k), normal(m, n)
    multiprocessors = torch.cuda.get_device_properties().multi_processor_count

    def variant(rows: int, columns: int, warps: int, stages: int, persistent: bool) -> Work:
        tiles = triton.cdiv(m, rows) * triton.cdiv(n, columns)
        launch = triton_kernel[(min(tiles, multiprocessors) if persistent else tiles,)]
        boxes = [(c, [rows, columns]), (a, [rows, 64]), (b, [columns, 64])]
        maps = [TensorDescriptor.from_tensor(tensor, box) for tensor, box in boxes]
        return lambda: launch(*maps, m, n, k, rows, columns, persistent, num_warps=warps, num_stages=stages)

    tilings = [(128, 256, 8, 3, True), (128, 256, 8, 3, False), (128, 128, 4, 5, True), (64, 128, 4, 6, False)]
    work = min((variant(*tiling) for tiling in tilings), key=lambda each: median(time_runs(each, 5, 2)))
    c.fill_(torch.nan)
    work()
    torch.testing.assert_close(c, a @ b.T, rtol=0.02, atol=0.01 * k**0.5)
    return work


def main() -> None:
    torch.cuda.set_device(int(sys.argv[1]))
    peers: dict[str, Callable[..., Work]] = {
        "cuDNN": partial(attention, SDPBackend.CUDNN_ATTENTION),
        "FlashAttn-2": partial(attention, SDPBackend.FLASH_ATTENTION),
        "Triton": triton_matmul,
    }
    work: Work = torch.cuda.synchronize
    for line in sys.stdin:
        request = json.loads(line)
        try:
            if "peer" in request:
                work = peers[request.pop("peer")](**request)
                time_runs(work, 1, 1)
                answer: dict[str, object] = {}
            else:
                answer = {"seconds": time_runs(work, **request)}
        except (RuntimeError, AssertionError, triton.TritonError) as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
