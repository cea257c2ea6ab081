// What a launch refuses, what it must not refuse, and when it does its work.
#include <random>
#include <set>

#include "harness/array.hpp"
#include "runtime/launch/overlap.hpp"
#include "support/shapes.hpp"

namespace tests {
namespace {

using testing::ElementsAre;
using tg::Shape;
using tg::Tensor;
using tg::detail::Footprint;
using tg::detail::Overlap;
using tg::detail::self_overlap;

template <int Rank>
const tg::Kernel add{"add", [](tg::Out<int, Rank> z, tg::In<int, Rank> x, tg::In<int, Rank> y) {
                       z.store(x.load_like(z) + y.load_like(z));
                     }};
template <int Rank>
const tg::Kernel fill{"fill", [](tg::Out<int, Rank> z) { z.store(-1); }};
template <int First, int Second>
const tg::Kernel fill_both{"fill_both", [](tg::Out<int, First> a, tg::Out<int, Second> b) {
                             a.store(-1);
                             b.store(-2);
                           }};

SUITE_ON_EVERY_BACKEND(Launches);

/// `launch` must be refused, leave `memory` as it was, and not spoil the next launch.
void expect_refused(const tg::Launch& launch, const Array<int>& memory, const std::string& reason) {
  const Numbers before = memory.values();
  EXPECT_ERROR(launch.sync(), reason);
  EXPECT_EQ(memory.values(), before);
  const Array<int> next(memory.view().device(), {2}, {5, 5});
  fill<1>(next.partition({2})).sync();
  EXPECT_THAT(next.values(), ElementsAre(-1, -1));
}

TEST_P(Launches, AnOutputThatOverlapsAnotherArgumentIsRefused) {
  const Array<int> b(device(), {128}, counting(128));
  const auto part = [&](i64 begin, i64 end) { return b.view().slice(0, begin, end); };
  expect_refused(add<1>(part(64, 128).partition({32}), part(0, 64), part(32, 96)), b,
                 "cannot launch \"add\": argument 1 (Out<i32, 1>) overlaps argument 3 (In<i32, 1>)");
  expect_refused(add<1>(b.partition({32}), b.view(), b.view()), b, "to work in place pass it once");
  expect_refused(fill_both<1, 1>(part(0, 64).partition({32}), part(63, 127).partition({32})), b,
                 "argument 1 (Out<i32, 1>) overlaps argument 2 (Out<i32, 1>)");
  const tg::Kernel input_first{"input_first", [](tg::In<int, 1>, tg::Out<int, 1> z) { z.store(0); }};
  expect_refused(input_first(part(0, 2), part(1, 3).partition({2})), b, "argument 2 (Out<i32, 1>) overlaps argument 1");
}

TEST_P(Launches, AnOutputThatOverlapsItselfIsRefused) {
  const Array<int> b(device(), {32}, counting(32));
  for (const Shape& strides : {Shape{0, 1}, Shape{4, 1}}) {
    expect_refused(fill<2>(b.view().as_strided({4, 8}, strides).partition({1, 8})), b,
                   "argument 1 (Out<i32, 2>) overlaps itself, with shape [4, 8] and strides " + to_string(strides));
  }
}

TEST_P(Launches, DisjointPartsOfOneTensorRunAndAnInputMayRepeat) {
  const Array<int> b(device(), {8}, counting(8));
  const auto low = b.view().slice(0, 0, 4);
  run(add<1>(b.view().slice(0, 4, 8).partition({2}), low, low));
  EXPECT_THAT(b.values(), ElementsAre(0, 1, 2, 3, 0, 2, 4, 6));
  const auto even = b.view().slice(0, 0, 8, 2);
  run(add<1>(b.view().slice(0, 1, 8, 2).partition({2}), even, even));
  EXPECT_THAT(b.values(), ElementsAre(0, 0, 2, 4, 0, 0, 4, 8));
}

TEST_P(Launches, TheHalvesOfAMatrixMayBeTwoOutputs) {
  const Array<int> m(device(), {2, 4}, counting(8));
  run(fill_both<2, 2>(m.view().slice(1, 0, 2).partition({1, 2}), m.view().slice(1, 2, 4).partition({1, 2})));
  EXPECT_THAT(m.values(), ElementsAre(-1, -1, -2, -2, -1, -1, -2, -2));
}

TEST_P(Launches, AWrongRankIsRefused) {
  const Array<int> m(device(), {2, 2}, counting(4));
  const Array<int> v(device(), {4}, counting(4));
  expect_refused(fill<1>(m.partition({2, 2})), m,
                 "argument 1 (Out<i32, 1>) needs rank 1, but the tensor's shape is [2, 2]");
  expect_refused(add<2>(m.partition({2, 2}), v.view(), v.view()), m, "argument 2 (In<i32, 2>) needs rank 2");
}

TEST_P(Launches, GridsMustBeEqualButForTrailingOnes) {
  const Array<int> m(device(), {2, 2}, counting(4));
  const Array<int> v(device(), {3}, counting(3));
  expect_refused(fill_both<2, 1>(m.partition({1, 2}), v.partition({1})), m,
                 "argument 1 (Out<i32, 2>) is split into a grid of [2, 1], but argument 2 (Out<i32, 1>) into [3]");
  expect_refused(fill_both<2, 1>(m.partition({2, 1}), v.partition({2})), m, "a grid of [1, 2], but");
  run(fill_both<2, 1>(m.partition({1, 2}), v.partition({2})));
  EXPECT_EQ(m.values(), Numbers(4, -1));
  EXPECT_EQ(v.values(), Numbers(3, -2));
}

TEST_P(Launches, LoadLikeNeedsEqualExtentsEvenWhenTheTraceIsCached) {
  const Array<int> z(device(), {1000}, counting(1000));
  const auto x = Tensor<int>::zeros(device(), {1001});
  run(add<1>(z.partition({128}), x.slice(0, 0, 1000), x.slice(0, 0, 1000)));
  for (const i64 length : {900, 1001, 0}) {
    expect_refused(add<1>(z.partition({128}), x.slice(0, 0, 1000), x.slice(0, 0, length)), z,
                   "load_like needs equal extents, but argument 3 (In<i32, 1>) is [" + std::to_string(length) +
                       "] and argument 1 (Out<i32, 1>) is [1000]");
  }
}

TEST_P(Launches, NumbersThatDoNotFitAreRefused) {
  const tg::Kernel kernel{"kernel", [](tg::Out<int, 1> z, tg::Scalar<std::uint8_t> byte, tg::Const<int> word,
                                       tg::Scalar<tg::f16>) { z.store(tg::cast<int>(byte) + word); }};
  const Array<int> z(device(), {1}, {7});
  const auto piece = z.partition({1});
  expect_refused(kernel(piece, 256, 0, 0), z, "256 does not fit in argument 2 (Scalar<u8>)");
  expect_refused(kernel(piece, -1, 0, 0), z, "-1 does not fit in argument 2");
  expect_refused(kernel(piece, 0, i64{1} << 31, 0), z, "2147483648 does not fit in argument 3 (Const<i32>)");
  expect_refused(kernel(piece, 0, ~std::uint64_t{0}, 0), z, "18446744073709551615 does not fit in argument 3");
  expect_refused(kernel(piece, 0, 0.5, 0), z, "0.5 does not fit in argument 3");
  expect_refused(kernel(piece, 0, 0, 70000), z, "70000 does not fit in argument 4 (Scalar<f16>)");
  run(kernel(piece, 255, -(i64{1} << 31), 65504));
  EXPECT_THAT(z.values(), ElementsAre(255 - 0x1p31));
}

TEST_P(Launches, NothingRunsUntilSyncAndEachSyncRunsAgain) {
  const tg::Kernel increment{"increment", [](tg::Out<int, 1> z) { z.store(z.load() + 1); }};
  const Array<int> z(device(), {1}, {7});
  const tg::Launch launch = increment(z.partition({1}));
  EXPECT_THAT(z.values(), ElementsAre(7));
  run(launch);
  run(launch);
  EXPECT_THAT(z.values(), ElementsAre(9));
}

TEST_P(Launches, ALaunchKeepsItsKernelAndTensorsAlive) {
  auto z = Tensor<int>::zeros(device(), {256});
  const auto sevens = [&] { return Tensor<int>::from(device(), std::vector(256, 7), {256}); };
  const tg::Launch launch = [&] {
    const tg::Kernel local{"local", [](tg::Out<int, 1> kept, tg::Out<int, 1> dropped, tg::In<int, 1> x) {
                             kept.store(x.load_like(kept));
                             dropped.store(0);
                           }};
    return local(z.partition({128}), sevens().partition({128}),
                 Tensor<int>::from(device(), std::vector(256, 3), {256}));
  }();
  // These would take the place of the two temporaries, had those been freed.
  const std::array newcomers{sevens(), sevens()};
  run(launch);
  EXPECT_EQ(z.to_vector(), std::vector(256, 3));
  for (const auto& newcomer : newcomers) EXPECT_EQ(newcomer.to_vector(), std::vector(256, 7));
}

TEST(LaunchErrors, AKernelNeedsATensor) {
  const tg::Kernel idle{"idle", [](tg::Scalar<int>) {}};
  const int line = __LINE__ - 1;
  EXPECT_ERROR(idle(1).sync(),
               "launch_test.cpp:" + std::to_string(line) + ": cannot launch \"idle\": it has no tensor");
}

TEST(LaunchErrors, MovedFromArgumentsAndLaunchesAreRefused) {
  auto z = Tensor<int>::zeros(tg::Device::check(), {1});
  auto x = Tensor<int>::zeros(tg::Device::check(), {1});
  const auto y = std::move(x);
  // NOLINTBEGIN(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
  tg::Launch launch = add<1>(z.partition({1}), y, x);
  const tg::Launch heir = std::move(launch);
  EXPECT_ERROR(heir.sync(), "argument 3 (In<i32, 1>) has been moved from");
  EXPECT_ERROR(launch.sync(), "this launch, or its kernel, has been moved from");
  // NOLINTEND(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
}

TEST(LaunchErrors, AKernelCannotLaunchAnother) {
  const tg::Kernel outer{
      "outer", [](tg::Out<int, 1>) { fill<1>(Tensor<int>::zeros(tg::Device::check(), {1}).partition({1})).sync(); }};
  EXPECT_ERROR(outer(Tensor<int>::zeros(tg::Device::check(), {1}).partition({1})).sync(),
               "from inside another's lambda");
}

/// The address of each byte of each element, with repeats.
std::multiset<i64> bytes_of(const Footprint& view) {
  std::vector<i64> starts{static_cast<i64>(view.address)};
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    std::vector<i64> next;
    for (const i64 start : starts) {
      for (i64 i = 0; i < view.shape[axis]; ++i) next.push_back(start + i * view.strides[axis] * view.element_size);
    }
    starts = next;
  }
  std::multiset<i64> bytes;
  for (const i64 start : starts) {
    for (int byte = 0; byte < view.element_size; ++byte) bytes.insert(start + byte);
  }
  return bytes;
}

Footprint random_footprint(std::mt19937& engine) {
  const auto below = [&](int limit) { return static_cast<int>(engine() % limit); };
  Footprint view{static_cast<std::uintptr_t>(4096 + below(100)), 1 << below(3), {}, {}};
  const int factor = 1 + below(4);  // common factors exercise the search's modular steps
  for (int axis = below(5); axis > 0; --axis) {
    view.shape.push_back(below(30) == 0 ? 0 : 1 + below(4));
    view.strides.push_back(i64{factor} * below(14));
  }
  return view;
}

std::string describe(const Footprint& view) {
  return testing::PrintToString(
      std::tuple(view.address, view.element_size, to_string(view.shape), to_string(view.strides)));
}

TEST(Overlaps, AgreeWithBruteForce) {
  constexpr int rounds = 10'000;
  std::mt19937 engine(1);
  int sharing = 0;
  int repeating = 0;
  for (int round = 0; round < rounds; ++round) {
    const Footprint a = random_footprint(engine);
    const Footprint b = random_footprint(engine);
    const std::multiset<i64> ours = bytes_of(a);
    const std::multiset<i64> theirs = bytes_of(b);
    const bool shares = std::any_of(ours.begin(), ours.end(), [&](i64 byte) { return theirs.contains(byte); });
    const bool repeats = std::adjacent_find(ours.begin(), ours.end()) != ours.end();
    ASSERT_EQ(overlap(a, b), shares ? Overlap::yes : Overlap::no) << describe(a) << describe(b);
    ASSERT_EQ(self_overlap(a), repeats ? Overlap::yes : Overlap::no) << describe(a);
    sharing += shares ? 1 : 0;
    repeating += repeats ? 1 : 0;
  }
  for (const int count : {sharing, repeating}) EXPECT_TRUE(count > rounds / 20 && count < rounds / 2) << count;
}

TEST(Overlaps, OrdinaryViewsOfHugeTensorsAreDecidedExactly) {
  constexpr i64 side = i64{1} << 26;
  const Footprint left{4096, 4, {side, side / 2}, {side, 1}};
  EXPECT_EQ(overlap(left, {4096 + 2 * side, 4, {side / 2, side}, {1, side}}), Overlap::no);
  EXPECT_EQ(overlap(left, {4096 + 2 * side - 4, 4, left.shape, left.strides}), Overlap::yes);
  const Footprint even{4096, 2, {side, side / 2}, {side, 2}};
  EXPECT_EQ(overlap(even, {4098, 2, even.shape, even.strides}), Overlap::no);
  EXPECT_EQ(
      self_overlap({4096, 1, {512, 511, 510, 509, 508, 507}, {1, 1L << 18, 1L << 9, 1L << 45, 1L << 27, 1L << 36}}),
      Overlap::no);
}

TEST(Overlaps, AHardCaseStopsAtTheWorkLimit) {
  // Large strides with no pattern leave the search nothing to prune.
  std::mt19937_64 engine(1);
  Footprint view{4096, 1, tg::detail::filled_shape(6, 100), {}};
  for (int axis = 0; axis < 6; ++axis) view.strides.push_back(static_cast<i64>(engine() >> 19 | 1ULL << 45));
  EXPECT_EQ(self_overlap(view), Overlap::unknown);
  EXPECT_EQ(overlap(view, {4097, 1, view.shape, view.strides}), Overlap::unknown);
}

TEST(Overlaps, ALaunchPastTheWorkLimitIsRefused) {
  // No tensor is large enough for such strides, so they are forged; the launch is refused before it reads them.
  std::mt19937_64 engine(1);
  auto z = Tensor<int>::zeros(tg::Device::check(), tg::detail::filled_shape(6, 1));
  const tg::Launch launch = fill<6>(z.partition(z.shape()));
  tg::detail::Argument forged = tg::detail::LaunchAccess::arguments(launch)[0];
  forged.tensor.shape = tg::detail::filled_shape(6, 100);
  for (int axis = 0; axis < 6; ++axis) forged.tensor.strides[axis] = static_cast<i64>(engine() >> 19 | 1ULL << 45);
  EXPECT_ERROR(tg::detail::LaunchAccess::with_arguments(launch, {forged}).ir(),
               "has strides too tangled to rule out that it overlaps itself");
}

}  // namespace
}  // namespace tests
