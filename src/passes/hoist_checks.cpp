#include "passes/hoist_checks.hpp"

#include <unordered_map>
#include <unordered_set>

#include "ir/op_table.hpp"

namespace tegula::detail::passes {
namespace {

using namespace ir;

const Type index_type{DType::i64, {}};
const Type condition_type{DType::boolean, {}};

/// Builds the checks for one loop.
class Guard {
 public:
  Guard(Function& function, Op& loop) : function_(function), loop_(loop) {
    const Region& body = loop.regions[0];
    varying_.insert(body.arguments.begin(), body.arguments.end());
    for (const Op& op : body.ops) {
      if (op.code == OpCode::check_index && function.checks[op.check].place == CheckPlace::kernel) try_to_hoist(op);
      const bool is_pure = info(op.code).family == Family::source || is_elementwise(op.code);
      if (is_pure && function.type(op.result()).is_scalar() &&
          std::none_of(op.operands.begin(), op.operands.end(), [&](Value v) { return varying_.contains(v); })) {
        copy(op);
      } else {
        varying_.insert(op.results.begin(), op.results.end());
      }
    }
  }

  /// Appends what must come before the loop, and gives the loop its new end.
  void finish(std::vector<Op>& before) {
    if (end_ < 0) return;
    const Value begin = loop_.operands[0];
    Op branch =
        make(OpCode::branch, {append(before, OpCode::less, {begin, loop_.operands[1]}, condition_type)}, index_type);
    branch.regions = {{{}, std::move(ops_), {end_}}, {{}, {}, {begin}}};
    before.push_back(std::move(branch));
    // The minimum changes nothing, but lets a launch still bound the loop's index.
    loop_.operands[1] = append(before, OpCode::minimum, {loop_.operands[1], before.back().result()});
  }

 private:
  Op make(OpCode code, std::vector<Value> operands, const Type& type) const {
    Op op;
    op.code = code;
    op.operands = std::move(operands);
    op.results = {function_.new_value(type)};
    op.where = loop_.where;
    return op;
  }
  Value append(std::vector<Op>& ops, OpCode code, std::vector<Value> operands, const Type& type = index_type) const {
    return ops.emplace_back(make(code, std::move(operands), type)).result();
  }
  Value outside(Value value) const { return copies_.contains(value) ? copies_.at(value) : value; }

  /// Copies that no check needs are removed as dead code.
  void copy(Op op) {
    for (Value& operand : op.operands) operand = outside(operand);
    const Value original = op.result();
    op.results = {copies_[original] = function_.new_value(Type(function_.type(original)))};
    ops_.push_back(std::move(op));
  }

  /// If this overflows, the first index is negative, and its check fails.
  Value last_index() {
    const auto [begin, end, step] = std::tuple(loop_.operands[0], loop_.operands[1], loop_.operands[2]);
    const Value one = append(ops_, OpCode::constant, {});
    ops_.back().bits = 1;
    const Value highest = append(ops_, OpCode::subtract, {end, one});
    const Value distance = append(ops_, OpCode::subtract, {highest, begin});
    return append(ops_, OpCode::subtract, {highest, append(ops_, OpCode::remainder, {distance, step})});
  }

  void try_to_hoist(const Op& check) {
    const Value index = check.operands[0];
    const bool is_loop_index = index == loop_.regions[0].arguments[0];
    if ((varying_.contains(index) && !is_loop_index) || varying_.contains(check.operands[1])) return;
    const Value count = outside(check.operands[1]);
    std::vector<int> covered_by;
    for (const Value extreme :
         is_loop_index ? std::vector{loop_.operands[0], last_index()} : std::vector{outside(index)}) {
      const Value checked = append(ops_, OpCode::check_index, {extreme, count});
      ops_.back().where = check.where;
      covered_by.push_back(ops_.back().check = count_of(function_.checks));
      function_.checks.push_back(Check(function_.checks[check.check]));
      const Value passed = append(ops_, OpCode::less, {checked, count}, condition_type);
      end_ = append(ops_, OpCode::select, {passed, end_ >= 0 ? end_ : loop_.operands[1], loop_.operands[0]});
    }
    function_.checks[check.check].place = CheckPlace::hoisted;
    function_.checks[check.check].covered_by = covered_by;
  }

  Function& function_;
  Op& loop_;
  std::unordered_set<Value> varying_;
  std::unordered_map<Value, Value> copies_;
  std::vector<Op> ops_;
  Value end_ = -1;
};

void hoist(Function& function, Region& region, std::unordered_set<Value>& positive_constants) {
  std::vector<Op> ops;
  for (Op& op : region.ops) {
    if (op.code == OpCode::constant && static_cast<i64>(op.bits) > 0) positive_constants.insert(op.result());
    for (Region& inner : op.regions) hoist(function, inner, positive_constants);
    if (op.code == OpCode::loop && !op.is_while && positive_constants.contains(op.operands[2]))
      Guard(function, op).finish(ops);
    ops.push_back(std::move(op));
  }
  region.ops = std::move(ops);
}

}  // namespace

void hoist_checks(Function& function) {
  std::unordered_set<Value> positive_constants;
  hoist(function, function.body, positive_constants);
}

}  // namespace tegula::detail::passes
