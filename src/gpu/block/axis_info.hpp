// What is known of an integer or bool tile along each axis, from which follows how wide an access can be.
#pragma once

#include <array>

#include "ir/ir.hpp"
#include "ir/specialization.hpp"

namespace tegula::detail::gpu {

/// Every figure is a power of two. Those for an axis divide its extent, and speak of groups of that many neighbours,
/// the first of which starts the axis.
struct AxisInfo {
  int divisibility = 1;  // of every element
  /// Each group holds consecutive numbers, of which the first is a multiple of the group's size.
  std::array<int, max_rank> contiguity{1, 1, 1, 1, 1, 1};
  /// Each group holds one number.
  std::array<int, max_rank> constancy{1, 1, 1, 1, 1, 1};

  friend bool operator==(const AxisInfo&, const AxisInfo&) = default;
};

/// How threads can touch memory for one load, store, gather, scatter or atomic.
struct Contiguity {
  int axis = -1;   // of the tile, along which neighbours are likely to be neighbours in memory
  int vector = 1;  // so many are, from an address that is a multiple of their size
};

class AxisAnalysis {
 public:
  AxisAnalysis(const ir::Function& function, const Specialization& specialization);

  const AxisInfo& of(ir::Value value) const { return infos_[value]; }
  Contiguity of_access(const ir::Op& access) const;

 private:
  class Visitor;
  int aligned_vector(const ir::Op& access, DType dtype) const;

  const ir::Function& function_;
  const Specialization& specialization_;
  std::vector<AxisInfo> infos_;
};

/// The type of the tile that any access moves.
const ir::Type& accessed_type(const ir::Function& function, const ir::Op& access);

}  // namespace tegula::detail::gpu
