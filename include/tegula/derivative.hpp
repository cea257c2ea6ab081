// The derivative of an element-wise function, inside a kernel.
#pragma once

#include <tegula/tile.hpp>

namespace tegula {

template <class T, int Rank>
struct ValueAndDerivative {
  Tile<T, Rank> value, derivative;
};

namespace qualified {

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
