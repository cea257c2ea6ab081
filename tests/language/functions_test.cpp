// The element-wise functions and the reductions that are made of simpler operations.
#include <bit>
#include <cmath>

#include "harness/array.hpp"
#include "support/integers.hpp"

namespace tests {
namespace {

class FunctionsFixture : public OnEveryBackend {
 protected:
  /// Each row of the result is one function of the input.
  template <class T>
  static std::vector<Numbers> rows_of(void (*body)(tg::Out<T, 2>, tg::In<T, 1>), i64 count, const Numbers& input,
                                      Tolerance tolerance = {}, i64 tile = 0) {
    const i64 length = std::ssize(input);
    const Array<T> z(device(), {count, length});
    run(tg::Kernel("functions", body)(z.partition({count, tile > 0 ? tile : length}),
                                      Array<T>(device(), {length}, input).view()),
        tolerance);
    const Numbers all = z.values();
    std::vector<Numbers> rows;
    for (auto first = all.begin(); first != all.end(); first += length) rows.emplace_back(first, first + length);
    return rows;
  }

  template <class T>
  static void expect_accurate(double lowest, double highest, double last_of_erfc) {
    Numbers input{0, -0.0, -17, -1, -1.5, 1e-10, -1e-30, 0x1p-140, infinity, -infinity, not_a_number, 1e30, highest};
    for (const auto& [low, high] : {std::pair(-1.0, 2.0), {-1e-3, 1e-3}, {lowest, highest}, {0.0, last_of_erfc}}) {
      for (const double number : random_numbers(500, 1, low, high)) input.push_back(static_cast<T>(number));
    }
    for (double& number : input) number = static_cast<T>(number);
    using Limits = std::numeric_limits<T>;
    const Tolerance five_units{
        5 * Limits::epsilon(),
        2.0 * (flushes_subnormals(device(), tg::dtype_of<T>) ? Limits::min() : Limits::denorm_min())};
    const auto rows = rows_of<T>(
        [](tg::Out<T, 2> z, tg::In<T, 1> in) {
          const auto x = in.tiled({256}).load(z.index(1));
          z.store(tg::stack({tg::log1p(x), tg::expm1(x), tg::erfc(x), tg::sigmoid(x)}));
        },
        4, input, five_units, 256);
    for (std::size_t which = 0; which < rows.size(); ++which) {
      Numbers expected;
      for (const long double x : input)
        expected.push_back(static_cast<T>(std::array{log1pl(x), expm1l(x), erfcl(x), 1 / (1 + expl(-x))}.at(which)));
      EXPECT_TRUE(agree(rows[which], expected, five_units)) << which;
    }
    EXPECT_TRUE(std::signbit(rows[0][1]) && std::signbit(rows[1][1]));
  }

