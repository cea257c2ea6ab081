// A hand-written CUDA kernel between two of Tegula's. It declares what it reads and writes, and so takes its turn.
#include <iostream>

#include "kernels.hpp"

namespace {

namespace tg = tegula;

const auto reverse = tg::unsafe::ForeignKernel::from_source(R"(
extern "C" __global__ void reverse(int* to, const int* from, int count) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) to[at] = from[count - 1 - at];
})",
                                                            "reverse");

bool run(tg::Device device) {
  constexpr int count = 2000;
  const auto add_to_its_reverse = [&](tg::Tensor<int> x, tg::Tensor<int> reversed, tg::Tensor<int> sum) {
    const tg::Operation<> work = reverse({.grid = {(count + 255) / 256}, .block = {256}}, tg::unsafe::writes(reversed),
                                         tg::unsafe::reads(x), count)
                                     .then(examples::add<int>(sum.partition({512}), x, reversed));
    return work.returning(std::move(sum));
  };
  const auto scratch = tg::ops::empty<int>(device, {count});
  const tg::Tensor<int> sum =
      tg::when_all(tg::ops::arange<int>(device, count), scratch, scratch).then(add_to_its_reverse).sync();
  std::cout << sum << '\n';
  return sum.to_vector() == std::vector(count, count - 1);
}

}  // namespace

int main() try {
  const tg::Device device = tg::Device::best();
  if (device.compute_capability() > 0) return run(device) ? 0 : 1;
  std::cout << "CUDA C++ needs an NVIDIA GPU\n";
  return 77;  // skipped
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
