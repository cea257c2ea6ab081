// Random smooth kernels, against finite differences. Those of tests/fuzz compute in whole numbers, so that devices
// agree to the bit, and have no slopes to compare. TEGULA_FUZZ_SEEDS=FIRST..END runs other seeds than CI's.
#include <cmath>

#include "fuzz/recipe.hpp"
#include "gradients/fixture.hpp"

namespace tests::gradients {
namespace {

using fuzz::Dice;
using Index = tg::Scalar<i64>;
using Extents = tg::TileShape<2>;

/// Each function follows from its seed alone, so it is the same however often the tracer runs it.
class SmoothKernel {
 public:
  SmoothKernel(const Output& y, const std::array<const Input*, 3>& inputs, const tg::In<int, 1>& numbers)
      : y_(y), inputs_(inputs), numbers_(numbers) {}

  void store(int seed, const Extents& piece) {
    Dice dice(seed);
    const Extents part{dice.pick<i64>({1, 2, piece[0]}), dice.pick<i64>({1, 3, piece[1]})};
    const int next = dice.below(INT32_MAX);
    if (dice.chance(65)) return y_.store(tile(next, piece, 3));
    const auto parts = y_.tiled(part);
    auto carried = tile(next + 1, part, 1);
    loop(0, parts.tiles(0), 1, [&](const Index& i) {
      loop(0, parts.tiles(1), 1, [&](const Index& j) {
        parts.store(tile(next, part, 2) * carried, i, j);
        if (next % 3 == 0) carried = tg::sin(carried + tile(next + 2, part, 0));
      });
    });
  }

 private:
  void loop(const Index& begin, const Index& end, int step, const std::function<void(const Index&)>& body) {
    for (auto index : tg::range(begin, end, step)) {
      indices_.push_back(&index);
      body(index);
      indices_.pop_back();
    }
  }

  Index offset(Dice& dice, int axis, i64 extent) const {
    const int along = dice.chance(80) ? axis : 1 - axis;
    const i64 stride = dice.pick<i64>({y_.tile_extent(along), y_.tile_extent(along), extent, extent, 0, 1, -extent});
    Index start = y_.index(along) * stride + (stride < 0 ? 8 : dice.pick({0, 0, 0, 0, 1, -1, 3}));
    for (const Index* index : indices_) start += *index * dice.pick<i64>({0, 0, extent, extent, 1});
    if (dice.chance(4)) start += tg::cast<i64>(numbers_.gather(y_.index(0) % 4));
    return dice.chance(5) ? tg::clip(start, 0, 5) : dice.chance(4) ? start / 2 : start;
  }

  Matrix leaf(Dice& dice, const Extents& shape) const {
    const int which = dice.below(3);
    const Input& input = *inputs_.at(which);
    // With no padding stated, the logarithm is infinite past the edge.
    if (which == 0 && shape == y_.tile_shape() && dice.chance(70))
      return dice.chance(50) ? input.load_like(y_, 0.25) : tg::log(input.load_like(y_));
    const Index row = offset(dice, 0, shape[0]), column = offset(dice, 1, shape[1]);
    if (dice.chance(85)) return input.tiled(shape, dice.pick({0.0, 0.5})).load_at(row, column);
    const int row_step = dice.pick({1, 1, 2, 0}), skew = dice.pick({0, 0, 1});
    const auto rows = row + tg::iota(shape, 0) * row_step + tg::iota(shape, 1) * skew;
    auto columns = column + tg::iota(shape, 1);
    if (dice.chance(25)) columns = tg::cast<i64>(numbers_.gather(tg::iota(shape, dice.below(2)) % 4));
    return input.gather(tg::indices(rows, columns),
                        (rows >= 0) & (rows < input.extent(0)) & (columns >= 0) & (columns < input.extent(1)), 0.5);
  }

  Matrix with_control_flow(Dice& dice, const Extents& shape, int depth) {
    const int seed = dice.below(INT32_MAX - 8), form = dice.below(6), step = dice.pick({1, 1, 1, 2, -1});
    const i64 inner = dice.pick({1, 2, 4});
    const Index count = dice.chance(20) ? y_.index(dice.below(2)) : Index(dice.below(4));
    auto result = dice.chance(50) ? tg::zeros<double>(shape) : tile(seed + 2, shape, 0);
    const auto other = tile(seed + 3, shape, 0);
    const auto update = [&](const Index& index) {
      if (form <= 1)
        result =
            tg::mma(tile(seed, {shape[0], inner}, depth - 2), tile(seed + 1, {inner, shape[1]}, depth - 2), result);
      if (form == 2) result -= tile(seed, shape, depth - 1) * other;
      if (form == 3 && seed % 2 == 0) result = tg::sin(result * other) + tile(seed, shape, depth - 1);
      // The index keeps apart the terms that would tie.
      if (form == 3 && seed % 2 != 0)
        result = tg::maximum(result, tile(seed, shape, depth - 1) + 0.01 * tg::cast<double>(index + 1));
      if (form >= 4) tg::when((index + y_.index(1)) % 2 == 0, [&] { result += tile(seed, shape, depth - 1); });
    };
    if (form == 5) return update(y_.index(0)), result;
    step > 0 ? loop(0, count, step, update) : loop(count, 0, step, update);
    return result;
  }

