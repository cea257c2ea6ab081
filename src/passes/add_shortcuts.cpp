#include <map>
#include <unordered_set>

#include "ir/op_table.hpp"
#include "passes/skip_choices.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes {
namespace {

using namespace ir;

/// A shortcut costs a vote and a branch, and must be able to save many times that.
constexpr i64 min_saving_per_condition = 64;

using OpSet = std::unordered_set<const Op*>;

/// The smallest tile that a condition is a broadcast of.
Value source_of(Value condition, const Uses& uses) {
  const Op* broadcast = uses.defined_by(condition, OpCode::broadcast);
  return broadcast != nullptr ? source_of(broadcast->operands[0], uses) : condition;
}

bool can_be_skipped(const Op& op) {
  return op.regions.empty() && op.code != OpCode::inline_ptx &&
         (is_elementwise(op.code) || op.code == OpCode::reduce ||
          (op.code >= OpCode::broadcast && op.code <= OpCode::permute));
}

/// The choices, with the operations of `body` that only their chosen values need.
OpSet with_their_own_inputs(const std::vector<const Op*>& choices, const Region& body, const Uses& uses) {
  OpSet inside(choices.begin(), choices.end());
  for (auto op = body.ops.rbegin(); op != body.ops.rend(); ++op) {
    if (!can_be_skipped(*op)) continue;
    const Value value = op->result();
    const auto is_skipped = [&](const Op* user) {
      return inside.contains(user) &&
             (!contains(choices, user) || (user->operands[0] != value && user->operands[2] != value));
    };
    if (!uses.users(value).empty() && std::all_of(uses.users(value).begin(), uses.users(value).end(), is_skipped))
      inside.insert(&*op);
  }
  return inside;
}

/// Whether all can move to where the last stands, and leave the second arm nothing to compute.
bool can_gather(const std::vector<const Op*>& choices, const OpSet& inside, const Region& body) {
  bool is_blocked = false;
  const auto refuse_uses = [&](std::span<const Value> values) {
    for (const Op* choice : choices) is_blocked = is_blocked || contains(values, choice->result());
  };
  const auto look = [&](const Op& op) {
    refuse_uses(op.operands);
    for (const Region& region : op.regions) refuse_uses(region.yields);
  };
  for (const Op* choice : choices) refuse_uses(std::array{choice->operands[0], choice->operands[2]});
  for (const Op* op = body.ops.data(); op < choices.back(); ++op) {
    if (inside.contains(op)) continue;
    look(*op);
    for (const Region& region : op->regions) walk(region, look);
  }
  return !is_blocked;
}

void gather(Function& function, Region& body, const std::vector<const Op*>& choices, const OpSet& inside) {
  Op branch;
  branch.code = OpCode::branch;
  branch.where = choices.back()->where;
  branch.regions.resize(2);
  Region& full = branch.regions[0];
  std::vector<Value> renamed(function.types.size(), -1);
  std::vector<Op> ops;
  for (Op& op : body.ops) {
    if (contains(choices, &op)) {
      branch.operands.push_back(op.operands[0]);
      branch.results.push_back(op.result());
      branch.regions[1].yields.push_back(op.operands[2]);
      full.yields.push_back(renamed[op.result()] = function.new_value(Type(function.type(op.result()))));
      op.results = {full.yields.back()};
    }
    (inside.contains(&op) ? full.ops : ops).push_back(op);
    if (&op != choices.back()) continue;
    replace_uses(full, renamed);
    ops.push_back(branch);
  }
  body.ops = std::move(ops);
}

/// False if there is none left to add.
bool add_shortcut(Function& function, Region& body) {
  const Uses uses(function);
  std::map<Value, std::vector<const Op*>> by_condition;
  for (const Op& op : body.ops) {
    if (op.code == OpCode::select) by_condition[source_of(op.operands[0], uses)].push_back(&op);
  }
  for (const auto& [condition, choices] : by_condition) {
    if (function.type(condition).is_scalar()) continue;
    const OpSet inside = with_their_own_inputs(choices, body, uses);
    i64 saving = 0;
    for (const Op* op : inside) {
      if (is_elementwise(op->code) || op->code == OpCode::reduce)
        saving += element_count(function.type(op->operands[0]).shape);
    }
    if (saving < min_saving_per_condition * element_count(function.type(condition).shape) ||
        !can_gather(choices, inside, body)) {
      continue;
    }
    gather(function, body, choices, inside);
    return true;
  }
  return false;
}

}  // namespace

void add_shortcuts(Function& function) {
  // Each costs a pass over the kernel.
  int left = 8;
  for_each_loop_with_products(function.body, [&](Region& body) {
    while (left > 0 && add_shortcut(function, body)) --left;
  });
}

}  // namespace tegula::detail::passes
