// Differentiates any launch, and finds the same gradients by finite differences.
#pragma once

#include <map>

#include "harness/array.hpp"

namespace tests::gradients {

/// The k-th of a family of lists, of multiples of 1/4 from -1 to 1, with many ties. references.py has the same.
Numbers quarters(i64 count, int k);

/// A tensor of f64 with seeded random elements.
tg::TensorView<double> random_tensor(tg::Device device, const tg::Shape& shape, int seed, double low = -1);
/// Zeros, for an output.
tg::TensorView<double> blank(tg::Device device, const tg::Shape& shape);

/// The backward pass from all of a launch's float outputs to all its float inputs, or to those at these positions. The
/// gradient of the output at position k is `quarters` number k.
class Differentiated {
 public:
  explicit Differentiated(const tg::Launch& launch, const std::vector<int>& inputs = {},
                          Arrangement arrangement = Arrangement::aligned);

  const tg::Backward& backward() const { return backward_.value(); }
  /// Runs it, and gives the inputs' gradients, one after another.
  Numbers run() const;
  /// Runs it, and compares each gradient with central differences of the launch, in random directions, on `check`.
  testing::AssertionResult agrees_with_differences() const;

 private:
  double weighted_outputs(int input, const Numbers& values) const;

  tg::Launch launch_;
  std::map<int, UntypedArray> given_, wanted_;  // by position
  std::optional<tg::Backward> backward_;
};

class OnEveryBackendQuickly : public OnEveryBackend {
 protected:
  /// A compiler takes far longer over a kernel than an interpreter does, so `cpu` and `nvrtc` get a few of the cases,
  /// unless TEGULA_LONG_TESTS is set.
  static bool takes_all_cases();
  static void expect_right_gradients(const Differentiated& differentiated);
};

#define GRADIENT_SUITE(Suite)                                                \
  class Suite : public tests::gradients::OnEveryBackendQuickly {};           \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values(TEGULA_EVERY_BACKEND), \
                           [](const auto& instance) { return instance.param; })

using Matrix = tg::Tile<double, 2>;
using Output = tg::Out<double, 2>;
using Input = tg::In<double, 2>;

/// A function of two tiles, under the name by which references.py knows it.
struct RuleCase {
  std::string name;
  Matrix (*function)(const Matrix&, const Matrix&);
  bool allows_padding = true;  // it does not move elements past the edge
};
const std::vector<RuleCase>& rule_cases();
/// Of [3, 6] tensors, in tiles that fit them or overhang them.
tg::Launch launch_rule(int which, const tg::TensorView<double>& x, const tg::TensorView<double>& w, bool is_ragged);

/// The layers of layers.hpp in f64, by name, on small and ragged tensors that `make` gives for each shape and position.
using MakeTensor = std::function<tg::TensorView<double>(const tg::Shape&, int)>;
std::vector<std::pair<std::string, tg::Launch>> small_layers(tg::Device device, const MakeTensor& make);

}  // namespace tests::gradients
