// A loaded model that prints its reply to a prompt, streamed or as JSON.
#pragma once

#include "cli/local_model.hpp"

namespace tegula::llm {

class Replier {
 public:
  /// Reads and checks everything but the weights' values, which is quick.
  Replier(const Options& options, const std::filesystem::path& folder);

  const Tokenizer& tokenizer() const { return model_.tokenizer; }
  void also_end_at(std::optional<int> id);
  /// Refuses a prompt that the model cannot take, and needs no loading.
  void check(const std::vector<int>& prompt, bool has_earlier_turns = false) const;
  void load();
  /// After load(). Returns the text, which is cut short if an interrupt has come.
  std::string reply(const std::vector<int>& prompt);

 private:
  void report_cut_reply(Stop stop) const;

  Options options_;
  LocalModel model_;
  GenerationConfig generation_;
  std::unique_ptr<Engine> engine_;
  std::string device_name_;
  double seconds_to_load_ = 0;
};

}  // namespace tegula::llm
