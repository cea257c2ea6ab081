// The operations that combine many elements, and so would count padding: reductions, scans, matmuls and atomics.
#include "ir/derivatives.hpp"
#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"
#include "passes/padding/analysis.hpp"

namespace tegula::detail::passes::padding {
namespace {

bool is_never_negative(const ir::Function& function, const ir::Uses& uses, ir::Value value, int depth = 0) {
  const ir::Op* op = uses.definition(value);
  const DType dtype = function.type(value).dtype;
  if (op == nullptr || depth == 8 || !ir::is_float(dtype)) return false;
  const auto holds_of = [&](ir::Value operand) { return is_never_negative(function, uses, operand, depth + 1); };
  switch (op->code) {
    case OpCode::constant: return ir::float_value(dtype, op->bits) >= 0;
    case OpCode::abs: return true;
    case OpCode::maximum: return std::ranges::any_of(op->operands, holds_of);
    case OpCode::multiply: return op->operands[0] == op->operands[1] || std::ranges::all_of(op->operands, holds_of);
    case OpCode::add: return std::ranges::all_of(op->operands, holds_of);
    case OpCode::reduce: return op->regions.empty() && holds_of(op->operands[0]);
    case OpCode::sqrt:
    case OpCode::cast: return holds_of(op->operands[0]);
    default: return ir::is_rearrangement(op->code) && holds_of(op->operands[0]);
  }
}

/// The verifier wants an access's mask to come straight from the checks of its indices, so the first of those takes a
/// repair. With no check, the access does.
const ir::Op* first_check_of(const ir::Op* access, ir::Value mask, const ir::Uses& uses) {
  const ir::Op* check = uses.defined_by(mask, OpCode::check_elements);
  return check == nullptr ? access : first_check_of(check, check->operands[2], uses);
}

}  // namespace

bool Analysis::is_neutral(OpCode combiner, ir::Value value, const Fill& fill) const {
  const DType dtype = value >= 0 ? dtype_of(value) : DType::f32;
  if (combiner == OpCode::add) return fill.adds_no_padding(dtype);
  if (combiner == OpCode::maximum && fill.is_zero(dtype) && is_never_negative(function_, uses_, value)) return true;
  return fill.constant == ir::identity_of(combiner, dtype);
}

void Analysis::repair(const ir::Op& op, int operand, const Gap& gap, ir::Bits neutral, bool is_ambiguous) {
  repairs[&op].push_back({operand, gap.mask, neutral, gap.load, is_ambiguous || gap.is_tail, gap.is_tail});
}

void Analysis::neutralise(const ir::Op& op, int operand, OpCode combiner, const Gap& gap) {
  const ir::Value value = op.operands[operand];
  if (is_neutral(combiner, value, gap.fill)) return;
  const bool is_bitwise = combiner == OpCode::add && !ir::is_float(dtype_of(value));
  repair(op, operand, gap, is_bitwise ? 0 : ir::identity_of(combiner, dtype_of(value)), gap.joined_by == combiner);
}

/// The lines along `axis` in which nothing exists, if the gaps that cross it differ between lines. A line that a gather
/// has turned off, such as an empty row of a sparse matrix, still has a result.
std::optional<Gap> Analysis::empty_lines(const Gaps& gaps, int axis) {
  std::optional<Gap> empty;
  for (const Gap& gap : gaps) {
    if (!gap.is_padding() || gap.kind == Gap::Kind::gather || gap.is_tail || (masks.axes(gap.mask) >> axis & 1) == 0)
      continue;
    const Gap so_far = empty.value_or(gap);
    empty = {masks.both(so_far.mask, gap.mask),
             std::min(so_far.kind, gap.kind),
             {.is_padding = true},
             so_far.tensors | gap.tensors,
             gap.load};
  }
  if (!empty || masks.axes(empty->mask) == 1U << axis) return std::nullopt;
  empty->mask = masks.somewhere_along(empty->mask, axis);
  return empty;
}

/// What a reduction gives for such lines, once it is repaired.
Fill Analysis::fill_of_empty_lines(const ir::Op& op) const {
  const ir::Value tile = op.operands[0];
  const DType dtype = dtype_of(tile);
  const Fill identity = Fill::of(dtype, ir::identity_of(op.combiner, dtype), true);
  std::optional<Fill> fill;
  for (const Gap& gap : gaps_[tile]) {
    if (!may_be_missing(gap) || (masks.axes(gap.mask) >> op.axis & 1) == 0) continue;
    const Fill own = is_neutral(op.combiner, tile, gap.fill) ? gap.fill : identity;
    fill = merge(fill.value_or(own), own, dtype);
  }
  return fill.value_or(identity);
}

/// Whether a tile that was loaded along `axis` may have elements where another has this gap.
bool Analysis::goes_beyond(const Gaps& own, const Gap& gap, int axis) {
  std::optional<Mask> exists;
  for (const Gap& each : own) {
    if (each.is_padding() && (masks.axes(each.mask) >> axis & 1) != 0)
      exists = masks.both(exists.value_or(each.mask), each.mask);
  }
  return exists && !contains_mask(own, gap) && !masks.implies(*exists, gap.mask);
}

void Analysis::visit_combination(const ir::Op& op) {
  const std::span<const ir::Value> tiles = ir::combined_tiles(op);
  const bool is_scan = op.code == OpCode::scan, has_function = !op.regions.empty();
  const bool is_picked = std::ranges::any_of(op.results, [&](ir::Value result) { return picked_.has(result); });
  const DType dtype = dtype_of(tiles[0]);
  Gaps gaps;
  for (const ir::Value tile : tiles) {
    for (Gap gap : gaps_[tile]) {
      const bool is_crossed = (masks.axes(gap.mask) >> op.axis & 1) != 0;
      // In a scan, what comes last affects nothing that exists.
      const bool is_harmless = is_scan && !is_picked && masks.is_false_only_at_the_end(gap.mask, op.axis);
      for (int index = 0; is_crossed && may_be_missing(gap) && !is_harmless && index < count_of(tiles); ++index) {
        if (tiles[index] != tile && goes_beyond(gaps_[tiles[index]], gap, op.axis)) {
          repair(op, index, gap, is_scan ? 0 : uses_.constant(op.operands[count_of(tiles) + index]).value(), true);
        } else if (!has_function) {
          neutralise(op, index, op.combiner, gap);
        } else if (is_scan) {
          repair(op, index, gap, 0);
        } else if (const auto identity = uses_.constant(op.operands[count_of(tiles) + index]);
                   fill_of(term(tiles[index]), gap.mask).constant != identity) {
          repair(op, index, gap, identity.value());
        }
      }
      if (is_crossed && !is_scan) continue;
      const bool is_sum = !has_function && op.combiner == OpCode::add;
      const bool is_extreme = !has_function && !is_sum && op.combiner != OpCode::multiply;
      const bool keeps_fill = !is_crossed && (is_extreme || (is_sum && gap.fill.is_zero(dtype)));
      gap.fill = {keeps_fill ? gap.fill.constant : std::nullopt, gap.fill.is_finite && (is_sum || is_extreme),
                  gap.is_padding(), !is_crossed && is_sum && gap.fill.is_other_data};
      gap.is_scanned = gap.is_scanned || is_crossed;
      if (gap.kind != Gap::Kind::choice || gap.fill.constant) add(gaps, gap, dtype);
    }
    if (auto empty = is_scan ? std::nullopt : empty_lines(gaps_[tile], op.axis)) {
      if (!has_function) empty->fill = fill_of_empty_lines(op);
      add(gaps, *empty, dtype);
    }
  }
  for (const ir::Value result : op.results) gaps_[result] = gaps;
}

Gaps Analysis::of_product(const ir::Op& op) {
  const int rank = function_.type(op.result()).shape.rank();
  const DType sums = dtype_of(op.result());
  const auto accumulation = accumulations_.find(op.result());
  Gaps product, set_aside;
  for (const int side : {0, 1}) {
    const DType own = dtype_of(op.operands[side]);
    const int k_axis = rank - 1 - side, outer_axis = rank - 2 + side;
    Gaps given = gaps_[op.operands[side]];
    if (auto empty = empty_lines(given, k_axis)) {
      empty->fill = Fill::of(own, 0, true);
      if (std::ranges::any_of(given, [](const Gap& gap) { return gap.fill.is_other_data; }))
        empty->fill = {std::nullopt, true, true, true};
      given.push_back(*empty);
    }
    for (Gap gap : given) {
      const Axes axes = masks.axes(gap.mask);
      const bool moves = accumulation != accumulations_.end() && masks[gap.mask].depth >= accumulation->second.depth;
      const bool is_crossed = (axes >> k_axis & 1) != 0;
      if (is_crossed ? may_be_missing(gap) : moves && is_skipped_by(op, gap)) {
        const Fill other = (axes >> outer_axis & 1) != 0
                               ? Fill()
                               : fill_of(term(op.operands[1 - side]), masks.swapped(gap.mask, k_axis, outer_axis));
        const bool vanishes = gap.fill.is_finite && other.is_zero(dtype_of(op.operands[1 - side]));
        if (!gap.fill.adds_no_padding(own) && !vanishes) repair(op, side, gap, 0);
      }
      if (is_crossed || gap.kind == Gap::Kind::choice) continue;
      gap.fill = {gap.fill.is_zero(own) ? std::optional<ir::Bits>(0) : std::nullopt, gap.fill.is_finite,
                  gap.is_padding(), gap.fill.is_other_data};
      if (moves) {
        const Mask everywhere = masks.throughout(Shape(masks[gap.mask].shape));
        const Gaps ends = ends_of_looped_stencil(gap, accumulation->second.depth, op.operands[2]);
        if (ends.empty()) add(set_aside, {everywhere, Gap::Kind::accumulated, {}, gap.tensors}, sums);
        for (const Gap& end : ends) add(end.is_tail ? set_aside : product, end, sums);
      } else {
        add(product, gap, sums);
      }
    }
  }
  Gaps gaps = join_with_stencils(op, OpCode::add, {term(op.operands[2]), {-1, product}});
  for (const Gap& gap : set_aside) add(gaps, gap, sums);
  return gaps;
}

void Analysis::mask_counts(const ir::Op& op) {
  const ir::Bits no_bin = ir::wrap(DType::i32, UINT64_MAX);
  for (const Gap& gap : gaps_[op.operands[0]]) {
    if (may_be_missing(gap) && gap.fill.constant != no_bin) repair(op, 0, gap, no_bin);
  }
}

/// The check of a take's or a bincount's positions passes over those that do not exist.
void Analysis::mask_check(const ir::Op& op) {
  for (const Gap& gap : gaps_[op.operands[0]]) {
    const bool is_in_range = gap.fill.constant && gap.fill.constant < uses_.constant(op.operands[1]);
    if (may_be_missing(gap) && !is_in_range && masks[gap.mask].is_known &&
        fill_of(term(op.operands[2]), gap.mask).constant != 0 && uses_.constant(op.operands[1]))
      repair(op, 2, gap, 0);
  }
}

/// An index that does not exist must not fail a gather's check, as it would in `table.gather(ids - 1)`.
void Analysis::mask_reads(const ir::Op& op) {
  const ir::IndexedOperands indexed = ir::indexed_operands(function_, op);
  const ir::Op& check = *first_check_of(&op, indexed.mask, uses_);
  for (const ir::Value index : indexed.indices) {
    for (const Gap& gap : gaps_[index]) {
      const bool is_negative = gap.fill.constant > ir::Bits{INT32_MAX};
      if (&check != &op && is_negative && may_be_missing(gap) && masks[gap.mask].is_known &&
          fill_of(term(indexed.mask), gap.mask).constant != 0)
        repair(check, 2, gap, 0);
    }
  }
}

/// A scatter or atomic leaves out an element whose index does not exist, and an atomic one whose operand does not.
void Analysis::mask_writes(const ir::Op& op) {
  const ir::IndexedOperands indexed = ir::indexed_operands(function_, op);
  const bool combines = op.code == OpCode::atomic && ir::combiner_of(op.atomic);
  const bool adds =
      combines && contains(std::array{AtomicKind::add, AtomicKind::bit_or, AtomicKind::bit_xor}, op.atomic);
  const ir::Op* taker = first_check_of(&op, indexed.mask, uses_);
  for (int index = 0; index < count_of(op.operands); ++index) {
    if (index > count_of(indexed.indices) && !combines) break;
    for (const Gap& gap : gaps_[op.operands[index]]) {
      if (!may_be_missing(gap) || (index == 0 && gap.is_border())) continue;
      if (fill_of(term(indexed.mask), gap.mask).constant == 0 || settles_tail(masks.of(indexed.mask), gap)) continue;
      if (adds && fill_of(term(indexed.values[0]), gap.mask).adds_no_padding(dtype_of(indexed.values[0]))) continue;
      repair(*taker, taker == &op ? 0 : 2, gap, 0);
    }
  }
}

/// The backward pass may sum what a hand-written rule gives.
void Analysis::mask_gradients(const ir::Op& rule) {
  const int count = count_of(rule.operands);
  for (int operand = count - count_of(ir::Rule(rule).masked_gradients); operand < count; ++operand) {
    for (const Gap& gap : gaps_[rule.operands[operand]]) {
      if (may_be_missing(gap) && !gap.is_tail) repair(rule, operand, gap, 0);
    }
  }
}

}  // namespace tegula::detail::passes::padding
