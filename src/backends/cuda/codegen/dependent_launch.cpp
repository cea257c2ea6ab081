#include "backends/cuda/codegen/dependent_launch.hpp"

#include "ir/op_table.hpp"

namespace tegula::detail::cuda {
namespace {

using namespace ir;

/// A third of the registers that a thread can have.
constexpr int max_early_bytes_per_thread = 320;

class HandoverPlanner {
 public:
  HandoverPlanner(const Function& function, const Facts& facts, const Layouts& layouts)
      : function_(function), facts_(facts), layouts_(layouts) {}

  Handover plan() const {
    const std::vector<Op>& ops = function_.body.ops;
    std::vector<bool> is_before(ops.size());
    const auto reads_late = [&](const Op& op) { return must_wait(op) && !op.results.empty(); };
    if (facts_.late_inputs != 0) {
      is_before = early_loads();
    } else if (std::none_of(ops.begin(), ops.end(), [&](const Op& op) { return holds_within(op, reads_late); })) {
      // Only writes are held up, so all the work before the first can overlap with earlier kernels.
      const auto waits = [&](const Op& op) { return must_wait(op); };
      for (std::size_t i = 0; i < ops.size() && !holds_within(ops[i], waits); ++i) is_before[i] = true;
    }
    Handover handover;
    for (std::size_t i = 0; i < ops.size(); ++i) (is_before[i] ? handover.before : handover.after).push_back(&ops[i]);
    for (int index = 0; facts_.late_inputs != 0 && index < count_of(function_.parameters); ++index) {
      if (facts_.is_late(index) || function_.parameters[index].is_written()) handover.touched.push_back(index);
    }
    return handover;
  }

 private:
  bool must_wait(const Op& op) const {
    if (info(op.code).family != Family::memory) return op.code == OpCode::print;
    return op.parameter < 0 || function_.parameters[op.parameter].is_written() || facts_.is_late(op.parameter);
  }

  template <class Test>
  static bool holds_within(const Op& op, const Test& test) {
    bool found = test(op);
    for (const Region& region : op.regions) walk(region, [&](const Op& inner) { found = found || test(inner); });
    return found;
  }

  bool can_move(const Op& op) const {
    switch (info(op.code).family) {
      case Family::source:
      case Family::elementwise: return true;
      case Family::tile: return op.code <= OpCode::permute;
      case Family::memory: return !must_wait(op);
      default: return op.code == OpCode::check_index || op.code == OpCode::check_lanes;
    }
  }

  /// For each operation of the body, whether it is one of the first loads that can be made early, or feeds one.
  std::vector<bool> early_loads() const {
    const std::vector<Op>& ops = function_.body.ops;
    std::vector<bool> is_available(function_.types.size());
    std::vector<bool> is_needed(function_.types.size());
    int bytes = 0;
    for (const Op& op : ops) {
      if (!can_move(op) ||
          !std::all_of(op.operands.begin(), op.operands.end(), [&](Value v) { return is_available[v]; }))
        continue;
      if (info(op.code).family == Family::memory) {
        const int own = layouts_.of(op.result()).register_count() * size_of(function_.type(op.result()).dtype);
        if (bytes + own > max_early_bytes_per_thread) continue;
        bytes += own;
        is_needed[op.result()] = true;
      }
      is_available[op.result()] = true;
    }
    std::vector<bool> chosen(ops.size());
    for (std::size_t i = ops.size(); i-- > 0;) {
      chosen[i] = ops[i].results.size() == 1 && is_needed[ops[i].result()];
      for (const Value operand : ops[i].operands) is_needed[operand] = is_needed[operand] || chosen[i];
    }
    return chosen;
  }

  const Function& function_;
  const Facts& facts_;
  const Layouts& layouts_;
};

}  // namespace

Handover plan_handover(const Function& function, const Facts& facts, const Layouts& layouts) {
  return HandoverPlanner(function, facts, layouts).plan();
}

}  // namespace tegula::detail::cuda
