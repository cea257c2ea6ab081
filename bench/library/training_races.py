"""The backward passes other than attention's, the losses and the optimiser, beside Liger and torch.compile."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import tegula
import torch
from races import Cases, Function, Race, Setup, backward_of, bytes_of, compiled, gradients_of, leaves
from timing import Work
from torch import Tensor
from torch.nn import functional

TOKENS = 16384


def liger(module: str, name: str) -> Any:  # noqa: ANN401
    return getattr(import_module(f"liger_kernel.{module}"), name)


def backward_race(
    ours: Callable[..., None], function: Function, theirs: Function | None, inputs: Sequence[Tensor], setup: Setup
) -> Race:
    """`ours` takes the gradients, dy and the inputs."""
    above, gradients = setup.normal(*inputs[0].shape), setup.like(*inputs)
    peers = {
        "PyTorch": lambda: backward_of(function, above, *inputs),
        "torch.compile": lambda: backward_of(compiled(function), above, *inputs),
    }
    if theirs is not None:
        peers["Liger"] = partial(backward_of, theirs, above, *inputs)
    return Race(
        partial(ours, *gradients, above, *inputs),
        gradients,
        gradients_of(function, above, *inputs),
        peers,
        bytes=bytes_of(above, *inputs, *gradients),
    )


def norm(is_centred: bool, width: int, setup: Setup) -> Race:
    rows, width = setup.pick((TOKENS, width), (9, 40))
    inputs = [setup.normal(rows, width), *(setup.normal(width) for _ in range(1 + is_centred))]
    if is_centred:
        return backward_race(
            lambda *tensors: tegula.layer_norm_backward(*tensors[:-1]),
            lambda x, weight, bias: functional.layer_norm(x, [width], weight, bias),
            lambda *tensors: liger("ops.layer_norm", "LigerLayerNormFunction").apply(*tensors, 1e-5),
            inputs,
            setup,
        )
    return backward_race(
        tegula.rms_norm_backward,
        lambda x, weight: functional.rms_norm(x, [width], weight, 1e-6),
        lambda *tensors: liger("ops.rms_norm", "LigerRMSNormFunction").apply(*tensors, 1e-6),
        inputs,
        setup,
    )


def swiglu(width: int, setup: Setup) -> Race:
    return backward_race(
        tegula.silu_multiply_backward,
        lambda gate, up: functional.silu(gate) * up,
        lambda gate, up: liger("ops.swiglu", "LigerSiLUMulFunction").apply(gate, up),
        [setup.normal(*setup.pick((TOKENS, width), (3, 21))) for _ in range(2)],
        setup,
    )


def gelu(approximate: str, setup: Setup) -> Race:
    ours = tegula.gelu_tanh_backward if approximate == "tanh" else tegula.gelu_backward
    x = setup.normal(*setup.pick((TOKENS, 6400), (3, 21)))
    return backward_race(ours, partial(functional.gelu, approximate=approximate), None, [x], setup)


def softmax(width: int, setup: Setup) -> Race:
    x = setup.normal(*setup.pick((TOKENS, width), (3, 21)))
    y = x.softmax(-1)
    return backward_race(
        lambda dx, dy, _: tegula.softmax_backward(dx, dy, y),
        lambda rows: rows.softmax(-1),
        lambda rows: liger("ops.softmax", "LigerSoftmaxFunction").apply(rows),
        [x],
        setup,
    )


def rope(setup: Setup) -> Race:
    """Each side turns the gradients of 32 heads of q and 8 of k."""
    batch, length, size = setup.pick((4, 4096, 128), (1, 5, 8))
    frequencies = 1e6 ** -(torch.arange(0, size, 2, device=setup.device) / size)
    angles = (torch.arange(length, device=setup.device)[:, None] * frequencies).repeat(1, 2)[None]
    cosines, sines, positions = angles.cos().bfloat16(), angles.sin().bfloat16(), setup.offsets([0] * (batch - 1))
    above = [setup.normal(batch, length, heads, size).transpose(1, 2) for heads in (32, 8)]
    gradients = [each.clone() for each in above]

    def rotated(x: Tensor) -> Tensor:
        return x * cosines + torch.cat([-x[..., size // 2 :], x[..., : size // 2]], -1) * sines

    def backward(function: Callable[..., Any]) -> Work:
        variables, given = leaves(*above), [each.clone() for each in above]
        results = function(*variables)
        return lambda: torch.autograd.grad(results, variables, given, retain_graph=True)

    def both(q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        return rotated(q), rotated(k)

    def ours() -> None:
        for each in gradients:
            tegula.rope_backward(each, frequencies, positions)

    peers = {
        "PyTorch": lambda: backward(both),
        "torch.compile": lambda: backward(compiled(both)),
        "Liger": lambda: backward(lambda q, k: liger("ops.rope", "LigerRopeFunction").apply(q, k, cosines, sines)),
    }
    expected = [gradients_of(rotated, each, each)[0] for each in above]
    return Race(ours, gradients, expected, peers, bytes=2 * bytes_of(*above))


def embedding(rows: int, width: int, setup: Setup) -> Race:
    rows, width, tokens = setup.pick((rows, width, TOKENS), (11, 9, 30))
    # Zipf's law, which words follow.
    ids = torch.multinomial(1 / torch.arange(1, rows + 1, device=setup.device), tokens, replacement=True)
    table, above, dtable = setup.normal(rows, width), setup.normal(tokens, width), setup.output(rows, width)
    function = partial(functional.embedding, ids)
    return Race(
        partial(tegula.embedding_backward, dtable, above, ids),
        [dtable],
        gradients_of(function, above, table),
        {
            "PyTorch": lambda: backward_of(function, above, table),
            "torch.compile": lambda: backward_of(compiled(lambda weight: function(weight)), above, table),
        },
        bytes=bytes_of(above, dtable),
    )


def loss_peers(function: Function, theirs: Function, *inputs: Tensor) -> dict[str, Callable[[], Work]]:
    """Each runs both passes, since Liger computes its gradients in the forward one."""

    def both_passes(loss: Function) -> Work:
        variables = leaves(*inputs)
        return lambda: torch.autograd.grad(loss(*variables), variables)

    return {
        "PyTorch": lambda: both_passes(function),
        "torch.compile": lambda: both_passes(compiled(function)),
        "Liger": lambda: both_passes(theirs),
    }


def cross_entropy(classes: int, setup: Setup) -> Race:
    rows, classes = setup.pick((4096, classes), (5, 37))
    logits, labels, dlogits = setup.normal(rows, classes), setup.integers(classes, rows), setup.output(rows, classes)
    losses, lse = (setup.output(rows, dtype=torch.float32) for _ in range(2))
    share = torch.tensor(1 / rows, device=setup.device)

    def ours() -> None:
        tegula.cross_entropy(losses, logits, labels, log_sum_exp=lse)
        tegula.cross_entropy_backward(dlogits, share, lse, logits, labels)

    def function(x: Tensor) -> Tensor:
        return functional.cross_entropy(x.float(), labels)

    def theirs(x: Tensor) -> Tensor:
        return liger("transformers.cross_entropy", "LigerCrossEntropyLoss")()(x, labels)

    expected = [
        *gradients_of(function, share * rows, logits),
        functional.cross_entropy(logits.float(), labels, reduction="none"),
    ]
    return Race(ours, [dlogits, losses], expected, loss_peers(function, theirs, logits), bytes=3 * logits.nbytes)


def linear_cross_entropy(width: int, classes: int, setup: Setup) -> Race:
    rows, width, classes = setup.pick((8192, width, classes), (5, 16, 37))
    x, weight, labels = (
        setup.normal(rows, width),
        setup.normal(classes, width, spread=width**-0.5),
        setup.integers(classes, rows),
    )
    losses, (dx, dweight) = setup.output(rows, dtype=torch.float32), setup.like(x, weight)
    share = torch.tensor(1 / rows, device=setup.device)

    def function(inputs: Tensor, matrix: Tensor) -> Tensor:
        return functional.cross_entropy((inputs @ matrix.T).float(), labels)

    def theirs(inputs: Tensor, matrix: Tensor) -> Tensor:
        return liger("transformers.fused_linear_cross_entropy", "LigerFusedLinearCrossEntropyLoss")()(
            matrix, inputs, labels
        )

    return Race(
        lambda: tegula.linear_cross_entropy(losses, x, weight, labels, dx=dx, dweight=dweight, dlosses=share),
        [dx, dweight],
        gradients_of(function, share * rows, x, weight),
        loss_peers(function, theirs, x, weight),
        flops=6.0 * rows * width * classes,
        error=0.05,
    )


def adamw(dtype: torch.dtype, setup: Setup) -> Race:
    parameter, gradient = (setup.normal(*setup.pick((12288, 4096), (3, 21)), dtype=dtype) for _ in range(2))
    state = [parameter.clone(), torch.zeros_like(parameter), torch.zeros_like(parameter)]

    def stepper(wide: torch.dtype, is_compiled: bool = False, **options: bool) -> Work:
        (own,) = leaves(parameter, dtype=wide)
        own.grad = gradient.to(wide)
        optimiser = torch.optim.AdamW([own], 0.5, **options)
        step = torch.compile(optimiser.step) if is_compiled else optimiser.step
        return lambda: [step(), own][1]

    reference = stepper(torch.float32)()
    assert isinstance(reference, Tensor)
    peers: dict[str, Callable[[], Work]] = {
        "PyTorch": lambda: stepper(dtype, fused=True),
        "torch.compile": lambda: stepper(dtype, is_compiled=True),
    }
    return Race(
        lambda: tegula.adamw(*state, gradient, 0.5, 1), state[:1], [reference], peers, bytes=7 * parameter.nbytes
    )


def cases() -> Cases:
    for width in (1024, 2560, 4096, 8192):
        yield f"rms_norm, {width}", partial(norm, False, width)
    for width in (768, 4096):
        yield f"layer_norm, {width}", partial(norm, True, width)
    yield "rope", rope
    for width in (3072, 12288):
        yield f"swiglu, {width}", partial(swiglu, width)
    yield "gelu", partial(gelu, "none")
    yield "gelu_tanh", partial(gelu, "tanh")
    for width in (1000, 8192):
        yield f"softmax, {width}", partial(softmax, width)
    for classes, width in ((49152, 576), (151936, 2560)):
        yield f"embedding, {classes} x {width}", partial(embedding, classes, width)
        yield f"cross_entropy, {classes}", partial(cross_entropy, classes)
        yield f"linear_cross_entropy, {classes} x {width}", partial(linear_cross_entropy, width, classes)
    for label, dtype in {"f32": torch.float32, "bf16": torch.bfloat16}.items():
        yield f"adamw, {label}", partial(adamw, dtype)
