// Sorting, top-k and running sums of whole tensors, against the standard library.
#include <algorithm>
#include <numeric>
#include <tegula/kernels/sort.hpp>

#include "kernels/library.hpp"

namespace tests {
namespace {

LIBRARY_SUITE(Selection);

template <class T>
void expect_first(tg::Device device, void (*run)(const tg::Operation<>&), i64 rows, i64 length, i64 k,
                  tg::Direction direction) {
  SCOPED_TRACE(testing::PrintToString(std::tuple(rows, length, k)));
  Numbers numbers = random_integers(rows * length, 1, -300, 300);
  if constexpr (!std::is_integral_v<T>) {
    const Numbers odd{not_a_number, -0.0, 0, infinity, -not_a_number, -infinity, 1e-40, -0.0};
    for (i64 i = 0; i < std::ssize(odd); ++i) numbers[(i * 977 + length - 1) % length] = odd[i];
  }
  const Array<T> x(device, {rows, length}, numbers, Arrangement::unaligned), values(device, {rows, k});
  const Array<i64> positions(device, {rows, k});
  run(k == length ? kernels::sort(values.view(), positions.view(), x.view(), direction)
                  : kernels::topk(values.view(), positions.view(), x.view(), direction));
  const Numbers given = x.values();
  Numbers best, from;
  for (i64 row = 0; row < rows; ++row) {
    Numbers order = counting(length);
    const auto at = [&](double position) { return given[row * length + static_cast<i64>(position)]; };
    std::ranges::stable_sort(order, [&](double a, double b) {
      if (direction == tg::descending) std::swap(a, b);
      return !std::isnan(at(a)) && !(at(a) >= at(b));
    });
    for (i64 i = 0; i < k; ++i) best.push_back(at(order[i])), from.push_back(order[i]);
  }
  EXPECT_TRUE(agree(values.values(), best));
  EXPECT_TRUE(agree(positions.values(), from));
}

TEST_P(Selection, ShortRowsAreSortedStablyInOneProgram) {
  expect_first<tg::bf16>(device(), run, 5, 50, 50, tg::ascending);
  expect_first<tg::bf16>(device(), run, 3, 21, 3, tg::descending);
}

TEST_P(Selection, LongRowsAreSortedByDigitsOrSelectedInRounds) {
  expect_first<tg::bf16>(device(), run, 2, 4100, 4100, tg::descending);
  if (GetParam() != "nvrtc") expect_first<tg::bf16>(device(), run, 1, 4099, 5, tg::descending);
  if (GetParam() != "check" && GetParam() != "cuda") return;
  for (const tg::Direction direction : {tg::ascending, tg::descending}) {
    expect_first<float>(device(), run, 2, 30011, 50, direction);
    expect_first<int>(device(), run, 1, 8193, 3, direction);
  }
  expect_first<float>(device(), run, 2, 20000, 2000, tg::ascending);
  expect_first<float>(device(), run, 1, 20000, 1000, tg::ascending);
  expect_first<i64>(device(), run, 1, 5000, 5000, tg::ascending);
}

TEST_P(Selection, TheFirstFewOfALongRowComeFromItsBestRuns) {
  expect_first<tg::bf16>(device(), run, 1, 8200, 4, tg::ascending);
}

TEST_P(Selection, RunningSumsCrossChunksAndSpans) {
  for (const auto& [rows, length] : {std::pair<i64, i64>(5, 30), {1, 16400}}) {
    const Array<float> x(device(), {rows, length}, random_integers(rows * length, 1, -99, 99)),
        y(device(), {rows, length});
    run(kernels::cumsum(y.view(), x.view()));
    Numbers sums = x.values();
    for (auto row = sums.begin(); row != sums.end(); row += length) std::partial_sum(row, row + length, row);
    EXPECT_TRUE(agree(y.values(), sums));
  }
}

TEST(SelectionArguments, OverflowsAndMismatchesAreRefused) {
  const tg::Device device = tg::Device::check();
  const Array<int> ints(device, {3}, {2e9, -1e9, 2e9}), narrow(device, {3});
  const Array<i64> wide(device, {3}), huge(device, {3}, {0x1p62, 0x1p62, -0x1p62});
  kernels::cumsum(wide.view(), ints.view()).sync();
  EXPECT_EQ(wide.values(), (Numbers{2e9, 1e9, 3e9}));
  EXPECT_ERROR(kernels::cumsum(narrow.view(), ints.view()).sync(), "cumsum: a result does not fit in i32");
  EXPECT_ERROR(kernels::cumsum(wide.view(), huge.view()).sync(), "cumsum: a result does not fit in i64");
  EXPECT_ERROR(kernels::topk(wide.view(), wide.view(), huge.view().slice(0, 0, 2)),
               "topk: values is [3], but must be [2]");
}

}  // namespace
}  // namespace tests
