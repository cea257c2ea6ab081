#include "bench/peers/cublas.hpp"

#include "support/system.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

using namespace tg::detail;

// From cublas_api.h.
constexpr int default_algorithm = -1;

void check(int status) {
  if (status != 0) fail("cuBLAS failed with status {}", status);
}

}  // namespace

SharedLibrary find_cuda_library(const std::string& name) {
  std::string reasons;
  for (const int version : {13, 12}) {
    for (const std::string& folder :
         {std::string(), environment("CUDA_HOME").value_or("/usr/local/cuda") + "/lib64/"}) {
      if (auto library = SharedLibrary::open(text("{}lib{}.so.{}", folder, name, version), reasons))
        return *std::move(library);
    }
  }
  fail("cuBLAS, the peer for matmuls, was not found ({}); install the CUDA toolkit", reasons);
}

int cuda_type(tg::DType dtype) {
  switch (dtype) {
    case tg::DType::f32: return 0;
    case tg::DType::f16: return 2;
    case tg::DType::bf16: return 14;
    case tg::DType::e4m3: return 28;
    default: bug("no benchmark gives cuBLAS {}", dtype);
  }
}

Cublas::Cublas(const Gpu& gpu) {
  const SharedLibrary library = find_cuda_library("cublas");
  int (*create)(void**) = nullptr;
  int (*set_stream)(void*, void*) = nullptr;
  library.load(create, "cublasCreate_v2");
  library.load(set_stream, "cublasSetStream_v2");
  library.load(destroy_, "cublasDestroy_v2");
  library.load(gemm_, "cublasGemmEx");
  check(create(&handle_));
  check(set_stream(handle_, gpu.stream()));
}

Work Cublas::multiply_untyped(const Data& c, const Data& a, const Data& b) const {
  return [=, this] {
    const auto transposed = [](const Data& matrix) { return matrix.strides[1] == 1 ? 0 : 1; };
    const auto pitch = [&](const Data& matrix) { return static_cast<int>(matrix.strides[transposed(matrix)]); };
    const float one = 1;
    const float zero = 0;
    // cuBLAS is column-major, so it is asked for the transpose: b' @ a'.
    check(gemm_(handle_, transposed(b), transposed(a), static_cast<int>(c.shape[1]), static_cast<int>(c.shape[0]),
                static_cast<int>(a.shape[1]), &one, tg::detail::address_of(b), cuda_type(b.dtype), pitch(b),
                tg::detail::address_of(a), cuda_type(a.dtype), pitch(a), &zero, tg::detail::address_of(c),
                cuda_type(c.dtype), pitch(c), cublas_compute_f32, default_algorithm));
  };
}

}  // namespace bench
