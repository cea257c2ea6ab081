"""Each function of the library, against PyTorch in float64."""

from collections.abc import Callable

import pytest
import tegula
import torch
import torch.nn.functional as functional
from torch import Tensor

SHORT_FLOATS = [torch.float16, torch.bfloat16, torch.float32]
FLOATS = [*SHORT_FLOATS, torch.float64]
TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float32: 2e-5, torch.float64: 1e-12}


class Maker:
    """Tensors of one type on one device."""

    def __init__(self, device: str, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype

    def random(self, *shape: int) -> Tensor:
        return (torch.randn(shape) * (1 if self.dtype.is_floating_point else 20)).to(self.device, self.dtype)

    def integers(self, *values: int, dtype: torch.dtype = torch.int32) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=self.device)

    def check(self, expected: Tensor, function: Callable[..., None], *arguments: object, **options: object) -> None:
        """The output lies between sentinels, which must stay."""
        dtype = self.dtype if expected.is_floating_point() else expected.dtype
        memory = torch.full((expected.numel() + 32,), 77, dtype=dtype, device=self.device)
        output = memory[16:-16].view(expected.shape)
        assert function(output, *arguments, **options) is None
        self.assert_close(output, expected)
        assert (memory[:16] == 77).all() and (memory[-16:] == 77).all()

    def assert_close(self, actual: Tensor, expected: Tensor) -> None:
        tolerance = TOLERANCES.get(actual.dtype, 0)
        torch.testing.assert_close(actual.double(), expected.double(), rtol=tolerance, atol=tolerance)


@pytest.fixture
def make(device: str, dtype: torch.dtype) -> Maker:
    return Maker(device, dtype)


def for_each(*dtypes: torch.dtype) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("dtype", dtypes, ids=str)


@for_each(*FLOATS, torch.int32, torch.int64)
def test_arithmetic_and_reductions(make: Maker) -> None:
    x, row = make.random(3, 21), make.random(21)
    make.check(x.double() + row, tegula.add, x, row)
    make.check(x.double() + 77, tegula.add_to, x)
    make.check(x.double().T, tegula.transpose, x)
    for function, reference in [(tegula.sum, torch.sum), (tegula.max, torch.max), (tegula.min, torch.min)]:
        make.check(reference(x.double()), function, x)


@for_each(*FLOATS)
def test_functions_of_floats(make: Maker) -> None:
    x, y = make.random(3, 21), make.random(3, 21)
    make.check(functional.silu(x.double()) * y, tegula.silu_multiply, x, y)
    make.check(functional.gelu(x.double()), tegula.gelu, x)
    make.check(functional.gelu(x.double(), approximate="tanh"), tegula.gelu_tanh, x)
    make.check(x.double().mean(), tegula.mean, x)
    make.check(torch.histc(x.double(), 4, -1, 1).long(), tegula.histogram, x, low=-1, high=1)


@for_each(*SHORT_FLOATS)
def test_a_factor_is_an_array_of_one_element(make: Maker) -> None:
    x = make.random(3, 21)
    make.check(x.double() * 0.3, tegula.multiply_by, x, torch.tensor(0.3, device=make.device))
    with pytest.raises(tegula.Error, match="must have one element"):
        tegula.multiply_by(torch.empty_like(x), x, torch.ones(2, device=make.device))


@for_each(torch.float32)
def test_dropout_follows_its_seed(make: Maker) -> None:
    x, results = make.random(1000), make.random(3, 1000)
    for result, seed in zip(results, [1, 1, 2], strict=True):
        tegula.dropout(result, x, 0.25, seed)
    kept = results[0] != 0
    make.assert_close(results[0], torch.where(kept, x / 0.75, 0))
    assert 700 < kept.sum() < 800
    assert torch.equal(results[0], results[1]) and not torch.equal(results[0], results[2])


@for_each(*FLOATS)
def test_rows(make: Maker) -> None:
    x, weight, bias = make.random(3, 21), make.random(21), make.random(21)
    make.check(x.double().softmax(-1), tegula.softmax, x)
    make.check(x.argmax(-1), tegula.argmax, x)

    def rms_norm(rows: Tensor) -> Tensor:
        return functional.rms_norm(rows.double(), (21,), weight.double(), 0.5)

    def layer_norm(rows: Tensor) -> Tensor:
        return functional.layer_norm(rows.double(), (21,), weight.double(), bias.double(), 0.5)

    make.check(rms_norm(x), tegula.rms_norm, x, weight, epsilon=0.5)
    make.check(layer_norm(x), tegula.layer_norm, x, weight, bias, epsilon=0.5)
    residual = make.random(3, 21)
    twice = residual + x + x
    make.check(rms_norm(residual + x), tegula.add_rms_norm, residual, x, weight, epsilon=0.5)
    make.check(layer_norm(twice), tegula.add_layer_norm, residual, x, weight, bias, epsilon=0.5)
    make.assert_close(residual, twice)


@for_each(torch.bfloat16)
@pytest.mark.parametrize("index", [torch.int32, torch.int64], ids=str)
def test_lookups(make: Maker, index: torch.dtype) -> None:
    table, ids = make.random(5, 9), make.integers(4, 0, 4, dtype=index)
    make.check(table[ids], tegula.embedding, table, ids)
    make.check(torch.bincount(ids), tegula.bincount, ids)


