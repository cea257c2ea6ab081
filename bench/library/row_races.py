"""Functions of each row beside PyTorch's: sorting and counting on a GPU; softmax, norms and the loss on the CPU."""

from collections.abc import Callable
from functools import partial

import tegula
import torch
from races import Case, Cases, Race, Setup, bytes_of
from timing import Work
from torch import Tensor
from torch.nn import functional

FLOATS = {"f32": torch.float32, "bf16": torch.bfloat16}


def first_in_order(rows: int, length: int, k: int, dtype: torch.dtype, setup: Setup) -> Race:
    rows, length, k = setup.pick((rows, length, k), (2, 21, 21 if k == length else 3))
    x = setup.normal(rows, length, dtype=dtype)
    outputs = [setup.output(rows, k, dtype=dtype), setup.output(rows, k, dtype=torch.int64)]
    expected = [each[:, :k] for each in x.sort(descending=True, stable=True)]
    ours = partial(tegula.sort, *outputs, x, descending=True) if k == length else partial(tegula.topk, *outputs, x)

    def theirs() -> Tensor:
        return (x.sort(descending=True) if k == length else x.topk(k)).values

    return Race(ours, outputs, expected, {"PyTorch": lambda: theirs}, bytes=bytes_of(x, *outputs), error=0)


def cumsum(rows: int, length: int, dtype: torch.dtype, setup: Setup) -> Race:
    x = setup.normal(*setup.pick((rows, length), (2, 21)), dtype=dtype).squeeze(0)
    (y,) = setup.like(x)
    return Race(
        partial(tegula.cumsum, y, x),
        [y],
        [x.double().cumsum(-1)],
        {"PyTorch": lambda: partial(x.cumsum, -1)},
        bytes=bytes_of(x, y),
        error=0.01 if dtype == torch.bfloat16 else 1e-4,
        # In bf16, its running sums are rounded as it goes.
        unchecked={"PyTorch"},
    )


def histogram(bins: int, of_integers: bool, setup: Setup) -> Race:
    count, counts = setup.pick(1 << 26, 50), setup.output(bins, dtype=torch.int64)
    if of_integers:
        x = setup.integers(bins, count, dtype=torch.int32)
        ours, theirs = partial(tegula.bincount, counts, x), partial(x.bincount, minlength=bins)
        return Race(ours, [counts], [theirs()], {"PyTorch": lambda: theirs}, bytes=x.nbytes, error=0)
    x = setup.normal(count, dtype=torch.float32)
    return Race(
        partial(tegula.histogram, counts, x, -8, 8),
        [counts],
        [x.double().histc(bins, -8, 8)],
        {"PyTorch": lambda: partial(x.histc, bins, -8, 8)},
        bytes=x.nbytes,
        error=0,
        # It finds the bins in f32.
        unchecked={"PyTorch"},
    )


def selection_cases() -> Cases:
    for label, dtype in FLOATS.items():
        for rows, length in ((16384, 128), (4096, 2048), (64, 151936), (1, 1 << 24)):
            yield f"sort {label} {rows} x {length}", partial(first_in_order, rows, length, length, dtype)
        for rows, length, k in ((16384, 256, 8), (64, 151936, 50), (1, 1 << 24, 1000)):
            yield f"topk {label} {k} of {rows} x {length}", partial(first_in_order, rows, length, k, dtype)
        for rows, length in ((16384, 4096), (64, 151936), (1, 1 << 26)):
            yield f"cumsum {label} {rows} x {length}", partial(cumsum, rows, length, dtype)
    for bins in (256, 4096):
        yield f"histogram, {bins} bins", partial(histogram, bins, False)
        yield f"bincount, {bins} bins", partial(histogram, bins, True)


def on_rows(name: str, rows: int, width: int, dtype: torch.dtype, setup: Setup) -> Race:
    rows, width = setup.pick((rows, width), (3, 21))
    x, weight, bias = (setup.normal(*shape, dtype=dtype) for shape in [(rows, width), (width,), (width,)])
    labels = setup.integers(width, rows)
    y = setup.output(rows, dtype=torch.float32) if name == "cross_entropy" else setup.output(rows, width, dtype=dtype)
    calls: dict[str, tuple[Work, Callable[[Tensor, Tensor, Tensor], Tensor]]] = {
        "softmax": (partial(tegula.softmax, y, x), lambda v, *_: v.softmax(-1)),
        "rms_norm": (partial(tegula.rms_norm, y, x, weight), lambda v, w, _: functional.rms_norm(v, [width], w, 1e-6)),
        "layer_norm": (
            partial(tegula.layer_norm, y, x, weight, bias),
            lambda v, *rest: functional.layer_norm(v, [width], *rest),
        ),
        "cross_entropy": (
            partial(tegula.cross_entropy, y, x, labels),
            lambda v, *_: functional.cross_entropy(v, labels, reduction="none"),
        ),
    }
    ours, function = calls[name]
    peers: dict[str, Callable[[], Work]] = {"PyTorch": lambda: partial(function, x, weight, bias)}
    expected = function(x.double(), weight.double(), bias.double())
    return Race(ours, [y], [expected], peers, bytes=bytes_of(x, y), error=0.01 if dtype == torch.bfloat16 else 1e-5)


def cpu_cases() -> Cases:
    shapes = {
        "softmax": [(32768, 512), (4096, 4096), (128, 151936)],
        "rms_norm": [(512, 2560), (4096, 4096)],
        "layer_norm": [(2048, 768), (4096, 4096)],
        "cross_entropy": [(512, 32000), (128, 151936)],
    }
    for name, sizes in shapes.items():
        for label, dtype in FLOATS.items():
            for rows, width in sizes:
                case: Case = partial(on_rows, name, rows, width, dtype)
                yield f"{name} {label} {rows} x {width}", case
