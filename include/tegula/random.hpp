// Counter-based random numbers: each element is a pure function of the seed and its own counter, on every device.
// The generator is Philox 4x32 with 10 rounds, keyed by the seed, with the counter in its two low words. A call
// gives four words, so the functions that end in 4 give four tiles for the price of one. The first is the plain form's.
#pragma once

#include <tegula/tile.hpp>

namespace tegula {

#define TEGULA_RANDOM(name, Result, distribution)                                                                 \
  template <detail::Integer T, int Rank>                                                                          \
  Tile<Result, Rank> name(detail::AnyInteger seed, const Tile<T, Rank>& counter, SourceLocation where = here()) { \
    using namespace detail;                                                                                       \
    return adopt<Result, Rank>(                                                                                   \
        trace::random(trace::Distribution::distribution, seed.value, variable_of(counter), where));               \
  }                                                                                                               \
  namespace qualified {                                                                                           \
  template <detail::Integer T, int Rank>                                                                          \
  std::array<Tile<Result, Rank>, 4> name##4(detail::AnyInteger seed, const Tile<T, Rank>& counter,                \
                                            SourceLocation where = here()) {                                      \
    using namespace detail;                                                                                       \
    const auto [a, b, c, d] =                                                                                     \
        trace::random_four(trace::Distribution::distribution, seed.value, variable_of(counter), where);           \
    return {adopt<Result, Rank>(a), adopt<Result, Rank>(b), adopt<Result, Rank>(c), adopt<Result, Rank>(d)};      \
  }                                                                                                               \
  }

TEGULA_RANDOM(random_bits, std::uint32_t, bits)
// From 0 up to, but without, 1.
TEGULA_RANDOM(random_uniform, float, uniform)
// With mean 0 and variance 1.
TEGULA_RANDOM(random_normal, float, normal)

#undef TEGULA_RANDOM

}  // namespace tegula
