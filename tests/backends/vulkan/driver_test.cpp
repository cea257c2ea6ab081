// What only the Vulkan device does: its arguments, dispatches, memory and reports, and how it ends.
#include <sys/stat.h>

#include <set>
#include <thread>

#include "backends/vulkan/driver/vulkan_backend.hpp"
#include "bench/harness/gpu.hpp"
#include "fakes/surroundings.hpp"
#include "harness/array.hpp"

namespace tests {
namespace {

namespace vulkan = tg::detail::vulkan;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

class VulkanDriver : public OnEveryBackend {
 protected:
  static vulkan::Gpu& gpu() { return static_cast<vulkan::DriverBackend&>(tg::detail::Backend::of(device())).gpu(); }
};
INSTANTIATE_TEST_SUITE_P(On, VulkanDriver, testing::Values("vulkan"),
                         [](const auto& instance) { return instance.param; });

const tg::Kernel count_up{"count_up", [](tg::Out<int, 1> x) { x.store(x.load() + 1); }};

TEST_P(VulkanDriver, ASoftwareDriverIsUsedOnlyByName) {
  const ScopedVariable unnamed("TEGULA_DEVICE", "");
  EXPECT_EQ(tg::Device::named(device().name()), device());
  EXPECT_EQ(tg::Device::best().is_gpu(), tg::Device::cuda_count() > 0 || !vulkan::is_software(0));
  EXPECT_ERROR(tg::Device::vulkan(tg::Device::vulkan_count()), "Vulkan sees");
}

TEST_P(VulkanDriver, ADeviceThatLacksSomethingIsRefusedByName) {
  vulkan::PhysicalDevice old = gpu().physical;
  old.properties.apiVersion = VK_API_VERSION_1_2;
  EXPECT_ERROR(vulkan::open_with_features(gpu().vk, old, "old"), "its driver is for Vulkan 1.2");
  vulkan::Functions bare = gpu().vk;
  bare.GetPhysicalDeviceFeatures2 = [](VkPhysicalDevice, VkPhysicalDeviceFeatures2*) {};
  EXPECT_ERROR(vulkan::open_with_features(bare, gpu().physical, "bare"), "it lacks shaderInt64, shaderInt16");
}

TEST_P(VulkanDriver, ArgumentsMayOutgrowPushConstants) {
  using In = tg::In<int, 6>;
  const tg::Kernel kernel{"many", [](tg::Out<int, 6> z, In a, In b, In c, In d, In e, In f, tg::Scalar<int> last) {
                            z.store(a.load_like(z) + b.load_like(z) + c.load_like(z) + d.load_like(z) + e.load_like(z) +
                                    f.load_like(z) + last);
                          }};
  const tg::Shape shape{3, 3, 3, 3, 3, 3}, tile{2, 2, 2, 2, 2, 2};
  const auto x = Array<int>(device(), shape, counting(729), Arrangement::strided).view();
  const Array<int> first(device(), shape), second(device(), shape);
  // In one graph, the two are independent but for the place of their arguments.
  tg::when_all(kernel(first.partition(tile), x, x, x, x, x, x, 1), kernel(second.partition(tile), x, x, x, x, x, x, 2))
      .capture()
      .replay()
      .sync();
  Numbers expected = counting(729);
  for (double& number : expected) number = 6 * number + 1;
  EXPECT_EQ(first.values(), expected);
  for (double& number : expected) ++number;
  EXPECT_EQ(second.values(), expected);
}

TEST_P(VulkanDriver, AGridMayTakeSeveralDispatches) {
  auto x = tg::Tensor<int>::zeros(device(), {70000});
  count_up(x.partition({1})).sync();
  EXPECT_THAT(x.to_vector(), Each(1));
}

TEST_P(VulkanDriver, WhatSharedMemoryCannotHoldSpillsAndExplainSaysSo) {
  const tg::Kernel kernel{"flip", [](tg::Out<double, 1> z, tg::In<double, 1> x) {
                            const auto tile = x.load_like(z);
                            z.store(tg::take_along_axis(tile, (tg::iota(8704) * 7 + 3) % 8704, 0));
                          }};
  const Array<double> x(device(), {3 * 8704}, counting(3 * 8704)), z(device(), {3 * 8704});
  const tg::Launch launch = kernel(z.partition({8704}), x.view());
  EXPECT_THAT(launch.explain(), HasSubstr("do not fit in shared memory"));
  run(launch);
}

TEST_P(VulkanDriver, AFillMayStartAndEndInsideAWord) {
  for (int first = 0; first < 4; ++first) {
    for (const int count : {1, 2, 3, 6, 9}) {
      auto bytes = tg::Tensor<std::uint8_t>::zeros(device(), {16});
      auto halves = tg::Tensor<std::uint16_t>::zeros(device(), {16});
      tg::ops::fill(bytes.slice(0, first, first + count), 0xab).sync();
      tg::ops::fill(halves.slice(0, first, first + count), 0xcdef).sync();
      const auto filled_bytes = bytes.to_vector();
      const auto filled_halves = halves.to_vector();
      for (int at = 0; at < 16; ++at) {
        const bool is_inside = at >= first && at < first + count;
        ASSERT_EQ(filled_bytes[at], is_inside ? 0xab : 0) << first << ' ' << count;
        ASSERT_EQ(filled_halves[at], is_inside ? 0xcdef : 0) << first << ' ' << count;
      }
    }
  }
}

TEST_P(VulkanDriver, ThereMayBeMoreTensorsThanADriverHasAllocations) {
  vulkan::Arena arena(gpu(), false);
  std::vector<std::byte*> blocks(5000);
  for (std::byte*& block : blocks) block = arena.take(1000);
  EXPECT_EQ(arena.find(blocks.front(), 1).buffer, arena.find(blocks.back(), 1).buffer);
  EXPECT_EQ(std::set(blocks.begin(), blocks.end()).size(), blocks.size());
  for (const int index : {1, 3, 2}) arena.free(blocks[index]);
  EXPECT_EQ(arena.take(3000), blocks[1]);
  blocks.erase(blocks.begin() + 2, blocks.begin() + 4);
  for (std::byte* block : blocks) arena.free(block);
  EXPECT_EQ(arena.find(blocks[0], 1).buffer, nullptr);
}

TEST_P(VulkanDriver, ForeignWorkIsRefused) {
  auto x = tg::Tensor<int>::zeros(device(), {4});
  EXPECT_ERROR(tg::unsafe::external("theirs", device(), {tg::unsafe::writes(x)}, [](void*) {}).sync(),
               "Vulkan has no stream to give");
}

TEST_P(VulkanDriver, ALongLoopRunsToItsEndOrFails) {
  const tg::Kernel kernel{"long", [](tg::Out<std::uint32_t, 1> x, tg::Scalar<int> turns) {
                            auto value = x.load();
                            for (auto i : tg::range(turns)) value = value * 3U + tg::cast<std::uint32_t>(i);
                            x.store(value);
                          }};
  auto x = tg::Tensor<std::uint32_t>::zeros(device(), {1});
  run(kernel(x.partition({1}), 60000));
  try {
    run(kernel(x.partition({1}), 70000));
  } catch (const tg::Error& error) {
    EXPECT_TRUE(is_software_vulkan());
    EXPECT_THAT(error.what(), HasSubstr("lavapipe ended its loops"));
  }
}

TEST_P(VulkanDriver, AReplayInFlightKeepsItsValuesAndOutlivesItsGraph) {
  const tg::Kernel append{"append", [](tg::Out<int, 1> x, tg::Scalar<int> digit) { x.store(x.load() * 10 + digit); }};
  auto x = tg::Tensor<int>::zeros(device(), {20000});
  {
    tg::Variable<int> digit(0);
    const auto graph = append(x.partition({1}), digit).capture();
    for (const int value : {1, 2, 2, 3}) {
      digit.set(value);
      graph.replay().submit();
    }
  }
  EXPECT_THAT(x.to_vector(), Each(1223));
}

TEST_P(VulkanDriver, TheBenchmarksTellALongCopyFromAShortOne) {
  const bench::Gpu timer(device());
  constexpr i64 bytes = 64 << 20;
  const auto to = tg::Tensor<std::uint8_t>::zeros(device(), {bytes}),
             from = tg::Tensor<std::uint8_t>::zeros(device(), {bytes});
  timer.poison(bench::address_of(from), bytes);
  const auto copy = [&](i64 count) { return timer.copy(bench::address_of(to), bench::address_of(from), count); };
  const bench::Timings seconds = timer.compare(copy(bytes), copy(4), 3);
  EXPECT_GT(bench::median(seconds.ours), 2 * bench::median(seconds.theirs));
  EXPECT_THAT(to.slice(0, bytes - 2, bytes).to_vector(), Each(0xff));
}

TEST_P(VulkanDriver, LinesPastTheLimitAreCounted) {
  const tg::Kernel kernel{"talk", [](tg::Out<int, 1> x) { tg::print("x", x.load()); }};
  auto x = tg::Tensor<int>::zeros(device(), {16400});
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  kernel(x.partition({100})).sync();
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("16 more printed lines were dropped"));
  EXPECT_EQ(std::ranges::count(testing::internal::GetCapturedStdout(), '\n'), 16384);
}

TEST_P(VulkanDriver, ASecondProcessFindsThePipelineOnDiskAndEachIsToldOfFlushing) {
  if (is_child()) {
    auto x = tg::Tensor<int>::zeros(device(), {4});
    count_up(x.partition({4})).sync();
    EXPECT_THAT(x.to_vector(), Each(1));
    count_up(x.partition({4})).submit();  // the exit must wait for it
    return;
  }
  const ScratchFolder cache;
  std::vector<ino_t> files;
  for (int process = 0; process < 2; ++process) {
    const Child child({{"TEGULA_CACHE_DIR", cache.path()}});
    child.expect_pass();
    EXPECT_EQ(child.output().find("may take subnormal") != std::string::npos,
              flushes_subnormals(device(), tg::DType::f32) || flushes_subnormals(device(), tg::DType::f64));
    for (const auto& entry : fs::directory_iterator(cache.path())) {
      struct stat status {};
      ASSERT_EQ(stat(entry.path().c_str(), &status), 0);
      files.push_back(status.st_ino);
    }
  }
  ASSERT_EQ(files.size(), 2U);
  EXPECT_EQ(files[0], files[1]) << "it was stored again";
}

TEST_P(VulkanDriver, ALostDeviceIsAnErrorAndNoHang) {
  if (!is_child()) return Child({}).expect_pass();
  auto x = tg::Tensor<int>::zeros(device(), {4});
  count_up(x.partition({4})).sync();
  // The driver answers so once its watchdog has ended a kernel.
  gpu().vk.WaitSemaphores = [](VkDevice handle, const VkSemaphoreWaitInfo* info, std::uint64_t) {
    vulkan::Library::get().vk.WaitSemaphores(handle, info, UINT64_MAX);
    return VK_ERROR_DEVICE_LOST;
  };
  EXPECT_ERROR(count_up(x.partition({4})).sync(), "the Vulkan device is lost");
  EXPECT_ERROR(x.to_vector(), "the Vulkan device is lost");
  EXPECT_ERROR(device().synchronize(), "the Vulkan device is lost");
}

TEST_P(VulkanDriver, ALossThatOnlyASubmissionReportsFailsTheStepThatWasEnded) {
  if (!is_child()) return Child({}).expect_pass();
  auto x = tg::Tensor<int>::zeros(device(), {4});
  count_up(x.partition({4})).sync();
  gpu().vk.WaitSemaphores = [](VkDevice handle, const VkSemaphoreWaitInfo* info, std::uint64_t) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1100));
    gpu().vk.QueueSubmit = [](VkQueue, std::uint32_t, const VkSubmitInfo*, VkFence) { return VK_ERROR_DEVICE_LOST; };
    return vulkan::Library::get().vk.WaitSemaphores(handle, info, UINT64_MAX);
  };
  EXPECT_ERROR(count_up(x.partition({4})).sync(), "the Vulkan device is lost");
}

