// Loads at any offset, gathers, scatters and atomics, and where their bounds are checked.
#include <numeric>

#include "examples/kernels.hpp"
#include "harness/array.hpp"

namespace tests {
namespace {

using Place = tg::BoundsCheck::Place;
using testing::ElementsAre;

SUITE_ON_EVERY_BACKEND(Indexing);

TEST_P(Indexing, AStencilPadsWhateverLiesOutside) {
  const tg::Kernel kernel{
      "stencil", [](tg::Out<float, 2> z, tg::In<float, 2> x, tg::Scalar<i64> down, tg::Const<int> across) {
        const auto window = x.tiled(z.tile_shape(), -1);
        const auto row = z.index(0) * z.tile_extent(0) + down;
        const auto column = z.index(1) * z.tile_extent(1) + across;
        z.store(window.load_at(row, column) + tg::where(window.valid_at(row, column), 10000.0f, 0.0f));
      }};
  const Array<float> x(device(), {37, 75}, counting(i64{37} * 75));
  const Array<float> z(device(), {37, 75});
  for (const int across : {-8, 1}) {
    for (const i64 down : {i64{-1}, i64{2}, i64{1} << 60, INT64_MIN}) {
      run(kernel(z.partition({16, 64}), x.view(), down, across));
      Numbers expected;
      for (i64 i = 0; i < i64{37} * 75; ++i) {
        const bool inside = i / 75 + down >= 0 && i / 75 + down < 37 && i % 75 + across >= 0 && i % 75 + across < 75;
        expected.push_back(inside ? static_cast<double>(10000 + i + down * 75 + across) : -1);
      }
      EXPECT_TRUE(agree(z.values(), expected)) << down << ", " << across;
    }
  }
}

TEST_P(Indexing, AnOffsetInsideAPieceNeverReachesAnother) {
  const tg::Kernel kernel{"slide", [](tg::Out<int, 1> z, tg::Scalar<int> offset) {
                            const auto window = z.tiled({4}, 50);
                            window.store_at(window.load_at(offset) + 100, -offset);
                          }};
  const Array<int> z(device(), {10}, counting(10));
  run(kernel(z.partition({4}), 1));
  EXPECT_TRUE(agree(z.values(), {102, 103, 150, 3, 106, 107, 150, 7, 150, 150}));
  run(kernel(z.partition({4}), -3));
  EXPECT_TRUE(agree(z.values(), {102, 103, 150, 150, 106, 107, 150, 150, 150, 150}));
}

const tg::Kernel embed{
    "embed", [](tg::Out<tg::f16, 2> z, tg::In<tg::f16, 2> table, tg::In<int, 1> ids) {
      const auto rows = tg::expand_dims(ids.tiled({z.tile_extent(0)}).load(z.index(0)), 1);
      z.store(table.gather(tg::indices(rows, tg::iota(z.tile_extent(1))), z.valid() & (rows != -1), 9));
    }};

TEST_P(Indexing, GatherReadsByIndexAndChecksOnlyTheElementsThatAreOn) {
  const Array<tg::f16> table(device(), {4, 3}, counting(12), Arrangement::transposed);
  const Array<tg::f16> z(device(), {3, 3});
  run(embed(z.partition({2, 5}), table.view(), Array<int>(device(), {3}, {3, -1, 0}).view()));
  EXPECT_TRUE(agree(z.values(), {9, 10, 11, 9, 9, 9, 0, 1, 2}));
  for (const double bad : {4.0, -2.0}) {
    EXPECT_ERROR(run(embed(z.partition({2, 5}), table.view(), Array<int>(device(), {3}, {0, 1, bad}).view())),
                 "element index " + std::to_string(static_cast<int>(bad)) +
                     " is out of range for axis 0 of argument 2 (In<f16, 2>), which has 4 elements");
  }
}

TEST_P(Indexing, TheLesserOfTwoArgumentsKeepsAllItsBits) {
  const tg::Kernel kernel{"lesser", [](tg::Out<i64, 1> z, tg::In<int, 1> x, tg::Scalar<i64> a, tg::Scalar<i64> b) {
                            const auto low_a = tg::cast<int>(a), low_b = tg::cast<int>(b);
                            const auto put = [&](int at, auto value) {
                              z.tiled({1}).store(tg::full<i64>({1}, tg::cast<i64>(value)), at);
                            };
                            put(0, tg::minimum(low_a, low_b));
                            put(1, tg::cast<int>(tg::where(low_a <= low_b, b, a)));
                            put(2, tg::maximum(a, b));
                            put(3, tg::minimum(x.extent(0), z.extent(0)));
                          }};
  const Array<int> x(device(), {70000}, Numbers(70000));
  const Array<i64> z(device(), {4});
  constexpr i64 high = i64{1} << 32;
  run(kernel(z.partition({4}), x.view(), high - 70001, 90001));
  EXPECT_THAT(z.values(), ElementsAre(-70001, 90001, high - 70001, 4));
  run(kernel(z.partition({4}), x.view().slice(0, 0, 3), 90001 - high, 70001));
  EXPECT_THAT(z.values(), ElementsAre(70001, 90001, 70001, 3));
}

TEST_P(Indexing, ScatterStaysInsideItsPieceAndIsSeenByLaterReads) {
  const tg::Kernel kernel{"permute", [](tg::Out<int, 2> z, tg::In<int, 2> order) {
                            const auto to = order.tiled({1, 512}).load(z.index(0), 0);
                            const auto position = tg::iota<int>({1, 512}, 1);
                            z.scatter(tg::indices(0, to), position, position < 300);
                            z.tiled({1, 512}).store(z.gather(tg::indices(0, 299 - position), position < 300), 0, 0);
                          }};
  Numbers order;
  Numbers expected(600);
  for (int i = 0; i < 600; ++i) {
    order.push_back(i * 7 % 300);
    expected[i / 300 * 300 + 299 - i * 7 % 300] = i % 300;
  }
  const Array<int> z(device(), {2, 300});
  run(kernel(z.partition({1, tg::whole}), Array<int>(device(), {2, 300}, order).view()));
  EXPECT_TRUE(agree(z.values(), expected));
  order[17] = 300;
  EXPECT_ERROR(run(kernel(z.partition({1, tg::whole}), Array<int>(device(), {2, 300}, order).view())),
               "element index 300 is out of range for axis 1 of this program's piece");
}

TEST_P(Indexing, APieceEndsWhereItsTensorDoes) {
  const tg::Kernel append{"append", [](tg::Out<int, 1> z, tg::Scalar<int> at, tg::Const<bool> by_element) {
                            by_element ? z.scatter(at, 7, true) : z.tiled({1}).store(7, at);
                          }};
  for (const bool by_element : {false, true}) {
    const Array<int> z(device(), {6}, Numbers(6, 0));
    run(append(z.partition({4}), 1, by_element));
    EXPECT_TRUE(agree(z.values(), {0, 7, 0, 0, 0, 7}));
    EXPECT_ERROR(run(append(z.partition({4}), 2, by_element)),
                 "index 2 is out of range for axis 0 of this program's piece");
  }
}

TEST_P(Indexing, IndicesKeepTheValuesThatTheyWereMadeWith) {
  const tg::Kernel kernel{"snapshot", [](tg::Out<int, 1> z) {
                            auto position = tg::iota(3);
                            const auto reversed = tg::indices(position = 2 - position);
                            position = 0;
                            z.store(z.gather(reversed));
                          }};
  const Array<int> z(device(), {3}, counting(3));
  run(kernel(z.partition({3})));
  EXPECT_TRUE(agree(z.values(), {2, 1, 0}));
}

TEST_P(Indexing, WhereScatterIndicesRepeatOneValueIsStoredWhole) {
  const tg::Kernel kernel{
      "collide", [](tg::Out<i64, 1> z) { z.scatter(tg::zeros<int>({1024}), tg::iota(1024) * 0x100000001, true); }};
  auto z = tg::Tensor<i64>::zeros(device(), {50});
  kernel(z.partition({1})).sync();
  for (const i64 value : z.to_vector()) EXPECT_TRUE(value % 0x100000001 == 0 && value / 0x100000001 < 1024) << value;
}

const tg::Kernel histogram{"histogram", [](tg::Atomic<int, 1> bins, tg::In<std::uint8_t, 1> x) {
                             const auto tiles = x.tiled({128});
                             bins.add(tiles.load(tg::program_id(0)), 1, tiles.valid(tg::program_id(0)));
                           }};

TEST_P(Indexing, AHistogramNeverCountsPadding) {
  const Numbers values = random_integers(1000, 1, 0, 9);
  const Array<std::uint8_t> x(device(), {1000}, values);
  const Array<int> bins(device(), {10}, Numbers(10, 0), Arrangement::strided);
  run(histogram(bins.view(), x.view()).grid({8}));
  Numbers expected(10);
  for (const double value : values) ++expected[static_cast<int>(value)];
  EXPECT_TRUE(agree(bins.values(), expected));
  EXPECT_ERROR(run(histogram(bins.view().slice(0, 0, 9), x.view()).grid({8})), "element index 9 is out of range");
  EXPECT_ERROR(histogram(bins.view(), x.view()).sync(), "state one with .grid({...})");
  auto bytes = tg::Tensor<std::uint8_t>::zeros(device(), {64});
  const auto words = tg::unsafe::borrow(device(), reinterpret_cast<int*>(tg::unsafe::data(bytes)), 16, nullptr);
  EXPECT_ERROR(histogram(tg::TensorView<int>(words), bytes).grid({1}).sync(),
               "argument 1 (Atomic<i32, 1>) overlaps argument 2");
}

TEST_P(Indexing, AnAtomicsResultUsedTwiceIsStillOneUpdate) {
  const tg::Kernel kernel{"tickets", [](tg::Out<int, 2> z, tg::Atomic<int, 1> counter) {
                            const auto ticket = counter.add(0, 1, true);
                            z.store(tg::full<int>({1, 1024}, ticket) + ticket);
                          }};
  auto z = tg::Tensor<int>::zeros(device(), {4096, 1024});
  auto counter = tg::Tensor<int>::zeros(device(), {1});
  kernel(z.partition({1, 1024}), counter).sync();
  EXPECT_THAT(counter.to_vector(), ElementsAre(4096));
  std::vector<int> tickets = z.slice(1, 1023, 1024).to_vector();
  EXPECT_EQ(tickets, z.slice(1, 0, 1).to_vector());
  std::sort(tickets.begin(), tickets.end());
  for (int i = 0; i < 4096; ++i) ASSERT_EQ(tickets[i], 2 * i);
}

template <class T>
void check_atomics(tg::Device device, void (*run)(const tg::Launch&, Tolerance)) {
  SCOPED_TRACE(name_of(tg::dtype_of<T>));
  const tg::Kernel kernel{"atomics", [](tg::Atomic<T, 1> cells) {
                            const auto value = tg::cast<T>(tg::iota(4) + tg::program_id(0) * 4);  // 0 to 15 in all
                            cells.add(0, value, true);
                            cells.min(1, value + 3, true);
                            cells.max(2, value, value != 15);
                            if constexpr (std::is_integral_v<T>) {
                              cells.bit_and(3, value | 6, true);
                              cells.bit_or(4, value & 9, true);
                              cells.bit_xor(5, value, value > 2);
                            }
                            // One program makes these in turn, and each sees the one before.
                            tg::when(tg::program_id(0) == 2, [&] {
                              const auto old = cells.exchange(6, 20, true);
                              const auto kept = cells.compare_exchange(6, 21, 30, true);
                              const auto swapped = cells.compare_exchange(6, 20, 40, true);
                              cells.exchange(7, old + kept + swapped + cells.add(7, 1, false), true);
                            });
                          }};
  const Array<T> cells(device, {8}, {1, 50, 1, 15, 16, 0, 7, 5});
  run(kernel(cells.view()).grid({4}), {});
  EXPECT_TRUE(agree(cells.values(), std::is_integral_v<T> ? Numbers{121, 3, 14, 6, 25, 3, 40, 47}
                                                          : Numbers{121, 3, 14, 15, 16, 0, 40, 47}));
}

TEST_P(Indexing, EveryAtomicWorksOnEveryTypeOfTwoBytesOrMore) {
  check_atomics<std::int16_t>(device(), run);
  check_atomics<int>(device(), run);
  check_atomics<std::uint64_t>(device(), run);
  check_atomics<tg::f16>(device(), run);
  check_atomics<tg::bf16>(device(), run);
  check_atomics<float>(device(), run);
  check_atomics<double>(device(), run);
}

TEST_P(Indexing, AWarpStaysTogetherThroughAnAtomicThatRetries) {
  // A few elements fight over one float, which takes a compare-and-swap loop; shuffles and barriers follow at once.
  const tg::Kernel kernel{"retry", [](tg::Out<float, 1> z, tg::Atomic<float, 1> least, tg::Atomic<tg::f16, 1> count) {
                            const auto position = tg::iota(1024);
                            const auto value = tg::cast<float>(position + z.index(0));
                            least.min(0, value + 5, position % 64 < 20);
                            count.add(0, 1, position % 512 == 4);
                            z.store(tg::reduce(value, 0, 0, [](auto a, auto b) { return a + b; }));
                          }};
  const Array<float> z(device(), {500});
  const Array<float> least(device(), {1}, Numbers{9});
  const Array<tg::f16> count(device(), {1}, Numbers{0});
  run(kernel(z.partition({1}), least.view(), count.view()));
  Numbers expected = counting(500);
  for (double& sum : expected) sum = 1024 * sum + 1023 * 512;
  EXPECT_TRUE(agree(z.values(), expected));
  EXPECT_TRUE(agree({least.values()[0], count.values()[0]}, {5, 1000}));
}

std::vector<Place> places(const tg::Launch& launch) {
  std::vector<Place> found;
  for (const tg::BoundsCheck& check : launch.bounds_report()) found.push_back(check.place);
  return found;
}

TEST_P(Indexing, SplitKAddsWholeTilesWithNoCheckLeftInTheKernel) {
  const tg::Kernel split{"split_k", [](tg::Atomic<float, 2> c, tg::In<tg::bf16, 2> a, tg::In<tg::bf16, 2> b) {
                           const auto as = a.tiled({64, 32});
                           auto acc = tg::zeros<float>({64, 64});
                           for (auto k : tg::range(tg::program_id(1), as.tiles(1), 3))
                             acc = tg::mma(as.load(tg::program_id(0), k), b.tiled({32, 64}).load(k, 0), acc);
                           c.tiled({64, 64}).add(acc, tg::program_id(0), 0);
                         }};
  const Array<tg::bf16> a(device(), {100, 250}, Numbers(25000, 1));
  const Array<tg::bf16> b(device(), {250, 50}, Numbers(12500, 2));
  const Array<float> c(device(), {100, 50}, Numbers(5000, 1));
  run(split(c.view(), a.view(), b.view()).grid({2, 3}).forbid_kernel_checks());
  EXPECT_THAT(c.values(), testing::Each(501));
}

const tg::Kernel ladder{"ladder", [](tg::Out<float, 1> z, tg::In<float, 1> x, tg::In<int, 1> bounds) {
                          const auto tiles = x.tiled({2});
                          const auto bound = [&](int which) { return tg::item(bounds.tiled({1}).load_at(which)); };
                          auto sum = tg::zeros<float>({2});
                          for (auto j : tg::range(tiles.tiles(0))) sum += tiles.load(j);
                          sum += tiles.load(z.index(0));
                          const auto fixed = bound(2);
                          for (auto j : tg::range(bound(0), bound(1), 2)) {
                            sum += tiles.load(j);
                            sum += tiles.load(fixed * 2);
                          }
                          const auto chosen = bound(3);
                          tg::when((chosen >= 0) & (chosen < tiles.tiles(0)), [&] { sum += tiles.load(chosen); });
                          z.store(sum + tiles.load(bound(4)));
                        }};

TEST_P(Indexing, EachCheckGoesAsFarUpTheLadderAsItCan) {
  const Array<float> x(device(), {8}, Numbers(8, 1));
  const Array<float> z(device(), {4});
  const auto launch = [&](const Numbers& bounds) {
    return ladder(z.partition({2}), x.view(), Array<int>(device(), {5}, bounds).view());
  };
  const tg::Launch good = launch({1, 5, 1, 99, 3});
  EXPECT_THAT(places(good), ElementsAre(Place::proved, Place::launch, Place::hoisted, Place::hoisted, Place::launch,
                                        Place::in_place));
  EXPECT_THAT(to_string(good.bounds_report().back()),
              testing::ContainsRegex(
                  "indexing_test.cpp:[0-9]+: axis 0 of argument 2 .*: in place: the index depends on memory"));
  EXPECT_ERROR(good.forbid_kernel_checks().sync(), "kernel checks are forbidden, but axis 0 of argument 2");
  run(good);
  EXPECT_THAT(z.values(), testing::Each(10));
  run(launch({7, 7, 99, 0, 0}));  // a loop that does not run checks nothing
  EXPECT_THAT(z.values(), testing::Each(7));
  EXPECT_ERROR(run(launch({-1, 2, 0, 0, 0})), "tile index -1 is out of range");
  EXPECT_ERROR(run(launch({0, 2e9, 0, 0, 0})), "tile index 1999999998 is out of range");
  EXPECT_ERROR(run(launch({0, 1, 2, 0, 0})), "tile index 4 is out of range");
}

TEST_P(Indexing, ARangeThatIsGatheredATileAtATimeIsCheckedOnce) {
  const tg::Kernel total{"total", [](tg::Out<float, 1> z, tg::In<float, 1> x, tg::In<int, 1> bounds,
                                     tg::Const<i64> step, tg::Const<i64> beyond) {
                           const auto end = tg::item(bounds.tiled({1}).load_at(1));
                           auto sum = tg::zeros<float>({4});
                           for (auto first : tg::range(tg::item(bounds.tiled({1}).load_at(0)), end, step.value())) {
                             const auto at = first + tg::iota(4);
                             sum += x.gather(at, at < tg::cast<i64>(end) + beyond.value());
                           }
                           z.store(sum);
                         }};
  const Array<float> x(device(), {10}, counting(10)), z(device(), {4});
  const auto launch = [&](const Numbers& bounds, i64 step = 4, i64 beyond = 0) {
    return total(z.partition({4}), x.view(), Array<int>(device(), {2}, bounds).view(), step, beyond);
  };
  EXPECT_THAT(places(launch({3, 10})), ElementsAre(Place::hoisted));
  run(launch({3, 10}));
  EXPECT_THAT(z.values(), ElementsAre(3 + 7, 4 + 8, 5 + 9, 6));
  run(launch({99, 99}));
  EXPECT_ERROR(run(launch({-1, 3})), "index -1 is out of range");
  EXPECT_ERROR(run(launch({3, 11})), "index 10 is out of range");
  // With a longer step the end may lie in a gap, and a wider mask reaches past it.
  run(launch({0, 12}, 6));
  EXPECT_THAT(z.values(), ElementsAre(0 + 6, 1 + 7, 2 + 8, 3 + 9));
  EXPECT_ERROR(run(launch({3, 10}, 4, 1)), "index 10 is out of range");
}

TEST_P(Indexing, ALaunchSettlesTheElementsOfAHistogramThatHasABinForEveryByte) {
  const auto x = tg::Tensor<std::uint8_t>::zeros(device(), {300});
  auto bins = tg::Tensor<int>::zeros(device(), {256});
  EXPECT_THAT(places(histogram(bins, x).grid({3})), ElementsAre(Place::launch, Place::launch));
  EXPECT_THAT(places(histogram(bins.slice(0, 0, 255), x).grid({4})), ElementsAre(Place::in_place, Place::in_place));
}

}  // namespace
}  // namespace tests
