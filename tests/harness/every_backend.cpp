#include <sstream>

#include "backends/tileir/assembler.hpp"
#include "harness/harness.hpp"
#include "simulator/device.hpp"
#include "support/system.hpp"
#include "threads/device.hpp"

namespace tests {
namespace {

/// A test's later launches mostly vary its first ones, so NVRTC sees them only if targets are named.
constexpr int launches_compiled_by_default = 2;
int launches_in_this_test = 0;

}  // namespace

bool has_tileiras() { return tg::detail::tileir::Assembler::is_present(); }

tg::Device OnEveryBackend::device() {
  if (is_vulkan()) return tg::Device::vulkan(vulkan_ordinal());
  if (GetParam().starts_with("threads_wa")) return threads::device(GetParam().substr(GetParam().find('_') + 1));
  if (is_thread_ir()) return threads::device("sm" + GetParam().substr(GetParam().find('_')));
  if (GetParam().starts_with("tilesim_")) return simulator::device("sm" + GetParam().substr(GetParam().find('_')));
  return GetParam() == "tilesim" ? simulator::device()
                                 : tg::Device::named(GetParam() == "nvrtc" ? "check" : GetParam());
}

void OnEveryBackend::SetUp() {
  launches_in_this_test = 0;
  if ((GetParam() == "cuda" || GetParam() == "tileir") && tg::Device::cuda_count() == 0) GTEST_SKIP() << "no GPU";
  if (GetParam() == "tileir" && !has_tileiras() && !tg::detail::environment("TEGULA_BUNDLES"))
    GTEST_SKIP() << "no tileiras and no bundle";
  if (is_vulkan() && !why_no_vulkan().empty()) GTEST_SKIP() << why_no_vulkan();
  if (GetParam() == "nvrtc" && !has_nvrtc()) GTEST_SKIP() << "no NVRTC";
}

void OnEveryBackend::expect_to_compile(const tg::Launch& launch) {
  const bool is_early = ++launches_in_this_test <= launches_compiled_by_default;
  std::istringstream targets(tg::detail::environment("TEGULA_TEST_TARGETS").value_or(is_early ? "sm_90" : ""));
  for (std::string target; targets >> target;) {
    // C75xx are ptxas's remarks that it has serialised wgmma or ignored setmaxnreg.
    EXPECT_THAT(launch.cuda_resources(target).log, testing::Not(testing::ContainsRegex("warning|C75")));
  }
}

void OnEveryBackend::run(const tg::Launch& launch, Tolerance tolerance) {
  if (GetParam() == "nvrtc") expect_to_compile(launch);
  if (device() == tg::Device::check()) return launch.sync();
  const tg::Launch reference = copy_to(tg::Device::check(), launch);
  launch.sync();
  reference.sync();
  EXPECT_TRUE(buffers_agree(launch, reference, tolerance));
}

}  // namespace tests
