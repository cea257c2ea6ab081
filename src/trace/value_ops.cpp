// Traces variables and the operations that compute on tiles.
#include <cmath>

#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"
#include "ir/type_rules.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"
#include "trace/builder.hpp"

namespace tegula::detail::trace {
namespace {

/// `op` has the two factors. The accumulator goes after them, and then any `scales`.
Variable multiply_tiles(const Builder& build, ir::Op op, const std::vector<Value>& scales, const Operand& accumulator,
                        DType result) {
  std::vector<Value>& operands = op.operands;
  Value start = build.read(accumulator, result);
  if (accumulator.is_literal) {
    Shape shape = build.type(operands[0]).shape;
    shape[-1] = build.type(operands[1]).shape[-1];
    start = build.broadcast(start, shape);
  }
  const ir::Type accumulated = build.type(start);
  operands.push_back(start);
  operands.insert(operands.end(), scales.begin(), scales.end());
  // A batch of one is a plain matmul, which tensor cores can take.
  const auto is_lone = [&](Value value) {
    return build.type(value).shape.rank() == 3 && build.type(value).shape[0] == 1;
  };
  if (std::all_of(operands.begin(), operands.end(), is_lone)) {
    for (Value& operand : operands) operand = build.reshape(operand, without_axis(build.type(operand).shape, 0));
  }
  return build.declare(build.reshape(build.tracer().append(op, build.type(operands[2])), accumulated.shape));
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

std::int64_t extent_of(const Shape& tile, int axis, SourceLocation where) {
  return tile[Builder("extent", where).resolve_axis(axis, tile.rank())];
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

Variable approximate(OpCode code, DType dtype, std::initializer_list<Operand> operands, SourceLocation where) {
  const Builder build(ir::info(code).name, where);
  ir::Op op = build.op(code);
  for (const Operand& operand : operands) op.operands.push_back(build.read(operand, dtype));
  build.align(op.operands);
  op.is_approximate = dtype != DType::f64;
  const ir::Type result = build.type(op.operands.back());
  return build.declare(build.tracer().append(std::move(op), result));
}

Variable inline_ptx(std::string_view code, Variable equivalent, std::initializer_list<Variable> operands,
                    SourceLocation where) {
  const Builder build("inline_ptx", where);
  ir::Op op = build.op(OpCode::inline_ptx);
  for (const Variable operand : operands) op.operands.push_back(build.read(operand));
  op.operands.push_back(build.read(equivalent));
  build.align(op.operands);
  op.text = code;
  const ir::Type result = build.type(op.operands.back());
  return build.declare(build.tracer().append(std::move(op), result));
}

Variable convert(OpCode cast_or_bitcast, DType dtype, Variable value, SourceLocation where) {
  const Builder build(ir::info(cast_or_bitcast).name, where);
  const Value source = build.read(value);
  return build.declare(cast_or_bitcast == OpCode::cast ? build.cast(source, dtype) : build.bitcast(source, dtype));
}

Variable full(DType dtype, const Shape& shape, const Operand& value, SourceLocation where) {
  const Builder build(value.is_literal ? "full" : "broadcast_to", where);
  return build.declare(build.broadcast(build.read(value, dtype), shape));
}

/// Both choices are the tile. The condition only says where it exists.
Variable with_edge_of(Variable model, Variable tile, SourceLocation where) {
  const Builder build("ones_like", where);
  const Value value = build.read(tile);
  return build.declare(build.select(build.is_nan(build.widened(build.read(model))), value, value));
}

Variable iota(DType dtype, const Shape& shape, int axis, SourceLocation where) {
  const Builder build("iota", where);
  const Value positions = build.iota(dtype, shape, build.resolve_axis(axis, shape.rank()));
  build.fit(Literal(shape[axis] - 1), dtype);
  return build.declare(positions);
}

Variable arange(DType dtype, Literal begin, Literal end, Literal step, SourceLocation where) {
  const Builder build("arange", where);
  const bool has_floats = ir::is_float(dtype);
  const DType wide = has_floats ? DType::f64 : DType::i64;
  if (!has_floats && !(ir::fit(begin, wide) && ir::fit(end, wide) && ir::fit(step, wide)))
    build.refuse("its bounds and step must be integers that fit in i64; for fractions, write tg::arange<float>");
  const ir::Bits first = build.fit(begin, wide), last = build.fit(end, wide), stride = build.fit(step, wide);
  const auto number = [&](ir::Bits bits) { return ir::float_value(DType::f64, bits); };
  const double count = has_floats ? std::ceil((number(last) - number(first)) / number(stride))
                                  : static_cast<double>(ir::trip_count(static_cast<i64>(first), static_cast<i64>(last),
                                                                       static_cast<i64>(stride)));
  if (!(count >= 1 && count <= ir::max_tile_elements)) {
    build.refuse(text("from {} to {} in steps of {} does not make a tile of 1 to {} elements",
                      ir::describe_number(wide, first), ir::describe_number(wide, last),
                      ir::describe_number(wide, stride), ir::max_tile_elements));
  }
  const auto steps = static_cast<i64>(count) - 1;
  build.fit(begin, dtype);
  build.fit(has_floats ? Literal(number(first) + static_cast<double>(steps) * number(stride))
                       : Literal(static_cast<i64>(first + steps * stride)),
            dtype);
  // Whole numbers need no f64, which many GPUs do slowly. Integers may wrap on the way, and still end in range.
  const auto is_short = [](const Literal& own) { return ir::fit(own, DType::i32).has_value(); };
  const DType working = !has_floats ? (size_of(dtype) == 8 ? dtype : DType::i32)
                        : is_short(begin) && is_short(end) && is_short(step) ? DType::i32
                                                                             : wide;
  const auto in_working = [&](const Literal& own) {
    return build.constant(working, ir::convert(own.dtype, working, own.bits));
  };
  const Value position = build.iota(working, {steps + 1}, 0);
  const Value values =
      working == DType::f64
          ? build.apply(OpCode::fma, {position, in_working(step), in_working(begin)})
          : build.apply(OpCode::add, {build.apply(OpCode::multiply, {position, in_working(step)}), in_working(begin)});
  return build.declare(build.cast(values, dtype));
}

Variable reshape(Variable value, const Shape& shape, SourceLocation where) {
  const Builder build("reshape", where);
  const Value source = build.read(value);
  Shape to = shape;
  if (const auto axis = static_cast<int>(std::ranges::find(to, -1) - to.begin()); axis < to.rank()) {
    to[axis] = 1;
    if (contains(to, -1)) build.refuse(text("{} has -1 more than once", shape));
    ir::check_tile_shape(to, "reshape", where);
    const i64 count = element_count(build.type(source).shape);
    if (count % element_count(to) != 0)
      build.refuse(text("cannot turn {} into {}: {} does not divide {}", build.type(source).shape, shape,
                        element_count(to), count));
    to[axis] = count / element_count(to);
  }
  return build.declare(build.reshape(source, to));
}

Variable expand_dims(Variable value, int axis, SourceLocation where) {
  const Builder build("expand_dims", where);
  const Value source = build.read(value);
  const Shape from = build.type(source).shape;
  return build.declare(build.reshape(source, with_axis(from, build.resolve_axis(axis, from.rank() + 1), 1)));
}

Variable squeeze(Variable value, int axis, SourceLocation where) {
  const Builder build("squeeze", where);
  const Value source = build.read(value);
  const Shape from = build.type(source).shape;
  axis = build.resolve_axis(axis, from.rank());
  if (from[axis] != 1) build.refuse(text("cannot remove axis {} of {}: its extent must be 1", axis, from));
  return build.declare(build.reshape(source, without_axis(from, axis)));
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

Variable extract(Variable value, const Shape& shape, std::span<const Operand> index, SourceLocation where) {
  const Builder build("extract", where);
  ir::Op op = build.op(OpCode::extract, {build.read(value)});
  const ir::Type from = build.type(op.operands[0]);
  ir::check_parts(from.shape, shape, where);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Value position = build.read(index[axis], DType::i64);
    op.operands.push_back(build.check_index(position, build.index(from.shape[axis] / shape[axis]),
                                            text("axis {} of a tile of {} cut into {}", axis, from.shape, shape)));
  }
  return build.declare(build.tracer().append(std::move(op), {from.dtype, shape}));
}

Variable concatenate(Variable first, Variable second, int axis, SourceLocation where) {
  const Builder build("concatenate", where);
  ir::Op op = build.op(OpCode::concatenate, {build.read(first), build.read(second)});
  ir::Type result = build.type(op.operands[0]);
  op.axis = build.resolve_axis(axis, result.shape.rank());
  result.shape[axis] += build.type(op.operands[1]).shape[axis];
  return build.declare(build.tracer().append(std::move(op), result));
}

Variable mma(Variable a, Variable b, const Operand& accumulator, DType result, bool is_approximate,
             SourceLocation where) {
  const Builder build("mma", where);
  ir::Op op = build.op(OpCode::mma, {build.read(a), build.read(b)});
  i64 batch = 0;
  for (const Value operand : op.operands) {
    const Shape shape = build.type(operand).shape;
    if (shape.rank() == 3) batch = std::max(batch, shape[0]);
  }
  for (Value& operand : op.operands) {
    const Shape shape = build.type(operand).shape;
    if (batch > 0 && (shape.rank() == 2 || shape[0] == 1))
      operand = build.broadcast(operand, {batch, shape[-2], shape[-1]});
  }
  op.is_approximate = is_approximate && ir::is_8_bit_float(build.type(op.operands[0]).dtype);
  return multiply_tiles(build, std::move(op), {}, accumulator, result);
}

Variable mma_scaled(Variable a, Variable a_scales, Variable b, Variable b_scales, const Operand& accumulator,
                    SourceLocation where) {
  const Builder build("mma_scaled", where);
  const ir::Op op = build.op(OpCode::mma_scaled, {build.read(a), build.read(b)});
  return multiply_tiles(build, op, {build.read(a_scales), build.read(b_scales)}, accumulator, DType::f32);
}

Variable pack(Variable value, SourceLocation where) {
  const Builder build("pack", where);
  const Value source = build.read(value);
  auto [dtype, shape] = build.type(source);
  if (ir::packed_bits(dtype) == 8) return build.declare(build.bitcast(source, DType::u8));
  shape[-1] = divide_up(shape[-1] * ir::packed_bits(dtype), 8);
  return build.declare(build.tracer().append(build.op(OpCode::pack, {source}), {DType::u8, shape}));
}

Variable unpack(DType dtype, Variable bytes, SourceLocation where) {
  const Builder build("unpack", where);
  const Value source = build.read(bytes);
  if (ir::packed_bits(dtype) == 8) return build.declare(build.bitcast(source, dtype));
  Shape shape = build.type(source).shape;
  if (shape[-1] % size_of(dtype) != 0) {
    build.refuse(text("bytes of {} do not make whole elements of {}: the last extent must be a multiple of {}", shape,
                      dtype, size_of(dtype)));
  }
  shape[-1] = shape[-1] * 8 / ir::packed_bits(dtype);
  return build.declare(build.tracer().append(build.op(OpCode::unpack, {source}), {dtype, shape}));
}

}  // namespace tegula::detail::trace
