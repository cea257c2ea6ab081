// Correctly rounded division, square root, remainder and fma. The driver's floats only estimate digits, which integers
// then correct, so the results hold however rough the estimates are within Vulkan's bounds.
#include <cmath>

#include "backends/vulkan/spirv/arithmetic.hpp"

namespace tegula::detail::vulkan {
namespace {

int bias_of(DType dtype) { return 1 - ir::least_exponent(dtype); }
Value size_bits(Value x) { return bits_of(x) << 1 >> 1; }
Value infinite_bits(Value x) { return bits_of(x).with_bits(ir::float_bits(x.dtype, INFINITY)); }
Value is_zero(Value x) { return size_bits(x) == 0; }
Value is_finite(Value x) { return size_bits(x) < infinite_bits(x); }
Value signed_of(Value word) { return word.as(word.width() == 32 ? DType::i32 : DType::i64); }

/// Sets the lowest bit if any that it drops was set.
Value shifted_with_sticky(Value word, Value count) {
  return (word >> count) | ((word & ((word.like(1) << count) - 1)) != 0).to(word.dtype);
}

/// Rounds `mantissa` times 2^`exponent`. An inexact mantissa must end in a sticky bit, past the first that is dropped.
Value composed(DType dtype, Value mantissa, Value exponent) {
  const int width = mantissa.width(), kept = ir::mantissa_bits(dtype), dropped = width - 1 - kept,
            bias = bias_of(dtype);
  const Value lead = leading_zeros(mantissa) & (width - 1), field = exponent - lead + (width - 1 + bias);
  const Value all = shifted_with_sticky(mantissa << lead, clamped(1 - field, 0, width - 1)), steps = all >> dropped;
  const Value goes_up = (1 << (dropped - 1)) < (all & ((1 << dropped) - 1)) + (steps & 1);
  // The leading one carries into the exponent's field.
  const Value bits = ((clamped(field, 1, 2 * bias + 1) - 1).to(all.dtype) << kept) + steps + goes_up.to(all.dtype);
  return select(mantissa == 0, mantissa, lesser(bits, bits.with_bits(ir::float_bits(dtype, INFINITY)))).as(dtype);
}

/// The integer nearest to a small f32, in the type of `like`.
Value nearest_integer(Value estimate, Value like) {
  return estimate.module->glsl(GLSLstd450RoundEven, DType::f32, {estimate})
      .to(DType::i32)
      .to(signed_of(like).dtype)
      .as(like.dtype);
}

/// From `digits` that are less than 1 away from the true ones, and the rest that they leave.
Value with_sticky(Value digits, Value rest) {
  return (digits - (signed_of(rest) < 0).to(digits.dtype)) << 1 | (rest != 0).to(digits.dtype);
}

Value divide_exactly(Value a, Value b) {
  const bool is_single = a.dtype == DType::f32;
  const int steps = is_single ? 2 : 3, each = is_single ? 13 : 18;
  const Parts dividend = parts_of(a), divisor = parts_of(b);
  const Value inverse = (1 << each) / (divisor.mantissa | is_zero(b).to(divisor.mantissa.dtype)).to(DType::f32);
  Value rest = select(is_zero(b), divisor.mantissa, dividend.mantissa), digits = rest.like(0);
  // The rest stays below the divisor, so it does not matter that the terms wrap.
  for (int step = 0; step < steps; ++step) {
    const Value digit = nearest_integer(signed_of(rest).to(DType::f32) * inverse, rest);
    digits = (digits << each) + digit, rest = (rest << each) - digit * divisor.mantissa;
  }
  const Value usual =
      composed(a.dtype, with_sticky(digits, rest), dividend.exponent - divisor.exponent - (steps * each + 1));
  const Value is_huge = is_zero(b) | !is_finite(a), is_tiny = is_zero(a) | !is_finite(b);
  const Value size = select(is_huge, a.like(INFINITY), select(is_tiny, a.like(0), usual));
  return select(is_nan(a) | is_nan(b) | (is_huge & is_tiny), a.like(NAN), times_sign(times_sign(size, a), b));
}

Value root_exactly(Value x) {
  const int kept = ir::mantissa_bits(x.dtype);
  const Parts parts = parts_of(x);
  const Value power = parts.exponent + kept, square = parts.mantissa << (power & 1);
  const Value rough = greater(square.to(DType::f32) * std::ldexp(1, -kept), x.module->u32(0).as(DType::f32).like(1));
  const Value inverse = x.module->glsl(GLSLstd450InverseSqrt, DType::f32, {rough});
  int places = 18;
  Value digits = nearest_integer(rough * inverse * (1 << places), square);
  const auto rest = [&] {
    return (2 * places < kept ? square >> (kept - 2 * places) : square << (2 * places - kept)) - digits * digits;
  };
  while (places < kept + 2) {
    const int more = std::min(14, kept + 2 - places);
    digits = (digits << more) +
             nearest_integer(signed_of(rest()).to(DType::f32) * inverse * std::ldexp(1, more - places - 1), square);
    places += more;
  }
  const Value usual = composed(x.dtype, with_sticky(digits, rest()), (power >> 1) - (places + 1));
  return select(is_zero(x), x, select(has_sign(x), x.like(NAN), select(is_finite(x), usual, x)));
}

Value remainder_exactly(Value a, Value b) {
  Module& module = *a.module;
  const Parts dividend = parts_of(a), divisor = parts_of(b);
  const Value modulus = greater(divisor.mantissa, divisor.mantissa.like(1));
  const Local rest = module.local(dividend.mantissa), left = module.local(dividend.exponent - divisor.exponent);
  module.loop(
      [&] {
        const Value count = clamped(left.get(), 0, a.width() - 1 - ir::mantissa_bits(a.dtype));
        rest.set(module.compute(spv::OpUMod, modulus.dtype, {(rest.get() << count).id, modulus.id}));
        left.set(left.get() - count);
        module.leave_if(left.get() <= 0);
      },
      1);
  const Value usual =
      select(size_bits(a) < size_bits(b), a, times_sign(composed(a.dtype, rest.get(), divisor.exponent), a));
  return select(is_zero(b) | is_nan(b) | !is_finite(a), a.like(NAN), usual);
}

/// The product is exact in f64. Rounding the sum to odd then lets a second rounding give what one would.
Value fma_in_f64(Value a, Value b, Value c) {
  const Value product = a.to(DType::f64) * b.to(DType::f64), term = c.to(DType::f64), sum = product + term;
  const Value part = sum - product, lost = (product - (sum - part)) + (term - part);
  const Value odd = (bits_of(sum) - (has_sign(lost) ^ has_sign(sum)).to(DType::u64)) | 1;
  return select(0 < magnitude(lost), odd.as(DType::f64), sum).to(DType::f32);
}

/// The low and the high half of 128 bits.
using Wide = std::array<Value, 2>;

Wide select_wide(Value condition, const Wide& a, const Wide& b) {
  return {select(condition, a[0], b[0]), select(condition, a[1], b[1])};
}
Wide negated_if(Value condition, const Wide& a) {
  return select_wide(condition, {-a[0], (!a[1]) + (a[0] == 0).to(DType::u64)}, a);
}

Wide shifted_with_sticky(const Wide& a, Value distance) {
  const Value count = clamped(distance, 0, 127), within = count & 63;
  const auto [low, high] = select_wide(count < 64, a, {a[1] | (a[0] != 0).to(DType::u64), a[1].like(0)});
  return {shifted_with_sticky(low, within) | (high << 1 << (63 - within)), high >> within};
}

Value fma_in_integers(Value a, Value b, Value c) {
  const Parts left = parts_of(a), right = parts_of(b), term = parts_of(c);
  // Both are placed just below bit 126, which leaves room for a carry and a sign.
  const Value of_product = left.exponent + right.exponent - 20,
              of_term = select(is_zero(c), of_product, term.exponent - 73);
  const Value exponent = greater(of_product, of_term), is_negative = has_sign(a) ^ has_sign(b);
  const Wide x = negated_if(
      is_negative, shifted_with_sticky(wide_product(left.mantissa << 10, right.mantissa << 10), exponent - of_product));
  const Wide y =
      negated_if(has_sign(c), shifted_with_sticky(Wide{term.mantissa.like(0), term.mantissa << 9}, exponent - of_term));
  const Value low_sum = x[0] + y[0], high_sum = x[1] + y[1] + (low_sum < x[0]).to(DType::u64);
  const auto [low, high] = negated_if(has_sign(high_sum), {low_sum, high_sum});
  const Value excess = 64 - leading_zeros(high);
  const Value usual =
      times_sign(composed(DType::f64, shifted_with_sticky(Wide{low, high}, excess)[0], exponent + excess), high_sum);
  const Value factors_are_finite = is_finite(a) & is_finite(b);
  return select(factors_are_finite & !is_finite(c), c,
                select(factors_are_finite & !is_zero(a) & !is_zero(b), usual, a * b + c));
}

}  // namespace

Value magnitude(Value x) { return x.module->glsl(GLSLstd450FAbs, x.dtype, {x}); }
Value is_nan(Value x) { return x.module->compute(spv::OpIsNan, DType::boolean, {x.id}); }
Value has_sign(Value x) { return signed_of(bits_of(x)) < 0; }
Value times_sign(Value x, Value sign) {
  return (bits_of(x) ^ (bits_of(sign) & std::ldexp(1, x.width() - 1))).as(x.dtype);
}

Parts parts_of(Value x) {
  const int kept = ir::mantissa_bits(x.dtype);
  const Value size = size_bits(x), field = greater(size >> kept, size.like(1)), mantissa = size - ((field - 1) << kept);
  const Value lead = leading_zeros(mantissa) - (x.width() - 1 - kept);
  return {mantissa << lead, field.to(DType::i32) - lead - (bias_of(x.dtype) + kept)};
}

std::array<Value, 2> wide_product(Value a, Value b) {
  const Value a_low = a & UINT32_MAX, a_high = a >> 32, b_low = b & UINT32_MAX, b_high = b >> 32;
  const Value middle = a_high * b_low + (a_low * b_low >> 32), other = a_low * b_high + (middle & UINT32_MAX);
  return {a * b, a_high * b_high + (middle >> 32) + (other >> 32)};
}

Value exact_quotient(Value a, Value b) {
  return a.module->call("divide", {a, b}, [](const Values& x) { return divide_exactly(x[0], x[1]); });
}

Value exact_root(Value x) {
  return x.module->call("sqrt", {x}, [](const Values& own) { return root_exactly(own[0]); });
}

Value exact_remainder(Value a, Value b) {
  return a.module->call("fmod", {a, b}, [](const Values& x) { return remainder_exactly(x[0], x[1]); });
}

Value exact_fma(Value a, Value b, Value c) {
  Module& module = *a.module;
  if (module.device.controls(a.dtype).is_fused) return module.glsl(GLSLstd450Fma, a.dtype, {a, b, c});
  return module.call("fma", {a, b, c}, [](const Values& x) {
    return (x[0].dtype == DType::f32 ? fma_in_f64 : fma_in_integers)(x[0], x[1], x[2]);
  });
}

}  // namespace tegula::detail::vulkan