  Matrix tile(int seed, const Extents& shape, int depth) {
    Dice dice(seed);
    const auto part = [&](const Extents& own) { return tile(dice.below(INT32_MAX), own, depth - 1); };
    const int axis = dice.below(2), choice = depth <= 0 ? 0 : dice.below(14);
    const auto along = [&](i64 extent) { return axis == 0 ? Extents(extent, shape[1]) : Extents(shape[0], extent); };
    if (choice == 0) return leaf(dice, shape);
    if (choice <= 3) return with_control_flow(dice, shape, depth);
    if (choice == 4) return tg::broadcast_to(tg::sum(part(along(3)), axis, tg::keepdims), shape);
    if (choice == 5) return tg::transpose(part({shape[1], shape[0]}));
    if (choice == 6) return tg::slice(part(along(shape[axis] + 2)), axis, 1, shape[axis] + 1);
    const Matrix a = part(shape);
    if (choice == 7) return dice.chance(50) ? tg::cumsum(a, axis) : tg::roll(a, y_.index(0), axis);
    if (choice == 8) {
      const auto e = tg::exp(a - tg::max(a, axis, tg::keepdims));
      return e / (tg::sum(e, dice.chance(80) ? axis : 1 - axis, tg::keepdims) + dice.pick({0, 0, 1}));
    }
    const Matrix b = part(shape);
    if (choice == 9) return tg::where((y_.offset(axis) + tg::iota(shape, axis)) % 3 == 0, a, b);
    return choice == 10 ? a / (2 + tg::sin(b)) : choice == 11 ? a + b : tg::tanh(a) * b;
  }

  const Output& y_;
  std::array<const Input*, 3> inputs_;
  const tg::In<int, 1>& numbers_;
  std::vector<const Index*> indices_;  // of the open loops
};

tg::Launch random_launch(tg::Device device, int seed) {
  const tg::Kernel kernel{"smooth",
                          [](Output y, Input twin, Input a, Input b, tg::In<int, 1> numbers, tg::Const<int> own) {
                            SmoothKernel(y, {&twin, &a, &b}, numbers).store(own, y.tile_shape());
                          }};
  Dice dice(~seed);
  const tg::Shape piece{dice.pick({1, 2, 4, 4}), dice.pick({1, 3, 4, 8})};
  const auto extent = [&](int axis) {
    return piece[axis] * dice.pick({1, 2, 3, 7}) - (dice.chance(50) ? dice.below(static_cast<int>(piece[axis])) : 0);
  };
  const tg::Shape shape{extent(0), extent(1)}, other{1 + dice.below(20), 1 + dice.below(20)};
  return kernel(blank(device, shape).partition(piece), random_tensor(device, shape, seed, 0.25),
                random_tensor(device, shape, seed + 1), random_tensor(device, other, seed + 2),
                Array<int>(device, {4}, {2, 0, 2, 5}).view(), seed);
}

/// Padding that the kernel does not state may get its launch refused, or be moved into its results.
bool has_finite_results(const tg::Launch& launch) {
  try {
    launch.sync();
  } catch (const tg::Error& error) {
    EXPECT_THAT(error.what(), testing::HasSubstr("state a padding in that load"));
    return false;
  }
  using namespace tg::detail;
  const auto results = TensorAccess::make<tg::TensorView<double>>(LaunchAccess::arguments(launch)[0].tensor);
  return std::ranges::all_of(results.to_vector(), [](double number) { return std::isfinite(number); });
}

GRADIENT_SUITE(RandomGradients);

TEST_P(RandomGradients, AgreeWithFiniteDifferences) {
  const i64 count = GetParam() == "check" ? 100 : takes_all_cases() ? 10 : 1;
  const auto [first, end] = fuzz::seeds(count);
  i64 skipped = 0;
  for (i64 seed = first; seed < end; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    if (has_finite_results(random_launch(tg::Device::check(), static_cast<int>(seed)))) {
      EXPECT_NO_THROW(expect_right_gradients(Differentiated(random_launch(device(), static_cast<int>(seed)))));
    } else {
      ++skipped;
    }
  }
  EXPECT_LE(skipped, (end - first + 2) / 4) << "the generator has drifted";
}

}  // namespace
}  // namespace tests::gradients
