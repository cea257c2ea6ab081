// Small integer helpers.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <iterator>
#include <vector>

namespace tegula::detail {

using i64 = std::int64_t;
using u64 = std::uint64_t;
__extension__ using i128 = __int128;

/// For a numerator that is not negative and a positive divisor. It cannot overflow.
template <class T>
constexpr T divide_up(T numerator, std::type_identity_t<T> divisor) {
  return numerator / divisor + (numerator % divisor != 0 ? 1 : 0);
}

template <class T>
constexpr T round_up(T number, std::type_identity_t<T> multiple) {
  return divide_up(number, multiple) * multiple;
}

/// The largest power of two that divides `number`, but no more than `limit`, a power of two itself.
constexpr int power_of_two_factor(i64 number, int limit) {
  return 1 << std::countr_zero(static_cast<u64>(number) | static_cast<u64>(limit));
}

constexpr int next_power_of_two(int number) { return static_cast<int>(std::bit_ceil(static_cast<unsigned>(number))); }

/// Below 2^31, `number * multiplier >> shift`, in 64 bits, is the quotient (Granlund and Montgomery, 1994).
struct Reciprocal {
  std::uint32_t multiplier = 1U << 31, shift = 31;

  /// For a divisor that is not positive or not below 2^31, it means nothing.
  static constexpr Reciprocal of(i64 divisor) {
    if (divisor <= 1 || divisor > INT32_MAX) return {};
    const auto bits = 31 + static_cast<std::uint32_t>(std::bit_width(static_cast<u64>(divisor - 1)));
    return {static_cast<std::uint32_t>(divide_up(u64{1} << bits, divisor)), bits};
  }
};

/// A container's size as an int. IR sizes are limited far below its range.
template <class Container>
constexpr int count_of(const Container& items) {
  return static_cast<int>(std::size(items));
}

template <class Container, class Item>
constexpr bool contains(const Container& items, const Item& item) {
  return std::find(std::begin(items), std::end(items), item) != std::end(items);
}

}  // namespace tegula::detail
