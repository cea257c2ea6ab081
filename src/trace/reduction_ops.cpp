// Traces reductions and scans.
#include <numeric>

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
  if (ir::is_narrow(dtype)) value = build.cast(value, DType::f32);
  for (const int axis : axes) value = build.reduce(combiner, value, axis);
  return build.cast(value, dtype);
}

}  // namespace

Variable reduce(OpCode combiner, Variable value, std::span<const int> axes, bool keep_axes, SourceLocation where) {
  const Builder build(reduction_name(combiner), where);
  const Value source = build.read(value);
  Shape shape = build.type(source).shape;
  std::vector<int> sorted;
  for (const int axis : axes) sorted.push_back(build.resolve_axis(axis, shape.rank()));
  std::ranges::sort(sorted);
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end())
    build.refuse(text("axis {} is named twice", *twice));
  const Value reduced = reduce_axes(build, combiner, source, sorted);
  for (auto axis = sorted.rbegin(); axis != sorted.rend(); ++axis) shape = without_axis(shape, *axis);
  return build.declare(keep_axes ? reduced : build.reshape(reduced, shape));
}

Variable reduce_all(OpCode combiner, Variable value, SourceLocation where) {
  return reduce(combiner, value, axes_from(0, shape_of(value, where).rank()), false, where);
}

Variable find_extreme(OpCode combiner, Variable value, const int* axis, bool keep_axis, SourceLocation where) {
  const Builder build(combiner == OpCode::maximum ? "argmax" : "argmin", where);
  const Value source = build.read(value);
  const Shape from = build.type(source).shape;
  const int first = axis != nullptr ? build.resolve_axis(*axis, from.rank()) : 0;
  const std::vector<int> axes = axes_from(first, axis != nullptr ? first + 1 : from.rank());
  // If there is a NaN the extreme is NaN, which equals nothing, so only the NaNs are hits.
  const Value extreme = reduce_axes(build, combiner, source, axes);
  const Value hit = build.apply(OpCode::bit_or, {build.apply(OpCode::equal, {source, extreme}),
                                                 build.apply(OpCode::not_equal, {source, source})});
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

Variable cumsum(Variable value, int axis, SourceLocation where) {
  const Builder build("cumsum", where);
  const Value source = build.read(value);
  const auto [dtype, shape] = build.type(source);
  const DType wide = ir::is_narrow(dtype) ? DType::f32 : dtype;
  ir::Op scan = build.op(OpCode::scan, {build.cast(source, wide)});
  scan.axis = build.resolve_axis(axis, shape.rank());
  return build.declare(build.cast(build.tracer().append(std::move(scan), {wide, shape}), dtype));
}

void combine(std::span<Variable> tiles, std::span<const Literal> identities, int axis, Combiner combiner,
             SourceLocation where) {
  const bool reduces = !identities.empty();
  const Builder build(reduces ? "reduce" : "scan", where);
  ir::Op op = build.op(reduces ? OpCode::reduce : OpCode::scan);
  std::vector<DType> dtypes;
  for (const Variable tile : tiles) {
    op.operands.push_back(build.read(tile));
    dtypes.push_back(build.type(op.operands.back()).dtype);
  }
  build.align(op.operands);
  Shape shape = build.type(op.operands[0]).shape;
  axis = op.axis = build.resolve_axis(axis, shape.rank());
  if (reduces) shape[axis] = 1;
  for (std::size_t i = 0; i < identities.size(); ++i) op.operands.push_back(build.read(identities[i], dtypes[i]));
  op.regions.push_back(build.tracer().record_combiner(op, dtypes, combiner));
  for (const DType dtype : dtypes) op.results.push_back(build.tracer().function().new_value({dtype, shape}));
  const std::vector<Value> results = op.results;
  build.tracer().append(std::move(op));
  for (std::size_t i = 0; i < tiles.size(); ++i) {
    tiles[i] = build.declare(reduces ? build.reshape(results[i], without_axis(shape, axis)) : results[i]);
  }
}

}  // namespace tegula::detail::trace
