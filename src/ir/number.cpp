#include "ir/number.hpp"

#include <array>
#include <cmath>
#include <cstring>

#include "support/float_environment.hpp"
#include "support/text.hpp"

namespace tegula {
namespace {

struct DTypeInfo {
  std::string_view name;
  int exponent_bits = 0;  // these two are for narrow floats
  int mantissa_bits = 0;
};

const DTypeInfo& info(DType dtype) {
  static constexpr std::array<DTypeInfo, 18> table{{
      {"bool"},
      {"i8"},
      {"i16"},
      {"i32"},
      {"i64"},
      {"u8"},
      {"u16"},
      {"u32"},
      {"u64"},
      {"e4m3", 4, 3},
      {"e5m2", 5, 2},
      {"e2m1", 2, 1},
      {"e8m0", 8, 0},
      {"f16", 5, 10},
      {"bf16", 8, 7},
      {"tf32", 8, 10},
      {"f32"},
      {"f64"},
  }};
  const auto index = static_cast<std::size_t>(dtype);
  if (index >= table.size()) detail::fail("{} is not an element type", index);
  return table[index];
}

/// The fields of a narrow float, with tf32's unused low bits shifted out.
struct Format {
  explicit Format(DType dtype)
      : mantissa_bits(info(dtype).mantissa_bits),
        bias((1 << (info(dtype).exponent_bits - 1)) - 1),
        sign(1U << (info(dtype).exponent_bits + mantissa_bits)),
        unused_bits(dtype == DType::tf32 ? 13 : 0),
        // e4m3 has no infinity, and spends all of the top exponent but one code on finite numbers. e2m1 spends
        // that one too.
        first_special(dtype == DType::e2m1   ? sign
                      : dtype == DType::e4m3 ? sign - 1
                                             : sign - (1U << mantissa_bits)) {}

