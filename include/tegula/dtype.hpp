// Element types: the run-time enumeration, and host classes for the floating-point formats that C++ lacks.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace tegula {

enum class DType : std::uint8_t {
  boolean,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  e4m3,
  e5m2,
  e2m1,
  e8m0,
  f16,
  bf16,
  tf32,
  f32,
  f64
};

std::string_view name_of(DType dtype);
/// Bytes that one element takes in a tensor.
constexpr int size_of(DType dtype) {
  using enum DType;
  switch (dtype) {
    case boolean:
    case i8:
    case u8:
    case e4m3:
    case e5m2:
    case e2m1:
    case e8m0: return 1;
    case i16:
    case u16:
    case f16:
    case bf16: return 2;
    case i32:
    case u32:
    case tf32:
    case f32: return 4;
    case i64:
    case u64:
    case f64: return 8;
  }
  name_of(dtype);  // throws
  return 0;
}

namespace detail {

/// A long double holds every other number exactly, so nothing is rounded twice.
std::uint32_t narrow_float_bits(DType dtype, long double value);
float narrow_float_value(DType dtype, std::uint32_t bits);

/// Storage for one number. It has no arithmetic of its own: it converts to float, exactly.
template <DType Format, class Bits>
class NarrowFloat {
 public:
  static constexpr DType dtype = Format;

  constexpr NarrowFloat() = default;
  /// Rounds as `cast` does.
  template <class Number>
  requires std::is_arithmetic_v<Number>
  explicit NarrowFloat(Number value)
      : bits_(static_cast<Bits>(narrow_float_bits(Format, static_cast<long double>(value)))) {}

  static constexpr NarrowFloat from_bits(Bits bits) {
    NarrowFloat number;
    number.bits_ = bits;
    return number;
  }
  constexpr Bits bits() const { return bits_; }
  operator float() const { return narrow_float_value(Format, bits_); }

 private:
  Bits bits_ = 0;
};

template <class T>
inline constexpr bool is_narrow_float = false;
template <DType Format, class Bits>
inline constexpr bool is_narrow_float<NarrowFloat<Format, Bits>> = true;

template <class T>
concept Floating = std::same_as<T, float> || std::same_as<T, double> || is_narrow_float<T>;
template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool> && sizeof(T) <= 8;
template <class T>
concept Element = Floating<T> || Integer<T> || std::same_as<T, bool>;

template <class T>
constexpr DType find_dtype() {
  static_assert(Element<T>, "tegula: this is not an element type; use bool, an integer or a floating-point type");
  if constexpr (is_narrow_float<T>) {
    return T::dtype;
  } else if constexpr (Floating<T>) {
    return sizeof(T) == 4 ? DType::f32 : DType::f64;
  } else if constexpr (Integer<T>) {
    const int widenings = (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4);
    return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? DType::i8 : DType::u8) + widenings);
  } else {
    return DType::boolean;
  }
}

}  // namespace detail

using f16 = detail::NarrowFloat<DType::f16, std::uint16_t>;
using bf16 = detail::NarrowFloat<DType::bf16, std::uint16_t>;
/// Four bytes laid out as a float, of which the low 13 bits are ignored.
using tf32 = detail::NarrowFloat<DType::tf32, std::uint32_t>;
using e4m3 = detail::NarrowFloat<DType::e4m3, std::uint8_t>;
using e5m2 = detail::NarrowFloat<DType::e5m2, std::uint8_t>;
/// FP4, in the low four bits of a byte; the others are ignored. It has no infinity or NaN. `pack` puts two in a byte.
using e2m1 = detail::NarrowFloat<DType::e2m1, std::uint8_t>;
/// A block's scale: a power of two from 2^-127 to 2^127, or NaN. It has no sign, and its least value stands for zero.
using e8m0 = detail::NarrowFloat<DType::e8m0, std::uint8_t>;

template <class T>
inline constexpr DType dtype_of = detail::find_dtype<std::remove_cv_t<T>>();

}  // namespace tegula
