// Flash attention as a tile program, and the program that recomputes the rows on which it overflowed.
#pragma once

#include <cmath>
#include <numbers>
#include <tegula/kernels/detail/attention_row.hpp>
#include <tegula/kernels/detail/matmul_common.hpp>

namespace tegula::kernels {

/// Rows are queries and columns are keys.
struct ScorePlace : TilePlace {
  Scalar<std::int64_t> head;
};

namespace detail::matmuls {

/// Accumulates softmax(scores) @ values, one block of keys at a time.
///
/// Any shift of a row's scores gives the same softmax, provided that the exponentials neither overflow nor all
/// underflow. The row's total reveals both failures. So a row keeps its shift until its total leaves a safe range, and
/// only then is its maximum computed. A warp skips that work if none of its rows needs it.
template <class T>
class OnlineSoftmax {
 public:
  /// The weights are 2 to the power of `scores * factor`, for a positive factor.
  OnlineSoftmax(std::int64_t queries, std::int64_t size, const Scalar<float>& factor)
      : factor_(factor),
        inverse_(approximate::divide(1.0f, factor)),
        total_(zeros<float>({queries, 1})),
        base_(total_ + first_shift * inverse_),
        shift_(base_ * factor),
        accumulator_(zeros<float>({queries, size})) {}

  void add(const Tile<float, 2>& scores, const Tile<T, 2>& values) {
    const auto fast_weights = approximate::exp2(fma(scores, factor_, -shift_));
    const auto rounded = cast<T>(fast_weights);
    const auto total = total_ + sum(fast_weights, 1, keepdims);
    const auto is_unsafe = !((total >= least_total) & (total <= greatest_total));

    // The new base leaves the total at 1 or more, unless every score so far is masked. A huge base is just the maximum,
    // since it has no bits to spare for the total's logarithm.
    const auto growth = where(abs(shift_) <= greatest_shift, approximate::log2(total_) * inverse_, 0.0f);
    const auto row_max = maximum(tegula::max(scores, 1, keepdims), where(total_ > 0, base_ + growth, -INFINITY));
    const auto base = where(row_max == -INFINITY, base_, row_max);
    const auto rescale = where(total_ > 0, approximate::exp2((base_ - base) * factor_), 0.0f);
    const auto safe_weights = approximate::exp2((scores - base) * factor_);
    const auto shift = base * factor_;

    const auto weights = where(is_unsafe, cast<T>(safe_weights), rounded);
    total_ = where(is_unsafe, total_ * rescale + sum(safe_weights, 1, keepdims), total);
    base_ = where(is_unsafe, base, base_);
    shift_ = where(is_unsafe, where(abs(shift) <= greatest_shift, shift, NAN), shift_);
    accumulator_ = mma(weights, values, where(is_unsafe, accumulator_ * rescale, accumulator_));
  }

  /// For each row, whether every score was -inf.
  Tile<bool, 2> is_empty() const { return total_ == 0; }
  /// An empty row gives zeros. A row whose scores or accumulator overflowed gives inf or NaN.
  Tile<float, 2> result() const { return accumulator_ * where(is_empty(), 0.0f, approximate::divide(1.0f, total_)); }

 private:
  static constexpr bool is_bf16 = std::is_same_v<T, bf16>;
  // A smaller total could lose tiny values unnoticed, whereas an overflow shows. The weights must also fit in T.
  static constexpr float least_total = 0.5f;
  static constexpr float greatest_total = std::is_same_v<T, f16> ? 0x1p15f : 0x1p48f;
  // This shift puts ordinary scores in the middle of the safe range. f16 has no room for it, and f32 would lose bits.
  static constexpr float first_shift = is_bf16 ? -24 : 0;
  // Up to this, the rounding of the shift changes a weight by much less than the rounding to T does.
  static constexpr float greatest_shift = is_bf16 ? 0x1p12f : std::is_same_v<T, f16> ? 0x1p9f : 0x1p3f;

