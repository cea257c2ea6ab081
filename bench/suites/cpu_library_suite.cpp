#include <tegula/kernels.hpp>

#include "bench/harness/cpu_timing.hpp"
#include "bench/suites/cpu_suite.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

using tg::bf16;
using tg::detail::text;

/// Checks the result, then times it.
template <class T>
Row check_and_time(const std::string& name, double bytes, const tg::Operation<>& operation, const tg::Tensor<T>& result,
                   double slack, const std::function<double(i64)>& expected, const HostPeer& peer) {
  const Work work = [&] { operation.sync(); };
  check_samples(name, work, result, slack, expected);
  return time_beside(name, "GB/s", 1e-9 * bytes, work, peer);
}

template <class T>
tg::Tensor<T> host_zeros(const tg::Shape& shape) {
  return tg::Tensor<T>::zeros(tg::Device::cpu(), shape);
}

/// A graph of matvecs, like a model's layers. Each has its own weights, of about 2 MiB.
Row time_small_matvecs(const tg::Tensor<bf16>& weights, i64 columns, i64 tile_rows, i64 depth) {
  static const tg::Kernel matvec{
      "product", [](tg::Out<float, 1> y, tg::In<bf16, 2> w, tg::In<float, 2> x, tg::Const<i64> chunk) {
        const auto rows = w.tiled({y.tile_extent(0), chunk});
        auto totals = tg::zeros<float>(y.tile_shape());
        for (auto k : tg::range(rows.tiles(1)))
          totals += tg::sum(tg::cast<float>(rows.load(y.index(0), k)) * x.tiled({1, chunk}).load(0, k), 1);
        y.store(totals);
      }};
  const i64 rows = (i64{1} << 20) / columns / 64 * 64 + 64, layers = weights.size() / (rows * columns);
  const auto w =
      weights.reshape({weights.size()}).slice(0, 0, layers * rows * columns).reshape({layers * rows, columns});
  const auto x = host_normals<float>({1, columns}, 2);
  auto y = host_zeros<float>({layers * rows});
  tg::Operation<> all;
  for (i64 first = 0; first < layers * rows; first += rows)
    all = all.then(
        matvec(y.slice(0, first, first + rows).partition({tile_rows}), w.slice(0, first, first + rows), x, depth));
  const auto graph = all.capture();
  const Work work = [&] { graph.replay().sync(); };
  const std::string name = text("graph of bf16[{}, {}], tile [{}, {}]", rows, columns, tile_rows, depth);
  check_samples(name, work, y, 1e-3, [&](i64 row) {
    return sum_over(columns, [&](i64 k) { return element(weights, row * columns + k) * element(x, k); });
  });
  return time_beside(name, "GB/s", 2e-9 * static_cast<double>(w.size()), work,
                     threaded_read(address_of(weights), 2 * w.size()));
}

/// The matvecs for one token of a model of 135 million weights. Each normalises the output of the one before it.
Row time_model_step(const tg::Tensor<bf16>& weights, i64 tile_rows) {
  static const tg::Kernel matvec{
      "normed_product", [](tg::Out<float, 1> y, tg::In<bf16, 2> w, tg::In<float, 2> x, tg::Const<i64> columns) {
        const auto input = x.tiled({1, columns}).load(0, 0);
        const auto rows = w.tiled({y.tile_extent(0), columns}).load(y.index(0), 0);
        y.store(tg::sum(tg::cast<float>(rows) * input, 1) * tg::rsqrt(tg::sum(input * input)));
      }};
  struct Step {
    i64 rows, columns, input, output, first_weight;
  };
  constexpr i64 hidden = 576;
  std::vector<Step> steps;
  i64 outputs = hidden, used = 0;
  const auto append = [&](i64 rows, i64 columns) {
    steps.push_back({rows, columns, outputs - columns, outputs, used});
    outputs += rows;
    used += rows * columns;
  };
  for (int layer = 0; layer < 30; ++layer) {
    for (const i64 rows : {960, 576, 1536, 1536}) append(rows, hidden);
    append(hidden, 1536);
  }
  append(49152, hidden);
  auto y = host_zeros<float>({outputs});
  const auto token = host_normals<float>({hidden}, 2);
  tg::Operation<> all = tg::ops::copy(y.slice(0, 0, hidden), token);
  for (const auto& [rows, columns, input, output, first] : steps) {
    const auto w = weights.reshape({weights.size()}).slice(0, first, first + rows * columns).reshape({rows, columns});
    all = all.then(matvec(y.slice(0, output, output + rows).partition({tile_rows}), w,
                          y.slice(0, input, output).reshape({1, columns}), columns));
  }
  const auto graph = all.capture();
  const Work work = [&] { graph.replay().sync(); };
  const std::string name = text("model step of {} products, {} rows a tile", steps.size(), tile_rows);
  check_samples(name, work, y, 1e-4, [&](i64 index) {
    if (index < hidden) return element(token, index);
    const Step& step = *std::prev(std::ranges::upper_bound(steps, index, {}, &Step::output));
    const i64 row = step.first_weight + (index - step.output) * step.columns;
    const auto input = [&](i64 k) { return element(y, step.input + k); };
    return sum_over(step.columns, [&](i64 k) { return element(weights, row + k) * input(k); }) /
           std::sqrt(sum_over(step.columns, [&](i64 k) { return input(k) * input(k); }));
  });
  return time_beside(name, "GB/s", 2e-9 * static_cast<double>(used), work,
                     threaded_read(address_of(weights), 2 * used));
}

