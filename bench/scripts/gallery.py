#!/usr/bin/env python3
"""Runs the kernels of examples/gallery beside PyTorch, on the same tensors: compares their values, then their times.

The peers are PyTorch's own operators, and the same code under torch.compile. Each kernel has a process, so that they
compile side by side; they are then timed one at a time.
"""

import argparse
import ctypes
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from threading import Barrier, Lock

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

Results = tuple[Tensor, ...]
Work = Callable[[], object]


@dataclass
class Case:
    name: str
    inputs: Results
    number: float
    eager: Callable[..., Results]  # given f32 inputs, it is also the reference
    output_types: tuple[torch.dtype, ...]
    to_compile: Callable[..., Results] | None = None  # if not `eager`
    expected: Results | None = None  # if `eager` computes only part of the result
    initial: Results = ()  # the outputs' first values, if the kernel updates them in place


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def stencil(shrink: int) -> Iterator[Case]:
    def step(heat: Tensor) -> Results:
        wide = functional.pad(heat, (1, 1, 1, 1))
        return (heat + 0.2 * (wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:] - 4 * heat),)

    rows = 8192 // shrink
    yield Case(f"{rows}x8192", (torch.randn(rows, 8192),), 0.2, step, (torch.float32,))


def cross_entropy(shrink: int) -> Iterator[Case]:
    def by_autograd(logits: Tensor, labels: Tensor) -> Results:
        logits = logits.detach().requires_grad_()
        loss = functional.cross_entropy(logits, labels, reduction="none")
        return loss.detach(), *torch.autograd.grad(loss.sum(), logits)

    def fusible(logits: Tensor, labels: Tensor) -> Results:
        logs = logits.float().log_softmax(1)
        is_target = torch.arange(logits.shape[1], device=logits.device) == labels[:, None]
        return -logs.gather(1, labels[:, None])[:, 0], (logs.exp() - is_target.float()).to(logits.dtype)

    rows = 4096 // shrink
    for classes in (128256, 50257):
        inputs = (normal(rows, classes), torch.randint(classes, (rows,)))
        yield Case(f"{rows}x{classes}", inputs, 0, by_autograd, (torch.float32, torch.bfloat16), fusible)


def rms_norm_backward(shrink: int) -> Iterator[Case]:
    forwards: dict[torch.dtype, Results] = {}  # kept, so that only the backward pass is timed

    def by_autograd(dy: Tensor, x: Tensor, weight: Tensor) -> Results:
        if x.dtype not in forwards:
            x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
            forwards[x.dtype] = (functional.rms_norm(x, weight.shape, weight, 1e-6), x, weight)
        y, *leaves = forwards[x.dtype]
        return torch.autograd.grad(y, leaves, dy, retain_graph=True)

    def fusible(dy: Tensor, x: Tensor, weight: Tensor) -> Results:
        inverse = torch.rsqrt(x.float().square().mean(1, keepdim=True) + 1e-6)
        unit, scaled = x * inverse, dy.float() * weight
        return ((scaled - unit * (scaled * unit).mean(1, keepdim=True)) * inverse).to(x.dtype), (dy * unit).sum(0)

    rows = 32768 // shrink
    inputs = (normal(rows, 4096), normal(rows, 4096), normal(4096))
    yield Case(f"{rows}x4096", inputs, 1e-6, by_autograd, (torch.bfloat16, torch.float32), fusible)


def window_attention(shrink: int) -> Iterator[Case]:
    heads, length, window = 32 // shrink, 8192, 1024

    def sees(_batch: object, _head: object, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query - key < window)

    mask = sees(0, 0, torch.arange(length)[:, None], torch.arange(length))
    blocks = create_block_mask(sees, None, None, length, length, device=mask.device)

    def masked(*qkv: Tensor) -> Results:
        return (functional.scaled_dot_product_attention(*(each[None] for each in qkv), attn_mask=mask)[0],)

    def flex(*qkv: Tensor) -> Results:
        return (flex_attention(*(each[None] for each in qkv), block_mask=blocks)[0],)

    inputs = tuple(normal(heads, length, 128) for _ in range(3))
    yield Case(f"{heads}x{length}x128, window {window}", inputs, window, masked, (torch.bfloat16,), flex)


def expert_router(shrink: int) -> Iterator[Case]:
    def route(tokens: Tensor, gate: Tensor) -> Results:
        logits, experts = (tokens @ gate.T).topk(2)
        counts = torch.zeros(len(gate), dtype=torch.int64, device=gate.device)
        return (
            experts,
            logits.float().softmax(1),
            counts.scatter_add(0, experts.ravel(), torch.ones_like(experts).ravel()),
        )

    # A last column sets the experts' logits 1/64 apart, and all sums are exact in f32, so no choice is a tie.
    count = 32768 // shrink
    tokens, gate = (torch.randint(-1, 2, (rows, 4096)).bfloat16() for rows in (count, 64))
    tokens[:, -1], gate[:, -1] = 1, torch.arange(64) / 64
    yield Case(f"{count}x4096, 64 experts", (tokens, gate / 32), 0, route, (torch.int32, torch.float32, torch.int32))


def power_law_graph(nodes: int, draws: int) -> Results:
    """Each edge's target and source, sorted. A node's expected degree falls as its position to the power -3/4."""
    ends = [torch.randperm(nodes)[(nodes * torch.rand(draws, dtype=torch.float64) ** 4).long()] for _ in range(2)]
    edges = (ends[0] * nodes + ends[1]).unique()
    return edges // nodes, edges % nodes


