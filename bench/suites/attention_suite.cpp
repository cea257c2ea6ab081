// The library's attention beside cuDNN, and beside a twin that checks nothing.
#include <nlohmann/json.hpp>
#include <tegula/kernels/attention.hpp>

#include "bench/harness/cases.hpp"
#include "bench/harness/device_data.hpp"
#include "bench/suites/matmul_suites.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

using tg::bf16;
using tg::detail::text;
namespace flash = tg::kernels::detail::flash;

constexpr i64 batch_size = 4;
constexpr i64 query_heads = 32;

struct Case {
  i64 size, length;
  bool causal = false;
  i64 kv_heads = query_heads;
  float spread = 1;  // of q
  bool force_mma_sync = false;
  bool has_mask_function = false;  // which masks nothing, so that the peer does the same work

  std::string name() const {
    return text("size {}, length {}{}{}{}{}{}", size, length, causal ? ", causal" : "",
                kv_heads != query_heads ? text(", {} KV heads", kv_heads) : "",
                spread != 1 ? text(", q x {}", spread) : "", force_mma_sync ? ", mma.sync" : "",
                has_mask_function ? ", user's mask" : "");
  }
  /// A causal case counts half the square.
  double teraflop() const {
    return (causal ? 2e-12 : 4e-12) * static_cast<double>(batch_size * query_heads * length * length * size);
  }
};

struct Tensors {
  Tensors(const Gpu& gpu, const Case& test)
      : q(normal_tensor<bf16>(gpu, {batch_size, query_heads, test.length, test.size}, 6, test.spread)),
        k(normal_tensor<bf16>(gpu, {batch_size, test.kv_heads, test.length, test.size}, 7)),
        v(normal_tensor<bf16>(gpu, {batch_size, test.kv_heads, test.length, test.size}, 8)),
        out(tg::Tensor<bf16>::zeros(gpu.device(), q.shape())) {
    gpu.poison(address_of(out), out.size() * i64{sizeof(bf16)});
  }

  tg::Tensor<bf16> q, k, v, out;
};

/// Every element must have been written, and a few rows of one head in each batch are checked against f64.
void check_result(const Gpu& gpu, const Case& test, const Tensors& tensors) {
  check_elements(gpu, test.name(), tensors.out, tensors.out, 0);
  const i64 size = test.size;
  for (i64 sample = 0; sample < batch_size; ++sample) {
    const auto head_of = [&](const tg::Tensor<bf16>& tensor) {
      const i64 head = sample * (query_heads - 1) / (batch_size - 1) / (query_heads / tensor.extent(1));
      return tensor.slice(0, sample, sample + 1).slice(1, head, head + 1).to_vector();
    };
    const auto q = head_of(tensors.q), k = head_of(tensors.k), v = head_of(tensors.v), out = head_of(tensors.out);
    for (const i64 row : {sample, test.length / 3 + 50 * sample, test.length - 1 - sample}) {
      std::vector<double> sums(size);
      double total = 0;
      for (i64 key = 0; key < (test.causal ? row + 1 : test.length); ++key) {
        double score = 0;
        for (i64 i = 0; i < size; ++i) score += double{widen(q[row * size + i])} * widen(k[key * size + i]);
        const double weight = std::exp(score / std::sqrt(size));
        total += weight;
        for (i64 i = 0; i < size; ++i) sums[i] += weight * widen(v[key * size + i]);
      }
      double squares = 0;
      for (double& sum : sums) squares += std::pow(sum /= total, 2);
      // The weights are rounded to bf16 too.
      const auto slack = static_cast<float>(0.02 * std::sqrt(squares / static_cast<double>(size)));
      for (i64 i = 0; i < size; ++i)
        check_element(test.name(), row * size + i, out[row * size + i], static_cast<float>(sums[i]), slack);
    }
  }
}

/// It has run once, and its result has been checked.
Work checked_attention(const Gpu& gpu, const Case& test) {
  Tensors tensors(gpu, test);
  tg::kernels::AttentionOptions options{.causal = test.causal};
  if (test.force_mma_sync) options.launch = {.force_mma_sync = true, .schedule = tg::Schedule::folded};
  const auto window = [](const tg::Tile<float, 2>& scores, const tg::kernels::ScorePlace& place,
                         tg::Scalar<i64> width) {
    return tg::where(place.rows() - place.columns() < width, scores, -INFINITY);
  };
  auto& [q, k, v, out] = tensors;
  Work ours = gpu.work(test.has_mask_function ? tg::kernels::attention(out, q, k, v, options, window, test.length)
                                              : tg::kernels::attention(out, q, k, v, options));
  ours();
  check_result(gpu, test, tensors);
  return ours;
}

Row time_attention(const Gpu& gpu, const PythonPeer& python, const Case& test, const std::string& peer = "cuDNN",
                   int bursts = usual_bursts) {
  const Work ours = checked_attention(gpu, test);
  const nlohmann::json request{
      {"peer", peer},          {"batch", batch_size}, {"heads", query_heads},  {"kv_heads", test.kv_heads},
      {"length", test.length}, {"size", test.size},   {"causal", test.causal}, {"spread", test.spread}};
  return row_of(test.name(), peer, "TFLOP/s", python.compare(ours, request, bursts), test.teraflop(), test.teraflop());
}

