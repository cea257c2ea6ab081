// softmax(scores) @ values, one block of keys at a time, in f32.
#pragma once

#include <cmath>
#include <functional>
#include <numbers>
#include <tegula/kernels/detail/attention_row.hpp>

namespace tegula::kernels::detail::flash {

/// For many queries, where the softmax competes with the MMAs for time.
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

  /// Scores that take less work, and for each row whether they are right.
  struct Estimate {
    Tile<float, 2> scores;
    Tile<bool, 2> holds;
  };

  /// With an estimate, `scores` are computed only for the rows that fail it or need their maximum.
  void add(const Tile<float, 2>& scores, const Tile<T, 2>& values, const std::optional<Estimate>& estimate = {}) {
    const auto fast_weights = approximate::exp2(fma(estimate ? estimate->scores : scores, factor_, -shift_));
    const auto rounded = cast<T>(fast_weights);
    const auto total = total_ + sum(fast_weights, 1, keepdims);
    const auto is_in_range = (total >= least_total) & (total <= greatest_total);
    const auto is_unsafe = !(estimate ? is_in_range & estimate->holds : is_in_range);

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
  /// The natural logarithm of each row's sum of weights, had none been shifted. Only an empty row's is infinite.
  Tile<float, 2> log_sum_exp() const {
    constexpr float ln2 = std::numbers::ln2_v<float>, most = std::numeric_limits<float>::max();
    const auto logarithm = sizeof(T) == 2 ? approximate::log2(total_) : log2(total_);
    return where(is_empty(), -INFINITY, clip(fma(base_, factor_ * ln2, logarithm * ln2), -most, most));
  }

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

/// For a few queries, where memory bounds the time. The weights are 2 to the power of the scores.
template <class T, int Rank>
class RunningSoftmax {
 public:
  /// `shape` is the result's. The first maximum is finite, so that a block whose scores are all -inf adds 0 and not
  /// NaN.
  explicit RunningSoftmax(const TileShape<Rank>& shape)
      : accumulator_(zeros<float>(shape)),
        total_(zeros<float>(per_row(shape))),
        row_max_(full_like(total_, std::numeric_limits<float>::lowest())) {}

  void add(const Tile<float, Rank>& scores, const Tile<T, Rank>& values) {
    const auto new_max = maximum(row_max_, tegula::max(scores, -1, keepdims));
    const auto weights = approximate::exp2(scores - new_max);
    const auto rescale = approximate::exp2(row_max_ - new_max);
    total_ = total_ * rescale + tegula::sum(weights, -1, keepdims);
    accumulator_ = mma(cast<T>(gain == 1 ? weights : weights * gain), values, accumulator_ * rescale);
    row_max_ = new_max;
  }

  /// A row's weight in a merge with others is total * 2^maximum. The two are stored apart, since a large maximum would
  /// absorb the total's logarithm. `arranged` may reorder the result's columns.
  template <class Arrange = std::identity>
  void store(const Out<float, 5>& partial, const Out<float, 5>& maxima, const Out<float, 5>& totals,
             const Arrange& arranged = {}) const {
    partial.store(reshape(arranged(accumulator_ * where(total_ == 0, 0, (1 / gain) / total_)), partial.tile_shape()));
    maxima.store(reshape(row_max_, maxima.tile_shape()));
    totals.store(reshape(total_, totals.tile_shape()));
  }

 private:
  /// It keeps small weights from underflowing in f16.
  static constexpr float gain = std::is_same_v<T, f16> ? 0x1p15f : 1;

  static TileShape<Rank> per_row(const TileShape<Rank>& shape) {
    if constexpr (Rank == 2) return {shape[0], 1};
    if constexpr (Rank == 3) return {shape[0], shape[1], 1};
  }

  Tile<float, Rank> accumulator_, total_, row_max_;
};

}  // namespace tegula::kernels::detail::flash
