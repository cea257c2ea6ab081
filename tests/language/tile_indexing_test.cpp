// Indexing inside a tile, and making and joining tiles.
#include "harness/array.hpp"

namespace tests {
namespace {

using Floats = tg::Out<float, 2>;
using Source = tg::In<float, 2>;
using Positions = tg::In<int, 2>;

class TileIndexingFixture : public OnEveryBackend {
 protected:
  /// One program. The input counts from 0, and its tile is `tile` or else all of it.
  static Numbers computed(void (*body)(Floats, Source, tg::Const<i64>, tg::Const<i64>, tg::Scalar<i64>),
                          const tg::Shape& from, const tg::Shape& to, i64 number = 0, tg::Shape tile = {}) {
    if (tile.rank() == 0) tile = from;
    const Array<float> z(device(), to), x(device(), from, counting(from[0] * from[1]));
    run(tg::Kernel("indexing", body)(z.partition(to), x.view(), tile[0], tile[1], number));
    return z.values();
  }
};
#define COMPUTED(expression, ...)                                                                                \
  computed(                                                                                                      \
      [](Floats z, Source in, tg::Const<i64> rows, tg::Const<i64> columns, [[maybe_unused]] tg::Scalar<i64> n) { \
        const auto x = in.tiled({rows, columns}).load(0, 0);                                                     \
        z.store(expression);                                                                                     \
      },                                                                                                         \
      __VA_ARGS__)

class TileIndexing : public TileIndexingFixture {};
INSTANTIATE_TEST_SUITE_P(On, TileIndexing, testing::Values(TEGULA_EVERY_BACKEND),
                         [](const auto& instance) { return instance.param; });

Numbers table_of(i64 rows, i64 columns, const std::function<i64(i64, i64)>& element) {
  Numbers numbers;
  for (i64 at = 0; at < rows * columns; ++at)
    numbers.push_back(static_cast<double>(element(at / columns, at % columns)));
  return numbers;
}

TEST_P(TileIndexing, TakeAlongAxisPicksWithinEachLine) {
  const tg::Kernel along{"along", [](Floats z, Source x, Positions index, tg::Const<int> axis) {
                           z.store(tg::take_along_axis(x.tiled({12, 40}).load(0, 0), index.load_like(z), axis));
                         }};
  const Array<float> x(device(), {12, 40}, counting(480));
  for (const int axis : {0, -1}) {
    const tg::Shape shape = axis == 0 ? tg::Shape{5, 40} : tg::Shape{12, 70};
    const Numbers index = random_integers(shape[0] * shape[1], 1, 0, axis == 0 ? 11 : 39);
    const Array<float> z(device(), shape);
    run(along(z.partition(shape), x.view(), Array<int>(device(), shape, index).view(), axis));
    EXPECT_TRUE(agree(z.values(), table_of(shape[0], shape[1], [&](i64 i, i64 j) {
                        const auto at = static_cast<i64>(index[i * shape[1] + j]);
                        return axis == 0 ? at * 40 + j : i * 40 + at;
                      })));
  }
}

TEST_P(TileIndexing, TakeLooksUpATableInALoopAndChecksOnlyWhatIsOn) {
  const tg::Kernel look_up{
      "look_up", [](tg::Out<tg::bf16, 2> z, tg::In<tg::bf16, 1> table, Positions codes, tg::Const<bool> masks) {
        const auto entries = table.tiled({16}).load(0);
        for (auto k : tg::range(z.tiled({2, 4}).tiles(0))) {
          const auto code = codes.tiled({2, 4}).load(k, 0);
          z.tiled({2, 4}).store(masks ? tg::take(entries, code, 0, code >= 0) : tg::take(entries, code), k, 0);
        }
      }};
  const Array<tg::bf16> z(device(), {3, 3}), table(device(), {16}, counting(16, 100));
  const auto launch = [&](double odd_one, bool masks) {
    return look_up(z.partition({tg::whole, 4}), table.view(),
                   Array<int>(device(), {3, 3}, {0, 15, 3, 2, 2, 9, 1, odd_one, 4}).view(), masks);
  };
  run(launch(-1, true));
  EXPECT_TRUE(agree(z.values(), {100, 115, 103, 102, 102, 109, 101, 0, 104}));
  EXPECT_ERROR(launch(-1, false).sync(), "element index -1 is out of range for axis 1 of a tile of [1, 16]");
  EXPECT_ERROR(launch(16, true).sync(), "element index 16 is out of range");
}

TEST_P(TileIndexing, TakeReplacesAnAxisByThoseOfItsIndex) {
  EXPECT_TRUE(
      agree(COMPUTED(tg::reshape(tg::take(x, tg::reshape(2 - tg::arange(4) % 3, {2, 2}), 0), {4, -1}), {3, 2}, {4, 2}),
            {4, 5, 2, 3, 0, 1, 4, 5}));
  EXPECT_TRUE(agree(COMPUTED(tg::take(x, n, 0) + tg::take(x, 4), {3, 2}, {1, 2}, 1), {6, 7}));
  EXPECT_ERROR(COMPUTED(tg::take(x, n, 0), {3, 2}, {1, 2}, 3),
               "element index 3 is out of range for axis 0 of a tile of [3, 2]");
}

TEST_P(TileIndexing, SlicesFollowPython) {
  EXPECT_TRUE(agree(COMPUTED(tg::slice(x, 1, 3, 70), {3, 100}, {3, 67}),
                    table_of(3, 67, [](i64 i, i64 j) { return i * 100 + 3 + j; })));
  EXPECT_TRUE(agree(COMPUTED(tg::slice(tg::slice(x, -1, -2, -100, -3), 0, 1, 99), {2, 8}, {1, 3}), {14, 11, 8}));
  EXPECT_ERROR(COMPUTED(tg::slice(x, 1, 5, 5), {2, 8}, {2, 1}), "5:5:1 takes nothing from axis 1 of a tile of [2, 8]");
}

TEST_P(TileIndexing, PartsAreReadAndUpdatedAtAnyOffset) {
  EXPECT_TRUE(
      agree(COMPUTED(tg::extract_at(x, {2, 3}, tg::indices(1, n)), {4, 8}, {2, 3}, 5), {13, 14, 15, 21, 22, 23}));
  EXPECT_ERROR(COMPUTED(tg::extract_at(x, {2, 3}, tg::indices(1, n)), {4, 8}, {2, 3}, 6),
               "index 6 is out of range for the start of 3 elements");
  EXPECT_ERROR(COMPUTED(tg::extract_at(x, {2, 3}, tg::indices(3, n)), {4, 8}, {2, 3}),
               "2 elements from offset 3 do not lie inside axis 0");
  const auto updated = [](i64 i, i64 j) { return i >= 2 && j >= 3 && j < 8 ? -((i - 2) * 40 + j - 3) : i * 40 + j; };
  EXPECT_TRUE(agree(
      COMPUTED(tg::update_at(x, -tg::extract_at(x, {2, 5}, tg::indices(0, 0)), tg::indices(2, n)), {4, 40}, {4, 40}, 3),
      table_of(4, 40, updated)));
  EXPECT_TRUE(
      agree(COMPUTED(tg::update_at(x, tg::Scalar<float>(9), tg::indices(n, 1)), {2, 2}, {2, 2}, 1), {0, 1, 2, 9}));
  EXPECT_ERROR(COMPUTED(tg::update_at(x, tg::Scalar<float>(9), tg::indices(n, 1)), {2, 2}, {2, 2}, -1),
               "index -1 is out of range");
}

TEST_P(TileIndexing, FlipAndRollMoveEveryElement) {
  for (const i64 width : {7, 64}) {
    EXPECT_TRUE(agree(COMPUTED(tg::flip(x), {6, width}, {6, width}),
                      table_of(6, width, [&](i64 i, i64 j) { return (5 - i) * width + width - 1 - j; })));
    EXPECT_TRUE(agree(COMPUTED(tg::roll(tg::roll(x, 2, 0), n, 1), {6, width}, {6, width}, -3 - 5 * width),
                      table_of(6, width, [&](i64 i, i64 j) { return (i + 4) % 6 * width + (j + 3) % width; })));
  }
  EXPECT_TRUE(agree(COMPUTED(tg::roll(x, 1), {2, 2}, {2, 2}), {3, 0, 1, 2}));
}

TEST_P(TileIndexing, TilesAreSplitStackedAndRepeated) {
  const auto swap_pairs = [](Floats z, Source in, tg::Const<i64>, tg::Const<i64>, tg::Scalar<i64>) {
    const auto [even, odd] = tg::unstack<2>(tg::reshape(in.load_like(z), {2, -1, 2}), -1);
    const auto [a, b, c] = tg::split<3>(tg::reshape(tg::stack(odd, even, -1), {-1, 6}), 1);
    z.store(tg::concatenate({c, a, b}, 1));
  };
  EXPECT_TRUE(agree(computed(swap_pairs, {2, 6}, {2, 6}), {5, 4, 1, 0, 3, 2, 11, 10, 7, 6, 9, 8}));
  EXPECT_TRUE(agree(
      COMPUTED(
          tg::swapaxes(tg::repeat(tg::stack({tg::ravel(x), -tg::ravel(x), tg::ravel(tg::ones_like(x))}), 2, 1), 0, -1),
          {1, 2}, {4, 3}),
      {0, 0, 1, 0, 0, 1, 1, -1, 1, 1, -1, 1}));
  EXPECT_ERROR(COMPUTED(tg::split<4>(x, 1)[0], {2, 6}, {2, 6}),
               "cannot cut axis 1 of a tile of [2, 6] into 4 equal parts");
  EXPECT_ERROR(COMPUTED(tg::expand_dims(tg::unstack<3>(x, 1)[0], 1), {2, 6}, {2, 1}), "does not have 3 elements");
  EXPECT_ERROR(COMPUTED(x + tg::cast<float>(tg::arange(0, 1, 0.5)), {1, 2}, {1, 2}), "write tg::arange<float>");
  EXPECT_ERROR(COMPUTED(tg::reshape(x, {5, -1}), {2, 6}, {2, 6}), "cannot turn [2, 6] into [5, -1]");
  EXPECT_ERROR(COMPUTED(tg::reshape(x, {-1, -1}), {2, 6}, {2, 6}), "-1 more than once");
}

TEST_P(TileIndexing, ArangeAndItsKinMakeTiles) {
  EXPECT_TRUE(
      agree(COMPUTED(tg::arange<float>(0.5, 2, 0.5) + tg::cast<float>(tg::arange<std::int8_t>(100, -101, -100)) +
                         tg::zeros_like(x) + tg::full_like(x, 10) * tg::ones<float>({3}),
                     {1, 3}, {1, 3}),
            {110.5, 11, -88.5}));
  EXPECT_ERROR(COMPUTED(x + tg::arange<float>(3, 3), {1, 3}, {1, 3}), "arange: from 3");
  EXPECT_ERROR(COMPUTED(x + tg::cast<float>(tg::arange<std::int8_t>(0, 300, 100)), {1, 3}, {1, 3}),
               "200 does not fit in i8");
}

TEST_P(TileIndexing, AnElementPastTheEdgeStillDoesNotExistWhereverItMoves) {
  const tg::Shape tile{2, 8};
  // The rows are -1 to -5 and -6 to -10, and a padding that counted would be their maximum.
  EXPECT_TRUE(
      agree(COMPUTED(tg::max(tg::flip(-1 - x, 1) + 1 - 1, 1, tg::keepdims), {2, 5}, {2, 1}, 0, tile), {-1, -6}));
  EXPECT_TRUE(agree(COMPUTED(tg::max(tg::roll(-1 - x, n, 1), 1, tg::keepdims), {2, 5}, {2, 1}, 5, tile), {-1, -6}));
  EXPECT_TRUE(agree(COMPUTED(tg::max(tg::slice(-1 - x, 1, 3, 6), 1, tg::keepdims), {2, 5}, {2, 1}, 0, tile), {-4, -9}));
  EXPECT_TRUE(agree(
      COMPUTED(tg::max(tg::extract_at(-1 - x, {2, 3}, tg::indices(0, n)), 1, tg::keepdims), {2, 5}, {2, 1}, 3, tile),
      {-4, -9}));
  EXPECT_TRUE(agree(COMPUTED(tg::expand_dims(tg::min(tg::sum(tg::roll(1 + x, 2, 1), 0), 0, tg::keepdims), 0), {2, 5},
                             {1, 1}, 0, tile),
                    {7}));
  // Nor does a position that is computed from one.
  EXPECT_TRUE(agree(
      COMPUTED(tg::sum(tg::take_along_axis(
                           x + 1, tg::cast<int>(tg::where(x < 1, 1, x)) + tg::where(tg::iota<int>(8) < 5, 0, -9), 1),
                       1, tg::keepdims),
               {1, 5}, {1, 1}, 0, {1, 8}),
      {16}));
}

TEST_P(TileIndexing, ABatchBroadcastsInAMatmul) {
  const tg::Kernel both{
      "both", [](tg::Out<float, 3> left, tg::Out<float, 3> right, tg::In<tg::f16, 3> batch, tg::In<tg::f16, 2> one) {
        const auto many = batch.load_like(left);
        const auto matrix = one.tiled({32, 32}).load(0, 0);
        left.store(tg::mma(matrix, many));
        right.store(tg::mma(many, tg::expand_dims(matrix, 0), tg::ones<float>({3, 32, 32})));
      }};
  const Numbers a = random_integers(3 * 1024, 1, -3, 3), b = random_integers(1024, 2, -3, 3);
  Numbers left(a.size()), right(a.size(), 1);
  for (i64 at = 0; at < 3 * 1024 * 32; ++at) {
    const i64 first = at / 32768 * 1024, i = at / 1024 % 32, j = at / 32 % 32, k = at % 32;
    left[first + i * 32 + j] += b[i * 32 + k] * a[first + k * 32 + j];
    right[first + i * 32 + j] += a[first + i * 32 + k] * b[k * 32 + j];
  }
  const tg::Shape shape{3, 32, 32};
  const Array<float> y(device(), shape), z(device(), shape);
  run(both(y.partition(shape), z.partition(shape), Array<tg::f16>(device(), shape, a).view(),
           Array<tg::f16>(device(), {32, 32}, b).view()));
  EXPECT_TRUE(agree(y.values(), left));
  EXPECT_TRUE(agree(z.values(), right));
}

#undef COMPUTED

}  // namespace
}  // namespace tests
