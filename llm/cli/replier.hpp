// A loaded model that prints its reply to a prompt, streamed or as JSON.
#pragma once

#include "cli/commands.hpp"
#include "engine/engine.hpp"
#include "text/tokenizer.hpp"

namespace tegula::llm {

class Replier {
 public:
  /// Reads and checks everything but the weights' values, which is quick.
  Replier(const Options& options, const std::filesystem::path& folder);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  void also_end_at(std::optional<int> id);
  /// Refuses a prompt that the model cannot take, and needs no loading.
  void check(const std::vector<int>& prompt, bool has_earlier_turns = false) const;
  void load();
  /// After load(). Returns the text, which is cut short if an interrupt has come.
  std::string reply(const std::vector<int>& prompt);

 private:
  int64_t context_limit() const;
  void report_cut_reply(Stop stop) const;

  Options options_;
  std::filesystem::path folder_;
  ModelConfig config_;
  GenerationConfig generation_;
  Checkpoint checkpoint_;
  Tokenizer tokenizer_;
  int64_t context_;
  std::optional<Engine> engine_;
  std::string device_name_;
  double seconds_to_load_ = 0;
};

}  // namespace tegula::llm
