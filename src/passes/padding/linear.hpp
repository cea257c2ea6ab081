// Integer values as linear forms in a tile's coordinates and in scalars, and proofs about inequalities between them.
#pragma once

#include <map>

#include "passes/intervals.hpp"

namespace tegula::detail::passes::padding {

/// A scalar's ir::Value, or a negative number for a coordinate, a program's position, a tensor's extent or a ragged
/// piece's length.
using Symbol = int;

constexpr Symbol coordinate(int axis) { return -1 - axis; }
constexpr Symbol position_in_grid(int axis) { return coordinate(max_rank + axis); }
constexpr Symbol tensor_extent(int parameter, int axis) { return position_in_grid((1 + parameter) * max_rank + axis); }
constexpr Symbol piece_length(int parameter, int axis) { return tensor_extent(ir::max_parameters + parameter, axis); }
constexpr bool is_coordinate(Symbol symbol) { return symbol < 0 && symbol > position_in_grid(0); }
/// The operation that gives a position, an extent or a length.
ir::Op source_of(Symbol symbol);

struct Linear {
  std::map<Symbol, i128> terms;  // none is 0
  i128 constant = 0;

  static Linear of(Symbol symbol) { return {{{symbol, 1}}, 0}; }
  static Linear number(i128 value) { return {{}, value}; }
  i128 factor_of(Symbol symbol) const;
  Linear with(Symbol symbol, const Linear& replacement) const;

  friend bool operator==(const Linear&, const Linear&) = default;
  friend Linear operator+(Linear a, const Linear& b);
  friend Linear operator*(Linear a, i128 factor);
  friend Linear operator-(const Linear& a, const Linear& b) { return a + b * -1; }
};

class LinearForms {
 public:
  /// With no `launch`, all proofs hold for every launch.
  LinearForms(const ir::Function& function, const ir::Uses& uses, const LaunchSizes* launch);

  /// Every integer scalar has a form, if only its own symbol.
  const std::optional<Linear>& of(ir::Value value) const { return forms_[value]; }
  /// Whether the value has a form, and equals it with no wrapping in every launch of at most so many programs.
  bool is_exact(ir::Value value, i64 programs) const;
  /// The form of `op`'s result, given that of the tile that it rearranges.
  std::optional<Linear> rearranged(const Linear& form, const ir::Op& op) const;

  /// The form's range over a tile of `shape`. It is empty in code that never runs.
  Interval bounds(const Linear& form, const Shape& shape) const;
  /// Whether `goal <= 0` throughout a tile of `shape`: everywhere, or wherever `premise <= 0`.
  bool holds(const Linear& goal, const Shape& shape) const { return bounds(goal, shape).high <= 0; }
  bool follows(const Linear& premise, const Linear& goal, const Shape& shape, int splits = 8) const;

 private:
  std::optional<Linear> derive(const ir::Op& op) const;
  Interval bounds(Symbol symbol, const Shape& shape) const;

  const ir::Function& function_;
  const ir::Uses& uses_;
  const LaunchSizes* launch_;
  Intervals intervals_;
  std::vector<std::optional<Linear>> forms_;
};

}  // namespace tegula::detail::passes::padding
