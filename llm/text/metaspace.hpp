// SentencePiece's treatment of spaces, as Mistral's tokenizer.json has it. It takes the place of splitting into words.
#pragma once

#include <string>

#include "text/tokenizer_config.hpp"

namespace tegula::llm {

class Metaspace {
 public:
  /// Takes a whole tokenizer.json, and refuses any other normaliser, pre-tokenizer or decoder than SentencePiece's.
  Metaspace(const Json& json, const TokenizerConfig* config);

  /// Spells a text between added tokens as the vocabulary does. `is_first` says that nothing comes before it.
  std::string spelled(std::string_view text, bool is_first) const;
  /// Whether it is done by a normaliser, which would change the spelling of a normalised added token too.
  bool is_normalizer() const { return is_normalizer_; }
  /// Whether decoding drops the space at the start of a text.
  bool strips_first_space() const { return strips_; }

 private:
  std::string scheme_;  // which texts get a space in front: always, first or never
  bool is_normalizer_ = false, strips_ = false;
};

}  // namespace tegula::llm
