// The transformer's own kernels. T is the type of the weights; all accumulation is in f32.
//
// None has a loop, or a check that can fail. So on a GPU each prefetches its weights or cached rows while the previous
// kernel still runs, and a replay has no failure record to copy back.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>
#include <tegula/tegula.hpp>

namespace tegula::llm {

using Integer = Scalar<int64_t>;

template <class T>
Tile<float, 1> whole_vector(const In<T, 1>& x, int64_t length) {
  return cast<float>(x.tiled({length}).load(0));
}

/// This program's rows of `matrix`, times `x`.
template <class Y, class T>
Tile<float, 1> rows_times(const Out<Y, 1>& y, const In<T, 2>& matrix, const Tile<float, 1>& x) {
  return sum(cast<float>(matrix.tiled({y.tile_extent(0), x.extent(0)}).load(y.index(0), 0)) * x, 1);
}

/// A sum of squares that has overflowed would scale its row to zeros. NaN reaches the logits, where it is reported.
template <int Rank>
Tile<float, Rank> unless_overflowed(const Tile<float, Rank>& squares, const Tile<float, Rank>& scale) {
  return where(squares < INFINITY, scale, NAN);
}

inline Scalar<float> inverse_rms(const Tile<float, 1>& x, const Scalar<float>& epsilon) {
  const auto squares = sum(x * x);
  return unless_overflowed(squares, rsqrt(squares * (1.f / static_cast<float>(x.extent(0))) + epsilon));
}

template <class T>
void embed(Out<float, 2> x, In<T, 2> table, In<int, 1> ids, In<int, 1> position) {
  const auto id = item(ids.tiled({1}).load_at(position.gather(0)));
  x.store(cast<float>(table.tiled(x.tile_shape()).load_at(id, x.index(1) * x.tile_extent(1))));
}

/// y = matrix @ rms_norm(x). The norm's scale comes last, so that the two sums need not wait for each other.
template <class Y, class T>
void norm_project(Out<Y, 1> y, In<T, 2> matrix, In<T, 1> gain, In<float, 1> x, Scalar<float> epsilon,
                  Const<int64_t> width) {
  const auto input = whole_vector(x, width);
  const auto products = rows_times(y, matrix, input * whole_vector(gain, width));
  y.store(cast<Y>(products * inverse_rms(input, epsilon)));
}

/// y = silu(gate @ rms_norm(x)) * (up @ rms_norm(x)).
template <class T>
void norm_swiglu(Out<T, 1> y, In<T, 2> gate, In<T, 2> up, In<T, 1> gain, In<float, 1> x, Scalar<float> epsilon,
                 Const<int64_t> width) {
  const auto input = whole_vector(x, width);
  const auto weighted = input * whole_vector(gain, width);
  const auto gates = rows_times(y, gate, weighted);
  const auto ups = rows_times(y, up, weighted);
  const auto scale = inverse_rms(input, epsilon);
  const auto open = gates * scale;
  y.store(cast<T>(approximate::divide(open, 1 + approximate::exp(-open)) * ups * scale));
}

/// residual += matrix @ x.
template <class T>
void project_add(Out<float, 1> residual, In<T, 2> matrix, In<T, 1> x, Const<int64_t> width) {
  const auto before = residual.load();
  residual.store(before + rows_times(residual, matrix, whole_vector(x, width)));
}

/// Heads, as the two halves that the rotary embedding mixes. The rotation's own rows are cosines, then sines.
struct Halves {
  Tile<float, 3> low, high;
};

template <class T>
Halves load_halves(const In<T, 3>& x, const TileShape<3>& half, const Integer& i, const Integer& j) {
  const auto low = cast<float>(x.tiled(half).load(i, j, 0));
  return {low, cast<float>(x.tiled(half).load(i, j, 1))};
}

inline Halves turn_at(const In<float, 3>& turns, int64_t half, const Integer& position) {
  const auto tiles = turns.tiled({1, 1, half});
  return {tiles.load_at(0, position, 0), tiles.load_at(0, position, half)};
}

/// Qwen3's norm of each head, where the model has it.
template <class T>
struct HeadNorm {
  const In<T, 3>& gains;  // [layers, q or k, size]
  Scalar<float> epsilon;
  bool is_on;

