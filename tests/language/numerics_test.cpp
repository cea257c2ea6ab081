// Rounding directions, approximate functions and random numbers.
#include <cmath>
#include <numeric>

#include "harness/array.hpp"

namespace tests {
namespace {

SUITE_ON_EVERY_BACKEND(Numerics);

template <class To, class From>
std::vector<long double> rounded(tg::Device device, void (*run)(const tg::Launch&, Tolerance),
                                 const std::vector<From>& values) {
  const tg::Kernel kernel{
      "round", [](tg::Out<To, 2> z, tg::In<From, 1> x) {
        const auto column = tg::expand_dims(x.tiled({z.tile_extent(0)}).load(z.index(0)), 1);
        for (int mode = 0; mode < 4; ++mode)
          z.tiled(column.shape()).store(tg::cast<To>(column, static_cast<tg::Rounding>(mode)), 0, mode);
      }};
  auto z = tg::Tensor<To>::zeros(device, {values.size(), 4});
  run(kernel(z.partition({128, 4}), tg::Tensor<From>::from(device, values, {values.size()})), {});
  const std::vector<To> results = z.to_vector();
  return {results.begin(), results.end()};
}

/// Finds each value's two neighbours by looking at every number that the type has.
template <class To>
void check_neighbours(tg::Device device, void (*run)(const tg::Launch&, Tolerance), double range) {
  using Bits = decltype(To().bits());
  std::vector<double> numbers;
  for (unsigned bits = 0; bits <= std::numeric_limits<Bits>::max(); ++bits) {
    const float number = To::from_bits(static_cast<Bits>(bits));
    if (sizeof(To) == 1 ? std::isfinite(number) : !std::isnan(number)) numbers.push_back(number);
  }
  std::sort(numbers.begin(), numbers.end());
  Numbers values{0, 1, -1, 1e-60, -1e-60, 1 + 1e-12, 1e60, -1e60};
  for (const double scale : {1e-6, 1.0, range}) {
    for (const double x : random_numbers(100, 1, -scale, scale)) values.push_back(x);
  }
  const auto results = rounded<To>(device, run, values);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double x = std::clamp(values[i], numbers.front(), numbers.back());
    const double up = *std::lower_bound(numbers.begin(), numbers.end(), x);
    const double down = *(std::upper_bound(numbers.begin(), numbers.end(), x) - 1);
    ASSERT_THAT(std::vector(&results[4 * i], &results[4 * i] + 4),
                testing::ElementsAre(static_cast<float>(To(x)), x < 0 ? up : down, down, up))
        << values[i];
  }
}

TEST_P(Numerics, ADirectedCastTakesTheNeighbourOnThatSide) {
  check_neighbours<tg::f16>(device(), run, 1e5);
  check_neighbours<tg::bf16>(device(), run, 4e38);
  check_neighbours<tg::e4m3>(device(), run, 600);
  check_neighbours<tg::e5m2>(device(), run, 7e4);
  using testing::ElementsAre;
  EXPECT_THAT(rounded<tg::tf32>(device(), run, std::vector{1 + 0x1p-20f}), ElementsAre(1, 1, 1, 1 + 0x1p-10));
  EXPECT_THAT(rounded<float>(device(), run, std::vector{-1 - 0x1p-30}), ElementsAre(-1, -1, -1 - 0x1p-23, -1));
  EXPECT_THAT(rounded<float>(device(), run, std::vector<i64>{INT64_MAX, INT64_MIN}),
              ElementsAre(0x1p63, 0x1p63 - 0x1p39, 0x1p63 - 0x1p39, 0x1p63, -0x1p63, -0x1p63, -0x1p63, -0x1p63));
  EXPECT_THAT(rounded<tg::f16>(device(), run, std::vector{INT32_MIN}),
              ElementsAre(-infinity, -65504, -infinity, -65504));
  EXPECT_THAT(rounded<int>(device(), run, std::vector{2.5f, -3.5f, 1e20f}),
              ElementsAre(2, 2, 2, 3, -4, -3, -4, -3, INT32_MAX, INT32_MAX, INT32_MAX, INT32_MAX));
}

TEST_P(Numerics, ACastToANarrowerTypeAndBackStillRounds) {
  const auto through = [&]<class Narrow, class Wide>(Narrow, const std::vector<Wide>& numbers) {
    const tg::Kernel kernel{"through", [](tg::Out<Wide, 1> y, tg::In<Wide, 1> x) {
                              y.store(tg::cast<Wide>(tg::cast<Narrow>(x.load_like(y))));
                            }};
    const auto x = tg::Tensor<Wide>::from(device(), numbers, {std::ssize(numbers)});
    auto y = tg::Tensor<Wide>::zeros(device(), x.shape());
    run(kernel(y.partition({2}), x));
    return y.to_vector();
  };
  using testing::ElementsAre;
  EXPECT_THAT(through(tg::f16(), std::vector{1.0007f, -1e5f}), ElementsAre(1 + 0x1p-10, -infinity));
  EXPECT_THAT(through(tg::f16(), std::vector{1.0007, 1e5}), ElementsAre(1 + 0x1p-10, infinity));
  EXPECT_THAT(through(tg::bf16(), std::vector{1.007f, 3.4e38f}), ElementsAre(1 + 0x1p-7, infinity));
  EXPECT_THAT(through(float(), std::vector{1 + 0x1p-30, 1e39}), ElementsAre(1, infinity));
  EXPECT_THAT(through(float(), std::vector{(1 << 24) + 1, -(1 << 24) - 3}), ElementsAre(1 << 24, -(1 << 24) - 4));
  EXPECT_THAT(through(double(), std::vector{(i64{1} << 53) + 1}), ElementsAre(i64{1} << 53));
  EXPECT_THAT(through(int(), std::vector{2.5f, 1e20f}), ElementsAre(2, 0x1p31));
}

TEST_P(Numerics, ApproximateFunctionsKeepTheirStatedError) {
  namespace fast = tg::approximate;
  const tg::Kernel kernel{"approximate", [](tg::Out<float, 2> z, tg::In<float, 2> xs, tg::Const<int> which) {
                            const auto x = xs.load_like(z, 1);
                            const std::array forms{fast::exp(x * 3),       fast::exp2(x * 30),
                                                   fast::sqrt(tg::abs(x)), fast::rsqrt(tg::abs(x)),
                                                   fast::divide(3, x),     fast::log(tg::abs(x)),
                                                   fast::log2(tg::abs(x)), fast::sin(x),
                                                   fast::cos(x),           fast::tanh(x)};
                            z.store(forms.at(which));
                          }};
  const Array<float> xs(device(), {1, 2000}, random_numbers(2000, 1, -3.14, 3.14));
  const Array<float> z(device(), {1, 2000});
  for (int which = 0; which < 10; ++which) {
    const Tolerance tolerance = which == 9 ? Tolerance{0x1p-10} : Tolerance{0x1p-19, which >= 5 ? 0x1p-19 : 0};
    run(kernel(z.partition({1, 1024}), xs.view(), which), tolerance);
    Numbers expected;
    for (const double x : xs.values()) {
      const double size = std::fabs(x);
      expected.push_back(std::array{std::exp(1.0 * static_cast<float>(x * 3)),
                                    std::exp2(1.0 * static_cast<float>(x * 30)), std::sqrt(size), 1 / std::sqrt(size),
                                    3 / x, std::log(size), std::log2(size), std::sin(x), std::cos(x), std::tanh(x)}
                             .at(which));
    }
    EXPECT_TRUE(agree(z.values(), expected, tolerance)) << which;
  }
}

std::uint32_t philox(std::uint64_t key, std::uint64_t counter) {
  std::array<std::uint64_t, 4> x{counter & UINT32_MAX, counter >> 32, 0, 0};
  for (std::uint64_t round = 0; round < 10; ++round) {
    const std::uint64_t p = x[0] * 0xD2511F53;
    const std::uint64_t q = x[2] * 0xCD9E8D57;
    x = {((q >> 32) ^ x[1] ^ (key + round * 0x9E3779B9)) & UINT32_MAX, q & UINT32_MAX,
         ((p >> 32) ^ x[3] ^ ((key >> 32) + round * 0xBB67AE85)) & UINT32_MAX, p & UINT32_MAX};
  }
  return static_cast<std::uint32_t>(x[0]);
}

TEST_P(Numerics, RandomNumbersArePhiloxOfTheSeedAndCounter) {
  ASSERT_EQ(philox(0, 0), 0x6627e8d5);  // the generator's published first answer
  const tg::Kernel kernel{"random", [](tg::Out<unsigned, 1> bits, tg::Out<float, 1> uniform, tg::Out<float, 1> normal,
                                       tg::Scalar<std::uint64_t> seed) {
                            const auto counter = (bits.index(0) << 31) + tg::iota(1000);
                            bits.store(tg::random_bits(seed, counter));
                            uniform.store(tg::random_uniform(seed, counter));
                            normal.store(tg::random_normal(seed, counter));
                          }};
  constexpr int count = 20'000;
  constexpr std::uint64_t seed = 0xfedcba9876543210;
  const Array<unsigned> bits(device(), {count});
  const Array<float> uniform(device(), {count});
  const Array<float> normal(device(), {count});
  run(kernel(bits.partition({1000}), uniform.partition({1000}), normal.partition({1000}), seed), {0, 1e-5});
  Numbers expected;
  for (std::uint64_t i = 0; i < count; ++i) expected.push_back(philox(seed, (i / 1000 << 31) + i % 1000));
  EXPECT_TRUE(agree(bits.values(), expected));
  for (double& value : expected) value = std::floor(value / 256) * 0x1p-24;
  EXPECT_TRUE(agree(uniform.values(), expected));
  const Numbers values = normal.values();
  const auto moment = [&](int power) {
    return std::accumulate(values.begin(), values.end(), 0.0,
                           [&](double sum, double x) { return sum + std::pow(x, power) / count; });
  };
  EXPECT_TRUE(agree({moment(1), moment(2), moment(4) / 3}, {0, 1, 1}, {0.05, 0.03}));
}

TEST_P(Numerics, TilesDivideWithExactRounding) {
  const tg::Kernel divide{"divide", [](tg::Out<float, 1> z, tg::In<float, 1> x, tg::In<float, 1> y) {
                            z.store(x.load_like(z) / y.load_like(z));
                          }};
  // Each pair of odd numbers stands among ordinary ones, which a GPU divides in another way.
  const Numbers odd{0.0,        -0.0,         1e-44,       1e-38,   0x1.3p-102, 0x1.7p-100,     0x1p-99,
                    -3,         0x1.fffffep0, 0x1.1p26,    0x1p126, 3e38,       0x1.fffffep125, 0x1.8p126,
                    0x1.8p-126, infinity,     not_a_number};
  const i64 count = device().is_gpu() ? 1 << 20 : 1 << 14, kinds = std::ssize(odd);
  Numbers dividends = random_numbers(count, 1, -4, 4), divisors = random_numbers(count, 2, -4, 4), expected;
  for (i64 pair = 0; pair < kinds * kinds; ++pair)
    dividends[pair * 13] = odd[pair / kinds], divisors[pair * 13] = odd[pair % kinds];
  for (i64 i = count / 2; i < count; ++i) {
    dividends[i] = std::ldexp(dividends[i], static_cast<int>(i / 1024 * 7 % 250 - 130));
    divisors[i] = std::ldexp(divisors[i], static_cast<int>(i / 1024 * 11 % 250 - 125));
  }
  for (i64 i = 0; i < count; ++i)
    expected.push_back(static_cast<float>(dividends[i]) / static_cast<float>(divisors[i]));
  const Array<float> z(device(), {count}), x(device(), {count}, dividends), y(device(), {count}, divisors);
  run(divide(z.partition({2048}), x.view(), y.view()));
  const Numbers got = z.values();
  EXPECT_TRUE(agree(got, expected));
  for (std::size_t i = 0; i < got.size(); ++i)
    ASSERT_TRUE(got[i] != 0 || std::signbit(got[i]) == std::signbit(expected[i])) << i;
}

TEST_P(Numerics, ARowDividedByOneNumberIsExactlyRounded) {
  const tg::Kernel share{"share", [](tg::Out<float, 2> z, tg::In<float, 2> x, tg::In<float, 2> by) {
                           z.store(x.load_like(z) / by.tiled({1, 1}).load(z.index(0), 0));
                         }};
  Numbers divisors = random_numbers(40, 1, 0.5, 100);
  divisors.insert(divisors.end(), {3, -3, 0x1.fffffep0, 0x1.000002p0, 0x1p-40, 0x1.8p39, 1e-38, 1e-42, 3e38, 0,
                                   infinity, not_a_number});
  const i64 rows = std::ssize(divisors), width = 1024;
  Numbers dividends = random_numbers(rows * width, 2, -4, 4), expected;
  const Numbers odd{0.0, -0.0, 0x1.3p-78, 0x1.fffffep77, 1e-30, 1e-44, 3e38, infinity, not_a_number};
  for (i64 i = 0; i < rows * width; ++i) {
    if (i % 101 == 0) dividends[i] = odd[i % odd.size()];
    expected.push_back(static_cast<float>(dividends[i]) / static_cast<float>(divisors[i / width]));
  }
  const Array<float> z(device(), {rows, width}), x(device(), {rows, width}, dividends),
      by(device(), {rows, 1}, divisors);
  run(share(z.partition({1, width}), x.view(), by.view()));
  const Numbers got = z.values();
  EXPECT_TRUE(agree(got, expected));
  for (std::size_t i = 0; i < got.size(); ++i)
    ASSERT_TRUE(got[i] != 0 || std::signbit(got[i]) == std::signbit(expected[i])) << i;
}

}  // namespace
}  // namespace tests
