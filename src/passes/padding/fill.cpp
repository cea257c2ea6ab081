#include "passes/padding/fill.hpp"

#include <cmath>

#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"

namespace tegula::detail::passes::padding {
namespace {

/// Whether finite operands give a finite result, overflow aside.
bool stays_finite(OpCode code) {
  using enum OpCode;
  return contains(std::array{add, subtract, multiply, minimum, maximum, negate, abs, cast, sin, cos, atan, atan2, tanh,
                             asinh, erf, erfc, floor, ceil, rint},
                  code);
}

/// The result, if operand `index` decides it whatever the other is.
std::optional<Fill> absorb(OpCode code, DType dtype, const Fill& own, const Fill& other, int index) {
  if (!own.constant || !other.is_finite) return std::nullopt;
  const bool is_zero = own.is_zero(dtype);
  const bool is_infinite = ir::is_float(dtype) && std::isinf(ir::float_value(dtype, *own.constant));
  switch (code) {
    case OpCode::multiply:
    case OpCode::bit_and: return is_zero ? std::optional(own) : std::nullopt;
    case OpCode::bit_or: return dtype == DType::boolean && !is_zero ? std::optional(own) : std::nullopt;
    case OpCode::shift_left:
    case OpCode::shift_right: return is_zero && index == 0 ? std::optional(own) : std::nullopt;
    case OpCode::divide: return is_zero && index == 0 && !other.is_padding ? std::optional(own) : std::nullopt;
    case OpCode::add: return is_infinite ? std::optional(own) : std::nullopt;
    case OpCode::subtract: return is_infinite && index == 0 ? std::optional(own) : std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace

Fill Fill::of(DType dtype, ir::Bits bits, bool is_padding) {
  return {bits, !ir::is_float(dtype) || std::isfinite(ir::float_value(dtype, bits)), is_padding};
}

bool Fill::is_zero(DType dtype) const {
  const ir::Bits bits = constant.value_or(0);
  return constant && (ir::is_float(dtype) ? ir::float_value(dtype, bits) == 0 : bits == 0);
}

Fill merge(const Fill& a, const Fill& b, DType dtype) {
  const bool is_same = a.constant == b.constant || (a.is_zero(dtype) && b.is_zero(dtype));
  return {is_same ? a.constant : std::nullopt, a.is_finite && b.is_finite, a.is_padding || b.is_padding,
          (a.is_other_data || b.is_other_data) && a.adds_no_padding(dtype) && b.adds_no_padding(dtype)};
}

Fill apply(OpCode code, DType from, DType to, std::span<const Fill> operands) {
  const auto all = [&](auto member) { return std::ranges::all_of(operands, member); };
  const bool is_padding = std::ranges::any_of(operands, &Fill::is_padding);
  if (code == OpCode::select) {
    const Fill& condition = operands[0];
    Fill result = condition.constant ? operands[*condition.constant != 0 ? 1 : 2] : merge(operands[1], operands[2], to);
    result.is_padding = result.is_padding || condition.is_padding;
    return result;
  }
  if (code == OpCode::fma) {
    return apply(OpCode::add, from, to, std::array{apply(OpCode::multiply, from, to, operands.first(2)), operands[2]});
  }
  if (code == OpCode::inline_ptx) return {std::nullopt, false, is_padding};

  const bool are_constant = all([](const Fill& fill) { return fill.constant.has_value(); });
  for (int index = 0; operands.size() == 2 && index < 2; ++index) {
    const auto result = absorb(code, from, operands[index], operands[1 - index], index);
    if (result && (!result->is_padding || !are_constant)) return *result;
  }
  if (are_constant) {
    const std::array<ir::Bits, 3> numbers{operands.front().constant.value(), operands.back().constant.value()};
    return Fill::of(to, ir::evaluate(code, from, to, numbers), is_padding);
  }
  const bool scales = code == OpCode::multiply || (code == OpCode::divide && !operands[1].is_padding);
  const bool is_finite = all(&Fill::is_finite) && (scales || stays_finite(code));
  const bool is_linear = scales || code == OpCode::negate || code == OpCode::cast;
  const bool is_other_data =
      is_linear && is_finite && all([](const Fill& fill) { return !fill.is_padding || fill.is_other_data; });
  return {std::nullopt, is_finite || !ir::is_float(to), is_padding, is_padding && is_other_data};
}

}  // namespace tegula::detail::passes::padding
