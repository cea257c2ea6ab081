// Ragged partitions, and stores to a tensor that programs share.
#include "harness/array.hpp"

namespace tests {
namespace {

SUITE_ON_EVERY_BACKEND(Ownership);

/// The segment that holds each of `count` rows, or -1.
std::vector<int> segment_of_rows(const Numbers& offsets, i64 count) {
  std::vector<int> segments(count, -1);
  for (std::size_t segment = 0; segment + 1 < offsets.size(); ++segment)
    std::fill(segments.begin() + static_cast<i64>(offsets[segment]),
              segments.begin() + static_cast<i64>(offsets[segment + 1]), segment);
  return segments;
}

const tg::Kernel tag_rows{
    "tag_rows", [](tg::Out<int, 2> z, tg::In<int, 2> x) {
      const auto [index, begin, end] = z.segment();
      const auto place = z.offset(0) + tg::iota(z.tile_shape(), 0) - begin;
      z.store(z.load() + x.load_like(z) + tg::cast<int>(index * 1000000 + place * 10000 + (end - begin) * 100));
    }};

TEST_P(Ownership, EachRowOfASegmentBelongsToOnePiece) {
  const Numbers offsets{2, 2, 3, 11, 11, 28, 32, 33};
  const std::vector<int> segments = segment_of_rows(offsets, 35);
  const Numbers input = random_integers(35 * 12, 1, 0, 50);
  Numbers expected(input.size(), 7);
  for (i64 at = 0; at < std::ssize(input); ++at) {
    const i64 row = at / 12;
    if (const int own = segments[row]; own >= 0)
      expected[at] += input[at] + own * 1e6 + (static_cast<double>(row) - offsets[own]) * 1e4 +
                      (offsets[own + 1] - offsets[own]) * 100;
  }
  for (const Arrangement arrangement : {Arrangement::aligned, Arrangement::transposed}) {
    const Array<int> z(device(), {35, 12}, Numbers(input.size(), 7), arrangement), x(device(), {35, 12}, input);
    run(tag_rows(z.view().partition({4, 8}, 0, Array<int>(device(), {8}, offsets).view()), x.view()));
    EXPECT_TRUE(agree(z.values(), expected));
  }
}

TEST_P(Ownership, APieceSeesNothingOfItsNeighbours) {
  const tg::Kernel centre{"centre", [](tg::Out<float, 1> z, tg::In<float, 1> x) {
                            const auto own = x.load_like(z);
                            z.store(own - tg::mean(own) + tg::max(own));
                            z.tiled({16}).store_at(
                                z.tiled({16}).load_at(-4) + tg::cast<float>(tg::sum(z.valid())) * 100, -4);
                          }};
  const Array<float> z(device(), {7}), x(device(), {7}, {-1, -3, -10, -20, -30, -5, -7});
  run(centre(z.view().partition({8}, 0, Array<i64>(device(), {4}, {0, 2, 5, 7}).view()), x.view()));
  EXPECT_TRUE(agree(z.values(), {200, 198, 300, 290, 280, 196, 194}));
}

TEST_P(Ownership, AWholeSegmentIsOnePieceBesideADenseOutput) {
  const tg::Kernel normalise{"normalise", [](tg::Out<float, 1> z, tg::Out<float, 1> totals, tg::Scalar<i64> extra) {
                               const auto tiles = z.tiled({4});
                               tg::Scalar<float> total = 0;
                               for (auto k : tg::range(tiles.tiles(0))) total += tg::sum(tiles.load(k) + 1);
                               for (auto k : tg::range(tiles.tiles(0))) tiles.store(total, k);
                               tg::when(z.index(0) == 2, [&] { z.scatter(extra, -1); });
                               totals.store(total);
                             }};
  const Array<float> z(device(), {9}, counting(9)), totals(device(), {3});
  const Array<int> offsets(device(), {4}, {0, 6, 6, 9});
  run(normalise(z.view().partition({tg::whole}, -1, offsets.view()), totals.partition({1}), 2));
  EXPECT_TRUE(agree(z.values(), {21, 21, 21, 21, 21, 21, 24, 24, -1}));
  EXPECT_TRUE(agree(totals.values(), {21, 0, 24}));
  EXPECT_ERROR(normalise(z.view().partition({tg::whole}, 0, offsets.view()), totals.partition({1}), 3).sync(),
               "element index 3 is out of range");
}

TEST_P(Ownership, AGroupedMatmulTakesEachSegmentsWeights) {
  const tg::Kernel grouped{"grouped", [](tg::Out<float, 2> c, tg::In<tg::bf16, 2> a, tg::In<tg::bf16, 3> b) {
                             auto total = tg::zeros<float>({64, 64});
                             const auto bs = b.tiled({1, 64, 64});
                             for (auto k : tg::range(bs.tiles(1)))
                               total = tg::mma(a.tiled({64, 64}).load_at(c.offset(0), k * 64),
                                               tg::squeeze(bs.load(c.segment().index, k, c.index(1)), 0), total);
                             c.store(total);
                           }};
  const Numbers offsets{0, 70, 70, 75}, a = random_integers(75 * 128, 1, -2, 2),
                                        b = random_integers(3 * 128 * 64, 2, -2, 2);
  const std::vector<int> segments = segment_of_rows(offsets, 75);
  Numbers expected(75 * 64);
  for (int at = 0; at < 75 * 64 * 128; ++at) {
    const int row = at / 8192, column = at / 128 % 64, k = at % 128;
    expected[row * 64 + column] += a[row * 128 + k] * b[(segments[row] * 128 + k) * 64 + column];
  }
  const Array<float> c(device(), {75, 64});
  run(grouped(c.view().partition({64, 64}, 0, Array<int>(device(), {4}, offsets).view()),
              Array<tg::bf16>(device(), {75, 128}, a).view(), Array<tg::bf16>(device(), {3, 128, 64}, b).view()));
  EXPECT_TRUE(agree(c.values(), expected));
}

const tg::Kernel number_segments{"number_segments", [](tg::Out<int, 1> z, tg::Atomic<int, 1> programs) {
                                   z.store(tg::cast<int>(z.segment().index));
                                   programs.add(0, 1);
                                 }};

TEST_P(Ownership, BadOffsetsAreAnErrorBeforeAnythingIsWritten) {
  const Array<int> z(device(), {6}, Numbers(6, 7)), programs(device(), {1}, {0});
  // Past 4,096 offsets, a launch of its own checks them.
  for (const i64 count : {4, 8200}) {
    if (count > 4 && GetParam() != "cpu" && GetParam() != "cuda" && GetParam() != "nvrtc")
      continue;  // slow to interpret
    const auto launch = [&](double second, double third, double last) {
      Numbers offsets(count - 3, 0);
      offsets.insert(offsets.end(), {second, third, last});
      return number_segments(z.view().partition({4}, 0, Array<int>(device(), {count}, offsets).view()),
                             programs.view());
    };
    const Numbers before = z.values(), ran = programs.values();
    EXPECT_THAT(error_of([&] { launch(4, 3, 6).sync(); }),
                testing::MatchesRegex("ownership_test.cpp:[0-9]+: kernel \"number_segments\" failed: .*"
                                      "the offsets of a ragged partition decrease"));
    EXPECT_ERROR(launch(1, 2, 7).sync(), "negative, or past the end of its tensor");
    EXPECT_ERROR(launch(-1, 2, 6).sync(), "negative, or past the end of its tensor");
    EXPECT_TRUE(agree(z.values(), before));
    EXPECT_TRUE(agree(programs.values(), ran));
    EXPECT_ERROR(launch(1, 1, 6).first_pieces({1}).sync(), "state no grid, and slice the offsets");
    launch(1, 1, 6).sync();
    const auto last = static_cast<double>(count - 2);
    EXPECT_TRUE(agree(z.values(), {last - 2, last, last, last, last, last}));
    EXPECT_TRUE(agree(programs.values(), {ran[0] + 3}));
  }
}

TEST_P(Ownership, AGraphReadsTheOffsetsAtEachReplay) {
  Array<int> z(device(), {5}, Numbers(5, 7)), programs(device(), {1}, {0}), offsets(device(), {3}, {0, 1, 5});
  const auto graph = number_segments(z.view().partition({2}, 0, offsets.view()), programs.view()).capture();
  graph.replay().sync();
  EXPECT_TRUE(agree(z.values(), {0, 1, 1, 1, 1}));
  offsets.fill({0, 4, 5});
  graph.replay().sync();
  EXPECT_TRUE(agree(z.values(), {0, 0, 0, 0, 1}));
  offsets.fill({0, 4, 2});
  EXPECT_ERROR(graph.replay().sync(), "decrease");
  EXPECT_TRUE(agree(z.values(), {0, 0, 0, 0, 1}));
}

TEST(RaggedErrors, AMistakeNamesItsCause) {
  const tg::Device device = tg::Device::check();
  auto z = tg::Tensor<int>::zeros(device, {6}), y = tg::Tensor<int>::zeros(device, {6});
  const auto offsets = tg::Tensor<int>::from(device, {0, 6}, {2}), others = tg::Tensor<int>::from(device, {0, 6}, {2});
  EXPECT_ERROR(z.partition({4}, 1, offsets), "axis 1 does not exist");
  EXPECT_ERROR(z.partition({4}, 0, offsets.slice(0, 0, 0)), "must be [segments + 1]");
  EXPECT_ERROR(number_segments(z.partition({4}), y).sync(), "argument 1 has no segments");
  EXPECT_ERROR(number_segments(z.partition({4}, 0, z.slice(0, 0, 2)), y).sync(),
               "overlaps the offsets of the ragged partition");
  const tg::Kernel pair{"pair", [](tg::Out<int, 1> a, tg::Out<int, 1> b) { b.store(tg::cast<int>(a.index(0))); }};
  EXPECT_ERROR(pair(z.partition({4}, 0, offsets), y.partition({4}, 0, others)),
               "is ragged in another way than argument 1");
  EXPECT_ERROR(pair(z.partition({4}, 0, offsets), y.partition({4}, 0, offsets)).sync(),
               "load at offset(0) with load_at");
  number_segments(z.partition({4}, 0, offsets.slice(0, 0, 1)), y).sync();
  EXPECT_EQ(y.to_vector()[0], 0);
}

TEST_P(Ownership, AStoreToSharedRowsGivesEachElementOneOfItsValues) {
  const tg::Kernel append{
      "append", [](tg::Atomic<tg::e4m3, 2> cache, tg::In<tg::e4m3, 2> rows, tg::In<int, 1> slots) {
        const auto slot = tg::expand_dims(slots.tiled({2}).load(tg::program_id(0)), 1);
        cache.store(tg::indices(slot, tg::iota(64)), rows.tiled({2, 64}).load(tg::program_id(0), 0));
      }};
  Numbers rows;
  for (int row = 1; row <= 5; ++row) rows.resize(row * 64, row);
  const Array<tg::e4m3> cache(device(), {6, 64}, Numbers(384, 0)), given(device(), {5, 64}, rows);
  run(append(cache.view(), given.view(), Array<int>(device(), {5}, {5, 1, 4, 3, 2}).view()).grid({3}));
  append(cache.view(), given.view(), Array<int>(device(), {5}, {5, 1, 1, 3, 1}).view()).grid({3}).sync();
  const Numbers values = cache.values();
  const std::array<Numbers, 6> allowed{{{0}, {2, 3, 5}, {5}, {4}, {3}, {1}}};
  for (int at = 0; at < 384; ++at) ASSERT_THAT(allowed.at(at / 64), testing::Contains(values[at])) << at;
  EXPECT_ERROR(append(cache.view(), given.view(), Array<int>(device(), {5}, {5, 1, 6, 3, 2}).view()).grid({3}).sync(),
               "element index 6 is out of range");
}

TEST_P(Ownership, ASharedTensorIsStoredByTilesAndUpdatedWithNoMask) {
  const tg::Kernel fill_last{"fill_last", [](tg::Atomic<double, 1> z) {
                               z.tiled({4}).store(tg::iota<double>(4), 1);
                               z.add(tg::iota(2), 0.5);
                               z.compare_exchange(2, 9.0, 8.0);
                             }};
  const Array<double> z(device(), {7}, Numbers(7, 9));
  run(fill_last(z.view()).grid({3}));
  EXPECT_TRUE(agree(z.values(), {10.5, 10.5, 8, 9, 0, 1, 2}));
}

TEST(SharedStores, RaceOnlyWithAPlainAccess) {
  const tg::Kernel mixed{"mixed", [](tg::Atomic<int, 1> z, tg::Const<bool> is_plain) {
                           z.store(0, 1);
                           (tg::unsafe::pointer(z) + (is_plain ? tg::Scalar<i64>(0) : 1 + tg::program_id(0))).store(2);
                         }};
  auto z = tg::Tensor<int>::zeros(tg::Device::check(), {3});
  tg::unsafe::allow(mixed(z, false).grid({2})).sync();
  EXPECT_EQ(z.to_vector(), (std::vector{1, 2, 2}));
  EXPECT_ERROR(tg::unsafe::allow(mixed(z, true).grid({2})).sync(), "in a data race with program (0)");
}

}  // namespace
}  // namespace tests
