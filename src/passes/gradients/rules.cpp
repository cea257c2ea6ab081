// The gradient of each operation's operands, from that of its result.
#include <cmath>

#include "ir/derivatives.hpp"
#include "ir/op_table.hpp"
#include "passes/gradients/reverser.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes::gradients {
namespace {

Value ones_like(Writer& write, Value value) {
  const auto [dtype, shape] = write.type(value);
  return write.constant(dtype, ir::float_bits(dtype, 1), shape);
}

/// Part `which` of `count` along an axis, among zeros. It goes by halves, so that the seams of any two agree.
Value among_zeros(Writer& write, Value part, int axis, i64 which, i64 count) {
  if (count == 1) return part;
  const i64 half = count / 2;
  ir::Type rest = write.type(part);
  rest.shape[axis] *= which < half ? count - half : half;
  const Value zeros = write.zeros(rest);
  return which < half ? write.concatenate(among_zeros(write, part, axis, which, half), zeros, axis)
                      : write.concatenate(zeros, among_zeros(write, part, axis, which - half, count - half), axis);
}

}  // namespace

void Reverser::pull_back(Scope& scope, const Op& op, Adjoint above) {
  Writer& write = scope.write;
  const auto refuse_it = [&](const std::string& reason) { refuse(forward_.function, op.where, reason); };
  if (ir::is_marked(op, ir::GradientMark::Kind::stop)) return send(scope, op.operands.at(1), above);
  if (ir::is_marked(op, ir::GradientMark::Kind::argument))
    refuse_it("a value from inside this custom_vjp is used outside it; return that value, or compute it again");
  const auto holds_bits = [&](Value value) {
    return activity_.varies(value) && !ir::is_float(write.type(value).dtype);
  };
  if (op.code == OpCode::bitcast || ir::is_packing(op.code) ||
      (op.code == OpCode::cast && holds_bits(op.operands[0]))) {
    refuse_it(
        "this makes a float from the bits of one that needs a gradient, as bitcast and directed or stochastic rounding "
        "do; use arithmetic, or give it a rule with tg::custom_vjp");
  }
  if (!op.regions.empty() || (op.code == OpCode::scan && op.combiner != OpCode::add))
    refuse_it("a value from inside a custom_vjp reaches this from outside it; return that value, or compute it again");
  const auto is_varying_factor = [&](Value operand) { return operand != op.operands[2] && activity_.varies(operand); };
  if (op.code == OpCode::mma_scaled && std::ranges::any_of(op.operands, is_varying_factor))
    refuse_it("mma_scaled has no derivative here; give it a rule with tg::custom_vjp");
  if (op.code == OpCode::reduce && op.combiner != OpCode::add && op.combiner != OpCode::multiply)
    return pull_back_extreme(scope, op, above);

  const bool has_indices = op.code == OpCode::take || op.code == OpCode::extract;
  for (int operand = 0; operand < (has_indices ? 1 : count_of(op.operands)); ++operand) {
    if (!activity_.varies(op.operands[operand])) continue;
    const Shape shape = write.type(op.operands[operand]).shape;
    Adjoint own = above;
    switch (op.code) {
      case OpCode::broadcast: own.value = write.sum_to(above.value, shape); break;
      case OpCode::reshape: own.value = of_reshape(write, op, above.value); break;
      case OpCode::permute: own.value = write.permute(above.value, inverse_permutation(op.order)); break;
      case OpCode::extract: own = {of_extract(write, op, above.value), true}; break;
      case OpCode::take: own = {write.sum_to(of_take(write, op, above.value), shape), true}; break;
      case OpCode::concatenate:
        own.value =
            write.slice(above.value, op.axis, operand * write.type(op.operands[0]).shape[op.axis], shape[op.axis]);
        break;
      case OpCode::reduce:
        own.value = write.broadcast(above.value, shape);
        if (op.combiner == OpCode::multiply) own = of_product(write, op, own);
        break;
      case OpCode::scan: {
        Op scan = op;
        scan.operands = {write.flip(above.value, op.axis)};
        own.value = write.flip(write.append(std::move(scan), write.type(above.value)), op.axis);
        break;
      }
      case OpCode::mma:
      case OpCode::mma_scaled: own = operand == 2 ? above : of_mma(write, op, operand, above); break;
      default: own = of_elementwise(write, op, operand, above);
    }
    send(scope, op.operands[operand], own);
  }
}

