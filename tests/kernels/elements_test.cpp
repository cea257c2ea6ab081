// The library's kernels that map, move, count or reduce elements.
#include <algorithm>
#include <numbers>
#include <numeric>
#include <tegula/kernels/elementwise.hpp>
#include <tegula/kernels/embedding.hpp>
#include <tegula/kernels/histogram.hpp>
#include <tegula/kernels/reductions.hpp>
#include <tegula/kernels/transpose.hpp>

#include "kernels/library.hpp"

namespace tests {
namespace {

using tg::bf16;

LIBRARY_SUITE(LibraryElements);

TEST_P(LibraryElements, AddTakesAnyArrangementAndBroadcasts) {
  for (const Arrangement arrangement : every_arrangement) {
    const auto x = random_array<bf16>(device(), {2, 19, 75}, 1, -1e30, 1e30, arrangement);
    const auto y = random_array<bf16>(device(), {75}, 2, -1e30, 1e30);
    const Array<bf16> z(device(), {2, 19, 75});
    run(kernels::add(z.view(), x.view(), y.view()));
    const Numbers xs = x.values(), ys = y.values();
    EXPECT_TRUE(agree(z.values(), tabulate(2850, [&](i64 i) { return xs[i] + ys[i % 75]; }), rounding_of<bf16>()));
  }
}

TEST_P(LibraryElements, AddToKeepsEveryBitOfAnInteger) {
  auto z = tg::Tensor<int>::from(device(), std::vector<int>(3000, 1 << 30), {2, 3, 4, 125});
  run(kernels::add_to(z, tg::Tensor<int>::from(device(), {1}, {})));
  EXPECT_THAT(z.to_vector(), testing::Each((1 << 30) + 1));
}

template <class T>
tg::Tensor<T> vector_on(tg::Device device, const std::vector<T>& values) {
  return tg::Tensor<T>::from(device, values, {std::ssize(values)});
}

/// The elements that `function(output, inputs...)` gives, for inputs of one length.
template <class Z, class... Xs>
std::vector<Z> output_of(tg::Device device, void (*run)(const tg::Operation<>&), i64 count, const auto& function,
                         const std::vector<Xs>&... inputs) {
  auto z = tg::Tensor<Z>::zeros(device, {count});
  run(function(z, vector_on(device, inputs)...));
  return z.to_vector();
}

using u8 = std::uint8_t;
using u64 = std::uint64_t;
using std::vector;

TEST_P(LibraryElements, AddOfMixedTypesRoundsTheExactSumOnce) {
  const auto add = [&]<class Z>(Z, const auto& x, const auto& y) {
    return output_of<Z>(
        device(), run, std::ssize(x), [](auto& z, const auto&... xs) { return kernels::add(z, xs...); }, x, y);
  };
  EXPECT_EQ(add(0.0f, vector{16777217, INT32_MAX}, vector{-16777216, INT32_MAX}), (vector{1.0f, 0x1p32f}));
  // The second sum is just above a tie in f32, and f64 would round it to the tie.
  EXPECT_EQ(add(0.0f, vector<u64>{(1ULL << 63) + 1, (1ULL << 60) + (1ULL << 36), UINT64_MAX},
                vector<i64>{INT64_MIN, 1, INT64_MAX}),
            (vector{1.0f, 0x1.000002p60f, 0x1.8p64f}));
  EXPECT_EQ(add(0.0, vector<i64>{(1LL << 60) + 1, -1, 1}, vector<float>{-0x1p60f, 0x1p-40f, infinity}),
            (vector<double>{1, -1 + 0x1p-40, infinity}));
  EXPECT_EQ(add(i64(), vector<i64>{(1LL << 60) + 1, INT64_MAX, -3, INT64_MIN}, vector{2.0f, -0.5f, 0.5f, 0.0f}),
            (vector<i64>{(1LL << 60) + 3, INT64_MAX - 1, -2, INT64_MIN}));
  EXPECT_EQ(add(i64(), vector<unsigned>{1, UINT32_MAX}, vector{-2, 1}), (vector<i64>{-1, 1LL << 32}));
  const vector<bf16> rounded = add(bf16(), vector{1 + 0x1p-8f, -1 - 0x3p-8f}, vector{0x1p-40f, 0x1p-40f});
  EXPECT_EQ(Numbers(rounded.begin(), rounded.end()), (Numbers{1 + 0x1p-7, -1 - 0x1p-7}));
  EXPECT_EQ(add(u8(), vector<u8>{200}, vector<u8>{100}), vector<u8>{44});

  EXPECT_EQ(add(u8(), vector{200, 5}, vector{55, -5}), (vector<u8>{255, 0}));
  for (const int more : {56, -201})
    EXPECT_ERROR(add(u8(), vector{200, 5}, vector{more, -5}), "add: a result does not fit in u8");
  for (const float more : {1.0f, -1e30f, not_a_number})
    EXPECT_ERROR(add(i64(), vector<i64>{INT64_MAX}, vector{more}), "add: a result does not fit in i64");

  auto z = vector_on<float>(device(), {-16777216});
  run(kernels::add_to(z, vector_on<int>(device(), {16777217})));
  EXPECT_EQ(z.to_vector(), vector{1.0f});
}

TEST_P(LibraryElements, ActivationsAreRightNearZeroAndFarFromIt) {
  Numbers inputs = random_numbers(1100, 3, -8, 8);
  inputs.insert(inputs.end(), {-1e30, 1e30, -100, 100, -88, 0});
  const i64 count = std::ssize(inputs);
  const Array<float> x(device(), {count}, inputs);
  const auto up = random_array<bf16>(device(), {count}, 4);
  const Numbers xs = x.values(), ups = up.values();
  const auto expect = [&](const Array<float>& y, const std::function<double(double, i64)>& reference) {
    EXPECT_TRUE(agree(y.values(), tabulate(count, [&](i64 i) { return reference(xs[i], i); }), rounding_of<float>()));
  };
  const Array<float> gated(device(), {count}), exact(device(), {count}), rough(device(), {count});
  run(kernels::silu_multiply(gated.view(), x.view(), up.view()));
  expect(gated, [&](double v, i64 i) { return v / (1 + std::exp(-v)) * ups[i]; });
  run(kernels::gelu(exact.view(), x.view()));
  expect(exact, [](double v, i64) { return v * (1 + std::erf(v / std::sqrt(2.0))) / 2; });
  run(kernels::gelu_tanh(rough.view(), x.view()));
  expect(rough, [](double v, i64) {
    return v * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v))) / 2;
  });
}

