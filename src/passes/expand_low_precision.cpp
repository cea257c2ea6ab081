#include <bit>

#include "ir/op_table.hpp"
#include "ir/op_writer.hpp"
#include "passes/expand.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes {
namespace {

using namespace ir;

/// `k_axis` counts from the end.
Value scaled(OpWriter& write, Value factor, Value scales, int k_axis) {
  const Shape shape = write.type(factor).shape, blocks = write.type(scales).shape;
  const auto with_block_of = [&](i64 extent) {
    std::vector<i64> extents(blocks.begin(), blocks.end());
    extents.insert(extents.end() + k_axis + 1, extent);
    return Shape(extents);
  };
  Value wide = write.cast(scales, DType::f32);
  if (write.type(scales).dtype == DType::e4m3) wide = write.apply(OpCode::abs, {wide});
  wide = write.broadcast(write.reshape(wide, with_block_of(1)), with_block_of(shape[k_axis] / blocks[k_axis]));
  wide = write.reshape(wide, shape);
  return write.cast(write.apply(OpCode::multiply, {write.cast(factor, DType::f32), wide}), DType::bf16);
}

/// The narrower elements are laid out as [wide elements, parts of each].
Value repacked(OpWriter& write, const Op& op) {
  const Type from = write.type(op.operands[0]), to = write.type(op.result());
  const bool splits = packed_bits(from.dtype) > packed_bits(to.dtype);
  const Type& wide = splits ? from : to;
  const int part_bits = packed_bits(splits ? to.dtype : from.dtype);
  const Shape parts{element_count(wide.shape), packed_bits(wide.dtype) / part_bits};
  const DType word =
      std::array{DType::u8, DType::u16, DType::u32, DType::u64}[std::countr_zero<u64>(size_of(wide.dtype))];
  const Value shifts = write.apply(OpCode::multiply, write.iota(word, parts, 1), part_bits);
  const Value mask = write.constant(word, (1U << part_bits) - 1, parts);
  Value bits = write.bitcast(op.operands[0], splits ? word : DType::u8);
  if (splits) {
    bits = write.apply(OpCode::shift_right, {write.broadcast(write.reshape(bits, {parts[0], 1}), parts), shifts});
    bits = write.cast(write.apply(OpCode::bit_and, {bits, mask}), DType::u8);
  } else {
    bits = write.apply(OpCode::bit_and, {write.cast(write.reshape(bits, parts), word), mask});
    Op sum = write.op(OpCode::reduce, {write.apply(OpCode::shift_left, {bits, shifts})});
    sum.axis = 1;
    bits = write.append(std::move(sum), {word, {parts[0], 1}});
  }
  return write.reshape(write.bitcast(bits, to.dtype), to.shape);
}

}  // namespace

void expand_scaled_matmuls(Function& function, const IsNative& is_native) {
  replace_ops(function, [&](const Op& op, OpWriter& write) -> std::optional<Value> {
    if (op.code != OpCode::mma_scaled || (is_native && is_native(op))) return std::nullopt;
    const std::vector operands{scaled(write, op.operands[0], op.operands[3], -1),
                               scaled(write, op.operands[1], op.operands[4], -2), op.operands[2]};
    return write.append(write.op(OpCode::mma, operands), write.type(op.result()));
  });
}

void expand_packing(Function& function, const IsNative& is_native) {
  replace_ops(function, [&](const Op& op, OpWriter& write) -> std::optional<Value> {
    if (!is_packing(op.code) || (is_native && is_native(op))) return std::nullopt;
    return repacked(write, op);
  });
}

}  // namespace tegula::detail::passes
