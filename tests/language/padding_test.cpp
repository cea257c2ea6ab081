// Elements past an edge do not exist unless the kernel states a padding for them.
#include <cmath>
#include <numeric>

#include "harness/array.hpp"
#include "runtime/launch/launch.hpp"

namespace tests {
namespace {

using Row = tg::Tile<float, 1>;
using Z = tg::Out<float, 1>;
using X = tg::In<float, 1>;

bool is_masked(const tg::Launch& launch) { return tg::detail::prepare(launch).kernel->is_masked(); }

class RaggedRows : public OnEveryBackend {
 protected:
  /// One program, whose output has `count` elements in a piece of `piece`.
  static Numbers result_of(void (*body)(Z, X), const Numbers& input, i64 count = 1, i64 piece = 1) {
    const Array<float> z(device(), {count});
    run(tg::Kernel("rows", body)(z.partition({piece}), Array<float>(device(), {input.size()}, input).view()), {1e-5});
    return z.values();
  }
  static double number_of(void (*body)(Z, X), const Numbers& input) { return result_of(body, input)[0]; }
};
class Padding : public RaggedRows {};
INSTANTIATE_TEST_SUITE_P(On, Padding, testing::Values(TEGULA_EVERY_BACKEND),
                         [](const auto& instance) { return instance.param; });

Row first_four(const X& x) { return x.tiled({4}).load(0); }

TEST_P(Padding, ReductionsLeaveItOut) {
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::max(first_four(x))); }, {-3, -1, -2}), -1);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::min(first_four(x))); }, {3, 1, 2}), 1);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::prod(first_four(x))); }, {3, 4, 2}), 24);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::cast<float>(tg::argmax(first_four(x)))); }, {-3, -1, -2}), 1);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::cast<float>(tg::argmin(first_four(x)))); }, {3, 2, 1}), 2);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::cast<float>(tg::all(first_four(x) > 0))); }, {3, 2, 1}), 1);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::cast<float>(tg::any(first_four(x) == 0))); }, {3, 2, 1}), 0);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::cast<float>(tg::sum(first_four(x) < 2))); }, {3, 2, 1}), 1);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum(first_four(x) + 1)); }, {3, 2, 1}), 9);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum(1 / first_four(x))); }, {1, 2, 4}), 1.75);
  const auto largest = [](Z z, X x) {
    z.store(tg::reduce(first_four(x), 0, -infinity, [](auto a, auto b) { return tg::maximum(a, b); }));
  };
  EXPECT_EQ(number_of(largest, {-3, -1, -2}), -1);
}

TEST_P(Padding, ASoftmaxAndAVarianceAsNumPyWritesThemAreRight) {
  const auto softmax = [](Z z, X x) {
    const auto row = x.load_like(z);
    const auto e = tg::exp(row - tg::max(row));
    z.store(e / tg::sum(e));
  };
  EXPECT_TRUE(agree(result_of(softmax, {-5, -5, -5}, 3, 4), Numbers(3, 1.0 / 3), {1e-6}));
  const auto variance = [](Z z, X x) {
    const auto count = tg::cast<float>(x.extent(0));
    const auto centred = first_four(x) - tg::sum(first_four(x)) / count;
    z.store(tg::sum(centred * centred) / count);
  };
  EXPECT_EQ(number_of(variance, {7, 10, 13}), 6);
}

TEST_P(Padding, AnAccumulatorKeepsItsValueWhereATileHasNoElement) {
  const auto by_element = [](Z z, X x) {
    auto top = tg::full<float>({4}, -infinity);
    for (auto k : tg::range(x.tiled({4}).tiles(0))) top = tg::maximum(top, x.tiled({4}).load(k));
    z.store(tg::max(top));
  };
  const auto by_tile = [](Z z, X x) {
    tg::Scalar<float> top = -infinity;
    for (auto k : tg::range(x.tiled({4}).tiles(0))) top = tg::maximum(top, tg::max(x.tiled({4}).load(k)));
    z.store(top);
  };
  const auto from_the_first_tile = [](Z z, X x) {
    auto top = first_four(x);
    for (auto k : tg::range(1, x.tiled({4}).tiles(0))) top = tg::maximum(top, x.tiled({4}).load(k));
    z.store(tg::max(top));
  };
  const auto at_offsets = [](Z z, X x) {
    auto top = tg::full<float>({4}, -infinity);
    for (auto at : tg::range(0, x.extent(0), 4)) top = tg::maximum(top, x.tiled({4}).load_at(at));
    z.store(tg::max(top));
  };
  for (const auto body : {+by_element, +by_tile, +at_offsets}) {
    EXPECT_EQ(number_of(body, {-3, -4, -5, -1, -2}), -1);
    EXPECT_EQ(number_of(body, {-3, -2}), -2);
  }
  EXPECT_EQ(number_of(from_the_first_tile, {-3, -4, -5, -1, -2}), -1);
  const auto sum_of_exp = [](Z z, X x) {
    auto total = tg::zeros<float>({4});
    for (auto k : tg::range(x.tiled({4}).tiles(0))) total += tg::exp(x.tiled({4}).load(k));
    z.store(tg::sum(total));
  };
  EXPECT_EQ(number_of(sum_of_exp, Numbers(6, 0)), 6);
}

