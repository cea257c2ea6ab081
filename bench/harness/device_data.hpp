// Inputs that are made, and results that are checked, on the GPU: the largest would take the host many seconds.
#pragma once

#include "bench/harness/data.hpp"

namespace bench {

inline constexpr i64 flat_tile = 2048;

/// Seeded, and normally distributed with standard deviation `spread`.
template <class T>
tg::Tensor<T> normal_tensor(const Gpu& gpu, const tg::Shape& shape, int seed, float spread = 1) {
  static const tg::Kernel fill{"fill_normal", [](tg::Out<T, 1> x, tg::Scalar<int> key, tg::Scalar<float> scale) {
                                 const auto counter = x.index(0) * flat_tile + tg::iota(flat_tile);
                                 x.store(tg::cast<T>(tg::random_normal(key, counter) * scale));
                               }};
  auto tensor = tg::Tensor<T>::zeros(gpu.device(), shape);
  fill(tensor.reshape({tensor.size()}).partition({flat_tile}), seed, spread).sync();
  return tensor;
}

/// Throws unless each element is the expected one to within bf16's `roundings` and `slack`. It follows the work that is
/// on the benchmarks' stream.
template <class T, class U>
void check_elements(const Gpu& gpu, const std::string& name, const tg::Tensor<T>& actual, const tg::Tensor<U>& expected,
                    float slack, int roundings = 1) {
  static const tg::Kernel find{
      "find_wrong", [](tg::Out<bool, 1> is_wrong, tg::In<T, 1> x, tg::In<U, 1> y, tg::Scalar<float> absolute,
                       tg::Scalar<float> relative) {
        const auto ours = tg::cast<float>(x.tiled({flat_tile}).load(is_wrong.index(0)));
        const auto theirs = tg::cast<float>(y.tiled({flat_tile}).load(is_wrong.index(0)));
        is_wrong.store(!tg::all(tg::abs(ours - theirs) <= tg::abs(theirs) * relative + absolute));
      }};
  const auto x = actual.reshape({actual.size()});
  const auto y = expected.reshape({actual.size()});
  auto flags = tg::Tensor<bool>::zeros(gpu.device(), {(x.size() + flat_tile - 1) / flat_tile});
  gpu.work(find(flags.partition({1}), x, y, slack, 0x1.01p-8f * static_cast<float>(roundings)))();
  const std::vector<bool> is_wrong = flags.to_vector();
  const i64 first = (std::find(is_wrong.begin(), is_wrong.end(), true) - is_wrong.begin()) * flat_tile;
  if (first >= x.size()) return;
  const auto ours = x.slice(0, first, std::min(first + flat_tile, x.size())).to_vector();
  const auto theirs = y.slice(0, first, first + std::ssize(ours)).to_vector();
  const auto error = [&](i64 i) { return std::fabs(static_cast<float>(ours[i]) - static_cast<float>(theirs[i])); };
  i64 worst = 0;
  for (i64 i = 1; i < std::ssize(ours) && !std::isnan(error(worst)); ++i) worst = error(i) <= error(worst) ? worst : i;
  refuse_result(name, first + worst, static_cast<float>(ours[worst]), static_cast<float>(theirs[worst]));
}

}  // namespace bench
