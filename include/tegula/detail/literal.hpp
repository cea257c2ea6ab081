// A host number, held without loss until the element type that it must fit is known.
#pragma once

#include <bit>
#include <cstdint>
#include <tegula/dtype.hpp>
#include <tegula/shape.hpp>

namespace tegula::detail {

template <class T>
inline constexpr bool is_host_number = Element<T>;
template <class T>
inline constexpr bool is_host_number<Const<T>> = Element<T>;
template <class T>
concept HostNumber = is_host_number<T>;

constexpr std::uint64_t bits_as_f64(double number) { return std::bit_cast<std::uint64_t>(number); }
/// A processor that is set to flush subnormal numbers would convert one to zero.
constexpr std::uint64_t bits_as_f64(float number) {
  const std::uint64_t bits = std::bit_cast<std::uint32_t>(number);
  if ((bits & 0x7f800000) != 0) return bits_as_f64(static_cast<double>(number));
  return bits_as_f64(static_cast<std::int32_t>(bits & 0x7fffff) * 0x1p-149) | bits >> 31 << 63;
}

struct Literal {
  DType dtype = DType::i64;  // boolean, i64, u64 or f64
  std::uint64_t bits = 0;

  constexpr Literal() = default;
  template <Element T>
  constexpr Literal(T number) {
    if constexpr (Floating<T>) {
      dtype = DType::f64;
      bits = bits_as_f64(number);
    } else if constexpr (std::is_signed_v<T>) {
      bits = static_cast<std::uint64_t>(static_cast<std::int64_t>(number));
    } else {
      dtype = Integer<T> ? DType::u64 : DType::boolean;
      bits = number;
    }
  }
  template <Element T>
  constexpr Literal(Const<T> number) : Literal(number.value()) {}
};

}  // namespace tegula::detail
