#include "passes/place_checks.hpp"

#include "ir/op_table.hpp"
#include "passes/liveness.hpp"
#include "support/text.hpp"

namespace tegula::detail::passes {
namespace {

using namespace ir;

/// True for `for (i : range(begin, count))` with a check of `i` against that same count.
bool counts_up_to_its_limit(const Op& check, const Uses& uses, const Intervals& intervals) {
  const Value index = check.operands[0];
  const Op* loop = uses.owner(index);
  return check.code == OpCode::check_index && loop != nullptr && loop->code == OpCode::loop &&
         loop->regions[0].arguments[0] == index && loop->operands[1] == check.operands[1] &&
         intervals.of(loop->operands[0]).low >= 0 && intervals.of(loop->operands[2]).low >= 0;
}

[[noreturn]] void refuse(const Check& check, const Interval& index) {
  if (!check.is_index) fail_at(check.where, "{}", check.subject);
  const std::string which =
      index.low == index.high ? text("tile index {}", static_cast<i64>(index.low)) : "the tile index";
  fail_at(check.where, "{} is always out of range for {}", which, check.subject);
}

}  // namespace

void place_checks(Function& function) {
  const Uses uses(function);
  Intervals intervals(function, nullptr);
  // Values that follow from the launch's sizes and scalars, the program's position and loop indices alone.
  std::vector<bool> foreseeable(function.types.size());
  const auto all_foreseeable = [&](std::span<const Value> values) {
    return std::all_of(values.begin(), values.end(), [&](Value value) { return foreseeable[value]; });
  };
  walk(function.body, [&](const Op& op) {
    intervals.visit(op);
    const Family family = info(op.code).family;
    if (op.code == OpCode::loop) {
      foreseeable[op.regions[0].arguments[0]] = all_foreseeable(std::span(op.operands).first(loop_bound_count));
    } else if (family == Family::source || family == Family::elementwise || op.code == OpCode::check_index) {
      const Type& type = function.type(op.result());
      foreseeable[op.result()] = type.is_scalar() && !is_float(type.dtype) && all_foreseeable(op.operands);
    }
    if (op.check < 0) return;
    Check& check = function.checks[op.check];
    if (intervals.cannot_fail(op) || counts_up_to_its_limit(op, uses, intervals)) {
      check.place = CheckPlace::proved;
    } else {
      check.place = all_foreseeable(op.operands) ? CheckPlace::launch : CheckPlace::kernel;
    }
  });
  for (const Op& op : function.body.ops) {
    if (op.check >= 0 && intervals.must_fail(op)) refuse(function.checks[op.check], intervals.of(op.operands[0]));
  }
}

LaunchChecks::LaunchChecks(const Function& function) : function_(function) {
  const Slice slice = backward_slice(
      function, [&](const Op& op) { return op.check >= 0 && function.checks[op.check].place == CheckPlace::launch; });
  walk(function.body, [&](const Op& op) {
    if (slice.has(op) || op.check >= 0) steps_.push_back(&op);
  });
}

std::vector<bool> LaunchChecks::remaining(const LaunchSizes& sizes) const {
  std::vector<bool> remaining(function_.checks.size());
  if (steps_.empty()) return remaining;
  Intervals intervals(function_, &sizes);
  for (const Op* op : steps_) {
    intervals.visit(*op);
    if (op->check < 0) continue;
    const CheckPlace place = function_.checks[op->check].place;
    remaining[op->check] = place == CheckPlace::kernel || (place == CheckPlace::launch && !intervals.cannot_fail(*op));
  }
  return remaining;
}

}  // namespace tegula::detail::passes
