"""Triton twins of the kernels in science.hpp."""

import math

import triton
import triton.language as tl
from torch import Tensor
from twin_calls import Calls, Tile, call


@triton.jit
def add_rows(sums: tl.tensor, x: tl.tensor, targets: tl.tensor, width: tl.constexpr, rows: tl.constexpr) -> None:
    at, columns = tl.program_id(0) * rows + tl.arange(0, rows)[:, None], tl.arange(0, width)[None, :]
    tl.atomic_add(sums + tl.load(targets + at) * width + columns, tl.load(x + at * width + columns), sem="relaxed")


def scatter_add(tile: Tile, x: Tensor, targets: Tensor, sums: Tensor) -> Calls:
    for warps in (4, 8):
        yield call(add_rows, (len(x) // tile[0],), sums, x, targets, x.shape[1], *tile, num_warps=warps)


@triton.jit
def heat(
    y: tl.tensor,
    x: tl.tensor,
    depth: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    bd: tl.constexpr,
    bh: tl.constexpr,
    bw: tl.constexpr,
) -> None:
    i = (tl.program_id(2) * bd + tl.arange(0, bd))[:, None, None]
    j = (tl.program_id(1) * bh + tl.arange(0, bh))[None, :, None]
    k = (tl.program_id(0) * bw + tl.arange(0, bw))[None, None, :]
    at = (i * height + j) * width + k
    x += at
    around = tl.load(x - height * width, i > 0, 0.0) + tl.load(x + height * width, i < depth - 1, 0.0)
    around += tl.load(x - width, j > 0, 0.0) + tl.load(x + width, j < height - 1, 0.0)
    around += tl.load(x - 1, k > 0, 0.0) + tl.load(x + 1, k < width - 1, 0.0)
    tl.store(y + at, 0.4 * tl.load(x) + 0.1 * around)


def stencil(tile: Tile, x: Tensor, y: Tensor) -> Calls:
    grid = tuple(extent // part for extent, part in zip(x.shape, tile, strict=True))[::-1]
    for warps in (4, 8):
        yield call(heat, grid, y, x, *x.shape, *tile, num_warps=warps)


@triton.jit
def sparse_rows(
    y: tl.tensor,
    starts: tl.tensor,
    columns: tl.tensor,
    values: tl.tensor,
    x: tl.tensor,
    width: tl.constexpr,
    step: tl.constexpr,
) -> None:
    row, across = tl.program_id(0), tl.arange(0, width)
    end = tl.load(starts + row + 1)
    total = tl.zeros((step, width), tl.float32)
    for first in range(tl.load(starts + row), end, step):
        at = first + tl.arange(0, step)[:, None]
        rows = tl.load(x + tl.load(columns + at, at < end, 0) * width + across[None, :], at < end, 0.0)
        total += tl.load(values + at, at < end, 0.0) * rows
    tl.store(y + row * width + across, tl.sum(total, 0))


def csr_matmul(tile: Tile, starts: Tensor, columns: Tensor, values: Tensor, x: Tensor, y: Tensor) -> Calls:
    for warps in (1, 4):
        yield call(sparse_rows, (len(y),), y, starts, columns, values, x, x.shape[1], *tile, num_warps=warps)


@triton.jit
def gravity(
    pull: tl.tensor, bodies: tl.tensor, count: tl.constexpr, targets: tl.constexpr, sources: tl.constexpr
) -> None:
    """The sums across threads wait until after the loop."""
    own = tl.program_id(0) * targets + tl.arange(0, targets)
    x, y, z = tl.load(bodies + own), tl.load(bodies + count + own), tl.load(bodies + 2 * count + own)
    along_x = tl.zeros((targets, sources), tl.float32)
    along_y, along_z = tl.zeros_like(along_x), tl.zeros_like(along_x)
    for first in range(0, count, sources):
        others = bodies + first + tl.arange(0, sources)[None, :]
        dx, dy = tl.load(others) - x[:, None], tl.load(others + count) - y[:, None]
        dz = tl.load(others + 2 * count) - z[:, None]
        inverse = tl.rsqrt(dx * dx + (dy * dy + (dz * dz + 0.01)))
        strength = tl.load(others + 3 * count) * inverse * inverse * inverse
        along_x += dx * strength
        along_y += dy * strength
        along_z += dz * strength
    tl.store(pull + own, tl.sum(along_x, 1))
    tl.store(pull + count + own, tl.sum(along_y, 1))
    tl.store(pull + 2 * count + own, tl.sum(along_z, 1))


def n_body(tile: Tile, bodies: Tensor, pull: Tensor) -> Calls:
    count = bodies.shape[1]
    for warps in (4, 8):
        yield call(gravity, (count // tile[0],), pull, bodies, count, *tile, num_warps=warps)


@triton.jit
def distances(
    c: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    m: tl.constexpr,
    n: tl.constexpr,
    features: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
    bk: tl.constexpr,
) -> None:
    """Unrolled outer differences, which need no sum across threads."""
    rows = tl.program_id(0) // (n // bn) * bm + tl.arange(0, bm)[:, None]
    columns = tl.program_id(0) % (n // bn) * bn + tl.arange(0, bn)[None, :]
    total = tl.zeros((bm, bn), tl.float32)
    for first in range(0, features, bk):
        for i in tl.static_range(bk):
            total += tl.abs(tl.load(a + (first + i) * m + rows) - tl.load(b + (first + i) * n + columns))
    tl.store(c + rows * n + columns, total)


def l1_distances(tile: Tile, a: Tensor, b: Tensor, c: Tensor) -> Calls:
    for warps in (2, 4):
        yield call(distances, (c.numel() // math.prod(tile[:2]),), c, a, b, *c.shape, len(a), *tile, num_warps=warps)
