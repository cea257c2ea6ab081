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
    for (i64 i = 0; i < i64{70} * 1100; ++i) {
      const i64 doubled = i / 1100 * 4000 + i % 1100 * 2 + i / 1100 % rows;
      expected.push_back(static_cast<double>(doubled) / 2);
    }
    EXPECT_TRUE(agree(z.values(), expected)) << rows << " x " << columns;
  }
}

TEST_P(Tiles, AStoreAddsLeadingAxesAndAPieceKnowsItsOffset) {
  const tg::Kernel number{"number", [](tg::Out<i64, 3> z) {
                            const auto row = tg::squeeze(tg::iota({1, 4}, 1), -2) + z.offset(-1);
                            z.tiled({2, 3, 4}).store(row + 100 * z.offset(1) + 1000 * z.offset(0), 0, 0, 0);
                          }};
  const Array<i64> z(device(), {2, 5, 6});
  run(number(z.partition({tg::whole, 3, 4})));
  Numbers expected;
  for (int i = 0; i < 60; ++i) expected.push_back(i % 6 + (i % 30 < 18 ? 0 : 300));
  EXPECT_TRUE(agree(z.values(), expected));

  const tg::Kernel wrong{"wrong", [](tg::Out<i64, 3> out) { out.store(tg::squeeze(out.load(), 1)); }};
  EXPECT_ERROR(wrong(z.partition({1, 3, 4})).sync(),
               "squeeze: cannot remove axis 1 of [1, 3, 4]: its extent must be 1");
  const tg::Kernel forgetful{"forgetful", [](tg::Out<i64, 3> out) { out.store(out.load() - tg::max(out.load(), 2)); }};
  EXPECT_ERROR(forgetful(z.partition({1, 3, 4})).sync(), "tg::keepdims keeps a reduced axis");
  const tg::Kernel beyond{"beyond", [](tg::Out<i64, 3> out) { out.tiled({1, 5, 6}).store(0, out.index(0), 0, 0); }};
  EXPECT_ERROR(beyond(z.partition({1, 5, 6})).sync(), "which has 1 tile there");
}

template <class T>
const tg::Kernel reduce_both_ways{"reduce",
                                  [](tg::Out<T, 2> sums, tg::Out<T, 2> tops, tg::Out<T, 2> least, tg::In<T, 2> x) {
                                    auto tile = x.tiled({sums.tile_extent(0), tops.tile_extent(1)}).load(0, 0);
                                    sums.store(tg::cast<T>(tg::sum(tile, -1, tg::keepdims)));
                                    tops.store(tg::expand_dims(tg::max(tile, 0), 0));
                                    least.store(tg::min(tile));
                                  }};

