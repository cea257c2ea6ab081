"""Triton twins of the kernels in indexing.hpp."""

import triton
import triton.language as tl
from row_twins import own_rows, sort_rows
from torch import Tensor
from twin_calls import Calls, Tile, call

LONGEST_SEGMENT = 256


def row_sort(tile: Tile, x: Tensor, y: Tensor) -> Calls:
    (rows,), log_width = tile, x.shape[1].bit_length() - 1
    for warps in (rows, 2 * rows, 4 * rows):
        yield call(sort_rows, (len(x) // rows,), y, x, log_width, rows, built_in=True, num_warps=warps)


@triton.jit
def greatest(y: tl.tensor, x: tl.tensor, width: tl.constexpr, count: tl.constexpr, rows: tl.constexpr) -> None:
    tl.store(y + own_rows(rows, count), tl.topk(tl.load(x + own_rows(rows, width)), count))


def row_top_k(tile: Tile, x: Tensor, y: Tensor) -> Calls:
    for warps in (tile[0], 2 * tile[0], 4 * tile[0]):
        yield call(greatest, (len(x) // tile[0],), y, x, x.shape[1], y.shape[1], *tile, num_warps=warps)


@triton.jit
def take(y: tl.tensor, x: tl.tensor, places: tl.tensor, width: tl.constexpr, rows: tl.constexpr) -> None:
    at = own_rows(rows, width)
    tl.store(y + at, tl.gather(tl.load(x + at), tl.load(places + at), 1))


def tile_gather(tile: Tile, x: Tensor, places: Tensor, y: Tensor) -> Calls:
    for warps in (2, 4, 8) if tile[0] == 1 else (4, 8, 16):
        yield call(take, (len(x) // tile[0],), y, x, places, x.shape[1], *tile, num_warps=warps)


@triton.jit
def count_values(counts: tl.tensor, x: tl.tensor, bins: tl.constexpr, steps: tl.constexpr, chunk: tl.constexpr) -> None:
    share = tl.zeros((bins,), tl.int32)
    for i in range(steps):
        share += tl.histogram(tl.load(x + (tl.program_id(0) * steps + i) * chunk + tl.arange(0, chunk)), bins)
    tl.atomic_add(counts + tl.arange(0, bins), share, sem="relaxed")


def histogram(tile: Tile, x: Tensor, counts: Tensor) -> Calls:
    for warps in (4, 8):
        yield call(count_values, (len(x) // (tile[0] * tile[1]),), counts, x, len(counts), *tile, num_warps=warps)


@triton.jit
def sum_segments(
    y: tl.tensor,
    x: tl.tensor,
    offsets: tl.tensor,
    width: tl.constexpr,
    step: tl.constexpr,
    band: tl.constexpr,
    stages: tl.constexpr,
) -> None:
    segment = tl.program_id(0) // (width // band)
    columns = tl.program_id(0) % (width // band) * band + tl.arange(0, band)
    end = tl.load(offsets + segment + 1)
    total = tl.zeros((step, band), tl.float32)
    for first in tl.range(tl.load(offsets + segment), end, step, num_stages=stages):
        rows = first + tl.arange(0, step)[:, None]
        total += tl.load(x + rows * width + columns, rows < end, 0.0)
    tl.store(y + segment * width + columns, tl.sum(total, 0))


def segment_sum(tile: Tile, x: Tensor, offsets: Tensor, y: Tensor) -> Calls:
    grid = (y.numel() // tile[1],)
    for warps, stages in [(4, 1), (8, 1), (4, 3)]:
        yield call(sum_segments, grid, y, x, offsets, x.shape[1], *tile, stages=stages, num_warps=warps)


@triton.jit
def add_bias(
    y: tl.tensor,
    x: tl.tensor,
    bias: tl.tensor,
    offsets: tl.tensor,
    width: tl.constexpr,
    step: tl.constexpr,
    programs: tl.constexpr,
) -> None:
    """Each segment has `programs`, which take its tiles in turn."""
    segment, columns = tl.program_id(1), tl.arange(0, width)[None, :]
    end = tl.load(offsets + segment + 1)
    own = tl.load(bias + segment * width + columns)
    for first in range(tl.load(offsets + segment) + tl.program_id(0) * step, end, programs * step):
        rows = first + tl.arange(0, step)[:, None]
        tl.store(y + rows * width + columns, tl.load(x + rows * width + columns, rows < end) + own, rows < end)


def segment_bias(tile: Tile, x: Tensor, bias: Tensor, offsets: Tensor, y: Tensor) -> Calls:
    arguments = (y, x, bias, offsets, x.shape[1], *tile)
    for programs in (1, 4, LONGEST_SEGMENT // tile[0]):
        for warps in (4, 8):
            yield call(add_bias, (programs, len(bias)), *arguments, programs=programs, num_warps=warps)


@triton.jit
def write_rows(cache: tl.tensor, x: tl.tensor, slots: tl.tensor, width: tl.constexpr, rows: tl.constexpr) -> None:
    slot = tl.load(slots + tl.program_id(0) * rows + tl.arange(0, rows))
    tl.store(cache + slot[:, None] * width + tl.arange(0, width)[None, :], tl.load(x + own_rows(rows, width)))


def indexed_writes(tile: Tile, x: Tensor, slots: Tensor, cache: Tensor) -> Calls:
    for warps in (2, 4, 8) if tile[0] > 1 else (1, 2, 4):
        yield call(write_rows, (len(x) // tile[0],), cache, x, slots, x.shape[1], *tile, num_warps=warps)
