// Elements that do not exist go last in a sort, and a threshold is never picked from among them.
#include <bit>

#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"
#include "passes/padding/analysis.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes::padding {
namespace {

/// Whether a picked value, scaled or shifted by constants, is broadcast and then compared or used as a bound.
bool is_threshold(const ir::Function& function, const ir::Uses& uses, ir::Value picked) {
  constexpr int most_steps = 64;
  const i64 size = element_count(function.type(picked).shape);
  std::vector reached{picked};
  for (int index = 0; index < count_of(reached) && index < most_steps; ++index) {
    const ir::Value value = reached[index];
    const auto adds_no_data = [&](ir::Value operand) { return operand == value || uses.constant(operand); };
    for (const ir::Op* user : uses.users(value)) {
      const bool is_bound = user->code == OpCode::minimum || user->code == OpCode::maximum;
      if ((is_bound || ir::is_comparison(user->code)) && element_count(function.type(value).shape) > size &&
          !std::ranges::all_of(user->operands, adds_no_data))
        return true;
      if (contains(std::array{OpCode::broadcast, OpCode::reshape, OpCode::permute}, user->code) ||
          (ir::is_elementwise(user->code) && std::ranges::all_of(user->operands, adds_no_data)))
        reached.push_back(user->result());
    }
  }
  return false;
}

}  // namespace

Gaps Analysis::of_sort(const ir::Op& op) {
  const DType dtype = dtype_of(op.result());
  const Gaps& given = gaps_[op.operands[0]];
  const auto is_crossed = [&](const Gap& gap) { return (masks.axes(gap.mask) >> op.axis & 1) != 0; };
  std::optional<Mask> exists;
  for (const Gap& gap : given) {
    if (is_crossed(gap) && may_be_missing(gap)) exists = masks.both(exists.value_or(gap.mask), gap.mask);
  }
  const bool are_last = !exists || masks.is_false_only_at_the_end(*exists, op.axis);
  Gaps gaps;
  for (Gap gap : given) {
    if (is_crossed(gap) && !gap.is_padding()) continue;
    if (is_crossed(gap)) {
      const bool is_missing = may_be_missing(gap);
      if (is_missing) repair(op, 0, gap, ir::identity_of(OpCode::minimum, dtype));
      gap.fill = Fill::of(dtype, op.bits, true);
      gap.mask = masks.rearranged(gap.mask, op);
      if (is_missing && !(are_last && masks[gap.mask].is_known)) gap.mask = masks.sorted(exists.value(), op);
      gap.is_scanned = false, gap.is_sorted = true;
    }
    gap.joined_by = std::nullopt;
    add(gaps, gap, dtype);
  }
  return gaps;
}

/// In `x >= sorted[k]`, a line with fewer elements gives its last, so that all of them pass. True if `pick`, an
/// `extract` or a `take`, is such a one for this gap of its operand.
bool Analysis::clamps_threshold(const ir::Op& pick, const Gap& gap) {
  if (!gap.is_sorted || !may_be_missing(gap)) return false;
  const Axes picked = masks.axes(gap.mask) & ~axes_above_one(function_.type(pick.result()).shape);
  if (!std::has_single_bit(picked)) return false;
  const int axis = std::countr_zero(picked);
  if (!masks.is_false_only_at_the_end(gap.mask, axis) || !is_threshold(function_, uses_, pick.result())) return false;
  repair(pick, 0, gap, 0);
  repairs[&pick].back().last_along = axis;
  return true;
}

}  // namespace tegula::detail::passes::padding