/// Walks x in tiles of four, and sums what `step` has accumulated.
template <class Step>
void accumulate(Z& z, const X& x, float first, Step step) {
  auto total = tg::full<float>({4}, first);
  for (auto k : tg::range(x.tiled({4}).tiles(0))) total = step(total, x.tiled({4}).load(k));
  z.store(tg::sum(total));
}
#define ACCUMULATED(first, step) \
  number_of([](Z z, X x) { accumulate(z, x, first, [](const Row& s, const Row& v) { return step; }); }, {1, 2, 3, 4, 5})

TEST_P(Padding, EveryStepOfAnAccumulationLeavesItOut) {
  EXPECT_EQ(ACCUMULATED(0, s + v + 1), 20);
  EXPECT_EQ(ACCUMULATED(0, s + 1 + v), 20);
  EXPECT_EQ(ACCUMULATED(0, 2 + s - 1 + v * v - 3), 45);
  EXPECT_EQ(ACCUMULATED(0, s + v + tg::max(v)), 36);
  EXPECT_EQ(ACCUMULATED(0, tg::fma(v, v, s + 1) + 1), 65);
  EXPECT_EQ(ACCUMULATED(0, tg::where(v < 3, s + 1, s + 2)), 8);
  EXPECT_EQ(ACCUMULATED(0, tg::where(v < 3, s + v + 1, s - 2 - v)), -13);
  EXPECT_EQ(ACCUMULATED(1, s * v * 0.5f), 5.75);
  EXPECT_EQ(ACCUMULATED(1, s / 2 * v), 5.75);
  EXPECT_EQ(ACCUMULATED(0, s + tg::ones_like(v)), 5);
  // A rescaling is of what came before, wherever the new tile ends.
  EXPECT_EQ(ACCUMULATED(0, s * 0.5f + v), 10);
  EXPECT_EQ(ACCUMULATED(0, (s + v) * 0.5f), 5);
}
#undef ACCUMULATED

TEST_P(Padding, AStepThatAddsAnotherTileKeepsAllOfIt) {
  const auto after = [](Z z, X x) {
    accumulate(z, x, 0, [&](const Row& s, const Row& v) { return s + v + first_four(x); });
  };
  const auto before = [](Z z, X x) {
    accumulate(z, x, 0, [&](const Row& s, const Row& v) { return s + first_four(x) + v; });
  };
  for (const auto body : {+after, +before}) EXPECT_EQ(number_of(body, {1, 2, 3, 4, 5}), 35);
}

TEST_P(Padding, ItsMasksLeaveBoundsChecksInForce) {
  // Where both taps are missing, the pooling gives the least int, which the clips seem to rule out.
  const auto pooled = [](Z z, X x) {
    const auto tap = [&](int at) { return tg::clip(tg::cast<int>(x.tiled({4}).load_at(at)), 0, 3); };
    z.store(tg::take(tg::cast<float>(tg::iota(4)) * 10, tg::maximum(tap(0), tap(1)), 0));
  };
  EXPECT_EQ(result_of(pooled, {2, 1}, 2, 4), (Numbers{20, 10}));
  // A check that is hoisted ends the loop by a `minimum`, which is no pooling.
  const auto between = [](Z z, X x) {
    const auto bound = [&](int at) { return tg::item(tg::cast<int>(x.tiled({1}).load_at(at))); };
    auto top = tg::full<float>({4}, -infinity);
    for (auto k : tg::range(bound(0), bound(1))) top = tg::maximum(top, -x.tiled({4}).load(k));
    z.store(tg::max(top));
  };
  EXPECT_EQ(number_of(between, {1, 2, 3, 4, 5}), -5);
  EXPECT_ERROR(number_of(between, {1, 3, 3, 4, 5}), "tile index 2 is out of range");
}

