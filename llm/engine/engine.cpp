#include "engine/engine.hpp"

#include <chrono>

#include "engine/sampler.hpp"
#include "engine/tiles.hpp"
#include "model/files.hpp"

namespace tegula::llm {
namespace {

/// Rounds `tokens` up to the length that a step's attention is built for. Each bucket needs a graph, so there are few.
int64_t bucket_for(int64_t tokens) {
  const auto unit = std::max<int64_t>(128, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(tokens))) / 8);
  return count_tiles(tokens, unit) * unit;
}

Sequence new_sequence(const Device& device, const ModelConfig& config, int64_t context) {
  return {Tensor<int>::zeros(device, {context + 1}).view(), Tensor<int>::zeros(device, {1}).view(),
          Tensor<float>::zeros(device, {config.vocabulary}).view()};
}

int checked_pick(int id) {
  if (id != no_token) return id;
  throw Error(
      "no token can be picked, since the model's logits are NaN or infinite: its weights are damaged, its activations "
      "overflow their type (bf16 and f32 have more range than f16), or its settings suppress every token");
}

}  // namespace

struct Engine::State {
  State(const Device& on, const ModelConfig& config, const Checkpoint* checkpoint, const EngineOptions& options)
      : device(on),
        context(options.context),
        sequence(new_sequence(device, config, context)),
        transformer(Transformer::load(config, checkpoint, sequence, context)),
        sampler(sequence, options.real_tokens > 0 ? options.real_tokens : config.vocabulary),
        on_host(Tensor<int>::pinned(device, {context + 1})),
        // A GPU pauses for each copy of ids to the host, so a burst is the steps of about 4 ms.
        burst(device.is_gpu() ? std::clamp<int64_t>(12'000'000'000 / transformer->step_bytes(), 1, 16) : 1) {}

  void use(const Sampling& wanted, std::span<const int> prompt = {}) {
    sampler.prepare(wanted, prompt).sync();
    if (!Sampler::picks_alike(wanted, sampling)) steps.clear();
    sampling = wanted;
  }

  /// One decode step: processes the token at `position`, and samples the next.
  Operation<> step(int64_t position) {
    const int64_t bucket = bucket_for(position + 1);
    if (!steps.contains(bucket))
      steps.emplace(bucket,
                    transformer->decode(bucket).then(sampler.pick(sampling)).then(transformer->append()).capture());
    return steps.at(bucket).replay();
  }

  /// How many tokens are cached already. The last is always computed again, for its logits.
  int64_t reusable(std::span<const int> prompt) const {
    if (prompt.empty() || std::ssize(prompt) > context)
      throw Error(joined("a prompt must have from 1 to ", context, " tokens, but has ", prompt.size()));
    for (const int id : prompt) {
      if (id < 0 || id >= sequence.logits.size()) throw Error(joined("the model has no token with the id ", id));
    }
    return std::ranges::mismatch(cached, prompt.first(prompt.size() - 1)).in1 - cached.begin();
  }

  /// Prefills from `begin` to the prompt's end, and samples the next token. Returns false if it was cancelled.
  bool read(std::span<const int> prompt, int64_t begin, const std::function<bool()>& is_cancelled) {
    const int64_t end = std::ssize(prompt);
    cached.resize(begin);
    const auto fresh = Tensor<int>::from(device, {prompt.begin() + begin, prompt.end()}, {end - begin});
    ops::copy(sequence.ids.slice(0, begin, end), fresh).then(ops::fill(sequence.position, end - 1)).sync();
    while (begin < end) {
      if (is_cancelled && is_cancelled()) return false;
      const int64_t stop = std::min(begin + prompt_chunk(device), end);
      const Operation<> work = begin == end - 1 ? step(begin)
                               : stop < end     ? transformer->prefill(begin, stop, false)
                                                : transformer->prefill(begin, stop, true).then(sampler.pick(sampling));
      work.sync();
      cached.insert(cached.end(), prompt.begin() + begin, prompt.begin() + stop);
      begin = stop;
    }
    return true;
  }

  /// Starts the steps that pick ids `begin` up to `end`, and their copy to the host.
  void start(int64_t begin, int64_t end) {
    std::vector<Operation<>> work;
    for (int64_t place = begin; place < end; ++place) work.push_back(step(place - 1));
    work.push_back(ops::copy(on_host.slice(0, begin, end), sequence.ids.slice(0, begin, end)));
    // On the CPU, this thread is one of those that compute.
    if (!device.is_gpu()) return tegula::sequence(work).sync();
    latest_burst = tegula::sequence(work).submit();
  }

  Device device;
  int64_t context;
  Sequence sequence;
  std::unique_ptr<Transformer> transformer;
  Sampler sampler;
  Tensor<int> on_host;
  int64_t burst;
  std::optional<Future<>> latest_burst;  // while it is held, waiting for that burst does not wait for the next
  Sampling sampling;
  std::map<int64_t, Graph<>> steps;  // by length bucket, for that sampling
  std::vector<int> cached;           // the tokens whose keys and values are in the cache
};

Engine::Engine(const Device& device, const ModelConfig& config, const Checkpoint& checkpoint,
               const EngineOptions& options)
    : state_(std::make_unique<State>(device, config, &checkpoint, options)) {}
Engine::Engine(const Device& device, const ModelConfig& config, RandomWeights, const EngineOptions& options)
    : state_(std::make_unique<State>(device, config, nullptr, options)) {}
Engine::~Engine() = default;

int64_t Engine::vocabulary() const { return state_->sequence.logits.size(); }
int64_t Engine::step_bytes() const { return state_->transformer->step_bytes(); }
void Engine::forget() { state_->cached.clear(); }

Generation Engine::generate(std::span<const int> prompt, const Sampling& sampling, int64_t max_tokens,
                            const std::function<bool(int)>& on_token, const std::function<bool()>& is_cancelled) {
  State& state = *state_;
  auto mark = std::chrono::steady_clock::now();
  const auto lap = [&] {
    const auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double>(now - std::exchange(mark, now)).count();
  };
  const int64_t first = std::ssize(prompt), end = first + std::min(max_tokens, state.context - first);
  Generation result{end - first < max_tokens ? Stop::context : Stop::max_tokens, state.reusable(prompt)};
  if (end <= first) return result;
  state.use(sampling, prompt);
  if (!state.read(prompt, result.reused_tokens, is_cancelled)) return {Stop::caller, result.reused_tokens};
  int latest = state.sequence.ids.slice(0, first, first + 1).to_vector()[0];
  result.seconds_to_first_token = lap();

  // A GPU runs one burst ahead of the host. Tokens that it computes past the reply's end are never counted as cached.
  const int64_t lead = state.burst * (state.device.is_gpu() ? 2 : 1);
  bool goes_on = on_token(checked_pick(latest));
  for (int64_t next = first + 1, started = next; goes_on && next < end; ++next) {
    for (; started < end && started + state.burst <= next + lead; started += state.burst)
      state.start(started, std::min(started + state.burst, end));
    const int picked = state.on_host.slice(0, next, next + 1).to_vector()[0];
    state.cached.push_back(std::exchange(latest, picked));
    goes_on = on_token(checked_pick(latest));
  }
  result.seconds_after_first_token = lap();
  if (!goes_on) result.stop = Stop::caller;
  return result;
}

std::vector<float> Engine::logits_after(std::span<const int> tokens) {
  state_->use({});  // a penalty would change them
  state_->read(tokens, state_->reusable(tokens), {});
  return state_->sequence.logits.to_vector();
}

void Engine::launch_every_kernel() {
  State& state = *state_;
  forget();
  ops::fill(state.sequence.position, 0).sync();
  // The library chooses tiles by the number of tokens, and attention also by whether the keys fill their last block.
  const int64_t chunk = std::min(prompt_chunk(state.device), state.context);
  for (int64_t tokens = 1; tokens <= chunk; ++tokens) {
    for (const int64_t end : {tokens, tokens + 1, chunk}) {
      if (end <= state.context) state.transformer->prefill(end - tokens, end, true).sync();
    }
  }
  // Steps run as graphs here, so that a bundle learns what each kernel can prefetch.
  const auto run_step = [&](int64_t position) {
    ops::fill(state.sequence.position, 0).then(state.step(position)).sync();
  };
  state.use({});
  for (int64_t bucket = 0; bucket < state.context; bucket = bucket_for(bucket + 1)) run_step(bucket);
  state.use({.temperature = 1, .top_k = 2, .top_p = .5f, .min_p = .1f, .repetition_penalty = 2});
  run_step(0);
}

}  // namespace tegula::llm
