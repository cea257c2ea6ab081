// Parameters that take an integer, and refuse what C++ would truncate to one in silence.
#pragma once

#include <limits>
#include <tegula/dtype.hpp>
#include <utility>

namespace tegula {

template <class T>
class Const;
template <class T, int Rank>
class Tile;

namespace detail {

/// For decltype alone: a Const's own type, and any other type unchanged.
template <class T>
T unwrapped(const T&);
template <class T>
T unwrapped(const Const<T>&);

/// A number that a signed T cannot hold saturates, so that it is still out of range.
template <class T>
class IntegerArgument {
 public:
  template <std::convertible_to<T> Number>
  constexpr IntegerArgument(const Number& number) : value_(static_cast<T>(number)) {
    using Given = decltype(unwrapped(number));
    static_assert(!std::is_floating_point_v<Given> && !is_narrow_float<Given> && !std::is_same_v<Given, bool>,
                  "tegula: an axis, position, count or seed must be an integer");
    if constexpr (Integer<Given> && std::is_signed_v<T>) {
      const auto given = +static_cast<Given>(number);
      if (!std::in_range<T>(given)) value_ = given > 0 ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
    }
  }
  template <class U, int Rank>
  IntegerArgument(const Tile<U, Rank>&) : value_(0) {
    static_assert(sizeof(U) == 0,
                  "tegula: an axis, a count or the end of a slice must be known while tracing; use a host integer or a "
                  "tg::Const, or for a traced offset tg::extract_at");
  }
  constexpr operator T() const { return value_; }

 private:
  T value_;
};

using Axis = IntegerArgument<int>;
using Count = IntegerArgument<std::int64_t>;
using Seed = IntegerArgument<std::uint64_t>;

}  // namespace detail
}  // namespace tegula
