// The range of each integer and bool value, over all its elements, either in every launch or in one particular launch.
#pragma once

#include <span>

#include "ir/ir.hpp"

namespace tegula::detail::passes {

/// The most elements, and the most bytes, in a tensor. It leaves room to add extents without overflow.
inline constexpr i64 max_tensor_size = i64{1} << 56;

/// Both ends are included. An empty interval belongs to a value in a loop that never runs.
struct Interval {
  i128 low = 0;
  i128 high = -1;

  bool is_empty() const { return low > high; }
};

struct LaunchSizes {
  Shape grid;  // of max_rank axes
  std::span<const Argument> arguments;
  std::uint32_t known_scalars = UINT32_MAX;  // a bit for each whose value may be relied on
};

/// The range of a binary integer operation's result, before any wrapping.
std::optional<Interval> interval_of(OpCode code, DType dtype, const Interval& a, const Interval& b);

/// A value about which nothing is known, a loop's carried value for one, has its type's whole range. So has the result
/// of arithmetic that may wrap.
class Intervals {
 public:
  /// With no `launch`, the intervals hold for every launch.
  Intervals(const ir::Function& function, const LaunchSizes* launch);

  /// Works out the result of `op`, or the index if it is a loop. Call it in program order.
  void visit(const ir::Op& op);
  /// Bracket each of an operation's regions. Inside an arm of a branch, its condition is known.
  void enter(const ir::Op& owner, int region);
  void leave();
  Interval of(ir::Value value) const;

  bool cannot_fail(const ir::Op& check) const;
  bool must_fail(const ir::Op& check) const;

 private:
  std::optional<Interval> of_source(const ir::Op& op) const;
  std::optional<Interval> of_elementwise(const ir::Op& op) const;
  void learn(ir::Value condition, bool holds, int depth);
  void narrow(ir::Value value, const Interval& limits);
  Interval of_loop_index(const ir::Op& loop) const;

  const ir::Function& function_;
  const LaunchSizes* launch_;
  std::vector<std::optional<Interval>> known_;
  std::vector<const ir::Op*> definitions_;
  std::vector<std::pair<ir::Value, std::optional<Interval>>> overridden_;  // by what was learnt in open regions
  std::vector<std::size_t> marks_;
};

}  // namespace tegula::detail::passes
