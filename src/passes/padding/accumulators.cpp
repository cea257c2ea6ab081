// An accumulator keeps its value where the tile that it takes in has no element.
#include "ir/op_table.hpp"
#include "passes/padding/analysis.hpp"

namespace tegula::detail::passes::padding {
namespace {

/// How operand `index` of a step is combined with the accumulator, which is operand `old`.
std::optional<OpCode> combiner_in_step(const ir::Op& op, DType dtype, int index, int old) {
  if (op.code != OpCode::fma) return combiner_for(op.code, dtype, index);
  return index < 2 && old != 2 ? OpCode::multiply : OpCode::add;
}

}  // namespace

/// Whether `op` is an accumulation that must leave out these elements of what it takes in.
bool Analysis::is_skipped_by(const ir::Op& op, const Gap& gap) const {
  if (!may_be_missing(gap)) return false;
  if (gap.kind == Gap::Kind::edge || reduced_.has(op.result())) return true;
  if (gap.is_tail) return false;
  if (op.code == OpCode::select) return gap.kind == Gap::Kind::gather || contains_mask(gaps_[op.operands[0]], gap);
  // A sum over shifted tiles is a stencil, unless it is the first step of a reduction.
  return !adds(op.code) && op.code != OpCode::fma && !ir::is_product(op.code);
}

/// Whether `value` comes from a load that has its own end along those axes. With a `depth`, that end must move in a
/// loop so deep.
bool Analysis::has_own_end(ir::Value value, Axes axes, int depth) const {
  return std::ranges::any_of(gaps_[value], [&](const Gap& gap) {
    return gap.kind <= Gap::Kind::stated && masks[gap.mask].depth >= depth && (masks.axes(gap.mask) & axes) == axes;
  });
}

/// Leaves the accumulator as it was where `gap` is, as far as operand `index` of this step goes.
void Analysis::leave_out(const ir::Op& op, int index, const Gap& gap) {
  const int old = accumulations_.at(op.result()).operand;
  const DType dtype = dtype_of(op.result());
  if (op.code == OpCode::select) {
    const ir::Bits keeps_old = old == 1 ? 1 : 0;
    if (fill_of(term(op.operands[0]), gap.mask).constant != keeps_old) repair(op, 0, gap, keeps_old);
    return;
  }
  const bool vanishes = op.code == OpCode::fma && old == 2 && gap.fill.is_finite &&
                        fill_of(term(op.operands[1 - index]), gap.mask).is_zero(dtype);
  if (!vanishes) neutralise(op, index, combiner_in_step(op, dtype, index, old).value(), gap);
}

/// `s + 1 + x` is `s + (1 + x)`, so the steps just before `op` must leave out what it does. So must those in an arm of
/// a `where`, which has no `combiner`. A step of another kind, such as a rescaling, applies to every element.
void Analysis::undo_earlier_steps(const ir::Op& op, std::optional<OpCode> combiner, const Gap& gap) {
  const int old = accumulations_.at(op.result()).operand;
  ir::Value before = op.operands[old];
  while (accumulations_.contains(before) && uses_.users(before).size() == 1) {
    const ir::Op& step = *uses_.definition(before);
    const int kept = accumulations_.at(before).operand;
    if (!ir::is_elementwise(step.code) || step.code == OpCode::select || step.operands.size() < 2) break;
    bool is_part = dtype_of(step.operands[kept]) == dtype_of(before);
    for (int index = 0; is_part && index < count_of(step.operands); ++index) {
      is_part = index == kept || (!has_own_end(step.operands[index], masks.axes(gap.mask)) &&
                                  (!combiner || combiner_in_step(step, dtype_of(before), index, kept) == combiner));
    }
    if (!is_part) break;
    before = step.operands[kept];
  }
  if (before == op.operands[old]) return;
  repair(op, old, gap, 0);
  repairs[&op].back().earlier = before;
}

/// Leaves out what earlier steps did: in `s + x + 1`, and in a step whose operand comes from another accumulator.
void Analysis::follow_earlier_steps(const ir::Op& op, int index, std::optional<OpCode> combiner) {
  const auto [old, depth] = accumulations_.at(op.result());
  const ir::Value operand = op.operands[index];
  for (const int source : {index, old}) {
    for (const Skip& skip : std::vector(skips_[op.operands[source]])) {
      if (masks[skip.gap.mask].depth < depth) continue;
      if (has_own_end(operand, masks.axes(skip.gap.mask), source == old ? 0 : depth)) continue;
      if (source == old && (!combiner || skip.combiner != combiner)) continue;
      Gap gap = skip.gap;
      gap.fill = fill_of(term(operand), gap.mask);
      gap.joined_by = std::nullopt;
      leave_out(op, index, gap);
    }
  }
}

void Analysis::note_skip(ir::Value value, const Skip& skip) {
  const auto is_same = [&](const Skip& old) { return old.gap.mask == skip.gap.mask && old.combiner == skip.combiner; };
  if (count_of(skips_[value]) < max_gaps && std::ranges::none_of(skips_[value], is_same)) skips_[value].push_back(skip);
}

/// Takes from `terms` the gaps that move from one iteration to the next, and gives what stands for them in the result.
Gaps Analysis::accumulate(const ir::Op& op, std::vector<Term>& terms) {
  skips_[op.result()] = {};
  for (const ir::Value operand : op.operands) {
    for (const Skip& skip : skips_[operand]) note_skip(op.result(), skip);
  }
  const auto found = accumulations_.find(op.result());
  if (found == accumulations_.end()) return {};
  const auto [old, depth] = found->second;
  const DType dtype = dtype_of(op.result());
  Gaps set_aside;
  for (int index = 0; index < count_of(terms); ++index) {
    const std::optional<OpCode> combiner = combiner_in_step(op, dtype, index, old);
    if (index == old || (!combiner && op.code != OpCode::select)) continue;
    if (combiner || index == 0) follow_earlier_steps(op, index, combiner);
    Axes stencil = 0;
    for (const Gap& gap : gaps_[op.operands[index]]) {
      for (const Gap& end : ends_of_looped_stencil(gap, depth, op.operands[old])) {
        add(end.is_tail ? set_aside : terms[index].gaps, end, dtype_of(op.operands[index]));
        stencil |= masks.axes(end.mask);
      }
    }
    for (const Gap& gap : gaps_[op.operands[index]]) {
      if (masks[gap.mask].depth < depth || gap.kind > Gap::Kind::stated) continue;
      std::erase_if(terms[index].gaps, [&](const Gap& other) { return other.mask == gap.mask; });
      const Shape shape = masks[gap.mask].shape;
      if ((masks.axes(gap.mask) & stencil) == 0)
        add(set_aside, {masks.throughout(shape), Gap::Kind::accumulated, {}, gap.tensors}, dtype);
      if (is_skipped_by(op, gap)) {
        leave_out(op, index, gap);
        undo_earlier_steps(op, combiner, gap);
        note_skip(op.result(), {gap, combiner});
      }

      // The accumulator may have started as a tile with gaps, which this one now fills in part.
      std::erase_if(terms[old].gaps, [&, own_depth = depth](Gap own) {
        if (!may_be_missing(own) || (masks.axes(own.mask) & masks.axes(gap.mask)) == 0) return false;
        if (own.is_border() && (masks.axes(own.mask) & stencil) != 0) return false;  // it is united with the tap's
        const auto lacks_them_too = [&](const Gap& other) {
          return (other.is_padding() || other.mask == gap.mask) && masks.implies(other.mask, own.mask);
        };
        if (std::ranges::any_of(gaps_[op.operands[index]], lacks_them_too)) return false;
        own.fill = {std::nullopt, own.fill.is_finite, true, combiner == OpCode::add && own.fill.adds_no_padding(dtype)};
        add(set_aside, forgotten(own, op.result(), own_depth), dtype);
        return true;
      });
    }
  }
  if (op.code == OpCode::select) {
    for (const Gap& gap : unite_unreached(terms, old)) add(set_aside, gap, dtype);
  }
  return set_aside;
}

}  // namespace tegula::detail::passes::padding
