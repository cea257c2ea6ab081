// Loads and stores: ragged edges, views, pieces and their bounds.
#include <cstdlib>
#include <numeric>
#include <thread>

#include "examples/kernels.hpp"
#include "harness/array.hpp"

namespace tests {
namespace {

SUITE_ON_EVERY_BACKEND(Memory);

template <class T, int Rank>
const tg::Kernel increment{"increment", [](tg::Out<T, Rank> z, tg::In<T, Rank> x) { z.store(x.load_like(z) + 1); }};

TEST_P(Memory, EveryArrangementOfRaggedViewsGivesTheSameValues) {
  for (const Arrangement from : every_arrangement) {
    for (const Arrangement to : {Arrangement::aligned, from}) {
      const Array<float> z(device(), {37, 75}, to);
      run(increment<float, 2>(z.partition({16, 64}),
                              Array<float>(device(), {37, 75}, counting(i64{37} * 75), from).view()));
      EXPECT_TRUE(agree(z.values(), counting(i64{37} * 75, 1)));
    }
  }
}

TEST_P(Memory, TileExtentsFromOneUpWork) {
  for (const int tile : {1, 2, 3, 31, 100, 1000, 1024, 20000}) {
    const Array<tg::f16> z(device(), {2001});
    run(increment<tg::f16, 1>(z.partition({tile}), Array<tg::f16>(device(), {2001}, counting(2001)).view()));
    EXPECT_TRUE(agree(z.values(), counting(2001, 1))) << tile;
  }
}

TEST_P(Memory, EightBitFloatsKeepTheirPlacesInAVectorThatAnEdgeCuts) {
  const tg::Kernel kernel{
      "narrow", [](tg::Out<tg::e4m3, 1> z, tg::In<tg::bf16, 1> x) { z.store(tg::cast<tg::e4m3>(x.load_like(z))); }};
  for (int length = 9; length < 16; ++length) {
    const Array<tg::e4m3> z(device(), {length});
    run(kernel(z.partition({1024}), Array<tg::bf16>(device(), {length}, counting(length)).view()));
    EXPECT_TRUE(agree(z.values(), counting(length)));
  }
}

TEST_P(Memory, ACachedKernelIsCheckedAgainForEachOffsetAndLength) {
  const Array<tg::f16> x(device(), {2000}, counting(2000));
  for (i64 offset = 0; offset < 8; ++offset) {
    const i64 length = 1024 + 5 * offset;
    const Array<tg::f16> z(device(), {length});
    run(increment<tg::f16, 1>(z.partition({1024}), x.view().slice(0, offset, offset + length)));
    EXPECT_TRUE(agree(z.values(), counting(length, static_cast<double>(offset + 1))));
  }
}

TEST_P(Memory, ACachedKernelIsCheckedAgainForALargerGridOrASmallerInput) {
  const tg::Kernel copy{"copy",
                        [](tg::Out<float, 1> z, tg::In<float, 1> x) { z.store(x.tiled({4}).load(z.index(0))); }};
  const Array<float> x(device(), {8}, counting(8));
  const Array<float> z(device(), {12}, Numbers(12, 0));
  run(copy(z.view().slice(0, 0, 8).partition({4}), x.view()));
  EXPECT_TRUE(agree(z.values(), {0, 1, 2, 3, 4, 5, 6, 7, 0, 0, 0, 0}));
  EXPECT_ERROR(run(copy(z.partition({4}), x.view())), "tile index 2 is out of range");
  EXPECT_ERROR(run(copy(z.view().slice(0, 0, 8).partition({4}), x.view().slice(0, 0, 4))),
               "tile index 1 is out of range");
}

TEST_P(Memory, GridsOfAnyRankAndLengthAreFolded) {
  const Array<float> tall(device(), {2, 65537, 4});
  const i64 count = i64{8} * 65537;
  run(increment<float, 3>(tall.partition({1, 1, 4}), Array<float>(device(), {2, 65537, 4}, counting(count)).view()));
  EXPECT_TRUE(agree(tall.values(), counting(count, 1)));

  const tg::Shape shape{3, 2, 5, 4, 3, 7};
  const Array<int> deep(device(), shape);
  run(increment<int, 6>(deep.partition({2, 1, 2, 3, 2, 4}), Array<int>(device(), shape, counting(2520)).view()));
  EXPECT_TRUE(agree(deep.values(), counting(2520, 1)));

  const Array<int> point(device(), {});
  run(increment<int, 0>(point.partition({}), Array<int>(device(), {}, Numbers{41}).view()));
  EXPECT_TRUE(agree(point.values(), {42}));
}

TEST_P(Memory, OffsetsAndGridsGoPast32Bits) {
  if (device() == tg::Device::check() || is_thread_ir()) GTEST_SKIP() << "too large to interpret";
  if (!device().is_gpu() && !runs_long_tests()) GTEST_SKIP() << "set TEGULA_LONG_TESTS";
  if (is_vulkan() && is_software_vulkan()) GTEST_SKIP() << "lavapipe allocates at most 2 GiB at a time";
  constexpr i64 count = (i64{1} << 31) + 1;
  auto x = tg::Tensor<std::int8_t>::zeros(device(), {count});
  auto z = tg::Tensor<std::int8_t>::zeros(device(), {count});
  increment<std::int8_t, 1>(z.partition({4096}), x).sync();
  increment<std::int8_t, 1>(x.partition({1}), z).sync();
  // Here each extent and stride fits in 32 bits, but their products do not.
  auto tall = tg::Tensor<std::int8_t>::zeros(device(), {65600, 32768});
  const tg::Kernel number_rows{"number_rows", [](tg::Out<std::int8_t, 2> rows) {
                                 rows.store(rows.load() + tg::cast<std::int8_t>(rows.index(0) % 100));
                               }};
  number_rows(tall.partition({16, 256})).sync();
  if (GetParam() == "tilesim") GTEST_SKIP() << "too large to simulate";
  EXPECT_THAT(tall.slice(0, 65599, 65600).to_vector(), testing::Each(99));
  const std::vector<std::int8_t> values = x.to_vector();
  EXPECT_EQ(std::count(values.begin(), values.end(), 2), count);
}

TEST_P(Memory, ThreadsThatShareATensorAreOrderedNotRaced) {
  const tg::Kernel bump{"bump", [](tg::Out<int, 1> z) { z.store(z.load() + 1); }};
  auto z = tg::Tensor<int>::zeros(device(), {4096});
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int turn = 0; turn < 10; ++turn) {
        bump(z.partition({128})).sync();
        const std::vector<int> seen = z.to_vector();
        EXPECT_EQ(seen, std::vector(seen.size(), seen[0]));  // never half of a launch
      }
    });
  }
  threads.clear();
  EXPECT_THAT(z.to_vector(), testing::Each(40));
}