/// `origin` is a forward value from which the factor follows, if there is one.
Adjoint Reverser::scaled(Writer& write, Adjoint above, Value factor, Value origin) const {
  factor = write.cast(factor, write.type(above.value).dtype);
  const Value product = write.apply(OpCode::multiply, {above.value, factor});
  const auto bits = origin >= 0 ? forward_.uses.constant(origin) : std::nullopt;
  const bool is_plain = bits && std::isnormal(ir::float_value(write.type(origin).dtype, *bits));
  const auto may_be_padding = [&] {
    const auto varies_by_element = [](const Op& op) {
      return op.code == OpCode::iota || ir::info(op.code).family == ir::Family::memory;
    };
    return meets_padding_ && (origin < 0 || forward_.depends_on({origin}, varies_by_element));
  };
  if (is_plain || !(above.has_unused || may_be_padding())) return {product, above.has_unused};
  Value vanishes = write.apply(OpCode::equal, above.value, 0);
  // A sum is not masked if its padding is zero, so an infinite gradient can reach that zero, as under a sqrt.
  if (meets_padding_) vanishes = write.apply(OpCode::bit_or, {vanishes, write.apply(OpCode::equal, factor, 0)});
  return {write.apply(OpCode::select, {vanishes, write.zeros(write.type(product)), product}), above.has_unused};
}

Adjoint Reverser::of_elementwise(Writer& write, const Op& op, int operand, Adjoint above) const {
  const auto times = [&](Adjoint adjoint, int other) {
    return scaled(write, adjoint, primal_(op.operands[other]), op.operands[other]);
  };
  if (op.code == OpCode::multiply || (op.code == OpCode::fma && operand < 2)) return times(above, 1 - operand);
  if (op.code == OpCode::divide) {
    // One division serves a whole row, and the quotient itself need not be computed again.
    const Op* broadcast = forward_.uses.defined_by(op.operands[1], OpCode::broadcast);
    const auto [dtype, shape] = write.type(above.value);
    const Value divisor = write.cast(primal_(broadcast != nullptr ? broadcast->operands[0] : op.operands[1]), dtype);
    Op division = write.op(OpCode::divide, {ones_like(write, divisor), divisor});
    division.is_approximate = op.is_approximate;
    const Value inverse = write.broadcast(write.append(std::move(division), write.type(divisor)), shape);
    Adjoint own = scaled(write, above, inverse, op.operands[1]);
    if (operand == 0) return own;
    own = scaled(write, times(own, 0), inverse, op.operands[1]);
    return {write.apply(OpCode::negate, {own.value}), own.has_unused};
  }
  Op copy = op;
  copy.operands = primal_(op.operands), copy.results = primal_(op.results);
  using enum OpCode;
  const bool chooses = contains(std::array{select, abs, minimum, maximum}, op.code);
  if (chooses || contains(std::array{add, subtract, negate, cast, fma}, op.code))
    return {ir::times_partial(write, copy, operand, above.value).value(), chooses || above.has_unused};
  const std::optional<Value> slope = ir::partial_of(write, copy, operand);
  if (!slope) bug("{} has no derivative", ir::info(op.code).name);
  return scaled(write, above, *slope);
}

/// A reshape and its inverse give the same value back, which reverse_sum_loop must be able to see.
Value Reverser::of_reshape(Writer& write, const Op& op, Value above) {
  const Shape shape = write.type(op.operands[0]).shape;
  const Value source = reshaped_from_.contains(above) ? reshaped_from_.at(above) : above;
  const Value reshaped = write.reshape(source, shape);
  if (reshaped != source) reshaped_from_[reshaped] = source;
  return reshaped;
}

