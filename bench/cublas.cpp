#include "bench/cublas.hpp"

#include "support/system.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

using namespace tg::detail;

// From library_types.h and cublas_api.h.
constexpr int real_f32 = 0;
constexpr int real_bf16 = 14;
constexpr int compute_f32 = 68;
constexpr int default_algorithm = -1;

void check(int status) {
  if (status != 0) fail("cuBLAS failed with status {}", status);
}

SharedLibrary find_library() {
  std::string reasons;
  for (const char* file : {"libcublas.so.13", "libcublas.so.12"}) {
    for (const std::string& folder :
         {std::string(), environment("CUDA_HOME").value_or("/usr/local/cuda") + "/lib64/"}) {
      if (auto library = SharedLibrary::open(folder + file, reasons)) return *std::move(library);
    }
  }
  fail("cuBLAS, the peer for matrix products, was not found ({}); install the CUDA toolkit", reasons);
}

}  // namespace

Cublas::Cublas(const Gpu& gpu) {
  const SharedLibrary library = find_library();
  int (*create)(void**) = nullptr;
  int (*set_stream)(void*, void*) = nullptr;
  library.load(create, "cublasCreate_v2");
  library.load(set_stream, "cublasSetStream_v2");
  library.load(destroy_, "cublasDestroy_v2");
  library.load(gemm_, "cublasGemmEx");
  check(create(&handle_));
  check(set_stream(handle_, gpu.stream()));
}

Work Cublas::multiply(const Data& c, const Data& a, const Data& b) const {
  return [=, this] {
    const auto transposed = [](const Data& matrix) { return matrix.strides[1] == 1 ? 0 : 1; };
    const auto pitch = [&](const Data& matrix) { return static_cast<int>(matrix.strides[transposed(matrix)]); };
    const float one = 1;
    const float zero = 0;
    // cuBLAS is column-major, so it is asked for the transpose: b' @ a'.
    check(gemm_(handle_, transposed(b), transposed(a), static_cast<int>(c.shape[1]), static_cast<int>(c.shape[0]),
                static_cast<int>(a.shape[1]), &one, tg::detail::address_of(b), real_bf16, pitch(b),
                tg::detail::address_of(a), real_bf16, pitch(a), &zero, tg::detail::address_of(c),
                c.dtype == tg::DType::f32 ? real_f32 : real_bf16, pitch(c), compute_f32, default_algorithm));
  };
}

}  // namespace bench
