// What a kernel does before it waits for earlier ones.
#include "tests/gpu/fixture.hpp"

namespace tests {
namespace {

std::string before_the_wait(const tg::Launch& launch, std::initializer_list<int> late,
                            std::string_view pass = "place_wait") {
  const std::string kernel = gpu_ir_after(pass, launch, "sm_90", late);
  const std::size_t wait = kernel.find("wait_for_earlier_kernels");
  EXPECT_NE(wait, std::string::npos);
  return kernel.substr(0, wait);
}

TEST(DependentLaunch, AnOperandThatIsNotLateHasAProducerOfItsOwnThatDoesNotWait) {
  const auto steps = [](std::initializer_list<int> late) {
    return outline(gpu_ir_after("place_wait", square_matmul({128, 128}), "sm_90", late),
                   {"producer", "waiting", "copy"});
  };
  EXPECT_EQ(steps({}), "waiting producer copy copy");
  EXPECT_EQ(steps({2}), "waiting producer copy waiting producer copy");
  EXPECT_EQ(steps({2, 3}), "waiting waiting producer copy copy");
}

TEST(DependentLaunch, ALoopsFirstTilesArePrefetchedUnlessSomethingLateChoosesThem) {
  const tg::Kernel weigh{"weigh", [](tg::Out<float, 1> z, tg::In<float, 1> weights, tg::In<float, 1> x,
                                     tg::In<i64, 1> order, tg::In<i64, 1> count) {
                           auto total = z.load();
                           for (auto k : tg::range(count.gather(z.index(0))))
                             total += weights.tiled({1024}).load(order.gather(k)) * x.tiled({1024}).load(k);
                           z.store(total);
                         }};
  const tg::Launch launch = weigh(zeros<float>({1024}).partition({1024}), zeros<float>({8192}), zeros<float>({8192}),
                                  zeros<i64>({8}), zeros<i64>({1}));
  EXPECT_THAT(before_the_wait(launch, {3}),
              AllOf(ContainsRegex("@2[^\n]* prefetch"), Not(ContainsRegex("load[^\n]*@3"))));
  EXPECT_THAT(before_the_wait(launch, {4}),
              AllOf(ContainsRegex("@3[^\n]* prefetch"), Not(ContainsRegex("load[^\n]*@2"))));
  EXPECT_THAT(before_the_wait(launch, {5}), Not(HasSubstr("prefetch")));
  EXPECT_THAT(before_the_wait(launch, {}), Not(HasSubstr("prefetch")));
}

TEST(DependentLaunch, AProgramsOwnRowsAreLoadedEarlyAndAtAPace) {
  const tg::Kernel rows{"rows", [](tg::Out<float, 1> y, tg::In<bf16, 2> matrix, tg::In<float, 1> x) {
                          const auto own = tg::cast<float>(matrix.tiled({8, 1024}).load(y.index(0), 0));
                          y.store(tg::sum(own * x.tiled({1024}).load(0), 1));
                        }};
  const tg::Launch launch =
      rows(zeros<float>({64}).partition({8}), zeros({64, 1024}), zeros<float>({1024})).with({.warps = 4});
  EXPECT_EQ(outline(before_the_wait(launch, {3}), {"load", "streaming"}), "load streaming");
  EXPECT_THAT(before_the_wait(launch, {3}, "insert_barriers"), HasSubstr("await_load"));
}

TEST(DependentLaunch, RowsThatAreAddedAtomicallyLeaveTheCacheFirst) {
  const tg::Kernel add{"add", [](tg::Atomic<float, 1> sums, tg::In<float, 1> x) {
                         sums.tiled({1024}).add(x.tiled({1024}).load(tg::program_id(0)), 0);
                       }};
  EXPECT_THAT(gpu_ir_after("place_wait", add(zeros<float>({1024}), zeros<float>({8192})).grid({8})),
              HasSubstr("streaming"));
}

}  // namespace
}  // namespace tests
