// The model's forward pass and its KV cache, as operations. It hides the weights' type.
#pragma once

#include <memory>
#include <tegula/tegula.hpp>

#include "engine/request.hpp"
#include "model/checkpoint.hpp"
#include "model/config.hpp"

namespace tegula::llm {

inline constexpr int64_t pick_history = 16;

/// What the runner, the transformer and the sampler pass each other, on the device. A step uses the first rows.
struct StepInputs {
  // For each token. An id of -1 - i stands for element i of `picks`, which the host has yet to see. A slot is a row of
  // the cache, counted through its pages, or -1 for padding.
  TensorView<int> ids, positions, slots;
  // For each sequence: where its tokens start, how many keys it has with them, and its pages.
  TensorView<int> starts, lengths, pages;
  // For each prediction: the token that it follows, that token's position, and how to sample.
  TensorView<int> last_rows, cursors, settings;
  TensorView<int> picks;  // the token that was picked for position p is in column p % pick_history
  TensorView<float> logits;
};

/// All that the host must know of a step to build it. The counts include padding.
struct StepShape {
  int64_t tokens = 0, sequences = 0, predictions = 0;
  bool is_decode = false;  // every sequence has one token, and predicts the next
  /// A sequence whose keys and values are copied out of their pages, since dense attention is faster.
  struct Gathered {
    int64_t sequence, first_token, tokens, length;
  };
  std::vector<Gathered> gathered = {};  // the last sequences; any before them have one token each
};

class Transformer {
 public:
  /// With no checkpoint, the weights are random. The cache takes its memory last.
  static std::unique_ptr<Transformer> load(ModelConfig config, const Checkpoint* checkpoint, const StepInputs& inputs,
                                           const EngineOptions& options);
  virtual ~Transformer() = default;

  /// Writes the tokens' keys and values to the cache, and computes the predictions' logits.
  virtual Operation<> forward(const StepShape& shape) = 0;
  /// The same logits by fused kernels, for one token of one sequence. Its position is the first cursor, which must be
  /// below `bucket`.
  virtual Operation<> decode_alone(int64_t bucket) = 0;
  /// Caches the token that `decode_alone` read. It comes after the sampler, so that the step is one chain of kernels.
  virtual Operation<> append_alone() = 0;
  virtual Operation<> copy_page(int from, int to) = 0;

  virtual int64_t pages() const = 0;
  /// Of the matrices that `decode_alone` reads.
  virtual int64_t step_bytes() const = 0;
  /// Of one token's keys and values.
  virtual int64_t token_bytes() const = 0;
};

inline int64_t prompt_chunk(const Device& device) { return device.is_gpu() ? 4096 : 256; }

}  // namespace tegula::llm
