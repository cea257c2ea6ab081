"""Triton twins of the kernels in attention.hpp. They mask only the blocks that need it."""

import triton
import triton.language as tl
from torch import Tensor
from twin_calls import Calls, Tile, call, tma

SIZE = tl.constexpr(128)
SCALE = tl.constexpr(128**-0.5)
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def dk_dv_steps(
    key_sum: tl.tensor,
    value_sum: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    q: tl.tensor_descriptor,
    dy: tl.tensor_descriptor,
    lse: tl.tensor,
    delta: tl.tensor,
    key_at: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    bm: tl.constexpr,
    masked: tl.constexpr,
) -> tl.tuple:
    for start in range(begin, end, bm):
        at = tl.multiple_of(start, bm) + tl.arange(0, bm)
        query, above = q.load([start, 0]), dy.load([start, 0])
        p = tl.exp2(tl.dot(key, query.T) * (SCALE * LOG2_E) - (tl.load(lse + at) * LOG2_E)[None, :])
        if masked:
            p = tl.where(at[None, :] >= key_at[:, None], p, 0.0)
        dp = tl.dot(value, above.T)
        value_sum = tl.dot(p.to(q.dtype), above, value_sum)
        key_sum = tl.dot((p * (dp - tl.load(delta + at)[None, :])).to(q.dtype), query, key_sum)
    return key_sum, value_sum


@triton.jit
def dk_dv(
    dk: tl.tensor_descriptor,
    dv: tl.tensor_descriptor,
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    dy: tl.tensor_descriptor,
    lse: tl.tensor,
    delta: tl.tensor,
    length: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
) -> None:
    first = tl.program_id(1) * length + tl.program_id(0) * bn
    end = (tl.program_id(1) + 1) * length
    key, value, at = k.load([first, 0]), v.load([first, 0]), first + tl.arange(0, bn)
    keys, values = tl.zeros((bn, SIZE), tl.float32), tl.zeros((bn, SIZE), tl.float32)
    keys, values = dk_dv_steps(keys, values, key, value, q, dy, lse, delta, at, first, first + bn, bm, True)
    keys, values = dk_dv_steps(keys, values, key, value, q, dy, lse, delta, at, first + bn, end, bm, False)
    dk.store([first, 0], (keys * SCALE).to(dk.dtype))
    dv.store([first, 0], values.to(dv.dtype))