@for_each(*FLOATS)
def test_matmuls(make: Maker) -> None:
    a, b, x = make.random(5, 16), make.random(7, 16).T, make.random(16)
    make.check(a.double() @ b.double(), tegula.matmul, a, b)
    make.check(a.double() @ x.double(), tegula.matvec, a, x)


@for_each(torch.float32)
def test_matmuls_into_a_wider_type(make: Maker) -> None:
    a, b = make.random(5, 16), make.random(7, 16).T
    short = [a.bfloat16(), b.bfloat16()]
    make.check(short[0].double() @ short[1].double() + 77, tegula.matmul, *short, accumulate=True)
    small = [(a * 9).char(), (b * 9).char()]
    make.check((small[0].double() @ small[1].double()).int(), tegula.matmul, *small)
    whole = [a.round().to(torch.float8_e4m3fn), b.round().to(torch.float8_e4m3fn)]
    rows, columns = make.random(5), make.random(7)
    expected = whole[0].double() @ whole[1].double() * rows[:, None] * columns
    make.check(expected, tegula.scaled_matmul, *whole, rows, columns)


@for_each(torch.bfloat16)
def test_grouped_and_sparse_matmuls(make: Maker) -> None:
    a, b = make.random(5, 16), make.random(2, 16, 8)
    expected = torch.cat([a[:2].double() @ b[0].double(), a[2:].double() @ b[1].double()])
    make.check(expected, tegula.grouped_matmul, a, b, make.integers(2, 5))
    blocks, dense = make.random(2, 16, 16), b.reshape(32, 8)
    expected = torch.cat([blocks[0].double() @ b[1].double(), blocks[1].double() @ b[0].double()])
    make.check(expected, tegula.block_sparse_matmul, blocks, make.integers(1, 0), make.integers(0, 1, 2), dense)


@for_each(*SHORT_FLOATS)
def test_attention(make: Maker) -> None:
    q, k, v = make.random(1, 2, 6, 16), make.random(1, 1, 6, 16), make.random(1, 1, 6, 16)
    wide = [tensor.double() for tensor in (q, k, v)]
    expected = functional.scaled_dot_product_attention(*wide, is_causal=True, scale=0.3, enable_gqa=True)
    make.check(expected, tegula.attention, q, k, v, causal=True, scale=0.3)
    make.check(expected[:, :, 3], tegula.decode_attention, q[:, :, 3], k, v, make.integers(3), scale=0.3)


@for_each(torch.float32)
@pytest.mark.parametrize("neighbours", [False, True])
def test_rope_and_the_kv_cache(make: Maker, neighbours: bool) -> None:
    k, v, frequencies, position = make.random(1, 2, 1, 8), make.random(1, 2, 1, 8), make.random(4), make.integers(3)
    first, second = (slice(0, 8, 2), slice(1, 8, 2)) if neighbours else (slice(0, 4), slice(4, 8))
    turned = torch.complex(k[..., first], k[..., second]) * torch.exp(3j * frequencies)
    caches = make.random(2, 1, 2, 5, 8)
    expected = caches.clone()
    expected[0, :, :, 3:4, first], expected[0, :, :, 3:4, second], expected[1, :, :, 3:4] = turned.real, turned.imag, v
    tegula.rope(k, frequencies, position, neighbours=neighbours)
    tegula.append_kv(caches[0], caches[1], k, v, position)
    make.assert_close(caches, expected)


def unpack(values: Tensor) -> Tensor:
    if values.dtype != torch.uint8:
        return values.double()
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64, device=values.device)
    return torch.cat([magnitudes, -magnitudes])[torch.stack([values & 15, values >> 4], -1).flatten(-2).long()]


@for_each(torch.float32)
@pytest.mark.parametrize("name", ["nvfp4", "mxfp4", "mxfp8"])
def test_block_scaled_formats(make: Maker, name: str) -> None:
    x, vector = make.random(4, 64), make.random(64)
    block, scale_type = (16, torch.float8_e4m3fn) if name == "nvfp4" else (32, torch.float8_e8m0fnu)
    width, value_type = (64, torch.float8_e4m3fn) if name == "mxfp8" else (32, torch.uint8)
    values = torch.empty(4, width, dtype=value_type, device=make.device)
    scales = torch.empty(4, 64 // block, dtype=scale_type, device=make.device)
    whole = x.abs().max() / (6 * 448) if name == "nvfp4" else None
    if whole is not None:
        make.check(whole, tegula.nvfp4_tensor_scale, x)
    tegula.quantize(values, scales, x, whole)
    numbers = unpack(values) * scales.float().repeat_interleave(block, -1) * (1 if whole is None else whole)
    assert (numbers - x).norm() < 0.2 * x.norm()
    stored = values.view(torch.float4_e2m1fn_x2) if name == "mxfp4" else values
    make.check(numbers, tegula.dequantize, stored, scales, whole)
    make.check(numbers @ vector.double(), tegula.block_scaled_matvec, values, scales, vector, whole)
    make.check(numbers @ numbers.T, tegula.block_scaled_matmul, values, scales, values.T, scales.T, whole, whole)
