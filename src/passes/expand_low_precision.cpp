#include <bit>

#include "ir/op_table.hpp"
#include "ir/op_writer.hpp"
#include "passes/expand.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes {
namespace {

using namespace ir;

/// One operand of an mma_scaled. `k_axis` counts from the end.
struct Factor {
  Value numbers, scales;
  int k_axis;
};

/// Repeats each element of a tile like the scales over its block.
Value for_each_number(OpWriter& write, const Factor& factor, Value per_block) {
  const Shape shape = write.type(factor.numbers).shape, blocks = write.type(factor.scales).shape;
  const auto with_block_of = [&](i64 extent) {
    std::vector<i64> extents(blocks.begin(), blocks.end());
    extents.insert(extents.end() + factor.k_axis + 1, extent);
    return Shape(extents);
  };
  const i64 block = shape[factor.k_axis] / blocks[factor.k_axis];
  return write.reshape(write.broadcast(write.reshape(per_block, with_block_of(1)), with_block_of(block)), shape);
}

Value scaled(OpWriter& write, const Factor& factor) {
  Value scales = write.cast(factor.scales, DType::f32);
  if (write.type(factor.scales).dtype == DType::e4m3) scales = write.apply(OpCode::abs, {scales});
  scales = for_each_number(write, factor, scales);
  return write.cast(write.apply(OpCode::multiply, {write.cast(factor.numbers, DType::f32), scales}), DType::bf16);
}

/// Which e8m0 scales could take a number out of bf16's normal range. Those from 2^-110 to 2^112 cannot, even in e5m2.
Value are_extreme(OpWriter& write, const Factor& factor) {
  constexpr Bits least = 127 - 110, greatest = 127 + 112;
  const Value above_least = write.apply(OpCode::subtract, write.bitcast(factor.scales, DType::u8), least);
  return write.apply(OpCode::bit_not, {write.apply(OpCode::less_equal, above_least, greatest - least)});
}

Value any_of(OpWriter& write, Value truths) {
  const Value flat = write.reshape(truths, {element_count(write.type(truths).shape)});
  return write.reshape(write.reduce(OpCode::maximum, flat, 0), {});
}

/// Padding and blocks of zeros have the least scale, so the numbers are looked at too, but only after the scales.
Value leaves_bf16(OpWriter& write, const Factor& factor) {
  const auto scales_a_number = [&](OpWriter& arm) {
    const Value counts = arm.apply(OpCode::not_equal, arm.cast(factor.numbers, DType::f32), 0);
    return any_of(arm, arm.apply(OpCode::bit_and, {counts, for_each_number(arm, factor, are_extreme(arm, factor))}));
  };
  return write.branch(any_of(write, are_extreme(write, factor)), scales_a_number,
                      [](OpWriter& arm) { return arm.constant(DType::boolean, 0); });
}

/// Multiplies each block's numbers as they are, and scales the product.
Value block_by_block(OpWriter& write, const Factor& a, const Factor& b, Value accumulator) {
  const Type result = write.type(accumulator);
  const i64 blocks = write.type(a.scales).shape[-1], block = write.type(a.numbers).shape[-1] / blocks;
  return write.loop(blocks, accumulator, [&](OpWriter& body, Value index, Value total) {
    const auto part = [&](const Factor& factor, Value tile, i64 extent, DType dtype) {
      return body.cast(body.part(tile, body.type(tile).shape.rank() + factor.k_axis, extent, index), dtype);
    };
    const auto times = [&](Value x, Value y) { return body.apply(OpCode::multiply, {x, y}); };
    const auto shrinks = [&](Value scale) { return body.apply(OpCode::less, scale, float_bits(DType::f32, 1)); };
    const std::vector operands{part(a, a.numbers, block, DType::bf16), part(b, b.numbers, block, DType::bf16),
                               body.constant(DType::f32, 0, result.shape)};
    const Value product = body.append(body.op(OpCode::mma, operands), result);
    const Value first = body.broadcast(part(a, a.scales, 1, DType::f32), result.shape),
                second = body.broadcast(part(b, b.scales, 1, DType::f32), result.shape);
    // In these orders, a step leaves f32's range only if the result does.
    const Value term =
        body.apply(OpCode::select, {body.apply(OpCode::bit_xor, {shrinks(first), shrinks(second)}),
                                    times(product, times(first, second)), times(times(product, first), second)});
    return body.apply(OpCode::add, {total, term});
  });
}

std::array<Factor, 2> factors_of(const Op& op) {
  return {Factor{op.operands[0], op.operands[3], -1}, Factor{op.operands[1], op.operands[4], -2}};
}

Value in_bf16(OpWriter& write, const Op& op) {
  const auto [a, b] = factors_of(op);
  const std::vector operands{scaled(write, a), scaled(write, b), op.operands[2]};
  return write.append(write.op(OpCode::mma, operands), write.type(op.result()));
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
    return in_bf16(write, op);
  });
}

void expand_extreme_scales(Function& function) {
  replace_ops(function, [&](const Op& op, OpWriter& write) -> std::optional<Value> {
    if (op.code != OpCode::mma_scaled || function.type(op.operands[3]).dtype != DType::e8m0) return std::nullopt;
    const std::array factors = factors_of(op);
    return write.branch(
        write.apply(OpCode::bit_or, {leaves_bf16(write, factors[0]), leaves_bf16(write, factors[1])}),
        [&](OpWriter& arm) { return block_by_block(arm, factors[0], factors[1], op.operands[2]); },
        [&](OpWriter& arm) { return in_bf16(arm, op); });
  });
}

void expand_packing(Function& function, const IsNative& is_native) {
  replace_ops(function, [&](const Op& op, OpWriter& write) -> std::optional<Value> {
    if (!is_packing(op.code) || (is_native && is_native(op))) return std::nullopt;
    return repacked(write, op);
  });
}

}  // namespace tegula::detail::passes