std::vector<Case> usual_attentions() {
  std::vector<Case> cases;
  for (const i64 size : {64, 128}) {
    for (const i64 length : {2048, 8192}) {
      for (const bool causal : {false, true}) cases.push_back({size, length, causal});
    }
  }
  cases.push_back({128, 4096, true, 8});
  return cases;
}

/// It checks no index and masks no edge, of the tensors or of the keys.
void unchecked_attention(tg::Out<bf16, 4> out, tg::Out<float, 3> lse, tg::In<bf16, 4> q, tg::In<bf16, 4> k,
                         tg::In<bf16, 4> v, tg::Scalar<float> scale) {
  using tg::unsafe::unchecked;
  const auto tile_of = [&](const tg::In<bf16, 4>& tensor, const tg::Scalar<i64>& index) {
    return flash::as_matrix(unchecked(tensor.tiled(out.tile_shape())).load(out.index(0), out.index(1), index, 0));
  };
  const auto query = tile_of(q, out.index(2));
  flash::OnlineSoftmax<bf16> softmax(out.tile_extent(2), out.tile_extent(3), scale * std::numbers::log2e_v<float>);
  for (auto j : tg::range(k.tiled(out.tile_shape()).tiles(2))) {
    const auto scores = tg::mma(query, tg::transpose(tile_of(k, j)));
    softmax.add(scores, tile_of(v, j));
  }
  const auto store = [](const auto& output, const auto& tile, auto... origin) {
    unchecked(output.tiled(output.tile_shape())).store(tg::reshape(tile, output.tile_shape()), origin...);
  };
  const auto result = softmax.result();
  store(out, tg::cast<bf16>(result), 0, 0, 0, 0);
  store(lse, tg::where(flash::overflows<bf16>(result) | softmax.is_empty(), NAN, softmax.log_sum_exp()), 0, 0, 0);
}

}  // namespace

void attention_suite(const Gpu& gpu, const std::function<void(Row)>& add) {
  const PythonPeer python(gpu);
  // Small scores never move a row's running maximum, and large ones do.
  for (const float spread : {1.0f, 8.0f}) {
    for (Case test : usual_attentions()) {
      test.spread = spread;
      add(time_attention(gpu, python, test));
    }
  }
}

void mma_sync_suite(const Gpu& gpu, Session& session, const std::function<void(Row)>& add) {
  std::optional<PythonPeer> python;
  for (Case test : usual_attentions()) {
    test.force_mma_sync = true;
    if (!session.wants(test.name())) continue;
    if (session.has_peer && !python) python.emplace(gpu);
    session.attempt(test.name(), [&] {
      if (python) return add(time_attention(gpu, *python, test, "FlashAttn-2", few_bursts));
      const double seconds = median(gpu.time(checked_attention(gpu, test), 8));
      session.show(test.name(), text("{:.1f} us, {:.1f} TFLOP/s", 1e6 * seconds, test.teraflop() / seconds));
    });
  }
}

void add_vulkan_attentions(const Gpu& gpu, const Gpu* cuda, Session& session, const std::function<void(Row)>& add) {
  std::optional<PythonPeer> python;
  for (const Case& test : usual_attentions()) {
    if (!session.wants(test.name())) continue;
    session.attempt(test.name(), [&] {
      const Work ours = checked_attention(gpu, test);
      if (cuda == nullptr)
        return session.show(test.name(), text("{:.3g} TFLOP/s", test.teraflop() / median(gpu.time(ours, 4))));
      Case forced = test;
      forced.force_mma_sync = true;
      const Timings seconds = compare_across(gpu, ours, *cuda, checked_attention(*cuda, forced));
      Row row = row_of(test.name(), "mma.sync", "TFLOP/s", seconds, test.teraflop(), test.teraflop());
      if (session.has_peer) {
        if (!python) python.emplace(*cuda);
        row.notes.push_back(
            text("{:.3f} of cuDNN", row.ours / time_attention(*cuda, *python, forced, "cuDNN", 8).theirs));
      }
      add(row);
    });
  }
}

void add_extra_attentions(const Gpu& gpu, const PythonPeer& python, const std::function<void(Row)>& add) {
  for (const bool causal : {false, true}) {
    add(time_attention(gpu, python, {.size = 128, .length = 2048, .causal = causal, .force_mma_sync = true}));
    add(time_attention(gpu, python, {.size = 128, .length = 2048, .causal = causal, .spread = 8}));
    add(time_attention(gpu, python, {.size = 128, .length = 2048, .causal = causal, .has_mask_function = true}));
    add(time_attention(gpu, python, {256, 2048, causal}));
  }
}

Row time_attention_against_twin(const Gpu& gpu) {
  const Case test{128, 2048};
  Tensors tensors(gpu, test);
  auto& [q, k, v, out] = tensors;
  auto lse = tg::Tensor<float>::zeros(gpu.device(), {batch_size, query_heads, test.length});
  const tg::Launch launch = flash::attention_launch<flash::NoFunction>(flash::TypeList<>(), out.view(), lse.view(),
                                                                       flash::inputs_of<bf16>(q, k, v, {}));
  gpu.work(launch)();
  check_result(gpu, test, tensors);
  const tg::Kernel twin{"attention", &unchecked_attention};
  return against_twin(gpu, "attention, " + test.name(), launch,
                      twin(out.partition({1, 1, 128, 128}), lse.partition({1, 1, 128}), q, k, v, 1 / std::sqrt(128.0f))
                          .with({.schedule = tg::Schedule::row_major}),
                      out, "TFLOP/s", test.teraflop());
}

}  // namespace bench
