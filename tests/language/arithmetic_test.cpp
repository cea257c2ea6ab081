// Element-wise operations and casts, on every element type and at the edges of their ranges.
#include <cmath>

#include "harness/array.hpp"

namespace tests {
namespace {

SUITE_ON_EVERY_BACKEND(Arithmetic);
ALSO_SIMULATED_FOR(80, Arithmetic);

using Run = void (*)(const tg::Launch&, Tolerance);
__extension__ using i128 = __int128;

/// Stores each result to its own row of the output.
template <class T, class... Results>
void store_rows(const tg::Out<T, 2>& out, const Results&... results) {
  int row = 0;
  (out.tiled({1, out.tile_extent(1)}).store(tg::expand_dims(tg::cast<T>(results), 0), row++, 0), ...);
}

template <class T>
std::vector<T> integer_results(T x, T y) {
  const i128 a = x;  // NOLINT(bugprone-signed-char-misuse): i8 is a number here
  const i128 b = y;  // NOLINT(bugprone-signed-char-misuse)
  const i128 quotient = b == 0 ? 0 : a / b;
  const i128 rest = b == 0 ? 0 : a % b;
  const bool shifts = b >= 0 && b < i128{8} * sizeof(T);
  const auto ua = static_cast<std::uint64_t>(a);
  std::vector<T> results;
  for (const i128 exact : std::initializer_list<i128>{a + b,
                                                      a - b,
                                                      i128{ua * static_cast<std::uint64_t>(b)},
                                                      quotient,
                                                      rest,
                                                      quotient - (rest != 0 && (a < 0) != (b < 0)),
                                                      quotient + (rest != 0 && (a < 0) == (b < 0)),
                                                      std::min(a, b),
                                                      std::max(a, b),
                                                      -a,
                                                      a < 0 ? -a : a,
                                                      a & b,
                                                      a | b,
                                                      a ^ b,
                                                      ~a,
                                                      shifts ? i128{ua << b} : 0,
                                                      shifts ? a >> b : -(a < 0),
                                                      a == b,
                                                      a != b,
                                                      (a < b),
                                                      a <= b,
                                                      (a > b),
                                                      a >= b}) {
    results.push_back(static_cast<T>(exact));
  }
  return results;
}

template <class T>
void check_integers(tg::Device device, Run run) {
  SCOPED_TRACE(name_of(tg::dtype_of<T>));
  const tg::Kernel kernel{"integers", [](tg::Out<T, 2> out, tg::In<T, 1> xs, tg::In<T, 1> ys) {
                            auto x = xs.tiled({64}).load(out.index(1));
                            auto y = ys.tiled({64}).load(out.index(1));
                            store_rows(out, x + y, x - y, x * y, x / y, x % y, tg::floor_divide(x, y),
                                       tg::ceil_divide(x, y), tg::minimum(x, y), tg::maximum(x, y), -x, tg::abs(x),
                                       x & y, x | y, x ^ y, ~x, x << y, x >> y, x == y, x != y, (x < y), x <= y,
                                       (x > y), x >= y);
                          }};
  using Limits = std::numeric_limits<T>;
  std::vector<T> edges{Limits::min(), Limits::max(), static_cast<T>(Limits::max() / 2 + 1)};
  for (const int small : {0, 1, 2, 5, 7, 8, 31, 32, 64, -1, -2, -7, -36}) edges.push_back(static_cast<T>(small));
  std::vector<T> xs;
  std::vector<T> ys;
  for (const T x : edges) {
    xs.insert(xs.end(), edges.size(), x);
    ys.insert(ys.end(), edges.begin(), edges.end());
  }
  const auto count = xs.size();
  auto out = tg::Tensor<T>::zeros(device, {23, count});
  run(kernel(out.partition({tg::whole, 64}), tg::Tensor<T>::from(device, xs, {count}),
             tg::Tensor<T>::from(device, ys, {count})),
      {});
  const std::vector<T> actual = out.permute({1, 0}).to_vector();
  for (std::size_t i = 0; i < count; ++i) {
    ASSERT_EQ(std::vector(&actual[23 * i], &actual[23 * i] + 23), integer_results(xs[i], ys[i]))
        << +xs[i] << ", " << +ys[i];
  }
}

TEST_P(Arithmetic, IntegersWrapAndNeverTrap) {
  check_integers<std::int8_t>(device(), run);
  check_integers<std::int16_t>(device(), run);
  check_integers<std::int32_t>(device(), run);
  check_integers<std::int64_t>(device(), run);
  check_integers<std::uint8_t>(device(), run);
  check_integers<std::uint16_t>(device(), run);
  check_integers<std::uint32_t>(device(), run);
  check_integers<std::uint64_t>(device(), run);
}

const Numbers special_floats{0,       -0.0,   1,     -1,     0.1,      -2.5,      3,           7.75,
                             448,     1e-3,   6e-8,  1e-40,  65504,    3e38,      -1e300,      0x1p31,
                             -0x1p63, 0x1p64, 255.9, -128.9, infinity, -infinity, not_a_number};

/// Without the one that is subnormal in f32, for a device that says that it flushes those.
Numbers special_floats_on(tg::Device device) {
  Numbers numbers = special_floats;
  if (flushes_subnormals(device, tg::DType::f32)) std::erase(numbers, 1e-40);
  return numbers;
}

template <class T>
void check_floats(tg::Device device, Run run) {
  SCOPED_TRACE(name_of(tg::dtype_of<T>));
  const tg::Kernel kernel{"floats", [](tg::Out<T, 2> out, tg::In<T, 1> xs, tg::In<T, 1> ys) {
                            auto x = xs.tiled({256}).load(out.index(1));
                            auto y = ys.tiled({256}).load(out.index(1));
                            store_rows(out, x + y, x - y, x * y, x / y, x % y, tg::minimum(x, y), tg::maximum(x, y), -x,
                                       tg::abs(x), tg::sqrt(x), tg::floor(x), tg::ceil(x), tg::fma(x, y, x), x == y,
                                       x != y, (x < y), x >= y, tg::where(x > y, x, 2));
                          }};
  Numbers firsts = random_numbers(300, 1, -100, 100);
  Numbers seconds = random_numbers(300, 2, -10, 10);
  const Numbers specials = special_floats_on(device);
  for (const double x : specials) {
    firsts.insert(firsts.end(), specials.size(), x);
    seconds.insert(seconds.end(), specials.begin(), specials.end());
  }
  const auto count = firsts.size();
  const Array<T> xs(device, {count}, firsts);
  const Array<T> ys(device, {count}, seconds);
  const Array<T> out(device, {18, count});
  run(kernel(out.partition({tg::whole, 256}), xs.view(), ys.view()), {});

  using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
  firsts = xs.values();
  seconds = ys.values();
  Numbers expected(18 * count);
  for (std::size_t i = 0; i < count; ++i) {
    const auto x = static_cast<Real>(firsts[i]);
    const auto y = static_cast<Real>(seconds[i]);
    const bool unordered = std::isunordered(x, y);
    std::size_t row = 0;
    for (const Real result :
         {x + y, x - y, x * y, x / y, std::fmod(x, y), unordered ? x + y : std::min(x, y),
          unordered ? x + y : std::max(x, y), -x, std::fabs(x), std::sqrt(x), std::floor(x), std::ceil(x),
          std::fma(x, y, x), Real(x == y), Real(x != y), Real(x < y), Real(x >= y), x > y ? x : 2}) {
      expected[row++ * count + i] = static_cast<T>(result);
    }
  }
  EXPECT_TRUE(agree(out.values(), expected));
}

TEST_P(Arithmetic, BasicFloatOperationsAreExactlyRounded) {
  check_floats<float>(device(), run);
  check_floats<double>(device(), run);
  check_floats<tg::f16>(device(), run);
  check_floats<tg::bf16>(device(), run);
  check_floats<tg::tf32>(device(), run);
  check_floats<tg::e4m3>(device(), run);
  check_floats<tg::e5m2>(device(), run);
}

TEST_P(Arithmetic, PositiveZeroIsTheGreaterZero) {
  const tg::Kernel kernel{"zeros", [](tg::Out<float, 2> out, tg::In<float, 1> xs) {
                            auto x = xs.tiled({2}).load(0);
                            auto wide = tg::cast<double>(x);
                            store_rows(out, 1 / tg::maximum(x, -x), 1 / tg::minimum(x, -x),
                                       1 / tg::maximum(wide, -wide), 1 / tg::minimum(wide, -wide));
                          }};
  const Array<float> out(device(), {4, 2});
  run(kernel(out.partition({4, 2}), Array<float>(device(), {2}, {0.0, -0.0}).view()));
  EXPECT_TRUE(
      agree(out.values(), {infinity, infinity, -infinity, -infinity, infinity, infinity, -infinity, -infinity}));
}

template <class T>
void check_functions(tg::Device device, Run run, double epsilon) {
  const tg::Kernel kernel{"functions", [](tg::Out<T, 2> out, tg::In<T, 1> xs) {
                            auto x = xs.tiled({32}).load(out.index(1));
                            store_rows(out, tg::exp(x), tg::exp2(x), tg::log(x), tg::log2(x), tg::rsqrt(x), tg::sin(x),
                                       tg::cos(x), tg::tan(x), tg::asin(x), tg::acos(x), tg::atan(x), tg::sinh(x),
                                       tg::cosh(x), tg::tanh(x), tg::asinh(x), tg::acosh(x), tg::atanh(x), tg::erf(x),
                                       tg::pow(x, 2.5), tg::atan2(x, -3));
                          }};
  Numbers inputs = random_numbers(200, 1, -2, 10);
  inputs.insert(inputs.end(), {0, 1, -1, 0.5, -80, 80, infinity, -infinity, not_a_number});
  const auto count = inputs.size();
  const Array<T> xs(device, {count}, inputs);
  const Array<T> out(device, {20, count});
  const Tolerance tolerance{epsilon, 0};
  run(kernel(out.partition({tg::whole, 32}), xs.view()), tolerance);
  inputs = xs.values();
  Numbers expected(20 * count);
  for (std::size_t i = 0; i < count; ++i) {
    const long double x = inputs[i];
    std::size_t row = 0;
    for (const long double result :
         {std::exp(x),   std::exp2(x),  std::log(x),  std::log2(x),      1 / std::sqrt(x),
          std::sin(x),   std::cos(x),   std::tan(x),  std::asin(x),      std::acos(x),
          std::atan(x),  std::sinh(x),  std::cosh(x), std::tanh(x),      std::asinh(x),
          std::acosh(x), std::atanh(x), std::erf(x),  std::pow(x, 2.5L), std::atan2(x, -3.0L)}) {
      expected[row++ * count + i] = static_cast<T>(result);
    }
  }
  EXPECT_TRUE(agree(out.values(), expected, tolerance));
}

TEST_P(Arithmetic, MathsFunctionsKeepTheirStatedTolerance) {
  check_functions<float>(device(), run, 5 * 0x1p-23);
  check_functions<double>(device(), run, 5 * 0x1p-52);
  check_functions<tg::bf16>(device(), run, 0x1p-7);
}

template <class T>
double saturated(double x) {
  using Limits = std::numeric_limits<T>;
  return std::isnan(x) ? 0 : std::clamp<double>(std::trunc(x), Limits::min(), static_cast<double>(Limits::max()));
}

template <class From>
void check_float_casts(tg::Device device, Run run) {
  SCOPED_TRACE(name_of(tg::dtype_of<From>));
  const tg::Kernel kernel{"casts", [](tg::Out<double, 2> out, tg::In<From, 1> xs) {
                            auto x = xs.tiled({32}).load(out.index(1));
                            store_rows(out, tg::cast<bool>(x), tg::cast<std::int8_t>(x), tg::cast<std::uint16_t>(x),
                                       tg::cast<int>(x), tg::cast<unsigned>(x), tg::cast<i64>(x),
                                       tg::cast<std::uint64_t>(x), tg::cast<float>(x), tg::cast<tg::f16>(x),
                                       tg::cast<tg::bf16>(x), tg::cast<tg::tf32>(x), tg::cast<tg::e4m3>(x),
                                       tg::cast<tg::e5m2>(x));
                          }};
  const Numbers specials = special_floats_on(device);
  const auto count = specials.size();
  const Array<From> xs(device, {count}, specials);
  const Array<double> out(device, {13, count});
  run(kernel(out.partition({tg::whole, 32}), xs.view()), {});
  Numbers expected(13 * count);
  const Numbers inputs = xs.values();
  for (std::size_t i = 0; i < count; ++i) {
    const double x = inputs[i];
    std::size_t row = 0;
    for (const double result : std::initializer_list<double>{
             x != 0 ? 1.0 : 0.0, saturated<std::int8_t>(x), saturated<std::uint16_t>(x), saturated<int>(x),
             saturated<unsigned>(x), saturated<i64>(x), saturated<std::uint64_t>(x), static_cast<float>(x), tg::f16(x),
             tg::bf16(x), tg::tf32(x), tg::e4m3(x), std::is_same_v<From, tg::e5m2> ? x : tg::e5m2(x)}) {
      expected[row++ * count + i] = result;
    }
  }
  EXPECT_TRUE(agree(out.values(), expected));
}

TEST_P(Arithmetic, FloatsSaturateWhenCastToIntegers) {
  check_float_casts<float>(device(), run);
  check_float_casts<double>(device(), run);
  check_float_casts<tg::f16>(device(), run);
  check_float_casts<tg::bf16>(device(), run);
}

TEST_P(Arithmetic, IntegersWrapOrRoundOnceWhenCast) {
  const tg::Kernel kernel{"casts", [](tg::Out<i64, 2> out, tg::In<i64, 1> xs) {
                            auto x = xs.tiled({4}).load(0);
                            store_rows(out, tg::cast<bool>(x), tg::cast<std::int8_t>(x), tg::cast<unsigned>(x),
                                       tg::cast<float>(x), tg::cast<tg::bf16>(x), tg::bitcast<int>(tg::cast<float>(x)));
                          }};
  constexpr i64 just_past_a_tie = (i64{1} << 60) + (i64{1} << 36) + 1;
  auto out = tg::Tensor<i64>::zeros(device(), {6, 4});
  run(kernel(out.partition({6, 4}), tg::Tensor<i64>::from(device(), {0, -1, 259, just_past_a_tie}, {4})));
  const std::vector<i64> expected{0, 1,           1,          1,                                //
                                  0, -1,          3,          1,                                //
                                  0, 4294967295,  259,        1,                                //
                                  0, -1,          259,        (i64{1} << 60) + (i64{1} << 37),  //
                                  0, -1,          260,        i64{1} << 60,                     //
                                  0, -0x40800000, 0x43818000, 0x5d800001};
  EXPECT_EQ(out.to_vector(), expected);
}

/// Each input lies just beside a tie of `To`, on which a first rounding to f32 would land.
template <class To, class From>
void check_single_rounding(tg::Device device, void (*run)(const tg::Launch&, Tolerance),
                           const std::vector<From>& inputs, const Numbers& expected) {
  const tg::Kernel kernel{"narrow", [](tg::Out<To, 1> z, tg::In<From, 1> x) { z.store(tg::cast<To>(x.load_like(z))); }};
  const Array<To> z(device, {inputs.size()});
  run(kernel(z.partition({8}), tg::Tensor<From>::from(device, inputs, {inputs.size()})), {});
  EXPECT_TRUE(agree(z.values(), expected));
  Numbers on_host;
  for (const From input : inputs) on_host.push_back(To(input));
  EXPECT_TRUE(agree(on_host, expected));
}

TEST_P(Arithmetic, ACastToANarrowFloatRoundsOnce) {
  const double tiny = 0x1p-40;
  check_single_rounding<tg::f16, double>(
      device(), run,
      {65519.999999, 1 + 0x1p-11 + tiny, -1 - 0x3p-11 + tiny, 0x1p-25 + 0x1p-70, 1e300, 1e-300, not_a_number,
       -infinity},
      {65504, 1.0009765625, -1.0009765625, 0x1p-24, infinity, 0, not_a_number, -infinity});
  check_single_rounding<tg::bf16, double>(device(), run, {1 + 0x1p-8 + tiny, 1 + 0x1p-8}, {1 + 0x1p-7, 1});
  if (!flushes_subnormals(device(), tg::DType::f32))
    check_single_rounding<tg::bf16, double>(device(), run, {0x1p-134 + 0x1p-170}, {0x1p-133});
  check_single_rounding<tg::tf32, double>(device(), run, {1 + 0x1p-11 + tiny}, {1 + 0x1p-10});
  check_single_rounding<tg::e4m3, double>(device(), run, {1.0625 + tiny}, {1.125});
  check_single_rounding<tg::e8m0, double>(device(), run, {1.5 - tiny}, {1});
  constexpr int past_a_tie = (1 << 30) + (1 << 22) + 1;
  check_single_rounding<tg::bf16, int>(device(), run,
                                       {past_a_tie, -past_a_tie, past_a_tie - 1, INT32_MIN, INT32_MAX, 257},
                                       {0x1.02p30, -0x1.02p30, 0x1p30, -0x1p31, 0x1p31, 256});
  check_single_rounding<tg::bf16, unsigned>(device(), run, {0x80800001, UINT32_MAX}, {0x1.02p31, 0x1p32});
  check_single_rounding<tg::bf16, i64>(device(), run, {past_a_tie, -0x4040000000000001, INT64_MIN},
                                       {0x1.02p30, -0x1.02p62, -0x1p63});
  check_single_rounding<tg::tf32, std::uint64_t>(device(), run, {0x8010000000000001}, {0x1.004p63});
}

TEST_P(Arithmetic, ConstantsScalarsAndTilesDivideAlike) {
  const tg::Kernel kernel{
      "divide", [](tg::Out<int, 2> out, tg::Scalar<int> zero) {
        int row = 0;
        const auto store = [&](const auto& base) {
          int column = 0;
          for (const auto& result : {(base - 7) / 2, (base - 7) % 2, tg::floor_divide(base - 7, 2),
                                     tg::ceil_divide(base - 36, 5), tg::ceil_divide(base + INT32_MAX, 2)}) {
            out.tiled({1, 1}).store(tg::max(result), row, column++);
          }
          ++row;
        };
        store(tg::Scalar<int>(0));
        store(zero);
        store(tg::full<int>({8}, zero));
      }};
  const Array<int> out(device(), {3, 5});
  run(kernel(out.partition({3, 5}), 0));
  EXPECT_TRUE(agree(out.values(), {-3, -1, -4, -7, 1 << 30, -3, -1, -4, -7, 1 << 30, -3, -1, -4, -7, 1 << 30}));
}

TEST_P(Arithmetic, LiteralsAndScalarsKeepEveryBit) {
  const double least = flushes_subnormals(device(), tg::DType::f64) ? 0x1.0000000000001p-1022 : 5e-324;
  const tg::Kernel kernel{"wide", [](tg::Out<double, 2> out, tg::Const<double> tiny, tg::Scalar<double> one,
                                     tg::Scalar<i64> zero, tg::Scalar<float> nan, tg::Scalar<tg::bf16> half,
                                     tg::Scalar<bool> yes, tg::Scalar<std::int8_t> minus) {
                            const auto tile = [](const auto& x) { return tg::reshape(x, {1}); };
                            const auto& same = nan;
                            store_rows(out, tile(one + 2e50), tile(zero + (i64{1} << 40)), tile(nan != same),
                                       tile(half), tile(!yes), tile(minus + zero), tile(zero + INT64_MIN),
                                       tile(one * double{tiny}));
                          }};
  const Array<double> out(device(), {8, 1});
  run(kernel(out.partition({8, 1}), least, 1, 0, not_a_number, 0.5, true, -3));
  EXPECT_TRUE(agree(out.values(), {2e50, 0x1p40, 1, 0.5, 0, -3, -0x1p63, least}));
}

TEST_P(Arithmetic, BooleansLoadCombineAndStore) {
  const tg::Kernel kernel{"logic", [](tg::Out<bool, 1> z, tg::In<bool, 1> x, tg::In<bool, 1> y) {
                            z.store((x.load_like(z) & !y.load_like(z)) | (z.load() ^ true));
                          }};
  const Array<bool> x(device(), {1001}, random_integers(1001, 1, 0, 1));
  const Array<bool> y(device(), {1001}, random_integers(1001, 2, 0, 1));
  const Array<bool> z(device(), {1001}, random_integers(1001, 3, 0, 1));
  Numbers expected = z.values();
  const Numbers xs = x.values();
  const Numbers ys = y.values();
  for (int i = 0; i < 1001; ++i) expected[i] = xs[i] > ys[i] || expected[i] == 0 ? 1 : 0;
  run(kernel(z.partition({512}), x.view(), y.view()));
  EXPECT_TRUE(agree(z.values(), expected));
}

}  // namespace
}  // namespace tests
