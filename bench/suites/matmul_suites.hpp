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

/// The time to trace a matmul, compile it or find it in the disk cache, load it and run it. It must be the process's
/// first.
double seconds_for_a_first_matmul(const Gpu& gpu);

}  // namespace bench
