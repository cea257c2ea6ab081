// ptxas 12.8 and 13.0 may reuse the registers of a warpgroup's A operand later in a loop, though the next iteration
// still needs them. An operand that each iteration makes afresh is safe, so the others are copied.
#include <unordered_set>

#include "gpu/thread/ir.hpp"

namespace tegula::detail::gpu::thread {
namespace {

class InvariantFinder {
 public:
  explicit InvariantFinder(const Program& program) : depths_(program.types.size()), pins_(program.types.size()) {}

  /// `assigned` has the variables that the innermost loop sets.
  void visit(Block& block, int depth, const std::unordered_set<Value>& assigned) {
    for (Op& op : block) {
      const bool can_be_hoisted = is_pure(op.code) || op.is_constant || op.code == Code::pin || op.code == Code::mma;
      int own = can_be_hoisted ? 0 : op.code == Code::loop ? depth + 1 : depth;
      for (const Value operand : op.operands) own = std::max(own, depths_[operand]);
      if (op.code == Code::get && !assigned.contains(op.operands[0])) own = depth - 1;
      for (const Value result : op.results) depths_[result] = own;
      if (op.code == Code::pin) pins_[op.result()] = &op;
      for (std::size_t index = 0; op.code == Code::group_mma && index + op.results.size() < op.operands.size();
           ++index) {
        if (Op* pin = pins_[op.operands[index]]; pin != nullptr && depths_[pin->result()] < depth) pin->count = 1;
      }
      for (Block& inner : op.blocks)
        op.code == Code::loop ? visit(inner, depth + 1, assigned_in(inner)) : visit(inner, depth, assigned);
    }
  }

 private:
  static std::unordered_set<Value> assigned_in(const Block& block) {
    std::unordered_set<Value> variables;
    walk(block, [&](const Op& op) {
      if (op.code == Code::set) variables.insert(op.operands[0]);
    });
    return variables;
  }

  std::vector<int> depths_;  // of the innermost loop in which each value changes
  std::vector<Op*> pins_;
};

}  // namespace

void copy_invariant_operands(Program& program) { InvariantFinder(program).visit(program.body, 0, {}); }

}  // namespace tegula::detail::gpu::thread
