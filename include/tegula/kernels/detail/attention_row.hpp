// Attention of one query in f64: the slow path for a row that left f32's range on the fast one.
#pragma once

#include <tegula/kernels/detail/tiling.hpp>

namespace tegula::kernels::detail {

/// A result above this may be the rounding of the weights, about to overflow T.
template <class T>
inline constexpr float greatest_trusted = std::is_same_v<T, f16> ? 65504 : 0x1p127f;

/// Below this scale, a product that overflowed f32 to -inf might have deserved a weight.
inline constexpr float least_trusted_scale = 0x1p-64f;

/// Sums softmax(scores) @ values, a block of keys at a time. No product or sum of f32 numbers leaves f64's range.
class RowAttention {
 public:
  explicit RowAttention(std::int64_t size) : sums_(zeros<double>({size})) {}

  /// `scores` is [keys, 1] and `values` [keys, size]. A score of -inf masks its value, even if that is NaN.
  template <class T>
  void add(const Tile<double, 2>& scores, const Tile<T, 2>& values) {
    const auto top = maximum(top_, tegula::max(scores));
    const auto base = where(top == lowest<double>, 0, top);
    const auto weights = exp(scores - base);
    const auto shrink = exp(top_ - base);
    total_ = total_ * shrink + tegula::sum(weights);
    sums_ = sums_ * shrink + tegula::sum(where(scores == lowest<double>, 0, weights * cast<double>(values)), 0);
    top_ = top;
  }

  /// Zeros if every key was masked.
  Tile<double, 1> result() const { return sums_ / maximum(total_, 1); }

 private:
  Scalar<double> top_ = lowest<double>, total_ = 0;
  Tile<double, 1> sums_;
};

/// keys @ query, as [keys, 1], for a query of [1, size].
template <class T>
Tile<double, 2> dot_products(const Tile<T, 2>& query, const Tile<T, 2>& keys) {
  return tegula::sum(cast<double>(keys) * cast<double>(query), 1, keepdims);
}

}  // namespace tegula::kernels::detail