TEST_P(Padding, AnAccumulatorThatFollowsAnotherLeavesOutTheSameElements) {
  const auto log_sum_exp = [](Z z, X x) {
    auto top = tg::full<float>({4}, -infinity), total = tg::zeros<float>({4});
    for (auto k : tg::range(x.tiled({4}).tiles(0))) {
      const Row row = x.tiled({4}).load(k), next = tg::maximum(top, row);
      total = total * tg::exp(top - next) + tg::exp(row - next);
      top = next;
    }
    z.store(tg::max(top) + tg::log(tg::sum(total * tg::exp(top - tg::max(top)))));
  };
  for (const int count : {3, 4, 6}) EXPECT_NEAR(number_of(log_sum_exp, Numbers(count, -2)), std::log(count) - 2, 1e-5);
  const auto welford = [](Z z, X x) {
    auto count = tg::zeros<float>({4}), mean = count, squares = count;
    for (auto k : tg::range(x.tiled({4}).tiles(0))) {
      const Row row = x.tiled({4}).load(k), delta = row - mean;
      count += tg::ones_like(row);
      mean += delta / count;
      squares += delta * (row - mean);
    }
    const auto apart = mean - tg::sum(mean * count) / tg::sum(count);
    z.store(tg::sum(squares + count * apart * apart) / tg::sum(count));
  };
  EXPECT_NEAR(number_of(welford, {1, 2, 3, 4, 5}), 2, 1e-5);
  EXPECT_NEAR(number_of(welford, {7, 10, 13}), 6, 1e-5);
}

tg::Scalar<float> log_add_exp(const tg::Scalar<float>& a, const tg::Scalar<float>& b) {
  return tg::maximum(a, b) + tg::log1p(tg::exp(-tg::abs(a - b)));
}

TEST_P(Padding, AReductionsFunctionNeedNotCombineTwoIdentities) {
  const auto ragged = [](Z z, X x) { z.store(tg::reduce(x.tiled({8}).load(0), 0, -infinity, log_add_exp)); };
  const auto odd = [](Z z, X x) { z.store(tg::reduce(x.tiled({5}).load(0), 0, -infinity, log_add_exp)); };
  for (const auto body : {+ragged, +odd}) {
    EXPECT_NEAR(number_of(body, Numbers(5, 1)), 1 + std::log(5), 1e-5);
    const Array<float> x(device(), {5}, Numbers(5, 1)), z(device(), {1}), dz(device(), {1}, {1}), dx(device(), {5});
    tg::vjp(tg::Kernel("rows", body)(z.partition({1}), x.view()), {{0, dz.view()}}, {{1, dx.view()}}).sync();
    EXPECT_TRUE(agree(dx.values(), Numbers(5, 0.2), {1e-5}));
  }
}

TEST_P(Padding, ADropoutAndAOneHotChoiceKeepTheEdge) {
  const Numbers input{1, 2, 3, 4, 5};
  const auto one_hot = [](Z z, X x) { z.store(tg::mean(tg::where(tg::iota(8) == 4, x.tiled({8}).load(0), 0))); };
  const auto dropped = [](Z z, X x) {
    z.store(tg::mean(tg::where(tg::iota(8) * 7 % 5 > 1, x.tiled({8}).load(0) * 2, 0)));
  };
  EXPECT_EQ(number_of(one_hot, input), 1);
  EXPECT_EQ(number_of(dropped, input), 4);
}

TEST_P(Padding, ItIsFollowedThroughRearrangementsAndBranches) {
  const auto reshaped = [](Z z, X x) { z.store(tg::max(tg::transpose(tg::reshape(x.tiled({8}).load(0), {2, 4})))); };
  const auto joined = [](Z z, X x) { z.store(tg::max(tg::concatenate(first_four(x), x.tiled({4}).load(1), 0))); };
  const auto half = [](Z z, X x) { z.store(tg::max(tg::extract(x.tiled({8}).load(0), {4}, 1))); };
  const auto unrolled = [](Z z, X x) { z.store(tg::max(tg::maximum(first_four(x), x.tiled({4}).load(1)))); };
  const auto scaled = [](Z z, X x) {
    auto row = x.tiled({8}).load(0);
    tg::when(x.extent(0) > 100, [&] { row = row * 2; });
    z.store(tg::max(row));
  };
  const Numbers input{-3, -4, -5, -1, -6, -2};
  for (const auto body : {+reshaped, +joined, +unrolled, +scaled}) EXPECT_EQ(number_of(body, input), -1);
  EXPECT_EQ(number_of(half, input), -2);
}

Row first_eight(const X& x) { return x.tiled({8}).load(0); }
Row later(const X& x) { return tg::slice(first_eight(x), 0, 1, 8); }
Row earlier(const X& x) { return tg::slice(first_eight(x), 0, 0, -1); }

TEST_P(Padding, WhatIsComputedFromShiftedSlicesExistsOnlyWhereBothDo) {
  const Numbers input{-3, -1, -4, -2, -5};
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum(later(x) - earlier(x))); }, input), -2);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::mean(later(x) - earlier(x))); }, input), -0.5);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum((later(x) + earlier(x)) * 0.5f)); }, input), -11);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum(tg::maximum(later(x), earlier(x)))); }, input), -6);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum(first_eight(x) + tg::flip(first_eight(x)))); }, input), -14);
}

