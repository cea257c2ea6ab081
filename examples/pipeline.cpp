// Batches flow from the host, through a kernel, and back. Three are in flight at once, so one's copies overlap with
// another's kernel and a third's host work. No stream or event is named: the order follows from what each step uses.
#include <chrono>
#include <cstdio>
#include <numeric>
#include <tegula/tegula.hpp>

namespace {

namespace tg = tegula;

const tg::Kernel square{"square", [](tg::Out<float, 1> z) { z.store(z.load() * z.load()); }};

constexpr int batches = 12;

/// Takes every `step`-th batch through buffers of its own, and gives the sum of all their squares.
tg::Future<double> work_through(tg::Device device, std::int64_t size, int first, int step) {
  auto host = tg::Tensor<float>::pinned(device, {size});
  auto values = tg::Tensor<float>::zeros(device, {size});
  double total = 0;
  for (int batch = first; batch < batches; batch += step) {
    const auto produce = [batch](std::span<float> all) {
      std::fill(all.begin(), all.end(), static_cast<float>(batch));
    };
    const auto consume = [&](std::span<float> all) { total = std::accumulate(all.begin(), all.end(), total); };
    // Submitting a GPU's step blocks while a host step that it needs is running, so that one is awaited first.
    const tg::Operation<> work = tg::ops::on_host(host, produce)
                                     .finished()
                                     .then(tg::ops::copy(values, host))
                                     .then(square(values.partition({1024})))
                                     .then(tg::ops::copy(host, values))
                                     .then(tg::ops::on_host(host, consume));
    co_await work;
  }
  co_return total;
}

bool run(tg::Device device, int in_flight) {
  const std::int64_t size = device.is_gpu() ? 1 << 22 : 1 << 12;
  const auto start = std::chrono::steady_clock::now();
  std::vector<tg::Future<double>> futures;
  for (int first = 0; first < in_flight; ++first) futures.push_back(work_through(device, size, first, in_flight));
  double total = 0;
  for (tg::Future<double>& future : futures) total += future.get();
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  const bool is_right = total == static_cast<double>(size * (batches - 1) * batches * (2 * batches - 1)) / 6;
  std::printf("%d in flight: %s, %.1f ms\n", in_flight, is_right ? "right" : "WRONG", taken.count());
  return is_right;
}

}  // namespace

int main() try {
  // The first run also compiles the kernel and pins memory.
  const tg::Device device = tg::Device::best();
  return run(device, 3) && run(device, 1) && run(device, 3) ? 0 : 1;
} catch (const tg::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