TEST_P(LibraryElements, DropoutDependsOnTheSeedAndPositionAlone) {
  const auto dropped = [&](const tg::Shape& shape, double rate, int seed) {
    const Array<float> x(device(), shape, counting(2100, 1)), y(device(), shape);
    run(kernels::dropout(y.view(), x.view(), rate, seed));
    return y.values();
  };
  const Numbers ys = dropped({2100}, 0.25, 7);
  EXPECT_NEAR(static_cast<double>(std::count(ys.begin(), ys.end(), 0)), 525, 80);
  EXPECT_TRUE(agree(ys, tabulate(2100, [&](i64 i) { return ys[i] == 0 ? 0 : static_cast<double>(i + 1) / 0.75; }),
                    rounding_of<float>()));
  EXPECT_EQ(dropped({3, 7, 100}, 0.25, 7), ys);
  EXPECT_EQ(dropped({4, 25, 21}, 0.25, 7), ys);
  const tg::Kernel draw{"draw", [](tg::Out<float, 2> numbers) {
                          const auto [a, b, c, d] = tg::random_uniform4(7, tg::iota(525));
                          numbers.store(tg::stack({a, b, c, d}, 1));
                        }};
  const Array<float> drawn(tg::Device::check(), {525, 4});
  draw(drawn.partition({525, 4})).sync();
  const Numbers numbers = drawn.values();
  EXPECT_EQ(tabulate(2100, [&](i64 i) { return ys[i] == 0; }),
            tabulate(2100, [&](i64 i) { return numbers[i] < 0.25; }));
  EXPECT_NE(dropped({2100}, 0.25, 8), ys);
  EXPECT_EQ(dropped({2100}, 0, 7), counting(2100, 1));
  EXPECT_EQ(dropped({2100}, 1, 7), Numbers(2100, 0));
}