Value Reverser::of_extract(Writer& write, const Op& op, Value above) const {
  const Shape whole_tile = write.type(op.operands[0]).shape, part = write.type(op.result()).shape;
  for (int axis = 0; axis < part.rank(); ++axis) {
    const i64 count = whole_tile[axis] / part[axis];
    const Linear which = forward_.form_of(op.operands[1 + axis]);
    if (count == 1 || which.terms.empty()) {
      above = among_zeros(write, above, axis, static_cast<i64>(std::clamp<i128>(which.constant, 0, count - 1)), count);
      continue;
    }
    const Value position = write.positions(DType::i32, whole_tile, axis);
    const Value chosen =
        write.broadcast(write.cast(primal_(op.operands[1 + axis]), DType::i32), write.type(position).shape);
    above = write.take(above, write.apply(OpCode::remainder, position, part[axis]), axis);
    above =
        write.masked(write.apply(OpCode::equal, {write.apply(OpCode::divide, position, part[axis]), chosen}), above);
  }
  return above;
}

/// Positions that go in even steps along the axis, as a slice's or a flip's, have an inverse.
std::optional<Value> Reverser::of_linear_take(Writer& write, const Op& op, Value position, Value above) const {
  const Shape to = write.type(above).shape;
  const padding::Symbol own = padding::coordinate(op.axis);
  const std::optional<Linear>& form = forward_.forms.of(position);
  const i128 step = form ? form->factor_of(own) : 0;
  if (step == 0) return std::nullopt;
  const Linear distance = (Linear::of(own) - form->with(own, {})) * (step > 0 ? 1 : -1);
  Shape shape = with_extent(to, op.axis, write.type(op.operands[0]).shape[op.axis]);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (distance.factor_of(padding::coordinate(axis)) == 0) shape[axis] = 1;
  }
  const auto stride = static_cast<i64>(std::max(step, -step));
  const Value steps = write.evaluate(primal_(distance), shape);
  const Value source = stride == 1 ? steps : write.apply(OpCode::floor_divide, steps, stride);
  const Value taken = write.take(above, source, op.axis);
  const Interval range = forward_.range_of(distance, shape);
  if (stride == 1 && distance.terms.size() == 1 && range.low >= 0 && range.high < to[op.axis]) return taken;
  const Value is_taken = write.apply(OpCode::equal, write.apply(OpCode::remainder, steps, stride), 0);
  return write.masked(write.both(is_taken, write.is_below(source, write.index(to[op.axis]))), taken);
}

/// The result has the extents of `above` on the other axes.
Value Reverser::of_take(Writer& write, const Op& op, Value above) const {
  if (const auto taken = of_linear_take(write, op, op.operands[1], above)) return *taken;
  const auto [dtype, from] = write.type(above);
  // A roll chooses between two such.
  const Op* broadcast = forward_.uses.defined_by(op.operands[1], OpCode::broadcast);
  const Op* choice =
      forward_.uses.defined_by(broadcast != nullptr ? broadcast->operands[0] : op.operands[1], OpCode::select);
  if (choice != nullptr) {
    const Value is_first = primal_(choice->operands[0]), is_second = write.apply(OpCode::bit_not, {is_first});
    const auto first = of_linear_take(write, op, choice->operands[1], write.masked(is_first, above));
    const auto second = of_linear_take(write, op, choice->operands[2], write.masked(is_second, above));
    if (first && second) return write.apply(OpCode::add, {*first, *second});
  }
  const Shape shape = with_extent(from, op.axis, write.type(op.operands[0]).shape[op.axis]);
  const Value given = write.bitcast(primal_(op.operands[1]), DType::u32);
  const Value position = write.apply(OpCode::minimum, given, shape[op.axis] - 1);
  const auto one_of = [&](Writer& inside, Value which) {
    const auto part = [&](Value tile) { return inside.broadcast(inside.checked_part(tile, op.axis, 1, which), shape); };
    const Value is_source = inside.apply(OpCode::equal, {inside.iota(DType::u32, shape, op.axis), part(position)});
    return inside.masked(is_source, part(above));
  };
  if (from[op.axis] == 1) return one_of(write, write.index(0));
  const Value count = write.index(from[op.axis]);
  return write.repeat(count, write.zeros({dtype, shape}), [&](Writer& inside, Value which, Value sum) {
    return inside.apply(OpCode::add, {sum, one_of(inside, which)});
  });
}

