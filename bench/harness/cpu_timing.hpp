// What the CPU's suites share: data, the check of results, the peers for bandwidth, and the timing.
#pragma once

#include <cmath>
#include <cstring>

#include "backends/cpu/cpu_backend.hpp"
#include "bench/harness/cases.hpp"
#include "bench/harness/data.hpp"

namespace bench {

/// Does one warm-up run, then returns the seconds of this many timed runs.
using Burst = std::function<std::vector<double>(int runs)>;

inline tg::detail::cpu::CpuBackend& host() { return tg::detail::cpu::CpuBackend::get(); }

Burst burst_of(Work work);

struct HostPeer {
  std::string name;
  double amount;
  std::function<Burst()> prepare;
  /// OpenMP's threads spin after their work, and would take the cores from whatever runs next.
  bool spins_after_work = false;
};

HostPeer threaded_copy(std::byte* to, const std::byte* from, i64 bytes);
/// Each thread reads several regions at once: the number that is fastest on this machine.
HostPeer threaded_read(const std::byte* data, i64 bytes);

/// Times `work` and the peer in bursts of runs, in ABBA order.
Row time_beside(const std::string& name, const std::string& unit, double amount, const Work& work,
                const HostPeer& peer);

/// Normally distributed.
template <class T>
tg::Tensor<T> host_normals(const tg::Shape& shape, int seed) {
  static const tg::Kernel fill{
      "fill_normal", [](tg::Out<T, 1> x, tg::Scalar<int> key) {
        x.store(tg::cast<T>(tg::random_normal(key, x.index(0) * x.tile_extent(0) + tg::iota(x.tile_extent(0)))));
      }};
  auto tensor = tg::Tensor<T>::zeros(tg::Device::cpu(), shape);
  fill(tensor.reshape({tensor.size()}).partition({4096}), seed).sync();
  return tensor;
}

template <class T>
double element(const tg::Tensor<T>& tensor, i64 index) {
  return static_cast<float>(reinterpret_cast<const T*>(address_of(tensor))[index]);
}

inline double sum_over(i64 count, const std::function<double(i64)>& term) {
  double total = 0;
  for (i64 index = 0; index < count; ++index) total += term(index);
  return total;
}

/// Runs `work`, and throws unless elements from all over `result`, the last among them, are as expected.
template <class T>
void check_samples(const std::string& name, const Work& work, const tg::Tensor<T>& result, double slack,
                   const std::function<double(i64)>& expected) {
  std::memset(address_of(result), 0xff, result.size() * sizeof(T));
  work();
  for (i64 index = result.size() - 1; index >= 0; index -= result.size() / 101 + 1) {
    const double wanted = expected(index);
    if (std::fabs(element(result, index) - wanted) <= std::fabs(wanted) * (sizeof(T) == 2 ? 0x1p-7 : 1e-5) + slack)
      continue;
    refuse_result(name, index, static_cast<float>(element(result, index)), static_cast<float>(wanted));
  }
}

}  // namespace bench
