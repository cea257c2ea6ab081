// Reductions and scans. A built-in reduction has three forms: f(x) over all elements, f(x, axis), and f(x, axis,
// tg::keepdims). In place of the axis it takes a braced list of several.
#pragma once

#include <tegula/math.hpp>
#include <tuple>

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

template <class Result, int ResultRank, Wants Kind, class T, int Rank, std::size_t Count>
auto reduce_axes(OpCode combiner, const Tile<T, Rank>& x, const ReducedAxis (&axes)[Count], SourceLocation where) {
  check_element<Kind, T>();
  std::array<int, Count> numbers{};
  for (std::size_t index = 0; index < Count; ++index) numbers[index] = axes[index].value;
  return adopt<Result, ResultRank>(
      trace::reduce(combiner, variable_of(cast<Result>(x, where)), numbers, ResultRank == Rank, where));
}

template <int ResultRank, class T, int Rank>
auto find_extreme(OpCode combiner, const Tile<T, Rank>& x, int axis, SourceLocation where) {
  return adopt<std::int64_t, ResultRank>(
      trace::find_extreme(combiner, variable_of(x), &axis, ResultRank == Rank, where));
}

template <class Combine>
auto on_tuples(const Combine& combine) {
  return [&combine](const auto& a, const auto& b) { return std::tuple(combine(std::get<0>(a), std::get<0>(b))); };
}

template <class Combine, class... Ts>
struct TupleCombiner {
  template <std::size_t... I>
  static void call(const void* function, const trace::Variable* arguments, trace::Variable* results) {
    using Scalars = std::tuple<Scalar<Ts>...>;
    const Scalars a(adopt<Ts, 0>(arguments[I])...);
    const Scalars b(adopt<Ts, 0>(arguments[sizeof...(Ts) + I])...);
    const Scalars combined = (*static_cast<const Combine*>(function))(a, b);
    ((results[I] = variable_of(std::get<I>(combined))), ...);
  }
  template <int ResultRank, int Rank, std::size_t... I>
  static auto run(const std::tuple<Tile<Ts, Rank>...>& tiles, std::span<const Literal> identities, int axis,
                  const Combine& function, SourceLocation where, std::index_sequence<I...>) {
    std::array variables{variable_of(std::get<I>(tiles))...};
    trace::combine(variables, identities, axis, {&function, &call<I...>}, where);
    return std::tuple<Tile<Ts, ResultRank>...>(adopt<Ts, ResultRank>(variables[I])...);
  }
};

template <int ResultRank, class... Ts, int Rank, class Combine>
auto combine(const std::tuple<Tile<Ts, Rank>...>& tiles, std::span<const Literal> identities, int axis,
             const Combine& function, SourceLocation where) {
  return TupleCombiner<Combine, Ts...>::template run<ResultRank>(tiles, identities, axis, function, where,
                                                                 std::index_sequence_for<Ts...>{});
}

}  // namespace detail

/// Keeps the reduced axis, with extent 1, so that the result broadcasts against the operand.
inline constexpr detail::KeepDims keepdims{};

#define TEGULA_REDUCTION(name, combiner, wants, Result)                                                             \
  template <class T, int Rank>                                                                                      \
  [[nodiscard]] Scalar<Result> name(const Tile<T, Rank>& x, SourceLocation where = here()) {                        \
    using namespace detail;                                                                                         \
    check_element<Wants::wants, T>();                                                                               \
    return adopt<Result, 0>(trace::reduce_all(OpCode::combiner, variable_of(cast<Result>(x, where)), where));       \
  }                                                                                                                 \
  template <class T, int Rank>                                                                                      \
  [[nodiscard]] Tile<Result, Rank - 1> name(const Tile<T, Rank>& x, detail::ReducedAxis axis,                       \
                                            SourceLocation where = here()) {                                        \
    return detail::reduce_axes<Result, Rank - 1, detail::Wants::wants>(detail::OpCode::combiner, x, {axis}, where); \
  }                                                                                                                 \
  template <class T, int Rank>                                                                                      \
  [[nodiscard]] Tile<Result, Rank> name(const Tile<T, Rank>& x, detail::ReducedAxis axis, detail::KeepDims,         \
                                        SourceLocation where = here()) {                                            \
    return detail::reduce_axes<Result, Rank, detail::Wants::wants>(detail::OpCode::combiner, x, {axis}, where);     \
  }                                                                                                                 \
  template <class T, int Rank, std::size_t Count, std::enable_if_t<(Count > 1), int> = 0>                           \
  [[nodiscard]] auto name(const Tile<T, Rank>& x, const detail::ReducedAxis(&axes)[Count],                          \
                          SourceLocation where = here()) {                                                          \
    static_assert(Count <= Rank, "tegula: wrong tile rank: the tile has fewer axes than the list");                 \
    return detail::reduce_axes<Result, Rank - int{Count}, detail::Wants::wants>(detail::OpCode::combiner, x, axes,  \
                                                                                where);                             \
  }                                                                                                                 \
  template <class T, int Rank, std::size_t Count, std::enable_if_t<(Count > 1), int> = 0>                           \
  [[nodiscard]] Tile<Result, Rank> name(const Tile<T, Rank>& x, const detail::ReducedAxis(&axes)[Count],            \
                                        detail::KeepDims, SourceLocation where = here()) {                          \
    return detail::reduce_axes<Result, Rank, detail::Wants::wants>(detail::OpCode::combiner, x, axes, where);       \
  }                                                                                                                 \
  template <class T, int Rank>                                                                                      \
  void name(const Tile<T, Rank>&, std::initializer_list<detail::NoAxis>) = delete; /* name an axis, or give no list */

