// Derivatives inside a kernel: that of an element-wise function, and the rules that a kernel gives to `vjp`.
#pragma once

#include <tegula/tile.hpp>

namespace tegula {

template <class T, int Rank>
struct ValueAndDerivative {
  Tile<T, Rank> value, derivative;
};

namespace detail {

template <class Function, class Rule>
class WithRule {
 public:
  WithRule(Function function, Rule rule, SourceLocation where)
      : function_(std::move(function)), rule_(std::move(rule)), where_(where) {}

  template <class... Tiles>
  [[nodiscard]] auto operator()(const Tiles&... x) const {
    static_assert(sizeof...(Tiles) > 0 && (Floating<ElementOf<Tiles>> && ...),
                  "tegula: a function with a rule takes tiles of floats; let it capture anything else");
    return call(std::index_sequence_for<Tiles...>(), x...);
  }

 private:
  template <class Like>
  static Like adopt_as(trace::Variable variable) {
    return adopt<typename Like::value_type, Like::rank>(variable);
  }

  template <std::size_t... I, class... Tiles>
  auto call(std::index_sequence<I...>, const Tiles&... x) const {
    using Result = std::remove_cvref_t<decltype(function_(x...))>;
    static_assert(Floating<ElementOf<Result>>, "tegula: a function with a rule returns one tile of floats");
    static_assert(std::is_convertible_v<decltype(rule_(std::declval<const Result&>(), x...)), std::tuple<Tiles...>>,
                  "tegula: a rule returns a tile like its function's argument, or a std::tuple of one for each");
    const auto function = [&](const trace::Variable* given) {
      const Result result = function_(adopt_as<Tiles>(given[I])...);
      return variable_of(result);
    };
    const auto rule = [&](trace::Variable above, const trace::Variable* given) {
      const std::tuple<Tiles...> gradients = rule_(adopt_as<Result>(above), adopt_as<Tiles>(given[I])...);
      return std::vector{variable_of(std::get<I>(gradients))...};
    };
    return adopt_as<Result>(trace::with_rule(std::array{variable_of(x)...}, function, rule, where_));
  }

  Function function_;
  Rule rule_;
  SourceLocation where_;
};

}  // namespace detail

namespace qualified {

/// `x`, which `vjp` takes for a constant.
template <detail::Floating T, int Rank>
[[nodiscard]] Tile<T, Rank> stop_gradient(const Tile<T, Rank>& x, SourceLocation where = here()) {
  return detail::adopt<T, Rank>(detail::trace::stop_gradient(detail::variable_of(x), where));
}

/// A function of tiles that computes `function(x...)`, and for which `vjp` uses `rule(dy, x...)`. That returns the
/// gradient of the one argument, or a std::tuple of those of all.
template <class Function, class Rule>
[[nodiscard]] auto custom_vjp(Function function, Rule rule, SourceLocation where = here()) {
  return detail::WithRule<Function, Rule>(std::move(function), std::move(rule), where);
}

/// `function(x)`, and the derivative of each of its elements by the same element of `x`. Whatever else the function
/// reads is a constant. It is an error if `x` reaches an operation that is not element-wise, or if the function has a
/// loop or a branch.
template <detail::Floating T, int Rank, class Function>
[[nodiscard]] ValueAndDerivative<T, Rank> value_and_derivative(const Function& function, const Tile<T, Rank>& x,
                                                               SourceLocation where = here()) {
  using namespace detail;
  const auto untyped = [&](trace::Variable argument) {
    const Tile<T, Rank> result = function(adopt<T, Rank>(argument));
    return variable_of(result);
  };
  const auto [value, derivative] = trace::differentiate(variable_of(x), untyped, where);
  return {adopt<T, Rank>(value), adopt<T, Rank>(derivative)};
}

}  // namespace qualified
}  // namespace tegula
