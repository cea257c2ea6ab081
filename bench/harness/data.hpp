// Inputs for the benchmarks, and the check on their results.
#pragma once

#include <bit>
#include <cmath>

#include "bench/harness/gpu.hpp"

namespace bench {

/// Seeded, and normally distributed.
std::vector<tg::bf16> random_normal(i64 count, int seed);

/// Inline, since checks convert hundreds of millions of elements.
inline float widen(tg::bf16 x) { return std::bit_cast<float>(std::uint32_t{x.bits()} << 16); }

[[noreturn]] void refuse_result(const std::string& name, i64 index, float actual, float expected);

/// Throws unless `actual` is `expected` to within bf16's rounding and `slack`.
inline void check_element(const std::string& name, i64 index, tg::bf16 actual, float expected, float slack) {
  const bool close = std::fabs(widen(actual) - expected) <= std::fabs(expected) * 0x1.01p-8f + slack;
  if (!close) refuse_result(name, index, widen(actual), expected);
}

}  // namespace bench
