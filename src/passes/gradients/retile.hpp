// Computes a tile as a program would whose tiles lay elsewhere along one axis, or had another extent there.
#pragma once

#include "passes/gradients/survey.hpp"

namespace tegula::detail::passes::gradients {

/// Element `i` of program `p` stands for position `extent * p + i`. It comes to stand for `new_extent * p + i - shift`.
struct Retiling {
  int grid_axis;  // or -1, if there is one tile along the axis
  i64 extent, new_extent;
  Linear shift{};
};

/// That is possible if each element follows from its position alone: through loads, element-wise operations, and
/// reductions and matmuls along other axes. Each function gives nothing if it is not.
class Retiler {
 public:
  Retiler(Writer& write, const Survey& survey, Retiling retiling)
      : write_(write), survey_(survey), retiling_(std::move(retiling)) {}

  /// The value's `axis` is the one that changes.
  std::optional<Value> along(Value value, int axis, int depth = 0);
  /// For a sum of matmuls, whose inner axis changes. Only the total over all programs stays the same.
  std::optional<Value> across(Value value);
  /// Whether it is the same for all the programs along the axis.
  bool is_fixed(const Linear& form) const;

 private:
  std::optional<Value> compute(Value value, int axis, int depth);
  std::optional<Linear> moved(const Linear& form, i128 step) const;
  std::optional<Value> copy(Op op, const std::vector<int>& axes, const Shape& shape, int depth);

  Writer& write_;
  const Survey& survey_;
  Retiling retiling_;
  std::map<std::pair<Value, int>, std::optional<Value>> known_;
};

}  // namespace tegula::detail::passes::gradients
