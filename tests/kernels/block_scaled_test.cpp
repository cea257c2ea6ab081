// Quantisation, and matmuls of block-scaled matrices.
#include <tegula/kernels/block_scaled.hpp>
#include <tegula/kernels/quantize.hpp>

#include "kernels/library.hpp"

namespace tests {
namespace {

LIBRARY_SUITE(BlockScaled);
ALSO_SIMULATED_FOR(100, BlockScaled);

using Packed = std::uint8_t;

/// A matrix, or a batch of them, with its blocks along the last axis.
template <class Stored, class Scale>
struct Blocks {
  static constexpr bool is_packed = std::is_same_v<Stored, Packed>, is_mx = std::is_same_v<Scale, tg::e8m0>;
  static constexpr i64 block = is_mx ? 32 : 16;

  static tg::Shape divided(tg::Shape shape, i64 by) { return shape[-1] /= by, shape; }

  Blocks(tg::Device device, const tg::Shape& shape, Arrangement arrangement = Arrangement::aligned)
      : values(device, divided(shape, is_packed ? 2 : 1), arrangement),
        scales(device, divided(shape, block), arrangement) {}
  /// Random. Some e4m3 scales are negative, which must make no difference.
  Blocks(tg::Device device, const tg::Shape& shape, int seed, Arrangement arrangement = Arrangement::aligned)
      : Blocks(device, shape, arrangement) {
    values.fill(is_packed ? random_integers(size_of(shape) / 2, seed, 0, 255)
                          : random_numbers(size_of(shape), seed, -6, 6));
    scales.fill(random_numbers(size_of(shape) / block, seed + 1));
  }

  Numbers elements() const {
    if (!is_packed) return values.values();
    Numbers all;
    for (const double byte : values.values()) {
      for (const int shift : {0, 4})
        all.push_back(tg::e2m1::from_bits(static_cast<Packed>(static_cast<int>(byte) >> shift & 15)));
    }
    return all;
  }
  Numbers numbers() const {
    const Numbers each = elements(), by = scales.values();
    return tabulate(std::ssize(each), [&](i64 i) { return each[i] * std::fabs(by[i / block]); });
  }

