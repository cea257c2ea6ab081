// What a user is told when the driver, the card or NVRTC lets them down.
#include "backends/cuda/driver.hpp"

#if __has_include(<cuda.h>)
#include <cuda.h>
#endif

#include "backends/cuda/compile.hpp"
#include "backends/cuda/find_nvrtc.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "backends/generators/gpu_code.hpp"
#include "fakes/surroundings.hpp"
#include "runtime/launch/launch.hpp"

namespace tests {
namespace {

namespace cuda = tg::detail::cuda;
using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;

const tg::Kernel fill_ones{"fill", [](tg::Out<float, 1> z) { z.store(1.0f); }};

tg::Launch fill_on(tg::Device device) { return fill_ones(tg::Tensor<float>::zeros(device, {256}).partition({128})); }

/// What two calls of Device::best() print. Both must choose `expected`.
std::string warnings_on_choosing(const std::string& expected) {
  testing::internal::CaptureStderr();
  const std::array chosen{tg::Device::best().name(), tg::Device::best().name()};
  std::string printed = testing::internal::GetCapturedStderr();
  EXPECT_THAT(chosen, testing::Each(expected));
  return printed;
}

std::vector<std::string> cache_entries() { return names_in(std::getenv("TEGULA_CACHE_DIR")); }

class Driver : public WithFakes {};
class Nvrtc : public WithFakes {};

TEST_F(Driver, WithoutOneTheCpuIsChosenQuietly) {
  // The loader stops at the first file of that name, so this hides a real driver too.
  write_file(scratch() / "libcuda.so.1", "");
  if (passed_to_child({{"LD_LIBRARY_PATH", scratch()}})) return;
  EXPECT_THAT(error_of([] { tg::Device::cuda(); }),
              AllOf(HasSubstr("no NVIDIA driver was found"), HasSubstr("libcuda.so.1"),
                    HasSubstr("install one for CUDA 12 or later. To run without a GPU, set TEGULA_DEVICE=cpu")));
  EXPECT_EQ(tg::Device::cuda_count(), 0);
  EXPECT_EQ(warnings_on_choosing("cpu"), "");
}

TEST_F(Driver, OneThatIsTooOldAsksForAnUpgrade) {
  if (passed_to_child({{"FAKE_CUDA_VERSION", "11080"}})) return;
  EXPECT_ERROR(tg::Device::cuda(), "the NVIDIA driver is for CUDA 11.8; upgrade it to one for CUDA 12 or later");
  EXPECT_THAT(warnings_on_choosing("cpu"), HasSubstr("running on the CPU: the NVIDIA driver is for CUDA 11.8"));
}

TEST_F(Driver, OneThatFailsToStartGivesItsCode) {
  if (passed_to_child({{"FAKE_CUDA_INIT", "803"}})) return;
  EXPECT_ERROR(tg::Device::cuda(), "cannot start the NVIDIA driver: unknown error (803)");
  EXPECT_THAT(warnings_on_choosing("cpu"), HasSubstr("running on the CPU: cannot start the NVIDIA driver"));
}

TEST_F(Driver, OneThatAnotherLibraryStartedBeforeAForkSaysSo) {
  if (passed_to_child({{"FAKE_CUDA_INIT", "3"}})) return;
  EXPECT_ERROR(tg::Device::cuda(), "a process made by fork cannot use its parent's CUDA");
}

TEST_F(Driver, OneThatSeesNoCardsIsNoCauseForAWarning) {
  if (passed_to_child({{"FAKE_CUDA_CARDS", ""}})) return;
  EXPECT_ERROR(tg::Device::cuda(), "the driver sees 0 GPUs; check CUDA_VISIBLE_DEVICES");
  EXPECT_EQ(warnings_on_choosing("cpu"), "");
}

TEST_F(Driver, GpusAreNamedByTheirOrdinals) {
  if (passed_to_child({{"FAKE_CUDA_CARDS", "90 80"}})) return;
  EXPECT_EQ(tg::Device::cuda_count(), 2);
  EXPECT_TRUE(tg::Device::named("cuda") == tg::Device::cuda(0));
  EXPECT_EQ(tg::Device::named("cuda:1").description(), "Fake 80");
  EXPECT_TRUE(tg::Device::cuda(1).is_gpu());
  EXPECT_ERROR(tg::Device::named("cuda:2"), "cannot use cuda:2: the driver sees 2 GPUs");
  EXPECT_ERROR(tg::Device::cuda(-1), "cannot use cuda:-1");
  const ScopedVariable chosen("TEGULA_DEVICE", "cuda:1");
  EXPECT_EQ(tg::Device::best().name(), "cuda:1");
}

TEST_F(Driver, AnUnsupportedCardFallsBackWithOneWarning) {
  if (passed_to_child({{"FAKE_CUDA_CARDS", "75"}})) return;
  const std::string reason = error_of([] { tg::Device::cuda(); });
  EXPECT_THAT(reason, HasSubstr("the Fake 75 is sm_75, and Tegula needs sm_80 (Ampere) or later; use a newer card, or "
                                "set TEGULA_DEVICE=cpu"));
  EXPECT_EQ(warnings_on_choosing("cpu"), "tegula: running on the CPU: " + reason + "\n");
  const ScopedVariable chosen("TEGULA_DEVICE", "cuda");
  EXPECT_ERROR(tg::Device::best(), "TEGULA_DEVICE: " + reason);
}

TEST_F(Driver, TheFirstSupportedCardIsBest) {
  if (passed_to_child({{"FAKE_CUDA_CARDS", "75 80 90"}})) return;
  EXPECT_EQ(warnings_on_choosing("cuda:1"), "");
}

TEST_F(Driver, OutOfMemorySaysHowMuchIsFreeAndTheDeviceStaysUsable) {
  if (passed_to_child()) return;
  EXPECT_ERROR(tg::Tensor<float>::zeros(tg::Device::cuda(), {1'000'000}),
               "out of memory on cuda:0: cannot allocate 4000000 bytes, with 524288 of 1048576 free; drop tensors");
  EXPECT_EQ(tg::Tensor<int>::zeros(tg::Device::cuda(), {3}).to_vector(), std::vector(3, 0));
}

TEST_F(Driver, ArgumentsOnDifferentDevicesAreRefused) {
  if (passed_to_child({{"FAKE_CUDA_CARDS", "90 90"}})) return;
  const tg::Kernel copy{"copy", [](tg::Out<int, 1> z, tg::In<int, 1> x) { z.store(x.load_like(z)); }};
  const auto x = tg::Tensor<int>::from(tg::Device::cuda(1), {1, 2}, {2});
  for (const tg::Device device : {tg::Device::check(), tg::Device::cuda(0)}) {
    auto z = tg::Tensor<int>::zeros(device, {2});
    EXPECT_ERROR(copy(z.partition({2}), x).sync(),
                 "argument 2 (In<i32, 1>) is on device cuda:1, but the arguments before it are on " + device.name());
    EXPECT_EQ(z.to_vector(), std::vector(2, 0));
  }
}

TEST_F(Driver, EachArchitectureGetsItsOwnCodeAndLikeCardsShareIt) {
  if (passed_to_child({{"FAKE_CUDA_CARDS", "90 80 90"}})) return;
  // The fake refuses code for another architecture, and an entry from another card.
  for (const int ordinal : {0, 1, 2, 0}) EXPECT_NO_THROW(fill_on(tg::Device::cuda(ordinal)).sync());
  EXPECT_EQ(cuda::compilation_count(), 2);
}

TEST_F(Driver, AStickyErrorFailsAllLaterWorkButNoDestructor) {
  if (passed_to_child({{"FAKE_CUDA_FAULT", "2"}})) return;
  auto z = tg::Tensor<float>::zeros(tg::Device::cuda(), {256});
  const tg::Launch launch = fill_ones(z.partition({128}));
  launch.sync();
  EXPECT_THAT(error_of([&] { launch.sync(); }), AllOf(HasSubstr("kernel \"fill\""), HasSubstr("illegal memory access"),
                                                      HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS")));
  EXPECT_ERROR(launch.sync(), "CUDA_ERROR_ILLEGAL_ADDRESS");
  EXPECT_ERROR(z.to_vector(), "CUDA_ERROR_ILLEGAL_ADDRESS");
  EXPECT_ERROR(tg::Tensor<float>::zeros(tg::Device::cuda(), {1}), "CUDA_ERROR_ILLEGAL_ADDRESS");
}

TEST_F(Driver, AStickyErrorSaysThatTheContextIsLost) {
  if (passed_to_child({{"FAKE_CUDA_FAULT", "1"}})) return;
  const tg::Launch launch = fill_on(tg::Device::cuda());
  EXPECT_ERROR(launch.sync(), "context is lost");
  EXPECT_ERROR(launch.sync(), "context is lost");
}

TEST_F(Nvrtc, WithoutItALaunchSaysHowToInstallIt) {
  if (passed_to_child({{"TEGULA_NVRTC", scratch() / "absent.so"}})) return;
  const tg::Launch launch = fill_on(tg::Device::cuda());
  EXPECT_THAT(error_of([&] { launch.sync(); }), AllOf(HasSubstr("NVRTC, which compiles GPU kernels, was not found"),
                                                      HasSubstr("absent.so"), HasSubstr("Install the CUDA toolkit")));
  EXPECT_THAT(launch.cuda_source("sm_90"), HasSubstr("tegula_fill("));
}

TEST_F(Nvrtc, AnotherLibraryInItsPlaceIsRefused) {
  if (passed_to_child({{"TEGULA_NVRTC", fakes() / "libcuda.so.1"}})) return;
  EXPECT_ERROR(fill_on(tg::Device::cuda()).sync(), "libcuda.so.1 has no function nvrtcVersion");
}

TEST_F(Nvrtc, OneThatIsTooOldIsRefused) {
  if (passed_to_child({{"FAKE_NVRTC_MAJOR", "11"}})) return;
  EXPECT_ERROR(fill_on(tg::Device::cuda()).sync(), "NVRTC 11.99 is too old; install version 12 or 13");
}

TEST_F(Nvrtc, ACardThatItDoesNotKnowAsksForANewerOne) {
  if (passed_to_child({{"FAKE_CUDA_CARDS", "120"}})) return;
  EXPECT_ERROR(fill_on(tg::Device::cuda()).sync(), "\"fill\" for sm_120: NVRTC 12.99 does not know sm_120");
  EXPECT_ERROR(fill_on(tg::Device::cuda()).sync(),
               "latest release of 13, or run `pip install nvidia-cuda-nvrtc --upgrade`");
}

TEST_F(Nvrtc, OneThatIsNewerThanTheDriverSaysWhichToInstall) {
  if (passed_to_child({{"FAKE_NVRTC_MAJOR", "13"}, {"FAKE_CUDA_VERSION", "12040"}})) return;
  const tg::Launch launch = fill_on(tg::Device::cuda());
  const auto advises = AllOf(HasSubstr("NVRTC 13.99"), HasSubstr("driver, which is for CUDA 12.4, cannot load"),
                             HasSubstr("nvidia-cuda-nvrtc-cu12"));
  EXPECT_THAT(error_of([&] { launch.sync(); }), advises);
  const auto foreign = tg::unsafe::ForeignKernel::from_source("void nothing() {}", "nothing");
  auto z = tg::Tensor<float>::zeros(tg::Device::cuda(), {1});
  EXPECT_THAT(error_of([&] { foreign({{1}, {1}}, tg::unsafe::writes(z)).sync(); }), advises);
  EXPECT_EQ(launch.cuda_resources("sm_90").registers, 24) << "a report needs no driver";
}

// No real NVRTC has these versions, or knows sm_900 and sm_910.
TEST_F(Nvrtc, TheNewestThatSuitsTheDriverAndTheCardIsChosen) {
  std::string search = fakes();
  for (const std::string release : {"12 50 80 90 910", "13 50 90 900", "12 60 80 90 900"}) {
    const fs::path folder = scratch() / release;
    fs::create_directory(folder);
    fs::copy_file(fakes() / "libfake-nvrtc.so", folder / ("libnvrtc.so." + release.substr(0, 2)));
    write_file(folder / "release", release);
    search += ":" + folder.string();
  }
  for (const char* driver : {"12040", "13000"}) {
    if (passed_to_child({{"LD_LIBRARY_PATH", search}, {"TEGULA_NVRTC", ""}, {"FAKE_CUDA_VERSION", driver}})) continue;
    const char* const newest = std::getenv("FAKE_CUDA_VERSION") == std::string("13000") ? "13.50" : "12.60";
    EXPECT_EQ(cuda::Nvrtc::get(cuda::Target{90}).version(), newest);
    EXPECT_EQ(cuda::Nvrtc::get(cuda::Target{900}).version(), newest);
    EXPECT_EQ(cuda::Nvrtc::get(cuda::Target{910}).version(), "12.50");
    EXPECT_ERROR(cuda::Nvrtc::get(cuda::Target{920}), std::string("NVRTC ") + newest + " does not know sm_920");
    fill_on(tg::Device::cuda()).sync();
    return;
  }
}

TEST(FetchedNvrtc, IsFoundByProgramsInTheTree) {
  const fs::path fetched =
      fs::path(TEGULA_TESTS_DIR).parent_path() / "build/nvrtc/nvidia/cuda_nvrtc/lib/libnvrtc.so.12";
  if (!fs::exists(fetched)) GTEST_SKIP() << "scripts/setup --fetch-nvrtc has not been run";
  EXPECT_THAT(cuda::nvrtc_paths(12), testing::Contains(fetched.string()));
}

TEST(FetchedNvrtc, AndAnyOtherNotesItsVersionInItsCode) {
  if (!has_nvrtc()) GTEST_SKIP() << "no NVRTC";
  const tg::detail::PreparedLaunch launch = tg::detail::prepare(fill_on(tg::Device::check()));
  EXPECT_EQ(tg::detail::compile_for_gpu(launch.kernel->function(), launch.specialization, {90}).cuda_version(),
            std::stoi(cuda::Nvrtc::get(cuda::Target{90}).version()));
}

TEST_F(Nvrtc, ResourcesComeFromItsReport) {
  if (passed_to_child()) return;
  const tg::KernelResources used = fill_on(tg::Device::check()).cuda_resources("sm_80");
  EXPECT_EQ(used.registers, 24);
  EXPECT_EQ(used.stack_bytes, 8);
  EXPECT_EQ(used.spill_bytes, 12 + 20);
}

/// NVRTC misbehaves as `mood` says for the first launch, and works for the second.
void expect_failure_is_not_cached(const std::string& mood, const std::string& detail) {
  const tg::Launch launch = fill_on(tg::Device::cuda());
  {
    const ScopedVariable setting("FAKE_NVRTC_MOOD", mood);
    EXPECT_THAT([&] { launch.sync(); },
                testing::ThrowsMessage<tg::Error>(
                    AllOf(HasSubstr("NVRTC 12.99"), HasSubstr("\"fill\""), HasSubstr("sm_90"), HasSubstr(detail))));
  }
  EXPECT_THAT(cache_entries(), IsEmpty());
  EXPECT_NO_THROW(launch.sync());
  EXPECT_EQ(cache_entries().size(), 1U);
}

TEST_F(Nvrtc, AFailureIsReportedWithItsLogAndNotCached) {
  if (passed_to_child()) return;
  expect_failure_is_not_cached("failing", "NVRTC_ERROR_COMPILATION\ncatastrophic error: out of ink");
}

TEST_F(Nvrtc, SuccessWithNoOutputIsAFailureAndNotCached) {
  if (passed_to_child()) return;
  expect_failure_is_not_cached("silent", "kernel");
}

TEST(DriverHeader, ConstantsAreThoseOfTheToolkit) {
#if defined(CUDA_VERSION) && CUDA_VERSION >= 12000
  const auto number = [](auto constant) { return static_cast<int>(constant); };
  EXPECT_EQ(cuda::success, number(CUDA_SUCCESS));
  EXPECT_EQ(cuda::error_out_of_memory, number(CUDA_ERROR_OUT_OF_MEMORY));
  EXPECT_EQ(cuda::error_not_initialised, number(CUDA_ERROR_NOT_INITIALIZED));
  EXPECT_EQ(cuda::error_no_device, number(CUDA_ERROR_NO_DEVICE));
  EXPECT_EQ(cuda::attribute_multiprocessor_count, number(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  EXPECT_EQ(cuda::attribute_capability_major, number(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
  EXPECT_EQ(cuda::attribute_capability_minor, number(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  EXPECT_EQ(cuda::entry_attribute_max_dynamic_shared_bytes, number(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
  EXPECT_EQ(number(cuda::stream_non_blocking), number(CU_STREAM_NON_BLOCKING));
  EXPECT_EQ(cuda::tensor_map_l2_promotion_128, number(CU_TENSOR_MAP_L2_PROMOTION_L2_128B));
  EXPECT_EQ(cuda::tensor_map_type(1), number(CU_TENSOR_MAP_DATA_TYPE_UINT8));
  EXPECT_EQ(cuda::tensor_map_type(2), number(CU_TENSOR_MAP_DATA_TYPE_UINT16));
  EXPECT_EQ(cuda::tensor_map_type(4), number(CU_TENSOR_MAP_DATA_TYPE_FLOAT32));
  EXPECT_EQ(cuda::tensor_map_type(8), number(CU_TENSOR_MAP_DATA_TYPE_UINT64));
  EXPECT_EQ(cuda::tensor_map_swizzle(32), number(CU_TENSOR_MAP_SWIZZLE_32B));
  EXPECT_EQ(cuda::tensor_map_swizzle(64), number(CU_TENSOR_MAP_SWIZZLE_64B));
  EXPECT_EQ(cuda::tensor_map_swizzle(128), number(CU_TENSOR_MAP_SWIZZLE_128B));
  EXPECT_EQ(cuda::error_not_ready, number(CUDA_ERROR_NOT_READY));
  EXPECT_EQ(cuda::entry_attribute_static_shared_bytes, number(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES));
  EXPECT_EQ(cuda::stream_per_thread, reinterpret_cast<std::uintptr_t>(CU_STREAM_PER_THREAD));
  EXPECT_EQ(number(cuda::event_disable_timing), number(CU_EVENT_DISABLE_TIMING));
  EXPECT_EQ(number(cuda::host_memory_portable_and_mapped), CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  EXPECT_EQ(cuda::capture_relaxed, number(CU_STREAM_CAPTURE_MODE_RELAXED));
  EXPECT_EQ(cuda::launch_attribute_programmatic, number(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION));
  EXPECT_EQ(cuda::jit_error_log, number(CU_JIT_ERROR_LOG_BUFFER));
  EXPECT_EQ(cuda::jit_error_log_bytes, number(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES));
  EXPECT_EQ(sizeof(cuda::LaunchAttribute), sizeof(CUlaunchAttribute));
  EXPECT_EQ(offsetof(cuda::LaunchAttribute, value), offsetof(CUlaunchAttribute, value));
  EXPECT_EQ(offsetof(cuda::LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs));
  EXPECT_EQ(offsetof(cuda::KernelNodeParameters, context), offsetof(CUDA_KERNEL_NODE_PARAMS, ctx));
#if CUDA_VERSION >= 12030
  EXPECT_EQ(sizeof(cuda::ProgrammaticEdge), sizeof(CUgraphEdgeData));
  EXPECT_EQ(cuda::ProgrammaticEdge().from_port, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
  EXPECT_EQ(cuda::ProgrammaticEdge().type, number(CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC));
#endif
  EXPECT_EQ(sizeof(cuda::TensorMap), sizeof(CUtensorMap));
  EXPECT_GE(alignof(cuda::TensorMap), alignof(CUtensorMap));
  EXPECT_EQ(sizeof(cuda::DevicePointer), sizeof(CUdeviceptr));
  EXPECT_EQ(sizeof(cuda::Result), sizeof(CUresult));
#else
  GTEST_SKIP() << "no cuda.h for CUDA 12 or later";
#endif
}

}  // namespace
}  // namespace tests
