#include "passes/padding/masks.hpp"

#include "ir/op_table.hpp"
#include "support/once_map.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes::padding {
namespace {

using Kind = Formula::Kind;

// These keep the work linear in a kernel's size, and the recursions shallow.
constexpr int max_formula_height = 256;
constexpr int max_proof_height = 12;

Shape without_rank_if_uniform(const Shape& shape) { return axes_above_one(shape) == 0 ? Shape() : shape; }

/// `shape`, with extent 1 on all but `axes`.
Shape along(Axes axes, Shape shape) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if ((axes >> axis & 1) == 0) shape[axis] = 1;
  }
  return shape;
}

/// A reshape mixes axes in groups. Gives those of `from` and of `to` that share a group with one of `axes`.
std::pair<Axes, Axes> mixed_with(Axes axes, const Shape& from, const Shape& to) {
  std::pair<Axes, Axes> mixed, group;
  i64 before = 1, after = 1;
  for (int i = 0, j = 0; i < from.rank() || j < to.rank();) {
    if (i < from.rank() && (before <= after || j == to.rank())) {
      before *= from[i], group.first |= 1U << i++;
    } else {
      after *= to[j], group.second |= 1U << j++;
    }
    if (before != after) continue;
    if ((group.first & axes) != 0) mixed.first |= group.first, mixed.second |= group.second;
    group = {};
  }
  return mixed;
}

Formula operation(OpCode code, const Shape& shape, std::vector<Mask> parts, std::vector<Shape> part_shapes) {
  Formula formula;
  formula.kind = Kind::operation;
  formula.code = code;
  formula.shape = shape;
  formula.parts = std::move(parts);
  formula.part_shapes = std::move(part_shapes);
  return formula;
}

bool has_coordinate(const Linear& form, Axes along) {
  return std::ranges::any_of(form.terms, [&](const auto& term) {
    return is_coordinate(term.first) && (along >> (coordinate(0) - term.first) & 1) != 0;
  });
}

bool is_logical(OpCode code) { return code == OpCode::bit_and || code == OpCode::bit_or; }

}  // namespace

Axes axes_above_one(const Shape& shape) {
  Axes axes = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) axes |= shape[axis] > 1 ? 1U << axis : 0;
  return axes;
}

Shape common_shape(const Shape& a, const Shape& b) {
  if (a.rank() == 0 || b.rank() == 0) return a.rank() == 0 ? b : a;
  Shape shape = a;
  for (int axis = 0; axis < a.rank(); ++axis) shape[axis] = std::max(a[axis], b[axis]);
  return shape;
}

bool is_repeatable(const ir::Op& op) {
  const ir::Family family = ir::info(op.code).family;
  return family == ir::Family::source || family == ir::Family::elementwise || op.code == OpCode::check_index ||
         (ir::is_rearrangement(op.code) && op.code != OpCode::extract);
}

Masks::Masks(const ir::Function& function, const ir::Uses& uses, const LaunchSizes* launch)
    : function_(function),
      forms_(function, uses, launch),
      of_values_(function.types.size(), -1),
      depths_(function.types.size()) {
  scan(function.body, 0);
}

void Masks::scan(const ir::Region& region, int depth) {
  const auto define = [&](ir::Value value, int own_depth, const ir::Op* op) {
    depths_[value] = own_depth;
    if (function_.type(value).dtype != DType::boolean) return;
    if (op != nullptr) of_values_[value] = derive(*op);
    if (of_values_[value] >= 0 && formulas_[of_values_[value]].is_known) return;
    Formula formula;
    formula.kind = Kind::value;
    formula.shape = function_.type(value).shape;
    formula.values = {value};
    of_values_[value] = add(std::move(formula));
  };
  for (const ir::Value argument : region.arguments) define(argument, depth, nullptr);
  for (const ir::Op& op : region.ops) {
    for (const ir::Region& inner : op.regions) scan(inner, depth + 1);
    int own_depth = is_repeatable(op) ? 0 : depth;
    for (const ir::Value operand : op.operands) own_depth = std::max(own_depth, depths_[operand]);
    for (const ir::Value result : op.results) define(result, own_depth, op.regions.empty() ? &op : nullptr);
  }
}

