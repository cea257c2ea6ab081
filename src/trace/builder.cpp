#include "trace/builder.hpp"

#include "ir/op_table.hpp"
#include "ir/type_rules.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::trace {
namespace {

Shape with_leading_ones(const Shape& shape, int rank) {
  Shape padded = filled_shape(rank - shape.rank(), 1);
  for (const i64 extent : shape) padded.push_back(extent);
  return padded;
}

std::optional<Shape> broadcast_shapes(const Shape& first, const Shape& second) {
  const int rank = std::max(first.rank(), second.rank());
  Shape result = with_leading_ones(first, rank);
  const Shape other = with_leading_ones(second, rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (result[axis] != other[axis] && result[axis] != 1 && other[axis] != 1) return std::nullopt;
    result[axis] = std::max(result[axis], other[axis]);
  }
  return result;
}

}  // namespace

void Builder::refuse(const std::string& reason) const { fail_at(where_, "{}: {}", operation_, reason); }

int Builder::resolve_axis(int axis, int rank) const {
  if (axis < -rank || axis >= rank) refuse(text("axis {} does not exist at rank {}", axis, rank));
  return axis < 0 ? axis + rank : axis;
}

ir::Bits Builder::fit(const Literal& literal, DType dtype) const {
  if (const auto bits = ir::fit(literal, dtype)) return *bits;
  refuse(text("the number {} does not fit in {}; convert the tile with tg::cast, or use another number",
              ir::describe_number(literal.dtype, literal.bits), dtype));
}

Value Builder::read(const Operand& operand, DType dtype) const {
  return operand.is_literal ? constant(dtype, fit(operand.literal, dtype)) : cast(read(operand.variable), dtype);
}

Value Builder::constant(DType dtype, ir::Bits bits) const {
  ir::Op constant = op(OpCode::constant);
  constant.bits = bits;
  return tracer_.append(std::move(constant), {dtype, {}});
}

Value Builder::cast(Value value, DType dtype) const {
  if (type(value).dtype == dtype) return value;
  return tracer_.append(op(OpCode::cast, {value}), {dtype, type(value).shape});
}

Value Builder::bitcast(Value value, DType dtype) const {
  if (type(value).dtype == dtype) return value;
  return tracer_.append(op(OpCode::bitcast, {value}), {dtype, type(value).shape});
}

Value Builder::reshape(Value value, const Shape& shape) const {
  if (type(value).shape == shape) return value;
  return tracer_.append(op(OpCode::reshape, {value}), {type(value).dtype, shape});
}

Value Builder::broadcast(Value value, const Shape& shape) const {
  const Shape from = type(value).shape;
  if (from == shape) return value;
  ir::check_tile_shape(shape, operation_, where_);
  if (broadcast_shapes(from, shape) != shape) {
    refuse(text("cannot broadcast {} to {}: from the last axis back, extents must be equal or 1", from, shape));
  }
  if (from.rank() > 0) value = reshape(value, with_leading_ones(from, shape.rank()));
  if (type(value).shape == shape) return value;
  return tracer_.append(op(OpCode::broadcast, {value}), {type(value).dtype, shape});
}

void Builder::align(std::vector<Value>& values) const {
  Shape shape;
  for (const Value value : values) {
    const auto common = broadcast_shapes(shape, type(value).shape);
    if (!common) {
      const bool ranks_differ = shape.rank() != type(value).shape.rank();
      refuse(text("cannot broadcast {} with {}: from the last axis back, extents must be equal or 1{}", shape,
                  type(value).shape,
                  ranks_differ ? "; tg::keepdims keeps a reduced axis, and tg::expand_dims adds one" : ""));
    }
    shape = *common;
  }
  for (Value& value : values) value = broadcast(value, shape);
}

Value Builder::iota(DType dtype, const Shape& shape, int axis) const {
  ir::Op iota = op(OpCode::iota);
  iota.axis = axis;
  return tracer_.append(std::move(iota), {dtype, shape});
}

Value Builder::apply(OpCode code, std::vector<Value> operands) const {
  align(operands);
  ir::Type result = type(operands.back());
  if (ir::is_comparison(code)) result.dtype = DType::boolean;
  return tracer_.append(op(code, std::move(operands)), result);
}

Value Builder::reduce(OpCode combiner, Value value, int axis) const {
  ir::Type result = type(value);
  if (result.shape[axis] == 1) return value;
  result.shape[axis] = 1;
  ir::Op reduction = op(OpCode::reduce, {value});
  reduction.combiner = combiner;
  reduction.axis = axis;
  return tracer_.append(std::move(reduction), result);
}

Value Builder::take(Value value, Value position, int axis) const {
  const auto [dtype, from] = type(value);
  const Shape given = type(position).shape;
  const auto shape = broadcast_shapes(with_extent(from, axis, 1), given);
  if (!shape)
    refuse(text("cannot index {} by {} along axis {}: their other extents must be equal or 1", from, given, axis));
  if (from[axis] == 1) return broadcast(value, *shape);
  ir::Op take = op(OpCode::take, {value, broadcast(position, *shape)});
  take.axis = axis;
  return tracer_.append(std::move(take), {dtype, *shape});
}

Value Builder::flip(Value value, int axis) const {
  const Shape shape = type(value).shape;
  const Value position = iota(DType::i32, with_extent(filled_shape(shape.rank(), 1), axis, shape[axis]), axis);
  return take(value, apply(OpCode::subtract, {like(position, shape[axis] - 1), position}), axis);
}

Value Builder::check_elements(Value position, Value count, Value mask, std::string subject) const {
  ir::Op check = op(OpCode::check_elements, {position, count, mask});
  check.check = tracer_.add_check(where_, std::move(subject), ir::CheckKind::element_index);
  return tracer_.append(std::move(check), type(mask));
}

void Builder::check(Value condition, std::string message, ir::CheckKind kind) const {
  ir::Op check = op(OpCode::check, {condition});
  check.check = tracer_.add_check(where_, std::move(message), kind);
  tracer_.append(std::move(check));
}

Value Builder::check_index(Value position, Value count, std::string subject, ir::CheckKind kind) const {
  ir::Op check = op(OpCode::check_index, {position, count});
  check.check = tracer_.add_check(where_, std::move(subject), kind);
  return tracer_.append(std::move(check), {DType::i64, {}});
}

}  // namespace tegula::detail::trace
