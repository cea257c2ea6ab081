"""Backward passes that vjp derives from the plain forward kernels of layers.hpp, beside those of torch.compile."""

from collections.abc import Sequence

import torch
from races import Cases, Function, Race, Setup, backward_of, bytes_of, compiled, gradients_of
from tegula.torch import custom_op
from torch import Tensor
from torch.nn import functional

TOKENS = 16384
SOURCE = """
#include "layers.hpp"
namespace layers = tests::gradients::layers;
using T = tg::bf16;
using Y = tg::TensorView<T>;
using X = tg::TensorView<const T>;

tg::Launch launch({parameters}) {{ return layers::launch<layers::{kernel}<T>>({arguments}); }}
"""


def operator(kernel: str, parameters: str, arguments: str, allocate: Function) -> Function:
    return custom_op(f"races::{kernel}", SOURCE.format(kernel=kernel, parameters=parameters, arguments=arguments))(
        allocate
    )


def like_one(x: Tensor) -> Tensor:
    return torch.empty_like(x)


def like_first_of_two(x: Tensor, second: Tensor) -> Tensor:
    return torch.empty_like(x)


def like_first_of_three(x: Tensor, second: Tensor, third: Tensor) -> Tensor:
    return torch.empty_like(x)


def race(ours: Function, plain: Function, inputs: Sequence[Tensor], above: Tensor, flops: float = 0) -> Race:
    """Both sides run through autograd, and allocate their gradients."""
    work, gradients = backward_of(ours, above, *inputs), list[Tensor]()

    def run() -> None:
        results = work()
        assert isinstance(results, tuple)
        gradients[:] = results

    peers = {"torch.compile": lambda: backward_of(compiled(plain), above, *inputs)}
    expected = gradients_of(plain, above, *inputs)
    return Race(run, gradients, expected, peers, flops=flops, bytes=above.nbytes + 2 * bytes_of(*inputs))


def rms_norm(setup: Setup) -> Race:
    x = setup.normal(*setup.pick((TOKENS, 4096), (9, 40)))
    ours = operator("rms_norm", "Y y, X x, X weight", "y.partition({1, y.extent(1)}), x, weight", like_first_of_two)
    inputs = [x, setup.normal(x.shape[1])]
    return race(ours, lambda v, weight: functional.rms_norm(v, weight.shape, weight, 1e-5), inputs, torch.randn_like(x))


def layer_norm(setup: Setup) -> Race:
    x = setup.normal(*setup.pick((TOKENS, 4096), (9, 40)))
    ours = operator("layer_norm", "Y y, X x, X w, X b", "y.partition({1, y.extent(1)}), x, w, b", like_first_of_three)
    inputs = [x, setup.normal(x.shape[1]), setup.normal(x.shape[1])]
    return race(ours, lambda v, w, b: functional.layer_norm(v, w.shape, w, b), inputs, torch.randn_like(x))


def softmax(setup: Setup) -> Race:
    x = setup.normal(*setup.pick((TOKENS, 4096), (3, 21)))
    ours = operator("softmax", "Y y, X x", "y.partition({1, y.extent(1)}), x", like_one)
    return race(ours, lambda rows: rows.softmax(-1), [x], torch.randn_like(x))


def swiglu(setup: Setup) -> Race:
    gate, up, above = (setup.normal(*setup.pick((TOKENS, 12288), (3, 21))) for _ in range(3))
    ours = operator("swiglu", "Y y, X gate, X up", "y.partition({1, 2048}), gate, up", like_first_of_two)
    return race(ours, lambda g, u: functional.silu(g) * u, [gate, up], above)


def rope(setup: Setup) -> Race:
    tokens, heads, size = setup.pick((TOKENS, 32, 128), (5, 3, 8))
    x, angles = setup.normal(tokens, heads, size), setup.normal(tokens, size // 2, spread=3)
    cosines, sines = angles.cos(), angles.sin()
    ours = operator("rope", "Y y, X x, X c, X s", "y.partition({1, 16, y.extent(2)}), x, c, s", like_first_of_three)

    def plain(v: Tensor) -> Tensor:
        (first, second), c, s = v.chunk(2, -1), cosines[:, None], sines[:, None]
        return torch.cat([first * c - second * s, second * c + first * s], -1)

    return race(lambda v: ours(v, cosines, sines), plain, [x], torch.randn_like(x))


def cross_entropy(setup: Setup) -> Race:
    def losses(logits: Tensor, labels: Tensor) -> Tensor:
        return logits.new_empty(labels.shape, dtype=torch.float32)

    rows, classes = setup.pick((4096, 151936), (5, 37))
    labels = setup.integers(classes, rows, dtype=torch.int32)
    parameters = "tg::TensorView<float> y, X logits, tg::TensorView<const int> labels"
    ours = operator("cross_entropy", parameters, "y.partition({1}), logits, labels, 4096", losses)
    return race(
        lambda x: ours(x, labels),
        lambda x: functional.cross_entropy(x.float(), labels.long(), reduction="none"),
        [setup.normal(rows, classes)],
        setup.normal(rows, dtype=torch.float32),
    )


def stencil(setup: Setup) -> Race:
    def plain(heat: Tensor) -> Tensor:
        wide = functional.pad(heat, (1, 1, 1, 1))
        return heat + 0.125 * (wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:] - 4 * heat)

    x = setup.normal(*setup.pick((8192, 8192), (7, 21)))
    return race(operator("stencil", "Y y, X x", "y.partition({4, 512}), x", like_one), plain, [x], torch.randn_like(x))


def linear(setup: Setup) -> Race:
    def product(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return x.new_empty(x.shape[0], weight.shape[0])

    rows, columns, depth = setup.pick((8192, 4096, 4096), (19, 21, 18))
    inputs = [setup.normal(rows, depth), setup.normal(columns, depth, spread=depth**-0.5), setup.normal(columns)]
    tile = setup.pick("{128, 256}", "{16, 16}")
    ours = operator("linear", "Y y, X x, X weight, X bias", f"y.partition({tile}), x, weight, bias, 64", product)
    above, flops = setup.normal(rows, columns), 4.0 * rows * columns * depth
    return race(ours, lambda *tensors: functional.silu(functional.linear(*tensors)), inputs, above, flops)


def cases() -> Cases:
    for case in (rms_norm, layer_norm, softmax, swiglu, rope, cross_entropy, stencil, linear):
        yield case.__name__, case
