// The library's matmul beside cuBLAS, cuBLASLt and Triton.
#include <chrono>
#include <nlohmann/json.hpp>
#include <tegula/kernels/gemm.hpp>

#include "bench/harness/cases.hpp"
#include "bench/harness/device_data.hpp"
#include "bench/peers/cublas_lt.hpp"
#include "bench/suites/matmul_suites.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

using tg::bf16;
using tg::detail::text;
using Size = std::array<i64, 3>;  // M, N and K

constexpr std::array<Size, 11> sizes{{{1024, 1024, 1024},
                                      {2048, 2048, 2048},
                                      {2560, 2560, 2560},
                                      {4096, 4096, 4096},
                                      {5120, 5120, 5120},
                                      {8192, 8192, 8192},
                                      {16384, 16384, 16384},
                                      {2048, 19456, 2560},
                                      {128, 5120, 25600},
                                      {4096, 4096, 512},
                                      {4000, 4008, 4016}}};

double teraflop_of(const Size& size) { return 2e-12 * static_cast<double>(size[0] * size[1] * size[2]); }
std::string name_of(const Size& size, tg::DType dtype, bool b_is_transposed) {
  return text("{} {}x{}x{}, B {}", dtype, size[0], size[1], size[2], b_is_transposed ? "NxK" : "KxN");
}
/// About a third of a second's worth, within limits.
int pairs_for(const Size& size) { return std::clamp(static_cast<int>(100 / teraflop_of(size)), 30, 200); }

/// Against Triton if there is a Python peer, and else against cuBLAS.
template <class T>
Row time_gemm(const Gpu& gpu, const Size& size, bool b_is_transposed, const tg::kernels::MatmulOptions& options = {},
              const PythonPeer* python = nullptr) {
  const auto [rows, columns, depth] = size;
  const std::string name = name_of(size, tg::dtype_of<T>, b_is_transposed) + (options.launch ? ", mma.sync" : "");
  const auto a = normal_tensor<T>(gpu, {rows, depth}, 4);
  const auto stored = normal_tensor<T>(gpu, {columns, depth}, 5);
  const auto b = b_is_transposed ? stored.permute({1, 0}) : stored.reshape({depth, columns});
  auto c = tg::Tensor<T>::zeros(gpu.device(), {rows, columns});
  auto reference = tg::Tensor<float>::zeros(gpu.device(), {rows, columns});
  const Cublas cublas(gpu);
  const Work ours = gpu.work(tg::kernels::matmul(c, a, b, options));
  gpu.poison(address_of(c), c.size() * i64{sizeof(T)});
  cublas.multiply(reference, a, b)();
  ours();
  check_elements(gpu, name, c, reference,
                 5e-4f * std::sqrt(static_cast<float>(depth)));  // for another order of summation
  const Timings seconds = python != nullptr
                              ? python->compare(ours, {{"peer", "Triton"}, {"m", rows}, {"n", columns}, {"k", depth}})
                              : gpu.compare(ours, cublas.multiply(c, a, b), pairs_for(size));
  return row_of(name, python != nullptr ? "Triton" : "cuBLAS", "TFLOP/s", seconds, teraflop_of(size),
                teraflop_of(size));
}

Row time_fp8_gemm(const Gpu& gpu, const Size& size) {
  const auto [rows, columns, depth] = size;
  const std::string name = name_of(size, tg::DType::e4m3, true);
  const auto a = normal_tensor<tg::e4m3>(gpu, {rows, depth}, 4);
  const auto b = normal_tensor<tg::e4m3>(gpu, {columns, depth}, 5);
  const auto one = tg::Tensor<float>::from(gpu.device(), {1.0f}, {1});
  auto c = tg::Tensor<bf16>::zeros(gpu.device(), {rows, columns});
  auto reference = tg::Tensor<float>::zeros(gpu.device(), {rows, columns});
  const Work ours = gpu.work(tg::kernels::scaled_matmul(c, a, b.permute({1, 0}), one, one));
  const Work exact = cublas_lt_multiply(gpu, reference, a, b);
  gpu.poison(address_of(c), c.size() * i64{sizeof(bf16)});
  exact();
  ours();
  // On both sides, the tensor cores keep about 14 bits of each 128 terms' sum.
  check_elements(gpu, name, c, reference, 0.004f * std::sqrt(static_cast<float>(depth)));
  return row_of(name, "cuBLASLt", "TFLOP/s", gpu.compare(ours, cublas_lt_multiply(gpu, c, a, b), pairs_for(size)),
                teraflop_of(size), teraflop_of(size));
}

