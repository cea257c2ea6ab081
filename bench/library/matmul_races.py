"""Matmuls by quantised weights, in fp8, and on shapes drawn at random."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import tegula
import torch
from races import Cases, Race, Setup, bytes_of
from timing import Work
from torch import Tensor

GROUP = 128
FP8 = torch.float8_e4m3fn
FP4_NUMBERS = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]


def weights_only(kind: str, rows: int, depth: int, columns: int, setup: Setup) -> Race:
    rows, depth, columns = setup.pick((rows, depth, columns), (min(rows, 19), 256, 16))
    a, c = setup.normal(rows, depth), setup.output(rows, columns)
    groups = {"int4": depth // GROUP, "NVFP4": depth // 16, "MXFP4": depth // 32}.get(kind, 1)
    scale_type = {"int4": torch.bfloat16, "NVFP4": FP8, "MXFP4": torch.float8_e8m0fnu}.get(kind, torch.float32)
    scales = (torch.rand(columns, groups, device=setup.device) + 0.25).to(scale_type)
    zeros = setup.integers(16, columns, groups, dtype=torch.uint8) if kind == "int4" else None
    if kind in ("int8", "fp8"):
        stored = setup.normal(columns, depth, spread=20, dtype=torch.int8 if kind == "int8" else FP8)
        numbers = stored.float()
    else:
        codes = setup.integers(16, columns, depth, dtype=torch.uint8)
        stored = codes[:, ::2] | codes[:, 1::2] << 4
        if zeros is None:
            numbers = torch.tensor(FP4_NUMBERS, device=setup.device)[codes.int()]
        else:
            numbers = codes.float() - zeros.repeat_interleave(GROUP, 1)
            # GPTQ and AWQ store these as [groups, N].
            scales, zeros = (x.T.contiguous().T for x in (scales, zeros))
    wide = numbers * scales.float().repeat_interleave(depth // groups, 1)
    is_thin = rows <= 16

    def tinygemm() -> Work:
        """It computes (code - 8) * scale + offset."""
        assert zeros is not None
        packed = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
        both = torch.stack([scales, (8 - zeros.bfloat16()) * scales], -1).transpose(0, 1).contiguous()
        return partial(torch._weight_int4pack_mm, a, packed, GROUP, both)

    peers: dict[str, Callable[[], Work]] = {}
    if not is_thin:
        peers["bf16 cuBLAS"] = lambda: partial(torch.mm, a, wide.bfloat16().T)
    elif kind == "int4":
        peers["_weight_int4pack_mm"] = tinygemm
    return Race(
        partial(tegula.quantized_matmul, c, a, stored, scales, zeros=zeros),
        [c],
        [a.float() @ wide.T],
        peers,
        flops=0 if is_thin else 2.0 * rows * depth * columns,
        bytes=bytes_of(stored, scales, *([] if zeros is None else [zeros])),
        is_bound_by_reads=is_thin,
    )


def fp8(scaling: str, rows: int, depth: int, columns: int, setup: Setup) -> Race:
    """The peer is cuBLASLt, without fast accumulation."""
    rows, depth, columns = setup.pick((rows, depth, columns), (16, 512, 128))
    a, b, c = (
        setup.normal(rows, depth, dtype=FP8),
        setup.normal(columns, depth, dtype=FP8).T,
        setup.output(rows, columns),
    )
    shapes = {
        "tensor": [(1, 1), (1, 1)],
        "row": [(rows, 1), (1, columns)],
        "block": [(rows, depth // GROUP), (depth // GROUP, columns // GROUP)],
    }
    a_scales, b_scales = (torch.rand(shape[::-1], device=setup.device).add(0.5).T for shape in shapes[scaling])

    def widened(x: Tensor, scales: Tensor) -> Tensor:
        return x.float() * scales.repeat_interleave(len(x) // len(scales), 0).repeat_interleave(
            x.shape[1] // scales.shape[1], 1
        )

    if scaling == "block":
        ours = partial(tegula.blockwise_matmul, c, a, b, a_scales, b_scales)
    else:
        ours = partial(tegula.scaled_matmul, c, a, b, a_scales.flatten(), b_scales.flatten())
        a_scales, b_scales = (x.flatten().view(x.shape) for x in (a_scales, b_scales))
    theirs = partial(torch._scaled_mm, a, b, a_scales, b_scales, out_dtype=torch.bfloat16, use_fast_accum=False)
    expected = widened(a, a_scales) @ widened(b, b_scales)
    return Race(ours, [c], [expected], {"cuBLASLt": lambda: theirs}, flops=2.0 * rows * depth * columns, error=0.005)


def quantized_cases() -> Cases:
    for kind in ("int4", "NVFP4", "MXFP4", "int8", "fp8"):
        for rows, depth, columns in (
            (1, 8192, 28672),
            (16, 8192, 28672),
            (16, 28672, 8192),
            (2048, 8192, 28672),
            (2048, 4096, 4096),
        ):
            yield f"{kind} weights, {rows} x {columns} x {depth}", partial(weights_only, kind, rows, depth, columns)
    for scaling in ("tensor", "row", "block"):
        for rows, depth, columns in ((4096, 7168, 4096), (4096, 2048, 7168), (128, 16384, 7168)):
            yield f"fp8 by {scaling}, {rows} x {columns} x {depth}", partial(fp8, scaling, rows, depth, columns)


# The width and the feed-forward size of Llama, Qwen, Gemma, Mistral, Phi, GPT-2, BERT and DeepSeek models.
LAYERS = [(576, 1536), (768, 3072), (896, 4864), (1024, 3072), (1536, 8960), (1600, 6400), (2048, 8192), (2304, 9216)]
LAYERS += [(2560, 9728), (3072, 8192), (3584, 18944), (4096, 11008), (4096, 14336), (5120, 13824), (5376, 21504)]
LAYERS += [(7168, 2048), (8192, 28672)]
TYPES = {
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "tf32": torch.float32,
    "f32": torch.float32,
    "f64": torch.float64,
}
TYPES |= {"i8": torch.int8, "e4m3": FP8}


@dataclass(frozen=True)
class Product:
    kind: str
    batch: int
    rows: int
    columns: int
    depth: int
    order: str  # for each operand, N if it is stored by rows, and T if by columns
    pad: int  # elements between the end of one stored row and the next

    def __str__(self) -> str:
        batch = f"{self.batch} x " * (self.batch > 1)
        return f"{self.kind} {self.order} {batch}{self.rows} x {self.columns} x {self.depth}{', odd pitch' * self.pad}"


def draw_product(draw: random.Random, kind: str) -> Product:
    width, hidden = draw.choice(LAYERS)
    depth, columns = draw.choice([(width, hidden), (hidden, width), (width, width), (width, 3 * width)])
    rows = int(2 ** draw.uniform(0, 12 if kind in ("f32", "f64") else 14))
    if kind in ("i8", "e4m3"):
        # cuBLASLt takes these in one order, with aligned rows, and PyTorch's integer call takes more than 16 rows.
        return Product(kind, 1, max(rows, 17) if kind == "i8" else rows, columns, depth, "NT", 0)
    order, oddity = draw.choice(["NT", "NT", "NN", "TN", "TT"]), draw.random()
    if order == "TN":  # as for a weight's gradient
        rows, depth = depth, rows
    if oddity < 0.125:
        return Product(kind, draw.randint(2, 16), max(rows // 4, 1), columns // 4, depth, order, 0)
    return Product(kind, 1, rows, columns, depth, order, int(oddity > 0.875))


def product(shape: Product, setup: Setup) -> Race:
    dtype = TYPES[shape.kind]
    batch, rows, columns, depth = setup.pick(
        (shape.batch, shape.rows, shape.columns, shape.depth), (min(shape.batch, 2), 17, 16, 32)
    )

    def operand(height: int, width: int, order: str) -> Tensor:
        outer, inner = (height, width) if order == "N" else (width, height)
        stored = setup.normal(batch, outer, inner + shape.pad, spread=20 if shape.kind == "i8" else 1, dtype=dtype)
        return (stored[..., :inner] if order == "N" else stored[..., :inner].mT).squeeze(0)

    a, b = operand(rows, depth, shape.order[0]), operand(depth, columns, shape.order[1])
    expected = a.double() @ b.double()
    c = setup.output(*expected.shape, dtype={"i8": torch.int32, "e4m3": torch.bfloat16}.get(shape.kind, dtype))
    one, result = torch.ones(1, device=setup.device), torch.empty_like(c)

    def theirs() -> Tensor:
        if shape.kind == "i8":
            return torch._int_mm(a, b, out=result)
        if shape.kind == "e4m3":
            return torch._scaled_mm(a, b, one, one, out_dtype=torch.bfloat16, use_fast_accum=False)
        torch.set_float32_matmul_precision("high" if shape.kind == "tf32" else "highest")
        return torch.matmul(a, b, out=result)

    def ours() -> None:
        tegula.scaled_matmul(c, a, b, one, one) if shape.kind == "e4m3" else tegula.matmul(
            c, a, b, tf32=shape.kind == "tf32"
        )

    error = {"f64": 1e-12, "f32": 1e-4, "i8": 0}.get(shape.kind, 0.01)
    return Race(
        ours, [c], [expected], {"cuBLAS": lambda: theirs}, flops=2.0 * batch * rows * columns * depth, error=error
    )


def shape_cases(seed: int) -> Cases:
    draw = random.Random(seed)
    for kind, count in {"bf16": 28, "f16": 10, "tf32": 5, "f32": 5, "f64": 4, "i8": 4, "e4m3": 4}.items():
        shapes: dict[Product, None] = {}
        while len(shapes) < count:
            shapes[draw_product(draw, kind)] = None
        yield from ((str(shape), partial(product, shape)) for shape in shapes)
