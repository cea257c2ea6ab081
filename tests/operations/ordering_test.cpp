// Conflicting work is ordered, other work overlaps, and memory outlives its last use.
#include "operations/fixture.hpp"

namespace tests {
namespace {

using tg::unsafe::reads;
using tg::unsafe::writes;

SUITE_ON_EVERY_DEVICE(Ordering);

DEVICE_TEST(Ordering, AReadFollowsAWriteOnAnotherStream) {
  const tg::Stream first(device());
  const tg::Stream second(device());
  WordTensor y = filled(0);
  WordTensor z = filled(0);
  const WordTensor x = filled(5);
  const Gate gate(device());
  gate.before({}).then(blend(y, x, 0)).submit(first);
  const tg::Future<> reader = blend(z, y, 1).submit(second);
  EXPECT_FALSE(reader.is_ready() || first.is_idle() || second.is_idle());
  gate.open();
  EXPECT_EQ(z.to_vector(), Words(4, 6));
  second.synchronize();
  EXPECT_TRUE(first.is_idle() && second.is_idle());
}

DEVICE_TEST(Ordering, AWriteFollowsEveryEarlierRead) {
  WordTensor x = filled(5);
  std::vector<WordTensor> results;
  for (int index = 0; index < 4; ++index) results.push_back(filled(0));
  const Gate gate(device());
  for (WordTensor& z : results) gate.before({}).then(blend(z, x, 0)).submit(tg::Stream(device()));
  const tg::Future<> writer = tg::ops::fill(x, 9).submit();
  gate.open();
  writer.wait();
  for (const WordTensor& z : results) EXPECT_EQ(z.to_vector(), Words(4, 5));
}

DEVICE_TEST(Ordering, OnlyBytesThatAreSharedHoldWorkUp) {
  WordTensor z = filled(0, 12);
  const WordTensor x = filled(1);
  const std::vector<WordView> parts = z.split(0, 3);
  const Gate gate(device());
  gate.before({writes(z.slice(0, 4, 8)), reads(x)}).submit();
  const tg::Future<> held = blend(z.slice(0, 7, 11), x, 0).submit();
  blend(parts[0], x, 1).sync();
  EXPECT_EQ(parts[0].to_vector(), Words(4, 2));
  EXPECT_FALSE(held.is_ready());
  gate.open();
  EXPECT_EQ(z.to_vector(), (Words{2, 2, 2, 2, 0, 0, 0, 1, 1, 1, 1, 0}));
}

DEVICE_TEST(Ordering, AFutureDoesNotWaitForLaterWorkOnItsStream) {
  const tg::Stream stream(device());
  WordTensor z = filled(0);
  const WordTensor x = filled(1);
  const Gate gate(device());
  tg::Future<> early = blend(z, x, 0).submit(stream);
  gate.before({}).submit(stream);
  early.get();
  EXPECT_EQ(z.to_vector(), Words(4, 1));
  EXPECT_FALSE(stream.is_idle());
}

DEVICE_TEST(Ordering, HostWorkIsOrderedAmongCopiesAndKernels) {
  WordTensor host = WordTensor::pinned(device(), {4});
  WordTensor x = filled(0);
  WordTensor z = filled(0);
  Words seen;
  for (u32 round = 1; round <= 3; ++round) {
    tg::ops::on_host(host, [round](std::span<u32> values) { std::fill(values.begin(), values.end(), round); }).submit();
    tg::ops::copy(x, host).submit();
    blend(z, x, 0).submit();
    tg::ops::copy(host, z).submit();
    tg::ops::on_host(std::as_const(host), [&](std::span<const u32> values) { seen.push_back(values[3]); }).submit();
  }
  host.device().synchronize();
  EXPECT_EQ(seen, (Words{1, 5, 18}));
}

/// Owns its frame, as another library's task type may.
struct Task {
  struct promise_type {
    Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() {}
  };
  std::coroutine_handle<promise_type> frame;
};

tg::Operation<> gated_launch(const Gate& gate) {
  WordTensor z = OnEveryDevice::filled(1);
  return gate.before({writes(z)}).then(blend(z, OnEveryDevice::filled(2), 3));
}

Task await_and_complain(tg::Operation<> work) {
  co_await work;
  ADD_FAILURE() << "a coroutine was resumed after it had been destroyed";
}

DEVICE_TEST(Ordering, WorkThatWasDroppedDoesNotTouchLaterTensors) {
  const std::vector<std::function<void(const Gate&)>> ways_to_drop{
      [](const Gate& gate) { gated_launch(gate).submit(); },
      [](const Gate& gate) {
        const auto throws = gated_launch(gate).map([] { throw tg::Error("dropped"); });
        EXPECT_ERROR(throws.submit(), "dropped");
      },
      [](const Gate& gate) { await_and_complain(gated_launch(gate)).frame.destroy(); }};
  for (const auto& drop : ways_to_drop) {
    const Gate gate(device());
    drop(gate);
    std::vector<WordTensor> later;
    // With no room to grow, the pool must hand out the blocks that are still in use.
    const tg::MemoryStats stats = device().memory_stats();
    if (device().is_gpu()) device().set_memory_limit(stats.in_use + stats.cached);
    for (std::size_t count = device().is_gpu() ? std::min<std::size_t>(stats.cached / 512, 64) : 8; count > 0;
         --count) {
      later.push_back(tg::ops::empty<u32>(device(), {4}).sync());
      tg::ops::fill(later.back(), 7).submit();
    }
    device().set_memory_limit(SIZE_MAX);
    gate.open();
    for (const WordTensor& tensor : later) tensor.to_vector();
    device().synchronize();
    for (const WordTensor& tensor : later) EXPECT_EQ(tensor.to_vector(), Words(4, 7));
  }
}

DEVICE_TEST(Ordering, ALazyCopyKeepsItsTensorsAndItsVector) {
  WordTensor z = filled(0);
  const auto upload = tg::ops::from(device(), Words{1, 2, 3, 4}, {4});
  const tg::Operation<> copy = tg::ops::copy(z, filled(8));
  const WordTensor intruder = filled(9);
  copy.sync();
  EXPECT_EQ(z.to_vector(), Words(4, 8));
  EXPECT_EQ(upload.sync().to_vector(), (Words{1, 2, 3, 4}));
}

DEVICE_TEST(Ordering, ABorrowedOwnerIsDroppedOnlyAfterTheLastUse) {
  WordTensor z = filled(0);
  auto owner = std::make_shared<WordTensor>(filled(6));
  const std::weak_ptr<WordTensor> watch = owner;
  const Gate gate(device());
  u32* const address = tg::unsafe::data(*owner);
  gate.before({writes(z)}).then(blend(z, tg::unsafe::borrow(device(), address, 4, std::move(owner)), 1)).submit();
  EXPECT_FALSE(watch.expired());
  gate.open();
  EXPECT_TRUE(eventually([&] { return watch.expired(); }));
  EXPECT_EQ(z.to_vector(), Words(4, 7));
}

DEVICE_TEST(Ordering, AnOwnerMayBeOnlyADeleterWhichWaitsForTheDevice) {
  WordTensor z = filled(0);
  WordTensor x = filled(6);
  std::atomic<bool> is_deleted = false;
  std::shared_ptr<const void> owner(nullptr, [&](const void*) {
    device().synchronize();
    is_deleted = true;
  });
  const Gate gate(device());
  gate.before({writes(z)}).submit();
  blend(z, tg::unsafe::borrow(device(), tg::unsafe::data(x), 4, std::move(owner)), 1).submit();
  EXPECT_FALSE(is_deleted);
  gate.open();
  EXPECT_TRUE(eventually([&] { return is_deleted.load(); }));
}

DEVICE_TEST(Ordering, SynchronizeCoversACopyToPageableMemory) {
  const tg::Stream stream(device());
  for (u32 round = 1; round < 10; ++round) {
    Words landed(4);
    tg::ops::copy(tg::unsafe::borrow(tg::Device::check(), landed.data(), 4, nullptr), filled(round)).submit(stream);
    round % 2 == 0 ? stream.synchronize() : device().synchronize();
    EXPECT_EQ(landed, Words(4, round));
  }
}

DEVICE_TEST(Ordering, HostFunctionsThatOnlyReadRunSideBySide) {
  WordTensor host = WordTensor::pinned(device(), {4});
  std::atomic<int> inside = 0;
  const auto meet = tg::ops::on_host(host, [&](std::span<const u32>) {
    ++inside;
    EXPECT_TRUE(eventually([&] { return inside == 2; }));
  });
  tg::when_all(meet, meet).sync();
}

DEVICE_TEST(Ordering, DependentLaunchChangesNoResult) {
  const auto run = [](bool is_on, bool is_graph) {
    device().set_dependent_launch(is_on);
    const std::size_t count = is_fake() || !device().is_gpu() ? 32 : 1 << 18;
    std::array tensors{filled(1, count), filled(2, count), filled(3, count), filled(4, count)};
    std::vector<tg::Operation<>> steps;
    // Each step's input was written by the last step, by an earlier one of the chain, or by none.
    for (u32 step = 0; step < 120; ++step)
      steps.push_back(blend(tensors[step / 2 % 3], tensors[step % 5 == 0 ? 3 : (step / 2 + 1 + step % 2) % 3], step));
    const tg::Operation<> work = tg::sequence(steps);
    (is_graph ? work.capture().replay() : work).sync();
    return tensors[0].to_vector();
  };
  const Words expected = run(false, false);
  EXPECT_TRUE(run(false, true) == expected);
  EXPECT_TRUE(run(true, true) == expected);
  EXPECT_TRUE(run(true, false) == expected);
}

DEVICE_TEST(Ordering, ThePoolHasALimitAndStatistics) {
  device().synchronize();
  device().release_cached_memory();
  const tg::MemoryStats before = device().memory_stats();
  EXPECT_EQ(before.cached, 0U);
  device().set_memory_limit(before.in_use + 10240);
  for (int round = 0; round < 3; ++round) {
    const WordTensor first = filled(0, 2048);
    EXPECT_EQ(device().memory_stats().in_use, before.in_use + 8192);
    EXPECT_ERROR(filled(0, 1024),
                 "cannot allocate 4096 bytes, with " + std::to_string(before.in_use + 8192) + " in use and a limit");
  }
  const tg::MemoryStats after = device().memory_stats();
  EXPECT_EQ(after.allocations, before.allocations + 3);
  EXPECT_EQ(after.reuses, before.reuses + (device().is_gpu() ? 2 : 0));
  EXPECT_GE(after.peak, before.in_use + 8192);
  EXPECT_EQ(filled(3, 1024).to_vector(), Words(1024, 3)) << "the cache must give way";
  device().set_memory_limit(SIZE_MAX);
}

}  // namespace
}  // namespace tests
