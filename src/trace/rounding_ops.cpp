// Traces casts that round in a direction or at random, out of operations that every back end has.
#include <cmath>

#include "trace/builder.hpp"

namespace tegula::detail::trace {
namespace {

using ir::unsigned_of_size;

Value magnitude_of(const Builder& build, Value value) {
  const DType dtype = build.type(value).dtype;
  const Value magnitude = build.apply(OpCode::abs, {value});
  return ir::is_signed(dtype) ? build.cast(magnitude, unsigned_of_size(size_of(dtype))) : magnitude;
}

/// The nearest float is one of the two around `source`. If it is the wrong one, its bits are one step from the right
/// one.
Value round_to_float(const Builder& build, Value source, DType to, Rounding rounding) {
  if (to == DType::e8m0) source = magnitude_of(build, source);
  const DType from = build.type(source).dtype;
  ir::Op cast = build.op(OpCode::cast, {source});
  cast.may_round_twice = true;
  const Value nearest = build.tracer().append(std::move(cast), {to, build.type(source).shape});
  const auto both = [&](Value a, Value b) { return build.apply(OpCode::bit_and, {a, b}); };
  const auto either = [&](Value a, Value b) { return build.apply(OpCode::bit_or, {a, b}); };

  // f64 holds every float exactly, but not every integer: those are compared as integers, unless that would saturate.
  const DType common = ir::is_float(from) ? (from == DType::f64 ? from : DType::f32) : from;
  const Value exact = build.cast(source, common);
  const Value back = build.cast(nearest, common);
  Value above = build.apply(OpCode::less, {exact, back});
  Value below = build.apply(OpCode::less, {back, exact});
  if (!ir::is_float(from)) {
    const Value wide = build.cast(nearest, DType::f64);
    const Value past_highest = build.read(Literal(static_cast<double>(ir::highest_integer(from) + 1)), DType::f64);
    above = either(above, build.apply(OpCode::less_equal, {past_highest, wide}));
    below = either(below, build.apply(OpCode::less, wide, static_cast<double>(ir::lowest_integer(from))));
  }
  const bool has_sign = ir::is_float(from) || ir::is_signed(from);
  const Value negative = has_sign ? build.apply(OpCode::less, exact, 0) : build.constant(DType::boolean, 0);
  const Value positive = build.apply(OpCode::bit_not, {negative});
  Value shrinks = both(positive, above);
  Value grows = both(negative, above);
  if (rounding == Rounding::up) {
    shrinks = both(negative, below);
    grows = both(positive, below);
  } else if (rounding == Rounding::toward_zero) {
    shrinks = either(shrinks, both(negative, below));
    grows = build.constant(DType::boolean, 0);
  }
  if (size_of(to) == 1) {  // these saturate
    const double largest = ir::float_value(to, ir::float_bits(to, INFINITY));
    grows = both(grows, build.apply(OpCode::less, build.apply(OpCode::abs, {nearest}), largest));
  }
  if (to == DType::e8m0) shrinks = both(shrinks, build.apply(OpCode::not_equal, nearest, 0x1p-127));
  const DType bits = unsigned_of_size(size_of(to));
  const Value steps = build.apply(OpCode::subtract, {build.cast(grows, bits), build.cast(shrinks, bits)});
  const Value move = build.apply(OpCode::multiply, steps, to == DType::tf32 ? 1 << 13 : 1);
  return build.bitcast(build.apply(OpCode::add, {build.bitcast(nearest, bits), move}), to);
}

/// The magnitude grows with a chance of the fraction of a step that is dropped, to 24 bits.
Value round_at_random(const Builder& build, Value x, DType to, Value random) {
  const DType from = build.type(x).dtype;
  const int stored = ir::mantissa_bits(from), dropped = ir::is_float(to) ? stored - ir::mantissa_bits(to) : 0;
  if (ir::is_float(to) && dropped <= 0) return x;
  if (ir::is_float(to) && ir::least_exponent(to) == ir::least_exponent(from)) {
    // The formats differ only in their low bits, so a carry out of those rounds up.
    const Value sum =
        build.apply(OpCode::add, {build.bits_of(x), build.apply(OpCode::shift_right, random, 32 - dropped)});
    return build.select(build.is_nan(x), x,
                        build.bitcast(build.apply(OpCode::bit_and, sum, UINT32_MAX << dropped), from));
  }
  const Value size = build.apply(OpCode::abs, {x});
  Value step = build.like(x, 1), per_step = step;
  if (ir::is_float(to)) {
    const int bias = 1 - ir::least_exponent(from);
    const Value field = build.apply(OpCode::shift_right, build.bits_of(size), stored);
    const Value exponent = build.apply(
        OpCode::subtract, build.apply(OpCode::maximum, field, bias + ir::least_exponent(to)), ir::mantissa_bits(to));
    const auto power = [&](Value biased) {
      return build.bitcast(build.apply(OpCode::shift_left, biased, stored), from);
    };
    step = power(exponent);
    per_step = power(build.apply(OpCode::subtract, {build.like(exponent, 2 * bias), exponent}));
  }
  const Value steps = build.apply(OpCode::multiply, {size, per_step}),
              whole_steps = build.apply(OpCode::floor, {steps});
  const Value needed =
      build.apply(OpCode::subtract, {build.like(random, 1 << 24), build.apply(OpCode::shift_right, random, 8)});
  const Value grows = build.apply(OpCode::less_equal, {build.apply(OpCode::multiply, build.cast(needed, from), 0x1p-24),
                                                       build.apply(OpCode::subtract, {steps, whole_steps})});
  const Value rounded =
      build.apply(OpCode::multiply, {build.apply(OpCode::add, {whole_steps, build.cast(grows, from)}), step});
  const Value with_sign =
      build.select(build.apply(OpCode::less, x, 0), build.apply(OpCode::negate, {rounded}), rounded);
  const Value is_ordinary = build.apply(
      OpCode::bit_and, {build.apply(OpCode::not_equal, size, 0), build.apply(OpCode::less, size, INFINITY)});
  return build.select(is_ordinary, with_sign, x);
}

}  // namespace

Variable stochastic_round(DType dtype, Variable value, Variable random_bits, SourceLocation where) {
  const Builder build("stochastic_round", where);
  std::vector operands{build.widened(build.read(value)), build.read(random_bits)};
  build.align(operands);
  return build.declare(build.cast(round_at_random(build, operands[0], dtype, operands[1]), dtype));
}

Variable cast_rounded(DType dtype, Variable value, Rounding rounding, SourceLocation where) {
  const Builder build("cast", where);
  Value source = build.read(value);
  const DType from = build.type(source).dtype;
  if (ir::is_float(from) && ir::is_integer(dtype) && rounding != Rounding::toward_zero) {
    const OpCode code = rounding == Rounding::down ? OpCode::floor
                        : rounding == Rounding::up ? OpCode::ceil
                                                   : OpCode::rint;
    source = build.apply(code, {build.cast(source, from == DType::f64 ? from : DType::f32)});
  }
  const bool is_directed =
      ir::is_float(dtype) && from != dtype && from != DType::boolean && rounding != Rounding::nearest_even;
  return build.declare(is_directed ? round_to_float(build, source, dtype, rounding) : build.cast(source, dtype));
}

}  // namespace tegula::detail::trace