  Scalar<float> factor_, inverse_;
  Tile<float, 2> total_;
  Tile<float, 2> base_;   // the score whose weight is 1
  Tile<float, 2> shift_;  // base_ * factor_; or NaN if that is too coarse, which makes every block unsafe
  Tile<float, 2> accumulator_;
};

/// For each row of a result that is to be stored as T, whether it has overflowed or may do so.
template <class T>
Tile<bool, 2> overflows(const Tile<float, 2>& result) {
  // A sum is twice as fast as a maximum, but in f16 it would pass the limit for ordinary values.
  const auto bound =
      std::is_same_v<T, f16> ? tegula::max(abs(result), 1, keepdims) : tegula::sum(abs(result), 1, keepdims);
  return !(bound <= greatest_trusted<T>);
}

/// Each program takes one tile of queries of one head, and marks in `redo` the rows that need `attend_again`. `depth`
/// is the tile's extent along the head size of q and k. `has_partial_block` says that the diagonal or the end of the
/// keys cuts some block. It is a Const, since even testing for that costs 1%.
template <class T, class Score, class... Extras>
void attend(Out<T, 4> out, Out<bool, 4> redo, In<T, 4> q, In<T, 4> k, In<T, 4> v, Scalar<float> scale, Const<int> block,
            Const<int> depth, Const<bool> causal, Const<bool> has_partial_block, Extras... extras) {
  constexpr bool has_function = !std::is_same_v<Score, Unchanged<float>>;
  constexpr float log2e = std::numbers::log2e_v<float>;
  const std::int64_t queries = out.tile_extent(2);
  const auto keys = k.tiled({1, 1, block, depth}, 0);
  const auto values = v.tiled({1, 1, block, out.tile_extent(3)}, 0);
  const Integer batch = out.index(0), head = out.index(1), shared_head = head / (q.extent(1) / k.extent(1));
  const auto query = as_matrix(q.tiled({1, 1, queries, depth}, 0).load(batch, head, out.index(2), 0));

  // The last key that the tile's first query sees.
  const Integer last_visible = causal ? out.index(2) * queries + (k.extent(2) - q.extent(2)) : k.extent(2) - 1;
  const Integer blocks =
      causal ? minimum(keys.tiles(2), ceil_divide(last_visible + queries, block.value())) : keys.tiles(2);
  OnlineSoftmax<T> softmax(queries, out.tile_extent(3), has_function ? Scalar<float>(log2e) : scale * log2e);
  for (auto j : range(blocks)) {
    auto scores = mma(query, tegula::transpose(as_matrix(keys.load(batch, shared_head, j, 0))));
    if constexpr (has_function) {
      // An overflow becomes NaN, so that it cannot be mistaken for the function's mask.
      const auto scaled = scores * scale;
      scores =
          Score()(fma(scaled, 0.0f, scaled), ScorePlace{{batch, out.index(2), j, scores.shape()}, head}, extras...);
    }
    if (has_partial_block) {
      const auto last = cast<int>(minimum(last_visible - j * block.value(), block.value()));
      const auto key = iota<int>({1, block}, 1);
      scores = where(causal ? key <= last + iota<int>({queries, 1}, 0) : key <= last, scores, -INFINITY);
    }
    softmax.add(scores, as_matrix(values.load(batch, shared_head, j, 0)));
  }
  const auto result = softmax.result();
  out.store(reshape(cast<T>(result), out.tile_shape()));
  auto is_suspect = overflows<T>(result);
  if constexpr (!has_function) {
    // The scores of an empty row may all have overflowed to -inf.
    const auto sees_a_key =
        causal ? last_visible + iota({queries, 1}, 0) >= 0 : broadcast_to(last_visible >= 0, is_suspect.shape());
    is_suspect |= (softmax.is_empty() & sees_a_key) | (scale < least_trusted_scale);
  }
  redo.store(reshape(is_suspect, redo.tile_shape()));
}

/// Each program takes a range of one head's queries, and nearly always finds none marked. `size` covers both head
/// sizes.
///
/// This is a separate launch because a branch in `attend` would need a barrier, which rules out ping-pong scheduling.
template <class T, class Score, class... Extras>
void attend_again(Out<T, 4> out, In<bool, 4> redo, In<T, 4> q, In<T, 4> k, In<T, 4> v, Scalar<float> scale,
                  Scalar<bool> causal, Extras... extras) {
  const std::int64_t queries = out.tile_extent(2), size = out.tile_extent(3), block = 2048 / size;
  const Integer batch = out.index(0), head = out.index(1), shared_head = head / (q.extent(1) / k.extent(1));
  const auto is_any_marked = [&](std::int64_t count, const Integer& first) {
    return any(redo.tiled({1, 1, count, 1}, false).load_at(batch, head, first, 0));
  };
  const auto recompute = [&](const Integer& row) {
    const Integer length = where(causal, row + 1 + k.extent(2) - q.extent(2), k.extent(2));
    const auto query = as_matrix(q.tiled({1, 1, 1, size}, 0).load_at(batch, head, row, 0));
    RowAttention attention(size);
    for (auto j : range(ceil_divide(length, block))) {
      const auto block_of = [&](const In<T, 4>& tensor) {
        return as_matrix(tensor.tiled({1, 1, block, size}, 0).load_at(batch, shared_head, j * block, 0));
      };
      const auto is_seen = j * block + iota({block, 1}, 0) < length;
      auto scores = dot_products(query, block_of(k)) * cast<double>(scale);
      if constexpr (!std::is_same_v<Score, Unchanged<float>>) {
        const auto given = cast<float>(scores);
        const auto returned = tegula::transpose(
            Score()(tegula::transpose(given), ScorePlace{{batch, row, j, {1, block}}, head}, extras...));
        // A function that caps or masks an infinite score has lost nothing by the overflow.
        const auto is_lost = (abs(given) == INFINITY) & (abs(scores) < highest<double>)&!(abs(returned) < INFINITY) &
                             ((given < 0) | (returned != -INFINITY));
        assert_that(
            !(is_lost & is_seen),
            "attention: a scaled score is too large for the f32 that a score function takes; scale q or k down");
        scores = cast<double>(returned);
      }
      attention.add(where(is_seen, scores, lowest<double>), block_of(v));
    }
    out.tiled({1, 1, 1, size}).store_at(cast<T>(attention.result()), 0, 0, row - out.offset(2), 0);
  };
  when(is_any_marked(queries, out.offset(2)), [&] {
    for (auto row : range(out.offset(2), out.offset(2) + queries)) when(is_any_marked(1, row), [&] { recompute(row); });
  });
}

}  // namespace detail::matmuls
}  // namespace tegula::kernels
