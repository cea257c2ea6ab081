// Sums that are rounded once, and conversions that fail where an integer output cannot hold the result.
#pragma once

#include <bit>
#include <tegula/kernels/detail/tiling.hpp>
#include <utility>

namespace tegula::kernels::detail {

template <class T>
inline constexpr bool is_integer = std::is_integral_v<T> && !std::is_same_v<T, bool>;

/// A number that no single float holds: the nearest float, and the remainder.
template <class R, int Rank>
struct Unrounded {
  Tile<R, Rank> nearest, rest;
};

/// Knuth's two-sum. The rest is 0 where the sum is not finite.
template <class R, int Rank>
Unrounded<R, Rank> exact_sum(const Tile<R, Rank>& a, const Tile<R, Rank>& b) {
  const auto nearest = a + b;
  const auto from_b = nearest - a;
  const auto rest = (a - (nearest - from_b)) + (b - from_b);
  return {nearest, where(abs(rest) < highest<R>, rest, 0)};
}

/// `high * unit + low`, for a number past the range of R, which is i64 or f64.
template <class R, int Rank>
struct Wide {
  static constexpr R unit = static_cast<R>(std::is_integral_v<R> ? 0x1p32 : 0x1p128);
  Tile<R, Rank> high, low;
};

/// Splits x into a high and a low half, each with room for the sum of very many.
template <class T, int Rank>
auto in_halves(const Tile<T, Rank>& x) {
  using R = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;
  if constexpr (sizeof(T) < 8) {
    return Wide<R, Rank>{zeros<R>(x.shape()), cast<R>(x)};
  } else if constexpr (std::is_integral_v<T>) {
    return Wide<R, Rank>{cast<R>(x >> 32), cast<R>(x & 0xffffffff)};
  } else {
    const auto is_high = abs(x) >= 0x1p896;
    return Wide<R, Rank>{where(is_high, x * (1 / Wide<R, Rank>::unit), 0), where(is_high, 0, x)};
  }
}

/// The same integer, with a low half from 0 up to 2^32.
template <int Rank>
Wide<std::int64_t, Rank> carried(const Wide<std::int64_t, Rank>& x) {
  const auto low = in_halves(x.low);
  return {x.high + low.high, low.low};
}

template <int Rank>
Unrounded<double, Rank> in_doubles(const Wide<std::int64_t, Rank>& x) {
  const auto halves = carried(x);
  return exact_sum(cast<double>(halves.high) * 0x1p32, cast<double>(halves.low));
}

template <class T, int Rank>
Unrounded<double, Rank> in_doubles(const Tile<T, Rank>& x) {
  if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
    return in_doubles(in_halves(x));
  } else {
    return {cast<double>(x), zeros<double>(x.shape())};
  }
}

/// The power of two that brings a magnitude nearest to the range from 1 to 2, among those that are normal numbers.
template <class R, int Rank>
Tile<R, Rank> inverse_power_of_two(const Tile<R, Rank>& magnitude) {
  using Bits = std::conditional_t<sizeof(R) == 4, std::int32_t, std::int64_t>;
  constexpr R least = std::numeric_limits<R>::min();
  const auto exponent = bitcast<Bits>(minimum(maximum(magnitude, least), 1 / least)) & std::bit_cast<Bits>(highest<R>);
  return 1 / bitcast<R>(exponent);
}

/// The greatest magnitude among the finite elements.
template <int Rank>
Scalar<float> greatest_finite(const Tile<float, Rank>& x) {
  return tegula::max(where(isfinite(x), abs(x), 0));
}

template <class Y>
std::string does_not_fit(std::string_view function) {
  return std::string(function) + ": a result does not fit in " + std::string(name_of(dtype_of<Y>)) +
         "; use an output of a wider type";
}

// Each `result_as<Y>` rounds to a float once. To an integer it truncates, and fails the operation if Y cannot hold
// that.

template <class Y, class R, int Rank>
Tile<Y, Rank> result_as(std::string_view function, const Unrounded<R, Rank>& x);

template <class Y, int Rank>
Tile<Y, Rank> result_as(std::string_view function, const Wide<std::int64_t, Rank>& x) {
  if constexpr (is_integer<Y>) {
    using Whole = std::conditional_t<std::is_signed_v<Y>, std::int64_t, std::uint64_t>;
    const auto halves = carried(x);
    const auto whole = cast<Whole>((halves.high << 32) | halves.low);
    assert_that((cast<std::int64_t>(whole >> 32) == halves.high) & (cast<Whole>(cast<Y>(whole)) == whole),
                does_not_fit<Y>(function));
    return cast<Y>(whole);
  } else {
    return result_as<Y>(function, in_doubles(x));
  }
}

template <class Y, class R, int Rank>
Tile<Y, Rank> result_as(std::string_view function, const Unrounded<R, Rank>& x) {
  if constexpr (is_integer<Y>) {
    const auto toward_zero = [&](const Tile<R, Rank>& part) { return where(x.nearest < 0, ceil(part), floor(part)); };
    // NaN and all that is far out of range become one number that no integer type holds.
    const auto whole = where(abs(x.nearest) < 0x1p65, toward_zero(x.nearest), 0x1p65);
    const auto high = floor(whole * 0x1p-32);
    const auto low = whole - high * 0x1p32 + where(whole == x.nearest, toward_zero(x.rest), 0);
    return result_as<Y>(function, Wide<std::int64_t, Rank>{cast<std::int64_t>(high), cast<std::int64_t>(low)});
  } else if constexpr (std::is_same_v<Y, R>) {
    return x.nearest;
  } else {
    // An inexact number is given an odd last bit, so that the cast cannot take it for a tie.
    using Bits = std::conditional_t<sizeof(R) == 4, std::int32_t, std::int64_t>;
    const auto bits = bitcast<Bits>(x.nearest);
    const auto truncated = bits - cast<Bits>((x.rest < 0) != (x.nearest < 0));
    return cast<Y>(bitcast<R>(where(x.rest == 0, bits, truncated | 1)));
  }
}

template <class Y, class X, int Rank>
Tile<Y, Rank> result_as(std::string_view function, const Tile<X, Rank>& x) {
  if constexpr (!is_integer<Y> || std::is_same_v<X, bool>) {
    return cast<Y>(x);
  } else if constexpr (!std::is_integral_v<X>) {
    return result_as<Y>(function, in_doubles(x));
  } else if constexpr (std::in_range<Y>(lowest<X>) && std::in_range<Y>(highest<X>)) {
    return cast<Y>(x);
  } else {
    return result_as<Y>(function, in_halves(x));
  }
}

}  // namespace tegula::kernels::detail
