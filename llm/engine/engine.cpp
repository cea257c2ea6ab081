#include "engine/engine.hpp"

#include "engine/runner.hpp"
#include "model/files.hpp"

namespace tegula::llm {

struct Engine::State {
  State(const Device& device, const ModelConfig& config, const Checkpoint* checkpoint, const EngineOptions& options)
      : vocabulary(config.vocabulary),
        context(options.context),
        runs_ahead(device.is_gpu()),
        runner(device, config, checkpoint, options),
        scheduler(runner.limits()) {}

  void deliver() {
    if (!in_flight) return;
    const Runner::Submitted submitted = std::move(*in_flight);
    in_flight.reset();
    scheduler.commit(submitted.step, runner.collect(submitted));
  }

  int64_t vocabulary, context;
  bool runs_ahead;  // on the CPU, the host's thread is one of those that compute
  Runner runner;
  Scheduler scheduler;
  std::optional<Runner::Submitted> in_flight;
};

Engine::Engine(const Device& device, const ModelConfig& config, const Checkpoint& checkpoint,
               const EngineOptions& options)
    : state_(std::make_unique<State>(device, config, &checkpoint, options)) {}
Engine::Engine(const Device& device, const ModelConfig& config, RandomWeights, const EngineOptions& options)
    : state_(std::make_unique<State>(device, config, nullptr, options)) {}
Engine::~Engine() = default;

int64_t Engine::vocabulary() const { return state_->vocabulary; }
int64_t Engine::step_bytes() const { return state_->runner.transformer().step_bytes(); }
int64_t Engine::token_bytes() const { return state_->runner.transformer().token_bytes(); }
EngineStats Engine::stats() const { return state_->scheduler.stats(); }
void Engine::forget() { state_->scheduler.forget(); }
bool Engine::warm_up() { return state_->runner.warm_up(); }
void Engine::launch_every_kernel() { state_->runner.launch_every_kernel(); }

void Engine::add(Request request) {
  if (request.prompt.empty() || std::ssize(request.prompt) > state_->context)
    throw Error(joined("a prompt must have from 1 to ", state_->context, " tokens, but has ", request.prompt.size()));
  for (const int id : request.prompt) {
    if (id < 0 || id >= vocabulary()) throw Error(joined("the model has no token with the id ", id));
  }
  state_->scheduler.add(std::move(request));
}

bool Engine::step() try {
  State& state = *state_;
  // The next step is queued behind the one in flight, so the GPU works while the host delivers tokens and plans.
  std::optional<Runner::Submitted> next;
  if (Step planned = state.scheduler.plan(); !planned.pieces.empty()) next = state.runner.submit(std::move(planned));
  state.deliver();
  state.in_flight = std::move(next);
  if (!state.runs_ahead) state.deliver();
  return state.in_flight || !state.scheduler.is_idle();
} catch (const std::exception& error) {
  state_->in_flight.reset();
  state_->scheduler.fail_all(error.what());
  throw;
}

Generation Engine::generate(Request request) {
  std::optional<Generation> result;
  request.on_end = [&](const Generation& generation) { result = generation; };
  add(std::move(request));
  while (!result) step();
  if (result->stop == Stop::failure) throw Error(result->failure);
  return *result;
}

std::vector<float> Engine::logits_after(std::span<const int> tokens) {
  if (generate({.prompt = {tokens.begin(), tokens.end()}}).stop == Stop::context)
    throw Error(joined("a context of ", state_->context, " has no room for a token after ", tokens.size()));
  return state_->runner.first_logits();
}

}  // namespace tegula::llm
