// Runs add, softmax and matmul on the best device, checks them, and prints their speed.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>

#include "kernels.hpp"

namespace {

namespace tg = tegula;
using i64 = std::int64_t;
using Tensor = tg::Tensor<tg::bf16>;

std::vector<tg::bf16> random_values(i64 count, unsigned seed) {
  std::mt19937 engine(seed);
  std::normal_distribution<float> normal;
  std::vector<tg::bf16> table(1 << 16);
  for (tg::bf16& entry : table) entry = tg::bf16(normal(engine));
  std::vector<tg::bf16> values(count);
  for (tg::bf16& value : values) value = table[engine() % table.size()];
  return values;
}

/// Runs the launch, compares a sample of its output with `expected(index)`, and prints `work` over the median time.
template <class Expected>
bool show(const std::string& name, const tg::Launch& launch, const Tensor& output, Expected expected, double slack,
          double work, const char* unit) {
  launch.sync();
  const std::vector<tg::bf16> actual = output.to_vector();
  bool right = true;
  for (i64 index = 0; index < output.size(); index += output.size() / 4000 | 1) {
    const double wanted = expected(index);
    right = right && std::fabs(actual[index] - wanted) <= std::fabs(wanted) / 128 + slack;
  }
  std::vector<double> seconds;
  for (int repeat = 0; repeat < (output.device().is_gpu() ? 21 : 3); ++repeat) {
    const auto start = std::chrono::steady_clock::now();
    launch.sync();
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(seconds.begin(), seconds.end());
  const double median = seconds[seconds.size() / 2];
  std::printf("%-24s %-6s %9.3f ms %12.2f %s\n", name.c_str(), right ? "right" : "WRONG", median * 1e3,
              work / median / 1e9, unit);
  return right;
}

bool run(tg::Device device) {
  std::printf("bf16 on %s (%s), timed from the host\n", device.name().c_str(), device.description().c_str());
  const i64 n = device.is_gpu() ? 8192 : 512;
  const std::vector<tg::bf16> xs = random_values(n * n, 1);
  const std::vector<tg::bf16> ys = random_values(n * n, 2);
  const Tensor x = Tensor::from(device, xs, {n, n});
  const Tensor y = Tensor::from(device, ys, {n, n});
  Tensor z = Tensor::zeros(device, {n, n});
  const std::string size = tg::to_string(z.shape());
  const auto bytes = static_cast<double>(2 * n * n);

  const auto sum = [&](i64 i) { return xs[i] + ys[i]; };
  const auto share = [&](i64 i) {
    double total = 0;
    for (i64 j = 0; j < n; ++j) total += std::exp(xs[i / n * n + j]);
    return std::exp(xs[i]) / total;
  };
  const auto product = [&](i64 i) {
    double total = 0;
    for (i64 k = 0; k < n; ++k) total += xs[i / n * n + k] * ys[k * n + i % n];
    return total;
  };
  const auto add =
      examples::add<tg::bf16>(z.reshape({n * n}).partition({1024}), x.reshape({n * n}), y.reshape({n * n}));
  const auto softmax = examples::softmax<tg::bf16>(z.partition({1, n}), x);
  const auto matmul = examples::matmul<tg::bf16>(z.partition({128, 256}), x, y, 64);
  bool right = show("add " + size, add, z, sum, 0, 3 * bytes, "GB/s");
  right = show("softmax " + size, softmax, z, share, 0, 2 * bytes, "GB/s") && right;
  return show("matmul " + size, matmul, z, product, 0.05, bytes * static_cast<double>(n), "GFLOP/s") && right;
}

}  // namespace

int main() try { return run(tg::Device::best()) ? 0 : 1; } catch (const tg::Error& error) {
  std::fprintf(stderr, "demo: %s\n", error.what());
  return 2;
}
