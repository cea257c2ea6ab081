// The model's forward pass and its KV cache, as operations. It hides the weights' type.
#pragma once

#include <memory>
#include <tegula/tegula.hpp>

#include "model/checkpoint.hpp"
#include "model/config.hpp"

namespace tegula::llm {

/// What the transformer and the sampler pass each other, on the device.
struct Sequence {
  TensorView<int> ids;
  TensorView<int> position;  // one element: the place in `ids` of the token to be read next
  TensorView<float> logits;
};

class Transformer {
 public:
  /// With no checkpoint, the weights are random, in bf16.
  static std::unique_ptr<Transformer> load(ModelConfig config, const Checkpoint* checkpoint, const Sequence& sequence,
                                           int64_t context);
  virtual ~Transformer() = default;

  /// Computes the cache's rows for ids `begin` up to `end`, at most `prompt_chunk` of them. With `predicts`, also the
  /// logits.
  virtual Operation<> prefill(int64_t begin, int64_t end, bool predicts) = 0;
  /// Computes the logits after the token at the current position, which must be below `bucket`.
  virtual Operation<> decode(int64_t bucket) = 0;
  /// Caches the token that `decode` read. It comes after the sampler, so that the whole step is one chain of kernels.
  virtual Operation<> append() = 0;
  /// Of the matrices that `decode` reads.
  virtual int64_t step_bytes() const = 0;
};

/// One program merges all of a head's blocks.
inline constexpr int64_t max_context = 1 << 18;

inline int64_t prompt_chunk(const Device& device) { return device.is_gpu() ? 4096 : 256; }

}  // namespace tegula::llm