  Array<Stored> values;
  Array<Scale> scales;
};
using Nvfp4 = Blocks<Packed, tg::e4m3>;
using Mxfp4 = Blocks<Packed, tg::e8m0>;
using Mxfp8 = Blocks<tg::e4m3, tg::e8m0>;

/// Blocks of very different sizes, and one of zeros.
Numbers uneven_numbers(i64 count, double size) {
  Numbers numbers = random_numbers(count, 1, -size, size);
  for (i64 i = 0; i < count; ++i) numbers[i] = i / 32 == 1 ? 0 : std::ldexp(numbers[i], -static_cast<int>(i / 32 % 23));
  return numbers;
}

template <class Element, class Format>
void expect_quantized(const Format& result, const Numbers& x, float largest, float overall) {
  Numbers scales, elements;
  for (auto first = x.begin(); first != x.end(); first += Format::block) {
    const std::span block(first, Format::block);
    float greatest = 0;
    for (const double number : block)
      greatest =
          std::isnan(greatest + number) ? not_a_number : std::max(greatest, static_cast<float>(std::fabs(number)));
    const float wanted = greatest / (largest * overall);
    const float scale = Format::is_mx
                            ? std::max(static_cast<float>(std::exp2(std::ceil(std::log2(double{wanted})))), 0x1p-127f)
                            : tg::e4m3(wanted);
    scales.push_back(scale);
    for (const double number : block)
      elements.push_back(Element(scale == 0 ? 0 : static_cast<float>(number) / (scale * overall)));
  }
  EXPECT_TRUE(agree(result.scales.values(), scales));
  EXPECT_TRUE(agree(result.elements(), elements));
}

TEST_P(BlockScaled, Nvfp4ScalesTheTensorAndThenEachBlock) {
  const tg::Shape shape{2, 5, 1040};
  const Array<float> x(device(), shape, uneven_numbers(size_of(shape), 1e7)), overall(device(), {1}),
      y(device(), shape);
  const Nvfp4 result(device(), shape);
  run(kernels::nvfp4_tensor_scale(overall.view(), x.view())
          .then(kernels::quantize(result.values.view(), result.scales.view(), x.view(), overall.view()))
          .then(kernels::dequantize(y.view(), result.values.view(), result.scales.view(), overall.view())));
  const Numbers given = x.values(), numbers = result.numbers();
  const double scale = overall.values()[0];
  const auto [low, high] = std::ranges::minmax(given);
  EXPECT_TRUE(agree({scale}, {std::max(-low, high) / (6 * 448)}, {1e-7}));
  expect_quantized<tg::e2m1>(result, given, 6, static_cast<float>(scale));
  EXPECT_TRUE(agree(y.values(), tabulate(size_of(shape), [&](i64 i) { return numbers[i] * scale; }), {1e-7}));

  const Array<float> zeros(device(), shape, Numbers(given.size()));
  kernels::nvfp4_tensor_scale(overall.view(), zeros.view()).sync();
  kernels::quantize(result.values.view(), result.scales.view(), zeros.view(), overall.view()).sync();
  EXPECT_TRUE(agree(result.numbers(), zeros.values()));
}

TEST_P(BlockScaled, MxScalesRoundUpAndANanSpoilsOnlyItsBlock) {
  const tg::Shape shape{7, 96};
  Numbers given = uneven_numbers(size_of(shape), 1e20);
  given[70] = not_a_number;
  const Array<float> x(device(), shape, given, Arrangement::transposed);
  const Mxfp8 fp8(device(), shape);
  const Mxfp4 fp4(device(), shape, Arrangement::unaligned);
  run(kernels::quantize(fp8.values.view(), fp8.scales.view(), x.view()));
  run(kernels::quantize(fp4.values.view(), fp4.scales.view(), x.view()));
  expect_quantized<tg::e4m3>(fp8, x.values(), 448, 1);
  expect_quantized<tg::e2m1>(fp4, x.values(), 6, 1);
}

TEST_P(BlockScaled, ANumberThatNoScaleReachesFails) {
  const Nvfp4 fp4(device(), {16});
  const auto quantize = [&](const auto& result, i64 count, double number) {
    run(kernels::quantize(result.values.view(), result.scales.view(),
                          Array<float>(device(), {count}, Numbers(count, number)).view()));
  };
  for (const double number : Numbers{3000, -infinity})
    EXPECT_ERROR(quantize(fp4, 16, number), "too large for an e4m3 scale; pass the tensor scale");
  EXPECT_ERROR(quantize(Mxfp8(device(), {32}), 32, infinity), "quantize: a number is infinite");
  quantize(fp4, 16, -2688);
  EXPECT_EQ(fp4.numbers(), Numbers(16, -2688));
}

TEST_P(BlockScaled, NumbersPastF32sRangeSurviveTheRoundTrip) {
  const Array<double> x(device(), {32}, Numbers(32, 0x7p130)), y(device(), {32});
  const Array<float> overall(device(), {1}, {0x1p-2});
  const Mxfp8 fp8(device(), {32});
  run(kernels::quantize(fp8.values.view(), fp8.scales.view(), x.view(), overall.view())
          .then(kernels::dequantize(y.view(), fp8.values.view(), fp8.scales.view(), overall.view())));
  EXPECT_EQ(y.values(), x.values());
}

/// [batch, rows, depth] by [batch or 1, columns, depth].
Numbers reference_matmul(const Numbers& a, const Numbers& b, i64 rows, i64 columns, i64 depth, double scale) {
  return tabulate(std::ssize(a) / depth * columns, [&](i64 at) {
    const i64 row = at / columns, column = (row / rows * columns + at % columns) % (std::ssize(b) / depth);
    double sum = 0;
    for (i64 k = 0; k < depth; ++k) sum += a[row * depth + k] * b[column * depth + k];
    return sum * scale;
  });
}

TEST_P(BlockScaled, MatvecMatchesTheDequantizedMatrix) {
  const Array<float> overall(device(), {1}, {0.25});
  const auto check = [&](const auto& a, const tg::Shape& shape) {
    SCOPED_TRACE(to_string(shape));
    const auto x = random_array<tg::bf16>(device(), {shape[0], shape[2]}, 3);
    const Array<float> y(device(), {shape[0], shape[1]});
    run(kernels::block_scaled_matvec(y.view(), a.values.view(), a.scales.view(), x.view(), overall.view()));
    EXPECT_TRUE(agree(y.values(), reference_matmul(a.numbers(), x.values(), shape[1], 1, shape[2], 0.25), {0, 1e-4}));
  };
  check(Nvfp4(device(), {2, 5, 4080}, 1), {2, 5, 4080});
  check(Mxfp8(device(), {1, 37, 96}, 1, Arrangement::unaligned), {1, 37, 96});
}

TEST_P(BlockScaled, MatmulMatchesTheDequantizedMatrices) {
  constexpr i64 rows = 70, columns = 45, depth = 160;
  const Tolerance tolerance{0, 1e-3};
  const Nvfp4 a(device(), {2, rows, depth}, 1), b(device(), {columns, depth}, 3);
  const Array<float> first(device(), {1}, {0.5}), second(device(), {1}, {3}), c(device(), {2, rows, columns});
  const auto multiply = [&](const kernels::MatmulOptions& options) {
    run(kernels::block_scaled_matmul(c.view(), a.values.view(), a.scales.view(), b.values.view().permute({1, 0}),
                                     b.scales.view().permute({1, 0}), first.view(), second.view(), options));
  };
  multiply({.splits = 1});
  EXPECT_TRUE(agree(c.values(), reference_matmul(a.numbers(), b.numbers(), rows, columns, depth, 1.5), tolerance));
  multiply({.accumulate = true, .tile_depth = 48, .splits = 3});
  EXPECT_TRUE(agree(c.values(), reference_matmul(a.numbers(), b.numbers(), rows, columns, depth, 3), tolerance));

  const Mxfp8 x(device(), {rows, depth}, 5), y(device(), {columns, depth}, 7, Arrangement::transposed);
  const Array<float> z(device(), {rows, columns});
  run(kernels::block_scaled_matmul(z.view(), x.values.view(), x.scales.view(), y.values.view().permute({1, 0}),
                                   y.scales.view().permute({1, 0}), {.tile_rows = 128, .splits = 1}));
  EXPECT_TRUE(agree(z.values(), reference_matmul(x.numbers(), y.numbers(), rows, columns, depth, 1), tolerance));
}

TEST(BlockScaledArguments, AnEmptyInnerAxisGivesZeros) {
  const tg::Device device = tg::Device::check();
  const Nvfp4 a(device, {3, 0});
  const Array<float> x(device, {3, 0}), c(device, {3, 3}), y(device, {3}), one(device, {1}, {1});
  const auto values = a.values.view();
  const auto scales = a.scales.view();
  kernels::quantize(a.values.view(), a.scales.view(), x.view(), one.view()).sync();
  kernels::block_scaled_matvec(y.view(), values, scales, Array<tg::bf16>(device, {0}).view(), one.view()).sync();
  kernels::block_scaled_matmul(c.view(), values, scales, values.permute({1, 0}), scales.permute({1, 0}), one.view(),
                               one.view())
      .sync();
  EXPECT_EQ(y.values(), Numbers(3));
  EXPECT_EQ(c.values(), Numbers(9));
}

TEST(BlockScaledArguments, ThoseThatDoNotMatchAreRefused) {
  const tg::Device device = tg::Device::check();
  const Nvfp4 a(device, {4, 32});
  auto values = a.values.view();
  auto scales = a.scales.view();
  const auto floats = [&](const tg::Shape& shape) { return Array<float>(device, shape).view(); };
  const auto one = floats({1});
  EXPECT_ERROR(kernels::quantize(values, scales, floats({4, 24}), one),
               "24 is not a multiple of 16, the size of a block");
  EXPECT_ERROR(kernels::quantize(values, scales, floats({4, 16}), one),
               "quantize: values is [4, 16], but must be [4, 8], a byte for each two numbers");
  EXPECT_ERROR(kernels::dequantize(floats({4, 32}), values, scales.permute({1, 0}), one),
               "dequantize: scales is [2, 4], but must be [4, 2], a scale for each 16 numbers");
  EXPECT_ERROR(kernels::quantize(values, scales, floats({4, 32}), floats({2})),
               "a tensor's scale is [2], but must have one element");
  EXPECT_ERROR(kernels::block_scaled_matvec(floats({4}), values, scales, Array<tg::bf16>(device, {16}).view(), one),
               "x is [16], but must be [32]");
  const auto multiply = [&](const tg::TensorView<tg::e4m3>& b_scales, int depth) {
    return kernels::block_scaled_matmul(floats({4, 4}), values, scales, values.permute({1, 0}), b_scales, one, one,
                                        {.tile_depth = depth});
  };
  EXPECT_ERROR(multiply(scales, 0), "block_scaled_matmul: b_scales is [4, 2], but must be [2, 4]");
  EXPECT_ERROR(multiply(scales.permute({1, 0}), 24), "tile_depth is 24, but must be a multiple of 16");
  // Two outputs that share bytes.
  EXPECT_ERROR(kernels::quantize(values, values.slice(1, 0, 2).reinterpret<tg::e4m3>(), floats({4, 32}), one).sync(),
               "overlap");
}

}  // namespace
}  // namespace tests
