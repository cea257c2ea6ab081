// break_if, continue_if and return_if, against the same loops on the host.
#include "harness/array.hpp"

namespace tests {
namespace {

SUITE_ON_EVERY_BACKEND(Jumps);

TEST_P(Jumps, EachLeavesWhatItsKeywordWould) {
  const tg::Kernel nest{"nest", [](tg::Out<i64, 1> z) {
                          const auto seed = z.index(0);
                          tg::Scalar<i64> total = 0;
                          z.store(-1);
                          for (auto i : tg::range(9, 0, -2)) {
                            tg::continue_if((i + seed) % 4 == 0);
                            for (auto j : tg::range(i)) {
                              total = total * 3 % 1009 + j;
                              tg::when(
                                  j % 2 == 1,
                                  [&] {
                                    tg::break_if(j > seed % 7);
                                    total += 5;
                                  },
                                  [&] { tg::return_if((total == 4) & (seed % 5 == 2)); });
                              total += 1;
                            }
                            tg::when(total % 11 == 3, [&] { tg::break_if(true); });
                            total += i;
                          }
                          tg::return_if(seed == 6);
                          z.store(total);
                        }};
  const auto on_host = [](i64 seed) -> i64 {
    i64 total = 0;
    for (i64 i = 9; i > 0; i -= 2) {
      if ((i + seed) % 4 == 0) continue;
      for (i64 j = 0; j < i; ++j) {
        total = total * 3 % 1009 + j;
        if (j % 2 == 1 && j > seed % 7) break;
        if (j % 2 == 0 && total == 4 && seed % 5 == 2) return -1;
        total += j % 2 == 1 ? 6 : 1;
      }
      if (total % 11 == 3) break;
      total += i;
    }
    return seed == 6 ? -1 : total;
  };
  Numbers expected;
  for (i64 seed = 0; seed < 60; ++seed) expected.push_back(static_cast<double>(on_host(seed)));
  const Array<i64> z(device(), {60});
  run(nest(z.partition({1})));
  EXPECT_TRUE(agree(z.values(), expected));
}

TEST_P(Jumps, AWhileLoopTestsAgainAfterAContinueButNotAfterABreak) {
  const tg::Kernel walk{"walk", [](tg::Out<int, 1> z, tg::In<int, 1> x) {
                          tg::Scalar<int> at = 0, total = 0;
                          tg::while_loop([&] { return x.gather(at) != 0; },
                                         [&] {
                                           const auto value = x.gather(at);
                                           at += 1;
                                           tg::continue_if(value < 0);
                                           total += value;
                                           tg::break_if(tg::cast<i64>(at) == x.extent(0));
                                         });
                          z.store(total);
                        }};
  const Array<int> z(device(), {1});
  for (const auto& [input, total] : {std::pair(Numbers{1, -2, 4}, 5.0), {Numbers{1, -2, 0, 8}, 1.0}}) {
    run(walk(z.partition({1}), Array<int>(device(), {input.size()}, input).view()));
    EXPECT_TRUE(agree(z.values(), {total}));
  }
}

TEST_P(Jumps, AGuardedIndexNeverFailsAndTilesKeepTheirValues) {
  const tg::Kernel greatest{"greatest", [](tg::Out<float, 1> z, tg::In<float, 1> x) {
                              auto top = tg::full<float>({64}, -INFINITY);
                              auto reshaped = tg::zeros<float>({1});
                              tg::return_if(z.index(0) == 1);
                              reshaped = tg::zeros<float>({64});
                              for (auto k : tg::range(INT64_MAX)) {
                                tg::break_if(k >= x.tiled({64}).tiles(0));
                                tg::continue_if(k == 1);
                                top = tg::maximum(top, x.tiled({64}).load(k));
                              }
                              z.store(tg::max(top + reshaped));
                            }};
  Numbers input(150, -5);
  input[70] = -1, input[140] = -2;
  const Array<float> z(device(), {2}, {7, 7});
  run(greatest(z.partition({1}), Array<float>(device(), {150}, input).view()));
  EXPECT_TRUE(agree(z.values(), {-2, 7}));
}

TEST_P(Jumps, AMatmulsLoopMayBeSkippedInOrLeft) {
  const tg::Kernel part{"part", [](tg::Out<float, 2> c, tg::In<tg::f16, 2> a, tg::Const<bool> breaks) {
                          tg::return_if(c.index(0) == 1);
                          const auto tiles = a.tiled({64, 64});
                          auto total = tg::zeros<float>({64, 64});
                          for (auto k : tg::range(tiles.tiles(1))) {
                            breaks ? tg::break_if(k == 3) : tg::continue_if(k % 3 == 1);
                            total = tg::mma(tiles.load(0, k), tg::transpose(tiles.load(0, k)), total);
                          }
                          c.store(total);
                        }};
  const Array<tg::f16> a(device(), {64, 384}, Numbers(64 * 384, 1));
  for (const bool breaks : {false, true}) {
    const Array<float> c(device(), {128, 64}, Numbers(8192, 7));
    run(part(c.partition({64, 64}), a.view(), breaks));
    Numbers expected(4096, breaks ? 192 : 256);
    expected.resize(8192, 7);
    EXPECT_TRUE(agree(c.values(), expected));
  }
}

TEST(JumpErrors, AJumpWithNothingToLeaveNamesTheRemedy) {
  auto z = tg::Tensor<int>::zeros(tg::Device::check(), {4});
  const auto trace = [&](void (*body)(tg::Out<int, 1>)) { tg::Kernel("jump", body)(z.partition({4})).sync(); };
  EXPECT_ERROR(trace([](tg::Out<int, 1> y) { tg::break_if(y.index(0) == 0); }), "break_if: it is not inside tg::range");
  EXPECT_ERROR(trace([](tg::Out<int, 1> y) {
                 y.store(tg::scan(y.load(), 0, [](auto a, auto b) { return tg::return_if(a < b), a; }));
               }),
               "return_if: it cannot stand in the function of a reduce or scan");
  EXPECT_ERROR(trace([](tg::Out<int, 1> y) {
                 int count = 0;
                 for (auto i : tg::range(y.extent(0))) tg::continue_if(i == 1), ++count;
                 y.store(count);
               }),
               "gives different code when traced again");
  EXPECT_ERROR(trace([](tg::Out<int, 1> y) {
                 for (int i = 0; i < 40; ++i) tg::return_if(y.index(0) == i);
               }),
               "Each break_if, continue_if and return_if counts as one");
}

}  // namespace
}  // namespace tests
