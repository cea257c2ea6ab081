// Which programs of a sweep contribute to which elements of a target.
#pragma once

#include "passes/gradients/survey.hpp"

namespace tegula::detail::passes::gradients {

/// The part of one axis that a program may reach: `extent` elements from `first` plus `stride` times its position along
/// `grid_axis`. With no such axis, it is all of the target's.
struct Window {
  int grid_axis = -1;
  i64 stride = 0, first = 0, extent = 0;

  /// The windows of neighbours then lie end to end.
  bool is_piece() const { return grid_axis < 0 || extent == stride; }
  Linear origin() const;
};

struct Ownership {
  Ownership(const Survey& survey, const std::vector<Target>& targets, int target);

  std::vector<const Site*> sites;
  std::vector<Window> windows;
  std::vector<int> shared_axes;  // of the grid, along which programs have the same windows
  /// Whether no program reaches an element twice with its tiles, and whether each also reaches all of its pieces, which
  /// make up the target.
  bool are_tiles_apart = true, do_tiles_cover = false;
  bool has_gathers = false;
  /// A site whose indices depend on data and may meet others.
  const Site* needs_atomics = nullptr;
  /// Whether the programs can write pieces of the target itself.
  bool is_direct = false;
  /// If not, the shape of their partial sums: an axis for the programs that share, if any do, and then the windows.
  Shape partials;

  bool writes_once() const { return are_tiles_apart && !has_gathers; }
};

/// The axes of a gather along which two elements may have the same indices, given their places on the other such axes.
std::vector<int> repeating_axes(const Survey& survey, const Site& gather);

}  // namespace tegula::detail::passes::gradients
