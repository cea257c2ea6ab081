"""Prints PyTorch's gradients for the cases of rules_test.cpp and layers_test.cpp: a name, a count, then the numbers."""

import math
import sys
from collections.abc import Callable

try:
    import torch
    from torch import Tensor
    from torch.nn import functional
except ImportError:
    sys.exit(77)


def quarters(shape: tuple[int, ...], k: int) -> Tensor:
    i = torch.arange(math.prod(shape))
    return ((i * i + (3 + 2 * k) * i + k) % 11 % 9 - 4).double().reshape(shape) / 4


def show(name: str, function: Callable[..., Tensor], *shapes: tuple[int, ...]) -> None:
    inputs = [quarters(shape, 1 + k).requires_grad_() for k, shape in enumerate(shapes)]
    output = function(*inputs)
    gradients = torch.autograd.grad(output, inputs, quarters(output.shape, 0), materialize_grads=True)
    numbers = torch.cat([gradient.flatten() for gradient in gradients]).tolist()
    print(name, len(numbers), *numbers)


def shift_by_columns(x: Tensor, w: Tensor) -> Tensor:
    e = (x - x.amax(0, True)).exp()
    return w * e / e.sum(1, True)


def running_products(x: Tensor, w: Tensor) -> Tensor:
    return x.cumprod(1) * w + (1 / (w + 2)).flip(0).cumprod(0).flip(0) + (x * w).flip(1).cumprod(1).flip(1)


def recurrences(x: Tensor, w: Tensor) -> Tensor:
    states = [w[:, 0]]
    for step in range(1, 6):
        states.append(x[:, step] * states[-1] + w[:, step])
    return torch.stack(states, 1) * ((x + w.sum()).flip(0).cumsum(0).flip(0) - w.sum())


def sorts(x: Tensor, w: Tensor) -> Tensor:
    best = (x * w).sort(stable=True, dim=1, descending=True).values[:, :2].exp().sum(1, True)
    values, places = x.sort(stable=True, dim=1)
    return values * w + w.sort(stable=True, dim=0, descending=True).values * best * places


def traced_offsets(x: Tensor, w: Tensor) -> Tensor:
    result = w.clone()
    result[:2, 1:4] = x[1:, 2:5] * w[1:2, 3:]
    return result


def rope(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    (first, second), cosine, sine = x.chunk(2, 2), cosines[:, None], sines[:, None]
    return torch.cat([first * cosine - second * sine, second * cosine + first * sine], 2)


def stencil(x: Tensor) -> Tensor:
    weights = torch.tensor([[0, 1, 0], [1, 4, 1], [0, 1, 0]]).double() / 8
    return functional.conv2d(x[None], weights[None, None], padding=1)[0]


PLACES = torch.arange(3)[:, None] * torch.arange(6) % 4
RULES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "statistics": lambda x, w: (x - x.mean(1, True)) * (w.var(0, correction=0) + 1).rsqrt(),
    "cumsum": lambda x, w: (x * w).cumsum(1) * w.flip(0).cumsum(0).flip(0),
    "arithmetic": lambda x, w: -x * w + (2 - x) / (w + 2) + (x * w + x) + (x + 7.1).fmod(w + 3),
    "powers": lambda x, w: (x + 2) ** w + (x + 2).sqrt() * (w + 2).rsqrt(),
    "exponentials": lambda x, w: x.exp() * w.exp2() + (x * w).expm1() + (3 * x).sigmoid(),
    "logarithms": lambda x, w: (x + 2).log() * (w + 2).log2() + (x * w / 2).log1p(),
    "circular": lambda x, w: x.sin() * w.cos() + (x * w).tan() + x.atan2(w + 2),
    "inverse_circular": lambda x, w: (x / 2).asin() * (w / 2).acos() + (x * w).atan(),
    "hyperbolic": lambda x, w: x.sinh() * w.cosh() + (x * w).tanh(),
    "inverse_hyperbolic": lambda x, w: x.asinh() * (w + 3).acosh() + (x * w / 2).atanh(),
    "error_functions": lambda x, w: x.erf() * w.erfc(),
    "steps": lambda x, w: x * (w.floor() + w.ceil() + w.round() + x.sign()),
    "signs": lambda x, w: (x * w).copysign(w - 0.1) + x * (3.3 * w).trunc(),
    "casts": lambda x, w: x * (3 * w).int() + (w > 0),
    "choices": lambda x, w: x.maximum(w) + 2 * x.minimum(w) + torch.where(x < w, x * w, x.abs()),
    "sums": lambda x, w: x.exp().sum(0, True) * (x / (w + 2)).sum(1, True) + (x * w).sum(),
    "extremes": lambda x, w: (x - 2).amax(1, True) * w + (w + 2).amin(0, True) * x,
    "extreme_of_all": lambda x, w: (x - 2).amax() * w + (w + 2).amin(),
    "products": lambda x, w: x.prod(1, True) + w.prod(0, True) * x,
    "running_products": running_products,
    "recurrences": recurrences,
    "own_reductions": lambda x, w: w * x.logsumexp(1, True) + x * w.logsumexp(0, True),
    "extreme_numbers": lambda x, w: (x - 2)[:, [0, 1, 3, 4, 5]].amax(1, True) * w + (w + 2).amin(),
    "sorts": sorts,
    "softmax": lambda x, w: w * x.softmax(1),
    "shift_that_stays": lambda x, w: w * (x - x.amax(1, True)).exp(),
    "shift_by_columns": shift_by_columns,
    "matmuls": lambda x, w: x @ w.exp().T @ w + x,
    "matmul_of_quotients": lambda x, w: (x / (x * x).sum(1, True)) @ w.T @ w,
    "batches": lambda x, w: (w[:, None] @ (x[:, :, None] @ w[:, None]))[:, 0],
    "reshapes": lambda x, w: w * x.reshape(3, 2, 3).permute(2, 0, 1).reshape(3, 6),
    "flip_and_roll": lambda x, w: x.flip(1) * w.roll(2, 1) + x.roll(-1, 0),
    "parts": lambda x, w: w * torch.cat([x[:, 4:], x[:, :2] * x[:, 2:4], x[:, :2]], 1),
    "slices": lambda x, w: w * torch.cat([x[:, 1:5], w[:, [5, 2]]], 1),
    "traced_offsets": traced_offsets,
    "repeats": lambda x, w: w * x[:, :3].repeat_interleave(2, 1),
    "takes": lambda x, w: x.gather(1, PLACES) * w.gather(1, x.argmax(1, True)),
}
for rule, of_two in RULES.items():
    show(rule, of_two, (3, 6), (3, 6))

ROWS, ROW = (37, 11), (11,)
LABELS = torch.tensor([3, 10, 0, 8, 3])
show("rms_norm", lambda x, w: functional.rms_norm(x, ROW, w, 1e-5), ROWS, ROW)
show("layer_norm", lambda x, w, b: functional.layer_norm(x, ROW, w, b), ROWS, ROW, ROW)
show("row_softmax", lambda x: x.softmax(1), ROWS)
show("swiglu", lambda gate, up: functional.silu(gate) * up, ROWS, ROWS)
show("rope", rope, (5, 3, 8), (5, 4), (5, 4))
show("cross_entropy", lambda x: functional.cross_entropy(x, LABELS, reduction="none"), (5, 11))
show("stencil", stencil, ROWS)
show("linear", lambda x, w, b: functional.silu(functional.linear(x, w, b)), (19, 18), (21, 18), (21,))
