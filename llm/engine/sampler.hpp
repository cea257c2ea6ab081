// Picks each prediction's token on the device, with its own settings, so that no step waits for the host.
#pragma once

#include <span>

#include "engine/transformer.hpp"

namespace tegula::llm {

class Sampler {
 public:
  static constexpr int64_t setting_count = 12;

  /// The passes that any row of a batch needs. A pass changes nothing in a row that does not need it.
  struct Needs {
    bool adjusts = false, draws = false, top_k = false, top_p = false;

    void add(const Sampling& sampling);
    auto operator<=>(const Needs&) const = default;
  };

  /// Only ids below `real_tokens` can be picked.
  Sampler(const StepInputs& inputs, int64_t real_tokens);

  /// Fills one row of StepInputs::settings.
  static void write_settings(const Sampling& sampling, int slot, std::span<int> row);
  /// Gives a slot the penalties and biases of the sequence that has taken it.
  Operation<> prepare(int slot, const Sampling& sampling, std::span<const int> ids, int64_t prompt_tokens);
  /// For the first rows: samples from the logits, advances the cursor, and stores the id in the picks.
  Operation<> pick(int64_t rows, const Needs& needs);
  /// After `pick`, fills the three tensors below.
  Operation<> find_logprobs(int64_t rows);

  TensorView<float> logprobs;  // of each row's pick
  TensorView<float> top_logprobs;
  TensorView<int> top_ids;

 private:
  StepInputs inputs_;
  int real_tokens_;
  TensorView<float> scores_;  // the logits, once adjusted
  // An entry for each chunk of each row.
  TensorView<float> maxima_, drawn_;
  TensorView<int> ids_;
  TensorView<float> tallies_;
  // The last rank that each row keeps: at first, after top-k, and after top-p.
  TensorView<int> all_ranks_, top_k_cuts_, top_p_cuts_;
  TensorView<int> tables_;  // [slots, 3, vocabulary]
};

}  // namespace tegula::llm
