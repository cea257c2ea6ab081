// What the generated code must look like for it to be fast. None of this needs a GPU.
#include "backends/cuda/explain.hpp"
#include "examples/kernels.hpp"
#include "harness/harness.hpp"

namespace tests {
namespace {

using testing::HasSubstr;
using testing::Not;
using tg::bf16;

class Codegen : public testing::Test {
 protected:
  void SetUp() override {
    if (!has_nvrtc()) GTEST_SKIP() << "no NVRTC";
  }

  template <class T = bf16>
  static tg::Tensor<T> tensor(const tg::Shape& shape) {
    return tg::Tensor<T>::zeros(tg::Device::check(), shape);
  }

  /// The kernel without the prelude, which mentions every instruction. It must compile with no spill or remark.
  static std::string clean_kernel(const tg::Launch& launch, std::string_view target = "sm_90") {
    const tg::KernelResources resources = launch.cuda_resources(target);
    EXPECT_EQ(resources.stack_bytes, 0);
    EXPECT_EQ(resources.spill_bytes, 0);
    EXPECT_GT(resources.registers, 0);
    EXPECT_THAT(resources.log, Not(HasSubstr("C75")));
    const std::string source = launch.cuda_source(target);
    return source.substr(source.find("extern \"C\""));
  }
};

TEST_F(Codegen, AddMovesSixteenBytesAtATimeUnlessAViewIsUnaligned) {
  auto z = tensor({4096});
  const auto x = tensor({4097});
  const auto aligned = x.slice(0, 0, 4096);
  const std::string wide = clean_kernel(examples::add<bf16>(z.partition({1024}), aligned, aligned));
  EXPECT_THAT(wide,
              testing::AllOf(HasSubstr("ld.global.nc.v4.u32"), HasSubstr("st.global.v4.u32"), Not(HasSubstr(".u16"))));
  EXPECT_THAT(wide, testing::ContainsRegex("#line [0-9]+ \".*kernels.hpp\""));
  EXPECT_THAT(clean_kernel(examples::add<bf16>(z.partition({1024}), aligned, x.slice(0, 1, 4097))),
              HasSubstr("ld.global.nc.u16"));
}

TEST_F(Codegen, AccessesAreMaskedOnlyIfSomeTileCrossesAnEdge) {
  const auto add = [](i64 count) {
    return clean_kernel(examples::add<bf16>(tensor({count}).partition({1024}), tensor({count}), tensor({count})));
  };
  EXPECT_THAT(add(4096), Not(HasSubstr("@p")));
  EXPECT_THAT(add(4000), HasSubstr("@p"));
}

TEST_F(Codegen, OnlyAComparisonOfTwoParametersIsHiddenFromTheAssembler) {
  const tg::Kernel lesser{"lesser", [](tg::Out<i64, 1> z, tg::In<bf16, 1> x, tg::Const<int> is_index) {
                            const auto other = is_index.value() != 0 ? z.index(0) : z.extent(0) - 1;
                            z.store(tg::full<i64>(z.tile_shape(), tg::minimum(x.extent(0), other)));
                          }};
  EXPECT_THAT(clean_kernel(lesser(tensor<i64>({64}).partition({32}), tensor({9}), 0)), HasSubstr("is_less<i32>("));
  EXPECT_THAT(clean_kernel(lesser(tensor<i64>({64}).partition({32}), tensor({9}), 1)), Not(HasSubstr("is_less<")));
}

TEST_F(Codegen, SoftmaxKeepsItsRowInRegisters) {
  auto y = tensor({8, 4096});
  const tg::Launch launch = examples::softmax<bf16>(y.partition({1, 4096}), tensor({8, 4096}));
  EXPECT_THAT(clean_kernel(launch), testing::AllOf(HasSubstr("ld.global.nc.v4.u32"), HasSubstr("shuffle_xor")));
  EXPECT_LE(launch.cuda_resources("sm_90").shared_bytes, 1024);
}

TEST_F(Codegen, MatmulIsAPipelineOfTmaAndWgmmaWithBStoredEitherWay) {
  auto c = tensor({512, 512});
  const auto operand = tensor({512, 512});
  for (const auto& b : {operand.view(), operand.permute({1, 0})}) {
    const std::string kernel = clean_kernel(examples::matmul<bf16>(c.partition({128, 256}), operand, b, 64));
    for (const char* part : {"tensor.2d.shared::cluster.global", "m64n256k16.f32.bf16.bf16",
                             "wait_group.sync.aligned 1", "tensor.2d.global.shared"})
      EXPECT_THAT(kernel, HasSubstr(part));
    for (const char* part : {"failure", "bar.sync 1,", "ld.global"}) EXPECT_THAT(kernel, Not(HasSubstr(part)));
  }
}

TEST_F(Codegen, AnOperandThatTmaCannotAddressStillReachesTheTensorCoresAndTheUserIsToldWhy) {
  auto c = tensor({254, 254});
  const auto operand = tensor({254, 254});
  const tg::Launch launch = examples::matmul<bf16>(c.partition({128, 128}), operand, operand, 64);
  EXPECT_THAT(launch.cuda_source("sm_90"),
              testing::AllOf(HasSubstr("wgmma.mma_async"), Not(HasSubstr("cp.async.bulk"))));
  const std::string told = launch.explain("sm_90");
  EXPECT_THAT(told, testing::ContainsRegex(
                        "kernels.hpp:[0-9]+: load of bf16.128, 64., argument 2: asynchronous copies, 4 bytes"));
  EXPECT_THAT(told, testing::ContainsRegex("kernels.hpp:[0-9]+: mma of [^\n]*tensor cores"));
  EXPECT_THAT(told, HasSubstr("To mend that, pad the tensor's rows"));
  EXPECT_THAT(told,
              testing::ContainsRegex("[0-9]+ registers each, [0-9]+ bytes spilled, [0-9]+ bytes of shared memory"));
  const auto even = tensor({256, 256});
  EXPECT_THAT(examples::matmul<bf16>(tensor({256, 256}).partition({128, 128}), even, even, 64).explain("sm_90"),
              Not(HasSubstr("Slower")));
}

TEST_F(Codegen, TheExplanationCountsTheMatmulsOfOneLine) {
  const tg::Kernel cube{"cube", [](tg::Out<bf16, 2> z, tg::In<bf16, 2> x) {
                          const auto a = x.load_like(z);
                          z.store(tg::cast<bf16>(tg::mma(tg::cast<bf16>(tg::mma(a, a)), a)));
                        }};
  auto z = tensor({64, 64});
  EXPECT_THAT(cube(z.partition({64, 64}), tensor({64, 64})).explain("sm_90"), HasSubstr("bf16[64, 64], 2 times: "));
}

TEST(Explanation, TellsOfMatmulsThatTheAssemblerHasSerialised) {
  const auto told = [](const char* log) {
    tg::KernelResources used;
    used.log = log;
    return tg::detail::cuda::explain({}, {}, used, {});
  };
  EXPECT_THAT(told("(C7514) Potential Performance Loss: wgmma.mma_async instructions are serialized due to"),
              HasSubstr("wait for the one before it"));
  EXPECT_THAT(told("Used 183 registers"), Not(HasSubstr("Slower")));
}

TEST_F(Codegen, AttentionPassesItsWeightsFromOneMatmulToTheNextInRegisters) {
  auto out = tensor({2, 512, 128});
  const auto x = tensor({2, 512, 128});
  const std::string kernel = clean_kernel(examples::attention<bf16>(out.partition({1, 128, 128}), x, x, x, 128));
  EXPECT_THAT(kernel,
              testing::AllOf(HasSubstr("bar.arrive"), Not(HasSubstr("bar.sync 1,")), Not(HasSubstr("ld.shared"))));
}

TEST_F(Codegen, NeitherASumOfMatmulsNorItsHalvesNorALongLoopSpill) {
  const tg::Kernel halves{"halves", [](tg::Out<bf16, 2> c, tg::In<bf16, 2> a) {
                            auto sum = tg::zeros<float>({128, 256});
                            for (auto k : tg::range(8))
                              sum += tg::mma(a.tiled({128, 64}).load(0, k), a.tiled({64, 256}).load(k, 0));
                            c.store(tg::cast<bf16>(tg::extract(sum, {128, 128}, tg::indices(0, 0)) *
                                                   tg::extract(sum, {128, 128}, tg::indices(0, 1))));
                          }};
  EXPECT_THAT(clean_kernel(halves(tensor({128, 128}).partition({128, 128}), tensor({512, 512}))),
              Not(HasSubstr("ld.shared")));
  const tg::Kernel scalars{"scalars", [](tg::Out<float, 1> z, tg::In<float, 1> x) {
                             auto value = z.load();
                             for (auto i : tg::range(500)) value = value * x.gather(i) + 1;
                             z.store(value);
                           }};
  clean_kernel(scalars(tensor<float>({1024}).partition({1024}), tensor<float>({500})));
}

TEST_F(Codegen, OtherArchitecturesGetCodeOfTheirOwn) {
  auto c = tensor({256, 256});
  const auto x = tensor({256, 256});
  for (const char* target : {"sm_80", "sm_86", "sm_89", "sm_100", "sm_120"}) {
    EXPECT_THAT(clean_kernel(examples::matmul<bf16>(c.partition({128, 128}), x, x, 32), target),
                testing::AllOf(HasSubstr("cp.async.cg"), HasSubstr("mma.sync"), Not(HasSubstr("wgmma"))));
    EXPECT_THAT(clean_kernel(examples::softmax<bf16>(c.partition({4, 256}), x), target),
                HasSubstr("ld.global.nc.v4.u32"));
  }
}

TEST_F(Codegen, OptionsChooseThePipelineAndAClusterWhereTheGridAllowsOne) {
  const auto x = tensor({512, 512});
  const auto source = [&](i64 rows, const tg::LaunchOptions& options) {
    return clean_kernel(examples::matmul<bf16>(tensor({rows, 512}).partition({128, 256}), x, x, 64).with(options));
  };
  EXPECT_THAT(source(512, {.force_mma_sync = true}), testing::AllOf(HasSubstr("mma.sync"), Not(HasSubstr("wgmma"))));
  EXPECT_THAT(source(512, {.clustered = true}),
              testing::AllOf(HasSubstr("__cluster_dims__(2"), HasSubstr("multicast::cluster")));
  EXPECT_THAT(source(384, {.clustered = true}), Not(HasSubstr("__cluster_dims__")));
}

TEST_F(Codegen, ATileTooLargeForTheCardIsRefusedWithTheLimit) {
  auto c = tensor({512, 512});
  const auto x = tensor({512, 512});
  EXPECT_ERROR(examples::matmul<bf16>(c.partition({256, 256}), x, x, 64).cuda_source("sm_90"),
               "a tile of f32[256, 256] is too large for sm_90");
  EXPECT_ERROR(examples::matmul<bf16>(c.partition({128, 128}), x, x, 256).cuda_source("sm_86"),
               "they need 131072 bytes of shared memory, and a block can have 101376; use smaller tiles");
}

TEST_F(Codegen, AHugeTileIsNeverPipelinedAndASmallMatmulDoesNotStarveALargeTile) {
  const tg::Kernel deep{
      "deep", [](tg::Out<float, 2> c, tg::In<bf16, 2> a) {
        auto acc = c.load();
        for (int i = 0; i < 7; ++i)
          acc = tg::mma(a.tiled({2, 524288}).load(0, 0), tg::transpose(a.tiled({2, 524288}).load(0, 0)), acc);
        c.store(acc);
      }};
  EXPECT_ERROR(deep(tensor<float>({2, 2}).partition({2, 2}), tensor({2, 64})).cuda_source("sm_90"),
               "is too large for sm_90");
  const tg::Kernel wide{"wide", [](tg::Out<float, 1> z, tg::In<bf16, 2> a) {
                          const auto tile = a.tiled({16, 16}).load(0, 0);
                          z.store(z.load() + tg::sum(tg::mma(tile, tile)));
                        }};
  EXPECT_THAT(wide(tensor<float>({60000}).partition({60000}), tensor({16, 16})).cuda_source("sm_90"),
              HasSubstr("__launch_bounds__(512)"));
}

TEST_F(Codegen, ATargetThatCannotBeHadIsRefused) {
  auto z = tensor({8});
  const tg::Launch launch = examples::add<bf16>(z.partition({8}), tensor({8}), tensor({8}));
  EXPECT_ERROR(launch.cuda_source("hopper"), "is not a CUDA target");
  EXPECT_ERROR(launch.cuda_source("sm_75"), "needs sm_80");
  EXPECT_ERROR(launch.cuda_resources("sm_999"), "does not know sm_999");
}

}  // namespace
}  // namespace tests