TEST_P(LibraryElements, EachReplayOfAGraphClearsItsCountsAndTakesANewSeed) {
  const Array<float> x(device(), {2100}, Numbers(2100, 1)), y(device(), {2100});
  const Array<i64> counts(device(), {2});
  const tg::Variable<std::uint64_t> seed(1);
  const auto graph =
      kernels::dropout(y.view(), x.view(), 0.5, seed).then(kernels::histogram(counts.view(), y.view(), 0, 2)).capture();
  graph.replay().sync();
  const Numbers first = y.values();
  seed.set(2);
  graph.replay().sync();
  const Numbers second = y.values();
  EXPECT_NE(first, second);
  EXPECT_THAT(counts.values(), testing::ElementsAre(std::ranges::count(second, 0), std::ranges::count(second, 2)));
}

TEST_P(LibraryElements, TransposeSwapsTheLastTwoAxes) {
  for (const auto& [rows, columns] : {std::pair<i64, i64>{70, 131}, {3, 200}}) {
    const auto x = random_array<bf16>(device(), {2, rows, columns}, 5, -1e30, 1e30);
    const Array<bf16> y(device(), {2, columns, rows});
    run(kernels::transpose(y.view(), x.view()));
    const Numbers xs = x.values();
    const i64 height = rows, width = columns, area = rows * columns;
    EXPECT_EQ(y.values(),
              tabulate(2 * area, [&](i64 i) { return xs[i / area * area + i % height * width + i % area / height]; }));
  }
}

TEST_P(LibraryElements, EmbeddingCopiesRowsAndFailsOnAnIdOutsideTheTable) {
  const auto table = random_array<bf16>(device(), {9, 4100}, 6, -1e30, 1e30);
  const Numbers ids{8, 0, 3, 3}, rows = table.values();
  const Array<float> y(device(), {2, 2, 4100});
  const auto look_up = [&](const Numbers& these) {
    return kernels::embedding(y.view(), table.view(), Array<int>(device(), {2, 2}, these).view());
  };
  EXPECT_ERROR(look_up({0, 9, 0, 0}).sync(), "embedding: an id is negative, or past");
  EXPECT_ERROR(look_up({0, 0, -1, 0}).sync(), "embedding: an id is negative, or past");
  run(look_up(ids));
  EXPECT_EQ(y.values(),
            tabulate(4 * 4100, [&](i64 i) { return rows[static_cast<i64>(ids[i / 4100]) * 4100 + i % 4100]; }));
}

TEST_P(LibraryElements, ReductionsCountEachElementOnceAndNoPadding) {
  for (const tg::Shape& shape : {tg::Shape{9001}, tg::Shape{3, 70, 33}}) {
    const auto x = random_array<bf16>(device(), shape, 7, -3e30, -1e30,
                                      shape.rank() == 1 ? Arrangement::aligned : Arrangement::transposed);
    const Numbers xs = x.values();
    const double total = std::accumulate(xs.begin(), xs.end(), 0.0);
    const Array<float> results(device(), {4});
    const auto result = [&](int i) { return results.view().slice(0, i, i + 1); };
    run(kernels::sum(result(0), x.view()));
    run(kernels::mean(result(1), x.view()));
    run(kernels::max(result(2), x.view()));
    run(kernels::min(result(3), x.view()));
    EXPECT_TRUE(agree(results.values(),
                      {total, total / static_cast<double>(xs.size()), std::ranges::max(xs), std::ranges::min(xs)},
                      rounding_of<float>()));
  }
}

TEST_P(LibraryElements, ReductionsIgnoreThePaddingOfATileOfFour) {
  const auto check = [&]<class T>(T) {
    const Array<T> x(device(), {3}, {-3, -2, -1}), top(device(), {}), mean(device(), {});
    run(kernels::max(top.view(), x.view()));
    run(kernels::mean(mean.view(), x.view()));
    EXPECT_EQ(top.values(), Numbers{-1});
    EXPECT_EQ(mean.values(), Numbers{-2});
  };
  check(0.0f);
  check(bf16());
  check(tg::e4m3());
}

