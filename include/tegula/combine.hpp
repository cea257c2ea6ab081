// Reductions and scans with a function of the user's. It may use element-wise operations and the Scalars around it, and
// nothing else.
//
// They take a tile, and then the function takes two Scalars and returns one. Or they take a std::tuple of tiles, which
// broadcast together. The function then takes two tuples of Scalars, or all those Scalars in a row, and returns a
// tuple.
#pragma once

#include <tegula/reductions.hpp>
#include <tuple>

namespace tegula {
namespace detail {

template <class... Tiles>
struct Combined {
  static constexpr bool is_tuple = false;
  static constexpr std::size_t count = 0;
};
template <class T, int Rank>
struct Combined<Tile<T, Rank>> {
  static constexpr bool is_tuple = false;
  static constexpr std::size_t count = 1;
  using Identity = Literal;
};
template <class... Tiles>
struct Combined<std::tuple<Tiles...>> {
  static constexpr bool is_tuple = true;
  static constexpr std::size_t count = sizeof...(Tiles);
  using Identity = std::array<Literal, count>;
};
template <class First, class Second>
struct Combined<std::pair<First, Second>> : Combined<std::tuple<First, Second>> {};

template <class Tiles>
concept Combinable = (Combined<Tiles>::count > 0);
template <class Tiles>
using IdentityOf = typename Combined<Tiles>::Identity;

template <class Function, bool IsTuple, class... Ts>
struct CombinerCall {
  using Scalars = std::tuple<Scalar<Ts>...>;
  static constexpr bool takes_tuples = [] {
    if constexpr (IsTuple) return std::is_invocable_v<const Function&, const Scalars&, const Scalars&>;
    return false;
  }();

  template <std::size_t... I>
  static void call(const void* erased, const trace::Variable* arguments, trace::Variable* results) {
    const Function& function = *static_cast<const Function*>(erased);
    const Scalars a(adopt<Ts, 0>(arguments[I])...);
    const Scalars b(adopt<Ts, 0>(arguments[sizeof...(Ts) + I])...);
    if constexpr (takes_tuples) {
      pass<I...>(function, results, a, b);
    } else {
      pass<I...>(function, results, std::get<I>(a)..., std::get<I>(b)...);
    }
  }

  template <std::size_t... I, class... Given>
  static void pass(const Function& function, trace::Variable* results, const Given&... given) {
    if constexpr (!std::is_invocable_v<const Function&, const Given&...>) {
      static_assert(never<Given...>,
                    "tegula: the function of a reduce or scan takes two Scalars of the tile's element type; for a "
                    "std::tuple of tiles, it takes two tuples, or two Scalars for each tile");
    } else if constexpr (!std::is_convertible_v<decltype(function(given...)), Scalars>) {
      static_assert(never<Given...>,
                    "tegula: the function of a reduce or scan must return a Scalar of the tile's element type, or a "
                    "std::tuple of one for each tile; convert it with tg::cast");
    } else {
      const Scalars combined = function(given...);
      ((results[I] = variable_of(std::get<I>(combined))), ...);
    }
  }
};

template <trace::Combination How, class Tiles, class Function>
auto combine(const Tiles& tiles, std::span<const Literal> identities, int axis, const Function& given,
             SourceLocation where) {
  const std::decay_t<const Function&> function = given;
  const auto run = [&]<std::size_t... I, class... Each>(std::index_sequence<I...>, const Each&... each) {
    static_assert((Traced<Each> && ...), "tegula: reduce and scan take a tile, or a std::tuple of tiles");
    constexpr int rank = broadcast_rank<Each...> - (How == trace::Combination::reduce ? 1 : 0);
    using Call = CombinerCall<decltype(function), Combined<Tiles>::is_tuple, ElementOf<Each>...>;
    std::array variables{variable_of(each)...};
    trace::combine(How, variables, identities, axis, {&function, &Call::template call<I...>}, where);
    return std::tuple<Tile<ElementOf<Each>, rank>...>(adopt<ElementOf<Each>, rank>(variables[I])...);
  };
  constexpr auto numbers = std::make_index_sequence<Combined<Tiles>::count>();
  if constexpr (Combined<Tiles>::is_tuple) {
    return std::apply([&](const auto&... each) { return run(numbers, each...); }, tiles);
  } else {
    return std::get<0>(run(numbers, tiles));
  }
}

inline std::span<const Literal> identities_of(const Literal& identity) { return {&identity, 1}; }
inline std::span<const Literal> identities_of(std::span<const Literal> identities) { return identities; }

}  // namespace detail

/// Reduces with `combine`, which must be associative and commutative. `identity` leaves any value unchanged by it; for
/// a tuple, it is a braced list.
template <detail::Combinable Tiles, class Combine>
auto reduce(const Tiles& tiles, detail::Axis axis, const detail::IdentityOf<Tiles>& identity, const Combine& combine,
            SourceLocation where = here()) {
  using namespace detail;
  return detail::combine<trace::Combination::reduce>(tiles, identities_of(identity), axis, combine, where);
}
template <detail::Combinable Tiles, class Combine>
auto reduce(const Tiles& tiles, detail::Axis axis, const detail::IdentityOf<Tiles>& identity, const Combine& combine,
            detail::KeepDims, SourceLocation where = here()) {
  using namespace detail;
  return detail::combine<trace::Combination::reduce_keeping_axis>(tiles, identities_of(identity), axis, combine, where);
}

/// The same, for a function with no identity.
template <detail::Combinable Tiles, class Combine>
auto reduce(const Tiles& tiles, detail::Axis axis, const Combine& combine, SourceLocation where = here()) {
  return detail::combine<detail::trace::Combination::reduce>(tiles, {}, axis, combine, where);
}
template <detail::Combinable Tiles, class Combine>
auto reduce(const Tiles& tiles, detail::Axis axis, const Combine& combine, detail::KeepDims,
            SourceLocation where = here()) {
  return detail::combine<detail::trace::Combination::reduce_keeping_axis>(tiles, {}, axis, combine, where);
}

/// An inclusive scan with `combine(earlier, later)`, which must be associative, and need not be commutative.
template <detail::Combinable Tiles, class Combine>
auto scan(const Tiles& tiles, detail::Axis axis, const Combine& combine, SourceLocation where = here()) {
  return detail::combine<detail::trace::Combination::scan>(tiles, {}, axis, combine, where);
}
/// From the end of the axis, so that `earlier` stands for the elements nearer that end.
template <detail::Combinable Tiles, class Combine>
auto scan(const Tiles& tiles, detail::Axis axis, const Combine& combine, detail::Reverse,
          SourceLocation where = here()) {
  return detail::combine<detail::trace::Combination::reverse_scan>(tiles, {}, axis, combine, where);
}

}  // namespace tegula
