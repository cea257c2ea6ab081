// Tensors and their views.
#include <numeric>

#include "fakes/surroundings.hpp"
#include "runtime/device/backend.hpp"

namespace tests {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using tg::Shape;
using tg::Tensor;

SUITE_ON_EVERY_BACKEND(Tensors);

/// Each element is its own offset.
Tensor<int> numbered(tg::Device device, const Shape& shape) {
  std::vector<int> elements(std::accumulate(shape.begin(), shape.end(), i64{1}, std::multiplies()));
  std::iota(elements.begin(), elements.end(), 0);
  return Tensor<int>::from(device, elements, shape);
}

TEST_P(Tensors, AreRowMajorAndKnowTheirDevice) {
  const auto x = numbered(device(), {2, 1, 3});
  EXPECT_TRUE(x.device() == device());
  EXPECT_THAT(x.strides(), testing::Eq(Shape{3, 3, 1}));
  EXPECT_EQ(x.rank(), 3);
  EXPECT_EQ(x.size(), 6);
  EXPECT_EQ(x.extent(-1), 3);
  EXPECT_THAT(x.to_vector(), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST_P(Tensors, ZerosClearsMemoryThatWasUsedBefore) {
  numbered(device(), {1000});
  EXPECT_EQ(Tensor<int>::zeros(device(), {1000}).to_vector(), std::vector(1000, 0));
}

TEST_P(Tensors, ShareMemoryOnlyIfTheyHaveAByteInCommon) {
  const auto x = tg::Tensor<float>::zeros(device(), {4, 6});
  EXPECT_TRUE(tg::may_share_memory(x.slice(1, 0, 4), x.slice(1, 3, 6).reinterpret<int>()));
  EXPECT_FALSE(tg::may_share_memory(x.slice(1, 0, 3), x.slice(1, 3, 6)));
  EXPECT_FALSE(tg::may_share_memory(x, x.slice(0, 1, 1)));
  EXPECT_FALSE(tg::may_share_memory(x, tg::Tensor<float>::zeros(device(), {4, 6})));
}

TEST_P(Tensors, SlicesTakeARangeAndAStep) {
  const auto x = numbered(device(), {3, 5});
  EXPECT_THAT(x.slice(0, 1, 2).to_vector(), ElementsAre(5, 6, 7, 8, 9));
  EXPECT_THAT(x.slice(-1, 3, 5).to_vector(), ElementsAre(3, 4, 8, 9, 13, 14));
  EXPECT_THAT(x.slice(0, 0, 3, 2).slice(1, 1, 5, 3).to_vector(), ElementsAre(1, 4, 11, 14));
  EXPECT_THAT(x.slice(1, 0, 5, 2).slice(1, 1, 3).to_vector(), ElementsAre(2, 4, 7, 9, 12, 14));
  EXPECT_THAT(x.slice(1, 2, 5, std::numeric_limits<i64>::max()).to_vector(), ElementsAre(2, 7, 12));
}

TEST_P(Tensors, PermuteTakesEachAxisFromItsPlaceInTheOrder) {
  const auto x = numbered(device(), {2, 3, 2}).permute({1, 2, 0});
  EXPECT_EQ(x.shape(), (Shape{3, 2, 2}));
  EXPECT_THAT(x.to_vector(), ElementsAre(0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11));
}

TEST_P(Tensors, ReshapeKeepsAContiguousViewsPlace) {
  const auto x = numbered(device(), {3, 4});
  EXPECT_THAT(x.slice(0, 1, 3).reshape({4, 2}).slice(1, 1, 2).to_vector(), ElementsAre(5, 7, 9, 11));
  EXPECT_THAT(x.slice(0, 2, 3).permute({1, 0}).reshape({4}).to_vector(), ElementsAre(8, 9, 10, 11));
}

TEST_P(Tensors, AsStridedMayRepeatElements) {
  const auto x = numbered(device(), {6}).slice(0, 2, 6);
  EXPECT_THAT(x.as_strided({2, 3}, {1, 1}).to_vector(), ElementsAre(2, 3, 4, 3, 4, 5));
  EXPECT_THAT(x.as_strided({2, 2}, {0, 3}).to_vector(), ElementsAre(2, 5, 2, 5));
}

TEST_P(Tensors, AViewThatSpansMoreThanTheStagingAreaReadsBack) {
  constexpr int rows = 2101;
  constexpr int columns = 4099;  // 33 MiB, so the read is split twice
  const auto view = numbered(device(), {rows, columns}).slice(1, 1, columns, 1000).permute({1, 0});
  std::vector<int> expected;
  for (int column = 1; column < columns; column += 1000) {
    for (int row = 0; row < rows; ++row) expected.push_back(row * columns + column);
  }
  EXPECT_TRUE(view.to_vector() == expected);
}

TEST_P(Tensors, BoolAndNarrowFloatsReadBack) {
  const auto flags = Tensor<bool>::from(device(), {true, false, true, true}, {2, 2});
  EXPECT_EQ(flags.permute({1, 0}).to_vector(), (std::vector{true, true, false, true}));
  const auto halves = Tensor<tg::bf16>::from(device(), {tg::bf16(1.5), tg::bf16(2), tg::bf16(-3)}, {3});
  EXPECT_THAT(halves.slice(0, 0, 3, 2).to_vector(), ElementsAre(1.5f, -3.0f));
}

TEST_P(Tensors, EmptyOnesHaveEveryKindOfView) {
  const auto x = Tensor<int>::from(device(), {}, {4, 0});
  EXPECT_EQ(x.size(), 0);
  EXPECT_THAT(x.slice(0, 1, 3).permute({1, 0}).reshape({0, 7}).to_vector(), IsEmpty());
  EXPECT_THAT(x.as_strided({0, 5}, {100, 100}).to_vector(), IsEmpty());
  EXPECT_THAT(numbered(device(), {4}).slice(0, 4, 4).to_vector(), IsEmpty());
  EXPECT_ERROR(x.as_strided({1}, {0}), "reaches past the 0 elements");
}

TEST_P(Tensors, RankZeroHoldsOneElement) {
  EXPECT_THAT(Tensor<int>::from(device(), {7}, {}).to_vector(), ElementsAre(7));
  EXPECT_THAT(numbered(device(), {4}).slice(0, 3, 4).reshape({}).to_vector(), ElementsAre(3));
}

TEST_P(Tensors, AViewSharesItsTensorsMemory) {
  const tg::Kernel fill{"fill", [](tg::Out<int, 2> z) { z.store(-1); }};
  auto x = numbered(device(), {2, 3});
  const tg::TensorView<const int> before = x;
  run(fill(x.slice(1, 0, 3, 2).permute({1, 0}).partition({2, 1})));
  EXPECT_THAT(before.to_vector(), ElementsAre(-1, 1, -1, -1, 4, -1));
}

TEST_P(Tensors, OutOfMemoryIsAnErrorAndTheDeviceStaysUsable) {
  if (is_tile_ir()) GTEST_SKIP() << "its memory is cuda's";
  // A sanitizer's allocator would end the process unless told otherwise.
  const std::string option = "allocator_may_return_null=1";
  if (!is_child())
    return Child({{"ASAN_OPTIONS", option + ":protect_shadow_gap=0"}, {"TSAN_OPTIONS", option}}).expect_pass();
  // A host may promise more memory than it has, but not more than it can address.
  const i64 bytes = i64{1} << (device().is_gpu() ? 40 : 56);
  EXPECT_ERROR(Tensor<float>::zeros(device(), {bytes / 4}),
               "out of memory on " + tg::detail::Backend::of(device()).name() + ": cannot allocate " +
                   std::to_string(bytes) + " bytes");
  EXPECT_THAT(numbered(device(), {2}).to_vector(), ElementsAre(0, 1));
}

TEST(TensorErrors, AMovedFromTensorRefusesEveryUse) {
  auto x = numbered(tg::Device::check(), {2});
  const auto heir = std::move(x);
  EXPECT_THAT(heir.to_vector(), ElementsAre(0, 1));
  // NOLINTBEGIN(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
  EXPECT_ERROR(x.to_vector(), "moved from");
  EXPECT_ERROR(x.device(), "moved from");
  EXPECT_ERROR(x.slice(0, 0, 1), "moved from");
  EXPECT_ERROR(x.permute({0}), "moved from");
  EXPECT_ERROR(x.reshape({2}), "moved from");
  EXPECT_ERROR(x.as_strided({1}, {1}), "moved from");
  EXPECT_ERROR(x.partition({1}), "moved from");
  // NOLINTEND(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
}

TEST(TensorErrors, ShapesThatOverflowOrAreNotCountsAreRefused) {
  const tg::Device device = tg::Device::check();
  constexpr i64 big = i64{1} << 32;
  for (const Shape& shape : {Shape{big, big}, Shape{0, big, big}, Shape{(i64{1} << 54) + 1}}) {
    EXPECT_ERROR(Tensor<int>::zeros(device, shape), "of i32 is too large");
    EXPECT_ERROR(Tensor<int>::from(device, {}, shape), "of i32 is too large");
    EXPECT_ERROR(numbered(device, {0}).reshape(shape), "of i32 is too large");
  }
  EXPECT_ERROR(Tensor<int>::zeros(device, {-2, -2}), "shape [-2, -2] has an extent that is not a count");
  EXPECT_ERROR(Tensor<int>::zeros(device, {tg::whole}), "shape [whole] has an extent that is not a count");
  EXPECT_ERROR(Tensor<int>::zeros(device, {1, 1, 1, 1, 1, 1, 1}), "at most 6 axes");
  EXPECT_ERROR(Tensor<int>::from(device, {1, 2, 3}, {2, 2}), "shape [2, 2] takes 4 elements, but the vector has 3");
  EXPECT_ERROR(numbered(device, {1}).as_strided({i64{1} << 50}, {0}).to_vector(),
               "do not fit in this machine's memory");
}

TEST(TensorErrors, ViewsCannotLeaveTheirTensor) {
  const auto x = numbered(tg::Device::check(), {4, 4});
  EXPECT_ERROR(x.slice(2, 0, 1), "slice: axis 2 does not exist in shape [4, 4]");
  EXPECT_ERROR(x.slice(-3, 0, 1), "slice: axis -3 does not exist");
  EXPECT_ERROR(x.slice(0, 0, 5), "slice: 0..5 is not a range within axis 0");
  EXPECT_ERROR(x.slice(0, -1, 2), "slice: -1..2 is not a range");
  EXPECT_ERROR(x.slice(0, 3, 2), "slice: 3..2 is not a range");
  EXPECT_ERROR(x.slice(0, 0, 4, 0), "the step is 0, but must be at least 1");
  for (const Shape& order : {Shape{0, 0}, Shape{0}, Shape{0, 2}, Shape{0, 1, 2}}) {
    EXPECT_ERROR(x.permute(order), "is not an order of the axes of shape [4, 4]");
  }
  EXPECT_ERROR(x.reshape({32}), "cannot turn [4, 4] into [32]: they have 16 and 32 elements");
  EXPECT_ERROR(x.permute({1, 0}).reshape({16}), "strides [1, 4] is not contiguous");
  EXPECT_ERROR(x.as_strided({4, 4}, {4, 2}), "reaches past the 16 elements");
  EXPECT_ERROR(x.slice(0, 1, 2).as_strided({5}, {1}), "reaches past the 4 elements");
  EXPECT_ERROR(x.as_strided({257}, {i64{1} << 56}), "reaches past");  // 2^64, which would wrap to 0
  EXPECT_ERROR(x.as_strided({2}, {-1}), "needs one stride from 0 to 2^56 for each axis");
  EXPECT_ERROR(x.as_strided({2, 2}, {1}), "needs one stride");
  EXPECT_ERROR(x.extent(2), "axis 2 does not exist in shape [4, 4]");
}

TEST(TensorErrors, APartitionNeedsAPositiveExtentForEachAxis) {
  auto x = numbered(tg::Device::check(), {4, 4});
  EXPECT_ERROR(x.partition({4}), "partition: [4] has rank 1, but the tensor's shape [4, 4] has rank 2");
  for (const i64 extent : {i64{0}, i64{-1}, std::numeric_limits<i64>::max()}) {
    EXPECT_ERROR(x.partition({4, extent}), "must be from 1 to 2^56, or tg::whole");
  }
}

}  // namespace
}  // namespace tests
