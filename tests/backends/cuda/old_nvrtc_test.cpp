// 8-bit floats under an NVRTC that lacks their instructions for sm_89. Name one in TEGULA_NVRTC to try it.
#include "backends/cuda/printer/prelude.hpp"
#include "harness/harness.hpp"

namespace tests {
namespace {

TEST(CodegenForAda, SmallFloatsCompile) {
  if (!has_nvrtc()) GTEST_SKIP() << "no NVRTC";
  const tg::Kernel mixed{"mixed", [](tg::Out<tg::e4m3, 2> c, tg::In<tg::e4m3, 2> a, tg::In<tg::e2m1, 2> b) {
                           const auto right = tg::cast<tg::e5m2>(b.load_like(c));
                           c.store(tg::cast<tg::e4m3>(tg::mma(a.load_like(c), right)));
                         }};
  const tg::Device device = tg::Device::check();
  const tg::Launch launch =
      mixed(tg::Tensor<tg::e4m3>::zeros(device, {64, 64}).partition({64, 64}),
            tg::Tensor<tg::e4m3>::zeros(device, {64, 64}), tg::Tensor<tg::e2m1>::zeros(device, {64, 64}));
  ASSERT_THAT(launch.cuda_source("sm_89"), testing::HasSubstr("mma_by_f16<e4m3, e5m2>"));
  EXPECT_GT(launch.cuda_resources("sm_89").registers, 0);
}

// The fragments are laid out as the PTX manual says of mma.m16n8k32.
constexpr const char* one_mma = R"(
extern "C" __global__ void multiply(f32* c, const u32* rows, const u32* columns) {
  const u32 group = threadIdx.x / 4, at = threadIdx.x % 4, first = group * 8 + at;
  const u32 a[4]{rows[first], rows[first + 64], rows[first + 4], rows[first + 68]};
  const u32 b[2]{columns[first], columns[first + 4]};
  f32 d[4]{1, 1, 1, 1};
  mma_by_f16<e4m3, e5m2>(d[0], d[1], d[2], d[3], a, b);
  for (int i = 0; i < 4; ++i) c[(group + i / 2 * 8) * 8 + at * 2 + i % 2] = d[i];
})";

TEST(CodegenForAda, TheMmaByWayOfF16IsExact) {
  if (tg::Device::cuda_count() == 0) GTEST_SKIP() << "no GPU";
  namespace prelude = tg::detail::cuda::prelude;
  const Numbers left = random_integers(16 * 32, 1, -15, 15), right = random_integers(8 * 32, 2, -7, 7);
  std::vector<float> expected(16 * 8, 1);
  for (int index = 0; index < 16 * 8 * 32; ++index)
    expected[index / 32] += static_cast<float>(left[index / 256 * 32 + index % 32] * right[index % 256]);
  const tg::Device device = tg::Device::cuda();
  const auto a = tg::Tensor<tg::e4m3>::from(device, std::vector<tg::e4m3>(left.begin(), left.end()), {16, 32});
  const auto b = tg::Tensor<tg::e5m2>::from(device, std::vector<tg::e5m2>(right.begin(), right.end()), {8, 32});
  auto c = tg::Tensor<float>::zeros(device, {16, 8});
  std::string source;
  for (const std::string_view part : {prelude::base, prelude::arithmetic, prelude::matrices}) source += part;
  using namespace tg::unsafe;
  ForeignKernel::from_source(source + one_mma, "multiply")({{1}, {32}}, writes(c), reads(a), reads(b)).sync();
  EXPECT_EQ(c.to_vector(), expected);
}

}  // namespace
}  // namespace tests
