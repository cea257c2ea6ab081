// Matrix products, through every path that the compilers have for them.
#include "examples/kernels.hpp"
#include "harness/array.hpp"

namespace tests {
namespace {

using tg::bf16;
using tg::f16;
using enum Arrangement;

/// On a GPU, a copy of each launch first goes through the other GPUs' pipeline, and another through a cluster.
class Mma : public OnEveryBackend {
 protected:
  void SetUp() override {
    const std::string_view name = testing::UnitTest::GetInstance()->current_test_info()->name();
    const auto is_named = [&](const char* start) { return name.starts_with(start); };
    const bool is_usual =
        std::ranges::any_of(std::array{"Flash", "ProductsChain", "NothingPast", "EightBit"}, is_named);
    if (GetParam().starts_with("threads_wa") && !is_usual && !runs_long_tests())
      GTEST_SKIP() << "set TEGULA_LONG_TESTS";
    OnEveryBackend::SetUp();
  }
  static void run(const tg::Launch& launch, Tolerance tolerance = {}) {
    if (GetParam() == "cuda" || GetParam() == "threads_90") {
      for (const tg::LaunchOptions options : {tg::LaunchOptions{.force_mma_sync = true}, {.clustered = true}}) {
        SCOPED_TRACE(options.clustered ? "clustered" : "mma.sync");
        OnEveryBackend::run(copy_to(device(), launch).with(options), tolerance);
      }
    }
    OnEveryBackend::run(launch, tolerance);
  }
};
INSTANTIATE_TEST_SUITE_P(On, Mma, testing::Values(TEGULA_EVERY_BACKEND),
                         [](const auto& instance) { return instance.param; });
ALSO_WITH_WIDE_SUBGROUPS(Mma);

Numbers product(const Numbers& a, const Numbers& b, i64 rows, i64 columns) {
  Numbers c(rows * columns);
  const i64 depth = std::ssize(b) / columns;
  for (i64 row = 0; row < rows; ++row) {
    for (i64 k = 0; k < depth; ++k) {
      for (i64 column = 0; column < columns; ++column)
        c[row * columns + column] += a[row * depth + k] * b[k * columns + column];
    }
  }
  return c;
}

struct Case {
  std::array<i64, 3> size;  // rows, columns, depth
  std::array<int, 3> tile;
  Arrangement a = aligned;
  Arrangement b = aligned;
  Arrangement c = aligned;
};

/// Small integers make every sum exact, so a single misplaced element shows.
template <class T, class Result>
void check_matmul(tg::Device device, const Case& test, void (*run)(const tg::Launch&, Tolerance)) {
  const auto [rows, columns, depth] = test.size;
  SCOPED_TRACE(testing::PrintToString(std::tuple(test.size, test.tile, test.a, test.b, test.c)));
  const int least = std::is_unsigned_v<T> ? 0 : -2;
  const Array<T> a(device, {rows, depth}, random_integers(rows * depth, 1, least, 2), test.a);
  const Array<T> b(device, {depth, columns}, random_integers(depth * columns, 2, least, 2), test.b);
  const Array<Result> c(device, {rows, columns}, test.c);
  run(examples::matmul<T, Result>(c.partition({test.tile[0], test.tile[1]}), a.view(), b.view(), test.tile[2]), {});
  EXPECT_TRUE(agree(c.values(), product(a.values(), b.values(), rows, columns)));
}

TEST_P(Mma, OperandsMayBeStoredEitherWay) {
  for (const Arrangement a : {aligned, transposed}) {
    for (const Arrangement b : {aligned, transposed}) {
      check_matmul<bf16, bf16>(device(), {{200, 296, 330}, {128, 256, 64}, a, b}, run);
    }
  }
}

TEST_P(Mma, ARowThatEndsInside16BytesIsNotOverrun) {
  check_matmul<bf16, bf16>(device(), {{64, 50, 64}, {64, 64, 64}}, run);
  check_matmul<bf16, float>(device(), {{64, 50, 64}, {64, 64, 64}}, run);
}

TEST_P(Mma, UnalignedAndStridedViewsGiveTheSameValues) {
  for (const Case& test : {Case{{130, 140, 150}, {128, 128, 64}, unaligned, unaligned, unaligned},
                           Case{{130, 140, 150}, {128, 128, 64}, aligned, strided, transposed},
                           Case{{70, 140, 150}, {64, 128, 32}, strided, transposed, strided}}) {
    check_matmul<bf16, bf16>(device(), test, run);
  }
}

TEST_P(Mma, TilesOfEverySwizzleAndWarpgroupCountWork) {
  for (const auto& tile : {std::array{64, 16, 16}, {64, 32, 32}, {128, 96, 48}, {192, 192, 128}, {256, 128, 64}}) {
    check_matmul<f16, f16>(device(), {{270, 200, 140}, tile}, run);
    check_matmul<f16, float>(device(), {{270, 204, 140}, tile, transposed, transposed}, run);
  }
}

TEST_P(Mma, ThreeWarpgroupsTakeTheWidestTile) {
  check_matmul<bf16, bf16>(device(), {{200, 264, 70}, {192, 256, 32}}, run);
}

TEST_P(Mma, TilesOfAnyExtentWork) {
  for (const auto& tile : {std::array{1, 1, 1}, {1, 64, 32}, {16, 8, 16}, {3, 5, 7}, {100, 24, 40}, {32, 300, 16}}) {
    check_matmul<bf16, float>(device(), {{37, 41, 50}, tile}, run);
  }
}

TEST_P(Mma, ABlockRunsSeveralProgramsAndReusesItsRing) {
  if (GetParam() == "tilesim" || is_thread_ir()) GTEST_SKIP() << "too large to simulate";
  if (!device().is_gpu() && !runs_long_tests()) GTEST_SKIP() << "set TEGULA_LONG_TESTS";
  if (GetParam() == "tileir" && !has_tileiras()) GTEST_SKIP() << "what is not simulated is not bundled";
  check_matmul<bf16, bf16>(device(), {{2500, 1100, 80}, {64, 32, 16}}, run);
  check_matmul<bf16, bf16>(device(), {{2300, 1096, 24}, {128, 64, 64}}, run);
}

TEST_P(Mma, ATileThatFillsSharedMemoryRunsWithoutOverlap) {
  check_matmul<bf16, bf16>(device(), {{130, 260, 600}, {128, 128, 256}}, [](const tg::Launch& launch, Tolerance) {
    if (GetParam() == "nvrtc") {
      EXPECT_THAT(launch.explain("sm_90"), testing::HasSubstr("a pipeline of 1 stage"));
    }
    run(launch);
  });
}

TEST_P(Mma, EveryElementTypeWorks) {
  for (const Arrangement b : {aligned, transposed}) {
    const Case test{{70, 52, 100}, {64, 32, 32}, aligned, b};
    check_matmul<float, float>(device(), test, run);
    check_matmul<double, double>(device(), test, run);
    check_matmul<tg::tf32, float>(device(), test, run);
    check_matmul<tg::e4m3, float>(device(), test, run);
    check_matmul<tg::e5m2, float>(device(), test, run);
    check_matmul<std::int8_t, int>(device(), test, run);
    check_matmul<std::uint8_t, int>(device(), test, run);
    check_matmul<int, int>(device(), test, run);
    check_matmul<i64, i64>(device(), test, run);
  }
}

template <class T>
void check_error_bound(tg::Device device, void (*run)(const tg::Launch&, Tolerance), double per_term) {
  constexpr i64 depth = 512;
  // With every product positive, the sum is also the sum of their magnitudes.
  const Array<T> a(device, {64, depth}, random_numbers(64 * depth, 1, 0, 4));
  const Array<T> b(device, {depth, 64}, random_numbers(64 * depth, 2, 0, 4), transposed);
  const Array<float> c(device, {64, 64});
  run(examples::matmul<T, float>(c.partition({64, 64}), a.view(), b.view(), 64), {depth * per_term});
  EXPECT_TRUE(agree(c.values(), product(a.values(), b.values(), 64, 64), {depth * per_term}));
}

TEST_P(Mma, InexactSumsKeepTheirStatedBound) {
  check_error_bound<float>(device(), run, 0x1p-23);
  check_error_bound<tg::tf32>(device(), run, 0x1p-23);
  check_error_bound<bf16>(device(), run, 0x1p-23);
  check_error_bound<tg::e4m3>(device(), run, 0x1p-13);
}

// Left in Hopper's tensor cores, such a sum loses a quarter of its value.
TEST_P(Mma, ALongSumOf8BitFloatsKeepsItsAccuracy) {
  constexpr i64 depth = 16384;
  const Array<tg::e4m3> a(device(), {8, depth}, random_numbers(8 * depth, 1, 0, 1));
  const Array<tg::e4m3> b(device(), {depth, 8}, random_numbers(8 * depth, 2, 0, 1), transposed);
  const Numbers expected = product(a.values(), b.values(), 8, 8);
  for (const int tile_depth : {32, 128, 512, 262}) {
    const Array<float> c(device(), {8, 8});
    run(examples::matmul<tg::e4m3, float>(c.partition({8, 8}), a.view(), b.view(), tile_depth), {0.0012});
    EXPECT_TRUE(agree(c.values(), expected, {0.0012})) << tile_depth;
  }
}

TEST_P(Mma, AnApproximateProductKeepsItsAccumulatorInTheTensorCores) {
  const tg::Kernel kernel{"fast", [](tg::Out<float, 2> c, tg::In<tg::e4m3, 2> a) {
                            const auto tiles = a.tiled({64, 128});
                            auto sums = tg::zeros<float>({64, 64});
                            for (auto k : tg::range(tiles.tiles(1)))
                              sums = tg::approximate::mma(tiles.load(0, k), tg::transpose(tiles.load(0, k)), sums);
                            c.store(sums);
                          }};
  const Array<float> c(device(), {64, 64});
  const Array<tg::e4m3> a(device(), {64, 256}, Numbers(i64{64} * 256, 2));
  const tg::Launch launch = kernel(c.partition({64, 64}), a.view());
  run(launch);
  EXPECT_EQ(c.values(), Numbers(i64{64} * 64, 1024));
  EXPECT_THAT(launch.ir(), testing::ContainsRegex("mma .* approximate"));
}

TEST_P(Mma, NothingPastARaggedEdgeIsSummed) {
  const Array<f16> a(device(), {64, 24}, Numbers(i64{64} * 24, 1));
  const Array<f16> b(device(), {24, 64}, Numbers(i64{64} * 24, 1));
  const Array<f16> c(device(), {64, 64});
  run(examples::matmul<f16>(c.partition({64, 64}), a.view(), b.view(), 32));
  EXPECT_THAT(c.values(), testing::Each(24));
}

TEST_P(Mma, AnEmptyInnerExtentGivesZeros) {
  const Array<f16> a(device(), {128, 0});
  const Array<f16> b(device(), {0, 128});
  const Array<f16> c(device(), {128, 128}, Numbers(i64{128} * 128, 7));
  run(examples::matmul<f16>(c.partition({64, 64}), a.view(), b.view(), 32));
  EXPECT_THAT(c.values(), testing::Each(0));
}

TEST_P(Mma, F32IsNotRoundedToTf32) {
  const Array<float> a(device(), {16, 16}, Numbers(256, 1 + 0x1p-12));
  const Array<float> b(device(), {16, 16}, Numbers(256, 1));
  const Array<float> c(device(), {16, 16});
  run(examples::matmul<float>(c.partition({16, 16}), a.view(), b.view(), 16));
  EXPECT_THAT(c.values(), testing::Each(16.00390625));
}

TEST_P(Mma, TooFewTilesInOneOperandIsABoundsErrorAndTheDeviceSurvives) {
  const Array<bf16> a(device(), {128, 512}, Numbers(i64{128} * 512, 1));
  const Array<bf16> b(device(), {128, 128}, Numbers(i64{128} * 128, 1));
  const Array<bf16> c(device(), {128, 128});
  EXPECT_ERROR(run(examples::matmul<bf16>(c.partition({128, 128}), a.view(), b.view(), 64)),
               "tile index 2 is out of range for axis 0 of argument 3 (In<bf16, 2>), which has 2 tiles");
  run(examples::matmul<bf16>(c.partition({128, 128}), a.view().slice(1, 0, 128), b.view(), 64));
  EXPECT_THAT(c.values(), testing::Each(128));
}

TEST_P(Mma, TwoProductsShareAnOperandAndAnEpilogueStaysInPlace) {
  const tg::Kernel gated{"gated", [](tg::Out<float, 2> y, tg::Out<float, 2> sums, tg::In<bf16, 2> x, tg::In<bf16, 2> w,
                                     tg::In<bf16, 2> v, tg::In<float, 1> bias) {
                           auto first = tg::zeros<float>(y.tile_shape());
                           auto second = first;
                           for (auto k : tg::range(x.tiled({128, 32}).tiles(1))) {
                             auto rows = x.tiled({128, 32}).load(y.index(0), k);
                             first = tg::mma(rows, w.tiled({32, 64}).load(k, 0), first);
                             second = tg::mma(rows, v.tiled({32, 64}).load(k, 0), second);
                           }
                           auto result = tg::maximum(first, 0) * second + bias.tiled({64}).load(0);
                           y.store(result);
                           sums.store(tg::sum(tg::where(y.valid(), result, 0), 0, tg::keepdims));
                         }};
  const Array<bf16> x(device(), {200, 200}, random_integers(40000, 1, -1, 1));
  const Array<bf16> w(device(), {200, 64}, random_integers(12800, 2, -1, 1));
  const Array<bf16> v(device(), {200, 64}, random_integers(12800, 3, -1, 1), transposed);
  const Array<float> bias(device(), {64}, counting(64));
  const Array<float> y(device(), {200, 64});
  const Array<float> sums(device(), {2, 64});
  run(gated(y.partition({128, 64}), sums.partition({1, 64}), x.view(), w.view(), v.view(), bias.view()));
  Numbers expected = product(x.values(), w.values(), 200, 64);
  const Numbers second = product(x.values(), v.values(), 200, 64);
  Numbers expected_sums(128);
  for (int i = 0; i < 200 * 64; ++i) {
    expected[i] = std::max(expected[i], 0.0) * second[i] + i % 64;
    expected_sums[i / (128 * 64) * 64 + i % 64] += expected[i];
  }
  EXPECT_TRUE(agree(y.values(), expected));
  EXPECT_TRUE(agree(sums.values(), expected_sums));
}

TEST_P(Mma, LoadsMayDependOnBranchesAndOnIndicesReadFromMemory) {
  const tg::Kernel sparse{"sparse",
                          [](tg::Out<float, 2> c, tg::In<bf16, 2> a, tg::In<bf16, 2> b, tg::In<int, 1> blocks) {
                            auto acc = tg::zeros<float>({64, 64});
                            for (auto j : tg::range(blocks.extent(0))) {
                              auto k = tg::item(blocks.tiled({1}).load(j));
                              tg::when(k >= 0, [&] {
                                acc = tg::mma(a.tiled({64, 16}).load(c.index(0), k), b.tiled({16, 64}).load(k, 0), acc);
                              });
                            }
                            c.store(acc);
                          }};
  const Array<bf16> a(device(), {128, 96}, random_integers(i64{128} * 96, 1, -2, 2));
  const Array<bf16> b(device(), {96, 64}, random_integers(i64{96} * 64, 2, -2, 2));
  const Array<float> c(device(), {128, 64});
  run(sparse(c.partition({64, 64}), a.view(), b.view(), Array<int>(device(), {7}, {5, -1, 0, 3, -1, -1, 2}).view()));
  Numbers kept = b.values();
  for (const int skipped : {1, 4}) std::fill_n(kept.begin() + i64{skipped} * 16 * 64, 16 * 64, 0);
  EXPECT_TRUE(agree(c.values(), product(a.values(), kept, 128, 64)));
  EXPECT_ERROR(run(sparse(c.partition({64, 64}), a.view(), b.view(), Array<int>(device(), {2}, {1, 2e9}).view())),
               "tile index 2000000000 is out of range");
}

TEST_P(Mma, ProductsChainThroughRegistersAndSharedMemory) {
  const tg::Kernel chain{"chain", [](tg::Out<float, 2> z, tg::In<f16, 2> x) {
                           auto tile = x.load_like(z);
                           auto square = tg::cast<f16>(tg::mma(tile, tg::transpose(tile)));
                           z.store(tg::mma(square, tile) + tg::transpose(tg::mma(tg::transpose(tile), square)));
                         }};
  for (const i64 size : {64, 40}) {
    const Array<f16> x(device(), {size, size}, random_integers(size * size, 1, -1, 1));
    const Array<float> z(device(), {size, size});
    run(chain(z.partition({size, size}), x.view()));
    Numbers flipped(size * size);
    const Numbers values = x.values();
    for (i64 i = 0; i < size * size; ++i) flipped[i] = 2 * values[i % size * size + i / size];
    EXPECT_TRUE(agree(z.values(), product(product(values, flipped, size, size), values, size, size)));
  }
}

TEST_P(Mma, ARunningProductKeepsItsOwnLayoutThoughItsSumIsTransposed) {
  const tg::Kernel symmetric{"symmetric", [](tg::Out<float, 2> c, tg::In<bf16, 2> a, tg::In<bf16, 2> b) {
                               const auto as = a.tiled({64, 64});
                               const auto bs = b.tiled({64, 64});
                               auto p = tg::zeros<float>({64, 64});
                               auto q = p;
                               for (auto k : tg::range(as.tiles(1))) {
                                 p = tg::mma(as.load(c.index(0), k), bs.load(k, c.index(1)), p);
                                 q = tg::mma(as.load(c.index(1), k), bs.load(k, c.index(0)), q);
                               }
                               c.store(p + tg::transpose(q));
                             }};
  const Array<bf16> a(device(), {128, 320}, random_integers(i64{128} * 320, 1, -2, 2));
  const Array<bf16> b(device(), {320, 128}, random_integers(i64{128} * 320, 2, -2, 2));
  const Array<float> c(device(), {128, 128});
  run(symmetric(c.partition({64, 64}), a.view(), b.view()));
  const Numbers once = product(a.values(), b.values(), 128, 128);
  Numbers expected;
  for (int i = 0; i < 128 * 128; ++i) expected.push_back(once[i] + once[i % 128 * 128 + i / 128]);
  EXPECT_TRUE(agree(c.values(), expected));
}

TEST_P(Mma, EightBitTypesMix) {
  const tg::Kernel mixed{
      "mixed", [](tg::Out<float, 2> c, tg::In<float, 2> x) {
        const auto tile = x.load_like(c);
        const auto integers = tg::mma(tg::cast<std::uint8_t>(tile * tile * 50), tg::cast<std::int8_t>(tile));
        c.store(tg::mma(tg::cast<tg::e4m3>(tile), tg::cast<tg::e5m2>(tile)) + tg::cast<float>(integers));
      }};
  const Numbers values = random_integers(i64{32} * 32, 1, -2, 2);
  const Array<float> c(device(), {32, 32});
  run(mixed(c.partition({32, 32}), Array<float>(device(), {32, 32}, values).view()));
  Numbers left = values;
  for (double& value : left) value += value * value * 50;
  EXPECT_TRUE(agree(c.values(), product(left, values, 32, 32)));
}

TEST_P(Mma, BatchesMultiplyPairwise) {
  const tg::Kernel batched{"batched", [](tg::Out<float, 3> c, tg::In<bf16, 3> a, tg::In<bf16, 3> b) {
                             c.store(tg::mma(a.tiled({3, 8, 16}).load(0, 0, 0), b.tiled({3, 16, 8}).load(0, 0, 0)));
                           }};
  const Numbers a = random_integers(384, 1, -3, 3);
  const Numbers b = random_integers(384, 2, -3, 3);
  const Array<float> c(device(), {3, 8, 8});
  run(batched(c.partition({3, 8, 8}), Array<bf16>(device(), {3, 8, 16}, a).view(),
              Array<bf16>(device(), {3, 16, 8}, b).view()));
  Numbers expected;
  for (i64 at = 0; at < 384; at += 128) {
    const Numbers one = product({&a[at], &a[at] + 128}, {&b[at], &b[at] + 128}, 8, 8);
    expected.insert(expected.end(), one.begin(), one.end());
  }
  EXPECT_TRUE(agree(c.values(), expected));
}

TEST_P(Mma, ARaggedBatchOfLargeMatricesKeepsItsMembersApart) {
  const tg::Kernel batched{
      "batched", [](tg::Out<float, 3> c, tg::In<bf16, 3> a, tg::In<bf16, 3> b, tg::In<float, 3> added) {
        const auto sum =
            tg::mma(a.tiled({2, 128, 16}).load(c.index(0), 0, 0), b.tiled({2, 16, 128}).load(c.index(0), 0, 0));
        c.store(sum + added.load_like(c) + tg::cast<float>(tg::iota({2, 1, 1}, 0)));
      }};
  const Numbers a = random_integers(3 * 5 * 16, 1, -3, 3), b = random_integers(3 * 16 * 8, 2, -3, 3);
  const Array<float> c(device(), {3, 5, 8});
  run(batched(c.partition({2, 128, 128}), Array<bf16>(device(), {3, 5, 16}, a).view(),
              Array<bf16>(device(), {3, 16, 8}, b).view(), Array<float>(device(), {3, 5, 8}, counting(120)).view()));
  Numbers expected;
  for (i64 i = 0; i < 3; ++i) {
    for (const double sum : product({&a[80 * i], &a[80 * i] + 80}, {&b[128 * i], &b[128 * i] + 128}, 5, 8))
      expected.push_back(sum + static_cast<double>(std::ssize(expected) + i % 2));
  }
  EXPECT_TRUE(agree(c.values(), expected));
}

TEST_P(Mma, ABatchOfOneGoesToTheTensorCores) {
  const tg::Kernel square{"square", [](tg::Out<float, 3> c, tg::In<f16, 3> x) {
                            c.store(tg::mma(x.load_like(c), x.load_like(c), c.load()));
                          }};
  const Array<f16> x(device(), {2, 64, 64}, Numbers(i64{2} * 64 * 64, 2));
  const Array<float> c(device(), {2, 64, 64}, Numbers(i64{2} * 64 * 64, 1));
  const tg::Launch launch = square(c.partition({1, 64, 64}), x.view());
  run(launch);
  EXPECT_THAT(c.values(), testing::Each(257));
  EXPECT_THAT(launch.cuda_source("sm_90"), testing::HasSubstr("wgmma.mma_async"));
}

TEST_P(Mma, AMaskIsSkippedOnlyWhereItCutsNothingThoughItsSumsWrap) {
  const tg::Kernel masked{"masked", [](tg::Out<float, 2> c, tg::In<f16, 2> x, tg::In<int, 1> offsets) {
                            const auto tile = x.load_like(c);
                            auto sums = tg::zeros<float>({64, 64});
                            for (auto j : tg::range(offsets.extent(0))) {
                              const auto row = tg::iota<int>({64, 1}, 0) + offsets.gather(j);
                              const auto is_cut = (row < tg::iota<int>({1, 64}, 1)) | !(row - 100 <= 2147483547);
                              sums += tg::where(is_cut, 0.0f, tg::mma(tile, tile));
                            }
                            c.store(sums);
                          }};
  const Numbers offsets{-64, 0, 62, 63, 1000, INT32_MAX - 63, INT32_MAX - 10};
  const Array<f16> x(device(), {64, 64}, Numbers(i64{64} * 64, 1));
  const Array<float> c(device(), {64, 64});
  const tg::Launch launch = masked(c.partition({64, 64}), x.view(), Array<int>(device(), {7}, offsets).view());
  run(launch);
  Numbers expected(i64{64} * 64);
  for (int i = 0; i < 64 * 64; ++i) {
    for (const double offset : offsets) {
      const i64 row = i / 64 + static_cast<i64>(offset);
      expected[i] += row >= i % 64 && row <= INT32_MAX ? 64 : 0;
    }
  }
  EXPECT_TRUE(agree(c.values(), expected));
  EXPECT_THAT(gpu_ir_after("canonicalise", launch), testing::HasSubstr("branch"));
}

TEST_P(Mma, AProductIsAddedToABoxOfASharedTensorInBulk) {
  constexpr i64 rows = 70, columns = 40;
  const tg::Kernel add{"add", [](tg::Atomic<float, 2> c, tg::In<f16, 2> a, tg::In<f16, 2> b) {
                         const auto part = tg::program_id(0), top = tg::program_id(1);
                         const auto row = top * 64 + tg::iota({64, 1}, 0), column = tg::cast<i64>(tg::iota({1, 64}, 1));
                         c.add(tg::indices(row, column),
                               tg::mma(a.tiled({64, 32}, 0).load(top, part), b.tiled({32, 64}, 0).load(part, 0)),
                               (row < c.extent(0)) & (column < c.extent(1)));
                       }};
  const Array<f16> a(device(), {rows, 96}, random_integers(rows * 96, 1, -3, 3)),
      b(device(), {96, columns}, random_integers(96 * columns, 2, -3, 3));
  const Array<float> c(device(), {rows, columns}, Numbers(rows * columns));
  const tg::Launch launch = add(c.view(), a.view(), b.view()).grid({3, 2});
  run(launch);
  EXPECT_TRUE(agree(c.values(), product(a.values(), b.values(), rows, columns)));
  EXPECT_THAT(launch.explain("sm_90"), testing::HasSubstr("bulk additions"));
}

TEST_P(Mma, EveryByteIsWidenedExactlyOnItsWayToAProduct) {
  Numbers identity(i64{32} * 32);
  for (i64 i = 0; i < 32; ++i) identity[i * 33] = 1;
  const auto expect_exact = [&]<class Wide>(Wide) {
    const tg::Kernel widen{
        "widen", [](tg::Out<float, 2> c, tg::In<std::uint8_t, 2> x, tg::In<Wide, 2> one) {
          const auto bytes = x.tiled({16, 32}).load(0, 0);
          // A NaN would spread along its row.
          const auto finite = tg::bitcast<tg::e4m3>(tg::where((bytes & 127) == 127, 0, bytes));
          const auto all = tg::concatenate(
              tg::concatenate(tg::cast<Wide>(bytes), tg::cast<Wide>(tg::bitcast<std::int8_t>(bytes)), 0),
              tg::concatenate(tg::cast<Wide>(finite),
                              tg::cast<Wide>(tg::unpack<tg::e2m1>(x.tiled({16, 16}).load(0, 0))), 0),
              0);
          c.store(tg::mma(all, one.tiled({32, 32}).load(0, 0)));
        }};
    Numbers bytes(512), expected(2048);
    for (int i = 0; i < 512; ++i) {
      const int byte = i / 32 * 16 + i % 16, nibble = (i / 32 * 16 + i % 32 / 2) >> (i % 2 * 4) & 15;
      const int exponent = byte >> 3 & 15, fraction = byte & 7;
      expected[i] = bytes[i] = byte;
      expected[512 + i] = byte < 128 ? byte : byte - 256;
      expected[1024 + i] =
          (byte & 127) == 127
              ? 0
              : (byte < 128 ? 1 : -1) * std::ldexp(exponent > 0 ? 8 + fraction : 2 * fraction, exponent - 10);
      expected[1536 + i] = (nibble < 8 ? 1 : -1) * std::array{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0}[nibble & 7];
    }
    for (double& number : expected) number += 0;  // as a sum makes -0 positive
    const Array<float> c(device(), {64, 32});
    run(widen(c.partition({64, 32}), Array<std::uint8_t>(device(), {16, 32}, bytes).view(),
              Array<Wide>(device(), {32, 32}, identity).view()));
    EXPECT_TRUE(agree(c.values(), expected));
  };
  expect_exact(bf16());
  expect_exact(f16());
}

TEST_P(Mma, AWarpSkipsAChoiceThatNoneOfItsRowsMakesUnlessWarpsMustMeet) {
  const tg::Kernel rare{
      "rare", [](tg::Out<float, 2> c, tg::In<f16, 2> x, tg::Const<int> axis) {
        const auto tile = x.load_like(c);
        auto sums = tg::zeros<float>({64, 64});
        for (auto j : tg::range(2)) {
          sums = tg::mma(tile, tile, sums);
          sums = tg::minimum(sums, tg::max(sums, 1, tg::keepdims));  // which keeps the matmul from being transposed
          sums = tg::where(tg::iota({64, 1}, 0) == j * 40, tg::sum(sums, axis, tg::keepdims) - sums, sums);
        }
        c.store(sums);
      }};
  const Array<f16> x(device(), {64, 64}, Numbers(i64{64} * 64, 1));
  for (const int axis : {1, 0}) {
    const Array<float> c(device(), {64, 64});
    const tg::Launch launch = rare(c.partition({64, 64}), x.view(), axis);
    run(launch);
    Numbers expected(i64{64} * 64, 128);
    std::fill_n(expected.begin(), 64, 64 * 64);
    std::fill_n(expected.begin() + i64{40} * 64, 64, axis == 1 ? 63 * 128 : 62 * 128 + 64 * 64);
    EXPECT_TRUE(agree(c.values(), expected));
    EXPECT_THAT(launch.cuda_source("sm_90"), testing::HasSubstr(axis == 1 ? "= __any_sync(" : "if (true)"));
  }
}

Numbers attend(const Numbers& q, const Numbers& k, const Numbers& v, i64 length, i64 size) {
  Numbers out(q.size());
  for (i64 row = 0; row < std::ssize(q) / size; ++row) {
    double total = 0;
    for (i64 key = row / length * length; key < (row / length + 1) * length; ++key) {
      double score = 0;
      for (i64 i = 0; i < size; ++i) score += q[row * size + i] * k[key * size + i];
      const double weight = std::exp(score / std::sqrt(size));
      total += weight;
      for (i64 i = 0; i < size; ++i) out[row * size + i] += weight * v[key * size + i];
    }
    for (i64 i = 0; i < size; ++i) out[row * size + i] /= total;
  }
  return out;
}

TEST_P(Mma, FlashAttentionComesFromTheSameRules) {
  for (const auto& [size, block, arrangement] :
       {std::tuple(128, 128, aligned), {64, 64, aligned}, {64, 64, unaligned}}) {
    const tg::Shape shape{2, 300, size};
    const i64 count = i64{600} * size;
    const Array<bf16> q(device(), shape, random_numbers(count, 1, -3, 3), arrangement);
    const Array<bf16> k(device(), shape, random_numbers(count, 2, -3, 3), arrangement);
    const Array<bf16> v(device(), shape, random_numbers(count, 3), arrangement);
    const Array<bf16> out(device(), shape, arrangement);
    const Tolerance tolerance{0x1p-7, 4e-3};
    run(examples::attention<bf16>(out.partition({1, block, size}), q.view(), k.view(), v.view(), block), tolerance);
    EXPECT_TRUE(agree(out.values(), attend(q.values(), k.values(), v.values(), 300, size), tolerance));
  }
}

TEST_P(Mma, ACastToTf32RoundsAlikeWhetherACopyOrAThreadDoesIt) {
  const tg::Kernel rounded{
      "rounded", [](tg::Out<float, 2> c, tg::In<float, 2> a, tg::In<float, 2> b) {
        c.store(tg::mma(tg::cast<tg::tf32>(a.load_like(c)), tg::transpose(tg::cast<tg::tf32>(b.load_like(c)))));
      }};
  // Ties that go down and up to even, their neighbours, and what rounds to infinity.
  const std::vector<std::pair<double, double>> roundings{
      {0x1.002p0, 1},         {0x1.006p0, 0x1.008p0},      {0x1.002002p0, 0x1.004p0},
      {-0x1.002p0, -1},       {0x1.005ffep0, 0x1.004p0},   {0x1.fffffep127, infinity},
      {-infinity, -infinity}, {not_a_number, not_a_number}};
  Numbers left(64 * 64), right(64 * 64);
  for (std::size_t row = 0; row < roundings.size(); ++row) left[64 * row] = roundings[row].first;
  for (int row = 0; row < 64; ++row) right[64 * row] = 1;
  const Array<float> c(device(), {64, 64}), a(device(), {64, 64}, left), b(device(), {64, 64}, right);
  run(rounded(c.partition({64, 64}), a.view(), b.view()));
  for (std::size_t row = 0; row < roundings.size(); ++row)
    EXPECT_TRUE(agree({c.values()[64 * row]}, {roundings[row].second})) << row;
}

TEST_P(Mma, AnOperandInRegistersLastsThroughALoopWithAnotherMatmul) {
  const tg::Kernel chain{
      "chain", [](tg::Out<float, 2> c, tg::In<float, 2> q, tg::In<float, 2> k, tg::In<float, 2> v) {
        const auto query = tg::cast<tg::tf32>(tg::transpose(q.tiled({32, 64}).load(0, 0)));
        auto sum = tg::zeros<float>(c.tile_shape());
        for (auto j : tg::range(3)) {
          const auto scores = tg::mma(query, tg::cast<tg::tf32>(tg::transpose(k.tiled({64, 32}).load(j, 0))));
          sum = tg::mma(tg::cast<tg::tf32>(scores), tg::cast<tg::tf32>(v.tiled({64, 128}).load(j, 0)), sum);
        }
        c.store(sum);
      }};
  const Numbers queries = random_integers(32 * 64, 1, -2, 2), keys = random_integers(192 * 32, 2, -2, 2),
                values = random_integers(192 * 128, 3, -2, 2);
  Numbers scores(64 * 192);
  for (int at = 0; at < 64 * 192 * 32; ++at)
    scores[at / 32] += queries[at % 32 * 64 + at / 32 / 192] * keys[at % (192 * 32)];
  const Array<float> c(device(), {64, 128}), q(device(), {32, 64}, queries), k(device(), {192, 32}, keys),
      v(device(), {192, 128}, values);
  const tg::Launch launch = chain(c.partition({64, 128}), q.view(), k.view(), v.view());
  run(launch);
  EXPECT_TRUE(agree(c.values(), product(scores, values, 64, 128)));
  const std::string copied = gpu_ir_after("copy_invariant_operands", launch),
                    before = gpu_ir_after("lower_to_threads", launch);
  EXPECT_THAT(copied, testing::ContainsRegex("pin %[0-9]+ count 1"));
  EXPECT_THAT(before, testing::Not(testing::ContainsRegex("pin %[0-9]+ count 1")));
}

TEST_P(Mma, AHostLoopOfManyMatmulsFitsInSharedMemory) {
  constexpr int steps = 20;
  const tg::Kernel unrolled{"unrolled", [](tg::Out<float, 2> c, tg::In<bf16, 2> a, tg::In<bf16, 2> b) {
                              auto sum = tg::zeros<float>(c.tile_shape());
                              for (int k = 0; k < steps; ++k)
                                sum = tg::mma(a.tiled({64, 64}).load(0, k), b.tiled({64, 64}).load(k, 0), sum);
                              c.store(sum);
                            }};
  const Numbers left = random_integers(64 * 64 * steps, 1, -2, 2), right = random_integers(64 * 64 * steps, 2, -2, 2);
  const Array<float> c(device(), {64, 64});
  const Array<bf16> a(device(), {64, 64 * steps}, left), b(device(), {64 * steps, 64}, right);
  run(unrolled(c.partition({64, 64}), a.view(), b.view()));
  EXPECT_TRUE(agree(c.values(), product(left, right, 64, 64)));
}

}  // namespace
}  // namespace tests
