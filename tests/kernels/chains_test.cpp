// The library's kernels in chains, where each loads its weights while those before it still run.
#include <tegula/kernels.hpp>

#include "kernels/library.hpp"

namespace tests {
namespace {

class Chains : public OnEveryBackend {};
INSTANTIATE_TEST_SUITE_P(On, Chains, testing::Values("cuda"), [](const auto& instance) { return instance.param; });

/// Runs `step` repeatedly from the same start, in each way of launching it. On a stream, a variant with late inputs is
/// compiled only after it has been wanted 16 times.
void expect_the_same_bits(tg::Device device, Array<tg::bf16>& state, const tg::Operation<>& step) {
  const Numbers start = state.values();
  const tg::Operation<> steps = tg::sequence(std::vector(24, step));
  const auto result = [&](bool is_chained, bool is_graph) {
    device.set_dependent_launch(is_chained);
    state.fill(start);
    (is_graph ? steps.capture().replay() : steps).sync();
    return state.values();
  };
  const Numbers expected = result(false, false);
  EXPECT_TRUE(std::all_of(expected.begin(), expected.end(), [](double x) { return std::isfinite(x); }));
  EXPECT_TRUE(expected != start);
  EXPECT_TRUE(agree(result(false, true), expected));
  EXPECT_TRUE(agree(result(true, true), expected));
  EXPECT_TRUE(agree(result(true, false), expected));
}

TEST_P(Chains, MatmulsMatvecsAndDecodeAttentionsGiveTheSameBitsChainedOrNot) {
  constexpr i64 batch = 3, width = 2048;
  const auto random = [](const tg::Shape& shape, int seed, double most) {
    return random_array<tg::bf16>(device(), shape, seed, -most, most);
  };
  Array<tg::bf16> state = random({batch, width}, 1, 1);
  const auto projection = random({width, width}, 2, 0.1), mixer = random({1000, width}, 3, 0.1);
  const auto widener = random({width, 1000}, 4, 0.06);
  const auto keys = random({batch, 4, 1500, 128}, 5, 1), values = random({batch, 4, 1500, 128}, 6, 1);
  const Array<int> positions(device(), {batch}, {1499, 700, 5});
  auto q = tg::Tensor<tg::bf16>::zeros(device(), {batch, width}),
       mixed = tg::Tensor<tg::bf16>::zeros(device(), q.shape());
  auto narrow = tg::Tensor<tg::bf16>::zeros(device(), {batch, 1000});
  const tg::Shape heads{batch, 16, 128};
  expect_the_same_bits(
      device(), state,
      kernels::matmul(q, state.view(), projection.view())
          .then(kernels::decode_attention(mixed.reshape(heads), q.reshape(heads), keys.view(), values.view(),
                                          positions.view()))
          .then(kernels::matvec(
              narrow, mixer.view().as_strided({batch, 1000, width}, {0, mixer.view().strides()[0], 1}), mixed))
          .then(kernels::matmul(state.view(), narrow, widener.view().permute({1, 0}), {.accumulate = true})));
}

// Blocks run several programs, with fewer iterations than stages or with more. Either operand may be the late one.
TEST_P(Chains, EveryPipelineOfMatmulGivesTheSameBitsChainedOrNot) {
  for (const tg::LaunchOptions launch :
       {tg::LaunchOptions{}, {.force_mma_sync = true}, {.clustered = true}, {.stages = 2}}) {
    auto state = random_array<tg::bf16>(device(), {1016, 1024}, 1);
    const auto down = random_array<tg::bf16>(device(), {1024, 128}, 2, -0.054, 0.054);
    const auto across = random_array<tg::bf16>(device(), {1016, 1016}, 3, -0.054, 0.054);
    const auto up = random_array<tg::bf16>(device(), {128, 1024}, 4, -0.15, 0.15);
    auto first = tg::Tensor<tg::bf16>::zeros(device(), {1016, 128}),
         second = tg::Tensor<tg::bf16>::zeros(device(), {1016, 128});
    const kernels::MatmulOptions options{
        .tile_rows = 128, .tile_columns = 32, .tile_depth = 64, .splits = 1, .launch = launch};
    expect_the_same_bits(device(), state,
                         kernels::matmul(first, state.view(), down.view(), options)
                             .then(kernels::matmul(second, across.view(), first, options))
                             .then(kernels::matmul(state.view(), second, up.view(), options)));
  }
}

TEST_P(Chains, ABadIndexOfAnEarlyLoadFailsWithItsOwnMessage) {
  const auto blocks = random_array<tg::bf16>(device(), {3, 64, 64}, 1),
             b = random_array<tg::bf16>(device(), {192, 64}, 2);
  const Array<int> starts(device(), {2}, {0, 3});
  const auto multiply = [&](double last_column) {
    const auto doubled = random_array<tg::bf16>(device(), {3, 64, 64}, 3);
    const Array<float> c(device(), {64, 64});
    const Array<int> columns(device(), {3}, {2, 0, last_column});
    kernels::add(doubled.view(), blocks.view(), blocks.view())
        .then(kernels::block_sparse_matmul(c.view(), doubled.view(), columns.view(), starts.view(), b.view()))
        .capture()
        .replay()
        .sync();
    return c.values();
  };
  const Numbers before = multiply(1);
  EXPECT_ERROR(multiply(1 << 30), "index 1073741824 is out of range");
  EXPECT_TRUE(agree(multiply(1), before));
}

}  // namespace
}  // namespace tests