  template <class T>
  static void expect_integer_functions() {
    using Unsigned = std::make_unsigned_t<T>;
    using Wide = std::conditional_t<std::is_signed_v<T>, tg::detail::i128, __uint128_t>;
    const tg::Kernel kernel{"integers", [](tg::Out<T, 2> z, tg::In<T, 1> in) {
                              const auto x = in.tiled({16}).load(0), y = tg::flip(x);
                              z.store(tg::stack({tg::popcount(x), tg::countl_zero(x), tg::multiply_high(x, y),
                                                 tg::pow(x, 5), tg::pow(x, y), tg::sign(x)}));
                            }};
    std::vector<T> x{0,
                     1,
                     2,
                     3,
                     static_cast<T>(-1),
                     static_cast<T>(-3),
                     std::numeric_limits<T>::min(),
                     std::numeric_limits<T>::max()};
    while (x.size() < 16) x.push_back(static_cast<T>(x.size() % 3 == 0 ? x.size() : x.size() * 0x9e3779b97f4a7c15));
    x[11] = static_cast<T>(-5);
    const auto power = [](T base, T exponent) {
      std::uint64_t result = 1, factor = static_cast<Unsigned>(base);
      for (auto rest = static_cast<Unsigned>(exponent); rest != 0; rest /= 2, factor *= factor)
        result *= rest % 2 == 1 ? factor : 1;
      return std::cmp_less(exponent, 0) && base != 1 && base != static_cast<T>(-1) ? T{0} : static_cast<T>(result);
    };
    std::vector<T> expected;
    for (int at = 0; at < 6 * 16; ++at) {
      const T a = x[at % 16], b = x[15 - at % 16];
      const std::array<Wide, 6> all{static_cast<Wide>(std::popcount(static_cast<Unsigned>(a))),
                                    static_cast<Wide>(std::countl_zero(static_cast<Unsigned>(a))),
                                    Wide{a} * b >> 8 * sizeof(T),
                                    power(a, 5),
                                    power(a, b),
                                    static_cast<Wide>(std::cmp_less(a, 0) ? -1 : a != 0)};
      expected.push_back(static_cast<T>(all.at(at / 16)));
    }
    auto z = tg::Tensor<T>::zeros(device(), {6, 16});
    run(kernel(z.partition({6, 16}), tg::Tensor<T>::from(device(), x, {16})));
    EXPECT_EQ(z.to_vector(), expected);
  }
};
class Functions : public FunctionsFixture {};
INSTANTIATE_TEST_SUITE_P(On, Functions, testing::Values(TEGULA_EVERY_BACKEND),
                         [](const auto& instance) { return instance.param; });

using Results = tg::Out<float, 2>;
using Input = tg::In<float, 1>;

TEST_P(Functions, SmallAndLargeArgumentsKeepTheirAccuracy) {
  expect_accurate<float>(-103, 88.7, 10.2);
  expect_accurate<double>(-740, 709.7, 27.4);
}

TEST_P(Functions, SoftplusIsRightFarBelowZero) {
  const auto rows =
      rows_of<float>([](Results z, Input x) { z.store(tg::log1p(tg::exp(x.tiled({1}).load(0)))); }, 1, {-17}, {1e-6});
  EXPECT_TRUE(agree(rows[0], {4.139938e-8}, {1e-6}));
}

TEST_P(Functions, SignsAndClassesFollowNumPy) {
  const Numbers input{-2.5, -0.0, 0.75, infinity, -infinity, not_a_number};
  const auto rows = rows_of<tg::f16>(
      [](tg::Out<tg::f16, 2> z, tg::In<tg::f16, 1> in) {
        const auto x = in.tiled({6}).load(0);
        const auto flags = tg::where(tg::isnan(x), 1, 0) + tg::where(tg::isinf(x), 2, 0) +
                           tg::where(tg::isfinite(x), 4, 0) + tg::where(tg::signbit(x) & (x == x), 8, 0);
        z.store(tg::stack({tg::sign(x), tg::trunc(x), tg::clip(x, -1, 0.5), tg::copysign(3, tg::where(x == x, x, 1)),
                           tg::cast<tg::f16>(flags)}));
      },
      5, input);
  EXPECT_TRUE(agree(rows[0], {-1, 0, 1, 1, -1, not_a_number}));
  EXPECT_TRUE(agree(rows[1], {-2, 0, 0, infinity, -infinity, not_a_number}));
  EXPECT_TRUE(agree(rows[2], {-1, 0, 0.5, 0.5, -1, not_a_number}));
  EXPECT_TRUE(agree(rows[3], {-3, -3, 3, 3, -3, 3}));
  EXPECT_TRUE(agree(rows[4], {12, 12, 4, 2, 10, 1}));
}

TEST_P(Functions, BitsPowersAndHighHalvesAreExact) {
  expect_integer_functions<std::int8_t>();
  expect_integer_functions<std::uint32_t>();
  expect_integer_functions<i64>();
  expect_integer_functions<std::uint64_t>();
}

TEST_P(Functions, StochasticRoundingIsUnbiasedAndKeepsWhatIsExact) {
  // Evenly spread bits make each mean exact.
  const auto rows = rows_of<float>(
      [](Results z, Input in) {
        const auto x = in.tiled({8}).load(0);
        const auto bits = tg::iota<std::uint32_t>({64, 1}, 0) << 26;
        const auto mean = [](const auto& rounded) { return tg::mean(tg::cast<float>(rounded), 0); };
        z.store(tg::stack({mean(tg::stochastic_round<tg::bf16>(x, bits)), mean(tg::stochastic_round<tg::f16>(x, bits)),
                           mean(tg::stochastic_round<tg::e4m3>(x, bits)), mean(tg::stochastic_round<int>(x, bits)),
                           tg::max(tg::cast<float>(tg::stochastic_round<tg::bf16>(x, bits)), 0)}));
      },
      5, {1.5, 1 + 0x1p-9, -(1 + 0x3p-13), 0x3p-12, -2.25, 0, infinity, not_a_number});
  EXPECT_TRUE(agree(rows[0], {1.5, 1 + 0x1p-9, -(1 + 0x3p-13), 0x3p-12, -2.25, 0, infinity, not_a_number}));
  EXPECT_TRUE(agree(rows[1], rows[0]));
  EXPECT_TRUE(agree(rows[2], {1.5, 1 + 0x1p-9, -1, 0x3p-12, -2.25, 0, 448, not_a_number}));
  EXPECT_TRUE(agree(rows[3], {1.5, 1, -1, 0, -2.25, 0, 0x1p31, 0}));
  EXPECT_TRUE(agree(rows[4], {1.5, 1 + 0x1p-7, -1, 0x3p-12, -2.25, 0, infinity, not_a_number}));
}

TEST_P(Functions, AllFourWordsOfPhiloxAreThePublishedOnes) {
  const tg::Kernel words{
      "words", [](tg::Out<std::uint32_t, 1> z, tg::Out<float, 1> same) {
        const tg::Scalar<int> counter = 0;
        const auto [a, b, c, d] = tg::random_bits4(0, counter);
        z.store(tg::stack({a, b, c, d, tg::random_bits(0, counter)}));
        const auto normal = tg::random_normal4(0, counter);
        const auto uniform = tg::random_uniform4(0, counter);
        same.store(tg::stack({normal[0] - tg::random_normal(0, counter),
                              normal[2] * normal[2] + normal[3] * normal[3] + 2 * tg::log(uniform[2] + 0x1p-24)}));
      }};
  const Array<std::uint32_t> z(device(), {5});
  const Array<float> same(device(), {2});
  run(words(z.partition({5}), same.partition({2})), {0, 1e-5});
  // Random123's known answer for a counter and key of zeros.
  EXPECT_TRUE(agree(z.values(), {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8, 0x6627e8d5}));
  EXPECT_TRUE(agree(same.values(), {0, 0}, {0, 1e-5}));
}

TEST_P(Functions, StatisticsCountOnlyTheElementsThatExist) {
  const auto statistics = [](Results z, Input in) {
    const auto x = in.tiled({8}).load(0);
    const auto numbers = tg::where(tg::isnan(x), 2, x);
    const auto position = [](const tg::Scalar<i64>& index) { return tg::cast<float>(index); };
    z.store(
        tg::expand_dims(tg::stack({tg::mean(numbers), tg::var(numbers), tg::nanmean(x), tg::nanvar(x, 0), tg::nansum(x),
                                   tg::nanprod(x), tg::nanmax(x), tg::nanmin(x), position(tg::nanargmax(x)),
                                   position(tg::nanargmin(x, 0)), tg::cast<float>(tg::mean(x < -2))}),
                        1));
  };
  const auto first_column = [&](const Numbers& input) {
    Numbers column;
    for (const Numbers& row : rows_of<float>(statistics, 11, input, {1e-6})) column.push_back(row[0]);
    return column;
  };
  EXPECT_TRUE(agree(first_column({not_a_number, -3, -1, -5}), {-1.75, 6.6875, -3, 8.0 / 3, -9, -15, -1, -5, 2, 3, 0.5},
                    {1e-6}));
  EXPECT_TRUE(agree(first_column(Numbers(8, not_a_number)),
                    {2, 0, not_a_number, not_a_number, 0, 1, not_a_number, not_a_number, 0, 0, 0}));
}

TEST_P(Functions, ScansRunEitherWayAndLeaveOutPadding) {
  const auto rows = rows_of<float>(
      [](Results z, Input in) {
        const auto x = in.tiled({8}).load(0);
        // y = a y' + b, from the last element back.
        const auto recurrence = [](auto a, auto b, auto next_a, auto next_b) {
          return std::tuple(a * next_a, b * next_a + next_b);
        };
        const auto [unused, y] = tg::scan(std::tuple(tg::Scalar<float>(0.5), x), 0, recurrence, tg::reverse);
        z.store(tg::stack({tg::cumprod(x), tg::cumsum(x + 1, 0, tg::reverse), tg::cumprod(x, -1, tg::reverse), y}));
      },
      4, {1, 2, 3, 4, 8}, {}, 8);
  EXPECT_TRUE(agree(rows[0], {1, 2, 6, 24, 192}));
  EXPECT_TRUE(agree(rows[1], {23, 21, 18, 14, 9}));
  EXPECT_TRUE(agree(rows[2], {192, 192, 96, 32, 8}));
  EXPECT_TRUE(agree(rows[3], {3.75, 5.5, 7, 8, 8}));
}

TEST_P(Functions, AReductionNeedsNoIdentityAndMayKeepItsAxis) {
  const auto rows = rows_of<float>(
      [](Results z, Input in) {
        const auto x = in.tiled({200}).load(0);
        const auto greater = [](auto a, auto b) { return tg::maximum(a, b); };
        const auto [top, at] = tg::reduce(
            std::pair(x, tg::iota(200)), 0,
            [](auto a, auto i, auto b, auto j) { return std::pair(tg::maximum(a, b), tg::where(a < b, j, i)); },
            tg::keepdims);
        const auto kept = tg::reduce(x, 0, -INFINITY, greater, tg::keepdims);
        z.store(tg::stack({tg::expand_dims(tg::reduce(x, 0, greater), 0), kept, top, tg::cast<float>(at)}));
      },
      4, {-4, -2, -3});
  EXPECT_TRUE(agree({rows[0][0], rows[1][0], rows[2][0], rows[3][0]}, {-2, -2, -2, 1}));
}

TEST_P(Functions, AScaledMatmulMixesItsFactorsTypes) {
  const auto rows = rows_of<float>(
      [](Results z, Input in) {
        const auto x = tg::expand_dims(in.tiled({32}).load(0), 0);
        z.store(tg::mma_scaled(tg::cast<tg::e4m3>(x), tg::full<tg::e8m0>({1, 1}, 2),
                               tg::cast<tg::e2m1>(tg::transpose(x)), tg::full<tg::e8m0>({1, 1}, 4)));
      },
      1, Numbers(32, 1.5));
  EXPECT_TRUE(agree(rows[0], Numbers(32, 32 * 2.25 * 8)));
}

}  // namespace
}  // namespace tests
