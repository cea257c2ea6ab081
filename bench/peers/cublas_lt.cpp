#include "bench/peers/cublas_lt.hpp"

#include "bench/peers/cublas.hpp"
#include "support/text.hpp"

namespace bench {
namespace lt {

using Handle = std::shared_ptr<void>;

// From cublasLt.h.
constexpr int transpose_a_attribute = 3;
constexpr int workspace_attribute = 1;
struct Heuristic {
  std::array<std::uint64_t, 8> algorithm;
  std::array<std::uint64_t, 4> details;
};

constexpr std::size_t workspace_bytes = 32 << 20;  // as NVIDIA recommends for Hopper

/// Each argument must have exactly its parameter's type.
template <class... Arguments>
void call(const std::string& name, Arguments... arguments) {
  static const tg::detail::SharedLibrary library = find_cuda_library("cublasLt");
  int (*function)(Arguments...) = nullptr;
  library.load(function, ("cublasLt" + name).c_str());
  if (const int status = function(arguments...); status != 0)
    tg::detail::fail("cublasLt{} failed with status {}", name, status);
}

template <class... Arguments>
Handle create(const std::string& kind, Arguments... arguments) {
  void* handle = nullptr;
  call(kind + "Create", &handle, arguments...);
  return {handle, [kind](void* made) { call(kind + "Destroy", made); }};
}

template <class T>
Handle layout_of(const tg::Tensor<T>& matrix) {
  return create("MatrixLayout", cuda_type(tg::dtype_of<T>), matrix.extent(1), matrix.extent(0), matrix.extent(1));
}

}  // namespace lt

using namespace lt;

template <class Result>
Work cublas_lt_multiply(const Gpu& gpu, tg::Tensor<Result>& c, const tg::Tensor<tg::e4m3>& a,
                        const tg::Tensor<tg::e4m3>& b) {
  const Handle handle = create("");
  const Handle matmul = create("MatmulDesc", cublas_compute_f32, cuda_type(tg::DType::f32));
  const Handle preference = create("MatmulPreference");
  const int transposed = 1;
  call("MatmulDescSetAttribute", matmul.get(), transpose_a_attribute, &transposed, sizeof transposed);
  call("MatmulPreferenceSetAttribute", preference.get(), workspace_attribute, &workspace_bytes, sizeof workspace_bytes);
  // cuBLASLt is column-major, so it is asked for the transpose: b @ a'.
  const std::array layouts{layout_of(b), layout_of(a), layout_of(c)};
  Heuristic best{};
  int found = 0;
  call("MatmulAlgoGetHeuristic", handle.get(), matmul.get(), layouts[0].get(), layouts[1].get(), layouts[2].get(),
       layouts[2].get(), preference.get(), 1, &best, &found);
  if (found == 0) tg::detail::fail("cuBLASLt cannot multiply 8-bit floats on {}", gpu.device().description());
  const auto workspace = tg::Tensor<std::uint8_t>::zeros(gpu.device(), {workspace_bytes}).view();
  return [=, stream = gpu.stream(), to = address_of(c), first = address_of(b), second = address_of(a)] {
    const float one = 1;
    const float zero = 0;
    call("Matmul", handle.get(), matmul.get(), &one, first, layouts[0].get(), second, layouts[1].get(), &zero, to,
         layouts[2].get(), to, layouts[2].get(), &best.algorithm, address_of(workspace), workspace_bytes, stream);
  };
}

template Work cublas_lt_multiply(const Gpu&, tg::Tensor<float>&, const tg::Tensor<tg::e4m3>&,
                                 const tg::Tensor<tg::e4m3>&);
template Work cublas_lt_multiply(const Gpu&, tg::Tensor<tg::bf16>&, const tg::Tensor<tg::e4m3>&,
                                 const tg::Tensor<tg::e4m3>&);

}  // namespace bench
