#include "passes/hoist_checks.hpp"

#include <unordered_map>
#include <unordered_set>

#include "ir/op_table.hpp"
#include "passes/padding/masks.hpp"

namespace tegula::detail::passes {
namespace {

using namespace ir;

const Type index_type{DType::i64, {}};
const Type condition_type{DType::boolean, {}};

/// The checks of `i + iota < end`, in a loop of `i` up to `end` whose step is the iota's length. Over the whole loop,
/// they check each number from its beginning to its end.
std::unordered_set<int> find_spanning_checks(const Function& function) {
  using padding::Linear;
  std::vector<std::pair<const Op*, const Op*>> candidates;
  walk(function.body, [&](const Op& loop) {
    if (loop.code != OpCode::loop) return;
    for (const Op& op : loop.regions[0].ops) {
      if (op.code == OpCode::check_elements && function.checks[op.check].place == CheckPlace::kernel)
        candidates.emplace_back(&loop, &op);
    }
  });
  if (candidates.empty()) return {};
  const Uses uses(function);
  padding::Masks masks(function, uses, nullptr);
  std::unordered_set<int> spanning;
  for (const auto& [loop, check] : candidates) {
    const Value index = check->operands[0];
    const std::optional<Linear>&form = masks.forms().of(index), &end = masks.forms().of(loop->operands[1]);
    if (!form || !end || !masks.forms().is_exact(index, max_tensor_size)) continue;
    const Shape& shape = function.type(index).shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (*form != Linear::of(loop->regions[0].arguments[0]) + Linear::of(padding::coordinate(axis)) ||
          uses.constant(loop->operands[2]) != shape[axis])
        continue;
      const padding::Mask given = masks.of(check->operands[2]),
                          wanted = masks.inequality(*form - *end + Linear::number(1), shape);
      if (masks.implies(given, wanted) && masks.implies(wanted, given)) spanning.insert(check->check);
    }
  }
  return spanning;
}

/// Builds the checks for one loop.
class Guard {
 public:
  Guard(Function& function, Op& loop, const std::unordered_set<int>& spanning) : function_(function), loop_(loop) {
    const Region& body = loop.regions[0];
    varying_.insert(body.arguments.begin(), body.arguments.end());
    for (const Op& op : body.ops) {
      if (op.code == OpCode::check_index && function.checks[op.check].place == CheckPlace::kernel) try_to_hoist(op);
      if (spanning.contains(op.check) && !varying_.contains(op.operands[1]))
        replace(op, {loop_.operands[0], highest_index()});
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

  Value highest_index() {
    const Value one = append(ops_, OpCode::constant, {});
    ops_.back().bits = 1;
    return append(ops_, OpCode::subtract, {loop_.operands[1], one});
  }

  /// If this overflows, the first index is negative, and its check fails.
  Value last_index() {
    const Value begin = loop_.operands[0], step = loop_.operands[2], highest = highest_index();
    const Value distance = append(ops_, OpCode::subtract, {highest, begin});
    return append(ops_, OpCode::subtract, {highest, append(ops_, OpCode::remainder, {distance, step})});
  }

  void try_to_hoist(const Op& check) {
    const Value index = check.operands[0];
    const bool is_loop_index = index == loop_.regions[0].arguments[0];
    if ((varying_.contains(index) && !is_loop_index) || varying_.contains(check.operands[1])) return;
    replace(check, is_loop_index ? std::vector{loop_.operands[0], last_index()} : std::vector{outside(index)});
  }

  void replace(const Op& check, const std::vector<Value>& extremes) {
    const Value count = outside(check.operands[1]);
    std::vector<int> covered_by;
    for (const Value extreme : extremes) {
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

void hoist(Function& function, Region& region, const std::unordered_set<int>& spanning,
           std::unordered_set<Value>& positive_constants) {
  std::vector<Op> ops;
  for (Op& op : region.ops) {
    if (op.code == OpCode::constant && static_cast<i64>(op.bits) > 0) positive_constants.insert(op.result());
    for (Region& inner : op.regions) hoist(function, inner, spanning, positive_constants);
    if (op.code == OpCode::loop && !op.is_while && positive_constants.contains(op.operands[2]))
      Guard(function, op, spanning).finish(ops);
    ops.push_back(std::move(op));
  }
  region.ops = std::move(ops);
}

}  // namespace

void hoist_checks(Function& function) {
  std::unordered_set<Value> positive_constants;
  hoist(function, function.body, find_spanning_checks(function), positive_constants);
}

}  // namespace tegula::detail::passes
