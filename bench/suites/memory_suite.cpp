#include "bench/suites/memory_suite.hpp"

#include <algorithm>
#include <future>
#include <numeric>
#include <tegula/kernels.hpp>
#include <thread>
#include <utility>

#include "bench/harness/cases.hpp"
#include "bench/harness/data.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

namespace kernels = tg::kernels;
using tg::bf16;
using tg::detail::text;
using Tensor = tg::Tensor<bf16>;

constexpr i64 elements = i64{1} << 28;
constexpr i64 element_bytes = sizeof(bf16);
constexpr i64 chunk = 1 << 20;  // that one thread checks at a time
constexpr int pairs = 60;

/// Calls `visit` for each number up to `count`, on all cores.
void in_parallel(i64 count, const std::function<void(i64)>& visit) {
  const i64 threads = std::max(std::thread::hardware_concurrency(), 1U);
  std::vector<std::future<void>> parts;
  for (i64 part = 0; part < threads; ++part) {
    parts.push_back(std::async(std::launch::async, [=, &visit] {
      for (i64 i = count * part / threads; i < count * (part + 1) / threads; ++i) visit(i);
    }));
  }
  for (auto& part : parts) part.get();
}

/// Of `shape`, from element `first` on.
auto part_of(auto& tensor, const tg::Shape& shape, i64 first = 0) {
  return tensor.slice(0, first, first + tg::detail::element_count(shape)).reshape(shape);
}

struct Decode {
  i64 layers, batch, kv_heads, size;
};

/// All cases take their inputs from x and y, and write to z.
class Cases {
 public:
  explicit Cases(const Gpu& gpu)
      : gpu_(gpu),
        xs_(random_normal(elements, 1)),
        ys_(random_normal(elements, 2)),
        x_(Tensor::from(gpu.device(), xs_, {elements})),
        y_(Tensor::from(gpu.device(), ys_, {elements})),
        z_(Tensor::zeros(gpu.device(), {elements})) {}

  Row add() {
    return elementwise("add", 3, kernels::add(z_, x_, y_), [](float x, float y) { return x + y; });
  }
  Row silu_multiply() {
    return elementwise("SiLU-multiply", 3, kernels::silu_multiply(z_, x_, y_),
                       [](float x, float y) { return x / (1 + std::exp(-x)) * y; });
  }
  Row gelu() {
    return elementwise("GELU", 2, kernels::gelu(z_, x_),
                       [](float x, float) { return x * std::erfc(-x / std::sqrt(2.0f)) / 2; });
  }

  Row dropout() {
    const std::string name = text("dropout bf16 {}", elements);
    const Work work = work_of(kernels::dropout(z_, x_, 0.25, 1));
    const std::vector<bf16> zs = result_of(work, z_);
    in_parallel(elements / chunk, [&](i64 part) {
      float dropped = 0;
      for (i64 i = part * chunk; i < (part + 1) * chunk; ++i) {
        const bool is_dropped = widen(zs[i]) == 0;
        if (!is_dropped) check_element(name, i, zs[i], x(i) / 0.75f, 0);
        dropped += is_dropped ? 1 : 0;
      }
      if (std::fabs(dropped / chunk - 0.25f) > 0.005f)
        refuse_result(name + ", share dropped", part, dropped / chunk, 0.25f);
    });
    return time(name, work, 2 * elements);
  }

  Row softmax(i64 rows, i64 columns) {
    const std::string name = text("softmax bf16 {}x{}", rows, columns);
    const Work work = work_of(kernels::softmax(part_of(z_, {rows, columns}), part_of(x_, {rows, columns})));
    const std::vector<bf16> zs = result_of(work, z_);
    in_parallel(rows, [&](i64 row) {
      const i64 first = row * columns;
      double total = 0;
      for (i64 i = first; i < first + columns; ++i) total += std::exp(x(i));
      for (i64 i = first; i < first + columns; ++i)
        check_element(name, i, zs[i], std::exp(x(i)) / static_cast<float>(total), 0);
    });
    return time(name, work, 2 * rows * columns);
  }

  Row norm(bool is_centred, i64 rows, i64 columns) {
    const std::string name = text("{} bf16 {}x{}", is_centred ? "LayerNorm" : "RMSNorm", rows, columns);
    const auto input = part_of(x_, {rows, columns}), weight = part_of(y_, {columns}),
               bias = part_of(y_, {columns}, columns);
    auto output = part_of(z_, {rows, columns});
    const Work work = work_of(is_centred ? kernels::layer_norm(output, input, weight, bias, 1e-5)
                                         : kernels::rms_norm(output, input, weight, 1e-5));
    const std::vector<bf16> zs = result_of(work, z_);
    in_parallel(rows, [&](i64 row) {
      const i64 first = row * columns;
      double total = 0, squares = 0;
      for (i64 i = first; i < first + columns; ++i) total += x(i), squares += x(i) * x(i);
      const double mean = is_centred ? total / static_cast<double>(columns) : 0;
      const double scale = 1 / std::sqrt(squares / static_cast<double>(columns) - mean * mean + 1e-5);
      for (i64 j = 0; j < columns; ++j) {
        const double expected = (x(first + j) - mean) * scale * y(j) + (is_centred ? y(columns + j) : 0);
        check_element(name, first + j, zs[first + j], static_cast<float>(expected), 1e-5f);
      }
    });
    return time(name, work, 2 * rows * columns);
  }

