"""The peer of the suite `general`: it runs the Triton twins, and checks them and Tegula against PyTorch.

Its argument is {"device": name, "memory": descriptor}, the latter of the memory through which tensors arrive. Each line
of input is a JSON request, and is answered by one line, which is {"error": text} if the request failed.

{"compile": cases, "capability": c, "multiprocessors": n}   fills Triton's cache, and must come first
{"prepare": case}                                           reads the inputs, and chooses the fastest right twin
{"check": true}                                             reads Tegula's outputs, and compares them
{"turns": n, "warm_up": w}                                  times the chosen twin
"""

import inspect
import json
import math
import mmap
import multiprocessing
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import TypedDict

import attention_twins
import indexing_twins
import matmul_twins
import row_twins
import science_twins
import torch
import torch_references
import triton
from timing import time_runs
from torch import Tensor
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaLauncher
from triton.runtime.cache import triton_key
from twin_calls import Call, Card

DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "i32": torch.int32,
    "i8": torch.int8,
    "u8": torch.uint8,
}
TWIN_MODULES = (attention_twins, indexing_twins, matmul_twins, row_twins, science_twins)
TWINS = {name: twin for module in TWIN_MODULES for name, twin in vars(module).items()}


class Operand(TypedDict):
    name: str
    role: str
    dtype: str
    shape: list[int]
    offset: int
    relative: float
    of_scale: float


class Case(TypedDict):
    twin: str
    tiles: list[str]
    operands: list[Operand]


def calls_of(case: Case, tensors: dict[str, Tensor]) -> Iterator[tuple[str, Call]]:
    for tile in case["tiles"]:
        for call in TWINS[case["twin"]](tuple(map(int, tile.split("x"))), **tensors):
            yield tile, call


def blank(operand: Operand, device: str) -> Tensor:
    return torch.empty(operand["shape"], dtype=DTYPES[operand["dtype"]], device=device)


class CompilingDriver:
    """Stands in for the GPU in the processes that only compile, which would each take seconds to open it."""

    def __init__(self, capability: int) -> None:
        self.target = GPUTarget("cuda", capability, 32)

    def get_current_target(self) -> GPUTarget:
        return self.target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0


def calls_without_data(case: Case) -> list[Call]:
    return [call for _, call in calls_of(case, {each["name"]: blank(each, "meta") for each in case["operands"]})]


def compile_call(case: Case, index: int, capability: int) -> None:
    triton.runtime.driver.set_active(CompilingDriver(capability))
    call = calls_without_data(case)[index]
    kernel = call.kernel.warmup(*call.arguments, grid=call.grid, **call.options)
    CudaLauncher(kernel.src, kernel.metadata)  # a C extension for each signature


def compile_all(cases: list[Case], capability: int) -> None:
    """A twin that does not compile is left to fail again when it runs."""
    triton_key()  # it hashes all of Triton, which each process would otherwise do
    counts = [len(calls_without_data(case)) for case in cases]
    # Neighbours are of different cases, so that a case's first twin builds the launcher for the rest.
    jobs = sorted((index, which) for which, count in enumerate(counts) for index in range(count))
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("fork")) as pool:
        for index, which in jobs:
            pool.submit(compile_call, cases[which], index, capability)


class Trial:
    """One case's tensors, its reference's results and its best twin."""

    def __init__(self, case: Case, memory: mmap.mmap, device: str) -> None:
        self.case, self.memory, self.device = case, memory, device
        self.outputs = [each for each in case["operands"] if each["role"] != "input"]
        self.tensors = {
            each["name"]: blank(each, device) if each in self.outputs else self.read(each) for each in case["operands"]
        }
        reference = getattr(torch_references, case["twin"])
        given = {name: self.tensors[name] for name in inspect.signature(reference).parameters}
        results = reference(
            **{name: x.float() if x.is_floating_point() and x.itemsize < 4 else x for name, x in given.items()}
        )
        self.expected = {each["name"]: results[each["name"]].double() for each in self.outputs}
        self.slack = {each["name"]: self.slack_of(each) for each in self.outputs}
        self.best: Call | None = None

    def read(self, operand: Operand) -> Tensor:
        dtype = DTYPES[operand["dtype"]]
        count = math.prod(operand["shape"]) * dtype.itemsize
        stored = torch.frombuffer(self.memory, dtype=torch.uint8, count=count, offset=operand["offset"])
        return stored.to(self.device, copy=True).view(dtype).view(operand["shape"])

    def slack_of(self, operand: Operand) -> Tensor:
        """As ErrorBound defines it."""
        expected = self.expected[operand["name"]]
        rows = expected.square().mean(-1, keepdim=True)
        return operand["relative"] * expected.abs() + operand["of_scale"] * (rows.sqrt() + rows.mean().sqrt())

    def mismatch(self, actual: dict[str, Tensor]) -> str:
        for name, expected in self.expected.items():
            is_right = (actual[name].double() - expected).abs() <= self.slack[name]
            if not is_right.all():
                wrong = (~is_right).nonzero()
                at = tuple(wrong[0].tolist())
                values = f"{actual[name][at].item():.7g}, not {expected[at].item():.7g}"
                return f"{len(wrong)} of {expected.numel()} elements of {name} are wrong: {list(at)} is {values}"
        return ""

    def check_ours(self) -> str:
        return self.mismatch({each["name"]: self.read(each) for each in self.outputs})

    def check_twin(self, call: Call) -> str:
        for each in self.outputs:
            self.tensors[each["name"]].view(torch.uint8).fill_(255 if each["role"] == "output" else 0)
        call()
        return self.mismatch(self.tensors)

    def choose(self) -> dict[str, object]:
        timed, failures = [], []
        for tile, call in calls_of(self.case, self.tensors):
            try:
                if mismatch := self.check_twin(call):
                    failures.append(f"{tile} {call}: {mismatch}")
                else:
                    timed.append((median(time_runs(call, 5, 1)), tile, call))
            except triton.OutOfResources:
                continue  # too many stages for this card
            except Exception as error:
                failures.append(f"{tile} {call}: {type(error).__name__}: {error}")
        timed.sort(key=lambda each: each[0])
        fastest = {tile: seconds for seconds, tile, _ in reversed(timed)}
        times = ", ".join(f"{tile} {1e6 * fastest[tile]:.1f} us" for tile in self.case["tiles"] if tile in fastest)
        self.best = timed[0][2] if timed else None
        return {"name": f"{timed[0][1]} {self.best}" if timed else "", "times": times, "failures": failures}


def main() -> None:
    settings = json.loads(sys.argv[1])
    device, memory = settings["device"], mmap.mmap(settings["memory"], 0)
    # Compilers print to the standard output, which must carry only the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    trial = None
    for line in sys.stdin:
        request = json.loads(line)
        answer: dict[str, object] = {}
        try:
            if "compile" in request:
                Card.multiprocessors = request["multiprocessors"]
                compile_all(request["compile"], request["capability"])
                torch.cuda.set_device(device)
            elif "prepare" in request:
                trial = None
                trial = Trial(request["prepare"], memory, device)
                answer = trial.choose()
            elif "check" in request:
                assert trial, "no case is prepared"
                answer = {"mismatch": trial.check_ours()}
            else:
                assert trial and trial.best, "no twin is chosen"
                answer = {"seconds": time_runs(trial.best, **request)}
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
