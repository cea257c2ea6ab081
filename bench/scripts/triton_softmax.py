#!/usr/bin/env python3
"""Times Triton's softmax on the softmax cases that tegula-bench has just run, and adds the rows to its JSON.

    tegula-bench --suite memory --json results.json && bench/scripts/triton_softmax.py results.json

The method is tegula-bench's: checked results, L2 evicted before each run, device events and the median.
"""

import argparse
import json
import random
import re
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl

RUNS = 60
WARM_UP = 16
FLUSH_BYTES = 256 << 20
LONGEST_ROW = 32768  # this kernel holds a row in registers
SUITE = "triton"


@triton.jit
def softmax_kernel(y: tl.tensor, x: tl.tensor, columns: int, block: tl.constexpr) -> None:
    """One row for each program."""
    offsets = tl.arange(0, block)
    at = tl.program_id(0).to(tl.int64) * columns + offsets
    row = tl.load(x + at, mask=offsets < columns, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(y + at, weights * (1 / tl.sum(weights, axis=0)), mask=offsets < columns)


def seconds_of(work: Callable[[], object]) -> list[float]:
    """The time of each run."""
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    runs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(WARM_UP + RUNS)]
    for start, end in runs:
        flush.fill_(0xFF)
        start.record()
        work()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in runs[WARM_UP:]]


def time_triton(rows: int, columns: int) -> list[float]:
    """The times with the best number of warps."""
    x = torch.randn(rows, columns, dtype=torch.bfloat16, device="cuda")
    expected = torch.softmax(x.float(), dim=1)
    timings = []
    for warps in (1, 2, 4, 8, 16, 32):
        block = triton.next_power_of_2(columns)
        if block > warps * 32 * 128:
            continue
        y = torch.full_like(x, float("nan"))
        work = partial(softmax_kernel[(rows,)], y, x, columns, block, num_warps=warps)
        work()
        torch.testing.assert_close(y.float(), expected, rtol=2**-7, atol=0)
        timings.append(seconds_of(work))
    return min(timings, key=statistics.median)


def row_beside(ours: dict[str, Any], rows: int, columns: int) -> dict[str, Any]:
    """Our row against Triton. The interval joins the ends of the two sides' own, which errs on the wide side."""
    rates = [4e-9 * rows * columns / seconds for seconds in time_triton(rows, columns)]
    generator = random.Random(0)
    medians = sorted(statistics.median(generator.choices(rates, k=len(rates))) for _ in range(1000))
    low, high = (end * ours["theirs"] for end in ours["interval"])
    theirs = statistics.median(rates)
    return ours | {
        "suite": SUITE,
        "peer": f"Triton {triton.__version__}",
        "theirs": theirs,
        "ratio": ours["ours"] / theirs,
        "interval": [low / medians[974], high / medians[25]],
    }


def add_rows(path: Path) -> None:
    """Rewrites the file, in place of any earlier softmax rows against Triton."""
    results = json.loads(path.read_bytes())
    if not torch.cuda.is_available():
        raise ValueError("PyTorch sees no GPU")
    if results["device"] != torch.cuda.get_device_name():
        raise ValueError(f"it is from {results['device']}, but this GPU is {torch.cuda.get_device_name()}")
    added = []
    for row in results["rows"]:
        shape = re.fullmatch(r"softmax bf16 (\d+)x(\d+)", row["case"])
        if shape and row["peer"] == "device copy" and int(shape[2]) <= LONGEST_ROW:
            added.append(row_beside(row, int(shape[1]), int(shape[2])))
            print("{case}: {ours:.0f} {unit}; {peer} {theirs:.0f}; ratio {ratio:.3f}".format(**added[-1]))
    if not added:
        raise ValueError("it has no softmax case; run tegula-bench with --suite memory")
    kept = [row for row in results["rows"] if row["suite"] != SUITE or not row["case"].startswith("softmax")]
    path.write_text(json.dumps(results | {"rows": kept + added}, indent=2) + "\n")


def main() -> None:
    """Runs the command."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="the file that tegula-bench --json wrote")
    path = parser.parse_args().results
    try:
        add_rows(path)
    except KeyError as error:
        sys.exit(f"{path}: it has no field {error}, so it is not tegula-bench's JSON")
    except (OSError, ValueError) as error:
        sys.exit(f"{path}: {error}")


if __name__ == "__main__":
    main()