TEST_P(Memory, EmptyTensorsWork) {
  const Array<float> empty(device(), {0});
  const Array<float> none(device(), {0});
  run(examples::add<float>(empty.partition({128}), none.view(), none.view()));
  EXPECT_TRUE(empty.values().empty());
}

TEST_P(Memory, ElementsPastAnEdgeReadAsThePaddingAndAreNotValid) {
  const tg::Kernel kernel{"pad", [](tg::Out<float, 2> z, tg::In<float, 2> x) {
                            auto tiles = x.tiled({2, 4}, -7);
                            z.store(tiles.load(1, 1) + tg::where(tiles.valid(1, 1), 100.0f, 0.0f));
                          }};
  const Array<float> z(device(), {2, 4});
  run(kernel(z.partition({2, 4}), Array<float>(device(), {3, 6}, counting(18)).view()));
  EXPECT_TRUE(agree(z.values(), {116, 117, -7, -7, -7, -7, -7, -7}));
}

TEST_P(Memory, PaddedElementsMayDivideByZero) {
  const tg::Kernel divide{"divide", [](tg::Out<int, 1> z, tg::In<int, 1> y) { z.store(z.load() / y.load_like(z)); }};
  const Array<int> z(device(), {1000}, counting(1000, 1));
  run(divide(z.partition({128}), Array<int>(device(), {1000}, counting(1000, 1)).view()));
  EXPECT_THAT(z.values(), testing::Each(1));
}

