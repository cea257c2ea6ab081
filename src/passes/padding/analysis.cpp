// Where gaps arise, and how they pass through rearrangements, branches and loops.
#include "passes/padding/analysis.hpp"

#include "ir/op_table.hpp"

namespace tegula::detail::passes::padding {
namespace {

using ir::Op;
using ir::Value;

}  // namespace

Analysis::Analysis(const ir::Function& function, const ir::Uses& uses, const LaunchSizes* launch)
    : masks(function, uses, launch),
      function_(function),
      uses_(uses),
      accumulations_(find_accumulations(function, uses)),
      reduced_(backward_slice(function, [](const Op& op) { return op.code == OpCode::reduce; })),
      picked_(backward_slice(function,
                             [](const Op& op) {
                               return contains(std::array{OpCode::extract, OpCode::take, OpCode::select}, op.code);
                             })),
      gaps_(function.types.size()),
      skips_(function.types.size()) {
  visit(function.body, 0);
}

void Analysis::visit(const ir::Region& region, int depth) {
  for (const Op& op : region.ops) {
    ++visits_;
    repairs.erase(&op);  // from an earlier round of a loop
    if (ir::is_elementwise(op.code)) {
      gaps_[op.result()] = of_elementwise(op);
    } else if (ir::is_rearrangement(op.code) || ir::is_packing(op.code)) {
      gaps_[op.result()] = of_rearrangement(op);
      if (op.code == OpCode::broadcast) skips_[op.result()] = skips_[op.operands[0]];
    } else if (ir::is_product(op.code)) {
      gaps_[op.result()] = of_product(op);
    } else if (ir::is_indexed_access(op.code)) {
      ir::writes_memory(op.code) ? mask_writes(op) : mask_reads(op);
      if (!op.results.empty()) gaps_[op.result()] = of_indexed_access(op);
    }
    switch (op.code) {
      case OpCode::load: gaps_[op.result()] = of_load(op); break;
      case OpCode::check_elements:
        gaps_[op.result()] = gaps_[op.operands[2]];
        if (uses_.users(op.result()).empty()) mask_check(op);
        break;
      case OpCode::take: gaps_[op.result()] = of_take(op); break;
      case OpCode::sort: gaps_[op.result()] = of_sort(op); break;
      case OpCode::bincount: mask_counts(op); break;
      case OpCode::extended: mask_gradients(op); break;
      case OpCode::concatenate: gaps_[op.result()] = of_concatenation(op); break;
      case OpCode::reduce:
      case OpCode::scan: visit_combination(op); break;
      case OpCode::branch: visit_branch(op, depth + 1); break;
      case OpCode::loop: visit_loop(op, depth + 1); break;
      default: break;
    }
  }
}

void Analysis::add(Gaps& gaps, const Gap& gap, DType dtype) {
  auto same = std::ranges::find_if(
      gaps, [&](const Gap& old) { return old.mask == gap.mask && old.is_padding() == gap.is_padding(); });
  if (same == gaps.end() && count_of(gaps) < max_gaps) return gaps.push_back(gap);
  if (same == gaps.end()) {
    if (!may_be_missing(gap)) return;
    same = std::ranges::max_element(gaps, {}, [&](const Gap& old) { return masks[old.mask].height; });
    if (!may_be_missing(*same)) return void(*same = gap);
    const Shape shape = common_shape(masks[same->mask].shape, masks[gap.mask].shape);
    same->mask = masks.either(masks.unknown(-1, shape, 0), masks.both(same->mask, gap.mask));
  }
  same->kind = std::min(same->kind, gap.kind);
  same->fill = merge(same->fill, gap.fill, dtype);
  same->tensors |= gap.tensors;
  same->is_scanned = same->is_scanned && gap.is_scanned;
  same->is_sorted = same->is_sorted || gap.is_sorted;
  same->is_shifted = same->is_shifted || gap.is_shifted;
  same->is_tail = same->is_tail && gap.is_tail;
  if (gap.joined_by) same->joined_by = gap.joined_by;
}

Fill Analysis::fill_of(const Term& term, Mask mask) {
  if (term.value >= 0) {
    if (const auto bits = uses_.constant(term.value)) return Fill::of(dtype_of(term.value), *bits);
  }
  if (term.value >= 0 && dtype_of(term.value) == DType::boolean) {
    const Mask is_true = masks.of(term.value);
    if (masks.implies(is_true, mask)) return Fill::of(DType::boolean, 0);
    if (masks.implies(masks.negation(is_true), mask)) return Fill::of(DType::boolean, 1);
  }
  std::optional<Fill> known;
  for (const Gap& gap : term.gaps) {
    if ((!gap.is_padding() && !gap.fill.constant) || !masks.implies(gap.mask, mask)) continue;
    const bool is_padding = gap.is_padding() || (known && known->is_padding);
    if (!known || (!known->constant && (gap.fill.constant || gap.fill.is_finite))) known = gap.fill;
    known->is_padding = is_padding;
  }
  return known.value_or(Fill());
}

Gaps Analysis::of_load(const Op& op) {
  const auto& [dtype, tile] = function_.type(op.result());
  const Gap::Kind kind = op.is_padding_stated || op.addressing == Addressing::unchecked ? Gap::Kind::stated
                         : op.addressing == Addressing::element                         ? Gap::Kind::offset
                                                                                        : Gap::Kind::edge;
  Gaps gaps;
  for (int axis = 0; axis < tile.rank(); ++axis) {
    // A tile's index is checked, but an offset may lie outside.
    if (tile[axis] == 1 && kind != Gap::Kind::offset) continue;
    const Fill fill = Fill::of(dtype, op.bits, kind != Gap::Kind::stated);
    gaps.push_back({masks.inside(op, axis), kind, fill, 1U << op.parameter, op.where});
    if (kind == Gap::Kind::offset) gaps.back().tap = &op, gaps.back().tap_axis = axis;
  }
  return gaps;
}

Gaps Analysis::of_indexed_access(const Op& op) {
  const ir::IndexedOperands indexed = ir::indexed_operands(function_, op);
  const DType dtype = dtype_of(op.result());
  const bool is_stated = op.is_padding_stated || op.code == OpCode::atomic;
  const Fill padding = Fill::of(dtype, op.bits, !is_stated);
  Gaps gaps;
  for (const Value source : std::span(op.operands).first(1 + indexed.indices.size())) {
    for (Gap gap : gaps_[source]) {
      if (!gap.is_padding()) continue;
      const Fill is_on = fill_of(term(indexed.mask), gap.mask);
      gap.fill = is_on.constant == 0 ? padding : Fill{.is_padding = true};
      gap.fill.is_padding = gap.fill.is_padding || is_on.is_padding || !may_be_missing(gap);
      gap.joined_by = std::nullopt;
      if (!gap.fill.is_padding) gap.kind = Gap::Kind::stated;
      add(gaps, gap, dtype);
    }
  }
  const std::uint32_t tensors = op.parameter >= 0 ? 1U << op.parameter : 0;
  for (const Mask mask : masks.factors(masks.of(indexed.mask))) {
    if (masks.axes(mask) == 0 && masks[mask].is_always_true) continue;
    add(gaps, {mask, is_stated ? Gap::Kind::stated : Gap::Kind::gather, padding, tensors, op.where}, dtype);
  }
  return gaps;
}

Gaps Analysis::of_rearrangement(const Op& op) {
  const DType from = dtype_of(op.operands[0]), to = dtype_of(op.result());
  Gaps gaps;
  for (Gap gap : gaps_[op.operands[0]]) {
    if (op.code == OpCode::extract && clamps_threshold(op, gap)) continue;
    const Mask before = std::exchange(gap.mask, masks.rearranged(gap.mask, op));
    const bool picks =
        op.code == OpCode::extract && (masks.axes(before) & ~axes_above_one(function_.type(op.result()).shape)) != 0;
    if (picks && gap.is_scanned) continue;
    if (from != to) gap.fill = gap.fill.constant == 0 ? Fill::of(to, 0) : Fill{.is_finite = !ir::is_float(to)};
    gap.fill.is_padding = gap.is_padding();
    add(gaps, gap, to);
  }
  return gaps;
}

Gaps Analysis::of_concatenation(const Op& op) {
  const DType dtype = dtype_of(op.result());
  const Mask everywhere = masks.throughout({});
  Gaps gaps;
  for (const int side : {0, 1}) {
    const Term other = term(op.operands[1 - side]);
    for (Gap gap : gaps_[op.operands[side]]) {
      const bool is_shared = (masks.axes(gap.mask) >> op.axis & 1) == 0 &&
                             (masks[gap.mask].is_always_true || contains_mask(other.gaps, gap));
      if (is_shared) {
        gap.fill = merge(gap.fill, fill_of(other, gap.mask), dtype);
      } else {
        gap.mask = masks.concatenated(side == 0 ? gap.mask : everywhere, side == 0 ? everywhere : gap.mask, op);
      }
      add(gaps, gap, dtype);
    }
  }
  return gaps;
}

/// An element exists if its position does, and so does the element that lies there.
Gaps Analysis::of_take(const Op& op) {
  const auto& [dtype, shape] = function_.type(op.result());
  const Op* broadcast = uses_.defined_by(op.operands[1], OpCode::broadcast);
  const Value position = broadcast != nullptr ? broadcast->operands[0] : op.operands[1];
  const bool picks = shape[op.axis] == 1;
  Gaps gaps;
  for (Gap gap : gaps_[op.operands[0]]) {
    if (op.follows_order && gap.is_padding() && (masks.axes(gap.mask) >> op.axis & 1) != 0) continue;
    if (picks && clamps_threshold(op, gap)) continue;
    const Mask before = std::exchange(gap.mask, masks.taken(gap.mask, op, position));
    gap.is_shifted |= gap.kind == Gap::Kind::edge && gap.mask != before;
    if (!(picks && gap.is_scanned && gap.mask != before)) add(gaps, gap, dtype);
  }
  for (Gap gap : gaps_[op.operands[1]]) {
    gap.fill = {.is_padding = true};
    if (gap.is_padding()) add(gaps, gap, dtype);
  }
  return gaps;
}

/// The gap as it is seen from where its mask cannot be computed.
Gap Analysis::forgotten(Gap gap, Value origin, int depth) {
  const Shape shape = masks[gap.mask].shape;
  gap.mask = may_be_missing(gap) ? masks.unknown(origin, shape, depth) : masks.throughout(shape);
  return gap;
}

void Analysis::visit_branch(const Op& op, int depth) {
  for (const ir::Region& arm : op.regions) visit(arm, depth);
  for (int position = 0; position < count_of(op.results); ++position) {
    const Value result = op.results[position];
    std::vector<Term> terms{{op.operands[0], {}}};
    for (const ir::Region& arm : op.regions) {
      Term& yielded = terms.emplace_back(Term{arm.yields[position], {}});
      for (const Gap& gap : gaps_[yielded.value]) {
        add(yielded.gaps, masks[gap.mask].depth < depth ? gap : forgotten(gap, result, depth - 1), dtype_of(result));
      }
    }
    gaps_[result] = choose(terms, result);
  }
}

void Analysis::visit_loop(const Op& op, int depth) {
  const ir::Region& body = op.regions[0];
  // Starting afresh is more exact, but in a deep nest it would take time that is exponential.
  const bool starts_afresh = visits_ < 64 * gaps_.size();
  for (int position = 0; position < count_of(op.results); ++position) {
    const Value argument = body.arguments[1 + position];
    if (starts_afresh) gaps_[argument] = {}, given_up_[argument] = {};
    for (Gap gap : gaps_[op.operands[ir::loop_bound_count + position]]) {
      if (gap.kind == Gap::Kind::stated) gap.fill = {};
      start_pooling(op, position, gap);
      if (gap.kind <= Gap::Kind::stated && !contains(given_up_[argument], gap.mask))
        add(gaps_[argument], gap, dtype_of(argument));
    }
  }
  constexpr int max_rounds = 64;
  bool has_changed = true;
  for (int round = 0; has_changed && round < max_rounds + count_of(op.results); ++round) {
    visit(body, depth);
    has_changed = false;
    for (int position = 0; position < count_of(op.results); ++position) has_changed |= carry(op, position, depth);
  }
  for (int position = 0; position < count_of(op.results); ++position) {
    const Value result = op.results[position];
    gaps_[result] = {};
    for (const Gap& gap : gaps_[body.arguments[1 + position]])
      add(gaps_[result], masks[gap.mask].depth < depth ? gap : forgotten(gap, result, depth - 1), dtype_of(result));
    for (const Gap& gap : gaps_[body.yields[position]]) {
      if (gap.kind != Gap::Kind::stated && gap.kind != Gap::Kind::accumulated) continue;
      const Mask mask = masks[gap.mask].depth < depth ? gap.mask : masks.throughout(Shape(masks[gap.mask].shape));
      add(gaps_[result], {mask, Gap::Kind::stated, {}, gap.tensors}, dtype_of(result));
    }
  }
}

/// Widens what is assumed of a loop's argument to cover what the body yields. True if that changed it.
bool Analysis::carry(const Op& loop, int position, int depth) {
  const Value argument = loop.regions[0].arguments[1 + position];
  const DType dtype = dtype_of(argument);
  const Term first = term(loop.operands[ir::loop_bound_count + position]);
  const Term next = term(loop.regions[0].yields[position]);
  const Gaps before = std::exchange(gaps_[argument], {});
  Gaps& after = gaps_[argument];
  const auto give_up = [&](const Gap& gap) {
    if (masks[gap.mask].is_known && !contains(given_up_[argument], gap.mask)) given_up_[argument].push_back(gap.mask);
    add(after, forgotten(gap, argument, depth), dtype);
  };
  for (Gap gap : before) {
    const bool is_settled = !may_be_missing(gap) || masks[gap.mask].depth >= depth;
    const auto is_wider = [&](const Gap& other) { return other.is_unreached && masks.implies(gap.mask, other.mask); };
    const Fill yielded = is_settled ? gap.fill : fill_of(next, gap.mask);
    if (is_settled || yielded.is_padding) {
      gap.fill = merge(gap.fill, yielded, dtype);
      add(after, gap, dtype);
    } else if (!gap.is_unreached || !std::ranges::any_of(next.gaps, is_wider)) {
      give_up(gap);
    }
  }
  // An accumulator, or a tile that starts as a constant, takes on the gaps that are the same in every iteration.
  const bool adopts = accumulations_.contains(next.value) || uses_.constant(first.value);
  for (Gap gap : next.gaps) {
    if (!gap.is_padding() || (masks[gap.mask].depth < depth && contains_mask(after, gap))) continue;
    const Fill at_first = fill_of(first, gap.mask);
    if (masks[gap.mask].depth >= depth || masks[gap.mask].height > 4 || contains(given_up_[argument], gap.mask) ||
        !(adopts || at_first.is_padding)) {
      give_up(gap);
      continue;
    }
    // The body's own fill was worked out without this gap in the argument, so it waits for the next round.
    gap.fill = at_first;
    gap.fill.is_padding = true;
    add(after, gap, dtype);
  }
  return !std::ranges::equal(before, after, [](const Gap& a, const Gap& b) {
    return a.mask == b.mask && a.kind == b.kind && a.fill == b.fill;
  });
}

}  // namespace tegula::detail::passes::padding
