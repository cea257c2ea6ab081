// Random formulas, whose NumPy meaning does not depend on a tile's size. So neither may their results.
#include "fuzz/recipe.hpp"
#include "harness/array.hpp"
#include "support/text.hpp"
#include "threads/device.hpp"

namespace tests::formulas {
namespace {

using fuzz::Dice;
using tg::detail::count_of;
using tg::detail::text;
using Matrix = tg::Tile<float, 2>;
using X = const Matrix&;

struct Formula {
  std::string text;
  std::function<Matrix(X x, X w)> of;
};

/// `n` is an axis.
struct Rule {
  const char* text;
  Matrix (*apply)(X a, X b, int n);
};

template <class T>
Matrix real(const tg::Tile<T, 2>& x) {
  return tg::cast<float>(x);
}
auto place(X a, int axis) { return tg::iota<int>(a.shape(), axis); }
Matrix part(X a, int axis, i64 begin, i64 less) { return tg::slice(a, axis, begin, a.extent(axis) - less); }
Matrix branched(X a, X b, int n) {
  Matrix result = a;
  tg::when(tg::program_id(0) == n, [&] { result = b; });
  return result;
}
Matrix looped(X a, X b, int n) {
  Matrix result = a;
  for (auto k : tg::range(tg::program_id(0) + 2))
    result = n == 0 ? tg::maximum(result, b) : result * 0.5f + b * tg::cast<float>(k);
  return result;
}
Matrix recurrence(X a, X b, int n) {
  const auto step = [](auto p, auto q, auto r, auto s) { return std::tuple{p * r, r * q + s}; };
  return std::get<1>(tg::scan(std::tuple{tg::sign(a), b}, n, step, tg::reverse));
}
Matrix third_best(X a, int n) {
  const i64 k = std::min<i64>(3, a.extent(n));
  return tg::slice(tg::topk(a, k, n).values, n, k - 1, k);
}
constexpr auto greater = [](auto p, auto q) { return tg::maximum(p, q); };
constexpr auto keep = tg::keepdims;

// clang-format off
#define RULE(...) Rule{#__VA_ARGS__, []([[maybe_unused]] X a, [[maybe_unused]] X b, [[maybe_unused]] int n) -> Matrix { \
  using namespace tg; using namespace tg::qualified; return __VA_ARGS__; }}

const std::vector<Rule> elementwise_rules{
    RULE(a + b), RULE(a - b), RULE(b - a), RULE(a * b), RULE(a / (abs(b) + 1)), RULE(maximum(a, b)),
    RULE(minimum(a, b)), RULE(a + 1), RULE(-a), RULE(a * a), RULE(abs(a)), RULE(exp(a * 0.1f)), RULE(1 / a),
    RULE(maximum(a, 0)), RULE(tanh(a)), RULE(sigmoid(a)), RULE(sign(a)), RULE(copysign(a, b)), RULE(clip(a, -1, 2)),
    RULE(fma(a, b, a)), RULE(fma(b, b, a)), RULE(real(a > b)), RULE(real((a <= 0) & (b >= -2))),
    RULE(real((a > 1) | (b < 1))), RULE(real(cast<int>(a) % 3)), RULE(real(cast<bf16>(a))), RULE(where(a > 0, a, b)),
    RULE(where(a < 1, b, 2)), RULE(where(b < 0, a, 0)), RULE(where(a == 0, 1.0f, -1.0f) * b),
    RULE(where(isnan(a), 0, a)), RULE(a * real(b > 0)), RULE(ones_like(a)), RULE(where(a > b, a, b))};