TEST_P(LibraryElements, SumOfIntegersIsExactWithMoreTilesThanPrograms) {
  const Array<int> x(device(), {4100, 2, 2}, Numbers(16400, 2'000'000'001));
  const Array<i64> total(device(), {});
  run(kernels::sum(total.view(), x.view()));
  EXPECT_EQ(total.values(), Numbers{16400 * 2'000'000'001.0});
}

TEST_P(LibraryElements, SumsAndMeansNeitherOverflowNorLoseSmallTerms) {
  // Short enough for one launch, and long enough for two.
  for (const i64 count : {3, 40000}) {
    const auto reduce = [&]<class Y, class X>(Y, const auto& function, const vector<X>& terms) {
      vector<X> x(count);
      for (i64 i = 0; i < 3; ++i) x[i * (count - 1) / 2] = terms[i];
      return output_of<Y>(device(), run, 1, function, x)[0];
    };
    const auto sum = [](auto& y, const auto& x) { return kernels::sum(y, x); };
    const auto mean = [](auto& y, const auto& x) { return kernels::mean(y, x); };
    const auto share = 1 / static_cast<double>(count);
    EXPECT_EQ(reduce(0.0, sum, vector{1e8f, 1.0f, -1e8f}), 1);
    EXPECT_EQ(reduce(0.0f, sum, vector{3e38f, 3e38f, -3e38f}), 3e38f);
    EXPECT_FLOAT_EQ(reduce(0.0f, mean, vector(3, 3e38f)), static_cast<float>(9e38 * share));
    EXPECT_DOUBLE_EQ(reduce(0.0, mean, vector(3, 1.5e308)), 1.5e308 * (3 * share));
    const double least = flushes_subnormals(device(), tg::DType::f64) ? 1e-250 : 5e-324;
    EXPECT_EQ(reduce(0.0, sum, vector{1.5e308, least, -1.5e308}), least);
    EXPECT_EQ(reduce(0.0, sum, vector<double>{1, -infinity, 1e308}), -infinity);
    EXPECT_DOUBLE_EQ(reduce(0.0, mean, vector<i64>{INT64_MAX, 3, -INT64_MAX}), 3 * share);
    EXPECT_EQ(reduce(0.0, sum, vector<i64>(3, INT64_MIN)), -0x3p63);
    EXPECT_EQ(reduce(i64(), sum, vector<i64>{INT64_MAX, INT64_MAX, INT64_MIN}), INT64_MAX - 1);
    EXPECT_ERROR(reduce(i64(), sum, vector<i64>{INT64_MAX, INT64_MAX, 2}), "sum: a result does not fit in i64");
  }
}

TEST_P(LibraryElements, AMeanIsRightWhereEveryProgramsSumOverflows) {
  const Array<bf16> x(device(), {40000}, Numbers(40000, 0x1p127)), y(device(), {});
  run(kernels::mean(y.view(), x.view()));
  EXPECT_EQ(y.values(), Numbers{0x1p127});
}

TEST_P(LibraryElements, AnIntegerOutputThatCannotHoldItsResultFails) {
  const Array<int> x(device(), {1, 3}, {7, 300, -1}), zero(device(), {1}, {0});
  const Array<u8> one(device(), {1}), row(device(), {1, 3});
  EXPECT_ERROR(run(kernels::sum(one.view(), x.view())), "sum: a result does not fit in u8");
  EXPECT_ERROR(run(kernels::max(one.view(), x.view())), "max: a result does not fit in u8");
  EXPECT_ERROR(run(kernels::min(one.view(), x.view())), "min: a result does not fit in u8");
  EXPECT_ERROR(run(kernels::transpose(row.view().permute({1, 0}), x.view())), "transpose: a result does not fit in u8");
  EXPECT_ERROR(run(kernels::embedding(row.view(), x.view(), zero.view())), "embedding: a result does not fit in u8");
  const Array<std::int16_t> wider(device(), {3, 1});
  run(kernels::transpose(wider.view(), x.view()));
  EXPECT_EQ(wider.values(), x.values());

  const Array<int> equal(device(), {301}, Numbers(301));
  EXPECT_ERROR(run(kernels::bincount(one.view(), equal.view())), "a count does not fit in u8");
  EXPECT_ERROR(run(kernels::histogram(Array<bf16>(device(), {1}).view(), equal.view(), 0, 1)),
               "a count does not fit in bf16");
  run(kernels::bincount(one.view(), equal.view().slice(0, 0, 255)));
  EXPECT_EQ(one.values(), Numbers{255});
}

TEST_P(LibraryElements, ReductionsOfNothingAndOfNaN) {
  const Array<float> nothing(device(), {3, 0}), result(device(), {});
  run(kernels::sum(result.view(), nothing.view()));
  EXPECT_EQ(result.values(), Numbers{0});
  run(kernels::mean(result.view(), nothing.view()));
  EXPECT_TRUE(agree(result.values(), {not_a_number}));
  EXPECT_ERROR(kernels::max(result.view(), nothing.view()), "max: x is [3, 0], which has no element to choose");
  const Array<float> top(device(), {}, {0});
  run(kernels::max(top.view(), Array<float>(device(), {3}, {1, not_a_number, 2}).view()));
  EXPECT_TRUE(agree(top.values(), {not_a_number}));
  run(kernels::gelu(Array<float>(device(), {3, 0}).view(), nothing.view()));
}

TEST_P(LibraryElements, BincountCountsNoPaddingAndFailsOnAValueWithNoBin) {
  const Numbers values = random_integers(3000, 8, 0, 69);
  const Array<int> x(device(), {3, 1000}, values), counts(device(), {70});
  EXPECT_ERROR(kernels::bincount(counts.view().slice(0, 0, 69), x.view()).sync(), "not less than the number of bins");
  run(kernels::bincount(counts.view(), x.view()));
  EXPECT_EQ(counts.values(),
            tabulate(70, [&](i64 bin) { return static_cast<double>(std::count(values.begin(), values.end(), bin)); }));
}

TEST_P(LibraryElements, HistogramIncludesBothEndsAndLeavesOutTheRest) {
  Numbers values(1000, 0.25);
  values.insert(values.end(), {-1, -0.5, 0, 1, 1.01, -1.01, 1e30, -infinity, not_a_number});
  const Array<float> x(device(), {1009}, values);
  const Array<i64> counts(device(), {4});
  run(kernels::histogram(counts.view(), x.view(), -1, 1));
  EXPECT_EQ(counts.values(), (Numbers{1, 1, 1001, 1}));
}

TEST_P(LibraryElements, HistogramPutsEachEdgeInItsOwnBinAndWhatIsJustBelowInTheLast) {
  const auto histogram = [&](i64 bins, double low, double high, const auto& x) {
    const auto count = [&](auto& counts, const auto& values) { return kernels::histogram(counts, values, low, high); };
    return output_of<i64>(device(), run, bins, count, x);
  };
  for (const auto& [low, high] : {std::pair{0.0, 1.0}, {-0.7, 2.3}, {-8e307, 8e307}}) {
    Numbers values;
    for (int bin = 0; bin < 100; ++bin) {
      const volatile double offset = bin * ((high - low) / 100);  // not contracted, as in numpy.linspace
      const bool skips_subnormals = offset + low == 0 && flushes_subnormals(device(), tg::DType::f64);
      values.insert(values.end(), {offset + low, skips_subnormals ? -1e-300 : std::nextafter(offset + low, -infinity)});
    }
    values.insert(values.end(), {high, std::nextafter(high, infinity)});
    EXPECT_EQ(histogram(100, low, high, values), vector<i64>(100, 2)) << low;
  }
  // f64 rounds each of these to an edge.
  constexpr i64 start = i64{1} << 60;
  EXPECT_EQ(
      histogram(2, 0x1p60, 0x1p60 + 2048, vector{start - 1, start + 1023, start + 1024, start + 2047, start + 2049}),
      (vector<i64>{1, 2}));
  EXPECT_ERROR(histogram(100, 1e16, 1e16 + 10, Numbers{0}), "the bins are too narrow");
}

TEST(LibraryElementErrors, NameTheFunctionAndTheCause) {
  const auto tensor = [](const tg::Shape& shape) { return Array<float>(tg::Device::check(), shape).view(); };
  EXPECT_ERROR(kernels::add(tensor({1000}), tensor({1000}), tensor({900})),
               "add: the second input is [900], which does not broadcast to the output's [1000]");
  EXPECT_ERROR(kernels::gelu(tensor({2, 2, 2, 2}), tensor({2, 2, 2, 2})), "more than 3 axes that cannot be merged");
  EXPECT_ERROR(kernels::dropout(tensor({2}), tensor({2}), 1.5, 0), "dropout: the rate is 1.5");
  EXPECT_ERROR(kernels::transpose(tensor({2, 3}), tensor({2, 3})), "transpose: y is [2, 3], but must be [3, 2]");
  EXPECT_ERROR(kernels::sum(tensor({2}), tensor({2})), "sum: the result is [2], but must have one element");
  EXPECT_ERROR(kernels::histogram(tensor({2}), tensor({2}), 1, 1), "must be finite and rise");
  auto x = tensor({4});
  EXPECT_ERROR(kernels::gelu(x, x).sync(), "overlaps");
}

}  // namespace
}  // namespace tests
