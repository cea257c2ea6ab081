// then, map, when_all, share and lists; and each way to run them.
#include <latch>
#include <set>

#include "operations/fixture.hpp"

namespace tests {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

SUITE_ON_EVERY_DEVICE(Composition);

DEVICE_TEST(Composition, NothingRunsUntilAskedAndThenEachTime) {
  WordTensor z = filled(1);
  const WordTensor x = filled(2);
  const auto before = device().memory_stats().allocations;
  const auto work = tg::ops::zeros<u32>(device(), {4}).then(blend(z, x, 10));
  EXPECT_EQ(device().memory_stats().allocations, before);
  EXPECT_EQ(z.to_vector(), Words(4, 1));
  work.sync();
  work.submit().get();
  work.sync(tg::Stream(device()));
  EXPECT_EQ(z.to_vector(), Words(4, ((1 * 3 + 12) * 3 + 12) * 3 + 12));
}

DEVICE_TEST(Composition, ResultsFlowThroughThenMapAndWhenAll) {
  const auto work = tg::when_all(tg::ops::full<u32>(device(), {4}, 1), tg::Operation<>(),
                                 tg::ops::from(device(), Words{1, 2, 3, 4}, {4}))
                        .then([](WordTensor z, WordTensor x) { return blend(z, x, 100).then(tg::ops::to_vector(z)); })
                        .map([](Words values) { return std::tuple(values.front(), values.back()); });
  EXPECT_EQ(work.sync(), std::tuple(104U, 107U));
  EXPECT_EQ(work.submit().get(), std::tuple(104U, 107U));
}

DEVICE_TEST(Composition, ListsEraseTypesAndKeepTheirOrder) {
  WordTensor z = filled(0);
  const WordTensor x = filled(0);
  const std::vector<tg::Operation<>> steps{blend(z, x, 1), tg::ops::zeros<u32>(device(), {1}), blend(z, x, 2)};
  tg::sequence(steps).then(tg::when_all(steps)).sync();
  EXPECT_EQ(z.to_vector(), Words(4, 50));
  EXPECT_THAT(tg::when_all(std::vector{tg::just(1), tg::just(2)}).sync(), ElementsAre(1, 2));
  EXPECT_TRUE(tg::when_all(std::vector<tg::Operation<int>>()).sync().empty());
}

DEVICE_TEST(Composition, ASharedResultRunsOnceForAllThreads) {
  std::atomic<int> runs = 0;
  const auto shared = tg::ops::full<u32>(device(), {4}, 5)
                          .finished()
                          .map([&](WordTensor made) {
                            ++runs;
                            return made;
                          })
                          .share();
  const auto user = shared.then([](WordView x) { return tg::ops::to_vector(x); });
  std::vector<std::jthread> threads;
  for (int index = 0; index < 4; ++index) {
    threads.emplace_back([&] { EXPECT_EQ(tg::when_all(user, user).sync(), std::tuple(Words(4, 5), Words(4, 5))); });
  }
  threads.clear();
  EXPECT_EQ(runs, 1);
}

DEVICE_TEST(Composition, ABranchThatWaitsDoesNotHoldUpTheOthers) {
  const Gate gate(device());
  WordTensor held = filled(1);
  const auto waits = gate.before({tg::unsafe::writes(held)}).then(tg::ops::to_vector(held));
  WordTensor other = filled(1);
  const auto opens = tg::ops::to_vector(other).map([&] { gate.open(); });
  EXPECT_EQ(tg::when_all(waits, opens).sync(), std::tuple(Words(4, 1)));
}

DEVICE_TEST(Composition, FinishedHoldsBackWhatFollows) {
  const Gate gate(device());
  std::atomic<bool> has_followed = false;
  tg::Future<> future = gate.before({}).finished().map([&] { has_followed = true; }).submit();
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_FALSE(has_followed || future.is_ready());
  gate.open();
  future.get();
  EXPECT_TRUE(has_followed);
}

tg::Future<u32> count_up(WordView z, WordView x, int times) {
  for (int time = 0; time < times; ++time) co_await blend(z, x, 1);
  const Words values = co_await tg::ops::to_vector(z);
  co_return values[0];
}

tg::Future<u32> sum_of(tg::Future<u32> first, tg::Future<u32> second) {
  const u32 one = co_await first;
  co_return one + co_await second;
}

DEVICE_TEST(Composition, CoroutinesAwaitLaunchesOperationsAndOneAnother) {
  WordTensor a = filled(0);
  WordTensor b = filled(0);
  WordTensor x = filled(0);
  EXPECT_EQ(sum_of(count_up(a, x, 3), count_up(b, x, 2)).get(), 13U + 4U);
}

DEVICE_TEST(Composition, WaitingCoroutinesBlockNoThreads) {
  const Gate gate(device());
  const tg::Operation<> shut = gate.before({}).share();
  const int threads = thread_count();
  std::vector<tg::Future<>> futures;
  for (int index = 0; index < 2000; ++index) {
    futures.push_back([](tg::Operation<> work) -> tg::Future<> { co_await work; }(shut));
  }
  EXPECT_FALSE(futures.back().is_ready());
  EXPECT_LE(thread_count(), threads + 4);
  gate.open();
  for (tg::Future<>& future : futures) future.get();
}

DEVICE_TEST(Composition, ResumedCodeMayBlockOnOtherWork) {
  // There are far more coroutines than cores, and none ends before all have resumed.
  const int count = 300;
  std::latch resumed(count);
  const Gate gate(device());
  const tg::Operation<> shut = gate.before({}).share();
  std::vector<tg::Future<Words>> futures;
  for (int index = 0; index < count; ++index) {
    futures.push_back(shut.finished()
                          .map([&] {
                            resumed.arrive_and_wait();
                            return filled(7).to_vector();
                          })
                          .submit());
  }
  gate.open();
  for (tg::Future<Words>& future : futures) EXPECT_EQ(future.get(), Words(4, 7));
}

TEST(Operations, DepthIsLimitedOnlyByMemory) {
  constexpr int depth = 50'000;
  tg::Operation<int> chain = tg::just(0);
  tg::Operation<int> shared = tg::just(0);
  tg::Operation<> nested;
  for (int level = 0; level < depth; ++level) {
    chain = chain.map([](int sum) { return sum + 1; });
    nested = tg::when_all(nested, tg::Operation<>());
    if (level % 5 == 0) shared = shared.map([](int sum) { return sum + 5; }).share();
  }
  EXPECT_EQ(nested.then(chain).sync(), depth);
  EXPECT_EQ(shared.sync(), depth);
}

TEST(Operations, MisuseIsRefused) {
  const auto once = tg::just(WordTensor::zeros(tg::Device::check(), {1}));
  tg::Future<WordTensor> future = once.submit();
  EXPECT_EQ(future.get().size(), 1);
  EXPECT_ERROR(future.get(), "has been taken already");
  EXPECT_ERROR(once.sync(), "runs only once");
  EXPECT_ERROR(tg::Future<>().get(), "this future is empty");

  tg::Operation<> itself;
  itself = tg::Operation<>().then([&] { return itself; }).share();
  EXPECT_ERROR(itself.sync(), "a shared operation needs its own result");
  itself = tg::Operation<>().map([&] { itself.sync(); }).share();
  EXPECT_ERROR(itself.submit().get(), "a shared operation needs its own result");

  WordTensor x = WordTensor::zeros(tg::Device::check(), {1});
  EXPECT_ERROR(tg::ops::on_host(x, [&](auto) { x.to_vector(); }).sync(), "cannot run operations or wait for them");
}

TEST(Operations, AnErrorThatNobodyReadsIsPrinted) {
  testing::internal::CaptureStderr();
  []() -> tg::Future<> {
    throw std::runtime_error("out of cheese");
    co_return;
  }();
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("dropped unread: out of cheese"));
}

}  // namespace
}  // namespace tests