TEST_P(VulkanDriver, ALongGraphTakesSeveralSubmissionsAndStillReportsAnEarlyFailure) {
  if (!is_child()) return Child({}).expect_pass();
  const tg::Kernel is_even{"is_even", [](tg::Out<int, 1> x) { tg::assert_that(x.load() % 2 == 0, "it is odd"); }};
  auto x = tg::Tensor<int>::zeros(device(), {4});
  std::vector<tg::Operation<>> steps(101, count_up(x.partition({4})));
  steps.insert(steps.begin(), is_even(x.partition({4})));
  auto graph = tg::sequence(steps).capture();
  static int submissions = 0;
  gpu().vk.QueueSubmit = [](VkQueue queue, std::uint32_t count, const VkSubmitInfo* info, VkFence fence) {
    return ++submissions, vulkan::Library::get().vk.QueueSubmit(queue, count, info, fence);
  };
  graph.replay().sync();
  EXPECT_GE(submissions, 4);
  EXPECT_THAT(x.to_vector(), Each(101));
  EXPECT_ERROR(graph.replay().sync(), "it is odd");
}

TEST_P(VulkanDriver, AllocationsStopShortOfTheHeapThoughTheDriverWouldGoOn) {
  if (!is_child()) return Child({}).expect_pass();
  gpu().vk.GetPhysicalDeviceMemoryProperties = [](VkPhysicalDevice handle, VkPhysicalDeviceMemoryProperties* memory) {
    vulkan::Library::get().vk.GetPhysicalDeviceMemoryProperties(handle, memory);
    for (VkMemoryHeap& heap : memory->memoryHeaps) heap.size = 100 << 20;
  };
  vulkan::Arena small(gpu(), false);
  std::byte* const first = small.take(60 << 20);
  EXPECT_EQ(small.allocate(60 << 20), nullptr);
  small.free(first);
  small.free(small.take(60 << 20));
}

TEST_P(VulkanDriver, TheChildOfAForkGetsAnError) {
  auto x = tg::Tensor<int>::zeros(device(), {4});
  count_up(x.partition({4})).submit();
  const pid_t child = fork();
  if (child == 0)
    _exit(error_of([&] { count_up(x.partition({4})).sync(); }).find("made by fork") == std::string::npos ? 1 : 0);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(x.to_vector(), ElementsAre(1, 1, 1, 1));
}

}  // namespace
}  // namespace tests
