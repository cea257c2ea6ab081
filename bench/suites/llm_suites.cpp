#include "bench/suites/llm_suites.hpp"

#include <iostream>
#include <nlohmann/json.hpp>

#include "bench/harness/cases.hpp"
#include "bench/peers/python_peer.hpp"
#include "bench/suites/llm_serving.hpp"
#include "engine/speed.hpp"
#include "hub/hub.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

namespace llm = tg::llm;
using tg::detail::text;
using TimedRun = std::function<double()>;

/// Times in ABBA order, after one warm-up run each. A missing peer gets NaN.
Row time_alternately(Row row, double amount, const TimedRun& ours, const std::function<TimedRun()>& prepare_peer,
                     int rounds) {
  TimedRun theirs;
  try {
    theirs = prepare_peer();
    theirs();
  } catch (const tg::Error& error) {
    std::cerr << "tegula-bench: no " << row.peer << ": " << error.what() << '\n';
    theirs = [] { return NAN; };
  }
  ours();
  Timings timings;
  for (int run = 0; run < 2 * rounds; ++run)
    (run + 1) / 2 % 2 == 0 ? timings.ours.push_back(ours()) : timings.theirs.push_back(theirs());
  row.ours = amount / median(timings.ours);
  row.theirs = amount / median(timings.theirs);
  row.interval = std::isnan(row.theirs) ? std::array<double, 2>{NAN, NAN} : ratio_interval(timings);
  return row;
}

/// The engine's streams are its own, as they are in tegula-llm.
struct OwnStreams {
  explicit OwnStreams(const Gpu& shared) : gpu(shared) { gpu.share_stream(false); }
  OwnStreams(const OwnStreams&) = delete;
  OwnStreams& operator=(const OwnStreams&) = delete;
  ~OwnStreams() { gpu.share_stream(true); }
  const Gpu& gpu;
};

/// Seconds for each byte of a hand-written kernel that does nothing but read 4 GiB, in the fastest way that we know.
TimedRun pure_read(const tg::Device& device) {
  static const auto kernel = tg::unsafe::ForeignKernel::from_source(R"(
extern "C" __global__ void read_all(const uint4* data) {
  unsigned long long policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  unsigned mixed = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    uint4 v;
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(data + (blockIdx.x * 8ull + i) * 256 + threadIdx.x), "l"(policy));
    mixed ^= v.x ^ v.y ^ v.z ^ v.w;
  }
  if (mixed == 0x7fc17fc1) __threadfence();
})",
                                                                    "read_all");
  constexpr i64 bytes = i64{4} << 30, block_bytes = 8 * 256 * 16, passes = 8;
  const auto data = tg::ops::uniform<tg::bf16>(device, {bytes / 2}, 1, -1, 1).sync();
  const auto reads = tg::sequence(
      std::vector<tg::Operation<>>(passes, kernel({{bytes / block_bytes}, {256}}, tg::unsafe::reads(data))));
  return [reads, stream = tg::Stream(device)] {
    const auto start = std::chrono::steady_clock::now();
    reads.sync(stream);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / (passes * bytes);
  };
}

TimedRun python_run(const std::shared_ptr<PythonProcess>& python, const nlohmann::json& request) {
  const std::string choice = python->ask(request).at("choice");
  std::cerr << "tegula-bench: the peer is fastest with " << choice << '\n';
  return [python] { return python->ask({{"time", true}}).at("seconds").get<double>(); };
}

nlohmann::json settings_for_transformers(const llm::ModelConfig& config) {
  return {{"num_hidden_layers", config.layers},  {"hidden_size", config.hidden},
          {"num_attention_heads", config.heads}, {"num_key_value_heads", config.kv_heads},
          {"head_dim", config.head_size},        {"intermediate_size", config.intermediate},
          {"vocab_size", config.vocabulary},     {"tie_word_embeddings", config.has_tied_embeddings}};
}

/// Counts the bytes that a step needs: its weights, and the keys and values so far.
Row time_decoding(llm::Engine& engine, const TimedRun& read, const std::string& name, i64 tokens,
                  const llm::Sampling& sampling = {}) {
  const i64 steps = engine.step_bytes() < 10'000'000'000 ? 64 : 16, mean_context = tokens + steps / 2;
  const auto bytes = static_cast<double>(engine.step_bytes() + mean_context * engine.token_bytes());
  Row row = time_alternately(
      {"", "", "pure read", "GB/s"}, 1e-9, [&] { return llm::step_seconds(engine, tokens, steps, sampling) / bytes; },
      [&] { return read; }, 6);
  row.name = text("{}, {:.1f} tok/s", name, row.ours * 1e9 / bytes);
  return row;
}

/// cuBLAS's seconds for each operation of a large bf16 matmul.
double cublas_seconds(const Gpu& gpu) {
  constexpr i64 size = 8192;
  const auto operand = tg::ops::normal<tg::bf16>(gpu.device(), {size, size}, 1).sync();
  auto result = tg::Tensor<tg::bf16>::zeros(gpu.device(), {size, size});
  const Cublas cublas(gpu);
  return median(gpu.time(cublas.multiply(result, operand, operand.permute({1, 0})), 40)) / (2. * size * size * size);
}

