#include "passes/round_once.hpp"

#include "ir/op_writer.hpp"
#include "passes/intervals.hpp"

namespace tegula::detail::passes {
namespace {

using namespace ir;

bool fits_in_digits(const Interval& range, int digits) {
  return range.low >= -(i128{1} << digits) && range.high <= i128{1} << digits;
}

/// An integer of at most `digits` significant bits, whose last is set if any were lost.
Value integer_rounded_to_odd(OpWriter& write, Value value, int digits) {
  const DType dtype = write.type(value).dtype;
  const Bits lost = (Bits{1} << (8 * size_of(dtype) - digits)) - 1;
  const Value carried = write.apply(OpCode::add, write.apply(OpCode::bit_and, value, lost), lost);
  const Value odd = write.apply(OpCode::bit_and, write.apply(OpCode::bit_or, {value, carried}), wrap(dtype, ~lost));
  const Value magnitude = is_signed(dtype) ? write.apply(OpCode::abs, {value}) : value;
  return write.apply(OpCode::select, {write.apply(OpCode::less, magnitude, Bits{1} << digits), value, odd});
}

Value f32_rounded_to_odd(OpWriter& write, Value wide) {
  const Value nearest = write.cast(wide, DType::f32);
  const Value back = write.cast(nearest, DType::f64);
  const Value has_grown =
      write.apply(OpCode::less, {write.apply(OpCode::abs, {wide}), write.apply(OpCode::abs, {back})});
  const Value is_inexact = write.apply(OpCode::not_equal, {wide, back});
  const Value truncated =
      write.apply(OpCode::subtract, {write.bitcast(nearest, DType::u32), write.cast(has_grown, DType::u32)});
  return write.bitcast(write.apply(OpCode::bit_or, {truncated, write.cast(is_inexact, DType::u32)}), DType::f32);
}

}  // namespace

void round_once(Function& function) {
  constexpr int f32_digits = 24, f64_digits = 53;
  Intervals intervals(function, nullptr);
  replace_ops(function, [&](const Op& op, OpWriter& write) -> std::optional<Value> {
    if (op.code != OpCode::assume) intervals.visit(op);
    if (op.code != OpCode::cast || op.may_round_twice) return std::nullopt;
    Value value = op.operands[0];
    const DType from = write.type(value).dtype, to = write.type(op.result()).dtype;
    if (!is_narrow(to)) return std::nullopt;
    if (from == DType::f64) return write.cast(f32_rounded_to_odd(write, value), to);
    // The other narrow floats overflow before f32 drops a digit.
    const bool has_range_of_f32 = to == DType::bf16 || to == DType::tf32 || to == DType::e8m0;
    if (!is_integer(from) || !has_range_of_f32 || fits_in_digits(intervals.of(value), f32_digits)) return std::nullopt;
    if (size_of(from) == 4) return write.cast(integer_rounded_to_odd(write, value, f32_digits), to);
    value = write.cast(integer_rounded_to_odd(write, value, f64_digits), DType::f64);
    return write.cast(f32_rounded_to_odd(write, value), to);
  });
}

}  // namespace tegula::detail::passes