/// Every element must have been written, and a few in each of some rows are checked against f64.
template <class T>
void check_product(const Gpu& gpu, const std::string& name, const tg::Tensor<T>& c, const tg::Tensor<T>& a,
                   const tg::Tensor<T>& transposed_b) {
  check_elements(gpu, name, c, c, 0);
  const i64 size = c.extent(0);
  const auto row_at = [](const tg::Tensor<T>& matrix, i64 row) { return matrix.slice(0, row, row + 1).to_vector(); };
  for (i64 row = 0; row < size; row += size / 16 + 7) {
    const auto left = row_at(a, row), actual = row_at(c, row);
    for (i64 column = row % 64; column < size; column += size / 16 + 9) {
      const auto right = row_at(transposed_b, column);
      double sum = 0;
      for (i64 k = 0; k < size; ++k) sum += double{static_cast<float>(left[k])} * static_cast<float>(right[k]);
      check_element(name, row * size + column, bf16(static_cast<float>(actual[column])), static_cast<float>(sum),
                    static_cast<float>(1e-3 * (std::sqrt(size) + std::fabs(sum))));
    }
  }
}

template <class T>
void add_vulkan_matmul(const Gpu& gpu, const Gpu* cuda, i64 side, Session& session,
                       const std::function<void(Row)>& add) {
  const Size size{side, side, side};
  const std::string name = name_of(size, tg::dtype_of<T>, true);
  if (!session.wants(name)) return;
  // The second work is cuBLAS's.
  std::optional<Cublas> cublas;
  const auto checked = [&](const Gpu& on, const tg::kernels::MatmulOptions& options) {
    const auto a = normal_tensor<T>(on, {side, side}, 4), b = normal_tensor<T>(on, {side, side}, 5);
    auto c = tg::Tensor<T>::zeros(on.device(), {side, side});
    const Work work = on.work(tg::kernels::matmul(c, a, b.permute({1, 0}), options));
    on.poison(address_of(c), c.size() * i64{sizeof(T)});
    work();
    check_product(on, name, c, a, b);
    return std::pair(work, on.is_cuda() ? cublas.emplace(on).multiply(c, a, b.permute({1, 0})) : Work());
  };
  session.attempt(name, [&] {
    const Work ours = checked(gpu, {}).first;
    const double teraflop = teraflop_of(size);
    if (cuda == nullptr) return session.show(name, text("{:.3g} TFLOP/s", teraflop / median(gpu.time(ours, 4))));
    const auto [theirs, vendors] = checked(*cuda, {.launch = {{.force_mma_sync = true}}});
    Row row = row_of(name, "mma.sync", "TFLOP/s", compare_across(gpu, ours, *cuda, theirs), teraflop, teraflop);
    row.notes.push_back(text("{:.3f} of cuBLAS", row.ours * median(cuda->time(vendors, 20)) / teraflop));
    add(row);
  });
}

}  // namespace

void add_vulkan_matmuls(const Gpu& gpu, const Gpu* cuda, Session& session, const std::function<void(Row)>& add) {
  for (const i64 side : {2048, 4096, 8192}) {
    add_vulkan_matmul<tg::f16>(gpu, cuda, side, session, add);
    add_vulkan_matmul<bf16>(gpu, cuda, side, session, add);
  }
}

void gemm_suite(const Gpu& gpu, const std::function<void(Row)>& add) {
  for (const bool b_is_transposed : {true, false}) {
    for (const Size& size : sizes) add(time_gemm<bf16>(gpu, size, b_is_transposed));
    add(time_gemm<tg::f16>(gpu, {8192, 8192, 8192}, b_is_transposed));
  }
  add(time_fp8_gemm(gpu, {8192, 8192, 8192}));
}

void add_extra_matmuls(const Gpu& gpu, const PythonPeer& python, const std::function<void(Row)>& add) {
  for (const i64 size : {2048, 4096, 8192})
    add(time_gemm<bf16>(gpu, {size, size, size}, true, {.launch = {{.force_mma_sync = true}}}));
  for (const Size& size : sizes) add(time_gemm<bf16>(gpu, size, true, {}, &python));
}

double seconds_for_a_first_matmul(const Gpu& gpu) {
  auto c = tg::Tensor<bf16>::zeros(gpu.device(), {2048, 2048});
  const auto x = tg::Tensor<bf16>::zeros(gpu.device(), {2048, 2048});
  const auto start = std::chrono::steady_clock::now();
  tg::kernels::matmul(c, x, x).sync();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace bench