  Halves then_rotate(Halves x, const Integer& layer, int which, const Halves& turn) const {
    if (is_on) {
      const int64_t half = x.low.extent(2);
      const Halves gain = load_halves(gains, {1, 1, half}, layer, which);
      const auto squares = sum(x.low * x.low + x.high * x.high, 2, keepdims);
      const auto scale =
          unless_overflowed(squares, approximate::rsqrt(squares * (.5f / static_cast<float>(half)) + epsilon));
      x = {x.low * gain.low * scale, x.high * gain.high * scale};
    }
    return {x.low * turn.low - x.high * turn.high, x.high * turn.low + x.low * turn.high};
  }
};

/// A prompt's queries or keys, [heads, tokens, size].
template <class T>
void rotate(Out<T, 3> y, In<T, 3> x, In<T, 3> gains, In<float, 3> turns, Scalar<float> epsilon, Const<bool> has_norm,
            Const<int> which) {
  const TileShape<3> half{1, y.tile_extent(1), y.tile_extent(2) / 2};
  const Halves turned = HeadNorm<T>{gains, epsilon, has_norm}.then_rotate(
      load_halves(x, half, y.index(0), y.index(1)), 0, which, load_halves(turns, half, 0, y.index(1)));
  y.tiled(half).store(cast<T>(turned.low), 0, 0, 0);
  y.tiled(half).store(cast<T>(turned.high), 0, 0, 1);
}

/// Attention of some of one KV head's queries over one block of its cache. `partial` is [heads, blocks, size], and is
/// not yet divided by its total. The new token's key and value replace their row here, since `append` writes that row
/// only when the step has ended.
template <class T>
void attend_block(Out<float, 3> partial, Out<float, 3> maxima, Out<float, 3> totals, In<T, 3> keys, In<T, 3> values,
                  In<T, 3> q, In<T, 3> k, In<T, 3> v, In<T, 3> gains, In<float, 3> turns, In<int, 1> position,
                  Scalar<float> epsilon, Const<bool> has_norm, Const<int64_t> block, Const<int64_t> programs_a_head) {
  const int64_t heads = partial.tile_extent(0), half = partial.tile_extent(2) / 2;
  const auto kv_head = partial.index(0) / programs_a_head.value();
  const Halves old_keys = load_halves(keys, {1, block, half}, kv_head, partial.index(1));
  const Halves old_values = load_halves(values, {1, block, half}, kv_head, partial.index(1));
  const auto now = item(position.tiled({1}).load(0));
  const Halves turn = turn_at(turns, half, cast<int64_t>(now));
  const Halves raw_query = load_halves(q, {heads, 1, half}, partial.index(0), 0);
  const Halves raw_key = load_halves(k, {1, 1, half}, kv_head, 0);
  const Halves value = load_halves(v, {1, 1, half}, kv_head, 0);
  const HeadNorm<T> norm{gains, epsilon, has_norm};
  const Halves query = norm.then_rotate(raw_query, 0, 0, turn);
  const Halves key = norm.then_rotate(raw_key, 0, 1, turn);

  // Later rows take the new token too, since values left there by an earlier conversation might not be finite.
  const auto row = cast<int>(partial.index(1) * block.value()) + iota<int>({1, block, 1}, 1);
  const auto is_old = row < now;
  const auto products =
      query.low * where(is_old, old_keys.low, key.low) + query.high * where(is_old, old_keys.high, key.high);
  const auto to_bits = static_cast<float>(std::numbers::log2e / std::sqrt(2. * static_cast<double>(half)));
  const auto scores = where(row <= now, sum(products, 2, keepdims) * to_bits, -INFINITY);
  // A block with no finite score then has weights of 0, and not NaN.
  const auto row_max = maximum(max(scores, 1, keepdims), std::numeric_limits<float>::lowest());
  const auto weights = approximate::exp2(scores - row_max);
  const auto total = sum(weights, 1, keepdims);
  const auto low = sum(weights * where(is_old, old_values.low, value.low), 1, keepdims);
  const auto high = sum(weights * where(is_old, old_values.high, value.high), 1, keepdims);
  partial.tiled(low.shape()).store(low, 0, 0, 0);
  partial.tiled(low.shape()).store(high, 0, 0, 1);
  maxima.store(row_max);
  totals.store(total);
}

template <class T>
void merge_blocks(Out<T, 3> y, In<float, 3> partial, In<float, 3> maxima, In<float, 3> totals, Const<int64_t> blocks) {
  const auto part_maxima = maxima.tiled({1, blocks, 1}, -INFINITY).load(y.index(0), 0, 0);
  const auto part_totals = totals.tiled({1, blocks, 1}).load(y.index(0), 0, 0);
  const auto parts = partial.tiled({1, blocks, y.tile_extent(2)}).load(y.index(0), 0, y.index(2));
  const auto weights = approximate::exp2(part_maxima - max(part_maxima, 1, keepdims));
  const auto total = sum(part_totals * weights, 1, keepdims);
  y.store(cast<T>(approximate::divide(sum(parts * weights, 1, keepdims), total)));
}

/// Appends every layer's new key and value, after the position has advanced. The caches are [layers, KV heads, rows,
/// size].
template <class T>
void append(Out<T, 4> keys, Out<T, 4> values, In<T, 3> k, In<T, 3> v, In<T, 3> gains, In<float, 3> turns,
            In<int, 1> position, Scalar<float> epsilon, Const<bool> has_norm) {
  const int64_t half = keys.tile_extent(3) / 2;
  const auto row = cast<int64_t>(position.gather(0)) - 1;
  const auto put = [&](const Out<T, 4>& cache, const Halves& head) {
    cache.tiled({1, 1, 1, half}).store_at(cast<T>(expand_dims(head.low, 0)), 0, 0, row, 0);
    cache.tiled({1, 1, 1, half}).store_at(cast<T>(expand_dims(head.high, 0)), 0, 0, row, half);
  };
  const Halves key = load_halves(k, {1, 1, half}, keys.index(0), keys.index(1));
  const Halves value = load_halves(v, {1, 1, half}, keys.index(0), keys.index(1));
  put(keys, HeadNorm<T>{gains, epsilon, has_norm}.then_rotate(key, keys.index(0), 1, turn_at(turns, half, row)));
  put(values, value);
}

/// The one Kernel for a program.
template <auto Program>
const auto& kernel(const char* name) {
  static const Kernel made{name, Program};
  return made;
}

}  // namespace tegula::llm
