"""Triton twins of the kernels in rows.hpp."""

import triton
import triton.language as tl
from torch import Tensor
from twin_calls import Calls, Tile, call

EPSILON = tl.constexpr(1e-5)


@triton.jit
def own_rows(rows: tl.constexpr, width: tl.constexpr) -> tl.tensor:
    return (tl.program_id(0) * rows + tl.arange(0, rows))[:, None] * width + tl.arange(0, width)[None, :]


@triton.jit
def exchange(
    x: tl.tensor, rows: tl.constexpr, width: tl.constexpr, run: tl.constexpr, stride: tl.constexpr
) -> tl.tensor:
    groups: tl.constexpr = width // (2 * stride)
    pairs = x.reshape(rows, groups, 2, stride)
    descends = (tl.arange(0, groups) * (2 * stride) & run) != 0
    takes_high = descends[None, :, None, None] != (tl.arange(0, 2) == 1)[None, None, :, None]
    low, high = tl.min(pairs, 2, keep_dims=True), tl.max(pairs, 2, keep_dims=True)
    return tl.where(takes_high, high, low).reshape(rows, width)


@triton.jit
def sort_rows(y: tl.tensor, x: tl.tensor, log_width: tl.constexpr, rows: tl.constexpr, built_in: tl.constexpr) -> None:
    at = own_rows(rows, 1 << log_width)
    values = tl.load(x + at)
    if built_in:
        values = tl.sort(values, 1)
    else:
        for run in tl.static_range(1, log_width + 1):
            for step in tl.static_range(run):
                values = exchange(values, rows, 1 << log_width, 1 << run, 1 << (run - 1 - step))
    tl.store(y + at, values)


