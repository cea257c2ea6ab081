// All that compiled code may assume about a launch beyond its IR. The same record is the code's cache key, so that
// nothing can be assumed that is not also keyed on.
#pragma once

#include <span>
#include <string>
#include <tegula/launch.hpp>
#include <vector>

#include "support/integers.hpp"

namespace tegula::detail {

inline constexpr int widest_access_bytes = 16;
/// A `small` extent, stride or program count is below this, which leaves room to add a tile in 32 signed bits.
inline constexpr i64 small_limit = (i64{1} << 31) - (i64{1} << 22);
/// Tile IR numbers its blocks in 24 bits.
inline constexpr i64 few_programs_limit = i64{1} << 24;

struct TensorSpecialization {
  int unit_axis = -1;      // an axis whose stride is 1, if any
  int alignment = 1;       // in bytes, up to the widest access: of the first element and all the other strides
  int unit_alignment = 1;  // likewise, of the unit axis's length
  bool is_small = false;   // not empty, and every extent and stride is small
  bool repeats = false;    // some axis of several elements has stride 0
  /// A bit for each axis on which no tile that is addressed by its index crosses an edge.
  std::uint8_t even_axes = 0;
};

struct Specialization {
  std::vector<TensorSpecialization> tensors;  // one a parameter
  std::vector<bool> checks;                   // those that the kernel must make itself
  int grid_rank = 0;                          // the grid has extent 1 on later axes
  bool is_small_grid = false;
  bool has_few_programs = false;
  Generator generator = Generator::own;
  LaunchOptions options;
  /// A bit for each In that an earlier kernel may still be writing when this one starts.
  std::uint32_t late_inputs = 0;

  bool can_fail() const { return contains(checks, true); }
  bool is_late(int parameter) const { return (late_inputs >> parameter & 1) != 0; }
  /// Code without masks is worth compiling apart if it has none at all, or is for a chain of launches, which repeats. A
  /// failed check would move a tile outside.
  bool assumes_even_axes() const;

  std::string key() const;
};

}  // namespace tegula::detail
