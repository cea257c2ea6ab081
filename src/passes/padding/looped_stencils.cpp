// Stencils and poolings whose taps a loop walks. They get the same results and tails as unrolled ones.
#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"
#include "passes/padding/stencils.hpp"

namespace tegula::detail::passes::padding {
namespace {

constexpr i128 widest_stencil = 1 << 20;
constexpr int max_union_height = 8;

/// That of a loop's index, 1 for another small number such as `k % 3`, and 0 if it is unknown.
i128 step_of(const LinearForms& forms, const ir::Uses& uses, ir::Value value) {
  const ir::Op* loop = uses.owner(value);
  if (loop != nullptr && loop->code == OpCode::loop && loop->regions[0].arguments[0] == value) {
    const Linear& step = forms.of(loop->operands[2]).value();
    return step.terms.empty() ? step.constant : 0;
  }
  const auto [low, high] = forms.bounds(Linear::of(value), {});
  return low >= -widest_stencil && high <= widest_stencil ? 1 : 0;
}

}  // namespace

/// The terms of `form` that change in a loop so deep, and their least sum. Nothing if they step by whole tiles, and so
/// walk a tensor. The least is that of any launch, since all launches that need masks share them.
std::optional<std::pair<Linear, i128>> Analysis::shift_in_loop(const Linear& form, int depth, i64 extent) {
  if (!forms_in_any_launch_) forms_in_any_launch_.emplace(function_, uses_, nullptr);
  Linear shift;
  for (const auto& [symbol, factor] : form.terms) {
    if (masks.depth_of(symbol) < depth) continue;
    if (step_of(*forms_in_any_launch_, uses_, symbol) * factor % extent == 0) return std::nullopt;
    shift.terms[symbol] = factor;
  }
  return std::pair(shift, forms_in_any_launch_->bounds(shift, {}).low);
}

/// A mask that holds wherever this one does in some iteration.
Mask Analysis::reach_in_loop(Mask mask, int depth, i64 extent) {
  const Formula formula = masks[mask];
  if (formula.depth < depth) return mask;
  if (formula.kind == Formula::Kind::inequality) {
    if (const auto shift = shift_in_loop(formula.linear, depth, extent); shift && shift->second >= -widest_stencil)
      return masks.inequality(formula.linear - shift->first + Linear::number(shift->second), formula.shape);
  } else if (formula.height <= max_union_height &&
             (formula.code == OpCode::bit_and || formula.code == OpCode::bit_or)) {
    const Mask first = reach_in_loop(formula.parts[0], depth, extent);
    const Mask second = reach_in_loop(formula.parts[1], depth, extent);
    return formula.code == OpCode::bit_and ? masks.both(first, second) : masks.either(first, second);
  }
  return masks.throughout(formula.shape);
}

/// For a tap that moves in a loop so deep: the results that no iteration reaches, and any tail. Otherwise nothing.
Gaps Analysis::ends_of_looped_stencil(const Gap& gap, int depth, ir::Value accumulator) {
  if (!gap.is_padding() || !is_tap(masks, gap) || masks[gap.mask].depth < depth) return {};
  if (has_edge_along(masks, gaps_[accumulator], gap)) return {};
  const Linear& start = start_of(masks, gap);
  const i64 extent = function_.type(gap.tap->result()).shape[gap.tap_axis];
  const auto shift = shift_in_loop(start, depth, extent);
  if (!shift || shift->first.terms.empty()) return {};
  Gaps ends{{reach_in_loop(gap.mask, depth, extent), gap.kind, gap.fill, gap.tensors, gap.load}};
  ends[0].is_unreached = true;
  if (const auto tail = tail_of(gap, start - shift->first + Linear::number(shift->second))) ends.push_back(*tail);
  return ends;
}

/// Each round of a loop's analysis unites what the loop does not reach again, so those masks must not grow.
Mask Analysis::union_of(const Gap& gap, const Gap& beside) {
  const Mask either = masks.either(gap.mask, beside.mask);
  if (!gap.is_unreached && !beside.is_unreached) return either;
  for (const Mask wider : {std::min(gap.mask, beside.mask), std::max(gap.mask, beside.mask)}) {
    if (masks.implies(either, wider)) return wider;
  }
  return either;
}

/// A `where` that updates a pooling has a result if either the old value or the tap has one. `choose` would ask for
/// both, so this takes their gaps from `terms`, and gives the unions.
Gaps Analysis::unite_unreached(std::vector<Term>& terms, int old) {
  Gaps ends = terms[3 - old].gaps, parts, unions;
  if (std::ranges::none_of(ends, &Gap::is_unreached)) ends = terms[0].gaps;  // as for the position of an extreme
  for (const Gap& own : terms[old].gaps) {
    for (const Gap& end : ends) {
      if (!own.is_border() || own.is_tail || !end.is_unreached || masks.axes(own.mask) != masks.axes(end.mask))
        continue;
      if (own.mask != end.mask && contains_mask(ends, own)) continue;
      Gap both = end;
      both.mask = union_of(own, end), both.fill = {.is_finite = false, .is_padding = true};
      unions.push_back(both);
      parts.insert(parts.end(), {own, end});
    }
  }
  for (Term& term : terms) std::erase_if(term.gaps, [&](const Gap& gap) { return contains_mask(parts, gap); });
  return unions;
}

/// A loop that pools may start from its first tap, whose border must then be left out too.
void Analysis::start_pooling(const ir::Op& loop, int position, Gap& gap) {
  if (gap.kind != Gap::Kind::offset || gap.is_tail) return;
  ir::Value next = loop.regions[0].yields[position];
  while (const ir::Op* inner = uses_.defined_by(next, OpCode::loop))
    next = inner->regions[0].yields[std::ranges::find(inner->results, next) - inner->results.begin()];
  const ir::Op* step = accumulations_.contains(next) ? uses_.definition(next) : nullptr;
  const std::optional<OpCode> extreme = step != nullptr ? extreme_given_by(*step, uses_) : std::nullopt;
  if (!extreme) return;
  bool has_tap = false;
  ir::walk(loop.regions[0], [&](const ir::Op& op) {
    has_tap = has_tap || (op.code == OpCode::load && (gap.tensors >> op.parameter & 1) != 0);
  });
  if (!has_tap) return;
  const Fill identity = Fill::of(dtype_of(next), ir::identity_of(*extreme, dtype_of(next)), true);
  if (may_be_missing(gap) && gap.fill.constant != identity.constant)
    repair(loop, ir::loop_bound_count + position, gap, identity.constant.value());
  gap.fill = identity, gap.is_unreached = true;
  if (!is_tap(masks, gap)) return;
  if (const auto tail = tail_of(gap, start_of(masks, gap)))
    add(gaps_[loop.regions[0].arguments[1 + position]], *tail, dtype_of(next));
}

}  // namespace tegula::detail::passes::padding
