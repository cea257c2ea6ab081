// What every test shares: the fixture that runs one body on each back end, and checks on errors and values.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <tegula/tegula.hpp>
#include <vector>

namespace tg = tegula;

namespace tests {

using i64 = std::int64_t;
using Numbers = std::vector<double>;

inline constexpr float infinity = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

bool has_nvrtc();
bool has_tileiras();
/// The device that TEGULA_TEST_VULKAN numbers, or else the first.
int vulkan_ordinal();
bool is_software_vulkan();
/// Why the tests on `vulkan` are skipped, or nothing. A software driver is slow, so it needs TEGULA_TEST_VULKAN.
std::string why_no_vulkan();
/// Whether TEGULA_LONG_TESTS is set, as by `make test-long`.
bool runs_long_tests();
/// Whether its arithmetic of that type takes subnormal numbers for zero, as some Vulkan drivers' does.
bool flushes_subnormals(tg::Device device, tg::DType dtype);

/// Two numbers agree if they are within `absolute + relative * |expected|`, or equal, or both NaN.
struct Tolerance {
  double relative = 0;
  double absolute = 0;

  bool accepts(double actual, double expected) const;
};

testing::AssertionResult agree(const Numbers& actual, const Numbers& expected, Tolerance tolerance = {});

/// The message of the tg::Error that `action` throws. Anything else, an InternalError too, fails the test.
std::string error_of(const std::function<void()>& action);
#define EXPECT_ERROR(expression, part) \
  EXPECT_THAT(tests::error_of([&] { static_cast<void>(expression); }), testing::HasSubstr(part))

/// Seeded, and uniform between the two ends.
Numbers random_numbers(i64 count, int seed, double low = -1, double high = 1);
Numbers random_integers(i64 count, int seed, int low, int high);

#define TEGULA_EVERY_BACKEND "check", "nvrtc", "cpu", "cuda", "threads_90", "threads_80", "tilesim", "tileir", "vulkan"

/// Each test runs once for each of those. `check` interprets. `nvrtc` also compiles kernels for sm_90, or for
/// the cards in TEGULA_TEST_TARGETS, and needs no GPU. `threads_90` and `threads_80` interpret what the GPU compiler
/// makes for those cards, and `tilesim` simulates Tile IR. All but the first two run again on a copy on `check`, and
/// compare every byte of the buffers.
class OnEveryBackend : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  static tg::Device device();
  static bool is_thread_ir() { return GetParam().starts_with("threads"); }
  static bool is_tile_ir() { return GetParam().starts_with("tile"); }
  static bool is_vulkan() { return GetParam() == "vulkan"; }
  static void expect_to_compile(const tg::Launch& launch);
  /// `tolerance` is for the comparison between back ends.
  static void run(const tg::Launch& launch, Tolerance tolerance = {});
};

#define SUITE_ON_EVERY_BACKEND(Suite)                                        \
  class Suite : public tests::OnEveryBackend {};                             \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values(TEGULA_EVERY_BACKEND), \
                           [](const auto& instance) { return instance.param; })

/// Runs a suite once more, on the Tile IR of a card for which it is lowered otherwise.
#define ALSO_SIMULATED_FOR(sm, Suite)                                      \
  INSTANTIATE_TEST_SUITE_P(Sm##sm, Suite, testing::Values("tilesim_" #sm), \
                           [](const auto& instance) { return instance.param; })

/// Runs a suite again in the interpreter of the thread IR, for Vulkan cards with subgroups of 32 and 64.
#define ALSO_WITH_WIDE_SUBGROUPS(Suite)                                                                             \
  INSTANTIATE_TEST_SUITE_P(Subgroups, Suite, testing::Values("threads_wave32", "threads_wave64", "threads_warp32"), \
                           [](const auto& instance) { return instance.param; })

/// The GPU compiler's IR after that pass. `late` counts from 1 the inputs that earlier kernels may still be writing.
std::string gpu_ir_after(std::string_view pass, const tg::Launch& launch, std::string_view target = "sm_90",
                         std::initializer_list<int> late = {});

/// A new buffer with these bytes, and all of a buffer's bytes.
std::shared_ptr<tg::detail::Buffer> buffer_of(tg::Device device, const std::vector<std::byte>& bytes);
std::vector<std::byte> bytes_of(const std::shared_ptr<tg::detail::Buffer>& buffer);
void overwrite(const std::shared_ptr<tg::detail::Buffer>& buffer, const std::vector<std::byte>& bytes);

/// The same launch on copies of its buffers on another device.
tg::Launch copy_to(tg::Device device, const tg::Launch& launch);
/// Compares all of the two launches' buffers, so stray writes show too.
testing::AssertionResult buffers_agree(const tg::Launch& actual, const tg::Launch& expected, Tolerance tolerance);

}  // namespace tests