Mask Masks::derive(const ir::Op& op) {
  switch (op.code) {
    case OpCode::constant: return inequality(Linear::number(op.bits != 0 ? 0 : 1), {});
    case OpCode::check_elements: return of(op.operands[2]);
    case OpCode::bit_not: return negation(of(op.operands[0]));
    case OpCode::bit_and:
    case OpCode::bit_or: return combine(op.code, of(op.operands[0]), of(op.operands[1]));
    default: break;
  }
  if (ir::is_rearrangement(op.code)) return rearranged(of(op.operands[0]), op);
  return ir::is_comparison(op.code) && ir::is_integer(function_.type(op.operands[0]).dtype) ? compare(op) : -1;
}

Mask Masks::compare(const ir::Op& op) {
  const Shape& shape = function_.type(op.result()).shape;
  const bool is_order = op.code == OpCode::less || op.code == OpCode::less_equal;
  const auto &a = forms_.of(op.operands[0]), &b = forms_.of(op.operands[1]);
  if (is_order && a && b) return inequality(*a - *b + Linear::number(op.code == OpCode::less ? 1 : 0), shape);
  // Two of the four comparisons are written as the others' negations, so that a test and its opposite are related.
  Formula formula = operation(is_order ? OpCode::less_equal : OpCode::equal, shape, {}, {});
  formula.values = op.operands;
  if (op.code == OpCode::less) std::swap(formula.values[0], formula.values[1]);
  const bool is_negated = formula.code != op.code;
  const Mask mask = add(std::move(formula));
  return is_negated ? negation(mask) : mask;
}

Mask Masks::add(Formula formula, ir::Value origin) {
  formula.shape = without_rank_if_uniform(formula.shape);
  std::string key{static_cast<char>(formula.kind), static_cast<char>(formula.code), static_cast<char>(formula.axis)};
  const auto append_all = [&](const auto& numbers) {
    for (const i64 number : numbers) append_bytes(key, number);
    key += ';';
  };
  append_bytes(key, origin);
  append_all(formula.shape), append_all(formula.order), append_all(formula.values), append_all(formula.parts);
  for (const Shape& shape : formula.part_shapes) append_all(shape);
  append_bytes(key, formula.linear.constant);
  for (const auto& [symbol, factor] : formula.linear.terms) append_bytes(key, symbol), append_bytes(key, factor);
  if (const auto found = by_key_.find(key); found != by_key_.end()) return found->second;

  for (const ir::Value value : formula.values) formula.depth = std::max(formula.depth, depths_[value]);
  for (const auto& term : formula.linear.terms) formula.depth = std::max(formula.depth, depth_of(term.first));
  formula.is_known = formula.kind != Kind::unknown;
  for (const Mask part : formula.parts) {
    formula.depth = std::max(formula.depth, formulas_[part].depth);
    formula.height = std::max(formula.height, formulas_[part].height + 1);
    formula.is_known = formula.is_known && formulas_[part].is_known;
  }
  const auto is_always_true = [&](Mask part) { return formulas_[part].is_always_true; };
  if (formula.kind == Kind::inequality) {
    formula.is_always_true = forms_.holds(formula.linear, formula.shape);
  } else if (!formula.parts.empty() && formula.code != OpCode::bit_not) {
    formula.is_always_true = formula.code == OpCode::bit_or ? std::ranges::any_of(formula.parts, is_always_true)
                                                            : std::ranges::all_of(formula.parts, is_always_true);
  }
  if (formula.height > max_formula_height) {
    formula.kind = Kind::unknown, formula.code = OpCode::constant, formula.is_known = false;
    formula.parts = {}, formula.height = 0;
  }
  formulas_.push_back(std::move(formula));
  return by_key_[key] = count_of(formulas_) - 1;
}

Mask Masks::inequality(const Linear& linear, const Shape& tile) {
  Formula formula;
  formula.linear = linear;
  Axes varying = 0;
  for (int axis = 0; axis < tile.rank(); ++axis) {
    if (tile[axis] == 1) formula.linear.terms.erase(coordinate(axis));
    if (formula.linear.factor_of(coordinate(axis)) != 0) varying |= 1U << axis;
  }
  formula.shape = along(varying, tile);
  return add(std::move(formula));
}

Linear Masks::element_of(const ir::Op& load, int axis) const {
  if (load.operands.empty()) return Linear::of(coordinate(axis));
  const i64 unit = load.addressing == Addressing::element ? 1 : function_.type(load.result()).shape[axis];
  return Linear::of(coordinate(axis)) + forms_.of(load.operands[axis]).value() * unit;
}

