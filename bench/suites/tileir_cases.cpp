#include "bench/suites/tileir_cases.hpp"

#include <numbers>
#include <tegula/kernels/attention.hpp>
#include <tegula/kernels/gemm.hpp>

#include "examples/kernels.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

namespace tg = tegula;
using tg::bf16;
using tg::detail::text;
using Count = std::int64_t;
using Inputs = std::vector<TunedCase::Input>;
using Output = TunedCase::Output;

/// Flash attention as it is usually written, for lengths that the tiles divide. The library's version relies on an
/// optimisation in our own generator, so both devices may choose either version.
void textbook_attention(tg::Out<bf16, 4> out, tg::In<bf16, 4> q, tg::In<bf16, 4> k, tg::In<bf16, 4> v,
                        tg::Const<int> block, tg::Const<bool> causal) {
  using tg::kernels::detail::matmuls::as_matrix;
  const Count queries = out.tile_extent(2), size = out.tile_extent(3);
  const auto scale = static_cast<float>(std::numbers::log2e / std::sqrt(size));
  const auto keys = k.tiled({1, 1, block, size}), values = v.tiled({1, 1, block, size});
  const auto query = as_matrix(q.load_like(out));
  auto top = tg::full<float>({queries, 1}, -INFINITY);
  auto total = tg::zeros<float>({queries, 1});
  auto accumulator = tg::zeros<float>({queries, size});
  const auto first = out.index(2) * queries;
  const auto blocks =
      causal ? tg::minimum(keys.tiles(2), (first + queries + (block - 1)) / block.value()) : keys.tiles(2);
  for (auto j : tg::range(blocks)) {
    auto scores = tg::mma(query, tg::transpose(as_matrix(keys.load(out.index(0), out.index(1), j, 0))));
    const auto reach = tg::cast<int>(first - j * block.value());
    if (causal) {
      tg::when(reach < block.value(), [&] {
        scores = tg::where(tg::iota<int>({1, block}, 1) <= reach + tg::iota<int>({queries, 1}, 0), scores, -INFINITY);
      });
    }
    const auto new_top = tg::maximum(top, tg::max(scores, 1, tg::keepdims) * scale);
    const auto weights = tg::approximate::exp2(tg::fma(scores, scale, -new_top));
    const auto rescale = tg::approximate::exp2(top - new_top);
    total = total * rescale + tg::sum(weights, 1, tg::keepdims);
    accumulator = tg::mma(tg::cast<bf16>(weights), as_matrix(values.load(out.index(0), out.index(1), j, 0)),
                          accumulator * rescale);
    top = new_top;
  }
  out.store(tg::reshape(tg::cast<bf16>(accumulator * tg::approximate::divide(1.0f, total)), out.tile_shape()));
}

tg::LaunchOptions options_of(const tg::Candidate& choice) {
  tg::LaunchOptions options;
  for (const auto& [name, wide] : choice.settings()) {
    const auto value = static_cast<int>(wide);
    if (name == "band_rows") options.band_rows = value;
    if (name == "clustered") options.clustered = value != 0;
    if (name == "persistent") options.persistent = value != 0;
    if (name == "occupancy") options.tileir.occupancy = value;
    if (name == "cluster_blocks") options.tileir.cluster_blocks = value;
    if (name == "worker_warps") options.tileir.worker_warps = value;
    if (name == "latency") options.tileir.latency = value;
    if (name == "allow_tma") options.tileir.allow_tma = value != 0;
  }
  return options;
}

TunedCase add_case(Count count) {
  const auto make = [](Output z, const Inputs& in, const tg::Candidate& choice, const tg::LaunchOptions& options) {
    return examples::add<bf16>(z.partition({choice["tile"]}), in[0], in[1]).with(options);
  };
  return {text("add bf16 {}", count),
          "GB/s",
          6e-9 * static_cast<double>(count),
          0,
          {count},
          {{count}, {count}},
          {{"tile", {1024, 2048, 4096, 8192}}},
          {},
          {{"occupancy", {0, 8}}, {"allow_tma", {1, 0}}},
          make};
}

TunedCase softmax_case(Count rows, Count columns) {
  const auto make = [=](Output y, const Inputs& in, const tg::Candidate& choice, const tg::LaunchOptions& options) {
    return examples::softmax<bf16>(y.partition({choice["rows"], columns}), in[0]).with(options);
  };
  return {text("softmax bf16 {}x{}", rows, columns),
          "GB/s",
          4e-9 * static_cast<double>(rows * columns),
          1e-3f,
          {rows, columns},
          {{rows, columns}},
          {{"rows", {1, 2, 4}}},
          {},
          {{"occupancy", {0, 4, 8}}, {"worker_warps", {0, 8}}, {"allow_tma", {1, 0}}},
          make};
}

