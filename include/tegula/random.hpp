// Counter-based random numbers: each element is a pure function of the seed and its own counter, on every device.
// The generator is Philox 4x32 with 10 rounds, keyed by the seed, with the counter in its two low words.
#pragma once

#include <tegula/tile.hpp>

namespace tegula {

#define TEGULA_RANDOM(name, Result, distribution)                                                                 \
  template <detail::Integer T, int Rank>                                                                          \
  Tile<Result, Rank> name(detail::AnyInteger seed, const Tile<T, Rank>& counter, SourceLocation where = here()) { \
    using namespace detail;                                                                                       \
    return adopt<Result, Rank>(                                                                                   \
        trace::random(trace::Distribution::distribution, seed.value, variable_of(counter), where));               \
  }

TEGULA_RANDOM(random_bits, std::uint32_t, bits)
// From 0 up to, but without, 1.
TEGULA_RANDOM(random_uniform, float, uniform)
// With mean 0 and variance 1.
TEGULA_RANDOM(random_normal, float, normal)

#undef TEGULA_RANDOM

}  // namespace tegula
