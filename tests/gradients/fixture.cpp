#include "gradients/fixture.hpp"

#include <cmath>
#include <numeric>

#include "runtime/launch/kernel.hpp"
#include "support/shapes.hpp"
#include "support/system.hpp"

namespace tests::gradients {
namespace {

using namespace tg::detail;

Numbers elements_of(const TensorData& tensor) { return TensorAccess::make<tg::TensorView<double>>(tensor).to_vector(); }

double inner_product(const Numbers& a, const Numbers& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

Numbers quarters(i64 count, int k) {
  Numbers numbers;
  for (i64 i = 0; i < count; ++i)
    numbers.push_back(static_cast<double>((i * i + (3 + 2 * k) * i + k) % 11 % 9 - 4) / 4);
  return numbers;
}

tg::TensorView<double> random_tensor(tg::Device device, const tg::Shape& shape, int seed, double low) {
  return Array<double>(device, shape, random_numbers(element_count(shape), seed, low, 1)).view();
}

tg::TensorView<double> blank(tg::Device device, const tg::Shape& shape) {
  return Array<double>(device, shape, Numbers(element_count(shape))).view();
}

Differentiated::Differentiated(const tg::Launch& launch, const std::vector<int>& inputs, Arrangement arrangement)
    : launch_(launch) {
  std::array<std::vector<GradientPair>, 2> pairs;
  const std::vector<ir::Parameter>& parameters = LaunchAccess::kernel(launch).signature().parameters;
  for (int position = 0; position < count_of(parameters); ++position) {
    const TensorData& tensor = LaunchAccess::arguments(launch)[position].tensor;
    const bool is_output = parameters[position].is_written();
    if (!parameters[position].is_tensor() || !ir::is_float(tensor.dtype) ||
        (!is_output && !inputs.empty() && !contains(inputs, position)))
      continue;
    UntypedArray gradient(tensor.device(), tensor.dtype, tensor.shape, arrangement);
    if (is_output) gradient.fill(quarters(tensor.size(), position));
    (is_output ? given_ : wanted_).emplace(position, gradient);
    pairs.at(is_output ? 0 : 1).push_back({position, {}, gradient.data()});
  }
  backward_ = derive_backward(launch, pairs[0], pairs[1]);
}

Numbers Differentiated::run() const {
  backward().sync();
  Numbers all;
  for (const auto& [position, gradient] : wanted_) std::ranges::copy(gradient.values(), std::back_inserter(all));
  return all;
}

double Differentiated::weighted_outputs(int input, const Numbers& values) const {
  const tg::Device check = tg::Device::check();
  const tg::Launch copy = copy_to(check, launch_);
  std::vector arguments(LaunchAccess::arguments(copy).begin(), LaunchAccess::arguments(copy).end());
  arguments[input].tensor = Array<double>(check, arguments[input].tensor.shape, values).data();
  LaunchAccess::with_arguments(copy, arguments).sync();
  double total = 0;
  for (const auto& [position, gradient] : given_)
    total += inner_product(elements_of(arguments[position].tensor), gradient.values());
  return total;
}

testing::AssertionResult Differentiated::agrees_with_differences() const {
  constexpr double step = 1e-6;
  backward().sync();
  for (const auto& [position, gradient] : wanted_) {
    const Numbers centre = elements_of(LaunchAccess::arguments(launch_)[position].tensor);
    const Numbers direction = random_numbers(std::ssize(centre), 1000 + position);
    const auto at = [&, input = position](double distance) {
      Numbers moved = centre;
      for (std::size_t i = 0; i < moved.size(); ++i) moved[i] += distance * direction[i];
      return weighted_outputs(input, moved);
    };
    const double ahead = at(step), expected = (ahead - at(-step)) / (2 * step);
    const double actual = inner_product(gradient.values(), direction);
    if (!(std::abs(actual - expected) <= 1e-6 * (1 + std::abs(expected)) + 1e-8 * std::abs(ahead))) {
      return testing::AssertionFailure() << "the slope by argument " << position + 1 << " is " << actual << ", not "
                                         << expected;
    }
  }
  return testing::AssertionSuccess();
}

bool OnEveryBackendQuickly::takes_all_cases() {
  return (GetParam() != "cpu" && GetParam() != "nvrtc") || runs_long_tests();
}

void OnEveryBackendQuickly::expect_right_gradients(const Differentiated& differentiated) {
  EXPECT_TRUE(differentiated.agrees_with_differences());
  if (GetParam() != "nvrtc") return;
  for (const tg::Launch& launch : differentiated.backward().launches()) expect_to_compile(launch);
}

}  // namespace tests::gradients
