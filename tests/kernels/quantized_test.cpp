// Matmuls by quantised weights, and in fp8 with blockwise scales, against f64.
#include <tegula/kernels/blockwise.hpp>
#include <tegula/kernels/quantized_matmul.hpp>
#include <tegula/kernels/repack.hpp>

#include "kernels/library.hpp"

namespace tests {
namespace {

using std::uint8_t;

LIBRARY_SUITE(Quantized);

/// a @ w', where `weight(n, k)` is an element of w.
Numbers times_transpose(const Numbers& a, i64 depth, i64 columns, const std::function<double(i64, i64)>& weight) {
  const Numbers w = tabulate(columns * depth, [&](i64 i) { return weight(i / depth, i % depth); });
  return tabulate(std::ssize(a) / depth * columns,
                  [&](i64 i) { return dot(&a[i / columns * depth], &w[i % columns * depth], depth); });
}

/// `number` takes a byte, or half of one, and its zero.
template <class T, class Stored, class Scale>
void expect_quantized(tg::Device device, void (*run)(const tg::Operation<>&), i64 rows, i64 depth, i64 groups,
                      int per_byte, bool has_zeros, kernels::QuantizedMatmulOptions options,
                      const std::function<double(int, double)>& number) {
  constexpr i64 columns = 70;
  const int least = std::is_signed_v<Stored> ? -128 : 0;
  const auto a = random_array<T>(device, {rows, depth}, 1);
  const Array<Stored> weights(device, {columns, depth / per_byte},
                              random_integers(columns * depth / per_byte, 2, least, least + 255));
  const auto scales = random_array<Scale>(device, {columns, groups}, 3, 0.02, 2);
  const Array<uint8_t> zeros(device, {columns, groups}, random_integers(columns * groups, 4, 0, 15));
  const Array<T> c(device, {rows, columns});
  if (has_zeros) options.zeros = zeros.view();
  run(kernels::quantized_matmul(c.view(), a.view(), weights.view(), scales.view(), options));
  const Numbers bytes = weights.values(), factors = scales.values(), offsets = zeros.values();
  const auto weight = [&](i64 n, i64 k) {
    const auto byte = static_cast<int>(bytes[(n * depth + k) / per_byte]);
    const i64 group = n * groups + k / (depth / groups);
    return number(per_byte == 1 ? byte : k % 2 == 0 ? byte % 16 : byte / 16, offsets[group]) * factors[group];
  };
  EXPECT_TRUE(agree_in_scale(c.values(), times_transpose(a.values(), depth, columns, weight), 0x1p-7));
}

TEST_P(Quantized, IntegerWeightsHaveScalesAndZerosByGroupOrByRow) {
  expect_quantized<tg::bf16, uint8_t, tg::bf16>(device(), run, 5, 384, 3, 2, true, {.matmul = {.splits = 2}},
                                                [](int code, double zero) { return code - zero; });
  expect_quantized<tg::bf16, uint8_t, tg::bf16>(device(), run, 70, 96, 2, 2, false, {},
                                                [](int code, double) { return code - 8; });
  expect_quantized<tg::f16, std::int8_t, float>(device(), run, 3, 77, 1, 1, false, {},
                                                [](int code, double) { return code; });
}

TEST_P(Quantized, Fp4WeightsHaveScalesOfEitherKind) {
  const auto fp4 = [](int code, double) {
    return std::array{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0}[code % 8] * (code < 8 ? 1 : -1);
  };
  expect_quantized<tg::bf16, uint8_t, tg::e8m0>(device(), run, 20, 160, 5, 2, false, {}, fp4);
  expect_quantized<tg::bf16, uint8_t, tg::e4m3>(device(), run, 1, 272, 17, 2, false,
                                                {.tensor_scale = Array<float>(device(), {1}, {3}).view()},
                                                [&](int code, double) { return 3 * fp4(code, 0); });
}

TEST_P(Quantized, AZeroOf4BitWeightsMayBe16ButNoMore) {
  const Array<tg::bf16> c(device(), {1, 1}), a(device(), {1, 32}, Numbers(32, 1)), scales(device(), {1, 1}, {0.5});
  const auto multiply = [&](double zero) {
    kernels::quantized_matmul(c.view(), a.view(), Array<uint8_t>(device(), {1, 16}, Numbers(16, 0x11)).view(),
                              scales.view(), {.zeros = Array<uint8_t>(device(), {1, 1}, {zero}).view()})
        .sync();
  };
  multiply(16);
  EXPECT_EQ(c.values(), Numbers{32 * (1 - 16) * 0.5});
  EXPECT_ERROR(multiply(17), "quantized_matmul: a zero of 4-bit weights is above 16");
}

TEST_P(Quantized, CheckpointsAreRepacked) {
  constexpr i64 depth = 72, columns = 40, groups = 3;
  const Numbers codes = random_integers(depth * columns, 1, 0, 15),
                offsets = random_integers(groups * columns, 2, 0, 15);
  // Word i has, from its low bits up, `number(i, 0)` to `number(i, 7)`.
  const auto words = [&](const tg::Shape& shape, const std::function<double(i64, i64)>& number) {
    return Array<int>(device(), shape,
                      tabulate(size_of(shape),
                               [&](i64 i) {
                                 std::uint32_t word = 0;
                                 for (int place = 0; place < 8; ++place)
                                   word |= (static_cast<int>(number(i, place)) & 15U) << 4 * place;
                                 return static_cast<std::int32_t>(word);
                               }))
        .view();
  };
  const auto expect_repacked = [&](const auto& repack) {
    const Array<uint8_t> weights(device(), {columns, depth / 2}), zeros(device(), {columns, groups});
    run(repack(weights.view(), zeros.view()));
    const auto byte = [&](i64 i) {
      const i64 low = i % (depth / 2) * 2 * columns + i / (depth / 2);
      return codes[low] + 16 * codes[low + columns];
    };
    EXPECT_EQ(weights.values(), tabulate(columns * depth / 2, byte));
    EXPECT_EQ(zeros.values(),
              tabulate(columns * groups, [&](i64 i) { return offsets[i % groups * columns + i / groups]; }));
  };
  const auto gptq = [&](const Numbers& g_idx) {
    return [&, g_idx](tg::TensorView<uint8_t> weights, tg::TensorView<uint8_t> zeros) {
      return kernels::repack_gptq(
          weights, zeros,
          words({depth / 8, columns},
                [&](i64 i, i64 place) { return codes[(i / columns * 8 + place) * columns + i % columns]; }),
          words({groups, columns / 8}, [&](i64 i, i64 place) { return offsets[i * 8 + place] - 1; }),
          Array<int>(device(), {depth}, g_idx).view());
    };
  };
  expect_repacked(gptq(tabulate(depth, [](i64 k) { return std::floor(static_cast<double>(k) / 24); })));
  expect_repacked([&](tg::TensorView<uint8_t> weights, tg::TensorView<uint8_t> zeros) {
    const auto awq = [&](i64 rows, const Numbers& numbers) {
      return words({rows, columns / 8}, [&](i64 i, i64 place) {
        return numbers[i * 8 + std::array{0, 2, 4, 6, 1, 3, 5, 7}[place]];
      });
    };
    return kernels::repack_awq(weights, zeros, awq(depth, codes), awq(groups, offsets));
  });
  EXPECT_ERROR(expect_repacked(gptq(tabulate(depth, [](i64 k) { return k % 3; }))),
               "g_idx is not in order, as it is with desc_act");
}

TEST_P(Quantized, BlockwiseScalesFollowEachBlocksMagnitude) {
  constexpr i64 rows = 9, columns = 130, depth = 144;
  const auto input = [&](i64 count, int seed, double second_block) {
    Numbers numbers = random_numbers(count * depth, seed);
    for (i64 i = 0; i < count * depth; ++i)
      numbers[i] *= (i % depth < 128 ? 1 : second_block) * (i / depth == 128 ? 50 : i / depth == 3 ? 0 : 1);
    return Array<tg::bf16>(device(), {count, depth}, numbers);
  };
  const auto x = input(rows, 1, 1e-20), w = input(columns, 2, 1e20);
  const Array<tg::e4m3> a(device(), {rows, depth}), b(device(), {columns, depth});
  const Array<float> a_scales(device(), {rows, 2}), b_scales(device(), {2, 2});
  run(kernels::quantize_blockwise(a.view(), a_scales.view(), x.view())
          .then(kernels::quantize_blockwise(b.view(), b_scales.view(), w.view())));
  const auto widened = [&](const Array<tg::e4m3>& values, const Array<float>& scales, const Array<tg::bf16>& original,
                           i64 height) {
    const Numbers factors = scales.values(), given = original.values();
    Numbers numbers = values.values();
    for (i64 i = 0; i < std::ssize(numbers); ++i) {
      const double scale = factors[i / depth / height * 2 + i % depth / 128];
      EXPECT_NEAR(numbers[i] *= scale, given[i], std::fabs(given[i]) / 16 + scale / 512);
    }
    return numbers;
  };
  const Numbers right = widened(b, b_scales, w, 128);
  const auto weight = [&](i64 n, i64 k) { return right[n * depth + k]; };
  for (const int tile_columns : {0, 256}) {
    const Array<float> c(device(), {rows, columns});
    run(kernels::blockwise_matmul(c.view(), a.view(), b.view().permute({1, 0}), a_scales.view(),
                                  b_scales.view().permute({1, 0}), {.tile_columns = tile_columns}));
    EXPECT_TRUE(agree_in_scale(c.values(), times_transpose(widened(a, a_scales, x, 1), depth, columns, weight), 1e-3));
  }
}

}  // namespace
}  // namespace tests