  Row transpose(i64 size) {
    const std::string name = text("transpose bf16 {0}x{0}", size);
    const Work work = work_of(kernels::transpose(part_of(z_, {size, size}), part_of(x_, {size, size})));
    const std::vector<bf16> zs = result_of(work, z_);
    in_parallel(size, [&](i64 i) {
      for (i64 j = 0; j < size; ++j) check_element(name, i * size + j, zs[i * size + j], x(j * size + i), 0);
    });
    return time(name, work, 2 * size * size);
  }

  Row sum() {
    const std::string name = text("sum bf16 {}", elements);
    auto total = tg::Tensor<float>::zeros(gpu_.device(), {});
    const Work work = work_of(kernels::sum(total, x_));
    const float actual = result_of(work, total)[0];
    const double expected =
        std::accumulate(xs_.begin(), xs_.end(), 0.0, [](double so_far, bf16 next) { return so_far + widen(next); });
    // One element left out would show, more often than not.
    if (!(std::fabs(actual - expected) < 0.5)) refuse_result(name, 0, actual, static_cast<float>(expected));
    return time(name, work, elements);
  }

  Row argmax(i64 rows, i64 columns) {
    const std::string name = text("argmax bf16 {}x{}", rows, columns);
    auto positions = tg::Tensor<int>::zeros(gpu_.device(), {rows});
    const Work work = work_of(kernels::argmax(positions, part_of(x_, {rows, columns})));
    const std::vector<int> actual = result_of(work, positions);
    in_parallel(rows, [&](i64 row) {
      const bf16* first = &xs_[row * columns];
      const auto expected = std::ranges::max_element(first, first + columns, {}, widen) - first;
      if (actual[row] != expected)
        refuse_result(name, row, static_cast<float>(actual[row]), static_cast<float>(expected));
    });
    return time(name, work, rows * columns);
  }

  Row matvec(i64 rows, i64 columns, bool is_transposed) {
    const std::string name = text("matvec bf16 {}x{}, A {}", rows, columns, is_transposed ? "KxM" : "MxK");
    const auto matrix = is_transposed ? part_of(x_, {columns, rows}).permute({1, 0}) : part_of(x_, {rows, columns});
    const Work work = work_of(kernels::matvec(part_of(z_, {rows}), matrix, part_of(y_, {columns})));
    const std::vector<bf16> zs = result_of(work, part_of(z_, {rows}));
    in_parallel(rows, [&](i64 i) {
      double total = 0;
      for (i64 k = 0; k < columns; ++k) total += x(is_transposed ? k * rows + i : i * columns + k) * y(k);
      check_element(name, i, zs[i], static_cast<float>(total), 1e-3f);
    });
    return time(name, work, rows * columns);
  }

  /// 32 heads at the end of 32,768 tokens. Each layer has its own caches. It takes the previous layer's result as its
  /// queries, so that the layers run in sequence as in a model.
  Row decode(const Decode& step) {
    constexpr i64 heads = 32, context = 32768;
    const std::string name = text("decode 32k, B={}, D={}{}", step.batch, step.size,
                                  step.layers > 1 ? text(", {} layers", step.layers) : "");
    const tg::Shape query{step.batch, heads, step.size}, cache{step.batch, step.kv_heads, context, step.size};
    const i64 query_size = tg::detail::element_count(query), cache_size = tg::detail::element_count(cache);
    const auto positions =
        tg::Tensor<int>::from(gpu_.device(), std::vector<int>(step.batch, context - 1), {step.batch});
    // A result is some 100 times smaller than the first queries.
    const auto scale_of = [&](i64 layer) { return (layer == 0 ? 1 : 90) / std::sqrt(step.size); };
    tg::Operation<> layers;
    for (i64 layer = 0; layer < step.layers; ++layer) {
      const auto queries =
          layer == 0 ? part_of(y_, query) : part_of(std::as_const(z_), query, (layer - 1) * query_size);
      layers = layers.then(kernels::decode_attention(
          part_of(z_, query, layer * query_size), queries, part_of(x_, cache, layer * cache_size),
          part_of(y_, cache, layer * cache_size), positions, scale_of(layer)));
    }
    const Work work = work_of(layers);
    const std::vector<bf16> zs = result_of(work, part_of(z_, {step.layers * query_size}));
    in_parallel(step.layers * step.batch * heads, [&](i64 head) {
      const i64 size = step.size, first = head / (heads / step.kv_heads) * context * size;
      const i64 layer = head * size / query_size;
      const bf16* queries = layer == 0 ? &ys_[head * size] : &zs[head * size - query_size];
      std::vector<double> mixed(size);
      double total = 0;
      for (i64 row = first; row < first + context * size; row += size) {
        double score = 0;
        for (i64 i = 0; i < size; ++i) score += widen(queries[i]) * x(row + i);
        const double weight = std::exp(score * scale_of(layer));
        total += weight;
        for (i64 i = 0; i < size; ++i) mixed[i] += weight * y(row + i);
      }
      // The slack is for the weights, which are rounded to bf16.
      for (i64 i = 0; i < size; ++i)
        check_element(name, head * size + i, zs[head * size + i], static_cast<float>(mixed[i] / total), 2e-4f);
    });
    return time(name, work, 2 * step.layers * cache_size);
  }

