// The SPIR-V for cards that we lack: it is generated and validated, but not run.
#include "backends/vulkan/spirv/kernel.hpp"
#include "backends/vulkan/spirv/probes.hpp"
#include "examples/kernels.hpp"
#include "fakes/surroundings.hpp"
#include "harness/array.hpp"
#include "runtime/launch/launch.hpp"
#include "support/subprocess.hpp"
#include "support/system.hpp"
#include "tests/gpu/fixture.hpp"
#include "threads/device.hpp"

namespace tests {
namespace {

namespace vulkan = tg::detail::vulkan;
using vulkan::Capabilities;

std::vector<std::uint32_t> spirv_of(const tg::Launch& launch, const Capabilities& card) {
  const tg::detail::PreparedLaunch prepared = tg::detail::prepare(launch);
  return vulkan::generate(prepared.kernel->function(), prepared.specialization, card).code;
}

template <class T>
tg::Launch product(int tile) {
  const auto a = tg::Tensor<T>::zeros(tg::Device::check(), {256, 256});
  auto c = tg::Tensor<T>::zeros(tg::Device::check(), {256, 256});
  return examples::matmul<T>(c.partition({tile, tile}), a, a, tile);
}

TEST(Spirv, IsValidForCardsWithOtherSubgroupsAndMatrices) {
  const auto validator = tg::detail::environment("TEGULA_TEST_SPIRV_VAL");
  if (!validator) GTEST_SKIP() << "set TEGULA_TEST_SPIRV_VAL to a spirv-val of 2025 or later";
  auto x = tg::Tensor<tg::f16>::zeros(tg::Device::check(), {8, 1000});
  const auto y = tg::Tensor<tg::f16>::zeros(tg::Device::check(), {8, 1000});
  const ScratchFolder folder;
  const std::string file = folder.path() / "kernel.spv";
  for (const char* name : {"wave32", "wave64", "warp32"}) {
    Capabilities card = threads::vulkan_card(name);
    const auto validate = [&](const std::vector<std::uint32_t>& code) {
      write_file(file, {reinterpret_cast<const char*>(code.data()), sizeof code[0] * code.size()});
      const auto result =
          tg::detail::run_program({*validator, "--target-env", "vulkan1.3", file}, std::chrono::seconds(60));
      EXPECT_EQ(result.failure + result.output, "") << name;
    };
    // The largest tiles spill.
    for (const tg::Launch& launch : {product<tg::f16>(64), product<tg::bf16>(64), product<tg::bf16>(128),
                                     product<float>(32), examples::softmax<tg::f16>(x.partition({2, 1000}), y)})
      validate(spirv_of(launch, card));
    // These probes are not run, so they find nothing.
    const vulkan::RunProbe only_validate = [&](const auto& code, auto&) { validate(code); };
    EXPECT_FALSE(vulkan::probe_bf16(card, only_validate));
    for (const tg::DType dtype : {tg::DType::f16, tg::DType::bf16, tg::DType::i8})
      EXPECT_FALSE(vulkan::probe_matrices(card, {dtype, 16, 16, 16}, only_validate));
    vulkan::probe_arithmetic(card, only_validate);
  }
}

TEST(RotateStores, APrefetchedTileGoesToSharedMemoryInTheSameIteration) {
  const tg::detail::PreparedLaunch prepared = tg::detail::prepare(product<tg::bf16>(64));
  std::string steps;
  vulkan::generate(prepared.kernel->function(), prepared.specialization, threads::vulkan_card("warp32"),
                   [&](std::string_view pass, const std::string& printed) {
                     if (pass == "insert_barriers")
                       steps = outline(printed, {"loop", "load", "store_shared", "barrier", "mma"});
                   });
  EXPECT_THAT(steps,
              testing::MatchesRegex("(load )+(store_shared )+loop (load )+barrier (mma )+barrier( store_shared)+"));
}

TEST(Spirv, WhatACardLacksIsRefusedByName) {
  const Capabilities least;
  EXPECT_ERROR(spirv_of(product<double>(16), least), "needs f64, which vulkan lacks");
  const tg::Kernel count{"count", [](tg::Atomic<i64, 1> total) { total.add(0, 1, true); }};
  auto total = tg::Tensor<i64>::zeros(tg::Device::check(), {1});
  EXPECT_ERROR(spirv_of(count(total).grid({2}), least), "needs 64-bit atomics");
}

}  // namespace
}  // namespace tests