using Lengths = std::vector<std::array<i64, 2>>;

/// Reading the weights once a step and each sequence's cache once a token, and the prompts' matmuls and attention.
double ceiling_seconds(const llm::Engine& engine, const llm::ModelConfig& config, const Lengths& lengths,
                       double per_byte, double per_operation) {
  const i64 layer_weights = engine.step_bytes() / 2 - config.vocabulary * config.hidden;
  i64 steps = 0, cached_tokens = 0, operations = 0;
  for (const auto& [in, out] : lengths) {
    steps = std::max(steps, out);
    cached_tokens += (out - 1) * (2 * in + out) / 2;
    operations += 2 * in * (layer_weights + in * config.layers * config.heads * config.head_size);
  }
  return static_cast<double>(steps * engine.step_bytes() + cached_tokens * engine.token_bytes()) * per_byte +
         static_cast<double>(operations) * per_operation;
}

}  // namespace

void decode_suite(const Gpu& gpu, const std::function<void(Row)>& add) {
  const OwnStreams own(gpu);
  const TimedRun read = pure_read(gpu.device());
  for (const std::string name : {"Qwen3-0.6B", "Qwen3-4B", "Qwen3-8B", "Qwen3-32B"}) {
    gpu.device().release_cached_memory();
    // A step just past 8192 tokens is built for this many, and a shorter context would spare it some.
    llm::Engine engine(gpu.device(), llm::qwen3_shapes().at(name), llm::RandomWeights(), {.context = 9216});
    add(time_decoding(engine, read, name + " at 512", 512));
    if (engine.step_bytes() < 10'000'000'000)
      add(time_decoding(engine, read, name + " sampled", 512, {.temperature = .6f, .top_k = 20, .top_p = .95f}));
    add(time_decoding(engine, read, name + " at 8192", 8192));
  }
}

void decode_quantized_suite(const Gpu& gpu, const Session& session, const std::function<void(Row)>& add) {
  using enum llm::Quantization::Method;
  const OwnStreams own(gpu);
  const TimedRun read = pure_read(gpu.device());
  const auto time = [&](const std::string& shape, const char* form, const llm::Quantization& quantization) {
    const std::string name = text("{} in {} at 512", shape, form);
    if (!session.wants(name)) return;
    gpu.device().release_cached_memory();
    llm::ModelConfig config = llm::qwen3_shapes().at(shape);
    config.quantization = quantization;
    llm::Engine engine(gpu.device(), config, llm::RandomWeights(), {.context = 1024});
    add(time_decoding(engine, read, name, 512));
  };
  time("Qwen3-8B", "4 bits", {awq, 4, 128});
  time("Qwen3-8B", "FP8", {fp8, 8, 128, 128});
  time("Qwen3-30B-A3B", "bf16", {});
}

void serve_suite(const Gpu& gpu, const Session& session, const std::function<void(Row)>& add) {
  constexpr int requests = 256;
  constexpr i64 context = 2048;
  const double per_operation = cublas_seconds(gpu);
  const OwnStreams own(gpu);
  const double per_byte = [read = pure_read(gpu.device())] {
    return median({read(), read(), read(), read(), read()});
  }();
  const Lengths lengths = serving_lengths(requests);
  Lengths brief(lengths.begin(), lengths.begin() + requests / 4);
  for (auto& [in, out] : brief) out = 2 + out / 16;
  double tokens = 0;
  for (const auto& [in, out] : lengths) tokens += static_cast<double>(out);

  for (const std::string name : {"Qwen3-0.6B", "Qwen3-4B", "Qwen3-8B"}) {
    if (!session.wants(name)) continue;
    const llm::ModelConfig& config = llm::qwen3_shapes().at(name);
    const PythonProcess python("serve_peers.py", gpu.device().name(), "transformers");
    Row row{"", name, "the ceiling", "tok/s"};
    gpu.device().release_cached_memory();
    {
      llm::Engine engine(gpu.device(), config, llm::RandomWeights(), {.context = context, .max_sequences = requests});
      while (engine.warm_up()) continue;
      row.theirs = tokens / ceiling_seconds(engine, config, lengths, per_byte, per_operation);
      while_serving(engine, context, [&](const std::string& url) {
        // Each run has its own seed, so that none finds its prompts in the cache.
        python.ask({{"url", url}, {"lengths", brief}, {"seed", 0}});
        std::vector<double> rates;
        for (int seed = 1; seed <= (session.has_peer ? 3 : 1); ++seed)
          rates.push_back(tokens /
                          python.ask({{"url", url}, {"lengths", lengths}, {"seed", seed}}).at("seconds").get<double>());
        row.ours = median(rates);
        row.interval = {std::ranges::min(rates) / row.theirs, std::ranges::max(rates) / row.theirs};
        if (!session.has_peer) return;
        const double rate = row.ours / tokens * requests / 2;
        const nlohmann::json half = python.ask({{"url", url}, {"lengths", lengths}, {"seed", 4}, {"rate", rate}});
        const auto ms = [&](const char* key, int which) { return 1e3 * half.at(key).at(which).get<double>(); };
        row.notes.push_back(
            text("At {:.1f} requests/s: first token {:.1f} ms (99%: {:.1f}), between tokens {:.2f} ms (99%: {:.2f})",
                 rate, ms("first", 0), ms("first", 1), ms("between", 0), ms("between", 1)));
      });
      row.notes.push_back(
          text("{} steps and {} preemptions in all runs", engine.stats().steps, engine.stats().preemptions));
    }
    gpu.device().release_cached_memory();
    try {
      if (session.has_peer) {
        const nlohmann::json theirs =
            python.ask({{"qwen3", settings_for_transformers(config)}, {"lengths", lengths}, {"seed", 1}});
        const auto made = theirs.at("tokens").get<double>(), seconds = theirs.at("seconds").get<double>();
        row.notes.push_back(text("transformers' continuous batching: {:.0f} tok/s, over {:.0f}% of the tokens",
                                 made / seconds, 100 * made / tokens));
      }
    } catch (const tg::Error& error) {
      std::cerr << "tegula-bench: no transformers: " << error.what() << '\n';
    }
    add(row);
  }
}

void vulkan_decode_suite(const Gpu& gpu, const std::function<void(Row)>& add) {
  const OwnStreams own(gpu);
  const auto cuda = through_cuda(gpu);
  const auto prepare = [&] {
    if (cuda == nullptr) tg::detail::fail("it is a CUDA kernel, and this card is not NVIDIA's");
    return pure_read(cuda->device());
  };
  for (const char* name : {"Qwen3-4B", "Qwen3-8B"}) {
    gpu.device().release_cached_memory();
    llm::Engine engine(gpu.device(), llm::qwen3_shapes().at(name), llm::RandomWeights(), {.context = 1024});
    const auto bytes = static_cast<double>(engine.step_bytes());
    Row row = time_alternately(
        {"", "", "pure read", "GB/s"}, 1e-9, [&] { return llm::step_seconds(engine, 512, 16) / bytes; }, prepare, 6);
    row.name = text("{} at 512, {:.1f} tok/s", name, row.ours * 1e9 / bytes);
    add(row);
  }
}

void prefill_suite(const Gpu& gpu, const std::function<void(Row)>& add) {
  const OwnStreams own(gpu);
  gpu.device().release_cached_memory();
  const llm::ModelConfig& config = llm::qwen3_shapes().at("Qwen3-4B");
  llm::Engine engine(gpu.device(), config, llm::RandomWeights(), {.context = 8192 + 1});
  std::shared_ptr<PythonProcess> python;
  for (const i64 tokens : {2048, 8192}) {
    const auto prepare = [&] {
      if (python == nullptr)
        python = std::make_shared<PythonProcess>("llm_peers.py", gpu.device().name(), "transformers");
      return python_run(python, {{"tokens", tokens}, {"qwen3", settings_for_transformers(config)}});
    };
    add(time_alternately(
        {"", text("Qwen3-4B, {} tokens", tokens), "transformers", "ktok/s"}, 1e-3 * static_cast<double>(tokens),
        [&] { return llm::prefill_seconds(engine, tokens); }, prepare, 10));
  }
}

void cpu_decode_suite(const Wanted& is_wanted, const std::function<void(Row)>& add) {
  if (std::ranges::none_of(std::array{"decode", "decode-8-bits", "decode-4-bits", "decode-batch"}, is_wanted)) return;
  constexpr i64 tokens = 512, steps = 64;
  const std::string model =
      tg::detail::environment("TEGULA_BENCH_MODEL").value_or("HuggingFaceTB/SmolLM2-135M-Instruct");
  const std::filesystem::path folder = llm::find_model(model);
  const tg::Device cpu = tg::Device::cpu();
  const auto time = [&](const char* label, int bits, i64 sequences) {
    llm::Engine engine(cpu, llm::read_model_config(folder), llm::Checkpoint(folder),
                       {.context = tokens + steps + 1, .max_sequences = sequences, .quantize_bits = bits});
    const auto prepare = [&] {
      return python_run(std::make_shared<PythonProcess>("llm_peers.py", "cpu", "gguf and llama-bench"),
                        {{"folder", folder},
                         {"tokens", tokens},
                         {"steps", steps},
                         {"threads", cpu.multiprocessors()},
                         {"bits", bits},
                         {"sequences", sequences}});
    };
    const auto ours = [&] {
      return sequences == 1 ? llm::step_seconds(engine, tokens, steps)
                            : llm::batch_token_seconds(engine, sequences, tokens, steps);
    };
    add(time_alternately(
        {"", text("{} at {}{}", std::filesystem::path(model).filename().string(), tokens, label), "llama.cpp", "tok/s"},
        1, ours, prepare, sequences == 1 ? 8 : 3));
  };
  if (is_wanted("decode")) time("", 0, 1);
  if (is_wanted("decode-8-bits")) time(", 8 bits", 8, 1);
  if (is_wanted("decode-4-bits")) time(", 4 bits", 4, 1);
  if (is_wanted("decode-batch")) time(", 8 requests", 0, 8);
}

}  // namespace bench
