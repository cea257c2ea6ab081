// The model runner: puts a planned step on the device, computes it, and brings its tokens back.
#pragma once

#include <map>
#include <mutex>

#include "engine/sampler.hpp"
#include "engine/scheduler.hpp"
#include "engine/transformer.hpp"

namespace tegula::llm {

class Runner {
 public:
  /// With no checkpoint, the weights are random.
  Runner(const Device& device, const ModelConfig& config, const Checkpoint* checkpoint, const EngineOptions& options);

  const Transformer& transformer() const { return *transformer_; }
  SchedulerLimits limits() const;

  struct Submitted {
    Step step;
    int64_t predictions;
    int turn;
    std::shared_ptr<Future<>> future;  // while it is held, waiting for this step does not wait for the next
  };
  /// At most one earlier step may have yet to be collected.
  Submitted submit(Step step);
  /// Waits for the step. The tokens are as Scheduler::commit takes them.
  std::vector<Token> collect(const Submitted& submitted);
  /// Of the latest step's first prediction.
  std::vector<float> first_logits();

  bool warm_up();
  void launch_every_kernel();

 private:
  /// Where each of a step's inputs lies in the one tensor that is uploaded.
  struct Offsets {
    Offsets(int64_t tokens, int64_t sequences, int64_t context);
    int64_t width;  // of the page table
    int64_t ids, positions, slots, starts, lengths, last_rows, cursors, settings, pages, size;
  };
  /// Pinned memory. Two take turns, so that the host fills one while the device uses the other.
  struct Staging {
    TensorView<int> plan, picks, top_ids;
    TensorView<float> logprobs, top_logprobs;
  };

  int64_t padded(int64_t rows) const;
  StepInputs make_inputs(const ModelConfig& config);
  StepShape shape_of(const Step& step) const;
  void write_plan(const Step& step, const StepShape& shape, std::span<int> plan) const;
  Graph<> lone_graph(int64_t bucket, const Sampler::Needs& needs);
  Operation<> step_alone(int64_t position, const Sampler::Needs& needs);
  Operation<> batch(const StepShape& shape);
  Operation<> captured(const StepShape& shape);
  std::vector<StepShape> every_shape() const;
  void plan_warm_up();

  Device device_;
  EngineOptions options_;
  Offsets offsets_;
  TensorView<int> plan_;
  StepInputs inputs_;
  Sampler sampler_;
  std::unique_ptr<Transformer> transformer_;
  Stream stream_;
  std::vector<Staging> staging_;
  int turn_ = 0;
  std::map<std::pair<int64_t, Sampler::Needs>, Graph<>> lone_steps_;   // by length bucket
  std::map<std::tuple<bool, int64_t, int64_t>, Operation<>> batches_;  // by is_decode, tokens and sequences
  std::mutex batches_mutex_;
  std::deque<std::function<void()>> cold_;  // what is left of the warm-up; these may run at once
};

}  // namespace tegula::llm