def bitonic_sort(tile: Tile, x: Tensor, y: Tensor) -> Calls:
    (rows,), log_width = tile, x.shape[1].bit_length() - 1
    for built_in, warps in [(True, rows), (False, rows), (False, 4 if rows == 1 else 8)]:
        yield call(sort_rows, (len(x) // rows,), y, x, log_width, rows, built_in=built_in, num_warps=warps)


@triton.jit
def rms_norm_bands(
    dx: tl.tensor,
    dweight: tl.tensor,
    dy: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    width: tl.constexpr,
    band: tl.constexpr,
    stages: tl.constexpr,
) -> None:
    columns = tl.arange(0, width)
    scale = tl.load(weight + columns).to(tl.float32)
    share = tl.zeros((width,), tl.float32)
    for i in tl.range(band, num_stages=stages):
        at = (tl.program_id(0) * band + i) * width + columns
        given, above = tl.load(x + at).to(tl.float32), tl.load(dy + at).to(tl.float32)
        inverse = tl.rsqrt(tl.sum(given * given) * (1 / width) + EPSILON)
        pull = tl.sum(above * scale * given) * (1 / width) * inverse * inverse
        tl.store(dx + at, ((above * scale - given * pull) * inverse).to(dx.dtype.element_ty))
        share += above * given * inverse
    tl.atomic_add(dweight + columns, share, sem="relaxed")


def rms_norm_backward(tile: Tile, dy: Tensor, x: Tensor, weight: Tensor, dx: Tensor, dweight: Tensor) -> Calls:
    arguments = (dx, dweight, dy, x, weight, x.shape[1], *tile)
    for warps, stages in [(8, 1), (8, 3), (16, 4)]:
        yield call(rms_norm_bands, (len(x) // tile[0],), *arguments, stages=stages, num_warps=warps)


@triton.jit
def layer_norm_rows(
    y: tl.tensor,
    total: tl.tensor,
    x: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    width: tl.constexpr,
    rows: tl.constexpr,
) -> None:
    at, columns = own_rows(rows, width), tl.arange(0, width)[None, :]
    sums = tl.load(x + at).to(tl.float32) + tl.load(residual + at).to(tl.float32)
    tl.store(total + at, sums.to(total.dtype.element_ty))
    centred = sums - tl.sum(sums, 1, keep_dims=True) * (1 / width)
    inverse = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) * (1 / width) + EPSILON)
    result = centred * inverse * tl.load(weight + columns).to(tl.float32) + tl.load(bias + columns).to(tl.float32)
    tl.store(y + at, result.to(y.dtype.element_ty))


def add_layer_norm(
    tile: Tile, x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, y: Tensor, total: Tensor
) -> Calls:
    arguments = (y, total, x, residual, weight, bias, x.shape[1], *tile)
    for warps in (tile[0], 4 * tile[0]):
        yield call(layer_norm_rows, (len(x) // tile[0],), *arguments, num_warps=warps)


@triton.jit
def loss_rows(
    loss: tl.tensor,
    gradient: tl.tensor,
    logits: tl.tensor,
    labels: tl.tensor,
    classes: tl.constexpr,
    chunk: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    logits += row * classes
    top, total = -float("inf"), 0.0
    for start in range(0, classes, chunk):
        at = start + tl.arange(0, chunk)
        x = tl.load(logits + at, at < classes, -float("inf"), eviction_policy="evict_last").to(tl.float32)
        new_top = tl.maximum(top, tl.max(x))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(x - new_top))
        top = new_top
    lse, label = top + tl.log(total), tl.load(labels + row)
    tl.store(loss + row, lse - tl.load(logits + label).to(tl.float32))
    for start in range(0, classes, chunk):
        at = start + tl.arange(0, chunk)
        p = tl.exp(tl.load(logits + at, at < classes, 0.0, eviction_policy="evict_first").to(tl.float32) - lse)
        result = tl.where(at == label, p - 1, p).to(gradient.dtype.element_ty)
        tl.store(gradient + row * classes + at, result, at < classes)


def cross_entropy(tile: Tile, logits: Tensor, labels: Tensor, loss: Tensor, gradient: Tensor) -> Calls:
    for warps in (4, 8) if tile[0] <= 2048 else (16, 32):
        yield call(loss_rows, (len(loss),), loss, gradient, logits, labels, logits.shape[1], *tile, num_warps=warps)


@triton.jit
def turn(
    y: tl.tensor,
    x: tl.tensor,
    cosines: tl.tensor,
    sines: tl.tensor,
    heads: tl.constexpr,
    half: tl.constexpr,
    bt: tl.constexpr,
    bh: tl.constexpr,
) -> None:
    token = (tl.program_id(0) // (heads // bh) * bt + tl.arange(0, bt))[:, None, None]
    head = (tl.program_id(0) % (heads // bh) * bh + tl.arange(0, bh))[None, :, None]
    column = tl.arange(0, half)[None, None, :]
    at = (token * heads + head) * (2 * half) + column
    first, second = tl.load(x + at).to(tl.float32), tl.load(x + at + half).to(tl.float32)
    cosine, sine = tl.load(cosines + token * half + column), tl.load(sines + token * half + column)
    tl.store(y + at, (first * cosine - second * sine).to(y.dtype.element_ty))
    tl.store(y + at + half, (second * cosine + first * sine).to(y.dtype.element_ty))


def rope(tile: Tile, x: Tensor, cosines: Tensor, sines: Tensor, y: Tensor) -> Calls:
    tokens, heads, size = x.shape
    grid = (tokens * heads // (tile[0] * tile[1]),)
    for warps in (4, 8):
        yield call(turn, grid, y, x, cosines, sines, heads, size // 2, *tile, num_warps=warps)


@triton.jit
def scan_rows(
    y: tl.tensor, x: tl.tensor, width: tl.constexpr, rows: tl.constexpr, chunk: tl.constexpr, stages: tl.constexpr
) -> None:
    at = (tl.program_id(0) * rows + tl.arange(0, rows))[:, None] * width + tl.arange(0, chunk)[None, :]
    carry = tl.zeros((rows, 1), tl.float32)
    for start in tl.range(0, width, chunk, num_stages=stages):
        values = tl.load(x + at + start)
        tl.store(y + at + start, tl.cumsum(values, 1) + carry)
        carry += tl.sum(values, 1, keep_dims=True)


def cumsum(tile: Tile, x: Tensor, y: Tensor) -> Calls:
    for warps, stages in [(4, 1), (8, 1), (4, 3)]:
        yield call(scan_rows, (len(x) // tile[0],), y, x, x.shape[1], *tile, stages=stages, num_warps=warps)


@triton.jit
def drop(y: tl.tensor, x: tl.tensor, seed: int, rate: float, count: tl.constexpr) -> None:
    at = tl.program_id(0) * count + tl.arange(0, count)
    is_kept = (tl.randint(seed, at).to(tl.uint32, bitcast=True) >> 8).to(tl.float32) * 2.0**-24 >= rate
    result = tl.where(is_kept, tl.load(x + at).to(tl.float32) * (1 / (1 - rate)), 0.0)
    tl.store(y + at, result.to(y.dtype.element_ty))


def dropout(tile: Tile, x: Tensor, y: Tensor) -> Calls:
    for warps in (4, 8):
        yield call(drop, (len(x) // tile[0],), y, x, 7, 0.125, *tile, num_warps=warps)


@triton.jit
def select(
    weights: tl.tensor,
    chosen: tl.tensor,
    logits: tl.tensor,
    experts: tl.constexpr,
    count: tl.constexpr,
    rows: tl.constexpr,
) -> None:
    rest = tl.load(logits + own_rows(rows, experts))
    columns = tl.arange(0, experts)[None, :]
    values, places = tl.zeros((rows, count), tl.float32), tl.zeros((rows, count), tl.int32)
    for i in tl.static_range(count):
        # Two plain reductions take fewer instructions than one of pairs.
        top = tl.max(rest, 1, keep_dims=True)
        place = tl.min(tl.where(rest == top, columns, experts), 1, keep_dims=True)
        is_slot = tl.arange(0, count)[None, :] == i
        values, places = tl.where(is_slot, top, values), tl.where(is_slot, place, places)
        rest = tl.where(columns == place, -float("inf"), rest)
    p = tl.exp(values - tl.max(values, 1, keep_dims=True))
    tl.store(weights + own_rows(rows, count), p / tl.sum(p, 1, keep_dims=True))
    tl.store(chosen + own_rows(rows, count), places)


def top_k(tile: Tile, logits: Tensor, weights: Tensor, chosen: Tensor) -> Calls:
    arguments = (weights, chosen, logits, logits.shape[1], weights.shape[1], *tile)
    for warps in (tile[0] // 8, tile[0] // 2):
        yield call(select, (len(logits) // tile[0],), *arguments, num_warps=warps)