// Floats narrower than f32 are accumulated in f32 and rounded once.
TEGULA_REDUCTION(sum, add, anything, detail::Total<T>)
TEGULA_REDUCTION(prod, multiply, anything, detail::Total<T>)
// NaN if any element is.
TEGULA_REDUCTION(max, maximum, anything, T)
TEGULA_REDUCTION(min, minimum, anything, T)
TEGULA_REDUCTION(any, maximum, booleans, T)
TEGULA_REDUCTION(all, minimum, booleans, T)

#undef TEGULA_REDUCTION

#define TEGULA_SEARCH(name, combiner)                                                                            \
  template <class T, int Rank>                                                                                   \
  Scalar<std::int64_t> name(const Tile<T, Rank>& x, SourceLocation where = here()) {                             \
    using namespace detail;                                                                                      \
    return adopt<std::int64_t, 0>(trace::find_extreme(OpCode::combiner, variable_of(x), nullptr, false, where)); \
  }                                                                                                              \
  template <class T, int Rank>                                                                                   \
  Tile<std::int64_t, Rank - 1> name(const Tile<T, Rank>& x, detail::Axis axis, SourceLocation where = here()) {  \
    return detail::find_extreme<Rank - 1>(detail::OpCode::combiner, x, axis, where);                             \
  }                                                                                                              \
  template <class T, int Rank>                                                                                   \
  Tile<std::int64_t, Rank> name(const Tile<T, Rank>& x, detail::Axis axis, detail::KeepDims,                     \
                                SourceLocation where = here()) {                                                 \
    return detail::find_extreme<Rank>(detail::OpCode::combiner, x, axis, where);                                 \
  }

// The position of the first extreme element, or of the first NaN if there is one.
TEGULA_SEARCH(argmax, maximum)
TEGULA_SEARCH(argmin, minimum)

#undef TEGULA_SEARCH

/// Each element plus all before it along `axis`.
template <class T, int Rank>
[[nodiscard]] Tile<detail::Total<T>, Rank> cumsum(const Tile<T, Rank>& x, detail::Axis axis,
                                                  SourceLocation where = here()) {
  using namespace detail;
  return adopt<Total<T>, Rank>(trace::cumsum(variable_of(cast<Total<T>>(x, where)), axis, where));
}

/// Reduces with `combine(Scalar, Scalar)`, which must be associative and commutative, and leave a value unchanged by
/// `identity`. It may use element-wise operations and the Scalars around it, and nothing else.
template <class T, int Rank, class Combine>
Tile<T, Rank - 1> reduce(const Tile<T, Rank>& x, detail::Axis axis, detail::Literal identity, const Combine& combine,
                         SourceLocation where = here()) {
  return std::get<0>(detail::combine<Rank - 1>(std::tuple(x), {&identity, 1}, axis, detail::on_tuples(combine), where));
}
/// Reduces several tiles of one shape together: `combine` takes two tuples of Scalars, and returns one.
template <class... Ts, int Rank, class Combine>
auto reduce(const std::tuple<Tile<Ts, Rank>...>& tiles, detail::Axis axis,
            const std::array<detail::Literal, sizeof...(Ts)>& identities, const Combine& combine,
            SourceLocation where = here()) {
  return detail::combine<Rank - 1>(tiles, identities, axis, combine, where);
}

/// An inclusive scan with `combine(earlier, later)`, which must be associative, and need not be commutative.
template <class T, int Rank, class Combine>
Tile<T, Rank> scan(const Tile<T, Rank>& x, detail::Axis axis, const Combine& combine, SourceLocation where = here()) {
  return std::get<0>(detail::combine<Rank>(std::tuple(x), {}, axis, detail::on_tuples(combine), where));
}
template <class... Ts, int Rank, class Combine>
auto scan(const std::tuple<Tile<Ts, Rank>...>& tiles, detail::Axis axis, const Combine& combine,
          SourceLocation where = here()) {
  return detail::combine<Rank>(tiles, {}, axis, combine, where);
}

}  // namespace tegula