TEST_P(Memory, AProgramWalksAWholeAxisInSubTiles) {
  const tg::Kernel normalise{"normalise", [](tg::Out<float, 2> z) {
                               auto chunks = z.tiled({2, 256});
                               auto total = tg::zeros<float>({2, 1});
                               for (auto j : tg::range(chunks.tiles(1)))
                                 total += tg::sum(chunks.load(0, j), 1, tg::keepdims);
                               for (auto j : tg::range(chunks.tiles(1))) chunks.store(chunks.load(0, j) - total, 0, j);
                             }};
  Numbers values = random_integers(5005, 1, -5, 5);
  const Array<float> z(device(), {5, 1001}, values);
  run(normalise(z.partition({2, tg::whole})));
  for (auto row = values.begin(); row != values.end(); row += 1001) {
    const double total = std::accumulate(row, row + 1001, 0.0);
    std::for_each(row, row + 1001, [&](double& value) { value -= total; });
  }
  EXPECT_TRUE(agree(z.values(), values));
}

TEST_P(Memory, ASubTileNeverReachesAnotherPiece) {
  const tg::Kernel kernel{"own", [](tg::Out<int, 1> z, tg::Const<int> inner) {
                            auto parts = z.tiled({inner});
                            for (auto j : tg::range(parts.tiles(0))) {
                              parts.store(parts.load(j) + tg::sum(parts.load(j)) * 10 +
                                              tg::cast<int>(tg::sum(tg::cast<i64>(parts.valid(j)))) * 1000,
                                          j);
                            }
                          }};
  for (const int inner : {4, 16}) {
    const Array<int> z(device(), {16}, Numbers(16, 1));
    run(kernel(z.partition({6}), inner));
    Numbers expected;
    for (int i = 0; i < 16; ++i) expected.push_back(1 + 1010 * (i >= 12 ? 4 : inner == 16 ? 6 : i % 6 < 4 ? 4 : 2));
    EXPECT_TRUE(agree(z.values(), expected));
  }
}

TEST_P(Memory, AGridIndexUsedInsideThePieceIsABoundsError) {
  const tg::Kernel kernel{"confused",
                          [](tg::Out<int, 1> z) { z.tiled({4}).store(tg::cast<int>(z.index(0)), z.index(0)); }};
  const Array<int> z(device(), {24}, Numbers(24, 9));
  EXPECT_ERROR(run(kernel(z.partition({8}))), "tile index 2 is out of range for axis 0 of this program's piece");
  EXPECT_TRUE(agree(z.values(), {0, 0, 0, 0, 9, 9, 9, 9, 9, 9, 9, 9, 1, 1, 1, 1, 9, 9, 9, 9, 9, 9, 9, 9}));
}

TEST_P(Memory, AProgramSeesItsOwnStoresInOrder) {
  const tg::Kernel kernel{"ordered", [](tg::Out<int, 2> z) {
                            auto halves = z.tiled({32, 64});
                            for (auto i : tg::range(4)) halves.store(tg::cast<int>(i), i / 2, 0);
                            z.tiled({64, 1}).store(z.tiled({64, 1}).load(0, 63) + 10, 0, 0);
                            z.store(tg::transpose(z.load()));
                          }};
  const Array<int> z(device(), {64 * 50, 64});
  run(kernel(z.partition({64, 64})));
  Numbers expected;
  for (int i = 0; i < 64 * 50 * 64; ++i) expected.push_back((i % 64 < 32 ? 1 : 3) + (i / 64 % 64 == 0 ? 10 : 0));
  EXPECT_TRUE(agree(z.values(), expected));
}

const tg::Kernel pick{
    "pick", [](tg::Out<float, 1> z, tg::In<float, 1> x, tg::Scalar<i64> index) { z.store(x.tiled({4}).load(index)); }};
constexpr int line_of_pick = __LINE__ - 1;

TEST_P(Memory, ATileIndexOutsideItsTensorNamesTheLineAndLeavesTheDeviceUsable) {
  const Array<float> x(device(), {14}, counting(14));
  const Array<float> z(device(), {4});
  for (const i64 index : {i64{-1}, i64{4}, i64{1} << 32, i64{1} << 62, INT64_MIN, INT64_MAX}) {
    EXPECT_EQ(error_of([&] { run(pick(z.partition({4}), x.view(), index)); }),
              "memory_test.cpp:" + std::to_string(line_of_pick) + ": kernel \"pick\" failed: tile index " +
                  std::to_string(index) +
                  " is out of range for axis 0 of argument 2 (In<f32, 1>), which has 4 tiles there");
  }
  run(pick(z.partition({4}), x.view(), 3));
  EXPECT_TRUE(agree(z.values(), {12, 13, 0, 0}));
}

