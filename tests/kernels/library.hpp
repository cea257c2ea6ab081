// What the tests of the library's kernels share.
#pragma once

#include <cmath>
#include <numeric>
#include <tegula/kernels/detail/arguments.hpp>

#include "harness/array.hpp"

namespace tests {

namespace kernels = tg::kernels;

inline double dot(const double* a, const double* b, i64 count) { return std::inner_product(a, a + count, b, 0.0); }

/// As OnEveryBackend, for whole operations. Results are compared with references, and not between back ends.
class LibraryTest : public OnEveryBackend {
 protected:
  static void run(const tg::Operation<>& operation);
};

#define LIBRARY_SUITE(Suite)                                                 \
  class Suite : public tests::LibraryTest {};                                \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values(TEGULA_EVERY_BACKEND), \
                           [](const auto& instance) { return instance.param; })

/// One rounding to the type, and what f32 arithmetic loses on the way.
template <class T>
constexpr Tolerance rounding_of(double absolute = 1e-6) {
  if (std::is_same_v<T, double>) return {1e-12, absolute * 1e-7};
  return {std::is_same_v<T, tg::e4m3>   ? 0x1p-4
          : std::is_same_v<T, tg::bf16> ? 0x1.1p-8
          : sizeof(T) == 2              ? 0x1.1p-11
                                        : 2e-5,
          absolute};
}

inline i64 size_of(const tg::Shape& shape) {
  i64 count = 1;
  for (const i64 extent : shape) count *= extent;
  return count;
}

/// Uniform between the two ends. References start from its `values()`, which are rounded to T.
template <class T>
Array<T> random_array(tg::Device device, const tg::Shape& shape, int seed, double low = -1, double high = 1,
                      Arrangement arrangement = Arrangement::aligned) {
  return {device, shape, random_numbers(size_of(shape), seed, low, high), arrangement};
}

/// For sums whose terms cancel: each number may be off by `share` of the greatest finite one that is expected.
inline testing::AssertionResult agree_in_scale(const Numbers& actual, const Numbers& expected, double share) {
  double greatest = 0;
  for (const double number : expected)
    greatest = std::isfinite(number) ? std::max(greatest, std::fabs(number)) : greatest;
  return agree(actual, expected, {0, share * greatest});
}

/// `element(i)` for each i up to `count`.
inline Numbers tabulate(i64 count, const std::function<double(i64)>& element) {
  Numbers numbers(count);
  for (i64 i = 0; i < count; ++i) numbers[i] = element(i);
  return numbers;
}

}  // namespace tests
