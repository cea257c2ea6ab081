// Which elements exist in the result of an element-wise operation. Mostly those that exist in every operand, but see
// accumulators.cpp and stencils.cpp.
#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"
#include "passes/padding/analysis.hpp"

namespace tegula::detail::passes::padding {
namespace {

/// A score so low that a softmax gives it no weight.
bool hides(const Fill& fill, DType dtype) {
  return fill.constant && ir::is_float(dtype) && ir::float_value(dtype, *fill.constant) <= -1e4;
}

}  // namespace

std::optional<OpCode> combiner_for(OpCode code, DType dtype, int index) {
  switch (code) {
    case OpCode::add:
    case OpCode::multiply:
    case OpCode::minimum:
    case OpCode::maximum: return code;
    case OpCode::subtract: return index == 1 ? std::optional(OpCode::add) : std::nullopt;
    case OpCode::divide: return index == 1 ? std::optional(OpCode::multiply) : std::nullopt;
    case OpCode::bit_and: return dtype == DType::boolean ? std::optional(OpCode::minimum) : std::nullopt;
    case OpCode::bit_or: return dtype == DType::boolean ? OpCode::maximum : OpCode::add;
    case OpCode::bit_xor: return dtype == DType::boolean ? OpCode::maximum : OpCode::add;
    default: return std::nullopt;
  }
}

Gaps Analysis::of_elementwise(const ir::Op& op) {
  std::vector<Term> terms;
  for (const ir::Value operand : op.operands) terms.push_back(term(operand));
  const DType dtype = dtype_of(op.result());
  const Gaps set_aside = accumulate(op, terms);
  Gaps gaps = op.code != OpCode::select      ? join_with_stencils(op, op.code, std::move(terms))
              : is_pooling_by_comparison(op) ? pool_by_comparison(op)
                                             : choose(terms, op.result(), op.is_update);
  for (const Gap& gap : set_aside) add(gaps, gap, dtype);
  if (op.code == OpCode::cast && dtype_of(op.operands[0]) == DType::boolean && dtype != DType::e8m0)
    add(gaps, {masks.of(op.operands[0]), Gap::Kind::choice, Fill::of(dtype, 0)}, dtype);
  return gaps;
}

/// What one operand's gap becomes beside the other operands: itself, nothing, or the elements that two of them lack.
Gaps Analysis::counterparts(const ir::Op& op, OpCode code, const std::vector<Term>& terms, int index, Gap gap) {
  if (terms.size() > 1) gap.joined_by = std::nullopt;
  if (!gap.is_padding()) return {gap};
  const Axes axes = masks.axes(gap.mask);
  const DType dtype = dtype_of(op.operands.back());
  const bool is_product = code == OpCode::multiply || (code == OpCode::fma && index < 2);
  const bool combines = code != OpCode::subtract && code != OpCode::divide && combiner_for(code, dtype, 1);
  const OpCode combiner = combiner_for(code, dtype, 1).value_or(code);
  Gaps unions;
  for (const Term& other : terms) {
    if (&other == &terms[index] || contains_mask(other.gaps, gap)) continue;
    if (gap.is_border() && axes == 0 && (other.value < 0 || !uses_.constant(other.value))) return {};
    for (const Gap& beside : other.gaps) {
      const Axes shared = masks.axes(beside.mask) & axes;
      if (beside.kind == Gap::Kind::choice && is_product && gap.is_scanned &&
          masks.picks_one_position(beside.mask, axes))
        return {};
      Gap both = gap;
      both.tensors |= beside.tensors;
      if (gap.is_border()) {
        if (shared == 0 || (gap.kind == Gap::Kind::gather && is_product)) continue;
        if (beside.marks_data() && !(beside.kind == Gap::Kind::stated && beside.mask == gap.mask)) return {};
        if (!beside.is_border() || gap.is_tail || beside.is_tail || contains_mask(terms[index].gaps, beside)) continue;
        if (gap.is_unreached != beside.is_unreached && masks[gap.mask].depth != masks[beside.mask].depth) continue;
        if (code == OpCode::add && !ir::is_product(op.code) && reduced_.has(op.result()) && may_be_missing(gap) &&
            are_steps_of_one_walk(gap, beside)) {
          neutralise(op, index, code, gap);
        }
      } else {
        if (!beside.marks_data() || masks.axes(beside.mask) != axes || beside.mask == gap.mask) continue;
        if (gap.is_shifted || beside.is_shifted) continue;
        const bool goes_further = may_be_missing(gap) && !(beside.is_padding() && masks.implies(beside.mask, gap.mask));
        // Two tiles of one tensor are steps of a reduction that the host has unrolled.
        if (!combines || is_product || (beside.tensors & gap.tensors) == 0 ||
            contains_mask(terms[index].gaps, beside)) {
          if (goes_further && !masks.implies(beside.mask, gap.mask)) gap.joined_by = combiner_for(code, dtype, 1);
          continue;
        }
        if (goes_further && !is_neutral(combiner, terms[index].value, gap.fill)) {
          repair(op, ir::is_product(op.code) ? 2 : index, gap, ir::identity_of(combiner, dtype_of(op.result())),
                 terms[index].value < 0);
        }
        if (!beside.is_padding()) return {};
      }
      both.mask = union_of(gap, beside);
      unions.push_back(both);
    }
  }
  return unions.empty() ? Gaps{gap} : unions;
}

/// `code` is that of `op`, or an addition for a matmul and its accumulator.
Gaps Analysis::join(const ir::Op& op, OpCode code, std::vector<Term> terms) {
  const DType to = dtype_of(op.result()), from = ir::is_product(op.code) ? to : dtype_of(op.operands.back());
  std::vector<std::pair<int, Gap>> joined;
  for (int index = 0; index < count_of(terms); ++index) {
    for (const Gap& own : terms[index].gaps) {
      for (const Gap& gap : counterparts(op, code, terms, index, own)) joined.emplace_back(index, gap);
    }
  }
  Gaps gaps;
  for (auto [index, gap] : joined) {
    if (terms.size() == 1 && code != OpCode::cast) gap.joined_by = std::nullopt;
    if (masks[gap.mask].is_always_true) {
      if (gap.kind != Gap::Kind::choice) add(gaps, gap, to);
      continue;
    }
    std::vector<Fill> fills;
    for (const Term& operand : terms) fills.push_back(fill_of(operand, gap.mask));
    // A repair may have replaced some of what an operand held there.
    for (const Repair& made : repairs.contains(&op) ? std::span(repairs.at(&op)) : std::span<Repair>()) {
      const int place = ir::is_product(op.code) ? made.operand - 2 : made.operand;
      const Fill put = made.earlier >= 0 ? fill_of(term(made.earlier), gap.mask) : Fill::of(from, made.neutral);
      if (place >= 0) fills[place] = merge(fills[place], put, from);
    }
    gap.fill = apply(code, from, to, fills);
    if (gap.is_padding() && adds(code) && fills[index].adds_no_padding(from)) {
      const Term& other = terms[1 - index];
      const Fill& beside = fills[1 - index];
      for (const Gap& data : other.gaps) {
        if (data.kind > Gap::Kind::stated || (masks.axes(data.mask) & masks.axes(gap.mask)) == 0) continue;
        if (gap.is_shifted || data.is_shifted || (masks.axes(gap.mask) & ~masks.axes(data.mask)) != 0) continue;
        gap.fill.is_other_data = !beside.is_padding || beside.adds_no_padding(from);
        // Where the kernel has stated the other operand's padding, that is the sum's too.
        if (!beside.is_padding && !data.is_padding() && masks.implies(data.mask, gap.mask)) gap.fill.is_padding = false;
      }
    }
    if (gap.is_padding() && !gap.fill.is_padding) gap.kind = Gap::Kind::stated;
    if (!gap.is_padding() && (gap.fill.is_padding || !gap.fill.constant)) gap.fill = {};
    if (gap.kind != Gap::Kind::choice || gap.fill.constant) add(gaps, gap, to);
  }
  return gaps;
}

/// Whether a condition that leaves out a gap's elements has a part that is about that gap alone.
bool Analysis::is_mask_of(Mask condition, Mask gap) {
  return std::ranges::any_of(masks.factors(condition), [&](Mask factor) {
    const Axes own = masks.axes(factor), axes = masks.axes(gap);
    return masks.implies(factor, gap) && ((own != 0 && (own & ~axes) == 0) || axes == 0 || masks.implies(gap, factor));
  });
}

/// For a `where`, or for one result of a branch. `terms` are the condition and the two choices.
Gaps Analysis::choose(const std::vector<Term>& terms, ir::Value result, bool is_update) {
  const DType dtype = dtype_of(result);
  const Mask condition = masks.of(terms[0].value);
  const std::array<Mask, 3> is_chosen{condition, condition, masks.negation(condition)};
  const auto varies_along = [&](ir::Value value) {
    const ir::Op* broadcast = uses_.defined_by(value, OpCode::broadcast);
    return axes_above_one(function_.type(broadcast != nullptr ? broadcast->operands[0] : value).shape);
  };
  Gaps gaps;
  std::vector<Mask> covered;
  const bool is_where = !is_update && uses_.defined_by(result, OpCode::select) != nullptr;
  for (int index = 0; index < 3; ++index) {
    for (Gap gap : terms[index].gaps) {
      const Axes axes = masks.axes(gap.mask);
      gap.joined_by = std::nullopt;
      if (masks[gap.mask].is_always_true) {
        if (gap.kind != Gap::Kind::choice) add(gaps, gap, dtype);
        continue;
      }
      if (index > 0 && settles_tail(is_chosen[index], gap)) continue;
      std::array fills{fill_of(terms[0], gap.mask), fill_of(terms[1], gap.mask), fill_of(terms[2], gap.mask)};
      const bool is_kernels_choice =
          gap.is_padding() && index > 0 && !fills[0].is_padding && !fills[0].constant && !fills[3 - index].is_padding;
      // A causal mask cuts the keys past the edge only for the queries that exist.
      for (const Gap& other : is_kernels_choice ? terms[index].gaps : Gaps()) {
        if (other.kind != Gap::Kind::edge || other.mask == gap.mask || contains(covered, other.mask)) continue;
        if (!masks.implies(is_chosen[index], gap.mask, other.mask)) continue;
        fills[0] = Fill::of(DType::boolean, index == 1 ? 0 : 1);
        covered.push_back(gap.mask);
        break;
      }
      // But to put zeros above a diagonal is not to state a padding, though it may replace all that there is.
      if (is_where && gap.kind == Gap::Kind::edge && index > 0 && fills[0].constant == (index == 1 ? 0 : 1) &&
          !hides(fills[3 - index], dtype) && !is_mask_of(is_chosen[index], gap.mask)) {
        fills[0].is_padding = true;
      }
      gap.fill = apply(OpCode::select, dtype, dtype, fills);
      if (is_kernels_choice && gap.fill.is_padding) {
        if (gap.is_scanned && !is_update && masks.picks_one_position(is_chosen[index], axes)) continue;
        // Where the compiler cannot tell which elements exist, a mask of the kernel's own is trusted. To replace one
        // element is not to mask an edge.
        const bool is_mask =
            (masks.axes(condition) & axes) != 0 && !is_update && !masks.picks_one_position(is_chosen[3 - index], axes);
        if (is_mask && !masks[gap.mask].is_known) continue;
        // In `where(flag, x, 0)`, the zero takes the shape of x, and so its edge.
        // So it does in a dropout, or under any other condition that sets no bound on positions.
        const bool keeps_edge =
            is_where && gap.kind == Gap::Kind::edge && axes != 0 && !masks.bounds_positions(condition);
        const bool is_exact = is_update || (!keeps_edge && (masks.axes(condition) & ~axes) == 0) ||
                              (varies_along(terms[3 - index].value) & axes) != 0;
        if (is_exact && !accumulations_.contains(result)) {
          gap.mask = masks.either(gap.mask, is_chosen[3 - index]);
          gap.fill = fills[index];
        }
      }
      if (gap.is_padding() && !gap.fill.is_padding) gap.kind = Gap::Kind::stated;
      if (!gap.is_padding() && (gap.fill.is_padding || !gap.fill.constant)) gap.fill = {};
      if (gap.kind != Gap::Kind::choice || gap.fill.constant) add(gaps, gap, dtype);
    }
  }
  for (const int index : {1, 2}) {
    if (const auto bits = uses_.constant(terms[3 - index].value); bits && masks.axes(condition) != 0)
      add(gaps, {is_chosen[index], Gap::Kind::choice, Fill::of(dtype, *bits)}, dtype);
  }
  return gaps;
}

}  // namespace tegula::detail::passes::padding
