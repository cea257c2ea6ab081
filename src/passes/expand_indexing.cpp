#include <bit>

#include "ir/evaluate.hpp"
#include "ir/op_writer.hpp"
#include "passes/expand.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes {
namespace {

using ir::OpWriter;
using ir::Value;

Value is_position(OpWriter& write, Value positions, Value index) {
  return write.apply(OpCode::equal,
                     {positions, write.broadcast(write.cast(index, DType::i32), write.type(positions).shape)});
}

/// It starts from the last element, which is what a position out of range takes.
Value take_by_loop(OpWriter& outside, const ir::Op& op) {
  const Shape shape = outside.type(op.result()).shape;
  const i64 last = outside.type(op.operands[0]).shape[op.axis] - 1;
  const auto elements_at = [&](OpWriter& write, Value index) {
    return write.broadcast(write.part(op.operands[0], op.axis, 1, index), shape);
  };
  return outside.loop(
      last, elements_at(outside, outside.constant(DType::i64, last)), [&](OpWriter& write, Value index, Value taken) {
        return write.apply(OpCode::select,
                           {is_position(write, op.operands[1], index), elements_at(write, index), taken});
      });
}

Value count_by_loop(OpWriter& outside, const ir::Op& op) {
  const Shape bins = outside.type(op.result()).shape;
  return outside.loop(bins[0], outside.constant(DType::i32, 0, bins), [&](OpWriter& write, Value bin, Value counts) {
    Value count = write.cast(is_position(write, op.operands[0], bin), DType::i32);
    for (int axis = 0; axis < write.type(count).shape.rank(); ++axis) count = write.reduce(OpCode::add, count, axis);
    return write.apply(OpCode::select, {is_position(write, write.iota(DType::i32, bins, 0), bin),
                                        write.broadcast(write.reshape(count, {}), bins), counts});
  });
}

/// Stone's form of the network, in which every step has the same wiring, so that it can be a loop. A step interleaves
/// the line's halves, which rotates the bits of each position, and may first order the elements that it pairs.
Value sort_by_network(OpWriter& outside, const ir::Op& op) {
  const auto [dtype, shape] = outside.type(op.operands[0]);
  const auto length = static_cast<i64>(std::bit_ceil(static_cast<u64>(shape[op.axis])));
  const int bits = std::countr_zero(static_cast<u64>(length));
  Value keys = op.operands[0];
  if (length > shape[op.axis]) {
    const Shape rest = with_extent(shape, op.axis, length - shape[op.axis]);
    keys = outside.concatenate(keys, outside.constant(dtype, ir::identity_of(OpCode::minimum, dtype), rest), op.axis);
  }
  const Shape half = with_extent(shape, op.axis, length / 2);
  keys = outside.loop(i64{bits} * bits, keys, [&](OpWriter& write, Value step, Value line) {
    // In round r, the pairs differ in bits r to 0 of their places at its last steps. Bit r + 1 is their direction.
    step = write.cast(step, DType::i32);
    const Value round = write.apply(OpCode::divide, step, bits);
    const Value bit = write.apply(OpCode::subtract,
                                  {write.constant(DType::i32, bits - 1), write.apply(OpCode::remainder, step, bits)});
    const Value compares = write.broadcast(write.apply(OpCode::less_equal, {bit, round}), half);
    const Value is_last_round = write.apply(OpCode::equal, round, bits - 1);
    const Value shift = write.apply(
        OpCode::select, {is_last_round, write.constant(DType::i32, bits), write.apply(OpCode::subtract, {round, bit})});
    const Value direction =
        write.apply(OpCode::shift_right, {write.iota(DType::i32, half, op.axis), write.broadcast(shift, half)});
    const Value descends = write.apply(OpCode::equal, write.apply(OpCode::bit_and, direction, 1), 1);
    const Value low = write.part(line, op.axis, length / 2, write.constant(DType::i64, 0));
    const Value high = write.part(line, op.axis, length / 2, write.constant(DType::i64, 1));
    const Value swaps = write.apply(
        OpCode::bit_and, {compares, write.apply(OpCode::bit_xor, {descends, write.apply(OpCode::less, {high, low})})});
    const auto side = [&](Value a, Value b) {
      return write.reshape(write.apply(OpCode::select, {swaps, a, b}), with_axis(half, op.axis + 1, 1));
    };
    return write.reshape(write.concatenate(side(high, low), side(low, high), op.axis + 1), write.type(line).shape);
  });
  const i64 count = outside.type(op.result()).shape[op.axis];
  // Parts must be equal, so the line is first lengthened to a multiple of the count.
  const i64 kept = static_cast<i64>(std::bit_ceil(static_cast<u64>(count)));
  keys = outside.part(keys, op.axis, kept, outside.constant(DType::i64, 0));
  if (kept > count)
    keys =
        outside.concatenate(keys, outside.constant(dtype, 0, with_extent(shape, op.axis, 2 * count - kept)), op.axis);
  return outside.part(keys, op.axis, count, outside.constant(DType::i64, 0));
}

}  // namespace

void expand_indexing(ir::Function& function) {
  ir::replace_ops(function, [](const ir::Op& op, OpWriter& write) -> std::optional<Value> {
    if (op.code == OpCode::take) return take_by_loop(write, op);
    if (op.code == OpCode::bincount) return count_by_loop(write, op);
    return op.code == OpCode::sort ? std::optional(sort_by_network(write, op)) : std::nullopt;
  });
}

}  // namespace tegula::detail::passes
