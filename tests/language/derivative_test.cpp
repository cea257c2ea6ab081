// value_and_derivative, against finite differences.
#include <cmath>

#include "harness/array.hpp"

namespace tests {
namespace {

SUITE_ON_EVERY_BACKEND(Derivatives);

template <class T>
using Matrix = tg::Tile<T, 2>;

/// Each is smooth from 0.1 to 0.9, and together they reach every rule.
std::vector<Matrix<double> (*)(const Matrix<double>&)> smooth_functions() {
  using X = const Matrix<double>&;
  return {[](X x) { return -x * x + (2 - x) / (x + 1); },
          [](X x) { return tg::fma(x, x + 1, x * 3); },
          [](X x) { return (x + 7) % (x + 3); },
          [](X x) { return tg::pow(x, 2 * x); },
          [](X x) { return tg::atan2(x, 2 - x); },
          [](X x) { return tg::exp(x) + 2 * tg::exp2(x) + 3 * tg::expm1(x); },
          [](X x) { return tg::log(x) + 2 * tg::log2(x) + 3 * tg::log1p(x); },
          [](X x) { return tg::sqrt(x) + 2 * tg::rsqrt(x); },
          [](X x) { return tg::sin(x) + 2 * tg::cos(x) + 3 * tg::tan(x); },
          [](X x) { return tg::asin(x) + 2 * tg::acos(x) + 3 * tg::atan(x); },
          [](X x) { return tg::sinh(x) + 2 * tg::cosh(x) + 3 * tg::tanh(x); },
          [](X x) { return tg::asinh(x) + 2 * tg::acosh(x + 1) + 3 * tg::atanh(x); },
          [](X x) { return tg::erf(x) + 2 * tg::erfc(x); },
          [](X x) { return tg::sigmoid(x) + 2 * tg::sigmoid(-3 * x); },
          [](X x) { return tg::abs(x) + 3 * tg::abs(-x) + tg::floor(x) + tg::ceil(x) + tg::rint(x / 2); },
          [](X x) { return tg::maximum(x, x * x) + 2 * tg::minimum(x, x * x) + tg::where(x < 1, 3 * x, x); }};
}

TEST_P(Derivatives, EveryRuleAgreesWithFiniteDifferences) {
  const tg::Kernel differentiate{
      "differentiate", [](tg::Out<double, 2> slopes, tg::In<double, 2> in) {
        const auto x = in.tiled({1, 4}, 0.5).load(0, 0);
        i64 row = 0;
        for (const auto function : smooth_functions())
          slopes.tiled({1, 4}).store(tg::value_and_derivative(function, x).derivative, row++, 0);
      }};
  const tg::Kernel subtract{"subtract", [](tg::Out<double, 2> slopes, tg::In<double, 2> in) {
                              const auto x = in.tiled({1, 4}, 0.5).load(0, 0);
                              i64 row = 0;
                              for (const auto function : smooth_functions())
                                slopes.tiled({1, 4}).store((function(x + 1e-6) - function(x - 1e-6)) / 2e-6, row++, 0);
                            }};
  const tg::Shape shape{std::ssize(smooth_functions()), 3};
  const Numbers points{0.15, 0.5, 0.85};
  const Array<double> slopes(device(), shape), differences(tg::Device::check(), shape);
  run(differentiate(slopes.partition({16, 4}), Array<double>(device(), {1, 3}, points).view()), {1e-12, 1e-12});
  subtract(differences.partition({16, 4}), Array<double>(tg::Device::check(), {1, 3}, points).view()).sync();
  EXPECT_TRUE(agree(slopes.values(), differences.values(), {1e-7, 1e-7}));
}

TEST_P(Derivatives, TiesShareAndNothingFlowsFromTheArmNotTaken) {
  const tg::Kernel edges{
      "edges", [](tg::Out<float, 2> out, tg::In<float, 2> in) {
        using X = const Matrix<float>&;
        const auto x = in.tiled({1, 4}, 0).load(0, 0);
        i64 row = 0;
        const auto add = [&](const auto& function) {
          out.tiled({1, 4}).store(tg::value_and_derivative(function, x).derivative, row++, 0);
        };
        add([](X v) { return tg::abs(v); });
        add([](X v) { return tg::maximum(v, 0); });
        add([](X v) { return tg::where(v > 0, tg::sqrt(v), 0); });
        add([&](X v) { return v * x + tg::sum(x); });
        add([](X v) { return tg::cast<float>(tg::cast<tg::bf16>(v) * 3); });
        add([](X v) { return tg::cast<float>(tg::cast<int>(v)); });
        out.tiled({1, 4}).store(tg::value_and_derivative([](X v) { return v * v; }, x).value, row, 0);
      }};
  const Array<float> out(device(), {7, 3});
  run(edges(out.partition({8, 4}), Array<float>(device(), {1, 3}, {-2, 0, 4}).view()));
  EXPECT_TRUE(agree(out.values(), {-1, 0, 1, 0, 0.5, 1, 0, 0, 0.25, -2, 0, 4, 3, 3, 3, 0, 0, 0, 4, 0, 16}));
}

template <auto Function>
void differentiate_in_place() {
  auto z = tg::Tensor<float>::zeros(tg::Device::check(), {2, 4});
  const tg::Kernel kernel{
      "slope", [](tg::Out<float, 2> y) { y.store(tg::value_and_derivative(Function, y.load()).derivative); }};
  kernel(z.partition({2, 4})).sync();
}

Matrix<float> with_a_scan(const Matrix<float>& x) { return tg::cumsum(x, 1); }
Matrix<float> with_a_flip(const Matrix<float>& x) { return tg::flip(x, 1); }
Matrix<float> with_its_bits(const Matrix<float>& x) { return tg::bitcast<float>(tg::bitcast<int>(x) + 1); }
Matrix<float> with_a_loop(const Matrix<float>& x) {
  auto power = x;
  for (auto i : tg::range(tg::program_id(0))) power *= x + tg::cast<float>(i);
  return power;
}

TEST(DerivativeErrors, WhatHasNoElementWiseDerivativeIsRefusedWithItsLine) {
  EXPECT_ERROR(differentiate_in_place<with_a_scan>(), "derivative_test.cpp");
  EXPECT_ERROR(differentiate_in_place<with_a_flip>(), "the function must be element-wise");
  EXPECT_ERROR(differentiate_in_place<with_its_bits>(), "makes a float from its argument's bits");
  EXPECT_ERROR(differentiate_in_place<with_a_loop>(), "has a loop, a branch");
}

}  // namespace
}  // namespace tests