TEST_P(Padding, ItOutlastsSlicesAndUpdatesOfAScan) {
  const Numbers input{-3, -1, -4, -2, -5};
  const auto sliced = [](Z z, X x) { z.store(tg::sum(tg::slice(tg::cumsum(first_eight(x), 0), 0, 1, 8))); };
  const auto halved = [](Z z, X x) { z.store(tg::sum(tg::slice(tg::cumsum(first_eight(x), 0), 0, 4, 8))); };
  const auto updated = [](Z z, X x) {
    z.store(tg::sum(tg::update_at(tg::cumsum(first_eight(x), 0), tg::zeros<float>({1}), 0)));
  };
  const auto last = [](Z z, X x) { z.store(tg::sum(tg::slice(tg::cumsum(first_eight(x), 0), 0, 7, 8))); };
  EXPECT_EQ(number_of(sliced, input), -37);
  EXPECT_EQ(number_of(halved, input), -15);
  EXPECT_EQ(number_of(updated, input), -37);
  EXPECT_EQ(number_of(last, input), -15);
}

TEST_P(Padding, AMaskTakesAScansTotalFromPastTheEdgeOnlyIfItPicksOneElement) {
  const Numbers input{-3, -1, -4, -2, -5};
  static constexpr auto scanned = [](const X& x) { return tg::cumsum(first_eight(x), 0); };
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum(tg::where(tg::iota(8) > 0, scanned(x), 0))); }, input), -37);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum(tg::where(tg::iota(8) == 0, 0, scanned(x)))); }, input), -37);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum(scanned(x) * tg::cast<float>(tg::iota(8) % 2 == 1))); }, input),
            -14);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum(tg::where(tg::iota(8) == 7, scanned(x), 0))); }, input), -15);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum(tg::where(tg::iota(8) != 7, 0, scanned(x)))); }, input), -15);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum(scanned(x) * tg::cast<float>(tg::iota(8) == 7))); }, input), -15);
}

TEST_P(Padding, AnUpdateAPowerOfZeroAndASingleElementAtAnOffsetKeepIt) {
  const auto updated = [](Z z, X x) {
    const auto part = tg::expand_dims(first_four(x), 0) * tg::expand_dims(first_four(x), 1);
    z.store(tg::sum(tg::update_at(tg::ones<float>({8, 8}), part, tg::indices(0, 0))));
  };
  EXPECT_EQ(number_of(updated, {1, 1, 1}), 57);
  const auto counted = [](Z z, X x) { z.store(tg::cast<float>(tg::sum(tg::pow(tg::cast<int>(first_four(x)), 0)))); };
  EXPECT_EQ(number_of(counted, {4, 2, 5}), 3);
  const auto running = [](Z z, X x) {
    auto top = tg::full<float>({1}, -infinity);
    for (auto k : tg::range(4)) top = tg::maximum(top, x.tiled({1}).load_at(k));
    z.store(top);
  };
  EXPECT_EQ(number_of(running, {-4, -2, -5}), -2);
}

TEST_P(Padding, AGatherThatIsTurnedOffGivesNoElement) {
  const auto body = [](Z z, X x) { z.store(tg::max(x.gather(tg::iota(4), tg::iota(4) < x.extent(0)))); };
  EXPECT_EQ(number_of(body, {-3, -1, -2}), -1);
}

TEST_P(Padding, APoolingLeavesOutWhatIsBeyondTheBorder) {
  const Numbers input{-1, -2, -3, -4, -5, -6, -7};
  const auto strided = [](Z z, X x) {
    z.store(tg::maximum(tg::slice(first_eight(x), 0, 0, 8, 2), tg::slice(first_eight(x), 0, 1, 8, 2)));
  };
  EXPECT_EQ(result_of(strided, input, 4, 4), (Numbers{-1, -3, -5, -7}));
  const auto centred = [](Z z, X x) {
    z.store(tg::maximum(tg::maximum(x.tiled({8}).load_at(-1), first_eight(x)), x.tiled({8}).load_at(1)));
  };
  EXPECT_EQ(result_of(centred, input, 7, 8), (Numbers{-1, -1, -2, -3, -4, -5, -6}));
  static constexpr auto unrolled = [](const X& x, float least, int first = -2) {
    auto top = tg::full<float>({4}, least);
    for (int step = 0; step < 3; ++step) top = tg::maximum(top, x.tiled({4}).load_at(first + step));
    return top;
  };
  EXPECT_EQ(result_of([](Z z, X x) { z.store(unrolled(x, -INFINITY)); }, input, 4, 4), (Numbers{-1, -1, -1, -2}));
  EXPECT_EQ(result_of([](Z z, X x) { z.store(unrolled(x, 0)); }, input, 4, 4), (Numbers{0, 0, 0, 0}));
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum(unrolled(x, -INFINITY, 0))); }, {-3, -1}), -2);
}

