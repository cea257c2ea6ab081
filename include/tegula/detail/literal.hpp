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

struct Literal {
  DType dtype = DType::i64;  // boolean, i64, u64 or f64
  std::uint64_t bits = 0;

  constexpr Literal() = default;
  template <Element T>
  constexpr Literal(T number) {
    if constexpr (Floating<T>) {
      dtype = DType::f64;
      bits = std::bit_cast<std::uint64_t>(static_cast<double>(number));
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