/// In Tile IR a cluster runs one program, so its 256 x 256 tile equals our cluster's two tiles. A Tile IR kernel is
/// persistent only if it is given an occupancy.
bool is_matmul_worth_trying(const tg::Candidate& choice) {
  const tg::LaunchOptions options = options_of(choice);
  const tg::TileIrHints& hints = options.tileir;
  if (!options.persistent && hints.occupancy == 0) return false;
  if (hints.latency != 0 && (options.band_rows != 16 || hints.occupancy == 2)) return false;
  return choice["rows"] * choice["columns"] < 256 * 256 || hints.cluster_blocks == 2;
}

TunedCase matmul_case(Count size) {
  const auto make = [](Output c, const Inputs& in, const tg::Candidate& choice, const tg::LaunchOptions& options) {
    const auto extent = [&](const char* name) { return static_cast<int>(choice[name]); };
    return tg::kernels::matmul(c, in[0], in[1].permute({1, 0}),
                               {.tile_rows = extent("rows"),
                                .tile_columns = extent("columns"),
                                .tile_depth = 64,
                                .splits = 1,
                                .launch = options});
  };
  return {text("matmul bf16 {0}x{0}x{0}", size),
          "TFLOP/s",
          2e-12 * std::pow(size, 3),
          0.01f * std::sqrt(static_cast<float>(size)),
          {size, size},
          {{size, size}, {size, size}},
          {{"rows", {128, 256}}, {"columns", {256, 128}}, {"band_rows", {16, 8}}},
          {{"clustered", {0, 1}}},
          {{"occupancy", {0, 1, 2}},
           {"persistent", {1, 0}},
           {"cluster_blocks", {0, 2}},
           {"worker_warps", {4, 8}},
           {"latency", {0, 8}}},
          make,
          is_matmul_worth_trying};
}

/// Each of attention's candidates takes the assembler seconds. Four warps multiply 64 rows at a time, and the tallest
/// tiles fill the registers of eight. The library's version, and persistence, get only the hint of occupancy.
bool is_worth_trying(const tg::Candidate& choice) {
  const tg::LaunchOptions options = options_of(choice);
  const tg::TileIrHints& hints = options.tileir;
  if (options.persistent && (hints.worker_warps != 0 || hints.latency != 0)) return false;
  if (choice["textbook"] == 0) return choice["queries"] < 256 && hints.worker_warps == 0 && hints.latency == 0;
  if (choice["queries"] == 256) return hints.worker_warps == 8 && hints.occupancy == 0;
  return choice["queries"] > 64 || hints.worker_warps == 0;
}

TunedCase attention_case(Count size, bool causal) {
  constexpr Count sequences = 4, head_count = 32, length = 4096;
  const auto make = [=](Output out, const Inputs& in, const tg::Candidate& choice,
                        tg::LaunchOptions options) -> tg::Operation<> {
    static const tg::Kernel textbook{"textbook_attention", &textbook_attention};
    const auto queries = static_cast<int>(choice["queries"]), keys = static_cast<int>(choice["keys"]);
    options.schedule = causal ? tg::Schedule::folded : tg::Schedule::row_major;
    if (choice["textbook"] != 0)
      return textbook(out.partition({1, 1, queries, size}), in[0], in[1], in[2], keys, causal).with(options);
    return tg::kernels::attention(out, in[0], in[1], in[2],
                                  {.causal = causal, .tile_queries = queries, .tile_keys = keys, .launch = options});
  };
  const tg::Shape shape{sequences, head_count, length, size};
  return {text("attention size {}, length {}{}", size, length, causal ? ", causal" : ""),
          "TFLOP/s",
          (causal ? 2e-12 : 4e-12) * static_cast<double>(sequences * head_count * length * length * size),
          0.02f,
          shape,
          {shape, shape, shape},
          {{"textbook", {1, 0}}, {"keys", {128, 64}}},
          {{"queries", {128, 64, 192}}},
          {{"queries", {128, 64, 256}},
           {"occupancy", {0, 2}},
           {"persistent", {0, 1}},
           {"worker_warps", {0, 8}},
           {"latency", {0, 4}}},
          make,
          is_worth_trying};
}

}  // namespace

std::pair<tg::TuningReport, tg::Operation<>> TunedCase::tuned(const Output& out, const Inputs& in) const {
  std::vector<tg::Tunable> space = tiles;
  const auto& options =
      tg::detail::generator_of(out.device()) == tg::detail::Generator::own ? own_options : tile_ir_options;
  space.insert(space.end(), options.begin(), options.end());
  const auto operation = [&](const tg::Candidate& choice) { return make(out, in, choice, options_of(choice)); };
  const tg::Tuner tuner("suite tileir: " + name, space, {.budget = std::chrono::hours(1)});
  const tg::TuningReport report = tuner.search({out}, operation, keep);
  return {report, operation(report.winner)};
}

std::vector<TunedCase> tileir_cases() {
  std::vector<TunedCase> cases{add_case(Count{1} << 28), softmax_case(65536, 4096), softmax_case(262144, 1024)};
  for (const Count size : {2048, 4096, 8192}) cases.push_back(matmul_case(size));
  for (const Count size : {64, 128}) {
    for (const bool causal : {false, true}) cases.push_back(attention_case(size, causal));
  }
  return cases;
}

}  // namespace bench
