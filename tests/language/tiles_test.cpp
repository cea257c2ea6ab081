// Operations on whole tiles: broadcasting, rearranging and reducing, over shapes that fall on threads in every way.
#include <numeric>

#include "examples/kernels.hpp"
#include "harness/array.hpp"

namespace tests {
namespace {

using enum Arrangement;

SUITE_ON_EVERY_BACKEND(Tiles);

const std::vector<std::array<i64, 2>> tile_shapes{{1, 1}, {1, 4096}, {3, 5}, {64, 64}, {100, 24}, {512, 2}, {7, 1000}};

TEST_P(Tiles, RowsAndColumnsBroadcast) {
  const tg::Kernel outer{"outer", [](tg::Out<float, 2> z, tg::In<float, 1> down, tg::In<float, 1> across) {
                           auto column = tg::expand_dims(down.tiled({z.tile_extent(0)}).load(z.index(0)), 1);
                           auto row = across.tiled({z.tile_extent(1)}).load(z.index(1));
                           z.store(column * 2000 + row + tg::iota<float>(z.tile_shape(), 0) * 0.5);
                         }};
  for (const auto& [rows, columns] : tile_shapes) {
    const Array<float> z(device(), {70, 1100});
    run(outer(z.partition({rows, columns}), Array<float>(device(), {70}, counting(70)).view(),
              Array<float>(device(), {1100}, counting(1100)).view()));
    Numbers expected;
    for (i64 i = 0; i < i64{70} * 1100; ++i)
      expected.push_back(static_cast<double>(i / 1100 * 4000 + i % 1100 * 2 + i / 1100 % rows) / 2);
    EXPECT_TRUE(agree(z.values(), expected)) << rows << " x " << columns;
  }
}

template <class T>
const tg::Kernel reduce_both_ways{"reduce",
                                  [](tg::Out<T, 2> sums, tg::Out<T, 2> tops, tg::Out<T, 2> least, tg::In<T, 2> x) {
                                    auto tile = x.tiled({sums.tile_extent(0), tops.tile_extent(1)}).load(0, 0);
                                    sums.store(tg::sum(tile, -1, tg::keepdims));
                                    tops.store(tg::expand_dims(tg::max(tile, 0), 0));
                                    least.store(tg::min(tile));
                                  }};

template <class T>
void check_reductions(tg::Device device, void (*run)(const tg::Launch&, Tolerance), i64 rows, i64 columns,
                      Arrangement how) {
  SCOPED_TRACE(testing::PrintToString(std::tuple(name_of(tg::dtype_of<T>), rows, columns, how)));
  // All negative, so that a lane that does not exist would win a maximum if it counted as zero.
  const Numbers values = random_integers(rows * columns, 1, -100, -1);
  const Array<T> sums(device, {rows, 1});
  const Array<T> tops(device, {1, columns});
  const Array<T> least(device, {1, 1});
  run(reduce_both_ways<T>(sums.partition({rows, 1}), tops.partition({1, columns}), least.partition({1, 1}),
                          Array<T>(device, {rows, columns}, values, how).view()),
      {});
  Numbers expected_sums(rows);
  Numbers expected_tops(columns, -infinity);
  for (i64 i = 0; i < rows * columns; ++i) {
    expected_sums[i / columns] += values[i];
    expected_tops[i % columns] = std::max(expected_tops[i % columns], values[i]);
  }
  for (double& sum : expected_sums) sum = static_cast<double>(static_cast<T>(static_cast<i64>(sum)));
  EXPECT_TRUE(agree(sums.values(), expected_sums));
  EXPECT_TRUE(agree(tops.values(), expected_tops));
  EXPECT_TRUE(agree(least.values(), {*std::min_element(values.begin(), values.end())}));
}

TEST_P(Tiles, ReductionsWorkAlongEitherAxisOfAnyShape) {
  for (const auto& [rows, columns] : tile_shapes) {
    for (const Arrangement how : {aligned, transposed}) check_reductions<float>(device(), run, rows, columns, how);
  }
}

TEST_P(Tiles, ReductionsWorkOnEveryWidthOfElement) {
  check_reductions<std::int8_t>(device(), run, 40, 96, aligned);
  check_reductions<tg::bf16>(device(), run, 40, 96, aligned);
  check_reductions<tg::f16>(device(), run, 40, 96, unaligned);
  check_reductions<int>(device(), run, 40, 96, strided);
  check_reductions<i64>(device(), run, 40, 96, aligned);
  check_reductions<double>(device(), run, 40, 96, transposed);
}

TEST_P(Tiles, ReductionsPropagateNaNAndSkipPadding) {
  const tg::Kernel kernel{"edges", [](tg::Out<float, 1> z, tg::In<float, 1> x, tg::In<float, 1> y) {
                            auto slots = z.tiled({1});
                            slots.store(tg::sum(x.tiled({64}).load(0)), 0);
                            slots.store(tg::max(y.tiled({64}).load(0)), 1);
                            slots.store(tg::min(y.tiled({64}).load(0)), 2);
                            slots.store(tg::prod(x.tiled({5}).load(0)), 3);
                            slots.store(tg::cast<float>(tg::max(x.tiled({64}).load(0) > 48)), 4);
                          }};
  const Array<float> z(device(), {5});
  run(kernel(z.partition({5}), Array<float>(device(), {48}, counting(48, 1)).view(),
             Array<float>(device(), {3}, {1, not_a_number, 2}).view()));
  EXPECT_TRUE(agree(z.values(), {1176, not_a_number, not_a_number, 120, 0}));
}

TEST_P(Tiles, SoftmaxIgnoresTheLanesPastARow) {
  const Array<float> y(device(), {2, 3});
  run(examples::softmax<float>(y.partition({1, 4}),
                               Array<float>(device(), {2, 3}, {-3, -2, -1, -1e5, -1e5, -infinity}).view()),
      {1e-6});
  EXPECT_TRUE(agree(y.values(), {0.090031, 0.244728, 0.665241, 0.5, 0.5, 0}, {0, 1e-6}));
}

TEST_P(Tiles, SoftmaxOfLongRowsMatchesItsDefinition) {
  const Array<tg::bf16> x(device(), {5, 4001}, random_numbers(i64{5} * 4001, 1, -6, 6));
  const Array<tg::bf16> y(device(), {5, 4001});
  run(examples::softmax<tg::bf16>(y.partition({2, 4096}), x.view()), {0x1p-7});
  Numbers expected = x.values();
  for (double& value : expected) value = std::exp(value);
  for (auto row = expected.begin(); row != expected.end(); row += 4001) {
    const double total = std::accumulate(row, row + 4001, 0.0);
    std::for_each(row, row + 4001, [&](double& value) { value /= total; });
  }
  EXPECT_TRUE(agree(y.values(), expected, {0x1.01p-8}));
}

TEST_P(Tiles, TransposeWorksOnAnyShape) {
  const tg::Kernel flip{
      "flip", [](tg::Out<tg::f16, 2> z, tg::In<tg::f16, 2> x) {
        z.store(tg::transpose(x.tiled({z.tile_extent(1), z.tile_extent(0)}).load(z.index(1), z.index(0))));
      }};
  const Array<tg::f16> x(device(), {130, 70}, random_numbers(i64{130} * 70, 1));
  const Numbers values = x.values();
  Numbers expected;
  for (int i = 0; i < 70 * 130; ++i) expected.push_back(values[i % 130 * 70 + i / 130]);
  for (const auto& [rows, columns] : tile_shapes) {
    const Array<tg::f16> z(device(), {70, 130});
    run(flip(z.partition({rows, columns}), x.view()));
    EXPECT_TRUE(agree(z.values(), expected)) << rows << " x " << columns;
  }
}

TEST_P(Tiles, ATileMeetsItsOwnTransposeAndItsOwnSums) {
  const tg::Kernel kernel{"mirror", [](tg::Out<int, 2> z) {
                            auto tile = z.load();
                            z.store(tile + tg::transpose(tile) * 3 + tg::sum(tile, 1));
                          }};
  const Numbers values = random_integers(i64{48} * 48, 1, -9, 9);
  const Array<int> z(device(), {48, 48}, values);
  run(kernel(z.partition({48, 48})));
  Numbers expected;
  for (i64 i = 0; i < i64{48} * 48; ++i) {
    const auto row = values.begin() + i % 48 * 48;
    expected.push_back(values[i] + row[i / 48] * 3 + std::accumulate(row, row + 48, 0.0));
  }
  EXPECT_TRUE(agree(z.values(), expected));
}

TEST_P(Tiles, ReshapeAndPermuteFollowRowMajorOrder) {
  const tg::Kernel kernel{"shuffle", [](tg::Out<int, 1> z, tg::In<int, 1> x) {
                            auto cube = tg::reshape(x.load_like(z), {4, 6, 10});
                            auto middle = tg::broadcast_to(tg::max(cube, 1, tg::keepdims), {4, 6, 10});
                            z.store(tg::reshape(tg::permute(cube + middle * 1000, {2, 0, 1}), {240}));
                          }};
  const Array<int> z(device(), {240});
  run(kernel(z.partition({240}), Array<int>(device(), {240}, counting(240)).view()));
  Numbers expected;
  for (int i = 0; i < 240; ++i) {
    const int plane = i / 6 % 4 * 60 + i / 24;
    expected.push_back(plane + i % 6 * 10 + (plane + 50) * 1000);
  }
  EXPECT_TRUE(agree(z.values(), expected));
}

}  // namespace
}  // namespace tests
