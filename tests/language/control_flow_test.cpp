// Loops and branches, and the variables that they carry.
#include "harness/array.hpp"

namespace tests {
namespace {

SUITE_ON_EVERY_BACKEND(ControlFlow);

TEST_P(ControlFlow, RangesCountAsInPython) {
  const tg::Kernel kernel{"count",
                          [](tg::Out<i64, 1> z, tg::Scalar<i64> begin, tg::Scalar<i64> end, tg::Scalar<i64> step) {
                            tg::Scalar<i64> trips = 0;
                            tg::Scalar<i64> last = -99;
                            for (auto i : tg::range(begin, end, step)) {
                              trips += 1;
                              last = i;
                            }
                            z.store(tg::where(tg::iota(2) == 0, trips, last));
                          }};
  auto z = tg::Tensor<i64>::zeros(device(), {2});
  const auto count = [&](i64 begin, i64 end, i64 step) {
    run(kernel(z.partition({2}), begin, end, step));
    return z.to_vector();
  };
  EXPECT_THAT(count(2, 11, 3), testing::ElementsAre(3, 8));
  EXPECT_THAT(count(5, -1, -2), testing::ElementsAre(3, 1));
  EXPECT_THAT(count(5, 5, 1), testing::ElementsAre(0, -99));
  EXPECT_THAT(count(0, 9, -1), testing::ElementsAre(0, -99));
  EXPECT_THAT(count(INT64_MAX - 3, INT64_MAX, 2), testing::ElementsAre(2, INT64_MAX - 1));
  EXPECT_THAT(count(INT64_MAX, INT64_MIN, INT64_MIN), testing::ElementsAre(2, -1));
  EXPECT_THAT(error_of([&] { count(0, 9, 0); }),
              testing::ContainsRegex("control_flow_test.cpp:[0-9]+: .*the step is 0"));
}

TEST_P(ControlFlow, AVariableMadeInsideALoopStartsAfreshEachTrip) {
  const tg::Kernel kernel{"fresh", [](tg::Out<int, 1> z) {
                            auto sum = tg::zeros<int>({4});
                            for ([[maybe_unused]] auto trip : tg::range(4)) {
                              auto t = tg::zeros<int>({4});
                              t += 1;
                              sum += t;
                            }
                            z.store(sum);
                          }};
  const Array<int> z(device(), {4});
  run(kernel(z.partition({4})));
  EXPECT_THAT(z.values(), testing::Each(4));
}

TEST_P(ControlFlow, CarriedValuesAreAssignedAllAtOnce) {
  const tg::Kernel fibonacci{"fibonacci", [](tg::Out<int, 1> first, tg::Out<int, 1> second, tg::Scalar<int> trips) {
                               auto a = tg::zeros<int>({300});
                               auto b = a + 1;
                               for ([[maybe_unused]] auto trip : tg::range(trips)) {
                                 std::swap(a, b);
                                 b += a;
                               }
                               first.store(a);
                               second.store(b);
                             }};
  const Array<int> a(device(), {300});
  const Array<int> b(device(), {300});
  for (const auto& [trips, first, second] : {std::array{10, 55, 89}, {0, 0, 1}}) {
    run(fibonacci(a.partition({300}), b.partition({300}), trips));
    EXPECT_THAT(a.values(), testing::Each(first));
    EXPECT_THAT(b.values(), testing::Each(second));
  }
}

TEST_P(ControlFlow, TwoVariablesThatStartEqualStayApart) {
  const tg::Kernel kernel{"apart", [](tg::Out<int, 1> z) {
                            auto moving = z.load();
                            const auto still = moving;
                            const auto spoil = [](tg::Tile<int, 1> copy) { return copy *= 0; };
                            for ([[maybe_unused]] auto trip : tg::range(3)) moving = moving + still + spoil(moving);
                            z.store(moving * 10 + still);
                          }};
  const Array<int> z(device(), {2}, {1, 2});
  run(kernel(z.partition({2})));
  EXPECT_TRUE(agree(z.values(), {41, 82}));
}

TEST_P(ControlFlow, ACarriedTileMayBeTransposedAndReducedEachTrip) {
  const tg::Kernel kernel{"tumble", [](tg::Out<int, 2> z) {
                            auto tile = z.load();
                            for ([[maybe_unused]] auto trip : tg::range(3)) tile = tg::transpose(tile) + tg::min(tile);
                            z.store(tile);
                          }};
  const Array<int> z(device(), {40, 40}, counting(1600, 1));
  run(kernel(z.partition({40, 40})));
  Numbers expected;
  for (int i = 0; i < 1600; ++i) {
    const int mirrored = i % 40 * 40 + i / 40;
    expected.push_back(mirrored + 1 + 7);
  }
  EXPECT_TRUE(agree(z.values(), expected));
}

TEST_P(ControlFlow, BranchesAndLoopsNest) {
  const tg::Kernel kernel{"nested", [](tg::Out<int, 1> z) {
                            auto value = z.load();
                            for (auto i : tg::range(z.index(0))) {
                              tg::when(
                                  i % 2 == 0,
                                  [&] {
                                    for (auto j : tg::range(i + 1)) value += tg::cast<int>(j);
                                  },
                                  [&] { tg::when(tg::max(value) > 3, [&] { value *= 2; }); });
                            }
                            z.store(value);
                          }};
  const Array<int> z(device(), {8}, Numbers(8, 1));
  run(kernel(z.partition({1})));
  EXPECT_TRUE(agree(z.values(), {1, 1, 1, 4, 8, 18, 36, 57}));
}

TEST_P(ControlFlow, ARangeKeepsTheBoundsThatItWasMadeWith) {
  const tg::Kernel kernel{"bounds", [](tg::Out<i64, 1> z, tg::Scalar<i64> limit) {
                            for (auto i : tg::range(limit)) {
                              limit += 1;
                              i += 100;
                            }
                            z.store(limit);
                          }};
  const Array<i64> z(device(), {1});
  run(kernel(z.partition({1}), 5));
  EXPECT_TRUE(agree(z.values(), {10}));
}

}  // namespace
}  // namespace tests
