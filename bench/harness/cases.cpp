#include "bench/harness/cases.hpp"

#include "bench/harness/data.hpp"
#include "bench/harness/machine_code.hpp"
#include "bench/suites/unchecked.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

using tg::bf16;
using tg::detail::text;
using Tensor = tg::Tensor<bf16>;

constexpr int usual_pairs = 60;
constexpr int twin_pairs = 1000;  // twins differ by less than one run's noise
constexpr i64 element_bytes = sizeof(bf16);

std::vector<bf16> result_of(const Gpu& gpu, const tg::Launch& launch, Tensor& output) {
  gpu.poison(address_of(output), output.size() * element_bytes);
  launch.sync();
  return output.to_vector();
}

/// Each side counts the bytes that it reads and writes. The launch moves `tensors` of the output's size.
Row time_bandwidth(const Gpu& gpu, const std::string& name, Peer peer, const tg::Launch& launch, const tg::Launch& twin,
                   int tensors, Tensor& output, const Tensor& input) {
  const i64 bytes = output.size() * element_bytes;
  const double gigabytes = static_cast<double>(bytes) / 1e9;
  if (peer == Peer::unchecked_twin) return against_twin(gpu, name, launch, twin, output, "GB/s", tensors * gigabytes);
  const Timings seconds =
      gpu.compare(gpu.work(launch), gpu.copy(address_of(output), address_of(input), bytes), usual_pairs);
  return row_of(name, "device copy", "GB/s", seconds, tensors * gigabytes, 2 * gigabytes);
}

}  // namespace

Row row_of(const std::string& name, const std::string& peer, const std::string& unit, const Timings& seconds,
           double our_amount, double their_amount) {
  const auto [low, high] = ratio_interval(seconds);
  const double scale = our_amount / their_amount;
  return {"",
          name,
          peer,
          unit,
          our_amount / median(seconds.ours),
          their_amount / median(seconds.theirs),
          {low * scale, high * scale}};
}

Row against_twin(const Gpu& gpu, const std::string& name, const tg::Launch& launch, const tg::Launch& twin,
                 Tensor& output, const std::string& unit, double amount) {
  const tg::Launch allowed = tg::unsafe::allow(twin);
  const std::vector<bf16> expected = output.to_vector();
  const std::vector<bf16> actual = result_of(gpu, allowed, output);
  for (i64 i = 0; i < output.size(); ++i) {
    if (actual[i].bits() != expected[i].bits()) refuse_result("the twin of " + name, i, actual[i], expected[i]);
  }
  Row row = row_of(name, "unchecked twin", unit, gpu.compare(gpu.work(launch), gpu.work(allowed), twin_pairs), amount,
                   amount);
  row.same_code = machine_code(launch, gpu.target()) == machine_code(allowed, gpu.target());
  return row;
}

Timings compare_across(const Gpu& our_gpu, const Work& ours, const Gpu& their_gpu, const Work& theirs) {
  constexpr int bursts = 6, runs = 4;
  Timings seconds;
  for (int burst = 0; burst < 2 * bursts; ++burst) {
    (burst + 1) / 2 % 2 == 0 ? seconds.ours.push_back(median(our_gpu.time(ours, runs)))
                             : seconds.theirs.push_back(median(their_gpu.time(theirs, runs)));
  }
  return seconds;
}

Row time_add(const Gpu& gpu, i64 count, int tile, Peer peer) {
  const std::string name = text("add bf16 {}", count);
  const std::vector<bf16> xs = random_normal(count, 1);
  const std::vector<bf16> ys = random_normal(count, 2);
  const Tensor x = Tensor::from(gpu.device(), xs, {count});
  const Tensor y = Tensor::from(gpu.device(), ys, {count});
  Tensor z = Tensor::zeros(gpu.device(), {count});
  const tg::Launch launch = examples::add<bf16>(z.partition({tile}), x, y);
  const std::vector<bf16> zs = result_of(gpu, launch, z);
  for (i64 i = 0; i < count; ++i) check_element(name, i, zs[i], widen(xs[i]) + widen(ys[i]), 0);
  return time_bandwidth(gpu, name, peer, launch, unchecked::add(z.partition({tile}), x, y), 3, z, x);
}

Row time_softmax(const Gpu& gpu, i64 rows, i64 columns, int tile_rows, Peer peer) {
  const std::string name = text("softmax bf16 {}x{}", rows, columns);
  const std::vector<bf16> xs = random_normal(rows * columns, 3);
  const Tensor x = Tensor::from(gpu.device(), xs, {rows, columns});
  Tensor y = Tensor::zeros(gpu.device(), {rows, columns});
  const tg::Launch launch = examples::softmax<bf16>(y.partition({tile_rows, columns}), x);
  const std::vector<bf16> ys = result_of(gpu, launch, y);
  std::vector<float> exponentials(1 << 16);
  for (int bits = 0; bits < 1 << 16; ++bits) {
    exponentials[bits] = std::exp(widen(bf16::from_bits(static_cast<std::uint16_t>(bits))));
  }
  for (i64 first = 0; first < rows * columns; first += columns) {
    double total = 0;
    for (i64 i = first; i < first + columns; ++i) total += exponentials[xs[i].bits()];
    const auto scale = static_cast<float>(1 / total);
    for (i64 i = first; i < first + columns; ++i) check_element(name, i, ys[i], exponentials[xs[i].bits()] * scale, 0);
  }
  return time_bandwidth(gpu, name, peer, launch, unchecked::softmax(y.partition({tile_rows, columns}), x), 2, y, x);
}

Row time_matmul(const Gpu& gpu, const MatmulShape& shape, Peer peer) {
  const auto [rows, columns, depth, b_is_transposed, tile] = shape;
  const std::string name = text("matmul bf16 {}x{}x{}, B {}", rows, columns, depth, b_is_transposed ? "NxK" : "KxN");
  const Cublas cublas(gpu);
  const Tensor a = Tensor::from(gpu.device(), random_normal(rows * depth, 4), {rows, depth});
  const Tensor stored = Tensor::from(gpu.device(), random_normal(depth * columns, 5), {depth, columns});
  const auto b = b_is_transposed ? stored.reshape({columns, depth}).permute({1, 0}) : stored.view();
  Tensor c = Tensor::zeros(gpu.device(), {rows, columns});
  const tg::Launch launch = examples::matmul<bf16>(c.partition({tile[0], tile[1]}), a, b, tile[2]);

  auto reference = tg::Tensor<float>::zeros(gpu.device(), {rows, columns});
  cublas.multiply(reference, a, b)();
  const std::vector<float> expected = reference.to_vector();
  const std::vector<bf16> actual = result_of(gpu, launch, c);
  const float slack = 5e-4f * std::sqrt(static_cast<float>(depth));  // for another order of summation
  for (i64 i = 0; i < rows * columns; ++i) check_element(name, i, actual[i], expected[i], slack);

  const double teraflop = 2e-12 * static_cast<double>(rows * columns * depth);
  if (peer == Peer::unchecked_twin) {
    return against_twin(gpu, name, launch, unchecked::matmul(c.partition({tile[0], tile[1]}), a, b, tile[2]), c,
                        "TFLOP/s", teraflop);
  }
  return row_of(name, "cuBLAS", "TFLOP/s", gpu.compare(gpu.work(launch), cublas.multiply(c, a, b), usual_pairs),
                teraflop, teraflop);
}

}  // namespace bench
