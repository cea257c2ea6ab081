// Programs whose tiles are too large for one block's registers.
#include "kernels/library.hpp"
#include "tests/gpu/fixture.hpp"

namespace tests {
namespace {

class ClusterPrograms : public OnEveryBackend {};
INSTANTIATE_TEST_SUITE_P(On, ClusterPrograms, testing::Values("threads_90", "cuda"),
                         [](const auto& instance) { return instance.param; });

const tg::Kernel centre{"centre", [](tg::Out<int, 2> y, tg::In<int, 2> x, tg::Scalar<int> rounds) {
                          auto row = x.load_like(y);
                          for ([[maybe_unused]] auto round : tg::range(rounds)) row -= tg::sum(row) % 13;
                          y.store(row);
                        }};

TEST_P(ClusterPrograms, ReduceARowInALoopAndInAGraph) {
  constexpr i64 rows = 3, columns = 70000;
  constexpr int rounds = 3;
  Numbers expected = random_integers(rows * columns, 1, 50, 1000);
  const Array<int> x(device(), {rows, columns}, expected), y(device(), {rows, columns}),
      replayed(device(), {rows, columns});
  for (auto row = expected.begin(); row != expected.end(); row += columns) {
    for (int round = 0; round < rounds; ++round) {
      const double rest = std::fmod(std::accumulate(row, row + columns, 0.0), 13);
      std::for_each(row, row + columns, [&](double& value) { value -= rest; });
    }
  }
  centre(y.view().partition({1, 1 << 17}), x.view(), rounds).sync();
  EXPECT_TRUE(agree(y.values(), expected));
  centre(replayed.view().partition({1, 1 << 17}), x.view(), rounds).capture().replay().sync();
  EXPECT_TRUE(agree(replayed.values(), expected));
}

TEST_P(ClusterPrograms, ScanARowAndReadBackWhatOtherBlocksStored) {
  const tg::Kernel steps{"steps", [](tg::Out<int, 1> y, tg::In<int, 1> x) {
                           const auto tiles = y.tiled({1 << 16}, 0);
                           tiles.store(tg::cumsum(x.tiled({1 << 16}, 0).load(0), 0), 0);
                           tiles.store(tiles.load_at(5000), 0);
                         }};
  constexpr i64 count = 60000;
  const Array<int> x(device(), {count}, Numbers(count, 1)), y(device(), {count});
  steps(y.view().partition({tg::whole}), x.view()).sync();
  EXPECT_TRUE(agree(y.values(), tabulate(count, [](i64 i) { return i + 5000 < count ? i + 5001 : 0; })));
}

TEST(CountProgramBlocks, OnlyALongTileThatStaysInItsThreadsTakesACluster) {
  const auto source = [](const tg::Launch& launch, const char* target = "sm_90") {
    const std::string all = launch.cuda_source(target);
    return all.substr(all.find("extern \"C\""));
  };
  const auto centred = [](i64 columns) {
    return centre(zeros<int>({2, columns}).partition({1, columns}), zeros<int>({2, columns}), 1);
  };
  EXPECT_THAT(source(centred(1 << 15)), Not(HasSubstr("__cluster_dims__")));
  EXPECT_THAT(source(centred(1 << 16)), HasSubstr("__cluster_dims__(1, 4, 1)"));
  EXPECT_THAT(source(centred(1 << 18)), HasSubstr("__cluster_dims__(1, 8, 1)"));
  EXPECT_ERROR(source(centred(1 << 16), "sm_80"), "must take less than the 256 KiB of registers");
  EXPECT_ERROR(source(centred(1 << 19)), "must take less than the 2048 KiB of registers");

  const tg::Kernel turn{"turn", [](tg::Out<bf16, 2> y, tg::In<bf16, 2> x) { y.store(tg::transpose(x.load_like(y))); }};
  EXPECT_THAT(source(turn(zeros({256, 256}).partition({256, 256}), zeros({256, 256}))),
              Not(HasSubstr("__cluster_dims__")));
}

}  // namespace
}  // namespace tests