TEST_P(Memory, AnIndexChangedUnderAFlagOrRoundALoopIsStillChecked) {
  const tg::Kernel flagged{"flagged", [](tg::Out<float, 1> z, tg::In<float, 1> x, tg::Scalar<bool> flag) {
                             auto j = z.index(0);
                             tg::when(flag, [&] { j = 100; });
                             z.store(x.tiled({4}).load(j));
                           }};
  const tg::Kernel carried{"carried", [](tg::Out<float, 1> z, tg::In<float, 1> x, tg::Scalar<bool> flag) {
                             auto j = z.index(0);
                             for (auto iteration : tg::range(2)) {
                               z.store(x.tiled({4}).load(j));
                               j = tg::where(flag, iteration + 100, j);
                             }
                           }};
  const Array<float> x(device(), {16}, counting(16));
  for (const auto& kernel : {flagged, carried}) {
    const Array<float> z(device(), {16});
    run(kernel(z.partition({4}), x.view(), false));
    EXPECT_TRUE(agree(z.values(), counting(16)));
    EXPECT_ERROR(run(kernel(z.partition({4}), x.view(), true)), "tile index 100 is out of range");
  }
}

TEST_P(Memory, AnIndexIsJudgedByItsMachineValue) {
  const tg::Kernel kernel{"wrapped", [](tg::Out<float, 1> z, tg::In<float, 1> x, tg::Const<int> form) {
                            const auto i = tg::cast<int>(z.index(0));
                            const auto big = i * 2'000'000'000;  // wraps to a negative number when i is 2
                            const std::array indices{big, tg::maximum(big, 0), big % 3, tg::minimum(big, 1), i % 3};
                            z.store(x.tiled({4}).load(indices.at(form)));
                          }};
  const Array<float> x(device(), {8}, counting(8));
  const Array<float> z(device(), {12});
  for (int form = 0; form < 5; ++form) EXPECT_ERROR(run(kernel(z.partition({4}), x.view(), form)), "is out of range");
}

TEST_P(Memory, ALoopThatLeavesItsTensorIsABoundsError) {
  const tg::Kernel kernel{"sweep",
                          [](tg::Out<float, 1> z, tg::In<float, 1> x, tg::Scalar<i64> begin, tg::Scalar<i64> end) {
                            for (auto j : tg::range(begin, end)) z.store(z.load() + x.tiled({2}).load(j));
                          }};
  const Array<float> x(device(), {8}, counting(8));
  const Array<float> z(device(), {2}, {0, 0});
  run(kernel(z.partition({2}), x.view(), 0, 4));
  run(kernel(z.partition({2}), x.view(), 50, 50));
  EXPECT_TRUE(agree(z.values(), {12, 16}));
  EXPECT_ERROR(run(kernel(z.partition({2}), x.view(), -2, 4)), "tile index -2 is");
  EXPECT_ERROR(run(kernel(z.partition({2}), x.view(), INT32_MAX, INT32_MAX + i64{2})), "tile index 2147483647 is");
  EXPECT_ERROR(run(kernel(z.partition({2}), x.view(), 0, INT64_MAX)), "tile index 4 is");
}

TEST_P(Memory, AnAccessThatIsNeverReachedIsNoError) {
  const tg::Kernel shift{"shift", [](tg::Out<float, 1> z, tg::In<float, 1> x) {
                           tg::when(
                               z.index(0) > 0, [&] { z.store(x.tiled({2}).load(z.index(0) - 1)); },
                               [&] { z.store(-1); });
                         }};
  const Array<float> z(device(), {6});
  run(shift(z.partition({2}), Array<float>(device(), {4}, counting(4)).view()));
  EXPECT_TRUE(agree(z.values(), {-1, -1, 0, 1, 2, 3}));
}

}  // namespace
}  // namespace tests
