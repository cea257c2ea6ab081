#include "bench/suites/block_scaled_cases.hpp"

#include <tegula/kernels/block_scaled.hpp>
#include <tegula/kernels/quantize.hpp>

#include "bench/harness/cases.hpp"
#include "bench/harness/device_data.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

/// Normally distributed numbers in NVFP4, and the same in bf16, which holds them exactly.
struct Nvfp4Matrix {
  Nvfp4Matrix(const Gpu& gpu, i64 rows, i64 columns, int seed)
      : wide(normal_tensor<tg::bf16>(gpu, {rows, columns}, seed)),
        values(tg::Tensor<std::uint8_t>::zeros(gpu.device(), {rows, columns / 2})),
        scales(tg::Tensor<tg::e4m3>::zeros(gpu.device(), {rows, columns / 16})) {
    tg::kernels::quantize(values, scales, wide).then(tg::kernels::dequantize(wide, values, scales)).sync();
  }

  tg::Tensor<tg::bf16> wide;
  tg::Tensor<std::uint8_t> values;
  tg::Tensor<tg::e4m3> scales;
};

Row time_nvfp4_matvec(const Gpu& gpu, i64 rows, i64 columns) {
  const std::string name = tg::detail::text("matvec NVFP4 {}x{}", rows, columns);
  const Nvfp4Matrix a(gpu, rows, columns, 1);
  const auto x = normal_tensor<tg::bf16>(gpu, {columns}, 2);
  auto y = tg::Tensor<float>::zeros(gpu.device(), {rows}), expected = tg::Tensor<float>::zeros(gpu.device(), {rows});
  const Work ours = gpu.work(tg::kernels::block_scaled_matvec(y, a.values, a.scales, x));
  const Work theirs = gpu.work(tg::kernels::matvec(expected, a.wide, x));
  gpu.poison(address_of(y), rows * i64{sizeof(float)});
  ours();
  theirs();
  check_elements(gpu, name, y, expected, 1e-2f);
  const double weights = 1e-9 * static_cast<double>(rows * columns);
  return row_of(name, "bf16", "Gweight/s", gpu.compare(ours, theirs, 100), weights, weights);
}

}  // namespace

void add_block_scaled_cases(const Gpu& gpu, const std::function<void(Row)>& add) {
  for (const auto& [rows, columns] : {std::array<i64, 2>{16384, 16384}, {5120, 25600}, {25600, 5120}, {4096, 4096}})
    add(time_nvfp4_matvec(gpu, rows, columns));
}

}  // namespace bench