Mask Masks::inside(const ir::Op& load, int axis) {
  const Shape& tile = function_.type(load.result()).shape;
  const Linear element = element_of(load, axis);
  const Mask mask = before_the_end(load, axis, element, tile);
  return load.addressing == Addressing::element ? both(mask, inequality(element * -1, tile)) : mask;
}

Mask Masks::before_the_end(const ir::Op& load, int axis, const Linear& element, const Shape& tile) {
  const bool is_by_element = load.addressing == Addressing::element;
  const auto below = [&](const Linear& index, const Linear& end) {
    return inequality(index - end + Linear::number(1), tile);
  };
  // `load_like` has its output's extents.
  const int tensor = load.piece_of >= 0 ? load.piece_of : load.parameter;
  const ir::Parameter& parameter = function_.parameters[tensor];
  const bool is_ragged = axis == parameter.ragged_axis;
  const i64 piece = parameter.is_split_along(axis) && !is_ragged ? parameter.piece[axis] : 0;
  Mask mask = below(element + Linear::of(position_in_grid(axis)) * piece,
                    Linear::of(is_ragged ? piece_length(tensor, axis) : tensor_extent(tensor, axis)));
  if (piece > 0 && (is_by_element || piece % tile[axis] != 0)) mask = both(mask, below(element, Linear::number(piece)));
  return mask;
}

Mask Masks::throughout(const Shape& shape) {
  Linear linear = Linear::number(-ir::max_tile_elements);
  for (int axis = 0; axis < shape.rank(); ++axis) linear.terms[coordinate(axis)] = 1;
  return inequality(linear, shape);
}

Mask Masks::unknown(ir::Value origin, const Shape& shape, int depth) {
  Formula formula;
  formula.kind = Kind::unknown;
  formula.shape = shape;
  formula.depth = depth;
  return add(std::move(formula), origin);
}

Mask Masks::negation(Mask mask) {
  const Formula formula = formulas_[mask];
  if (formula.kind == Kind::inequality) return inequality(Linear::number(1) - formula.linear, formula.shape);
  if (formula.code == OpCode::bit_not) return formula.parts[0];
  if (is_logical(formula.code) && formula.height <= max_proof_height) {
    const Mask first = negation(formula.parts[0]), second = negation(formula.parts[1]);
    return formula.code == OpCode::bit_and ? either(first, second) : both(first, second);
  }
  return add(operation(OpCode::bit_not, formula.shape, {mask}, {formula.shape}));
}

Mask Masks::combine(OpCode code, Mask a, Mask b) {
  if (a == b) return a;
  const Shape shape = common_shape(formulas_[a].shape, formulas_[b].shape);
  return add(operation(code, shape, {std::min(a, b), std::max(a, b)}, {shape, shape}));
}

bool Masks::picks_one_position(Mask mask, Axes along) const {
  const Formula& formula = formulas_[mask];
  along &= axes(mask);
  if (along == 0 || formula.kind != Kind::operation || formula.height > max_proof_height) return false;
  if (formula.code == OpCode::equal) {
    return std::ranges::any_of(formula.values, [&](ir::Value side) {
      const std::optional<Linear>& form = forms_.of(side);
      return form && has_coordinate(*form, along);
    });
  }
  if (formula.code == OpCode::bit_and)
    return picks_one_position(formula.parts[0], along) || picks_one_position(formula.parts[1], along);
  const bool moves_axes = formula.code == OpCode::reshape || formula.code == OpCode::permute;
  return moves_axes && picks_one_position(formula.parts[0], ~Axes{0});
}

bool Masks::bounds_positions(Mask mask) const {
  const Formula& formula = formulas_[mask];
  if (axes(mask) == 0) return false;
  if (formula.kind == Kind::inequality || formula.height > max_proof_height) return true;
  const auto is_position = [&](ir::Value side) {
    return forms_.of(side) && has_coordinate(*forms_.of(side), ~Axes{0});
  };
  if (formula.code == OpCode::less_equal) return std::ranges::any_of(formula.values, is_position);
  return std::ranges::any_of(formula.parts, [&](Mask part) { return bounds_positions(part); });
}