TEST_P(Padding, SoDoesAPoolingThatCompares) {
  const Numbers input{-3, -1, -4, -5};
  static constexpr auto step = [](Row& top, Row& at, const X& x, const auto& offset) {
    const Row row = x.tiled({4}).load_at(offset);
    at = tg::where(row > top, tg::cast<float>(tg::iota(4) + offset), at);
    top = tg::where(row > top, row, top);
  };
  const auto looped = [](Z z, X x) {
    Row top = tg::full<float>({4}, -infinity), at = tg::zeros<float>({4});
    for (auto offset : tg::range(-1, 2)) step(top, at, x, offset);
    z.store(tg::concatenate(top, at, 0));
  };
  const auto unrolled = [](Z z, X x) {
    Row top = tg::full<float>({4}, -infinity), at = tg::zeros<float>({4});
    for (int offset = -1; offset < 2; ++offset) step(top, at, x, offset);
    z.store(tg::concatenate(top, at, 0));
  };
  for (const auto body : {+looped, +unrolled})
    EXPECT_EQ(result_of(body, input, 8, 8), (Numbers{-1, -1, -1, -4, 1, 1, 1, 2}));
  const auto two_tiles = [](Z z, X x) {
    const Row a = first_four(x), b = x.tiled({4}).load(1);
    z.store(tg::max(tg::where(a <= b, a, b)));
  };
  EXPECT_EQ(number_of(two_tiles, {1, 2, 9, 4, 5}), 9);
}

TEST_P(Padding, SoDoesAPoolingLoopThatStartsFromItsFirstTap) {
  static constexpr auto pooled = [](const X& x, bool compares) {
    Row top = x.tiled({4}).load_at(-1);
    for (auto offset : tg::range(2)) {
      const Row row = x.tiled({4}).load_at(offset);
      top = compares ? tg::where(row > top, row, top) : tg::maximum(top, row);
    }
    return top;
  };
  for (const auto body : {+[](Z z, X x) { z.store(pooled(x, false)); }, +[](Z z, X x) { z.store(pooled(x, true)); }})
    EXPECT_EQ(result_of(body, {-3, -2, -4, -5}, 4, 4), (Numbers{-2, -2, -2, -4}));
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::mean(pooled(x, true))); }, {-3, -2, -4, -5}), -2.5);
}

TEST_P(Padding, TilesAtOffsetsThatDoNotOverlapAreStepsOfAReduction) {
  const auto unrolled = [](Z z, X x) {
    auto total = tg::zeros<float>({4});
    for (int at = 0; at < 12; at += 4) total += tg::exp(x.tiled({4}).load_at(at));
    z.store(tg::sum(total));
  };
  for (const int count : {3, 5, 12}) EXPECT_EQ(number_of(unrolled, Numbers(count, 0)), count);
}

TEST_P(Padding, AnIndexThatDoesNotExistIsNotChecked) {
  const auto from_one = [](Z z, X x) { z.store(x.gather(tg::cast<int>(x.load_like(z)) - 1)); };
  EXPECT_EQ(result_of(from_one, {3, 1, 2}, 3, 4), (Numbers{2, 3, 1}));
}

TEST_P(Padding, ABlockOrARowWithNoElementHasNoResult) {
  const Numbers input{-3, -1, -4, -2, -5};
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::min(tg::max(tg::reshape(first_eight(x), {4, 2}), 1))); }, input), -5);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::mean(tg::sum(tg::reshape(first_eight(x), {4, 2}), 1))); }, input), -5);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum(tg::where(tg::program_id(0) > 0, first_eight(x), 1))); }, input),
            5);
}

TEST_P(Padding, WhatAMaskPutsInPlaceOfAMissingElementDoesNotCount) {
  const auto body = [](Z z, X x) {
    const auto left = x.tiled({4}).load_at(-3), right = x.tiled({4}).load_at(3);
    z.store(tg::sum(tg::minimum(left, right)));
  };
  EXPECT_EQ(number_of(body, {1, 2, 3, 4}), 5);
}

TEST_P(Padding, ThePositionsOfSortedDoublesExistWhereTheirElementsDo) {
  const auto body = [](Z z, X x) {
    const auto wide = tg::cast<double>(first_eight(x));
    z.store(
        tg::cast<float>(tg::max(tg::take_along_axis(wide, tg::topk(wide, 2).indices)) + tg::mean(tg::argsort(wide))));
  };
  EXPECT_EQ(number_of(body, {-3, -1, -4, -2, -5}), 1);
}