Row time_host_decode(const tg::Tensor<bf16>& memory, i64 group, i64 size) {
  constexpr i64 heads = 8, length = 4096;
  const i64 half = memory.size() / 2, batch = half / (heads * length * size);
  const auto flat = memory.reshape({memory.size()});
  const tg::Shape cache{batch, heads, length, size};
  const auto q = host_normals<bf16>({batch, heads * group, size}, 3);
  const auto positions = tg::Tensor<i64>::from(q.device(), std::vector<i64>(batch, length - 1), {batch});
  auto y = host_zeros<bf16>(q.shape());
  const auto expected = [&](i64 index) {
    const i64 query = index / size, first = query / group * length;
    double total = 0, weighted = 0;
    for (i64 key = first; key < first + length; ++key) {
      const double score =
          sum_over(size, [&](i64 i) { return element(q, query * size + i) * element(memory, key * size + i); });
      const double weight = std::exp(score / std::sqrt(size));
      total += weight;
      weighted += weight * element(memory, half + key * size + index % size);
    }
    return weighted / total;
  };
  return check_and_time(text("decode_attention bf16{} x {}", cache, group), 4.0 * static_cast<double>(half),
                        tg::kernels::decode_attention(y, q, flat.slice(0, 0, half).reshape(cache),
                                                      flat.slice(0, half, 2 * half).reshape(cache), positions),
                        y, 1e-3, expected, threaded_read(address_of(memory), 4 * half));
}

/// A quarter of the blocks are present. The peer is the library's dense matmul, and each side counts the work that it
/// does.
Row time_host_block_sparse() {
  constexpr i64 size = 2048, side = 64, count = size / side, kept = count / 4;
  const auto blocks = host_normals<bf16>({count * kept, side, side}, 4), b = host_normals<bf16>({size, size}, 5);
  std::vector<i64> columns, starts{0};
  for (i64 row = 0; row < count; ++row) {
    for (i64 block = 0; block < kept; ++block) columns.push_back(4 * block + row % 4);
    starts.push_back(std::ssize(columns));
  }
  const auto on_cpu = [&](const std::vector<i64>& all) { return tg::Tensor<i64>::from(b.device(), all, {all.size()}); };
  auto c = host_zeros<bf16>({size, size});
  const tg::Operation<> operation = tg::kernels::block_sparse_matmul(c, blocks, on_cpu(columns), on_cpu(starts), b);
  const Work work = [&] { operation.sync(); };
  const std::string name = "block_sparse_matmul bf16 2048, 1/4 of 64 x 64";
  check_samples(name, work, c, 1e-3, [&](i64 index) {
    const i64 row = index / size;
    return sum_over(kept * side, [&](i64 k) {
      const i64 block = row / side * kept + k / side;
      return element(blocks, (block * side + row % side) * side + k % side) *
             element(b, (columns[block] * side + k % side) * size + index % size);
    });
  });
  constexpr double dense = 2e-9 * size * size * size;
  return time_beside(name, "GFLOP/s", dense / 4, work,
                     {"dense matmul", dense, [&] { return burst_of([&] { tg::kernels::matmul(c, b, b).sync(); }); }});
}