std::vector<Mask> Masks::factors(Mask mask) {
  std::map<Axes, Mask> by_axes;
  std::vector<Mask> pending{mask}, found;
  while (!pending.empty()) {
    const Mask next = pending.back();
    pending.pop_back();
    if (formulas_[next].code == OpCode::bit_and && formulas_[next].height <= max_proof_height) {
      pending.insert(pending.end(), formulas_[next].parts.begin(), formulas_[next].parts.end());
    } else if (const auto [entry, is_new] = by_axes.emplace(axes(next), next); !is_new) {
      entry->second = both(entry->second, next);
    }
  }
  for (const auto& entry : by_axes) found.push_back(entry.second);
  return found;
}

Mask Masks::rearranged(Mask mask, const ir::Op& op) {
  if (op.code == OpCode::broadcast || axes(mask) == 0) return mask;
  if (const auto found = rearranged_.find({mask, &op}); found != rearranged_.end()) return found->second;
  const Mask result = rearrange_anew(mask, op);
  return rearranged_[{mask, &op}] = result;
}

Mask Masks::rearrange_anew(Mask mask, const ir::Op& op) {
  const Formula formula = formulas_[mask];
  const Shape &from = function_.type(op.operands[0]).shape, &to = function_.type(op.result()).shape;
  const bool moves_axes = op.code == OpCode::permute || op.code == OpCode::reshape;
  if (!moves_axes && along(axes(mask), to) == formula.shape) return mask;
  if (is_logical(formula.code)) {
    const Mask first = rearranged(formula.parts[0], op);
    return combine(formula.code, first, rearranged(formula.parts[1], op));
  }
  if (formula.code == OpCode::bit_not) return negation(rearranged(formula.parts[0], op));
  if (formula.kind == Kind::inequality && ir::is_rearrangement(op.code)) {
    if (const auto linear = forms_.rearranged(formula.linear, op)) return inequality(*linear, to);
  }
  if (formula.kind == Kind::inequality && op.code == OpCode::sort) return inequality(formula.linear, to);
  if (op.code == OpCode::permute) {
    Formula moved = operation(op.code, permuted(formula.shape, op.order), {mask}, {formula.shape});
    moved.order = op.order;
    return add(std::move(moved));
  }
  if (op.code == OpCode::reshape) {
    const auto [before, after] = mixed_with(axes(mask), from, to);
    return add(operation(op.code, along(after, to), {mask}, {along(before, from)}));
  }
  const Shape shape = along(axes(mask), to);
  return formula.is_always_true ? throughout(shape) : unknown(op.result(), shape, depths_[op.result()]);
}

Mask Masks::taken(Mask mask, const ir::Op& op, ir::Value position) {
  if ((axes(mask) >> op.axis & 1) == 0) return mask;
  const Formula formula = formulas_[mask];
  const Shape& to = function_.type(op.result()).shape;
  const Shape shape = along((axes(mask) & ~(1U << op.axis)) | axes_above_one(function_.type(position).shape), to);
  if (formula.is_always_true) return throughout(shape);
  if (is_logical(formula.code) && formula.height <= max_proof_height) {
    const Mask first = taken(formula.parts[0], op, position);
    return combine(formula.code, first, taken(formula.parts[1], op, position));
  }
  if (const auto& form = forms_.of(position); form && formula.kind == Kind::inequality)
    return inequality(formula.linear.with(coordinate(op.axis), *form), to);
  // With one position for all, the mask would have no axis left to take along.
  if (axes_above_one(shape) == 0) return unknown(op.result(), shape, depths_[op.result()]);
  Formula moved = operation(op.code, shape, {mask}, {formula.shape});
  moved.values = {position};
  moved.axis = op.axis;
  return add(std::move(moved));
}

Mask Masks::sorted(Mask mask, const ir::Op& op) {
  const Shape from = formulas_[mask].shape, &to = function_.type(op.result()).shape;
  Formula formula = operation(op.code, along(axes(mask), to), {mask}, {from});
  formula.axis = op.axis;
  return add(std::move(formula));
}

Mask Masks::concatenated(Mask first, Mask second, const ir::Op& op) {
  const Axes varying = axes(first) | axes(second) | 1U << op.axis;
  const auto part_of = [&](ir::Value value) { return along(varying, function_.type(value).shape); };
  Formula formula =
      operation(op.code, part_of(op.result()), {first, second}, {part_of(op.operands[0]), part_of(op.operands[1])});
  formula.axis = op.axis;
  return add(std::move(formula));
}

