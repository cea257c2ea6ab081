// cuBLAS as a peer. It is loaded at run time, so that the benchmarks build without the CUDA toolkit.
#pragma once

#include "bench/harness/gpu.hpp"
#include "support/system.hpp"

namespace bench {

/// `name` is as in "cublas".
tg::detail::SharedLibrary find_cuda_library(const std::string& name);
/// Its number in library_types.h.
int cuda_type(tg::DType dtype);
inline constexpr int cublas_compute_f32 = 68;

class Cublas {
 public:
  explicit Cublas(const Gpu& gpu);
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;
  ~Cublas() { destroy_(handle_); }

  /// c = a @ b, summed in f32, for a row-major `c`. Each operand may be contiguous along either axis.
  template <class Result, class A, class B>
  Work multiply(tg::Tensor<Result>& c, const A& a, const B& b) const {
    using tg::detail::TensorAccess;
    return multiply_untyped(TensorAccess::data(c), TensorAccess::data(a), TensorAccess::data(b));
  }

 private:
  using Data = tg::detail::TensorData;
  Work multiply_untyped(const Data& c, const Data& a, const Data& b) const;

  void* handle_ = nullptr;
  int (*destroy_)(void*) = nullptr;
  int (*gemm_)(void*, int transpose_a, int transpose_b, int m, int n, int k, const void* alpha, const void* a,
               int a_type, int a_pitch, const void* b, int b_type, int b_pitch, const void* beta, void* c, int c_type,
               int c_pitch, int compute_type, int algorithm) = nullptr;
};

}  // namespace bench
