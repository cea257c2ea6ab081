// Traces reductions and scans.
#include <cmath>
#include <numeric>

#include "ir/evaluate.hpp"
#include "ir/op_writer.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"
#include "trace/builder.hpp"

namespace tegula::detail::trace {
namespace {

std::string_view reduction_name(OpCode combiner) {
  switch (combiner) {
    case OpCode::add: return "sum";
    case OpCode::multiply: return "prod";
    case OpCode::maximum: return "max";
    default: return "min";
  }
}

std::vector<int> axes_from(int first, int end) {
  std::vector<int> axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

/// Keeps the axes. Narrow floats are widened once and rounded once.
Value reduce_axes(const Builder& build, OpCode combiner, Value value, std::span<const int> axes) {
  const DType dtype = build.type(value).dtype;
  value = build.widened(value);
  for (const int axis : axes) value = build.reduce(combiner, value, axis);
  return build.cast(value, dtype);
}

std::string_view statistic_name(Statistic statistic) {
  return std::array{"mean", "var", "nansum", "nanprod", "nanmax", "nanmin", "nanmean", "nanvar"}.at(
      static_cast<std::size_t>(statistic));
}

/// As integers, floats keep their order once the negative ones' magnitudes are inverted. That is its own inverse.
Value in_order_of_bits(const Builder& build, Value bits) {
  const DType dtype = build.type(bits).dtype;
  const Value sign = build.apply(OpCode::shift_right, bits, 8 * size_of(dtype) - 1);
  return build.apply(OpCode::bit_xor,
                     {bits, build.apply(OpCode::bit_and, sign, static_cast<i64>(ir::highest_integer(dtype)))});
}

/// The identity of the integers' reduction stands for NaN, and is itself the bits of one.
Value extreme_number(const Builder& build, OpCode combiner, Value x, std::span<const int> axes) {
  const DType dtype = build.type(x).dtype, integer = dtype == DType::f64 ? DType::i64 : DType::i32;
  if (!ir::is_float(dtype)) return reduce_axes(build, combiner, x, axes);
  if (build.tracer().is_for_gradients()) {
    const Value numbers = build.select(build.is_nan(x), build.constant(dtype, ir::identity_of(combiner, dtype)), x);
    return build.select(reduce_axes(build, OpCode::minimum, build.is_nan(x), axes), build.like(x, NAN),
                        reduce_axes(build, combiner, numbers, axes));
  }
  const Value keys = build.select(build.is_nan(x), build.constant(integer, ir::identity_of(combiner, integer)),
                                  in_order_of_bits(build, build.bitcast(x, integer)));
  return build.bitcast(in_order_of_bits(build, reduce_axes(build, combiner, keys, axes)), dtype);
}

/// Narrow floats have been widened.
Value compute_statistic(const Builder& build, Statistic statistic, Value x, std::span<const int> axes) {
  if (statistic == Statistic::nanmax) return extreme_number(build, OpCode::maximum, x, axes);
  if (statistic == Statistic::nanmin) return extreme_number(build, OpCode::minimum, x, axes);
  const bool skips_nan = statistic >= Statistic::nansum;
  const auto total = [&](OpCode combiner, Value terms) {
    if (skips_nan) terms = build.select(build.is_nan(x), build.like(terms, combiner == OpCode::add ? 0 : 1), terms);
    return reduce_axes(build, combiner, terms, axes);
  };
  if (statistic == Statistic::nanprod) return total(OpCode::multiply, x);
  const Value sum = total(OpCode::add, x);
  if (statistic == Statistic::nansum) return sum;
  // These ones exist only where `x` does. In a launch with no padding, their sum folds to a constant.
  const Value one = build.constant(DType::i32, 1);
  const Value count = build.cast(total(OpCode::add, build.select(build.is_nan(x), one, one)), build.type(x).dtype);
  const Value mean = build.apply(OpCode::divide, {sum, count});
  if (statistic == Statistic::mean || statistic == Statistic::nanmean) return mean;
  const Value deviation = build.apply(OpCode::subtract, {x, mean});
  return build.apply(OpCode::divide,
                     {total(OpCode::add, build.apply(OpCode::multiply, {deviation, deviation})), count});
}

/// `compute` takes the tile and its axes in order, and keeps those.
template <class Compute>
Variable over_axes(const Builder& build, Variable value, std::span<const int> axes, bool keep_axes, Compute compute) {
  const Value source = build.read(value);
  Shape shape = build.type(source).shape;
  std::vector<int> sorted;
  for (const int axis : axes) sorted.push_back(build.resolve_axis(axis, shape.rank()));
  std::ranges::sort(sorted);
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end())
    build.refuse(text("axis {} is named twice", *twice));
  const Value reduced = compute(source, sorted);
  for (auto axis = sorted.rbegin(); axis != sorted.rend(); ++axis) shape = without_axis(shape, *axis);
  return build.declare(keep_axes ? reduced : build.reshape(reduced, shape));
}

/// The first position at which `find_hits`, which takes the tile and the axes, gives true.
template <class FindHits>
Variable first_hit(const Builder& build, Variable value, const int* axis, bool keep_axis, FindHits find_hits) {
  const Value source = build.read(value);
  const Shape from = build.type(source).shape;
  const int first = axis != nullptr ? build.resolve_axis(*axis, from.rank()) : 0;
  const std::vector<int> axes = axes_from(first, axis != nullptr ? first + 1 : from.rank());
  const Value hit = find_hits(source, axes);
  Value position = build.constant(DType::i32, 0);
  for (const int next : axes) {
    position = build.apply(OpCode::add,
                           {build.apply(OpCode::multiply, position, from[next]), build.iota(DType::i32, from, next)});
  }
  const Value hits = build.apply(OpCode::select, {hit, position, build.constant(DType::i32, INT32_MAX)});
  const Value found = build.cast(reduce_axes(build, OpCode::minimum, hits, axes), DType::i64);
  if (axis == nullptr) return build.declare(build.reshape(found, {}));
  return build.declare(keep_axis ? found : build.reshape(found, without_axis(from, first)));
}

}  // namespace

Variable reduce(OpCode combiner, Variable value, std::span<const int> axes, bool keep_axes, SourceLocation where) {
  const Builder build(reduction_name(combiner), where);
  return over_axes(build, value, axes, keep_axes,
                   [&](Value x, std::span<const int> sorted) { return reduce_axes(build, combiner, x, sorted); });
}

Variable reduce(Statistic statistic, Variable value, std::span<const int> axes, bool keep_axes, SourceLocation where) {
  const Builder build(statistic_name(statistic), where);
  return over_axes(build, value, axes, keep_axes, [&](Value x, std::span<const int> sorted) {
    return build.cast(compute_statistic(build, statistic, build.widened(x), sorted), build.type(x).dtype);
  });
}

Variable reduce_all(Statistic statistic, Variable value, SourceLocation where) {
  return reduce(statistic, value, axes_from(0, shape_of(value, where).rank()), false, where);
}

Variable reduce_all(OpCode combiner, Variable value, SourceLocation where) {
  return reduce(combiner, value, axes_from(0, shape_of(value, where).rank()), false, where);
}

Variable find_extreme(OpCode combiner, Variable value, const int* axis, bool keep_axis, SourceLocation where) {
  const Builder build(combiner == OpCode::maximum ? "argmax" : "argmin", where);
  return first_hit(build, value, axis, keep_axis, [&](Value x, std::span<const int> axes) {
    // If there is a NaN the extreme is NaN, which equals nothing, so only the NaNs are hits.
    const Value extreme = reduce_axes(build, combiner, x, axes);
    return build.apply(OpCode::bit_or, {build.apply(OpCode::equal, {x, extreme}), build.is_nan(x)});
  });
}

Variable find_extreme(Statistic extreme, Variable value, const int* axis, bool keep_axis, SourceLocation where) {
  const Builder build(extreme == Statistic::nanmax ? "nanargmax" : "nanargmin", where);
  return first_hit(build, value, axis, keep_axis, [&](Value given, std::span<const int> axes) {
    const Value x = build.widened(given), number = compute_statistic(build, extreme, x, axes);
    return build.apply(OpCode::bit_or, {build.apply(OpCode::equal, {x, number}), build.is_nan(number)});
  });
}

Variable accumulate(OpCode combiner, Variable value, int axis, SourceLocation where) {
  const Builder build(combiner == OpCode::add ? "cumsum" : "cumprod", where);
  const Value source = build.read(value);
  ir::Op scan = build.op(OpCode::scan, {build.widened(source)});
  const ir::Type wide = build.type(scan.operands[0]);
  scan.axis = build.resolve_axis(axis, wide.shape.rank());
  scan.combiner = combiner;
  return build.declare(build.cast(build.tracer().append(std::move(scan), wide), build.type(source).dtype));
}

void combine(Combination how, std::span<Variable> tiles, std::span<const Literal> identities, int axis,
             Combiner combiner, SourceLocation where) {
  const bool reduces = how <= Combination::reduce_keeping_axis;
  const Builder build(reduces ? "reduce" : "scan", where);
  const auto in_direction = [&](Value tile) {
    return how == Combination::reverse_scan ? build.flip(tile, axis) : tile;
  };
  ir::Op op = build.op(reduces ? OpCode::reduce : OpCode::scan);
  std::vector<DType> dtypes;
  for (const Variable tile : tiles) {
    op.operands.push_back(build.read(tile));
    dtypes.push_back(build.type(op.operands.back()).dtype);
  }
  build.align(op.operands);
  const Shape from = build.type(op.operands[0]).shape;
  axis = op.axis = build.resolve_axis(axis, from.rank());
  const Shape shape = reduces ? with_extent(from, axis, 1) : from;
  for (Value& tile : op.operands) tile = in_direction(tile);
  for (std::size_t i = 0; i < identities.size(); ++i) op.operands.push_back(build.read(identities[i], dtypes[i]));
  op.regions.push_back(build.tracer().record_combiner(op, dtypes, combiner));
  for (const DType dtype : dtypes) op.results.push_back(build.tracer().function().new_value({dtype, shape}));
  if (reduces && identities.empty()) {
    // A flag beside each element gives any function an identity.
    ir::combine_only(build.tracer().function(), op, build.broadcast(build.constant(DType::boolean, 1), from));
    for (const Value result : op.results) op.operands.push_back(build.constant(build.type(result).dtype, 0));
  }
  const std::vector<Value> results = op.results;
  build.tracer().append(std::move(op));
  for (std::size_t i = 0; i < tiles.size(); ++i) {
    tiles[i] = build.declare(how == Combination::reduce ? build.reshape(results[i], without_axis(shape, axis))
                                                        : in_direction(results[i]));
  }
}

}  // namespace tegula::detail::trace
