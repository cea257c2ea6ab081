// Single numbers of any element type, as bit patterns: what each type is, and the conversions between them.
#pragma once

#include <optional>
#include <string>
#include <tegula/detail/literal.hpp>

#include "support/integers.hpp"

namespace tegula::detail::ir {

/// A float's own bits, or an integer extended to 64 bits by its signedness. A bool is 0 or 1.
using Bits = u64;

constexpr bool is_signed(DType dtype) { return dtype >= DType::i8 && dtype <= DType::i64; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::i8 && dtype <= DType::u64; }
constexpr bool is_float(DType dtype) { return dtype >= DType::e4m3; }
/// A float with less precision than f32. Its arithmetic is done in f32 and rounded.
constexpr bool is_narrow(DType dtype) { return dtype >= DType::e4m3 && dtype <= DType::tf32; }
constexpr bool is_8_bit_float(DType dtype) { return dtype == DType::e4m3 || dtype == DType::e5m2; }
constexpr DType unsigned_of_size(int bytes) {
  return bytes == 1 ? DType::u8 : bytes == 2 ? DType::u16 : bytes == 4 ? DType::u32 : DType::u64;
}
/// The bits that one element takes when packed.
constexpr int packed_bits(DType dtype) { return dtype == DType::e2m1 ? 4 : 8 * size_of(dtype); }

/// The limits of an integer type, or of bool.
i128 lowest_integer(DType dtype);
i128 highest_integer(DType dtype);

/// The bits of a float's mantissa that are stored, and the exponent of its least normal number.
int mantissa_bits(DType dtype);
int least_exponent(DType dtype);

/// Any integer's low bits as a value of `dtype`.
Bits wrap(DType dtype, u64 bits);
inline i128 integer_value(DType dtype, Bits bits) {
  return is_signed(dtype) ? i128{static_cast<i64>(bits)} : i128{bits};
}

double float_value(DType dtype, Bits bits);
/// Rounds to nearest even. The one-byte types saturate.
Bits float_bits(DType dtype, double value);

/// The `cast` operation.
Bits convert(DType from, DType to, Bits bits);

/// The literal as a value of `dtype`. Floats may round; nothing may overflow or vanish, and a float never becomes an
/// integer.
std::optional<Bits> fit(const Literal& literal, DType dtype);

Bits read_element(DType dtype, const void* address);
void write_element(DType dtype, void* address, Bits bits);

/// The significant digits with which `print` shows a float: enough to tell any two apart.
constexpr int printed_digits(DType dtype) { return dtype == DType::f64 ? 17 : 9; }
std::string describe_number(DType dtype, Bits bits);

}  // namespace tegula::detail::ir
