// Chooses a layout for every tile, so that as few as possible must pass between threads.
#pragma once

#include <deque>

#include "gpu/block/axis_info.hpp"
#include "gpu/block/kernel.hpp"

namespace tegula::detail::gpu {

struct LayoutStyle {
  int threads = 0;
  /// A thread's share of a tile is one run of neighbours, though that makes its accesses less tidy.
  bool has_long_runs = false;
};

/// The layout that an operand of a rearrangement should have, so that no element leaves its thread; if there is one.
std::optional<Layout> operand_layout(const ir::Function& function, const ir::Op& op, int operand, const Layout& result);

class LayoutInference {
 public:
  LayoutInference(const Kernel& kernel, const ir::Function& function, const ir::Uses& uses, const LayoutStyle& style);

  const Layout& of(ir::Value value) const { return layouts_[value]; }
  /// A flexible tile is cheap to make in any layout, and so is made afresh in each that is wanted.
  bool is_flexible(ir::Value value) const { return value < count_of(depths_) && depths_[value] > 0; }
  /// Whether a large part of it comes straight from global memory, which wants a layout of its own.
  bool is_loaded_by_threads(ir::Value value) const { return is_loaded_[value]; }
  const SharedTiles& shared() const { return shared_; }
  /// The layout in which an access touches memory: its tile's own, unless that would scatter a warp's addresses.
  Layout of_access(const ir::Op& access) const;
  /// Whether this is the load of a vector, of which each lane would take a whole cache line. A warp's every
  /// instruction then touches 32 lines, which costs more than a conversion does.
  bool takes_a_line_a_lane(const ir::Op& op, const Layout& layout) const;
  /// A scan needs each thread to hold runs of its axis, and the next thread the next ones. A sort takes the same
  /// layout, since it spreads a line over the fewest threads.
  Layout of_scan(const ir::Op& scan) const;
  /// The instructions that a program takes, over all its threads, roughly.
  double cost() const;

 private:
  /// `to` should take the layout of the value that holds the link, as it is or through `op`.
  struct Link {
    ir::Value to;
    const ir::Op* op = nullptr;
    int operand = -1;  // that `to` is, or -1 if it is the result
  };

  void classify(const ir::Op& op);
  void tie(const ir::Op& op);
  std::optional<Layout> follow(ir::Value from, const Link& link, bool is_last_resort) const;
  void settle(ir::Value value, const Layout& layout);
  void spread();
  void seed(ir::Value value, const Layout& layout) { settle(value, layout), spread(); }
  ir::Value leading_operand(const ir::Op& op) const;
  Layout blocked(const Shape& shape, int fast_axis, int vector) const;
  Layout suited_to(const ir::Op& access) const;
  Layout row_major(ir::Value value) const;
  Layout in_blocks(ir::Value value) const;

  const Kernel& kernel_;
  const ir::Function& function_;
  const ir::Uses& uses_;
  LayoutStyle style_;
  SharedTiles shared_;
  AxisAnalysis axes_;
  i64 largest_ = 1;
  std::vector<Layout> layouts_;
  std::vector<bool> is_settled_, is_loaded_;
  std::vector<int> depths_;  // of the flexible tiles
  std::vector<std::vector<Link>> links_;
  std::deque<ir::Value> pending_, last_resorts_;
};

}  // namespace tegula::detail::gpu