const std::vector<Rule> tile_rules{
    RULE(a + real(place(a, n))), RULE(a * real(place(a, n) > 0)), RULE(where(place(a, n) % 2 == 0, a, a - b)),
    RULE(where(place(a, 0) >= place(a, 1), a, b * a)), RULE(where(place(a, 0) >= place(a, 1), a, n)),
    RULE(where(program_id(0) >= n, a, 2)), RULE(where(place(a, n) == 1, 3, a)), RULE(cumsum(a, n)),
    RULE(cumsum(a, n, reverse)), RULE(cumprod(a, n)), RULE(scan(a, n, greater)), RULE(scan(a, n, greater, reverse)),
    RULE(sort(a, n)), RULE(sort(a, n, descending)), RULE(real(argsort(a, n))),
    RULE(take_along_axis(a, argsort(a + b, n), n)), RULE(flip(flip(a, n) * flip(a + b, n), n)),
    RULE(roll(roll(a, 2, n) + 1, -2, n)), RULE(transpose(transpose(a) + transpose(b))),
    RULE(reshape(ravel(a) * 2, a.shape())), RULE(sum(stack(a, a + b, n), n)), RULE(max(stack(a, a - b, -1), -1)),
    RULE(mma(mma(a, transpose(a + b)), a)), RULE(mma(a, mma(transpose(a * b), a), a)),
    RULE(update_at(a, ones<float>({1, 2}), indices(1, n))),
    RULE(concatenate(part(a, n, 0, a.extent(n) - 1), part(a, n, 1, 0) - part(a, n, 0, 1), n)),
    RULE(where(place(a, 0) + n < place(a, 1), a, b)), RULE(real(argsort(cast<double>(a), n))),
    RULE(real(topk(cast<double>(a), a.extent(n), n).values)), RULE(recurrence(a, a - b, n)),
    RULE(where(place(a, n) * 7 % 5 > 1, a, 0)), RULE(branched(a, a * b, n)), RULE(looped(a, b, n)),
    RULE(where(a >= third_best(a, n), a, b)), RULE(minimum(a + b, third_best(a, n))), RULE(sort(flip(a, n), n))};

const std::vector<Rule> reduction_rules{
    RULE(sum(a, n, keep)), RULE(max(a, n, keep)), RULE(min(a, n, keep)), RULE(prod(a, n, keep)),
    RULE(mean(a, n, keep)), RULE(var(a, n, keep)), RULE(nanmax(a, n, keep)), RULE(nanmean(a, n, keep)),
    RULE(real(argmax(a, n, keep))), RULE(real(argmin(a, n, keep))), RULE(real(any(a >= 0, n, keep))),
    RULE(real(all(a != 0, n, keep))), RULE(reduce(a, n, greater, keep)), RULE(sum(topk(a, 2, n).values, n, keep)),
    RULE(mean(a, {0, 1}, keep)), RULE(min(a, {0, 1}, keep)), RULE(sum(part(a, n, 1, 0) + part(b, n, 0, 1), n, keep)),
    RULE(max(part(a, n, 1, 0) * part(b, n, 0, 1), n, keep)), RULE(mean(concatenate(a, b, n), n, keep)),
    RULE(max(repeat(a, 2, n), n, keep)), RULE(take_along_axis(b, argmax(a, n, keep), n)),
    RULE(max(mma(a, transpose(b)), {0, 1}, keep)), RULE(part(a, n, 1, a.extent(n) - 2)),
    RULE(mean(max(stack(a, a * b, n), n), n, keep)), RULE(real(reshape(sum(histogram(a, 3, -1, 2)), {1, 1})))};
// clang-format on

class Formulas {
 public:
  Formulas(i64 seed, bool is_elementwise) : dice_(seed), is_elementwise_(is_elementwise) {}

  /// It has an element for each of the tensors'.
  Formula whole(int depth) {
    if (depth == 0)
      return dice_.chance(60) ? Formula{"x", [](X x, X) { return x; }} : Formula{"w", [](X, X w) { return w; }};
    const Formula first = whole(depth - 1);
    const Formula second =
        !is_elementwise_ && dice_.chance(40) ? reduced(dice_.below(depth)) : whole(dice_.below(depth));
    return applied(is_elementwise_ || dice_.chance(60) ? elementwise_rules : tile_rules, first, second);
  }
  Formula reduced(int depth) {
    const Formula first = whole(depth), second = whole(dice_.below(depth + 1));
    return applied(reduction_rules, first, second);
  }

 private:
  Formula applied(const std::vector<Rule>& rules, const Formula& a, const Formula& b) {
    const Rule rule = rules[dice_.below(count_of(rules))];
    const int axis = dice_.below(2);
    return {text("{} [n = {}, a = ({}), b = ({})]", rule.text, axis, a.text, b.text), [=](X x, X w) {
              const Matrix first = a.of(x, w);
              return rule.apply(first, b.of(x, w), axis);
            }};
  }

  Dice dice_;
  bool is_elementwise_;
};

