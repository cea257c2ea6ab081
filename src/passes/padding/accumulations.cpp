#include "passes/padding/accumulations.hpp"

#include <deque>
#include <unordered_set>

#include "ir/op_table.hpp"

namespace tegula::detail::passes::padding {
namespace {

using ir::Op;
using ir::Value;

/// Whether each element of the result comes from the same element of that operand.
bool passes_on(const Op& op, int operand) {
  if (ir::is_product(op.code)) return operand == 2;
  if (op.code == OpCode::select) return operand > 0;
  return ir::is_elementwise(op.code) || op.code == OpCode::reshape || op.code == OpCode::permute;
}

class AccumulationFinder {
 public:
  explicit AccumulationFinder(const ir::Uses& uses) : uses_(uses) {}

  std::unordered_map<Value, Accumulation> found;

  void scan(const ir::Region& region, int depth) {
    for (const Op& op : region.ops) {
      for (int position = 0; op.code == OpCode::loop && position < count_of(op.results); ++position) {
        measure_from(op, op.regions[0].arguments[1 + position]);
        mark_back_from(op.regions[0].yields[position], depth + 1);
      }
      for (const ir::Region& inner : op.regions) scan(inner, depth + 1);
    }
  }

 private:
  /// Counts the fewest element-wise steps from a loop's argument to each value in its body.
  void measure_from(const Op& loop, Value argument) {
    steps_ = {{argument, 0}};
    for (std::deque pending{argument}; !pending.empty(); pending.pop_front()) {
      const Value value = pending.front();
      const auto reach = [&](Value next) {
        if (steps_.emplace(next, steps_[value] + 1).second) pending.push_back(next);
      };
      for (const Op* user : uses_.users(value)) {
        for (int index = 0; index < count_of(user->operands); ++index) {
          if (user->operands[index] != value) continue;
          if (passes_on(*user, index)) reach(user->result());
          if (user->code == OpCode::loop && index >= ir::loop_bound_count)
            reach(user->regions[0].arguments[1 + index - ir::loop_bound_count]);
        }
        if (user == &loop || !ir::is_control(user->code)) continue;
        for (const ir::Region& region : user->regions) {
          for (int position = 0; position < count_of(region.yields); ++position) {
            if (region.yields[position] == value) reach(user->results[position]);
          }
        }
      }
    }
  }

  /// Of two operands that both depend on the old value, the nearer is taken to hold it: `mean + (x - mean) / n`.
  void mark_back_from(Value yielded, int depth) {
    std::unordered_set<Value> seen;
    for (std::vector pending{yielded}; !pending.empty();) {
      const Value value = pending.back();
      pending.pop_back();
      const Op* op = uses_.definition(value);
      if (!steps_.contains(value) || steps_[value] == 0 || !seen.insert(value).second) continue;
      if (op == nullptr) {
        const Op& loop = *uses_.owner(value);
        const auto& arguments = loop.regions[0].arguments;
        const auto position = std::ranges::find(arguments, value) - arguments.begin() - 1;
        pending.push_back(loop.operands[ir::loop_bound_count + position]);
        continue;
      }
      int nearest = -1;
      for (int index = 0; index < count_of(op->operands) && op->regions.empty(); ++index) {
        if (passes_on(*op, index) && (nearest < 0 || steps_to(op->operands[index]) < steps_to(op->operands[nearest])))
          nearest = index;
      }
      found.emplace(value, Accumulation{nearest, depth});
      if (nearest >= 0) pending.push_back(op->operands[nearest]);
      const auto position = std::ranges::find(op->results, value) - op->results.begin();
      for (const ir::Region& region : op->regions) pending.push_back(region.yields[position]);
    }
  }

  int steps_to(Value value) const { return steps_.contains(value) ? steps_.at(value) : INT32_MAX; }

  const ir::Uses& uses_;
  std::unordered_map<Value, int> steps_;
};

}  // namespace

std::unordered_map<Value, Accumulation> find_accumulations(const ir::Function& function, const ir::Uses& uses) {
  AccumulationFinder finder(uses);
  finder.scan(function.body, 0);
  return std::move(finder.found);
}

}  // namespace tegula::detail::passes::padding
