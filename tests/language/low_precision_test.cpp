// e2m1 and e8m0, packing, and block-scaled products.
#include <cmath>
#include <cstring>
#include <map>

#include "harness/array.hpp"
#include "harness/python.hpp"

namespace tests {
namespace {

SUITE_ON_EVERY_BACKEND(LowPrecision);
ALSO_SIMULATED_FOR(80, LowPrecision);
ALSO_SIMULATED_FOR(100, LowPrecision);

using Byte = std::uint8_t;
using Runner = void (*)(const tg::Launch&, Tolerance);

struct CodeTable {
  Numbers codes, floats;  // the floats as their bits, which tells the zeros apart
};

/// By direction and type. It is empty if Python lacks ml_dtypes.
std::map<std::string, CodeTable> ask_ml_dtypes() {
  std::istringstream output = output_of_script(TEGULA_TESTS_DIR "/language/ml_dtypes_table.py");
  std::map<std::string, CodeTable> tables;
  std::string direction;
  for (double code = 0, bits = 0; output >> direction >> code >> bits;) {
    tables[direction].codes.push_back(code);
    tables[direction].floats.push_back(bits);
  }
  return tables;
}

float float_with_bits(double bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }
double bits_unless_nan(float x) { return std::isnan(x) ? double{x} : std::bit_cast<std::uint32_t>(x); }

template <class T>
void convert_both_ways(tg::Out<float, 1> decoded, tg::Out<Byte, 1> encoded, tg::In<Byte, 1> codes,
                       tg::In<float, 1> floats) {
  decoded.store(tg::cast<float>(tg::bitcast<T>(codes.load_like(decoded))));
  encoded.store(tg::bitcast<Byte>(tg::cast<T>(floats.load_like(encoded))));
}

/// On the host and in a kernel.
template <class T>
void check_codes(tg::Device device, Runner run, const CodeTable& decode, const CodeTable& encode) {
  SCOPED_TRACE(name_of(tg::dtype_of<T>));
  static const tg::Kernel kernel{"convert_both_ways", &convert_both_ways<T>};
  Numbers probes;
  for (const double bits : encode.floats) probes.push_back(float_with_bits(bits));
  const Array<Byte> codes(device, {decode.codes.size()}, decode.codes), encoded(device, {probes.size()});
  const Array<float> floats(device, {probes.size()}, probes), decoded(device, {decode.codes.size()});
  run(kernel(decoded.partition({256}), encoded.partition({2048}), codes.view(), floats.view()), {});
  EXPECT_TRUE(agree(encoded.values(), encode.codes));
  for (std::size_t i = 0; i < probes.size(); ++i) ASSERT_EQ(T(probes[i]).bits(), encode.codes[i]) << probes[i];

  Numbers expected, on_host, in_kernel;
  for (const double bits : decode.floats) expected.push_back(bits_unless_nan(float_with_bits(bits)));
  for (const double code : decode.codes) on_host.push_back(bits_unless_nan(T::from_bits(static_cast<Byte>(code))));
  for (const double value : decoded.values()) in_kernel.push_back(bits_unless_nan(static_cast<float>(value)));
  EXPECT_TRUE(agree(on_host, expected));
  EXPECT_TRUE(agree(in_kernel, expected));
}

TEST_P(LowPrecision, EveryCodePointAndTieMatchesMlDtypes) {
  auto tables = ask_ml_dtypes();
  if (tables.empty()) GTEST_SKIP() << "needs ml_dtypes 0.7: export TEGULA_TEST_PYTHON=$(scripts/setup-references)";
  const auto check = [&]<class T>(T, std::size_t count) {
    const std::string name(name_of(tg::dtype_of<T>));
    ASSERT_EQ(tables["from_" + name].codes.size(), count);
    ASSERT_GT(tables["to_" + name].codes.size(), 5 * count);
    check_codes<T>(device(), run, tables["from_" + name], tables["to_" + name]);
  };
  check(tg::e2m1(), 16);
  check(tg::e8m0(), 256);
  check(tg::e4m3(), 256);
  check(tg::e5m2(), 256);
}

TEST_P(LowPrecision, WhatLiesOutsideATypeSaturates) {
  const auto bits = [](std::initializer_list<float> floats) {
    Numbers all;
    for (const float x : floats) all.push_back(std::bit_cast<std::uint32_t>(x));
    return all;
  };
  const Numbers outside = bits({7, -1e30f, infinity, -infinity, not_a_number, -not_a_number, 0, -1e-45f, 3e38f});
  check_codes<tg::e2m1>(device(), run, {{0xf1, 0x78}, bits({0.5f, -0.0f})}, {{7, 15, 7, 15, 0, 0, 0, 8, 7}, outside});
  check_codes<tg::e8m0>(device(), run, {{0}, bits({0x1p-127f})}, {{130, 227, 254, 254, 255, 255, 0, 0, 254}, outside});
}

TEST_P(LowPrecision, ADirectedCastToAScaleRoundsTheMagnitude) {
  const tg::Kernel kernel{
      "round_scales", [](tg::Out<tg::e8m0, 2> z, tg::In<float, 2> xs) {
        const auto x = xs.tiled({1, 8}).load(0, 0);
        const auto of_floats =
            tg::concatenate(tg::cast<tg::e8m0>(x, tg::Rounding::down), tg::cast<tg::e8m0>(x, tg::Rounding::up), 0);
        z.store(tg::concatenate(of_floats, tg::cast<tg::e8m0>(tg::cast<int>(x), tg::Rounding::up), 0));
      }};
  const Array<float> x(device(), {1, 8}, {4, 4.1, 7.9, -5, 0, 1e-44, -3e38, not_a_number});
  const Array<tg::e8m0> z(device(), {3, 8});
  run(kernel(z.partition({3, 8}), x.view()));
  constexpr double least = 0x1p-127, most = 0x1p127;
  EXPECT_TRUE(agree(z.values(), {4, 4, 4, 4, least, least, most,   not_a_number,  //
                                 4, 8, 8, 8, least, least, most,   not_a_number,  //
                                 4, 4, 8, 8, least, least, 0x1p31, least}));
}

/// Both directions, on a tile of `rows` by `bytes`.
template <class T>
void check_packing(tg::Device device, Runner run, i64 rows, i64 bytes, Arrangement arrangement) {
  SCOPED_TRACE(testing::Message() << name_of(tg::dtype_of<T>) << " in " << rows << " x " << bytes);
  static const tg::Kernel kernel{
      "repack", [](tg::Out<double, 2> numbers, tg::Out<Byte, 2> packed, tg::In<Byte, 2> x, tg::In<T, 2> y) {
        numbers.store(tg::cast<double>(tg::unpack<T>(x.load_like(packed))));
        packed.store(tg::pack(y.load_like(numbers)));
      }};
  const Numbers given = random_integers(rows * bytes, 1, 0, 255);
  const std::vector<Byte> memory(given.begin(), given.end());
  Numbers expected;
  if constexpr (std::is_same_v<T, tg::e2m1>) {
    constexpr std::array<double, 16> values{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
    for (const Byte byte : memory) expected.insert(expected.end(), {values[byte % 16], values[byte / 16]});
  } else {
    std::vector<T> elements(memory.size() / sizeof(T));
    std::memcpy(elements.data(), memory.data(), memory.size());
    expected.assign(elements.begin(), elements.end());
  }
  const tg::Shape narrow{rows, bytes}, wide{rows, std::ssize(expected) / rows};
  const Array<Byte> x(device, narrow, given, arrangement), packed(device, narrow);
  const Array<T> y(device, wide, expected, arrangement);
  const Array<double> numbers(device, wide);
  run(kernel(numbers.partition(wide), packed.partition(narrow), x.view(), y.view()), {});
  EXPECT_TRUE(agree(numbers.values(), expected));
  EXPECT_TRUE(agree(packed.values(), given));
}

TEST_P(LowPrecision, PackingKeepsTheBytesOfMemoryWithTheFirstNumberLowest) {
  check_packing<tg::e2m1>(device(), run, 16, 64, Arrangement::aligned);
  check_packing<tg::e2m1>(device(), run, 5, 3, Arrangement::transposed);
  check_packing<tg::e2m1>(device(), run, 1, 1, Arrangement::aligned);
  check_packing<std::int16_t>(device(), run, 3, 100, Arrangement::unaligned);
  check_packing<std::int32_t>(device(), run, 32, 4, Arrangement::aligned);
}

TEST_P(LowPrecision, AReshapeThatCutsThroughAThreadsElementsKeepsTheirOrder) {
  const tg::Kernel kernel{
      "regroup", [](tg::Out<int, 3> z, tg::In<int, 2> x) {
        const auto tile = x.tiled({z.tile_extent(0) * z.tile_extent(1) * z.tile_extent(2) / 32, 32}).load(0, 0);
        z.store(tg::reshape(tile, z.tile_shape()));
      }};
  for (const tg::Shape& shape : {tg::Shape{4, 256, 2}, tg::Shape{2, 4, 128}, tg::Shape{8, 12, 16}}) {
    const i64 count = shape[0] * shape[1] * shape[2];
    const Array<int> x(device(), {count / 32, 32}, counting(count),
                       shape[0] == 2 ? Arrangement::transposed : Arrangement::aligned);
    const Array<int> z(device(), shape);
    run(kernel(z.partition(shape), x.view()));
    EXPECT_TRUE(agree(z.values(), counting(count)));
  }
}

template <class T, class Scale>
void multiply_blocks(tg::Out<float, 3> c, tg::In<T, 3> a, tg::In<Scale, 3> a_scales, tg::In<T, 3> b,
                     tg::In<Scale, 3> b_scales, tg::Const<int> depth, tg::Const<int> blocks) {
  const i64 batch = c.tile_extent(0), rows = c.tile_extent(1), columns = c.tile_extent(2);
  auto sums = c.load();
  for (auto k : tg::range(a.tiled({batch, rows, depth}).tiles(2))) {
    sums = tg::mma_scaled(a.tiled({batch, rows, depth}).load(0, c.index(1), k),
                          a_scales.tiled({batch, rows, blocks}).load(0, c.index(1), k),
                          b.tiled({batch, depth, columns}).load(0, k, c.index(2)),
                          b_scales.tiled({batch, blocks, columns}).load(0, k, c.index(2)), sums);
  }
  c.store(sums);
}
template <class T, class Scale>
const tg::Kernel block_product{"block_product", &multiply_blocks<T, Scale>};

/// Ragged on every axis. Far apart as the two sides' e8m0 scales are, their products are near 1.
template <class T, class Scale>
void check_block_product(tg::Device device, Runner run, int block, const tg::Shape& tile, double largest) {
  SCOPED_TRACE(testing::Message() << name_of(tg::dtype_of<T>) << " by " << name_of(tg::dtype_of<Scale>));
  const i64 batch = tile[0], rows = tile[1] + 3, columns = tile[2] + 5, blocks = 5, depth = blocks * block;
  const double spread = std::is_same_v<Scale, tg::e8m0> ? 0x1p90 : 1;
  const Array<T> a(device, {batch, rows, depth}, random_numbers(batch * rows * depth, 1, -largest, largest));
  const Array<T> b(device, {batch, depth, columns}, random_numbers(batch * depth * columns, 2, -largest, largest),
                   Arrangement::transposed);
  Numbers first = random_numbers(batch * rows * blocks, 3, -4 * spread, 4 * spread);
  first[7] = not_a_number;
  const Array<Scale> a_scales(device, {batch, rows, blocks}, first);
  const Array<Scale> b_scales(device, {batch, blocks, columns},
                              random_numbers(batch * blocks * columns, 4, -4 / spread, 4 / spread));
  Numbers expected = random_integers(batch * rows * columns, 5, -99, 99);
  const Array<float> c(device, {batch, rows, columns}, expected);
  const Numbers x = a.values(), y = b.values(), s = a_scales.values(), t = b_scales.values();
  double most = 0;  // of the sums of the terms' magnitudes
  for (i64 at = 0; at < std::ssize(expected); ++at) {
    const i64 row = at / columns, matrix = row / rows, column = at % columns;
    double size = 0;
    for (i64 k = 0; k < depth; ++k) {
      const double term = x[row * depth + k] * std::fabs(s[row * blocks + k / block]) *
                          y[(matrix * depth + k) * columns + column] *
                          std::fabs(t[(matrix * blocks + k / block) * columns + column]);
      expected[at] += term;
      size += std::fabs(term);
    }
    most = std::fmax(most, size);
  }
  const Tolerance tolerance{0, most * 0x1p-19};
  run(block_product<T, Scale>(c.partition(tile), a.view(), a_scales.view(), b.view(), b_scales.view(), 2 * block, 2),
      tolerance);
  EXPECT_TRUE(agree(c.values(), expected, tolerance));
}

TEST_P(LowPrecision, AScaledProductScalesEachBlock) {
  check_block_product<tg::e2m1, tg::e4m3>(device(), run, 16, {1, 64, 32}, 7);
  check_block_product<tg::e4m3, tg::e8m0>(device(), run, 32, {1, 20, 24}, 448);
  check_block_product<tg::e5m2, tg::e8m0>(device(), run, 32, {2, 4, 8}, 5e4);
  check_block_product<tg::e2m1, tg::e8m0>(device(), run, 16, {1, 1, 8}, 7);
}

TEST_P(LowPrecision, AScaledProductTakesAnyScales) {
  if (GetParam() != "check" && GetParam() != "cpu") GTEST_SKIP() << "a GPU holds scaled numbers in bf16";
  // Each pair of these meets, and in most tiles a scaled number is outside bf16's range.
  const Numbers powers{0x1p-127, 0x1p-120, 0x1p-111, 0x1p-110, 1, 0x1p112, 0x1p113, 0x1p127};
  const auto check = [&]<class T>(T, double x, double y, i64 block_of_a) {
    const i64 count = std::ssize(powers);
    Numbers first(2 * count, 0x1p-127), second(2 * count, 0x1p127), numbers(count * 64), expected;
    for (i64 row = 0; row < count; ++row) {
      first[2 * row + block_of_a] = second[block_of_a * count + row] = powers[row];
      numbers[row * 64 + block_of_a * 32 + row] = x;
      for (const double power : powers) expected.push_back(static_cast<float>(x * y * powers[row] * power));
    }
    const Array<T> a(device(), {1, count, 64}, numbers), b(device(), {1, 64, count}, Numbers(64 * count, y));
    const Array<tg::e8m0> a_scales(device(), {1, count, 2}, first), b_scales(device(), {1, 2, count}, second);
    const Array<float> c(device(), {1, count, count}, Numbers(count * count, 0));
    const Tolerance subnormal{0, 0x1p-126};
    run(block_product<T, tg::e8m0>(c.partition({1, 2, 4}), a.view(), a_scales.view(), b.view(), b_scales.view(), 64, 2),
        subnormal);
    EXPECT_TRUE(agree(c.values(), expected, subnormal)) << x << " times " << y;
  };
  check(tg::e2m1(), 0.5, -6, 0);
  check(tg::e4m3(), 448, 0x1p-9, 1);
  check(tg::e5m2(), 0x1p-16, 57344, 0);
  check(tg::e5m2(), -57344, 0x1p-16, 1);
}

TEST(LowPrecisionErrors, ScalesMustCutTheInnerAxisIntoTheFormatsBlocks) {
  const tg::Device device = tg::Device::check();
  const Array<float> c(device, {1, 8, 8});
  const Array<tg::e2m1> fp4(device, {1, 8, 8});
  const Array<tg::e4m3> fp8(device, {1, 8, 8});
  const Array<tg::e8m0> powers(device, {1, 8, 8});
  const auto nvfp4 = [&](int depth, int blocks) {
    block_product<tg::e2m1, tg::e4m3>(c.partition({1, 8, 8}), fp4.view(), fp8.view(), fp4.view(), fp8.view(), depth,
                                      blocks)
        .sync();
  };
  EXPECT_ERROR(nvfp4(24, 2), "mma_scaled: the inner extent is 24, but e2m1 with e4m3 scales comes in blocks of 16");
  EXPECT_ERROR(nvfp4(64, 2),
               "the first factor is [8, 64], so in blocks of 16 its scales must be [8, 4], but they are [8, 2]");
  const auto& mxfp8 = block_product<tg::e4m3, tg::e8m0>;
  EXPECT_ERROR(mxfp8(c.partition({1, 8, 8}), fp8.view(), powers.view(), fp8.view(), powers.view(), 64, 4).sync(),
               "in blocks of 32 its scales must be [8, 2]");
}

TEST(LowPrecisionErrors, MistakesInAKernelAreNamed) {
  static const tg::Kernel kernel{"mistaken", [](tg::Out<float, 1> z, tg::Const<int> mistake) {
                                   const auto fp4 = tg::zeros<tg::e2m1>({32, 32});
                                   const auto scales = tg::zeros<tg::e8m0>({32, 1});
                                   if (mistake == 0) static_cast<void>(tg::pack(tg::zeros<tg::e2m1>({2, 3})));
                                   if (mistake == 1) static_cast<void>(tg::unpack<float>(tg::zeros<Byte>({4, 6})));
                                   if (mistake == 2) static_cast<void>(tg::mma_scaled(fp4, scales, fp4, scales));
                                   if (mistake == 3) static_cast<void>(fp4 + 7);
                                   if (mistake == 4) static_cast<void>(fp4 + not_a_number);
                                   if (mistake == 5) static_cast<void>(scales * -1);
                                   z.store(0);
                                 }};
  const Array<float> z(tg::Device::check(), {1});
  int mistake = 0;
  for (const char* message :
       {"pack: e2m1[2, 3] does not fill whole bytes", "unpack: bytes of [4, 6] do not make whole elements of f32",
        "the second factor is [32, 32], so in blocks of 32 its scales must be [1, 32]", "7 does not fit in e2m1",
        "nan does not fit in e2m1", "-1 does not fit in e8m0"})
    EXPECT_ERROR(kernel(z.partition({1}), mistake++).sync(), message);
}

}  // namespace
}  // namespace tests