TEST_P(Padding, ASortOfScatteredElementsPutsThoseThatExistFirst) {
  static constexpr auto sorted = [](const X& x) { return tg::sort(tg::flip(first_four(x))); };
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::max(sorted(x))); }, {-3, -1, -2}), -1);
  const auto updated = [](Z z, X x) { z.store(tg::max(tg::update_at(sorted(x), tg::full<float>({1}, -9), 2))); };
  EXPECT_EQ(number_of(updated, {-3, -1, -2}), -2);
  const auto best_two = [](Z z, X x) { z.store(tg::mean(tg::topk(tg::flip(first_four(x)), 2).values)); };
  EXPECT_EQ(number_of(best_two, {-3}), -3);
  EXPECT_EQ(number_of(best_two, {-3, -1, -2}), -1.5);
}

TEST_P(Padding, AThresholdPastASortsEndIsItsLastElement) {
  const auto top_three = [](Z z, X x) {
    const Row row = x.load_like(z);
    z.store(tg::where(row >= tg::slice(tg::topk(row, 3).values, 0, 2, 3), row, -99));
  };
  EXPECT_EQ(result_of(top_three, {-1, -2}, 2, 8), (Numbers{-1, -2}));
  EXPECT_EQ(result_of(top_three, {-1, -4, -2, -3}, 4, 8), (Numbers{-1, -99, -2, -3}));
  const auto clipped = [](Z z, X x) {
    const auto row = tg::cast<double>(x.load_like(z));
    z.store(tg::cast<float>(tg::minimum(row, 0.5 * tg::take(tg::sort(row), tg::program_id(0) + 2, 0))));
  };
  EXPECT_EQ(result_of(clipped, {8, 2}, 2, 8), (Numbers{4, 2}));
  EXPECT_EQ(result_of(clipped, {8, 2, 9, 6}, 4, 8), (Numbers{4, 2, 4, 4}));
  // A sum over the picks must not count the last one again.
  const auto total = [](Z z, X x) {
    const Row best = tg::topk(first_four(x), 3).values;
    z.store(tg::slice(best, 0, 0, 1) + tg::slice(best, 0, 1, 2) + tg::slice(best, 0, 2, 3));
  };
  EXPECT_EQ(number_of(total, {-1, -2}), -3);
}

/// The sums of three neighbours, from `first` on.
Row window_sums(const X& x, int first) {
  auto sums = tg::zeros<float>({8});
  for (auto tap : tg::range(3)) sums += x.tiled({8}).load_at(first + tap);
  return sums;
}

TEST_P(Padding, AStencilInALoopHasResultsWhereSomeTapHasData) {
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::mean(window_sums(x, 0))); }, {1, 2, 4, 8}), 10.25);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::max(window_sums(x, 0))); }, {-1, -2, -4}), -4);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum(window_sums(x, 1) + 1)); }, {1, 2, 4}), 12);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::mean(window_sums(x, 2) - window_sums(x, 0))); }, {1, 2, 4, 8}), -5.25);
  EXPECT_EQ(result_of([](Z z, X x) { z.store(window_sums(x, -1)); }, {1, 2, 4}, 5, 8), (Numbers{3, 7, 6, 4, 0}));
  const auto full_size = [](Z z, X x) { z.store(tg::sum(tg::where(z.valid(), window_sums(x, -2) + 1, 0))); };
  EXPECT_EQ(result_of(full_size, {1, 2, 4}, 5, 8), Numbers(5, 26));
  const auto pooled = [](Z z, X x) {
    auto top = tg::full<float>({8}, -infinity);
    for (auto tap : tg::range(2)) top = tg::maximum(top, x.tiled({8}).load_at(tap));
    z.store(tg::mean(top));
  };
  EXPECT_EQ(number_of(pooled, {-1, -4, -4}), -3);
  const auto by_matmul = [](Z z, X x) {
    auto sums = tg::zeros<float>({8, 2});
    for (auto tap : tg::range(2))
      sums = tg::mma(tg::reshape(x.tiled({8}).load_at(tap), {8, 1}), tg::ones<float>({1, 2}), sums);
    z.store(tg::max(sums));
  };
  EXPECT_EQ(number_of(by_matmul, {-1, -2, -4}), -3);
}

TEST_P(Padding, AStatedPaddingCountsAndAStencilSeesZeros) {
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::max(x.tiled({4}, 0).load(0))); }, {-3, -1, -2}), 0);
  EXPECT_EQ(number_of([](Z z, X x) { z.store(tg::sum(x.tiled({4}, 5).load(0))); }, {3, 1, 2}), 11);
  const auto stencil = [](Z z, X x) {
    const auto tiles = x.tiled(z.tile_shape());
    z.store(tiles.load_at(z.offset(0) - 1) + tiles.load_at(z.offset(0)) + tiles.load_at(z.offset(0) + 1));
  };
  EXPECT_EQ(result_of(stencil, {1, 2, 4}, 3, 4), (Numbers{3, 7, 6}));
  EXPECT_EQ(result_of([](Z z, X x) { z.store(first_four(x) + 1); }, {1, 2, 4}, 4, 4), (Numbers{2, 3, 5, 1}));
}

