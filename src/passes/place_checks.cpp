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
  if (!check.is_index()) fail_at(check.where, "{}", check.subject);
  const std::string which = index.low == index.high ? text("{} index {}", check.unit(), static_cast<i64>(index.low))
                                                    : text("the {} index", check.unit());
  fail_at(check.where, "{} is always out of range for {}", which, check.subject);
}

/// What a value depends on, from the least to the most.
enum class Dependence : std::uint8_t { sizes, position, data };

std::vector<Dependence> find_dependences(const Function& function) {
  std::vector<Dependence> found(function.types.size(), Dependence::data);
  const auto most = [&](std::span<const Value> values, Dependence least) {
    for (const Value value : values) least = std::max(least, found[value]);
    return least;
  };
  walk(function.body, [&](const Op& op) {
    if (op.code == OpCode::loop) {
      found[op.regions[0].arguments[0]] = most(std::span(op.operands).first(loop_bound_count), Dependence::position);
    }
    const bool is_followed = info(op.code).family == Family::source || is_elementwise(op.code) ||
                             op.code == OpCode::check_index || is_rearrangement(op.code);
    const bool is_ragged = op.code == OpCode::segment ||
                           (op.code == OpCode::tile_count && function.parameters[op.parameter].ragged_axis == op.axis);
    if (!is_followed || is_ragged || is_unsafe(op) || is_float(function.type(op.result()).dtype)) return;
    const bool varies = op.code == OpCode::program_id || op.code == OpCode::iota ||
                        (op.code == OpCode::tile_count && function.parameters[op.parameter].is_split_along(op.axis));
    found[op.result()] = most(op.operands, varies ? Dependence::position : Dependence::sizes);
  });
  return found;
}

}  // namespace

void place_checks(Function& function) {
  const Uses uses(function);
  const std::vector<Dependence> dependences = find_dependences(function);
  const Region& body = function.body;
  Intervals intervals(function, nullptr);
  LaunchChecks(function).follow(intervals, [&](const Op& op) {
    Check& check = function.checks[op.check];
    const auto place = [&](CheckPlace where, std::string_view reason) {
      check.place = where;
      check.reason = reason;
    };
    const Dependence dependence = dependences[op.operands[0]];
    if (check.kind == CheckKind::precondition && dependence != Dependence::sizes) {
      fail_at(check.where,
              "require: the condition must follow from extents and integer arguments alone; use tg::assert_that");
    }
    const bool at_top_level = !std::less()(&op, body.ops.data()) && std::less()(&op, body.ops.data() + body.ops.size());
    if (at_top_level && intervals.must_fail(op)) refuse(check, intervals.of(op.operands[0]));
    if (intervals.cannot_fail(op)) {
      place(CheckPlace::proved, "the index is in range whatever the tensors' sizes");
    } else if (counts_up_to_its_limit(op, uses, intervals)) {
      place(CheckPlace::proved, "the index counts up to the number of tiles");
    } else if (dependence == Dependence::data) {
      place(CheckPlace::kernel, "the index depends on memory, a float, or a value that a loop or branch assigns");
    } else {
      place(CheckPlace::launch, "this launch's sizes allow the index a value that is out of range");
    }
  });
}

LaunchChecks::LaunchChecks(const Function& function) : function_(function) {
  const auto is_open = [&](const Op& op) { return op.check >= 0 && !function.checks[op.check].is_settled(); };
  const Slice slice = backward_slice(function, [&](const Op& op) { return is_open(op) || op.code == OpCode::assume; });
  const std::function<void(const Region&)> add = [&](const Region& region) {
    for (const Op& op : region.ops) {
      if (!slice.has(op)) continue;
      steps_.push_back({Step::Kind::visit, &op, 0});
      for (int inner = 0; is_control(op.code) && inner < count_of(op.regions); ++inner) {
        steps_.push_back({Step::Kind::enter, &op, inner});
        add(op.regions[inner]);
        steps_.push_back({Step::Kind::leave, &op, inner});
      }
    }
  };
  add(function.body);
}

void LaunchChecks::follow(Intervals& intervals, const std::function<void(const Op&)>& judge) const {
  for (const auto& [kind, op, region] : steps_) {
    if (kind == Step::Kind::enter) intervals.enter(*op, region);
    if (kind == Step::Kind::leave) intervals.leave();
    if (kind != Step::Kind::visit) continue;
    intervals.visit(*op);
    if (op->check >= 0 && !function_.checks[op->check].is_settled()) judge(*op);
  }
}

std::vector<bool> LaunchChecks::remaining(const LaunchSizes& sizes) const {
  std::vector<bool> remaining(function_.checks.size());
  if (steps_.empty()) return remaining;
  Intervals intervals(function_, &sizes);
  follow(intervals, [&](const Op& op) {
    const Check& check = function_.checks[op.check];
    const bool is_tried = check.place != CheckPlace::unexamined || check.kind == CheckKind::precondition;
    remaining[op.check] = !is_tried || !intervals.cannot_fail(op);
  });
  return remaining;
}

}  // namespace tegula::detail::passes
