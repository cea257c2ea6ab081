// Built-in reductions and scans. A reduction has three forms: f(x) over all elements, f(x, axis), and f(x, axis,
// tg::keepdims). In place of the axis it takes a braced list of several.
#pragma once

#include <tegula/indexing.hpp>
#include <tegula/math.hpp>

namespace tegula {
namespace detail {

struct KeepDims {
  explicit KeepDims() = default;
  template <std::same_as<bool> Flag>
  KeepDims(Flag) {
    static_assert(never<Flag>, "tegula: a result's rank is in its type; pass tg::keepdims for true, or nothing");
  }
};

/// The type of a sum or product. bool and the small integers widen to 32 bits, or they would soon wrap.
template <class T>
using Total = std::conditional_t<Floating<T> || sizeof(T) >= 4, T,
                                 std::conditional_t<Integer<T> && std::is_unsigned_v<T>, std::uint32_t, std::int32_t>>;

/// The element type of an empty list of axes, which would otherwise pass for a SourceLocation.
struct NoAxis {};

template <class T>
using MeanOf = std::conditional_t<Floating<T>, T, double>;

struct Reverse {
  explicit Reverse() = default;
};

template <class Result, int ResultRank, Wants Kind, class Combiner, class T, int Rank, std::size_t Count>
auto reduce_axes(Combiner combiner, const Tile<T, Rank>& x, const ReducedAxis (&axes)[Count], SourceLocation where) {
  check_element<Kind, T>();
  std::array<int, Count> numbers{};
  for (std::size_t index = 0; index < Count; ++index) numbers[index] = axes[index].value;
  return adopt<Result, ResultRank>(
      trace::reduce(combiner, variable_of(cast<Result>(x, where)), numbers, ResultRank == Rank, where));
}

template <int ResultRank, class Combiner, class T, int Rank>
auto find_extreme(Combiner combiner, const Tile<T, Rank>& x, int axis, SourceLocation where) {
  return adopt<std::int64_t, ResultRank>(
      trace::find_extreme(combiner, variable_of(x), &axis, ResultRank == Rank, where));
}

}  // namespace detail

/// Keeps the reduced axis, with extent 1, so that the result broadcasts against the operand.
inline constexpr detail::KeepDims keepdims{};
/// Makes a scan run from the end of its axis.
inline constexpr detail::Reverse reverse{};

#define TEGULA_REDUCTION(name, combiner, wants, Result)                                                            \
  template <class T, int Rank>                                                                                     \
  [[nodiscard]] Scalar<Result> name(const Tile<T, Rank>& x, SourceLocation where = here()) {                       \
    using namespace detail;                                                                                        \
    check_element<Wants::wants, T>();                                                                              \
    return adopt<Result, 0>(trace::reduce_all(combiner, variable_of(cast<Result>(x, where)), where));              \
  }                                                                                                                \
  template <class T, int Rank>                                                                                     \
  [[nodiscard]] Tile<Result, Rank - 1> name(const Tile<T, Rank>& x, detail::ReducedAxis axis,                      \
                                            SourceLocation where = here()) {                                       \
    return detail::reduce_axes<Result, Rank - 1, detail::Wants::wants>(detail::combiner, x, {axis}, where);        \
  }                                                                                                                \
  template <class T, int Rank>                                                                                     \
  [[nodiscard]] Tile<Result, Rank> name(const Tile<T, Rank>& x, detail::ReducedAxis axis, detail::KeepDims,        \
                                        SourceLocation where = here()) {                                           \
    return detail::reduce_axes<Result, Rank, detail::Wants::wants>(detail::combiner, x, {axis}, where);            \
  }                                                                                                                \
  template <class T, int Rank, std::size_t Count, std::enable_if_t<(Count > 1), int> = 0>                          \
  [[nodiscard]] auto name(const Tile<T, Rank>& x, const detail::ReducedAxis(&axes)[Count],                         \
                          SourceLocation where = here()) {                                                         \
    static_assert(Count <= Rank, "tegula: wrong tile rank: the tile has fewer axes than the list");                \
    return detail::reduce_axes<Result, Rank - int{Count}, detail::Wants::wants>(detail::combiner, x, axes, where); \
  }                                                                                                                \
  template <class T, int Rank, std::size_t Count, std::enable_if_t<(Count > 1), int> = 0>                          \
  [[nodiscard]] Tile<Result, Rank> name(const Tile<T, Rank>& x, const detail::ReducedAxis(&axes)[Count],           \
                                        detail::KeepDims, SourceLocation where = here()) {                         \
    return detail::reduce_axes<Result, Rank, detail::Wants::wants>(detail::combiner, x, axes, where);              \
  }                                                                                                                \
  template <class T, int Rank>                                                                                     \
  void name(const Tile<T, Rank>&, std::initializer_list<detail::NoAxis>) = delete; /* name an axis, or give no list */

// Floats narrower than f32 are accumulated in f32 and rounded once.
TEGULA_REDUCTION(sum, OpCode::add, anything, detail::Total<T>)
TEGULA_REDUCTION(prod, OpCode::multiply, anything, detail::Total<T>)
// NaN if any element is.
TEGULA_REDUCTION(max, OpCode::maximum, anything, T)
TEGULA_REDUCTION(min, OpCode::minimum, anything, T)

TEGULA_REDUCTION(any, OpCode::maximum, booleans, T)
TEGULA_REDUCTION(all, OpCode::minimum, booleans, T)
// These divide by the number of elements that exist. Those of integers are in f64.

namespace qualified {

TEGULA_REDUCTION(mean, trace::Statistic::mean, anything, detail::MeanOf<T>)
TEGULA_REDUCTION(var, trace::Statistic::var, anything, detail::MeanOf<T>)
// These leave NaN out. If that leaves nothing, the first two give 0 and 1, and the others NaN.
TEGULA_REDUCTION(nansum, trace::Statistic::nansum, anything, detail::Total<T>)
TEGULA_REDUCTION(nanprod, trace::Statistic::nanprod, anything, detail::Total<T>)
TEGULA_REDUCTION(nanmax, trace::Statistic::nanmax, anything, T)
TEGULA_REDUCTION(nanmin, trace::Statistic::nanmin, anything, T)
TEGULA_REDUCTION(nanmean, trace::Statistic::nanmean, anything, detail::MeanOf<T>)
TEGULA_REDUCTION(nanvar, trace::Statistic::nanvar, anything, detail::MeanOf<T>)

}  // namespace qualified

#undef TEGULA_REDUCTION

#define TEGULA_SEARCH(name, combiner)                                                                           \
  template <class T, int Rank>                                                                                  \
  Scalar<std::int64_t> name(const Tile<T, Rank>& x, SourceLocation where = here()) {                            \
    using namespace detail;                                                                                     \
    return adopt<std::int64_t, 0>(trace::find_extreme(combiner, variable_of(x), nullptr, false, where));        \
  }                                                                                                             \
  template <class T, int Rank>                                                                                  \
  Tile<std::int64_t, Rank - 1> name(const Tile<T, Rank>& x, detail::Axis axis, SourceLocation where = here()) { \
    return detail::find_extreme<Rank - 1>(detail::combiner, x, axis, where);                                    \
  }                                                                                                             \
  template <class T, int Rank>                                                                                  \
  Tile<std::int64_t, Rank> name(const Tile<T, Rank>& x, detail::Axis axis, detail::KeepDims,                    \
                                SourceLocation where = here()) {                                                \
    return detail::find_extreme<Rank>(detail::combiner, x, axis, where);                                        \
  }

// The position of the first extreme element, or of the first NaN if there is one.
TEGULA_SEARCH(argmax, OpCode::maximum)
TEGULA_SEARCH(argmin, OpCode::minimum)
// That of the first extreme number. If there are only NaNs, that of the first NaN.

namespace qualified {

TEGULA_SEARCH(nanargmax, trace::Statistic::nanmax)
TEGULA_SEARCH(nanargmin, trace::Statistic::nanmin)

}  // namespace qualified

#undef TEGULA_SEARCH

#define TEGULA_SCAN(name, combiner)                                                                                    \
  template <class T, int Rank>                                                                                         \
  [[nodiscard]] Tile<detail::Total<T>, Rank> name(const Tile<T, Rank>& x, detail::Axis axis,                           \
                                                  SourceLocation where = here()) {                                     \
    using namespace detail;                                                                                            \
    return adopt<Total<T>, Rank>(                                                                                      \
        trace::accumulate(OpCode::combiner, variable_of(cast<Total<T>>(x, where)), axis, where));                      \
  }                                                                                                                    \
  template <class T, int Rank>                                                                                         \
  [[nodiscard]] auto name(const Tile<T, Rank>& x, detail::Axis axis, detail::Reverse, SourceLocation where = here()) { \
    return flip(name(flip(x, axis, where), axis, where), axis, where);                                                 \
  }                                                                                                                    \
  template <class T, int Rank>                                                                                         \
  [[nodiscard]] auto name(const Tile<T, Rank>& x, SourceLocation where = here()) {                                     \
    return name(ravel(x, where), 0, where);                                                                            \
  }

// Each element with all before it along `axis`, or with `tg::reverse` all after it. With no axis, the tile is
// flattened.
TEGULA_SCAN(cumsum, add)

namespace qualified {

TEGULA_SCAN(cumprod, multiply)

}  // namespace qualified

#undef TEGULA_SCAN

}  // namespace tegula