 private:
  float x(i64 index) const { return widen(xs_[index]); }
  float y(i64 index) const { return widen(ys_[index]); }

  /// As one graph, whose launches are chained as they are by default. The peer is a single call, with no gaps to hide.
  Work work_of(const tg::Operation<>& operation) const {
    gpu_.device().set_dependent_launch(true);
    const tg::Operation<> replay = operation.capture().replay();
    gpu_.device().set_dependent_launch(false);
    return gpu_.work(replay);
  }

  template <class Output>
  std::vector<typename Output::value_type> result_of(const Work& work, const Output& output) const {
    gpu_.poison(address_of(output), output.size() * sizeof(typename Output::value_type));
    work();
    return output.to_vector();
  }

  Row elementwise(const std::string& kernel, int tensors, const tg::Operation<>& operation,
                  float (*reference)(float, float)) {
    const std::string name = text("{} bf16 {}", kernel, elements);
    const Work work = work_of(operation);
    const std::vector<bf16> zs = result_of(work, z_);
    in_parallel(elements / chunk, [&](i64 part) {
      for (i64 i = part * chunk; i < (part + 1) * chunk; ++i)
        check_element(name, i, zs[i], reference(x(i), y(i)), 1e-6f);
    });
    return time(name, work, tensors * elements);
  }

  /// NVIDIA's Vulkan driver copies at a fifth of the memory's speed, so there the copy is CUDA's.
  Timings beside_copy(const Work& work) const {
    const auto cuda = gpu_.is_cuda() ? nullptr : through_cuda(gpu_);
    if (cuda == nullptr)
      return gpu_.compare(work, gpu_.copy(address_of(z_), address_of(x_), elements * element_bytes), pairs);
    const Tensor from = tg::ops::normal<bf16>(cuda->device(), {elements}, 1).sync();
    const Tensor to = Tensor::zeros(cuda->device(), {elements});
    return compare_across(gpu_, work, *cuda, cuda->copy(address_of(to), address_of(from), elements * element_bytes));
  }

  /// `moved` is the least number of elements that the work must read and write. The copy is always of all of x.
  Row time(const std::string& name, const Work& work, i64 moved) const {
    const Timings seconds = beside_copy(work);
    const double ours = 1e-9 * static_cast<double>(moved * element_bytes), theirs = 2e-9 * elements * element_bytes;
    return row_of(name, "device copy", "GB/s", seconds, ours, theirs);
  }

  const Gpu& gpu_;
  const std::vector<bf16> xs_, ys_;
  const Tensor x_, y_;
  Tensor z_;
};

}  // namespace

void memory_suite(const Gpu& gpu, const std::function<void(Row)>& add) {
  Cases cases(gpu);
  add(cases.add());
  add(cases.softmax(65536, 4096));
  for (const bool is_centred : {false, true}) add(cases.norm(is_centred, 65536, 4096));
  add(cases.transpose(16384));
  add(cases.sum());
  add(cases.decode({.layers = 1, .batch = 8, .kv_heads = 8, .size = 128}));
  add(cases.decode({.layers = 8, .batch = 1, .kv_heads = 8, .size = 128}));
  add(cases.softmax(2048, 131072));
  for (const bool is_centred : {false, true}) add(cases.norm(is_centred, 2048, 131072));
  add(cases.dropout());
}

void library_suite(const Gpu& gpu, const std::function<void(Row)>& add) {
  Cases cases(gpu);
  add(cases.silu_multiply());
  add(cases.gelu());
  for (const i64 columns : {1000, 16384}) add(cases.softmax(elements / columns, columns));
  for (const i64 columns : {5120, 16384}) add(cases.norm(true, elements / columns, columns));
  add(cases.argmax(2048, 131072));
  for (const bool is_transposed : {false, true}) add(cases.matvec(16384, 16384, is_transposed));
  add(cases.matvec(5120, 25600, false));
  add(cases.decode({.layers = 1, .batch = 16, .kv_heads = 8, .size = 64}));
  add(cases.decode({.layers = 1, .batch = 8, .kv_heads = 4, .size = 256}));
  add(cases.decode({.layers = 1, .batch = 1, .kv_heads = 8, .size = 128}));
}

}  // namespace bench
