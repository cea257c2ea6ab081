#include "bench/suites/llm_suites.hpp"

#include <iostream>
#include <nlohmann/json.hpp>

#include "bench/harness/cases.hpp"
#include "bench/peers/python_peer.hpp"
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

}  // namespace

void decode_suite(const Gpu& gpu, const std::function<void(Row)>& add) {
  const OwnStreams own(gpu);
  TimedRun read = pure_read(gpu.device());
  for (const char* name : {"Qwen3-0.6B", "Qwen3-4B", "Qwen3-8B", "Qwen3-32B"}) {
    gpu.device().release_cached_memory();
    // A step just past 8192 tokens is built for this many, and a shorter context would spare it some.
    llm::Engine engine(gpu.device(), llm::qwen3_shapes().at(name), llm::RandomWeights(), {.context = 9216});
    const auto bytes = static_cast<double>(engine.step_bytes());
    const i64 steps = bytes < 1e10 ? 64 : 16;
    const auto time = [&](const std::string& label, i64 tokens, const llm::Sampling& sampling) {
      Row row = time_alternately(
          {"", "", "pure read", "GB/s"}, 1e-9,
          [&] { return llm::step_seconds(engine, tokens, steps, sampling) / bytes; }, [&] { return read; }, 6);
      row.name = text("{} {}, {:.1f} tok/s", name, label, row.ours * 1e9 / bytes);
      add(row);
    };
    time("at 512", 512, {});
    if (bytes < 1e10) time("sampled", 512, {.temperature = .6f, .top_k = 20, .top_p = .95f});
    time("at 8192", 8192, {});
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
      return python_run(python, {{"tokens", tokens},
                                 {"qwen3",
                                  {{"num_hidden_layers", config.layers},
                                   {"hidden_size", config.hidden},
                                   {"num_attention_heads", config.heads},
                                   {"num_key_value_heads", config.kv_heads},
                                   {"head_dim", config.head_size},
                                   {"intermediate_size", config.intermediate},
                                   {"vocab_size", config.vocabulary},
                                   {"tie_word_embeddings", config.has_tied_embeddings}}}});
    };
    add(time_alternately(
        {"", text("Qwen3-4B, {} tokens", tokens), "transformers", "ktok/s"}, 1e-3 * static_cast<double>(tokens),
        [&] { return llm::prefill_seconds(engine, tokens); }, prepare, 10));
  }
}

void cpu_decode_suite(const Wanted& is_wanted, const std::function<void(Row)>& add) {
  if (!is_wanted("decode")) return;
  constexpr i64 tokens = 512, steps = 64;
  const std::string model =
      tg::detail::environment("TEGULA_BENCH_MODEL").value_or("HuggingFaceTB/SmolLM2-135M-Instruct");
  const std::filesystem::path folder = llm::find_model(model);
  const tg::Device cpu = tg::Device::cpu();
  llm::Engine engine(cpu, llm::read_model_config(folder), llm::Checkpoint(folder), {.context = tokens + steps + 1});
  const auto prepare = [&] {
    return python_run(std::make_shared<PythonProcess>("llm_peers.py", "cpu", "gguf and llama-bench"),
                      {{"folder", folder}, {"tokens", tokens}, {"steps", steps}, {"threads", cpu.multiprocessors()}});
  };
  add(time_alternately(
      {"", text("{} at {}", std::filesystem::path(model).filename().string(), tokens), "llama.cpp", "tok/s"}, 1,
      [&] { return llm::step_seconds(engine, tokens, steps); }, prepare, 8));
}

}  // namespace bench
