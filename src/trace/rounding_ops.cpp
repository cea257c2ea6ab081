// Traces casts with a rounding direction, out of operations that every back end has.
#include <cmath>

#include "trace/builder.hpp"

namespace tegula::detail::trace {
namespace {

DType unsigned_of_size(int size) {
  return size == 1 ? DType::u8 : size == 2 ? DType::u16 : size == 4 ? DType::u32 : DType::u64;
}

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

}  // namespace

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
