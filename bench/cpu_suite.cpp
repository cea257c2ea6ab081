#include "bench/cpu_suite.hpp"

#include <cstring>
#include <iostream>
#include <nlohmann/json.hpp>
#include <tegula/kernels.hpp>
#include <thread>

#include "backends/cpu/cpu_backend.hpp"
#include "bench/cases.hpp"
#include "bench/data.hpp"
#include "bench/onednn.hpp"
#include "bench/python_peer.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

/// Runs one turn that is not counted, and gives the seconds of so many more.
using Burst = std::function<std::vector<double>(int turns)>;

tg::detail::cpu::CpuBackend& host() { return tg::detail::cpu::CpuBackend::get(); }

Burst burst_of(Work work) {
  return [work = std::move(work)](int turns) {
    work();
    std::vector<double> seconds;
    for (int turn = 0; turn < turns; ++turn) {
      const auto start = std::chrono::steady_clock::now();
      work();
      seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return seconds;
  };
}

struct HostPeer {
  std::string name;
  double amount;
  std::function<Burst()> prepare;
  /// OpenMP's threads spin on after their work, and would take the cores from whatever runs next.
  bool lingers = false;
};

/// The two sides take bursts in ABBA order.
Row race(const std::string& name, const std::string& unit, double amount, const tg::Operation<>& operation,
         const HostPeer& peer) {
  constexpr int bursts = 12;
  constexpr int turns = 4;
  const Burst ours = burst_of([&] { operation.sync(); });
  Burst theirs;
  try {
    theirs = peer.prepare();
  } catch (const tg::Error& error) {
    std::cerr << "tegula-bench: " << name << " has no peer: " << error.what() << '\n';
    return {"", name, "no " + peer.name, unit, amount / median(ours(turns)), NAN, {NAN, NAN}};
  }
  Timings timings;
  for (int burst = 0; burst < bursts; ++burst) {
    const bool is_ours = (burst + 1) / 2 % 2 == 0;
    if (peer.lingers) std::this_thread::sleep_for(std::chrono::milliseconds(250));
    for (const double seconds : (is_ours ? ours : theirs)(turns))
      (is_ours ? timings.ours : timings.theirs).push_back(seconds);
  }
  return row_of(name, peer.name, unit, timings, amount, peer.amount);
}

/// Normally distributed.
template <class T>
tg::Tensor<T> host_normals(const tg::Shape& shape, int seed) {
  static const tg::Kernel fill{
      "fill_normal", [](tg::Out<T, 1> x, tg::Scalar<int> key) {
        x.store(tg::cast<T>(tg::random_normal(key, x.index(0) * x.tile_extent(0) + tg::iota(x.tile_extent(0)))));
      }};
  auto tensor = tg::Tensor<T>::zeros(tg::Device::cpu(), shape);
  fill(tensor.reshape({tensor.size()}).partition({4096}), seed).sync();
  return tensor;
}

template <class T>
double element(const tg::Tensor<T>& tensor, i64 index) {
  return static_cast<float>(reinterpret_cast<const T*>(address_of(tensor))[index]);
}

double sum_over(i64 count, const std::function<double(i64)>& term) {
  double total = 0;
  for (i64 index = 0; index < count; ++index) total += term(index);
  return total;
}

/// Runs `work`, and throws unless elements from all over `result`, the last among them, are as expected.
template <class T>
void check_samples(const std::string& name, const Work& work, const tg::Tensor<T>& result, double slack,
                   const std::function<double(i64)>& expected) {
  std::memset(address_of(result), 0xff, result.size() * sizeof(T));
  work();
  for (i64 index = result.size() - 1; index >= 0; index -= result.size() / 101 + 1) {
    const double wanted = expected(index);
    if (std::fabs(element(result, index) - wanted) <= std::fabs(wanted) * (sizeof(T) == 2 ? 0x1p-7 : 1e-5) + slack)
      continue;
    refuse_result(name, index, static_cast<float>(element(result, index)), static_cast<float>(wanted));
  }
}

/// Gives each thread an equal share of `bytes`.
Burst on_each_thread(i64 bytes, const std::function<void(i64 offset, i64 count)>& work) {
  return burst_of([=] {
    const int threads = host().thread_pool().threads();
    const i64 share = bytes / threads / 4096 * 4096;
    tg::detail::cpu::ThreadPool::Pace pace;
    host().thread_pool().run(threads, pace, [&](i64 begin, i64 end) { work(begin * share, (end - begin) * share); });
  });
}

#ifdef __x86_64__
__attribute__((target("avx2")))
#endif
void read_streams(const std::byte* first, i64 bytes, int streams) {
  using Words = std::uint64_t __attribute__((vector_size(32)));
  const i64 length = bytes / streams / i64{sizeof(Words)};
  Words even{}, odd{};
  for (i64 index = 0; index < length; index += 4) {
    for (int stream = 0; stream < streams; ++stream) {
      const Words* words = reinterpret_cast<const Words*>(first) + stream * length + index;
      even ^= words[0] ^ words[2];
      odd ^= words[1] ^ words[3];
    }
  }
  even ^= odd;
  asm volatile("" : : "m"(even));
}

/// With as many streams to a thread as this machine reads fastest.
Burst fastest_read(const std::byte* data, i64 bytes) {
  std::map<double, Burst> by_seconds;
  for (const int streams : {1, 2, 4, 8}) {
    const Burst read =
        on_each_thread(bytes, [=](i64 offset, i64 count) { read_streams(data + offset, count, streams); });
    by_seconds.emplace(median(read(3)), read);
  }
  return by_seconds.begin()->second;
}

template <class T>
void time_host_rows(const std::function<void(Row)>& add) {
  constexpr i64 bytes = i64{512} << 20;
  constexpr i64 columns = 4096;
  const tg::Shape shape{bytes / columns / i64{sizeof(T)}, columns};
  const auto x = host_normals<T>(shape, 1), y = host_normals<T>(shape, 2), weight = host_normals<T>({columns}, 3);
  auto z = tg::Tensor<T>::zeros(tg::Device::cpu(), shape);
  const auto copy = [&](i64 offset, i64 count) { std::memcpy(address_of(z) + offset, address_of(x) + offset, count); };
  const auto time = [&](const char* kernel, int tensors, const tg::Operation<>& operation,
                        const std::function<double(i64)>& expected) {
    const std::string name = tg::detail::text("{} {}{}", kernel, tg::dtype_of<T>, shape);
    check_samples(
        name, [&] { operation.sync(); }, z, 0, expected);
    add(race(name, "GB/s", 1e-9 * bytes * tensors, operation,
             {"threaded copy", 2e-9 * bytes, [&] { return on_each_thread(bytes, copy); }}));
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
  return race(name, "GB/s", 1e-9 * bytes, operation,
              {"threaded read", 1e-9 * bytes, [&] { return fastest_read(address_of(a), bytes); }});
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
  return race(name, "GFLOP/s", amount, operation, {"oneDNN", amount, prepare, true});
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
    const auto python = std::make_shared<PythonProcess>("tegula-bench-cpu-peers.py",
                                                        std::to_string(host().thread_pool().threads()), "PyTorch");
    python->ask({{"shape", {1, heads, length, size}}});
    return [python](int turns) { return python->ask({{"turns", turns}}).at("seconds").get<std::vector<double>>(); };
  };
  const double amount = 2e-9 * heads * length * length * size;
  return race(name, "GFLOP/s", amount, operation, {"PyTorch", amount, prepare, true});
}

}  // namespace

void cpu_suite(const std::function<void(Row)>& add) {
  time_host_rows<float>(add);
  time_host_rows<tg::bf16>(add);
  add(time_host_matvec());
  for (const i64 size : {1024, 2048}) {
    add(time_host_matmul<float>(size));
    add(time_host_matmul<tg::bf16>(size));
  }
  add(time_host_attention());
}

}  // namespace bench