def attention_dk_dv(
    tile: Tile, q: Tensor, k: Tensor, v: Tensor, dy: Tensor, lse: Tensor, delta: Tensor, dk: Tensor, dv: Tensor
) -> Calls:
    (heads, length, size), (bm, bn) = q.shape, tile
    maps = [tma(x, rows, size) for x, rows in [(dk, bn), (dv, bn), (q, bm), (k, bn), (v, bn), (dy, bm)]]
    for stages in (2, 3):
        yield call(
            dk_dv, (length // bn, heads), *maps, lse, delta, length, *tile, num_warps=bn // 16, num_stages=stages
        )


@triton.jit
def dq_steps(
    total: tl.tensor,
    query: tl.tensor,
    above: tl.tensor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    lse: tl.tensor,
    delta: tl.tensor,
    query_at: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    bn: tl.constexpr,
    masked: tl.constexpr,
) -> tl.tensor:
    for start in range(begin, end, bn):
        key, value = k.load([start, 0]), v.load([start, 0])
        p = tl.exp2(tl.dot(query, key.T) * (SCALE * LOG2_E) - lse[:, None])
        if masked:
            p = tl.where(query_at[:, None] >= (start + tl.arange(0, bn))[None, :], p, 0.0)
        total = tl.dot((p * (tl.dot(above, value.T) - delta[:, None])).to(k.dtype), key, total)
    return total


@triton.jit
def dq_rows(
    dq: tl.tensor_descriptor,
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    dy: tl.tensor_descriptor,
    lse: tl.tensor,
    delta: tl.tensor,
    length: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
) -> None:
    """A head's longest rows go first."""
    begin = tl.program_id(1) * length
    first = begin + length - (tl.program_id(0) + 1) * bm
    query, above, at = q.load([first, 0]), dy.load([first, 0]), first + tl.arange(0, bm)
    logs, deltas = tl.load(lse + at) * LOG2_E, tl.load(delta + at)
    total = tl.zeros((bm, SIZE), tl.float32)
    total = dq_steps(total, query, above, k, v, logs, deltas, at, begin, first, bn, False)
    total = dq_steps(total, query, above, k, v, logs, deltas, at, first, first + bm, bn, True)
    dq.store([first, 0], (total * SCALE).to(dq.dtype))


def attention_dq(
    tile: Tile, q: Tensor, k: Tensor, v: Tensor, dy: Tensor, lse: Tensor, delta: Tensor, dq: Tensor
) -> Calls:
    (heads, length, size), (bm, bn) = q.shape, tile
    maps = [tma(x, rows, size) for x, rows in [(dq, bm), (q, bm), (k, bn), (v, bn), (dy, bm)]]
    for stages in (2, 3) if bn < 128 else (2,):
        yield call(
            dq_rows, (length // bm, heads), *maps, lse, delta, length, *tile, num_warps=bm // 16, num_stages=stages
        )


@triton.jit
def softmax_step(top: tl.tensor, total: tl.tensor, result: tl.tensor, scores: tl.tensor, values: tl.tensor) -> tl.tuple:
    """The scores are in units of log 2."""
    new_top = tl.maximum(top, tl.max(scores, 1))
    p, decay = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
    return new_top, total * decay + tl.sum(p, 1), tl.dot(p.to(values.dtype), values, result * decay[:, None])


@triton.jit
def paged(
    y: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    table: tl.tensor,
    lengths: tl.tensor,
    heads: tl.constexpr,
    group: tl.constexpr,
    pages: tl.constexpr,
    page_size: tl.constexpr,
    bn: tl.constexpr,
) -> None:
    head, sequence = tl.program_id(0), tl.program_id(1)
    rows, columns = tl.arange(0, 16)[:, None], tl.arange(0, SIZE)[None, :]
    own = ((sequence * heads + head) * group + rows) * SIZE + columns
    query, length = tl.load(q + own, rows < group, 0.0), tl.load(lengths + sequence)
    table += sequence * pages
    top, total = tl.full((16,), -1e30, tl.float32), tl.zeros((16,), tl.float32)
    result = tl.zeros((16, SIZE), tl.float32)
    for start in range(0, length, bn):
        at = start + tl.arange(0, bn)
        if bn <= page_size:
            page = tl.load(table + start // page_size)
        else:
            page = tl.load(table + at // page_size, at < length, 0)
        places = ((page * heads + head) * page_size + at % page_size)[:, None] * SIZE + columns
        scores = tl.where(at[None, :] < length, tl.dot(query, tl.load(k + places).T) * (SCALE * LOG2_E), -float("inf"))
        top, total, result = softmax_step(top, total, result, scores, tl.load(v + places))
    tl.store(y + own, (result / total[:, None]).to(y.dtype.element_ty), rows < group)


def paged_decode(tile: Tile, q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, y: Tensor) -> Calls:
    sequences, heads, group, _ = q.shape
    arguments = (y, q, k, v, table, lengths, heads, group, table.shape[1], k.shape[2], *tile)
    # The table's load takes half of the stages.
    for warps, stages in {16: [(4, 7)], 64: [(4, 5), (4, 7), (8, 5)], 128: [(4, 3), (4, 5), (8, 3)]}[tile[0]]:
        yield call(paged, (heads, sequences), *arguments, num_warps=warps, num_stages=stages)


@triton.jit
def window_steps(
    top: tl.tensor,
    total: tl.tensor,
    result: tl.tensor,
    query: tl.tensor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    slope: tl.tensor,
    first: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    window: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
    masked: tl.constexpr,
) -> tl.tuple:
    for start in range(begin, end, bn):
        # A row's own share of the distance does not change its softmax.
        at = start - first + tl.arange(0, bn)
        scores = tl.dot(query, k.load([start, 0]).T) * (SCALE * LOG2_E) + (slope * at.to(tl.float32))[None, :]
        if masked:
            distance = tl.arange(0, bm)[:, None] - at[None, :]
            scores = tl.where((distance >= 0) & (distance < window), scores, -float("inf"))
        top, total, result = softmax_step(top, total, result, scores, v.load([start, 0]))
    return top, total, result


@triton.jit
def windowed(
    y: tl.tensor_descriptor,
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    slopes: tl.tensor,
    length: tl.constexpr,
    window: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
) -> None:
    base = tl.program_id(1) * length
    first = base + length - (tl.program_id(0) + 1) * bm
    query, slope = q.load([first, 0]), tl.load(slopes + tl.program_id(1)) * LOG2_E
    edges = (tl.maximum(first - window, base), tl.maximum(first - window + bm, base), first, first + bm)
    top, total = tl.full((bm,), -1e30, tl.float32), tl.zeros((bm,), tl.float32)
    result = tl.zeros((bm, SIZE), tl.float32)
    for part in tl.static_range(3):
        top, total, result = window_steps(
            top, total, result, query, k, v, slope, first, edges[part], edges[part + 1], window, bm, bn, part != 1
        )
    y.store([first, 0], (result / total[:, None]).to(y.dtype))


def window_attention(tile: Tile, q: Tensor, k: Tensor, v: Tensor, slopes: Tensor, y: Tensor) -> Calls:
    (heads, length, size), (bm, bn) = q.shape, tile
    arguments = (tma(y, bm, size), tma(q, bm, size), tma(k, bn, size), tma(v, bn, size), slopes, length, length // 4)
    for stages in (2, 3):
        yield call(windowed, (length // bm, heads), *arguments, *tile, num_warps=bm // 16, num_stages=stages)


@triton.jit
def chunked(
    y: tl.tensor_descriptor,
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    length: tl.constexpr,
    chunk: tl.constexpr,
    bn: tl.constexpr,
) -> None:
    column, base = tl.program_id(0) * bn, tl.program_id(1) * length
    is_seen = tl.arange(0, chunk)[:, None] >= tl.arange(0, chunk)[None, :]
    state = tl.zeros((SIZE, bn), tl.float32)
    for start in range(base, base + length, chunk):
        query, key, value = q.load([start, 0]), k.load([start, 0]).T, v.load([start, column])
        scores = tl.where(is_seen, tl.dot(query, key), 0.0).to(q.dtype)
        result = tl.dot(scores, value, tl.dot(query, state.to(q.dtype)))
        y.store([start, column], (result * SCALE).to(y.dtype))
        state = tl.dot(key, value, state)


def linear_attention(tile: Tile, q: Tensor, k: Tensor, v: Tensor, y: Tensor) -> Calls:
    (heads, length, size), (chunk, bn) = q.shape, tile
    maps = (tma(y, chunk, bn), tma(q, chunk, size), tma(k, chunk, size), tma(v, chunk, bn))
    for warps, stages in [(4, 2), (4, 3), (8, 3)] if chunk < 128 else [(8, 1)]:
        yield call(chunked, (size // bn, heads), *maps, length, *tile, num_warps=warps, num_stages=stages)
