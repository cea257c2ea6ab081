// The interpreter of the thread IR finds the faults that are planted in a kernel, however its threads are interleaved.
#include "tests/gpu/fixture.hpp"
#include "threads/device.hpp"

namespace tests {
namespace {

namespace thread = tg::detail::gpu::thread;
using thread::Code;

void drop(thread::Block& block, const std::function<bool(const thread::Op&)>& is_dropped) {
  std::erase_if(block, is_dropped);
  for (thread::Op& op : block) {
    for (thread::Block& inner : op.blocks) drop(inner, is_dropped);
  }
}

void expect_a_report(const tg::Launch& launch, const std::string& target,
                     const std::function<bool(const thread::Op&)>& is_dropped, const std::string& fault) {
  for (int seed = 0; seed < 4; ++seed) {
    threads::run_changed(launch, target, seed, [](thread::Program&) {});
    const auto run = [&] {
      threads::run_changed(launch, target, seed, [&](thread::Program& program) { drop(program.body, is_dropped); });
    };
    EXPECT_THAT(run, testing::ThrowsMessage<tg::InternalError>(ContainsRegex(fault)));
  }
}

auto all_of(Code code) {
  return [code](const thread::Op& op) { return op.code == code; };
}

tg::Launch small_matmul() {
  return examples::matmul<bf16>(zeros({64, 64}).partition({64, 64}), zeros({64, 192}), zeros({192, 64}), 32);
}

TEST(ThreadInterpreter, FindsAMissingBarrier) {
  const tg::Launch launch = examples::softmax<bf16>(zeros({1, 4096}).partition({1, 4096}), zeros({1, 4096}));
  expect_a_report(launch, "sm_90", all_of(Code::barrier), "races with the|shared memory that nothing wrote");
}

TEST(ThreadInterpreter, FindsAnEarlyReadOfAStage) {
  const auto waits_for_a_stage = [](const thread::Op& op) { return op.code == Code::mbarrier_wait && op.is_bounded; };
  for (const char* target : {"sm_90", "sm_80"})
    expect_a_report(small_matmul(), target, waits_for_a_stage, "a copy has yet to bring|races with the|nothing wrote");
}

TEST(ThreadInterpreter, FindsAnEarlyRefillOfAStage) {
  const auto waits_for_room = [](const thread::Op& op) { return op.code == Code::mbarrier_wait && !op.is_bounded; };
  for (const char* target : {"sm_90", "sm_80"})
    expect_a_report(small_matmul(), target, waits_for_room, "races with the|a copy has yet to bring");
}

TEST(ThreadInterpreter, FindsADeadlock) {
  expect_a_report(small_matmul(), "sm_80", all_of(Code::copy_arrive), "a deadlock");
}

TEST(ThreadInterpreter, FindsAMatmulThatIsNotAwaited) {
  expect_a_report(small_matmul().with({.stages = 8}), "sm_90", all_of(Code::group_wait), "a matmul that is in flight");
}

TEST(ThreadInterpreter, FindsAMissingFence) {
  expect_a_report(small_matmul(), "sm_90", all_of(Code::fence_for_async), "needs a fence");
  const auto x = zeros<float>({64, 192});
  const tg::Launch by_threads = examples::matmul<float>(zeros<float>({32, 32}).partition({32, 32}), x.slice(0, 0, 32),
                                                        x.permute({1, 0}).slice(1, 0, 32), 16);
  expect_a_report(by_threads, "sm_90", all_of(Code::fence_for_async), "bulk_load needs a fence after the load_");
}

TEST(ThreadInterpreter, FindsAStoreThatCouldOvertakeAnEarlierKernel) {
  expect_a_report(small_matmul(), "sm_90", all_of(Code::wait_for_earlier_kernels), "could overtake an earlier kernel");
}

}  // namespace
}  // namespace tests
