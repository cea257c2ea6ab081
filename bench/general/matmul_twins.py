"""Triton twins of the kernels in matmuls.hpp."""

import triton
import triton.language as tl
from torch import Tensor
from twin_calls import Calls, Card, Tile, call, tma


@triton.jit
def corner(tile: tl.tensor, m: tl.constexpr, n: tl.constexpr, bm: tl.constexpr, bn: tl.constexpr) -> tl.tuple:
    """Tiles go in bands of 8 rows, so that those in flight share their operands through L2."""
    row, column = tl.swizzle2d(tile // (n // bn), tile % (n // bn), m // bm, n // bn, 8)
    return row * bm, column * bn


@triton.jit
def block(
    x: tl.tensor, row: tl.tensor, column: tl.tensor, stride: tl.constexpr, rows: tl.constexpr, columns: tl.constexpr
) -> tl.tensor:
    return x + (row + tl.arange(0, rows))[:, None] * stride + (column + tl.arange(0, columns))[None, :]


@triton.jit
def turns(tiles: tl.constexpr, persistent: tl.constexpr) -> tl.tensor:
    """How many tiles a program takes. A constant 1 removes the loop, so that the result reuses the stages' memory."""
    return tl.cdiv(tiles - tl.program_id(0), tl.num_programs(0)) if persistent else 1


def grid_of(c: Tensor, tile: Tile, persistent: bool = False) -> tuple[int]:
    tiles = c.numel() // (tile[0] * tile[1])
    return (min(tiles, Card.multiprocessors) if persistent else tiles,)


def schedules(tile: Tile) -> list[tuple[bool, int, int]]:
    """Whether to persist, the warps and the stages, for stages of 128 bytes a row and a 16-bit result."""
    if tile[0] * tile[1] > 128 * 128:
        return [(True, 8, 3), (False, 8, 4)]
    return [(True, 8, 5), (False, 4, 3), (False, 8, 3)]


@triton.jit
def by_pointers(
    c: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
    bk: tl.constexpr,
) -> None:
    row, column = corner(tl.program_id(0), m, n, bm, bn)
    left, right = block(a, row, 0, k, bm, bk), block(b, 0, column, n, bk, bn)
    total = tl.zeros((bm, bn), c.dtype.element_ty)
    for _ in range(k // bk):
        total = tl.dot(tl.load(left), tl.load(right), total, input_precision="ieee", out_dtype=c.dtype.element_ty)
        left += bk
        right += bk * n
    tl.store(block(c, row, column, n, bm, bn), total)


def matmul(tile: Tile, a: Tensor, b: Tensor, c: Tensor) -> Calls:
    for warps, stages in [(4, 3), (8, 3), (8 if tile[0] * tile[1] >= 128 * 128 else 4, 4)]:
        yield call(by_pointers, grid_of(c, tile), c, a, b, *c.shape, len(b), *tile, num_warps=warps, num_stages=stages)


@triton.jit
def tf32_by_tma(
    c: tl.tensor,
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
    bk: tl.constexpr,
    b_is_nk: tl.constexpr,
    swapped: tl.constexpr,
    persistent: tl.constexpr,
) -> None:
    """Triton truncates to tf32, where a cast rounds. Only wgmma's left operand may be K x N, hence `swapped`."""
    for turn in tl.range(turns((m // bm) * (n // bn), persistent), flatten=persistent):
        tile = tl.program_id(0) + turn * tl.num_programs(0)
        row, column = corner(tile, m, n, bm, bn)
        total = tl.zeros((bn, bm) if swapped else (bm, bn), tl.float32)
        for step in range(k // bk):
            left = a.load([row, step * bk])
            if b_is_nk:
                total = tl.dot(left, b.load([column, step * bk]).T, total, input_precision="tf32")
            elif swapped:
                total = tl.dot(b.load([step * bk, column]).T, left.T, total, input_precision="tf32")
            else:
                total = tl.dot(left, b.load([step * bk, column]), total, input_precision="tf32")
        tl.store(block(c, row, column, n, bm, bn), total.T if swapped else total)


def tf32_matmul_nk(tile: Tile, a: Tensor, b: Tensor, c: Tensor) -> Calls:
    bm, bn, bk = tile
    arguments = (c, tma(a, bm, bk), tma(b, bn, bk), *c.shape, a.shape[1], *tile, True, False)
    for persistent, warps, stages in schedules(tile):
        grid = grid_of(c, tile, persistent)
        yield call(tf32_by_tma, grid, *arguments, persistent=persistent, num_warps=warps, num_stages=stages)


def tf32_matmul_kn(tile: Tile, a: Tensor, b: Tensor, c: Tensor) -> Calls:
    bm, bn, bk = tile
    arguments = (c, tma(a, bm, bk), tma(b, bk, bn), *c.shape, a.shape[1], *tile, False)
    for swapped, stages in [(True, 3), (True, 4), (False, 3)]:
        yield call(
            tf32_by_tma, grid_of(c, tile), *arguments, swapped=swapped, persistent=False, num_warps=8, num_stages=stages
        )


@triton.jit
def experts_by_token(
    c: tl.tensor_descriptor,
    a: tl.tensor,
    weights: tl.tensor_descriptor,
    tokens: tl.tensor,
    experts: tl.tensor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
    bk: tl.constexpr,
) -> None:
    row, column = corner(tl.program_id(0), m, n, bm, bn)
    left = a + tl.load(tokens + row + tl.arange(0, bm))[:, None] * k + tl.arange(0, bk)[None, :]
    first = tl.load(experts + row // 128) * n + column
    total = tl.zeros((bm, bn), tl.float32)
    for step in range(k // bk):
        total = tl.dot(tl.load(left), weights.load([first, step * bk]).T, total)
        left += bk
    c.store([row, column], total.to(c.dtype))


def expert_matmul(tile: Tile, a: Tensor, weights: Tensor, tokens: Tensor, experts: Tensor, c: Tensor) -> Calls:
    bm, bn, bk = tile
    arguments = (tma(c, bm, bn), a, tma(weights, bn, bk), tokens, experts, *c.shape, a.shape[1], *tile)
    for warps, stages in [(8, 3), (8, 4)] if bm * bn > 128 * 128 else [(4, 3), (8, 3), (8, 5)]:
        yield call(experts_by_token, grid_of(c, tile), *arguments, num_warps=warps, num_stages=stages)


@triton.jit
def int4_unpacked(
    c: tl.tensor,
    a: tl.tensor,
    packed: tl.tensor,
    scales: tl.tensor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
    bk: tl.constexpr,
    swapped: tl.constexpr,
) -> None:
    """With `swapped`, the weights are the left operand, which wgmma can take from registers."""
    row, column = corner(tl.program_id(0), m, n, bm, bn)
    left, right = block(a, row, 0, k, bm, bk), block(packed, column, 0, k // 2, bn, bk // 2)
    scales += (column + tl.arange(0, bn)) * (k // 128)
    total = tl.zeros((bn, bm) if swapped else (bm, bn), tl.float32)
    for step in range(k // bk):
        pairs = tl.load(right)
        numbers = tl.interleave(pairs & 15, pairs >> 4)
        # 0x6400 + x is the f16 1024 + x, which spares a conversion.
        centred = (numbers.to(tl.uint16) | 0x6400).to(tl.float16, bitcast=True) - 1032
        weights = centred * tl.load(scales + step * bk // 128)[:, None]
        if swapped:
            total = tl.dot(weights, tl.load(left).T, total)
        else:
            total = tl.dot(tl.load(left), weights.T, total)
        left += bk
        right += bk // 2
    tl.store(block(c, row, column, n, bm, bn), (total.T if swapped else total).to(tl.float16))


def int4_matmul(tile: Tile, a: Tensor, packed: Tensor, scales: Tensor, c: Tensor) -> Calls:
    arguments = (c, a, packed, scales, *c.shape, a.shape[1], *tile)
    many = 8 if tile[0] > 16 else 4
    for swapped, warps, stages in [
        (True, many, 4),
        (True, 4 if tile[0] * tile[1] == 128 * 128 else many, 3 if many == 8 else 6),
        (False, many, 4),
    ]:
        yield call(int4_unpacked, grid_of(c, tile), *arguments, swapped=swapped, num_warps=warps, num_stages=stages)


@triton.jit
def with_gelu(
    c: tl.tensor_descriptor,
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    bias: tl.tensor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
    bk: tl.constexpr,
    persistent: tl.constexpr,
) -> None:
    for turn in tl.range(turns((m // bm) * (n // bn), persistent), flatten=persistent):
        tile = tl.program_id(0) + turn * tl.num_programs(0)
        row, column = corner(tile, m, n, bm, bn)
        total = tl.zeros((bm, bn), tl.float32)
        for step in range(k // bk):
            total = tl.dot(a.load([row, step * bk]), b.load([column, step * bk]).T, total)
        x = total + tl.load(bias + column + tl.arange(0, bn)).to(tl.float32)[None, :]
        c.store([row, column], (0.5 * x * (1 + tl.erf(x * 0.7071067811865476))).to(c.dtype))


def linear_gelu(tile: Tile, a: Tensor, b: Tensor, bias: Tensor, c: Tensor) -> Calls:
    bm, bn, bk = tile
    arguments = (tma(c, bm, bn), tma(a, bm, bk), tma(b, bn, bk), bias, *c.shape, a.shape[1], *tile)
    for persistent, warps, stages in schedules(tile):
        grid = grid_of(c, tile, persistent)
        yield call(with_gelu, grid, *arguments, persistent=persistent, num_warps=warps, num_stages=stages)


@triton.jit
def gated(
    c: tl.tensor_descriptor,
    a: tl.tensor_descriptor,
    gate: tl.tensor_descriptor,
    up: tl.tensor_descriptor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
    bk: tl.constexpr,
    persistent: tl.constexpr,
) -> None:
    for turn in tl.range(turns((m // bm) * (n // bn), persistent), flatten=persistent):
        tile = tl.program_id(0) + turn * tl.num_programs(0)
        row, column = corner(tile, m, n, bm, bn)
        gates, ups = tl.zeros((bm, bn), tl.float32), tl.zeros((bm, bn), tl.float32)
        for step in range(k // bk):
            left = a.load([row, step * bk])
            gates = tl.dot(left, gate.load([column, step * bk]).T, gates)
            ups = tl.dot(left, up.load([column, step * bk]).T, ups)
        c.store([row, column], (gates / (1 + tl.exp(-gates)) * ups).to(c.dtype))


def gated_matmul(tile: Tile, a: Tensor, gate: Tensor, up: Tensor, c: Tensor) -> Calls:
    bm, bn, bk = tile
    arguments = (tma(c, bm, bn), tma(a, bm, bk), tma(gate, bn, bk), tma(up, bn, bk), *c.shape, a.shape[1], *tile)
    for persistent, warps, stages in schedules((bm, 2 * bn)):
        grid = grid_of(c, tile, persistent)
        yield call(gated, grid, *arguments, persistent=persistent, num_warps=warps, num_stages=stages)


@triton.jit
def int8_scaled(
    c: tl.tensor_descriptor,
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    a_scales: tl.tensor,
    b_scales: tl.tensor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
    bk: tl.constexpr,
    persistent: tl.constexpr,
) -> None:
    for turn in tl.range(turns((m // bm) * (n // bn), persistent), flatten=persistent):
        tile = tl.program_id(0) + turn * tl.num_programs(0)
        row, column = corner(tile, m, n, bm, bn)
        total = tl.zeros((bm, bn), tl.int32)
        for step in range(k // bk):
            total = tl.dot(a.load([row, step * bk]), b.load([column, step * bk]).T, total, out_dtype=tl.int32)
        of_rows, of_columns = tl.load(a_scales + row + tl.arange(0, bm)), tl.load(b_scales + column + tl.arange(0, bn))
        c.store([row, column], (total.to(tl.float32) * of_rows[:, None] * of_columns[None, :]).to(c.dtype))


def int8_matmul(tile: Tile, a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, c: Tensor) -> Calls:
    bm, bn, bk = tile
    arguments = (tma(c, bm, bn), tma(a, bm, bk), tma(b, bn, bk), a_scales, b_scales, *c.shape, a.shape[1], *tile)
    for persistent, warps, stages in schedules(tile):
        grid = grid_of(c, tile, persistent)
        yield call(int8_scaled, grid, *arguments, persistent=persistent, num_warps=warps, num_stages=stages)


@triton.jit
def fp8_scaled(
    c: tl.tensor_descriptor,
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    a_scales: tl.tensor,
    b_scales: tl.tensor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
    bk: tl.constexpr,
) -> None:
    row, column = corner(tl.program_id(0), m, n, bm, bn)
    total = tl.zeros((bm, bn), tl.float32)
    for step in range(k // bk):
        scale = tl.load(a_scales + step * m + row + tl.arange(0, bm)) * tl.load(
            b_scales + step * (n // 128) + column // 128
        )
        total += tl.dot(a.load([row, step * bk]), b.load([column, step * bk]).T) * scale[:, None]
    c.store([row, column], total.to(c.dtype))


def fp8_matmul(tile: Tile, a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, c: Tensor) -> Calls:
    bm, bn, bk = tile
    arguments = (tma(c, bm, bn), tma(a, bm, bk), tma(b, bn, bk), a_scales, b_scales, *c.shape, a.shape[1], *tile)
    for stages in (3, 4):
        yield call(fp8_scaled, grid_of(c, tile), *arguments, num_warps=bm // 16, num_stages=stages)


@triton.jit
def split_k(
    c: tl.tensor,
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
    bk: tl.constexpr,
) -> None:
    row, column = corner(tl.program_id(0), m, n, bm, bn)
    total = tl.zeros((bm, bn), tl.float32)
    for step in range(tl.program_id(1), k // bk, tl.num_programs(1)):
        total = tl.dot(a.load([step * bk, row]).T, b.load([step * bk, column]), total)
    tl.atomic_add(block(c, row, column, n, bm, bn), total, sem="relaxed")


def split_k_matmul(tile: Tile, a: Tensor, b: Tensor, c: Tensor) -> Calls:
    bm, bn, bk = tile
    arguments = (c, tma(a, bk, bm), tma(b, bk, bn), *c.shape, len(a), *tile)
    for warps, stages in [(8, 3), (8, 4)] if bm * bn > 128 * 128 else [(4, 3), (8, 3)]:
        yield call(split_k, (*grid_of(c, tile), 8), *arguments, num_warps=warps, num_stages=stages)


@triton.jit
def implicit_matmul(
    y: tl.tensor_descriptor,
    x: tl.tensor_descriptor,
    weights: tl.tensor_descriptor,
    images: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    filters: tl.constexpr,
    channels: tl.constexpr,
    bh: tl.constexpr,
    bw: tl.constexpr,
    bn: tl.constexpr,
    bk: tl.constexpr,
    persistent: tl.constexpr,
) -> None:
    """TMA fills the border with zeros."""
    across: tl.constexpr = width // bw
    down: tl.constexpr = height // bh
    deep: tl.constexpr = filters // bn
    for turn in tl.range(turns(images * down * across * deep, persistent), flatten=persistent):
        tile = tl.program_id(0) + turn * tl.num_programs(0)
        first, column = tile % deep * bn, tile // deep % across * bw
        row, image = tile // (deep * across) % down * bh, tile // (deep * across * down)
        total = tl.zeros((bh * bw, bn), tl.float32)
        for step in range(9 * channels // bk):
            tap = step // (channels // bk)
            patch = x.load([image, row + tap // 3 - 1, column + tap % 3 - 1, step % (channels // bk) * bk])
            total = tl.dot(patch.reshape(bh * bw, bk), weights.load([step * bk, first]), total)
        y.store([image, row, column, first], total.to(y.dtype).reshape(1, bh, bw, bn))


def convolution(tile: Tile, x: Tensor, weights: Tensor, y: Tensor) -> Calls:
    bh, bw, bn, bk = tile
    arguments = (tma(y, 1, bh, bw, bn), tma(x, 1, bh, bw, bk), tma(weights, bk, bn), *y.shape, x.shape[3], *tile)
    for persistent, warps, stages in schedules((bh * bw, bn)):
        grid = grid_of(y, (bh * bw, bn), persistent)
        yield call(implicit_matmul, grid, *arguments, persistent=persistent, num_warps=warps, num_stages=stages)