template <class T>
void time_host_passes(const Wanted& is_wanted, const tg::Tensor<T>& x, const std::function<void(Row)>& add) {
  const i64 rows = x.extent(0), columns = x.extent(1), bytes = x.size() * i64{sizeof(T)};
  auto z = host_zeros<T>(x.shape());
  const HostPeer read = threaded_read(address_of(x), bytes), copy = threaded_copy(address_of(z), address_of(x), bytes);
  const auto time = [&](const char* kernel, const HostPeer& peer, const tg::Operation<>& operation, const auto& result,
                        double slack, const std::function<double(i64)>& expected) {
    if (!is_wanted(kernel)) return;
    add(check_and_time(text("{} {}{}", kernel, tg::dtype_of<T>, x.shape()), 1e9 * peer.amount, operation, result, slack,
                       expected, peer));
  };
  const auto at = [&](i64 index) { return element(x, index); };
  const auto greatest = [&](i64 first, i64 count) {
    i64 best = first;
    for (i64 index = first; index < first + count; ++index) best = at(index) > at(best) ? index : best;
    return best;
  };
  auto one = host_zeros<float>({1});
  time("sum", read, tg::kernels::sum(one, x), one, 0.1, [&](i64) { return sum_over(x.size(), at); });
  time("max", read, tg::kernels::max(one, x), one, 0, [&](i64) { return at(greatest(0, x.size())); });
  auto places = host_zeros<int>({rows});
  time("argmax", read, tg::kernels::argmax(places, x), places, 0,
       [&](i64 row) { return greatest(row * columns, columns) % columns; });
  auto counts = host_zeros<int>({256});
  std::vector<double> tally;
  time("histogram", read, tg::kernels::histogram(counts, x, -8, 8), counts, 0, [&](i64 bin) {
    if (!tally.empty()) return tally[bin];
    tally.resize(256);
    for (i64 index = 0; index < x.size(); ++index) ++tally.at(static_cast<i64>((at(index) + 8) * 16));
    return tally[bin];
  });
  time("transpose", copy, tg::kernels::transpose(z.reshape({columns, rows}), x), z, 0,
       [&](i64 i) { return at(i % rows * columns + i / rows); });
  std::vector<i64> ids(rows);
  for (i64 row = 0; row < rows; ++row) ids[row] = row * 4099 % rows;
  time("embedding", copy, tg::kernels::embedding(z, x, tg::Tensor<i64>::from(x.device(), ids, {rows})), z, 0,
       [&](i64 i) { return at(ids[i / columns] * columns + i % columns); });
  time("gelu", copy, tg::kernels::gelu(z, x), z, 1e-6,
       [&](i64 i) { return at(i) * std::erfc(-at(i) / std::sqrt(2.0)) / 2; });

  if (!is_wanted("rope")) return;
  constexpr i64 heads = 32, tokens = 512, size = 128;
  const i64 batch = x.size() / (heads * tokens * size);
  const std::vector<float> rates = tg::kernels::rope_frequencies(size);
  const tg::Operation<> rope =
      tg::kernels::rope(z.reshape({batch, heads, tokens, size}), tg::Tensor<float>::from(x.device(), rates, {size / 2}),
                        host_zeros<i64>({batch}));
  const std::string name = text("rope {}{}", tg::dtype_of<T>, tg::Shape{batch, heads, tokens, size});
  check_samples(
      name, [&] { tg::ops::copy(z, x).then(rope).sync(); }, z, 1e-5,
      [&](i64 i) {
        const double angle = static_cast<float>(i / size % tokens) * rates[i % (size / 2)];
        return at(i) * std::cos(angle) + at(i ^ size / 2) * std::sin(angle) * (i % size < size / 2 ? -1 : 1);
      });
  add(time_beside(
      name, "GB/s", copy.amount, [&] { rope.sync(); }, copy));
}

}  // namespace

void cpu_library_suite(const Wanted& is_wanted, const std::function<void(Row)>& add) {
  const auto halves = host_normals<bf16>({32768, 4096}, 1);
  using Sizes = std::array<i64, 3>;
  for (const auto& [columns, rows, depth] : std::vector<Sizes>{{576, 4, 576},
                                                               {576, 64, 576},
                                                               {2560, 16, 2560},
                                                               {2560, 16, 512},
                                                               {9728, 4, 9728},
                                                               {9728, 16, 9728},
                                                               {9728, 16, 512}}) {
    if (is_wanted("graph")) add(time_small_matvecs(halves, columns, rows, depth));
  }
  if (is_wanted("step")) {
    const auto weights = host_normals<bf16>({135'000'000}, 1);
    for (const i64 rows : {4, 16, 32, 64}) add(time_model_step(weights, rows));
  }
  if (is_wanted("decode_attention")) {
    add(time_host_decode(halves, 4, 128));
    add(time_host_decode(halves, 3, 64));
  }
  time_host_passes(is_wanted, halves, add);
  time_host_passes(is_wanted, host_normals<float>({16384, 4096}, 1), add);
  if (is_wanted("block_sparse_matmul")) add(time_host_block_sparse());
}

}  // namespace bench
