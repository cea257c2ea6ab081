// Traces variables and the operations that compute on tiles.
#include "ir/op_table.hpp"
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

/// Reduces axes `first` to `last`, keeping them. Narrow floats are widened once and rounded once.
Value reduce_axes(const Builder& build, OpCode combiner, Value value, int first, int last) {
  const DType dtype = build.type(value).dtype;
  if (ir::is_narrow(dtype)) value = build.cast(value, DType::f32);
  for (int axis = first; axis <= last; ++axis) value = build.reduce(combiner, value, axis);
  return build.cast(value, dtype);
}

}  // namespace

Variable declare(DType dtype, const Operand& value, SourceLocation where) {
  const Builder build("Scalar", where);
  return build.declare(build.read(value, dtype));
}

SourceLocation origin_of(Variable variable) {
  const Tracer* active = Tracer::active();
  return active != nullptr ? active->origin(variable) : SourceLocation{"unknown", 0};
}

void assign(Variable& target, Variable source) {
  const SourceLocation where = origin_of(source);
  Tracer& tracer = Tracer::current(where);
  tracer.write(target, tracer.read(source, where), where);
}

Shape shape_of(Variable variable, SourceLocation where) {
  const Builder build("shape", where);
  return build.type(build.read(variable)).shape;
}

Variable elementwise(OpCode code, DType dtype, std::initializer_list<Operand> operands, SourceLocation where) {
  const Builder build(ir::info(code).name, where);
  std::vector<Value> values;
  for (const Operand& operand : operands) {
    values.push_back(build.read(operand, code == OpCode::select && values.empty() ? DType::boolean : dtype));
  }
  return build.declare(build.apply(code, std::move(values)));
}

Variable convert(OpCode cast_or_bitcast, DType dtype, Variable value, SourceLocation where) {
  const Builder build(ir::info(cast_or_bitcast).name, where);
  const Value source = build.read(value);
  if (build.type(source).dtype == dtype) return build.declare(source);
  return build.declare(build.tracer().append(build.op(cast_or_bitcast, {source}), {dtype, build.type(source).shape}));
}

Variable full(DType dtype, const Shape& shape, const Operand& value, SourceLocation where) {
  const Builder build(value.is_literal ? "full" : "broadcast_to", where);
  return build.declare(build.broadcast(build.read(value, dtype), shape));
}

Variable iota(DType dtype, const Shape& shape, int axis, SourceLocation where) {
  const Builder build("iota", where);
  const Value positions = build.iota(dtype, shape, build.resolve_axis(axis, shape.rank()));
  build.fit(Literal(shape[axis] - 1), dtype);
  return build.declare(positions);
}

Variable reshape(Variable value, const Shape& shape, SourceLocation where) {
  const Builder build("reshape", where);
  return build.declare(build.reshape(build.read(value), shape));
}

Variable expand_dims(Variable value, int axis, SourceLocation where) {
  const Builder build("expand_dims", where);
  const Value source = build.read(value);
  const Shape from = build.type(source).shape;
  std::vector<i64> extents(from.begin(), from.end());
  extents.insert(extents.begin() + build.resolve_axis(axis, from.rank() + 1), 1);
  return build.declare(build.reshape(source, extents));
}

Variable permute(Variable value, const Shape& order, SourceLocation where) {
  const Builder build("permute", where);
  ir::Op op = build.op(OpCode::permute, {build.read(value)});
  const ir::Type from = build.type(op.operands[0]);
  if (!is_permutation(order, from.shape.rank())) {
    build.refuse(text("{} is not an order of the axes of {}: name each of them once", order, from.shape));
  }
  if (std::is_sorted(order.begin(), order.end())) return build.declare(op.operands[0]);
  op.order = order;
  return build.declare(build.tracer().append(std::move(op), {from.dtype, permuted(from.shape, order)}));
}

Variable reduce(OpCode combiner, Variable value, int axis, bool keep_axis, SourceLocation where) {
  const Builder build(reduction_name(combiner), where);
  const Value source = build.read(value);
  const Shape from = build.type(source).shape;
  axis = build.resolve_axis(axis, from.rank());
  const Value reduced = reduce_axes(build, combiner, source, axis, axis);
  return build.declare(keep_axis ? reduced : build.reshape(reduced, without_axis(from, axis)));
}

Variable reduce_all(OpCode combiner, Variable value, SourceLocation where) {
  const Builder build(reduction_name(combiner), where);
  const Value source = build.read(value);
  return build.declare(build.reshape(reduce_axes(build, combiner, source, 0, build.type(source).shape.rank() - 1), {}));
}

Variable mma(Variable a, Variable b, const Operand& accumulator, DType result, SourceLocation where) {
  const Builder build("mma", where);
  const Value left = build.read(a);
  const Value right = build.read(b);
  Value start = build.read(accumulator, result);
  if (accumulator.is_literal) {
    Shape shape = build.type(left).shape;
    shape[-1] = build.type(right).shape[-1];
    start = build.broadcast(start, shape);
  }
  return build.declare(build.tracer().append(build.op(OpCode::mma, {left, right, start}), build.type(start)));
}

}  // namespace tegula::detail::trace
