// The library's matmuls, against a reference in f64.
#include <tegula/kernels/gemm.hpp>

#include "kernels/library.hpp"

namespace tests {
namespace {

using tg::bf16;
using tg::f16;
using tg::kernels::grouped_matmul;
using tg::kernels::matmul;
using tg::kernels::MatmulOptions;
using tg::kernels::scaled_matmul;
using tg::kernels::TilePlace;
using enum Arrangement;

LIBRARY_SUITE(Gemm);

/// Small integers times `unit` make every sum exact, so a single misplaced element shows.
template <class T>
Array<T> integers(tg::Device device, const tg::Shape& shape, int seed, Arrangement arrangement = aligned,
                  double unit = 1) {
  Numbers numbers = random_integers(size_of(shape), seed, -2, 2);
  for (double& number : numbers) number *= unit;
  return {device, shape, numbers, arrangement};
}

/// Each row of `a` times the matrix of `b` that `matrix_of` names for it, or zeros for -1.
Numbers reference_matmul(const UntypedArray& a, const UntypedArray& b, const std::function<i64(i64)>& matrix_of = {}) {
  const i64 depth = b.data().shape[-2], columns = b.data().shape[-1], rows = a.data().size() / depth;
  const Numbers as = a.values(), bs = b.values();
  Numbers c(rows * columns);
  for (i64 row = 0; row < rows; ++row) {
    const i64 matrix = matrix_of ? matrix_of(row) : 0;
    for (i64 k = 0; k < depth && matrix >= 0; ++k) {
      const double factor = as[row * depth + k];
      const double* from = &bs[(matrix * depth + k) * columns];
      double* to = &c[row * columns];
      for (i64 column = 0; column < columns; ++column) to[column] += factor * from[column];
    }
  }
  return c;
}

/// On a GPU, for both pipelines.
std::vector<MatmulOptions> variants(tg::Device device, MatmulOptions options = {}) {
  std::vector list{options};
  options.launch = {.force_mma_sync = true};
  if (device.name().starts_with("cuda")) list.push_back(options);
  return list;
}

template <class T, class Result>
void check(tg::Device device, void (*run)(const tg::Operation<>&), std::array<i64, 3> size, Arrangement of_a,
           Arrangement of_b, const MatmulOptions& given = {}, double unit = 1) {
  const auto [rows, columns, depth] = size;
  const Array<T> a = integers<T>(device, {rows, depth}, 1, of_a, unit);
  const Array<T> b = integers<T>(device, {depth, columns}, 2, of_b, unit);
  const Numbers expected = reference_matmul(a, b);
  for (const MatmulOptions& options : variants(device, given)) {
    SCOPED_TRACE(testing::PrintToString(std::tuple(size, of_a, of_b, options.launch.has_value())));
    const Array<Result> c(device, {rows, columns});
    run(matmul(c.view(), a.view(), b.view(), options));
    EXPECT_TRUE(agree(c.values(), expected));
  }
}

TEST_P(Gemm, EveryTypeWorksOnRaggedShapesWithLargeElements) {
  check<bf16, float>(device(), run, {70, 45, 100}, transposed, aligned, {}, 0x1p50);
  check<f16, float>(device(), run, {70, 45, 100}, unaligned, transposed, {}, 0x1p14);
  check<tg::tf32, float>(device(), run, {70, 45, 100}, aligned, aligned, {}, 0x1p50);
  check<float, float>(device(), run, {70, 45, 100}, transposed, transposed, {}, 0x1p50);
  check<std::int8_t, int>(device(), run, {70, 45, 300}, aligned, transposed, {}, 63);
}

TEST_P(Gemm, TilesOfOddWidthsWorkInClustersWithBStoredEitherWay) {
  const MatmulOptions options{.tile_rows = 128, .tile_columns = 208, .splits = 1, .launch = {{.clustered = true}}};
  check<bf16, bf16>(device(), run, {140, 232, 270}, aligned, aligned, options);
  if (GetParam() == "cuda") check<bf16, bf16>(device(), run, {140, 232, 270}, aligned, transposed, options);
}

TEST_P(Gemm, TilesOfAnyHeightCoverTheRows) {
  check<bf16, bf16>(device(), run, {140, 136, 130}, aligned, transposed, {.tile_rows = 144, .tile_columns = 128});
  check<f16, f16>(device(), run, {5, 70, 520}, aligned, aligned);
  if (GetParam() != "cuda" && GetParam() != "threads_90") return;
  check<bf16, float>(device(), run, {190, 200, 130}, transposed, aligned, {.tile_rows = 96, .tile_columns = 192});
  check<bf16, bf16>(device(), run, {200, 200, 70}, aligned, aligned, {.tile_rows = 192, .tile_columns = 192});
}

TEST_P(Gemm, OperandsThatAreReadOftenAreCopiedToAlignedRows) {
  if (GetParam() != "check" && GetParam() != "cuda") GTEST_SKIP() << "it takes 2^24 products";
  check<bf16, float>(device(), run, {257, 259, 261}, unaligned, unaligned);
  check<bf16, bf16>(device(), run, {91, 400, 470}, unaligned, unaligned);
  check<std::int8_t, int>(device(), run, {256, 272, 288}, transposed, aligned);
}

TEST_P(Gemm, OneTf32OperandMayLieAcrossK) {
  for (const Arrangement both : {aligned, transposed}) check<tg::tf32, float>(device(), run, {72, 80, 100}, both, both);
}

TEST_P(Gemm, ABatchMayShareOneOperandOrBeEmpty) {
  const Array<f16> a = integers<f16>(device(), {3, 33, 40}, 1);
  for (const tg::Shape& shape : {tg::Shape{3, 40, 24}, {40, 24}}) {
    const Array<f16> b = integers<f16>(device(), shape, 2);
    const Array<f16> c(device(), {3, 33, 24});
    run(matmul(c.view(), a.view(), b.view()));
    EXPECT_TRUE(agree(c.values(), reference_matmul(a, b, [&](i64 row) { return shape.rank() == 3 ? row / 33 : 0; })));
  }
  const Array<f16> c(device(), {33, 24});
  matmul(c.view(), Array<f16>(device(), {33, 0}).view(), Array<f16>(device(), {0, 24}).view()).sync();
  EXPECT_THAT(c.values(), testing::Each(0));
  matmul(c.view().slice(0, 0, 0), a.view().slice(0, 0, 1).slice(1, 0, 0), Array<f16>(device(), {40, 24}).view()).sync();
}

TEST_P(Gemm, AnEpilogueIsAppliedOnceWhetherOrNotKIsSplit) {
  const auto epilogue = [](const tg::Tile<float, 2>& accumulator, const TilePlace& place, tg::In<float, 1> bias,
                           tg::In<float, 2> residual, tg::Scalar<float> gain) {
    return tg::maximum(accumulator + place.per_column(bias), 0) * gain + place.load(residual) +
           tg::cast<float>(place.batch);
  };
  const Array<bf16> a = integers<bf16>(device(), {2, 70, 330}, 1);
  const Array<bf16> b = integers<bf16>(device(), {330, 44}, 2, transposed);
  const Array<float> bias(device(), {44}, counting(44, -20));
  const Array<float> residual(device(), {70, 44}, counting(i64{70} * 44));
  Numbers expected = reference_matmul(a, b);
  for (int i = 0; i < 2 * 70 * 44; ++i)
    expected[i] = std::max(expected[i] + (i % 44 - 20), 0.0) * 3 + i % (70 * 44) + (i >= 70 * 44 ? 1 : 0) + 7;
  for (const int splits : {1, 4}) {
    const Array<float> c(device(), {2, 70, 44}, Numbers(expected.size(), 7));
    run(matmul(c.view(), a.view(), b.view(), {.accumulate = true, .splits = splits}, epilogue, bias.view(),
               residual.view(), 3.0f));
    EXPECT_TRUE(agree(c.values(), expected));
  }
}

TEST_P(Gemm, ALongKIsSplitByDefaultAndItsTemporaryLivesInAGraph) {
  const Array<bf16> a = integers<bf16>(device(), {5, 9000}, 1);
  const Array<bf16> b = integers<bf16>(device(), {9000, 24}, 2);
  const Array<float> c(device(), {5, 24});
  const tg::Graph<> graph = matmul(c.view(), a.view(), b.view()).capture();
  EXPECT_EQ(graph.size(), 2);
  graph.replay().sync();
  EXPECT_TRUE(agree(c.values(), reference_matmul(a, b)));
}

TEST_P(Gemm, EightBitFloatsTakeAScaleForEachRowOrOneForAll) {
  const Array<tg::e4m3> a = integers<tg::e4m3>(device(), {70, 200}, 1, aligned, 128);
  const Array<tg::e4m3> b = integers<tg::e4m3>(device(), {200, 44}, 2, transposed, 128);
  const Array<float> row_scales(device(), {70}, counting(70));
  const Array<float> scale(device(), {1}, {0.25});
  Numbers expected = reference_matmul(a, b);
  for (int i = 0; i < 70 * 44; ++i) expected[i] *= std::floor(i / 44.0) * 0.25;
  for (const MatmulOptions& options : variants(device())) {
    const Array<float> c(device(), {70, 44});
    run(scaled_matmul(c.view(), a.view(), b.view(), row_scales.view(), scale.view(), options));
    EXPECT_TRUE(agree(c.values(), expected));
  }
}

TEST_P(Gemm, GroupsMayBeEmptyOrShareATile) {
  const Array<bf16> a = integers<bf16>(device(), {330, 72}, 1);
  const Array<bf16> b = integers<bf16>(device(), {7, 72, 40}, 2, transposed);
  const Numbers ends{0, 5, 5, 6, 128, 200, 203};
  const auto group_of = [&](i64 row) -> i64 {
    return row >= 203 ? -1 : std::upper_bound(ends.begin(), ends.end(), row) - ends.begin();
  };
  for (const MatmulOptions& options : variants(device())) {
    const Array<bf16> c(device(), {330, 40});
    run(grouped_matmul(c.view(), a.view(), b.view(), Array<int>(device(), {7}, ends).view(), options));
    EXPECT_TRUE(agree(c.values(), reference_matmul(a, b, group_of)));
  }
}

TEST_P(Gemm, EndsThatFallOrLieOutsideTheRowsFail) {
  const auto multiply = [&](i64 rows, const Numbers& ends) {
    const Array<bf16> c(device(), {rows, 8});
    run(grouped_matmul(c.view(), integers<bf16>(device(), {rows, 8}, 1).view(),
                       integers<bf16>(device(), {std::ssize(ends), 8, 8}, 2).view(),
                       Array<int>(device(), {std::ssize(ends)}, ends).view()));
  };
  const char* message = "grouped_matmul: ends must not fall, and must lie from 0 to the number of rows";
  for (const Numbers& ends : {Numbers{2, 1}, {1, 9}, {-1, 2}, {-2e9, 2e9}}) EXPECT_ERROR(multiply(2, ends), message);
  multiply(2, {2, 2});
  // Two tiles of rows share the check, and the search for their groups passes over most ends.
  for (int bad = 0; bad < 5; ++bad) {
    Numbers ends(5, 0);
    ends[bad] = -1;
    EXPECT_ERROR(multiply(70, ends), message);
  }
}

TEST_P(Gemm, AnIntegerOutputThatCannotHoldTheResultFails) {
  using i8 = std::int8_t;
  const Array<i8> a(device(), {2, 1}, {100, 1}), b(device(), {2, 1, 1}, {1, 100}), c(device(), {2, 1});
  EXPECT_ERROR(run(matmul(c.view(), a.view(), b.view().slice(0, 1, 2))), "matmul: a result does not fit in i8");
  // What is computed for another group's rows, or past the edge, does not count.
  const auto lowered = [](const tg::Tile<int, 2>& accumulator, const TilePlace&) { return accumulator - 200; };
  run(grouped_matmul(c.view(), a.view(), b.view(), Array<int>(device(), {2}, {1, 2}).view(), {}, lowered));
  EXPECT_EQ(c.values(), Numbers(2, -100));
}

TEST_P(Gemm, IntegerSumsPastI32AreRightOrRefused) {
  const Array<std::int16_t> a(device(), {2, 3}, {32767, 32767, 32767, -32768, 1, 0});
  const Array<std::int16_t> b(device(), {3, 1}, Numbers(3, 32767));
  const Numbers expected{3.0 * 32767 * 32767, -32767.0 * 32767};
  const Array<i64> wide(device(), {2, 1});
  const Array<int> narrow(device(), {2, 1});
  run(matmul(wide.view(), a.view(), b.view()));
  EXPECT_EQ(wide.values(), expected);
  EXPECT_ERROR(run(matmul(narrow.view(), a.view(), b.view())), "matmul: a result does not fit in i32");
  const auto halved = [](const tg::Tile<int, 2>& accumulator, const TilePlace&) { return accumulator / 2; };
  EXPECT_ERROR(run(matmul(wide.view(), a.view(), b.view(), {}, halved)),
               "a sum does not fit in the i32 that an epilogue");
  const Array<i64> grouped(device(), {2, 1});
  run(grouped_matmul(grouped.view(), a.view(), kernels::detail::as_batch_of_one(b.view()),
                     Array<int>(device(), {1}, {2}).view()));
  EXPECT_EQ(grouped.values(), expected);

  constexpr i64 depth = 33026;  // the least at which bytes can overflow
  const Array<std::uint8_t> row(device(), {1, depth}, Numbers(depth, 255));
  const Array<double> sum(device(), {1, 1});
  run(matmul(sum.view(), row.view(), row.view().permute({1, 0})));
  EXPECT_EQ(sum.values(), Numbers{depth * 255.0 * 255});
}

TEST_P(Gemm, AResultThatAnIntegerCannotHoldIsRefusedUnlessItHasTheOperandsType) {
  // Of three equal terms.
  const auto product = [&]<class T, class C>(T left, T right, C held, bool accumulate = false) {
    const Array<T> a(device(), {1, 3}, Numbers(3, static_cast<double>(left)));
    const Array<T> b(device(), {3, 1}, Numbers(3, static_cast<double>(right)));
    const Array<C> c(device(), {1, 1}, {static_cast<double>(held)});
    run(matmul(c.view(), a.view(), b.view(), {.accumulate = accumulate}));
    return c.values()[0];
  };
  EXPECT_ERROR(product(std::int8_t{127}, std::int8_t{127}, 2147483000, true), "does not fit in i32");
  EXPECT_ERROR(product(std::int8_t{1}, std::int8_t{-1}, 0U), "does not fit in u32");
  EXPECT_ERROR(product(10.0f, 10.0f, std::int8_t()), "does not fit in i8");
  EXPECT_ERROR(product(2'000'000'000, 2'000'000'000, 0.0), "does not fit in i64");
  EXPECT_EQ(product(1 << 30, 1 << 30, 0.0), 0x3p60);
  EXPECT_EQ(product(1U << 30, 1U, 1U << 31, true), 0x1p30);
}

TEST_P(Gemm, AccumulatingKeepsWhatTheOutputHeld) {
  const auto add_six = [&]<class T, class C>(T, C held) {
    const Array<T> a(device(), {1, 1}, {2}), b(device(), {1, 1}, {3});
    const Array<C> c(device(), {1, 1}, {static_cast<double>(held)});
    run(matmul(c.view(), a.view(), b.view(), {.accumulate = true}));
    EXPECT_EQ(c.values(), Numbers{static_cast<double>(held + 6)});
  };
  add_six(std::int8_t(), 0.5f);
  add_six(std::int8_t(), i64{1} << 40);
  add_six(float(), 1 + 0x1p-40);
}

TEST_P(Gemm, BlocksRunManyProgramsUnderEverySchedule) {
  if (GetParam() != "cuda" && GetParam() != "tileir") GTEST_SKIP() << "only a GPU has blocks";
  if (GetParam() == "tileir" && !has_tileiras()) GTEST_SKIP() << "what is not simulated is not bundled";
  const Array<bf16> a = integers<bf16>(device(), {300, 136, 80}, 1);
  const Array<bf16> b = integers<bf16>(device(), {80, 24}, 2);
  const Numbers expected = reference_matmul(a, b);
  for (const tg::LaunchOptions launch : {tg::LaunchOptions{.clustered = true, .stages = 2},
                                         {.schedule = tg::Schedule::folded, .stages = 5},
                                         {.band_rows = 1, .persistent = false},
                                         {.force_mma_sync = true, .stages = 1}}) {
    const Array<bf16> c(device(), {300, 136, 24});
    matmul(c.view(), a.view(), b.view(), {.tile_rows = 128, .tile_columns = 256, .tile_depth = 16, .launch = launch})
        .sync();
    EXPECT_TRUE(agree(c.values(), expected));
  }
}

TEST_P(Gemm, ClusteredMatmulsChainInAGraph) {
  if (GetParam() != "cuda") GTEST_SKIP() << "only a GPU has clusters";
  const Array<f16> a = integers<f16>(device(), {512, 64}, 1);
  const Array<f16> b = integers<f16>(device(), {64, 64}, 2);
  const Array<f16> middle(device(), {512, 64});
  const Array<float> c(device(), {512, 64});
  const MatmulOptions options{.tile_rows = 128, .launch = {{.clustered = true}}};
  const auto both =
      matmul(middle.view(), a.view(), b.view(), options).then(matmul(c.view(), middle.view(), b.view(), options));
  both.capture().replay().sync();
  EXPECT_TRUE(agree(middle.values(), reference_matmul(a, b)));
  EXPECT_TRUE(agree(c.values(), reference_matmul(middle, b)));
}

TEST(GemmTiles, AreChosenToFillTheLastWave) {
  using namespace tg::kernels::detail::matmuls;
  const auto chosen = [](i64 rows, i64 columns, i64 depth) {
    const Tiling tiling = choose_tiling({1, rows, columns, depth, 2, true, true, false}, {132, true}, {});
    return std::array{tiling.rows, tiling.columns, tiling.splits};
  };
  EXPECT_THAT(chosen(8192, 8192, 8192), testing::ElementsAre(128, 256, 1));
  EXPECT_THAT(chosen(2560, 2560, 2560), testing::ElementsAre(128, 208, 1));
  EXPECT_THAT(chosen(1024, 1024, 1024), testing::ElementsAre(64, 128, 1));
  EXPECT_THAT(chosen(128, 5120, 25600), testing::ElementsAre(128, 128, 3));
  EXPECT_THAT(chosen(777, 2048, 7168), testing::ElementsAre(112, 128, 1));
}

TEST(GemmArguments, MismatchesAreRefusedByName) {
  const auto zeros = [](const tg::Shape& shape) { return tg::Tensor<f16>::zeros(tg::Device::check(), shape); };
  auto c = zeros({4, 6});
  const auto a = zeros({4, 5});
  const auto b = zeros({5, 6});
  EXPECT_ERROR(matmul(c, a, a),
               "matmul: a must have as many columns as b has rows, but c is [4, 6], a [4, 5] and b [4, 5]");
  EXPECT_ERROR(matmul(c, a, zeros({5, 7})), "c must have a's rows and b's columns");
  EXPECT_ERROR(matmul(c, a, zeros({5})), "each tensor must be a matrix or a batch of them");
  EXPECT_ERROR(matmul(c, a, zeros({2, 5, 6})), "each operand's batch must be c's, or 1");
  EXPECT_ERROR(matmul(c, a, b, {.splits = 65}), "splits is 65, but must be from 0 to 64");
  EXPECT_ERROR(matmul(c, a, b, {.tile_rows = -1}), "a tile's extents must be from 1 to 4096");
  EXPECT_ERROR(matmul(c, a, b, {.launch = {{.band_rows = 0}}}).sync(), "band_rows is 0, but must be from 1 to 1024");
  EXPECT_ERROR(matmul(c, a, b, {.launch = {{.stages = 17}}}).sync(), "stages is 17, but must be from 0 to 16");
  EXPECT_ERROR(matmul(c, a, b, {.launch = {{.warps = 33}}}).sync(), "warps is 33, but must be from 0 to 32");
  const auto scales = tg::Tensor<float>::zeros(tg::Device::check(), {4});
  EXPECT_ERROR(scaled_matmul(c, a, b, scales, scales), "scaled_matmul: b_scales must be [1] or [6], but is [4]");
  EXPECT_ERROR(grouped_matmul(c, a, zeros({2, 5, 6}), tg::Tensor<int>::zeros(tg::Device::check(), {3})),
               "and ends one element for each");
}

}  // namespace
}  // namespace tests