  int mantissa_bits;
  int bias;
  std::uint32_t sign;
  int unused_bits;
  std::uint32_t first_special;
};

/// The code of a magnitude, as if the exponent had no upper limit.
std::uint32_t rounded_code(const Format& format, double magnitude) {
  magnitude = std::min(magnitude, 0x1p129);  // which overflows every format
  const int exponent = std::max(std::ilogb(magnitude), 1 - format.bias);
  const auto steps = static_cast<std::uint32_t>(std::nearbyint(std::ldexp(magnitude, format.mantissa_bits - exponent)));
  // A normal number's steps include its leading one, which carries into the exponent field.
  return (static_cast<std::uint32_t>(exponent + format.bias - 1) << format.mantissa_bits) + steps;
}

/// A second rounding of the result gives what one of `exact` would.
double rounded_to_odd(long double exact) {
  const auto near = static_cast<double>(exact);
  if (near == exact || std::isnan(near)) return near;
  return std::bit_cast<double>((std::bit_cast<std::uint64_t>(near) - (std::fabs(near) > std::fabs(exact) ? 1 : 0)) | 1);
}

constexpr std::uint32_t e8m0_nan = 0xff;

/// The power of two nearest to the magnitude. A tie goes up, to the even significand 2.
std::uint32_t e8m0_bits(double value) {
  if (std::isnan(value)) return e8m0_nan;
  const double magnitude = std::clamp(std::fabs(value), 0x1p-127, 0x1p127);
  const int exponent = std::ilogb(magnitude);
  return static_cast<std::uint32_t>(exponent + 127 + (magnitude >= std::ldexp(1.5, exponent) ? 1 : 0));
}

}  // namespace

std::string_view name_of(DType dtype) { return info(dtype).name; }

namespace detail {

std::uint32_t narrow_float_bits(DType dtype, long double exact) {
  const DefaultFloatEnvironment arithmetic;
  const double value = rounded_to_odd(exact);
  if (dtype == DType::e8m0) return e8m0_bits(value);
  const Format format(dtype);
  if (std::isnan(value)) return dtype == DType::e2m1 ? 0 : (format.sign - 1) << format.unused_bits;
  const std::uint32_t ceiling = size_of(dtype) == 1 ? format.first_special - 1 : format.first_special;
  const std::uint32_t code = std::min(rounded_code(format, std::fabs(value)), ceiling);
  return (code | (std::signbit(value) ? format.sign : 0)) << format.unused_bits;
}

float narrow_float_value(DType dtype, std::uint32_t bits) {
  if (dtype == DType::bf16) return std::bit_cast<float>(bits << 16);
  if (dtype == DType::tf32) return std::bit_cast<float>(bits >> 13 << 13);
  if (dtype == DType::e8m0) return bits == e8m0_nan ? NAN : std::bit_cast<float>(bits == 0 ? 1U << 22 : bits << 23);
  const Format format(dtype);
  const std::uint32_t code = bits & (format.sign - 1);
  float magnitude = code == format.first_special && dtype != DType::e4m3 ? INFINITY : NAN;
  if (code < format.first_special) {
    const int field = std::max(static_cast<int>(code >> format.mantissa_bits), 1);
    const std::uint32_t steps = code - (static_cast<std::uint32_t>(field - 1) << format.mantissa_bits);
    magnitude = std::ldexp(static_cast<float>(steps), field - format.bias - format.mantissa_bits);
  }
  return (bits & format.sign) != 0 ? -magnitude : magnitude;
}

namespace ir {

i128 lowest_integer(DType dtype) { return is_signed(dtype) ? -highest_integer(dtype) - 1 : 0; }

i128 highest_integer(DType dtype) {
  if (dtype == DType::boolean) return 1;
  return (i128{1} << (8 * size_of(dtype) - (is_signed(dtype) ? 1 : 0))) - 1;
}

int mantissa_bits(DType dtype) {
  return dtype == DType::f64 ? 52 : dtype == DType::f32 ? 23 : Format(dtype).mantissa_bits;
}
int least_exponent(DType dtype) {
  return dtype == DType::f64 ? -1022 : dtype == DType::f32 ? -126 : 1 - Format(dtype).bias;
}

Bits wrap(DType dtype, u64 bits) {
  if (dtype == DType::boolean) return bits & 1;
  const int spare = 64 - 8 * size_of(dtype);
  return is_signed(dtype) ? static_cast<u64>(static_cast<i64>(bits << spare) >> spare) : bits << spare >> spare;
}

double float_value(DType dtype, Bits bits) {
  if (dtype == DType::f64) return std::bit_cast<double>(bits);
  const auto word = static_cast<std::uint32_t>(bits);
  return dtype == DType::f32 ? std::bit_cast<float>(word) : narrow_float_value(dtype, word);
}

Bits float_bits(DType dtype, double value) {
  if (dtype == DType::f64) return std::bit_cast<Bits>(value);
  return dtype == DType::f32 ? std::bit_cast<std::uint32_t>(static_cast<float>(value))
                             : narrow_float_bits(dtype, value);
}

Bits convert(DType from, DType to, Bits bits) {
  if (from == to) return bits;
  if (!is_float(from)) {
    if (to == DType::boolean) return bits != 0 ? 1 : 0;
    if (is_integer(to)) return wrap(to, bits);
    // Going through double would round a 64-bit integer twice.
    const i128 value = integer_value(from, bits);
    if (is_narrow(to)) return narrow_float_bits(to, static_cast<long double>(value));
    return float_bits(to, to == DType::f64 ? static_cast<double>(value) : static_cast<float>(value));
  }
  const double value = float_value(from, bits);
  if (to == DType::boolean) return value != 0 ? 1 : 0;
  if (is_float(to)) return float_bits(to, value);
  if (std::isnan(value)) return 0;
  const auto truncated = static_cast<i128>(std::clamp(value, -0x1p65, 0x1p65));
  return static_cast<Bits>(std::clamp(truncated, lowest_integer(to), highest_integer(to)));
}

std::optional<Bits> fit(const Literal& literal, DType dtype) {
  if (!is_float(dtype)) {
    if (is_float(literal.dtype)) return std::nullopt;
    const Bits bits = convert(literal.dtype, dtype, literal.bits);
    if (integer_value(literal.dtype, literal.bits) != integer_value(dtype, bits)) return std::nullopt;
    return bits;
  }
  const DefaultFloatEnvironment arithmetic;
  const Bits bits = convert(literal.dtype, dtype, literal.bits);
  const double wanted = float_value(DType::f64, convert(literal.dtype, DType::f64, literal.bits));
  if (dtype == DType::e2m1 && std::isnan(wanted)) return std::nullopt;
  if (dtype == DType::e8m0) {  // 0 is the padding of every load
    const bool fits = wanted == 0 || std::isnan(wanted) || (wanted >= 0x1p-127 && wanted <= 0x1p127);
    return fits ? std::optional(bits) : std::nullopt;
  }
  if (size_of(dtype) == 1 && !std::isnan(wanted)) {
    // These conversions saturate, which would hide an overflow.
    const Format format(dtype);
    if (std::isinf(wanted) && dtype == DType::e5m2) return format.first_special | (bits & format.sign);
    if (std::fabs(wanted) > float_value(dtype, format.first_special - 1)) return std::nullopt;
  }
  const double rounded = float_value(dtype, bits);
  if ((std::isinf(rounded) && !std::isinf(wanted)) || (rounded == 0 && wanted != 0)) return std::nullopt;
  return bits;
}

Bits read_element(DType dtype, const void* address) {
  static_assert(std::endian::native == std::endian::little);
  Bits bits = 0;
  std::memcpy(&bits, address, static_cast<std::size_t>(size_of(dtype)));
  return wrap(dtype, bits);
}

void write_element(DType dtype, void* address, Bits bits) {
  std::memcpy(address, &bits, static_cast<std::size_t>(size_of(dtype)));
}

std::string describe_number(DType dtype, Bits bits) {
  if (dtype == DType::boolean) return bits != 0 ? "true" : "false";
  if (is_integer(dtype)) return is_signed(dtype) ? std::to_string(static_cast<i64>(bits)) : std::to_string(bits);
  const double value = float_value(dtype, bits);
  const std::string digits = dtype == DType::f64 ? text("{}", value) : text("{}", static_cast<float>(value));
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

}  // namespace ir
}  // namespace detail
}  // namespace tegula
