// Reductions. Each has three forms: f(x) over all elements, f(x, axis), and f(x, axis, tg::keepdims).
#pragma once

#include <tegula/tile.hpp>

namespace tegula {

/// Keeps the reduced axis, with extent 1, so that the result broadcasts against the operand.
struct KeepDims {};
inline constexpr KeepDims keepdims;

#define TEGULA_REDUCTION(name, combiner, wants)                                                     \
  template <class T, int Rank>                                                                      \
  Scalar<T> name(const Tile<T, Rank>& x, SourceLocation where = here()) {                           \
    using namespace detail;                                                                         \
    check_element<Wants::wants, T>();                                                               \
    return adopt<T, 0>(trace::reduce_all(OpCode::combiner, variable_of(x), where));                 \
  }                                                                                                 \
  template <class T, int Rank>                                                                      \
  Tile<T, Rank - 1> name(const Tile<T, Rank>& x, int axis, SourceLocation where = here()) {         \
    using namespace detail;                                                                         \
    check_element<Wants::wants, T>();                                                               \
    return adopt<T, Rank - 1>(trace::reduce(OpCode::combiner, variable_of(x), axis, false, where)); \
  }                                                                                                 \
  template <class T, int Rank>                                                                      \
  Tile<T, Rank> name(const Tile<T, Rank>& x, int axis, KeepDims, SourceLocation where = here()) {   \
    using namespace detail;                                                                         \
    check_element<Wants::wants, T>();                                                               \
    return adopt<T, Rank>(trace::reduce(OpCode::combiner, variable_of(x), axis, true, where));      \
  }

// Floats narrower than f32 are accumulated in f32 and rounded once.
TEGULA_REDUCTION(sum, add, numbers)
TEGULA_REDUCTION(prod, multiply, numbers)
// NaN if any element is.
TEGULA_REDUCTION(max, maximum, anything)
TEGULA_REDUCTION(min, minimum, anything)

#undef TEGULA_REDUCTION

}  // namespace tegula
