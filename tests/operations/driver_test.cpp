// What only a fake driver can show: which calls are made, several cards, and a context that is lost.
#include <tegula/detail/interop.hpp>

#include "operations/fixture.hpp"
#include "runtime/device/profiler_range.hpp"

namespace tests {
namespace {

class FakeDriver : public WithFakes {};

WordTensor filled(u32 value, int ordinal = 0) {
  return WordTensor::from(tg::Device::cuda(ordinal), Words(4, value), {4});
}

TEST_F(FakeDriver, AStickyErrorFailsEveryLaterFutureWithinASecond) {
  if (passed_to_child({{"FAKE_CUDA_FAULT", "2"}})) return;
  WordTensor z = filled(0);
  const WordTensor x = filled(1);
  tg::Future<> first = blend(z, x, 0).submit();
  tg::Future<> second = blend(z, x, 0).submit();
  const auto start = std::chrono::steady_clock::now();
  tg::Future<> third = [](tg::Launch launch) -> tg::Future<> { co_await launch; }(blend(z, x, 0));
  EXPECT_ERROR(third.get(), "context is lost");
  EXPECT_ERROR(second.get(), "context is lost");
  EXPECT_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(1));
  EXPECT_ERROR(z.to_vector(), "context is lost");
  EXPECT_ERROR(z.device().synchronize(), "context is lost");
}

TEST_F(FakeDriver, HostWorkThatWaitsForALostContextFailsToo) {
  if (passed_to_child({{"FAKE_CUDA_FAULT", "1"}})) return;
  WordTensor z = filled(0);
  const WordTensor x = filled(1);
  const Gate gate(z.device());
  tg::Future<Words> values =
      gate.before({tg::unsafe::writes(z)}).then(blend(z, x, 0)).then(tg::ops::to_vector(z)).submit();
  gate.open();
  EXPECT_ERROR(values.get(), "context is lost");
}

TEST_F(FakeDriver, DependentKernelsAreChainedWithNoEventsBetweenThem) {
  if (passed_to_child()) return;
  std::array t{filled(0), filled(1)};
  const auto run = [&] {
    for (int step = 0; step < 100; ++step) blend(t[step % 2], t[1 - step % 2], 0).submit();
  };
  const long records = fake_count("event records");
  run();
  EXPECT_GE(fake_count("chained launches"), 80);
  EXPECT_LE(fake_count("event records"), records + 1);
  const long chained = fake_count("chained launches");
  t[0].device().set_dependent_launch(false);
  run();
  EXPECT_EQ(fake_count("chained launches"), chained);
  t[0].device().synchronize();
}

TEST_F(FakeDriver, OlderCardsAndBorrowedStreamsGetNoChains) {
  if (passed_to_child({{"FAKE_CUDA_CARDS", "90 80"}})) return;
  for (const int ordinal : {0, 1}) {
    std::array t{filled(0, ordinal), filled(1, ordinal)};
    const tg::Operation<> work = blend(t[0], t[1], 0).then(blend(t[1], t[0], 0));
    (ordinal == 0 ? work.on(tg::unsafe::borrow_stream(t[0].device(), nullptr)) : work.then(work.capture().replay()))
        .sync();
  }
  EXPECT_EQ(fake_count("chained launches") + fake_count("chained edges"), 0);
}

TEST_F(FakeDriver, OnALentStreamEachCallIsAChainWithOneEvent) {
  if (passed_to_child()) return;
  std::array t{filled(0), filled(1)};
  const tg::Operation<> work = blend(t[0], t[1], 0).then(blend(t[1], t[0], 0)).then(blend(t[0], t[1], 0));
  const auto call = [&] {
    tg::detail::interop::run_on_stream(t[0].device(), nullptr, false, [&] { return node_of(work); });
  };
  for (int warm_up = 0; warm_up < 16; ++warm_up) call();
  const long records = fake_count("event records"), chained = fake_count("chained launches");
  for (int timed = 0; timed < 5; ++timed) call();
  EXPECT_EQ(fake_count("chained launches") - chained, 2 * 5);
  EXPECT_EQ(fake_count("event records") - records, 5);
  t[0].device().synchronize();
}

TEST_F(FakeDriver, AGraphIsChainedAndUpdatedInPlace) {
  if (passed_to_child()) return;
  std::array t{filled(0), filled(0)};
  const tg::Variable<u32> number(1);
  const tg::Graph<> graph =
      tg::sequence({blend(t[0], t[1], number), blend(t[1], t[0], 0), blend(t[0], t[1], 0)}).capture();
  number.set(2);
  graph.replay().sync();
  EXPECT_EQ(t[0].to_vector(), Words(4, 8));
  EXPECT_EQ(fake_count("chained edges"), 2);
  EXPECT_EQ(fake_count("graphs"), 1);
}

TEST_F(FakeDriver, WorkIsOrderedAcrossCards) {
  if (passed_to_child({{"FAKE_CUDA_CARDS", "90 80"}})) return;
  std::array here{filled(0, 0), filled(1, 0)};
  std::array there{filled(0, 1), filled(0, 1)};
  const tg::Stream stream(tg::Device::cuda(1));
  const tg::Operation<> round = tg::sequence({blend(here[0], here[1], 0), tg::ops::copy(there[1], here[0]),
                                              blend(there[0], there[1], 0), tg::ops::copy(here[1], there[0])});
  round.then(round.on(stream)).then(round).submit();
  EXPECT_EQ(here[1].to_vector(), Words(4, 40));
  EXPECT_ERROR(round.capture(), "A graph has one device");
}

TEST_F(FakeDriver, CachedMemoryGoesBackAfterItsLastUse) {
  if (passed_to_child()) return;
  WordTensor z = filled(0);
  z.device().release_cached_memory();
  const long bytes = fake_count("bytes");
  blend(z, filled(5), 0).submit();
  EXPECT_GT(fake_count("bytes"), bytes);
  z.device().release_cached_memory();
  EXPECT_EQ(fake_count("bytes"), bytes);
  EXPECT_EQ(z.to_vector(), Words(4, 5));
}

TEST_F(FakeDriver, ABlockOutlivesWorkOnBytesPastItsLastTensor) {
  if (passed_to_child()) return;
  const tg::Device device = tg::Device::cuda();
  const tg::Future<> early = tg::ops::fill(tg::ops::empty<u32>(device, {128}).sync().slice(0, 64, 128), 1).submit();
  device.set_memory_limit(device.memory_stats().cached);
  tg::ops::empty<u32>(device, {4}).sync();
  device.release_cached_memory();
  EXPECT_EQ(fake_count("commands pending"), 0);
}

TEST_F(FakeDriver, AnotherLibrarysCaptureIsLeftAlone) {
  if (passed_to_child()) return;
  WordTensor z = filled(0);
  void* handle = nullptr;
  driver_function<int(void**, int)>("cuDevicePrimaryCtxRetain")(&handle, 0);
  driver_function<int(void*)>("cuCtxPushCurrent_v2")(handle);
  driver_function<int(void**, unsigned)>("cuStreamCreate")(&handle, 1);
  driver_function<int(void*, int)>("cuStreamBeginCapture_v2")(handle, 0);
  blend(z, filled(2), 0).submit();
  EXPECT_EQ(tg::ops::to_vector(z).submit().get(), Words(4, 2));
  EXPECT_ERROR(blend(z, filled(2), 0).sync(tg::unsafe::borrow_stream(z.device(), handle)), "its owner is capturing it");
}

TEST_F(FakeDriver, AProfilerSeesRangesNamedAfterKernels) {
  if (!tg::detail::ProfilerRange::is_built_in()) GTEST_SKIP() << "built without NVTX's header";
  const fs::path profiler = fakes() / "libfake-nvtx.so";
  if (passed_to_child({{"NVTX_INJECTION64_PATH", profiler}})) return;
  blend(filled(0).view(), filled(1), 0).sync();
  const auto ranges = reinterpret_cast<const char* (*)()>(dlsym(dlopen(profiler.c_str(), RTLD_NOW), "fakeRanges"));
  EXPECT_STREQ(ranges(), "<copy><copy><blend>");
}

}  // namespace
}  // namespace tests
