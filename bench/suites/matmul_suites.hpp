// The suites that time the library's matmul and attention.
#pragma once

#include "bench/harness/report.hpp"
#include "bench/harness/session.hpp"
#include "bench/peers/python_peer.hpp"

namespace bench {

void gemm_suite(const Gpu& gpu, const std::function<void(Row)>& add);
void attention_suite(const Gpu& gpu, const std::function<void(Row)>& add);
/// The attention suite's cases on the path of GPUs other than Hopper, beside PyTorch's FlashAttention-2.
void mma_sync_suite(const Gpu& gpu, Session& session, const std::function<void(Row)>& add);
Row time_attention_against_twin(const Gpu& gpu);

void add_extra_matmuls(const Gpu& gpu, const PythonPeer& python, const std::function<void(Row)>& add);
void add_extra_attentions(const Gpu& gpu, const PythonPeer& python, const std::function<void(Row)>& add);
/// Further cases: the forced mma.sync path, Triton as the peer, and other shapes and inputs.
inline void products_suite(const Gpu& gpu, const std::function<void(Row)>& add) {
  const PythonPeer python(gpu);
  add_extra_matmuls(gpu, python, add);
  add_extra_attentions(gpu, python, add);
}

/// `cuda` is the same card, or null. With none, these only print Vulkan's times.
void add_vulkan_matmuls(const Gpu& gpu, const Gpu* cuda, Session& session, const std::function<void(Row)>& add);
void add_vulkan_attentions(const Gpu& gpu, const Gpu* cuda, Session& session, const std::function<void(Row)>& add);
/// Beside our own mma.sync path, since Vulkan's portable matrices are those instructions.
inline void vulkan_products_suite(const Gpu& gpu, Session& session, const std::function<void(Row)>& add) {
  const auto cuda = through_cuda(gpu);
  add_vulkan_matmuls(gpu, cuda.get(), session, add);
  add_vulkan_attentions(gpu, cuda.get(), session, add);
}

/// The time to trace a matmul, compile it or find it in the disk cache, load it and run it. It must be the process's
/// first.
double seconds_for_a_first_matmul(const Gpu& gpu);

}  // namespace bench