TEST_P(Padding, AttentionOverRaggedKeysNeedsNoMask) {
  const tg::Kernel kernel{"attend",
                          [](tg::Out<float, 2> o, tg::In<float, 2> q, tg::In<float, 2> k, tg::In<float, 2> v) {
                            const auto keys = k.tiled({16, 16}), values = v.tiled({16, 16});
                            auto top = tg::full<float>({16, 1}, -infinity), total = tg::zeros<float>({16, 1});
                            auto sums = tg::zeros<float>({16, 16});
                            for (auto j : tg::range(keys.tiles(0))) {
                              const auto scores = tg::mma(q.load_like(o), tg::transpose(keys.load(j, 0)));
                              const auto next = tg::maximum(top, tg::max(scores, 1, tg::keepdims));
                              const auto weights = tg::exp(scores - next), decay = tg::exp(top - next);
                              total = total * decay + tg::sum(weights, 1, tg::keepdims);
                              sums = tg::mma(weights, values.load(j, 0), sums * decay);
                              top = next;
                            }
                            o.store(sums / total);
                          }};
  // Every score is -160, so a key of zeros would take all the weight.
  const Array<float> o(device(), {5, 16}), q(device(), {5, 16}, Numbers(80, 10));
  const Array<float> k(device(), {19, 16}, Numbers(304, -1)), v(device(), {19, 16}, counting(304));
  run(kernel(o.partition({16, 16}), q.view(), k.view(), v.view()), {1e-5});
  Numbers expected(80);
  for (std::size_t index = 0; index < expected.size(); ++index) expected[index] = 144 + static_cast<double>(index % 16);
  EXPECT_TRUE(agree(o.values(), expected, {1e-5}));
}

TEST_P(Padding, AnMmaLeavesOutTermsThatDoNotExist) {
  const tg::Kernel kernel{"shifted", [](tg::Out<float, 2> c, tg::In<float, 2> a) {
                            const auto tile = a.tiled({16, 16}).load(0, 0) + 1;
                            c.store(tg::mma(tile, tg::transpose(tile)));
                          }};
  const Array<float> c(device(), {2, 2});
  run(kernel(c.partition({16, 16}), Array<float>(device(), {2, 3}, counting(6)).view()));
  EXPECT_EQ(c.values(), (Numbers{14, 32, 32, 77}));
}

TEST_P(Padding, AnAtomicLeavesOutIndicesThatDoNotExist) {
  const tg::Kernel kernel{"count", [](tg::Atomic<int, 1> bins, tg::In<int, 1> x) {
                            bins.add(x.tiled({4}).load(tg::program_id(0)), 1, true);
                          }};
  const Array<int> bins(device(), {3}, {0, 0, 0});
  run(kernel(bins.view(), Array<int>(device(), {5}, {1, 2, 1, 0, 2}).view()).grid({2}));
  EXPECT_EQ(bins.values(), (Numbers{1, 2, 2}));
}

tg::Launch launch_on(void (*body)(Z, X), i64 length) {
  const auto tensor = [](i64 size) { return tg::Tensor<float>::zeros(tg::Device::check(), {size}); };
  return tg::Kernel("rows", body)(tensor(1).partition({1}), tensor(length));
}

TEST(PaddingMasks, AreAddedOnlyToTheLaunchesThatNeedThem) {
  const auto largest = [](Z z, X x) { z.store(tg::max(first_four(x))); };
  EXPECT_TRUE(is_masked(launch_on(largest, 3)));
  EXPECT_FALSE(is_masked(launch_on(largest, 4)));
  const auto sum = [](Z z, X x) { z.store(tg::sum(first_four(x) * first_four(x))); };
  const auto magnitude = [](Z z, X x) { z.store(tg::max(tg::abs(first_four(x)))); };
  const auto stated = [](Z z, X x) { z.store(tg::max(x.tiled({4}, -infinity).load(0))); };
  const auto valid = [](Z z, X x) { z.store(tg::max(tg::where(x.tiled({4}).valid(0), first_four(x), -infinity))); };
  const auto by_hand = [](Z z, X x) { z.store(tg::max(tg::where(tg::iota(4) < x.extent(0), first_four(x), -9))); };
  const auto running = [](Z z, X x) { z.store(tg::sum(first_four(x) * tg::cumsum(first_four(x), 0))); };
  for (const auto body : {+sum, +magnitude, +stated, +valid, +by_hand, +running})
    EXPECT_FALSE(is_masked(launch_on(body, 3))) << launch_on(body, 3).ir();
}

