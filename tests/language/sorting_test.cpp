// Sorts and counts, against the standard library's.
#include <cmath>
#include <numeric>

#include "harness/array.hpp"

namespace tests {
namespace {

SUITE_ON_EVERY_BACKEND(Sorting);

template <class T>
void sort_three_ways(tg::Out<T, 2> sorted, tg::Out<i64, 2> order, tg::Out<T, 2> best, tg::Out<i64, 2> places,
                     tg::In<T, 2> in, tg::Const<int> axis, tg::Const<tg::Direction> direction) {
  const auto x = in.load_like(sorted);
  sorted.store(tg::sort(x, axis, direction));
  order.store(tg::argsort(x, axis, direction));
  const auto [values, indices] = tg::topk(x, best.tile_extent(axis), axis, direction);
  best.store(values);
  places.store(indices);
}

struct SortCase {
  tg::Shape shape, tile;
  int axis;
  i64 k;
  tg::Direction direction;
};

/// Zeros of either sign, infinities, NaNs and many ties.
Numbers awkward_numbers(i64 count) {
  Numbers numbers = random_integers(count, 3, -6, 6);
  const Numbers special{0.0, -0.0, -0.0, 0.0, infinity, -infinity, not_a_number, -not_a_number, 0x1p-9, -0x1p-9};
  for (i64 at = 0; at < count; at += 3) numbers[at] = special[at * 7 / 3 % special.size()];
  return numbers;
}

testing::AssertionResult are_identical(const Numbers& actual, const Numbers& expected) {
  for (std::size_t at = 0; at < actual.size(); ++at) {
    if (actual[at] == 0 && std::signbit(actual[at]) != std::signbit(expected[at]))
      return testing::AssertionFailure() << "the zero at " << at << " has the wrong sign";
  }
  return agree(actual, expected);
}

template <class T>
void expect_sorts(tg::Device device, void (*run)(const tg::Launch&, Tolerance), const SortCase& test,
                  const Numbers& numbers) {
  SCOPED_TRACE(std::string(name_of(tg::dtype_of<T>)) + to_string(test.shape));
  tg::Shape few = test.shape, few_tile = test.tile;
  few[test.axis] = few_tile[test.axis] = test.k;
  const Array<T> x(device, test.shape, numbers), sorted(device, test.shape), best(device, few);
  const Array<i64> order(device, test.shape), places(device, few);
  run(tg::Kernel("sort", &sort_three_ways<T>)(sorted.partition(test.tile), order.partition(test.tile),
                                              best.partition(few_tile), places.partition(few_tile), x.view(), test.axis,
                                              test.direction),
      {});
  const Numbers given = x.values();
  const auto at = [&](const tg::Shape& shape, i64 line, i64 place) {
    return test.axis == 0 ? place * shape[1] + line : line * shape[1] + place;
  };
  std::array<Numbers, 4> expected{given, given, best.values(), best.values()};
  for (i64 line = 0; line < test.shape[1 - test.axis]; ++line) {
    std::vector<i64> positions(test.shape[test.axis]);
    std::iota(positions.begin(), positions.end(), 0);
    std::stable_sort(positions.begin(), positions.end(), [&](i64 first, i64 second) {
      if (test.direction == tg::descending) std::swap(first, second);
      const double a = given[at(test.shape, line, first)], b = given[at(test.shape, line, second)];
      return a < b || (std::isnan(b) && !std::isnan(a));
    });
    for (i64 place = 0; place < std::ssize(positions); ++place) {
      for (int which = 0; which < (place < test.k ? 4 : 2); ++which) {
        expected.at(which)[at(which < 2 ? test.shape : few, line, place)] =
            which % 2 == 0 ? given[at(test.shape, line, positions[place])] : static_cast<double>(positions[place]);
      }
    }
  }
  EXPECT_TRUE(are_identical(sorted.values(), expected[0]));
  EXPECT_TRUE(agree(order.values(), expected[1]));
  EXPECT_TRUE(are_identical(best.values(), expected[2]));
  EXPECT_TRUE(agree(places.values(), expected[3]));
}

TEST_P(Sorting, SortsAreStableAndPutNanLastAtAnyExtent) {
  for (const SortCase& test : std::vector<SortCase>{{{3, 1}, {2, 1}, 1, 1, tg::ascending},
                                                    {{2, 100}, {1, 100}, 1, 5, tg::descending},
                                                    {{13, 6}, {13, 4}, 0, 13, tg::ascending},
                                                    {{5, 37}, {4, 64}, 1, 8, tg::ascending},
                                                    {{5, 37}, {4, 48}, 1, 1, tg::descending}}) {
    expect_sorts<float>(device(), &run, test, awkward_numbers(test.shape[0] * test.shape[1]));
  }
}

TEST_P(Sorting, ALongLineIsSortedAcrossWarps) {
  const tg::Kernel longest{"longest", [](tg::Out<int, 1> sorted, tg::Out<int, 1> best, tg::In<int, 1> x) {
                             sorted.store(tg::sort(x.load_like(sorted)));
                             best.store(tg::topk(x.load_like(sorted), 70).values);
                           }};
  Numbers numbers = random_integers(600, 1, -1000000, 1000000);
  const Array<int> sorted(device(), {600}), best(device(), {70});
  run(longest(sorted.partition({600}), best.partition({70}), Array<int>(device(), {600}, numbers).view())
          .with({.warps = 4}));
  std::ranges::sort(numbers);
  EXPECT_TRUE(agree(sorted.values(), numbers));
  EXPECT_TRUE(agree(best.values(), Numbers(numbers.rbegin(), numbers.rbegin() + 70)));
}

TEST_P(Sorting, EveryKindOfElementSorts) {
  const SortCase up{{2, 11}, {2, 16}, 1, 3, tg::ascending}, down{{2, 16}, {2, 16}, 1, 4, tg::descending};
  Numbers close = awkward_numbers(32), large = random_integers(22, 1, -3, 3);
  for (std::size_t at = 1; at < close.size(); at += 3) close[at] = 1 + close[at] * 0x1p-45;
  for (std::size_t at = 0; at < large.size(); ++at) large[at] = large[at] * 0x1p40 + static_cast<double>(at % 3);
  expect_sorts<double>(device(), &run, down, close);
  expect_sorts<i64>(device(), &run, up, large);
  expect_sorts<tg::tf32>(device(), &run, up, awkward_numbers(22));
  expect_sorts<tg::bf16>(device(), &run, up, awkward_numbers(22));
  expect_sorts<tg::e4m3>(device(), &run, down, awkward_numbers(32));
  expect_sorts<std::int8_t>(device(), &run, down, random_integers(32, 2, -128, 127));
  expect_sorts<bool>(device(), &run, up, random_integers(22, 2, 0, 1));
}

TEST_P(Sorting, ElementsThatDoNotExistGoLastAndReadAsZero) {
  const tg::Kernel short_row{
      "short_row", [](tg::Out<float, 1> top, tg::Out<float, 1> taken, tg::Out<float, 1> greatest, tg::In<float, 1> in) {
        const auto x = in.tiled({8}).load(0);
        top.store(tg::topk(x, 5).values);
        taken.store(tg::take_along_axis(x, tg::argsort(x)));
        greatest.store(tg::max(tg::sort(x)));
      }};
  const Array<float> top(device(), {5}), taken(device(), {8}), greatest(device(), {1});
  run(short_row(top.partition({5}), taken.partition({8}), greatest.partition({1}),
                Array<float>(device(), {3}, {-2, -1, -3}).view()));
  EXPECT_TRUE(agree(top.values(), {-1, -2, -3, 0, 0}));
  EXPECT_TRUE(agree(taken.values(), {-3, -2, -1, 0, 0, 0, 0, 0}));
  EXPECT_TRUE(agree(greatest.values(), {-1}));
}

TEST_P(Sorting, TopValuesWhoseIndicesGoUnusedSortNarrowerKeys) {
  const tg::Kernel top{
      "top", [](tg::Out<float, 1> z, tg::In<float, 1> x) { z.store(tg::topk(x.tiled({64}).load(0), 7).values); }};
  const Array<float> x(device(), {60}, awkward_numbers(60)), z(device(), {7});
  const tg::Launch launch = top(z.partition({7}), x.view());
  run(launch);
  Numbers expected = x.values();
  std::ranges::stable_sort(expected, [](double a, double b) { return !std::isnan(b) && (std::isnan(a) || a > b); });
  expected.resize(7);
  EXPECT_TRUE(are_identical(z.values(), expected));
  EXPECT_THAT(launch.ir(), testing::Not(testing::HasSubstr("u64")));
}

TEST_P(Sorting, BincountCountsWhatExistsAndRefusesAValueWithNoBin) {
  const tg::Kernel count{"count", [](tg::Out<int, 1> z, tg::In<int, 2> in) {
                           const auto x = in.tiled({16, 32}).load(0, 0);
                           z.store(tg::bincount(x - 1, 20, x != 99));
                         }};
  Numbers numbers = random_integers(13 * 30, 1, 1, 20), expected(20);
  numbers[5] = 99;
  for (const double number : numbers) {
    if (number != 99) ++expected[static_cast<int>(number) - 1];
  }
  const Array<int> z(device(), {20});
  run(count(z.partition({20}), Array<int>(device(), {13, 30}, numbers).view()));
  EXPECT_TRUE(agree(z.values(), expected));
  numbers[7] = 21;
  EXPECT_ERROR(count(z.partition({20}), Array<int>(device(), {13, 30}, numbers).view()).sync(),
               "index 20 is out of range for the result of bincount");
}

TEST(SortingOneElement, GivesItBackInATypeOf64Bits) {
  const tg::Kernel best{"best", [](tg::Out<double, 1> z) { z.store(2 * tg::topk(z.load(), 1).values); }};
  const Array<double> z(tg::Device::check(), {1}, {3});
  best(z.partition({1})).sync();
  EXPECT_TRUE(agree(z.values(), {6}));
}

TEST_P(Sorting, AHistogramHasNumPysEdges) {
  const tg::Kernel count{"count", [](tg::Out<int, 1> z, tg::In<double, 1> x, tg::Scalar<double> high) {
                           z.store(tg::histogram(x.tiled({16}).load(0), 10, 0, high));
                         }};
  // NumPy's fourth edge is 3 * 0.1, which is just above 0.3.
  const Array<double> x(device(), {9}, {0.05, 0.3, 3 * 0.1, 0.999, 1, 1.001, -0.001, not_a_number, infinity});
  const Array<int> z(device(), {10});
  run(count(z.partition({10}), x.view(), 1.0));
  EXPECT_TRUE(agree(z.values(), {1, 0, 1, 1, 0, 0, 0, 0, 0, 2}));
  EXPECT_ERROR(count(z.partition({10}), x.view(), 0.0).sync(), "histogram: it needs a finite range that rises");
}

}  // namespace
}  // namespace tests