Formula formula_in_one_tile(i64 seed) {
  Formulas formulas(seed, false);
  return seed % 3 == 0 ? formulas.whole(3) : formulas.reduced(static_cast<int>(seed % 3));
}

Formula formula_in_a_loop(i64 seed) { return Formulas(seed, true).whole(2); }

using Output = tg::Out<float, 2>;
using Input = tg::In<float, 2>;

const tg::Kernel in_one_tile{"in_one_tile", [](Output z, Input x, Input w, tg::Const<i64> seed, tg::Const<i64>) {
                               const auto load = [&](const Input& from) {
                                 return seed % 2 == 0 ? from.load_like(z) : from.tiled(z.tile_shape()).load(0, 0);
                               };
                               const Matrix first = load(x);
                               z.store(formula_in_one_tile(seed).of(first, load(w)));
                             }};

/// Reduces each row, in one of the ways that a loop over its tiles can be written.
const tg::Kernel in_a_loop{
    "in_a_loop", [](Output z, Input x, Input w, tg::Const<i64> seed, tg::Const<i64> width) {
      const Formula formula = formula_in_a_loop(seed);
      const tg::TileShape<2> shape{z.tile_extent(0), width};
      const i64 which = seed % 3, way = seed / 3 % 7;
      const auto combine = [&](X a, X b) {
        return which == 0 ? a + b : which == 1 ? tg::maximum(b, a) : tg::minimum(a, b);
      };
      const auto along_rows = [&](X a) {
        return which == 0 ? tg::sum(a, 1, keep) : which == 1 ? tg::max(a, 1, keep) : tg::min(a, 1, keep);
      };
      const auto xs = x.tiled(shape), ws = w.tiled(shape);
      const auto terms = [&](const tg::Scalar<i64>& k) {
        const Matrix first = way == 2 ? xs.load_at(0, k * width) : xs.load(0, k);
        return formula.of(first, way == 2 ? ws.load_at(0, k * width) : ws.load(0, k));
      };
      const float identity = which == 0 ? 0 : which == 1 ? -INFINITY : INFINITY;
      Matrix total = way == 3 ? terms(0) : tg::full<float>({shape[0], way == 0 ? 1 : shape[1]}, identity);
      for (auto k : tg::range(way == 3 ? 1 : 0, xs.tiles(1))) {
        const auto step = [&] {
          const Matrix term = terms(k), one = tg::ones<float>(shape);
          if (way == 5) total = combine(combine(combine(total, one), term), -one * 2);
          if (way == 6) total = tg::where(term > 0, combine(total, one), combine(total, term * 2));
          if (way < 5) total = combine(total, way == 0 ? along_rows(term) : term);
        };
        way == 4 ? tg::when(k >= tg::program_id(0), step) : step();
      }
      z.store(along_rows(total));
    }};

/// Reduces a stencil that looks ahead and loops over its taps.
void reduce_stencil(Output z, Input x, Input w, tg::Const<i64> seed, tg::Const<i64> width) {
  const Formula formula = formula_in_a_loop(seed);
  const tg::TileShape<2> shape{z.tile_extent(0), width};
  const i64 way = seed % 4, step = 1 + seed / 4 % 2, which = seed / 8 % 3;
  const auto tap_at = [&](const tg::Scalar<i64>& row, const tg::Scalar<i64>& column) {
    const Matrix first = x.tiled(shape).load_at(row, column);
    return formula.of(first, w.tiled(shape).load_at(row, column));
  };
  const i64 loop = seed / 5 % 5;
  Matrix total = loop == 0 ? tap_at(0, 0) : tg::full<float>(shape, way == 0 ? 0 : way == 1 ? INFINITY : -INFINITY);
  const auto take_in = [&](X term) {
    if (way == 0) total += term;
    if (way == 1) total = tg::minimum(term, total);
    if (way == 2) total = tg::maximum(total, term);
    if (way == 3) total = tg::where(term > total, term, total);
  };
  for (auto tap : tg::range(loop == 0 ? 1 : 0, 3, step)) {
    if (loop == 1 && seed % 3 == 0) take_in(tap_at(0, tap + 1));
    if (loop == 2) {
      for (auto row : tg::range(2)) take_in(tap_at(row, tap));
    } else {
      take_in(loop == 3 ? tap_at(tap / 2, tap % 2) : tap_at(0, tap));
    }
    if (loop == 1 && seed % 3 != 0) take_in(tap_at(0, tap + 1));
  }
  // Every element has a tap. By way of memory, a pooling's reference does not rest on the compiler's knowing that.
  if (width == 5 && way > 0) z.store(total), total = z.load();
  z.store(which == 0 ? tg::mean(total, 1, keep) : which == 1 ? tg::max(total, 1, keep) : tg::sum(total + 1, 1, keep));
}
const tg::Kernel over_taps{"over_taps", &reduce_stencil};

