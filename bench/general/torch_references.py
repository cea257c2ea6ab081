"""What each case of the suite `general` must compute, in plain PyTorch. A function takes the inputs by name.

Floats narrower than f32 arrive as f32.
"""

import torch
from torch import Tensor
from torch.nn import functional

Outputs = dict[str, Tensor]
EPSILON = 1e-5
EXPERT_BLOCK = SCALE_GROUP = 128


def matmul(a: Tensor, b: Tensor) -> Outputs:
    return {"c": a @ b}


tf32_matmul_kn = matmul


def tf32_matmul_nk(a: Tensor, b: Tensor) -> Outputs:
    return {"c": a @ b.T}


def expert_matmul(a: Tensor, weights: Tensor, tokens: Tensor, experts: Tensor) -> Outputs:
    blocks = zip(tokens.long().split(EXPERT_BLOCK), experts.tolist(), strict=True)
    return {"c": torch.cat([a[rows] @ weights[expert].T for rows, expert in blocks])}


def spread(scales: Tensor, axis: int, extent: int) -> Tensor:
    return scales.repeat_interleave(SCALE_GROUP, axis).narrow(axis, 0, extent)


def int4_matmul(a: Tensor, packed: Tensor, scales: Tensor) -> Outputs:
    numbers = torch.stack([packed % 16, packed // 16], 2).flatten(1).float() - 8
    return {"c": a @ (numbers * spread(scales, 1, a.shape[1])).T}


def linear_gelu(a: Tensor, b: Tensor, bias: Tensor) -> Outputs:
    return {"c": functional.gelu(a @ b.T + bias)}


def gated_matmul(a: Tensor, gate: Tensor, up: Tensor) -> Outputs:
    return {"c": functional.silu(a @ gate.T) * (a @ up.T)}


def int8_matmul(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> Outputs:
    return {"c": (a * a_scales[:, None]) @ (b * b_scales[:, None]).T}


def fp8_matmul(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> Outputs:
    n, k = b.shape
    return {"c": (a * spread(a_scales, 0, k).T) @ (b.T * spread(spread(b_scales, 0, k), 1, n))}


def split_k_matmul(a: Tensor, b: Tensor) -> Outputs:
    return {"c": a.T @ b}


def convolution(x: Tensor, weights: Tensor) -> Outputs:
    height, width = x.shape[1:3]
    padded = functional.pad(x, (0, 0, 1, 1, 1, 1))
    taps = [padded[:, i : i + height, j : j + width] @ weights[3 * i + j] for i in range(3) for j in range(3)]
    return {"y": torch.stack(taps).sum(0)}


def attention_gradients(q: Tensor, k: Tensor, v: Tensor, dy: Tensor, lse: Tensor, delta: Tensor) -> Outputs:
    scale = q.shape[2] ** -0.5
    dq, dk, dv = (torch.empty_like(q) for _ in range(3))
    for head in range(len(q)):
        p = (q[head] @ k[head].T * scale - lse[head, :, None]).exp().tril()
        ds = p * (dy[head] @ v[head].T - delta[head, :, None]) * scale
        dq[head], dk[head], dv[head] = ds @ k[head], ds.T @ q[head], p.T @ dy[head]
    return {"dq": dq, "dk": dk, "dv": dv}


attention_dk_dv = attention_dq = attention_gradients


def paged_decode(q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor) -> Outputs:
    y = torch.empty_like(q)
    for i, length in enumerate(lengths.tolist()):
        keys, values = (cache[table[i].long()].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (k, v))
        y[i] = (q[i] @ keys.mT * q.shape[3] ** -0.5).softmax(2) @ values
    return {"y": y}


def window_attention(q: Tensor, k: Tensor, v: Tensor, slopes: Tensor) -> Outputs:
    heads, length, size = q.shape
    at = torch.arange(length, device=q.device)
    distance = at[:, None] - at
    hidden = (distance < 0) | (distance >= length // 4)
    y = torch.empty_like(q)
    for head in range(heads):
        scores = q[head] @ k[head].T * size**-0.5 - slopes[head] * distance
        y[head] = scores.masked_fill(hidden, -torch.inf).softmax(1) @ v[head]
    return {"y": y}


def linear_attention(q: Tensor, k: Tensor, v: Tensor) -> Outputs:
    return {"y": torch.stack([(q[i] @ k[i].T).tril() @ v[i] for i in range(len(q))]) * q.shape[2] ** -0.5}


def bitonic_sort(x: Tensor) -> Outputs:
    return {"y": x.sort(1).values}


def rms_norm_backward(dy: Tensor, x: Tensor, weight: Tensor) -> Outputs:
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    y = x * (x.square().mean(1, keepdim=True) + EPSILON).rsqrt() * weight
    dx, dweight = torch.autograd.grad(y, (x, weight), dy)
    return {"dx": dx, "dweight": dweight}


def add_layer_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor) -> Outputs:
    total = x + residual
    return {"y": functional.layer_norm(total, weight.shape, weight, bias, EPSILON), "total": total}


def cross_entropy(logits: Tensor, labels: Tensor) -> Outputs:
    logits = logits.detach().requires_grad_()
    loss = functional.cross_entropy(logits, labels.long(), reduction="none")
    return {"loss": loss.detach(), "gradient": torch.autograd.grad(loss.sum(), logits)[0]}


def rope(x: Tensor, cosines: Tensor, sines: Tensor) -> Outputs:
    first, second = x.chunk(2, 2)
    cosines, sines = cosines[:, None], sines[:, None]
    return {"y": torch.cat([first * cosines - second * sines, second * cosines + first * sines], 2)}


def cumsum(x: Tensor) -> Outputs:
    return {"y": x.double().cumsum(1)}


def dropout(x: Tensor) -> Outputs:
    """Philox 4x32-10 with seed 7 and each element's position as its counter, at a rate of 1/8."""
    word = 0xFFFFFFFF
    c0 = torch.arange(len(x), device=x.device)
    c1 = c2 = c3 = torch.zeros_like(c0)
    for i in range(10):
        k0, k1 = (7 + i * 0x9E3779B9) & word, (i * 0xBB67AE85) & word
        p0, p1 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (p1 >> 32) & word ^ c1 ^ k0, p1 & word, (p0 >> 32) & word ^ c3 ^ k1, p0 & word
    return {"y": torch.where(c0 >= 1 << 29, x / 0.875, 0)}


def top_k(logits: Tensor) -> Outputs:
    values, places = logits.sort(dim=1, descending=True, stable=True)
    return {"weights": values[:, :8].softmax(1), "chosen": places[:, :8]}


def scatter_add(x: Tensor, targets: Tensor, sums: Tensor) -> Outputs:
    return {"sums": torch.zeros_like(sums).index_add_(0, targets.long(), x)}


def stencil(x: Tensor) -> Outputs:
    padded = functional.pad(x, (1,) * 6)
    around = sum(padded.roll(step, axis) for axis in range(3) for step in (-1, 1))
    return {"y": (0.4 * padded + 0.1 * around)[1:-1, 1:-1, 1:-1]}


def csr_matmul(starts: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Outputs:
    rows = torch.repeat_interleave(starts.diff().long())
    return {"y": torch.zeros_like(x).index_add_(0, rows, values[:, None] * x[columns.long()])}


def n_body(bodies: Tensor) -> Outputs:
    places, masses = bodies[:3], bodies[3]
    pulls = []
    for targets in places.split(1024, 1):
        apart = places[:, None, :] - targets[:, :, None]
        pulls.append((apart * (masses * (apart.square().sum(0) + 0.01).rsqrt() ** 3)).sum(2))
    return {"pull": torch.cat(pulls, 1)}


def l1_distances(a: Tensor, b: Tensor) -> Outputs:
    c = a.new_zeros(a.shape[1], b.shape[1])
    for left, right in zip(a, b, strict=True):
        c += (left[:, None] - right).abs()
    return {"c": c}


row_sort = bitonic_sort


def row_top_k(x: Tensor, y: Tensor) -> Outputs:
    return {"y": x.topk(y.shape[1]).values}


def tile_gather(x: Tensor, places: Tensor) -> Outputs:
    return {"y": x.gather(1, places.long())}


def histogram(x: Tensor, counts: Tensor) -> Outputs:
    return {"counts": x.bincount(minlength=len(counts))}


def segment_sum(x: Tensor, offsets: Tensor) -> Outputs:
    segments = torch.repeat_interleave(offsets.diff().long())
    return {"y": x.new_zeros(len(offsets) - 1, x.shape[1]).index_add_(0, segments, x)}


def segment_bias(x: Tensor, bias: Tensor, offsets: Tensor) -> Outputs:
    return {"y": x + bias.repeat_interleave(offsets.diff().long(), 0)}


def indexed_writes(x: Tensor, slots: Tensor) -> Outputs:
    return {"cache": torch.zeros_like(x).index_copy_(0, slots.long(), x)}
