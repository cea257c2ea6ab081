// Attention of one query in f64: the slow path for a row that left f32's range on the fast one.
#pragma once

#include <tegula/kernels/detail/tiling.hpp>

namespace tegula::kernels::detail {

/// A result above this may come from the rounding of the weights, and be about to overflow T.
template <class T>
inline constexpr float greatest_trusted = std::is_same_v<T, f16> ? 65504 : 0x1p127f;

/// Below this scale, a dot product that overflowed f32 to -inf might still have a nonzero weight.
inline constexpr float least_trusted_scale = 0x1p-64f;

/// Accumulates softmax(scores) @ values, one block of keys at a time. No product or sum of f32 numbers overflows f64.
class RowAttention {
 public:
  explicit RowAttention(std::int64_t size) : accumulator_(zeros<double>({size})) {}

  /// `scores` is [keys, 1] and `values` [keys, size]. A score of -inf masks its value, even if that is NaN.
  template <class T>
  void add(const Tile<double, 2>& scores, const Tile<T, 2>& values) {
    const auto row_max = maximum(row_max_, tegula::max(scores));
    const auto base = where(row_max == lowest<double>, 0, row_max);
    const auto weights = exp(scores - base);
    const auto rescale = exp(row_max_ - base);
    total_ = total_ * rescale + tegula::sum(weights);
    accumulator_ =
        accumulator_ * rescale + tegula::sum(where(scores == lowest<double>, 0, weights * cast<double>(values)), 0);
    row_max_ = row_max;
  }

  /// Zeros if every key was masked.
  Tile<double, 1> result() const { return accumulator_ / maximum(total_, 1); }
  Scalar<double> log_sum_exp() const { return row_max_ + log(total_); }

 private:
  Scalar<double> row_max_ = lowest<double>, total_ = 0;
  Tile<double, 1> accumulator_;
};

/// keys @ query, as [keys, 1], for a query of [1, size].
template <class T>
Tile<double, 2> dot_products(const Tile<T, 2>& query, const Tile<T, 2>& keys) {
  return tegula::sum(cast<double>(keys) * cast<double>(query), 1, keepdims);
}

}  // namespace tegula::kernels::detail