/// Ties share equally. A reduction over several axes is a chain, perhaps with masks between, and is taken as one.
void Reverser::pull_back_extreme(Scope& scope, const Op& op, Adjoint above) const {
  Writer& write = scope.write;
  Value source = op.operands[0];
  std::vector<Value> masks;
  for (;;) {
    const Op* mask = forward_.uses.defined_by(source, OpCode::select);
    const bool is_mask = mask != nullptr && forward_.uses.constant(mask->operands[2]);
    const Op* earlier = forward_.uses.defined_by(is_mask ? mask->operands[1] : source, OpCode::reduce);
    if (earlier == nullptr || !earlier->regions.empty() || earlier->combiner != op.combiner) break;
    if (is_mask) masks.push_back(primal_(mask->operands[0]));
    source = earlier->operands[0];
  }
  const Value x = primal_(source);
  const auto [dtype, shape] = write.type(x);
  const Value is_extreme = write.apply(OpCode::equal, {x, write.broadcast(primal_(op.result()), shape)});
  Value is_hit = write.apply(OpCode::bit_or, {is_extreme, write.apply(OpCode::not_equal, {x, x})});
  for (const Value mask : masks) is_hit = write.both(is_hit, write.broadcast(mask, shape));
  const Value count = write.sum_to(write.cast(is_hit, dtype), write.type(above.value).shape);
  const Value share = write.broadcast(write.apply(OpCode::divide, {above.value, count}), shape);
  send(scope, source, {write.masked(is_hit, share), true});
}

/// The product of the other elements. It is 0 if any of those is.
Adjoint Reverser::of_product(Writer& write, const Op& op, Adjoint above) const {
  const Value x = primal_(op.operands[0]), is_zero = write.apply(OpCode::equal, x, 0);
  const auto total = [&](OpCode combiner, Value value) {
    return write.broadcast(write.reduce(combiner, value, op.axis), write.type(x).shape);
  };
  const Value factors = write.apply(OpCode::select, {is_zero, ones_like(write, x), x});
  const Value zeros = write.cast(is_zero, DType::i32);
  const Value others = write.apply(OpCode::divide, {total(OpCode::multiply, factors), factors});
  return scaled(write, above, write.masked(write.apply(OpCode::equal, {total(OpCode::add, zeros), zeros}), others));
}

/// The gradient is rounded to the operands' type, so that it too goes to the tensor cores.
Adjoint Reverser::of_mma(Writer& write, const Op& op, int operand, Adjoint above) const {
  const Shape a = write.type(op.operands[0]).shape, b = write.type(op.operands[1]).shape;
  const DType own = write.type(op.operands[0]).dtype, dtype = size_of(own) == 1 ? DType::bf16 : own;
  const Value gradient = write.cast(above.value, dtype);
  Value other = write.cast(primal_(op.operands[1 - operand]), dtype);

  const Op* source = forward_.uses.definition(beneath_views(forward_.uses, op.operands[1 - operand]));
  while (source != nullptr && source->code == OpCode::cast)
    source = forward_.uses.definition(beneath_views(forward_.uses, source->operands[0]));
  const bool is_loaded = source != nullptr && ir::info(source->code).family == ir::Family::memory && source->bits == 0;
  if ((above.has_unused || meets_padding_) && !is_loaded) {
    // A row or column that nothing uses may hold NaN.
    const Value is_used = write.apply(OpCode::not_equal, above.value, 0);
    other = write.masked(write.reduce(OpCode::maximum, is_used, a.rank() - 2 + operand), other);
  }
  other = write.transpose(other);
  const Shape tile{a[-2], b[-1], a[-1]};
  return {operand == 0 ? write.product(gradient, other, tile) : write.product(other, gradient, tile), above.has_unused};
}

}  // namespace tegula::detail::passes::gradients
