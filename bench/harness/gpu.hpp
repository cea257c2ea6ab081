// The GPU as the benchmarks use it: Tegula and its peers share one stream, and are timed on it by the GPU.
#pragma once

#include <functional>
#include <optional>
#include <tegula/tegula.hpp>

#include "backends/driver/cuda_backend.hpp"
#include "bench/harness/statistics.hpp"
#include "runtime/tensors/tensor.hpp"

namespace bench {

namespace tg = tegula;
using i64 = std::int64_t;

/// Starts work on the stream, and does not wait for it.
using Work = std::function<void()>;

template <class Tensor>
std::byte* address_of(const Tensor& tensor) {
  return tg::detail::address_of(tg::detail::TensorAccess::data(tensor));
}

class Gpu {
 public:
  /// Throws unless `device` is a GPU. A CUDA device's context is current while this object lives.
  explicit Gpu(tg::Device device);
  ~Gpu() { share_stream(false); }

  tg::Device device() const { return device_; }
  bool is_cuda() const { return context_.has_value(); }
  tg::detail::cuda::Target target() const { return cuda().target; }
  /// As text, for a peer's command line.
  std::string ordinal() const { return device_.name().substr(device_.name().find(':') + 1); }
  void* stream() const { return handle_; }
  /// While this is on, all of Tegula's work goes to that stream, in order with the peers'. Dependent launch is then
  /// off, since the peers lack it. It starts on.
  void share_stream(bool is_on) const;

  Work work(const tg::Launch& launch) const;
  Work work(const tg::Operation<>& operation) const;
  Work copy(std::byte* to, const std::byte* from, i64 bytes) const;
  /// Fills memory with a byte that is NaN in every float type, so that an element left unwritten fails its check.
  void poison(std::byte* address, i64 bytes) const;

  /// Runs the two in ABBA order, so that clock drift affects them equally, and evicts L2 before each run. A quarter as
  /// many runs come first, to warm up.
  Timings compare(const Work& ours, const Work& theirs, int pairs) const;
  /// The seconds of each run of one side alone. `runs` must be even.
  std::vector<double> time(const Work& work, int runs) const;

 private:
  using Event = tg::detail::cuda::EventHandle;

  const tg::detail::cuda::Gpu& cuda() const;
  /// Gives `work` the device's own handle of the shared stream.
  void in_order(const std::function<void(void*)>& work) const;
  /// The seconds of each of `count` runs.
  std::vector<double> by_events(int count, const std::function<void(int)>& run) const;
  std::vector<double> by_timestamps(int count, const std::function<void(int)>& run) const;

  tg::Device device_;
  tg::detail::Backend& backend_;
  std::optional<tg::detail::cuda::ContextScope> context_;
  tg::Stream stream_;
  tg::detail::cuda::StreamHandle handle_ = nullptr;
  tg::Tensor<std::uint8_t> flush_;
};

/// The same card as a Vulkan device, through CUDA. Null if it is not NVIDIA's.
std::unique_ptr<const Gpu> through_cuda(const Gpu& vulkan);

}  // namespace bench