/// The result, or with `is_backward` the gradients of both inputs.
template <class Kernel>
Numbers outcome_of(const Kernel& kernel, const tg::Device& device, int seed, i64 columns, const tg::Shape& tile,
                   bool is_backward) {
  // Where all have one sign, a padding of 0 is the extreme.
  const int low = seed % 5 == 0 ? 1 : -6, high = seed % 5 == 1 ? -1 : 6;
  const auto random = [&](int which) {
    Numbers numbers = random_integers(3 * columns, 3 * seed + which, low, high);
    // How a tie shares its gradient depends on the order of a reduction.
    for (int index = 0; is_backward && index < count_of(numbers); ++index)
      numbers[index] += (1 + index + 16 * which) / 128.0;
    return Array<float>(device, {3, columns}, numbers);
  };
  const Array<float> x = random(0), w = random(1), z(device, {3, columns}), dx(device, {3, columns}),
                     dw(device, {3, columns});
  const tg::Launch launch =
      kernel(z.partition({tile[0], std::max(tile[1], columns)}), x.view(), w.view(), seed, tile[1]);
  if (!is_backward) return launch.sync(), z.values();
  tg::vjp(launch, {{0, random(2).view()}}, {{1, dx.view()}, {2, dw.view()}}).sync();
  Numbers both = dx.values();
  std::ranges::copy(dw.values(), std::back_inserter(both));
  return both;
}

template <class Kernel>
void expect_any_tile_to_do(const Kernel& kernel, Formula (*formula_of)(i64), i64 columns, const tg::Device& device,
                           int count, bool is_backward = false) {
  int runs = 0, refusals = 0;
  for (auto [seed, end] = fuzz::seeds(count); seed < end; ++seed) {
    SCOPED_TRACE(text("seed {}: {}", seed, formula_of(seed).text));
    const int number = static_cast<int>(seed);
    const Numbers exact = outcome_of(kernel, tg::Device::check(), number, columns, {3, columns}, is_backward);
    // An infinity may meet a zero that is only in the larger tile.
    if (!std::ranges::all_of(exact, [](double x) { return std::isfinite(x); })) continue;
    try {
      ++runs;
      const tg::Shape larger{seed % 4 == 0 ? 3 : 4, seed % 7 == 0 ? columns : 8};
      EXPECT_TRUE(agree(outcome_of(kernel, device, number, columns, larger, is_backward), exact, {1e-4, 1e-4}));
    } catch (const tg::Error& error) {
      ++refusals;
      EXPECT_THAT(error.what(), testing::HasSubstr("state a padding"));
    }
  }
  std::printf("%d of %d were refused\n", refusals, runs);
  EXPECT_GT(runs, 10 * refusals);
}

TEST(RandomFormulas, GiveTheSameInATileThatOverhangsTheEdge) {
  expect_any_tile_to_do(in_one_tile, formula_in_one_tile, 5, tg::Device::check(), 150);
}

TEST(RandomFormulas, GiveTheSameInALoopWhoseLastTileOverhangs) {
  expect_any_tile_to_do(in_a_loop, formula_in_a_loop, 19, tg::Device::check(), 60);
}

TEST(RandomFormulas, GiveTheSameInAStencilsLoop) {
  expect_any_tile_to_do(over_taps, formula_in_a_loop, 5, tg::Device::check(), 60);
}

TEST(RandomFormulas, GiveTheSameAsThreads) {
  expect_any_tile_to_do(in_one_tile, formula_in_one_tile, 5, threads::device("sm_90"), 20);
}

TEST(RandomFormulas, HaveTheSameGradients) {
  expect_any_tile_to_do(in_one_tile, formula_in_one_tile, 5, tg::Device::check(), 40, true);
}

}  // namespace
}  // namespace tests::formulas
