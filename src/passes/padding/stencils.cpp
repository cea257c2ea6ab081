// Shifted tiles of one tensor that are joined element by element. In a sum, the border counts as zeros. In a pooling,
// it is left out.
#include "passes/padding/stencils.hpp"

#include <bit>

#include "ir/evaluate.hpp"

namespace tegula::detail::passes::padding {
namespace {

bool are_neighbours(const Gap& gap, const Gap& beside) {
  const bool is_moved = gap.is_border() || gap.is_shifted || beside.is_border() || beside.is_shifted;
  return is_moved && (beside.tensors & gap.tensors) != 0;
}

}  // namespace

bool is_tap(const Masks& masks, const Gap& gap) {
  return gap.tap != nullptr && std::has_single_bit(masks.axes(gap.mask));
}

bool has_edge_along(const Masks& masks, const Gaps& gaps, const Gap& tap) {
  return std::ranges::any_of(
      gaps, [&](const Gap& gap) { return gap.marks_data() && (masks.axes(gap.mask) & masks.axes(tap.mask)) != 0; });
}

const Linear& start_of(const Masks& masks, const Gap& tap) {
  return masks.forms().of(tap.tap->operands[tap.tap_axis]).value();
}

std::optional<OpCode> extreme_given_by(const ir::Op& op, const ir::Uses& uses) {
  if (op.code == OpCode::minimum || op.code == OpCode::maximum) return op.code;
  const ir::Op* test = op.code == OpCode::select ? uses.definition(op.operands[0]) : nullptr;
  if (test == nullptr || (test->code != OpCode::less && test->code != OpCode::less_equal)) return std::nullopt;
  if (test->operands == std::vector{op.operands[1], op.operands[2]}) return OpCode::minimum;
  if (test->operands == std::vector{op.operands[2], op.operands[1]}) return OpCode::maximum;
  return std::nullopt;
}

/// How many elements lie between the starts of two loads at offsets, if that is a constant.
std::optional<i128> Analysis::distance_between(const Gap& gap, const Gap& beside) const {
  if (gap.tap == nullptr || beside.tap == nullptr) return std::nullopt;
  if (gap.tap->parameter != beside.tap->parameter || gap.tap_axis != beside.tap_axis) return std::nullopt;
  const Linear difference = start_of(masks, gap) - start_of(masks, beside);
  if (!difference.terms.empty() || difference.constant == 0) return std::nullopt;
  return std::max(difference.constant, -difference.constant);
}

bool Analysis::are_steps_of_one_walk(const Gap& gap, const Gap& beside) const {
  const std::optional<i128> distance = distance_between(gap, beside);
  return distance && *distance % function_.type(gap.tap->result()).shape[gap.tap_axis] == 0 &&
         start_of(masks, gap).constant >= 0;
}

/// A tap that looks back still has data past the tensor's end. Those results belong to a full convolution, but not to
/// one that keeps the tensor's size. `start` is the earliest at which the tap begins.
std::optional<Gap> Analysis::tail_of(const Gap& tap, const Linear& start) {
  if (start.constant >= 0) return std::nullopt;
  // A reshape or transpose may have moved the tap's axis.
  const Linear element = Linear{start.terms, 0} + Linear::of(coordinate(std::countr_zero(masks.axes(tap.mask))));
  const Mask mask = masks.before_the_end(*tap.tap, tap.tap_axis, element, Shape(masks[tap.mask].shape));
  Gap tail{mask, tap.kind, {.is_padding = true}, tap.tensors, tap.load};
  tail.is_tail = true;
  return may_be_missing(tail) ? std::optional(tail) : std::nullopt;
}

Gaps Analysis::tails_of_stencil(const std::vector<Term>& terms) {
  Gaps tails;
  for (const Term& own : terms) {
    for (const Gap& gap : own.gaps) {
      if (!is_tap(masks, gap)) continue;
      const auto overlaps = [&](const Gap& beside) { return distance_between(gap, beside).has_value(); };
      const auto has_tap = [&](const Term& other) {
        return &other != &own && std::ranges::any_of(other.gaps, overlaps);
      };
      const auto has_edge = [&](const Term& other) { return has_edge_along(masks, other.gaps, gap); };
      if (std::ranges::none_of(terms, has_tap) || std::ranges::any_of(terms, has_edge)) continue;
      if (const auto tail = tail_of(gap, start_of(masks, gap))) tails.push_back(*tail);
    }
  }
  return tails;
}

/// Whether `gap` is a tail, and a kernel's own mask says where the results end on its axis.
bool Analysis::settles_tail(Mask condition, const Gap& gap) {
  const Axes axes = masks.axes(gap.mask);
  return gap.is_tail && std::has_single_bit(axes) && std::ranges::any_of(masks.factors(condition), [&](Mask factor) {
           return masks.axes(factor) == axes && masks.is_false_only_at_the_end(factor, std::countr_zero(axes));
         });
}

/// The greatest of the constants in a chain of maximums, or the least in one of minimums.
ir::Bits Analysis::bound_in_chain(ir::Value value, OpCode code) const {
  constexpr int longest_chain = 1024;
  const DType dtype = dtype_of(value);
  ir::Bits bound = ir::identity_of(code, dtype);
  std::vector links{value};
  for (int index = 0; index < count_of(links) && index < longest_chain; ++index) {
    if (const auto bits = uses_.constant(links[index])) {
      bound = ir::evaluate(code, dtype, dtype, {bound, *bits});
    } else if (const ir::Op* link = uses_.definition(links[index]); link && extreme_given_by(*link, uses_) == code) {
      links.insert(links.end(), link->operands.end() - 2, link->operands.end());
    }
  }
  return bound;
}

/// An extreme of shifted tiles of one tensor is a pooling. Zeros at its border would not be neutral, as in a sum.
void Analysis::pool(const ir::Op& op, std::vector<Term>& terms) {
  const DType dtype = dtype_of(op.result());
  const std::vector<Term> given = terms;
  for (const int index : {0, 1}) {
    const Gaps& others = given[1 - index].gaps;
    const auto is_left_out = [&](const Gap& gap) {
      return may_be_missing(gap) && !gap.is_tail && !contains_mask(others, gap) &&
             std::ranges::any_of(others, [&](const Gap& beside) { return are_neighbours(gap, beside); });
    };
    if (std::ranges::none_of(given[index].gaps, is_left_out)) continue;
    const Fill bound = Fill::of(dtype, bound_in_chain(given[index].value, op.code), true);
    for (Gap& gap : terms[index].gaps) {
      if (gap.is_tail) continue;
      const bool is_replaced = is_left_out(gap);
      if (is_replaced && gap.fill.constant != bound.constant) repair(op, index, gap, bound.constant.value());
      gap.fill = is_replaced ? bound : merge(gap.fill, bound, dtype);
      gap.fill.is_padding = gap.is_padding();
    }
  }
}

/// As `join`, for operands that may be the taps of a stencil or a pooling.
Gaps Analysis::join_with_stencils(const ir::Op& op, OpCode code, std::vector<Term> terms) {
  const Gaps tails = tails_of_stencil(terms);
  if (code == OpCode::minimum || code == OpCode::maximum) pool(op, terms);
  Gaps gaps = join(op, code, std::move(terms));
  for (const Gap& gap : tails) add(gaps, gap, dtype_of(op.result()));
  return gaps;
}

/// Whether a select takes the extreme of two tiles of one tensor that end in different places.
bool Analysis::is_pooling_by_comparison(const ir::Op& op) const {
  if (accumulations_.contains(op.result()) || !extreme_given_by(op, uses_)) return false;
  const auto goes_beside = [&](const Gaps& own, const Gaps& others) {
    return std::ranges::any_of(own, [&](const Gap& gap) {
      return gap.is_padding() && !contains_mask(others, gap) && std::ranges::any_of(others, [&](const Gap& beside) {
               return (gap.tensors & beside.tensors) != 0 && masks.axes(gap.mask) == masks.axes(beside.mask);
             });
    });
  };
  const Gaps &first = gaps_[op.operands[1]], &second = gaps_[op.operands[2]];
  return goes_beside(first, second) || goes_beside(second, first);
}

/// The comparison gets the same repairs as the select, since it may also choose the extreme's position.
Gaps Analysis::pool_by_comparison(const ir::Op& op) {
  const ir::Op& test = *uses_.definition(op.operands[0]);
  ir::Op extreme = op;
  extreme.code = extreme_given_by(op, uses_).value();
  extreme.operands = test.operands;
  Gaps gaps = join_with_stencils(extreme, extreme.code, {term(test.operands[0]), term(test.operands[1])});
  const auto made = repairs.extract(&extreme);
  for (Repair repair : made ? made.mapped() : std::vector<Repair>()) {
    repairs[&test].push_back(repair);
    repair.operand = test.operands[repair.operand] == op.operands[1] ? 1 : 2;
    repairs[&op].push_back(repair);
  }
  return gaps;
}

}  // namespace tegula::detail::passes::padding
