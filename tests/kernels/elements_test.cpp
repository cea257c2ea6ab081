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
