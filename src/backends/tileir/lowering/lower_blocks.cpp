// Packing, and the block-scaled MMAs of Blackwell. An e2m1 or e8m0 is held as a byte, and takes Tile IR's own type
// only on its way into such an MMA.
#include "backends/tileir/lowering/lowering.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::tileir {
namespace {

/// Tile IR packs and unpacks only tiles of one axis.
Value repack(Code code, Value tile, const Type& result) {
  const Value line = reshape(tile, {element_count(tile.shape())});
  return reshape(tile.builder->apply(code, result.with(Shape{element_count(result.shape)}), {line}), result.shape);
}

Value join_nibbles(Value tile) {
  const auto [low, high] = evens_and_odds(reshape(tile, {1, element_count(tile.shape()), 1}));
  return (low & 15) | (high << 4);
}

Value split_nibbles(Value bytes) {
  const Value column = reshape(bytes, {element_count(bytes.shape()), 1}).as_unsigned();
  return concatenate(column & 15, column >> 4, 1);
}

/// The factor as Tile IR's FP4, straight from the bytes that it was unpacked from, so that they can go from memory to
/// the tensor cores as they are. Empty if it has another origin.
Value still_packed(Lowering& lowering, ir::Value factor) {
  const Type type = lowering.type(factor).with(Element::e2m1);
  const ir::Op* op = lowering.uses.definition(factor);
  if (op == nullptr || type.shape != lowering.function.type(factor).shape) return {};
  if (op->code == OpCode::unpack) return repack(Code::unpack, lowering.get(op->operands[0]), type);
  if (op->code != OpCode::reshape && op->code != OpCode::permute) return {};
  const Value source = still_packed(lowering, op->operands[0]);
  if (!source) return {};
  if (op->code == OpCode::reshape) return reshape(source, type.shape);
  return lowering.build.apply(Code::permute, type, {source}, {op->order.begin(), op->order.end()});
}

/// Zero in the elements that overhang along K. A scale needs that too, since it could be NaN there.
Value within_depth(Lowering& lowering, ir::Value operand, int side) {
  const Shape& shape = lowering.function.type(operand).shape;
  return select(lowering.own_elements(shape, shape.rank() - 1 - side), lowering.get(operand), 0);
}

Value native_factor(Lowering& lowering, ir::Value factor, int side) {
  if (lowering.function.type(factor).dtype != DType::e2m1) return within_depth(lowering, factor, side);
  if (const Value packed = still_packed(lowering, factor)) return packed;
  const Value bytes = within_depth(lowering, factor, side);
  return repack(Code::unpack, join_nibbles(bytes), bytes.type().with(Element::e2m1));
}

Value native_scales(Lowering& lowering, ir::Value scales, int side) {
  const Value held = within_depth(lowering, scales, side);
  if (lowering.function.type(scales).dtype == DType::e8m0) return reinterpret(held, Element::e8m0);
  // The language ignores the sign, which the hardware wants clear.
  return reinterpret(reinterpret(held, Element::i8) & 0x7f, Element::e4m3);
}

}  // namespace

Value lower_packing(Lowering& lowering, const ir::Op& op) {
  const Value tile = lowering.get(op.operands[0]);
  const Type type = lowering.type(op.result());
  const bool packs = op.code == OpCode::pack;
  if (lowering.function.type(packs ? op.operands[0] : op.result()).dtype == DType::e2m1)
    return reshape(packs ? join_nibbles(tile) : split_nibbles(tile), type.shape);
  return repack(packs ? Code::pack : Code::unpack, tile, type);
}

Value lower_scaled_mma(Lowering& lowering, const ir::Op& op) {
  const Value sums = lowering.get(op.operands[2]);
  return lowering.build.apply(
      Code::mmaf_scaled, sums.type(),
      {native_factor(lowering, op.operands[0], 0), native_factor(lowering, op.operands[1], 1), sums,
       native_scales(lowering, op.operands[3], 0), native_scales(lowering, op.operands[4], 1)});
}

}  // namespace tegula::detail::tileir