Mask Masks::somewhere_along(Mask mask, int axis) {
  const Formula formula = formulas_[mask];
  const Shape shape = with_extent(formula.shape, axis, 1);
  if (formula.kind == Kind::inequality) {
    const i64 least_at = formula.linear.factor_of(coordinate(axis)) > 0 ? 0 : formula.shape[axis] - 1;
    return inequality(formula.linear.with(coordinate(axis), Linear::number(least_at)), shape);
  }
  Formula reduced = operation(OpCode::reduce, shape, {mask}, {formula.shape});
  reduced.axis = axis;
  return add(std::move(reduced));
}

Mask Masks::swapped(Mask mask, int axis, int other_axis) {
  Formula formula = formulas_[mask];
  if (formula.shape.rank() == 0) return mask;
  if (is_logical(formula.code) && formula.height <= max_proof_height) {
    const Mask first = swapped(formula.parts[0], axis, other_axis);
    return combine(formula.code, first, swapped(formula.parts[1], axis, other_axis));
  }
  std::swap(formula.shape[axis], formula.shape[other_axis]);
  if (formula.kind != Kind::inequality) return unknown(-1, formula.shape, 0);
  const i128 difference = formula.linear.factor_of(coordinate(other_axis)) - formula.linear.factor_of(coordinate(axis));
  return inequality(formula.linear + (Linear::of(coordinate(axis)) - Linear::of(coordinate(other_axis))) * difference,
                    formula.shape);
}

bool Masks::implies(Mask premise, Mask goal, std::optional<Mask> given) {
  const Formula& wanted = formulas_[goal];
  if (premise == goal || wanted.is_always_true) return true;
  if (wanted.code == OpCode::bit_or && contains(wanted.parts, premise)) return true;
  if (std::max(formulas_[premise].height, wanted.height) > max_proof_height) return false;
  if (const auto found = proofs_.find({premise, goal, given}); found != proofs_.end()) return found->second;
  const bool holds = prove(premise, goal, given);
  return proofs_[{premise, goal, given}] = holds;
}

bool Masks::prove(Mask premise, Mask goal, std::optional<Mask> given) {
  const Formula &known = formulas_[premise], &wanted = formulas_[goal];
  const auto implies_goal = [&](Mask part) { return implies(part, goal, given); };
  const auto is_implied = [&](Mask part) { return implies(premise, part, given); };
  if (wanted.code == OpCode::bit_and) return std::ranges::all_of(wanted.parts, is_implied);
  if (known.code == OpCode::bit_or) return std::ranges::all_of(known.parts, implies_goal);
  if (known.code == OpCode::bit_and && std::ranges::any_of(known.parts, implies_goal)) return true;
  if (wanted.code == OpCode::bit_or) return std::ranges::any_of(wanted.parts, is_implied);
  if (known.kind != wanted.kind) return false;
  if (known.kind == Kind::inequality) {
    const Shape shape = common_shape(known.shape, wanted.shape);
    if (!given) return forms_.follows(known.linear, wanted.linear, shape);
    const Formula& also = formulas_[*given];
    return also.kind == Kind::inequality &&
           forms_.follows(known.linear, wanted.linear - also.linear, common_shape(shape, also.shape));
  }
  const bool is_arranged_alike = known.code == wanted.code && known.code != OpCode::bit_not && !known.parts.empty() &&
                                 known.shape == wanted.shape && known.part_shapes == wanted.part_shapes &&
                                 known.order == wanted.order && known.axis == wanted.axis &&
                                 known.values == wanted.values;
  return is_arranged_alike &&
         std::ranges::equal(known.parts, wanted.parts, [&](Mask a, Mask b) { return implies(a, b); });
}

bool Masks::is_false_only_at_the_end(Mask mask, int axis) const {
  const Formula& formula = formulas_[mask];
  if (formula.is_always_true || (axes(mask) >> axis & 1) == 0) return true;
  if (formula.kind == Kind::inequality) return formula.linear.factor_of(coordinate(axis)) > 0;
  if (formula.code == OpCode::sort) return formula.axis == axis;
  return is_logical(formula.code) && formula.height <= max_proof_height &&
         std::ranges::all_of(formula.parts, [&](Mask part) { return is_false_only_at_the_end(part, axis); });
}

}  // namespace tegula::detail::passes::padding
