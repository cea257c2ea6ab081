// Picks the next token on the device, so that no step waits for the host.
#pragma once

#include <span>

#include "engine/transformer.hpp"
#include "model/generation_config.hpp"

namespace tegula::llm {

/// Stands in for the token where the best logit is NaN or infinite.
inline constexpr int no_token = -1;

class Sampler {
 public:
  /// Only ids below `real_tokens` can be picked.
  Sampler(const Sequence& sequence, int64_t real_tokens);

  /// Puts on the device what differs from one reply to the next, so that a new reply needs no new graph.
  Operation<> prepare(const Sampling& sampling, std::span<const int> prompt);
  /// Whether `pick` gives the same operation for both.
  static bool picks_alike(const Sampling& a, const Sampling& b);
  /// Samples from the logits, advances the position and stores the id there. It may change the logits. Call `prepare`
  /// first.
  Operation<> pick(const Sampling& sampling);

 private:
  Sequence sequence_;
  TensorView<float> logits_;
  // An entry for each chunk of the logits.
  TensorView<float> maxima_, drawn_;
  TensorView<int> ids_;
  TensorView<float> tallies_;
  TensorView<int> cuts_;  // the last rank that is kept: at first, after top-k, after top-p and after min-p
  TensorView<uint64_t> seed_;
  // An entry for each token: whether the sequence holds it, and the first position at which it may be picked.
  TensorView<int> seen_, first_positions_;
};

}  // namespace tegula::llm