def page_rank_case(nodes: int) -> Case:
    """The eager peer is the sparse product alone, which on a GPU is one call of cuSPARSE with 32-bit indices."""
    targets, sources = power_law_graph(nodes, 16 * nodes)
    starts = functional.pad(targets.bincount(minlength=nodes).cumsum(0), (1, 0)).int()
    links = sources.bincount(minlength=nodes).int()
    targets, sources, weights = targets.int(), sources.int(), 0.85 / links[sources]
    matrix = torch.sparse_csr_tensor(starts, sources, weights, (nodes, nodes), check_invariants=True)
    rank, product = 2 * torch.rand(nodes) / nodes, torch.zeros(nodes)

    def by_library(*_: Tensor) -> Results:
        return (torch.addmv(product, matrix, rank, beta=0, out=product),)

    def fusible(*_: Tensor) -> Results:
        return (torch.zeros_like(rank).index_add_(0, targets, weights * rank[sources]),)

    exact = torch.zeros(nodes, dtype=torch.float64).index_add_(0, targets, (weights * rank[sources]).double())
    torch.testing.assert_close(by_library()[0].double(), exact, rtol=1e-3, atol=0)
    # As a column, each node is a row, and has its own error.
    expected, initial = (exact[:, None] + 0.15 / nodes,), (rank[:, None],)
    name = f"{nodes} nodes, {len(sources)} edges"
    return Case(name, (starts, sources, links), 0.85, by_library, (torch.float32,), fusible, expected, initial)


def page_rank(shrink: int) -> Iterator[Case]:
    return (page_rank_case(nodes // shrink) for nodes in (1 << 20, 1 << 22))


KERNELS = {
    each.__name__: each
    for each in (stencil, cross_entropy, rms_norm_backward, window_attention, expert_router, page_rank)
}


def bind(module: ctypes.CDLL, kernel: str, tensors: Results, number: float) -> Work:
    pointer_in = ctypes.pythonapi.PyCapsule_GetPointer
    pointer_in.restype = module.prepare_gallery_kernel.restype = ctypes.c_void_p
    module.run_gallery_kernel.restype = ctypes.c_bool
    capsules = [ctypes.py_object(torch.utils.dlpack.to_dlpack(tensor)) for tensor in tensors]
    lent = (ctypes.c_void_p * len(tensors))(*(pointer_in(capsule, b"dltensor") for capsule in capsules))
    for capsule in capsules:
        ctypes.pythonapi.PyCapsule_SetDestructor(capsule, None)
    work = module.prepare_gallery_kernel(kernel.encode(), lent, ctypes.c_double(number))

    def run() -> None:
        if work is None or not module.run_gallery_kernel(ctypes.c_void_p(work), tensors[0].is_cuda):
            raise RuntimeError(f"{kernel} failed")

    return run


def error_of(actual: Tensor, expected: Tensor) -> float:
    """In the Euclidean norm of the worst row, relative to that row's."""
    return float(((actual.float() - expected).norm(dim=-1) / expected.float().norm(dim=-1)).max())


def time_runs(work: Work, is_on_gpu: bool) -> list[float]:
    if is_on_gpu:
        return import_module("timing").time_runs(work, 8, 2)
    start = time.perf_counter()
    work()
    return [time.perf_counter() - start]


def compare(kernel: str, arguments: argparse.Namespace, all_ready: Barrier, timer: Lock) -> None:
    is_on_gpu = arguments.device == "cuda"
    comparisons = []
    try:
        torch.manual_seed(0)
        with torch.device(arguments.device):
            cases = list(KERNELS[kernel](1 if is_on_gpu else 16))
        for case in cases:
            widened = (each.float() if each.is_floating_point() else each for each in case.inputs)
            expected = case.expected or case.eager(*widened)
            outputs = tuple(torch.zeros_like(x, dtype=t) for x, t in zip(expected, case.output_types, strict=True))
            for output, values in zip(outputs, case.initial, strict=False):
                output.copy_(values)
            sides = [bind(ctypes.CDLL(arguments.module), kernel, outputs + case.inputs, case.number)]
            sides.append(partial(case.eager, *case.inputs))
            if not arguments.eager_only:
                sides.append(partial(torch.compile(case.to_compile or case.eager, dynamic=False), *case.inputs))
            for side in sides:
                side()
            error = max(map(error_of, outputs, expected))
            if not error < 0.01:
                raise RuntimeError(f"{kernel}, {case.name}: a row is off by {error}")
            comparisons.append((case.name, error, sides))
    finally:
        all_ready.wait()
    with timer:
        for name, error, sides in comparisons:
            seconds: dict[Work, list[float]] = {side: [] for side in sides}
            for side in (sides + sides[::-1]) * 3:
                seconds[side] += time_runs(side, is_on_gpu)
            ours, *peers = (median(seconds[side]) * 1e6 for side in sides)
            times = " | ".join(f"{peer:.0f} | {peer / ours:.2f}" for peer in peers)
            print(f"| {kernel} | {name} | {error:.1e} | {ours:.0f} | {times} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", help="the path of libtegula-gallery.so")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="the CPU's cases are 16 times smaller"
    )
    parser.add_argument("--kernel", choices=KERNELS, action="append", help="only this one; repeat it for several")
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    arguments = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1] / "peers"))
    kernels = arguments.kernel or list(KERNELS)
    print(
        "| Kernel | Case | Error | Ours, us | Eager, us | Ratio |",
        "" if arguments.eager_only else "Compiled, us | Ratio |",
        flush=True,
    )
    context = multiprocessing.get_context("fork")  # nothing has started CUDA or a thread yet
    shared = (arguments, context.Barrier(len(kernels)), context.Lock())
    processes = [context.Process(target=compare, args=(kernel, *shared)) for kernel in kernels]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))


if __name__ == "__main__":
    main()
