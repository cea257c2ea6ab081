// Loops and branches, and the variables that they carry.
#include "harness/array.hpp"

namespace tests {
namespace {

SUITE_ON_EVERY_BACKEND(ControlFlow);

TEST_P(ControlFlow, RangesCountAsInPython) {
  const tg::Kernel kernel{"count",
                          [](tg::Out<i64, 1> z, tg::Scalar<i64> begin, tg::Scalar<i64> end, tg::Scalar<i64> step) {
                            tg::Scalar<i64> iterations = 0;
                            tg::Scalar<i64> last = -99;
                            for (auto i : tg::range(begin, end, step)) {
                              iterations += 1;
                              last = i;
                            }
                            z.store(tg::where(tg::iota(2) == 0, iterations, last));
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

// A compiler that fetches many iterations ahead must not let the end wrap.
TEST_P(ControlFlow, ALoopOverSmallTilesMayHaveFewIterationsOrEndFarBelowItsStart) {
  const tg::Kernel kernel{"few", [](tg::Out<int, 1> z, tg::In<int, 1> x, tg::Scalar<i64> end) {
                            auto sum = tg::zeros<int>({4});
                            for (auto i : tg::range(end)) sum += x.tiled({4}).load_at(i);
                            for (auto i : tg::range(1, x.tiled({4}).tiles(0), 2)) sum += x.tiled({4}).load(i) * 10;
                            z.store(sum);
                          }};
  const Array<int> z(device(), {4}), x(device(), {16}, Numbers(16, 1));
  for (const i64 end : {i64{3}, i64{0}, i64{INT64_MIN}}) {
    run(kernel(z.partition({4}), x.view(), end));
    EXPECT_THAT(z.values(), testing::Each(end > 0 ? 23 : 20));
  }
}

TEST_P(ControlFlow, AVariableMadeInsideALoopStartsAfreshEachIteration) {
  const tg::Kernel kernel{"fresh", [](tg::Out<int, 1> z) {
                            auto sum = tg::zeros<int>({4});
                            for ([[maybe_unused]] auto iteration : tg::range(4)) {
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
  const tg::Kernel fibonacci{"fibonacci",
                             [](tg::Out<int, 1> first, tg::Out<int, 1> second, tg::Scalar<int> iterations) {
                               auto a = tg::zeros<int>({300});
                               auto b = a + 1;
                               for ([[maybe_unused]] auto iteration : tg::range(iterations)) {
                                 std::swap(a, b);
                                 b += a;
                               }
                               first.store(a);
                               second.store(b);
                             }};
  const Array<int> a(device(), {300});
  const Array<int> b(device(), {300});
  for (const auto& [iterations, first, second] : {std::array{10, 55, 89}, {0, 0, 1}}) {
    run(fibonacci(a.partition({300}), b.partition({300}), iterations));
    EXPECT_THAT(a.values(), testing::Each(first));
    EXPECT_THAT(b.values(), testing::Each(second));
  }
}

TEST_P(ControlFlow, TwoVariablesThatStartEqualStayApart) {
  const tg::Kernel kernel{"apart", [](tg::Out<int, 1> z) {
                            auto moving = z.load();
                            const auto still = moving;
                            const auto spoil = [](tg::Tile<int, 1> copy) { return copy *= 0; };
                            for ([[maybe_unused]] auto iteration : tg::range(3))
                              moving = moving + still + spoil(moving);
                            z.store(moving * 10 + still);
                          }};
  const Array<int> z(device(), {2}, {1, 2});
  run(kernel(z.partition({2})));
  EXPECT_TRUE(agree(z.values(), {41, 82}));
}

TEST_P(ControlFlow, ACarriedTileMayBeTransposedAndReducedEachIteration) {
  const tg::Kernel kernel{"tumble", [](tg::Out<int, 2> z) {
                            auto tile = z.load();
                            for ([[maybe_unused]] auto iteration : tg::range(3))
                              tile = tg::transpose(tile) + tg::min(tile);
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

TEST_P(ControlFlow, AnArmMaySwapTransposeOrRepeatTheTilesThatTheOtherKeeps) {
  const tg::Kernel kernel{"arms", [](tg::Out<int, 2> z) {
                            auto a = tg::iota<int>({2, 2}, 0) * 2 + tg::iota<int>({2, 2}, 1);
                            auto b = a + 10;
                            for (auto i : tg::range(z.index(0))) {
                              tg::when(i == 0, [&] { std::swap(a, b); });
                              tg::when(
                                  i == 1, [&] { a = transpose(a); }, [&] { b = b + a; });
                              auto c = a;
                              tg::when(i == 2, [&] { c = b, a = a + 1; });
                              b = b + c - a;
                            }
                            z.store(a * 100 + b);
                          }};
  const Array<int> z(device(), {8, 2});
  run(kernel(z.partition({2, 2})));
  EXPECT_TRUE(
      agree(z.values(), {10, 111, 212, 313, 1010, 1112, 1214, 1316, 1010, 1212, 1114, 1316, 1129, 1335, 1238, 1444}));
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

TEST_P(ControlFlow, AWhileLoopRunsUntilItsConditionFails) {
  const tg::Kernel collatz{"collatz", [](tg::Out<int, 1> z) {
                             auto n = z.load(1);
                             auto steps = tg::zeros<int>(z.tile_shape());
                             tg::while_loop([&] { return tg::any(n != 1); },
                                            [&] {
                                              steps += tg::cast<int>(n != 1);
                                              n = tg::where(n == 1, n, tg::where(n % 2 == 0, n / 2, 3 * n + 1));
                                            });
                             z.store(steps);
                           }};
  const Array<int> z(device(), {5}, {1, 1, 6, 27, 2});
  run(collatz(z.partition({2})));
  EXPECT_TRUE(agree(z.values(), {0, 0, 8, 111, 1}));
}

TEST_P(ControlFlow, AFailedCheckEndsAWhileLoopThatWouldNeverEnd) {
  const tg::Kernel chase{"chase", [](tg::Out<int, 1> z, tg::In<int, 1> next, tg::Const<bool> by_element) {
                           tg::Scalar<int> at = 0;
                           tg::while_loop([&] { return at >= 0; },
                                          [&] {
                                            // One element alone fails, so the other threads must hear of it.
                                            at = by_element
                                                     ? tg::min(next.gather(tg::where(tg::iota(1024) == 700, at, 0)))
                                                     : tg::item(next.tiled({1}).load(at));
                                          });
                           z.store(at);
                         }};
  const Array<int> z(device(), {1});
  for (const bool by_element : {false, true}) {
    EXPECT_ERROR(run(chase(z.partition({1}), Array<int>(device(), {2}, {9, 0}).view(), by_element)),
                 "index 9 is out of range");
    run(chase(z.partition({1}), Array<int>(device(), {2}, {1, -5}).view(), by_element));
    EXPECT_TRUE(agree(z.values(), {-5}));
  }
}

TEST_P(ControlFlow, ProgramsKnowTheirPlaceAndAGridMayCoverPartOfAnOutput) {
  const tg::Kernel kernel{"place", [](tg::Out<i64, 2> z) {
                            z.store(tg::program_id(0) * 1000 + tg::program_id(1) * 100 + tg::grid_extent(0) * 10 +
                                    tg::grid_extent(5) + tg::program_id(4));
                          }};
  const Array<i64> z(device(), {3, 2}, Numbers(6, -1));
  run(kernel(z.partition({1, 1})).first_pieces({2}));
  EXPECT_TRUE(agree(z.values(), {21, -1, 1021, -1, -1, -1}));
  run(kernel(z.partition({1, 1})));
  EXPECT_TRUE(agree(z.values(), {31, 131, 1031, 1131, 2031, 2131}));
  EXPECT_ERROR(kernel(z.partition({1, 1})).first_pieces({3, 3}).sync(),
               "a grid of [3, 3] does not match the [3, 2] pieces of argument 1");
  EXPECT_ERROR(kernel(z.partition({1, 1})).grid({2, 2}).sync(), "run only some with .first_pieces");
  EXPECT_ERROR(kernel(z.partition({1, 1})).grid({-1}).sync(), "is not a count of programs");
}

TEST_P(ControlFlow, AnAssertionFailsTheLaunchAndAPreconditionRefusesIt) {
  const tg::Kernel kernel{"guarded", [](tg::Out<float, 1> z, tg::In<float, 1> x, tg::Scalar<int> width) {
                            z.store(7);
                            tg::require(x.extent(0) % width == 0, "x must hold whole rows");
                            tg::assert_that(x.tiled({256}, 1).load(0) > 0, "x must be positive: 100% \"sure\"");
                          }};
  const Array<float> z(device(), {1}, Numbers{0});
  const Array<float> x(device(), {6}, {1, 2, 3, 4, -5, 6});
  EXPECT_THAT(
      error_of([&] { run(kernel(z.partition({1}), x.view(), 4)); }),
      testing::ContainsRegex(
          "control_flow_test.cpp:[0-9]+: cannot launch .guarded.: precondition failed: x must hold whole rows"));
  EXPECT_TRUE(agree(z.values(), {0}));
  EXPECT_ERROR(run(kernel(z.partition({1}), x.view(), 3)), "assertion failed: x must be positive: 100% \"sure\"");
  run(kernel(z.partition({1}), x.view().slice(0, 0, 4), 2));
  EXPECT_TRUE(agree(z.values(), {7}));
  const tg::Kernel on_data{"on_data", [](tg::Out<float, 1> out) { tg::require(tg::max(out.load()) > 0, ""); }};
  EXPECT_ERROR(on_data(z.partition({1})).sync(), "must follow from extents and integer arguments alone");
}

TEST_P(ControlFlow, PrintWritesALineForEachElement) {
  const tg::Kernel kernel{"talk", [](tg::Out<tg::bf16, 2> z) {
                            tg::when(z.index(0) == 1, [&] {
                              tg::print("%s\"z", z.load());
                              tg::print("negative", -z.index(0));
                            });
                          }};
  const Array<tg::bf16> z(device(), {2, 3}, {0, 0, 0, 0.5, -2, 0x1p100});
  const tg::Launch launch = kernel(z.partition({1, 3}));
  if (GetParam() == "nvrtc") {
    EXPECT_GT(launch.cuda_resources("sm_90").registers, 0);
  }
  for (int round = 0; round < 20; ++round) {  // the later ones end before the host has stopped polling
    testing::internal::CaptureStdout();
    launch.sync();
    std::istringstream output(testing::internal::GetCapturedStdout());
    std::vector<std::string> lines;
    for (std::string line; std::getline(output, line);) lines.push_back(line);
    ASSERT_THAT(lines, testing::UnorderedElementsAre("(1, 0) %s\"z[0, 0] = 0.5", "(1, 0) %s\"z[0, 1] = -2",
                                                     "(1, 0) %s\"z[0, 2] = 1.2676506e+30", "(1, 0) negative = -1"));
  }
}

TEST_P(ControlFlow, AFailedCheckEndsALoopThatReducesThoughItsBoundIsWild) {
  const tg::Kernel total{"total", [](tg::Out<float, 1> z, tg::In<float, 1> x, tg::Scalar<i64> count) {
                           tg::Scalar<float> sum = 0;
                           for (auto k : tg::range(count)) sum += tg::sum(x.tiled({1024}).load(k * k));
                           z.store(sum);
                         }};
  const Array<float> z(device(), {1}), x(device(), {2048}, Numbers(2048, 1));
  run(total(z.partition({1}), x.view(), 2));
  EXPECT_TRUE(agree(z.values(), {2048}));
  EXPECT_ERROR(total(z.partition({1}), x.view(), i64{1} << 60).sync(), "index 4 is out of range");
}

}  // namespace
}  // namespace tests