template <class T>
void check_reductions(tg::Device device, void (*run)(const tg::Launch&, Tolerance), i64 rows, i64 columns,
                      Arrangement how) {
  SCOPED_TRACE(testing::PrintToString(std::tuple(name_of(tg::dtype_of<T>), rows, columns, how)));
  // All negative, so that an element that does not exist would win a maximum if it counted as zero.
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

TEST_P(Tiles, AReductionTakesSeveralAxes) {
  const tg::Kernel kernel{"axes", [](tg::Out<float, 1> z, tg::In<float, 3> x, tg::Const<int> last) {
                            const auto tile = x.tiled({2, 4, 8}).load(0, 0, 0);
                            z.store(tg::sum(tile, {0, last}) + tg::reshape(tg::max(tile, {-1, 0}, tg::keepdims), {4}));
                          }};
  const Array<float> z(device(), {4}), x(device(), {2, 4, 8}, counting(64));
  run(kernel(z.partition({4}), x.view(), 2));
  EXPECT_EQ(z.values(), (Numbers{312 + 39, 440 + 47, 568 + 55, 696 + 63}));
  EXPECT_ERROR(kernel(z.partition({4}), x.view(), -3).sync(), "sum: axis 0 is named twice");
}

TEST_P(Tiles, SumsOfSmallIntegersAndOfBoolWiden) {
  const tg::Kernel kernel{"widen", [](tg::Out<i64, 1> z) {
                            auto bytes = tg::zeros<std::int8_t>({4});
                            bytes = 100;
                            z.tiled({1}).store(tg::Scalar<i64>(tg::sum(bytes)), 0);
                            z.tiled({1}).store(tg::Scalar<i64>(tg::max(tg::cumsum(bytes, 0))), 1);
                            z.tiled({1}).store(tg::cast<i64>(tg::sum(tg::where(tg::iota(4) > 0, 0.5, 1)) * 2), 2);
                            z.tiled({1}).store(tg::Scalar<i64>(tg::sum(tg::iota(300) > 0)), 3);
                          }};
  const Array<i64> z(device(), {4});
  run(kernel(z.partition({4})));
  EXPECT_TRUE(agree(z.values(), {400, 400, 5, 299}));
}

TEST_P(Tiles, SoftmaxIgnoresTheElementsPastARow) {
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

TEST_P(Tiles, ExtractAndConcatenateCutAndJoinAlongEitherAxis) {
  const tg::Kernel kernel{
      "halves", [](tg::Out<int, 2> z, tg::Scalar<int> part) {
        const auto tile = z.load();
        const auto swapped = tg::concatenate(tg::extract(tile, {4, 16}, tg::indices(0, part)),
                                             tg::extract(tile, {4, 16}, tg::indices(0, 0)), 1);
        z.store(tg::concatenate(tg::extract(swapped, {1, 32}, tg::indices(3, 0)), tg::zeros<int>({3, 32}), 0));
      }};
  const Array<int> z(device(), {4, 32}, counting(128));
  run(kernel(z.partition({4, 32}), 1));
  Numbers expected(128);
  for (int i = 0; i < 32; ++i) expected[i] = 96 + (i + 16) % 32;
  EXPECT_TRUE(agree(z.values(), expected));
  EXPECT_ERROR(run(kernel(z.partition({4, 32}), 4)),
               "tile index 4 is out of range for axis 1 of a tile of [4, 32] cut into [4, 16]");
  const tg::Kernel constant{"constant", [](tg::Out<int, 2> out) {
                              out.store(tg::sum(tg::extract(out.load(), {4, 16}, tg::indices(0, 4))));
                            }};
  EXPECT_ERROR(run(constant(z.partition({4, 32}))), "tile index 4 is always out of range");
}

template <class T>
void check_ragged_statistics(tg::Device device, void (*run)(const tg::Launch&, Tolerance), double epsilon) {
  const tg::Kernel kernel{"statistics", [](tg::Out<T, 1> softmax, tg::Out<float, 1> figures, tg::In<T, 1> x) {
                            const auto values = tg::cast<float>(x.load_like(softmax));
                            const auto row = tg::where(softmax.valid(), values, -infinity);
                            const auto weights = tg::exp(row - tg::max(row));
                            softmax.store(tg::cast<T>(weights / tg::sum(weights)));
                            figures.tiled({1}).store(tg::max(row), 0);
                            figures.tiled({1}).store(tg::cast<float>(tg::argmax(row)), 1);
                            figures.tiled({1}).store(tg::sum(values) / tg::cast<float>(x.extent(0)), 2);
                          }};
  const Array<T> softmax(device, {3});
  const Array<float> figures(device, {3});
  run(kernel(softmax.partition({4}), figures.partition({3}), Array<T>(device, {3}, {-3, -2, -1}).view()), {epsilon});
  EXPECT_TRUE(agree(figures.values(), {-1, 2, -2}));
  EXPECT_TRUE(agree(softmax.values(), {0.090031, 0.244728, 0.665241}, {epsilon}));
}

TEST_P(Tiles, StatisticsOfARaggedTileCountOnlyItsValidElements) {
  check_ragged_statistics<float>(device(), run, 1e-5);
  check_ragged_statistics<tg::bf16>(device(), run, 0x1p-8);
  check_ragged_statistics<tg::e4m3>(device(), run, 0x1p-4);
}

TEST_P(Tiles, AnOnlineSoftmaxHandlesLongRowsAndWhollyMaskedOnes) {
  const tg::Kernel softmax{
      "long_softmax", [](tg::Out<float, 2> y, tg::In<float, 2> x) {
        const auto chunks = x.tiled({1, 2048}, -infinity);
        tg::Scalar<float> top = std::numeric_limits<float>::lowest();
        tg::Scalar<float> total = 0;
        for (auto j : tg::range(chunks.tiles(1))) {
          const auto chunk = chunks.load(y.index(0), j);
          const auto new_top = tg::maximum(top, tg::max(chunk));
          total = total * tg::exp(top - new_top) + tg::sum(tg::exp(chunk - new_top));
          top = new_top;
        }
        for (auto j : tg::range(chunks.tiles(1))) {
          y.tiled({1, 2048}).store(tg::where(total > 0, tg::exp(chunks.load(y.index(0), j) - top) / total, 0), 0, j);
        }
      }};
  Numbers values(200'000, -infinity);
  values[77'777] = 10;
  const Array<float> y(device(), {2, 100'000});
  run(softmax(y.partition({1, tg::whole}), Array<float>(device(), {2, 100'000}, values).view()));
  Numbers expected(200'000);
  expected[77'777] = 1;
  EXPECT_TRUE(agree(y.values(), expected));
}

TEST_P(Tiles, ArgmaxAndArgminTakeTheFirstExtremeOrTheFirstNaN) {
  const tg::Kernel kernel{"search", [](tg::Out<i64, 2> found, tg::In<float, 2> x) {
                            const auto rows = x.tiled({4, 4}, -infinity).load(0, 0);
                            const auto columns = found.tiled({4, 1});
                            columns.store(tg::argmax(rows, 1, tg::keepdims), 0, 0);
                            columns.store(tg::expand_dims(tg::argmin(x.tiled({4, 3}).load(0, 0), -1), 1), 0, 1);
                            columns.store(tg::argmax(tg::where(rows == rows, rows, 0)), 0, 2);
                            columns.store(tg::cast<i64>(tg::any(rows > 4, 1, tg::keepdims)) +
                                              2 * tg::cast<i64>(tg::all(rows < 4, 1, tg::keepdims)),
                                          0, 3);
                          }};
  const double nan = not_a_number;
  const Array<float> x(device(), {4, 3}, {-infinity, -infinity, -infinity, nan, nan, nan, 2, 5, 5, 1, nan, 0});
  const Array<i64> found(device(), {4, 4});
  run(kernel(found.partition({4, 4}), x.view()));
  EXPECT_TRUE(agree(found.values(), {0, 0, 9, 2, 0, 0, 9, 0, 1, 0, 9, 1, 1, 1, 9, 0}));
}

TEST_P(Tiles, CumsumRunsAlongEitherAxisOfAnyShape) {
  const tg::Kernel kernel{"cumsum", [](tg::Out<float, 2> z) { z.store(tg::cumsum(tg::cumsum(z.load(), 1), 0)); }};
  for (const auto& [rows, columns] : tile_shapes) {
    Numbers values = random_integers(rows * columns, 1, -5, 5);
    const Array<float> z(device(), {rows, columns}, values);
    run(kernel(z.partition({rows, columns})));
    for (i64 i = 0; i < rows * columns; ++i) values[i] += i % columns > 0 ? values[i - 1] : 0;
    for (i64 i = columns; i < rows * columns; ++i) values[i] += values[i - columns];
    EXPECT_TRUE(agree(z.values(), values)) << rows << " x " << columns;
  }
}

TEST_P(Tiles, AUsersFunctionReducesAndScansOneTileOrSeveral) {
  const tg::Kernel kernel{
      "custom", [](tg::Out<int, 1> z, tg::Out<int, 1> figures, tg::In<int, 1> x, tg::Scalar<int> modulus) {
        const auto tile = x.load_like(z);
        // h[i] = a[i] * h[i - 1] + b[i], which does not commute.
        const auto [_, states] = tg::scan(std::tuple(tile % 3, tile), 0, [&](const auto& earlier, const auto& later) {
          const auto& [a, b] = earlier;
          const auto& [c, d] = later;
          return std::tuple(a * c % modulus, (b * c + d) % modulus);
        });
        z.store(states + 1000 * tg::scan(tile, 0, [](auto, auto later) { return later; }));
        const auto [least, most] =
            tg::reduce(std::tuple(tile, tile), 0, {INT32_MAX, INT32_MIN}, [](const auto& p, const auto& q) {
              return std::tuple(tg::minimum(std::get<0>(p), std::get<0>(q)),
                                tg::maximum(std::get<1>(p), std::get<1>(q)));
            });
        figures.tiled({1}).store(tg::reduce(tile, 0, 0, [](auto p, auto q) { return p ^ q; }), 0);
        figures.tiled({1}).store(most - least, 1);
      }};
  for (const int length : {1, 5, 1000}) {
    const Numbers values = random_integers(length, 1, 1, 96);
    const Array<int> z(device(), {length});
    const Array<int> figures(device(), {2});
    run(kernel(z.partition({length}), figures.partition({2}), Array<int>(device(), {length}, values).view(), 97));
    Numbers expected;
    int state = 0;
    int parity = 0;
    for (const double value : values) {
      const int number = static_cast<int>(value);
      state = (number % 3 * state + number) % 97;
      parity ^= number;
      expected.push_back(state + 1000 * value);
    }
    const auto [least, most] = std::minmax_element(values.begin(), values.end());
    EXPECT_TRUE(agree(z.values(), expected));
    EXPECT_TRUE(agree(figures.values(), {1.0 * parity, *most - *least}));
  }
}

TEST_P(Tiles, AUsersFunctionMayOnlyComputeOnScalars) {
  const tg::Kernel kernel{"greedy", [](tg::Out<int, 1> z, tg::Const<bool> assigns) {
                            tg::Scalar<int> calls = 0;
                            z.store(tg::scan(z.load(), 0, [&](auto a, auto b) {
                              return assigns ? calls += a : a + b + tg::sum(z.load());
                            }));
                          }};
  const Array<int> z(device(), {4});
  EXPECT_ERROR(kernel(z.partition({4}), false).sync(),
               "load: the function of a scan may use only element-wise operations");
  EXPECT_ERROR(kernel(z.partition({4}), true).sync(), "it may only return its result");
}

}  // namespace
}  // namespace tests
