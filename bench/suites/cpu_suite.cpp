#include "bench/suites/cpu_suite.hpp"

#include <nlohmann/json.hpp>
#include <tegula/kernels.hpp>

#include "bench/harness/cpu_timing.hpp"
#include "bench/peers/onednn.hpp"
#include "bench/peers/python_peer.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

template <class T>
void time_host_rows(const Wanted& is_wanted, const std::function<void(Row)>& add) {
  if (!is_wanted("add") && !is_wanted("softmax") && !is_wanted("rms_norm")) return;
  constexpr i64 bytes = i64{512} << 20;
  constexpr i64 columns = 4096;
  const tg::Shape shape{bytes / columns / i64{sizeof(T)}, columns};
  const auto x = host_normals<T>(shape, 1), y = host_normals<T>(shape, 2), weight = host_normals<T>({columns}, 3);
  auto z = tg::Tensor<T>::zeros(tg::Device::cpu(), shape);
  const auto time = [&](const char* kernel, int tensors, const tg::Operation<>& operation,
                        const std::function<double(i64)>& expected) {
    const std::string name = tg::detail::text("{} {}{}", kernel, tg::dtype_of<T>, shape);
    if (!is_wanted(kernel)) return;
    check_samples(
        name, [&] { operation.sync(); }, z, 0, expected);
    add(time_beside(
        name, "GB/s", 1e-9 * bytes * tensors, [&] { operation.sync(); },
        threaded_copy(address_of(z), address_of(x), bytes)));
  };
  const auto row_sum = [&](i64 index, double (*function)(double)) {
    return sum_over(columns, [&](i64 column) { return function(element(x, index / columns * columns + column)); });
  };
  time("add", 3, tg::kernels::add(z, x, y), [&](i64 i) { return element(x, i) + element(y, i); });
  time("softmax", 2, tg::kernels::softmax(z, x),
       [&](i64 i) { return std::exp(element(x, i)) / row_sum(i, [](double v) { return std::exp(v); }); });
  time("rms_norm", 2, tg::kernels::rms_norm(z, x, weight), [&](i64 i) {
    return element(x, i) * element(weight, i % columns) /
           std::sqrt(row_sum(i, [](double v) { return v * v; }) / columns + 1e-6);
  });
}

Row time_host_matvec() {
  constexpr i64 rows = 131072, columns = 4096, bytes = 2 * rows * columns;
  const auto a = host_normals<tg::bf16>({rows, columns}, 4), x = host_normals<tg::bf16>({columns}, 5);
  auto y = tg::Tensor<tg::bf16>::zeros(tg::Device::cpu(), {rows});
  const std::string name = tg::detail::text("matvec bf16{}", a.shape());
  const tg::Operation<> operation = tg::kernels::matvec(y, a, x);
  check_samples(
      name, [&] { operation.sync(); }, y, 1e-3,
      [&](i64 row) { return sum_over(columns, [&](i64 k) { return element(a, row * columns + k) * element(x, k); }); });
  return time_beside(
      name, "GB/s", 1e-9 * bytes, [&] { operation.sync(); }, threaded_read(address_of(a), bytes));
}

template <class T>
Row time_host_matmul(i64 size) {
  const auto a = host_normals<T>({size, size}, 6), b = host_normals<T>({size, size}, 7);
  auto c = tg::Tensor<T>::zeros(tg::Device::cpu(), {size, size});
  const std::string name = tg::detail::text("matmul {0} {1}x{1}x{1}", tg::dtype_of<T>, size);
  const auto check = [&](const Work& work) {
    check_samples(name, work, c, 1e-3, [&](i64 i) {
      return sum_over(size, [&](i64 k) { return element(a, i / size * size + k) * element(b, k * size + i % size); });
    });
    return burst_of(work);
  };
  const tg::Operation<> operation = tg::kernels::matmul(c, a, b);
  check([&] { operation.sync(); });
  const auto prepare = [&] {
    return check(onednn_matmul(host().target(), host().thread_pool().threads(), tg::dtype_of<T>, size, address_of(c),
                               address_of(a), address_of(b)));
  };
  const double amount = 2e-9 * static_cast<double>(size * size * size);
  return time_beside(name, "GFLOP/s", amount, [&] { operation.sync(); }, {"oneDNN", amount, prepare, true});
}

Row time_host_attention() {
  constexpr i64 heads = 8, length = 2048, size = 128;
  const tg::Shape shape{1, heads, length, size};
  const auto q = host_normals<float>(shape, 8), k = host_normals<float>(shape, 9), v = host_normals<float>(shape, 10);
  auto out = tg::Tensor<float>::zeros(tg::Device::cpu(), shape);
  const std::string name = tg::detail::text("causal attention f32{}", tg::Shape{heads, length, size});
  const tg::Operation<> operation = tg::kernels::attention(out, q, k, v, {.causal = true});
  check_samples(
      name, [&] { operation.sync(); }, out, 1e-5,
      [&](i64 index) {
        const i64 query = index / size;
        double total = 0, weighted = 0;
        for (i64 key = query / length * length; key <= query; ++key) {
          const double score =
              sum_over(size, [&](i64 i) { return element(q, query * size + i) * element(k, key * size + i); });
          total += std::exp(score / std::sqrt(size));
          weighted += std::exp(score / std::sqrt(size)) * element(v, key * size + index % size);
        }
        return weighted / total;
      });
  const auto prepare = [&]() -> Burst {
    const auto python =
        std::make_shared<PythonProcess>("cpu_peers.py", std::to_string(host().thread_pool().threads()), "PyTorch");
    python->ask({{"shape", {1, heads, length, size}}});
    return [python](int runs) { return python->ask({{"turns", runs}}).at("seconds").get<std::vector<double>>(); };
  };
  const double amount = 2e-9 * heads * length * length * size;
  return time_beside(name, "GFLOP/s", amount, [&] { operation.sync(); }, {"PyTorch", amount, prepare, true});
}

}  // namespace

void cpu_suite(const Wanted& is_wanted, const std::function<void(Row)>& add) {
  time_host_rows<float>(is_wanted, add);
  time_host_rows<tg::bf16>(is_wanted, add);
  if (is_wanted("matvec")) add(time_host_matvec());
  for (const i64 size : {1024, 2048}) {
    if (!is_wanted("matmul")) break;
    add(time_host_matmul<float>(size));
    add(time_host_matmul<tg::bf16>(size));
  }
  if (is_wanted("attention")) add(time_host_attention());
}

}  // namespace bench