TEST(PaddingMasks, ThatCannotBeMadeRefuseTheLaunchesThatNeedThem) {
  static constexpr auto handed_on = [](const X& x) {
    auto row = tg::zeros<float>({4});
    for (auto k : tg::range(x.tiled({4}).tiles(0))) row = x.tiled({4}).load(k);
    return row;
  };
  const auto last_tile = [](Z z, X x) { z.store(tg::max(handed_on(x))); };
  EXPECT_NO_THROW(launch_on(last_tile, 8).sync());
  EXPECT_THAT(error_of([&] { launch_on(last_tile, 7).sync(); }),
              testing::AllOf(testing::StartsWith("padding_test.cpp:"), testing::HasSubstr("state a padding")));
  // The last element of one member would be lost with the other's, which does not exist.
  const auto uneven = [](Z z, X x) {
    const auto next = tg::concatenate(tg::slice(first_four(x), 0, 1, 4), tg::zeros<float>({1}), 0);
    const auto step = [](auto a, auto b, auto c, auto d) { return std::tuple{a * c, c * b + d}; };
    z.store(tg::sum(std::get<1>(tg::scan(std::tuple{next, first_four(x)}, 0, step, tg::reverse))));
  };
  EXPECT_NO_THROW(launch_on(uneven, 4).sync());
  EXPECT_ERROR(launch_on(uneven, 3).sync(), "beside elements of a longer tile");
  // A convolution may keep its input's size, or be a full one.
  static constexpr auto smoothed = [](const X& x) { return x.tiled({4}).load_at(-1) + x.tiled({4}).load_at(1); };
  const auto stencil = [](Z z, X x) { z.store(tg::sum(smoothed(x))); };
  const auto cut = [](Z z, X x) { z.store(tg::sum(tg::where(x.tiled({4}).valid(0), smoothed(x), 0))); };
  const auto residual = [](Z z, X x) { z.store(tg::max(tg::abs(smoothed(x) - first_four(x)))); };
  EXPECT_ERROR(launch_on(stencil, 3).sync(), "results past the tensor's end");
  EXPECT_NO_THROW(launch_on(stencil, 4).sync());
  for (const auto body : {+cut, +residual}) EXPECT_NO_THROW(launch_on(body, 3).sync());
  const auto looped = [](Z z, X x) { z.store(tg::mean(window_sums(x, -1))); };
  const auto looking_back = [](Z z, X x) {
    auto sums = tg::zeros<float>({8});
    for (auto tap : tg::range(x.extent(0))) sums += x.tiled({8}).load_at(-tap);
    z.store(tg::max(sums));
  };
  const auto from_its_first_tap = [](Z z, X x) {
    Row top = x.tiled({8}).load_at(-1);
    for (auto tap : tg::range(2)) top = tg::maximum(top, x.tiled({8}).load_at(tap));
    z.store(tg::mean(top));
  };
  const auto as_a_column = [](Z z, X x) {
    const auto tap = [&](int at) { return tg::reshape(x.tiled({8}).load_at(at), {8, 1}); };
    z.store(tg::max(tap(-1) + tap(1)));
  };
  const auto by_matmuls = [](Z z, X x) {
    auto sums = tg::zeros<float>({2, 8});
    for (const int at : {-1, 1})
      sums = tg::mma(tg::ones<float>({2, 1}), tg::reshape(x.tiled({8}).load_at(at), {1, 8}), sums);
    z.store(tg::max(sums));
  };
  for (const auto body : {+looped, +looking_back, +from_its_first_tap, +as_a_column, +by_matmuls}) {
    EXPECT_ERROR(launch_on(body, 5).sync(), "results past the tensor's end");
    EXPECT_NO_THROW(launch_on(body, 8).sync());
  }
  const auto looped_and_cut = [](Z z, X x) {
    z.store(tg::sum(tg::where(x.tiled({8}).valid(0), window_sums(x, -1), 0)));
  };
  EXPECT_NO_THROW(launch_on(looped_and_cut, 5).sync());
  // Replacing one element is no mask of the kernel's own.
  const auto updated = [](Z z, X x) { z.store(tg::max(tg::update_at(handed_on(x), tg::zeros<float>({1}), 0))); };
  const auto chosen = [](Z z, X x) { z.store(tg::max(tg::where(tg::iota(4) == 1, 0, handed_on(x)))); };
  for (const auto body : {+updated, +chosen}) EXPECT_ERROR(launch_on(body, 3).sync(), "state a padding");
}

}  // namespace
}  // namespace tests
