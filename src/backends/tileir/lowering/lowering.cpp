#include "backends/tileir/lowering/lowering.hpp"

#include "ir/op_table.hpp"

namespace tegula::detail::tileir {

Shape padded(const Shape& shape) {
  Shape result;
  for (const i64 extent : shape) result.push_back(static_cast<i64>(std::bit_ceil(static_cast<u64>(extent))));
  return result;
}

Lowering::Lowering(const ir::Function& lowered, const Specialization& known, cuda::Target card)
    : function(lowered), specialization(known), target(card), uses(lowered), values_(lowered.types.size()) {
  ir::walk(function.body,
           [&](const ir::Op& op) { has_addresses |= ir::is_indexed_access(op.code) && op.parameter < 0; });
}

Element Lowering::held_as(DType dtype) const {
  const bool has_8_bit_floats = target.sm >= 90;
  switch (dtype) {
    case DType::boolean: return Element::i1;
    case DType::e4m3: return has_8_bit_floats ? Element::e4m3 : Element::i8;
    case DType::e5m2: return has_8_bit_floats ? Element::e5m2 : Element::i8;
    case DType::f16: return Element::f16;
    case DType::bf16: return Element::bf16;
    case DType::tf32:
    case DType::f32: return Element::f32;
    case DType::f64: return Element::f64;
    default: return integer_of(8 * size_of(dtype));
  }
}

Type Lowering::type(ir::Value value) const {
  return {held_as(function.type(value).dtype), padded(function.type(value).shape)};
}

Value Lowering::get(ir::Value value) const {
  return values_[value].with_sign(ir::is_signed(function.type(value).dtype));
}

Values Lowering::get(std::span<const ir::Value> list) const {
  Values lowered;
  for (const ir::Value value : list) lowered.push_back(get(value));
  return lowered;
}

void Lowering::bind(std::span<const ir::Value> list, std::span<const Value> lowered) {
  for (std::size_t index = 0; index < list.size(); ++index) bind(list[index], lowered[index]);
}

Value Lowering::input(Input::Kind kind, int parameter, int axis) {
  const Input wanted{kind, parameter, axis};
  if (const auto known = std::ranges::find(inputs, wanted); known != inputs.end())
    return input_values_[known - inputs.begin()];
  inputs.push_back(wanted);
  return input_values_.emplace_back(build.in_prologue([&] { return declare_input(wanted); }));
}

Value Lowering::declare_input(const Input& wanted) {
  using enum Input::Kind;
  if (wanted.kind >= failure_tag || wanted.kind == stride) return build.parameter({Element::i64});
  if (wanted.kind >= failure_claim) return build.parameter({Element::i64, {}, Type::Kind::pointers});
  if (wanted.kind >= grid_extent)
    return assume(build.parameter({specialization.has_few_programs ? Element::i32 : Element::i64}), at_least, 0);
  const DType dtype = function.parameters[wanted.parameter].dtype;
  const int size = size_of(dtype);
  if (wanted.kind == number) {
    const Value word = build.parameter({size == 8 ? Element::i64 : Element::i32});
    return dtype == DType::boolean ? is_unequal(word, 0)
                                   : reinterpret(resize(word, integer_of(8 * size)), held_as(dtype));
  }
  const TensorSpecialization& tensor = specialization.tensors[wanted.parameter];
  if (wanted.kind == address)
    return assume(build.parameter({stored_as(dtype), {}, Type::Kind::pointers}), divisible_by, tensor.alignment);
  const int bytes = wanted.kind == step               ? tensor.alignment
                    : wanted.axis == tensor.unit_axis ? tensor.unit_alignment
                                                      : 1;
  const Value given = build.parameter({tensor.is_small ? Element::i32 : Element::i64});
  return assume(assume(given, at_least, 0), divisible_by, bytes / size);
}

Value Lowering::own_elements(const Shape& shape, int axis) {
  const Shape held = padded(shape);
  return held[axis] == shape[axis] ? build.constant({Element::i1}, 1) : build.iota(held, axis) < shape[axis];
}

Value Lowering::own_elements(const Shape& shape) {
  Value elements = build.constant({Element::i1}, 1);
  for (int axis = 0; axis < shape.rank(); ++axis) elements = elements & own_elements(shape, axis);
  return elements;
}

Reach reach_of(Lowering& lowering, int parameter, int piece_of, int axis) {
  const Value extent = lowering.wide_input(Input::Kind::extent, parameter, axis);
  const i64 piece = piece_of >= 0 ? lowering.function.parameters[piece_of].piece[axis] : whole;
  if (piece == whole) return {lowering.build.index(0), extent};
  const Value start = lowering.position[axis] * piece;
  return {start, minimum(extent - start, piece)};
}

}  // namespace tegula::detail::tileir
